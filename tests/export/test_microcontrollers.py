"""C for small processors: integers, branches, one header, and the flash that is promised."""

import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import thinwood
from support import chips, strangers
from thinwood._export import fixed_point, grids, knots
from thinwood._export.c import C, processors
from thinwood._export.exporting import prepare

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
WHOLE = RNG.normal(0, 25, (700, 4)).round().clip(-127, 127).astype(np.float32)
SCORE = (WHOLE[:, 0] + WHOLE[:, 1] * WHOLE[:, 2] / 25 + RNG.normal(size=700) * 8) / 25
X, NEW, score = WHOLE[:400], WHOLE[400:], SCORE[:400].astype(float)
two, three = (score > 0).astype(int), np.digitize(score, [-0.6, 0.6])
GAPS = np.where(RNG.random(WHOLE.shape) < 0.1, np.nan, WHOLE)


def forest(kind=ensemble.RandomForestClassifier):
    return kind(5, max_depth=4, random_state=0)


def network(kind, **options):
    return make_pipeline(
        StandardScaler(), kind(hidden_layer_sizes=(7, 5), random_state=0, **options)
    )


def transformed(**options):
    return TransformedTargetRegressor(forest(ensemble.RandomForestRegressor), **options)


MODELS = {
    "two shares": lambda: forest().fit(X, two),
    "three shares": lambda: forest().fit(X, three),
    "logistic": lambda: ensemble.HistGradientBoostingClassifier(max_iter=6).fit(GAPS[:400], two),
    "softmax": lambda: ensemble.GradientBoostingClassifier(n_estimators=4).fit(X, three),
    "values": lambda: forest(ensemble.RandomForestRegressor).fit(X, score),
    "expm1": lambda: transformed(func=np.log1p, inverse_func=np.expm1).fit(X, np.exp(score / 3)),
    "log1p": lambda: transformed(func=np.expm1, inverse_func=np.log1p).fit(X, np.abs(score) / 3),
    "erf": lambda: transformed(
        transformer=QuantileTransformer(n_quantiles=20, output_distribution="normal")
    ).fit(X, score),
    "calibrated": lambda: CalibratedClassifierCV(forest(), ensemble=False).fit(X, two),
    "outliers": lambda: ensemble.IsolationForest(n_estimators=4, max_samples=32).fit(X),
    "linear": lambda: LogisticRegression().fit(X, two),
    "relu": lambda: network(MLPClassifier).fit(X, three),
    "tanh": lambda: network(MLPRegressor, activation="tanh").fit(X, score),
}
fitted = cache(lambda name: MODELS[name]())


def outputs(model, rows):
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m))
    return getattr(model, method)(rows).reshape(len(rows), -1)


def assert_close(served, model, rows, share=0.004):
    expected = outputs(model, rows)
    np.testing.assert_allclose(served, expected, rtol=0, atol=share * max(np.ptp(expected), 1))


@pytest.mark.sampled
@pytest.mark.parametrize(("input_type", "layout"), [("int16", "tables"), ("int8", "branches")])
@pytest.mark.parametrize("name", MODELS)
def test_whole_numbers_are_passed_as_they_are(tmp_path, name, input_type, layout):
    model, rows = fitted(name), GAPS[400:] if name == "logistic" else NEW
    result = thinwood.export(model, tmp_path / "m.c", X, input_type=input_type, layout=layout)
    assert (result.scales, result.offsets, result.rounded_columns) == ([1] * 4, [0] * 4, [])
    served = strangers.C(result.paths[0]).run(rows)
    assert_close(served[:, :-1], model, rows)
    language = C(input_type=input_type)
    twin = language.fixed_point(prepare(language, model, X).shipped)
    y_pred, positions = twin.answers(twin.grids.cells(rows))
    np.testing.assert_array_equal(served[:, :-1], y_pred)
    if hasattr(model, "classes_"):
        np.testing.assert_array_equal(served[:, -1], positions)
        assert np.mean(positions == model.predict(rows)) > 0.99


@pytest.mark.sampled
@pytest.mark.parametrize("cpu", chips.COMPILERS)
@pytest.mark.parametrize(
    ("input_type", "layout"), [("int16", "tables"), ("int8", "branches"), (None, "tables")]
)
@pytest.mark.parametrize("name", ["three shares", "logistic", "softmax", "relu"])
def test_a_processor_gives_the_answers_within_the_memory_that_is_reported(
    tmp_path, monkeypatch, name, input_type, layout, cpu
):
    model, options = fitted(name), {"cpu": cpu, "input_type": input_type, "layout": layout}
    result = thinwood.export(model, tmp_path / "model.c", X, **options)
    run = chips.run_export(result, cpu, NEW[:30])
    assert_close(run.outputs, model, NEW[:30], 0.004 if input_type else 1e-5)
    np.testing.assert_array_equal(run.labels, model.predict(NEW[:30]))
    flash, ram, _ = chips.flash(tmp_path, cpu, chips.sources_for(result))
    assert result.was_linked
    assert 0.9 * result.bytes - 64 < flash <= result.bytes
    assert ram <= result.ram + 3
    assert run.stack <= result.stack
    assert f"{result.bytes:,} bytes of flash" in str(result)

    monkeypatch.setattr(processors, "measured", lambda *_: None)
    allowed = thinwood.export(model, tmp_path / "other.c", X, **options)
    assert flash <= allowed.bytes < 4 * flash
    assert (allowed.ram + 3, allowed.stack) >= (ram, run.stack)
    assert "By allowances" in str(allowed)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_allowance_holds_against_the_compilers(name):
    for cpu, processor in processors.PROCESSORS.items():
        if not shutil.which(f"{processor.tools}gcc"):
            pytest.skip(f"there is no compiler for {cpu}")
        for input_type, rows in ("int16", X), (None, X), (None, X + 1e-9 * np.pi):
            for layout in ("tables", "branches"):
                language = C(cpu=cpu, input_type=input_type, layout=layout)
                program = prepare(language, fitted(name), rows).shipped
                if cpu == "avr" and not input_type and program.dtype is np.float64:
                    continue
                walker = language._walker(program)
                source = language._texts(program, walker, False)[1]
                allowed = processors.allowed(processor, walker.tables, walker.code, source, 0)
                assert language.size(program) <= allowed.flash, (cpu, input_type, layout)


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["expm1", "log1p", "erf"])
def test_avr_needs_only_the_functions_that_it_has(tmp_path, name):
    result = thinwood.export(fitted(name), tmp_path / "model.c", X)
    assert_close(chips.run_export(result, "avr", NEW[:30]).outputs, fitted(name), NEW[:30], 2e-5)


@pytest.mark.sampled
@pytest.mark.parametrize("layout", ["tables", "branches"])
@pytest.mark.parametrize("name", ["softmax", "calibrated", "relu"])
def test_integers_call_no_library(tmp_path, name, layout):
    result = thinwood.export(
        fitted(name), tmp_path / "model.c", X, input_type="int16", layout=layout
    )
    chips.flash(tmp_path, "cortex-m0", chips.sources_for(result), "-nostdlib")
    assert "float" not in result.paths[0].read_text().replace("pgm_read_float", "")


def test_an_uno_runs_a_model_of_24_kb(tmp_path):
    model = ensemble.ExtraTreesRegressor(11, random_state=0).fit(X, score)
    result = thinwood.export(model, tmp_path / "model.h", X, cpu="avr", input_type="int16")
    assert (result.bytes > 24_000, result.ram) == (True, 0)
    assert_close(chips.run_export(result, "avr", NEW[:20]).outputs, model, NEW[:20])


@pytest.mark.slow
def test_headers_can_be_included_beside_each_other_and_twice(tmp_path):
    thinwood.export(fitted("softmax"), tmp_path / "a.h", X, input_type="int16")
    thinwood.export(fitted("logistic"), tmp_path / "b.h", X, input_type="int16")
    thinwood.export(fitted("relu"), tmp_path / "c.h", X)
    result = thinwood.export(fitted("two shares"), tmp_path / "d.h", X)
    assert result.paths == [tmp_path / "d.h"]
    includes = "".join(f'#include "{name}.h"\n' for name in "abcda")
    (tmp_path / "other.cpp").write_text(includes)
    (tmp_path / "sketch.cpp").write_text(
        f"{includes}int values, splits, MISSING; int16_t whole[4]; float row[4];\n"
        "int main() { return a_label(whole) + b_label(whole) + c_label(row) + d_label(row); }\n"
    )
    files = "sketch.cpp", "other.cpp", "-o", "sketch.elf"
    chips.call(tmp_path, "g++", *chips.STRICT, *files)
    chips.call(
        tmp_path, "avr-g++", "-mmcu=atmega328p", "-std=gnu++11", "-Os", *chips.STRICT, *files
    )


@pytest.mark.slow
def test_the_faster_layout_is_taken_where_it_fits(tmp_path):
    def export(**options):
        options |= {"cpu": "cortex-m0", "input_type": "int16"}
        result = thinwood.export(fitted("logistic"), tmp_path / "model.c", X, **options)
        return result, chips.run_export(result, "cortex-m0", NEW[:50])

    (tables, slow), (branches, fast) = export(), export(max_bytes="100kB")
    assert (tables.layout, branches.layout) == ("tables", "branches")
    assert tables.bytes < branches.bytes
    assert 2 * fast.instructions < slow.instructions
    np.testing.assert_array_equal(fast.outputs, slow.outputs)
    assert export(max_bytes=branches.bytes - 1)[0].layout == "tables"
    assert export(max_bytes="100kB", layout="tables")[0].layout == "tables"
    with pytest.raises(ValueError, match=f"needs {tables.bytes:,} bytes"):
        export(max_bytes=tables.bytes - 1)


def test_instructions_are_counted_truly(tmp_path):
    counts = []
    for n_more in (0, 1000):
        (tmp_path / "idle.c").write_text(
            f'int label_of(void *row) {{ __asm__(".rept {n_more}\\nnop\\n.endr"); return 0; }}\n'
            "void outputs_of(const void *row, void *out) {}\n"
        )
        counts.append(chips.run(tmp_path, "cortex-m0", ["idle.c"], X[:20]).instructions)
    assert counts[1] - counts[0] == pytest.approx(1000, abs=2)


@pytest.mark.parametrize("name", ["logistic", "softmax"])
def test_a_threshold_holds_in_integers(tmp_path, name):
    options = {"input_type": "int16", "threshold": 0.27, "pos_label": 1}
    served = strangers.C(thinwood.export(fitted(name), tmp_path / "m.c", X, **options).paths[0])
    shares = fitted(name).predict_proba(NEW)
    is_clear = np.abs(shares[:, 1] - 0.27) > 0.002
    np.testing.assert_array_equal(
        (served.run(NEW)[:, -1] == 1)[is_clear], shares[is_clear, 1] >= 0.27
    )
    assert np.sum((shares[:, 1] >= 0.27) & (shares.argmax(axis=1) != 1)) > 5


def test_what_rounding_changes_is_reported(tmp_path):
    rows = pd.DataFrame({"count": X[:, 0], "cents": X[:, 1] / 100, "any": np.exp(score)})
    model = ensemble.RandomForestClassifier(5, random_state=0).fit(rows, RNG.integers(2, size=400))
    result = thinwood.export(model, tmp_path / "m.c", rows, input_type="int8")
    assert (result.scales[:2], result.rounded_columns) == ([1, 100], ["any"])
    changed = np.mean(strangers.C(result.paths[0]).run(rows)[:, -1] != model.predict(rows))
    assert result.changed == changed > 0
    assert f"Rounding the columns 'any', and the leaves to 16 bits, changed {changed:.2%}" in str(
        result
    )


@pytest.mark.parametrize("layout", ["tables", "branches"])
def test_categories_gaps_and_refusals(tmp_path, layout):
    rows = pd.DataFrame(
        {"town": RNG.choice(list("abcdefgh"), 400), "month": RNG.integers(1, 13, 400)}
    )
    rows["level"], y = GAPS[:400, 0], rows.town.isin(["a", "c"]) ^ (rows.month == 5) ^ (X[:, 0] > 9)
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["town", "month"]), remainder="passthrough"
    )
    model = make_pipeline(columns, DecisionTreeClassifier(max_depth=4, random_state=0)).fit(rows, y)
    result = thinwood.export(model, tmp_path / "m.c", rows, input_type="int8", layout=layout)
    served = strangers.C(result.paths[0])
    assert_close(served.predict_proba(rows), model, rows)
    for odd in (rows[:1].assign(month=13), rows[:1].assign(town="new")):
        assert served.run(odd)[0, -1] == -1


def test_a_network_refuses_a_row_that_would_overflow(tmp_path):
    far = np.array([0, 20_000, 0, 0])  # a large mean must not use up the bits
    model = LinearRegression().fit(X + far, score)
    served = strangers.C(
        thinwood.export(model, tmp_path / "m.c", X + far, input_type="int16").paths[0]
    )
    assert_close(served.run(2 * NEW + far)[:, :1], model, 2 * NEW + far, 0.0005)
    assert np.isnan(served.predict(np.array([[30_000.0, 20_000, 0, 0]]))).all()


@pytest.mark.parametrize("y", [two, three])
def test_scores_that_are_no_probabilities(tmp_path, y):
    model = RidgeClassifier().fit(X, y)
    served = strangers.C(thinwood.export(model, tmp_path / "m.c", X, input_type="int16").paths[0])
    assert_close(served.run(NEW)[:, -1 - len(outputs(model, NEW).T) : -1], model, NEW)


@pytest.mark.parametrize("has_compiler", [True, False])
def test_wrong_integers_are_caught(tmp_path, monkeypatch, has_compiler):
    def off_by_one(*arguments, right=fixed_point._tests):
        return (tests := right(*arguments))._replace(bound=tests.bound + 1)

    monkeypatch.setattr(fixed_point, "_tests", off_by_one)
    if not has_compiler:
        monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(thinwood.VerificationError, match="C export differs"):
        thinwood.export(fitted("softmax"), tmp_path / "m.c", X, input_type="int16")
    assert not list(tmp_path.iterdir())


def test_grids():
    def grid(values, thresholds, dtype=np.int16):
        found = grids.Grids.of([grids.Needs(np.array(values, float), np.array(thresholds))], dtype)
        return found.scale[0], found.offset[0], found.is_exact[0]

    assert grid(range(40_000, 90_000), [40_000.5, 89_998.5]) == (1, -64_999, True)
    assert grid([*range(100), 65_535, -32_768], [3.5, 90.5]) == (1, 0, True)
    assert grid(range(256), [0.5, 253.5], np.int8) == (1, -127, True)
    assert grid([0, 0], [0.5, 7.0]) == (1, 0, True)
    assert grid([0, 0], [0.123456789, 0.43])[0] > 1e5  # so these rows say nothing of the others
    values = np.append(RNG.normal(size=5000), 1e9)
    assert grid(values, [*np.linspace(-2, 2, 30), 1e8])[0] > 1e4


@pytest.mark.slow
def test_branches_that_cannot_be_linked_give_way_to_tables(tmp_path):
    model = ensemble.ExtraTreesRegressor(10, random_state=0).fit(X, score)
    options = {"cpu": "avr", "input_type": "int16", "leaf_bits": 8, "max_bytes": 32_000}
    assert thinwood.export(model, tmp_path / "m.c", X, **options).layout == "tables"


def test_a_network_takes_a_column_that_is_mostly_missing(tmp_path):
    rows = np.where(RNG.random(X.shape) < 0.6, np.nan, X // 30)
    model = make_pipeline(SimpleImputer(), network(MLPClassifier)).fit(rows, two)
    assert thinwood.export(model, tmp_path / "m.c", rows, input_type="int16").largest_shift < 0.004


def test_a_line_keeps_to_a_function_with_a_step():
    def function(x):
        return 1000 * np.sqrt(x) + 50_000 * (x > 70_001)

    x, line = np.arange(100_000), knots.knots_of(function, 0, 99_999, lambda y: 30 + 0 * y)
    assert len(line) < 80
    assert np.abs(knots.interpolated(line, x) - function(x)).max() < 33


def test_a_network_that_integers_would_ruin_is_refused(tmp_path):
    """The fill value is so far from the column's numbers that those would all be rounded alike."""
    model = make_pipeline(SimpleImputer(strategy="constant"), LinearRegression()).fit(
        X + np.float64(1e7), score
    )
    with pytest.raises(thinwood.VerificationError, match="Leave input_type out"):
        thinwood.export(model, tmp_path / "m.c", X + np.float64(1e7), input_type="int16")


def test_decimals_in_float32_lie_on_their_thresholds(tmp_path):
    rows = (X / 10).astype(np.float32)
    model = ensemble.HistGradientBoostingRegressor(max_iter=5, max_bins=16).fit(rows, score)
    result = thinwood.export(model, tmp_path / "m.c", rows, input_type="int16")
    assert_close(strangers.C(result.paths[0]).run(rows)[:, :1], model, rows, 1e-4)


VOTE = ensemble.VotingClassifier([("a", forest()), ("b", LogisticRegression())], voting="soft")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.c", {"cpu": "m0"}, "cortex-m0"),
        ("m.c", {"input_type": "int32"}, "int16"),
        ("m.c", {"layout": "fast"}, "branches"),
        ("m.py", {"cpu": "avr"}, "has no cpu"),
        ("m.py", {"max_bytes": 100}, "needs [\\d,]+ bytes"),
        ("m.c", {"cpu": "avr", "max_bytes": "64kB"}, "at most 32,000 bytes"),
        ("m.c", {"input_type": "int8", "X": None}, "needs real rows"),
        ("m.c", {"input_type": "int8", "X": sparse.csr_matrix(X)}, "dense rows"),
        ("m.c", {"input_type": "int8", "model": VOTE.fit(X, two)}, "several models.*compress"),
        (
            "m.c",
            {"cpu": "avr", "model": ensemble.ExtraTreesRegressor(30).fit(X, score)},
            "has at most",
        ),
        ("m.c", {"cpu": "avr", "model": LinearRegression().fit(X, 1e9 + score)}, "needs doubles"),
    ],
)
def test_mistakes(tmp_path, name, options, message):
    with pytest.raises(thinwood.ThinwoodError, match=message):
        thinwood.export(**{"model": fitted("values"), "path": tmp_path / name, "X": X, **options})
    assert not list(tmp_path.iterdir())


def test_without_a_processor_it_says_what_the_bytes_leave_out(tmp_path):
    assert "leave out the C library" in str(thinwood.export(fitted("values"), tmp_path / "m.c", X))
