"""Limits on the size of a problem, far above real use. Each is checked before memory is taken."""

from thinwood._utils.errors import InputError

# Most methods hold a number for each pair of members: 20 GB at this limit.
MAX_MEMBERS = 50_000
# A member gives a number for each row and class.
MAX_CLASSES = 10_000
# Of a compressed model file or a skops archive, once expanded.
MAX_MODEL_BYTES = 32 * 10**9


def check_members(count: int) -> None:
    if count > MAX_MEMBERS:
        raise InputError(
            f"Got {count:,} members, and the limit is {MAX_MEMBERS:,}, because memory grows with "
            "the square of their number. Use fewer members."
        )


def check_classes(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"Got {count:,} classes, and the limit is {MAX_CLASSES:,}. Check that the labels are "
            "not ids or measurements; for a numeric target, use a regression model or metric."
        )


def check_model_bytes(count: int, name: str) -> None:
    if count > MAX_MODEL_BYTES:
        raise InputError(
            f"{name} expands to more than the limit of {MAX_MODEL_BYTES / 10**9:g} GB. If the "
            "model really is so large, save it with joblib and no compression."
        )
