"""What a fit says, as a page to send on and as a notebook's output. Neither holds an id."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbayes.checks import interval_level
from jaxbayes.engagement.pictures import page_groups, page_outcome
from jaxbayes.engagement.pictures.seen_values import nearest_seen
from jaxbayes.engagement.scoring.chosen_row import ChosenRow, choose_row
from jaxbayes.engagement.scoring.outcome import contest
from jaxbayes.engine.diagnostics import LEAST_ESS, MOST_RHAT
from jaxbayes.files import PathLike, check_outputs
from jaxbayes.report.numbers import alike, chance, percent, plain, signed
from jaxbayes.report.page import Bar, Block, Facts, Grid, Pictures, Verdict, fragment, write_page

if TYPE_CHECKING:
    from jaxbayes.engagement.inputs.users import Users
    from jaxbayes.engagement.result import Fit

_TYPICAL = {"Low": -1, "Middle": 0, "High": 1, "Very high": 2}
_MOST_ROWS = 15  # of a table by column, before the rest are folded away
_LONGEST_NOTE = 600


def write_report(
    fit: Fit, path: PathLike, data: Any = None, *, row: int | None = None, level: float = 0.95
) -> None:
    """The users shown are those of `data`, or else those kept from the fit. `row` counts from 1."""
    level = interval_level(level)
    check_outputs([data] if isinstance(data, str | os.PathLike) else [], path, table=None)
    chosen, users = choose_row(fit, data, row, level), fit.sampled(data)
    groups = page_groups.blocks(fit, level)
    found = None if users is None else contest(users, fit.scorer)
    outcome = page_outcome.blocks(fit.design.outcome, found, users is not None)
    findings = [str(blocks[0]) for blocks in (groups, outcome if found else []) if blocks]
    write_page(
        path,
        "Engagement report",
        {
            "": [_verdict(fit, findings), _facts(fit), _MEANING],
            "Group differences": groups[1:],
            "The data and the fitted curve": [_curve(fit, users, chosen, level)],
            f"Row {chosen.number:,}" if chosen else "Row": _row(fit, chosen, level),
            "Typical users": _typical(fit),
            "The outcome, beside simple baselines": outcome[1:] if found else outcome,
            "What was used, changed or dropped": _notes(fit),
            "Sampler diagnostics": _diagnostics(fit),
        },
    )


def notebook_html(fit: Fit) -> str:
    """The page's verdict and tables, without pictures."""
    groups = page_groups.blocks(fit, 0.95)
    return fragment(
        {
            "": [_verdict(fit, [*map(str, groups[:1])]), _facts(fit)],
            "Group differences": groups[1:],
            "Typical users": _typical(fit),
            "What was used, changed or dropped": _notes(fit),
            "Sampler diagnostics": _diagnostics(fit),
        }
    )


_MEANING = (
    "Engagement is one score for what the columns have in common. 0 is the average user, and 1 is "
    "one standard deviation (sd) above. It sums up activity, and says nothing about its causes."
)


def _verdict(fit: Fit, findings: list[str]) -> Verdict:
    check, problems = fit.checked, fit.checked.problems if fit.checked else []
    if not fit.diagnostics.ok:
        headline = "Do not rely on this fit: the sampler did not converge."
        return Verdict(headline, ["The diagnostics say what to change.", *problems], "bad")
    if check is None:
        return Verdict("The sampler converged, but the fit was not checked.", findings)
    if problems:
        headline = "Read with care: one score does not fully describe these data."
        return Verdict(headline, [*findings, *problems], "doubtful")
    if check.degrees_of_freedom < 1:
        caveat = "With so few columns, noise that they share would not show."
        return Verdict("Nothing is amiss, and the sampler converged.", [*findings, caveat], "good")
    return Verdict("One score describes these data, and the sampler converged.", findings, "good")


def _facts(fit: Fit) -> Facts:
    counts = {"Users": fit.users, "Columns": len(fit.columns), "Groups": len(fit.groups)}
    counts["Columns set aside"] = len(fit.set_aside)
    return Facts({name: f"{count:,}" for name, count in counts.items() if count})


def _curve(fit: Fit, users: Users | None, row: ChosenRow | None, level: float) -> Pictures:
    from jaxbayes.engagement.pictures.figures import MOST_DOTS, curve_panels

    panels = curve_panels(fit, users, row, level)
    dots = "users" if users and len(users) <= MOST_DOTS else f"up to {MOST_DOTS:,} random users"
    sentences = {
        f"The blue curve is where users would lie without noise. Its {percent(level)} band is the "
        "uncertainty of the curve, not the spread of users, and can be too thin to see.": True,
        f"Grey dots are {dots}; a larger dot stands for several with the same values.": users,
        "Crosses are known only as limits.": users and users.limits,
        "No users are drawn, since a saved fit holds none.": not users,
        "The chosen row is orange.": row,
        f"{len(panels) + 1} of the {len(fit.columns):,} columns are shown, those that follow "
        "engagement most closely.": len(panels) + 1 < len(fit.columns),
    }
    return Pictures(
        panels, " ".join(text for text, applies in sentences.items() if applies), small=True
    )


def _row(fit: Fit, row: ChosenRow | None, level: float) -> list[Block]:
    if row is None:
        return []
    low, high = map(signed, row.interval)
    text = (
        f"Its score is {signed(row.score)} ({percent(level)} interval {low} to {high}). Above, the "
        f"ellipse holds {percent(level)} of its noise, and the orange line is its residual: the "
        "way from the row to the white dot, its place on the curve."
    )
    if fit.design.variant.outliers:
        text += f" The chance that it is an outlier is {chance(row.outlier)}."
    residuals = row.residuals
    rows = [
        [
            name,
            plain(row.given[i], 4) + " (a limit)" * bool(row.limited[i]),
            plain(float(fit.design.own_units(i, row.on_curve[i]))),
            signed(residuals[i], 1) if np.isfinite(residuals[i]) else plain(np.nan),
        ]
        for i, name in enumerate(fit.columns)
    ]
    head = "Column", "This row", "On the curve", "Residual, in sds of noise"
    return [text, *_by_column(head, rows, np.nan_to_num(np.abs(residuals)), "")]


def _typical(fit: Fit) -> list[Block]:
    values = fit.curve([*_TYPICAL.values()])["value"].to_numpy().reshape(len(fit.columns), -1)
    head = [
        "Column",
        *(f"{name} ({plain(at, sign='+' * bool(at))})" for name, at in _TYPICAL.items()),
    ]
    rows: list[list[Any]] = [
        [name, *alike(nearest_seen(fit.design.transforms.get(name), own))]
        for name, own in zip(fit.columns, values, strict=True)
    ]
    caption = "A typical user's values at four scores, in each column's own units."
    if fit.checked:
        head.append("Explained by engagement")
        caption += " The bar is a share of the column's variance, after any transform."
        for cells, share in zip(rows, fit.checked.reliability, strict=True):
            cells.append(Bar(0, share, f"{share:.0%}"))
    return _by_column(head, rows, np.abs(fit.scorer.central.loading[:, 0]), caption)


def _by_column(head: Any, rows: list[Any], interest: np.ndarray, caption: str) -> list[Block]:
    first = set(np.argsort(-interest)[:_MOST_ROWS].tolist())
    shown, rest = ([r for i, r in enumerate(rows) if (i in first) == kept] for kept in (1, 0))
    folded = [Grid(head, rest, folded=f"Other columns ({len(rest):,})")] if rest else []
    return [Grid(head, shown, caption), *folded]


def _notes(fit: Fit) -> list[Block]:
    """Notes that list hundreds of columns are cut short, and the columns get a table."""
    notes = [n if len(n) <= _LONGEST_NOTE else f"{n[:_LONGEST_NOTE]} …" for n in fit.notes]
    if notes == fit.notes:
        return [notes]
    rows = [[name, f"set aside: {reason}"] for name, reason in fit.set_aside.items()]
    rows += [[name, f"{t.kind} transform: {t.reason}"] for name, t in fit.design.transforms.items()]
    table = Grid(["Column", "Change"], rows, words=True, folded="All changes to columns")
    return [notes, table] if rows else [notes]


def _diagnostics(fit: Fit) -> list[Block]:
    found, (chains, draws) = fit.diagnostics, fit.posterior.stats["lp"].shape
    facts = {
        "Chains and draws": f"{chains} \N{MULTIPLICATION SIGN} {draws:,}",
        f"Highest R-hat (limit {MOST_RHAT})": f"{found.max_rhat:.3f}",
        f"Effective draws, bulk ({LEAST_ESS} needed)": f"{found.min_ess_bulk:,.0f}",
        "Effective draws, tail": f"{found.min_ess_tail:,.0f}",
        "Divergences": f"{found.divergences:,}",
    }
    return [found.verdict, Facts(facts), [*fit.posterior.notes]]
