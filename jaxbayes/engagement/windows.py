"""A saved plan applied to another log: where its window falls, and how much of it was seen."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxbayes.engagement.design import EventPlan
from jaxbayes.engagement.partial import NEARLY_ALL, came_late
from jaxbayes.engagement.spec import Data
from jaxbayes.errors import InputError
from jaxbayes.readers.activity import Activity, Window, activity
from jaxbayes.readers.events import EventLog, open_log
from jaxbayes.readers.table import Table
from jaxbayes.readers.times import DAY, as_text

_CHANCE = 1e-3  # of taking users' silence for a gap in their log


class Batch(NamedTuple):
    rows: Activity
    totals: Table
    partly_seen: np.ndarray
    newcomers: np.ndarray  # those of them who only seem to have joined late
    completions: list[Table]  # if any user was partly seen: a low, a middle and a high guess

    @property
    def table(self) -> Table:
        """The users as they are scored."""
        return self.completions[1] if self.completions else self.totals


def moved(window: Window, end: int) -> Window:
    """Users' own windows and a trend's periods keep their lengths, so those need no new start."""
    shift = 0 if window.days_each or window.trend else end - window.end
    before = None if window.before is None else window.before + shift
    return replace(window, start=window.start + shift, end=end, before=before)


def window_for(log: EventLog, plan: EventPlan) -> Window:
    window = plan.window
    if plan.open_ended and log.last >= window.end:
        log.require_no_strays(early=False, late=True)
        window = moved(window, log.days[1])
        warnings.warn(f"The window now ends on {as_text(window.end)}, with the log.", stacklevel=2)
    if window.days_each or window.trend:
        return replace(window, end=min(window.end, log.days[1]))
    return window


def batches_of(events: Data, plan: EventPlan, most_halved: float) -> Iterator[Batch]:
    with open_log(events, plan.columns) as log:
        window = window_for(log, plan)
        empty = log.last < window.opens or log.first >= window.end
        if not empty:
            seen = _part_seen(log, window, plan)
            for rows in activity(log, plan.columns, window, most_halved):
                yield _batch(log, plan, rows, seen, window.end)
        if empty or not log.database.sql("SELECT 1 FROM windows LIMIT 1").fetchall():
            raise InputError(
                f"{log.source} runs from {as_text(log.first)} to {as_text(log.last)}, and has "
                f"no user for the window from {as_text(window.opens)} to "
                f"{as_text(window.end)}. Move the window, with until(end) or score --end."
            )


def _part_seen(log: EventLog, window: Window, plan: EventPlan) -> tuple[int, int]:
    """Of the window: all of it, unless the log begins late or ends early."""
    whole = window.opens, window.end
    if window.days_each or window.trend:
        return whole
    if window.opens > window.start and _is_cut(
        log, (window.opens - max(window.start, log.days[0])) / (window.opens - window.start)
    ):
        raise InputError(
            f"{log.source} begins on {as_text(log.first)}, but users are scored with their "
            f"activity from {as_text(window.start)} to {as_text(window.opens)}. Give a log that "
            "goes back so far, or fit again without before."
        )
    start, end = max(window.opens, log.days[0]), min(window.end, log.days[1])
    share = (end - start) / DAY / (plan.habits.days if plan.habits else window.days)
    said = (
        f"{log.source} covers only part of the window, from {as_text(window.opens)} to "
        f"{as_text(window.end)}. Its users"
    )
    if plan.habits and _is_cut(log, share):
        days = f"{(end - start) / DAY:g} days"
        warnings.warn(f"{said} are scored for those {days}, with wider intervals.", stacklevel=2)
        return start, end
    if share < 0.7:
        warnings.warn(f"{said} count as inactive for the rest.", stacklevel=2)
    return whole


def _is_cut(log: EventLog, share: float) -> bool:
    """Whether the log has too many users for all of them to be silent outside `share` of it."""
    if not 0 < share < NEARLY_ALL:
        return share <= 0
    ((users,),) = log.database.sql("SELECT count(DISTINCT id) FROM events").fetchall()
    return bool(users > 1 and users * math.log(share) < math.log(_CHANCE))


def _batch(
    log: EventLog, plan: EventPlan, rows: Activity, seen: tuple[int, int], end: int
) -> Batch:
    totals, habits = plan.table(log.source, log.user, rows), plan.habits
    newcomers = np.zeros(len(totals), bool)
    if habits is None:
        return Batch(rows, totals, newcomers, newcomers, [])
    days = ((seen[1] - np.maximum(seen[0], rows.joined)) / DAY).clip(0.5)
    # The fitted log may itself have ended before its window did.
    early = plan.window.end / DAY - (habits.first_day + habits.days)
    closes = max(seen[1] / DAY, end / DAY - max(0, early))
    if plan.columns.joined is None:
        since = np.minimum(days, seen[1] / DAY - rows.first // DAY)
        own, possible = (
            habits.share(seen[1] / DAY - d, seen[1] / DAY, closes) for d in (since, days)
        )
        active = rows.signals["active_days" if plan.columns.session else "sessions"]
        # They are taken to have joined as long before their first event as they wait between two.
        since = np.minimum(days, since * active / (active - 1).clip(1))
        newcomers = came_late(own / possible, active)
        days = np.where(newcomers, since, days)
    share = habits.share(seen[1] / DAY - days, seen[1] / DAY, closes).clip(1e-4, 1)
    share[days >= NEARLY_ALL * habits.days] = 1.0
    completions = [
        habits.completed(rows.signals, counts, days, (end - seen[1]) / DAY)
        for counts in (
            habits.whole_counts(rows.signals["sessions"], share) if share.min() < 1 else ()
        )
    ]
    tables = [plan.table(log.source, log.user, rows._replace(signals=s)) for s in completions]
    return Batch(rows, totals, share < 1, newcomers, tables)
