"""The optional parts of the model. Each adds parameters, a prior, and something to the Line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import ndtr

from jaxbayes.engagement.design import Design
from jaxbayes.engagement.groups import Label
from jaxbayes.engagement.likelihoods import LOGISTIC_SD, LOGISTIC_VARIANCE
from jaxbayes.engagement.line import (
    Array,
    Arrays,
    Background,
    Curve,
    Line,
    Mixture,
    along_first_axis,
    of_groups,
)

AxisLabels = Mapping[str, Sequence[Label]]

_POOLED = ("pooled_shift", "pooled_log_spread")
_VARIATION = (1.0, 0.5)  # the scale of the half-normal prior on the sd of each, between groups
_FIRST_VARIATION = (0.2, 0.1)
_ERROR_OF_ONE = (1.2, 0.9)  # roughly, the standard error of each in a group of one user
_PRIOR_SDS = {"component_logit": 1.5, "component_offset": 2.5, "component_log_width": 0.5}
_SPAN = 4.5  # sds of engagement, which the knots cut into equal steps
_ROUGHNESS = 0.5  # the prior sd of a column's change of slope over one sd of engagement
_SOFTNESS = 0.05
_STEEPEST = 10.0  # the most log odds for an sd of engagement
_LEAST_DISPERSION = 1e-5
# Below its knee, the root of a dispersion is sampled by its log. For Poisson counts the root's sd
# falls as the fourth root of the users. A knee well under that sd leaves no long tail.
_KNEE_OF_ONE = 0.04
_NARROWEST = 0.5  # of a column's own spread


@dataclass(frozen=True)
class Part:
    """Arrays are NumPy's or JAX's. They have their own axes first, and then perhaps the draw."""

    design: Design

    def starts(self) -> list[Arrays]:
        """Starting values of its parameters: the usual ones, and then any others worth trying."""
        raise NotImplementedError

    def data(self, counts: np.ndarray) -> Arrays:
        """What it needs of the table, passed as data so that another table compiles nothing."""
        return {}

    def log_prior(self, params: Arrays, data: Arrays) -> Array | float:
        return 0.0

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        raise NotImplementedError

    def labels(self) -> dict[str, AxisLabels]:
        """The axes of each quantity that it reports."""
        return {}

    def report(self, line: Line) -> Arrays:
        """From draws on the scale of scores, in the columns' own units."""
        return {}

    def restore(self, line: Line, draws: Arrays) -> Line:
        """The reverse of `report`."""
        return line


def normal(x: Array, mean: Array | float, sd: Array | float) -> float:
    """The log density up to a constant, summed."""
    return (-0.5 * ((x - mean) / sd) ** 2).sum()


def log_sigmoid(x: Array) -> Array:
    return -x.__array_namespace__().logaddexp(0.0, -x)


def _positive(free: Array, knee: Array | float) -> Array:
    """As `free` above the knee, and exponential below it. Its slope is a sigmoid."""
    return -knee * log_sigmoid(-free / knee)


def parts_of(design: Design) -> list[Part]:
    variant = design.variant
    wanted = {
        SeparateGroups: design.groups and not design.pooled,
        PooledGroups: design.pooled,
        CovariateEffects: variant.covariates,
        Components: variant.components > 1,
        Bends: variant.knots,
        SharedNoise: variant.blocks,
        Outliers: variant.outliers,
        BinaryColumns: "binary" in design.kinds,
        CountColumns: "count" in design.kinds,
        AmountColumns: "amount" in design.kinds,
    }
    return [part(design) for part, used in wanted.items() if used]


class SeparateGroups(Part):
    """The largest group sets the scale. Its priors are in `priors`, as users can replace them."""

    def starts(self) -> list[Arrays]:
        return [dict.fromkeys(("shift", "log_spread"), np.zeros(len(self.design.groups) - 1))]

    def data(self, counts: np.ndarray) -> Arrays:
        return {"rank": np.argsort(np.argsort(-counts, kind="stable"))}

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        shift, spread = of_groups(*largest_first(params), data["rank"])
        return line._replace(shift=shift, spread=spread)


class PooledGroups(Part):
    """Means, and logs of sds, are normal about those of the average user, which set the scale.

    Each is sampled in units of its posterior sd given the sd between groups. That makes no funnel,
    whether a group's own users or the other groups say most about it.
    """

    def starts(self) -> list[Arrays]:
        zeros = np.zeros(len(self.design.groups))
        return [dict.fromkeys(_POOLED, zeros) | {"variation": np.zeros(2)}]

    def data(self, counts: np.ndarray) -> Arrays:
        users = np.maximum(counts, 1.0)
        errors = np.array(_ERROR_OF_ONE) * (users**2).mean() ** -0.25
        return {"users": users, "shares": counts / counts.sum(), "group_errors": errors}

    def log_prior(self, params: Arrays, data: Arrays) -> Array | float:
        xp, total = params["variation"].__array_namespace__(), 0.0
        for index, prior_sd in enumerate(_VARIATION):
            values, scale = self._unscaled(params, data, index)
            sd, log_jacobian = self._between(params, data, index)
            total += normal(values, values.mean(), sd) - (len(values) - 1) * xp.log(sd)
            total += normal(sd, 0, prior_sd) + log_jacobian + xp.log(scale).sum()
            # No row depends on the average, which gets a prior of its natural size.
            size = xp.sqrt(((data["shares"] * scale) ** 2).sum())
            total += normal(data["shares"] @ values, 0, size) - xp.log(size)
        return total

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        values = (self._unscaled(params, data, index)[0] for index in (0, 1))
        shift, log_spread = (part - data["shares"] @ part for part in values)
        return line._replace(shift=shift, spread=shift.__array_namespace__().exp(log_spread))

    def _unscaled(self, params: Arrays, data: Arrays, index: int) -> tuple[Array, Array]:
        z = params[_POOLED[index]]
        own = along_first_axis(data["users"], z) / _ERROR_OF_ONE[index] ** 2
        scale = (own + self._between(params, data, index)[0] ** -2) ** -0.5
        return scale * z, scale

    def _between(self, params: Arrays, data: Arrays, index: int) -> tuple[Array, Array]:
        """The sd between groups, and the log Jacobian.

        It moves by its log above a group's standard error. Below, where the log would have a long
        tail, it moves as it is, down to what all the groups together cannot tell from 0.
        """
        xp, error = params["variation"].__array_namespace__(), data["group_errors"][index]
        free = params["variation"][index] + xp.asinh(_FIRST_VARIATION[index] / error)
        knee = len(data["users"]) ** -0.25 / 3
        angle = _positive(free, knee)
        return error * xp.sinh(angle), log_sigmoid(free / knee) + xp.log(xp.cosh(angle))


def largest_first(params: Mapping[str, Any]) -> tuple[Any, Any]:
    """The mean and sd of engagement in each separate group."""
    xp = params["shift"].__array_namespace__()
    zero = xp.zeros((1, *params["shift"].shape[1:]))
    shift, log_spread = (xp.concat([zero, params[name]]) for name in ("shift", "log_spread"))
    return shift, xp.exp(log_spread)


class CovariateEffects(Part):
    def starts(self) -> list[Arrays]:
        return [{"effect": np.zeros(len(self.design.covariates.terms))}]

    def log_prior(self, params: Arrays, data: Arrays) -> Array | float:
        return normal(params["effect"], 0, 2.5)

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        return line._replace(effect=params["effect"])

    def labels(self) -> dict[str, AxisLabels]:
        return {"effect": {"covariate": self.design.covariates.terms}}

    def report(self, line: Line) -> Arrays:
        return {"effect": line.effect / self.design.covariates.sd[:, None]}

    def restore(self, line: Line, draws: Arrays) -> Line:
        return line._replace(effect=draws["effect"] * self.design.covariates.sd[:, None])


class Components(Part):
    """Only contrasts between components are sampled, so the prior favours no labelling."""

    def starts(self) -> list[Arrays]:
        """A tail to either side, even halves, and a wide part around a narrow one."""
        contrasts = self._contrasts()
        ramp = np.linspace(-1, 1, len(contrasts)) @ contrasts
        shapes = ((-0.6, 1.0, 0.1), (-0.6, -1.0, 0.1), (0.0, 1.5, 0.0), (-0.6, 0.1, 0.4))
        return [dict(zip(_PRIOR_SDS, np.outer(shape, ramp), strict=True)) for shape in shapes]

    def log_prior(self, params: Arrays, data: Arrays) -> Array | float:
        return sum(normal(params[name], 0, sd) for name, sd in _PRIOR_SDS.items())

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        xp = line.loading.__array_namespace__()
        logit, offset, log_width = (self._contrasts() @ params[name] for name in _PRIOR_SDS)
        log_weight = logit - xp.log(xp.exp(logit).sum(axis=0))
        weight, width = xp.exp(log_weight), xp.exp(log_width)
        offset = offset - (weight * offset).sum(axis=0)
        sd = xp.sqrt((weight * (offset**2 + width**2)).sum(axis=0))
        return line._replace(mixture=Mixture(log_weight, offset / sd, width / sd))

    def labels(self) -> dict[str, AxisLabels]:
        axis = {"component": list(range(1, self.design.variant.components + 1))}
        return dict.fromkeys(("component_weight", "component_mean", "component_sd"), axis)

    def report(self, line: Line) -> Arrays:
        """Labels are matched across draws by whatever tells the components apart best."""
        parts = np.array(line.mixture)
        gaps = np.diff(np.sort(parts, axis=1), axis=1)
        clarity = np.nan_to_num(gaps.mean(axis=2) / (gaps.std(axis=2) + 1e-300)).min(axis=1)
        clarity[1] *= 1.5  # the mean, unless another is clearly better
        parts = np.take_along_axis(parts, parts[clarity.argmax()].argsort(axis=0)[None], axis=1)
        log_weight, offset, width = parts[:, parts[1].mean(axis=1).argsort()]
        return dict(zip(self.labels(), (np.exp(log_weight), offset, width), strict=True))

    def restore(self, line: Line, draws: Arrays) -> Line:
        weight, offset, width = (draws[name] for name in self.labels())
        return line._replace(mixture=Mixture(np.log(weight), offset, width))

    def _contrasts(self) -> np.ndarray:
        """(component, contrast): orthonormal, and each adds up to 0."""
        count = self.design.variant.components
        return np.linalg.qr(np.tri(count))[0][:, 1:]


class Bends(Part):
    """Each bend leaves the line nearest to the curve where it is."""

    def starts(self) -> list[Arrays]:
        return [{"bend": np.zeros((self.design.variant.knots, len(self.design.columns)))}]

    def log_prior(self, params: Arrays, data: Arrays) -> Array | float:
        step = _SPAN / (self.design.variant.knots + 1)
        loading, bend = (params[name] / data["prior_sd"] for name in ("loading", "bend"))
        slopes = loading + np.diff(self._basis(), axis=0) / step @ bend
        # Every segment must move on along the line. A curve that doubles back has no direction.
        progress = slopes @ loading / (loading @ loading + 1e-12)
        smooth = normal(bend, 0, _ROUGHNESS * step**0.5)
        return smooth + log_sigmoid(progress / _SOFTNESS + 2).sum()

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        xp = line.loading.__array_namespace__()
        knots = along_first_axis(self._knots(), line.loading)
        bent = xp.tensordot(self._basis(), params["bend"], axes=1).swapaxes(0, 1)
        heights = line.centre[:, None] + line.loading[:, None] * knots + bent
        return line._replace(curve=Curve(xp.asarray(knots), heights))

    def labels(self) -> dict[str, AxisLabels]:
        points = {"point": list(range(self.design.variant.knots + 2))}
        return {"knot": points, "height": {"column": self.design.columns} | points}

    def report(self, line: Line) -> Arrays:
        assert line.curve is not None
        origin, unit = self.design.origin[:, None, None], self.design.unit[:, None, None]
        return {"knot": line.curve.knots, "height": origin + unit * line.curve.heights}

    def restore(self, line: Line, draws: Arrays) -> Line:
        origin, unit = self.design.origin[:, None, None], self.design.unit[:, None, None]
        return line._replace(curve=Curve(draws["knot"], (draws["height"] - origin) / unit))

    def _knots(self) -> np.ndarray:
        """With one more at each end, where the curve does not bend."""
        count = self.design.variant.knots
        return (np.arange(count + 2) - (count + 1) / 2) * (_SPAN / (count + 1))

    def _basis(self) -> np.ndarray:
        """(knot, bend): half of |theta - bend|, less its regression on a standard normal theta."""
        at, bends = self._knots()[:, None], self._knots()[1:-1]
        tilt = 0.5 - ndtr(bends)
        level = np.exp(-0.5 * bends**2) / np.sqrt(2 * np.pi) - bends * tilt
        return np.abs(at - bends) / 2 - level - tilt * at


class SharedNoise(Part):
    """The prior is uniform over each block's correlation matrices."""

    def starts(self) -> list[Arrays]:
        return [{"sharing": np.full(len(self._pairs()), 0.2)}]

    def log_prior(self, params: Arrays, data: Arrays) -> Array | float:
        xp, linked = params["sharing"].__array_namespace__(), self.design.linked
        sizes = {name: len(block) for block in self.design.variant.blocks for name in block}
        powers = np.array([sizes.get(self.design.columns[column], 0) + 1 for column in linked])
        jacobian = xp.log(xp.cosh(params["sharing"])).sum()
        return powers @ xp.log(self._root(params).diagonal()) + jacobian

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        sd = (data["scatter_map"] @ abs(params["scatter"]))[np.array(self.design.linked)]
        root = sd[:, None] * self._root(params)
        return line._replace(shared=(root[:, None] * root[None]).sum(axis=2))

    def labels(self) -> dict[str, AxisLabels]:
        names = [self.design.columns[column] for column in self.design.linked]
        return {"noise_corr": {"pair": [f"{names[a]}:{names[b]}" for a, b in self._pairs()]}}

    def report(self, line: Line) -> Arrays:
        assert line.shared is not None
        first, second = self._pairs().T
        sd = np.sqrt(line.scatter_variance[[*self.design.linked]])
        return {"noise_corr": line.shared[first, second] / (sd[first] * sd[second])}

    def restore(self, line: Line, draws: Arrays) -> Line:
        sd = np.sqrt(line.scatter_variance[[*self.design.linked]])
        lower = self._places() @ draws["noise_corr"]
        return line._replace(shared=(lower + lower.swapaxes(0, 1)) * sd[:, None] * sd[None])

    def _pairs(self) -> np.ndarray:
        """(pair, 2), as places among the linked columns."""
        design = self.design
        place = {design.columns[column]: index for index, column in enumerate(design.linked)}
        blocks = (sorted(place[name] for name in block) for block in design.variant.blocks)
        return np.array([pair for block in blocks for pair in combinations(block, 2)])

    def _places(self) -> np.ndarray:
        """(linked, linked, pair): each pair's place below the diagonal."""
        (first, second), size = self._pairs().T, len(self.design.linked)
        places = np.zeros((size, size, len(first)))
        places[second, first, np.arange(len(first))] = 1.0
        return places

    def _root(self, params: Arrays) -> Array:
        """The Cholesky factor of the correlations. For a lone pair they are tanh(sharing)."""
        xp, size = params["sharing"].__array_namespace__(), len(self.design.linked)
        rows = self._places() @ xp.sinh(params["sharing"])
        rows = rows + np.eye(size).reshape((size, size) + (1,) * (rows.ndim - 2))
        return rows / xp.sqrt((rows**2).sum(axis=1, keepdims=True))


class Outliers(Part):
    """Outliers are under half of the rows, or else they could take the place of the line."""

    def starts(self) -> list[Arrays]:
        zeros = np.zeros(len(self.design.columns))
        usual = {"outlier_centre": zeros, "outlier_log_width": zeros}
        return [usual | {"outlier_logit": np.array(logit)} for logit in (-1.5, -4.0)]

    def log_prior(self, params: Arrays, data: Arrays) -> Array | float:
        logit = params["outlier_logit"]
        share = log_sigmoid(logit) + 3 * log_sigmoid(-logit)  # twice the share is Beta(1, 3)
        width = normal(params["outlier_log_width"], 0.5, 1)
        return share + width + normal(params["outlier_centre"], 0, 0.5)

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        xp = line.loading.__array_namespace__()
        mean, sd = (along_first_axis(data[n], line.loading) for n in ("prior_mean", "prior_sd"))
        width = sd * (_NARROWEST + xp.exp(params["outlier_log_width"]))
        centre = mean + params["outlier_centre"] * width
        share = 0.5 * xp.exp(log_sigmoid(params["outlier_logit"]))
        return line._replace(background=Background(share, centre, width))

    def labels(self) -> dict[str, AxisLabels]:
        by_column = {"column": self.design.columns}
        return {"outlier_share": {}, "outlier_centre": by_column, "outlier_scale": by_column}

    def report(self, line: Line) -> Arrays:
        assert line.background is not None
        (share, centre, width), unit = line.background, self.design.unit[:, None]
        values = share, self.design.origin[:, None] + unit * centre, unit * width
        return dict(zip(self.labels(), values, strict=True))

    def restore(self, line: Line, draws: Arrays) -> Line:
        (share, centre, width), unit = (draws[n] for n in self.labels()), self.design.unit[:, None]
        centre = (centre - self.design.origin[:, None]) / unit
        return line._replace(background=Background(share, centre, width / unit))


class BinaryColumns(Part):
    """Their loadings are bounded, so that the noise behind each answer keeps to the floor."""

    def starts(self) -> list[Arrays]:
        return [{}]

    def data(self, counts: np.ndarray) -> Arrays:
        floored = LOGISTIC_SD * np.sqrt(1 / max(self.design.floor, 1e-9) - 1)
        return {"steepest": np.array(min(_STEEPEST, floored))}

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        xp, most = line.loading.__array_namespace__(), data["steepest"]
        binary = along_first_axis(np.array(self.design.kinds) == "binary", line.loading)
        return line._replace(
            loading=xp.where(binary, most * xp.tanh(line.loading / most), line.loading)
        )


class AmountColumns(Part):
    """Each has some noise, so that the odds of a zero change no faster than a yes/no column's."""

    def starts(self) -> list[Arrays]:
        return [{}]

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        amount = along_first_axis(np.array(self.design.kinds) == "amount", line.loading)
        least = amount * LOGISTIC_VARIANCE * (line.loading / _STEEPEST) ** 2
        return line._replace(scatter_variance=line.scatter_variance + least)


class CountColumns(Part):
    """The root of each dispersion has a gamma prior. It keeps clear of 0, where the posterior of
    plain Poisson counts would otherwise pile up against an edge."""

    def starts(self) -> list[Arrays]:
        return [{"overdispersion": np.full(self.design.kinds.count("count"), 0.5)}]

    def data(self, counts: np.ndarray) -> Arrays:
        return {"dispersion_knee": np.array(_KNEE_OF_ONE * counts.sum() ** -0.25)}

    def log_prior(self, params: Arrays, data: Arrays) -> Array | float:
        free, root = params["overdispersion"], self._root(params, data)
        slope = log_sigmoid(free / data["dispersion_knee"])
        return (2 * free.__array_namespace__().log(root) - 2 * root + slope).sum()

    def apply(self, line: Line, params: Arrays, data: Arrays) -> Line:
        loading = line.loading[np.flatnonzero(np.array(self.design.kinds) == "count")]
        least = _LEAST_DISPERSION + loading**2 * data["floor"] / (1 - data["floor"])
        return line._replace(dispersion=least + self._root(params, data) ** 2)

    def labels(self) -> dict[str, AxisLabels]:
        kinds = zip(self.design.columns, self.design.kinds, strict=True)
        return {"dispersion": {"count": [name for name, kind in kinds if kind == "count"]}}

    def report(self, line: Line) -> Arrays:
        assert line.dispersion is not None
        return {"dispersion": line.dispersion}

    def restore(self, line: Line, draws: Arrays) -> Line:
        return line._replace(dispersion=draws["dispersion"])

    def _root(self, params: Arrays, data: Arrays) -> Array:
        return _positive(params["overdispersion"], data["dispersion_knee"])
