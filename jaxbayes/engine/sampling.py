"""The engine's two entry points."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxbayes.checks import one_of, seed_number, whole_number
from jaxbayes.engine.arrays import as_data, as_rows, as_weights
from jaxbayes.engine.chains import Runner
from jaxbayes.engine.choice import Choice
from jaxbayes.engine.layout import Layout, layout_of
from jaxbayes.engine.model import Model
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.progress import Progress
from jaxbayes.engine.rows import to_blocks
from jaxbayes.engine.target import Target
from jaxbayes.engine.tracing import trace_density
from jaxbayes.errors import ConvergenceWarning, InputError

Params = Mapping[str, Any]
Derived = Callable[[dict[str, np.ndarray]], Mapping[str, Any]]
Labels = Mapping[str, Mapping[str, Sequence[Any]]]

MOST_CHAINS = 1024
MOST_KEPT_VALUES = 10**9


def sample(
    logdensity: Callable[..., Any],
    init: Params | Sequence[Params],
    *,
    data: Any = None,
    bounds: Mapping[str, Any] | None = None,
    derived: Derived | None = None,
    labels: Labels | None = None,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    progress: bool = True,
) -> Posterior:
    """Draw from the posterior whose log density is `logdensity(params[, data])`.

    Args:
        logdensity: a JAX function that returns one number.
        init: starting values by name, or a list of such starts to search for modes from.
        data: arrays, in any nesting, passed on to `logdensity`.
        bounds: `(low, high)` by name, None for no limit. The Jacobian is added for you.
        derived: maps the draws, as NumPy arrays of shape (chain, draw, ...), to the quantities
            that are reported and checked in their place.
        labels: names for the axes of reported arrays: `{"beta": {"term": ["age", "dose"]}}`.
    """
    with jax.enable_x64(True):
        run = _Run(init, bounds, derived, labels, chains, draws, seed, progress)
        data = as_data(data)
        model = Model(run.layout, trace_density("logdensity", logdensity, run.params, data=data))
        return run.finish(Target(model, (data, None), rows=0, chains=run.chains))


def sample_rows(
    row_logdensity: Callable[..., Any],
    rows: Any,
    init: Params | Sequence[Params],
    *,
    log_prior: Callable[..., Any] | None = None,
    data: Any = None,
    weights: Any = None,
    bounds: Mapping[str, Any] | None = None,
    derived: Derived | None = None,
    labels: Labels | None = None,
    sampler: str = "auto",
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    progress: bool = True,
) -> Posterior:
    """Draw from `log_prior(params[, data])` plus the sum of `row_logdensity(params, row[, data])`.

    Args:
        row_logdensity: a JAX function of one row, a dict with that row's entry of each column.
        rows: a dict of arrays whose first axis is the row, or a data frame.
        log_prior: flat if left out.
        data: arrays that all rows share.
        weights: how many times each row counts.
        sampler: "auto" takes corrected draws where they suit, which is far quicker. Or "nuts".

    The other arguments are those of `sample`.
    """
    one_of("sampler", sampler, ("auto", "nuts"))
    with jax.enable_x64(True):
        run = _Run(init, bounds, derived, labels, chains, draws, seed, progress)
        data, columns = as_data(data), as_rows(rows)
        weights = as_weights(weights, len(next(iter(columns.values()))))
        row = {name: column[0] for name, column in columns.items()}
        model = Model(
            run.layout,
            trace_density("log_prior", log_prior or (lambda *_: 0.0), run.params, data=data),
            trace_density("row_logdensity", row_logdensity, run.params, row, data=data),
        )
        arguments = data, to_blocks(columns, weights, model)
        target = Target(model, arguments, rows=len(weights), chains=run.chains)
        return run.finish(target, columns, sampler)


class _Run:
    """The checked arguments that both entry points share, and the run itself."""

    def __init__(
        self,
        init: Params | Sequence[Params],
        bounds: Mapping[str, Any] | None,
        derived: Derived | None,
        labels: Labels | None,
        chains: int,
        draws: int,
        seed: int,
        progress: bool,
    ) -> None:
        self.derived, self.labels, self.progress = derived, labels or {}, progress
        self.rng = np.random.default_rng(seed_number(seed))
        inits: list[Any] = list(init) if isinstance(init, list | tuple) and init else [init]
        self.layout: Layout = layout_of(inits[0], bounds)
        self.chains = whole_number("chains", chains, least=1, most=MOST_CHAINS)
        most_draws = MOST_KEPT_VALUES // (self.chains * (self.layout.size + 10))
        self.draws = whole_number("draws", draws, least=1, most=most_draws)
        self.starts = [self.layout.pack(start) for start in inits]
        self.params = self.layout.unpack(self.starts[0])[0]

    def finish(
        self,
        target: Target,
        columns: dict[str, np.ndarray] | None = None,
        sampler: str = "nuts",
    ) -> Posterior:
        choice = Choice(target, sampler)  # which starts to compile in the background
        if not np.isfinite(target(self.starts[0])[0]):
            raise InputError(_bad_start(target.raw_value(self.starts[0]), columns or {}))
        # Searches overflow as a matter of course, and treat that as leaving the support.
        with np.errstate(all="ignore"), Progress(self.progress) as progress:
            runner = Runner(target, self.chains, self.rng, progress)
            posterior = choice.sample(runner, self.starts, self.report, self.draws)
        dims = {name: list(axes) for name, axes in self.labels.items()}
        coords = {
            axis: list(found) for axes in self.labels.values() for axis, found in axes.items()
        }
        posterior = replace(posterior, dims=dims, coords=coords)
        if not posterior.diagnostics.ok:
            warnings.warn(posterior.diagnostics.verdict, ConvergenceWarning, stacklevel=3)
        return posterior

    def report(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        params = self.layout.unpack(positions)[0]
        reported = params if self.derived is None else self.derived(params)
        if not isinstance(reported, Mapping) or not all(
            np.shape(values)[:2] == positions.shape[:2] for values in reported.values()
        ):
            raise InputError("derived must return a dict of arrays of shape (chain, draw, ...).")
        for name, axes in self.labels.items():
            if name not in reported or np.shape(reported[name])[2:] != tuple(
                map(len, axes.values())
            ):
                raise InputError(
                    f"labels[{name!r}] fits no reported array. Label each of its axes."
                )
        return {name: np.array(values, order="C") for name, values in reported.items()}


def _bad_start(value: float, columns: dict[str, np.ndarray]) -> str:
    what = "has a gradient that is not finite" if np.isfinite(value) else f"is not finite ({value})"
    for name, column in columns.items():
        if (broken := np.argwhere(~np.isfinite(column))).size:
            return (
                f"The log density {what} at init: rows[{name!r}] holds "
                f"{column[tuple(broken[0])]} at index {broken[0][0]}. Drop or fill such rows."
            )
    return (
        f"The log density {what} at init. Start where the density is positive and smooth, declare "
        "limits with bounds= (such as {'sigma': (0, None)}), and check the data for NaN."
    )
