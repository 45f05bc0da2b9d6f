"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thinwood._utils.errors import InputError

MODEL_HELP = (
    "A joblib, pickle or skops file, or a booster library's own. Loading joblib or pickle "
    "runs the code in the file: for files from others, use skops."
)
OUTPUT_HELP = (
    "Where to save the model: in the input's format, or as its ending says "
    "(.joblib, .skops, .onnx, .c, .py, .mjs)."
)
TARGET_HELP = "The column of labels or values: its name, its position from 0, or last."
METHODS = (
    "auto, squared_error, greedy, epic, w2p, w1p, oo, mdp, rep, obp, unp, complement, kappa, uwa, "
    "rep_backfit, concurrency, quadratic, quadratic_walsh, mad, cluster, or your own MODULE:CLASS"
)
SETTINGS = "Settings may follow, as in 'w2p(threshold=3)'."

_TABLE = "A table: CSV or other text, ARFF, libsvm, xlsx, Parquet or NumPy."

Data = Annotated[Path, Argument(metavar="DATA", help=_TABLE)]
ModelData = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help=f"The model's training rows in their order, or rows that it never saw. {_TABLE}",
    ),
]
Target = Annotated[str, Option(metavar="COL", help=TARGET_HELP)]
OptionalTarget = Annotated[
    str | None,
    Option(
        metavar="COL",
        help=f"{TARGET_HELP} Without it, only agreement with the original is measured.",
    ),
]
Method = Annotated[
    str,
    Option(
        metavar="NAME",
        help=f"Leave this out, unless you are comparing methods: {METHODS}. {SETTINGS}",
    ),
]
Size = Annotated[
    str | None,
    Option(metavar="N", help="Trees or models to keep: a count, or a fraction such as 0.15."),
]
Metric = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="By default accuracy, or the loss that a regressor was trained on. Also "
        "balanced_accuracy, f1, f1_macro, recall, precision, roc_auc, average_precision, log_loss, "
        "brier, rmse, mse, mae, r2, pinball@0.9, poisson_deviance, tweedie_deviance@1.5, any "
        "scikit-learn scorer, or your own MODULE:FUNCTION.",
    ),
]
LeafBits = Annotated[
    int | None,
    Option(metavar="N", help="Round the leaves of C, Python or JavaScript to 16 or 8 bits."),
]
Tolerance = Annotated[
    float | None,
    Option(
        metavar="T",
        help="The loss that you can afford. The default is 0.005, half a point of accuracy, "
        "or 1% of the RMSE.",
    ),
]
Confidence = Annotated[
    float | None,
    Option(metavar="C", help="Make the limits a promise at this level, such as 0.95."),
]
MaxChanged = Annotated[
    float | None,
    Option(metavar="SHARE", help="The decisions that may change: 0.01 is 1%. Needs no --target."),
]
Threshold = Annotated[
    float | None,
    Option(metavar="P", help="Decide for --pos-label wherever it is at least this probable."),
]
PosLabel = Annotated[
    str | None,
    Option(
        metavar="LABEL",
        help="The class of --threshold, recall, precision and average_precision. By default 1, "
        "or else the rarest.",
    ),
]
Segments = Annotated[
    str | None,
    Option(metavar="COLS", help="Columns, with commas, by whose values changes are also shown."),
]
MaxBytes = Annotated[
    str | None, Option(metavar="SIZE", help="A limit on the saved file, such as 500kB.")
]
Rows = Annotated[
    str, Option(metavar="KIND", help="Did these rows train the model? auto, training or unseen.")
]
Validation = Annotated[
    Path | None,
    Option(metavar="FILE", help="Unseen rows, which score the result and may set its size."),
]
Weights = Annotated[str | None, Option(metavar="COL", help="A column of sample weights.")]
Groups = Annotated[
    str | None, Option(metavar="COL", help="A column of groups that are never split.")
]
Report = Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML report.")]
Task = Annotated[
    str, Option(metavar="KIND", help="What --pool learns: auto, classification or regression.")
]
PoolSize = Annotated[int, Option(metavar="N", min=1, help="Trees or networks that --pool trains.")]
Out = Annotated[
    Path, Option(metavar="DIR", help="The folder for results. Name it again to resume.")
]
Repeats = Annotated[int, Option(metavar="R", min=1, help="Random splits of each data set.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**31, help="Seeds all random choices.")]
Jobs = Annotated[int, Option(metavar="N", help="Cores to use, or -1 for all. Changes no result.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Of a Dask cluster that is to do the work.")
]
Force = Annotated[
    bool, Option("--force", help="Save the model even if its verdict names failures.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the summary.")]


def parse_size(size: str | None) -> int | float | None:
    if size is None:
        return None
    try:
        if size.endswith("%"):
            return float(size[:-1]) / 100
        return int(size) if size.lstrip("-").isdigit() else float(size)
    except ValueError:
        raise InputError(
            f"The size {size!r} is no number. Pass a count, or a share such as 15%."
        ) from None


def parse_list(text: str | None) -> list[str]:
    return list(dict.fromkeys(filter(None, (item.strip() for item in (text or "").split(",")))))


def parse_counts(text: str, flag: str, low: int, high: int) -> list[int]:
    items = parse_list(text)
    if not all(item.isdecimal() and low <= int(item) <= high for item in items):
        raise InputError(
            f"{flag} is {text!r}. Pass whole numbers from {low} to {high}, with commas."
        )
    return [int(item) for item in items]


Categories = Annotated[
    list[str] | None,
    Option(
        metavar="COL=A,B",
        help="A column's categories in training, in order, if the model's file lacks them. "
        "Repeat it for each column.",
    ),
]
Figures = Annotated[
    str | None, Option(metavar="pdf,svg", help="Also write the figures in these formats.")
]
