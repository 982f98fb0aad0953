"""Frames, dicts and arrays as a Table."""

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table

_IN_MEMORY = "the data"


def from_memory(data: Any, array_names: tuple[Sequence[object], ...]) -> Table:
    """A bare array takes the first of `array_names` that has one name for each of its columns."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        columns = [data.iloc[:, i] for i in range(data.shape[1])]
        return _from_columns(list(data.columns), columns, data.index)
    if isinstance(data, Mapping) or (pandas and isinstance(data, pandas.Series)):
        values = [value if np.ndim(value) else [value] for _, value in data.items()]
        return _from_columns(list(data.keys()), values)
    if hasattr(data, "__arrow_c_stream__"):
        try:
            return Table.of(_IN_MEMORY, pa.table(data))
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
