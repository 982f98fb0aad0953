"""Where the posterior's mass lies: its modes, a normal for each, and places to start the chains."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jaxbayes.checks import listed
from jaxbayes.engine.climbing import Mode, climb, refine, settle
from jaxbayes.engine.geometry import (
    NEGLIGIBLE_MASS,
    Surface,
    Whitening,
    farthest_mass,
    fit_to_curvature,
    is_light_tailed,
    is_rounding_error,
    log_ratios,
    towards_mean,
)
from jaxbayes.engine.target import ALWAYS_DENSE, Target

Report = Callable[[np.ndarray], dict[str, np.ndarray]]

TALL_ROWS = 1000
HOPELESS = 50.0  # no width makes up for this much less log density
_MOST_MODES, _MOST_ROUNDS = 64, 8
_FEW_PARAMETERS = 20
_MOST_IN_VAIN = 6  # climbs that are followed up in a round, only to end at no mass
_AFFORDABLE_WORK = 1_000_000  # in a gradient, below which a wider look costs next to nothing
# Limits on the misfit of a region's normal.
_CLEARLY_NORMAL, _NEARLY_NORMAL, _ROUGHLY_NORMAL, _MISLEADING = 0.1, 0.45, 3.0, 5.0


class NotFiniteError(Exception):
    """The density or its gradient is not finite at the first start."""


@dataclass(frozen=True)
class Region:
    """A part of the posterior, and a normal like it."""

    whitening: Whitening
    misfit: float = np.inf  # the sd of the log ratio of the posterior to the normal
    log_mass: float = 0.0

    @classmethod
    def of(cls, density: Surface, whitening: Whitening) -> "Region":
        ratios = log_ratios(density, whitening)
        inside = np.isfinite(ratios)  # a normal may overhang an edge of the support by a little
        misfit = float(np.std(ratios[inside])) if inside.mean() > 0.8 else np.inf
        return cls(whitening, misfit, float(np.logaddexp.reduce(ratios) - np.log(len(ratios))))

    @property
    def clearly_normal(self) -> bool:
        return self.misfit < _CLEARLY_NORMAL

    @property
    def nearly_normal(self) -> bool:
        return self.misfit < _NEARLY_NORMAL

    @property
    def roughly_normal(self) -> bool:
        return self.misfit < _ROUGHLY_NORMAL

    def recentred(self, density: Surface) -> "Region":
        """The normal about the mean, if it fits better."""
        moved = Region.of(density, towards_mean(density, self.whitening))
        return moved if moved.misfit < self.misfit else self


@dataclass(frozen=True)
class Landscape:
    regions: list[Region]  # the heaviest first
    dispersed: np.ndarray | None = None  # far starts for some chains, as z of the first region
    funnel: bool = False  # whether a climb ended in a neck, far from the mass
    unbounded: tuple[str, ...] = ()  # parameters along which the density never falls
    incomplete: bool = False  # whether the search was still finding modes when it stopped

    @property
    def faults(self) -> tuple[str, ...]:
        if self.unbounded:
            return (
                f"The posterior is unbounded in {listed(self.unbounded)}: the density does not "
                "fall as that grows, as when the data separate completely or say nothing of it. "
                "It needs a proper prior.",
            )
        unfinished = (
            f"The search stopped at {len(self.regions)} modes and was still finding more, so mass "
            "is missed. If they are relabellings, order the parameters; if not, narrow the priors."
        )
        return (unfinished,) * self.incomplete

    def starts(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        """As z. Every second chain starts far out, so that R-hat can see mass that is missed."""
        z = rng.standard_normal((chains, self.regions[0].whitening.size))
        if self.dispersed is not None:
            z[1:4:2] = self.dispersed[: len(z[1:4:2])]
        return z


@dataclass(frozen=True)
class Search:
    target: Target
    starts: np.ndarray
    report: Report
    rng: np.random.Generator
    path: list[np.ndarray] = field(default_factory=list)  # up from the first start

    @cached_property
    def rough_modes(self) -> list[Mode]:
        """Those that may matter, as found on a sample of the rows. None if there is no sample."""
        if (pilot := self.target.pilot) is None:
            return []
        margin = HOPELESS + 5 * self.target.rows / pilot.rows**0.5
        try:
            modes, _ = replace(self, target=pilot, path=[]).modes(margin)
        except NotFiniteError:
            return []
        top = max(float(mode.value) for mode in modes)
        if len(modes := [mode for mode in modes if mode.value > top - margin]) == 1:
            return modes
        values, gradients = self.target(np.array([mode.whitening.centre for mode in modes]))
        slopes = [m.whitening.pull_back(g[None]) for m, g in zip(modes, gradients, strict=True)]
        # A normal would rise by half the square of its slope. This allows for three times that.
        highest = values + 1.5 * np.square(slopes).sum(axis=(1, 2))
        return [modes[k] for k in np.argsort(-values) if highest[k] > values.max() - HOPELESS]

    def landscape(self) -> Landscape:
        target, modes, incomplete = self.target, self._from_rough_modes(), False
        if not modes:
            modes, incomplete = self.modes(HOPELESS)
        modes.sort(key=lambda mode: (bool(mode.reached), mode.log_mass), reverse=True)
        best, heaviest = modes[0], Region.of(target, modes[0].whitening)
        if (self.path or not heaviest.clearly_normal) and (names := self._unbounded(best)):
            return Landscape([heaviest], unbounded=names)
        funnel = any(not (mode.reached or -np.inf < mode.value < best.value) for mode in modes)
        if self.path and not (best.reached and heaviest.misfit < _MISLEADING):
            if waypoint := self._better_than(best):
                return Landscape([Region(waypoint)], funnel=True)
            funnel = True
        regions = [heaviest, *(Region.of(target, mode.whitening) for mode in _heavy(modes)[1:])]
        dispersed = None
        if target.work < _AFFORDABLE_WORK and not target.density.cost(0).open_ended:
            dispersed = farthest_mass(target, best.whitening, best.value)
            if len(self.starts) == 1 or not is_light_tailed(target, best.whitening, best.value):
                regions += self._hidden_parts(regions, dispersed)
        return Landscape(regions, dispersed, funnel, incomplete=incomplete)

    def modes(self, hopeless: float) -> tuple[list[Mode], bool]:
        """All that the climbs reach, and whether the last round of them still found mass."""
        target, first = self.target, self.starts[0]
        unit = Whitening.unit(first, target.dense)
        self.path.append(first[None])
        (top,), (value,) = climb(target, unit, np.zeros((1, first.size)), self.path)
        if not np.isfinite(value):
            raise NotFiniteError
        modes = [self._settled(unit.at(top))]
        tall, own = target.rows >= TALL_ROWS, len(self.starts) > 1
        # From the neck of a large funnel, other starts would only take long to end there too.
        in_a_neck = not (modes[0].reached or own) and target.size > _FEW_PARAMETERS
        if in_a_neck or self._unbounded(modes[0]):
            return modes, False
        guide = modes[0].whitening if modes[0].reached else unit
        starts = [self.starts[1:]] if own else [scattered(first, self.rng), 2 * first[None] - top]
        if (
            pairs := (0 if tall else 4)
            if own
            else (3 if tall or target.size > ALWAYS_DENSE else 16)
        ):
            starts.append(around(guide, pairs, self._farthest, self.rng))
        for _ in range(_MOST_ROUNDS):
            points = np.vstack(starts)
            if target.density.cost(0).open_ended and not own:
                points = points[np.abs(points - first).max(axis=1) <= 2 * np.abs(first).max() + 2]
            known = len(modes)
            tops, values = climb(target, guide, guide.whiten(points), known=guide is not unit)
            self._follow_up(tops, values, guide, modes, hopeless)
            new = [mode for mode in _heavy(modes) if not any(mode is m for m in modes[:known])]
            if not new or len(modes) > _MOST_MODES:
                break
            if len(_heavy(modes)) == 1 and (own or tall):  # only a better mode, and no rival
                return modes, False
            pairs = max(4, 16 // len(new))
            starts = [around(mode.whitening, pairs, self._farthest / 5, self.rng) for mode in new]
            guide = new[0].whitening
        return modes, bool(new)

    @property
    def _farthest(self) -> float:
        """In sds. A solver inside the model may take for ever at a wild point."""
        return 20.0 if self.target.density.cost(0).open_ended else 1000.0

    def _follow_up(
        self,
        tops: np.ndarray,
        values: np.ndarray,
        guide: Whitening,
        modes: list[Mode],
        hopeless: float,
    ) -> None:
        """Add to `modes` those above the tops that are neither known nor far too low."""
        order, in_vain = np.argsort(-values), 0
        tops, values, checked = tops[order], values[order], 0
        while in_vain < _MOST_IN_VAIN:
            floor = max(float(mode.value) for mode in modes) - hopeless - tops.shape[1]
            for mode in modes[checked:]:
                left = (values > floor) & ~are_at(tops, mode.whitening, self.report, values > floor)
                tops, values = tops[left], values[left]
            if not len(tops):
                return
            checked, mode = len(modes), self._settled(guide.at(tops[0]))
            tops, values = tops[1:], values[1:]
            if not self._is_known(mode, modes):
                modes.append(mode)
            in_vain += 0 if any(mode is m for m in _heavy(modes)) else 1 if mode.reached else 3

    def _settled(self, start: Whitening) -> Mode:
        if not is_rounding_error(self.target, start.centre):
            mode = settle(self.target, start)
            if mode.reached or not is_rounding_error(self.target, mode.whitening.centre):
                return mode
        return Mode(start, np.array(-np.inf), np.array(False))

    def _is_known(self, mode: Mode, modes: list[Mode]) -> bool:
        centre = mode.whitening.centre[None]
        # Mirror images have one height, so only those need the report.
        return any(
            are_at(centre, m.whitening, self.report, abs(m.value - mode.value)[None] < 1)[0]
            for m in modes
        )

    def _from_rough_modes(self) -> list[Mode]:
        """No modes if the sample misjudged the curvature: rows that it lacks may hide others."""
        modes: list[Mode] = []
        for guess in self.rough_modes:
            mode = refine(self.target, guess.whitening)
            alike = mode.reached and mode.whitening.is_like(guess.whitening)
            if not (np.isfinite(mode.value) and (self.target.streamed or alike)):
                return []
            if not self._is_known(mode, modes):
                modes.append(mode)
        return modes

    def _better_than(self, mode: Mode) -> Whitening | None:
        """The mode may lie far from the mass. Points on the way up to it often do not."""
        steps = [step for step in (0, 1, 2, 4, 8, 16) if step < max(1, len(self.path) - 1)]
        points = np.vstack([self.path[step] for step in steps])
        small = self.target.size <= ALWAYS_DENSE
        normals = fit_to_curvature(self.target, Whitening.unit(points, dense=small))
        normals = normals if small else Whitening.diagonal(points, normals.scale, self.target.dense)
        candidates = [mode.whitening, *(normals[k] for k in range(len(points)))]
        narrowed = [Whitening(w.centre, w.scale * by) for w in candidates for by in (1, 0.5, 0.2)]
        masses = np.array([log_ratios(self.target, whitening).mean() for whitening in narrowed])
        masses[is_rounding_error(self.target, np.array([w.centre for w in narrowed]))] = -np.inf
        index = int(np.argmax(np.nan_to_num(masses, nan=-np.inf)))
        return narrowed[index] if index >= 3 else None

    def _hidden_parts(self, regions: list[Region], dispersed: np.ndarray) -> list[Region]:
        """Parts with no peak of their own: a slab under a spike, or a spike on a slab.

        At a point in one, the curvature and a Newton step give a normal that fits it.
        """
        main, target = regions[0].whitening, self.target
        if target.size > ALWAYS_DENSE:
            return []
        points = np.vstack([main.centre, main.position(dispersed), *self.path[:1], *self.path[1:2]])
        scales = np.array([main.scale / 1000, *[main.scale] * (len(points) - 1)])
        normals = fit_to_curvature(target, Whitening(points, scales))
        slopes = normals.whitened(target)(np.zeros((1, target.size)))[1]
        normals, found = normals.at(normals.position(slopes)[:, 0]), list[Region]()
        for normal in (normals[k] for k in range(len(points))):
            if all(known.whitening.distance_to(normal) > 1 for known in regions + found):
                region = Region.of(target, normal)
                if region.misfit < 1 and region.log_mass > regions[0].log_mass - NEGLIGIBLE_MASS:
                    found.append(region)
        return found

    def _unbounded(self, mode: Mode) -> tuple[str, ...]:
        """A solver inside the model may take for ever at a wild point."""
        return () if self.target.density.cost(0).open_ended else self.unbounded(mode)

    def unbounded(self, mode: Mode) -> tuple[str, ...]:
        """The parameters in a direction along which the density stays up, however far out."""
        target, top, scale = self.target, mode.whitening.centre, mode.whitening.scale
        if not np.isfinite(scale + mode.value).all():
            return ()
        widths = mode.whitening.widths
        lengths = np.maximum(np.maximum(1, np.abs(top)), widths)
        widest = np.argsort(-widths)[:16]
        rays = [np.eye(1, top.size, k)[0] * lengths[k] for k in widest]
        for way in (top - self.starts[0], top):
            for ray in (way, way * (np.abs(way) > 0.1 * np.abs(way).max())) if way.any() else ():
                rays.append(ray / min(1, np.abs(ray / lengths).max()))
        if target.dense:
            axes, sizes, _ = np.linalg.svd(scale / widths[:, None])
            if sizes[-1] < 1e-8 * sizes[0]:  # a ridge whose width is only rounding error
                ridge = axes[:, 0] * widths
                rays.append(1e3 * ridge / np.abs(ridge / np.maximum(1, np.abs(top))).max())
        both = np.array([sign * ray for ray in rays for sign in (1, -1)])
        for far in (10, 1e3, 1e6):
            # Beside the ray, since the very middle of a funnel's neck rises for ever too.
            beside = 1e-9 * np.minimum(widths, 1) * np.cos(np.arange(top.size))
            both = both[target(top + far * both + beside)[0] > mode.value - 2]
            if not len(both):
                return ()
        moved = np.abs(both / np.maximum(1, np.abs(top)))
        involved = min(moved > 0.1 * moved.max(axis=1, keepdims=True), key=np.sum)
        names = [p.name for p in target.density.layout.parameters for _ in range(p.size)]
        return tuple(dict.fromkeys(np.array(names)[involved].tolist()))


def scattered(start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Further starts: opposite pairs, near and far."""
    shifts = rng.uniform(1, 2, (3, start.size)) * rng.choice([-1, 1], (3, start.size))
    shifts *= np.array([[1.0], [3.0], [9.0]]) * np.maximum(1, np.abs(start))
    return start + np.vstack([shifts, -shifts])


def around(
    whitening: Whitening, pairs: int, farthest: float, rng: np.random.Generator
) -> np.ndarray:
    """Opposite pairs of starts, from 4 sds out to `farthest`, in each coordinate."""
    z = rng.standard_normal((pairs, whitening.size))
    z *= np.geomspace(farthest, 4, pairs)[:, None] / np.sqrt((z**2).mean(axis=1, keepdims=True))
    return whitening.position(np.vstack([z, -z]))


def are_at(
    positions: np.ndarray, whitening: Whitening, report: Report, may_mirror: np.ndarray
) -> np.ndarray:
    """Whether each is at the centre, or is a mirror image of it that would be reported the same."""
    near = np.abs(whitening.whiten(positions)).max(axis=1, initial=0) < 1
    if (unsure := may_mirror & ~near).any():
        z = np.random.default_rng(0).standard_normal((32, whitening.size))
        points = np.vstack([whitening.centre, whitening.position(z), positions[unsure]])
        values = np.hstack([v.reshape(len(points), -1) for v in report(points[None]).values()])
        gaps = np.abs(values - values[0])[1:, np.isfinite(values[: 1 + len(z)]).all(axis=0)]
        near[unsure] = (gaps[len(z) :] <= np.median(gaps[: len(z)], axis=0)).all(axis=1)
    return near


def _heavy(modes: list[Mode]) -> list[Mode]:
    reached = [mode for mode in modes if mode.reached]
    most = max((mode.log_mass for mode in reached), default=0.0)
    return [mode for mode in reached if mode.log_mass > most - NEGLIGIBLE_MASS]
