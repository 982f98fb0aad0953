"""What a fit says, as a page to send on and as a notebook's output. Neither holds an id."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxbayes.digits import alike, chance, percent, plain, signed
from jaxbayes.engagement.design import Users
from jaxbayes.engagement.estimate import Estimate
from jaxbayes.engagement.group_report import falling_section, group_section
from jaxbayes.engagement.scores import ChosenRow, Scorer, score_users
from jaxbayes.engagement.transforms import centred_ranks, nearest_seen
from jaxbayes.engine.diagnostics import LEAST_ESS, MOST_RHAT
from jaxbayes.files import PathLike
from jaxbayes.report.page import Bar, Block, Facts, Grid, Pictures, Verdict, fragment, write_page

_TYPICAL = {"Low": -1, "Middle": 0, "High": 1, "Very high": 2}
_MOST_ROWS = 15  # of a table by column, before the rest are folded away
_LONGEST_NOTE = 600
_MEANING = (
    "Engagement is one score for what the columns have in common. 0 is the average user, and 1 is "
    "one standard deviation (sd) above. It sums up activity, and says nothing about its causes."
)
TIERS = 5

_TIER_NAMES = "Lowest fifth", "Second", "Middle", "Fourth", "Highest fifth"
_LEAST_GAP = 0.005  # a smaller one is of no use, however sure


def write_report(
    fit: Estimate,
    path: PathLike,
    users: Users | None,
    chosen: ChosenRow | None,
    level: float,
    changes: pd.DataFrame | None,
) -> None:
    groups, falling = group_section(fit, level), falling_section(fit, changes)
    found = None if users is None else rank_outcome(users, fit.scorer)
    outcome = _outcome_blocks(fit.design.outcome, found, users is not None)
    findings = [*groups.findings, *falling.findings, *map(str, outcome[:1] if found else [])]
    write_page(
        path,
        "Engagement report",
        {
            "": [_verdict(fit, findings, groups.warning), _facts(fit), _MEANING],
            "Group differences": groups.blocks,
            "Who is falling": falling.blocks,
            "The data and the fitted curve": [_curve(fit, users, chosen, level)],
            f"Row {chosen.number:,}" if chosen else "Row": _row(fit, chosen, level),
            "Typical users": _typical(fit),
            "The outcome, beside simple baselines": outcome[1:] if found else outcome,
            "What was used, changed or dropped": _notes(fit),
            "How far to trust it": _trust(fit),
            "Sampler diagnostics": _diagnostics(fit),
        },
    )


def notebook_html(fit: Estimate) -> str:
    """The page's verdict and tables, without pictures."""
    groups = group_section(fit, 0.95)
    return fragment(
        {
            "": [_verdict(fit, groups.findings, groups.warning), _facts(fit)],
            "Group differences": groups.blocks,
            "Typical users": _typical(fit),
            "What was used, changed or dropped": _notes(fit),
            "How far to trust it": _trust(fit),
            "Sampler diagnostics": _diagnostics(fit),
        }
    )


def _verdict(fit: Estimate, findings: list[str], warning: str | None) -> Verdict:
    """A sound fit is not the news if its score hides a difference."""
    found = _soundness(fit, findings)
    if warning is None or found.tone != "good":
        return found
    return Verdict(warning, [*found.lines, f"As to the fit: {found.headline}"], "doubtful")


def _soundness(fit: Estimate, findings: list[str]) -> Verdict:
    check, problems = fit.checked, fit.checked.problems if fit.checked else []
    if not fit.diagnostics.ok:
        headline = "Do not rely on this fit: the sampler did not converge."
        return Verdict(headline, ["The diagnostics say what to change.", *problems], "bad")
    if check is None:
        return Verdict("The sampler converged, but the fit was not checked.", findings)
    if problems:
        return Verdict(check.headline, [*findings, *problems, *check.remedies], "doubtful")
    if check.caveats:
        return Verdict(check.headline, findings, "good")
    if check.degrees_of_freedom < 1:
        caveat = "With so few columns, noise that they share would not show."
        return Verdict("Nothing is amiss, and the sampler converged.", [*findings, caveat], "good")
    return Verdict("One score describes these data, and the sampler converged.", findings, "good")


def _facts(fit: Estimate) -> Facts:
    counts = {"Users": fit.users, "Columns": len(fit.columns), "Groups": len(fit.groups)}
    if fit.plan and fit.plan.window.trend:
        groups = len(fit.experiment.users) if fit.experiment else 0
        counts |= {"Groups": groups, "Periods": len(fit.groups)}
    counts["Columns set aside"] = len(fit.set_aside)
    return Facts({name: f"{count:,}" for name, count in counts.items() if count})


def _curve(fit: Estimate, users: Users | None, row: ChosenRow | None, level: float) -> Pictures:
    from jaxbayes.engagement.plots import MOST_DOTS, curve_panels  # which loads matplotlib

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


def _row(fit: Estimate, row: ChosenRow | None, level: float) -> list[Block]:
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
    rows: list[list[str | Bar]] = [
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


def _typical(fit: Estimate) -> list[Block]:
    values = fit.curve([*_TYPICAL.values()])["value"].to_numpy().reshape(len(fit.columns), -1)
    head = [
        "Column",
        *(f"{name} ({plain(at, sign='+' * bool(at))})" for name, at in _TYPICAL.items()),
    ]
    rows: list[list[str | Bar]] = [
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


def _by_column(
    head: Sequence[str], rows: list[list[str | Bar]], interest: np.ndarray, caption: str
) -> list[Block]:
    first = set(np.argsort(-interest)[:_MOST_ROWS].tolist())
    shown, rest = ([r for i, r in enumerate(rows) if (i in first) == kept] for kept in (1, 0))
    folded = [Grid(head, rest, folded=f"Other columns ({len(rest):,})")] if rest else []
    return [Grid(head, shown, caption), *folded]


def _notes(fit: Estimate) -> list[Block]:
    """Notes that list hundreds of columns are cut short, and the columns get a table."""
    notes = [n if len(n) <= _LONGEST_NOTE else f"{n[:_LONGEST_NOTE]} …" for n in fit.notes]
    if notes == fit.notes:
        return [notes]
    rows = [[name, f"set aside: {reason}"] for name, reason in fit.set_aside.items()]
    rows += [[name, f"{t.kind} transform: {t.reason}"] for name, t in fit.design.transforms.items()]
    table = Grid(["Column", "Change"], rows, words=True, folded="All changes to columns")
    return [notes, table] if rows else [notes]


def _trust(fit: Estimate) -> list[Block]:
    check = fit.checked
    if not (check and (check.problems or check.caveats)):
        return []
    rows: list[list[str | Bar]] = [
        [str(name).capitalize(), "Sound" if stands else "Harmed", reason]
        for name, stands, reason in check.outputs.itertuples()
    ]
    return [Grid(["Output", "Verdict", "Why"], rows, words=True), [*check.problems, *check.caveats]]


def _diagnostics(fit: Estimate) -> list[Block]:
    found, (chains, draws) = fit.diagnostics, fit.posterior.stats["lp"].shape
    facts = {
        "Chains and draws": f"{chains} \N{MULTIPLICATION SIGN} {draws:,}",
        f"Highest R-hat (limit {MOST_RHAT})": f"{found.max_rhat:.3f}",
        f"Effective draws, bulk ({LEAST_ESS} needed)": f"{found.min_ess_bulk:,.0f}",
        "Effective draws, tail": f"{found.min_ess_tail:,.0f}",
        "Divergences": f"{found.divergences:,}",
    }
    return [found.verdict, Facts(facts), [*fit.posterior.notes]]


class Ranking(NamedTuple):
    skill: float  # the AUC or the rank correlation, in the outcome's direction
    error: float  # the standard error of its gap from the score's
    tiers: np.ndarray  # the mean outcome in each, from the least engaged


class OutcomeRankings(NamedTuple):
    score: Ranking
    mean: Ranking  # of the columns' normal scores
    single: Ranking
    column: str  # the best single one
    users: int
    event: float | None  # the higher value of an outcome with two, whose share the tiers hold
    falls: bool  # whether the outcome is lower in engaged users


def rank_outcome(users: Users, scorer: Scorer) -> OutcomeRankings | None:
    """None if too few users have an outcome, or all have the same."""
    if users.outcome is None:
        return None
    known = np.isfinite(users.outcome) & ~np.isnan(users.values).all(axis=0)
    outcome = users.outcome[known]
    if len(outcome) < 2 * TIERS or len(levels := np.unique(outcome)) < 2:
        return None
    binary, target = len(levels) == 2, centred_ranks(outcome)
    outcome = (outcome == levels[1]) * 1.0 if binary else outcome

    def terms(ranks: np.ndarray) -> np.ndarray:
        """Their mean is the AUC less a half, or else Spearman's correlation."""
        scale = outcome.var() * 0.5 if binary else ranks.std() * target.std()
        return ranks * target / (scale or 1.0)

    columns = np.array([centred_ranks(values[known]) for values in users.values])
    seen = np.sum([~np.isnan(values[known]) for values in users.values], axis=0)
    signs = np.sign(scorer.central.loading)
    mean = centred_ranks((signs * ndtri(columns + 0.5)).sum(axis=0) / seen)
    score = centred_ranks(score_users(users, scorer.central, True, "cpu")[0][known])
    way = -1 if terms(score).mean() < 0 else 1
    skills = np.array([terms(ranks).mean() for ranks in columns])
    best = int(np.abs(skills).argmax())

    def ranking(ranks: np.ndarray) -> Ranking:
        error = (terms(ranks) - terms(score)).std() / np.sqrt(len(ranks))
        return Ranking(0.5 * binary + way * terms(ranks).mean(), error, _by_tier(ranks, outcome))

    return OutcomeRankings(
        ranking(score),
        ranking(mean),
        ranking(columns[best] * (way if skills[best] > 0 else -way)),
        users.design.columns[best],
        len(outcome),
        float(levels[1]) if binary else None,
        way < 0,
    )


def _by_tier(ranks: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Tied users are shared among the tiers that they span, so no order of rows can matter."""
    _, index, counts = np.unique(ranks, return_inverse=True, return_counts=True)
    users, sums = (np.append(0, part.cumsum()) for part in (counts, np.bincount(index, outcome)))
    return (
        np.diff(np.interp(np.linspace(0, len(ranks), TIERS + 1), users, sums)) * TIERS / len(ranks)
    )


def _outcome_blocks(
    name: str | None, found: OutcomeRankings | None, has_users: bool
) -> list[Block]:
    """The finding in a sentence, and then its table; or else why there is none."""
    if name is None:
        return []
    if found is None:
        why = (
            "it needs numbers that vary, for 10 users or more" if has_users else "it needs the data"
        )
        return [f"The outcome {name} is not shown: {why}."]
    binary, rankings = found.event is not None, found[:3]
    measure = "AUC" if binary else "rank correlation"
    start = min(0, *(ranking.tiers.min() for ranking in rankings))
    width = max(0, *(ranking.tiers.max() for ranking in rankings)) - start or 1.0

    means = [value for ranking in rankings for value in ranking.tiers]
    texts = dict(zip(means, [f"{m:.1%}" for m in means] if binary else alike(means), strict=True))

    def bar(value: float, muted: bool) -> Bar:
        low, high = sorted([-start / width, (value - start) / width])
        return Bar(low, high, texts[value], muted=muted)

    rows: list[list[str | Bar]] = [
        [tier, *(bar(ranking.tiers[i], ranking is not found.score) for ranking in rankings)]
        for i, tier in enumerate(_TIER_NAMES)
    ]
    rows.reverse()
    skills = [f"{ranking.skill:.3f}" for ranking in rankings]
    rows.append([measure[0].upper() + measure[1:], *(Bar(0, 0, skill) for skill in skills)])
    head = "Tier", "Engagement score", "Mean of normal scores", f"Best column: {found.column}"
    shown = f"share of users whose {name} is {found.event:g}" if binary else f"mean of {name}"
    caption = (
        f"From {found.users:,} users; those who tie are shared among tiers. The {measure} is 1 for "
        f"a perfect ranking and {0.5 * binary:g} for chance"
        f"{', counting a fall in the outcome as right' if found.falls else ''}. The mean of normal "
        "scores averages the ranks of the columns, each turned to rise with engagement. The best "
        "column was picked by this outcome, which flatters it; the score never saw the outcome."
    )
    lead = f"The {shown}, when users are sorted into fifths in three ways."
    return [_outcome_finding(name, found, measure), lead, Grid(head, rows, caption)]


def _outcome_finding(name: str, found: OutcomeRankings, measure: str) -> str:
    rival, its_name = found.mean, "the mean of normal scores"
    if found.single.skill > rival.skill:
        rival, its_name = found.single, f"{found.column} alone"
    gap = found.score.skill - rival.skill
    clear = abs(gap) > max(_LEAST_GAP, 2 * rival.error)
    how = "about as well as" if not clear else "better than" if gap > 0 else "less well than"
    return (
        f"The score ranks {name}{' (lower in engaged users)' if found.falls else ''} {how} "
        f"{its_name}, the best simple baseline ({measure} {found.score.skill:.3f} against "
        f"{rival.skill:.3f})."
    )
