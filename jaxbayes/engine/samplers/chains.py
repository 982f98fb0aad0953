"""Running NUTS chains block by block: on threads on a CPU, side by side on an accelerator."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxbayes.engine import cluster
from jaxbayes.engine.devices import Program
from jaxbayes.engine.geometry import Whitening
from jaxbayes.engine.samplers.base import Problem
from jaxbayes.engine.samplers.hmc import Point
from jaxbayes.engine.samplers.nuts_kernel import (
    LONGEST_STEP,
    STATS,
    STEPPING,
    Chain,
    Modes,
    block,
    longest_block,
)
from jaxbayes.engine.target import Target
from jaxbayes.threads import each_on_cores

_BLOCK_SECONDS = 0.5  # how long Ctrl-C and the progress bar may have to wait
_WORTH_THREADS = 0.002  # seconds of work


@dataclass(frozen=True)
class Tuning:
    whitening: Whitening
    step_size: float


class Records(NamedTuple):
    """Each field is (chain, iteration, ...)."""

    z: np.ndarray
    gradients: np.ndarray
    stats: np.ndarray

    def stat(self, name: str) -> np.ndarray:
        return self.stats[..., STATS.index(name)]


def nuts_program(target: Target, chains: int, modes: int = 1) -> Future[Program]:
    size, advance = target.size, partial(block, target.gradient)
    vector, each = np.zeros(size), np.zeros(_slots(modes))
    chain = Chain(
        Point(vector, vector[0], vector), np.int32(0), np.zeros(5), np.zeros(2, np.uint32)
    )
    if _side_by_side(target):
        advance = jax.vmap(advance, (0, None, None, None, None, None))
        chain = jax.tree.map(lambda array: np.stack([array] * chains), chain)
    unit = Whitening.unit(np.zeros((len(each), size)), target.dense)
    inputs = (
        chain,
        Modes(unit.centre, unit.scale, each, unit.scale, each, each),
        *np.zeros(2, np.uint32),
    )
    return target.program(
        block, advance, *inputs, np.float64(0), target.arguments, effort=target.effort
    )


class Chains:
    def __init__(self, problem: Problem, target: Target, modes: int) -> None:
        self.target, self.count = target, problem.chains
        self.rng, self.progress = problem.rng, problem.progress
        self._program, self._slots = nuts_program(target, self.count, modes), _slots(modes)
        self._keys = self.rng.integers(2**32, size=(self.count, 2), dtype=np.uint32)
        self._iteration, self._block_length, self._seconds_per_iteration = 0, 2, 0.0

    @property
    def z(self) -> np.ndarray:
        return self._state.point.z

    @property
    def tuned_step_size(self) -> float:
        logs = self._state.stepping[:, STEPPING.index("log_step_size_avg")]
        return min(float(np.exp(np.median(logs))), LONGEST_STEP)

    def place(
        self, tunings: Sequence[Tuning], z: np.ndarray | None = None, shares: Sequence[float] = (1,)
    ) -> None:
        """At `z` in the first whitening, or at random there. Jumps go to each by its share."""
        whitened = tunings[0].whitening.whitened(self.target)
        z = self.rng.standard_normal((self.count, self.target.size)) if z is None else z
        point = Point(z.copy(), *whitened(z))
        # The centre may lie on the edge of the support, so both sides of it are tried.
        for factor in (-1.0, 0.3, -0.3, 0.01, -0.01, 0.0):
            if (outside := ~np.isfinite(point.value)).any():
                point.z[outside] = factor * z[outside]
                point.value[outside], point.gradient[outside] = whitened(point.z[outside])
        log_step = np.log(tunings[0].step_size)
        fresh = {"log_step_size": log_step, "log_step_size_avg": log_step, "step": 1.0}
        fresh |= {"avg_error": 0.0, "mu": log_step + np.log(2)}
        stepping = np.array([[fresh[name] for name in STEPPING]] * self.count)
        self._state = Chain(point, np.zeros(self.count, np.int32), stepping, self._keys)
        spare = self._slots - len(tunings)
        rows = [
            (
                t.whitening.centre,
                t.whitening.scale,
                t.step_size,
                t.whitening.inverse,
                t.whitening.log_volume,
                share,
            )
            for t, share in zip(
                [*tunings, *[tunings[0]] * spare], [*shares, *[0] * spare], strict=True
            )
        ]
        self._modes = Modes(*(np.array(field, float) for field in zip(*rows, strict=True)))

    def run(self, iterations: int, acceptance: float = 0.0) -> Records:
        blocks = list(self.blocks(iterations, acceptance))
        return Records(*(np.concatenate(field, axis=1) for field in zip(*blocks, strict=True)))

    def blocks(self, iterations: int, acceptance: float = 0.0) -> Iterator[Records]:
        """Advance every chain, tuning its step size to `acceptance` unless that is 0."""
        size, structure = self.target.size, jax.tree.structure(self._state)
        while iterations:
            inputs = [self._iteration, iterations, acceptance, *jax.tree.leaves(self._state)]
            advance = partial(self._advance, min(iterations, self._block_length), acceptance)
            *state, records, seconds = self.target.checkpoint.recall(
                [*inputs, *self._modes], advance
            )
            self._state, count = jax.tree.unflatten(structure, state), records.shape[1]
            self._seconds_per_iteration = float(seconds) / count
            fitting = int(_BLOCK_SECONDS / self._seconds_per_iteration)
            self._block_length = max(1, min(fitting, 8 * self._block_length, longest_block(size)))
            self._iteration += count
            iterations -= count
            yield Records(*np.split(records, [size, 2 * size], axis=-1))
            self.progress.advance(count)

    def positions(self, records: Records) -> np.ndarray:
        whitenings, modes = Whitening(*self._modes[:2]), records.stat("mode").astype(int)
        found = np.empty(records.z.shape)
        for mode in np.unique(modes):
            found[modes == mode] = whitenings[mode].position(records.z[modes == mode])
        return found

    def _advance(self, count: int, acceptance: float) -> list[np.ndarray]:
        """The parts of the chains' new state, the records, and the seconds taken."""
        program = self._program.result()
        settings = self._modes, np.uint32(self._iteration), np.uint32(count), np.float64(acceptance)

        def call(chain: Chain) -> list[np.ndarray]:
            with jax.enable_x64(True):  # the setting is per thread
                state, records = program(chain, *settings, self.target.arguments)
                return [
                    *map(np.asarray, jax.tree.leaves(state)),
                    np.asarray(records)[..., :count, :],
                ]

        began = time.perf_counter()
        if _side_by_side(self.target):
            results = call(self._state)
        else:
            threads = 1 if count * self._seconds_per_iteration < _WORTH_THREADS else None
            each = map(Chain, map(Point, *self._state.point), *self._state[1:])
            results = list(map(np.stack, zip(*each_on_cores(call, each, threads), strict=True)))
        seconds = time.perf_counter() - began
        # Processes that share the rows must agree on the length of the next block.
        return [*results, np.array(max(cluster.gathered(lambda: seconds)))]


def _slots(modes: int) -> int:
    """Few sizes, since each is a program of its own."""
    return 1 if modes == 1 else max(8, 2 ** (modes - 1).bit_length())


def _side_by_side(target: Target) -> bool:
    return target.placement.accelerated or target.placement.split
