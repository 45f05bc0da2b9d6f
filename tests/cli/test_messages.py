"""What the command line says: flags in place of keywords, examples, and short summaries."""

import shlex

import joblib
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from typer.main import get_command

from support.booster_zoo import X, Y
from thinwood._cli import app
from thinwood._cli.flags import with_flags
from thinwood._report.text import three_lines

ROWS = X[["first one", "c"]]
MODEL = GradientBoostingClassifier(n_estimators=20, random_state=0).fit(ROWS, Y["two"])
PRUNE = "prune t.csv --model m.joblib --out o.joblib"


@pytest.fixture(autouse=True)
def files(run):
    joblib.dump(MODEL, "m.joblib")
    ROWS.assign(label=Y["two"]).to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target lable", "Did you mean 'label'?"),
        ("--threshold high", "--threshold is 'high'. Pass a plain number, such as"),
        ("--confidence 5%", "--confidence is '5%'. Pass a share from 0.5"),
        ("--size many", "--size is 'many', but a number is needed."),
        ("--batch-size=1.5", "--batch-size is '1.5'. Pass a whole number"),
        ("--max-changed 3", "--max-changed is 3.0."),
        ("--size 3 --tolerance 1%", "--size and --tolerance would both"),
        (
            "--target label",
            "Pass unseen rows as --validation, or set only a size, a budget or --max-changed.",
        ),
    ],
)
def test_a_message_names_the_flag(run, flags, message):
    status, _, error = run(f"{PRUNE} {flags}")
    assert status == 2
    assert message in error


def test_the_users_text_keeps_its_spelling():
    message = "Column 'max_bytes' of max_bytes.csv exceeds max_bytes. Set rows to 'unseen'."
    expected = "Column 'max_bytes' of max_bytes.csv exceeds --max-bytes. Pass --rows unseen."
    assert with_flags(message, ["max_bytes", "rows"]) == expected
    assert (
        with_flags("Pass kind='logits', not a='b'.", ["kind"]) == "Pass --kind logits, not a='b'."
    )


def test_a_summary_ends_in_at_most_three_lines(run):
    printed = run(f"{PRUNE} --target label --max-bytes 70% --threshold 0.4 --force").out
    lines = printed.strip().split("\n\n")[-1].splitlines()
    assert len(lines) <= 3
    assert "ignores the threshold" in lines[0]
    notes = ["a", "Caution: b", "c", "Caution: d", "Caution: e"]
    last = "z The report and the JSON have 1 more note."
    assert three_lines(notes, "z") == ["Caution: b Caution: d Caution: e", "a", last]


def commands(group, *words):
    for name, command in group.commands.items():
        is_group = hasattr(command, "commands")
        yield from commands(command, *words, name) if is_group else [([*words, name], command)]


@pytest.mark.parametrize(("words", "command"), list(commands(get_command(app))))
def test_each_help_has_an_example_with_real_flags(run, words, command):
    start = " ".join(["thinwood", *words])
    lines = [line.strip() for line in run(f"{' '.join(words)} --help").out.splitlines()]
    example = next(line for line in lines if line.startswith(start))
    flags = {flag for option in command.params for flag in option.opts}
    assert {word for word in shlex.split(example) if word.startswith("-")} <= flags
    assert ("-o" in flags) == ("--out" in flags)
