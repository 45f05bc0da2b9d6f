"""Public names, arguments, flags, JSON keys and columns only grow."""

import surface


def test_the_public_surface_is_the_stored_one():
    found, stored = surface.everything(), set(surface.STORED.read_text().splitlines())
    assert not stored - found, "users' programs may name these"
    assert not found - stored, "to make these public for good, run: python tests/surface.py"
