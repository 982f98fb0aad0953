"""Writing a frame as CSV or Parquet."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.errors import InputError
from jaxbayes.files import (
    PARQUET_SUFFIXES,
    PathLike,
    compression_of,
    duckdb_errors,
    format_suffix,
    in_temporary_folder,
    open_database,
    replacing,
)

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^\s*[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_table(frames: "pd.DataFrame | Iterable[pd.DataFrame]", path: PathLike) -> int:
    """As Parquet if the name says so, else CSV (.tsv, .gz, .zst). Returns the number of rows."""
    tables = _tables(frames)
    with replacing(path) as scratch:
        if Path(path).suffix.lower() in PARQUET_SUFFIXES:
            return _write_parquet(tables, scratch)
        with pa.output_stream(str(scratch), compression=compression_of(path)) as file:
            return _write_csv(tables, file, "\t" if format_suffix(path) == ".tsv" else ",")


def print_csv(frames: "pd.DataFrame | Iterable[pd.DataFrame]") -> None:
    """Nothing is printed unless all of it can be."""
    with ExitStack() as stack:
        with in_temporary_folder("prepare the table"):
            written = stack.enter_context(tempfile.TemporaryFile())
            _write_csv(_tables(frames), written, ",")
            written.seek(0)
        try:
            shutil.copyfileobj(written, sys.stdout.buffer)
            sys.stdout.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise InputError(
                f"Cannot print the table: {error.strerror}. What was printed is incomplete; "
                "free some space or send it to another place."
            ) from None


def _tables(frames: "pd.DataFrame | Iterable[pd.DataFrame]") -> Iterator[pa.Table]:
    chunks = [frames] if hasattr(frames, "columns") else frames
    return (pa.Table.from_pandas(frame, preserve_index=False) for frame in chunks)


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> int:
    import pyarrow.parquet as pq

    first, rows = next(tables), 0
    labels = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(
        path, first.schema, use_dictionary=labels, write_page_checksum=True
    ) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"A column changes type from one input file to another ({error}). "
                    "Save the files alike, or write CSV."
                ) from None
            rows += len(table)
    return rows


def _write_csv(tables: Iterator[pa.Table], file: IO[bytes], separator: str) -> int:
    """DuckDB cannot append, so each chunk passes through a file of its own."""
    rows = 0
    with tempfile.TemporaryDirectory() as folder, open_database() as connection:
        part = Path(folder, "part.csv")
        for index, table in enumerate(tables):
            names = _as_text(pa.chunked_array([table.column_names])).to_pylist()
            safe = connection.from_arrow(pa.table(list(map(_as_text, table.columns)), names))
            with in_temporary_folder("prepare the table"), duckdb_errors():
                safe.write_csv(str(part), sep=separator, header=index == 0, use_tmp_file=False)
            with part.open("rb") as written:
                shutil.copyfileobj(written, file, 2**20)
            rows += len(table)
    return rows


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    risky = pc.match_substring_regex(column, _FORMULA_START)
    if not pc.any(risky).as_py():
        return column
    risky = pc.and_not(risky, pc.match_substring_regex(column, _SIGNED_NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column)
