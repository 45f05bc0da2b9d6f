"""How some rows fill a booster's leaves, beside how its training rows did."""

from typing import Any, NamedTuple

import numpy as np

from thinwood._leakage import evidence
from thinwood._models.booster import Booster
from thinwood._utils.arrays import Array, Floats
from thinwood._utils.rows import spread

_TREES_CHECKED = 64
_PRECISION = 1e-4  # covers may be sums in single precision
_LEAVES_TO_BE_SURE = 200
_SMALL_LEAF = 5


class LeafCounts(NamedTuple):
    """For each of some distinct trees, the rows in each leaf: in training, and now."""

    trained: list[Array]
    given: list[Array]

    @property
    def is_telling(self) -> bool:
        sizes = [len(leaves) for leaves in self.trained]
        enough = evidence.LEAVES_FOR_CONFIDENCE * len(sizes)
        return sum(sizes) >= max(_LEAVES_TO_BE_SURE, enough)

    def leaves_matched(self) -> int:
        """The leaves of those trees that are filled exactly as in training."""
        pairs = zip(self.trained, self.given, strict=True)
        return sum(len(t) for t, g in pairs if np.allclose(t, g, _PRECISION, _PRECISION))

    def covers_small_leaves(self) -> bool:
        """New rows, unless they were far more, would fall short in some of many small leaves."""
        trained, given = np.concatenate(self.trained), np.concatenate(self.given)
        return bool(
            (trained <= _SMALL_LEAF).sum() >= _LEAVES_TO_BE_SURE / 2
            and given.sum() <= 3 * trained.sum()
            and (given >= (1 - _PRECISION) * trained).all()
        )

    def dispersion(self) -> float:
        return evidence.dispersion(self.trained, self.given)

    def scaled_up(self) -> "LeafCounts":
        """Small row weights look like few rows, of which any sample would seem a close copy."""
        pairs = zip(self.trained, self.given, strict=True)
        return LeafCounts([t * max(g.sum() / t.sum(), 1) for t, g in pairs], self.given)


def covers_given(booster: Booster, prepared: Any, target: Array) -> Floats:
    """(2, the nodes of the trees checked). Those of different rows add up."""
    sums = {index: np.zeros((2, len(booster.trees[index].left))) for index in _checked(booster)}
    _add_covers(sums, booster, booster.leaves(prepared), target)
    return np.concatenate([np.zeros((2, 0)), *sums.values()], axis=1)


def filling(booster: Booster, given_covers: Floats) -> LeafCounts:
    checked = _checked(booster)
    ends = np.cumsum([len(booster.trees[index].left) for index in checked], dtype=int)
    sums = dict(zip(checked, np.split(given_covers, ends, axis=1), strict=False))

    # Rounds often repeat a split, and the repeats are no further evidence.
    distinct: dict[bytes, tuple[Array, Array]] = {}
    for index, (cover, squares) in sums.items():
        is_leaf = (booster.trees[index].left < 0) & (booster.trees[index].cover > 0)
        # Where rows count unequally, a leaf's cover varies as that of fewer, equal rows would.
        typical = squares.sum() / cover.sum() if squares.any() else 1.0
        unit = np.divide(squares, cover, out=np.full(len(cover), typical), where=squares > 0)
        trained, given = (booster.trees[index].cover / unit)[is_leaf], (cover / unit)[is_leaf]
        if len(trained) > 1 and given.any():
            distinct[np.sort(trained).tobytes()] = trained, given
    return LeafCounts([t for t, _ in distinct.values()], [g for _, g in distinct.values()])


def _checked(booster: Booster) -> list[int]:
    grown = booster.informative_trees()
    return [grown[at] for at in spread(len(grown), _TREES_CHECKED)]


def _add_covers(sums: dict[int, Floats], booster: Booster, leaves: Array, target: Array) -> None:
    """Add what the rows give to each leaf's cover, and its square, replaying the rounds."""
    raw_prediction = np.tile(booster.intercept, (len(target), 1))
    for indexes in booster.members:
        if checked := [index for index in indexes if index in sums]:
            covers = booster.row_covers(raw_prediction, target)
            for index in checked:
                cover = covers[:, booster.trees[index].column]
                for total, term in zip(sums[index], (cover, cover**2), strict=True):
                    total += np.bincount(leaves[index], term, len(total))
        for index in () if booster.combiner.averaged else indexes:
            booster.trees[index].add_to(raw_prediction, leaves[index])
