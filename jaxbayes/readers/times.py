"""A column of times, however it is written, as microseconds."""

import re
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from jaxbayes.checks import listed
from jaxbayes.errors import InputError
from jaxbayes.readers.numbers import without_blanks
from jaxbayes.readers.table import Table

DAY = 86_400_000_000
_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# For each way to count: its unit, its origin, and the numbers that are taken for it unasked.
_COUNTS = {
    "days": (DAY, 0, 0, 30_000),
    "excel": (DAY, -25_569 * DAY, 30_000, 80_000),
    "seconds": (1e6, 0, 3e8, 4e9),
    "milliseconds": (1e3, 0, 3e11, 4e12),
    "microseconds": (1.0, 0, 3e14, 4e15),
    "nanoseconds": (1e-3, 0, 3e17, 4e18),
}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_UNUSED = {("ymd", "/"), ("ymd", ".")}  # which would make every short year ambiguous
_EARLIEST, _END = -719_162 * DAY, 2_932_897 * DAY
_TIME = pa.timestamp("us")


class TimeReader:
    """For one column, chunk after chunk. A time with a zone is turned into UTC."""

    def __init__(self, name: str, stated: str | None = None) -> None:
        self._name, self._count = name, stated if stated in _COUNTS else None
        self._formats = [stated] if stated and not self._count else []

    def read(self, table: Table) -> pa.ChunkedArray:
        """Null where a cell is blank."""
        times = self._microseconds(table)
        outside = pc.or_(pc.less(times, _EARLIEST), pc.greater_equal(times, _END))
        if (row := pc.index(outside, True).as_py()) >= 0:
            raise InputError(
                f"{table.place(self._name, row)}: the time is not in the years 1 to 9999. "
                "Correct it, or leave the cell blank."
            )
        return times

    def _microseconds(self, table: Table) -> pa.ChunkedArray:
        column = table.decoded(self._name)
        if pa.types.is_nested(column.type):
            raise InputError(
                f"{table.source}, column {self._name!r} holds {column.type}, not times."
            )
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return column.cast(_TIME, safe=False).cast(pa.int64())
        column = without_blanks(column)
        numeric = (
            not self._formats and table.holds_numbers(self._name) and not self._is_dotted(column)
        )
        if self._count or (numeric and self._counts_time(table)):
            unit, origin, *_ = _COUNTS[self._count or "days"]
            times = (table.numbers(self._name) * unit + origin).clip(-(2**62), 2**62)
            return pa.chunked_array([pa.array(times, from_pandas=True)]).cast(
                pa.int64(), safe=False
            )
        if pa.types.is_floating(column.type):
            column = table.labels(self._name).cast(pa.int64(), safe=False)
        text = pc.replace_substring(pc.utf8_trim_whitespace(column.cast(pa.string())), " UTC", "")
        for kind in () if self._formats else (_TIME, pa.timestamp("us", "UTC")):
            try:
                return text.cast(kind).cast(pa.int64())
            except pa.ArrowInvalid:
                continue
        return self._from_text(table, text)

    def _counts_time(self, table: Table) -> bool:
        """Settles how a column of numbers is read: as a count, or as the digits of a date."""
        values = table.numbers(self._name)
        if np.isnan(largest := np.fmax.reduce(values, initial=np.nan)):
            return True
        digits = f"{largest:.0f}"
        if len(digits) in _DIGITS and re.match(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]", digits):
            self._formats = [_DIGITS[len(digits)]]
            return False
        self._count = next(
            (n for n, (*_, low, high) in _COUNTS.items() if low <= largest < high), None
        )
        if self._count is None or (self._count == "excel" and np.nanmedian(values) < 25_000):
            raise InputError(
                f"{table.place(self._name, int(np.nanargmax(values)))}: it is not clear what time "
                f"{digits} is. Give time_format, such as '%y%m%d', or one of {listed(_COUNTS)}."
            )
        return True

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
                self._refuse(
                    table,
                    text,
                    labels[differs],
                    "could have its day, month and year in another order",
                )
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


def as_time(option: str, given: object) -> int | None:
    if given is None:
        return None
    if re.fullmatch(r"(19|20)\d\d(-\d\d)?", str(given)) and isinstance(given, str):
        given = pd.Timestamp(given)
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


def _likely_formats(labels: pd.Series) -> list[str]:
    some = labels[:: 1 + len(labels) // 20]
    with warnings.catch_warnings(action="ignore"):
        guesses = [
            guess_datetime_format(label, dayfirst=first)
            for label in some
            for first in (False, True)
        ]
    found = [guess for guess in dict.fromkeys(guesses) if guess and not re.match("%Y.?%d", guess)]
    spelled = product(("dmY", "mdY", "dmy", "mdy", "ymd"), "/.-", _CLOCKS)
    found += [
        mark.join(f"%{part}" for part in order) + clock
        for order, mark, clock in spelled
        if (order, mark) not in _UNUSED
    ]
    misses = {f: _parsed(some, f).null_count for f in dict.fromkeys(["ISO8601", *found])}
    return [format for format, count in misses.items() if count == min(misses.values())]


def _parsed(labels: pd.Series, format: str) -> pa.Array:
    labels = labels.mask(labels.isin(["now", "today"]))  # which pandas takes from the clock
    try:
        times = pd.to_datetime(labels, format=format, errors="coerce", utc=True)
        # Spreadsheets leave the clock out at midnight.
        if times.hasnans and (date := re.sub(r" %[HI].*", "", format)) != format:
            times = times.fillna(pd.to_datetime(labels, format=date, errors="coerce", utc=True))
    except (ValueError, re.error) as error:
        raise InputError(
            f"time_format is {format!r} ({error}). Write it like '%d/%m/%Y'."
        ) from None
    return pa.array(times).cast(_TIME, safe=False).cast(pa.int64())
