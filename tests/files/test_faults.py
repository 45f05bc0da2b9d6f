"""Signals, full disks, closed pipes and unwritable paths, in real processes."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from thinwood._files.output import check_outputs, replacing
from thinwood._utils.errors import InputError

resource = pytest.importorskip("resource")

PRUNE = "prune data.csv --target y --model forest.joblib --method unp --size 6"
COMPARE = "compare data.csv --target y --pool-size 4 --methods unp --sizes 2"

# The real `main` around a small command, which starts without the numerical libraries.
PROGRAM = """
import sys
from pathlib import Path
from thinwood._cli import app, main
from thinwood._files.output import replacing

class Slow:
    def __del__(self):
        wait()

def wait():
    print("writing", flush=True)
    sys.stdin.read(1)

@app.command()
def write(where: str):
    with replacing(Path("out")) as scratch:
        scratch.write_text("new")
        if where == "destructor":
            Slow()
            sys.stdin.read(1)
        elif where == "import":
            try:
                wait()
            except BaseException as error:
                raise ImportError from error
        else:
            wait()

@app.command()
def say(lines: int):
    sys.stdin.read(1)
    print("line\\n" * lines)

main()
"""


def start(*arguments, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.Popen(
        [sys.executable, *arguments],
        **pipes | options,
        text=True,
        env=environment,
        start_new_session=True,
        # A shell makes its background jobs ignore these.
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
    )


@contextmanager
def writing(where="plain"):
    Path("out").write_text("earlier")
    with start("-c", PROGRAM, "write", where) as process:
        assert process.stdout.readline() == "writing\n"
        yield process


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("SIGINT", "plain"),
        ("SIGTERM", "plain"),
        ("SIGHUP", "plain"),
        ("SIGINT", "destructor"),
        ("SIGINT", "import"),
    ],
)
def test_a_signal_in_the_middle_of_a_write(run, name, where):
    with writing(where) as process:
        process.send_signal(signal.Signals[name])
        assert process.wait(60) == 128 + signal.Signals[name]
        assert process.stderr.read() == f"Stopped by {name}. No file is left half written.\n"
    assert contents() == {"out": b"earlier"}


def test_what_kill_9_leaves_is_cleared_by_the_next_run(run):
    with writing() as process:
        process.kill()
    assert sorted(contents().values()) == [b"earlier", b"new"]
    check_outputs([Path("other")])
    assert contents() == {"out": b"earlier"}


def test_the_scratch_file_of_a_live_process_is_left_alone(run):
    with writing() as process:
        check_outputs([Path("out")])
        process.communicate("\n")
    assert (process.returncode, contents()) == (0, {"out": b"new"})


@pytest.mark.slow
def test_ctrl_c_ends_an_experiment_and_its_workers(forest):
    command = f"-m thinwood {COMPARE} --out runs --repeats 500 --jobs 2"
    with start(*command.split()) as process:
        while not any(Path("runs").glob("runs/*/[!.]*.csv")):
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        errors = process.communicate(timeout=60)[1]  # a worker that lived on would hold the pipe
    lines = [line for line in errors.splitlines() if not line.endswith(" left. Runs")]
    assert (process.returncode, len(lines)) == (130, 1), errors
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize("lines", ["1", "100000"])
def test_a_closed_pipe_is_quiet(lines):
    with start("-c", PROGRAM, "say", lines) as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == ("", 1)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("lines", ["1", "100000"])
def test_a_full_standard_output_is_one_line(lines):
    with (
        Path("/dev/full").open("w") as full,
        start("-c", PROGRAM, "say", lines, stdout=full) as process,
    ):
        errors = process.communicate("\n")[1]
    assert (process.returncode, errors.count("\n")) == (2, 1)
    assert "Cannot write to standard output" in errors


@contextmanager
def room_for(n_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("command", "output", "room"),
    [
        *((f"{PRUNE} -o {name}", name, 500) for name in ("m.joblib", "m.gz", "m.pkl", "m.skops")),
        (f"{PRUNE} -o m.joblib --report page.html", "page.html", 20_000),
        ("predict data.csv --model forest.joblib -o y_pred.csv", "y_pred.csv", 500),
        *((f"export forest.joblib -o {name}", name, 500) for name in ("m.py", "m.c", "m.onnx")),
        (f"{COMPARE} --repeats 1 --jobs 1 --out runs", "runs/error.png", 5000),
    ],
)
def test_a_full_disk_is_one_line_that_names_the_output(run, forest, command, output, room):
    assert run(command)[0] == 0
    earlier = Path(output).read_bytes() + b"earlier"
    Path(output).write_bytes(earlier)
    before = contents()
    with room_for(room):
        status, _, errors = run(command)
    assert (status, "Traceback" in errors) == (2, False)
    assert errors.splitlines()[-1].startswith(f"error: Cannot write {output}: File too large. Free")
    assert (set(contents()), contents()[output]) == (set(before), earlier)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{PRUNE} -o locked", "locked is read-only"),
        (f"{PRUNE} -o m.bin", "Give it the ending .joblib"),
        (f"{PRUNE} -o m --report locked", "locked is read-only"),
        (f"{PRUNE} -o locked/m", "Cannot write locked/m"),
        (f"{PRUNE} -o {'m' * 300}", "name too long"),
        (f"{COMPARE} --out locked/runs", "Cannot write in locked/runs"),
        ("reproduce epic --data-dir . --out locked/runs", "Cannot write in locked/runs"),
        ("reproduce walsh --data-dir . --out locked/runs", "Cannot write in locked/runs"),
    ],
)
def test_an_unwritable_path_is_found_before_the_work(run, forest, command, message):
    Path("locked").touch(0o444)
    Path("forest.joblib").write_text("loading this would fail first")
    before = contents()
    status, _, errors = run(command)
    assert (status, errors.count("\n"), contents()) == (2, 1, before)
    assert message in errors


def test_so_is_a_read_only_table_of_an_earlier_experiment(run, forest):
    run(f"{COMPARE} --jobs 1 --out runs --repeats 1")
    Path("runs/table.csv").chmod(0o444)
    before = contents()
    assert "table.csv is read-only" in run(f"{COMPARE} --jobs 1 --out runs --repeats 2")[2]
    assert contents() == before


def test_so_is_a_disk_that_is_full_already(run):
    with room_for(0), pytest.raises(InputError, match="Free some space"):
        check_outputs([Path("out")])


def test_so_is_a_folder_without_permission(run):
    Path("closed").mkdir(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # permissions do not bind root
    try:
        with pytest.raises(InputError, match="Cannot write closed/out: Permission denied"):
            check_outputs([Path("closed/out")])
    finally:
        os.seteuid(user)


def test_a_private_file_stays_private_and_a_link_stays_a_link(run):
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    with replacing(Path("link")) as scratch:
        assert scratch.stat().st_mode & 0o777 == 0o600
        scratch.write_text("new")
    assert (Path("link").is_symlink(), Path("real").read_text()) == (True, "new")
