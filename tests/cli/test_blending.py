"""`select` on a file for each member, and the faults of saved predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import thinwood

rng = np.random.default_rng(0)
N = 300
IDS = pd.Series([f"{at:04}" for at in range(N)], name="id")
SIGNAL = rng.normal(size=N)
y = SIGNAL + rng.normal(size=N) / 4
VALUES = pd.DataFrame({name: SIGNAL + rng.normal(size=N) / 2 for name in ("a", "b", "c")})
LABELS = (y > 0).astype(int)
BLEND = "select oof --truth train.csv --target y --id id --method linear"


def shuffled(table, seed):
    return table.sample(frac=1, random_state=seed)


@pytest.fixture
def files(run):
    pd.DataFrame({"id": IDS, "feature": SIGNAL, "y": y}).to_csv("train.csv", index=False)
    for folder in ("oof", "test"):
        Path(folder).mkdir()
        for seed, (name, values) in enumerate(VALUES.items()):
            table = shuffled(pd.DataFrame({"id": IDS, "y": values}), seed)
            table.to_csv(f"{folder}/{name}.csv", index=False)


def test_files_are_joined_on_their_ids_and_the_submission_keeps_them(run, files):
    figures = run(f"{BLEND} --apply test -o out.csv --json").json
    expected = thinwood.select(VALUES, y, method="linear")
    assert figures["names"] == ["a", "b", "c"]
    assert figures["weights"] == pytest.approx(expected.weights)
    written = pd.read_csv("out.csv", dtype={"id": str})
    assert list(written) == ["id", "y"]
    assert written.set_index("id").y[IDS].to_numpy() == pytest.approx(expected.combine(VALUES))


@pytest.mark.slow
def test_an_array_goes_in_the_order_of_the_truth(run, files):
    expected = run(f"{BLEND} --json").json["weights"]
    for folder in ("oof", "test"):
        Path(folder, "c.csv").unlink()
        np.save(f"{folder}/c.npy", VALUES.c)
    assert run(f"{BLEND} --json").json["weights"] == pytest.approx(expected)
    assert "c.npy has no ids" in run(f"{BLEND} --apply test -o out.csv").err
    assert run(f"{BLEND} --apply test --ids train.csv -o out.csv").status == 0
    assert np.corrcoef(pd.read_csv("out.csv").y, y)[0, 1] > 0.9


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("rows", "message"), [(range(1, N), "lacks the ids"), ([0, *range(N)], "repeats the ids")]
)
@pytest.mark.parametrize("path", ["oof/b.csv", "test/b.csv", "train.csv"])
def test_a_missing_or_repeated_id_names_the_file(run, files, path, rows, message):
    pd.read_csv(path, dtype=str).iloc[list(rows)].to_csv(path, index=False)
    assert f"{path} {message}" in run(f"{BLEND} --apply test -o out.csv").err
    assert not Path("out.csv").exists()


def test_classes_are_found_by_their_headings(run):
    classes = np.array(["low", "mid", "high"])
    truth = pd.DataFrame({"id": IDS, "y": classes[np.digitize(y, [-0.5, 0.5])]})
    truth.to_csv("train.csv", index=False)
    Path("oof").mkdir()
    for seed, (name, values) in enumerate(VALUES.items()):
        near = np.exp(-((values.to_numpy()[:, None] - [-1, 0, 1]) ** 2))
        table = pd.DataFrame(near / near.sum(1, keepdims=True), IDS, [f"p_{c}" for c in classes])
        shuffled(shuffled(table, seed).T, seed).T.to_csv(f"oof/{name}.csv")
    assert run(f"{BLEND} --apply oof -o out.csv").status == 0
    written = pd.read_csv("out.csv", dtype=str).merge(truth, on="id")
    assert (written.y_x == written.y_y).mean() > 0.7


def test_one_member_is_applied_from_its_own_file(run, files):
    assert run(f"{BLEND.replace('oof', 'oof/b.csv')} --apply test -o out.csv").status == 0
    written = pd.read_csv("out.csv", dtype={"id": str}).set_index("id").y[IDS]
    assert np.corrcoef(written, VALUES.b)[0, 1] == pytest.approx(1)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda values: values / 5, "has another scale"),
        (lambda values: values[::-1], "may be in another order"),
    ],
)
def test_a_new_file_that_is_unlike_the_others_is_named(run, files, spoil, message):
    for path in Path("test").iterdir():
        path.rename(f"test/test_{path.name}")
    assert "Caution" not in run(f"{BLEND} --apply test -o out.csv").err
    pd.DataFrame({"id": IDS, "y": spoil(VALUES.b.to_numpy())}).to_csv(
        "test/test_b.csv", index=False
    )
    assert f"test_b.csv {message}" in run(f"{BLEND} --apply test -o out.csv").err


@pytest.mark.parametrize("name", ["pred", 0])
def test_a_column_as_pandas_saves_it(run, name):
    pd.DataFrame({"y": y}).to_csv("train.csv")
    Path("oof").mkdir()
    for member, values in VALUES.items():
        values.rename(name).to_csv(f"oof/{member}.csv")
    weights = run(f"{BLEND.replace('--id id', '')} --json").json["weights"]
    assert weights == pytest.approx(thinwood.select(VALUES, y, method="linear").weights)


def test_files_in_other_orders_are_refused_without_an_id(run, files):
    pd.DataFrame({"y": y}).to_csv("train.csv", index=False)
    assert "differs from that of" in run(BLEND.replace("--id id", "")).err


@pytest.mark.sampled
@pytest.mark.parametrize("form", ["probabilities", "logits", "wide", "lone"])
def test_two_columns_for_two_classes(run, form):
    pd.DataFrame({"id": IDS, "y": np.where(LABELS, "fraud", "ok")}).to_csv("train.csv", index=False)
    Path("oof").mkdir()
    shared, tables = 9 * rng.normal(size=N), {}
    for name, values in VALUES.items():
        columns = (shared + values, shared) if form == "logits" else (expit(values), expit(-values))
        tables[name] = pd.DataFrame(dict(zip(["fraud", "ok"], columns, strict=True))).set_index(IDS)
    if form == "lone":
        tables = {name: table[["fraud"]].add_prefix("prob_") for name, table in tables.items()}
    if form == "wide":
        tables = {
            "all": pd.concat([table.add_prefix(f"{n}:") for n, table in tables.items()], axis=1)
        }
    for name, table in tables.items():
        table.to_csv(f"oof/{name}.csv")
    outcome = run(f"{BLEND} --metric roc_auc --pos-label fraud --apply oof -o out.csv --json")
    assert outcome.json["before"]["members"] == 3
    assert "the probability of 'fraud'" in outcome.err
    assert np.mean((pd.read_csv("out.csv").y > 0.5) == LABELS) > 0.8


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("classes", "oof", "test"),
    [
        (("fraud", "ok"), "prob_fraud", "pred"),
        (("fraud", "ok"), "prob_fraud", "prob_ok"),
        (("fraud", "ok"), "pred", "prob_ok"),
        (("not_sold", "sold"), "p_not_sold", "p_sold"),
        (("fraud", "ok"), "pred", "prob_fraud"),
    ],
)
def test_a_members_two_files_may_be_headed_differently(run, classes, oof, test):
    pd.DataFrame({"id": IDS, "y": np.take(classes, LABELS)}).to_csv("train.csv", index=False)
    is_first = oof.endswith(classes[0])
    signs = {"oof": -1 if is_first else 1, "test": -1 if is_first and test == "pred" else 1}
    for folder, heading in (("oof", oof), ("test", test)):
        Path(folder).mkdir()
        for name, values in VALUES.items():
            table = pd.DataFrame({"id": IDS, heading: expit(signs[folder] * values)})
            table.to_csv(f"{folder}/{name}.csv", index=False)
    outcome = run(f"{BLEND.replace('linear', 'unp')} --size 3 --apply test -o out.csv")
    if test == "prob_fraud":  # so the weights may have been fitted to the other class
        assert "Name the class in both headings" in outcome.err
    else:
        assert pd.read_csv("out.csv").y.to_numpy() == pytest.approx(expit(VALUES).mean(axis=1))


@pytest.mark.parametrize("label", ["fraud", "ok"])
def test_one_table_is_applied_for_the_class_that_matters(run, label):
    expit(VALUES).assign(y=np.where(LABELS, "ok", "fraud")).to_csv("all.csv", index=False)
    command = "select all.csv --target y --method unp --size 3 --apply all.csv -o out.csv"
    assert f"the probability of {label!r}" in run(f"{command} --pos-label {label}").err
    expected = expit(VALUES if label == "ok" else -VALUES).mean(axis=1)
    assert pd.read_csv("out.csv").prediction.to_numpy() == pytest.approx(expected)


def test_a_probability_beside_a_label_is_not_taken_for_two_classes(run):
    pd.DataFrame({"id": IDS, "y": LABELS}).to_csv("train.csv", index=False)
    Path("oof").mkdir()
    for name, values in VALUES.items():
        table = pd.DataFrame({"id": IDS, "prob": expit(values), "label": (values > 0).astype(int)})
        table.to_csv(f"oof/{name}.csv", index=False)
    assert "not one for each of the classes" in run(BLEND).err
    assert run(f"{BLEND} --ignore label").status == 0


def test_a_fold_column_sets_the_folds(run):
    folds = np.arange(N) % 3
    expected = thinwood.select(VALUES, y, size=2, cv=folds).to_dict()["scores"]
    assert expected != thinwood.select(VALUES, y, size=2).to_dict()["scores"]
    result = thinwood.select(VALUES.assign(fold=folds)[["fold", *"abc"]], y, size=2)
    assert (result.to_dict()["scores"], "'fold' is no member" in str(result)) == (expected, True)
    for name, option in (("fold", ""), ("part", "--fold part")):
        VALUES.assign(**{name: folds}, y=y).to_csv("table.csv", index=False)
        scores = run(f"select table.csv --target y --size 2 {option} --json").json["scores"]
        assert scores["rmse"] == pytest.approx(expected["rmse"])


def test_a_metric_of_the_users_own(run, files):
    Path("costs.py").write_text("def worst(y_true, y_pred): return abs(y_true - y_pred).max()")
    figures = run(f"{BLEND} --metric costs:worst --json").json
    assert (figures["metric"], figures["scores"]["worst"]["higher_is_better"]) == ("worst", False)
    assert "Cannot load the metric" in run(f"{BLEND} --metric costs:best").err


def test_a_column_that_predicts_nothing_is_named():
    assert "'age' predict the target no better" in str(
        thinwood.select(VALUES.assign(age=rng.normal(40, 9, N)), y)
    )
    assert "Caution" not in str(thinwood.select(VALUES, y))


def test_indexes_that_disagree_are_refused():
    with pytest.raises(ValueError, match="indexes of predictions and y differ"):
        thinwood.select(shuffled(VALUES.set_index(IDS), 0), pd.Series(y, IDS))
    by_position = thinwood.select(VALUES, pd.Series(y, rng.permutation(N)), size=1)
    assert by_position.members == thinwood.select(VALUES, y, size=1).members


@pytest.mark.parametrize("method", ["auto", "greedy", "linear"])
def test_ranking_metrics_take_any_scores(method):
    from sklearn.metrics import roc_auc_score

    logits = 10 * VALUES + 3
    result = thinwood.select(logits, LABELS, metric="roc_auc", method=method, size=2)
    whole = result.to_dict()["scores"]["roc_auc"]["whole"]
    assert whole == pytest.approx(roc_auc_score(LABELS, logits.mean(axis=1)))
    assert roc_auc_score(LABELS, result.combine(logits)) > whole - 0.03


def test_the_verdict_names_the_average_and_the_best_member():
    verdict = thinwood.select(VALUES.assign(a=SIGNAL), y, size=2).to_dict()["verdict"]
    assert "against the plain average" in verdict
    assert "does not beat the best member" in verdict


def test_sound_labels_of_a_rare_class_are_not_doubted():
    signal = rng.normal(size=2000)
    labels = rng.random(2000) < expit(2 * signal - 4.4)
    shares = expit(2 * (signal[:, None] + rng.normal(size=(2000, 4)) / 2) - 4.4)
    assert "Caution" not in str(thinwood.select(shares, labels, metric="roc_auc"))


@pytest.mark.slow
def test_very_many_members_need_no_table_of_pairs():
    values = SIGNAL[:100, None] + rng.normal(size=(100, 20_000))
    assert len(thinwood.select(values, y[:100], size=5).members) == 5
    with pytest.raises(ValueError, match="20,000 members"):
        thinwood.select(values, y[:100], method="linear")
