"""What each row says under many draws at once. Rows are on the last axis, and draws before it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from jaxbayes.engagement.inputs.users import Users
from jaxbayes.engagement.model.integral import solve, standard_form, theta_prior
from jaxbayes.engagement.model.parameters import Line, mapped
from jaxbayes.engagement.model.pieces import Pieces, Rules, pieces_of
from jaxbayes.threads import map_on_cores

Rows = dict[str, Any]
Summary = Callable[..., tuple[Any, ...]]  # of a line, rows and rules

_WORTH_COMPILING = 10_000_000  # rows x draws x columns x pieces
_WORTH_A_GPU = 30_000_000
_WORK_PER_CALL = 500_000


def at_rows(line: Line, rows: Rows) -> tuple[Line, Rows]:
    """Both with the axes (..., draw, row), and each row's own group picked."""
    group = rows.get("group", np.zeros(1, int))
    placed = mapped(lambda part: part[..., None], line)
    cells = {name: part[..., None, :] for name, part in rows.items() if name != "group"}
    return placed._replace(shift=line.shift[group].T, spread=line.spread[group].T), cells


def engagement(line: Line, rows: Rows, rules: Rules) -> tuple[Any, Any, Any]:
    """The mean and variance of engagement, and the chance that the row is an outlier."""
    line, rows = at_rows(line, rows)
    pieces = pieces_of(line, rows, rules)
    mean, variance = pieces.moments()
    means, variances = pieces.shift + pieces.spread * mean, pieces.spread**2 * variance
    if line.is_normal:
        return *_over_draws(means[0], variances[0]), 0.0 * means[0, 0]
    weights, outlier, _ = pieces.weights()
    mean, variance = _mixed(weights, means, variances)
    shift, spread = theta_prior(line, rows)  # all that is known of an outlier
    variance = (1 - outlier) * (variance + outlier * (mean - shift) ** 2) + outlier * spread**2
    return *_over_draws(mean + outlier * (shift - mean), variance), (outlier + 0 * mean).mean(
        axis=0
    )


def prediction(line: Line, rows: Rows, rules: Rules) -> tuple[Any, Any]:
    """The mean and variance of the cell that `rows["wanted"]` marks, if the row is no outlier."""
    return _over_draws(*_mixed(*predictions_by_piece(line, rows, rules)))


def predictions_by_piece(line: Line, rows: Rows, rules: Rules) -> tuple[Any, Any, Any]:
    """Weights, means and variances."""
    line, rows = at_rows(line, rows)
    wanted, pieces = rows.pop("wanted")[:, None], pieces_of(line, rows, rules)
    residual, slope, noise = ((wanted * part).sum(axis=0) for part in pieces.form)
    mean, variance = pieces.moments()
    return pieces.weights()[0], slope * mean - residual, noise + slope**2 * variance


def log_predictive(line: Line, rows: Rows, rules: Rules) -> tuple[Any]:
    return (log_mean(pieces_of(*at_rows(line, rows), rules).weights()[2]),)


def log_mean(logs: Any) -> Any:
    """Over the draws."""
    xp, top = logs.__array_namespace__(), logs.max(axis=0)
    return top + xp.log(xp.exp(logs - top).mean(axis=0))


def additions(line: Line, rows: Rows, rules: Rules) -> Any:
    """What each cell adds to the score, on a plain line with independent noise."""
    line, rows = at_rows(line, rows)
    form = standard_form(line, rows, ())
    return (line.spread * solve(*form, rules.pivot).gain * form.residual).mean(axis=1)


def one_draw(line: Line, rows: Rows, rules: Rules) -> tuple[Pieces, np.ndarray, np.ndarray]:
    """For a line with one draw: the pieces, and the prior mean and sd of each row's theta."""
    line, rows = at_rows(line, rows)
    return pieces_of(line, rows, rules), *theta_prior(line, rows)


def summarise(
    summary: Summary,
    line: Line,
    users: Users,
    pivot: bool,
    device: str = "auto",
    chosen: np.ndarray | None = None,
    extra: Rows | None = None,
) -> np.ndarray:
    """(quantity, user), a few rows at a time, so that memory does not grow with the draws."""
    chosen = np.arange(len(users)) if chosen is None else chosen
    rules, work = Rules(users.design.linked, pivot), line.loading.size * users.design.variant.pieces
    direct: Callable[..., Any] = partial(summary, rules=rules)
    per_call = _WORK_PER_CALL / 10
    if len(chosen) * work > _WORTH_COMPILING or device == "gpu":
        from jaxbayes.engine.devices import place

        placement = place(device, large=len(chosen) * work > _WORTH_A_GPU).local[0]
        direct = _compiled(summary, rules, placement)
        per_call = _WORK_PER_CALL * (200 if placement.accelerated else 1)
    step = 2 ** max(3, int(np.log2(per_call / work)))

    def of_chunk(start: int) -> np.ndarray:
        some = chosen[start : start + step]
        rows = users.rows(np.resize(some, step) if len(some) else some)  # one shape, one program
        with np.errstate(all="ignore"):  # in branches that are not taken
            return np.array(direct(line, rows | (extra or {})))[:, : len(some)]

    return np.hstack(map_on_cores(of_chunk, range(0, max(1, len(chosen)), step)))


def _mixed(weights: Any, means: Any, variances: Any) -> tuple[Any, Any]:
    mean = (weights * means).sum(axis=0)
    return mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)


def _over_draws(means: Any, variances: Any) -> tuple[Any, Any]:
    return means.mean(axis=0), abs(variances.mean(axis=0)) + means.var(axis=0)


@cache
def _compiled(summary: Summary, rules: Rules, placement: Any) -> Any:
    return placement.on_demand(partial(summary, rules=rules))
