import gzip
import json
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from jaxbayes import InputError
from jaxbayes.readers import unpacking
from jaxbayes.readers.sources import read_table

USERS = pd.DataFrame(
    {"id": ["007", "2024-01-05", "1e3", "x", "y", "z"], "spend": [1.234, 5, np.nan, -0.25, 0, 1e9]}
)


def write(path):
    if ".json" in path.name:
        USERS.to_json(path, orient="records", lines=".jsonl" in path.name)
    elif path.suffix == ".xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"Notes": ["From the shop"]}).to_excel(
                book, sheet_name="About", index=False
            )
            USERS.to_excel(book, sheet_name="Users", index=False, startrow=2, startcol=1)
            book.sheets["Users"]["A1"] = "Users in March"
    elif path.suffix == ".parquet":
        USERS.to_parquet(path)
    elif path.suffix == ".txt":
        path.write_text(USERS.to_string(index=False, float_format="{:.4f}".format))
    else:
        USERS.to_csv(path, index=False)
    return path


def assert_users(table, ignored=None):
    assert [name for name in table.names if name != ignored] == ["id", "spend"]
    assert list(table.as_written("id")) == USERS["id"].tolist()
    np.testing.assert_array_equal(table.numbers("spend"), USERS["spend"])


@pytest.mark.parametrize(
    "ending",
    ["jsonl", "jsonl.gz", "json", "xlsx", "txt", "csv.zip", "csv.bz2", "csv.xz", "jsonl.zip"],
)
def test_every_format_gives_the_same_table(ending, tmp_path):
    assert_users(read_table(write(tmp_path / f"users.{ending}")))


@pytest.mark.parametrize("ending", ["jsonl", "xlsx", "csv.zip", "csv.bz2", "csv.xz"])
def test_a_damaged_file_is_named(ending, tmp_path):
    path = write(tmp_path / f"users.{ending}")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=f"users.{ending}"):
        read_table(path)


def test_a_cell_of_text_among_numbers_is_named(tmp_path):
    (path := tmp_path / "users.jsonl").write_text('{"x": 1.5}\n{"x": 2}\n{"x": "lots"}\n')
    with pytest.raises(InputError, match="column 'x', row 3: 'lots'"):
        read_table(path).numbers("x")


def test_several_tables_and_large_archives_are_refused(tmp_path, monkeypatch):
    with (
        pd.ExcelWriter(tmp_path / "two.xlsx") as book,
        zipfile.ZipFile(tmp_path / "two.zip", "w") as zipped,
    ):
        for name in ("March", "April"):
            USERS.to_excel(book, sheet_name=name)
            zipped.writestr(name, USERS.to_csv())
    for name in ("two.xlsx", "two.zip"):
        with pytest.raises(InputError, match="'March', 'April'"):
            read_table(tmp_path / name)
    monkeypatch.setattr(unpacking, "MOST_UNPACKED_GIB", 1e-8)
    for ending in ("zip", "xz"):
        with pytest.raises(InputError, match="unpacks to more than"):
            read_table(write(tmp_path / f"users.csv.{ending}"))


def test_long_ids_and_a_header_with_unnamed_columns(tmp_path):
    ids = ["12345678901234567890123", "12345678901234567890124"]
    (path := tmp_path / "users.jsonl").write_text("".join(f'{{"id": {each}}}\n' for each in ids))
    assert list(read_table(path).as_written("id")) == ids
    (path := tmp_path / "log.csv").write_text("user,day,,\nx,2024-01-01,2,a\ny,2024-01-02,3,b\n")
    assert list(read_table(path).as_written("user")) == ["x", "y"]


@pytest.mark.parametrize("name", ["U.CSV.GZ", "U.Csv.Zst", "U.JSONL.GZ", "U.XLSX.GZ", "U.CSV.XZ"])
def test_the_case_of_a_name_does_not_matter(name, tmp_path):
    plain, packing = name.lower().rsplit(".", 1)
    content = write(tmp_path / plain).read_bytes()
    pack = {"gz": gzip.compress, "xz": lzma.compress}.get(packing, pa.Codec("zstd").compress)
    (tmp_path / name).write_bytes(pack(content))
    assert_users(read_table(tmp_path / name))


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_folder_s_name_is_not_data(ending, tmp_path):
    (folder := tmp_path / "spend=7" / "week=1").mkdir(parents=True)
    assert_users(read_table(write(folder / f"users.{ending}")))


@pytest.mark.parametrize(("keys", "on_a_line"), [(250, 250), (40, 3), (400, 1)])
def test_every_key_of_json_lines_is_a_column(keys, on_a_line, tmp_path):
    rows = [{f"k{(row + i) % keys}": row + 0.5 for i in range(on_a_line)} for row in range(400)]
    (path := tmp_path / "users.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table, expected = read_table(path), pd.DataFrame(rows)
    assert {*table.names} == {*expected}
    np.testing.assert_array_equal(np.transpose([table.numbers(n) for n in expected]), expected)


def test_ids_in_place_of_keys_are_refused(tmp_path):
    (path := tmp_path / "users.jsonl").write_text(
        "".join(f'{{"u{i}": 1}}\n' for i in range(20_000))
    )
    with pytest.raises(InputError, match="one object on each line"):
        read_table(path)


@pytest.mark.parametrize("cell", ["F5", "F12", "Z500", "Z1000000", "XFD2000", "XFD1048576"])
@pytest.mark.parametrize("sheet", ["About", "Users"])
def test_a_stray_cell_changes_nothing(cell, sheet, tmp_path):
    book = openpyxl.load_workbook(write(path := tmp_path / "users.xlsx"))
    book[sheet][cell] = "check this"
    book.save(path)
    assert_users(read_table(path), ignored="")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_far_off_cell_takes_no_memory(tmp_path):
    book = openpyxl.load_workbook(write(path := tmp_path / "users.xlsx"))
    book["Users"]["Z1000000"] = "check this"
    book.save(path)
    code = f"""
from jaxbayes.readers.sources import read_table
read_table({str(path)!r})
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 300_000  # KiB
