"""Writing a frame as CSV or Parquet."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.files import PARQUET_SUFFIXES, PathLike, replacing

if TYPE_CHECKING:
    import pandas as pd

_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^\s*[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_table(frame: "pd.DataFrame", path: PathLike) -> None:
    """Parquet if the name ends in .parquet, else CSV (.tsv for tabs, .gz or .zst)."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    suffixes = [suffix.lower() for suffix in Path(path).suffixes[-2:] or [""]]
    with replacing(path) as scratch:
        if suffixes[-1] in PARQUET_SUFFIXES:
            import pyarrow.parquet as pq

            pq.write_table(table, scratch)
        else:
            _write_csv(
                table,
                scratch,
                tabs=".tsv" in suffixes,
                compression=_COMPRESSIONS.get(suffixes[-1], "none"),
            )


def print_csv(frame: "pd.DataFrame") -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        write_table(frame, path)
        with path.open("rb") as written:
            shutil.copyfileobj(written, sys.stdout.buffer)


def _write_csv(table: pa.Table, path: Path, *, tabs: bool, compression: Any) -> None:
    import duckdb

    names = _as_text(pa.chunked_array([table.column_names])).to_pylist()
    safe = pa.table([_as_text(column) for column in table.columns], names)
    try:
        with duckdb.connect() as connection:
            connection.from_arrow(safe).write_csv(
                str(path),
                sep="\t" if tabs else ",",
                header=True,
                compression=compression,
                use_tmp_file=False,
            )
    except duckdb.IOException as error:
        raise OSError(str(error)) from error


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
