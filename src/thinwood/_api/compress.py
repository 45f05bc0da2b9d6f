"""The call that replaces any model with a small student of it: `compress`."""

from dataclasses import replace
from typing import Any

from thinwood._api.docstrings import with_shared_parameters
from thinwood._api.results import CompressResult
from thinwood._data.black_box import dataset_from_black_box
from thinwood._data.from_model import dataset_from_model
from thinwood._data.plan import make_plan
from thinwood._data.settings import Settings, check_goal
from thinwood._distill.choosing import check_compressible, distil, is_tree_model
from thinwood._models.registry import parse
from thinwood._report.findings import worded_errors
from thinwood._utils.arrays import usual_errors
from thinwood._utils.execution import one_blas_thread
from thinwood._utils.progress import showing_progress, step


@with_shared_parameters
def compress(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    max_nodes: int | str | None = None,
    max_bytes: int | str | None = None,
    format: str = "joblib",
    leaf_bits: int | None = None,
    cpu: str | None = None,
    input_type: str | None = None,
    layout: str | None = None,
    max_comparisons: int | None = None,
    max_features: int | None = None,
    metric: Any = None,
    tolerance: float | str | None = None,
    confidence: float | None = None,
    max_changed: float | str | None = None,
    learn_from: str = "auto",
    student: str = "auto",
    container: str = "auto",
    max_queries: int | None = None,
    rival: bool = False,
    threshold: float | None = None,
    pos_label: Any = None,
    segments: Any = None,
    rows: str = "auto",
    validation: tuple[Any, ...] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    cv: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> CompressResult:
    """Distil any model into a few small trees or a small network, and say what that loses.

    With no budget, the result is the smallest within `tolerance` of the original that also
    passes the default checks. Where the labels are too few to show that, the default is the
    smallest that stays close to the original. If none passes, the original comes back.

    Parameters
    ----------
    model : fitted estimator, list of estimators, or function of rows
        The teacher, which is not changed. A function returns a value for each row, a matrix with
        the probabilities of the classes 0, 1 and so on, or a DataFrame with a column for each
        class. A forest or a booster lends its trees, and any other model only its answers.
    X : array, DataFrame or sparse matrix
        Rows that the student is fitted on, so pass all the training rows if you have them.
    y : array of shape (rows,), optional
        The targets. Without them, the student learns only the teacher's answers.
    max_nodes : int or str, optional
        A limit on the splits and leaves of all trees together, or a share of the original's such
        as "5%". The student is then trees.
    {max_bytes, format}
    leaf_bits : {8, 16}, optional
        Rounds the leaves or weights before they are scored, for source code. Pass it to
        `thinwood.export` too.
    {cpu, input_type, layout, max_comparisons}
    max_features : int, optional
        A limit on the input columns that the student reads. The result's ``features`` lists them,
        and `thinwood.compile` and the exports then ask only for those.
    {metric, tolerance, confidence, max_changed}
    learn_from : {"auto", "model", "labels"}, default "auto"
        "model" distils the teacher's answers alone. "labels" also learns from `y`, which often
        scores higher but changes more decisions. "auto" uses labels only where they would undo no
        sampler or class weights, and leak through no step of a forest's pipeline. The student of
        a booster never learns from them.
    student : {"auto", "trees", "network", "best"}, default "auto"
        "network" is a pipeline that ends in an ``MLPClassifier`` or ``MLPRegressor``. "best" tries
        both kinds, and chooses on rows that neither was fitted on. "auto" is trees for a forest or
        a booster, and "best" for any other model. Under a monotone constraint, only trees are made.
    container : {"auto", "booster", "pipeline"}, default "auto"
        What a forest becomes. "booster" is a ``HistGradientBoostingClassifier`` or ``Regressor``,
        which SHAP, treelite and skl2onnx accept. "pipeline" is for classes: it takes sparse rows,
        and its classes share each tree, so many classes need far fewer nodes. "auto" is the
        booster for two classes of dense rows, and the pipeline for other classes. A booster keeps
        its class either way, and so does an original that comes back.
    max_queries : int, optional
        The most rows, real and synthetic, that the teacher is asked about; at least 100. For a
        forest or a booster, it limits only the synthetic rows that teach.
    rival : bool, default False
        Whether the summary also shows a booster that is retrained and tuned within the same size.
        The report always does.
    {threshold, pos_label, segments, rows, validation, sample_weight, groups, cv, random_state}
    {n_jobs}
    verbose : bool, optional
        Whether to show progress, on standard error. By default a bar appears in a terminal or a
        notebook, once the call has taken three seconds.

    Returns
    -------
    CompressResult
        Print it for a summary. Its ``model`` loads without thinwood. A forest of classifiers
        becomes what `container` says, and a Poisson forest a ``HistGradientBoostingRegressor``.
        Other forests and boosters keep their class. A network, and the student of any other model,
        is a pipeline of scikit-learn's own steps.

    Raises
    ------
    {NoEstimateError, InputError, InputTypeError, VerificationError}

    See Also
    --------
    thinwood.prune : Keep some of the original's trees as they are.
    thinwood.export : Write the result as source code, SQL or ONNX.

    References
    ----------
    Breiman, Friedman, Olshen and Stone (1984), *Classification and Regression Trees*, for
    cost-complexity pruning.

    Carreira-Perpiñán and Tavallali (2018), "Alternating optimization of decision trees, with
    application to learning sparse oblique trees", for moving splits.

    Buciluă, Caruana and Niculescu-Mizil (2006), "Model compression", for synthetic rows.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = RandomForestRegressor(50, random_state=0).fit(X, y)
    >>> small = compress(forest, X, y, max_nodes=250).model
    >>> sum(tree.tree_.node_count for tree in small.estimators_) <= 250
    True

    A function can teach too:

    >>> def rule(rows):
    ...     return 3 * rows[:, 2] - abs(rows[:, 8])
    >>> small = compress(rule, X, max_bytes="8kB", student="network").model
    >>> bool(small.score(X, rule(X)) > 0.99)
    True
    """
    with showing_progress(verbose):
        return compress_with(model, X, y, Settings.of(locals()))


@usual_errors()
@worded_errors()
@one_blas_thread()
@step("Compressing")
def compress_with(estimator: Any, X: Any, y: Any, settings: Settings) -> CompressResult:
    settings = settings.with_budgets_for(estimator, X)
    model = parse(settings.file_format.ready(estimator, X))
    goal = replace(check_goal(settings), distils=True)
    check_compressible(X, settings)
    with step("Checking the rows", 0.08):
        read = dataset_from_model if is_tree_model(model, settings) else dataset_from_black_box
        data = read(model, X, y, settings)
    return CompressResult(distil(make_plan(data, goal)))
