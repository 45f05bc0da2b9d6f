"""Everything that a user's program may name. `python tests/surface.py` stores it again."""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import tempfile
from pathlib import Path

import joblib
import pandas as pd
import typer
from sklearn.ensemble import RandomForestClassifier

import thinwood
from support import make_rows
from thinwood._cli import app, main

STORED = Path(__file__).parent / "released" / "surface.txt"


def python_names():
    for module in (thinwood, thinwood.methods, thinwood.analysis, thinwood.learners):
        for name in module.__all__:
            yield from _of_object(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"method {name}" for name in thinwood.methods.names())


def _of_object(path, value):
    yield path
    if inspect.isclass(value) and issubclass(value, Exception):
        return
    # Results, pools and compiled models are made by thinwood alone.
    if callable(value) and not path.endswith(("Result", "CompiledModel", "Pool")):
        for at, (name, one) in enumerate(inspect.signature(value).parameters.items()):
            if name.startswith("_"):
                continue
            yield f"{path}({name})"
            if one.kind is one.POSITIONAL_OR_KEYWORD:
                yield f"{path}({name}) at {at}"
            if isinstance(one.default, str | int | float | None):
                yield f"{path}({name}={one.default!r})"
    if inspect.isclass(value):
        bases = [base for base in value.__mro__ if base.__module__.startswith("thinwood")]
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        names = {
            *(name for base in bases for name in vars(base)),
            *(field.name for field in fields),
        }
        for name in (name for name in names if not name.startswith(("_", "set_"))):
            member = getattr(value, name, None)
            yield from _of_object(f"{path}.{name}", member if inspect.isfunction(member) else None)


def flags(command=None, path="thinwood"):
    command = command or typer.main.get_command(app)
    for parameter in command.params:
        names = [*parameter.opts, *parameter.secondary_opts]
        yield from (f"{path} {name}" for name in names if name.startswith("-"))
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{path} {name}")


def result_names():
    X, y, *_ = make_rows(n_rows=120)
    forest = RandomForestClassifier(8, max_depth=3, random_state=0).fit(X, y)
    votes = pd.DataFrame({f"m{at}": tree.predict(X) for at, tree in enumerate(forest)})
    results = {
        "prune": thinwood.prune(forest, X, y, size=3),
        "compress": thinwood.compress(forest, X, y, max_nodes=15),
        "select": thinwood.select(votes, y, size=3),
    }
    compiled = thinwood.compile(forest, confidence=0.9)
    for name, made in {**results, "compile": compiled, "polling": compiled.polling(X)}.items():
        yield from (f"{name}().{one}" for one in dir(made) if not one.startswith("_"))
    for name, result in results.items():
        yield from _keys(f"{name}().to_dict()", result.to_dict())
        yield from (f"{name}().curve {column}" for column in result.curve)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("rows.csv", index=False)
        votes.assign(y=y).to_csv("votes.csv", index=False)
        joblib.dump(forest, "forest.joblib")
        for command in (
            "inspect rows.csv --target y",
            "prune rows.csv --target y --model forest.joblib --size 3 -o a.joblib",
            "compress rows.csv --target y --model forest.joblib --max-nodes 15 -o b.joblib",
            "select votes.csv --target y --size 3",
            "predict rows.csv --target y --model forest.joblib --confidence 0.9 -o c.csv",
            "compare rows.csv --target y --pool-size 4 --methods epic --sizes 2 --repeats 1 "
            "--jobs 1 --out runs",
        ):
            with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
                main([*command.split(), "--json"])
            yield from _keys(f"thinwood {command.split()[0]} --json", json.loads(out.getvalue()))


def _keys(path, value):
    if isinstance(value, list) and value:
        yield from _keys(f"{path}[]", value[0])
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{key}"
        yield from _keys(f"{path}.{key}", inner)


def everything():
    return {*python_names(), *flags(), *result_names()}


def unannounced(removed):
    """Those whose name, argument, flag or key the changelog does not give, in backticks."""
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text("utf-8")
    names = {line: re.findall(r"[\w-]+", re.split(r"=| at \d", line)[0])[-1] for line in removed}
    return sorted(line for line, name in names.items() if f"`{name}`" not in changelog)


if __name__ == "__main__":
    found = everything()
    if missing := unannounced(set(STORED.read_text().splitlines()) - found):
        raise SystemExit(f"First give the upgrade step in CHANGELOG.md for: {missing}")
    STORED.write_text("".join(f"{line}\n" for line in sorted(found)))
