"""What a student keeps of an AutoGluon predictor, beside the models of AutoGluon's own `distill`.

Run it in an environment that has autogluon.tabular with LightGBM, CatBoost and XGBoost, and
thinwood. Predictors are saved in --cache, so an interrupted benchmark resumes.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from autogluon.tabular import TabularPredictor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import common
import thinwood

SETS = "adult", "bank", "electricity", "magic", "phoneme"
SECONDS = 60  # for AutoGluon's fit, and again for its distillation
DISTILLED = "_DSTL"


def fitted(train: pd.DataFrame, folder: Path) -> Any:
    """Return the predictor. It also holds its distilled models, which it does not predict with."""
    if (folder / "finished").exists():
        return TabularPredictor.load(str(folder), verbosity=0)
    predictor = TabularPredictor("target", eval_metric="roc_auc", path=str(folder), verbosity=0)
    best = predictor.fit(train, time_limit=SECONDS, num_cpus=1).model_best
    one_core = {"ag_args_fit": {"num_cpus": 1}}
    predictor.distill(time_limit=SECONDS, hyperparameters={"GBM": one_core, "CAT": one_core})
    predictor.set_model_best(best, save_trainer=True)
    (folder / "finished").touch()
    return predictor


def split(path: Path, seed: int) -> list[pd.DataFrame]:
    table = pd.read_csv(path)
    n_training = min(int(0.7 * len(table)), common.MOST_TRAINING_ROWS)
    return list(train_test_split(table, train_size=n_training, random_state=seed))


def microseconds(predict: Any, repeats: int) -> float:
    return 1e6 * common.race(repeats, call=predict)[0]["call"]


def run(path: Path, seed: int, folder: Path, format: str) -> dict[str, Any]:
    train, test = split(path, seed)
    predictor, y_test, row = fitted(train, folder), test.pop("target"), test[:1]
    start = time.process_time()
    result = thinwood.compress(predictor, train, train["target"], max_bytes="100kB", format=format)
    seconds, student = time.process_time() - start, result.model
    fast = thinwood.compile(student)

    models = predictor.leaderboard().set_index("model")
    rival = models[models.index.str.endswith(DISTILLED)]["score_val"].idxmax()
    predictor.persist([predictor.model_best, rival])
    positive = student.classes_[1]
    auc = partial(roc_auc_score, y_test == positive)
    whole = auc(predictor.predict_proba(test)[positive])

    def kilobytes(model: str) -> float:
        parts = predictor._trainer.get_minimum_model_set(model)
        files = (file for part in parts for file in (folder / "models" / part).rglob("*.*"))
        return sum(file.stat().st_size for file in files) / 1e3

    return {
        "AUC": whole,
        "kB": kilobytes(predictor.model_best),
        "µs": microseconds(partial(predictor.predict_proba, row), 10),
        "student: % of AUC": 100 * auc(fast.predict_proba(test)[:, 1]) / whole,
        "student: kB": result.to_dict()["after"]["bytes"] / 1e3,
        "student: µs": microseconds(partial(fast.predict_proba, row.to_dict("records")[0]), 200),
        "student: seconds to make": seconds,
        "distill: % of AUC": 100 * auc(predictor.predict_proba(test, rival)[positive]) / whole,
        "distill: kB": kilobytes(rival),
        "distill: µs": microseconds(partial(predictor.predict_proba, row, rival), 10),
    }


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--format", default="python", help="in which the student has 100 kB")
    arguments = parser.parse_args()
    common.compile_kernels()
    paths = common.tables(arguments.data_dir, "large")
    runs = pd.DataFrame(
        {"data": name}
        | run(paths[name], seed, arguments.cache / f"{name}-{seed}", arguments.format)
        for seed in range(arguments.splits)
        for name in SETS
    )
    print(common.markdown(runs.groupby("data").mean(), digits=3))


if __name__ == "__main__":
    main()
