"""Parameters and errors that several calls share, each described once and shown in full."""

from thinwood._utils.docstrings import sharing

_SHARED = """\
method : str or Method, default "auto"
    How to choose: one of `thinwood.methods.names`, or a configured `thinwood.methods.Method`.
    Settings may follow a name, as in "w2p(threshold=3)".
size : int, float or str, optional
    How many trees, or other members, to keep: a count, or a share such as 0.15 or "15%".
metric : str, callable or scorer, optional
    The score to keep; by default "accuracy", or the loss that a regressor was trained on. Also
    "balanced_accuracy", "f1", "f1_macro", "recall", "precision", "roc_auc", "average_precision",
    "log_loss", "brier", "rmse", "mse", "mae", "r2", "pinball@0.9", "poisson_deviance",
    "gamma_deviance", "tweedie_deviance@1.5", any scikit-learn scorer, or a function of
    ``(y_true, y_pred)``. A ranker takes "ndcg", or one such as "ndcg@5".
tolerance : float or str, optional
    The loss that you can afford, in the metric's units. Text such as "2%" means two points of a
    share such as accuracy, or 2% of the original's RMSE or other loss. By default it is half a
    point of accuracy, or 1% of the RMSE.
confidence : float, optional
    A level such as 0.95. The limits are then guarantees, which hold for at least that share of
    samples. A guarantee needs `validation`, ``rows="unseen"`` or out-of-bag votes.
max_changed : float or str, optional
    The share of the original's decisions that may change, as 0.01 or "1%". For regression, it is
    the root mean square difference over the standard deviation of the original's predictions. It
    needs no labels, and it adds to the default checks.
max_bytes : int or str, optional
    A limit on the size in `format`: bytes, text such as "500kB", or a share of the original's size
    such as "5%".
format : str, default "joblib"
    What will be shipped, and so what sizes are measured in: "joblib", "pickle", "skops", "onnx",
    "c", "python", "javascript", "java", "go", "csharp" or "sql". For C, they are compiled bytes.
cpu : {"cortex-m0", "cortex-m4", "avr"}, optional
    For C. The bytes are then all the flash that the model adds to a program, with the library's
    routines. The processor's compiler measures them, if it is installed.
input_type : {"int16", "int8"}, optional
    For C. A row is then small integers, and the code uses no floating point. Whole numbers within
    range are passed as they are, and other columns get a scale and an offset from `X`.
layout : {"auto", "tables", "branches"}, optional
    For trees in C. Packed tables are smaller, and branches are faster. By default an export has
    branches if they fit its `max_bytes`, and a budget counts tables.
max_comparisons : int, optional
    A limit on the work for one row: the splits on the longest paths of all trees together. In a
    network, a multiply-add counts as one.
max_latency : float or str, optional
    A limit on one call to ``predict`` on this machine: seconds, or text such as "2ms".
batch_size : int, default 1
    The number of rows in the call that `max_latency` limits.
threshold : float, optional
    Decide for `pos_label` wherever its probability is at least this. Scores and changes follow
    that rule, but a Python model's ``predict`` does not. By default it is the model's own.
pos_label : label, optional
    The positive class, for a threshold, "recall", "precision" and "average_precision". By default
    it is 1 if that is one of two classes, and otherwise the rarest. Without it or a
    threshold, "f1" is that of the second class.
segments : list of columns, array, DataFrame or dict of arrays, optional
    Parts of the rows for which changes are also shown: names or positions of columns of `X`, or a
    value for each row. With `validation`, they are parts of those rows.
rows : {"auto", "training", "unseen"}, default "auto"
    Whether `X` trained the model. "auto" finds out, where the model allows. Rows that it can only
    assume to be one or the other set no size and give no interval.
validation : tuple, optional
    ``(X, y)``: rows that the model never saw. They score the result and, under a limit on the
    loss, set its size. They choose and fit no tree. Their weights, then their groups, may follow.
sample_weight : array of shape (rows,), optional
    Weighs the rows, in making the result and in every score.
groups : array of shape (rows,), optional
    Rows of one group are never split between making the result and scoring it. For a ranker, each
    row's query.
cv : int, splitter, array or list of (train, test), optional
    How rows are split into those that make the result and those that score it; by default five
    folds. An array gives each row's fold.
random_state : int, NumPy generator or None, default 0
    Seeds the folds and every other random draw.
n_jobs : int, optional
    The number of threads, or -1 for all cores. The result does not depend on it.
NoEstimateError
    If the size depends on a loss that these rows cannot measure. Pass `validation`.
InputError
    If an argument has a wrong value, or nothing fits the budget.
InputTypeError
    If the model is of a kind that this call does not take.
VerificationError
    If the result does not predict as it should. Nothing is returned then.
"""
with_shared_parameters = sharing(_SHARED)
