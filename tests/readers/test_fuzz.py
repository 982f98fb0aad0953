"""A spoiled file gives a table or an InputError that names it, and nothing else."""

import gzip
import json
import random
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxbayes import InputError
from jaxbayes.readers.activity import Window, activity
from jaxbayes.readers.events import EventColumns, open_log
from jaxbayes.readers.exports import read_history, read_playlist
from jaxbayes.readers.sources import open_source, read_table
from tests.damage import spoil_bytes, spoil_json, spoil_member, zipped
from tests.exports import account, extended, playlists

EVENTS = pd.DataFrame(
    {
        "id": [f"u{row % 7}" for row in range(40)],
        "at": [f"2024-03-{row % 28 + 1:02}" for row in range(40)],
        "x": np.random.default_rng(0).normal(size=40).round(2),
    }
)
CSV = EVENTS.to_csv(index=False).encode()
HISTORY, PLAYLISTS = [extended("A"), extended("B"), account("C")], playlists(Mix=["A", "B"])
EXPORTIFY = "Track URI,Track Name,Album Name,Artist Name(s),Added At\n" + "".join(
    f"spotify:track:{row},Song {row},Album,Band,2024-01-01T00:00:00Z\n" for row in range(5)
)


def survivors(path, spoil, read, count):
    """What `read` gives for those of `count` spoiled files that it does not refuse."""
    results, refusals = [], []
    for seed in range(count):
        path.write_bytes(spoil(random.Random(seed)))
        try:
            results.append(read(path))
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert [message for message in refusals if path.name not in message] == []
    return results


def written(path):
    if path.suffix == ".xlsx":
        EVENTS.to_excel(path, index=False)
    elif path.suffix == ".parquet":
        table = pa.Table.from_pandas(EVENTS)
        pq.write_table(table, path, write_page_checksum=True)
    elif path.suffix == ".jsonl":
        EVENTS.to_json(path, orient="records", lines=True)
    elif path.suffix == ".txt":
        path.write_text(EVENTS.to_string(index=False))
    else:
        EVENTS.to_csv(path, index=False)
    return path.read_bytes()


def cells(path):
    table = read_table(path)
    return list(table.as_written("id")), table.numbers("x").tolist()


def totals(path):
    columns = EventColumns("id", "at", None, ("x",), (), None, None)
    with open_log(path, columns) as log:
        (found,) = activity(log, columns, Window(*log.days), 0)
    return found.signals["total_x"]


def songs(path):
    return [song for song, _ in read_playlist("playlist", path, None).items]


@pytest.mark.parametrize("ending", ["csv.gz", "csv.zip", "csv.bz2", "csv.xz", "xlsx", "parquet"])
def test_a_file_with_checksums_is_read_right_or_refused(ending, tmp_path):
    good = written(path := tmp_path / f"events.{ending}")
    right = cells(path)
    assert all(got == right for got in survivors(path, lambda r: spoil_bytes(good, r), cells, 50))


@pytest.mark.parametrize("ending", ["csv", "txt", "jsonl"])
def test_spoiled_text_loses_no_rows_beyond_the_damage(ending, tmp_path):
    good = written(path := tmp_path / f"events.{ending}")

    def lost(path):
        return path.read_bytes().count(b"\n") - 1 - len(cells(path)[0])

    assert max(survivors(path, lambda rng: spoil_bytes(good, rng), lost, 20)) <= 1


def test_a_workbook_with_a_spoiled_part(tmp_path):
    good = written(path := tmp_path / "events.xlsx")
    found = survivors(path, lambda rng: spoil_member(good, rng), cells, 60)
    assert all(len(ids) <= len(EVENTS) for ids, _ in found)


def test_a_log_with_odd_values(tmp_path):
    def spoil(rng):
        return json.dumps(spoil_json(EVENTS[:8].to_dict("records"), rng)).encode()

    assert all(np.isfinite(x).all() for x in survivors(tmp_path / "log.json", spoil, totals, 12))


@pytest.mark.parametrize(
    ("good", "read"),
    [(HISTORY, lambda path: [play.song for play in read_history(path)[0]]), (PLAYLISTS, songs)],
)
def test_exports_with_odd_values_or_spoiled_bytes(good, read, tmp_path):
    def spoil(rng):
        member = {"endsong Playlist.json": json.dumps(good)}
        archive = zipped(member, rng.choice([zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA]))
        return rng.choice([json.dumps(spoil_json(good, rng)).encode(), spoil_bytes(archive, rng)])

    found = survivors(tmp_path / "export", spoil, read, 400)
    assert all("".join(song).encode() for each in found for song in each)


def test_a_spoiled_exportify_file(tmp_path):
    def spoil(rng):
        return spoil_bytes(EXPORTIFY.encode(), rng)

    assert all(0 < len(each) <= 5 for each in survivors(tmp_path / "mix.csv", spoil, songs, 200))
    (tmp_path / "mix.csv").write_text(EXPORTIFY.replace("Song 3", '"Song 3'))
    with pytest.raises(InputError, match="open quote at or above line 6"):
        songs(tmp_path / "mix.csv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(CSV)[:-8] + bytes(8), "damaged"),
        ("a.csv.zst", pa.compress(CSV * 400, "zstd", asbytes=True)[:-5], "damaged"),
        ("a.zip", zipped({"inner.xlsx": CSV}), "a.zip as a spreadsheet"),
        ("a.csv", b"y,x\n1,2\n" + b"," * 500_000, "more than 16,384 cells"),
        ("a.csv", b'x,y\n1,a\n3,"b\n5,c\n', "every quote closed"),
        ("a.csv", b"9" * 5000 + b",x\n1,oops\n", "row 1: 'oops'"),
        ("a.csv", b"y;x\n5;1.200\n6;3.450\n", "'1.200' could hold a decimal mark or a thousands"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_that_are_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name).numbers("x")


@pytest.mark.parametrize(
    "text",
    [
        "y,x\n5,1.200\n6,3.450\n",
        "y;x\n0.5;1.200\n6;3.450\n",
        "y, kg;x\n0,5;1,2\n6,5;3,45\n",
        "tags,x\na;b,1.2\nc;d,3.45\n",
        '"a;b",x\n"c;d",1.2\n"e;f",3.45\n',
        "y,\tx\n5,\t1.2\n6,\t3.45\n",
        "y x\n5 1.2\n6 3.45\n",
    ],
)
def test_the_separator_is_told_from_other_marks(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert read_table(tmp_path / "a.csv").numbers("x").tolist() == [1.2, 3.45]


def test_a_spreadsheet_error_is_not_a_blank(tmp_path):
    book = openpyxl.Workbook()
    for row in ("y", "x"), (1, "#N/A"), (2, 0.5), (3, "#DIV/0!"):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="row 3: '#DIV/0!'"):
        read_table(tmp_path / "a.xlsx").numbers("x")


def test_a_small_file_that_unpacks_to_much_is_read_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxbayes.readers.sources._MOST_CELLS_HELD", 10_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"y,x\n" + b"1,2\n" * 50_000))
    assert open_source(tmp_path / "a.csv.gz").streamed


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1.7e9, -1e18], "row 2: the time is not in the years"),
        (["2024-01-01", "now"], "row 2: 'now' is not a time"),
        ([[1], [2]], "not times"),
    ],
)
def test_impossible_times(times, message):
    with pytest.raises(InputError, match=message):
        totals(pa.table({"id": ["a", "b"], "at": times, "x": [1, 2]}))


def test_padding_does_not_make_two_users_of_one():
    assert totals({"id": ["a", "a "], "at": ["2024-01-01"] * 2, "x": [1, 2]}).tolist() == [3]
