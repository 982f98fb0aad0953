"""What each user did in a window of an event log, in all and in random halves of their sessions."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Meta

from jaxbayes.readers.events import EventColumns, EventLog
from jaxbayes.readers.sessions import Sessions, Totals
from jaxbayes.readers.times import DAY
from jaxbayes.threads import core_count, each_on_cores

Period = Literal["week", "month"]

_EVENTS_AT_ONCE, _MOST_AT_ONCE = 1_000_000, 4  # in a batch; and batches
_EVENTS_A_ROW = 8  # a row of the result takes about as much memory as this many events
_TREND_DAYS = {"week": 7, "month": 28}


@dataclass(frozen=True)
class Window:
    """In microseconds. It includes its start and not its end."""

    start: Annotated[int, Meta(ge=-(2**62), le=2**62)]
    end: Annotated[int, Meta(ge=-(2**62), le=2**62)]
    days_each: Annotated[float, Meta(ge=0, le=1e5)] | None = None  # from each user's first event
    cohort: Period | None = None
    trend: Period | None = None
    early_users: bool = False  # a trend follows those seen before it, as fits in format 2 do
    split_by_ids: bool = False  # the ids seed the splits of sessions, as in fits in format 2
    returning: bool = False  # a cohort holds all who were away for a window, new or not
    before: Annotated[int, Meta(ge=-(2**62), le=2**62)] | None = None  # an experiment's launch

    @property
    def opens(self) -> int:
        """When signals start to count. What lies between `start` and this is a covariate."""
        return self.start if self.before is None or self.trend else self.before

    @property
    def days(self) -> float:
        return self.days_each or _TREND_DAYS.get(self.trend or "") or (self.end - self.opens) / DAY


class Activity(NamedTuple):
    ids: pa.ChunkedArray
    labels: pa.ChunkedArray  # the group, cohort or period
    signals: dict[str, np.ndarray]
    halves: dict[str, np.ndarray]  # (half, row): each split's first half, then each one's second
    about: dict[str, pa.ChunkedArray]  # totals before a launch, or the groups within a trend
    joined: np.ndarray  # when each user did, if that is stated and inside the window; else `opens`
    first: np.ndarray  # the time of each user's first event in the log


def activity(
    log: EventLog, columns: EventColumns, window: Window, most_halved: float, whole: bool = False
) -> Iterator[Activity]:
    """In order of id, some users at a time. Evenly spaced rows, about so many, are halved.

    With `whole`, users who joined after the window's first day are left out.
    """
    sql = log.database.sql
    kept = f"coalesce(joined < low + {DAY}, true)" if whole else "true"
    about = _about(log, columns, window)
    sql(
        "CREATE OR REPLACE TEMP TABLE windows AS SELECT *, row_number() OVER running - 1 AS place, "
        f"(sum(events + {_EVENTS_A_ROW}) OVER running // {_EVENTS_AT_ONCE})::INTEGER AS batch "
        f"FROM ({window_query(log, window)}) "
        "JOIN (SELECT id, joined, first, label AS own_label FROM users) USING (id) "
        f"WHERE {kept} WINDOW running AS (ORDER BY id, low ROWS UNBOUNDED PRECEDING)"
    )
    batches = sql(
        "SELECT batch, min(place), count(*) FROM windows GROUP BY 1 ORDER BY 1"
    ).fetchall()
    step = max(1, int(sum(count for *_, count in batches) / most_halved)) if most_halved else 0
    _set_apart(log, columns, window, folder := Path(tempfile.mkdtemp(dir=log.folder)))

    def totals(batch: tuple[int, int, int]) -> dict[str, Totals]:
        files = (folder / f"batch={batch[0]}").glob("*.parquet")
        return _totals(_read(files), *batch[1:], step, columns, window, _places(log))

    with closing(each_on_cores(totals, batches, min(core_count(), _MOST_AT_ONCE))) as totalled:
        for (batch, *_), found in zip(batches, totalled, strict=True):
            rows = sql(
                f"SELECT {', '.join(['id, label, greatest(joined, low), first', *about.values()])} "
                f"FROM windows {'LEFT JOIN earlier USING (id)' * (window.opens > window.start)} "
                f"WHERE batch = {batch} ORDER BY place"
            ).to_arrow_table()
            signals, halves = ({name: both[k] for name, both in found.items()} for k in (0, 1))
            ids, labels, joined, first, *others = rows.columns
            described = dict(zip(about, others, strict=True))
            yield Activity(
                ids, labels, signals, halves, described, joined.to_numpy(), first.to_numpy()
            )


def _about(log: EventLog, columns: EventColumns, window: Window) -> dict[str, str]:
    """An expression for each column of `Activity.about`."""
    if window.opens == window.start:
        return {columns.group: "own_label"} if window.trend and columns.group else {}
    totals = {"sessions": "count(DISTINCT session)", "events": "count(*)"}
    for index, (term, digits) in enumerate(zip(columns.sums, _places(log), strict=True)):
        totals[f"total_{term}"] = f"round(fsum(s{index}), {digits})"
    named = ", ".join(f"{total} AS b{index}" for index, total in enumerate(totals.values()))
    log.database.sql(
        f"CREATE OR REPLACE TEMP TABLE earlier AS SELECT id, {named} FROM events "
        f"WHERE t >= {window.start} AND t < {window.opens} GROUP BY id"
    )
    return {f"{name}_before": f"coalesce(b{index}, 0)" for index, name in enumerate(totals)}


def _places(log: EventLog) -> list[int]:
    """Rounding makes a purchase and its refund cancel exactly, in whatever order they are added."""
    return [11 - int(np.ceil(np.log10(max(largest or 1, 1e-280)))) for largest in log.largest]


def began_before_the_log(log: EventLog, days: float) -> bool:
    """Whether the first users to appear were there already, and so came in order of activity.

    Among those of the first four weeks, the day of the first event is then correlated with the
    number of active days in the `days` that follow it. Among newcomers it is not.
    """
    ((correlation, users),) = log.database.sql(
        "WITH firsts AS (SELECT id, min(day) AS first FROM events GROUP BY id "
        f"HAVING first < {log.first // DAY + 28} AND first + {days} <= {log.last // DAY + 1}) "
        "SELECT corr(first, ln(n)), count(*) FROM (SELECT first, count(DISTINCT day) AS n "
        f"FROM firsts JOIN events USING (id) WHERE day < first + {days} GROUP BY id, first)"
    ).fetchall()
    return correlation is not None and correlation < -max(0.08, 3 / users**0.5)


def window_query(log: EventLog, window: Window) -> str:
    """For the id, label, events, low and high of each row. It reads the table `users`."""
    log.database.sql(
        "CREATE TEMP TABLE IF NOT EXISTS users AS SELECT id, min(t) AS first, count(*) AS events, "
        "(min((t, label)) FILTER (label IS NOT NULL))[2] AS label, CASE WHEN count(joined) > 0 "
        f"THEN least(min(joined), min(day)::BIGINT * {DAY}) END AS joined FROM events GROUP BY id"
    )
    start, end, length = window.opens, window.end, round(window.days * DAY)
    if window.trend:
        period = f"INTERVAL 1 {window.trend}"
        first = f"date_trunc('{window.trend}', make_timestamp({start}))"
        periods = (
            f"SELECT {_label('began', window.trend)} AS label, epoch_us(began + {period}) AS high, "
            f"high - {length} AS low FROM range({first}, make_timestamp({end}), {period}) p(began) "
            f"WHERE low >= {start} AND high <= {end} AND low > (SELECT min(first) FROM users) + "
            f"{length * window.early_users - DAY}"
        )
        # Users chosen for being active at one time regress to the mean away from it. Those who
        # are active in any of the periods leave the same idle users out of each.
        chosen = "id IN (SELECT id FROM events ASOF JOIN periods ON t >= low WHERE t < high)"
        if window.early_users:
            chosen = "first < (SELECT min(low) FROM periods)"
        return (
            f"WITH periods AS ({periods}) SELECT id, p.label, events // (SELECT count(*) FROM "
            f"periods) AS events, low, high FROM users, periods p WHERE {chosen}"
        )
    if window.returning and window.cohort:
        # Every cohort is looked back on for equally long, so none has more of the old hands.
        days = "SELECT DISTINCT id, day::BIGINT AS day FROM events"
        before = (
            "lag(day, 1, (SELECT min(day) - 1 FROM events)) OVER (PARTITION BY id ORDER BY day)"
        )
        return (
            f"SELECT id, {_label('make_timestamp(low)', window.cohort)} AS label, events, low, "
            f"low + {length} AS high FROM (SELECT id, day * {DAY} AS low FROM ({days}) "
            f"QUALIFY day - {before} > {window.days}) JOIN users USING (id) "
            f"WHERE low >= {start} AND high <= {end}"
        )
    if window.days_each:
        label = _label("make_timestamp(first)", window.cohort) if window.cohort else "label"
        return (
            f"SELECT id, {label} AS label, events, floor(first / {DAY})::BIGINT * {DAY} AS low, "
            f"low + {length} AS high FROM users WHERE first >= {start} AND high <= {end}"
        )
    return f"SELECT id, label, events, {start} AS low, {end} AS high FROM users WHERE first < {end}"


def _label(time: str, period: str) -> str:
    format = "%Y-%m" if period == "month" else "%Y-%m-%d"
    return f"strftime(date_trunc('{period}', {time}), '{format}')"


def _set_apart(log: EventLog, columns: EventColumns, window: Window, folder: Path) -> None:
    """Each batch's events in files of their own, so that the log is read only once."""
    kept = ["batch", "place", "session", "high - t AS age"]
    kept += [f"s{index}" for index in range(len(columns.sums))]
    kept += [f"if(d{k} IS NULL, NULL, hash(d{k})) AS d{k}" for k in range(len(columns.distinct))]
    kept += ["hash(e.id, session) AS seed"] * window.split_by_ids
    period = f"day - floor(low / {DAY})" if columns.session else f"(t - low) // {7 * DAY}"
    log.database.sql(
        f"SELECT {', '.join(kept)}, ({period})::INTEGER AS period FROM events e JOIN windows w "
        "ON e.id = w.id AND t >= low AND t < high"
    ).write_parquet(str(folder), partition_by=["batch"], compression="uncompressed")


def _read(files: Iterable[Path]) -> pa.Table | None:
    import pyarrow.parquet as pq

    tables = [pq.ParquetFile(file).read() for file in files]
    return pa.concat_tables(tables) if tables else None


def _totals(
    events: pa.Table | None,
    before: int,
    count: int,
    step: int,
    columns: EventColumns,
    window: Window,
    places: list[int],
) -> dict[str, Totals]:
    """The signals of `count` rows, of which the first is at the place `before`."""

    def column(name: str, kind: type) -> np.ndarray:
        return events[name].to_numpy() if events else np.zeros(0, kind)

    def codes(name: str) -> np.ndarray:
        if not events:
            return np.zeros(0, int)
        return events[name].combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()

    sessions = Sessions(
        count,
        step,
        (column("place", int) - before).astype(np.int32),
        column("session", np.uint64),
        column("age", int),
        [(column(f"s{index}", float), digits) for index, digits in enumerate(places)],
        column("seed", np.uint64) if window.split_by_ids else None,
    )
    found = {"sessions": sessions.added(), "events": sessions.added(sessions.events)}
    if columns.session or window.days >= 14:
        active = f"active_{'days' if columns.session else 'weeks'}"
        found[active] = sessions.distinct(column("period", int))
    for term, sums, digits in zip(columns.sums, sessions.sums, places, strict=True):
        whole, halves = sessions.added(sums)
        found[f"total_{term}"] = whole.round(digits), halves.round(digits)
    for index, name in enumerate(columns.distinct):
        found[f"distinct_{name}"] = sessions.distinct(codes(f"d{index}"))
    return found | {"days_since_last": sessions.least(sessions.age / DAY, float(window.days))}
