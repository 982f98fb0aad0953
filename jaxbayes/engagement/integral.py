"""The one Gaussian integral: a row with its engagement integrated out.

A row is `residual = slope * t + noise`, where t is standard normal and the noise is independent
with variance `noise`. Columns lie along the first axis and any further axes broadcast. Everything
here takes NumPy or JAX arrays.
"""

import math
from typing import Any, NamedTuple

_LONGEST_PRODUCT = 12  # more variances than this could underflow when multiplied


class Line(NamedTuple):
    """Parameters for one row: theta is `shift + spread * t`, the point `centre + loading theta`."""

    centre: Any
    loading: Any
    scatter_variance: Any
    shift: Any = 0.0
    spread: Any = 1.0


class Solution(NamedTuple):
    """The posterior of t, and products with S^-1, for the row's covariance S."""

    mean: Any
    variance: Any
    surprise: Any  # S^-1 residual
    gain: Any  # S^-1 slope
    precision: Any  # the diagonal of S^-1
    log_density: Any


def standard_form(line: Line, row: dict[str, Any], linked: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """Residual, slope and noise of a row: `values`, known `variance`, and maybe `seen`.

    `row["covariance"]` holds the known covariances between the `linked` columns.
    """
    xp = line.loading.__array_namespace__()
    residual = row["values"] - (line.centre + line.loading * line.shift)
    slope = line.loading * line.spread
    noise = row["variance"] + line.scatter_variance
    covariance = row.get("covariance")
    if "seen" in row:
        seen = row["seen"]
        # With this variance, a missing cell has a density of exactly 1.
        residual, slope, noise = residual * seen, slope * seen, xp.where(seen, noise, 0.5 / math.pi)
        if linked:
            pair = xp.stack([seen[column] for column in linked])
            covariance = covariance * pair[:, None] * pair[None, :]
    if linked:
        return _decorrelate(residual, slope, noise, covariance, linked)
    return residual, slope, noise


def solve(residual: Any, slope: Any, noise: Any, pivot: bool) -> Solution:
    """With `pivot`, the least noisy column is conditioned on last, and may have no noise at all."""
    xp = slope.__array_namespace__()
    if pivot:
        index = xp.arange(len(noise)).reshape((-1,) + (1,) * (noise.ndim - 1))
        last = index == xp.argmin(noise, axis=0)
        divisor = xp.where(last, 1.0, noise)
        weight = xp.where(last, 0.0, 1 / divisor)
    else:
        divisor, weight = noise, 1 / noise
    pull = weight * slope
    determinant = 1 + (pull * slope).sum(axis=0)
    variance = 1 / determinant
    mean = (pull * residual).sum(axis=0) * variance
    if pivot:
        its_residual, its_slope, its_noise = (
            xp.where(last, part, 0.0).sum(axis=0) for part in (residual, slope, noise)
        )
        its_variance = its_noise + its_slope**2 * variance
        its_surprise = (its_residual - its_slope * mean) / its_variance
        its_gain = its_slope * variance / its_variance
        mean = mean + its_slope * variance * its_surprise
        variance, determinant = variance * its_noise / its_variance, determinant * its_variance
    surprise, gain = weight * (residual - slope * mean), pull * variance
    precision = weight * (1 - slope * gain)
    if pivot:
        surprise, gain = xp.where(last, its_surprise, surprise), xp.where(last, its_gain, gain)
        precision = xp.where(last, 1 / its_variance, precision)
    # A sum of squares, where the textbook form takes a difference that precise data would cancel.
    distance = mean**2 + (surprise**2 * noise).sum(axis=0)
    if len(noise) <= _LONGEST_PRODUCT:
        log_determinant = xp.log(determinant * divisor.prod(axis=0))
    else:
        log_determinant = xp.log(determinant) + xp.log(divisor).sum(axis=0)
    log_density = -0.5 * (len(noise) * math.log(2 * math.pi) + log_determinant + distance)
    return Solution(mean, variance, surprise, gain, precision, log_density)


def _decorrelate(
    residual: Any, slope: Any, noise: Any, covariance: Any, linked: tuple[int, ...]
) -> tuple[Any, Any, Any]:
    """Gaussian elimination among the linked columns, which leaves their noise independent.

    The linked columns come out first; the integral does not depend on the order.
    """
    xp = slope.__array_namespace__()
    others = [column for column in range(len(noise)) if column not in linked]
    parts = [xp.stack([part[column] for column in linked]) for part in (residual, slope, noise)]
    done: list[list[Any]] = [[], [], []]
    for _ in linked:
        for finished, part in zip(done, parts, strict=True):
            finished.append(part[0])
        its_residual, its_slope, its_noise = (part[0] for part in parts)
        shared = covariance[0, 1:]
        factor = shared / xp.where(its_noise > 0, its_noise, 1.0)
        parts = [
            part[1:] - factor * first
            for part, first in zip(parts, (its_residual, its_slope, shared), strict=True)
        ]
        covariance = covariance[1:, 1:] - factor[:, None] * shared[None, :]
    residual, slope, noise = (
        xp.stack(xp.broadcast_arrays(*finished, *(part[column] for column in others)))
        for finished, part in zip(done, (residual, slope, noise), strict=True)
    )
    return residual, slope, noise
