"""The part of a page that compares groups: the score and the columns, and what they say."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbayes.digits import chance, percent, plain, signed
from jaxbayes.engagement.estimate import Estimate
from jaxbayes.engagement.findings import clear_rows, differing, disagreement, dominance
from jaxbayes.engagement.frames import when
from jaxbayes.engagement.groups import Label
from jaxbayes.files import PathLike
from jaxbayes.report.page import Bar, Block, Grid, Verdict, write_page

_MOST_GROUPS = 20
_MOST_ROWS = 15  # of the table of columns, before the rest are folded away
_MOST_FOLDED = 500
_BANDS = (
    "Almost surely falling (95% or more)",
    "Probably falling (80 to 95%)",
    "Perhaps falling (50 to 80%)",
    "Probably steady or rising",
)
_CAUSE = "Only random assignment to groups makes a difference an effect."


class GroupSection(NamedTuple):
    findings: list[str]
    blocks: list[Block]
    warning: str | None = None  # a headline, where the score alone would mislead


def group_section(fit: Estimate, level: float) -> GroupSection:
    if not fit.groups:
        return GroupSection(dominance(fit), [])
    scores = fit.compare(level=level).loc[:, :"prob_greater"]
    finding, table = _scores(fit, scores, level)
    if fit.metrics is None:
        return GroupSection([finding, *dominance(fit)], table)
    columns = fit.compare_columns(level=level)
    if fit.experiment:  # the table of the score has the other periods
        columns = columns[columns["period"] == fit.experiment.periods[-1]]
    remark = " They are adjusted for the covariates." * bool(fit.design.variant.covariates)
    if fit.plan and fit.plan.window.trend and not fit.experiment and len(fit.groups) > 2:
        columns = columns[columns["group"] == fit.groups[-1]]
        remark += " For the periods between, call fit.compare_columns()."
    disagreeing = disagreement(fit, scores, clear_rows(columns, level))
    findings = [finding, *differing(columns, level, _quoted), *disagreeing, *dominance(fit)]
    warning = "The score does not tell the whole story: look at the single columns."
    blocks = [*table, *_columns(columns, level, remark)]
    return GroupSection(findings, blocks, warning if disagreeing else None)


def falling_section(fit: Estimate, changes: pd.DataFrame | None) -> GroupSection:
    """Counts only, as the page holds no id."""
    if not (fit.plan and fit.plan.window.trend):
        return GroupSection([], [])
    listing = "For the users themselves, call fit.changes(log) or run jaxbayes engagement changes."
    if changes is None:
        return GroupSection([], [f"This needs the whole log, as the page's data. {listing}"])
    bands = np.digitize(1 - changes["prob_falling"], [0.05, 0.2, 0.5], right=True)
    rows: list[list[str | Bar]] = []
    for band, name in enumerate(_BANDS):
        some = changes["change"][bands == band]
        share, typical = len(some) / len(changes), 100 * some.median() if len(some) else np.nan
        size = plain(typical, 2, "+") + "%" * bool(len(some))
        rows.append([name, f"{len(some):,}", Bar(0, share, f"{share:.1%}", muted=band > 1), size])
    caption = (
        "A user is falling if they are active at least a fifth less often in the second half of "
        "the log than in the first. That is against the typical user: what all users share, such "
        "as a season, does not count. "
        f"{listing}"
    )
    falling = np.count_nonzero(bands == 0)
    finding = (
        f"Users whose activity is almost surely falling, against the typical user's: {falling:,} "
        f"of {len(changes):,}."
    )
    return GroupSection(
        [finding], [Grid(["Users who are", "Number", "Share", "Median change"], rows, caption)]
    )


def write_column_report(columns: pd.DataFrame, path: PathLike, level: float) -> None:
    """The page of `compare_columns` alone."""
    headline, *others = differing(columns, level, _quoted)
    blocks = _columns(columns, level, f" {_CAUSE}")
    write_page(path, "Group differences", {"": [Verdict(headline, others), *blocks]})


def _scores(fit: Estimate, frame: pd.DataFrame, level: float) -> tuple[str, list[Block]]:
    experiment, baseline = fit.experiment, frame["baseline"].iloc[0]
    users = np.repeat(experiment.users, len(experiment.periods)) if experiment else fit.counts
    groups = list[Any](frame.assign(users=users[-len(frame) :]).dropna().itertuples())
    if not groups:
        return "The groups have too few users to compare.", []
    places = int(np.clip(1 - np.floor(np.log10((frame.high - frame.low).min() or 1)), 2, 5))
    what = f"change in engagement since {experiment.since}," if experiment else "mean engagement"
    caption = (
        f"Each group's {what} less that of {_quoted(baseline)} ({users[0]:,} users), "
        "in sds of all users. The upright line is no difference; an interval that crosses it is "
        f"grey. {_CAUSE}"
    )
    if experiment:
        last = [group for group in groups if group.period == experiment.periods[-1]]
        finding = (
            f"{_finding(last, baseline, level, places)} That is{when(last[0].period)}, and allows "
            f"for how the groups stood in {experiment.since}."
        )
    else:
        finding = _finding(groups, baseline, level, places)
    if len(groups) > _MOST_GROUPS:
        groups.sort(key=lambda group: -group.difference)
        half = _MOST_GROUPS // 2
        caption += f" Of {len(groups):,} groups, these are the {half} highest and {half} lowest."
        groups = groups[:half] + groups[-half:]
    span = min(0, *(g.low for g in groups)), max(0, *(g.high for g in groups))
    rows: list[list[str | Bar]] = [
        [
            _name(group),
            f"{group.users:,}",
            _bar(group, 1.0, span, signed(group.difference, places)),
            f"{signed(group.low, places)} to {signed(group.high, places)}",
            chance(group.prob_greater),
        ]
        for group in groups
    ]
    head = "Group", "Users", "Engagement score", f"{percent(level)} interval", "Chance it is higher"
    return finding, [Grid(head, rows, caption)]


def _finding(groups: list[Any], baseline: Label, level: float, places: int) -> str:
    above, below = sum(g.low > 0 for g in groups), sum(g.high < 0 for g in groups)
    if len(groups) > 1:
        counts = {"more engaged": above, "less engaged": below}
        counts["not clearly different"] = len(groups) - above - below
        told = ", ".join(f"{count:,} {how}" for how, count in counts.items() if count)
        return f"Groups against {_quoted(baseline)}, by their {percent(level)} intervals: {told}."
    (only,) = groups
    how = (
        "more engaged than" if above else "less engaged than" if below else "not clearly apart from"
    )
    size, low, high = (signed(value, places) for value in (only.difference, only.low, only.high))
    return (
        f"By the score, {_quoted(only.group)} is {how} {_quoted(baseline)}: {size} sd "
        f"({percent(level)} interval {low} to {high})."
    )


def _columns(frame: pd.DataFrame, level: float, remark: str) -> list[Block]:
    """Each bar has a scale of its own, as each column has its own units."""
    several, during = frame["group"].nunique() > 1, when(frame.iloc[0].get("period"))

    def cells(row: Any) -> list[str | Bar]:
        name = f"{row.column}: {row.group}" if several else row.column
        if not np.isfinite(row.difference):
            return [name, plain(np.nan), Bar(0, 0), "too few users", plain(np.nan), plain(np.nan)]
        reach = max(-row.low, row.high, row.high - row.low) or 1.0
        return [
            name + " *" * bool(row.extreme_users),
            plain(row.baseline_mean),
            _bar(row, reach, (-1, 1), plain(row.difference, 3, "+")),
            f"{plain(row.low, 2, '+')} to {plain(row.high, 2, '+')}",
            plain(100 * row.relative, 2, "+") + "%" * bool(np.isfinite(row.relative)),
            chance(row.prob_greater),
        ]

    baseline = _quoted(frame["baseline"].iloc[0])
    usual = f"Had it changed like {baseline}" if "period" in frame else f"Mean in {baseline}"
    what = "change" if "period" in frame else "mean"
    interval = f"{percent(level)} interval"
    head = "Column", usual, "Difference", interval, "Change", "Chance it is higher"
    who = "each group" if several else _quoted(frame["group"].iloc[0])
    caption = (
        f"The {what} of {who}{during} less that of {baseline}, in each column's own units.{remark}"
    )
    if frame["extreme_users"].any():
        caption += " A few extreme users decide the differences marked *."
    surest = (frame["prob_greater"] - 0.5).abs().rank(method="first", ascending=False)
    surest = surest.fillna(len(frame))
    shown, rest = (
        [*map(cells, frame[chosen].itertuples())]
        for chosen in (surest <= _MOST_ROWS, surest.between(_MOST_ROWS + 1, _MOST_FOLDED))
    )
    if not rest:
        return [Grid(head, shown, caption)]
    caption += f" These are the {_MOST_ROWS} surest of {len(frame):,}."
    return [Grid(head, shown, caption), Grid(head, rest, folded=f"The next {len(rest):,}")]


def _bar(row: Any, unit: float, span: tuple[float, float], text: str) -> Bar:
    values = np.array([row.low, row.high, row.difference, 0]) / unit
    low, high, point, zero = (values - span[0]) / (span[1] - span[0])
    return Bar(low, high, text, point, zero, low <= zero <= high)


def _name(row: Any) -> str:
    return f"{row.group}{when(getattr(row, 'period', None))}"


def _quoted(name: Label) -> str:
    """Isolated, so that a name written from right to left cannot reorder the numbers near it."""
    return f"“\N{FIRST STRONG ISOLATE}{name}\N{POP DIRECTIONAL ISOLATE}”"
