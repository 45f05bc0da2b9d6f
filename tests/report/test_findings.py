"""The codes that the lower layers use are those that the report has words for."""

import ast
from pathlib import Path
from string import Formatter

import pytest

import thinwood
from thinwood._data import plan
from thinwood._report.findings import WORDING, worded_errors, words
from thinwood._utils.errors import Finding

SOURCES = [
    ast.parse(path.read_text("utf-8"))
    for path in Path(thinwood.__file__).parent.rglob("*.py")
    if path.parts[-2:] != ("_report", "findings.py")
]
NODES = [node for source in SOURCES for node in ast.walk(source)]


def spelled_codes(node):
    if isinstance(node, ast.IfExp):
        return spelled_codes(node.body) + spelled_codes(node.orelse)
    return [node.value] if isinstance(node, ast.Constant) else []


def figures_of(code):
    return {name for _, name, _, _ in Formatter().parse(WORDING[code]) if name}


def test_each_finding_brings_the_figures_that_its_words_need():
    calls = [n for n in NODES if isinstance(n, ast.Call) and ast.unparse(n.func) == "Finding"]
    assert len(calls) > 40
    for call in calls:
        for code in spelled_codes(call.args[0]):
            assert figures_of(code) <= {keyword.arg for keyword in call.keywords}, code


def test_each_rule_of_the_plan_has_words():
    for rule in (*plan.NO_ESTIMATE, *plan.NOT_OUT_OF_BAG):
        assert figures_of(rule.code) | figures_of(rule.remedy) <= {"noun", "step", "how"}


def test_no_words_are_left_without_a_use():
    assert set(WORDING) <= {node.value for node in NODES if isinstance(node, ast.Constant)}


def test_findings_nest_and_a_users_text_stays_text():
    losses = tuple(Finding("loss_in", loss=0.1 * n, name=f"{{class {n}}}") for n in (1, 2, 3))
    assert words(Finding("large_losses", losses=losses)) == (
        "It loses 0.10 in {class 1}, 0.20 in {class 2} and 0.30 in {class 3}."
    )


def test_findings_are_joined_by_their_container_and_not_by_their_text():
    losses = tuple(Finding("loss_in", loss=0.1, name=name) for name in ("a.", "b."))
    assert words(Finding("large_losses", losses=losses)) == "It loses 0.10 in a. and 0.10 in b.."
    leaks = [Finding("leak", column=name, what=Finding("copy_of_target")) for name in "ab"]
    assert words(Finding("leaks_in_partitions", leaks=leaks)) == (
        "The column 'a' is a copy of the target, and so no prediction. The column 'b' is a copy "
        "of the target, and so no prediction. Leave out what is no member."
    )


def test_an_error_that_carries_a_finding_gets_its_words():
    with pytest.raises(thinwood.InputError, match=r"^there are no labels$"), worded_errors():
        raise thinwood.InputError(Finding("no_labels"))
