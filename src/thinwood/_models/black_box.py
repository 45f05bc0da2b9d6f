"""Any estimator or function as a teacher. Nothing is known of it but its answers."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils.validation import check_is_fitted

from thinwood._metrics.task import MOST_PROBABLE, Decision, Task, several_targets
from thinwood._models import editing, probing
from thinwood._models.adapter import Adapter
from thinwood._models.columns import classes_of
from thinwood._models.model import Model, Node
from thinwood._models.queries import FIRST_BATCH, Batch, Form, Queries, as_columns
from thinwood._models.registry import LIBRARIES, as_predictor, refuse_no_model
from thinwood._pool.combiner import Choice, Combiner
from thinwood._utils.arrays import Floats
from thinwood._utils.checks import check_classes, encode
from thinwood._utils.errors import Finding, InputError, InputTypeError, listing, not_fitted
from thinwood._utils.rows import (
    as_frame,
    as_indexable,
    check_columns,
    count_rows,
    is_polars,
    row_hashes,
    take_rows,
    through,
)

_FIRST_ROWS = 20_000  # which show the classes of a teacher that does not list them
_SHARE_TO_DECIDE, _SHARE_TO_FIND_IGNORED, _ROWS_TO_FIND_IGNORED = 0.03, 0.08, 12_000  # of queries
_MOST_NUMBERED_CLASSES = 30
_LABELLERS = "classifier", "outlier_detector", "clusterer"
N_TIMED = 3  # rows, which are asked one at a time

Where = Callable[[Any], str]  # names a row
Near = Callable[[Any, int], Any]  # gives so many rows of a table, and as many synthetic ones


class BlackBoxModel(Model):
    """A student reads its raw table. If the rows are no table, it reads what the steps give."""

    adapter: "BlackBox"

    def __init__(
        self, model: Model, X: Any, most_queries: float, tables: Mapping[str, Any], near: Near
    ) -> None:
        """`tables` are the caller's rows by name, so that a message can point to one of them."""
        self.root, self.core, self.wrappers = model.root, model.root, []
        refuse_no_model(self.estimator)
        if not _is_table(X := self.check_rows(X)):
            self.core, self.wrappers = model.core, model.wrappers
        if not _is_table(X := self.transform(X) if self.wrappers else X):
            raise InputTypeError(
                "X is no table, and no step of the model makes one of it, so a student would have "
                "nothing to read. Pass an array, a DataFrame or a sparse matrix."
            )
        self._tables = tables
        self.adapter = BlackBox(self.core, X, self._where, most_queries, near)

    def check_rows(self, X: Any, name: str = "X") -> Any:
        features = getattr(self.estimator, "original_features", None)  # of AutoGluon's predictor
        if features and isinstance(X, pd.DataFrame):  # which ignores others, such as its target
            check_columns([column for column in features if column in X], features, name)
            X = X[features]
        is_nested = isinstance(X, list) and X and isinstance(X[0], list | tuple)
        return super().check_rows(as_indexable(X) if is_nested else X, name)

    def transform(self, X: Any) -> Any:
        return through(self.steps, X)

    def with_ensemble(self, ensemble: Any) -> Any:
        """Return the student behind any steps. The teacher is not copied, as it may be anything."""
        is_teacher = ensemble is self.adapter.estimator
        return (
            self.estimator if is_teacher else super().with_ensemble(self.adapter.deciding(ensemble))
        )

    def _where(self, row: Any) -> str:
        cells = listing(as_frame(row).iloc[0], 12)
        for name, table in self._tables.items():
            rows = as_indexable(self.transform(self.check_rows(table)))
            if len(places := np.flatnonzero(row_hashes(rows) == row_hashes(row)[0])):
                return f"row {places[0]:,} of {name} ({cells})"
        return f"a synthetic row, whose cells come from real ones ({cells})"


class BlackBox(Adapter):
    """A teacher as an ensemble of one member."""

    is_black_box = True

    def __init__(self, node: Node, X: Any, where: Where, most_queries: float, near: Near) -> None:
        self.estimator, teacher = node.estimator, as_predictor(node.estimator)
        self.members, self.combiner = [self.estimator], Combiner(np.ones(1))
        self.name = getattr(teacher, "__name__", node.name)
        if hasattr(teacher, "__sklearn_tags__") and hasattr(teacher, "fit"):
            self._require_fitted(node)
        methods = ["predict_proba"] * getattr(teacher, "can_predict_proba", True) + [
            "predict",
            "__call__",
        ]
        method = next(name for name in methods if hasattr(teacher, name))
        self._frame_kind = type(X) if is_polars(X) else None
        self._queries = Queries(partial(self._call, getattr(teacher, method)), where, most_queries)
        X, rng = self.prepare(X), np.random.default_rng(0)
        table, n_asked_twice = take_rows(X, rng.permutation(count_rows(X))[:_FIRST_ROWS]), 0
        if method == "predict_proba" and hasattr(teacher, "predict"):
            # It may be sure of every row that it was trained on, and those would show no threshold.
            n_rows = int(min(FIRST_BATCH / 2, _SHARE_TO_DECIDE * most_queries))
            self._read_decision(node, near(table, n_rows))
            n_asked_twice = len(self._queries)
        else:
            batches = self._queries.batches(table)
            self._read_form(_form_of(teacher, method, batches), table, batches)
        if any(hasattr(inner.estimator, "calibrated_classifiers_") for inner in node.nested()):
            self.why_imitate = Finding("calibrated")
        self.ignored = list[int]()
        self._queries.answers(table)
        if isinstance(table, np.ndarray | pd.DataFrame):
            most_rows = min(_ROWS_TO_FIND_IGNORED, _SHARE_TO_FIND_IGNORED * most_queries)
            self.ignored = probing.ignored_columns(self._queries.answers, table, most_rows)
        self.n_probes = n_asked_twice + max(
            len(self._queries) - count_rows(table), 0
        )  # beside the real rows

    @property
    def noun(self) -> str:
        return "tree"  # of its students

    def prepare(self, X: Any) -> Any:
        return as_indexable(X)

    def outputs(self, prepared: Any) -> Floats:
        return self._queries.answers(prepared)[None]

    def member_nodes(self) -> list[int]:
        return [0]

    def rebuild(self, choice: Choice) -> Any:
        return self.estimator

    def deciding(self, student: Any) -> Any:
        """Return the student under the teacher's threshold, if it has one."""
        decision, classes = self.task.decision, self.task.classes
        if decision.threshold is None or classes is None:
            return student
        rule = {
            "threshold": decision.threshold,
            "pos_label": classes.tolist()[decision.thresholded],
        }
        model = FixedThresholdClassifier(student, **rule, response_method="predict_proba")
        shown = {name for name in ("n_features_in_", "feature_names_in_") if hasattr(student, name)}
        return editing.replaced(
            model, estimator_=student, **{name: getattr(student, name) for name in shown}
        )

    def seconds_for_one_row(self, synthetic: Any) -> float | None:
        """Return the least time for a few of these rows, which it has not been asked about."""
        seconds = []
        for at in self._queries.new_among(synthetic)[:N_TIMED]:
            row, start = take_rows(synthetic, [at]), time.perf_counter()
            with suppress(Exception):  # not every function takes a single row
                self._queries.ask(row)
                seconds.append(time.perf_counter() - start)
        return min(seconds, default=None)

    def _call(self, method: Callable[[Any], Any], rows: Any) -> Any:
        return method(self._as_given(rows))

    def _as_given(self, rows: Any) -> Any:
        if self._frame_kind is None:
            return rows
        return self._frame_kind({name: cells.tolist() for name, cells in rows.items()})

    def _require_fitted(self, node: Node) -> None:
        """Refuse a stock estimator that is not fitted. Any other need not show that it is."""
        if editing.package_of(inner := node.nested()[-1].estimator) in LIBRARIES:
            try:
                check_is_fitted(as_predictor(inner))
            except NotFittedError:
                raise not_fitted(self.name) from None

    def _read_form(self, form: Form, table: Any, batches: list[Batch]) -> None:
        self._queries.form = form
        self._queries.remember(table, batches)
        classes = None if form.classes is None else np.sort(form.classes)
        self.task = Task.of(classes, has_probabilities=classes is None or form.has_probabilities)

    def _read_decision(self, node: Node, table: Any) -> None:
        """Find how its labels follow from its probabilities, or else learn the labels."""
        model, teacher, labels = Model(node), as_predictor(node.estimator), list[Any]()
        # Steps need not run twice. But a wrapper with a threshold has a `predict` of its own.
        decides = any(wrapper.reads_probabilities for wrapper in model.wrappers)
        steps, core = (
            ([], teacher) if decides else (model.steps, as_predictor(model.core.estimator))
        )

        def ask_both(rows: Any) -> Any:
            shares, predicted = probing.shares_and_labels(core, through(steps, rows))
            labels[:] = [predicted]
            return shares

        queries, ask = self._queries, self._queries.ask
        queries.ask = partial(self._call, ask_both)
        (batch,), queries.ask = queries.batches(table), ask
        self._read_form(_form_of(teacher, "predict_proba", [batch]), table, [batch])
        classes = np.asarray(self.task.classes)
        decision: Decision | None = MOST_PROBABLE
        with suppress(InputTypeError):  # a threshold on a decision function must be found below
            decision = model.with_decision(self.task, None).decision
        if decision == MOST_PROBABLE:
            shares = queries.answers(take_rows(table, batch.positions))
            codes = encode(np.ravel(labels[0]), classes, "The teacher's prediction")
            decision = probing.decision_behind(
                shares, codes, getattr(teacher, "decision_threshold", None)
            )
        if decision is not None:
            self.task = replace(self.task, decision=decision)
            return
        queries.forget(partial(self._call, teacher.predict))
        self._read_form(Form(classes, False), table, [batch._replace(answer=np.ravel(labels[0]))])
        self.findings = [Finding("follows_predict")]


def _form_of(teacher: Any, method: str, batches: list[Batch]) -> Form:
    """Return what the teacher's first answers show that all of them are."""
    owner, answer = getattr(teacher, "__self__", teacher), batches[0].answer
    method = getattr(teacher, "__name__", "") if owner is not teacher else method
    cells = as_columns(answer)
    classes: Any = classes_of(owner)
    width = cells.shape[1] if cells.ndim == 2 else 1
    if method == "predict" and width > 1 and hasattr(owner, "fit"):
        raise several_targets("The teacher", f"{width} outputs a row")
    if has_probabilities := width > 1 or method == "predict_proba":
        if classes is None:
            is_named = isinstance(answer, pd.DataFrame) and width > 1
            classes = answer.columns.tolist() if is_named else range(max(width, 2))
    elif classes is None:
        kind = (
            owner.__sklearn_tags__().estimator_type if hasattr(owner, "__sklearn_tags__") else None
        )
        labels = pd.Series(np.concatenate([np.ravel(batch.answer) for batch in batches])).dropna()
        holds = pd.api.types.infer_dtype(labels)
        are_codes = (
            holds == "integer" and kind is None and labels.nunique() <= _MOST_NUMBERED_CLASSES
        )
        if not (kind in _LABELLERS or holds in ("string", "boolean") or are_codes):
            return Form(None, False)
        classes = [-1, 1] if kind == "outlier_detector" else labels.unique().tolist()
    if len(classes) < 2:
        raise InputError(
            f"The teacher gives only the class {listing(classes)}. Pass rows of every class."
        )
    check_classes(len(classes))
    return Form(np.asarray(classes), has_probabilities)


def _is_table(X: Any) -> bool:
    return len(getattr(X, "shape", ())) == 2
