"""An event log, checked and set down in a scratch file for DuckDB to total in bounded memory."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.errors import InputError
from jaxbayes.files import in_temporary_folder, open_database
from jaxbayes.readers.numbers import is_text, without_blanks
from jaxbayes.readers.sources import Source, open_source
from jaxbayes.readers.table import Table
from jaxbayes.readers.times import DAY, TimeReader, as_text

if TYPE_CHECKING:
    import duckdb


@dataclass(frozen=True)
class EventColumns:
    user: str
    time: str
    session: str | None
    sums: tuple[str, ...]  # each a column, or a product like "quantity*price"
    distinct: tuple[str, ...]
    group: str | None
    time_format: str | None
    joined: str | None = None

    def inputs(self, table: Table) -> list[str]:
        factors = (factor for term in self.sums for factor in _factors(table, term))
        named = (
            self.user,
            self.time,
            self.session,
            *factors,
            *self.distinct,
            self.group,
            self.joined,
        )
        return [table.find(name) for name in named if name is not None]


@dataclass(frozen=True)
class EventLog:
    """`database` has the view `events`: id, t, session, day, s0.., d0.., label and joined."""

    database: "duckdb.DuckDBPyConnection"
    folder: str  # for scratch files
    source: str
    user: str  # as the log spells it
    counts: Counter[str]  # of the events, and of each kind that needs a mention
    first: int
    last: int
    largest: list[float]  # size, in each sum
    order: list[Any]  # of the groups, if their column states one

    @property
    def days(self) -> tuple[int, int]:
        """The start of its first day, and the end of its last."""
        return self.first // DAY * DAY, (self.last // DAY + 1) * DAY

    def require_no_strays(self, *, early: bool, late: bool) -> None:
        """A few mistyped or placeholder dates would set the window for everyone."""
        found = self.database.sql("SELECT day, count(*) FROM events GROUP BY 1 ORDER BY 1")
        days, counts = map(np.asarray, found.fetchnumpy().values())
        shares = counts.cumsum() / counts.sum()
        low, high = np.searchsorted(shares, [0.02, 0.98])
        for gap in np.flatnonzero(np.diff(days) > max(90, days[high] - days[low])):
            if (early and gap < low) or (late and gap >= high):
                before, after = (as_text(int(day) * DAY) for day in days[gap : gap + 2])
                raise InputError(
                    f"{self.source} has no event between {before} and {after}, and only a few "
                    f"{'before' if gap < low else 'after'} that. Correct their dates, or give "
                    f"{'start' if gap < low else 'end'}."
                )


@contextmanager
def open_log(data: Any, columns: EventColumns) -> Iterator[EventLog]:
    source = open_source(data)
    with (
        in_temporary_folder("total the events"),
        tempfile.TemporaryDirectory(prefix="jaxbayes-") as folder,
    ):
        counts = _set_down(source, columns, path := Path(folder, "events.parquet"))
        with open_database(
            memory_limit="700MB", temp_directory=folder, preserve_insertion_order=False
        ) as database:
            day = f"floor(t / {DAY})::INTEGER"
            own = f"CASE WHEN session IS NULL THEN hash({day}) ELSE hash(session, 1) END"
            events = database.read_parquet(str(path), hive_partitioning=False)
            events.select(f"* REPLACE ({own} AS session), {day} AS day").create_view("events")
            sizes = "".join(f", max(abs(s{i}))" for i in range(len(columns.sums)))
            # DuckDB 1.5.0 crashes on a query that the file's own statistics can answer.
            _, first, last, *largest = events.aggregate(
                f"sum(t), min(t), max(t){sizes}"
            ).fetchall()[0]
            if first is None:
                raise InputError(f"{source.head.source} has no event with a user and a time.")
            name = source.head.find(columns.user)
            order = [] if columns.group is None else source.head.stated_order(columns.group)
            yield EventLog(
                database, folder, source.head.source, name, counts, first, last, largest, order
            )


def _set_down(source: Source, columns: EventColumns, path: Path) -> Counter[str]:
    import pyarrow.parquet as pq

    counts, times = Counter[str](), TimeReader(columns.time, columns.time_format)
    joins = TimeReader(columns.joined, columns.time_format) if columns.joined else None
    chunks = (
        _tidied(c, columns, times, joins, counts)
        for c in source.chunks(columns.inputs(source.head))
    )
    first = next(chunks)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False, write_statistics=False) as file:
        file.write_table(first, 2**17)
        for chunk in chunks:
            try:
                file.write_table(chunk.cast(first.schema), 2**17)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"A column differs in type between the files ({error}). Save them alike."
                ) from None
    return counts


def _tidied(
    table: Table,
    columns: EventColumns,
    times: TimeReader,
    joins: TimeReader | None,
    counts: Counter[str],
) -> pa.Table:
    def labels(name: str | None) -> Any:
        if name is None:
            return pa.nulls(len(table), pa.int8())
        column = table.labels(name)  # trimmed, or padding would make two users of one
        return pc.utf8_trim_whitespace(column) if is_text(column) else column

    found = {"id": without_blanks(labels(columns.user)), "t": times.read(table)}
    found |= {"session": without_blanks(labels(columns.session)), "label": labels(columns.group)}
    found |= {f"d{index}": labels(name) for index, name in enumerate(columns.distinct)}
    found["joined"] = joins.read(table) if joins else pa.nulls(len(table), pa.int64())
    has_id = found["id"].is_valid().to_numpy()
    usable = has_id & found["t"].is_valid().to_numpy()
    counts["events"] += len(table)
    counts["with no user were left out"] += int(np.count_nonzero(~has_id))
    counts["with no time were left out"] += int(np.count_nonzero(has_id & ~usable))
    for index, term in enumerate(columns.sums):
        values = np.prod([table.numbers(name) for name in _factors(table, term)], axis=0)
        counts[f"with a negative {term}, such as refunds, were netted off"] += int(
            (values[usable] < 0).sum()
        )
        counts[f"with a blank {term} add nothing to it"] += int(np.isnan(values[usable]).sum())
        found[f"s{index}"] = np.nan_to_num(values)
    events = pa.table(found)
    return events if usable.all() else pc.filter(events, usable)


def _factors(table: Table, term: str) -> list[str]:
    return [term] if table.has(term) else [factor.strip() for factor in str(term).split("*")]
