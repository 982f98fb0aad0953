"""When in a window users were active: all of them by day, and each one on average."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxbayes.readers.activity import Window, window_query
from jaxbayes.readers.events import EventLog
from jaxbayes.readers.times import DAY

_MOST_CLUMPING = 1.4


class Timing(NamedTuple):
    """Occasions are events if those come one by one, or else sessions, or else active days."""

    ids: pa.ChunkedArray
    counts: np.ndarray  # of each user's occasions
    day_sums: np.ndarray  # of their days, counted from the first of the window
    daily: np.ndarray  # all users' occasions on each day
    clumping: float  # the variance of a user's daily count, over that of a Poisson count
    by_day: bool  # whether the occasions are active days, which come once a day at most


def daily_events(log: EventLog, window: Window) -> tuple[int, np.ndarray]:
    """The first day that the log covers, and the events on each day of the users in `windows`."""
    first, last = max(window.opens, log.first) // DAY, min(window.end - 1, log.last) // DAY
    days, counts = (
        log.database.sql(
            f"SELECT day - {first}, count(*) FROM events SEMI JOIN windows USING (id) "
            f"WHERE t >= {window.opens} AND t < {window.end} GROUP BY 1"
        )
        .fetchnumpy()
        .values()
    )
    return first, np.bincount(days, counts, last - first + 1)


def timing(log: EventLog, window: Window) -> Timing:
    """Of the users of a trend, in order of id."""
    sql, first = log.database.sql, max(window.start, log.first) // DAY
    days = (min(window.end - 1, log.last) // DAY) - first + 1
    sql(
        f"CREATE TEMP TABLE cells AS SELECT id, day - {first} AS day, count(*) AS events, "
        f"count(DISTINCT session) AS sessions FROM events WHERE t >= {window.start} AND "
        f"t < {window.end} AND id IN (SELECT id FROM ({window_query(log, window)})) GROUP BY ALL"
    )

    def by_day(unit: str) -> np.ndarray:
        found = sql(f"SELECT day, sum({unit})::DOUBLE FROM cells GROUP BY 1").fetchnumpy()
        day, total = found.values()
        return np.bincount(day, total, max(days, 1))

    def clumping(unit: str) -> float:
        """Pairs on one day against pairs a week apart, which a slow change leaves alike."""
        daily = by_day(unit)
        usual = (daily @ daily) / max(1.0, daily[:-7] @ daily[7:])
        ((pairs,),) = sql(
            f"SELECT sum(a.{unit} * (a.{unit} - 1 - {usual} * coalesce(b.{unit}, 0))) FROM cells a "
            "LEFT JOIN cells b ON a.id = b.id AND b.day = a.day + 7"
        ).fetchall()
        return 1 + float(pairs or 0) / max(1.0, daily.sum())

    several = sql("SELECT 1 FROM cells WHERE sessions > 1 LIMIT 1").fetchall()
    for unit in ["events", "sessions"][: 1 + len(several)]:
        if (ratio := clumping(unit)) <= _MOST_CLUMPING:
            break
    else:
        # Counting days loses little, unless many users are active on most of them.
        ((busy,),) = sql(
            f"SELECT avg((n > {days / 3})::INTEGER) FROM (SELECT count(*) n FROM cells GROUP BY id)"
        ).fetchall()
        if (busy or 0) < 0.2:
            unit, ratio = "1", 1.0
    users = sql(
        f"SELECT id, sum({unit})::DOUBLE AS n, sum({unit} * day)::DOUBLE AS days FROM cells "
        "GROUP BY id ORDER BY id"
    ).to_arrow_table()
    counts, day_sums = users["n"].to_numpy(), users["days"].to_numpy()
    return Timing(users["id"], counts, day_sums, by_day(unit), max(1.0, ratio), unit == "1")
