"""What keeps an extension small: each thing is known in one place, or its copies agree."""

import inspect
import re
from dataclasses import fields
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest
from typer.main import get_command

import thinwood
from thinwood._cli import app, options
from thinwood._cli.shrinking import shrink
from thinwood._data.settings import Settings
from thinwood._files.safe_formats import ALLOWED
from thinwood._models.registry import LIBRARIES
from thinwood.methods._registry import FOR_BLENDS, REGISTRY

SOURCE = Path(thinwood.__file__).parent
DEFAULTS = {field.name: field.default for field in fields(Settings)}


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    found = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
    return {name: default for name, default in found.items() if name != "verbose"}


@pytest.mark.parametrize(
    "name", [name for name, library in LIBRARIES.items() if library.file_starts]
)
def test_a_booster_library_is_named_only_in_its_package_and_the_registry(name):
    naming = {
        path.relative_to(SOURCE).parts[:2]
        for path in SOURCE.rglob("*.py")
        if name in path.read_text("utf-8").lower()
    }
    assert naming == {("_models", name), ("_models", "registry.py")}


def test_settings_are_the_public_keywords_with_their_defaults():
    public = [keywords(call) for call in (thinwood.prune, thinwood.compress, thinwood.select)]
    assert set().union(*public) == set(DEFAULTS)
    for defaults in public:
        assert defaults.items() <= DEFAULTS.items()


def test_the_estimators_pass_on_every_keyword_that_is_not_about_rows():
    of_estimator, about_rows = keywords(thinwood.PrunedClassifier), {"sample_weight", "groups"}
    of_prune = keywords(thinwood.prune)
    # An estimator's own `predict` could not honour a threshold.
    assert set(of_prune) - set(of_estimator) == {
        "rows",
        "validation",
        "segments",
        "threshold",
        *about_rows,
    }
    assert {name for name, _ in of_estimator.items() - of_prune.items()} == {"holdout"}


@pytest.mark.parametrize("name", ["prune", "compress"])
def test_every_keyword_has_a_flag_and_every_flag_is_read(name):
    flags = {option.name for option in get_command(app).commands[name].params}
    renamed = {"sample_weight": "weights", "random_state": "seed", "n_jobs": "jobs"}
    needed = {renamed.get(keyword, keyword) for keyword in keywords(getattr(thinwood, name))}
    assert needed - flags == {"cv", "format"}  # which is that of the output
    reading = inspect.getsource(shrink) + inspect.getsource(options.GoalOptions.keywords)
    for field in fields(options.ShrinkOptions):
        assert re.search(rf'(flags\.|self\.|"){field.name}\b', reading)


def test_the_lists_of_methods_are_the_registry():
    assert set(re.findall(r"(\w+),", options.METHODS)) == set(REGISTRY)
    every = (REGISTRY | FOR_BLENDS).values()
    trusted = {name for name in ALLOWED if name.startswith("thinwood.methods.")}
    assert trusted == {f"thinwood.methods.{method.__name__}" for method in every}


def test_no_modules_import_each_other():
    """Imports inside functions count too."""
    graph = grimp.build_graph("thinwood", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100  # or it raises CycleError
