"""Climbing to a mode from many starts at once, by quasi-Newton steps.

The line search runs on the host. Compiling Optax's own would take longer than most whole fits.
"""

from dataclasses import dataclass

import jax
import numpy as np

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.devices import Program, place
from jaxbayes.engine.geometry import Surface, Whitening, fit_to_curvature
from jaxbayes.engine.tracing import compiled

_MOST_STEPS = 200
_MOST_ROUNDS = 6
_LONGEST_BFGS = 128  # parameters; with more, L-BFGS is cheaper
_SETTLED = 1e-4  # a gain in log density too small to matter


@dataclass(frozen=True)
class Mode:
    whitening: Whitening
    value: np.ndarray
    reached: np.ndarray  # false if the density was still rising, as in the neck of a funnel

    @property
    def log_mass(self) -> float:
        return float(self.value + self.whitening.log_volume)


def climb(
    density: Surface,
    whitening: Whitening,
    z: np.ndarray,
    path: list[np.ndarray] | None = None,
    known: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """From each of (..., start, z), with one trial a step. Returns the tops and their values.

    `path` gets the positions after each step that moved any of them. If the centre is a `known`
    mode, a climb that gets there stops.
    """
    whitened = whitening.whitened(density)
    z, (value, gradient) = z.copy(), whitened(z)
    memory = _Bfgs(z, gradient) if z.shape[-1] <= _LONGEST_BFGS else _Lbfgs(z, gradient)
    direction, active = gradient.copy(), np.isfinite(value)
    # Steps grow only by success, so that none lands where a solver in the model would hang.
    reach = np.ones(value.shape)
    length, small_gains = np.minimum(reach, _norm(direction)), np.zeros(value.shape)
    for _ in range(_MOST_STEPS):
        step = direction * (length / _norm(direction))[..., None]
        expected = np.vecdot(step, gradient)
        active &= np.abs(z).max(axis=-1) > 0.5 if known else True
        if not (active := active & (expected > 1e-10) & (small_gains < 3)).any():
            break
        trial, slope = whitened(np.where(active[..., None], z + step, np.nan))
        up = active & (trial > value + 1e-4 * expected)
        curved = up & (np.vecdot(step, gradient - slope) > 1e-6 * expected)
        small_gains[up] = ((small_gains + 1) * (curved & (trial < value + _SETTLED)))[up]
        z[up], value[up], gradient[up] = (z + step)[up], trial[up], slope[up]
        if curved.any():
            direction[curved] = memory.directions(curved, z, gradient)
        downhill = up & ~(np.vecdot(direction, gradient) > 0)
        direction[downhill] = (gradient * (length / _norm(gradient))[..., None])[downhill]
        reach[up] = np.maximum(reach, 8 * length)[up]
        length = np.where(
            curved, np.minimum(reach, _norm(direction)), np.where(up, 4, 0.25) * length
        )
        if path is not None and up.any():
            path.append(whitening.position(z))
    return whitening.position(z), value


def settle(density: Surface, whitening: Whitening) -> Mode:
    """Whiten and climb in turn, which gets through scales that climbing alone would stall on."""
    origin = np.zeros_like(whitening.centre[..., None, :])
    value = density(whitening.centre[..., None, :])[0][..., 0]
    reached = np.zeros(value.shape, bool)
    for _ in range(_MOST_ROUNDS):
        # Those that have arrived are left alone, so none depends on the others in its batch.
        moving = fit_to_curvature(
            density, whitening.at(np.where(reached[..., None], np.nan, whitening.centre))
        )
        tops, values = climb(density, moving, origin)
        centre = np.where(reached[..., None], whitening.centre, tops[..., 0, :])
        whitening = Whitening(centre, np.where(reached.T, whitening.scale.T, moving.scale.T).T)
        top = np.where(reached, value, values[..., 0])
        reached, value = reached | (top < value + 0.01), top
        if reached.all():
            break
    return Mode(whitening, value, reached)


def refine(density: Surface, whitening: Whitening) -> Mode:
    """From near a mode whose curvature is roughly known, Newton's method needs few evaluations."""
    best = np.array(-np.inf)
    for step in range(_MOST_ROUNDS):
        if step == 2:
            whitening = fit_to_curvature(density, whitening)
        (value,), gradient = whitening.whitened(density)(np.zeros((1, whitening.size)))
        if not value > best - _SETTLED:
            break
        best, last, whitening = value, whitening, whitening.at(whitening.position(gradient)[0])
        if step >= 2 and (gradient**2).sum() < 0.01:
            return Mode(whitening, value, np.array(True))
    return settle(density, last if np.isfinite(best) else whitening)


def _norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors)) + 1e-300


class _Bfgs:
    """An inverse Hessian for each start, updated for all of them in one operation."""

    def __init__(self, z: np.ndarray, gradient: np.ndarray) -> None:
        self._z, self._gradient = z.copy(), gradient.copy()
        self._inverse = np.zeros((*z.shape, z.shape[-1]))

    def directions(self, moved: np.ndarray, z: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        z, gradient, inverse = z[moved], gradient[moved], self._inverse[moved]
        step, change = z - self._z[moved], self._gradient[moved] - gradient
        bend = np.vecdot(step, change)[:, None]
        if (fresh := ~(inverse[:, 0, 0] > 0)).any():
            scale = np.abs(bend) / np.vecdot(change, change)[:, None]
            inverse[fresh] = scale[fresh, None] * np.eye(z.shape[-1])
        pushed = np.matvec(inverse, change)
        other = (step * (1 + np.vecdot(change, pushed)[:, None] / bend) / 2 - pushed) / bend
        half = step[:, :, None] * np.where(bend > 0, other, 0)[:, None]
        self._inverse[moved] = inverse = inverse + half + half.mT
        self._z[moved], self._gradient[moved] = z, gradient
        return np.matvec(inverse, gradient)


class _Lbfgs:
    """Optax's limited memory, for each start."""

    def __init__(self, z: np.ndarray, gradient: np.ndarray) -> None:
        size = z.shape[-1]
        self._update, blank = compiled((_Lbfgs, size), lambda: self._compiled(size))
        starts = zip(z.reshape(-1, size).copy(), gradient.reshape(-1, size), strict=True)
        self._memories = [self._update(-slope, blank, start)[1] for start, slope in starts]

    def directions(self, moved: np.ndarray, z: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        found = []
        for index, start, slope in zip(
            np.flatnonzero(moved), z[moved], gradient[moved], strict=True
        ):
            direction, self._memories[index] = self._update(-slope, self._memories[index], start)
            found.append(-np.asarray(direction))
        return np.array(found)

    @staticmethod
    def _compiled(size: int) -> tuple[Program, Tree]:
        import optax  # which a small model can do without

        optimiser, vector = optax.scale_by_lbfgs(), np.zeros(size)
        shapes = jax.eval_shape(optimiser.init, vector)
        blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        host = place("auto", large=False)
        return host.compile(host.lower(optimiser.update, vector, blank, vector), "light"), blank
