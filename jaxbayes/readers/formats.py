"""The cells of a CSV file, a JSON file or a spreadsheet. DuckDB and calamine do the parsing."""

from __future__ import annotations

import csv
import glob
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import zip_longest
from pathlib import Path
from statistics import multimode
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.checks import listed
from jaxbayes.errors import InputError
from jaxbayes.files import compression_of, open_database
from jaxbayes.readers.grid import HEADER_WITHIN
from jaxbayes.readers.unpacking import plain_stream, unpacking

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_MOST_COLUMNS = 2**14  # as in a spreadsheet; DuckDB sets memory aside for each
_GLANCE_BYTES = 2**18
_MARKS = ";\t|,"  # a tie goes to the first, since a comma has other uses
_NO_MARK = "\x1f"  # so that each line is one cell
_NOT_SEPARATING = re.compile(r'(?<![^,;|\s])"[^"]*(?:""[^"]*)*"?|(?<=,)\t')
_CSV_REMEDY = "Save it as Parquet, or as UTF-8 with one kind of separator and every quote closed."
_CAUSES = ("Error", "Expected", "Invalid", "Value with", "It was not", "Maximum", "Binder")
_JSON_NUMBERS = ("BIGINT", "UBIGINT", "DOUBLE", "BOOLEAN")
_LONGEST_GAP = (
    100  # more empty rows of a sheet than this are space, not users with nothing recorded
)
_LEAST_SPARSE_CELLS = 2**20


class Separator(NamedTuple):
    mark: str | None  # None for one column, or for columns padded with spaces
    cells: int  # in the longest of the first lines, or in a usual one where there is no mark


def separator_of(path: Path, name: Path) -> Separator:
    """From the first lines. DuckDB's own guess takes decimal commas for separators.

    Here and below, `name` is what messages call the file, which `path` may be unpacked from.
    """
    with plain_stream(path) as stream:
        text = stream.read(_GLANCE_BYTES).decode("utf-8-sig", "replace")
    lines = [*filter(str.strip, re.split("[\r\n]", _NOT_SEPARATING.sub("_", text)))]
    top = lines[:HEADER_WITHIN]
    rows = top[len(top) // 2 :]  # below any titles

    def agreeing_lines(mark: str) -> int:
        counts = [line.count(mark) for line in top]
        return max(counts.count(count) for count in counts if count)

    if marks := [m for m in _MARKS if 2 * sum(m in row for row in rows) >= len(rows) > 0]:
        mark = max(marks, key=agreeing_lines)
        found = Separator(mark, 1 + max(line.count(mark) for line in lines))
    else:
        found = Separator(None, max(multimode(len(row.split()) for row in rows), default=1))
    if found.cells > _MOST_COLUMNS:
        raise InputError(
            f"{name} has a line of more than {_MOST_COLUMNS:,} cells. "
            "Give each row a line of its own, and keep only the columns needed."
        )
    return found


def csv_cells(
    path: Path, name: Path, separator: Separator, chunk_cells: int | None
) -> Iterator[pa.Table]:
    """Chunks of text, so that ids stay as they were written, with null past the end of a row."""
    mark, width = separator.mark or _NO_MARK, separator.cells if separator.mark else 1
    with _parsing(f"Cannot read {name} as CSV. {_CSV_REMEDY}") as database:
        rows = database.read_csv(
            _literal(path),
            auto_detect=False,
            columns={str(index): "VARCHAR" for index in range(width + 2)},
            sep=mark,
            header=False,
            null_padding=True,
            na_values=["\x01"],
            parallel=False,  # which cannot pad rows that have quoted line breaks
            # Together, these two take any mixture of line ends. With a guessed one, text is lost.
            strict_mode=False,
            lineterminator=r"\n",  # type: ignore[arg-type]
            comment="",
            quotechar='"',
            escapechar='"',
            **_file_options(path),
        )
        # DuckDB cuts a row short at the last column, so a row that gets there is marked too long.
        rows = rows.select(
            f'* EXCLUDE ("{width + 1}") '
            f"""REPLACE (if("{width + 1}" IS NULL, "{width}", '...') AS "{width}")"""
        )
        for chunk in _in_chunks(rows, chunk_cells):
            if _has_line_break(chunk):
                _require_closed_quotes(path, name, mark, path.stat().st_mtime_ns)
            padded = separator.mark is None and separator.cells > 1
            yield _split_at_spaces(chunk.column(0), separator.cells) if padded else chunk


def _has_line_break(chunk: pa.Table) -> bool:
    texts = (bytes(part.buffers()[2] or b"") for column in chunk for part in column.chunks)
    return any(b"\n" in text or b"\r" in text for text in texts)


@lru_cache
def _require_closed_quotes(path: Path, name: Path, mark: str, _modified: int) -> None:
    """To DuckDB, the rows below a quote that is left open are one cell of several lines."""
    with io.TextIOWrapper(plain_stream(path), "utf-8-sig", newline="") as text:
        reader, sound_lines = csv.reader(text, delimiter=mark, strict=True), 0
        try:
            for _ in reader:
                sound_lines = reader.line_num
        except csv.Error:
            raise InputError(
                f"{name} has a stray quote in line {sound_lines + 1}. {_CSV_REMEDY}"
            ) from None


def _split_at_spaces(lines: pa.ChunkedArray, width: int) -> pa.Table:
    """One more column is kept, so that a row with too many cells shows."""
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
    padded = pc.list_slice(words, 0, width + 1, return_fixed_size_list=True)
    return pa.table({str(index): pc.list_element(padded, index) for index in range(width + 1)})


def json_tables(path: Path, name: Path, chunk_cells: int | None) -> Iterator[pa.Table]:
    """Of JSON Lines, or an array of objects. Numbers keep their type, and all else is text."""
    with _parsing(f"Cannot read {name} as JSON Lines. Give one object on each line.") as database:
        read = partial(database.read_json, _literal(path), records="true", **_file_options(path))
        # Every key is a column, however few lines have it, up to as many as a table may have.
        found = read(
            sample_size=-1,
            map_inference_threshold=_MOST_COLUMNS,
            field_appearance_threshold=1 / _MOST_COLUMNS,
        )
        kinds = {
            column: str(kind) if str(kind) in _JSON_NUMBERS else "VARCHAR"
            for column, kind in zip(found.columns, found.types, strict=True)
        }
        if floats := [column for column, kind in kinds.items() if kind == "DOUBLE"]:
            # Whole numbers too long for 64 bits are ids, which rounding would merge.
            sizes = ", ".join(f"max(#{found.columns.index(column) + 1})" for column in floats)
            largest = found.aggregate(sizes).fetchall()[0]
            kinds |= {c: "VARCHAR" for c, size in zip(floats, largest, strict=True) if size > 2**63}
        yield from _in_chunks(read(columns=kinds), chunk_cells)


@contextmanager
def _parsing(problem: str) -> Iterator[DuckDBPyConnection]:
    """`problem` begins the message if the file cannot be read."""
    import duckdb

    try:
        with open_database() as database:
            yield database
    except (duckdb.Error, OSError, UnicodeError, pa.ArrowInvalid) as error:  # Arrow relays DuckDB's
        # Without DuckDB's echo of the line, or its advice on options that we lack.
        lines = str(error).split("Possible")[0].split("The search space")[0].splitlines()
        cause = " ".join(line.strip()[:200] for line in lines if line.startswith(_CAUSES))
        raise InputError(f"{problem} {cause}") from None


def _file_options(path: Path) -> dict[str, Any]:
    """Or DuckDB would not know `.GZ`, and a folder named `week=7` would overwrite that column."""
    return {"compression": compression_of(path) or "uncompressed", "hive_partitioning": False}


def _literal(path: Path) -> str:
    return glob.escape(str(path.resolve()))


def _in_chunks(rows: DuckDBPyRelation, cells: int | None) -> Iterator[pa.Table]:
    """At least one chunk, of about so many cells or of all."""
    reader = rows.to_arrow_reader(max(1024, (cells or 2**22) // len(rows.columns)))
    chunks = (pa.table(batch) for batch in reader) if cells else iter([reader.read_all()])
    yield next(chunks, reader.schema.empty_table())
    yield from chunks


def workbook_cells(path: Path, name: Path) -> pa.Table:
    """As text, of the one sheet that holds a table. Sheets of a few notes do not count."""
    read = _sparse_sheets if _is_mostly_empty(path, name) else _dense_sheets
    try:
        sheets = {title: _filled_columns(rows) for title, rows in read(path)}
    except MemoryError:
        raise
    except Exception as error:  # openpyxl has no class of its own for a damaged file
        raise InputError(f"Cannot read {name} as a spreadsheet ({error}). Save it again.") from None
    tables = [
        title
        for title, columns in sheets.items()
        if sum(len(cells) > max(5, cells.count(None) + 1) for cells in columns) > 1
    ]
    if len(tables) > 1:
        raise InputError(
            f"{name} has tables on the sheets {listed(tables)}. "
            "Save the one to read as a file of its own."
        )
    candidates = [sheets[title] for title in tables or sheets]
    columns = max(candidates, key=lambda cells: sum(map(len, cells)), default=[])
    return pa.table(
        {str(i): pa.array(map(_as_text, cells), pa.string()) for i, cells in enumerate(columns)}
    )


def _is_mostly_empty(path: Path, name: Path) -> bool:
    """Whether an xlsx sheet spans more cells than it has bytes, as when one cell lies far off."""
    if not zipfile.is_zipfile(path):
        return False
    with unpacking(name, "Save it again."), zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():  # calamine does not verify the checksums
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        for member in archive.infolist():
            with archive.open(member) as xml:
                corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', xml.read(4096))
            if corner:
                width = sum(26**i * (code - 64) for i, code in enumerate(corner[1][::-1]))
                if width * int(corner[2]) > max(_LEAST_SPARSE_CELLS, member.file_size):
                    return True
    return False


def _dense_sheets(path: Path) -> Iterator[tuple[str, Iterable[Sequence[object]]]]:
    """calamine is the faster by far, but holds every cell up to the last, empty or not."""
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as book:
        for title in book.sheet_names:
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            if sheet.height:
                yield title, sheet.iter_rows(preserve_errors=True, empty_as_none=True)


def _sparse_sheets(path: Path) -> Iterator[tuple[str, Iterable[Sequence[object]]]]:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # so that each row ends at its own last cell
            yield sheet.title, sheet.iter_rows(values_only=True)


def _filled_columns(rows: Iterable[Sequence[object]]) -> list[tuple[object, ...]]:
    kept: list[Sequence[object]] = []
    gap = 0
    for row in rows:
        if row.count(None) == len(row):
            gap += 1
        else:
            kept += [()] * (gap if kept and gap <= _LONGEST_GAP else 0) + [row]
            gap = 0
    return [cells for cells in zip_longest(*kept) if cells.count(None) < len(cells)]


def _as_text(cell: object) -> str:
    if not isinstance(cell, float):
        return "" if cell is None else str(getattr(cell, "value", cell))  # an error has a value
    text = f"{cell:.0f}" if cell.is_integer() and abs(cell) < 1e21 else repr(cell)
    return f"{text}0" if re.fullmatch(r"-?\d{1,3}\.\d{3}", text) else text  # so not thousands
