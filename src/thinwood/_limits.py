"""Limits on the size of a problem, far above real use. Each is checked before memory is taken."""

from thinwood._errors import InputError

# Most methods hold a number for each pair of members: 20 GB at this limit.
MAX_MEMBERS = 50_000
# A member gives a number for each row and class.
MAX_CLASSES = 10_000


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
