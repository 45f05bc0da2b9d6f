"""Methods by name. A line here puts a method in the command line and in the law tests."""

import ast
from contextlib import suppress
from typing import Any

from thinwood._utils.errors import InputError, InputTypeError, reason, unknown_name
from thinwood.methods import _margins, _pairwise, _stepwise
from thinwood.methods._base import Method, Unpruned
from thinwood.methods._greedy import Greedy
from thinwood.methods._linear import Linear
from thinwood.methods._squared_error import Auto, SquaredError
from thinwood.methods._walsh import W1P, W2P

REGISTRY: dict[str, type[Method]] = {
    method.name: method
    for method in (
        Auto,
        SquaredError,
        W1P,
        W2P,
        _margins.EPIC,
        _margins.OrientationOrdering,
        _margins.MarginDistance,
        _stepwise.ReduceError,
        _stepwise.BoostingOrder,
        Unpruned,
        Greedy,
        _stepwise.Complementariness,
        _pairwise.Kappa,
        _stepwise.Backfitting,
        _stepwise.UncertaintyWeightedAccuracy,
        _stepwise.ConcurrencyThinning,
        _pairwise.QuadraticSwapSearch,
        _pairwise.WalshSwapSearch,
        _margins.MarginDistribution,
        _pairwise.Clustering,
    )
}
# Only `select` and `compare` take these, as no ensemble can hold what they choose.
FOR_BLENDS: dict[str, type[Method]] = {Linear.name: Linear}


def names() -> list[str]:
    """List the names that ``method=`` takes in `thinwood.prune`. `thinwood.select` adds "linear".

    Returns
    -------
    list of str
    """
    return list(REGISTRY)


def resolve(method: object) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise InputTypeError(
            f"method is {method!r}, but a name or a configured method is needed. "
            "Pass, say, 'epic' or thinwood.methods.EPIC()."
        )
    known, (name, settings) = REGISTRY | FOR_BLENDS, parse(method)
    if name.lower() not in known:
        raise unknown_name("method", name, known)
    try:
        return known[name.lower()](**settings)
    except TypeError as error:
        raise InputError(f"Cannot make the method {method!r}: {reason(error)}.") from error


def parse(text: str) -> tuple[str, dict[str, Any]]:
    """Read a name and any settings after it, as in w2p(threshold=3). Nothing in it is run."""
    name, bracket, rest = (part.strip() for part in text.partition("("))
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        call = ast.parse(f"method({rest if bracket else ')'}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            return name, {key.arg or "**": ast.literal_eval(key.value) for key in call.keywords}
    raise InputError(
        f"Cannot read the settings of {text!r}. Name each one, and give it a number, quoted text, "
        "True, False or None: w2p(threshold=3)."
    )
