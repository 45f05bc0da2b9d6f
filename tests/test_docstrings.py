"""The API reference is made from the docstrings, so they must be complete."""

import inspect
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import thinwood
from thinwood import analysis, learners, methods

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (thinwood, analysis, learners, methods)
    for name in module.__all__
    if callable(getattr(module, name))
}
# What thinwood itself makes has no public constructor.
CALLED = {
    name: value
    for name, value in PUBLIC.items()
    if not name.endswith(("Result", "CompiledModel", "Pool", "Votes"))
    and not (inspect.isclass(value) and issubclass(value, Exception))
}


@pytest.mark.parametrize("name", CALLED)
def test_every_parameter_is_described(name):
    sections = NumpyDocString(inspect.getdoc(CALLED[name]))
    described = [
        name for entry in sections["Parameters"] if entry.desc for name in entry.name.split(", ")
    ]
    assert sorted(described) == sorted(inspect.signature(CALLED[name]).parameters)
    if inspect.isfunction(CALLED[name]):
        assert sections["Returns"]
        assert name == "thinwood.methods.names" or (sections["Raises"] and sections["See Also"])


def test_the_reference_lists_every_public_name():
    listed = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8").split()
    assert {name.removeprefix("thinwood.") for name in PUBLIC} <= set(listed)


def test_errors_can_be_caught_by_their_public_names():
    with pytest.raises(thinwood.InputTypeError) as caught:
        thinwood.prune("model", [[0]])
    assert isinstance(caught.value, thinwood.ThinwoodError)
