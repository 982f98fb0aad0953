"""From a grid of text to a table: finding the header, and passing over titles and empty rows."""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import chain, compress, pairwise, zip_longest
from pathlib import Path
from statistics import multimode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.errors import InputError
from jaxbayes.readers.numbers import mostly_numbers

HEADER_WITHIN = 30  # rows
_TOTAL = re.compile(r"((grand )?totals?|sum|average):?", re.IGNORECASE)


def tables_in(path: Path, chunks: Iterator[pa.Table]) -> Iterator[tuple[pa.Table, int]]:
    """Each chunk as a table, and how many empty rows were left out of it.

    An empty cell is "", and null is a cell that its row stops short of.
    """
    first = next(chunks)
    top = [list(row.values()) for row in first.slice(0, HEADER_WITHIN).to_pylist()]
    index = _header_row(path, [[cell.strip() for cell in row if cell is not None] for row in top])
    header, first, before = top[index], first.slice(index + 1), 0
    width = 1 + max(place for place, name in enumerate(header) if name and name.strip())
    # A column with no name is kept only if it holds something beside the others.
    kept = [name is not None and bool(name.strip()) for name in header]
    if unnamed := [i for i, name in enumerate(header) if name is not None and not kept[i]]:
        in_table = reduce(pc.or_, map(_is_filled, first.columns[:width]))
        for place in unnamed:
            kept[place] = bool(pc.any(pc.and_(in_table, _is_filled(first[place]))).as_py())
    for body, following in pairwise(chain([first], chunks, [None])):
        table, skipped = _tidied(path, header, kept, body, before, last=following is None)
        before += len(table)
        if following is None:
            _refuse_totals(path, table)
        yield table, skipped


def _tidied(
    path: Path,
    header: list[str | None],
    kept: list[bool],
    body: pa.Table,
    before: int,
    *,
    last: bool,
) -> tuple[pa.Table, int]:
    # Cells past the end of the header are looked at too, to be refused.
    places = [
        place
        for place, name in enumerate(header)
        if kept[place] or (name is None and body[place].null_count < len(body))
    ]
    reaches_the_end = body[max(place for place in places if kept[place])].is_valid()
    body = body.select(places)
    filled = pa.table([_is_filled(column) for column in body.columns], body.column_names)
    keep, skipped = reduce(pc.or_, filled.columns), 0
    if not pc.all(keep, min_count=0).as_py():
        keep, skipped = _rows_to_keep(keep.to_numpy(), filled, reaches_the_end.to_numpy(), last)
        body, filled = body.filter(keep), filled.filter(keep)
    names, columns = [], []
    for place, column, has_text in zip(places, body, filled, strict=True):
        if (name := header[place]) is None:
            _refuse_ragged(path, has_text, before, "more")
        else:
            _refuse_ragged(path, column.is_null(), before, "fewer")
            names.append(name.strip())
            columns.append(
                column if pc.all(has_text).as_py() else pc.if_else(has_text, column, None)
            )
    return pa.table(columns, names), skipped


def _rows_to_keep(
    has_text: np.ndarray, filled: pa.Table, whole: np.ndarray, last: bool
) -> tuple[np.ndarray, int]:
    """Where every column has gaps, a row of blank cells is a user with nothing recorded."""
    inside = whole & ~has_text & ((np.cumsum(has_text[::-1])[::-1] > 0) | (not last))
    counts = [pc.sum(column).as_py() for column in filled.columns]
    if max(counts) < has_text.sum():
        return has_text | inside, 0
    return has_text, int(inside.sum())


def _is_filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    blank = pc.or_(pc.equal(column, ""), pc.ascii_is_space(column))
    return pc.invert(pc.fill_null(blank, True))


def _refuse_ragged(path: Path, ragged: pa.ChunkedArray, before: int, comparison: str) -> None:
    if (row := pc.index(ragged, True).as_py()) >= 0:
        raise InputError(
            f"{path}, row {before + row + 1} has {comparison} cells than the header. Give each row "
            "a cell for every column, quote text that holds the separator, and remove any footer."
        )


def _refuse_totals(path: Path, table: pa.Table) -> None:
    for column in table.columns if table.num_rows else ():
        last = column[-1].as_py() or ""
        if _TOTAL.fullmatch(last.strip()) and pc.sum(pc.equal(column, last)).as_py() == 1:
            raise InputError(f"{path} ends in a row marked {last!r}. Remove that row of totals.")


def _header_row(path: Path, top: list[list[str]]) -> int:
    """The first row that is about as full as any. Emptier rows above it are titles."""
    rows = [row for row in top if any(row)]
    if not rows:
        raise InputError(f"{path} is empty. Give a file with a header and rows below it.")
    usual_length = max(multimode(map(len, rows)))
    rows = [row for row in rows if len(row) <= usual_length]
    # A lone cell in its column is a note beside the table, and does not make its row fuller.
    shared = [sum(map(bool, cells)) > (len(rows) > 2) for cells in zip_longest(*rows)]
    fullest = max(1, *(sum(map(bool, compress(row, shared))) for row in rows))
    # A saved index leaves the first name blank, which still makes a header.
    filled = [sum(map(bool, row)) for row in top]
    counts = [n + (n > 1 and not row[0]) for n, row in zip(filled, top, strict=True)]
    index = next(i for i, count in enumerate(counts) if count >= 0.8 * fullest)
    if (
        index
        and 2 * filled[index - 1] >= fullest > 3
        and _has_numbers(top[index]) > _has_numbers(top[index - 1])
    ):
        index -= 1  # a header in which several columns have no name
    names = [name for name in top[index] if name]
    numbered = [int(n) for n in names if re.fullmatch(r"\d{1,18}", n)]  # years, or positions
    in_sequence = len(numbered) > 1 and all(b == a + 1 for a, b in pairwise(numbered))
    worded = [name.replace("%", " percentile") for name in names]
    if mostly_numbers(pa.chunked_array([worded])) and not in_sequence:
        raise InputError(f"{path} has no header. Put a name for each column above the numbers.")
    return index


def _has_numbers(row: list[str]) -> bool:
    return any(re.fullmatch(r"[-+]?\d[\d.,:/ -]*", cell) for cell in row)
