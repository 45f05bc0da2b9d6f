"""Exports as C, Python and JavaScript: their interfaces, their text, their size and their check."""

import ast
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import thinwood
from support import make_rows, targets
from support.strangers import RUNNERS, STRICT, assert_agrees, call, plain, program
from thinwood._export.c import arrays, syntax
from thinwood._program import tables

X, y, NEW, _ = make_rows(3)
X, NEW = (pd.DataFrame(rows.astype(np.float32)).add_prefix("x") for rows in (X, NEW))
FOREST = ensemble.RandomForestClassifier(8, random_state=0).fit(X, y)
BOOSTER = ensemble.HistGradientBoostingClassifier(max_iter=30).fit(X, y == 0)
every_language = pytest.mark.parametrize("ending", [".c", ".py", ".mjs"])

AWKWARD = ['say "hi"', "it's", "back\\slash\\", "two\nlines\r", "*/ end /*", "??/", "名前", "🙂"]
AWKWARD += ["`${a}`", "</script>", "{{ x }}", "%s", "__proto__", "\u2028", '"""', "\t7"]
AWKWARD += ["'; DROP TABLE data; --", "\\u0022", "Case", "a;\n\nb", "$1 :x ?"]


@pytest.mark.sampled
@pytest.mark.parametrize("ending", targets.PARAMETERS)
def test_names_categories_and_labels_stay_text(export, ending):
    rng = np.random.default_rng(0)
    # Spark fills in a variable even within a quoted name, so such a name is refused.
    names = [name for name in AWKWARD if ending != "spark" or "${" not in name]
    names += ["label", "value", "~0", "prediction"]
    rows = pd.DataFrame(rng.choice(AWKWARD, (300, len(names))), columns=names)
    model = make_pipeline(OneHotEncoder(), DecisionTreeClassifier(random_state=0))
    runner = export(model.fit(rows, rows["it's"]), rows, ending)
    assert runner.predict(rows).tolist() == rows["it's"].tolist()
    if ending == ".c":
        assert runner.lists["COLUMNS"] == names


@pytest.mark.parametrize("ending", [".py", ".mjs"])
def test_rows_are_lists_or_records_and_mistakes_are_named(export, ending):
    runner, record = export(FOREST, None, ending), plain(NEW)[0]
    predict = (
        runner.module["predict"] if ending == ".py" else lambda rows: runner.call("predict", rows)
    )
    wanted = FOREST.predict(NEW[:1]).tolist()
    assert predict([list(record.values())]) == predict([{"other": "?", **record}]) == wanted
    assert predict([]) == []
    mistakes = {
        "has 7 values, but the model takes 8": [[0] * 7],
        "lacks the keys .*x3": [{key: value for key, value in record.items() if key != "x3"}],
        "x2. holds .1.5., but takes numbers": [{**record, "x2": "1.5"}],
        "even for one": record,
        "rows, even for one": list(record.values()),
    }
    for message, rows in mistakes.items():
        with pytest.raises(ValueError, match=message):
            predict(rows)


def test_scripts_import_nothing_that_must_be_installed(tmp_path):
    python, module = (thinwood.export(BOOSTER, tmp_path / f"m.{end}") for end in ("py", "mjs"))
    nodes = ast.walk(ast.parse(python.paths[0].read_text()))
    imported = {node.module for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)}
    assert imported == {"binascii", "math", "struct"}
    assert "import " not in module.paths[0].read_text()
    assert (python.bytes, module.bytes) == tuple(
        result.paths[0].stat().st_size for result in (python, module)
    )


def compiled(path, *flags):
    call(program("gcc"), "-std=c99", "-Os", *STRICT, *flags, "-c", path, "-o", f"{path}.o")
    text, data, bss = map(int, call("size", f"{path}.o").split()[6:9])
    return text, data + bss, set(call("nm", "-u", f"{path}.o").decode().split()) - {"U"}


def test_c_has_no_state_and_its_label_needs_no_exp(tmp_path):
    path = tmp_path / "2 my-model.c"
    thinwood.export(BOOSTER, path, X)
    assert "model_2_my_model_predict" in path.with_suffix(".h").read_text()
    assert compiled(path, "-fno-stack-protector")[1:] == (0, {"expf"})
    assert compiled(path, "-fno-stack-protector", "-DMODEL_2_MY_MODEL_LABEL_ONLY")[1:] == (0, set())


@pytest.mark.sampled
@pytest.mark.parametrize("leaf_bits", [None, 8])
@pytest.mark.parametrize(
    "name", ["forest", "booster", "vote", "median", "pipeline", "one leaf", "doubles", "hashed"]
)
def test_the_size_of_c_is_that_of_the_compiled_code(tmp_path, name, leaf_bits):
    encode = make_column_transformer((OneHotEncoder(), ["x0"]), remainder="passthrough")
    model = {
        "forest": lambda: FOREST,
        "booster": lambda: BOOSTER,
        "vote": lambda: [FOREST, ensemble.HistGradientBoostingClassifier(max_iter=2).fit(X, y)],
        "median": lambda: ensemble.AdaBoostRegressor(n_estimators=5, random_state=0).fit(X, y),
        "pipeline": lambda: make_pipeline(encode, DecisionTreeClassifier()).fit(X.round(), y),
        "doubles": lambda: ensemble.HistGradientBoostingClassifier(max_iter=3).fit(
            X.astype(float) + 1e9, y
        ),
        "hashed": lambda: make_pipeline(OneHotEncoder(), DecisionTreeClassifier(max_depth=1)).fit(
            X.round().astype({"x0": str, "x1": str}), y
        ),
        "one leaf": lambda: DecisionTreeClassifier().fit(X * 0, y),
    }[name]()
    result = thinwood.export(model, tmp_path / "m.c", leaf_bits=leaf_bits)
    assert result.bytes - 1000 < compiled(tmp_path / "m.c")[0] <= result.bytes


@pytest.mark.sampled
@every_language
@pytest.mark.parametrize("model", [BOOSTER, FOREST, "values"], ids=["booster", "forest", "values"])
def test_rounded_leaves_report_what_they_changed(tmp_path, model, ending):
    if model == "values":
        model = ensemble.RandomForestRegressor(8, max_depth=5, random_state=0).fit(
            X, X.x0 * X.x1 + 40
        )
    if model is FOREST:
        model = ensemble.RandomForestClassifier(8, max_depth=5, random_state=0).fit(X, y)
    exact, fine, coarse = (
        thinwood.export(model, tmp_path / f"m{ending}", NEW, bits) for bits in (None, 16, 8)
    )
    assert exact.changed is None
    assert coarse.bytes < fine.bytes < exact.bytes
    assert 0 < fine.largest_shift < coarse.largest_shift / 20 < 0.002
    predicted, expected = RUNNERS[ending](coarse.paths[0]).predict(NEW), model.predict(NEW)
    if hasattr(model, "classes_"):
        assert coarse.changed == np.mean(predicted.astype(str) != expected.astype(str))
    else:
        assert coarse.changed == pytest.approx(
            np.std(predicted - expected) / expected.std(), rel=0.2
        )
    assert "Rounding the leaves to 8 bits" in str(coarse)


def test_a_decision_that_rounding_turns_is_counted(tmp_path):
    rows = np.array([[0.0], [1], [2], [2]])
    tree = DecisionTreeClassifier().fit(rows, [0, 1, 0, 0])
    second = np.array([0, 0.4996, 0.765, 0.765])  # in steps of 0.003, the nearest is 0.501
    tree.tree_.value[tree.apply(rows), 0] = np.column_stack([1 - second, second])
    assert thinwood.export(tree, tmp_path / "m.py", rows, leaf_bits=8).changed == 0.25
    assert thinwood.export(tree, tmp_path / "m.py", rows, leaf_bits=16).changed == 0


@pytest.mark.parametrize(("ending", "runtime"), [(".c", "C compiler"), (".mjs", "Node")])
def test_without_its_runtime_the_tables_are_checked(tmp_path, monkeypatch, ending, runtime):
    with monkeypatch.context() as patched:
        patched.setattr(shutil, "which", lambda _: None)
        with pytest.warns(UserWarning, match=f"No {runtime} was found, so .* was not run"):
            result = thinwood.export(FOREST, tmp_path / f"m{ending}", X)
        assert not result.was_run
        patched.setattr(
            tables, "preorder", lambda nodes, old=tables.preorder: _reversed(old(nodes))
        )
        with pytest.raises(ValueError, match="export differs"):
            thinwood.export(FOREST, tmp_path / f"wrong{ending}")
    assert_agrees(RUNNERS[ending](result.paths[0]), FOREST, NEW)


def test_c_tables_that_are_packed_wrongly_are_caught_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    monkeypatch.setattr(arrays, "n_bits", lambda field: 1)
    with pytest.raises(thinwood.VerificationError, match="packed wrongly"):
        thinwood.export(FOREST, tmp_path / "m.c")
    assert not list(tmp_path.iterdir())


def _reversed(orders):
    return *orders[:2], orders[2][::-1]


def test_a_wrong_export_never_replaces_the_files(tmp_path, monkeypatch):
    program("gcc")
    thinwood.export(BOOSTER, tmp_path / "m.c", X)
    earlier = {file: file.read_text() for file in tmp_path.iterdir()}
    monkeypatch.setattr(syntax, "number", lambda dtype, value: f"{value + 0.1:.2f}f")
    with pytest.raises(ValueError, match="C export differs"):
        thinwood.export(FOREST, tmp_path / "m.c")
    assert {file: file.read_text() for file in tmp_path.iterdir()} == earlier


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.rs", {}, "names no language"),
        ("m.c", {"leaf_bits": 4}, "Pass 8 or 16"),
        ("m.onnx", {"leaf_bits": 8}, "no onnx file smaller"),
        ('a"b.c', {}, "cannot include a header"),
        ("m.py", {"X": NEW.drop(columns="x1")}, "lacks the columns 'x1'"),
    ],
)
def test_mistakes(tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        thinwood.export(FOREST, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_model_without_trees_is_refused(tmp_path):
    with pytest.raises(TypeError, match="DummyClassifier"):
        thinwood.export(DummyClassifier().fit(X, y), tmp_path / "m.c")


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("format", "ending", "limit"), [("c", ".c", 2000), ("python", ".py", 8000)]
)
@pytest.mark.parametrize("call", [thinwood.prune, thinwood.compress])
def test_a_budget_is_that_of_the_format(tmp_path, hasty, call, format, ending, limit):
    forest = ensemble.RandomForestClassifier(30, random_state=0).fit(X, y)
    result = call(forest, X, y, max_bytes=limit, format=format)
    written = thinwood.export(result.model, tmp_path / f"m{ending}")
    assert 0.8 * limit < written.bytes == result.to_dict()["after"]["bytes"] <= limit


@pytest.mark.sampled
@pytest.mark.parametrize("model", [FOREST, BOOSTER], ids=["forest", "booster"])
def test_a_compressed_model_is_scored_after_rounding(tmp_path, hasty, model):
    labels = y if model is FOREST else y == 0
    options = {"max_bytes": 1500, "format": "c", "validation": (NEW, model.predict(NEW))}
    exact, rounded = (
        thinwood.compress(model, X, labels, leaf_bits=n, **options) for n in (None, 8)
    )
    assert rounded.to_dict()["after"]["nodes"] > exact.to_dict()["after"]["nodes"]
    written = thinwood.export(rounded.model, tmp_path / "m.c", NEW, leaf_bits=8)
    assert (written.changed, written.bytes <= 1500) == (0, True)
    assert written.largest_shift < 1e-5
    assert thinwood.export(exact.model, tmp_path / "m.c", NEW, leaf_bits=8).largest_shift > 1e-4


def test_source_code_cannot_be_timed():
    with pytest.raises(ValueError, match="runs elsewhere"):
        thinwood.prune(FOREST, X, y, max_latency="1ms", format="c")


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "mine"), [("m.c", "m.h"), ("m.c", "m.c"), ("m.py", "m.py"), ("m.js", "m.js")]
)
def test_only_source_that_thinwood_wrote_is_replaced(tmp_path, name, mine):
    text = "// calls the file that was written by thinwood 1.0\n"
    thinwood.export(BOOSTER, tmp_path / name, X)
    written = thinwood.export(FOREST, tmp_path / name)
    assert "RandomForest" in written.paths[0].read_text()
    (tmp_path / mine).write_text(text)
    before = [file.read_text() for file in written.paths]
    with pytest.raises(ValueError, match=f"would replace .*{mine}, which thinwood did not write"):
        thinwood.export(BOOSTER, tmp_path / name, X)
    assert [file.read_text() for file in written.paths] == before


@pytest.mark.sampled
@pytest.mark.parametrize("ending", RUNNERS)
def test_a_threshold_decides_the_label(export, ending):
    labels = export(BOOSTER, X, ending, threshold=0.2).predict(NEW).astype(str)
    assert (labels == (BOOSTER.predict_proba(NEW)[:, 1] >= 0.2).astype(str)).all()
    assert (labels != BOOSTER.predict(NEW).astype(str)).any()

    shares = FOREST.predict_proba(NEW)
    wanted = np.where(shares[:, 1] >= 0.75, 1, 2 * (shares[:, 2] > shares[:, 0]))
    labels = export(FOREST, X, ending, threshold=0.75, pos_label=1).predict(NEW).astype(int)
    assert labels.tolist() == wanted.tolist() != FOREST.predict(NEW).tolist()


def test_a_threshold_needs_a_class_and_probabilities(tmp_path):
    words = DecisionTreeClassifier(max_depth=2).fit(X, np.where(y, "ham", "spam"))
    for model, options, message in (
        (words, {"threshold": 0.2}, "needs pos_label"),
        (FOREST, {"threshold": 0.2}, "needs pos_label"),
        (FOREST, {"pos_label": 1}, "Pass both"),
        (ensemble.IsolationForest(n_estimators=2).fit(X), {"threshold": 0.2}, "no probabilities"),
    ):
        with pytest.raises(thinwood.ThinwoodError, match=message):
            thinwood.export(model, tmp_path / "m.py", **options)


def test_an_export_survives_strict_floating_point_settings(tmp_path):
    with np.errstate(all="raise"):
        assert thinwood.export(FOREST, tmp_path / "m.c", X).was_run


@pytest.mark.sampled
@pytest.mark.parametrize("ending", [".c", ".py", ".mjs", ".onnx"])
def test_an_export_states_its_threshold(tmp_path, ending):
    thinwood.export(BOOSTER, path := tmp_path / f"model{ending}", threshold=0.2)
    content = (path.with_suffix(".h") if ending == ".c" else path).read_bytes()
    said = b"the probability of class 1 is at least the threshold, 0.2."
    assert (b'{"column": 1, "value": 0.2, "winner": 1}' if ending == ".onnx" else said) in content


@pytest.mark.parametrize("ending", [".py", ".mjs", ".c", ".onnx"])
def test_rows_that_the_model_refuses_are_named_as_the_cause(tmp_path, ending):
    rows = np.random.default_rng(0).random((40, 3))
    forest = RandomForestClassifier(3, random_state=0).fit(rows, rows[:, 0] > 0.5)
    rows[7, 0] = np.inf
    with pytest.raises(thinwood.InputError, match="infinity"):
        thinwood.export(forest, tmp_path / f"model{ending}", rows)
    assert not list(tmp_path.iterdir())
