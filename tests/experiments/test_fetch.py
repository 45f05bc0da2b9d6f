import gzip
import io
import re
import threading
from collections import Counter
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from thinwood._experiments.catalogue import CATALOGUE, Source, checksum_of
from thinwood._experiments.datasets import load_all
from thinwood._experiments.walsh import TABLE_II

TOY = "size,the code,target\n0.50,2,y\n,1,x\n1.5,,y\n"
ARFF = (
    b"% Caf\xe9, and @data in a comment\r\n@RELATION toy\r\n@attribute\tsize real\r\n"
    b"@ATTRIBUTE 'the code' {1,2}\r\n@attribute class{x,y}\r\n\r\n@DATA\r\n"
    b"0.50, '2',y\r\n% it's a comment\r\n?,1,\t'x'\r\n \r\n1.5,?,y \r\n%\r\n"
)
NAMES = ["size", "the code"]


def checksum(text):
    return checksum_of(pd.read_csv(io.StringIO(text), dtype=str, na_filter=False))


def written(path):
    return gzip.decompress(Path(path).read_bytes()).decode()


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if (page := self.server.pages.get(self.path)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(page) + ("cut" in self.path)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A local server, and an empty catalogue, so that nothing can reach the internet."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    real = dict(CATALOGUE)
    CATALOGUE.clear()
    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        server.pages, server.asked = {}, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
    CATALOGUE.clear()
    CATALOGUE.update(real)


@pytest.fixture
def publish(server):
    def publish(name, *pages, group="uci", prepared=TOY, **recipe):
        paths = [f"/{name}-{at}" for at in range(len(pages))]
        server.pages.update(zip(paths, pages, strict=True))
        urls = [f"http://127.0.0.1:{server.server_port}{path}" for path in paths]
        CATALOGUE[name] = Source(group, name, "A. Maker", urls, checksum(prepared), **recipe)

    return publish


def test_the_catalogue_is_whole():
    groups = Counter(source.group for source in CATALOGUE.values())
    assert groups == {"walsh": 12, "uci": 27, "large": 13, "regression": 7}
    assert {CATALOGUE[name].group for name in TABLE_II["source"]} == {"walsh"}
    for source in CATALOGUE.values():
        assert re.fullmatch("[0-9a-f]{64}", source.checksum)
        assert all(url.startswith("https://") for url in source.urls)
        assert source.names or source.format == "arff"
        assert source.credit


def test_the_checksum_is_of_the_values_in_their_order():
    assert checksum("a,b\n1,x\n0,\n") == checksum("c,d\n01.0,x\n-0e3,\n")
    assert checksum("a\n61.88736576\n") == checksum("a\n61.887365759999994\n")
    others = ["a,b\n1,x\n0,\n", "a,b\n0,\n1,x\n", "a,b\nx,1\n,0\n", "a,b\n1,x\n0,0\n"]
    assert len(set(map(checksum, others))) == 4
    # As sha256sum gives for "1,x\n". A change would void the whole catalogue.
    assert checksum("a,b\n1.0,x\n").startswith("73fc91d1fbe17d68")


@pytest.mark.parametrize(
    ("pages", "recipe"),
    [
        ([ARFF], {}),
        ([b"|note\n0.50, 2, y\n", b"?, 1, x.\n1.5, ?, y.\n\n"], {"labels": {"x.": "x", "y.": "y"}}),
        (
            [b'i,a,t,b,\r7,0.50,"y",2,\r8,?,"x",1,z\r9,1.5,"y",?,'],
            {"skip": 1, "drop": [1, 5], "target": 3},
        ),
        (
            [b"in=2\nout=1\n.5 2  y\n ?\t1 x\n1.5 ? y\n"],
            {"format": "spaces", "skip": 2, "first_cell": "0.50"},
        ),
    ],
)
def test_a_set_is_prepared_and_written(run, publish, pages, recipe):
    publish("toy", *pages, **({"format": "csv", "names": NAMES} | recipe if recipe else {}))
    outcome = run("fetch data")
    assert (outcome.status, outcome.out) == (0, "Data sets ready in data: 1 of 1.\n")
    assert "A. Maker" in outcome.err
    assert written("data/uci/toy.csv.gz") == TOY


def test_a_feature_tells_the_files_apart(run, publish):
    both, names = "a,colour,target\n1,red,5\n2,red,6\n3,white,7\n", ["a", "colour"]
    pages = b"1,5\n2,6", b"3,7"
    publish("wine", *pages, prepared=both, format="csv", origin=["red", "white"], names=names)
    assert run("fetch data").status == 0
    assert written("data/uci/wine.csv.gz") == both


def test_a_spreadsheet(run, publish):
    pytest.importorskip("python_calamine")
    pytest.importorskip("openpyxl")
    pd.read_csv(io.StringIO(TOY)).to_excel(book := io.BytesIO(), index=False)
    publish("toy", book.getvalue(), format="sheet", skip=1, names=NAMES)
    assert run("fetch data").status == 0
    assert written("data/uci/toy.csv.gz") == TOY.replace("0.50", "0.5")


def test_names_and_groups_choose_the_sets(run, publish):
    for name, group in (("a", "uci"), ("b", "uci"), ("c", "large"), ("d", "large")):
        publish(name, ARFF, group=group)
    assert run("fetch data --datasets uci,d").status == 0
    assert sorted(path.name[0] for path in Path("data").glob("*/*")) == ["a", "b", "d"]
    assert "Did you mean 'large'?" in run("fetch data --datasets larg").err


@pytest.mark.parametrize(
    "damage",
    [b"", b"text", gzip.compress(TOY.encode())[:-12], gzip.compress(TOY[:-7].encode())],
    ids=["empty", "not gzip", "cut short", "a row less"],
)
def test_only_a_wrong_file_is_fetched_again(run, server, publish, damage):
    publish("right", ARFF)
    publish("wrong", ARFF)
    run("fetch data")
    Path("data/uci/wrong.csv.gz").write_bytes(damage)
    assert run("fetch data").status == 0
    assert server.asked == ["/right-0", "/wrong-0", "/wrong-0"]
    assert written("data/uci/wrong.csv.gz") == TOY


def test_failures_are_listed_and_write_nothing(run, publish):
    publish("gone", None)
    publish("cut", ARFF)
    publish("page", b"<html>Sign in</html>")
    publish("edited", ARFF.replace(b"1.5", b"1.6"))
    publish("blocked", ARFF, group="large")
    publish("toy", ARFF)
    Path("data/uci").mkdir(parents=True)
    Path("data/large").touch()
    Path("data/uci/edited.csv.gz").write_text("mine")
    outcome = run("fetch data")
    assert (outcome.status, outcome.out) == (2, "Data sets ready in data: 1 of 6.\n")
    assert re.search(
        r"  gone: Cannot download http.*/gone-0 .*404.*\n  cut: Cannot download .*\n"
        r"  page: .* is not the expected table .*\n  edited: .* wrong checksum.*\n"
        r"  blocked: .*large.*\n.* --datasets gone,cut,page,edited,blocked\n$",
        outcome.err,
    )
    assert {path.name for path in Path("data/uci").iterdir()} == {"edited.csv.gz", "toy.csv.gz"}
    assert Path("data/uci/edited.csv.gz").read_text() == "mine"


def test_without_a_folder_a_set_is_fetched_once_into_the_cache(server, publish, tmp_path):
    publish("toy", ARFF, nominal=[2])
    for _ in range(2):
        (toy,) = load_all(["toy"], CATALOGUE, None, "uci", print)
        np.testing.assert_array_equal(toy.X, [[0.5, 1], [np.nan, 0], [1.5, np.nan]])
        assert (toy.y.tolist(), toy.nominal) == ([1, 0, 1], [1])
    assert len(server.asked) == 1
    assert written(tmp_path / "cache/thinwood/uci/toy.csv.gz") == TOY


def test_nominal_columns_are_the_manifests_or_else_those_of_a_recognised_set(run, publish):
    def nominal():
        return load_all(["toy"], CATALOGUE, Path("data"), "uci", notices.append)[0].nominal

    notices = []
    publish("toy", ARFF, nominal=[2])
    run("fetch data")
    assert (nominal(), notices) == ([1], [])
    Path("data/manifest.csv").write_text("name,nominal_columns\ntoy,size\n")
    assert (nominal(), notices) == ([0], [])
    Path("data/manifest.csv").write_text("name,nominal_columns\nanother,size\n")
    assert (nominal(), notices) == ([1], [])
    Path("data/manifest.csv").unlink()
    CATALOGUE["toy"] = replace(CATALOGUE["toy"], checksum="of another table")
    assert nominal() == []
    assert "only columns of text count as nominal" in notices[0]


@pytest.mark.parametrize(("paper", "group"), [("walsh", "walsh"), ("epic", "uci")])
def test_a_missing_set_is_one_line_with_why_and_where(run, publish, paper, group):
    publish("vote", None, group=group)
    Path("data").mkdir()
    Path("data/other.csv").write_text(TOY)
    for flag, words in (
        ("", ("vote is missing", "/vote-0", "404", "--data-dir")),
        ("--data-dir data", ("data has no table for 'vote'", f"fetch DIR --datasets {group}")),
    ):
        outcome = run(f"reproduce {paper} --datasets vote --out out {flag}")
        assert (outcome.status, outcome.err.count("\n")) == (2, 1)
        assert all(word in outcome.err for word in words)
    assert not Path("out").exists()


@pytest.mark.slow
def test_reproduce_gives_one_result_from_the_cache_and_from_a_folder(run, publish):
    rows = "".join(f"{at % 7},{at % 3},{'xy'[at % 7 > 3]}\n" for at in range(60))
    publish(
        "toy",
        rows.encode(),
        prepared=f"a,b,target\n{rows}",
        format="csv",
        names=["a", "b"],
        nominal=[2],
    )
    command = "reproduce epic --repeats 1 --jobs 1 --out out --json"
    table = run(command).json["table"]
    run("fetch data")
    assert run(f"{command} --data-dir data").json["table"] == table
