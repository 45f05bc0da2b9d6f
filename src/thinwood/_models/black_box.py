"""Any estimator or function as a teacher. Nothing is known of it but its answers."""

import copy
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
from thinwood._models import editing
from thinwood._models.adapter import Adapter
from thinwood._models.columns import classes_of
from thinwood._models.model import Model, Node
from thinwood._models.queries import Batch, Form, Queries, as_columns
from thinwood._models.registry import LIBRARIES, as_predictor, refuse_no_model
from thinwood._pool.combiner import Choice, Combiner
from thinwood._utils.arrays import Array, Floats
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
_ROUNDING = 1e-6  # by which a label may lag behind the most probable one
_LABELLERS = "classifier", "outlier_detector", "clusterer"
N_TIMED = 3  # rows, which are asked one at a time


class BlackBoxModel(Model):
    """A student reads its raw table. If the rows are no table, it reads what the steps give."""

    adapter: "BlackBox"

    def __init__(
        self, model: Model, X: Any, most_queries: float, tables: Mapping[str, Any]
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
        self.adapter = BlackBox(self.core, X, self._where, most_queries)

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

    def __init__(
        self, node: Node, X: Any, where: Callable[[Any], str], most_queries: float
    ) -> None:
        self.estimator, teacher = node.estimator, as_predictor(node.estimator)
        self.members, self.combiner = [self.estimator], Combiner(np.ones(1))
        self.name = getattr(teacher, "__name__", node.name)
        if hasattr(teacher, "__sklearn_tags__") and hasattr(teacher, "fit"):
            self._require_fitted(node)
        can_share = hasattr(teacher, "predict_proba") and getattr(
            teacher, "can_predict_proba", True
        )
        method = (
            "predict_proba"
            if can_share
            else "predict"
            if hasattr(teacher, "predict")
            else "__call__"
        )
        self._frame_kind = type(X) if is_polars(X) else None
        self._queries = Queries(partial(self._call, getattr(teacher, method)), where, most_queries)
        first = np.random.default_rng(0).permutation(count_rows(X))[:_FIRST_ROWS]
        batches = self._queries.batches(table := take_rows(self.prepare(X), first))
        self._queries.form = form = _form_of(teacher, method, batches)
        self._queries.remember(table, batches)
        classes = None if form.classes is None else np.sort(form.classes)
        self.task = Task.of(classes, has_probabilities=classes is None or form.has_probabilities)
        if not can_share or classes is None:
            return
        decision = self._decision(node, take_rows(table, batches[0].positions), batches[0].answer)
        if decision is None:
            self._queries = Queries(
                partial(self._call, teacher.predict), where, most_queries - len(self._queries)
            )
            self._queries.form, self.findings = Form(classes, False), [Finding("follows_predict")]
        self.task = replace(
            self.task, decision=decision or MOST_PROBABLE, has_probabilities=bool(decision)
        )
        if any(hasattr(inner.estimator, "calibrated_classifiers_") for inner in node.nested()):
            self.why_imitate = Finding("calibrated")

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
        for at in self._queries.new_among(row_hashes(synthetic).view(np.uint64))[:N_TIMED]:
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

    def _decision(self, node: Node, rows: Any, answer: Any) -> Decision | None:
        """Return how its `predict` follows from its probabilities, or None if it does not."""
        teacher, classes, model = node.estimator, self.task.classes, Model(node)
        assert classes is not None
        core = getattr(model.core.estimator, "final_estimator_", model.core.estimator)
        predict = getattr(type(core), "predict", None)
        is_stock = getattr(predict, "__module__", "").partition(".")[0] in LIBRARIES
        with suppress(InputTypeError):  # a threshold on a decision function must be found below
            decision = model.with_decision(self.task, None).decision
            is_svm = getattr(core, "probability", False) is True  # whose labels ignore them
            if predict is None or decision.threshold is not None or (is_stock and not is_svm):
                return decision
        shares, rows = self._queries.answers(rows), self._as_given(rows)
        with suppress(AttributeError, TypeError):  # so that `predict` need not ask for them again
            twin, ask = copy.copy(teacher), teacher.predict_proba
            twin.predict_proba = lambda X, **how: answer if X is rows and not how else ask(X, **how)
            teacher = twin
        codes = encode(np.ravel(teacher.predict(rows)), classes, "The teacher's prediction")
        stated = getattr(teacher, "decision_threshold", None)
        return _threshold_for(shares, codes, stated)


def _threshold_for(shares: Floats, codes: Array, stated: Any) -> Decision | None:
    """Return the plainest decision that gives these classes for these probabilities."""
    is_stated = isinstance(stated, float) and stated != 0.5 and shares.shape[1] == 2
    if (
        not is_stated
        and (shares.max(axis=1) - shares[np.arange(len(codes)), codes]).max() <= _ROUNDING
    ):
        return MOST_PROBABLE
    if shares.shape[1] > 2:
        return None
    low, high = shares[codes == 0, 1].max(initial=0), shares[codes == 1, 1].min(initial=1)
    decisions = [Decision(code, stated) for code in (1, 0) if is_stated]
    decisions += [Decision(1, round((low + high) / 2, digits)) for digits in range(1, 17)]
    return next((decide for decide in decisions if (decide(shares) == codes).all()), None)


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
        if kind not in _LABELLERS and pd.api.types.infer_dtype(labels) not in ("string", "boolean"):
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
