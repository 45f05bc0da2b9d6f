"""Mean products of members' residuals: the squared error of any average follows from them."""

from functools import partial

import numpy as np

from thinwood._pool.outputs import target_outputs
from thinwood._pool.sample import Block, Sample
from thinwood._utils.arrays import Bools, Floats
from thinwood._utils.limits import check_pairs


def residual_products(sample: Sample, row_sets: Bools, imitated: Floats | None = None) -> Floats:
    """(row sets, members, members), for `row_sets` of shape (row sets, rows), in one pass.

    On training rows, a pair's entry uses only the rows that both members left out of bag. Given
    the members' weights as `imitated`, their weighted mean takes the place of the target.
    """
    check_pairs(sample.n_members, 3 * len(row_sets) + 2)
    products, weights = sample.sum(partial(_block_sums, imitated), "Comparing pairs", row_sets)
    means = np.empty_like(products)
    for mean, product, weight in zip(means, products, weights, strict=True):
        # A pair with no row in common, or a member with none at all, is taken to be average.
        pairs = ~np.eye(sample.n_members, dtype=bool)
        for entries in (pairs, ~pairs):
            total = weight[entries].sum()
            mean[entries] = product[entries].sum() / total if total else 0.0
        np.divide(product, weight, out=mean, where=weight > 0)
    return np.asarray(means)


def _block_sums(imitated: Floats | None, block: Block) -> Floats:
    n_members, membership = len(block.outputs), block.marks
    assert membership is not None
    sums = np.zeros((2, len(membership), n_members, n_members))
    # Rows that belong to the same sets are multiplied once, however many sets that is.
    left = membership.any(axis=0)
    while left.any():
        in_sets = membership[:, left.argmax()]
        alike = (membership == in_sets[:, None]).all(axis=0)
        products = _products(block.where(alike), imitated)
        for row_set in np.flatnonzero(in_sets):  # in place, where a mask would copy them all
            sums[:, row_set] += products
        left &= ~alike
    return sums


def _products(block: Block, imitated: Floats | None) -> Floats:
    """(2, members, members): sums of weighted residual products, and of their weights."""
    n_members, _, n_outputs = block.outputs.shape
    flat = block.outputs.reshape(n_members, -1)
    if imitated is None:
        y_true = target_outputs(block.target, n_outputs).ravel()
    else:
        y_true = block.mean(imitated).ravel()
    # With many classes or easy rows, most cells are ones that every member has exactly right.
    live = (flat != y_true).any(axis=0)
    if n_outputs == 2:
        live[::2] = False  # two classes mirror each other
    residuals, rows = flat.compress(live, axis=1) - y_true[live], np.flatnonzero(live) // n_outputs
    if block.out_of_bag is None:
        residuals *= np.sqrt(block.weight)[rows]
        products = residuals @ residuals.T
        return np.stack([products, np.full_like(products, block.weight.sum())])

    # Class and sample weights make some rows rarely out of bag; those count for more when they are.
    chance = np.maximum(block.out_of_bag.mean(axis=0), 1 / n_members)
    scale = block.out_of_bag * (np.sqrt(block.weight) / chance)
    residuals *= scale.take(rows, axis=1)
    products, weights = residuals @ residuals.T, scale @ scale.T
    np.fill_diagonal(products, np.square(residuals) @ chance[rows])
    np.fill_diagonal(weights, np.square(scale) @ chance)
    return np.stack([products, weights])
