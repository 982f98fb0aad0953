"""What every sampler is given and gives back, and the one judge of their draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from jaxbayes.engine.modes import Landscape, Report, Search
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.progress import Progress
from jaxbayes.engine.target import Target


@dataclass(frozen=True, eq=False)
class Draws:
    sampler: str
    positions: np.ndarray  # (chain, draw, position)
    stats: dict[str, np.ndarray]  # each (chain, draw), under ArviZ's names; "lp" at the least
    notes: tuple[str, ...] = ()
    interrupted: bool = False  # by Ctrl-C, so that there may be fewer than were asked for


@dataclass(frozen=True)
class Declined:
    reason: str
    tried: bool = False  # whether it seemed to suit, in which case the user is told the reason


class ImproperError(Exception):
    """The posterior has no finite mass, so no sampler should be tried."""


@dataclass(eq=False)
class Problem:
    """A target, and what is wanted of it. The search for its modes runs when first needed."""

    target: Target
    starts: np.ndarray
    report: Report
    chains: int
    draws: int
    rng: np.random.Generator
    progress: Progress
    known: Landscape | None = None
    _judged: list[Posterior] = field(default_factory=list, init=False)

    @cached_property
    def search(self) -> Search:
        return Search(self.target, self.starts, self.report, self.rng)

    @property
    def landscape(self) -> Landscape:
        self.known = self.known or self.search.landscape()
        if self.known.unbounded:
            raise ImproperError
        return self.known

    def judge(self, draws: Draws) -> Posterior:
        if not (self._judged and self._judged[0].positions is draws.positions):
            self._judged[:] = [judged(draws, self.report)]
        faults = self.known.faults if self.known else ()
        fields = {"sampler": draws.sampler, "notes": draws.notes, "interrupted": draws.interrupted}
        return replace(self._judged[0], **fields, faults=faults)  # type: ignore[arg-type]


class Sampler(Protocol):
    def prepare(self, problem: Problem) -> None:
        """Start compiling what `run` will probably need, while the modes are being found."""

    def run(self, problem: Problem) -> Draws | Declined: ...


def judged(draws: Draws, report: Report) -> Posterior:
    stats = {"diverging": np.zeros(draws.positions.shape[:2], bool)} | draws.stats
    found = Posterior.measured(report(draws.positions), stats, positions=draws.positions)
    return replace(found, sampler=draws.sampler, notes=draws.notes, interrupted=draws.interrupted)


def is_sound(posterior: Posterior) -> bool:
    """Whether another sampler could do no better, however short the run that was asked for."""
    found, shape = posterior.diagnostics, posterior.stats["lp"].shape
    return posterior.interrupted or not (found.divergences or found.mixes_slowly(*shape))


def first_sound(problem: Problem, samplers: Sequence[Sampler]) -> Draws | Declined:
    """Try each in turn. If none is sound, the draws that came closest."""
    for sampler in samplers:
        sampler.prepare(problem)
    notes, unsound = list[str](), list[tuple[tuple[bool, float], Draws]]()
    for sampler in samplers:
        found = sampler.run(problem)
        if isinstance(found, Declined):
            notes += [found.reason] * found.tried
        elif is_sound(posterior := problem.judge(found)):
            return replace(found, notes=(*notes, *found.notes))
        else:
            measures = posterior.diagnostics
            unsound.append(((not measures.divergences, -measures.max_rhat), found))
    if not unsound:
        return found
    closest = max(unsound, key=lambda pair: pair[0])[1]
    return replace(closest, notes=(*notes, *closest.notes))
