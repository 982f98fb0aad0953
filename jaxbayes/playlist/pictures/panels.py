"""The pictures of each kind of result."""

from functools import singledispatch
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxbayes.canvas import BLUE, Panel
from jaxbayes.playlist.counting import log_sum
from jaxbayes.playlist.distribution import Discrete, Law
from jaxbayes.playlist.exact.forecasting import Forecast
from jaxbayes.playlist.exact.from_counts import unnoticed
from jaxbayes.playlist.exact.remaining import BadLeft
from jaxbayes.playlist.exact.share import Share
from jaxbayes.playlist.exact.stopping import Decision
from jaxbayes.playlist.exports import Status
from jaxbayes.playlist.pictures.charts import (
    PALE,
    by_when,
    chances,
    fan,
    finish,
    prior_and_posterior,
    waiting,
)
from jaxbayes.playlist.simulation.result import Simulation

_FANS = {"heard": "Songs heard", "bad_left": "Bad songs left"}
_CLEAN = "Days until clean"
_POINTS = 25  # along a curve that is costly to work out


@singledispatch
def panels(result: Any) -> list[Panel]:
    return [chances(result, "Distribution")]


@panels.register
def _(share: Share) -> list[Panel]:
    edges = np.linspace(0, min(1, 2 * share.law.ppf(0.9995)), 400)
    words = "The share of bad songs", "Share", str(share)
    return [prior_and_posterior(edges, share.law.cdf(edges), share.prior, *words)]


@panels.register
def _(left: BadLeft) -> list[Panel]:
    return [_share(left), chances(left, "Bad songs left"), _belief(left)]


@panels.register
def _(decision: Decision) -> list[Panel]:
    caption = (
        f"The chance that {decision.rule.goal}, counting days from now, at "
        f"{decision.plays_per_day:,} songs a day."
    )
    return [*panels(decision.bad_left), waiting(decision.days_to_goal, _CLEAN, caption)]


@panels.register
def _(status: Status) -> list[Panel]:
    if status.decision is not None:
        return panels(status.decision)

    def draw(axes: Axes) -> None:
        counts = [status.heard, status.unheard]
        axes.bar_label(axes.bar([0, 1], counts, 0.6, color=[BLUE, PALE]), fmt="{:,.0f}", padding=2)
        finish(axes, "Songs heard", "", "Songs")
        axes.set_xticks([0, 1], ["heard", "not yet heard"])

    return [Panel(draw, "")]


@panels.register
def _(forecast: Forecast) -> list[Panel]:
    days = np.unique(np.ceil(np.linspace(0, 1, _POINTS) ** 2 * forecast.days).astype(int))
    laws, moments = zip(*forecast.along(days), strict=True)
    mean, variance = np.transpose(moments)
    heard = (mean + np.array([[0], [-1.96], [1.96]]) * variance**0.5).clip(0, forecast.songs)
    left = np.array([_band(Discrete.of(law)) for law in laws]).T
    found = [
        fan(_FANS["heard"], "Day", days, heard, "The exact mean, and 1.96 sds on either side."),
        fan(_FANS["bad_left"], "Day", days, left, "The exact mean and 95% interval."),
    ]
    if forecast.removal:
        found.append(
            waiting(
                forecast.days_to_clean, _CLEAN, "The chance that no bad song is left by each day."
            )
        )
    return found


@panels.register
def _(runs: Simulation) -> list[Panel]:
    ended = chances(Discrete.of(Law.from_runs(runs.bad_left)), "Bad songs left at the end")
    if not runs.scenario.days:
        return [ended]
    # A rule may end every run long before the last day that was allowed.
    table = runs.by_day.head(max(1, int(np.ceil(runs.days.max()))))
    days, caption = table["day"].to_numpy(), f"Over {len(runs.heard):,} runs."
    caption += " A run that has stopped keeps its last value." * bool(runs.scenario.stop)
    found = []
    for name, title in _FANS.items():
        bands = [table[f"{name}_{part}"] for part in ("mean", "low", "high")]
        found.append(fan(title, "Day", days, bands, caption, runs.level))
    tally, levels = runs.tallies["bad_left_by_day"], np.arange(1, 101) / 100
    clean = sum(tally.quantile(level)[: len(days)] == 0 for level in levels) / len(levels)
    if np.any(clean):
        found.append(by_when(_CLEAN, days, clean, "The share of runs with no bad song left."))
    return [*found, ended]


def _band(law: Discrete) -> tuple[float, int, int]:
    return law.mean(), *law.interval(0.95)


def _share(left: BadLeft) -> Panel:
    songs = left.songs_left + left.removed
    bad = left.mapped(left.removed, 1)
    last = min(songs, max(10, 2 * int(bad.ppf(0.9995))))
    step = 1 + last // 400
    edges = np.append(np.arange(0, last + 1, step), last + 1)
    mean, low, high = np.array(_band(bad)) / songs
    caption = f"After the log: {mean:.1%} (95% interval {low:.1%} to {high:.1%})."
    words = "The share that was bad", "Share of the songs at the start", caption
    return prior_and_posterior(edges / (songs + 1), bad.cdf(edges - 1), left.prior, *words)


def _belief(left: BadLeft) -> Panel:
    """Bayes' rule for a further stretch of different songs, none of them removed."""
    named = left.unheard is not None and left.removal == 1
    pool = (left.unheard or 0) if named else left.songs_left
    most = min(pool, int(np.clip(3 * left.log.plays.sum(), 300, 2000)))
    clean = np.unique((np.linspace(0, 1, _POINTS) ** 2 * most).astype(int))
    bad = np.arange(min(pool + 1, len(left.log_joint)))
    if len(bad) > 1000:  # clean songs move belief towards 0, so the grid is finest there
        grid = np.geomspace(1, len(bad), 700).astype(int) - 1
        bad = np.union1d(grid, left.ppf(np.linspace(0.001, 0.999, 300)))
    log_prior = left.log_joint[bad] + np.log(np.gradient(bad) if len(bad) > 1 else 1)

    def after(plays: int) -> tuple[float, int, int]:
        log_joint = log_prior + log_sum(unnoticed(bad, pool - bad, plays, left.removal)[1])
        return _band(Discrete.of(Law(bad, np.exp(log_joint - log_sum(log_joint)))))

    caption = (
        f"The bad songs left, if so many more {'unheard' if named else 'different'} songs play "
        "and none is removed."
    )
    bands = np.array([after(int(plays)) for plays in clean]).T
    return fan("Belief as clean songs play", "Further clean songs", clean, bands, caption)
