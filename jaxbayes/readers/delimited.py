"""CSV and its relatives, every cell as text so that ids stay as they were written."""

import glob
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.readers.grid import top_rows
from jaxbayes.readers.scanning import connection, in_chunks


def delimited_cells(path: Path, name: Path, cells: int | None) -> Iterator[pa.Table]:
    """DuckDB finds the separator. `name` is what messages call the file."""
    chunks = _read_cells(path, name, cells)
    top = top_rows(first := next(chunks))
    if separator := _beside_decimal_commas(top):
        return _read_cells(path, name, cells, sep=separator)
    widths = [len((row[0] or "").split()) for row in top]
    if first.num_columns == 1 and 2 * sum(width > 1 for width in widths) > len(top):
        return (_split_at_spaces(chunk, max(widths)) for chunk in chain([first], chunks))
    return chain([first], chunks)


def _beside_decimal_commas(top: list[list[str | None]]) -> str | None:
    """With a decimal comma in every number, DuckDB takes those for the separators."""
    for separator in ";\t|":
        rows = [row for row in top if any(separator in (cell or "") for cell in row)]
        if 2 * len(rows) > len(top) and len(rows[0]) > 1 and rows[0][1] is None:
            return separator
    return None


def _split_at_spaces(lines: pa.Table, width: int) -> pa.Table:
    """One more column is kept, so that a row with too many cells shows."""
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines.column(0)))
    padded = pc.list_slice(words, 0, width + 1, return_fixed_size_list=True)
    return pa.table({str(index): pc.list_element(padded, index) for index in range(width + 1)})


def _read_cells(path: Path, name: Path, cells: int | None, **options: Any) -> Iterator[pa.Table]:
    remedy = "Save it as Parquet, or as UTF-8 with one kind of separator and line ending."
    with connection(f"Cannot read {name} as CSV. {remedy}") as database:
        rows = database.read_csv(
            glob.escape(str(path.resolve())),
            header=False,
            all_varchar=True,
            null_padding=True,
            na_values=["\x01"],
            parallel=False,  # which cannot pad rows that have quoted line breaks
            comment="",
            quotechar='"',  # left to guess, it may take apostrophes for quotes, or see none
            escapechar='"',
            hive_partitioning=False,
            **options,
        )
        yield from in_chunks(rows, cells)
