"""A surrogate for tall data: a few weighted rows, plus a quadratic that stands for all the others.

Over the width of a tall posterior, the log density of most rows is very nearly quadratic. Rows are
picked by how far from quadratic they are, and the quadratic makes the value, gradient and Hessian
exact at the mode. What is left is measured against the exact density before any draw is trusted.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from jaxbayes.engine.climbing import climb
from jaxbayes.engine.corrections import Coordinates, Quadratic
from jaxbayes.engine.geometry import Whitening
from jaxbayes.engine.modes import Landscape, NotFiniteError, Region, Search
from jaxbayes.engine.rows import WEIGHT
from jaxbayes.engine.samplers.base import Declined, Draws, Problem, Sampler, first_sound
from jaxbayes.engine.samplers.picking import Picker, picking_program, weighted
from jaxbayes.engine.subsample import Subsample
from jaxbayes.engine.target import WIDE, Target

FEWEST_ROWS, _FEWEST_PACKS = 20_000, 32
_FEWEST_PICKED, _USUALLY_PICKED, _MOST_PICKED_BYTES = 2048, 2**16, 2**29
_DIFFERENCE = 0.25  # sds, for the Hessian: far enough to average over kinks
_CHECKED_DRAWS, _PROBED_MARGINS, _PROBE = 20, 6, 4.5
_SHARE_OF_MONTE_CARLO = 0.1
_MOST_ROW_INPUTS = 1000
_CHEAP_TRIAL = 32  # all rows over the fewest picked; a trial then costs a quarter of the draws


@dataclass(frozen=True)
class Surrogate:
    samplers: Sequence[Sampler]  # which draw from the surrogate

    def prepare(self, problem: Problem) -> None:
        if suits_surrogate(target := problem.target):
            picking_program(target, target.placement.local[0], _sizes(target)[0])
            if target.placement.accelerated:  # while the host searches a sample
                target.prepare_gradients()

    def run(self, problem: Problem) -> Draws | Declined:
        target = problem.target
        if not (target.supply and suits_surrogate(target)):
            return Declined("There are too few rows, or too many parameters.")
        if len(guesses := [mode.whitening for mode in problem.search.rough_modes]) != 1:
            guesses = [region.whitening for region in problem.landscape.regions]
        if len(guesses) > 1:
            return _given_up("the posterior has rival modes")
        whitening, (size, most) = guesses[0], _sizes(target)
        tolerance = _SHARE_OF_MONTE_CARLO / math.sqrt(problem.chains * problem.draws)
        found, misjudged = _given_up("the posterior is far from what a sample of rows says"), 0
        for attempt in range(3):
            problem.progress.stage("Summarising the rows", None)
            if (expansion := _Expansion.of(problem, whitening, size, attempt)) is None:
                return _given_up("the density is not smooth at its mode")
            if not misjudged and not expansion.whitening.is_like(whitening, 1.5):
                # Rows that the first sample lacked matter, and may make modes of their own.
                if (searched := expansion.searched(problem)) is None:
                    return _given_up("the rarer rows give rival modes, or none")
                whitening, misjudged = searched, 1
                continue
            expansion = expansion.in_best_coordinates(tolerance)
            found = _given_up("too many of the rows are far from quadratic")
            for count in expansion.counts(tolerance):
                surrogate = expansion.on(count)
                known = Landscape([Region.of(surrogate, expansion.whitening)])
                draws = first_sound(replace(problem, target=surrogate, known=known), self.samplers)
                if isinstance(draws, Declined) or draws.interrupted:
                    return draws
                problem.progress.stage("Checking the surrogate", None)
                error = measured_error(target, surrogate, draws.positions, problem.rng)
                if error < tolerance:
                    used = count * target.density.row_size
                    return _accepted(draws, used, target.rows, error, tolerance)
                found = _given_up(
                    f"its error, {error:.2g} posterior sds, was above {tolerance:.2g}"
                )
            # The error falls as the root of the rows, unless they were picked in the wrong place.
            if size == most and expansion.is_centred_on(whitening):
                break
            whitening, size = expansion.whitening, min(most, 4 * size)
        return found


def measured_error(
    exact: Target, surrogate: Target, positions: np.ndarray, rng: np.random.Generator
) -> float:
    """On fresh draws, in posterior sds; or infinity if the two part in any tail."""
    draws = positions.reshape(-1, positions.shape[-1])
    covariance = np.atleast_2d(np.cov(draws.T))
    checked = draws[rng.choice(len(draws), _CHECKED_DRAWS)]
    points = np.vstack([checked, _tail_probes(draws, covariance, rng)])
    truth, found, error = _compared(exact, surrogate, points, covariance)
    # No draw can show an error of a tenth in the chance of a tail, nor more than that further out.
    drop = found[:_CHECKED_DRAWS].max() - np.maximum(truth, found)
    gaps = np.where(truth == found, 0, truth - found)
    sound = np.abs(gaps - np.median(gaps[:_CHECKED_DRAWS])) <= 0.05 + 0.005 * drop.clip(0)
    return error if sound.all() and np.isfinite(error) else math.inf


def _compared(
    first: Target, second: Target, points: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Both log densities, and a bound on how far apart they put any parameter's mean.

    If the gap has the sd s over the draws that lead `points`, no mean moves by more than s
    posterior sds. Among many parameters each has only a share of that, which the gap's slope along
    its margin bounds (Poincare's inequality). The whole may then be ten times as large.
    """
    if first.size < WIDE:
        values = [np.hstack([*target.values(points)]) for target in (first, second)]
        one, other = np.where(np.isfinite(values), values, -np.inf)
        return one, other, float(np.std((one - other)[:_CHECKED_DRAWS], ddof=1))
    (one, slopes), (other, other_slopes) = first(points), second(points)
    whole = np.std((one - other)[:_CHECKED_DRAWS], ddof=1)
    by_margin = (slopes - other_slopes)[:_CHECKED_DRAWS] @ covariance / covariance.diagonal() ** 0.5
    largest = np.sqrt((by_margin**2).mean(axis=0)).max()
    return one, other, float(np.clip(largest, _SHARE_OF_MONTE_CARLO * whole, whole))


def _tail_probes(draws: np.ndarray, covariance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Beyond the last draw on both sides of every margin. Uncorrelated ones may share a probe."""
    mean, sd = draws.mean(axis=0), covariance.diagonal() ** 0.5 + 1e-300
    z, correlation = (draws - mean) / sd, covariance / sd / sd[:, None]
    np.fill_diagonal(correlation, 1.0)
    groups = [[index] for index in range(min(len(mean), _PROBED_MARGINS))]
    for index in range(len(groups), len(mean)):
        apart = [group for group in groups if (correlation[index, group] ** 2).sum() < 0.1]
        if apart:
            min(apart, key=len).append(index)
        else:
            groups.append([index])
    signs, probes = rng.choice([-1, 1], len(mean)), []
    for sign, group in product((signs, -signs), groups):
        far = sign[group] * np.maximum(_PROBE, 1.2 * (sign[group] * z[:, group]).max(axis=0))
        probes.append(
            correlation[:, group] @ np.linalg.solve(correlation[np.ix_(group, group)], far)
        )
    return mean + sd * np.array(probes)


@dataclass(frozen=True)
class _Expansion:
    """The exact density to second order near its mode, and the rows picked for the remainder."""

    target: Target
    picked: Subsample
    name: int
    probed: Whitening  # the centre and axes of the differences
    values: np.ndarray
    gradients: np.ndarray
    samples: dict[int, Target] = field(default_factory=dict)  # by their number of rows
    coordinates: Coordinates | None = None

    @classmethod
    def of(cls, problem: Problem, guess: Whitening, size: int, name: int) -> "_Expansion | None":
        """In two passes. The first picks the rows, which with its gradient place the mode."""
        target, picker = problem.target, Picker(problem.target, guess, size, problem.rng)
        value, slope = target(guess.centre[None], picker.visit)
        if not np.isfinite(value[0]):
            return None
        first = cls(target, picker.sample(), name, guess, value, slope)
        (top,), _ = climb(first.on(size), guess, np.zeros((1, guess.size)))
        probed = guess.at(top)
        values, gradients = target(_probes(probed))
        found = replace(first, probed=probed, values=values, gradients=gradients)
        return found if np.isfinite(values).all() else None

    @property
    def whitening(self) -> Whitening:
        """At the exact mode, by Newton's step."""
        slopes = self.probed.pull_back(self.gradients)
        sizes, axes = np.linalg.eigh(-_symmetric_differences(slopes))
        turn = axes * np.maximum(np.abs(sizes), 1e-4) ** -0.5 @ axes.T
        return Whitening(
            self.probed.position(slopes[:1] @ turn @ turn)[0], self.probed.scale @ turn
        )

    def is_centred_on(self, other: Whitening) -> bool:
        return bool(np.abs(self.whitening.whiten(other.centre[None])).max() < 1)

    def on(self, count: int) -> Target:
        """The surrogate on `count` rows. Until the Hessian is known, its correction is linear."""
        if (sample := self.samples.get(count)) is None:
            rows = weighted(self.picked, count)
            sample = self.samples[count] = self.target.on_sample(rows, (self.name, count))
        points = _probes(self.probed)[: len(self.values)]
        values, gradients = sample(points)
        gaps = self.gradients - gradients
        if self.coordinates:
            points, jacobians = sample.in_coordinates(self.coordinates, points)
            gaps = np.linalg.solve(jacobians, gaps[..., None])[..., 0]
        correction = Quadratic.through(points, self.values[0] - values[0], gaps)
        return replace(
            sample,
            correction=correction._replace(coordinates=self.coordinates),
            checkpoint=sample.checkpoint.part((len(gaps), bool(self.coordinates))),
        )

    def in_best_coordinates(self, tolerance: float) -> "_Expansion":
        """The rows' own, if the position will not do. They cost one more program."""
        target = self.target
        small = target.size < WIDE and target.density.row_input_count <= _MOST_ROW_INPUTS
        if not small or self._error_on_few < 2 * tolerance:
            return self
        (jacobian,) = target.row_inputs(self.probed.centre[None])[1]
        other = replace(self, coordinates=Coordinates.tangent(jacobian, self.probed.scale))
        with suppress(np.linalg.LinAlgError):
            if other._error_on_few < self._error_on_few:
                return other
        return self

    def counts(self, tolerance: float) -> Iterator[int]:
        """The fewest rows that should do, and then more."""
        (count, few, most), target = self._row_counts, self.target
        if target.size >= WIDE:  # each trial would take a gradient for every parameter
            if (wanted := 3 * few * (self._error_on_few / tolerance) ** 2) < 0.7 * most:
                yield max(count, int(wanted))
            yield most
            return
        # A trial costs far less than draws made in vain. With few rows in all, it can be exact.
        exact = target.packs <= _CHEAP_TRIAL * count and not target.streamed
        points = self._normal_draws
        truth = np.hstack([*(target if exact else self.on(most)).values(points)])

        def error_on(count: int) -> float:
            return float(np.std(truth - np.hstack([*self.on(count).values(points)])))

        while count < 0.7 * most:
            if error_on(count) < tolerance / (2 if exact else 4):
                yield count
                count *= 1 if exact else 3
            count = math.ceil(1.3 * count)
        if not (exact and error_on(most) > tolerance):
            yield most

    @property
    def _normal_draws(self) -> np.ndarray:
        shape = max(WIDE, _CHECKED_DRAWS), self.probed.size
        return self.whitening.position(np.random.default_rng(0).standard_normal(shape))

    @property
    def _row_counts(self) -> tuple[int, int, int]:
        most = self.picked.size - 1
        fewest = max(_FEWEST_PACKS, _FEWEST_PICKED // self.target.density.row_size)
        return fewest, max(fewest, most // 16), most

    @cached_property
    def _error_on_few(self) -> float:
        (_, few, most), scale = self._row_counts, self.whitening.scale
        return _compared(self.on(most), self.on(few), self._normal_draws, scale @ scale.T)[2]

    def searched(self, problem: Problem) -> Whitening | None:
        """The one mode that a full search finds on the picked rows, if there is just one."""
        linear = replace(self, values=self.values[:1], gradients=self.gradients[:1])
        sample = linear.on(self.picked.size - 1)
        vars(sample)["pilot"] = None
        try:
            found = Search(sample, problem.starts, problem.report, problem.rng).landscape()
        except NotFiniteError:
            return None
        return None if found.faults or len(found.regions) > 1 else found.regions[0].whitening


def suits_surrogate(target: Target) -> bool:
    rows = float(target.rows)
    if target.supply and FEWEST_ROWS / 4 <= rows < FEWEST_ROWS:
        # Rows with large weights stand for many, and give as narrow a posterior.
        rows *= target.supply.rows.sample[WEIGHT].mean() / 10
    return rows >= FEWEST_ROWS and target.packs >= 16 * _FEWEST_PACKS and target.dense


def _probes(whitening: Whitening) -> np.ndarray:
    return whitening.position(_DIFFERENCE * np.eye(whitening.size + 1, whitening.size, k=-1))


def _symmetric_differences(slopes: np.ndarray) -> np.ndarray:
    hessian = (slopes[1:] - slopes[0]) / _DIFFERENCE
    return (hessian + hessian.T) / 2


def _sizes(target: Target) -> tuple[int, int]:
    """The rows to pick at first, and at the most."""
    assert target.supply is not None
    most = min(target.packs // 3, _MOST_PICKED_BYTES // target.supply.rows.row_bytes)
    usual = max(_USUALLY_PICKED, 800 * target.size) // min(target.density.row_size, 64)
    return min(most, usual), most


def _given_up(reason: str) -> Declined:
    return Declined(f"A surrogate was not used, as {reason}.", tried=True)


def _accepted(draws: Draws, count: int, rows: int, error: float, tolerance: float) -> Draws:
    note = (
        f"The draws ({draws.sampler}) are from a surrogate on {count:,} of the {rows:,} rows. "
        f"Against the exact density its error is {error:.1g} posterior sds at most, and the Monte "
        f"Carlo error is {tolerance / _SHARE_OF_MONTE_CARLO:.2g}."
    )
    return replace(draws, sampler="surrogate", notes=(note, *draws.notes))
