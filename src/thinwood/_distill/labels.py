"""Who teaches in a forest's place when labels are learnt: a large booster, and maybe a network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thinwood._distill import Options, augment, perceptron
from thinwood._distill.binning import BinnedRows
from thinwood._distill.boosting import blend, tune
from thinwood._distill.networks import NetworkInputs, Scale, examples_of
from thinwood._distill.perceptron import Examples, Perceptron
from thinwood._distill.solver.loss import Loss, Term, Units, as_targets
from thinwood._distill.solver.tree import SumOfTrees
from thinwood._distill.teachers import Teacher
from thinwood._pool.sample import target_outputs
from thinwood._trees.heads import Link, inverse_link, to_outputs
from thinwood._utils.arrays import Array, Bools, Floats, Ints
from thinwood._utils.progress import step
from thinwood._utils.splits import N_FOLDS, assign_folds

_SYNTHETIC_BESIDE_LABELS, _NEIGHBOURS = 20_000, 60
_MOST_WORTH = 10  # of those rows together, as a multiple of the labelled rows
_FEWEST_ROWS_TO_TUNE = 30
_STRENGTHS = np.linspace(0, 1, 21)  # the powers of the class weights that are tried

_FEWEST_ROWS_TO_BLEND = 500  # held out; fewer cannot tell what the network adds
_WIDTH, _RATE, _DECAY = 64, 0.006, 0.4
_STEPS = 0.17, 0.5, 0.2  # of the effort's: for a trial, for the rest, and on the held-out rows too
_LEAST_SHARES = 0.25, 0.3  # of the blend, for which the network goes on after each of the first two
_MOST_SHARE = 0.35  # since trees follow a network less well than a booster


class _Network(NamedTuple):
    inputs: NetworkInputs
    perceptron: Perceptron
    scale: Scale
    share: float

    def raw_prediction(self, prepared: Any) -> Floats:
        fitted = self.perceptron.raw_prediction(self.inputs.standard(prepared))
        return np.asarray(self.scale.centre + self.scale.factor * fitted.astype(np.float64))


class LabelsTeacher(NamedTuple):
    """It has learnt the labels, and answers with a blend of its two parts."""

    link: Link
    booster: SumOfTrees
    network: _Network | None
    offset: Floats | float = 0.0  # of the network's raw prediction; the booster includes it

    def soft_targets(self, prepared: Any, bins: Array) -> Floats:
        y_pred = to_outputs(self.link, self.booster.raw_prediction(bins).T)
        if self.network is None:
            return y_pred
        other = to_outputs(self.link, self.network.raw_prediction(prepared) + self.offset)
        return y_pred + self.network.share * (other - y_pred)


def learn_labels(
    teacher: Teacher,
    rows: BinnedRows,
    n_outputs: int,
    groups: Ints | None,
    class_weights: Floats | None,
    decisions: Callable[[], Ints],
    options: Options,
) -> LabelsTeacher:
    """Return a large model of the labels, whose shape is tuned on some that it does not see.

    `decisions` gives the model's class for each row, and is called only if it has `class_weights`.
    """
    link, n_rows = teacher.container.link, len(rows.target)
    parts = [augment.real_rows(rows, rows.bins, target_outputs(rows.target, n_outputs))]
    if not rows.seen:
        # A few new rows could not teach what the model learnt from many, so it counts for as many.
        worth = np.clip((teacher.n_training_rows or 0) / n_rows, 1, _MOST_WORTH)
        lesson = augment.binned(rows, teacher.soft_targets)
        answers = augment.joined(
            augment.on_synthetic_rows(lesson, rows, _SYNTHETIC_BESIDE_LABELS, _NEIGHBOURS, options)
        )
        parts.append(answers._replace(weight=answers.weight * worth * n_rows / len(answers.weight)))
    bins, y_true, weight, source = augment.joined(parts)
    units, columns = Units.of(link, y_true, weight), rows.mapper.columns(bins)
    labels = Term(as_targets(link, units.targets(y_true)), weight)

    held_out = held_out_folds(rows, groups, source, options)
    with step("Tuning new trees", 0.35):
        tuned = tune(columns, link, labels, held_out, options)
    with step("Growing new trees", 0.4):
        booster = units.to_true(blend(columns, Loss.of(link, [labels]), tuned, options))
    if not held_out:
        return LabelsTeacher(link, booster, None)
    y_held, network = np.sum([shape.share * shape.y_pred.T for shape in tuned], axis=0), None
    if options.tries_network and rows.seen and held_out[0].sum() >= _FEWEST_ROWS_TO_BLEND:
        with step("Trying a network as well", 0.2):
            network = _network(
                rows, y_true, link, held_out[0], y_held[: held_out[0].sum()], options
            )
    if class_weights is None:
        return LabelsTeacher(link, booster, network)
    held = np.concatenate([np.flatnonzero(mask) for mask in held_out])
    real = held[held < n_rows]
    offset = _class_weight_offset(
        class_weights, y_held[held < n_rows], decisions()[real], weight[real]
    )
    return LabelsTeacher(
        link, booster._replace(intercept=booster.intercept + offset), network, offset
    )


def held_out_folds(
    rows: BinnedRows, groups: Ints | None, source: Ints, options: Options
) -> list[Bools]:
    """Return a mask for each fold that tunes. A synthetic row goes with its source."""
    if len(rows.target) < _FEWEST_ROWS_TO_TUNE:
        return []
    folds = assign_folds(rows.target, groups, N_FOLDS, options.seed)[source]
    n_folds = min(-(-N_FOLDS * options.effort.rows_to_tune_on // len(folds)), N_FOLDS)
    masks = (folds == fold for fold in range(n_folds))
    return [mask for mask in masks if mask.any() and not mask.all()]


def _network(
    rows: BinnedRows, y_true: Floats, link: Link, held: Bools, y_booster: Floats, options: Options
) -> _Network | None:
    """Return a network of the labels, if on the rows `held` out it deserves a part of a blend."""
    inputs, rng = NetworkInputs(rows.prepared, y_true), np.random.default_rng(options.seed)
    examples, scale = examples_of(inputs.standard(rows.prepared), y_true, rows.weight, link)
    fitting, testing = (
        Examples._make([*(part[mask] for part in examples[:3]), link]) for mask in (~held, held)
    )
    network = Perceptron.drawn((examples.inputs.shape[1], _WIDTH, _WIDTH, y_booster.shape[1]), rng)
    *n_steps, n_last_steps = (int(share * options.effort.network_steps) + 1 for share in _STEPS)
    for count, least_share in zip(n_steps, _LEAST_SHARES, strict=True):
        network = perceptron.trained(network, fitting, count, _RATE, _DECAY, rng)
        gap = inverse_link(link, network.raw_prediction(testing.inputs)) - y_booster
        weighed = testing.weight * gap
        share = float(np.sum(weighed * (testing.y_true - y_booster)) / (np.sum(weighed * gap) or 1))
        if not share >= least_share:
            return None
    network = perceptron.trained(network, examples, n_last_steps, _RATE / 2, _DECAY, rng)
    return _Network(inputs, network, scale, min(share, _MOST_SHARE))


def _class_weight_offset(
    class_weights: Floats, y_pred: Floats, decided: Ints, weight: Floats
) -> Floats:
    """Return the change of the intercepts that makes held-out `y_pred` agree best with `decided`.

    Fully grown trees hardly respond to class weights, and a softmax responds in full. So the leaves
    are fitted without them, and the intercepts then move a part of the way.
    """
    if y_pred.shape[1] == 1:
        y_pred = np.hstack([1 - y_pred, y_pred])
    weights = np.maximum(class_weights, 1e-6 * class_weights.max())
    agreeing = [
        ((y_pred * weights**power).argmax(axis=1) == decided) @ weight for power in _STRENGTHS
    ]
    offset = _STRENGTHS[np.argmax(agreeing)] * np.log(weights)
    return np.asarray(np.diff(offset) if len(offset) == 2 else offset)
