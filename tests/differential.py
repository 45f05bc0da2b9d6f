"""Random models on random tables, served in every way and compared with the models themselves.

    python tests/differential.py --draws 2000 [--first N]

A seed settles a draw. To see one in full, pass it as `--first`, with `--draws 1`.
Seeds from a million up draw linear models and perceptrons, also in bags and stacks.
"""

import argparse
import gc
import io
import random
import re
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import redirect_stderr, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import catboost
import imblearn.ensemble
import imblearn.pipeline
import imblearn.under_sampling
import joblib
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, feature_selection, linear_model, model_selection, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import thinwood
from support import strangers, targets
from support.wrapper_zoo import TEMPERATURE
from thinwood._cli import main
from thinwood.learners import LevenbergMarquardtMLP

N_TRAINING, N_NEW = 120, 80
SINGLE, DOUBLE = 5e-5, 1e-9  # the tolerances that docs/export.md promises

NUMBERS = ["float64", "decimals", "float32", "integers", "large", "booleans", "nullable"]
CATEGORIES = ["words", "padded", "digits", "numbered", "flags"]
LIBRARIES = ["forest", "bagging", "adaboost", "gradient", "histogram"]
LIBRARIES += ["xgboost", "lightgbm", "catboost", "imbalanced"]
READ_CATEGORIES = {"histogram", "xgboost", "lightgbm", "catboost"}
DENSE, FIRST_DENSE_SEED = ["linear", "perceptron", "bag of dense"], 1_000_000
REFUSE_GAPS = {"adaboost", "gradient", "imbalanced", *DENSE}
WRAPPERS = ["calibrator", "threshold", "search", "target", "frozen", "vote", "stack"]
STEPS = ["imputer", "scaler", "encoder", "selector", "columns", "union", "sampler"]
TASKS = ["two classes", "more classes", "regression"]

# The last of each list is kept out of training.
SPELLINGS = {
    "words": [
        ["baker", "cook", "nurse", "pilot", "smith", "tailor"],
        ["None", "NA", "low", "high", "unsure"],
        ["São Paulo", "Zürich", "a,b", 'say "so"', "東京", "Köln"],
    ],
    "padded": [[" east", " west", " north", " south"], ["east", " east", "east ", "west", "up "]],
    "digits": [
        ["007", "7", "010", "12", "99"],
        ["1", "2", "3", "10", "4"],
        ["1.0", "1.5", "2", "3"],
    ],
    "numbered": [[1, 2, 3, 4, 5, 6], [0, 10, 20, 35, 5], [-1, 3, 2024, 20_240_101, 7]],
    "flags": [[False, True, True]],
}


class Column(NamedTuple):
    cells: pd.Series  # the training rows, and then the new ones
    surprising: pd.Series  # the same, but the new rows may have gaps and categories of their own
    effect: np.ndarray  # on the target
    is_category: bool


class Draw:
    """A fitted `model`, its training rows `X`, `new` rows that it takes, and `tags` for both."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.n_discarded, self.is_dense = 0, seed >= FIRST_DENSE_SEED
        while True:
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._draw()
                return
            except Exception:  # the libraries do not take every mixture
                self.n_discarded += 1
                if self.n_discarded > 20:
                    raise

    def pick(self, *options):
        return self.random.choice(options)

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def tag(self, name):
        self.tags.add(name)
        return name

    def _draw(self):
        self.tags = set()
        np.random.seed(self.random.getrandbits(32))  # noqa: NPY002, as the models have no seeds
        libraries = DENSE if self.is_dense else [*LIBRARIES, "xgboost", "lightgbm", "catboost"]
        library = self.tag(self.pick(*libraries))
        self.task = self.tag(self.pick(*TASKS[: 2 if library == "imbalanced" else 3]))
        self.classifies = self.task != "regression"
        self.layout = self.pick("bare", "bare", "chain", "columns", "columns", "columns")
        self._draw_table(library)
        self._draw_target(library)
        self.model = self._whole_model(library).fit(self.X, self.y)
        if self.maybe(0.08):
            self.tag("frozen")
            self.model = FrozenEstimator(self.model)
        self._draw_odd_row()
        try:
            self.model.predict(self.surprising.copy())
            self.new = self.surprising
        except Exception:
            self.model.predict(self.new.copy())

    # The table

    def _draw_table(self, library):
        is_bare = self.layout == "bare"
        self.has_gaps = self.maybe(0.6) and not (is_bare and library in REFUSE_GAPS)
        self.needs_imputer = self.has_gaps and library in REFUSE_GAPS
        kinds = self.random.choices(NUMBERS, k=self.pick(2, 3, 4))
        kinds = kinds[:1] * len(kinds) if self.maybe(0.25) else kinds
        columns = [self._numbers(self.tag(kind)) for kind in kinds]
        if self.layout == "columns" or (is_bare and library in READ_CATEGORIES):
            kinds = self.random.choices(CATEGORIES, k=self.pick(0, 1, 1, 2, 2))
            columns += [self._categories(self.tag(kind), is_bare and library) for kind in kinds]
        self.random.shuffle(columns)
        names = self.random.sample(["age", "Net pay", "größe", "x1", "zip", "kind", "n"], 7)
        named = dict(zip(names, columns, strict=False))
        self.categories = [name for name, column in named.items() if column.is_category]
        self.numbers = [name for name in named if name not in self.categories]
        self.score = sum(column.effect for column in columns)[:N_TRAINING]
        usual = pd.DataFrame({name: column.cells for name, column in named.items()})
        surprising = pd.DataFrame({name: column.surprising for name, column in named.items()})
        tables = usual[:N_TRAINING], usual[N_TRAINING:], surprising[N_TRAINING:]
        tables = [table.reset_index(drop=True) for table in tables]
        if not self.categories and "nullable" not in self.tags and self.maybe(0.3):
            self.tag("array")
            dtype = np.result_type(*usual.dtypes)
            tables = [table.to_numpy(dtype) for table in tables]
            self.numbers = list(range(len(columns)))
        self.X, self.new, self.surprising = tables

    def _draw_odd_row(self):
        """One cell is a gap, a new category or a huge number, which the model may refuse."""
        usual, surprising = pd.DataFrame(self.new), pd.DataFrame(self.surprising)
        is_odd = usual.astype(str).fillna("") != surprising.astype(str).fillna("")
        cells = [(row, surprising.iloc[row, at], at) for row, at in np.argwhere(is_odd)[:1]]
        for at, (name, column) in enumerate(usual.items()):
            if name in self.numbers and column.dtype in ("float32", "float64"):
                huge = [np.inf, -np.inf, 1e25, -3.4028235e38, 1e39]
                cells.append((0, column.dtype.type(self.pick(*huge)), at))
        self.odd_row = None
        if cells and self.maybe(0.6):
            row, cell, at = self.pick(*cells[:2])
            self.usual_row, self.odd_row = self.new[row : row + 1], self.new[row : row + 1].copy()
            if hasattr(self.new, "columns"):
                self.odd_row.isetitem(at, pd.Series(cell, [row], surprising.dtypes.iloc[at]))
            else:
                self.odd_row[0, at] = cell

    def _numbers(self, kind):
        z = self.rng.normal(size=N_TRAINING + N_NEW)
        scaled = z * self.pick(1, 1, 0.01, 30) + self.pick(0, 0, 5, 100)
        decimals = (z * self.pick(1, 3) + self.pick(0, 40)).round(self.pick(1, 2))
        decimals = np.maximum(decimals, 0) if self.maybe(0.3) else decimals
        whole = (z * self.pick(1, 4, 20)).round()
        options = {
            "float64": [(scaled, "float64")],
            "decimals": [(decimals, "float64")],
            "float32": [(scaled, "float32"), (decimals, "float32")],
            "integers": [(whole, "int64"), (whole, "int32"), (whole.clip(0), "uint8")],
            "large": [(1.7e9 + whole * 50, "int64"), ((48.85 + z / 1000).round(6), "float64")],
            "booleans": [(z > 0.3, "bool")],
            "nullable": [
                (whole, "Int64"),
                (decimals, "Float64"),
                (decimals, "Float32"),
                (z > 0, "boolean"),
            ],
        }
        values, dtype = self.pick(*options[kind])
        cells = pd.Series(values).astype(dtype)
        if cells.dtype.kind != "f" and kind != "nullable":
            return Column(cells, cells, z, False)
        return self._with_gaps(cells, cells, z, False)

    def _categories(self, kind, library):
        """`library` is the one that reads the column, if no encoder does."""
        spellings = self.pick(*SPELLINGS[kind])
        codes = self.rng.integers(len(spellings) - 1, size=N_TRAINING + N_NEW)
        effect = self.rng.normal(size=len(spellings))[codes] * 1.5
        is_novel = (np.arange(len(codes)) >= N_TRAINING) & (self.rng.random(len(codes)) < 0.08)
        dtypes = {"numbered": ["int64", "float64", "Int64"], "flags": ["bool", "boolean", "object"]}
        dtype = self.pick("category", *dtypes.get(kind, ["object", "str", "str"]))
        is_novel &= library != "xgboost"  # which raises, or takes it for the next that it knows
        if library == "catboost":
            dtype = "int64" if dtype == "float64" else dtype
        elif library:
            dtype = "category"
        cells, surprising = (
            pd.Series([spellings[code] for code in drawn]).astype(dtype)
            for drawn in (codes, np.where(is_novel, -1, codes))
        )
        if library == "catboost" or dtype in ("int64", "bool"):
            return Column(cells, surprising, effect, True)
        return self._with_gaps(cells, surprising, effect, True)

    def _with_gaps(self, cells, surprising, effect, is_category):
        is_gap = self.rng.random(len(cells)) < 0.15
        if self.has_gaps and self.maybe(0.7):
            self.tag("gaps")
            effect = np.where(is_gap, self.pick(-2, 0, 2), effect)
            gap = self.pick(np.nan, None) if cells.dtype == object else np.nan
            self.tag(str(gap))
            cells, surprising = cells.mask(is_gap, gap), surprising.mask(is_gap, gap)
        elif self.maybe(0.3):
            surprising = surprising.mask(is_gap)
        return Column(cells, surprising, effect, is_category)

    def _draw_target(self, library):
        score = self.score + self.rng.normal(size=N_TRAINING) / 2
        score = (score - score.mean()) / score.std()
        if not self.classifies:
            self.y = self.pick(np.exp(score / 2), score * 20 + 200, np.exp(score / 2 + 12))
            return
        shares = [self.pick(0.5, 0.7)] if self.task == "two classes" else [0.3, 0.65]
        codes = np.digitize(score, np.quantile(score, shares))
        labels = [[0, 1, 2], ["no", "yes", "maybe"], [7, -1, 3], [0.0, 1.0, 2.0]]
        if self.task == "two classes":
            labels.append([False, True])
        self.labels = labels[0] if library == "xgboost" else self.pick(*labels)
        self.y = np.array(self.labels)[codes]

    # The model

    def _whole_model(self, library):
        """The second member of a vote may be of another library."""
        others = set(LIBRARIES) - {"imbalanced"} - (set() if self.needs_imputer else REFUSE_GAPS)
        others |= set(DENSE) if self.is_dense else set()
        is_native = self.layout == "bare" and self.categories
        libraries = iter([library, library if is_native else self.pick(*sorted(others))])
        if self.layout != "bare" and self.maybe():
            return self._pipeline(self._wrapped(lambda: self._ensemble(next(libraries)), False))
        return self._wrapped(lambda: self._pipeline(self._ensemble(next(libraries))), True)

    def _ensemble(self, library):
        pick, n, depth = self.pick, self.pick(3, 4, 5), self.pick(2, 3, 4)
        kind = "Classifier" if self.classifies else "Regressor"
        tree = (DecisionTreeClassifier if self.classifies else DecisionTreeRegressor)(
            max_depth=depth
        )
        losses = {
            "gradient": ("loss", "squared_error", "huber", "quantile"),
            "histogram": ("loss", "squared_error", "poisson", "gamma", "absolute_error"),
            "xgboost": ("objective", "reg:squarederror", "reg:gamma", "reg:absoluteerror"),
            "lightgbm": ("objective", "regression", "poisson", "tweedie", "quantile"),
            "catboost": ("loss_function", "RMSE", "MAE", "Quantile:alpha=0.8"),
        }
        options = {}
        if library in losses and not self.classifies:
            options[losses[library][0]] = pick(*losses[library][1:])
        match self.tag(library):
            case "linear" | "perceptron":
                return self._dense(library)
            case "bag of dense":
                member = self._dense(pick("linear", "perceptron"))
                member = make_pipeline(self._scaler(True), member) if self.maybe() else member
                return getattr(ensemble, f"Bagging{kind}")(member, n, max_features=pick(1.0, 0.7))
            case "forest":
                forest = getattr(ensemble, pick("RandomForest", "ExtraTrees") + kind)
                return forest(n, max_depth=pick(depth, 6), min_samples_leaf=pick(1, 4))
            case "bagging":
                bagging = getattr(ensemble, f"Bagging{kind}")
                return bagging(
                    tree, n, max_features=pick(1.0, 0.7), bootstrap_features=self.maybe()
                )
            case "adaboost":
                return getattr(ensemble, f"AdaBoost{kind}")(tree, n_estimators=n)
            case "gradient":
                boosting = getattr(ensemble, f"GradientBoosting{kind}")
                return boosting(n_estimators=n, max_depth=depth, learning_rate=0.5, **options)
            case "histogram":
                options |= {"max_bins": pick(255, 16), "min_samples_leaf": 5, "max_depth": depth}
                boosting = getattr(ensemble, f"HistGradientBoosting{kind}")
                return boosting(max_iter=n, learning_rate=0.5, **options)
            case "xgboost":
                options |= {"enable_categorical": True, "max_cat_to_onehot": pick(1, 8)}
                options |= pick({}, {}, {"num_parallel_tree": 2}, {"max_bin": 16})
                boosting = getattr(xgboost, f"XGB{kind}")
                return boosting(n_estimators=n, max_depth=depth, n_jobs=1, **options)
            case "lightgbm":
                options |= {"min_child_samples": 5, "min_data_per_group": 5, "cat_smooth": 1}
                forest = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}
                options |= pick({}, {}, {"zero_as_missing": True}, {"use_missing": False}, forest)
                options |= {"learning_rate": 0.5, "n_jobs": 1, "verbose": -1}
                return getattr(lightgbm, f"LGBM{kind}")(n_estimators=n, max_depth=depth, **options)
            case "catboost":
                if self.layout == "bare" and self.categories:
                    options |= {"cat_features": tuple(self.categories), "one_hot_max_size": 8}
                options |= pick({}, {}, {"nan_mode": "Max"}, {"grow_policy": "Depthwise"})
                options |= {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
                return getattr(catboost, f"CatBoost{kind}")(n, 0.5, depth, **options)
        balanced = imblearn.ensemble
        boosted = ensemble.AdaBoostClassifier(n_estimators=2)
        return pick(
            balanced.BalancedRandomForestClassifier(n, max_depth=depth),
            balanced.BalancedBaggingClassifier(tree, n),
            balanced.RUSBoostClassifier(tree, n_estimators=n),
            balanced.EasyEnsembleClassifier(2, boosted),
        )

    def _dense(self, library):
        if library == "linear" and self.classifies:
            logistic, by_class = (
                linear_model.LogisticRegression(),
                linear_model.SGDClassifier("log_loss"),
            )
            return self.pick(logistic, logistic, by_class, LinearDiscriminantAnalysis())
        if library == "linear":
            return getattr(linear_model, self.pick("Ridge", "Lasso", "PoissonRegressor"))()
        if self.classifies and self.maybe(0.3):
            return LevenbergMarquardtMLP(3, 3)
        perceptron = MLPClassifier if self.classifies else MLPRegressor
        activation = self.pick("relu", "relu", "tanh", "logistic", "identity")
        return perceptron(
            hidden_layer_sizes=self.pick((5,), (4, 3)),
            activation=activation,
            solver="lbfgs",
            max_iter=15,
        )

    def _wrapped(self, make, takes_raw_rows):
        """Put up to two wrappers around the model that `make` gives."""
        model = make()
        kinds = ["search", "vote", "calibrator" if self.classifies else "target"]
        if self.task == "two classes":
            kinds.append("threshold")
        kinds += ["stack"] if self.is_dense else []
        kinds = self.random.sample(kinds, self.pick(0, 0, 1, 1, 2))
        deciding = [kind for kind in kinds if kind in ("threshold", "calibrator")]
        self.has_threshold = deciding[-1:] == ["threshold"]  # a calibrator ignores one inside it
        for kind in sorted(kinds, key=lambda kind: kind not in ("vote", "stack")):
            match self.tag(kind):
                case "search":
                    model = model_selection.GridSearchCV(model, {}, cv=_ONE_SPLIT)
                case "vote":
                    model = self._vote([("a", model), ("b", make())], len(kinds) == 1)
                case "stack":
                    final, passes = self._dense(self.pick(*DENSE[:2])), self.maybe(0.3)
                    stack = getattr(
                        ensemble, "StackingClassifier" if self.classifies else "StackingRegressor"
                    )
                    model = stack([("a", model), ("b", make())], final, cv=2, passthrough=passes)
                case "calibrator":
                    if takes_raw_rows and self.maybe(0.3):
                        self.tag("frozen")
                        model = FrozenEstimator(model.fit(self.X, self.y))
                    method = self.tag(self.pick("sigmoid", "isotonic", TEMPERATURE))
                    each = self.pick("auto", False)
                    model = CalibratedClassifierCV(model, method=method, cv=2, ensemble=each)
                case "threshold":
                    model = self._thresholded(model)
                case "target":
                    model = self._with_transformed_target(model)
        return model

    def _vote(self, members, may_be_hard):
        weights = self.pick(None, [2, 1], [0.3, 0.6])
        if not self.classifies:
            return ensemble.VotingRegressor(members, weights=weights)
        voting = "hard" if may_be_hard and self.maybe(0.3) else "soft"
        return ensemble.VotingClassifier(members, voting=voting, weights=weights)

    def _thresholded(self, model):
        if self.maybe():
            return model_selection.TunedThresholdClassifierCV(model, cv=0.4, thresholds=8)
        threshold, label = self.pick(0.2, 0.37, 0.5, 0.6), self.pick(*self.labels[:2])
        return model_selection.FixedThresholdClassifier(
            model, threshold=threshold, pos_label=label, response_method="predict_proba"
        )

    def _with_transformed_target(self, model):
        options = self.pick(
            {"func": np.log1p, "inverse_func": np.expm1},
            {"func": np.sqrt, "inverse_func": np.square},
            {"transformer": preprocessing.StandardScaler()},
            {"transformer": preprocessing.MinMaxScaler((1, 2))},
            {"transformer": preprocessing.PowerTransformer()},
            {"transformer": preprocessing.QuantileTransformer(n_quantiles=10)},
        )
        return TransformedTargetRegressor(model, **options)

    # The steps

    def _pipeline(self, model):
        if self.layout == "bare":
            return model
        if self.layout == "columns":
            steps = [self._column_transformer()]
            if self.maybe(0.2):
                steps.append(self.pick(self._selector, partial(self._scaler, False))())
        elif self.maybe(0.25):
            self.tag("union")
            steps = [make_union(self._for_numbers(), self._for_numbers())]
        else:
            steps = [step for _, step in self._for_numbers().steps]
        if self.classifies and self.maybe(0.1):
            self.tag("sampler")
            sampler = imblearn.under_sampling.RandomUnderSampler()
            return imblearn.pipeline.make_pipeline(*steps, sampler, model)
        return make_pipeline(*steps, model)

    def _column_transformer(self):
        self.tag("columns")
        cut = self.pick(1, 2, 4)
        branches = [("numbers", self._for_numbers(), self.numbers[:cut])]
        remainder = self._for_numbers() if self.needs_imputer or self.maybe(0.3) else "passthrough"
        groups = [self.categories] if self.maybe(0.3) else [[name] for name in self.categories]
        branches += [(f"c{at}", self._for_categories(), names) for at, names in enumerate(groups)]
        step = ColumnTransformer(
            branches,
            remainder="drop" if self.maybe(0.15) else remainder,
            sparse_threshold=self.pick(0, 0.3, 1),
            transformer_weights=self.pick(None, None, None, {"numbers": 0.3}),
        )
        is_dense = "sparse_output=False" in repr(branches) or "OneHot" not in repr(branches)
        return step.set_output(transform="pandas") if is_dense and self.maybe(0.25) else step

    def _for_numbers(self):
        steps = []
        if self.needs_imputer or self.maybe():
            self.tag("imputer")
            strategy = self.pick("mean", "median", "most_frequent", "constant")
            marker = np.nan if self.has_gaps else self.pick(np.nan, 0)
            options = {"fill_value": self.pick(None, -1), "add_indicator": self.maybe(0.3)}
            steps.append(SimpleImputer(missing_values=marker, strategy=strategy, **options))
        if not steps or self.maybe():
            steps.insert(self.pick(0, 1, 1), self._scaler(True))
        if self.maybe(0.2):
            steps.append(self._selector())
        return make_pipeline(*steps)

    def _scaler(self, may_centre):
        self.tag("scaler")
        scalers = [preprocessing.MaxAbsScaler(), preprocessing.StandardScaler(with_mean=False)]
        if may_centre:
            scalers += [preprocessing.StandardScaler(), preprocessing.RobustScaler()]
            scalers += [preprocessing.MinMaxScaler(clip=self.maybe())]
        return self.pick(*scalers)

    def _selector(self):
        self.tag("selector")
        tree = (DecisionTreeClassifier if self.classifies else DecisionTreeRegressor)(max_depth=3)
        test = feature_selection.f_classif if self.classifies else feature_selection.f_regression
        return self.pick(
            feature_selection.VarianceThreshold(),
            feature_selection.SelectFromModel(tree, threshold="median"),
            feature_selection.SelectKBest(test, k=2),
        )

    def _for_categories(self):
        self.tag("encoder")
        rare = self.pick({}, {}, {"max_categories": 3}, {"min_frequency": 25})
        one_hot = {"drop": self.pick(None, None, "first", "if_binary"), **rare}
        one_hot["handle_unknown"] = self.pick("error", "ignore", "infrequent_if_exist")
        ordinal = self.pick({}, {"handle_unknown": "use_encoded_value", "unknown_value": -1})
        if self.needs_imputer or self.maybe():
            ordinal["encoded_missing_value"] = -2
        target = "auto" if self.classifies else "continuous"
        encoder = self.pick(
            preprocessing.OneHotEncoder(**one_hot),
            preprocessing.OneHotEncoder(**one_hot, sparse_output=False),
            preprocessing.OrdinalEncoder(**ordinal, **rare),
            preprocessing.TargetEncoder(target_type=target, cv=2),
        )
        if self.maybe(0.6):
            return encoder
        self.tag("imputer")
        return make_pipeline(
            SimpleImputer(strategy=self.pick("most_frequent", "constant")), encoder
        )


FOR_CHIPS = "branches", "int16"
N_ROWS_COMPILED = 20_000  # from which `thinwood predict` uses the compiled predictor
_ONE_SPLIT = model_selection.ShuffleSplit(1, test_size=0.2, random_state=0)


class Answers(NamedTuple):
    predicted: np.ndarray
    shares: np.ndarray | None


class Outcome(NamedTuple):
    seed: int
    route: str
    verdict: str  # "agrees", "refused" or "fault"
    detail: str = ""


class Refused(Exception):
    """Thinwood's own error, from a call that wrote nothing."""


def answers_of(predictor, rows, with_shares):
    """Each call gets a copy, since a step may work in place."""
    shares = predictor.predict_proba(rows.copy()) if with_shares else None
    return Answers(np.asarray(predictor.predict(rows.copy())).ravel(), shares)


def difference(served, expected, draw, tolerance):
    """Return in words how two sets of answers differ, or None if they agree."""
    if served.predicted.shape != expected.predicted.shape:
        return f"{len(served.predicted)} answers for {len(expected.predicted)} rows"
    if not draw.classifies:
        gaps = np.abs(served.predicted - expected.predicted) / np.abs(expected.predicted).max()
        return _rows_beyond(gaps, tolerance, "values")
    if expected.shares is not None:
        gaps = np.abs(served.shares - expected.shares).max(axis=1)
        if fault := _rows_beyond(gaps, tolerance, "probabilities"):
            return fault
    differs = np.array(list(map(_label, served.predicted))) != list(map(_label, expected.predicted))
    if expected.shares is not None and not draw.has_threshold:
        # Rounding may break a tie either way. If it leaves the tie, the same class must win.
        leads = [np.diff(np.sort(side.shares)[:, -2:])[:, 0] for side in (served, expected)]
        chosen = [list(map(_label, draw.model.classes_)).index(_label(x)) for x in served.predicted]
        behind = expected.shares.max(axis=1) - expected.shares[np.arange(len(chosen)), chosen]
        differs &= (behind > tolerance) | (np.maximum(*leads) == 0)
    return _rows_beyond(differs, 0, "labels")


def _rows_beyond(gaps, tolerance, what):
    rows = np.flatnonzero(~(gaps <= tolerance))
    if len(rows):
        return f"{what} differ in {len(rows)} rows, by up to {gaps.max():.3g}; first in {rows[0]}"
    return None


def _label(label):
    """C and CSV give labels as text, and JavaScript writes 1.0 as 1."""
    return str(label).removesuffix(".0")


def _may_work_in_float32(rows):
    return any(str(dtype).lower() == "float32" for dtype in pd.DataFrame(rows).dtypes)


class Trial:
    """The routes by which one draw is served. Each returns how its answers differ, or None."""

    def __init__(self, draw, folder):
        self.draw, self.folder, self.model = draw, folder, draw.model
        self.has_shares = draw.classifies and hasattr(self.model, "predict_proba")
        self.expected = answers_of(self.model, draw.new, self.has_shares)
        is_single = "xgboost" in draw.tags or (draw.is_dense and _may_work_in_float32(draw.new))
        self.tolerance = SINGLE if is_single else DOUBLE
        self.onnx = None

    def routes(self, endings):
        yield "compile", self.compiled
        for ending in endings:
            route = partial(self.exported, ending)
            yield (
                f"export {ending}",
                {"branches": self.unrolled, "int16": self.whole}.get(ending, route),
            )
        yield "predict", self.predicted_by_model
        if self.onnx and self.draw.maybe(0.3):
            yield "predict .onnx", partial(self.predicted, self.onnx, SINGLE)

    def compiled(self):
        fast, rows = self._call(thinwood.compile, self.model), self.draw.new
        fault = self._compare(self._call(answers_of, fast, rows, self.has_shares), self.tolerance)
        if not fault and hasattr(rows, "columns") and not _narrow_columns(rows):
            answers = self._call(answers_of, fast, strangers.plain(rows), self.has_shares)
            fault = (fault := self._compare(answers, self.tolerance)) and f"as records, {fault}"
        return fault or self._on_odd_row(fast, self.draw.odd_row, thinwood.ThinwoodError)

    def exported(self, ending):
        """Export and run the model. Half of the draws pass no X, unless the call asks for it."""
        path, X = self.folder / targets.file_of(ending), self.draw.X if self.draw.maybe() else None
        write = partial(targets.write, ending, self.model, path)
        try:
            self._call(write, X)
        except Refused as refusal:
            if X is not None or not re.search(r"\bX\b", str(refusal)):
                raise
            self.draw.tag("asked for X")
            self._call(write, X := self.draw.X)
        self.draw.tag(how := "without X" if X is None else "with X")
        self.onnx = path if ending == ".onnx" else None
        runner = strangers.C(path, True) if ending == ".c" else targets.EVERY[ending](path)
        answers = answers_of(runner, _without_masks(self.draw.new), self.has_shares)
        fault = self._compare(answers, SINGLE if ending in (".c", ".onnx") else self.tolerance)
        fault = fault or self._on_odd_row(runner, _without_masks(self.draw.odd_row), ValueError)
        return fault and f"{how}, {fault}"

    def unrolled(self):
        export = partial(thinwood.export, layout="branches")
        runner = strangers.C(
            self._call(export, self.model, self.folder / "m.h", self.draw.X).paths[0], True
        )
        return self._compare(
            answers_of(runner, _without_masks(self.draw.new), self.has_shares), SINGLE
        )

    def whole(self):
        """Integers must give what the model does on the values that they stand for."""
        export = partial(
            thinwood.export, input_type="int16", layout=self.draw.pick("tables", "branches")
        )
        result = self._call(export, self.model, self.folder / "whole.c", self.draw.X)
        frame = pd.DataFrame(self.draw.X).copy()
        for at, name in enumerate(frame):
            if (name if isinstance(name, str) else f"x{at}") in result.rounded_columns:
                scale, offset = result.scales[at], result.offsets[at]
                cells = frame[name].to_numpy(float, na_value=np.nan) * scale + offset
                frame[name] = (np.floor(cells + 0.5).clip(-32767, 32767) - offset) / scale
        rows = frame if hasattr(self.draw.X, "columns") else frame.to_numpy()
        runner = strangers.C(result.paths[0], True)
        served = answers_of(runner, _without_masks(self.draw.X), self.has_shares)
        expected = answers_of(self.model, rows, self.has_shares)
        if self.has_shares:  # labels may differ where rounded outputs are level
            assert (
                np.mean(
                    list(map(_label, served.predicted)) == np.vectorize(_label)(expected.predicted)
                )
                > 0.97
            )
            served = served._replace(predicted=expected.predicted)
        return difference(served, expected, self.draw, 0.02 if self.draw.is_dense else 0.003)

    def predicted_by_model(self):
        path, package = self.folder / "model.joblib", type(self.model).__module__.split(".")[0]
        ending = {"xgboost": ".json", "catboost": ".cbm"}.get(package)
        if ending and self.draw.maybe():
            self.model.save_model(path := path.with_suffix(ending))
        else:
            joblib.dump(self.model, path)
        return self.predicted(path, self.tolerance, is_long=self.draw.pick(True, False, False))

    def predicted(self, model_path, tolerance, is_long=False):
        """Run `thinwood predict`. A few rows may show another type than training did."""
        table, output = self.folder / "new.csv", self.folder / f"{model_path.suffix[1:]}.csv"
        rows = self.draw.new[: self.draw.pick(3, N_NEW, N_NEW)]
        frame = pd.DataFrame(rows)
        if hasattr(rows, "columns") and self.draw.maybe():
            frame = frame.assign(remark="seen").iloc[:, ::-1]
        lines = np.arange(N_ROWS_COMPILED if is_long else len(frame)) % len(frame)
        frame.iloc[lines].reset_index(drop=True).to_csv(table, index=self.draw.maybe(0.2))
        flags = ["--probabilities"] if self.has_shares else []
        self._call(_command, "predict", table, "--model", model_path, "-o", output, *flags)
        written = pd.read_csv(output, float_precision="round_trip", nrows=len(rows))
        shares = written.iloc[:, 1:].to_numpy() if self.has_shares else None
        answers = Answers(written["prediction"].to_numpy(), shares)
        expected = Answers(*(None if part is None else part[: len(rows)] for part in self.expected))
        fault = difference(answers, expected, self.draw, tolerance)
        if fault and (_narrow_columns(frame) or "None" in self.draw.tags):
            as_read = answers_of(self.model, _as_pandas_reads(rows, self.model), self.has_shares)
            return difference(answers, as_read, self.draw, tolerance)
        return fault

    def _on_odd_row(self, predictor, row, refusal):
        """A row that the model refuses must get an error or NaN, unless its odd cell is unused."""
        if row is None or self.draw.classifies != self.has_shares:
            return None
        served = self._outputs(predictor, row, refusal)
        expected = self._outputs(self.model, self.draw.odd_row, Exception)
        if served is None and expected is not None:
            raise Refused("A row with an odd cell was refused, and the model takes it.")
        if (
            served is not None and expected is None
        ):  # it may refuse pandas' NA, and take the NaN given
            expected = self._outputs(self.model, row, Exception)
        if served is not None and expected is None and "selector" in self.draw.tags:
            expected = self._outputs(self.model, self.draw.usual_row, Exception)
        if served is None or (
            expected is not None and np.allclose(served, expected, SINGLE, SINGLE)
        ):
            return None
        return f"{served} where the model gives {expected}, for {strangers.plain(row)}"

    def _outputs(self, predictor, row, refusal):
        try:
            outputs = (predictor.predict_proba if self.has_shares else predictor.predict)(
                row.copy()
            )
        except refusal:
            return None
        return None if np.isnan(outputs).all() else outputs

    def _compare(self, answers, tolerance):
        return difference(answers, self.expected, self.draw, tolerance)

    def _call(self, function, *arguments):
        before = set(self.folder.iterdir())
        try:
            return function(*arguments)
        except (thinwood.ThinwoodError, Refused) as error:
            if set(self.folder.iterdir()) != before:
                raise AssertionError("A call that stopped wrote a file.") from error
            raise Refused(str(error).replace(f"{self.folder}/", "")) from error


def _command(*arguments):
    with redirect_stderr(io.StringIO()) as printed:
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            if stop.code == 2 and "error: " in printed.getvalue():
                raise Refused(printed.getvalue().partition("error: ")[2].strip()) from stop
            if stop.code:
                raise AssertionError(printed.getvalue()) from stop


def _without_masks(rows):
    """No export knows pandas' own mark for a gap."""
    return rows.astype(object).where(rows.notna(), np.nan) if hasattr(rows, "columns") else rows


def _narrow_columns(rows):
    """Return the columns that scikit-learn's steps may work on in float32."""
    return [name for name, dtype in rows.dtypes.items() if str(dtype).lower() == "float32"]


def _as_pandas_reads(rows, model):
    """A file does not say how wide its numbers were, or that a gap was None.

    A column in which the model refuses NaN keeps the model's own spelling of a gap.
    """
    frame = pd.DataFrame(rows)
    for name in frame:
        read = frame.copy()
        read[name] = frame[name].where(frame[name].notna(), np.nan)
        with suppress(ValueError):
            model.predict(read if hasattr(rows, "columns") else read.to_numpy())
            frame = read
    frame = frame.copy()
    for name in _narrow_columns(frame):
        frame[name] = [float(str(cell)) for cell in frame[name].to_numpy("f4", na_value=np.nan)]
    return frame if hasattr(rows, "columns") else frame.to_numpy()


def outcomes_of(seed, draw, endings=None):
    """Languages take turns, as running them takes most of the time."""
    endings = endings or (
        ".py",
        (".c", ".mjs")[seed % 2],
        ".onnx",
        *targets.in_turn(seed),
        *FOR_CHIPS,
    )
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        outcomes = []
        for name, route in Trial(draw, Path(folder)).routes(endings):
            try:
                fault = route()
                outcomes.append(Outcome(seed, name, "fault" if fault else "agrees", fault or ""))
            except Refused as refusal:
                outcomes.append(Outcome(seed, name, "refused", str(refusal)))
            except Exception:
                outcomes.append(Outcome(seed, name, "fault", traceback.format_exc(-2)))
        return outcomes


def cause_of(refusal):
    """Return the start of a refusal, without the names and numbers of this draw."""
    words = re.sub(r"'[^']*'|\b\d[\d.,e+-]*|\b[A-Z]\w+(Classifier|Regressor|CV)\b", "_", refusal)
    return re.sub(r"_(,? _)+", "_", words)[:90]


def run(seeds, endings=None):
    """Print each fault as it is found and then the counts, and return the number of faults."""
    outcomes, n_discarded = [], 0
    for seed in seeds:
        draw = Draw(seed)
        outcomes += (of_draw := outcomes_of(seed, draw, endings))
        n_discarded += draw.n_discarded
        if len(seeds) == 1:
            print(draw.model, pd.DataFrame(draw.new).dtypes, draw.new[:5], sep="\n")
        if (seed - seeds[0]) % 250 == 249:
            counts = Counter(outcome.verdict for outcome in outcomes)
            print(f"Up to seed {seed}:", dict(counts), flush=True)
        for outcome in of_draw:
            if outcome.verdict == "fault" or len(seeds) == 1:
                print(*outcome, flush=True)
    counts = Counter(outcome.verdict for outcome in outcomes)
    print(
        f"{len(seeds):,} draws, after {n_discarded:,} that their own libraries refused: "
        f"{counts['agrees']:,} agreements, {counts['refused']:,} refusals, "
        f"{counts['fault']:,} mismatches or crashes."
    )
    causes = {}
    for outcome in outcomes:
        if outcome.verdict == "refused":
            causes.setdefault(cause_of(outcome.detail), []).append(outcome.seed)
    for cause, refused in sorted(causes.items(), key=lambda pair: -len(pair[1])):
        print(f"{len(refused):6} {cause}... (seeds {sorted(set(refused))[:5]})")
    if faulty := sorted({outcome.seed for outcome in outcomes if outcome.verdict == "fault"}):
        print("Seeds with a mismatch or a crash:", *faulty)
    return counts["fault"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--to", nargs="+", choices=targets.EVERY, help="by default all but Spark")
    options = parser.parse_args()
    gc.freeze()  # or every full collection walks the objects of all the libraries
    sys.exit(run(range(options.first, options.first + options.draws), options.to) > 0)
