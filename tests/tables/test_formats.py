"""What is particular to each format, and the limits on all."""

import bz2
import gzip
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import dialects
from thinwood._tables.data_file import DataFile
from thinwood._tables.reading import read_table
from thinwood._tables.table import TableSchema, UnreadableError

FRAME = pd.DataFrame({"x": [1.234, 2.0, 5.0], "y": ["a", "b", "a"]})


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def test_sparse_arff_with_dates_and_fractions_called_integers(read):
    table = read(
        "@relation r\n@attribute\t'a b'\tINTEGER\n  @attribute day date 'yyyy-MM'\n"
        "@attribute c { None , x }\n@data\n{0 1.5, 1 2024-01, 2 x}\n{1 2024-02}\n{0 ?, 1 ?}\n"
    )
    assert table.frame.fillna(-1).to_numpy().tolist() == [
        [1.5, "2024-01", "x"],
        [0, "2024-02", "None"],
        [-1, -1, "None"],
    ]


def test_libsvm(read):
    text = "+1 1:0.5 3:2 # a remark\n-1\n-1 qid:4 2:1e1\n"
    table = read(gzip.compress(text.encode()))
    assert (table.target, table.frame.to_numpy().tolist()) == (
        "label",
        [[1, 0.5, 0, 2], [-1, 0, 0, 0], [-1, 0, 10, 0]],
    )
    assert read("1 0:7 2:1").frame.to_numpy().tolist() == [[1, 7, 0, 1]]
    wider = TableSchema(n_features=4)
    with pytest.raises(ValueError, match="--first-index"):
        read(text, expected=wider)
    rows = [
        read(text, expected=wider, first_index=first).frame.iloc[0].tolist() for first in (0, 1)
    ]
    assert rows == [[1, 0, 0.5, 0, 2], [1, 0.5, 0, 2, 0]]


def test_times_of_day_are_not_libsvm(read):
    assert read("1 10:30 2.5\n2 11:45 3.5\n").format == "text"


def test_numpy(read):
    matrix = np.arange(6.0).reshape(3, 2)
    assert read(saved(np.save, matrix.astype(">f4")), "last").frame["1"].tolist() == [1, 3, 5]
    table = read(saved(np.savez_compressed, y=np.array([b"a", b"b", b"a"]), X=matrix), "Y")
    assert table.frame.to_dict("list") == {"0": [0, 2, 4], "1": [1, 3, 5], "y": ["a", "b", "a"]}
    records = read(saved(np.save, FRAME.to_records(index=False, column_dtypes={"y": "U1"})))
    assert (records.has_header, records.frame.to_dict("list")) == (True, FRAME.to_dict("list"))


def test_parquet_types_and_folders(read, tmp_path):
    frame = FRAME.astype({"y": "category"}).assign(n=pd.array([1, None, 3], "Int64"), key=[7, 8, 9])
    wanted = {"key": [7, 8, 9], "x": [1.234, 2, 5], "y": ["a", "b", "a"], "n": [1, -1, 3]}
    assert read(frame.set_index("key").to_parquet()).frame.fillna(-1).to_dict("list") == wanted
    for part in range(12):
        (tmp_path / f"site={part // 6}").mkdir(exist_ok=True)
        FRAME[:1].assign(x=part).to_parquet(tmp_path / f"site={part // 6}" / f"part.{part}.parquet")
    assert read_table(tmp_path).frame[["x", "site"]].to_numpy().tolist() == [
        [n, n // 6] for n in range(12)
    ]


def test_a_workbook_with_a_title_and_several_sheets(read):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as book:
        pd.DataFrame({"remarks": ["none"]}).to_excel(book, sheet_name="About", index=False)
        FRAME.assign(typed=["2,5", 3, 0.125]).to_excel(
            book, sheet_name="Data", index=False, startrow=2
        )
        book.sheets["Data"]["A1"] = "Results"
    with pytest.raises(ValueError, match=r"'About', 'Data'\. Name one in --sheet"):
        read(buffer.getvalue())
    for table in (read(buffer.getvalue(), sheet="data"), read(buffer.getvalue(), "y")):
        assert table.frame.to_dict("list") == {**FRAME.to_dict("list"), "typed": [2.5, 3, 0.125]}


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(Trap()),
        gzip.compress(pickle.dumps(Trap())),
        saved(np.save, np.array([Trap()])),
        saved(np.savez, X=np.array([Trap()])),
    ],
    ids=["pickle", "gzip", "npy", "npz"],
)
def test_a_data_file_is_never_unpickled(read, content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="never unpickled"):
        read(content)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    "save",
    [
        lambda: gzip.compress(FRAME.to_csv().encode() * 50),
        lambda: bz2.compress(FRAME.to_csv().encode()),
        lambda: dialects.zipped(FRAME.to_csv().encode()),
        lambda: dialects.as_xlsx(FRAME),
        lambda: dialects.as_parquet(FRAME),
        lambda: saved(np.save, np.ones((9, 9))),
        lambda: dialects.as_arff(FRAME)[:-5] + b"123456789",
    ],
)
def test_a_file_cut_short_is_refused(read, save):
    with pytest.raises(ValueError, match="Cannot read"):
        read(save()[:-9])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        ("a,b\n", "no rows"),
        ('[{"a": 1}]', "JSON"),
        ("<html><p>", "HTML"),
    ],
)
def test_what_is_no_table_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def with_a_far_cell():
    with (
        zipfile.ZipFile(io.BytesIO(dialects.as_xlsx(FRAME))) as old,
        zipfile.ZipFile(buffer := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'r="B4"', b'r="XFD1048576"'))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "make",
    [
        lambda: gzip.compress(b"0,0\n" * 2**20) * 20,
        lambda: bz2.compress(b"0" * 2**23) * 500,
        lambda: b"1 2000000000:1\n",
        lambda: saved(np.save, np.ones((1, 1))).replace(
            b"(1, 1), }" + b" " * 10, b"(999999, 999999), }"
        ),
        with_a_far_cell,
    ],
)
def test_a_small_file_cannot_ask_for_endless_memory(read, make):
    with pytest.raises(ValueError, match="limit"):
        read(make())


@pytest.mark.parametrize("pack", [bytes, gzip.compress, dialects.zipped])
def test_the_limit_is_on_the_expanded_size(pack, tmp_path):
    (path := tmp_path / "table").write_bytes(pack(b"0,1.5\n" * 166))
    assert DataFile(path, most_bytes=1000).start == b"0,1.5\n" * 166
    path.write_bytes(pack(b"0,1.5\n" * 167))
    with pytest.raises(UnreadableError, match="limit"):
        DataFile(path, most_bytes=1000)


def test_a_zip_file_that_states_too_large_a_size_is_refused(read):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", "0,1.5\n")
        archive.infolist()[0].file_size = 16 * 2**30 + 1
    with pytest.raises(ValueError, match="more than 16 GiB"):
        read(buffer.getvalue())


def claiming(shape, dtype):
    header = {"shape": shape, "fortran_order": False, "descr": dtype}
    return saved(np.lib.format.write_array_header_1_0, header)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:1 2000000:1\n0 2:1\n", "2 rows of 2,000,000 columns, .* is 1,000,000 columns"),
        ("1 1:1 999999:1\n" * 501, "501 rows of 999,999 columns, .* is 500,000,000 cells"),
        (
            "@relation r\n% an @attribute each\n"
            + "@attribute a real\n" * 20_000
            + "@data\n% remark\n\n"
            + "{}\n" * 25_001,
            "25,001 rows of 20,000 columns, .* is 500,000,000 cells",
        ),
        (claiming((10**9, 3), "<U9"), "1,000,000,000 rows of 3 columns"),
        (claiming((2 * 10**9,), [("a", "<f4"), ("b", "<f4")]), "2,000,000,000 rows of 2 columns"),
        (claiming((10**6, 3), "<U9999"), "more than 16 GiB"),
    ],
    ids=["libsvm columns", "libsvm cells", "ARFF", "matrix", "records", "long text"],
)
def test_a_refusal_gives_the_true_counts_and_the_limit_passed(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_bomb_is_refused_from_its_start(read):
    with pytest.raises(ValueError, match="400 times its size"):  # and not for its damaged end
        read(gzip.compress(b"0,0\n" * 2**20) * 32 + b"damage")
