"""Batched Monte Carlo: one simulator, compiled once, run in batches on every core."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.checks import listed, seed_number, whole_number
from jaxbayes.engine import cluster, splitmix
from jaxbayes.engine.arrays import Table, Tree, as_data, as_rows
from jaxbayes.engine.devices import Placement, Program, place
from jaxbayes.engine.mapping import MOST_KEPT_BYTES, as_key
from jaxbayes.engine.progress import Progress
from jaxbayes.engine.runs import Counted, Runs, Tally, add_part
from jaxbayes.engine.tracing import Traced, compiled, require_function, trace
from jaxbayes.errors import InputError
from jaxbayes.threads import each_on_cores

_MANY_RUNS = 100_000
_GPU_BATCHES = 128


def monte_carlo(
    simulator: Callable[..., Mapping[str, Any]],
    *,
    runs: int,
    settings: Table = None,
    data: Tree = None,
    tally: Mapping[str, int] | Sequence[str] = (),
    vectorised: bool = False,
    batch: int | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool | Progress = True,
) -> Runs:
    """Run `simulator(key[, setting][, data])`, a JAX function that returns a dict of arrays.

    A run's key depends only on the seed and the run's number, so neither the batch size nor the
    number of cores or devices changes the result, and all settings share their random numbers.

    Args:
        settings: a dict of columns. The runs are repeated for each row, passed as `setting`.
        data: arrays that all runs share.
        tally: results, each a vector of 32-bit whole numbers, to be counted by value instead of
            kept. A dict also says how many of their leading entries to count.
        vectorised: the simulator takes a batch itself, and is not vmapped. The run is then the
            last axis of the keys, the settings and the results.
        batch: runs in one compiled call.
        device: "cpu", "gpu", or "auto" for a GPU if there is one and the runs are many.

    Returns:
        The results by name, each of shape ([setting,] run, ...).

    Example:
        >>> roll = lambda key: {"six": jax.random.randint(key, (), 1, 7) == 6}
        >>> jb.monte_carlo(roll, runs=100_000)["six"].mean()
    """
    require_function("simulator", simulator)
    runs = whole_number("runs", runs, least=1)
    state = np.random.SeedSequence(seed_number(seed)).generate_state(1, np.uint64)
    columns = None if settings is None else as_rows(settings, "settings")
    total = runs * (1 if columns is None else len(next(iter(columns.values()))))
    placement = place_runs(device, total)
    usual = batch_size(placement, total, 1024)
    batch = whole_number("batch", usual if batch is None else batch, least=1, most=2**24)

    def inputs(first: int) -> tuple[np.ndarray, Any]:
        setting, run = np.divmod(np.arange(first, first + batch).clip(max=total - 1), runs)
        words = splitmix.output(state, run.astype(np.uint64)).view(np.uint32).reshape(-1, 2)
        return words, columns and {n: np.moveaxis(c[setting], 0, -1) for n, c in columns.items()}

    with jax.enable_x64(True):
        data = as_data(data, widen=False)
        traced = trace(_over_batch(simulator, vectorised), *inputs(0), data)
        counted = _entries_to_count(tally, traced.outputs, by_setting=columns is not None)
        on_device = tuple(counted) if placement.accelerated else ()
        workers = [
            (_program(traced, own, on_device), _program(traced, own, ()), own.put(data))
            for own in placement.local
        ]
    kept = _room_for(total, {n: out for n, out in traced.outputs.items() if n not in counted})

    def run_batch(first: int) -> dict[str, Tally]:
        counting, plain, own_data = workers[first // batch % len(workers)]
        count = min(batch, total - first)
        arguments = *inputs(first), own_data, np.int32(count)
        results = counting(*arguments)
        if any(results[name].misses_some_of(count) for name in on_device):
            results = plain(*arguments)
        for name, values in kept.items():
            values[first : first + count] = np.moveaxis(results[name], -1, 0)[:count]
        return {name: Tally.of_batch(results[name], n, count) for name, n in counted.items()}

    firsts, parts = range(0, total, batch), {name: list[Tally]() for name in counted}
    share = cluster.share_of(len(firsts)) if placement.split else slice(0, len(firsts))
    own_runs = slice(share.start * batch, min(total, share.stop * batch))
    with Progress.for_stage(progress, "Simulating", own_runs.stop - own_runs.start) as bar:
        threads = 2 * len(workers) if placement.accelerated else None
        found = each_on_cores(run_batch, firsts[share], threads)
        for first, tallies in zip(firsts[share], found, strict=True):
            for name, part in tallies.items():
                add_part(parts[name], part)
            bar.advance(min(batch, total - first))
    if placement.split and cluster.size() > 1:
        shares = cluster.gathered(lambda: ({n: v[own_runs] for n, v in kept.items()}, parts))
        kept = {name: np.concatenate([own[name] for own, _ in shares]) for name in kept}
        parts = {name: [part for _, own in shares for part in own[name]] for name in parts}
    if columns is not None:
        kept = {name: values.reshape(-1, runs, *values.shape[1:]) for name, values in kept.items()}
    return Runs(kept, {name: Tally.merged(parts[name]) for name in counted}, columns is not None)


def place_runs(device: str, total: int) -> Placement:
    return place(device, large=total >= _MANY_RUNS)


def batch_size(placement: Placement, total: int, in_cache: int) -> int:
    """A GPU wants far more runs in a call than fit a CPU's cache."""
    each = 2 ** math.ceil(math.log2(total / len(placement.devices)) if total > 1 else 0)
    return max(in_cache, min(each, _GPU_BATCHES * in_cache)) if placement.accelerated else in_cache


def _over_batch(simulator: Program, vectorised: bool) -> Program:
    def call(keys: jax.Array, setting: Tree, data: Tree) -> dict[str, jax.Array]:
        results = simulator(keys, *(given for given in (setting, data) if given is not None))
        if not isinstance(results, Mapping) or not results:
            raise InputError("simulator did not return a dict. Return one like {'total': total}.")
        return {name: jnp.asarray(value) for name, value in results.items()}

    def over_batch(words: jax.Array, setting: Tree, data: Tree) -> dict[str, jax.Array]:
        keys = as_key(words)
        results = (call if vectorised else jax.vmap(call, (0, -1, None), -1))(keys, setting, data)
        if odd := [name for name, value in results.items() if value.shape[-1:] != keys.shape]:
            raise InputError(f"The results {listed(odd)} must have the run as their last axis.")
        return results

    return over_batch


def _entries_to_count(
    tally: Mapping[str, int] | Sequence[str],
    outputs: dict[str, jax.ShapeDtypeStruct],
    by_setting: bool,
) -> dict[str, Any]:
    counted = dict(tally) if isinstance(tally, Mapping) else dict.fromkeys(tally)
    if counted and by_setting:
        raise InputError("tally cannot be combined with settings. Run one setting at a time.")
    for name in counted:
        result = outputs.get(name)
        if result is None or result.ndim != 2 or not np.can_cast(result.dtype, np.int32):
            raise InputError(
                f"tally names {name!r}, which is not a result that is a vector of 32-bit whole "
                f"numbers. The results are {listed(outputs)}; use .astype('int32')."
            )
    return counted


def _room_for(total: int, outputs: dict[str, jax.ShapeDtypeStruct]) -> dict[str, np.ndarray]:
    size = total * sum(math.prod(out.shape[:-1]) * out.dtype.itemsize for out in outputs.values())
    if size > MOST_KEPT_BYTES:
        raise InputError(
            f"The results of {total:,} runs would take {size / 2**30:,.0f} GiB, and the limit is "
            f"{MOST_KEPT_BYTES // 2**30}. Take fewer runs, or return less from each."
        )
    return {name: np.empty((total, *out.shape[:-1]), out.dtype) for name, out in outputs.items()}


def _program(traced: Traced, placement: Placement, counted: tuple[str, ...]) -> Program:
    """The results named in `counted` are counted on the device, so that little comes back."""

    def run(words: jax.Array, setting: Tree, data: Tree, count: jax.Array) -> dict[str, Any]:
        results = traced(words, setting, data)
        return {**results, **{name: Counted.on_device(results[name], count) for name in counted}}

    return compiled((traced, placement, counted), lambda: placement.on_demand(run))
