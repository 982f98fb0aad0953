"""The part of a page that compares groups: the score and the columns, and what they say."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbayes.digits import chance, percent, plain, signed
from jaxbayes.engagement.estimate import Estimate
from jaxbayes.engagement.findings import clear_rows, differing, disagreement, dominance
from jaxbayes.engagement.groups import Label
from jaxbayes.files import PathLike
from jaxbayes.report.page import Bar, Block, Grid, Verdict, write_page

_MOST_GROUPS = 20
_MOST_ROWS = 15  # of the table of columns, before the rest are folded away
_MOST_FOLDED = 500
_CAUSE = "Only random assignment to groups makes a difference an effect."


class GroupSection(NamedTuple):
    findings: list[str]
    blocks: list[Block]


def group_section(fit: Estimate, level: float) -> GroupSection:
    if not fit.groups:
        return GroupSection(dominance(fit), [])
    scores = fit.compare(level=level).loc[:, :"prob_greater"]
    finding, table = _scores(fit, scores, level)
    if fit.metrics is None:
        return GroupSection([finding, *dominance(fit)], [table])
    columns = fit.compare_columns(level=level)
    findings = [finding, *differing(columns, level, _quoted)]
    findings += [*disagreement(fit, scores, clear_rows(columns, level)), *dominance(fit)]
    adjusted = " They are adjusted for the covariates." * bool(fit.design.variant.covariates)
    return GroupSection(findings, [table, *_columns(columns, level, adjusted)])


def write_column_report(columns: pd.DataFrame, path: PathLike, level: float) -> None:
    """The page of `compare_columns` alone."""
    headline, *others = differing(columns, level, _quoted)
    blocks = _columns(columns, level, f" {_CAUSE}")
    write_page(path, "Group differences", {"": [Verdict(headline, others), *blocks]})


def _scores(fit: Estimate, frame: pd.DataFrame, level: float) -> tuple[str, Grid]:
    baseline, groups = fit.groups[0], list[Any](frame.assign(users=fit.counts[1:]).itertuples())
    places = int(np.clip(1 - np.floor(np.log10((frame.high - frame.low).min() or 1)), 2, 5))
    caption = (
        f"Each group's mean engagement less that of {_quoted(baseline)} ({fit.counts[0]:,} users), "
        "in sds of all users. The upright line is no difference; an interval that crosses it is "
        f"grey. {_CAUSE}"
    )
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
    return finding, Grid(head, rows, caption)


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
    several = frame["group"].nunique() > 1 or "period" in frame

    def cells(row: Any) -> list[str | Bar]:
        name = f"{row.column}: {_name(row)}" if several else row.column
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
    head = "Column", f"Mean in {baseline}", "Difference", f"{percent(level)} interval"
    head = *head, "Change", "Chance it is higher"
    who = "each group" if several else _quoted(frame["group"].iloc[0])
    caption = f"The mean of {who} less that of {baseline}, in each column's own units.{remark}"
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
    return f"{row.group}, {row.period}" if hasattr(row, "period") else str(row.group)


def _quoted(name: Label) -> str:
    """Isolated, so that a name written from right to left cannot reorder the numbers near it."""
    return f"“\N{FIRST STRONG ISOLATE}{name}\N{POP DIRECTIONAL ISOLATE}”"
