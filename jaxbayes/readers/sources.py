"""Whatever a user passes as data, as a Table."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxbayes.checks import listed
from jaxbayes.errors import InputError
from jaxbayes.files import OTHER_TABLE_FORMATS, PARQUET_SUFFIXES, matching_files
from jaxbayes.readers.table import Table

_IN_MEMORY = "the data"


def read_table(data: Any, *array_names: Sequence[object]) -> Table:
    """A bare array takes the first of `array_names` that has one name for each of its columns."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return _from_files(os.fspath(data))
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        columns = [data.iloc[:, i] for i in range(data.shape[1])]
        return _from_columns(list(data.columns), columns, data.index)
    if isinstance(data, Mapping) or (pandas and isinstance(data, pandas.Series)):
        values = [value if np.ndim(value) else [value] for _, value in data.items()]
        return _from_columns(list(data.keys()), values)
    if hasattr(data, "__arrow_c_stream__"):
        try:
            return _from_arrow(_IN_MEMORY, pa.table(data))
        except (pa.ArrowException, TypeError) as error:
            raise InputError(
                f"Cannot read this {type(data).__name__} as a table ({error}). "
                "Select the columns needed, as ordinary numbers or text."
            ) from None
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = list(dict.fromkeys(name for row in data for name in row))
        return _from_columns(names, [[row.get(name) for row in data] for name in names])
    return _from_array(data, array_names)


def _from_array(data: Any, choices: tuple[Sequence[object], ...]) -> Table:
    try:
        array = np.asanyarray(data)
    except ValueError:
        raise InputError("The rows of the data differ in length. Pad them with NaN.") from None
    if array.dtype.names:
        return _from_columns(array.dtype.names, [array[name] for name in array.dtype.names])
    if array.ndim not in (1, 2):
        raise InputError(
            f"Cannot use a {type(data).__name__} as data. Give a CSV or Parquet path, "
            "a pandas, polars or Arrow table, a dict of columns, or a 2-D array."
        )
    array = np.atleast_2d(array)
    positions = [str(i) for i in range(array.shape[1])]
    fitting = (names for names in choices if len(names) == len(positions))
    names = next((names for names in fitting if not {*map(str, names)} <= {*positions}), positions)
    return _from_columns(names, list(array.T))


def _from_columns(names: Sequence[object], columns: list[Any], index: Any = None) -> Table:
    lengths = {str(name): len(column) for name, column in zip(names, columns, strict=True)}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The columns differ in length: {lengths}. Give each one value a row.")

    @cache
    def load(position: int) -> pa.ChunkedArray:
        column = columns[position]
        if isinstance(column, pa.ChunkedArray):
            return column
        if np.ndim(column) != 1:
            raise InputError(f"Column {names[position]!r} has several values a row. Split it up.")
        if hasattr(column, "__array_namespace__") and not np.ma.isMaskedArray(column):
            column = np.asarray(column)
            column = column.astype(column.dtype.newbyteorder("="), copy=False)
        try:
            array = pa.array(column, from_pandas=getattr(column, "dtype", None) != np.float64)
        except (pa.ArrowException, OverflowError):  # cells of mixed types
            array = pa.array([None if cell is None else str(cell) for cell in column])
        return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])

    rows = max(lengths.values(), default=0)
    return Table(tuple(map(str, names)), load, ((_IN_MEMORY, rows),), index)


def _from_arrow(source: str, table: pa.Table, skipped: int = 0) -> Table:
    return Table(
        tuple(table.column_names), table.column, ((source, table.num_rows),), skipped=skipped
    )


def _from_files(pattern: str) -> Table:
    first, *others = tables = [_from_file(path) for path in matching_files(pattern)]
    for other in others:
        if odd := sorted({*first.names} ^ {*other.names}):
            raise InputError(
                f"{first.source} and {other.source} differ in the columns {listed(odd)}. "
                "Give files with the same columns."
            )
    if not others:
        return first

    @cache
    def load(position: int) -> pa.ChunkedArray:
        name = first.names[position]
        try:
            parts = [pa.table([table.column(name)], ["values"]) for table in tables]
            return pa.concat_tables(parts, promote_options="permissive").column(0)
        except pa.ArrowException:
            raise InputError(
                f"Column {name!r} differs in type between the files {pattern}. Save them alike."
            ) from None

    parts = tuple(part for table in tables for part in table.parts)
    return Table(first.names, load, parts, skipped=sum(table.skipped for table in tables))


def _from_file(path: Path) -> Table:
    if not path.is_file():
        raise InputError(f"{path} is not a file. For a folder, give a pattern like {path}/*.csv.")
    suffix = path.suffix.lower()
    if suffix in OTHER_TABLE_FORMATS:
        raise InputError(f"Cannot read {path}: only CSV and Parquet are read. Save it as one.")
    if suffix in PARQUET_SUFFIXES:
        return _from_parquet(path)
    from jaxbayes.readers.delimited import read_delimited

    return _from_arrow(str(path), *read_delimited(path))


def _from_parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    def attempt(read: Callable[[], Any]) -> Any:
        try:
            return read()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {path} as Parquet. Export it again. {error}") from None

    file = attempt(lambda: pq.ParquetFile(path))
    names = tuple(file.schema_arrow.names)

    @cache
    def load(position: int) -> pa.ChunkedArray:
        return attempt(lambda: file.read([names[position]]).column(0))

    return Table(names, load, ((str(path), file.metadata.num_rows),))
