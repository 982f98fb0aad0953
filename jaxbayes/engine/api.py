"""`sample` and `sample_rows`: from a model to its posterior."""

import dis
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, wraps
from itertools import pairwise
from types import FunctionType
from typing import ParamSpec

import jax
import numpy as np

from jaxbayes.checks import device_name, one_of, seed_number, whole_number
from jaxbayes.engine import cluster
from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.blocks import Supply, with_blocks_that_fit
from jaxbayes.engine.checkpoint import open_checkpoint
from jaxbayes.engine.density import Density
from jaxbayes.engine.devices import Placement, clear_failures, place, start_jax
from jaxbayes.engine.memory import memory_limit
from jaxbayes.engine.model import Derived, Labels, LogDensity, Model, RowSource
from jaxbayes.engine.modes import NotFiniteError
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.progress import Progress
from jaxbayes.engine.rows import Rows
from jaxbayes.engine.samplers import SAMPLERS
from jaxbayes.engine.samplers.base import (
    Declined,
    Draws,
    ImproperError,
    Problem,
    Sampler,
    first_sound,
)
from jaxbayes.engine.target import Target
from jaxbayes.engine.tracing import CHANGED
from jaxbayes.engine.transforms import Array, Params
from jaxbayes.errors import ConvergenceWarning, InputError
from jaxbayes.files import PathLike

Given = ParamSpec("Given")

MOST_CHAINS = 1024
MOST_KEPT_VALUES = 10**9
_LARGE_WORK = 5_000_000  # side by side; less is over before a GPU or a network has answered


@dataclass(frozen=True)
class _Options:
    sampler: str
    memory: float  # bytes
    chains: int
    draws: int
    seed: int
    device: str
    progress: bool

    @classmethod
    def checked(
        cls,
        sampler: str,
        gib: float | None,
        chains: int,
        draws: int,
        seed: int,
        device: str,
        progress: bool,
    ) -> "_Options":
        """The chains and draws wait for the model, whose size limits them."""
        sampler, device = one_of("sampler", sampler, SAMPLERS), device_name(device)
        return cls(sampler, memory_limit(gib), chains, draws, seed_number(seed), device, progress)


def _entry_point(function: Callable[Given, Posterior]) -> Callable[Given, Posterior]:
    """Warns of a poor result. And a NumPyro model would fail in many ways, none of them clear."""

    @wraps(function)
    def guarded(*args: Given.args, **kwargs: Given.kwargs) -> Posterior:
        try:
            posterior = function(*args, **kwargs)
        except Exception as error:
            if not (
                args and isinstance(model := args[0], FunctionType) and _has_sample_sites(model)
            ):
                raise
            raise InputError(
                f"{model.__name__} is a NumPyro model, not a log density. "
                f"Write jb.sample(jb.from_numpyro({model.__name__}, ...)) with its arguments."
            ) from error
        if not posterior.diagnostics.ok:
            warnings.warn(posterior.diagnostics.verdict, ConvergenceWarning, stacklevel=2)
        return posterior

    return guarded


@_entry_point
def sample(
    logdensity: Model | LogDensity,
    init: Params | Sequence[Params] | None = None,
    *,
    data: Tree = None,
    bounds: Params | None = None,
    derived: Derived | None = None,
    labels: Labels | None = None,
    sampler: str = "auto",
    memory: float | None = None,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    device: str = "auto",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> Posterior:
    """Draw from the posterior of a `Model`, or of the log density `logdensity(params[, data])`.

    Args:
        logdensity: a `Model`, or a JAX function that returns one number.
        init, data, bounds, derived, labels: for a function, as in `Model`.
        sampler: "auto" takes the cheapest that suits. "exact" never uses a surrogate of the
            density, and "nuts" uses only NUTS.
        memory: the GiB that rows from an iterator may take. By default, half of what is free.
        device: "cpu", "gpu", or "auto" for a GPU if there is one and the work is large.
        checkpoint: a file from which the same call resumes if this one is killed.

    Returns:
        The draws by name, with their diagnostics. It warns if they cannot be trusted.

    Example:
        >>> post = jb.sample(lambda params: -0.5 * params["x"] ** 2, {"x": 1.0})
        >>> post.diagnostics.ok
        True
    """
    parts = {"init": init, "data": data, "bounds": bounds, "derived": derived, "labels": labels}
    if isinstance(logdensity, Model):
        if given := [name for name, value in parts.items() if value is not None]:
            raise InputError(f"A Model has its own {given[0]}. Give it when the Model is made.")
        model = logdensity
    elif init is None:
        raise InputError(
            "init is missing. Give a log density its starting values, like {'mu': 0.0}. For a "
            "NumPyro model write jb.sample(jb.from_numpyro(model, ...)); for PyMC, jb.from_pymc."
        )
    else:
        model = Model(log_prior=logdensity, **parts)
    options = _Options.checked(sampler, memory, chains, draws, seed, device, progress)
    return _fit(model, options, checkpoint)


@_entry_point
def sample_rows(
    row_logdensity: LogDensity,
    rows: RowSource,
    init: Params | Sequence[Params],
    *,
    log_prior: LogDensity | None = None,
    precompute: Callable[..., Tree] | None = None,
    data: Tree = None,
    weights: Array = None,
    vectorised: bool = False,
    bounds: Params | None = None,
    derived: Derived | None = None,
    labels: Labels | None = None,
    sampler: str = "auto",
    memory: float | None = None,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    device: str = "auto",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> Posterior:
    """Draw from `log_prior(params[, data])` plus the sum of `row_logdensity(params, row[, data])`.

    It makes a `Model` whose `log_likelihood` is `row_logdensity`, and samples it. The arguments
    and the result are those of `Model` and `sample`.

    Example:
        >>> row = lambda params, row: -0.5 * (row["y"] - params["mean"]) ** 2
        >>> post = jb.sample_rows(row, {"y": [1.2, 0.7, 2.1]}, {"mean": 0.0})
    """
    model = Model(
        init,
        log_likelihood=row_logdensity,
        log_prior=log_prior,
        rows=() if rows is None else rows,
        data=data,
        bounds=bounds,
        weights=weights,
        precompute=precompute,
        vectorised=vectorised,
        derived=derived,
        labels=labels,
    )
    options = _Options.checked(sampler, memory, chains, draws, seed, device, progress)
    return _fit(model, options, checkpoint)


def run_size(model: Model, chains: int, draws: int) -> tuple[int, int]:
    chains = whole_number("chains", chains, least=1, most=MOST_CHAINS)
    draws, size = whole_number("draws", draws, least=1), model.layout.size
    if draws > (most := MOST_KEPT_VALUES // (chains * (size + 10))):
        raise InputError(
            f"The model has {size:,} parameters and draws is {draws:,}, so {chains} chains would "
            f"take {8 * chains * draws * (size + 10) / 2**30:,.0f} GiB, and the limit is "
            f"{8 * MOST_KEPT_VALUES / 2**30:.0f}. Use fewer parameters, or at most {most:,} draws."
        )
    return chains, draws


@contextmanager
def in_float64(density: Density) -> Iterator[None]:
    """Searches overflow as a matter of course, and treat that as leaving the support."""
    # XLA runs callbacks on threads of its own, which only the process-wide setting reaches.
    widen = density.calls_python and not _on_a_new_thread(lambda: jax.enable_x64.value)
    try:
        if widen:
            jax.config.update("jax_enable_x64", True)
        with jax.enable_x64(True), clear_failures(), np.errstate(all="ignore"):
            yield
    finally:
        if widen:
            jax.config.update("jax_enable_x64", False)


def solve(model: Model, problem: Problem, samplers: Sequence[Sampler]) -> Posterior:
    """The one road, from a compiled target to a labelled posterior."""
    try:
        found = first_sound(problem, samplers)
    except NotFiniteError:
        raise InputError(_bad_start(model, problem.target)) from None
    except ImproperError:  # any number here would be wrong
        blank = np.full((problem.chains, problem.draws, problem.target.size), np.nan)
        found = Draws("no", blank, {"lp": blank[..., 0]})
    assert not isinstance(found, Declined), found.reason
    if not found.interrupted:
        wait(problem.target.compiling)
    return labelled(model, problem.judge(found))


def labelled(model: Model, posterior: Posterior) -> Posterior:
    labels, notes = (
        {**model.outcome_labels(), **(model.labels or {})},
        (*model.notes, *posterior.notes),
    )
    coords = {axis: list(found) for axes in labels.values() for axis, found in axes.items()}
    dims = {name: list(axes) for name, axes in labels.items()}
    return replace(posterior, dims=dims, coords=coords, notes=notes, model=model)


def _fit(model: Model, options: _Options, checkpoint: PathLike | None) -> Posterior:
    start_jax()
    if not model.effects:
        return _run(options, checkpoint, model, SAMPLERS[options.sampler], model)
    from jaxbayes.engine.hierarchy.fitting import sample_effects  # pandas is slow to import

    return sample_effects(
        model, options.sampler, options.memory, checkpoint, partial(_run, options)
    )


def _run(
    options: _Options,
    checkpoint: PathLike | None,
    model: Model,
    samplers: Sequence[Sampler],
    reported: Model,
) -> Posterior:
    """`reported` makes sense of the positions that the samplers give."""
    chains, draws = run_size(model, options.chains, options.draws)
    with jax.enable_x64(True):
        rows = (
            None
            if model.rows is None
            else Rows(model.rows, model.weights, options.memory, model.row_size)
        )
        density = Density.of(model, rows)
    digests = [part and part.digest for part in density.parts]

    def owner() -> list[object]:
        return [model.layout, digests, *jax.tree.leaves(model.data), rows and rows.checksums]

    def supply_on(placement: Placement) -> Supply | None:
        hold = options.sampler == "nuts" or model.row_size > 1  # packs are slow to put together
        return Supply(rows, density, placement, options.memory, hold=hold) if rows else None

    def run(placement: Placement, supply: Supply | None) -> Posterior:
        target = Target(density, model.data, placement, supply, kept)
        rng = np.random.default_rng(options.seed)
        problem = Problem(target, model.starts, reported.report, chains, draws, rng, bar)
        return solve(reported, problem, samplers)

    with (
        in_float64(density),
        open_checkpoint(checkpoint, owner) as kept,
        Progress(options.progress and cluster.rank() == 0) as bar,
    ):
        placement = _placement(density, rows, options.device)
        cluster.gathered(lambda: density.refuse_stray_indices(model.starts[0], model.data, rows))
        posterior = with_blocks_that_fit(placement, supply_on, run)
        kept.finished = not posterior.interrupted

    def require_unchanged() -> None:
        with jax.enable_x64(True):
            if [p and p.digest for p in Density.of(model, rows).parts] != digests:
                raise InputError(CHANGED)

    # A front end keeps its own traces.
    return (
        replace(posterior, require_unchanged=require_unchanged)
        if type(reported) is Model
        else posterior
    )


def _placement(density: Density, rows: Rows | None, device: str) -> Placement:
    """Each turn of a loop makes an accelerator wait, so what counts is the work within one."""
    cost = density.cost(rows.total if rows else 0)
    large = not density.calls_python and cost.work / (1 + cost.turns) > _LARGE_WORK
    placement = place(device, large=large or not (rows is None or rows.same_everywhere))
    if rows is None:
        return placement.local[0]
    if placement.split:
        rows.share_out()
    return placement


def _bad_start(model: Model, target: Target) -> str:
    value = target.unguarded_value(model.starts[0])
    what = "has a gradient that is not finite" if np.isfinite(value) else f"is not finite ({value})"
    if found := target.supply and target.supply.rows.first_not_finite():
        return f"The log density {what} at init: {found}. Drop or fill such rows."
    if found := model.blame():
        return f"The log density {what} at init: {found}"
    return (
        f"The log density {what} at init. Start where the density is positive and smooth, and "
        "declare limits with bounds= (such as {'sigma': (0, None)})."
    )


def _has_sample_sites(function: FunctionType) -> bool:
    if (numpyro := sys.modules.get("numpyro")) is None:
        return False
    steps = list(dis.get_instructions(function))
    loaded = (function.__globals__.get(s.argval) for s in steps if s.opname == "LOAD_GLOBAL")
    dotted = ("numpyro", "sample") in pairwise(step.argval for step in steps)
    return dotted or any(value is numpyro.sample for value in loaded)


def _on_a_new_thread(function: Callable[[], bool]) -> bool:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()
