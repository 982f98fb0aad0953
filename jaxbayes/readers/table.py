"""A table from any source, with errors that name the file, column and row."""

from __future__ import annotations

import difflib
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.checks import listed
from jaxbayes.errors import InputError
from jaxbayes.readers import numbers

if TYPE_CHECKING:
    import pandas as pd

_IN_MEMORY = "the data"
_SAMPLE_ROWS = 2000
_LARGEST = 1e100  # squares and their products must stay finite


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    load: Callable[[int], pa.ChunkedArray]  # by position, and only when a column is needed
    parts: tuple[tuple[str, int], ...]  # each file, or "the data", and its number of rows
    index: pd.Index | None = None  # handed back with results so that they line up
    skipped: int = 0  # rows of blank cells that were left out from among the others
    rows_before: int = 0  # in its file, for a chunk
    semicolons: bool = False  # as separators, which they are where the comma is a decimal mark
    head: Table | None = None  # the first chunk, which settles how later ones are read
    _parsed: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, source: str, table: pa.Table) -> Table:
        return cls(tuple(table.column_names), table.column, ((source, len(table)),))

    def __len__(self) -> int:
        return sum(rows for _, rows in self.parts)

    @property
    def source(self) -> str:
        return self.parts[0][0]

    def place(self, name: str | None, row: int) -> str:
        """Where a cell is. Rows count from 1, below the header."""
        for source, rows in self.parts:  # noqa: B007
            if row < rows:
                break
            row -= rows
        column = "" if name is None else f"column {name!r}, "
        return f"{source}, {column}row {self.rows_before + row + 1}"

    def has(self, name: object) -> bool:
        return bool(self._matches(name))

    def find(self, name: object) -> str:
        """The table's own spelling of a column name."""
        matches = self._matches(name)
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has {len(matches)} columns named {name!r}. Rename all but one."
            )
        if not matches:
            close = difflib.get_close_matches(str(name), self.names, n=1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise InputError(
                f"{self.source} has no column {name!r}. {hint}Its columns are {listed(self.names)}."
            )
        return matches[0]

    def column(self, name: str) -> pa.ChunkedArray:
        return self.load(self.names.index(self.find(name)))

    def decoded(self, name: str) -> pa.ChunkedArray:
        """A column whose cells hold their values, and not codes for them."""
        return _decoded(self.column(name))

    def labels(self, name: str) -> pa.ChunkedArray:
        """A column as it was written, with null for NaN and for blank text."""
        column = self.decoded(name)
        if pa.types.is_nested(column.type):
            raise InputError(f"{self.source}, column {name!r} holds {column.type}, not labels.")
        if pa.types.is_floating(column.type):
            return pc.if_else(pc.is_nan(column), None, column)
        if numbers.is_text(column):
            return pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
        return column.cast(pa.string()) if pa.types.is_null(column.type) else column

    def is_blank(self, name: str) -> bool:
        column = self.column(name)
        return bool(column.null_count == len(column))

    def holds_numbers(self, name: str) -> bool:
        """Whether most of a column is numbers; `numbers` names any cell that is not."""
        column = self.decoded(name)
        if numbers.is_text(column):
            return numbers.mostly_numbers(column.drop_null()[:_SAMPLE_ROWS])
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
        return pa.types.is_decimal(column.type) or any(kind(column.type) for kind in kinds)

    def numbers(self, name: str) -> np.ndarray:
        """A column as float64, NaN where a cell is blank."""
        if name not in self._parsed:
            self._parsed[name] = self._parse(name)
        return self._parsed[name]

    def _parse(self, name: str) -> np.ndarray:
        column = self.decoded(name)
        if numbers.is_text(column):
            try:
                column = numbers.parse(column, lambda: self._decimal_mark, self.semicolons)
            except numbers.Unreadable as cell:
                text = column[cell.row].as_py()[:60]
                raise InputError(f"{self.place(name, cell.row)}: {text!r} {cell.reason}") from None
        elif not self.holds_numbers(name):
            raise InputError(
                f"{self.source}, column {name!r} holds {column.type}, not numbers. "
                "Turn it into numbers, or leave it out."
            )
        values = pc.cast(column, pa.float64(), safe=False).to_numpy()
        if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) >= _LARGEST:
            row = int((np.abs(values) >= _LARGEST).argmax())
            problem = f"{values[row]:g} is too large. Rescale the column"
            if np.isinf(values[row]):
                problem = "the value is infinite. Correct it, or leave the cell blank"
            raise InputError(f"{self.place(name, row)}: {problem}.")
        return values

    def as_written(self, name: str) -> pd.api.extensions.ExtensionArray:
        """A column for a frame. Whole numbers with blanks among them do not turn into floats."""
        column = self.decoded(name)
        exact = pa.types.is_integer(column.type) and column.null_count > 0
        return column.to_pandas(integer_object_nulls=exact).array

    def categories(self, name: str) -> tuple[list[Any], np.ndarray]:
        """A column's distinct values, None among them if a cell is null, and each row's index."""
        column = self.labels(name)
        distinct = pc.unique(column)
        return distinct.to_pylist(), pc.index_in(column, distinct, skip_nulls=False).to_numpy()

    def stated_order(self, name: str) -> list[Any]:
        """The categories of an ordered Categorical, lowest first. Any other column has none."""
        column = self.column(name)
        ordered = pa.types.is_dictionary(column.type) and column.type.ordered
        chunks = column.chunks if ordered else []
        return list(dict.fromkeys(x for chunk in chunks for x in chunk.dictionary.to_pylist()))

    def _matches(self, name: object) -> Sequence[str]:
        exact = [own for own in self.names if own == str(name)]
        return exact or [own for own in self.names if _words(own) == _words(name)]

    @cached_property
    def _decimal_mark(self) -> str | None:
        columns = (_decoded(self.load(i)[:_SAMPLE_ROWS]) for i in range(len(self.names)))
        mark = None if self.head is None else self.head._decimal_mark
        return mark or numbers.decimal_mark(
            [column for column in columns if numbers.is_text(column)]
        )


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


def _from_array(data: object, choices: tuple[Sequence[object], ...]) -> Table:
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


def _from_columns(
    names: Sequence[object], columns: list[Any], index: pd.Index | None = None
) -> Table:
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


def loosely(name: object) -> str:
    """The form in which names and labels are compared: case and padding do not count."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def _words(name: object) -> str:
    return re.sub(r"[\s_-]+", "", loosely(name))


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        chunks = [_decoded(pa.chunked_array([c.dictionary])).take(c.indices) for c in column.chunks]
        return pa.chunked_array([part for chunk in chunks for part in chunk.chunks] or [[]])
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column
