"""`fit_events`: from a log to a table of users, its fit, and intervals from the users' sessions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.checks import listed, one_of
from jaxbayes.engagement.design import EventPlan, Time
from jaxbayes.engagement.experiment import AFTER, Experiment, paired
from jaxbayes.engagement.fitting import fit
from jaxbayes.engagement.groups import Label, labels_of, ordered_groups
from jaxbayes.engagement.intervals import class_variances
from jaxbayes.engagement.partial import Habits
from jaxbayes.engagement.result import EventFit, Fit
from jaxbayes.engagement.spec import Data
from jaxbayes.engagement.transforms import centred_ranks
from jaxbayes.errors import InputError
from jaxbayes.readers.activity import Activity, Period, Window, activity, began_before_the_log
from jaxbayes.readers.events import EventColumns, EventLog, open_log
from jaxbayes.readers.table import Table
from jaxbayes.readers.times import DAY, as_text, as_time
from jaxbayes.readers.timing import daily_events

_MOST_HALVED = 50_000
_COHORT_DAYS = 90
_ALIKE = 0.97  # the rank correlation from which a second covariate adds nothing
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
    before: Time | None = None,
    joined: str | None = None,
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
        trend: "week" or "month" makes the groups periods, with the same users in each. With
            `group` too, `compare` gives the difference in differences.
        before: when an experiment began. Signals count from then, and earlier activity is a
            covariate; in a trend, the earlier periods are what changes are measured from.
        joined: a column that says when each user signed up. They are scored for the time since.
            Without it, so are those too active to have been silent before their first event.
        time_format: as for `strptime`, where times could be read in two ways.
        options: those of `fit`, such as `curve` or `draws`.

    Returns:
        An `EventFit`, which scores logs as a `Fit` scores tables.

    Example:
        >>> fit = jb.engagement.fit_events("orders.csv", user="user", time="date", sums=["paid"])
        >>> fit.score("orders.csv")
    """
    if options.pop("likelihoods", "auto") not in ("auto", "normal"):
        raise InputError(
            "A log's totals share the luck of their sessions, which a count's likelihood denies. "
            "Leave likelihoods out, or use fit on `activity()`."
        )
    if misplaced := options.keys() & _FOR_TABLES:
        raise InputError(f"{listed(misplaced)} needs a table of users. Use fit on `activity()`.")
    _require_compatible(group, cohort, window, trend, before, joined)
    if not (window is None or (isinstance(window, Real) and 0 < float(window) < 1e5)):
        raise InputError(f"window is {window!r}. Give a number of days above 0.")
    periods = [
        None if given is None else cast(Period, one_of(name, given, ("week", "month")))
        for name, given in (("cohort", cohort), ("trend", trend))
    ]
    session, group, joined = (None if n is None else str(n) for n in (session, group, joined))
    summed, counted = (
        (names,) if isinstance(names, str) else tuple(dict.fromkeys(map(str, names)))
        for names in (sums, distinct)
    )
    columns = EventColumns(
        str(user), str(time), session, summed, counted, group, time_format, joined
    )
    first, last = as_time("start", start), as_time("end", end)
    launch = as_time("before", before)

    with open_log(events, columns) as log:
        log.require_no_strays(early=first is None, late=last is None)
        first, last = log.days[0] if first is None else first, log.days[1] if last is None else last
        if (
            cohort or window or trend or launch is not None
        ):  # time that the log does not cover is no inactivity
            first, last = max(first, log.days[0]), min(last, log.days[1])
        if launch is not None and not first < launch < last:
            raise InputError(
                f"before is {as_text(launch)}, but the events that count run from "
                f"{as_text(first)} to {as_text(last)}. Give a time between those."
            )
        if cohort and not window:
            window = min(_COHORT_DAYS, max(1, (last - first) // (3 * DAY)))
        returning = bool(cohort and window and began_before_the_log(log, window))
        span = Window(
            first, last, window, periods[0], periods[1], returning=returning, before=launch
        )
        plan = EventPlan(columns, span, open_ended=end is None)
        overlaps = first < last and log.first < last and log.last >= first
        batches = list(activity(log, columns, span, _MOST_HALVED, whole=True)) if overlaps else []
        if not batches:
            raise InputError(
                f"{log.source} runs from {as_text(log.first)} to {as_text(log.last)}, and has no "
                "user with a whole window. Widen start and end, or shorten the window."
            )
        remarks = _remarks(log, plan)
        calendar = None if trend or window else daily_events(log, span)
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
    idle = np.count_nonzero(rows.signals["sessions"] == 0)
    if trend and options.get("curve") == "piecewise" and idle > len(rows.ids) / 2:
        raise InputError(
            f"curve='piecewise' cannot be fitted to this trend: {idle / len(rows.ids):.0%} of its "
            f"user-{trend}s have no event, and a curve that is flat there leaves the {trend}s' "
            "means undetermined. Leave curve out."
        )
    labels = rows.labels if trend else _in_order(rows.labels, log.order)
    covariates = {} if trend else _independent(rows.about)
    table = plan.table(log.source, log.user, rows._replace(labels=labels, about=covariates))
    arms = _arms(log, rows, span) if trend and group else None
    # A user may have a row for each period, so the ids are kept out of the fit.
    anonymous = pa.table({name: table.column(name) for name in table.names[1:]})
    found = fit(
        Table.of(table.source, anonymous),
        group=plan.label,
        covariates=[*covariates],
        likelihoods="normal",
        **options,
    )
    if idle:
        unit = f" user-{trend}s" if trend else ""
        remarks.append(f"Kept with no event in their window: {idle:,} of {len(rows.ids):,}{unit}.")
    step = max(1, len(rows.ids) // _MOST_HALVED)
    halved = [
        batch._replace(
            ids=batch.ids[::step],
            labels=batch.labels[::step],
            about={name: values[::step] for name, values in batch.about.items()},
        )
        for batch in batches
    ]
    scores = found.scorer.score_halves(plan, _joined(halved))
    variances = class_variances(scores, rows.halves["sessions"])
    metrics, plan = found.metrics, replace(plan, variances=tuple(variances.tolist()))
    checked = replace(found.check(), intervals="splits")
    if calendar:
        plan = replace(plan, habits=Habits.of(rows.signals, *calendar))
    if trend and metrics:
        values = {n: rows.signals[n].reshape(-1, len(found.groups)) for n in metrics.columns}
        metrics = paired(metrics, values)
        if arms:
            experiment = Experiment.of({"score": _unshrunk(found, table)} | values, *arms)
            plan = replace(plan, experiment=experiment)
            # A period's distance from the line is the same for all groups, and so weighs nothing.
            checked = replace(checked, by_group=checked.by_group * [[[0]], [[1]], [[1]]])
            remarks.append(
                f"Comparisons are differences in differences: how each group of {group} changed "
                f"from {experiment.since}, less how the baseline did."
            )
    changed: dict[str, Any] = {
        "metrics": metrics,
        "design": replace(found.design, id=table.names[0]),
        "remarks": (*remarks, *found.remarks),
        "resampling": None,
        "checked": checked,
        "plan": plan,
    }
    return EventFit(**found._fields() | changed)


def _require_compatible(
    group: object, cohort: object, window: object, trend: object, before: object, joined: object
) -> None:
    launched = before is not None
    refusals = {
        "Give only one of cohort, group and trend, as each makes the groups. Only group and trend "
        "combine.": cohort and (group is not None or trend),
        "Give no window with a trend: its periods are the windows.": trend and window,
        "before cannot be combined with cohort or window: those start at each user's first event, "
        "so nothing comes before.": launched and (cohort or window),
        "before with a trend needs a group, to compare across the launch.": launched
        and trend
        and group is None,
        "joined cannot be combined with cohort, window, trend or before, which compare users on "
        "whole windows. Filter the log to those who joined in time.": joined is not None
        and (cohort or window or trend or launched),
    }
    for message, applies in refusals.items():
        if applies:
            raise InputError(message)


def _independent(totals: dict[str, pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    """Those that vary, and say more than the ones before them."""
    kept: dict[str, np.ndarray] = {}
    for name, column in totals.items():
        ranks = centred_ranks(column.to_numpy().astype(float))
        if ranks.std() and all(np.corrcoef(ranks, other)[0, 1] < _ALIKE for other in kept.values()):
            kept[name] = ranks
    return {name: totals[name] for name in kept}


def _arms(
    log: EventLog, rows: Activity, window: Window
) -> tuple[dict[str, int], dict[str, list[int]], np.ndarray, tuple[Label, ...]]:
    """The earlier and the later periods of a trend, each user's group, and the groups."""
    periods = pc.unique(rows.labels).to_pylist()
    starts = np.array(periods, "datetime64")  # of months, or of weeks as days
    length = np.timedelta64(1, "M") if window.trend == "month" else np.timedelta64(7, "D")
    ends = (starts + length).astype("datetime64[us]").astype(int)
    launch = ends[0] if window.before is None else window.before
    earlier = {name: i for i, name in enumerate(periods) if ends[i] <= launch}
    later = {name: [i] for i, name in enumerate(periods) if ends[i] - window.days * DAY >= launch}
    if not (earlier and later):
        raise InputError(
            f"before is {as_text(launch)}, and {log.source} has no whole {window.trend} "
            f"{'after' if earlier else 'before'} it. Give a longer log or shorter periods, or "
            "leave trend out."
        )
    if window.before is not None and len(later) > 1:
        later[AFTER] = [i for (i,) in later.values()]
    ((name, column),) = rows.about.items()
    table = Table.of(log.source, pa.table({name: _in_order(column[:: len(periods)], log.order)}))
    labels, codes = labels_of(table, name)
    groups, order = ordered_groups(table, name, labels)
    return earlier, later, order[codes], groups


def _unshrunk(found: Fit, table: Table) -> np.ndarray:
    """Scores as (user, period), stretched so that their means do not understate a difference."""
    scores, sds = found.scorer.roughly(table).reshape(2, -1, len(found.groups))
    means, spreads = (part[:-1, 0] for part in found.scorer.central.by_group)
    reliability = 1 - (sds**2).mean(axis=0) / spreads**2
    return means + (scores - means) / reliability.clip(0.05)


def _in_order(labels: pa.ChunkedArray, stated: list[Label]) -> pa.ChunkedArray:
    """As an ordered Categorical again, if they were one in the log."""
    if not stated:
        return labels
    order = pa.array([x.strip() if isinstance(x, str) else x for x in stated], labels.type)
    order = pc.unique(pa.concat_arrays([order, pc.unique(labels).drop_null()]))
    codes = pc.index_in(labels, order).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, order, ordered=True)])


def _joined(batches: list[Activity]) -> Activity:
    def chained(parts: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
        return pa.chunked_array([chunk for part in parts for chunk in part.chunks])

    ids, labels, signals, halves, about, joined, first = zip(*batches, strict=True)
    return Activity(
        chained(ids),
        chained(labels),
        {name: np.concatenate([part[name] for part in signals]) for name in signals[0]},
        {name: np.hstack([part[name] for part in halves]) for name in halves[0]},
        {name: chained(part[name] for part in about) for name in about[0]},
        np.concatenate(joined),
        np.concatenate(first),
    )


def _remarks(log: EventLog, plan: EventPlan) -> list[str]:
    window = plan.window
    counts = {kind: count for kind, count in log.counts.items() if count and kind != "events"}
    span = (
        f"Events count from {as_text(window.opens)} up to, and not including, {as_text(window.end)}"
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
    elif window.before is not None:
        span += f". Those from {as_text(window.start)} until then give the covariates"
    remarks = [f"{span}."]
    if counts:
        kinds = "; ".join(f"{count:,} {kind}" for kind, count in counts.items())
        remarks.append(f"Of {log.counts['events']:,} events, {kinds}.")
    ((left_out,),) = log.database.sql(
        "SELECT count(*) FROM users ANTI JOIN windows USING (id)"
    ).fetchall()
    if left_out and plan.columns.joined:
        remarks.append(
            f"Users who joined after the window began: {left_out:,}. They are left out of the fit "
            "and its comparisons, and scored for the time since they joined."
        )
    elif left_out:
        remarks.append(f"Users left out because they have no such window: {left_out:,}.")
    return [*remarks, "Users' intervals come from random splits of their sessions."]
