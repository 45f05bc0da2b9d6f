"""Perceptrons as students: each size is cut from a larger one, and written as a stock pipeline."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, LabelBinarizer, MinMaxScaler

from thinwood._distill import Options, perceptron
from thinwood._distill.encoding import Encoding
from thinwood._distill.perceptron import Examples, Perceptron
from thinwood._distill.solver.loss import Units, as_targets
from thinwood._models.editing import NO_REFIT
from thinwood._models.model import PreparedRows
from thinwood._search.reducer import Candidate
from thinwood._trees.heads import Link, to_outputs
from thinwood._trees.network import Layer, forward, round_weights
from thinwood._utils.arrays import Array, Floats, Ints
from thinwood._utils.errors import Finding
from thinwood._utils.progress import step, track

MOST_INPUTS = 256
WIDTH = 96  # of both hidden layers, before any unit is removed
_TAIL, _MARGIN = 0.003, 0.15  # inputs are clipped beyond this quantile, by this share of the range
_LEAST_SPREAD = 0.08  # of an input from 0 to 1, so that a rare indicator is not blown up
_RATE, _DECAY = 0.007, 0.1
_REFINING_RATE = 0.007
_STEPS = 1.0, 0.12, 1.0  # of the effort's: at the start, after each cut, and at the size asked for
_SURE_LOGITS = 2  # the least spread at which they are learnt; AdaBoost's is a hundredth of that


class NetworkInputs:
    """A table's inputs, each scaled from 0 to 1 and clipped, and then a flag for each with gaps."""

    def __init__(self, table: Any, answers: Floats, ignored: Sequence[int] = ()) -> None:
        self.encoding = Encoding(table, answers, MOST_INPUTS, with_ranks=False, ignored=ignored)
        matrix = self.encoding.matrix(table)
        is_gap = np.isnan(matrix)
        matrix[:, is_gap.all(axis=0)] = 0
        self.flagged = np.flatnonzero(is_gap.any(axis=0) & ~is_gap.all(axis=0))
        least, low, self.fill, high, most = np.nanquantile(
            matrix, [0, _TAIL, 0.5, 1 - _TAIL, 1], axis=0
        )
        margin = np.where(high > low, _MARGIN * (high - low), np.inf)
        ends = np.array([np.maximum(low - margin, least), np.minimum(high + margin, most)])
        # An export can subtract an end exactly if float32 holds it.
        with np.errstate(over="ignore"):
            single = ends.astype(np.float32)
        self.low, high = np.where(np.abs(single - ends) < 1e-3 * (ends[1] - ends[0]), single, ends)
        self.high = np.where(
            high - self.low > 1e-12 * np.abs(high) + 1e-30, high, self.low + np.abs(high) + 1
        )
        scaled = self.of(table)
        self.mean, self.spread = scaled.mean(axis=0), np.maximum(scaled.std(axis=0), _LEAST_SPREAD)
        self.needs = np.append(np.full(len(self.low), -1), self.flagged)  # a flag needs its number

    def of(self, table: Any) -> Floats:
        matrix = self.encoding.matrix(table)
        is_gap = np.isnan(matrix)
        scaled = (np.where(is_gap, self.fill, matrix) - self.low) / (self.high - self.low)
        return np.hstack([scaled.clip(0, 1), is_gap[:, self.flagged]])

    def standard(self, table: Any) -> Array:
        """Return the inputs as training takes them."""
        return np.asarray((self.of(table) - self.mean) / self.spread, np.float32)

    def steps(self, read: Ints, table: Any) -> list[tuple[str, Any]]:
        """Return fitted stock steps that give these inputs, from rows like the table's."""
        kept, is_flag = read[self.needs[read] < 0], self.needs[read] >= 0
        with_gaps = np.where(np.isin(kept, self.needs[read]), np.nan, self.fill[kept])
        gaps = SimpleImputer(strategy="median", add_indicator=bool(is_flag.any()))
        flags = np.outer([0, 1], np.ones(is_flag.sum()))
        steps = {
            "columns": self.encoding.step(kept, table),
            # Float32 rows would otherwise be scaled in float32, which no export could match.
            "doubles": FunctionTransformer(np.asarray, kw_args={"dtype": "float64"}),
            "gaps": gaps.fit([self.fill[kept], with_gaps]),
            "scale": MinMaxScaler(clip=True).fit(
                np.hstack([[self.low[kept], self.high[kept]], flags])
            ),
        }
        for name in ("gaps", "scale"):
            steps[name].set_output(transform="default")  # whatever the user has configured
        steps["doubles"]._sklearn_output_config = {"transform": "default"}
        return list(steps.items())


class Scale(NamedTuple):
    """The true raw prediction is `centre + factor * x`, where x is what training sees."""

    centre: float
    factor: float


def examples_of(
    inputs: Array, y_true: Floats, weight: Floats, link: Link
) -> tuple[Examples, Scale]:
    """Return rows to train on, with targets on a scale that suits the length of the steps."""
    units, factor = Units.of(link, y_true, weight), 1.0
    y_true = units.targets(y_true)
    if y_true.shape[1] > 1:
        logits = np.log(y_true + 1e-6)
        factor = float(
            np.clip(
                2 * (logits - logits.mean(axis=1, keepdims=True)).std(axis=0).mean() / _SURE_LOGITS,
                1e-3,
                1,
            )
        )
        y_true = to_outputs("softmax", logits / factor) if factor < 1 else y_true
    by_row = as_targets(link, y_true).T, (weight / weight.mean())[:, None]
    targets, weights = (np.ascontiguousarray(part, np.float32) for part in by_row)
    examples = Examples(inputs, targets, weights, link)
    return examples, Scale(units.centre, units.scale * factor)


class Networks:
    """`Networks` fits the networks of one fold. No size depends on what else is asked for."""

    def __init__(
        self,
        inputs: NetworkInputs,
        examples: Examples,
        scale: Scale,
        classes: Array | None,
        table: Any,
        sizes: Sequence[int],
        options: Options,
    ) -> None:
        self.inputs, self.classes, self.table, self.link = inputs, classes, table, examples.link
        self._examples, self._scale, self._options = examples, scale, options
        widths = examples.inputs.shape[1], WIDTH, WIDTH, examples.y_true.shape[1]
        start = Perceptron.drawn(widths, np.random.default_rng(options.seed))
        with step("Training a network", 0.9):
            self._large = self._trained(start, _STEPS[0], _RATE)
        self._sizes = sorted((size for size in sizes if size < start.size), reverse=True)
        self._stops, self._students = dict[int, Perceptron](), dict[int, NetworkStudent]()
        self._inputs_by_rows = WeakKeyDictionary[PreparedRows, Floats]()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inputs_by_rows": None}  # weak references cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _inputs_by_rows=WeakKeyDictionary())

    def within(self, size: int, n_threads: int = 1) -> "NetworkStudent":
        """Return the student that has at most so many weights, or else the smallest."""
        if size not in self._students:
            network = self._cut(size)
            if network is not self._large and self._options.effort.is_careful:
                network = self._trained(network, _STEPS[2], _REFINING_RATE)
            self._students[size] = self._student(network)
        return self._students[size]

    def rough(self, size: int) -> "NetworkStudent":
        """Return a student of the same shape as `within` does, and so of the same bytes."""
        return self._student(self._cut(size))

    def inputs_of(self, rows: PreparedRows) -> Floats:
        """Return the inputs of these rows, which are kept, since every size asks for the same."""
        if rows not in self._inputs_by_rows:
            self._inputs_by_rows[rows] = self.inputs.of(rows.table)
        return self._inputs_by_rows[rows]

    def _cut(self, size: int) -> Perceptron:
        network, stops = self._large, [*(stop for stop in self._sizes if stop > size), size]
        for stop in track(stops, "Removing units", len(stops), share=0.5):
            if stop not in self._stops and network.size > stop:
                rng = np.random.default_rng([self._options.seed, stop])
                cut = perceptron.pruned(network, self._examples, stop, self.inputs.needs, rng)
                self._stops[stop] = self._trained(cut, _STEPS[1], _REFINING_RATE)
            network = self._stops.get(stop, network)
        return network

    def _trained(self, network: Perceptron, share: float, rate: float) -> Perceptron:
        n_steps = int(share * self._options.effort.network_steps) + 1
        rng = np.random.default_rng([self._options.seed, network.size, n_steps])
        return perceptron.trained(network, self._examples, n_steps, rate, _DECAY, rng)

    def _student(self, network: Perceptron) -> "NetworkStudent":
        """Return the network on the inputs from 0 to 1, and on the scale of the target."""
        read, layers = network.read, [layer.astype(np.float64) for layer in network.layers]
        mean, spread, first = self.inputs.mean[read], self.inputs.spread[read], layers[0]
        first[:-1] /= spread[:, None]
        first[-1] -= mean @ first[:-1]
        layers[-1] *= self._scale.factor
        layers[-1][-1] += self._scale.centre
        if n_bits := self._options.leaf_bits:
            some = self._examples.inputs[:: len(self._examples.inputs) // 2000 + 1, read]
            layers = perceptron.rounded(layers, some * spread + mean, partial(_rounded, n_bits))
        return NetworkStudent(
            self, read, [Layer(layer[:-1].astype(np.float32), layer[-1]) for layer in layers]
        )


class NetworkStudent(Candidate):
    n_members = 0

    def __init__(self, networks: Networks, read: Ints, layers: list[Layer]) -> None:
        self._networks, self._read, self._layers = networks, read, layers
        self.n_weights = sum(weights.size + bias.size for weights, bias in layers)
        widths = tuple(len(layer.bias) for layer in layers[:-1])
        self.findings = [
            Finding("became_network", n_inputs=len(read), first=widths[0], second=widths[1])
        ]
        if unread := networks.inputs.encoding.unread:
            self.findings.append(Finding("columns_unread", columns=unread))

    def predict(self, rows: PreparedRows) -> Floats:
        inputs = self._networks.inputs_of(rows)[:, self._read]
        return to_outputs(self._networks.link, forward(self._layers, "relu", inputs))

    def build(self) -> Any:
        networks, layers = self._networks, self._layers
        model = (MLPRegressor if networks.classes is None else MLPClassifier)()
        model.set_params(
            hidden_layer_sizes=tuple(len(layer.bias) for layer in layers[:-1]), warm_start=NO_REFIT
        )
        model.coefs_, model.intercepts_ = map(list, zip(*layers, strict=True))
        model.n_features_in_, model.n_layers_ = len(self._read), len(layers) + 1
        model.n_outputs_, model.out_activation_ = len(layers[-1].bias), networks.link
        if networks.link == "exp":
            model.set_params(loss="poisson")
        if networks.classes is not None:
            model._label_binarizer = LabelBinarizer().fit(networks.classes)
            model.classes_ = networks.classes
        return Pipeline([*networks.inputs.steps(self._read, networks.table), ("network", model)])


def _rounded(n_bits: int, weights: Floats) -> Floats:
    steps, unit = round_weights(weights, n_bits)
    return np.asarray(steps / unit)
