"""Model files that run no code: skops's and the boosters' own. Both are checked as they load."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np

from thinwood._files import versions
from thinwood._files.base import Format
from thinwood._files.compression import pieces
from thinwood._models.library import Library, unsound
from thinwood._models.registry import LIBRARIES, every_part, library_for
from thinwood._trees.tree import are_indexes
from thinwood._utils.checks import check_model_bytes
from thinwood._utils.errors import InputError, listing, optional, reason
from thinwood.learners import C45Classifier

_DEEPEST = 500
_FEWEST_BYTES_A_PART = 12  # a model of stumps has about 30 for each list or object
_FEW_BRACKETS = 10**6
_STEPS = bytes.maketrans(b'[{]}"', b"\1\1\xff\xff\0")  # as int8, each one's change of depth
_OTHER_BYTES = bytes(set(range(256)) - set(b'[{]}"'))

_SCHEMA = "schema.json"

# A skops file may hold these types, besides those that skops itself trusts: plain data, arrays,
# ufuncs and scikit-learn's public estimators. A file can call anything named here with arguments
# of its own, so add nothing that runs code, writes a file or reaches the network.
_BY_MODULE = {
    "builtins": "range frozenset object",
    "collections": "OrderedDict defaultdict",
    "functools": "partial",  # the function inside is checked too
    "numpy": "dtype number floating integer asarray clip nan_to_num",
    "scipy.interpolate._bsplines": "BSpline",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    # Trees and boosters, besides those that each library lists. Their indexes are checked.
    "sklearn.tree._tree": "Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn._loss.link": "HalfLogitLink IdentityLink Interval LogitLink LogLink MultinomialLogit",
    "sklearn._loss.loss": """AbsoluteError ExponentialLoss HalfBinomialLoss HalfGammaLoss
        HalfMultinomialLoss HalfPoissonLoss HalfSquaredError HalfTweedieLoss
        HalfTweedieLossIdentity HuberLoss PinballLoss""",
    # Other members.
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.metrics._dist_metrics": """ChebyshevDistance64 EuclideanDistance64
        ManhattanDistance64 MinkowskiDistance64""",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    "sklearn.utils._bunch": "Bunch",
    # Steps of a pipeline.
    "sklearn.compose._column_transformer": "make_column_selector _RemainderColsList",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression r_regression",
    "sklearn.impute._iterative": "IterativeImputer _ImputerTriplet",
    "sklearn.utils.validation": "check_array",
    # Searches.
    "sklearn.model_selection._search_successive_halving": """HalvingGridSearchCV
        HalvingRandomSearchCV""",
    "sklearn.model_selection._split": """GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut
        LeaveOneOut PredefinedSplit RepeatedKFold RepeatedStratifiedKFold ShuffleSplit
        StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit""",
    "sklearn.metrics._scorer": "_CurveScorer _MultimetricScorer _PassthroughScorer _Scorer",
    "sklearn.metrics._classification": """accuracy_score balanced_accuracy_score brier_score_loss
        cohen_kappa_score f1_score fbeta_score jaccard_score log_loss matthews_corrcoef
        precision_score recall_score""",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score top_k_accuracy_score",
    "sklearn.metrics._regression": """explained_variance_score max_error mean_absolute_error
        mean_absolute_percentage_error mean_gamma_deviance mean_poisson_deviance
        mean_squared_error mean_squared_log_error median_absolute_error r2_score
        root_mean_squared_error root_mean_squared_log_error""",
    # imbalanced-learn.
    "imblearn.ensemble._forest": "BalancedRandomForestClassifier",
    "imblearn.pipeline": "Pipeline",
    "imblearn.over_sampling._adasyn": "ADASYN",
    "imblearn.over_sampling._random_over_sampler": "RandomOverSampler",
    "imblearn.over_sampling._smote.base": "SMOTE SMOTEN SMOTENC",
    "imblearn.over_sampling._smote.filter": "BorderlineSMOTE",
    "imblearn.under_sampling._prototype_selection._random_under_sampler": "RandomUnderSampler",
    # thinwood.
    "thinwood": "PrunedClassifier PrunedRegressor",
    "thinwood.learners": "LevenbergMarquardtMLP",
    "thinwood.learners._c45.classifier": "C45Classifier",
    "thinwood.learners._c45.tree": "Tree",
    "thinwood.methods": """EPIC W1P W2P Auto Backfitting BoostingOrder Clustering Linear
        Complementariness ConcurrencyThinning Greedy Kappa MarginDistance MarginDistribution
        OrientationOrdering QuadraticSwapSearch ReduceError SquaredError
        UncertaintyWeightedAccuracy Unpruned WalshSwapSearch""",
}

ALLOWED = frozenset(
    f"{module}.{name}"
    for by_module in (_BY_MODULE, *(library.skops_types for library in LIBRARIES.values()))
    for module, names in by_module.items()
    for name in names.split()
)


class Native(Format):
    library: str

    def __init__(self, library: Library, ending: str) -> None:
        self._library, self.library = library, library.name
        self.name, self.suffixes, self.start = ending, (f".{ending}",), library.file_starts[ending]
        self.writer = f"{library.rules.library}'s save_model"

    def load(self, path: Path) -> Any:
        try:
            import_module(self.library)
        except ImportError as error:
            raise InputError(
                f"The model is a file of {self.library}'s, which is not installed. "
                f"Run: pip install {self.library}"
            ) from error
        content = b"".join(pieces(path))
        if self.name == "json":
            _check_json(content, self._library.json_keys, path)
        model = self._library.load(content, self.name, str(path))
        check_trees(model, str(path))
        return model

    def dump(self, model: Any) -> bytes:
        return self._library.dump(model, self.name)


def _check_json(content: bytes, keys: Iterable[str], path: Path) -> None:
    """Refuse JSON that would overflow a parser's stack, or take far more memory than its size."""
    plain = re.sub(rb"(?s)\\.", b"", content).translate(_STEPS, _OTHER_BYTES)
    steps = np.frombuffer(plain, np.int8)
    steps = steps[~np.logical_xor.accumulate(steps == 0) & (steps != 0)]  # outside of strings
    if len(steps) > max(2 * len(content) // _FEWEST_BYTES_A_PART, _FEW_BRACKETS):
        raise InputError(
            f"{path} has a JSON list or object for every {2 * len(content) // len(steps)} bytes, "
            f"and the limit is one for every {_FEWEST_BYTES_A_PART}. Pass a file from save_model."
        )
    if (depth := steps.cumsum(dtype=np.int32).max(initial=0)) > _DEEPEST:
        raise InputError(
            f"{path} is JSON that is nested {depth:,} deep, and the limit is {_DEEPEST}. Pass a "
            "file from save_model."
        )
    if lacking := [key for key in keys if f'"{key}"'.encode() not in content]:
        raise ValueError(f"it is JSON without the keys {listing(lacking)}")


class Skops(Format):
    name, suffixes, start, writer = "skops", (".skops",), rb"PK\x03\x04", "skops.io.dump"

    def check_installed(self) -> None:
        _skops()

    def load(self, path: Path) -> Any:
        with ZipFile(path) as archive:  # no member is read past the size that it states
            check_model_bytes(sum(member.file_size for member in archive.infolist()), str(path))
            if _SCHEMA not in archive.namelist():
                raise ValueError("it is a zip archive, but not one of skops's")
        named = _skops().get_untrusted_types(file=path)
        if others := sorted(set(named) - ALLOWED):
            what = f"holds {_quoted(others)}, which thinwood does not load from a skops file"
            if version := versions.other_in(self.version_pieces(path)):  # its private types differ
                raise versions.refusal(path, version, f"it {what}")
            raise InputError(
                f"{path} {what}. If you trust it, load it with skops.io.load and pass the model "
                "to thinwood in Python."
            )
        with ZipFile(path) as archive:
            json.loads(archive.read(_SCHEMA), object_hook=partial(_check_node, str(path)))
        model = _skops().load(path, trusted=sorted(ALLOWED.intersection(named)))
        check_trees(model, str(path))
        return model

    def dump(self, model: Any) -> bytes:
        """Return a model's bytes, and refuse a model that `load` would not take back."""
        skops = _skops()
        try:
            content = skops.dumps(model)
        except Exception as error:  # it tries each object's own way of being copied
            raise InputError(
                f"skops cannot save this model ({reason(error)}). "
                "Give the output the ending .joblib."
            ) from error
        if others := sorted(set(skops.get_untrusted_types(data=content)) - ALLOWED):
            raise InputError(
                f"The model holds {_quoted(others)}, which thinwood does not put in a skops "
                "file. Give the output the ending .joblib."
            )
        return _repacked(content)

    def version_pieces(self, path: Path) -> Iterator[bytes]:
        with ZipFile(path) as archive, archive.open(_SCHEMA) as schema:
            yield from iter(partial(schema.read, 2**22), b"")


def _skops() -> Any:
    return optional("skops.io", "skops", "A skops file")


def _check_node(name: str, node: dict[str, Any]) -> None:
    if isinstance(content := node.get("content"), str):
        for library in LIBRARIES.values():
            library.check_skops_text(content, name)


def _quoted(types: list[str]) -> str:
    """Quote types for a message. Unlike `listing`, it keeps the telling end of a long name."""
    shown = ", ".join(repr(name[-200:]) for name in types[:6])
    return f"{shown} and more" if len(types) > 6 else shown


def _repacked(content: bytes) -> bytes:
    """Compress the archive and renumber its memory addresses, so that its size is steady."""
    numbers: dict[int, int] = {}
    names: dict[str, str] = {}

    def renumbered(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(address := node.get("__id__"), int):
            node["__id__"] = numbers.setdefault(address, len(numbers) + 1)
        if isinstance(name := node.get("file"), str):
            node["file"] = names.setdefault(name, f"{len(names)}{Path(name).suffix}")
        return node

    packed = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as old, ZipFile(packed, "w") as new:
        schema = json.loads(old.read(_SCHEMA), object_hook=renumbered)
        new.writestr(ZipInfo(_SCHEMA), json.dumps(schema, separators=(",", ":")), ZIP_DEFLATED)
        for before, after in names.items():
            stored = old.read(before)
            steady = _zero_padded(stored) if after.endswith(".npy") else stored
            new.writestr(ZipInfo(after), steady, ZIP_DEFLATED)
    return packed.getvalue()


def _zero_padded(stored: bytes) -> bytes:
    """Zero the gaps in a tree's records, whose stray bytes would change the size."""
    records = np.load(io.BytesIO(stored), allow_pickle=False)
    if records.dtype.names is None:
        return stored
    clean = np.zeros(records.shape, records.dtype)
    for field in records.dtype.names:
        clean[field] = records[field]
    return stored[: len(stored) - clean.nbytes] + clean.data.tobytes("A")


def check_trees(model: Any, name: str) -> None:
    """Check the indexes in a model's trees, which every library follows without looking."""
    for part in every_part(model):
        if isinstance(part, C45Classifier) and "tree_" in vars(part):
            is_sound = all(_c45_tree(part.tree_, part.n_features_in_))
        else:
            is_sound = all(library_for(part).soundness(part))
        if not is_sound:
            raise unsound(name, type(part).__name__)


def _c45_tree(tree: Any, n_features: int) -> Iterator[bool]:
    n_nodes, at = tree.node_count, np.flatnonzero(tree.feature >= 0)
    by_node = tree.threshold, tree.category, tree.weight, tree.value, tree.first_child[1:]
    yield n_nodes > 0 and all(len(column) == n_nodes for column in by_node)
    first, n_children = tree.first_child, np.diff(tree.first_child)
    fewest = np.where(np.isnan(tree.threshold[at]), 1, 2)
    yield first[-1] <= n_nodes and n_children.min() >= 0 and (n_children[at] >= fewest).all()
    yield (first[at] > at).all() and are_indexes(tree.feature[at], n_features)
