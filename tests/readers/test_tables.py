import gzip
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxbayes import InputError
from jaxbayes.readers.sources import read_table

CLEAN = "id,spend,visits\n007,1234.5,3\n008,,0\n009,-0.25,12\n"
SPEND, VISITS = [1234.5, np.nan, -0.25], [3, 0, 12]
FILES = {
    "clean": CLEAN,
    "windows": "\N{ZERO WIDTH NO-BREAK SPACE}" + CLEAN.replace("\n", "\r\n"),
    "note beside a row": CLEAN.replace("\n", ",,\n").replace("0,,", "0,,check"),
    "note below": CLEAN.replace("\n", ",,\n") + ",,,,\n,,,,check\n",
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "id;spend;visits\n007;1.234,5;3\n008;;0\n009;-0,25;12\n",
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands spaces": CLEAN.replace("1234.5", "1\N{NO-BREAK SPACE}234.5"),
    "title": "Users in March\n\n" + CLEAN,
    "padded title": "Users in March,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("008", "\n,,\n008") + ",,\n\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "case and padding": CLEAN.replace("id,spend,visits", "ID, Spend ,VISITS").replace(",3", ", 3 "),
    "NA": CLEAN.replace(",,", ",NA,"),
}


def assert_clean(table):
    np.testing.assert_array_equal(table.numbers("spend"), SPEND)
    np.testing.assert_array_equal(table.numbers("visits"), VISITS)
    assert list(table.as_written("id")) == ["007", "008", "009"]


@pytest.mark.parametrize("kind", FILES)
def test_files_as_people_save_them(kind, tmp_path):
    (tmp_path / "users [1].csv").write_bytes(FILES[kind].encode())
    assert_clean(read_table(tmp_path / "users [1].csv"))


@pytest.mark.parametrize(("first", "second"), [("'t Hooft", "Lil'"), ("x", 'Smith, "JJ"\nJohn')])
def test_apostrophes_and_late_quotes_are_only_text(first, second, tmp_path):
    frame = pd.DataFrame({"name": [f"u{row}" for row in range(30_000)], "x": 0.5})
    frame.loc[[100, 900, 25_000], "name"] = first, second if "'" in second else "y", second
    frame.to_csv(tmp_path / "users.csv", index=False)
    assert list(read_table(tmp_path / "users.csv").as_written("name")) == list(frame["name"])


@pytest.mark.parametrize(("first", "later"), [("\r\n", "\n"), ("\n", "\r\n"), ("\n", ",\r")])
def test_rows_added_far_down_by_another_system(first, later, tmp_path):
    rows = [f"x,note{first}", f'0,"two\nlines"{first}', f"1,abc{first}" * 50_000, f"2,a{later}" * 9]
    (tmp_path / "users.csv").write_bytes("".join(rows).encode())
    table = read_table(tmp_path / "users.csv")
    assert np.bincount(table.numbers("x").astype(int)).tolist() == [1, 50_000, 9]
    assert {*table.as_written("note")} == {"two\nlines", "abc", "a"}


@given(st.lists(st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]), min_size=4, max_size=4))
def test_any_mixture_of_line_ends(tmp_path_factory, ends):
    lines = CLEAN.replace("008", '"008"').replace(",3", ',"3"').splitlines()
    path = tmp_path_factory.getbasetemp() / "ends.csv"
    path.write_bytes("".join(map(str.__add__, lines, ends)).encode())
    assert_clean(read_table(path))


@pytest.mark.parametrize("rows_above", [2, 70_000])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('3,"b', "stray quote in line {}"),
        ('3,"b"c"', "stray quote in line {}"),
        ('3,"b\n4,"c"', "stray quote in line {}"),
        ("3,b,c", "more cells"),
        ("3,b,,,,c", "more cells"),
    ],
)
def test_no_row_or_cell_is_lost_in_silence(row, message, rows_above, tmp_path):
    (tmp_path / "users.csv").write_text("x,y\n" + "1,a\r\n" * rows_above + row + "\n5,c\n6,d\n")
    with pytest.raises(InputError, match=message.format(rows_above + 2)):
        read_table(tmp_path / "users.csv")


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_decimal_comma_in_every_cell(separator, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=[*"abc"])
    frame.to_csv(tmp_path / "users.csv", sep=separator, decimal=",", index=False)
    assert read_table(tmp_path / "users.csv").numbers("b").tolist() == frame["b"].tolist()


@pytest.mark.parametrize(("last", "rows", "skipped"), [("3,", 4, 0), ("3,4", 3, 1)])
def test_a_blank_row_is_a_user_only_where_every_column_has_gaps(last, rows, skipped, tmp_path):
    (tmp_path / "users.csv").write_text(f"a,b\n1,2\n,\n,5\n{last}\n,\n")
    table = read_table(tmp_path / "users.csv")
    assert (len(table), table.skipped) == (rows, skipped)


def test_parquet_gzip_and_globs(tmp_path):
    frame = pd.DataFrame({"id": ["007", "008", "009"], "spend": SPEND, "visits": VISITS})
    frame[:1].to_parquet(tmp_path / "1.parquet")
    frame[1:].iloc[:, ::-1].to_parquet(tmp_path / "2.parquet")
    (tmp_path / "users.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(read_table(tmp_path / "users.csv.gz"))
    table = read_table(tmp_path / "*.parquet")
    assert_clean(table)
    assert table.place("spend", 2).endswith("2.parquet, column 'spend', row 2")
    frame[["id"]].to_parquet(tmp_path / "3.parquet")
    with pytest.raises(InputError, match="differ in the columns 'spend', 'visits'"):
        read_table(tmp_path / "*.parquet")


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_in_memory(make):
    assert_clean(read_table(make({"id": ["007", "008", "009"], "spend": SPEND, "visits": VISITS})))


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None, 0], "Int64"),
        pd.array([True, None, False], "boolean"),
        pd.Categorical([1, None, 0]),
        pd.Series([1, pd.NA, "0"], dtype=object),
        pl.Series(["1", None, "0"], dtype=pl.Categorical),
        ["TRUE", "", "FALSE"],
        [Decimal(1), None, Decimal(0)],
        np.ma.masked_equal([1.0, -9.0, 0.0], -9),
        np.array([1, np.nan, 0], ">f4"),
    ],
)
def test_kinds_of_column(column):
    np.testing.assert_array_equal(read_table({"x": column}).numbers("x"), [1, np.nan, 0])


def test_arrays_take_names_or_positions():
    array = np.arange(6.0).reshape(3, 2)
    assert read_table(array, ["a", "b"]).numbers("b").tolist() == [1, 3, 5]
    assert read_table(array, [1, 0]).numbers(1).tolist() == [1, 3, 5]


def test_large_ids_with_blanks_stay_exact():
    table = read_table({"id": pd.array([2**60 + 1, None], "Int64")})
    assert table.as_written("id")[0] == 2**60 + 1


@pytest.mark.parametrize(
    ("cells", "other", "expected"),
    [
        (["1,234", "56"], "0.5", [1234, 56]),
        (["1,234", "56"], "0,5", [1.234, 56]),
        (["1.234", "56"], "0,5", [1234, 56]),
        (["1.234", "5.600"], "7", [1.234, 5.6]),
        (["1.125", "2.250"], "1,2", None),
        (["1,234", "56"], "7", None),
        (["1.234", "56"], "7", None),
    ],
)
def test_cells_that_read_two_ways(cells, other, expected):
    table = read_table({"x": cells, "other": [other] * 2})
    if expected:
        assert table.numbers("x").tolist() == expected
    else:
        with pytest.raises(InputError, match="row 1: .* decimal mark or a thousands separator"):
            table.numbers("x")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["$1,234.50", "-$3.00", "($0.25)", "$ (7.00)", "$-2", "4"],
            [1234.5, -3, -0.25, -7, -2, 4],
        ),
        (["1.234,50\N{NO-BREAK SPACE}€", "0,25- €", "€ 3"], [1234.5, -0.25, 3]),
        (["12.5%", "-3 %", "(4%)"], [0.125, -0.03, -0.04]),
        (["2.5-", "1"], [-2.5, 1]),
    ],
)
def test_amounts_as_a_spreadsheet_shows_them(cells, expected):
    table = read_table({"x": cells})
    assert table.holds_numbers("x")
    assert table.numbers("x").tolist() == expected


def test_two_currencies_are_not_one(tmp_path):
    (tmp_path / "users.csv").write_text("id,25%,75%\na,$5,1\nb,£6,2\nc,$7,3\n", "utf-8")
    with pytest.raises(InputError, match="column '25%', row 2: '£6' is not a number"):
        read_table(tmp_path / "users.csv").numbers("25%")


@given(st.lists(st.floats(-9e99, 9e99), max_size=20), st.booleans())
def test_any_float_survives_being_text(values, comma):
    values = [*values, 0.5]
    cells = [repr(value).replace(".", "," if comma else ".") for value in values]
    assert read_table({"x": cells}).numbers("x").tolist() == values


def test_a_bad_cell_far_down_is_named(tmp_path):
    rows = ["1.5,2"] * 50_000
    rows[41_000] = "1.5,oops"
    (tmp_path / "users.csv").write_text("a,b\n" + "\n".join(rows))
    with pytest.raises(InputError, match="users.csv, column 'b', row 41001: 'oops'"):
        read_table(tmp_path / "users.csv").numbers("b")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"1.5,2\n3,4\n", "has no header"),
        ("a.csv", "id,x\nZoë,1\n".encode("latin-1"), "UTF-8"),
        ("a.csv", b"x,x\n1,2\n", "2 columns named 'x'"),
        ("a.csv", b"x,y\n1,2\n1,5,2\n3,4\n", "row 2 has more cells"),
        ("a.csv", b"x,y,z\n1,2,3\n4,5,6\n7,8", "row 3 has fewer cells"),
        ("a.csv", b"id,x\na,1\nb,2\nTotal,3", "row of totals"),
        ("a.csv", b"u1,3,7\nu2,4,5\n", "has no header"),
        ("a.parquet", b"PAR1 cut short", "as Parquet"),
        ("a.xlsx", b"PK", "as a spreadsheet"),
    ],
)
def test_unreadable_files(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name).numbers("x")
