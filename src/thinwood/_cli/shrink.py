"""`thinwood prune` and `thinwood compress`."""

from typing import Annotated, Any

import typer

from thinwood._cli import options
from thinwood._cli.options import takes
from thinwood._tables.dialect import Dialect
from thinwood._utils.errors import InputError

_FOREST_HELP = "In place of --model, train forest (a random forest)"
_OTHER_POOLS = "c45 (C4.5 trees) or mlp (small neural networks)"
_METHOD_HELP = (
    f"Leave this out, unless you are comparing methods: {options.METHODS}. {options.SETTINGS}"
)
_LEARN_FROM_HELP = (
    "'model' distils the teacher's answers alone, and 'labels' also fits the target. "
    "'auto' fits the target where that undoes no sampler or weights."
)
_MAX_NODES_HELP = "A limit on the splits and leaves of all trees: a count, or a share such as 5%."
_STUDENT_HELP = (
    "trees, network, or best, which tries both. By default a tree model gives trees, and any "
    "other model the best."
)


def prune(
    flags: options.ShrinkOptions,
    dialect: Dialect,
    pool: Annotated[str | None, takes("KIND", f"{_FOREST_HELP}, {_OTHER_POOLS}.")] = None,
    method: Annotated[str, takes("NAME", _METHOD_HELP)] = "auto",
    size: options.Size = None,
    max_latency: Annotated[
        str | None, takes("TIME", "A limit on one call to predict, such as 2ms.")
    ] = None,
    batch_size: Annotated[int, takes("N", "The rows in that call.", min=1)] = 1,
    scheduler: options.Scheduler = None,
) -> None:
    """Keep some of the trees, or other members, of a model. Save it, and say what was lost.

    With no size or budget, it keeps the fewest that are within the tolerance. It also
    protects AUC, average precision and each class's recall. A result that fails is not saved,
    and the exit status is 1.

    \b
    Example:
      thinwood prune train.csv --target label --model forest.joblib -o small.joblib
    """
    if pool is not None and scheduler is not None:
        raise InputError(
            "--pool trains on all rows in one process. With --scheduler, pass --model."
        )
    from thinwood._api.selection import prune_with
    from thinwood._cli.resolving import find_method
    from thinwood._cli.shrinking import shrink

    method_and_size = {"method": find_method(method), "size": options.parse_size(size)}
    keywords = {**method_and_size, "max_latency": max_latency, "batch_size": batch_size}
    shrink(prune_with, flags, dialect, pool, keywords, on_a_cluster=scheduler is not None)


def compress(
    flags: options.ShrinkOptions,
    dialect: Dialect,
    pool: Annotated[str | None, takes("KIND", f"{_FOREST_HELP}.")] = None,
    max_nodes: Annotated[
        Any,
        takes("N", _MAX_NODES_HELP, parser=lambda text: int(text) if text.isdecimal() else text),
    ] = None,
    max_features: Annotated[
        int | None, takes("N", "A limit on the columns that the result reads.")
    ] = None,
    leaf_bits: options.LeafBits = None,
    learn_from: Annotated[str, takes("KIND", _LEARN_FROM_HELP)] = "auto",
    container: Annotated[
        str, takes("KIND", "auto; booster, which SHAP accepts; or pipeline, for sparse rows.")
    ] = "auto",
    student: Annotated[str, takes("KIND", _STUDENT_HELP)] = "auto",
    max_queries: Annotated[
        int | None, takes("N", "The most rows that the model is asked about.")
    ] = None,
    rival: Annotated[
        bool, typer.Option("--rival", help="Also show a booster retrained to the same size.")
    ] = False,
) -> None:
    """Replace any model with a few small trees or a small network, and say what was lost.

    With no budget, it finds the smallest model that is within the tolerance. It also
    protects AUC, average precision and each class's recall. A result that fails is not saved,
    and the exit status is 1.

    --model also takes MODULE:NAME, such as mine:score for a function of a DataFrame in mine.py.

    \b
    Example:
      thinwood compress train.csv --target label --model big.joblib --max-bytes 5% -o small.joblib
    """
    if pool not in (None, "forest"):
        raise InputError(f"--pool is {pool!r}, but compress takes only --pool forest.")
    from thinwood._api.compress import compress_with
    from thinwood._cli.shrinking import shrink

    limits = {"max_nodes": max_nodes, "leaf_bits": leaf_bits, "max_queries": max_queries}
    limits["max_features"] = max_features
    kinds = {"learn_from": learn_from, "student": student, "container": container}
    shrink(compress_with, flags, dialect, pool, {**limits, **kinds, "rival": rival}, takes_any=True)
