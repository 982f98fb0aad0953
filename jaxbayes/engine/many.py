"""One model fitted to many small data sets, compiled once."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import jax
import numpy as np

from jaxbayes.checks import seed_number
from jaxbayes.engine.api import in_float64, labelled, run_size, solve
from jaxbayes.engine.arrays import Tree, as_data, named_leaves, whole_numbers
from jaxbayes.engine.climbing import climb, settle
from jaxbayes.engine.density import Density
from jaxbayes.engine.devices import Placement, place
from jaxbayes.engine.geometry import Whitening, is_light_tailed, towards_mean
from jaxbayes.engine.lookups import first_stray, has_lookups
from jaxbayes.engine.model import Labels, LogDensity, Model
from jaxbayes.engine.modes import HOPELESS, are_at, around, scattered
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.progress import Progress
from jaxbayes.engine.samplers import SAMPLERS, hmc
from jaxbayes.engine.samplers.base import Draws, Problem, judged
from jaxbayes.engine.target import ALWAYS_DENSE, Target
from jaxbayes.engine.tracing import require_function
from jaxbayes.engine.transforms import Params
from jaxbayes.errors import ConvergenceWarning, InputError
from jaxbayes.threads import core_count, each_on_cores

Item = tuple[int, Tree]  # a data set and its index
Method = Callable[[list[Item]], Sequence[Posterior | None]]

_MOST_RESTARTS = 2
_POINTS = 8  # of each data set, in one call for gradients
_BATCH_WORK, _MOST_SETS, _BATCH_VALUES = 500_000, 32, 4_000_000  # on a CPU
_ON_AN_ACCELERATOR = 32  # times as much


def sample_many(
    logdensity: LogDensity,
    init: Params | Sequence[Params],
    datasets: Iterable[Tree],
    *,
    bounds: Params | None = None,
    derived: Callable[..., Params] | None = None,
    labels: Labels | None = None,
    keep: Callable[[Posterior], Any] | None = None,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
) -> list[Any]:
    """Draw from the posterior of `logdensity(params, data)` for each `data` in `datasets`.

    Args:
        datasets: each is arrays in any nesting, and all have the same shapes.
        derived: as in `sample`, or else a function of `(draws, data)`.
        keep: what to keep of each Posterior, if all their draws would take too much memory.
        device: "gpu" runs the batches on one. Otherwise they run on the CPU's cores.

    The other arguments are those of `sample`.

    Returns:
        A Posterior for each data set, or what `keep` made of it.

    Example:
        >>> density = lambda params, y: -0.5 * ((y - params["mean"]) ** 2).sum()
        >>> first, second = jb.sample_many(density, {"mean": 0.0}, [[1.0, 2.0], [7.0, 9.0]])
    """
    listed = isinstance(datasets, Iterable) and not isinstance(datasets, Mapping)
    sets = map(as_data, datasets if listed else ())
    if not jax.tree.leaves(first := next(sets, None)):
        raise InputError("datasets is not a list of data sets. Give one like [{'y': a}, {'y': b}].")
    if keep is not None:
        require_function("keep", keep)
    model = Model(
        init, log_prior=logdensity, data=first, bounds=bounds, derived=derived, labels=labels
    )
    with jax.enable_x64(True):
        density = Density.of(model)
    placement, count = (
        place(device, large=False),
        len(datasets) if isinstance(datasets, Sized) else None,
    )
    fitter = _Fitter(model, density, placement, *run_size(model, chains, draws), seed_number(seed))

    def attempt(method: Method, items: list[Item]) -> list[tuple[Item, tuple[bool, Any] | None]]:
        with jax.enable_x64(True), np.errstate(all="ignore"):  # the settings are per thread
            found = method(items)
        kept = (
            (post.diagnostics.ok, keep(post) if keep else post) if post else None for post in found
        )
        return [*zip(items, kept, strict=True)]

    outcomes: dict[int, tuple[bool, Any]] = {}
    pending: Iterable[Item] = _alike(first, chain([first], sets), density)
    with in_float64(density), Progress.for_stage(progress, "Fitting", count) as bar:
        for method, size in fitter.methods(count):
            batches, pending = _in_batches(iter(pending), size), []
            threads = 2 if placement.accelerated and size > 1 else core_count()
            for found in each_on_cores(partial(attempt, method), batches, threads):
                pending += [item for item, result in found if result is None]
                outcomes |= {item[0]: result for item, result in found if result}
                bar.advance(sum(result is not None for _, result in found))
    if failed := sum(not ok for ok, _ in outcomes.values()):
        message = f"{failed:,} of {len(outcomes):,} fits did not converge. See their diagnostics."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return [outcomes[index][1] for index in range(len(outcomes))]


@dataclass(frozen=True)
class _Fitter:
    """A data set's draws depend on the seed and its index, and not on the others in its batch."""

    model: Model
    density: Density
    placement: Placement
    chains: int
    draws: int
    seed: int

    def methods(self, count: int | None) -> list[tuple[Method, int]]:
        """Each with its batch size. What one leaves unfitted goes to the next."""
        size = self.model.layout.size
        by_work = _BATCH_WORK / (self.chains * (self.density.cost(0).work + size**2))
        sets = max(
            1, int(min(_MOST_SETS, by_work, _BATCH_VALUES / (self.chains * self.draws * size)))
        )
        if self.placement.accelerated:
            sets = min(sets * _ON_AN_ACCELERATOR, 2 ** ((count or sets) - 1).bit_length())
        steps = hmc.STEPS if size <= ALWAYS_DENSE and not self.density.calls_python else ()
        return [*((partial(self._together, sets, n), sets) for n in steps), (self._alone, 1)]

    def _together(self, sets: int, steps: int, items: list[Item]) -> list[Posterior | None]:
        indices, data = zip(*items, *[items[0]] * (sets - len(items)), strict=True)
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *data)
        self._refuse_stray_indices(indices, stacked)
        batch = _Batch(Target(self.density, stacked, self.placement), sets, self.chains)
        models = [self._model_of(own) for own in data[: len(items)]]
        whitening, suited = self._search(batch, models)
        posteriors: list[Posterior | None] = [None] * len(items)
        if not suited:
            return posteriors
        rngs = [np.random.default_rng([self.seed, index, steps]) for index in indices]
        z = np.array([rng.standard_normal((self.chains, whitening.size)) for rng in rngs])
        advance = partial(batch.advance, whitening, steps)
        found = hmc.joined([*hmc.walk(advance, batch, whitening, z, rngs, self.draws)], self.draws)
        for k in suited:
            draws = hmc.Transitions(*(part[k] for part in found)).as_draws(whitening[k])
            if isinstance(draws, Draws) and hmc.mixes_well(
                posterior := judged(draws, models[k].report)
            ):
                posteriors[k] = labelled(models[k], posterior)
        return posteriors

    def _search(self, batch: "_Batch", models: list[Model]) -> tuple[Whitening, list[int]]:
        """A normal for each data set, and those that it suits: one mode, and light tails."""
        starts, rng = np.array([self.model.starts] * batch.sets), np.random.default_rng(self.seed)
        unit = Whitening.unit(starts[:, 0], dense=True)
        mode = settle(batch, unit.at(climb(batch, unit, 0 * starts[:, :1])[0][:, 0]))
        guide = mode.whitening
        others = [starts[:, 1:], 2 * starts[:, :1] - guide.centre[:, None]]
        if starts.shape[1] == 1:
            others += [np.array([scattered(starts[0, 0], rng)] * batch.sets)]
            others += [around(guide, 4, 20 if self.density.cost(0).open_ended else 1000, rng)]
        tops, values = climb(
            batch, guide, np.nan_to_num(guide.whiten(np.hstack(others))), known=True
        )
        for _ in range(_MOST_RESTARTS):  # a climb down a steep wall stalls on its stale curvature
            z = guide.whiten(tops)
            if not (
                unsure := (values > mode.value[:, None] - HOPELESS) & (np.abs(z).max(-1) >= 1)
            ).any():
                break
            further, higher = climb(
                batch, guide, np.where(unsure[..., None], z, np.nan), known=True
            )
            tops[unsure], values[unsure] = further[unsure], higher[unsure]
        tops, values = np.hstack([guide.centre[:, None], tops]), np.c_[mode.value, values]
        if (higher := values.max(axis=1) > mode.value + 0.01).any():
            best = tops[np.arange(batch.sets), values.argmax(axis=1)]
            moved = settle(batch, guide.at(np.where(higher[:, None], best, np.nan)))
            guide.centre[higher], guide.scale[higher] = (
                moved.whitening[higher].centre,
                moved.whitening[higher].scale,
            )
            mode.value[higher], mode.reached[higher] = moved.value[higher], moved.reached[higher]
        whitening = towards_mean(batch, guide)
        usable = (
            mode.reached & np.isfinite(values[:, 0]) & np.isfinite(guide.scale).all(axis=(1, 2))
        )
        usable &= is_light_tailed(batch, whitening, mode.value)
        high = values > mode.value[:, None] - HOPELESS
        return whitening, [
            k
            for k, model in enumerate(models)
            if usable[k] and are_at(tops[k], guide[k], model.report, high[k])[high[k]].all()
        ]

    def _alone(self, items: list[Item]) -> list[Posterior]:
        [(index, data)] = items
        self._refuse_stray_indices([index], jax.tree.map(lambda leaf: leaf[None], data))
        model, rng = self._model_of(data), np.random.default_rng([self.seed, index])
        target = Target(self.density, data, place("auto", large=False))
        if not np.isfinite(target(model.starts[0])[0]):
            cause = model.blame() or "Start where it is positive and smooth."
            raise InputError(
                f"The log density is not finite at init for datasets[{index}]: {cause}"
            )
        problem = Problem(
            target, model.starts, model.report, self.chains, self.draws, rng, Progress(False)
        )
        if (posterior := solve(model, problem, SAMPLERS["nuts"])).interrupted:
            raise KeyboardInterrupt
        return [posterior]

    def _model_of(self, data: Tree) -> Model:
        derived = self.model.derived
        if derived is not None and _takes_two(derived):
            return self.model.with_data(data, lambda draws: derived(draws, data))  # type: ignore[call-arg]
        return self.model.with_data(data, derived)

    def _refuse_stray_indices(self, indices: Sequence[int], stacked: Tree) -> None:
        if has_lookups(traced := self.density.outside_rows):
            params = self.model.layout.unpack(self.model.starts[0])[0]
            if stray := first_stray(traced, params, {"data": stacked}, "data"):
                raise InputError(stray.described(f", in datasets[{indices[stray.item]}],"))


class _Batch:
    """Data sets on their device. Every array has the data set on its first axis."""

    def __init__(self, target: Target, sets: int, chains: int) -> None:
        self.sets, self._arguments = sets, target.arguments
        points = np.zeros((sets, _POINTS, target.size))
        gradients = jax.vmap(jax.vmap(target.gradient, (0, None)))
        self._gradients = target.program(_Batch, gradients, points, self._arguments, effort="light")
        z, momenta = (
            np.zeros((sets, chains, target.size)),
            np.zeros((sets, chains, hmc.BLOCK, target.size)),
        )
        unit = Whitening.unit(z[:, 0], dense=True)
        block = jax.vmap(partial(hmc.block, target.gradient), (0, 0, 0, None, None, None, None))
        inputs = hmc.Point(z, z[..., 0], z), momenta, momenta[..., 0], unit.centre, unit.scale
        block = jax.vmap(block, (0, 0, 0, 0, 0, 0, None))
        self._block = target.program(hmc.block, block, *inputs, self._arguments, np.uint32(0))

    def __call__(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As a Target, at (data set, point, position)."""
        points, wanted = positions.shape[1], np.isfinite(positions).all(axis=-1)
        padded = np.nan_to_num(positions)[:, np.arange(points + -points % _POINTS) % points]
        calls = np.split(padded, padded.shape[1] // _POINTS, axis=1)
        found = [self._gradients.result()(some, self._arguments) for some in calls]
        value, gradient = (np.hstack(part)[:, :points] for part in zip(*found, strict=True))
        usable = wanted & np.isfinite(value + gradient.sum(axis=-1))
        return np.where(usable, value, -np.inf), np.where(usable[..., None], gradient, 0.0)

    def advance(self, whitening: Whitening, steps: int, *inputs: Tree) -> Tree:
        settings = whitening.centre, whitening.scale, self._arguments, np.uint32(steps)
        return self._block.result()(*inputs, *settings)


def _takes_two(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        return False
    return True


def _alike(first: Tree, sets: Iterable[Tree], density: Density) -> Iterator[Item]:
    def kinds(data: Tree) -> dict[str, object]:
        found = {name: (v.dtype.name, v.shape) for name, v in named_leaves(data, "").items()}
        return found | {n: value for n, value in whole_numbers(data) if n in dict(density.fixed)}

    expected = kinds(first)
    for index, data in enumerate(sets):
        if (found := kinds(data)) != expected:
            name = next(n for n in found | expected if found.get(n) != expected.get(n))
            raise InputError(
                f"datasets[{index}]{name} is {found.get(name, 'absent')}, and in the first "
                f"it is {expected.get(name, 'absent')}. Give all the same names, types and shapes."
            )
        yield index, jax.tree.map(np.array, data)  # a generator may fill the same arrays again


def _in_batches(items: Iterator[Item], size: int) -> Iterator[list[Item]]:
    return iter(lambda: list(islice(items, size)), [])
