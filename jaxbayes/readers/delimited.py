"""CSV and its relatives, every cell as text so that ids stay as they were written."""

import glob
from functools import reduce
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.errors import InputError
from jaxbayes.readers.numbers import mostly_numbers

_HEADER_WITHIN = 30  # rows


def read_delimited(path: Path) -> pa.Table:
    """DuckDB finds the separator and the quoting; the header and the empty rows are left to us."""
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            cells = connection.read_csv(
                glob.escape(str(path.resolve())),
                header=False,
                all_varchar=True,
                null_padding=True,
                skiprows=0,
                comment="",
                hive_partitioning=False,
            ).to_arrow_table()
    except duckdb.Error as error:
        raise InputError(
            f"Cannot read {path} as CSV. Save it as UTF-8 CSV or as Parquet. {_cause(error)}"
        ) from None
    top = [[(cell or "").strip() for cell in row.values()] for row in _top_rows(cells)]
    header = _header_row(path, top)
    body = cells.slice(header + 1).rename_columns(top[header])
    filled = [pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in body.columns]
    used = [i for i, name in enumerate(top[header]) if name or pc.any(filled[i]).as_py()]
    keep = pc.fill_null(reduce(pc.or_kleene, filled), False)
    body = body.select(used)
    return body if pc.all(keep).as_py() else body.filter(keep)


def _top_rows(cells: pa.Table) -> list[dict[str, str | None]]:
    return list(cells.slice(0, _HEADER_WITHIN).to_pylist())


def _header_row(path: Path, top: list[list[str]]) -> int:
    """The first row that is about as full as any. Emptier rows above it are titles."""
    counts = [sum(map(bool, row)) for row in top]
    if not any(counts):
        raise InputError(f"{path} is empty. Give a file with a header and a row for each user.")
    # A saved index leaves the first name blank, which still makes a header.
    widths = [n + (n > 1 and not row[0]) for n, row in zip(counts, top, strict=True)]
    index = next(i for i, width in enumerate(widths) if width >= max(counts) - max(counts) // 5)
    names = [name for name in top[index] if name]
    counting = names == [str(i) for i in range(len(names))]
    if not counting and all(mostly_numbers(pa.chunked_array([[name]])) for name in names):
        raise InputError(f"{path} has no header. Put a row of column names above the numbers.")
    return index


def _cause(error: duckdb.Error) -> str:
    """DuckDB's account, without its echo of the line or its advice on options that we lack."""
    lines = str(error).split("Possible")[0].split("The search space")[0].splitlines()
    wanted = ("Error", "Expected", "Invalid", "Value with", "It was not", "Maximum")
    return " ".join(line.strip()[:200] for line in lines if line.startswith(wanted))
