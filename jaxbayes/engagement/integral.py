"""A row with its engagement integrated out, for NumPy or JAX arrays.

On a line, a row is `residual = slope * t + noise`, where t is standard normal and the noise is
independent with variance `noise`. That is one Gaussian integral. Columns lie along the first axis,
and any further axes broadcast.

Under a variant, a row is a sum of such integrals, the pieces: one for each segment of the curve and
each component of the population, on an axis after the columns. A segment's ends truncate its piece,
and so does a limit.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from jaxbayes.engagement.line import Array, Arrays, Background, Line, along_first_axis

_LONGEST_PRODUCT = 12  # more variances than this could underflow when multiplied
FAR = 1e6  # stands for infinity, whose products with 0 would not be numbers

_MIDDLE = 5.0
_TINY = 1e-24  # a variance, in place of 0


class StandardForm(NamedTuple):
    residual: Array
    slope: Array
    noise: Array


class Integral(NamedTuple):
    """The row's density, and the posterior of t."""

    log_density: Array
    mean: Array
    variance: Array


class Solution(NamedTuple):
    """The posterior of t, and products with S^-1, for the row's covariance S."""

    mean: Array
    variance: Array
    surprise: Array  # S^-1 residual
    gain: Array  # S^-1 slope
    precision: Array  # the diagonal of S^-1
    log_density: Array


def standard_form(line: Line, row: Arrays, linked: tuple[int, ...]) -> StandardForm:
    """For a row of `values` and known `variance`, and maybe `seen` and `covariates`.

    `row["covariance"]` holds the known covariances between the `linked` columns.
    """
    return seen_only(independent_form(line, row, linked), row)


def theta_prior(line: Line, row: Arrays) -> tuple[Array, Array]:
    shift, spread = cast(tuple[Array, Array], (0.0, 1.0)) if line.shift is None else line.by_group
    if line.effect is not None:
        shift = shift + (line.effect * row["covariates"]).sum(axis=0)
    return shift, spread


def independent_form(line: Line, row: Arrays, linked: tuple[int, ...]) -> StandardForm:
    """Seen cells have independent noise. An unseen one is given the noise of those."""
    shift, spread = theta_prior(line, row)
    residual = row["values"] - (line.centre + line.loading * shift)
    form = StandardForm(residual, line.loading * spread, row["variance"] + line.scatter_variance)
    if not linked:
        return form
    covariance = row.get("covariance", 0.0) + (0.0 if line.shared is None else line.shared)
    return _decorrelate(form, cast(Array, covariance), row.get("seen"), linked)


def seen_only(form: StandardForm, row: Arrays) -> StandardForm:
    if "seen" not in row:
        return form
    xp, seen = form.slope.__array_namespace__(), row["seen"]
    # With this variance, a missing cell has a density of exactly 1.
    return StandardForm(
        form.residual * seen, form.slope * seen, xp.where(seen, form.noise, 0.5 / math.pi)
    )


def integrate(residual: Array, slope: Array, noise: Array, pivot: bool) -> Integral:
    solution = solve(residual, slope, noise, pivot)
    return Integral(solution.log_density, solution.mean, solution.variance)


def solve(residual: Array, slope: Array, noise: Array, pivot: bool) -> Solution:
    """With `pivot`, the least noisy column is conditioned on last, and may have no noise at all."""
    xp = slope.__array_namespace__()
    if pivot:
        last = along_first_axis(xp.arange(len(noise)), noise) == xp.argmin(noise, axis=0)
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
    products = [
        divisor[start : start + _LONGEST_PRODUCT].prod(axis=0)
        for start in range(0, len(noise), _LONGEST_PRODUCT)
    ]
    log_determinant = sum(map(xp.log, products[1:]), xp.log(determinant * products[0]))
    log_density = -0.5 * (len(noise) * math.log(2 * math.pi) + log_determinant + distance)
    return Solution(mean, variance, surprise, gain, precision, log_density)


def _decorrelate(
    form: StandardForm, covariance: Array, seen: Array | None, linked: tuple[int, ...]
) -> StandardForm:
    """Gaussian elimination of each seen, linked column from the later ones and the unseen ones."""
    xp = form.slope.__array_namespace__()
    residual, slope, noise = (xp.stack([part[column] for column in linked]) for part in form)
    place = along_first_axis(np.arange(len(linked)), noise)
    seen = None if seen is None else xp.stack([seen[column] for column in linked])
    for index in range(len(linked) - (seen is None)):
        reached = place > index if seen is None else ((place > index) | ~seen) & seen[index]
        shared = covariance[:, index] * reached
        factor = shared / xp.where(noise[index] > 0, noise[index], 1.0)
        residual, slope = residual - factor * residual[index], slope - factor * slope[index]
        noise = noise - factor * shared
        covariance = covariance - factor[:, None] * covariance[index]

    def put_back(whole: Array, changed: Array) -> Array:
        rows = [changed[linked.index(c)] if c in linked else whole[c] for c in range(len(whole))]
        return xp.stack(xp.broadcast_arrays(*rows))

    return StandardForm(*map(put_back, form, (residual, slope, noise)))


class Truncated(NamedTuple):
    log_mass: Array
    at_low: Array  # the density at each end, over the mass
    at_high: Array


def truncated_normal(low: Array, high: Array) -> Truncated:
    xp = high.__array_namespace__()
    # By symmetry the interval can be taken to lie mostly above 0, where its tails are small.
    mirrored = low + high < 0
    near, far = xp.where(mirrored, -high, low), xp.where(mirrored, -low, high)
    start = xp.maximum(near, 0.0)
    to_near, to_far = (xp.exp(-0.5 * (end - start) * (end + start)) for end in (near, far))
    beyond_near = to_near * _scaled_tail(xp.abs(near))
    mass = xp.where(near > 0, beyond_near, 1 - beyond_near) - to_far * _scaled_tail(far)
    mass = xp.maximum(mass, 1e-300)
    scale = 1 / (math.sqrt(2 * math.pi) * mass)
    at_low, at_high = xp.where(mirrored, to_far, to_near), xp.where(mirrored, to_near, to_far)
    return Truncated(xp.log(mass) - 0.5 * start**2, at_low * scale, at_high * scale)


def truncated_moments(low: Array, high: Array, cut: Truncated) -> tuple[Array, Array]:
    """The mean and the variance."""
    mean = cut.at_low - cut.at_high
    return mean, (1 + low * cut.at_low - high * cut.at_high - mean**2).clip(0, 1)


def _scaled_tail(x: Array) -> Array:
    """P(Z > x) exp(x^2 / 2), for x of 0 or more, without the branches that slow library code."""
    inverse = 1 / (x + _MIDDLE)
    t, total = (x - _MIDDLE) * inverse, 0.0
    for coefficient in _COEFFICIENTS:
        total = total * t + coefficient
    return total * inverse


def _smooth_form(t: Array) -> Array:
    x = _MIDDLE * (1 + t) / (1 - t)
    return 0.5 * erfcx(x / math.sqrt(2)) * (x + _MIDDLE)


_COEFFICIENTS = Chebyshev.interpolate(_smooth_form, 20).convert(kind=Polynomial).coef[::-1].tolist()


class IntegralRules(NamedTuple):
    """How rows are to be read, and the two functions for which JAX has derivatives of its own."""

    linked: tuple[int, ...]
    pivot: bool
    integrate: Callable[[Array, Array, Array, bool], Integral] = integrate
    truncated_normal: Callable[[Array, Array], Truncated] = truncated_normal


class Truncation(NamedTuple):
    """A standard normal, which has this covariance with t, is known to lie between these."""

    low: Array
    high: Array
    covariance: Array
    cut: Truncated


class Pieces(NamedTuple):
    """In each, theta is `shift + spread t`, and t is normal until the bounds are applied."""

    log_density: Array  # of the row and the piece together
    shift: Array
    spread: Array
    mean: Array
    variance: Array
    bounds: Truncation | None
    form: StandardForm  # of every cell, seen or not
    log_background: Array | None  # of the row and its being an outlier, or None

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of t in each piece."""
        if self.bounds is None:
            return self.mean, self.variance
        low, high, covariance, cut = self.bounds
        mean, variance = truncated_moments(low, high, cut)
        return self.mean + covariance * mean, abs(self.variance - covariance**2 * (1 - variance))

    def weights(self) -> tuple[Array, Array | float, Array]:
        """The chance of each piece for a row that is no outlier, of an outlier, and the density."""
        xp = self.log_density.__array_namespace__()
        top = self.log_density.max(axis=0)
        terms = xp.exp(self.log_density - top)
        total = terms.sum(axis=0)
        log_density = top + xp.log(total)
        if self.log_background is None:
            return terms / total, 0.0, log_density
        log_density = xp.logaddexp(log_density, self.log_background)
        return terms / total, xp.exp(self.log_background - log_density), log_density


def pieces_of(line: Line, row: Arrays, rules: IntegralRules) -> Pieces:
    xp = line.loading.__array_namespace__()
    shift, spread = (xp.asarray(part)[None] for part in theta_prior(line, row))
    centre, loading, log_weight = line.centre[:, None], line.loading[:, None], 0.0
    segments = 1 if line.curve is None else len(line.curve.knots) - 1
    components = 1 if line.mixture is None else len(line.mixture.offset)
    if line.mixture is not None:
        log_weight, offset, width = (xp.repeat(part, segments, axis=0) for part in line.mixture)
        shift, spread = shift + spread * offset, spread * width
    if line.curve is not None:
        knots, heights = line.curve
        loading = (heights[:, 1:] - heights[:, :-1]) / (knots[1:] - knots[:-1])
        centre = heights[:, :-1] - loading * knots[:-1]
        edges = xp.concat([knots[:1] - FAR, knots[1:-1], knots[-1:] + FAR])
        centre, loading = (xp.concat([part] * components, axis=1) for part in (centre, loading))
        starts, ends = (xp.concat([part] * components) for part in (edges[:-1], edges[1:]))

    shared = None if line.shared is None else line.shared[:, :, None]
    by_piece = Line(centre, loading, line.scatter_variance[:, None], shift, spread, shared=shared)
    cells = {
        name: part[:, :, None] if name == "covariance" else part[:, None]
        for name, part in row.items()
        if name not in ("group", "covariates")
    }
    form = independent_form(by_piece, cells, rules.linked)
    log_density, mean, variance = rules.integrate(*seen_only(form, cells), rules.pivot)

    bounds = None
    if line.curve is not None:
        sd = xp.sqrt(variance + _TINY)
        low, high = (((edge - shift) / spread - mean) / sd for edge in (starts, ends))
        bounds = Truncation(low, high, sd, rules.truncated_normal(low, high))
    elif "limit" in row:
        side = cells["limit"]  # 1 where the cell lies below its value, -1 above, and else 0
        residual, slope = ((side * part).sum(axis=0) for part in form[:2])
        sd = xp.sqrt((side**2 * form.noise).sum(axis=0) + slope**2 * variance + _TINY)
        high = xp.where(side.any(axis=0), (residual - slope * mean) / sd, FAR)
        low = xp.minimum(high, 0.0) - FAR
        bounds = Truncation(low, high, slope * variance / sd, rules.truncated_normal(low, high))
    log_density = log_density + log_weight + (0.0 if bounds is None else bounds.cut.log_mass)

    log_background = None
    if line.background is not None:
        log_density = log_density + xp.log1p(-line.background.share)
        log_background = _log_background(line.background, row)
    return Pieces(log_density, shift, spread, mean, variance, bounds, form, log_background)


def _log_background(background: Background, row: Arrays) -> Array:
    """Independent Student t's with 2 degrees of freedom, which suit wild cells of any size."""
    xp = background.centre.__array_namespace__()
    gap, scale = row["values"] - background.centre, background.width**2 + row["variance"]
    total = 2 * scale + gap**2
    root = xp.sqrt(total)
    terms = scale / total / root
    if "seen" in row:
        terms = xp.where(row["seen"], terms, 1.0)
    if "limit" in row:
        tail = scale / (root * (root + xp.abs(gap)))
        terms = xp.where(row["limit"] == 0, terms, xp.where(row["limit"] * gap > 0, 1 - tail, tail))
    return xp.log(background.share) + xp.log(terms).sum(axis=0)
