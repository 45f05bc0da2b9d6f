"""A table reads back equal however it was saved, or the message names the flag that settles it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import dialects
from thinwood._tables import delimited
from thinwood._tables.features import labels_of, numbers_of
from thinwood._tables.table import TableSchema


def assert_equal(table, original, has_header=True):
    assert not table.doubts
    frame = table.frame.loc[:, table.frame.notna().any()]  # without a trailing separator's column
    assert table.has_header == has_header
    assert list(frame) == [*(original if has_header else map(str, range(original.shape[1])))]
    for (_, column), (_, expected) in zip(frame.items(), original.items(), strict=True):
        if expected.dtype.kind in "ifb":
            assert column.dtype.kind in ("b" if expected.dtype == bool else "if")
            np.testing.assert_allclose(column.to_numpy(float), expected.to_numpy(float), rtol=1e-15)
        else:
            assert column.fillna("").tolist() == expected.fillna("").tolist()


@pytest.mark.slow
@settings(max_examples=120)
@given(st.integers(0, 10**9))
def test_random_dialects_read_back_equal(read, seed):
    rng = np.random.default_rng(seed)
    original = dialects.random_table(rng)
    written = dialects.write(original, rng)
    assert_equal(read(written.content), original, written.has_header)


@pytest.mark.parametrize("save", [dialects.as_arff, dialects.as_parquet, dialects.as_xlsx])
@settings(max_examples=8)
@given(seed=st.integers(0, 10**9))
def test_other_formats_read_back_equal(read, save, seed):
    original = dialects.random_table(np.random.default_rng(seed))[:60]
    assert_equal(read(save(original)), original)


CLEAN = pd.DataFrame({"x": [1234.5, -2.0, 3.25], "n": [10, 20, 40], "y": ["a", "b", "a"]})
ROWS = "1234.5,10,a\n-2,20,b\n3.25,40,a\n"


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nx;n;y\n1234.5;10;a\n-2;20;b\n3.25;40;a",
        "x;n;y\n1.234,5;10;a\n-2;20;b\n3,25;40;a",
        "x;n;y\n1\N{NO-BREAK SPACE}234,5;10;a\n\N{MINUS SIGN}2;20;b\n3,25;40;a",
        'x,n,y\n"1,234.5",10,a\n-2,20,b\n3.25,4e1,a',
        "Exported:,2024-01-02\nRows:,3\n\nx,n,y\n" + ROWS,
        "Sizes,,\nx,n,y\n" + ROWS,
        "x,n,y\n" + ROWS + "1235.75,70,Total\n",
        "x,n,y\n1234.5,10,a\nx,n,y\n-2,20,b\n3.25,40,a\n",
        "x,n,y\n" + ROWS.replace("\n", ",\n"),
        "# x n y\n" + ROWS.replace(",", " "),
        "x n y\nr1 1234.5 10 a\nr2 -2 20 b\nr3 3.25 40 a",
    ],
)
def test_habits_of_spreadsheets_and_other_tools(read, text):
    table = read(text)
    table.frame = table.frame.drop(columns="Unnamed: 0", errors="ignore")
    assert_equal(table, CLEAN)


@pytest.mark.parametrize(
    ("text", "message", "flags"),
    [
        ("x,n,y\nm,kg,\n" + ROWS, "rows 1 to 2 .* --drop-rows", {"drop_rows": {2}}),
        ("A,B,C\nx,n,y\n" + ROWS, "rows 1 to 2 .* --drop-rows", {"drop_rows": {1}}),
        ("x,n,y\n" + ROWS + "made by hand", "--drop-rows 5", {"drop_rows": {5}}),
        ("x,n,y\n" + ROWS + "made by hand,,", "--drop-rows last", {"drop_rows": {-1}}),
        ("x,n,y\n" + ROWS + "411.9,23,Mean", "--drop-rows last", {"drop_rows": {-1}}),
        ("x,n,y\n7,7\n" + ROWS, "row 2, .* has 2 cells", {"drop_rows": {2}}),
        ("x,n,y\n7,7,b,7\n" + ROWS, "row 2, .* has 4 cells", {"drop_rows": {2}}),
        (("Отчёт\nx,n,y\n" + ROWS).encode("cp1251"), "--encoding", {"encoding": "cp1251"}),
    ],
)
def test_the_flag_in_the_message_settles_it(read, text, message, flags):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert_equal(read(text, **flags), CLEAN)


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ('x,y\n"1,234",a\n5,b', 1234, 1.234),
        ("x;y\n1.234;a\n5;b", 1.234, 1234),
        ("x\ty\tz\n1.234\t0,5\t0.5\n5\t1\t1", 1.234, 1234),
    ],
)
def test_a_mark_that_could_be_either_is_never_guessed(read, text, point, comma):
    assert "--decimal" in read(text).doubts["x"]
    assert [read(text, decimal=mark).frame.x[0] for mark in ".,"] == [point, comma]


def test_other_columns_can_settle_a_mark(read):
    assert read("x;z\n1,234;0,5\n5;1").frame.x[0] == 1.234
    assert read('x,z\n"1,234",0.5\n5,1').frame.x[0] == 1234
    assert read("x,z\n1.234,7\n5,1").frame.x[0] == 1.234


def test_what_may_be_a_header_or_data(read):
    rows = "".join(f"{n}.5,{n % 7},{'ab'[n % 2]}\n" for n in range(30))
    assert list(read("0,1,label\n" + rows).frame) == ["0", "1", "label"]
    assert len(read("400.5,7,kind\n" + rows, target="Kind").frame) == 30
    with pytest.raises(ValueError, match="--header or --no-header"):
        read("400.5,7,kind\n" + rows)
    assert [len(read("400.5,7,kind\n" + rows, header=h).frame) for h in (True, False)] == [30, 31]
    votes = "y,n,left\nn,n,right\ny,y,left\n"
    assert [len(read(head + votes).frame) for head in ("", "p,q,party\n")] == [3, 3]


def test_two_separators_that_both_fit(read):
    with pytest.raises(ValueError, match="--separator"):
        read("a;b,c\nd;e,f\n")
    assert list(read("a;b,c\nd;e,f\n", separator=",").frame) == ["a;b", "c"]


LONG = "x,note,y\n" + "".join(f'{n}.5,"a, b",{"" if n % 9 else n}\n' for n in range(3000))


def test_a_long_file_is_read_in_one_pass(read, monkeypatch):
    monkeypatch.delattr("thinwood._tables.delimited.audit_rows")
    assert read(LONG).frame.shape == (3000, 3)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("7.5,a", "row 3,002, .* has 2 cells"),
        ("7,a,1,2\n", "has 4 cells"),
        ("7,a\0b,1", "NUL"),
        ('1,"a,1\n2,b,2\n3,c",3', "stray quote"),
        ('1,"a,1\n', "--drop-rows|quote"),
    ],
)
def test_damage_far_below_the_start_is_found(read, ending, message):
    with pytest.raises(ValueError, match=message):
        read(LONG + ending)


def test_surprises_far_below_the_start_are_read_right(read):
    table = read((LONG + ",,\n?,?,?\n 8 ,Köln, ? \n").encode("cp1252"))
    assert table.frame.iloc[3000:].astype(object).to_numpy(na_value=0).tolist() == [
        [0, 0, 0],
        [8, "Köln", 0],
    ]
    assert "'12 kg' in data row 3,001" in read(LONG + "12 kg,a,1\n").doubts["x"]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings(read, encoding):
    table = read("größe,price\n1,€5\n2,Málaga\n3,Málaga\n4,Málaga\n".encode(encoding))
    assert table.detected["encoding"] == encoding
    assert table.frame.to_dict("list") == {"größe": [1, 2, 3, 4], "price": ["€5", *["Málaga"] * 3]}
    assert ("cp1252" in " ".join(table.notes)) == (encoding == "cp1252")


@pytest.mark.parametrize("n_rows", [1, 2, 301, 302])
@pytest.mark.parametrize("cell", ["é", "ÉÉ", "+", "{}", "§", "😀", "東京", "coding:cp1252 é"])
def test_utf_8_is_never_taken_for_anything_else(read, cell, n_rows):
    table = read("x\n" + f"{cell}\n" * n_rows, header=True, separator=",")
    assert (table.detected["encoding"], table.frame.x.tolist()) == ("utf-8", [cell] * n_rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["x", "xx", "xxx"])
def test_the_sample_for_the_encoding_splits_no_character(read, name, encoding):
    cell = "😀" * 50
    table = read((f"{name},y\n" + f"{cell},1\n" * 6000).encode(encoding), "y")
    assert set(table.frame[name]) == {cell}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("place", [2**19 - 1, 2**20 - 1, 1_400_000])
def test_an_accent_far_into_a_large_file_is_read_right(read, encoding, place):
    start = "x,town\n" + "1.5,Bonn\n" * (place // 9 - 3) + "2.5,"
    town = "K" * (place - len(start)) + "öln"
    assert read(f"{start}{town}\n".encode(encoding)).frame.town.iloc[-1] == town


@pytest.mark.parametrize(
    "stranger", ["Málaga".encode(), "Москва".encode("cp1251"), b"\xef\xbb\xbf"]
)
@pytest.mark.parametrize("n_rows", [50, 200_000])
def test_a_file_that_mixes_encodings_is_refused(read, stranger, n_rows):
    with pytest.raises(ValueError, match="neither UTF-8 nor cp1252, or mixes them"):
        read(("x,town\n" + "1,Köln\n" * n_rows).encode("cp1252") + b"2," + stranger + b"\n")


def test_a_stray_nul_is_not_taken_for_a_wide_encoding(read):
    with pytest.raises(ValueError, match="NUL bytes"):
        read(b"x,town\n1,Bo\0nn\n2,Koln\n\n")


def test_a_table_of_symbols_in_cp1252(read):
    assert read("x,y\n€5,a\n€6,b\n".encode("cp1252")).detected["encoding"] == "cp1252"


@pytest.mark.parametrize("odd", ["#DIV/0!", "(3.5", "-3.5-", "about 4", "o"])
def test_an_odd_cell_never_turns_numbers_into_categories(read, odd):
    text = f"x,y\n0,a\n1,b\n0,a\n{odd},b\n1,a\n0,b\n"
    assert repr(odd) in read(text).doubts["x"]
    assert read(text, text=("X",)).frame.x.tolist() == ["0", "1", "0", odd, "1", "0"]


@pytest.mark.parametrize("n_rows", [20, 3000])
@pytest.mark.parametrize("mark", [".", ","])
def test_accounting_negatives(read, mark, n_rows):
    cells = ["(87.61)", "87.61-", "( 1 234.50 )", "12-", "(0.5)"]
    text = "x;y\n" + "".join(f"{cell};a\n" for cell in ["2.25"] * n_rows + cells)
    table = read(text.replace(".", mark))
    assert not table.doubts
    assert table.frame.x[-6:].tolist() == [2.25, -87.61, -87.61, -1234.5, -12, -0.5]


def test_a_few_codes_in_brackets_are_no_negatives(read):
    table = read("x,n,y\n" + "(1),4,(1)\n(2),5-,(2)\n" * 9, "y", header=True)
    assert table.frame.iloc[1].tolist() == ["(2)", "5-", "(2)"]


def test_a_wide_table_reads_as_a_narrow_one(read):
    original = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 1100))).add_prefix("c")
    original.iloc[-1, 7] = np.nan  # whose mark is not among the first rows
    frame = read(original.assign(y="a").to_csv(index=False, na_rep="NA")).frame
    pd.testing.assert_frame_equal(frame.iloc[:, :-1], original, check_exact=True)


def test_units_and_codes(read):
    text = "p,code,y\n" + "".join(f"{n}%,{['2', '4', '5+'][n % 3]},{n}\n" for n in range(30))
    table = read(text)
    assert list(table.doubts) == ["p"]
    assert set(table.frame.code) == {"2", "4", "5+"}


def test_categories_are_spelled_as_the_model_knows_them(read):
    known = {"a b": {" Private", "Ko\u0308ln", "None", "2", "True"}}
    table = read(
        "A_B ,n\nPrivate,1\nKöln,1\nNone,1\n2.0,1\nTRUE,1\nNA,1\nnew,1",
        expected=TableSchema(features=["a b", "n"], text=known),
    )
    assert table.frame["A_B"].fillna("").tolist() == [
        " Private",
        "Ko\u0308ln",
        "None",
        "2",
        "True",
        "",
        "new",
    ]


@pytest.mark.parametrize("target", ["y", "Y", " y", "1", "-2"])
def test_a_target_by_name_or_position(read, target):
    assert read("x,y,z\n1,a,2\n", target).target == "y"


def test_labels_however_they_are_typed(read):
    column = read('x;y\n0;1\n0;1.0\n0;"1"\n0; +0 \n0;1e0', "y").frame.y
    for classes in ([0, 1], [0.0, 1.0], ["0", "1"], [False, True]):
        assert labels_of(column, np.array(classes)).tolist() == [
            classes[at] for at in (1, 1, 1, 0, 1)
        ]
    assert labels_of(column, None).tolist() == [1, 1, 1, 0, 1]
    assert labels_of(read("x;y\n0;1,0\n0;2,0", "y").frame.y, None).tolist() == [1, 2]
    assert numbers_of(read("x;y\n0;1,5\n0;2", "y").frame.y).tolist() == [1.5, 2]


@pytest.mark.parametrize("gap", ["", "?", "NA"])
def test_a_missing_label_is_no_class(read, gap):
    with pytest.raises(ValueError, match="empty in data row 2"):
        labels_of(read(f"x,y\n0,1\n0,{gap}\n0,2\n1,2\n", "y").frame.y, None)


def test_text_that_turns_to_digits_stays_as_written(read):
    table = read("code,y\n" + "x,1\n" * 100 + "007,0\n" * 600_000, "y", text=("code",))
    assert table.frame.code.value_counts().to_dict() == {"007": 600_000, "x": 100}


FRACTIONS = "".join(f"{n}.25,0.{n}1,{n}.5\n" for n in range(9))


@pytest.mark.parametrize("names", ["2021,2020,2019", "400,410,420", "2,0,1"])
def test_numbers_as_names(read, names):
    assert list(read(f"{names}\n{FRACTIONS}").frame) == names.split(",")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("7,19,350\n" + FRACTIONS, "--header or"),
        ("-,0.5,a\n1,0.5,a\n2,1.5,b\n3,1.5,b\n", "--header or"),
        ("1,2,3,4,5\n2,2,3,1,5\n1,4,4,4,2\n", "--header or"),
        ("x,y\n0,63,0,70\n1,25,3,50\n2,75,1,10\n", "does not match"),
        ("x\n0,9708\n1,25\n2,75\n", "does not match"),
        ("x\tz\n" + FRACTIONS.replace(",", "\t"), "has 2 cells"),
        ('t,y\nu,a\n"foo,a\nbar,b\n\nbaz",a\nv,b\n', "stray quote"),
        ("x,z,w\n" + FRACTIONS + "38.25,,\n", "summary"),
    ],
)
def test_it_asks_where_a_guess_could_lose_a_row_or_shift_a_column(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_sparse_rows_and_gaps_near_the_top_are_data(read):
    assert len(read("red,,,,a\n" + "blue,1,2,3,a\n" * 3, header=False).frame) == 4
    assert len(read("x,z,y\n1,2,a\n3,4,b\n\n-,-,a\n" + "5,6,b\n" * 9, missing=("-",)).frame) == 12
    assert list(read("Survey,export,\nq,r,y\na,b,c\nb,b,c\n", "y").frame) == ["q", "r", "y"]


@pytest.mark.parametrize("n_rows", [30, 3000])
def test_the_length_of_a_file_changes_no_reading(read, n_rows):
    assert "--decimal" in read("x;y\n" + "902;a\n" * n_rows + "1.234;b").doubts["x"]
    labels = read("x,y\n" + "0,1\n" * n_rows + "0,1.10\n1,007", "y").frame.y
    assert labels.unique().tolist() == ["1", "1.10", "007"]


def test_thousands_that_look_like_fractions(read):
    assert (
        "--decimal"
        in read("x,y\n950,a\n" + "".join(f"{n}.390,b\n" for n in range(1, 7))).doubts["x"]
    )


@pytest.mark.parametrize("blank", [None, ""])
def test_a_gap_is_the_category_that_the_model_has_for_it(read, blank):
    table = read(
        "c,n\na,1\n,2\n", expected=TableSchema(features=["c", "n"], text={"c": {"a", blank}})
    )
    assert table.frame.c.tolist() == ["a", blank]


@pytest.mark.parametrize("n_rows", [5, 2000])
@pytest.mark.parametrize("cell", ["-999", "-999 ", " -999", "-999.0", '"-999"'])
@pytest.mark.parametrize("other", ["7", "NA "])
def test_a_number_marks_a_missing_cell_however_it_is_spelled(read, other, cell, n_rows):
    rows = "".join(f"{row},x\n" for row in range(n_rows))
    column = read(f"a,b\n{rows}{other},x\n{cell},y\n3,x\n", missing=("-999",)).frame.a
    np.testing.assert_array_equal(column[-2:], [np.nan, 3])


@pytest.mark.parametrize("dtype", ["int64", "float32", "Int64"])
def test_a_number_marks_a_missing_cell_in_a_typed_file(read, dtype):
    stored = pd.DataFrame({"a": [1, -999, 3], "b": [4, 5, 6]}, dtype=dtype).to_parquet()
    frame = read(stored, missing=("-999",)).frame
    np.testing.assert_array_equal(frame, [[1, 4], [np.nan, 5], [3, 6]])


@pytest.mark.parametrize(
    ("line", "cells"),
    [(' 7, "a,b"', [7, "a,b"]), ('7, "ab"', [7, "ab"]), (" ?, x", [-1, "x"]), ("7, ", [7, -1])],
)
def test_spaces_that_begin_far_down_are_skipped(read, line, cells):
    rows = "".join(f"{row},x\n" for row in range(2000))
    frame = read(f"a,b\n{rows}{line}\n3,x\n").frame
    assert frame.astype(object).to_numpy(na_value=-1)[-2].tolist() == cells


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_a_line_end_at_the_edge_of_a_chunk(read, end):
    above = "a,b\n" + "1,2\n" * (delimited._CHUNK // 4 - 2)
    frame = read(f"{above}3,4{end},5{end}6,\n").frame  # the chunk ends in the first \r
    assert frame[-3:].fillna(-1).to_numpy().tolist() == [[3, 4], [-1, 5], [6, -1]]


@pytest.mark.parametrize("n_rows", [5, 2000])
def test_a_number_marks_a_missing_target_or_category_however_it_is_spelled(read, n_rows):
    rows = "".join(f"{row},{row}.5,{row}\n" for row in range(n_rows))
    table = read(f"a,y,code\n{rows}1,-999.0,-999.0\n", "y", missing=("-999",), text=("code",))
    assert table.frame.isna().sum().to_dict() == {"a": 0, "y": 1, "code": 1}


@pytest.mark.parametrize("dtype", ["float32", "Float32", "Float64"])
def test_a_fraction_marks_a_missing_cell_in_any_precision(read, dtype):
    stored = pd.DataFrame({"a": [1.5, -999.9, None], "b": [4, 5, 6]}, dtype=dtype).to_parquet()
    np.testing.assert_array_equal(read(stored, missing=("-999.9",)).frame.a, [1.5, np.nan, np.nan])


GRADES = "grade,x,z\npoor,1,5\naverage,2,3\ngood,4,9\n"


@pytest.mark.parametrize("last", ["average,3,", "average ,3,", "average,,", "average,7,17"])
def test_a_last_row_whose_label_occurs_above_is_data(read, last):
    assert read(GRADES + last).frame.grade.tolist() == ["poor", "average", "good", "average"]


def test_a_summary_is_known_by_the_label_that_occurs_once(read):
    rows = "who,grade,x\na,poor,1\nb,average,2\nc,good,4\n"
    assert read(rows + "Total,average,7").frame.x.tolist() == [1, 2, 4]
    with pytest.raises(ValueError, match="looks like a summary"):
        read(GRADES + "mean,2.3,")


@pytest.mark.sampled
@pytest.mark.parametrize("n_rows", [3, 3000])
@pytest.mark.parametrize("separator", [";", "\t", ","])
@pytest.mark.parametrize(("written", "mass"), [("3.750", 3750), ("4.000", 4000)])
def test_beside_decimal_commas_a_point_marks_thousands(read, written, mass, separator, n_rows):
    usual, odd = f"a|39|{written}\n" * n_rows, f'b|"39,1"|{written}\n'
    for rows in (odd + usual, usual + odd, usual.replace(written, "950") + odd):
        for target in (None, "mass"):
            table = read(f"k|len|mass\n{rows}".replace("|", separator), target)
            assert not table.doubts
            assert table.frame.mass.iloc[-1] == mass


def test_decimal_commas_leave_labels_as_written(read):
    assert read("x;y\n0,5;007\n1,5;12", "y").frame.y.tolist() == ["007", "12"]


@pytest.mark.parametrize(
    "rows", ["9.5,3\n8.5,4\n" * 3, "True,False\nFalse,True\n" * 2, "1990,2\n1991,0\n" * 3]
)
def test_two_columns_that_pandas_numbered(read, rows):
    assert len(read(f"0,1\n{rows}").frame) == rows.count("\n")


def test_numbered_columns_above_small_whole_numbers(read):
    with pytest.raises(ValueError, match="--header or --no-header"):
        read("0,1,2\n" + "1,0,3\n0,2,2\n" * 5)
    assert len(read(",0,1,2\n" + "".join(f"{n},1,0,3\n" for n in range(9))).frame) == 9
