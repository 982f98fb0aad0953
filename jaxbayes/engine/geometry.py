"""Whitening: linear changes of coordinates that make a posterior look like a standard normal.

Everything here takes leading axes, so that one call serves a whole batch of data sets.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# From (..., point, position) to log densities and their gradients. A NaN position is skipped.
Surface = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

NEGLIGIBLE_MASS = 7.0  # in logs: under a thousandth
NEGLIGIBLE_TAIL = 12.0  # in log density below the top: no draw would get there
_PROBE = 0.5  # in standard deviations: far enough to see past a kink or a flat top
_MOST_PASSES, _LARGE = 12, 128
_RANDOM_PROBES = 16
_WIDENINGS = 1.5 ** np.arange(15)


@dataclass(frozen=True)
class Whitening:
    """position = centre + scale z. `scale` is a matrix, or the diagonal of one."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def unit(cls, centre: np.ndarray, dense: bool) -> "Whitening":
        return cls.diagonal(centre, np.ones(centre.shape), dense)

    @classmethod
    def diagonal(cls, centre: np.ndarray, widths: np.ndarray, dense: bool) -> "Whitening":
        return cls(centre, widths[..., None] * np.eye(centre.shape[-1]) if dense else widths)

    def __getitem__(self, index: int | np.ndarray | None) -> "Whitening":
        return Whitening(self.centre[index], self.scale[index])

    @property
    def size(self) -> int:
        return self.centre.shape[-1]

    @property
    def dense(self) -> bool:
        return self.scale.ndim > self.centre.ndim

    @property
    def log_volume(self) -> np.ndarray:
        return np.linalg.slogdet(self.scale)[1] if self.dense else np.log(self.scale).sum(axis=-1)

    @property
    def widths(self) -> np.ndarray:
        """The sd of each coordinate."""
        return np.linalg.norm(self.scale, axis=-1) if self.dense else self.scale

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.pinv(self.scale, rcond=0) if self.dense else 1 / self.scale

    def at(self, centre: np.ndarray) -> "Whitening":
        return Whitening(centre, self.scale)

    def is_like(self, other: "Whitening", factor: float = 4 / 3) -> bool:
        """Whether their widths agree to within `factor`, in every direction."""
        if not self.dense:
            return bool(_within(self.scale / other.scale, factor))
        ratio = np.nan_to_num(np.linalg.lstsq(self.scale, other.scale, rcond=0)[0])
        return bool(_within(np.linalg.svdvals(ratio), factor))

    def distance_to(self, other: "Whitening") -> float:
        """Bhattacharyya's, between dense normals: 0 if equal, over 1 if they seldom meet."""
        ratio = np.nan_to_num(self.whiten(self.centre + other.scale.T).T)
        axes, widths, _ = np.linalg.svd(ratio)
        gaps, spreads = self.whiten(other.centre[None])[0] @ axes, 1 + widths**2
        return float((np.log(spreads / (2 * widths)) / 2 + gaps**2 / spreads / 4).sum())

    def position(self, z: np.ndarray) -> np.ndarray:
        """From (..., point, z)."""
        step = z @ self.scale.mT if self.dense else z * self.scale[..., None, :]
        return self.centre[..., None, :] + step

    def whiten(self, positions: np.ndarray) -> np.ndarray:
        offsets = positions - self.centre[..., None, :]
        if not self.dense:
            return offsets / self.scale[..., None, :]
        try:
            return np.linalg.solve(self.scale, offsets.mT).mT
        except np.linalg.LinAlgError:
            return np.full(offsets.shape, np.nan)

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        return gradients @ self.scale if self.dense else gradients * self.scale[..., None, :]

    def whitened(self, density: Surface) -> Surface:
        def at(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = density(self.position(z))
            return values, self.pull_back(gradients)

        return at


def fit_to_curvature(density: Surface, whitening: Whitening) -> Whitening:
    """Whiten by the Hessian at the centre.

    The Hessian comes from differences of the gradient, which needs no second program to be
    compiled. The right probe length is the answer itself, so passes repeat until they agree.
    """
    scale, moving = whitening.scale, np.ones(whitening.centre.shape[:-1], bool)
    # A large Hessian that has not settled in a few passes, as in a funnel, is not worth more.
    costly = whitening.dense and whitening.size > _LARGE
    for _ in range(_MOST_PASSES // 2 if costly else _MOST_PASSES):
        centre = np.where(moving[..., None], whitening.centre, np.nan)
        hessian, sizes = _curvature(density, Whitening(centre, scale))
        sizes = np.clip(sizes, 1e-3, 1e8)
        if hessian is None:
            scale = np.where(moving[..., None], scale * sizes**-0.5, scale)
        else:
            # Until the diagonal is about right, the rest of the Hessian means little.
            trusted = _within(sizes, 16) & np.isfinite(hessian).all(axis=(-2, -1))
            diagonal = sizes[..., None] * np.eye(whitening.size)
            sizes, axes = np.linalg.eigh(np.where(trusted[..., None, None], hessian, diagonal))
            sizes = np.maximum(np.abs(sizes), 1e-4)
            turn = axes * sizes[..., None, :] ** -0.5 @ axes.mT
            scale = np.where(moving[..., None, None], scale @ turn, scale)
        if not (moving := moving & ~_within(sizes, 2)).any():
            break
    return Whitening(whitening.centre, scale)


def towards_mean(density: Surface, whitening: Whitening) -> Whitening:
    """From a mode to where skew puts the mean, which halves the misfit of a dense whitening."""
    axes = np.eye(whitening.size)
    values, gradients = whitening.whitened(density)(np.vstack([0 * axes[:1], axes, -axes]))
    # The mean gradient over a standard normal, which is exact for a cubic density.
    offset = gradients[..., :1, :] + (gradients - gradients[..., :1, :]).sum(-2, keepdims=True) / 2
    inside = np.isfinite(values).all(axis=-1)[..., None, None]
    return whitening.at(whitening.position(inside * offset.clip(-1, 1))[..., 0, :])


def fit_to_draws(
    whitening: Whitening, z: np.ndarray, gradients: np.ndarray
) -> tuple[Whitening, np.ndarray]:
    """Whiten by draws and their gradients. Returns the whitening, and the draws in it.

    The geometric mean of the draws' covariance and the inverse of the gradients' is exact for a
    normal posterior even before the chains have spread out, and has no floor on the variance.
    """
    middle = z.mean(axis=0)
    ratio = z.std(axis=0) / gradients.std(axis=0)
    stretch = np.sqrt(np.where(np.isfinite(ratio) & (ratio > 0), ratio, 1.0))
    whitening = Whitening(whitening.position(middle[None])[0], whitening.scale * stretch)
    z, gradients = (z - middle) / stretch, (gradients - gradients.mean(axis=0)) * stretch
    if not whitening.dense:
        return whitening, z
    count, size = z.shape
    ridge = (1e-6 + (size / count) ** 2) * (z.var() + 1e-12) * np.eye(size)
    spread, steepness = z.T @ z / count + ridge, gradients.T @ gradients / count + ridge
    if not (np.isfinite(spread).all() and np.isfinite(steepness).all()):
        return whitening, z
    root, inverse_root = _power(steepness, 0.5), _power(steepness, -0.5)
    turn = _power(inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root, 0.5)
    return Whitening(whitening.centre, whitening.scale @ turn), np.linalg.solve(turn, z.T).T


def log_ratios(density: Surface, whitening: Whitening) -> np.ndarray:
    """Log density over that of the whitening's normal, at points drawn from it.

    Their mean bounds the log of the mass nearby; their spread is 0 for a perfect fit.
    """
    z = np.random.default_rng(0).standard_normal((16, whitening.size))
    z = np.concatenate([z, -z])
    values = density(whitening.position(z))[0]
    return values + 0.5 * (z**2).sum(axis=1) + whitening.log_volume[..., None]


def margin_probes(whitening: Whitening, distances: tuple[float, ...]) -> np.ndarray:
    """Values of z far out in each margin, where a heavy tail would show and draws rarely fall."""
    directions = whitening.scale / np.linalg.norm(whitening.scale, axis=-1, keepdims=True)
    return np.concatenate([sign * far * directions for far in distances for sign in (1, -1)], -2)


def farthest_mass(density: Surface, whitening: Whitening, top: np.ndarray) -> np.ndarray:
    """Along two random rays, the farthest z at which there may be mass, as (..., ray, z).

    A normal that is `w` times as wide has w^size times the volume, so a density far below the
    `top` may still hold mass.
    """
    size = whitening.size
    ray = np.random.default_rng(1).standard_normal(size)
    rays = np.array([ray, -ray]) * size**0.5 / np.linalg.norm(ray)
    values = density(whitening.position((rays[:, None] * _WIDENINGS[:, None]).reshape(-1, size)))[0]
    values = values.reshape(*values.shape[:-1], 2, -1) - np.asarray(top)[..., None, None]
    holds_mass = values + size * (np.log(_WIDENINGS) + 0.5) > -NEGLIGIBLE_MASS
    return rays * np.maximum(1, (holds_mass * _WIDENINGS).max(axis=-1, keepdims=True))


def is_light_tailed(density: Surface, whitening: Whitening, top: np.ndarray) -> np.ndarray:
    """Whether nothing is left far out, where short steps seldom get, nor in a spike at the top."""
    far = np.linalg.norm(farthest_mass(density, whitening, top), axis=-1).max(axis=-1)
    light = far < 1.5 * whitening.size**0.5 + 6
    beside = density(whitening.position(_PROBE * np.outer([1, -1], np.eye(1, whitening.size))))[
        0
    ].max(axis=-1)
    light &= beside > top - 2
    if not whitening.dense:
        return light
    values = density(whitening.position(margin_probes(whitening, (8.0, 16.0))))[0]
    return light & (values.max(axis=-1) < top - NEGLIGIBLE_TAIL)


def is_rounding_error(density: Surface, points: np.ndarray) -> np.ndarray:
    """Far out, a density may be a small difference of huge terms, and so have false peaks."""
    values = density(points[..., None, :] * (1 + 1e-13 * np.arange(4)[:, None]))[0]
    return ~(np.ptp(values, axis=-1) < 0.05)


def _curvature(density: Surface, whitening: Whitening) -> tuple[np.ndarray | None, np.ndarray]:
    """The negative Hessian, for a dense whitening, and the size of its diagonal."""
    probes = np.eye(whitening.size) if whitening.dense else _random_signs(whitening.size)
    values, gradients = whitening.whitened(density)(_PROBE * np.concatenate([-probes, probes]))
    rising, falling = np.split(np.where(np.isfinite(values)[..., None], gradients, np.nan), 2, -2)
    products = (rising - falling) / (2 * _PROBE)
    if whitening.dense:
        hessian, sizes = (products + products.mT) / 2, np.abs(products.diagonal(0, -2, -1))
    else:
        hessian, sizes = None, np.sqrt((products**2).mean(axis=-2))
    # A probe that left the support is tried again at a tenth of the length.
    return hessian, np.where(np.isfinite(sizes), sizes, 100.0)


def _random_signs(size: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], (_RANDOM_PROBES, size))


def _within(values: np.ndarray, factor: float) -> np.ndarray:
    return np.all((values > 1 / factor) & (values < factor), axis=-1)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Of a symmetric matrix, by the sizes of its eigenvalues."""
    values, axes = np.linalg.eigh(np.nan_to_num(matrix, posinf=0.0, neginf=0.0))
    return axes * np.maximum(np.abs(values), 1e-14 * np.abs(values).max()) ** exponent @ axes.T
