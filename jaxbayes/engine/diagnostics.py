"""Whether draws can be trusted: R-hat, effective sample sizes, divergences, and a verdict."""

import math
from dataclasses import dataclass

import numpy as np

MEASURES = ("mcse", "ess_bulk", "ess_tail", "rhat")
MOST_RHAT = 1.01
LEAST_ESS = 400
_FEWEST_DRAWS = 8


@dataclass(frozen=True)
class Diagnostics:
    max_rhat: float
    min_ess_bulk: float
    min_ess_tail: float
    divergences: int
    worst: str  # the value with the highest R-hat
    interrupted: bool

    @property
    def ok(self) -> bool:
        return not self._problems()

    @property
    def verdict(self) -> str:
        if problems := self._problems():
            return f"NOT CONVERGED: do not rely on these draws. {' '.join(problems)}"
        return (
            f"Converged: R-hat at most {self.max_rhat:.3f}, at least "
            f"{self._least_ess:,.0f} effective draws, no divergences."
        )

    def __str__(self) -> str:
        return self.verdict

    def mixes_slowly(self, chains: int, draws: int) -> bool:
        """Allowing for a run so short that it misses the usual limits however well it mixes."""
        ess = self._least_ess
        return self.max_rhat > max(MOST_RHAT, 1 + 10 / draws) or ess < min(
            LEAST_ESS, chains * draws / 10
        )

    @property
    def _least_ess(self) -> float:
        return min(self.min_ess_bulk, self.min_ess_tail)

    def _problems(self) -> list[str]:
        ess = self._least_ess
        problems = []
        if self.interrupted:
            problems.append("The run was interrupted; these are the draws so far.")
        if self.divergences:
            problems.append(
                f"{self.divergences:,} draws diverged: the posterior has a funnel or a hard edge. "
                "Declare any bounds, write a hierarchy in non-centred form, or tighten the priors."
            )
        if self.max_rhat > MOST_RHAT:
            problems.append(
                f"The chains disagree about {self.worst} (R-hat {self.max_rhat:.3f}, above "
                f"{MOST_RHAT}): take more draws, and check that the data and priors determine it."
            )
        if ess < LEAST_ESS:
            problems.append(
                f"There are only {ess:,.0f} effective draws, and {LEAST_ESS} are needed: "
                "take more draws."
            )
        return problems


def measure(draws: np.ndarray) -> np.ndarray:
    """MEASURES for each scalar of (chain, draw, ...), as (scalar, measure). NaN for a constant."""
    from arviz_stats.base import array_stats

    chains, length = draws.shape[:2]
    scalars = np.moveaxis(draws.reshape(chains, length, -1), -1, 0).astype(float)
    table = np.full((len(scalars), len(MEASURES)), np.nan)
    failed = [math.inf, 0.0, 0.0, math.inf]
    for row, values in zip(table, scalars, strict=True):
        spread = np.ptp(values)
        if length < _FEWEST_DRAWS or not np.isfinite(spread):
            row[:] = failed
        elif spread > 0:
            # ArviZ takes a tiny spread for a constant, and needs two chains for R-hat.
            values = (values - values[0, 0]) / spread
            halves = values if chains > 1 else values[0, : length // 2 * 2].reshape(2, -1)
            found = [
                array_stats.mcse(values, method="mean") * spread,
                array_stats.ess(values, method="bulk"),
                array_stats.ess(values, method="tail", prob=(0.05, 0.95)),
                array_stats.rhat(halves),
            ]
            row[:] = np.where(np.isnan(found), failed, found)
    return table


def diagnose(
    names: list[str], table: np.ndarray, divergences: int, interrupted: bool
) -> Diagnostics:
    if np.isnan(table).all():  # nothing moved at all
        return Diagnostics(math.inf, 0.0, 0.0, divergences, names[0], interrupted)
    _, bulk, tail, rhat = table.T
    worst = int(np.nanargmax(rhat))
    least = float(np.nanmin(bulk)), float(np.nanmin(tail))
    return Diagnostics(float(rhat[worst]), *least, divergences, names[worst], interrupted)
