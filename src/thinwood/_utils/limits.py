"""Limits on the size of a problem, far above real use. Each is checked before memory is taken."""

import os
from math import inf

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
            f"Got {count:,} trees or other members, and the limit is {MAX_MEMBERS:,}, because "
            "memory grows with the square of their number. Use fewer."
        )


def check_pairs(n_members: int, n_tables: int) -> None:
    """For work that holds so many tables, each with a number for every pair of members."""
    needed, pages = 8 * n_tables * n_members**2, getattr(os, "sysconf_names", {})
    has = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if "SC_PHYS_PAGES" in pages
        else inf
    )
    if needed > has / 2:
        raise InputError(
            f"Comparing every pair of {n_members:,} members would take about {needed / 1e9:.0f} GB "
            "of memory. Use fewer members, or a method that ranks them one by one, such as epic."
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
