"""The arguments and options that several commands share, and how their text is parsed."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError

MODEL_HELP = (
    "A joblib, pickle or skops file, or a booster library's own. Loading joblib or pickle "
    "runs the code in the file: for files from others, use skops."
)
TARGET_HELP = "The column of labels or values: its name, its position from 0, or last."
METHODS = (
    "auto, squared_error, greedy, epic, w2p, w1p, oo, mdp, rep, obp, unp, complement, kappa, uwa, "
    "rep_backfit, concurrency, quadratic, quadratic_walsh, mad, cluster, or your own MODULE:CLASS"
)
SETTINGS = "Settings may follow, as in 'w2p(threshold=3)'."
TABLE_HELP = "A table: CSV or other text, ARFF, libsvm, xlsx, Parquet or NumPy."
_ROWS_HELP = f"The model's training rows in their order, or rows that it never saw. {TABLE_HELP}"
_NO_TARGET_HELP = f"{TARGET_HELP} Without it, only agreement with the original is measured."
EXPORT_ENDINGS = ".onnx, .c, .h, .py, .mjs, .js, .cjs, .java, .go, .cs, .sql"
_OUTPUT_HELP = (
    "Where to save the model: in the input's format, or as its ending says "
    f"(.joblib, .skops, {EXPORT_ENDINGS})."
)
_METRIC_HELP = (
    "By default accuracy, or the loss that a regressor was trained on. Also balanced_accuracy, f1, "
    "f1_macro, recall, precision, roc_auc, average_precision, log_loss, brier, rmse, mse, mae, r2, "
    "pinball@0.9, poisson_deviance, tweedie_deviance@1.5, any scikit-learn scorer, or your own "
    "MODULE:FUNCTION."
)
_TOLERANCE_HELP = (
    "The loss that you can afford. 2% means two points of accuracy, or 2% of the RMSE. A plain "
    "number is in the metric's units."
)
_POS_LABEL_HELP = (
    "The class of --threshold, recall, precision and average_precision. By default 1, or else the "
    "rarest."
)
_CATEGORIES_HELP = (
    "A column's categories in training, in order, if the model's file lacks them. "
    "Repeat it for each column."
)
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_MOST_DROPPED = 100_000


def takes(metavar: str, help: str, **limits: Any) -> Any:
    """Return an option that takes a value, which its help shows as `metavar`."""
    return Option(metavar=metavar, help=help, **limits)


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def writes(help: str) -> Any:
    return Option("--output", "--out", "-o", metavar="FILE", help=help)


Data = Annotated[Path, Argument(metavar="DATA", help=TABLE_HELP)]
Target = Annotated[str, takes("COL", TARGET_HELP)]
Size = Annotated[
    str | None, takes("N", "Trees or models to keep: a count, or a fraction such as 0.15.")
]
LeafBits = Annotated[
    int | None, takes("N", "Round the leaves or weights of source code to 16 or 8 bits.")
]
Package = Annotated[str | None, takes("NAME", "Of Java or Go, or the namespace of C#.")]
SqlTable = Annotated[str | None, takes("NAME", "That SQL selects from. By default data.")]
SqlDialect = Annotated[
    str | None,
    Option("--dialect", metavar="NAME", help="Of SQL: sqlite (default), duckdb, postgres, spark."),
]
Cpu = Annotated[
    str | None, takes("NAME", "Count all the flash of C on cortex-m0, cortex-m4 or avr.")
]
InputType = Annotated[str | None, takes("TYPE", "C that takes int16 or int8, and uses no floats.")]
Layout = Annotated[
    str | None, takes("KIND", "Of trees in C: tables, or branches, which are used if they fit.")
]
MaxBytes = Annotated[
    str | None, takes("SIZE", "A limit such as 500kB or 5%, on the file or on compiled C.")
]
Tolerance = Annotated[Any, takes("T", _TOLERANCE_HELP, parser=_number_or_text)]
MaxChanged = Annotated[
    Any,
    takes("SHARE", "The decisions that may change, such as 1%.", parser=_number_or_text),
]
Metric = Annotated[str | None, takes("NAME", _METRIC_HELP)]
Confidence = Annotated[
    Any,
    takes("C", "Make the limits a guarantee at this level, such as 0.95.", parser=_number_or_text),
]
PosLabel = Annotated[str | None, takes("LABEL", _POS_LABEL_HELP)]
Rows = Annotated[str, takes("KIND", "Did these rows train the model? auto, training or unseen.")]
Weights = Annotated[str | None, takes("COL", "A column of sample weights.")]
Report = Annotated[Path | None, takes("FILE", "Also write an HTML report.")]
Segments = Annotated[
    str | None, takes("COLS", "Columns, with commas, by whose values changes are also shown.")
]
Threshold = Annotated[
    float | None, takes("P", "Decide for --pos-label wherever it is at least this probable.")
]
Groups = Annotated[str | None, takes("COL", "A column of groups that are never split.")]
PoolSize = Annotated[int, takes("N", "Trees or networks that --pool trains.", min=1)]
Out = Annotated[
    Path,
    Option(
        "--out",
        "--output",
        "-o",
        metavar="DIR",
        help="The folder for results. Name it again to resume.",
    ),
]
Repeats = Annotated[int, takes("R", "Random splits of each data set.", min=1)]
Seed = Annotated[int, takes("N", "Seeds all random choices.", min=0, max=2**31)]
Jobs = Annotated[int, takes("N", "Cores to use, or -1 for all. Changes no result.")]
Scheduler = Annotated[str | None, takes("ADDRESS", "Of a Dask cluster that is to do the work.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the summary.")]
Categories = Annotated[list[str] | None, takes("COL=A,B", _CATEGORIES_HELP)]
Figures = Annotated[str | None, takes("pdf,svg", "Also write the figures in these formats.")]


@dataclass(frozen=True, kw_only=True)
class GoalOptions:
    """The options that `prune`, `compress` and `select` share."""

    metric: Metric = None
    tolerance: Tolerance = None
    confidence: Confidence = None
    pos_label: PosLabel = None
    rows: Rows = "auto"
    validation: Annotated[
        Path | None, takes("FILE", "Unseen rows, which score the result and may set its size.")
    ] = None
    weights: Weights = None
    report: Report = None
    threshold: Threshold = None
    groups: Groups = None
    seed: Seed = 0
    jobs: Jobs = -1
    as_json: Json = False

    def keywords(self) -> dict[str, Any]:
        """Return the keywords of the Python call that need no parsing and no file."""
        names = "tolerance", "confidence", "threshold", "rows"
        return {name: getattr(self, name) for name in names} | {"random_state": self.seed}


@dataclass(frozen=True, kw_only=True)
class ShrinkOptions(GoalOptions):
    """The options that `prune` and `compress` share."""

    data: Annotated[Path, Argument(metavar="DATA", help=_ROWS_HELP)]
    output: Annotated[Path, writes(_OUTPUT_HELP)]
    target: Annotated[str | None, takes("COL", _NO_TARGET_HELP)] = None
    model: Annotated[Path | None, takes("FILE", MODEL_HELP)] = None
    categories: Categories = None
    pool_size: PoolSize = 256
    task: Annotated[
        str, takes("KIND", "What --pool learns: auto, classification or regression.")
    ] = "auto"
    max_changed: MaxChanged = None
    max_bytes: MaxBytes = None
    max_comparisons: Annotated[
        int | None, takes("N", "A limit on the splits, or multiply-adds, for one row.")
    ] = None
    segments: Segments = None
    package: Package = None
    table: SqlTable = None
    sql_dialect: SqlDialect = None
    cpu: Cpu = None
    input_type: InputType = None
    layout: Layout = None
    force: Annotated[
        bool, Option("--force", help="Save the model even if its verdict names failures.")
    ] = False


def parse_size(size: str | None) -> Any:
    """Return a count as an int, and leave any other text to the library."""
    if size is None:
        return None
    return int(size) if size.lstrip("-").isdigit() else _number_or_text(size)


def parse_list(text: str | None) -> list[str]:
    return list(dict.fromkeys(filter(None, (item.strip() for item in (text or "").split(",")))))


def parse_dialect(
    ignore: Annotated[str | None, takes("A,B", "Columns to leave out, such as an id.")] = None,
    keep: Annotated[str | None, takes("A,B", "Columns to use though they look like ids.")] = None,
    text: Annotated[str | None, takes("A,B", "Columns of categories, however they look.")] = None,
    missing: Annotated[
        str | None, takes("A,B", "More marks for a missing cell, such as -.")
    ] = None,
    allow_unknown: Annotated[
        str | None, takes("A,B", "Columns that may be empty, or mostly new to the model.")
    ] = None,
    separator: Annotated[
        str | None, takes("CHAR", "Between cells: a character, tab or space.")
    ] = None,
    decimal: Annotated[str | None, takes("MARK", "The decimal mark: . or ,")] = None,
    encoding: Annotated[str | None, takes("NAME", "Of the text, such as cp1251.")] = None,
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether a row names the columns.", show_default=False),
    ] = None,
    drop_rows: Annotated[
        str | None, takes("2,5-7,last", "Rows that are no data, as a spreadsheet numbers them.")
    ] = None,
    sheet: Annotated[str | None, takes("NAME", "The sheet of a workbook.")] = None,
    first_index: Annotated[
        int | None, takes("0|1", "Of a libsvm file's features.", min=0, max=1)
    ] = None,
    absent_is_zero: Annotated[
        bool, Option("--absent-is-zero", help="In libsvm, for a booster trained on dense rows.")
    ] = False,
) -> Dialect:
    """Return the dialect that the options on reading tables describe."""
    separator = _SEPARATORS.get(separator or "", separator)
    if separator is not None and not re.fullmatch(r'(?!["\r\n])[\x01-\x7f]', separator):
        raise InputError(f"--separator is {separator!r}. Pass one character, tab or space.")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {decimal!r}. Pass a point or a comma.")
    return Dialect(
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
        drop_rows=_parse_rows(drop_rows),
        sheet=sheet,
        first_index=first_index,
        absent_is_zero=absent_is_zero,
        missing=tuple(parse_list(missing)),
        text=tuple(parse_list(text)),
        ignore=tuple(parse_list(ignore)),
        keep=tuple(parse_list(keep)),
        allow_unknown=tuple(parse_list(allow_unknown)),
    )


def _parse_rows(text: str | None) -> frozenset[int]:
    rows = set[int]()
    for item in parse_list(text):
        span = re.fullmatch(r"([1-9][0-9]{0,11})(?:-([0-9]{1,12}))?", item)
        last = [-1] if item == "last" else []
        numbers = range(int(span[1]), int(span[2] or span[1]) + 1) if span else last
        if not 0 < len(numbers) <= _MOST_DROPPED:
            raise InputError(f"--drop-rows has {item!r}. Pass rows from 1 up, such as 2,5-7,last.")
        rows.update(numbers)
    return frozenset(rows)
