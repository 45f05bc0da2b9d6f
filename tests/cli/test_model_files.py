"""Files from other versions and libraries: all that one records is honoured, or it is refused."""

import io
import json
import re
import runpy
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest, RandomForestClassifier

import thinwood
from support import strangers, wrapper_zoo
from support.booster_zoo import cat, lgb, xgb
from thinwood._files.registry import load_model

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)).round(2), columns=list("abc"))
SHOP = rng.integers(4, size=400)
y = X.a + X.b * X.c + 3 * (SHOP % 2)
XGB = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}
LGB = {"n_estimators": 8, "num_leaves": 8, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}


def predicted(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))["prediction"].to_numpy()


def as_older(model, record=None, **attributes):
    """Saved as XGBoost did before it recorded categories, and in 1.x with all its settings."""
    document = json.loads(model.get_booster().save_raw("json"))
    learner = document["learner"]
    del learner["gradient_booster"]["model"]["cats"]
    record = record or {"_estimator_type": "regressor"}
    learner["attributes"] = {"scikit_learn": json.dumps(record), **attributes}
    Path("model.json").write_text(json.dumps(document))


@pytest.mark.sampled
@pytest.mark.parametrize("shops", [[1, 2, 3, 4], ["west", "east", "a,b", "é"]])
def test_categories_that_xgboost_did_not_record(run, shops, tmp_path):
    frame = X.assign(shop=pd.Categorical.from_codes(SHOP, shops))
    model = xgb.XGBRegressor(**XGB, enable_categorical=True).fit(
        X.assign(shop=pd.Categorical(SHOP)), y
    )
    expected = model.predict(X.assign(shop=pd.Categorical(SHOP)))
    as_older(model)
    frame.assign(y=y).to_csv("rows.csv", index=False)
    predict = "predict rows.csv --target y --model"
    for command in (
        f"{predict} model.json",
        "prune rows.csv --target y --size 3 -o small.json --model model.json",
        "export model.json -o model.py",
    ):
        assert re.search("categories of 'shop'.*--categories", run(command).err)
    listed = "--categories shop=" + ",".join(f'"{shop}"' for shop in shops)
    np.testing.assert_allclose(
        predicted(run(f"{predict} model.json {listed}")), expected, rtol=1e-6
    )
    assert "more than the 2 given" in run(f"{predict} model.json --categories shop=1,2").err
    assert "numbers in 'a'" in run(f"{predict} model.json --categories a=1,2").err
    assert (
        run(f"prune rows.csv --target y --size 8 -o all.json --model model.json {listed}").status
        == 0
    )
    np.testing.assert_allclose(predicted(run(f"{predict} all.json")), expected, rtol=1e-6)

    old, plain = (
        load_model(Path("model.json"), print),
        frame.astype({"shop": object}).infer_objects(),
    )
    fast = thinwood.compile(old)
    np.testing.assert_allclose(fast.predict(frame), expected, atol=1e-5)
    path = thinwood.to_onnx(old, tmp_path / "model.onnx", frame)
    np.testing.assert_allclose(strangers.Onnx(path).predict(plain), expected, atol=1e-5)
    for call in (
        lambda: fast.predict(plain),
        lambda: fast.predict(plain.to_dict("records")),
        lambda: thinwood.to_onnx(old, path),
        lambda: thinwood.to_onnx(old, path, plain),
        lambda: thinwood.prune(old, plain, y, size=2),
    ):
        with pytest.raises(ValueError, match="categories of 'shop'"):
            call()


def test_the_best_round_and_labels_of_xgboost_1(run):
    labels = np.where(y > 1, "yes", "no")
    model = xgb.XGBClassifier(**XGB).fit(X, y > 1)
    as_older(model, {"type": "XGBClassifier", "best_iteration": 1, "classes_": ["no", "yes"]})
    X.assign(y=labels).to_csv("rows.csv", index=False)
    expected = np.where(model.predict(X, iteration_range=(0, 2)), "yes", "no")
    assert (expected != np.where(model.predict(X), "yes", "no")).any()
    assert (
        predicted(run("predict rows.csv --target y --model model.json")).tolist()
        == expected.tolist()
    )
    pruned = run("prune rows.csv --target y --model model.json --size 2 -o small.json --json").json
    assert pruned["before"]["members"] == 2
    assert pruned["scores"]["accuracy"]["whole"] == np.mean(expected == labels)
    assert (
        predicted(run("predict rows.csv --target y --model small.json")).tolist()
        == expected.tolist()
    )


def test_the_marker_and_constraints_of_xgboost_1(run):
    marked = X.mask(X.b.abs().to_numpy()[:, None] * [0, 1, 0] > 1, -999)
    model = xgb.XGBRegressor(**XGB, missing=-999, monotone_constraints=(0, 0, 1)).fit(
        marked, y + 5 * (marked.b == -999)
    )
    as_older(
        model, {"_estimator_type": "regressor", "missing": -999, "monotone_constraints": [0, 0, 1]}
    )
    marked.to_csv("rows.csv", index=False)
    np.testing.assert_allclose(
        predicted(run("predict rows.csv --model model.json")), model.predict(marked), rtol=1e-6
    )
    assert run("compress rows.csv --model model.json --max-nodes 60 -o small.json").status == 0
    small = load_model(Path("small.json"), print)
    assert np.corrcoef(small.predict(marked), model.predict(marked))[0, 1] > 0.95
    assert (
        np.diff([small.predict(marked.assign(c=c)) for c in np.linspace(-3, 3, 30)], axis=0).min()
        > -1e-6
    )


def test_monotone_constraints_outlive_pruning_and_compressing(hasty):
    model = xgb.XGBRegressor(n_estimators=30, n_jobs=1, monotone_constraints={"b": 1}).fit(
        X, y + np.sin(4 * X.b) + X.b
    )
    small = thinwood.compress(thinwood.prune(model, X, size=20).model, X, max_nodes=150).model
    along = [small.predict(X.assign(b=b)) for b in np.linspace(-3, 3, 60)]
    assert np.diff(along, axis=0).min() > -1e-6 < np.ptp(along, axis=0).mean() - 1


def test_files_that_cannot_be_loaded_say_what_they_are(run):
    booster = xgb.XGBRegressor(**XGB).fit(X, y).get_booster()
    booster.dump_model("dump.txt")
    booster.dump_model("dump.json", dump_format="json")
    Path("light.json").write_text(
        json.dumps(lgb.LGBMRegressor(**LGB).fit(X, y).booster_.dump_model())
    )
    header = np.float32(0.5).tobytes() + np.array([3, 0, 1, 0, 1, 7], "<u4").tobytes() + bytes(108)
    Path("new.model").write_bytes(b"binf" + header)
    Path("old.model").write_bytes(header)
    X.to_csv("rows.csv", index=False)
    for name in ("dump.txt", "dump.json", "light.json", "new.model", "old.model"):
        what = "old binary format" if name.endswith("model") else "dump"
        assert re.search(
            f"{name} is .*{what}.*save_model", run(f"predict rows.csv --model {name}").err
        )


def as_lightgbm_2(model):
    text = model.booster_.model_to_string().replace("version=v4", "version=v2")
    return text.replace("end of parameters", "[long_forgotten: 1]\n\nend of parameters")


def test_lightgbm_2(run):
    X.to_csv("rows.csv", index=False)
    model = lgb.LGBMRegressor(**LGB).fit(X, y)
    text = as_lightgbm_2(model)
    oldest = re.sub(
        r"(?s)end of trees.*", "\nfeature importances:\na=3\n\npandas_categorical:null\n", text
    )
    for content in (text, oldest, oldest.replace("pandas_categorical:null\n", "")):
        Path("model.txt").write_text(content)
        outcome = run("predict rows.csv --model model.txt")
        assert outcome.out.startswith("prediction\n")
        np.testing.assert_allclose(predicted(outcome), model.predict(X))
        assert (
            run("prune rows.csv --model model.txt --size 3 -o small.txt --json").json["size"] == 3
        )
    forest = lgb.LGBMClassifier(**LGB, boosting_type="rf", subsample=0.7, subsample_freq=1)
    Path("model.txt").write_text(as_lightgbm_2(forest.fit(X, y > 1)))
    assert "a random forest from LightGBM 2" in run("predict rows.csv --model model.txt").err


def test_only_results_reach_standard_output(run):
    X.to_csv("rows.csv", index=False)
    joblib.dump(RandomForestClassifier(5).fit(X, y > 1).set_params(verbose=100), "model.joblib")
    outcome = run("predict rows.csv --model model.joblib")
    assert (len(outcome.out.splitlines()), "Parallel" in outcome.err) == (401, True)
    assert (
        run("prune rows.csv --model model.joblib --size 2 -o small.joblib --force --json").json[
            "size"
        ]
        == 2
    )


@pytest.mark.parametrize("sizes", [[30, 10, 20], ["S", "M", "L"]])
def test_lightgbm_with_ordered_categories_beside_plain_codes(run, sizes, tmp_path):
    size = rng.integers(3, size=400)
    frame = X.assign(size=pd.Categorical.from_codes(size, sizes, ordered=True), zip=SHOP * 3)
    model = lgb.LGBMRegressor(**LGB).fit(frame, y + 2 * size, categorical_feature=["zip"])
    model.booster_.save_model("model.txt")
    frame.to_csv("rows.csv", index=False)
    np.testing.assert_allclose(
        predicted(run("predict rows.csv --model model.txt")), model.predict(frame)
    )
    strangers.assert_agrees(thinwood.compile(model), model, frame)
    strangers.assert_agrees(
        strangers.Onnx(thinwood.to_onnx(model, tmp_path / "m.onnx", frame)), model, frame
    )


def test_lightgbm_does_not_give_numbered_categories_to_a_column_that_fits_worse(run):
    size = pd.Categorical.from_codes(SHOP, [1, 2, 3, 4], ordered=True)
    frame = X.assign(size=size, zip=np.arange(400) % 3)
    model = lgb.LGBMRegressor(**LGB).fit(frame, y + frame.zip, categorical_feature=["zip"])
    model.booster_.save_model("model.txt")
    frame.to_csv("rows.csv", index=False)
    command = "predict rows.csv --model model.txt"
    assert "does not say which columns" in run(command).err
    outcome = run(f"{command} --categories size=1,2,3,4")
    np.testing.assert_allclose(predicted(outcome), model.predict(frame))


def test_catboost_categories_that_are_integers_stay_so_in_an_export(run):
    frame = X.assign(shop=SHOP * 10)
    settings = {"verbose": 0, "allow_writing_files": False, "one_hot_max_size": 4}
    model = cat.CatBoostRegressor(10, 0.3, cat_features=["shop"], **settings).fit(frame, y)
    model.save_model("model.cbm")
    frame.to_csv("rows.csv", index=False)
    assert run("export model.cbm --data rows.csv -o model.py").status == 0
    y_pred = runpy.run_path("model.py")["predict"](frame.to_dict("records"))
    np.testing.assert_allclose(y_pred, model.predict(frame), atol=1e-5)


def test_lightgbm_whose_lists_fit_two_columns_is_told_which(run, tmp_path):
    size, other = rng.integers(3, size=(2, 400))
    frame = X.assign(other=other, size=pd.Categorical.from_codes(size, [3, 1, 2], ordered=True))
    model = lgb.LGBMRegressor(**LGB).fit(frame, y + 2 * size + other)
    model.booster_.save_model("model.txt")
    frame.to_csv("rows.csv", index=False)
    assert "does not say which columns" in run("predict rows.csv --model model.txt").err
    assert (
        "knows the categories 3, 1, 2"
        in run("predict rows.csv --model model.txt --categories size=1,2").err
    )
    outcome = run("predict rows.csv --model model.txt --categories size=3,1,2")
    np.testing.assert_allclose(predicted(outcome), model.predict(frame))
    strangers.assert_agrees(
        strangers.Python(thinwood.export(model, tmp_path / "m.py", frame).paths[0]), model, frame
    )
    strangers.assert_agrees(thinwood.compile(model), model, frame)


def test_several_outputs_are_named(run):
    model = xgb.XGBRegressor(**XGB, objective="reg:quantileerror", quantile_alpha=[0.1, 0.9])
    model.fit(X, y).save_model("model.json")
    X.to_csv("rows.csv", index=False)
    assert "2 outputs a row (targets, quantiles" in run("predict rows.csv --model model.json").err


def logistic(y_true, raw):
    return 1 / (1 + np.exp(-raw)) - y_true, np.full(len(raw), 0.25)


def test_raw_scores_are_not_given_as_probabilities(run):
    X.to_csv("rows.csv", index=False)
    model = lgb.LGBMClassifier(**LGB, objective=logistic).fit(X, y > 1)
    joblib.dump(model, "model.joblib")
    assert "raw scores" in run("predict rows.csv --model model.joblib --probabilities").err
    np.testing.assert_allclose(
        predicted(run("predict rows.csv --model model.joblib")), model.booster_.predict(X)
    )


@pytest.mark.sampled
@pytest.mark.parametrize("ending", ["cbm", "json"])
@pytest.mark.parametrize("target", ["classes", "counts"])
def test_catboost(run, ending, target):
    frame = X.assign(shop=np.array(["NA", "007", "7", "east"])[SHOP])
    settings = {"depth": 3, "verbose": 0, "allow_writing_files": False, "one_hot_max_size": 4}
    model, labels = (
        cat.CatBoostRegressor(10, 0.3, loss_function="Poisson", **settings),
        np.exp(y / 3),
    )
    if target == "classes":
        model, labels = (
            cat.CatBoostClassifier(10, 0.3, **settings),
            np.array(["p", "q", "r"])[np.digitize(y, [0, 3])],
        )
    model.fit(frame, labels, cat_features=["shop"]).save_model(f"model.{ending}", ending)
    frame.assign(y=labels).iloc[:, ::-1].to_csv("rows.csv", index=False)
    y_pred = predicted(run(f"predict rows.csv --model model.{ending}"))
    assert y_pred.tolist() == pytest.approx(model.predict(frame).ravel().tolist())
    for command in ("prune --size 4", "compress --max-nodes 50"):
        figures = run(
            f"{command} rows.csv --target y --model model.{ending} -o small.{ending} --json"
        ).json
        small = type(model)().load_model(f"small.{ending}", ending)
        assert figures["after"]["bytes"] == Path(f"small.{ending}").stat().st_size
        assert (small.tree_count_, figures["rows"]["kind"]) == (
            figures["after"]["members"],
            "training",
        )
    assert (
        "only hashes of the categories of 'shop'" in run(f"export model.{ending} -o model.py").err
    )
    for option in ("--data rows.csv", "--categories shop=NA,007,7,east"):
        assert run(f"export model.{ending} -o model.py {option}").status == 0
        assert strangers.Python("model.py").predict(frame).tolist() == pytest.approx(
            y_pred.tolist()
        )
    assert run(f"prune rows.csv --model model.{ending} --size 3 -o small.mjs").status == 0
    Path(f"cut.{ending}").write_bytes(Path(f"model.{ending}").read_bytes()[:900])
    assert "not a model that loads" in run(f"predict rows.csv --model cut.{ending}").err


def test_what_a_catboost_json_file_records_or_lacks(run):
    frame = X.assign(shop=np.array(["n", "e", "s", "w"])[SHOP])
    model = cat.CatBoostRegressor(
        5, depth=3, verbose=0, allow_writing_files=False, one_hot_max_size=4
    )
    pool = cat.Pool(frame, y, cat_features=["shop"])
    model.fit(pool).save_model("model.json", "json", pool=pool)
    assert run("export model.json -o model.py").status == 0
    np.testing.assert_allclose(strangers.Python("model.py").predict(frame), model.predict(frame))
    document = json.loads(Path("model.json").read_text())
    Path("bare.json").write_text(json.dumps(document | {"model_info": {}}))
    assert "does not record its loss function" in run("export bare.json -o model.py").err
    document["oblivious_trees"][0]["splits"][0]["split_index"] = 10**6
    Path("model.json").write_text(json.dumps(document))
    assert "is damaged" in run("export model.json -o model.py").err


@pytest.mark.sampled
@pytest.mark.parametrize(
    "kind", ["text tuned calibrated", "fixed unfitted", "text catboost", "text logarithm"]
)
@pytest.mark.parametrize("ending", ["joblib", "skops"])
def test_wrappers(run, kind, ending):
    model, (rows, labels) = wrapper_zoo.fitted(kind), wrapper_zoo.rows(kind, wrapper_zoo.NEW)
    joblib.dump(model, "model.joblib")
    rows.assign(y=labels).iloc[:, ::-1].to_csv("rows.csv", index=False)
    command = "prune --size 5" if ending == "skops" else "compress --max-nodes 80"
    figures = run(
        f"{command} rows.csv --target y --model model.joblib -o small.{ending} --json"
    ).json
    small = load_model(Path(f"small.{ending}"), print)
    assert (type(small), figures["measured_on"]) == (type(model), "cross-fitted")
    y_pred = predicted(run(f"predict rows.csv --model small.{ending}"))
    np.testing.assert_allclose(y_pred, small.predict(rows))


def test_an_isolation_forest_and_a_ranker(run):
    joblib.dump(model := IsolationForest(n_estimators=20, contamination=0.1).fit(X), "model.joblib")
    X.assign(y=np.where(y > 4, "odd", "fine")).to_csv("rows.csv", index=False)
    assert run("prune rows.csv --target y --model model.joblib --size 5 -o small.onnx").status == 0
    flagged = np.mean(predicted(run("predict rows.csv --model small.onnx")) == -1)
    assert flagged == pytest.approx(np.mean(model.predict(X) == -1), abs=0.01)  # few trees tie

    query, grades = np.arange(400) // 10, np.digitize(y, [0, 3])
    xgb.XGBRanker(**XGB).fit(X, grades, qid=query).save_model("model.json")
    X.assign(y=grades, query=query).to_csv("rows.csv", index=False)
    figures = run(
        "prune rows.csv --target y --groups query --model model.json --size 3 -o small.json --json"
    ).json
    assert figures["metric"] == "ndcg"
    assert type(load_model(Path("small.json"), print)) is xgb.XGBRanker
