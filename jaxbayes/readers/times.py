"""A column of times, however it is written, as microseconds."""

import re
import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table

DAY = 86_400_000_000
_DIGITS = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
# The largest number in each unit: days, and seconds to nanoseconds since 1970.
_UNITS = ((1e6, DAY), (1e11, 1e6), (1e14, 1e3), (1e17, 1.0), (np.inf, 1e-3))
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_TIME = pa.timestamp("us")


class TimeReader:
    """For one column, chunk after chunk. A time with a zone is turned into UTC."""

    def __init__(self, name: str, stated: str | None = None) -> None:
        self._name, self._stated = name, stated
        self._formats = [stated] if stated else []

    def read(self, table: Table) -> pa.ChunkedArray:
        """Null where a cell is blank."""
        column = table.decoded(self._name)
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return column.cast(_TIME, safe=False).cast(pa.int64())
        if not self._stated and table.holds_numbers(self._name) and not self._is_dotted(column):
            return self._from_numbers(table)
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        for kind in () if self._formats else (_TIME, pa.timestamp("us", "UTC")):
            try:
                return text.cast(kind).cast(pa.int64())
            except pa.ArrowInvalid:
                continue
        return self._from_text(table, text)

    def _from_numbers(self, table: Table) -> pa.ChunkedArray:
        values = table.numbers(self._name)
        largest = np.fmax.reduce(np.abs(values), initial=0.0)
        if re.fullmatch(r"(19|20)\d{6}(\d{6})?", digits := f"{largest:.0f}"):
            self._formats = [_DIGITS[len(digits)]]
            whole = pa.array(values, from_pandas=True).cast(pa.int64(), safe=False)
            return self._from_text(table, pa.chunked_array([whole.cast(pa.string())]))
        unit = next(unit for most, unit in _UNITS if largest < most)
        return pa.chunked_array([pa.array(values * unit, from_pandas=True)]).cast(pa.int64(), False)

    def _from_text(self, table: Table, text: pa.ChunkedArray) -> pa.ChunkedArray:
        distinct = pc.unique(text.filter(pc.not_equal(text, "")))
        labels = distinct.to_pandas()
        formats = self._formats or _likely_formats(labels)
        readings = [_parsed(labels, format) for format in formats]
        fewest = min(reading.null_count for reading in readings)
        best = [index for index, found in enumerate(readings) if found.null_count == fewest]
        times = readings[best[0]]
        if fewest:
            self._refuse(
                table,
                text,
                labels[pc.index(times.is_null(), True).as_py()],
                "is not a time like the others",
            )
        for other in (readings[index] for index in best[1:]):
            if (differs := pc.index(pc.equal(times, other), False).as_py()) >= 0:
                self._refuse(table, text, labels[differs], "could be day first or month first")
        self._formats = [formats[index] for index in best]
        return times.take(pc.index_in(text, distinct))

    def _refuse(self, table: Table, text: pa.ChunkedArray, cell: str, problem: str) -> None:
        raise InputError(
            f"{table.place(self._name, pc.index(text, cell).as_py())}: {cell[:60]!r} {problem}. "
            "Write times like 2024-12-31, or give time_format, such as '%d/%m/%Y %H:%M'."
        )

    @staticmethod
    def _is_dotted(column: pa.ChunkedArray) -> bool:
        return str(column.drop_null()[:1].to_pylist()).count(".") > 1


def as_time(option: str, given: Any) -> int | None:
    if given is None:
        return None
    try:
        column = given if isinstance(given, str | int | float) else pd.Timestamp(given).isoformat()
        found = TimeReader(option).read(Table.of(option, pa.table({option: [column]})))[0].as_py()
    except (ValueError, TypeError):
        found = None
    if found is None:
        raise InputError(f"{option} is {given!r}. Give a time like 2024-12-31.")
    return int(found)


def as_text(time: int) -> str:
    return str(pd.Timestamp(time, unit="us")).removesuffix(" 00:00:00")


def _likely_formats(labels: Any) -> list[str]:
    some = labels[:: 1 + len(labels) // 20]
    with warnings.catch_warnings(action="ignore"):
        guesses = [
            guess_datetime_format(label, dayfirst=first)
            for label in some
            for first in (False, True)
        ]
    found = [guess for guess in dict.fromkeys(guesses) if guess and not re.match("%Y.?%d", guess)]
    spelled = product((("%d", "%m"), ("%m", "%d")), "/.-", ("%Y", "%y"), _CLOCKS)
    found += [mark.join([*order, year]) + clock for order, mark, year, clock in spelled]
    misses = {f: _parsed(some, f).null_count for f in dict.fromkeys(["ISO8601", *found])}
    return [format for format, count in misses.items() if count == min(misses.values())]


def _parsed(labels: Any, format: str) -> pa.Array:
    try:
        times = pd.to_datetime(labels, format=format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(
            f"time_format is {format!r} ({error}). Write it like '%d/%m/%Y'."
        ) from None
    return pa.array(times).cast(_TIME, safe=False).cast(pa.int64())
