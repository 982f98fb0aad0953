"""`fit_events`: from a log to a table of users, its fit, and intervals from the users' sessions."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.checks import listed, one_of
from jaxbayes.engagement.design import EventPlan, Time
from jaxbayes.engagement.fitting import fit
from jaxbayes.engagement.groups import Label
from jaxbayes.engagement.intervals import class_variances
from jaxbayes.engagement.result import EventFit
from jaxbayes.engagement.spec import Data
from jaxbayes.errors import InputError
from jaxbayes.readers.activity import Activity, Period, Window, activity, began_before_the_log
from jaxbayes.readers.events import EventColumns, EventLog, open_log
from jaxbayes.readers.table import Table
from jaxbayes.readers.times import DAY, as_text, as_time

_MOST_HALVED = 50_000
_COHORT_DAYS = 90
_FOR_TABLES = "id", "outcome", "errors", "error_corr", "covariates", "upper_limits", "lower_limits"


def fit_events(
    events: Data,
    *,
    user: str,
    time: str,
    session: str | None = None,
    sums: Sequence[str] = (),
    distinct: Sequence[str] = (),
    start: Time | None = None,
    end: Time | None = None,
    group: str | None = None,
    cohort: str | None = None,
    window: float | None = None,
    trend: str | None = None,
    time_format: str | None = None,
    **options: Any,
) -> EventFit:
    """Fit users' activity in a log with one row for each event.

    Args:
        events: any table that `fit` takes.
        user, time: the columns that say who and when.
        session: a column that ties events together, such as an order. By default, the day.
        sums: columns to add up for each user, or products like "quantity*price".
        distinct: columns whose different values are counted for each user.
        start, end: events count from `start` up to, and not including, `end`.
        group: a column of labels. A user has that of their first event.
        cohort: "week" or "month" makes the groups those of users' first events.
        window: each user counts for this many days from their first event.
        trend: "week" or "month" makes the groups periods, with the same users in each.
        time_format: as for `strptime`, where times could be read in two ways.
        options: those of `fit`, such as `curve` or `draws`.

    Returns:
        An `EventFit`, which scores logs as a `Fit` scores tables.

    Example:
        >>> fit = jb.engagement.fit_events("orders.csv", user="user", time="date", sums=["paid"])
        >>> fit.score("orders.csv")
    """
    if misplaced := options.keys() & _FOR_TABLES:
        raise InputError(f"{listed(misplaced)} needs a table of users. Use fit on `activity()`.")
    if sum(option is not None for option in (group, cohort, trend)) > 1 or (trend and window):
        raise InputError("Give only one of group, cohort and trend, and no window with a trend.")
    if not (window is None or (isinstance(window, Real) and 0 < float(window) < 1e5)):
        raise InputError(f"window is {window!r}. Give a number of days above 0.")
    periods = [
        None if given is None else cast(Period, one_of(name, given, ("week", "month")))
        for name, given in (("cohort", cohort), ("trend", trend))
    ]
    session, group = (None if name is None else str(name) for name in (session, group))
    summed, counted = (
        (names,) if isinstance(names, str) else tuple(dict.fromkeys(map(str, names)))
        for names in (sums, distinct)
    )
    columns = EventColumns(str(user), str(time), session, summed, counted, group, time_format)
    first, last = as_time("start", start), as_time("end", end)

    with open_log(events, columns) as log:
        log.require_no_strays(early=first is None, late=last is None)
        first, last = log.days[0] if first is None else first, log.days[1] if last is None else last
        if cohort or window or trend:  # time that the log does not cover is no inactivity
            first, last = max(first, log.days[0]), min(last, log.days[1])
        if cohort and not window:
            window = min(_COHORT_DAYS, max(1, (last - first) // (3 * DAY)))
        returning = bool(cohort and window and began_before_the_log(log, window))
        span = Window(first, last, window, periods[0], periods[1], returning=returning)
        plan = EventPlan(columns, span, open_ended=end is None)
        overlaps = first < last and log.first < last and log.last >= first
        batches = list(activity(log, columns, plan.window, _MOST_HALVED)) if overlaps else []
        if not batches:
            raise InputError(
                f"{log.source} runs from {as_text(log.first)} to {as_text(log.last)}, and has no "
                "user with a whole window. Widen start and end, or shorten the window."
            )
        remarks = _remarks(log, plan.window)
    rows = _joined(batches)
    if rows.signals["sessions"].max() < 2:
        raise InputError(
            f"No user of {log.source} has two sessions in their window, so there is no activity to "
            "compare. Check user and session, or widen the window."
        )
    if (cohort or trend) and len(pc.unique(rows.labels)) < 2:
        why = " after a window's silence, as its users began before it did" * returning
        raise InputError(
            f"{log.source} has only one {cohort or trend} of users to compare{why}. "
            "Give a longer log, or shorter periods or windows."
        )
    table = plan.table(
        log.source, log.user, rows._replace(labels=_in_order(rows.labels, log.order))
    )
    # A user may have a row for each period, so the ids are kept out of the fit.
    anonymous = pa.table({name: table.column(name) for name in table.names[1:]})
    found = fit(Table.of(table.source, anonymous), group=plan.label, **options)
    if idle := np.count_nonzero(rows.signals["sessions"] == 0):
        unit = f" user-{trend}s" if trend else ""
        remarks.append(f"Kept with no event in their window: {idle:,} of {len(rows.ids):,}{unit}.")
    step = max(1, len(rows.ids) // _MOST_HALVED)
    halved = [
        batch._replace(ids=batch.ids[::step], labels=batch.labels[::step]) for batch in batches
    ]
    scores = found.scorer.score_halves(plan, _joined(halved))
    variances = class_variances(scores, rows.halves["sessions"])
    changed: dict[str, Any] = {
        "design": replace(found.design, id=table.names[0]),
        "remarks": (*remarks, *found.remarks),
        "resampling": None,
        "checked": replace(found.check(), intervals="splits"),
        "plan": replace(plan, variances=tuple(variances.tolist())),
    }
    return EventFit(**found._fields() | changed)


def _in_order(labels: pa.ChunkedArray, stated: list[Label]) -> pa.ChunkedArray:
    """As an ordered Categorical again, if they were one in the log."""
    if not stated:
        return labels
    order = pa.array([x.strip() if isinstance(x, str) else x for x in stated], labels.type)
    order = pc.unique(pa.concat_arrays([order, pc.unique(labels).drop_null()]))
    codes = pc.index_in(labels, order).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, order, ordered=True)])


def _joined(batches: list[Activity]) -> Activity:
    ids, labels, signals, halves = zip(*batches, strict=True)
    return Activity(
        pa.chunked_array([chunk for part in ids for chunk in part.chunks]),
        pa.chunked_array([chunk for part in labels for chunk in part.chunks]),
        {name: np.concatenate([part[name] for part in signals]) for name in signals[0]},
        {name: np.hstack([part[name] for part in halves]) for name in halves[0]},
    )


def _remarks(log: EventLog, window: Window) -> list[str]:
    counts = {kind: count for kind, count in log.counts.items() if count and kind != "events"}
    span = (
        f"Events count from {as_text(window.start)} up to, and not including, {as_text(window.end)}"
    )
    if window.trend:
        span += f", in the last {window.days:g} days of each whole {window.trend}"
        span += ", for all users with an event in any of those"
        span += ". One who joins or leaves counts as idle in the others"
    elif window.returning:
        span += (
            f", for {window.days:g} days from each return after as long a silence. Users began "
            "before the log did, so a first event does not show who is new"
        )
    elif window.days_each:
        span += f", for {window.days:g} days from each user's first event"
    remarks = [f"{span}."]
    if counts:
        kinds = "; ".join(f"{count:,} {kind}" for kind, count in counts.items())
        remarks.append(f"Of {log.counts['events']:,} events, {kinds}.")
    ((left_out,),) = log.database.sql(
        "SELECT count(*) FROM users ANTI JOIN windows USING (id)"
    ).fetchall()
    if left_out:
        remarks.append(f"Users left out because they have no such window: {left_out:,}.")
    return [*remarks, "Users' intervals come from random splits of their sessions."]
