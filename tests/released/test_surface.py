"""A public name, argument, flag, JSON key or column goes only with an upgrade step."""

import surface


def test_the_public_surface_is_the_stored_one():
    found, stored = surface.everything(), set(surface.STORED.read_text().splitlines())
    assert not stored - found, "give the upgrade step in CHANGELOG.md; run python tests/surface.py"
    assert not found - stored, "to make these public, run: python tests/surface.py"


def test_a_name_cannot_go_unless_the_changelog_gives_it():
    silent = ["thinwood.prune(batch_size) at 3", "thinwood.prune(batch_size=1)"]
    assert surface.unannounced(["thinwood prune --force", *silent]) == silent
