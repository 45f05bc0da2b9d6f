"""Each input column's contribution to the raw score of a sum of trees."""

import numpy as np
from scipy import sparse

from thinwood._models.lowered import Lowered
from thinwood._program import operations
from thinwood._program.agreement import SINGLE_PRECISION, disagreement
from thinwood._program.explanation import explanation_of, mixing, require_sum_of_trees
from thinwood._program.program import Deriver, Program
from thinwood._program.tables import tables_of
from thinwood._runtime.native.explaining import Tests, Trees, add_contributions
from thinwood._runtime.predictor import PackedEnsemble
from thinwood._utils.arrays import Floats, Ints
from thinwood._utils.execution import in_order

_MOST_ROWS, _MOST_CELLS = 8192, 2**21  # of one call of the kernel


class Explainer:
    """It explains a folded program, with its leaves as an export of `leaf_bits` has them."""

    def __init__(self, program: Program, leaf_bits: int | None = None, n_threads: int = 1) -> None:
        require_sum_of_trees(program.source)
        self.program, self._n_threads, self._derive = program, n_threads, Deriver(program)
        self._statistics = [
            PackedEnsemble(program.ensembles[at], 1) for at, _ in program.statistics
        ]
        tables = tables_of(program, leaf_bits)
        self._explanation = explanation = explanation_of(program, tables)
        part, n_splits = tables.parts[0], len(explanation.player)
        values = part.values if part.value_of_leaf is None else part.values[part.value_of_leaf]
        tree_of = np.repeat(np.arange(len(part.sizes)), part.sizes)
        self._trees = Trees(
            part.sizes,
            part.columns,
            tables.n_left,
            explanation.left_share,
            values.astype(np.float64),
            *_within_trees(tables.test_of_split[:n_splits], tree_of, len(part.sizes)),
            *_within_trees(explanation.player, tree_of, len(part.sizes)),
        )
        thresholds, listed = (
            array.astype(np.float64) for array in (tables.thresholds, tables.listed)
        )
        self._tests = Tests(
            tables.feature, tables.missing_left, thresholds, tables.list_starts, listed
        )
        pairs = explanation.pair_share, (explanation.pair_column, explanation.pair_player)
        self._to_columns = sparse.csr_matrix(pairs, (len(program.columns), explanation.n_players))

    def __call__(self, matrix: Floats) -> Floats:
        """Return (rows, outputs, columns + 1) from rows of numbers. The base value is last."""
        base, n_columns = self._explanation.base, len(self.program.columns)
        out = np.empty((len(matrix), len(base), n_columns + 1))
        widest = max(len(base) * self._explanation.n_players, len(self.program.column_of))
        step = min(_MOST_ROWS, _MOST_CELLS // widest + 1, len(matrix) // self._n_threads + 64)

        def work(start: int) -> None:
            rows = slice(start, start + step)
            for output, by_player in enumerate(self._by_player(self._features(matrix[rows]))):
                out[rows, output, :-1] = (self._to_columns @ by_player).T

        list(in_order(work, range(0, len(matrix), step), self._n_threads))
        out[..., -1] = base
        return out

    def outputs_from(self, contributions: Floats) -> Floats:
        """Return the model's outputs, as they follow from the sums of these contributions."""
        raw, mix = contributions.sum(axis=2), mixing(self.program)
        if mix.shape == (1, 2):
            raw = np.hstack([1 - raw if mix[0, 0] == 0 else 0 * raw, raw])
        program = self.program
        return np.column_stack(
            operations.answers(program.source, program.predicting, [[*raw.T]], True)[0]
        )

    def _features(self, matrix: Floats) -> Floats:
        features = self._derive(matrix.astype(self.program.dtype).astype(np.float64))
        for finders in self._statistics:
            features = np.hstack([features, finders.predict(features)])
        return features

    def _by_player(self, features: Floats) -> Floats:
        about, depth = self._explanation, int(self.program.ensembles[0].nodes.depth.max())
        out = np.zeros((len(about.base), about.n_players, len(features)))
        rule = about.points, about.point_weights, about.output_of, about.factor
        add_contributions(features.T.copy(), self._trees, self._tests, *rule, depth, out)
        return out


def require_sums(model: Lowered, y_pred: Floats, expected: Floats) -> None:
    gaps = np.abs(y_pred - expected).max(axis=1) / max(np.abs(expected).max(), 1e-300)
    if model.amplifies_rounding:  # which may move a few rows far
        gaps = np.sort(gaps)[: len(gaps) // 2]
    if not (gaps <= SINGLE_PRECISION).all():
        raise disagreement("The sum of the contributions", model, gaps, SINGLE_PRECISION)


def _within_trees(numbers: Ints, tree_of: Ints, n_trees: int) -> tuple[Ints, Ints, Ints]:
    """Return the numbers as counted within each tree, those that each has, and where they start."""
    span = numbers.max(initial=0) + 1
    distinct, place = np.unique(tree_of * span + numbers, return_inverse=True)
    starts = distinct.searchsorted(np.arange(n_trees + 1) * span)
    return place - starts[tree_of], distinct % span, starts
