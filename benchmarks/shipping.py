"""A whole pipeline on the adult census data: one record at a time, and from a new process."""

import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import common
import thinwood
from thinwood._models.registry import count_nodes

N_TREES, N_RECORDS, REPEATS = 32, 100, 5
IN_SCIKIT_LEARN = (
    "import joblib, pandas; joblib.load('model.joblib').predict(pandas.DataFrame([{}]))"
)
IN_THE_EXPORT = "import model; model.predict([{}])"


def main() -> None:
    table = pd.read_csv(common.parser(__doc__).parse_args().data_dir / "large" / "adult.csv.gz")
    y, numbers = table.pop("target"), list(table.select_dtypes("number"))
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        remainder=make_pipeline(
            SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
        ),
    )
    train, new = table[: common.MOST_TRAINING_ROWS], table[common.MOST_TRAINING_ROWS :]
    model = make_pipeline(steps, RandomForestClassifier(N_TREES, random_state=0))
    model.fit(train, y[: len(train)])
    fast, records = thinwood.compile(model, n_jobs=1), new[:N_RECORDS].to_dict("records")
    frames = [new[at : at + 1].copy() for at in range(N_RECORDS)]

    with TemporaryDirectory() as folder:
        joblib.dump(model, Path(folder, "model.joblib"))
        exported = runpy.run_path(thinwood.export(model, Path(folder, "model.py"), train).paths[0])
        seconds, answers = common.race(
            REPEATS,
            **{
                "scikit-learn, a DataFrame": lambda: [model.predict(frame)[0] for frame in frames],
                "compile, a dict": lambda: [fast.predict(record)[0] for record in records],
                "compile, a DataFrame": lambda: [fast.predict(frame)[0] for frame in frames],
                "the Python export, a dict": lambda: [
                    exported["predict"]([record])[0] for record in records
                ],
            },
        )
        assert len(set(map(tuple, answers.values()))) == 1
        times = pd.DataFrame({"µs": pd.Series(seconds) / N_RECORDS * 1e6}).rename_axis("one record")
        print(
            common.markdown(times.assign(lead=times["µs"].iloc[0] / times["µs"]), 1),
            end="\n\n",
        )

        batch, _ = common.race(
            3, library=partial(model.predict, new), compiled=partial(fast.predict, new)
        )
        print(
            f"On {len(new):,} rows, compile leads by {batch['library'] / batch['compiled']:.1f}.\n"
        )

        # With -B the export is parsed each time, as on a read-only disk.
        record = repr({key: None if value != value else value for key, value in records[0].items()})
        programs = {"scikit-learn": IN_SCIKIT_LEARN, "the Python export": IN_THE_EXPORT}
        starts = {
            side: partial(
                subprocess.run,
                [sys.executable, "-B", "-c", program.format(record)],
                cwd=folder,
                check=True,
            )
            for side, program in programs.items()
        }
        first = pd.DataFrame({"ms": pd.Series(common.race(REPEATS, **starts)[0]) * 1e3})
    first = first.assign(lead=first["ms"].iloc[0] / first["ms"])
    print(common.markdown(first.rename_axis(f"first answer, {count_nodes(model):,} nodes"), 1))


if __name__ == "__main__":
    main()
