"""Sampling a model with effects: tune a form, sample it, check the quadrature, or fall back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.checks import listed
from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.climbing import Mode, climb, settle
from jaxbayes.engine.geometry import Whitening
from jaxbayes.engine.hierarchy.conditionals import Conditionals
from jaxbayes.engine.hierarchy.factors import Hierarchy
from jaxbayes.engine.hierarchy.fitted import Fitted
from jaxbayes.engine.hierarchy.forms import WIDEST_INTEGRATED, Form
from jaxbayes.engine.hierarchy.quadrature import Rule
from jaxbayes.engine.model import Model
from jaxbayes.engine.modes import Landscape, NotFiniteError, Region
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.samplers import SAMPLERS
from jaxbayes.engine.samplers.base import (
    Declined,
    Draws,
    ImproperError,
    Problem,
    Sampler,
    first_sound,
    is_sound,
)
from jaxbayes.engine.samplers.surrogate import suits_surrogate
from jaxbayes.engine.target import Target
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike

# From a checkpoint, a model, its samplers and the model that reports their positions.
Run = Callable[[PathLike | None, Model, Sequence[Sampler], Model], Posterior]

_SHARE_OF_MONTE_CARLO = 0.5  # which the quadrature's error may reach
_AIM, _AIM_FOR_SURROGATE = 0.4, 0.1  # of that, when the rule is chosen
_SLOPE_ERROR = 0.03  # in log density for each posterior sd
_ROUNDING = 1e-4  # of the error aimed for
_NEGLIGIBLE = 8.0  # in log density, below that of a typical draw
_CHECKED_DRAWS, _CHECKED_TALL_DRAWS = 96, 8
_PROBES = 8
_MANY_NODES, _FEW_GROUPS = 125, 500
_MAPPED_AT_ONCE = 64


class NotIntegrableError(Exception):
    """Its message completes "The effects were sampled with the rest, as ..."."""


@dataclass(frozen=True)
class WithEffects:
    """A sampler for a form. The positions that it gives hold the sampled effects themselves."""

    form: Form
    fitted: Model
    samplers: Sequence[Sampler]

    def prepare(self, problem: Problem) -> None:
        """Nothing, since the tuning comes first."""

    def run(self, problem: Problem) -> Draws | Declined:
        problem.progress.stage("Finding the effects", None)
        tuner = _Tuner(self.form, problem)
        tuner.tune(self.samplers)
        while True:
            inner = tuner.posed(self.fitted)
            draws = first_sound(inner, self.samplers)
            problem.known = inner.known
            if isinstance(draws, Declined):
                return draws
            if not self.form.packing or draws.interrupted:
                return tuner.plain(draws)
            problem.progress.stage("Checking the quadrature", None)
            if (error := tuner.error_of(draws)) < tuner.tolerance:
                break
            tuner.refine()
        if not is_sound(inner.judge(draws)) and self.form.sampled and inner.target.size < 500:
            raise NotIntegrableError("the chains did not mix with some of them integrated out")
        return tuner.plain(replace(draws, notes=(tuner.note(error), *draws.notes)))


def sample_effects(
    model: Model, sampler: str, memory: float, checkpoint: PathLike | None, run: Run
) -> Posterior:
    """Integrate the largest factor out if that can be done exactly enough, or else sample it."""
    hierarchy, notes = Hierarchy.of(model, memory), tuple[str, ...]()

    def attempt(form: Form, path: PathLike | None) -> Posterior:
        fitted = Fitted.of(form, notes)
        return run(path, form.model(), [WithEffects(form, fitted, SAMPLERS[sampler])], fitted)

    if sampler == "nuts":
        return attempt(Form(hierarchy), checkpoint)
    try:
        if (width := hierarchy.largest.width) > WIDEST_INTEGRATED:
            raise NotIntegrableError(f"each group has {width}, too many to integrate out")
        try:
            return attempt(Form.integrated(hierarchy), checkpoint)
        except (TypeError, NotImplementedError) as error:  # any other cause is met again below
            raise NotIntegrableError("JAX cannot differentiate the density twice") from error
    except NotIntegrableError as reason:
        notes = (f"The effects were sampled with the other parameters, as {reason}.",)
    posterior = attempt(Form(hierarchy), checkpoint and f"{checkpoint}.whole")
    if checkpoint and not posterior.interrupted:
        Path(checkpoint).expanduser().unlink(missing_ok=True)
    return posterior


@dataclass
class _Tuner:
    """Sets the data of a form: the rule, where Newton's method starts, and the whitening."""

    form: Form
    problem: Problem
    rule: Rule | None = field(init=False)
    data: Tree = field(init=False)
    near: Whitening = field(init=False)  # at the mode, or at that of a sample of the rows
    changes: int = 0

    def __post_init__(self) -> None:
        self.data, self.rule = self.problem.target.data, None
        self.near = Whitening.unit(self.problem.starts[0], self.problem.target.dense)
        if self.form.packing:
            self.rule = self.form.first_rule

    @property
    def tolerance(self) -> float:
        return _SHARE_OF_MONTE_CARLO / math.sqrt(self.problem.chains * self.problem.draws)

    def tune(self, samplers: Sequence[Sampler]) -> None:
        self._climb()
        for sampler in samplers:
            sampler.prepare(self.problem)
        for _ in range(2 if self.form.sampled else 0):
            self._whiten()
            self._climb()
        if not self.form.packing:
            return
        fewest = Rule(self.form.first_rule.width, 2, normal=True)
        for _ in range(3):
            mode = settle(self._target(rough=True), self.near)
            self.near = mode.whitening
            self._refuse_improper(mode)
            conditionals = Conditionals(self.form, self._to_plain(self.near.centre[None]))
            self.data = self.data | {"starts": conditionals.peaks(self.data["starts"])}
            before, self.rule = self.rule, self._fewest_nodes(fewest, rough=True)
            if before is None or self.rule.points <= 2 * before.points:
                break
        if (
            self.rule
            and self.rule.count > _MANY_NODES
            and self.form.hierarchy.largest.count < _FEW_GROUPS
        ):
            raise NotIntegrableError(
                f"with so few groups that is quicker than {self.rule.count} nodes"
            )
        if conditionals.have_rival_peaks():
            raise NotIntegrableError("the effect of some groups has more than one peak")
        if self.rule and self.problem.target.pilot:
            self.rule = self._fewest_nodes(self.rule, rough=False)

    def posed(self, fitted: Model) -> Problem:
        starts = np.vstack([self.near.centre, self.problem.starts[1:]])
        problem = replace(self.problem, target=self._target(), starts=starts, known=None)
        problem.report = lambda positions: fitted.report(self._to_plain(positions))
        return problem

    def plain(self, draws: Draws) -> Draws:
        return replace(draws, positions=self._to_plain(draws.positions))

    def error_of(self, draws: Draws) -> float:
        """The sd over draws of the change in log density that more nodes make."""
        assert self.rule is not None
        positions, tall = np.concatenate(draws.positions), self.problem.target.pilot is not None
        count = _CHECKED_TALL_DRAWS if tall else _CHECKED_DRAWS
        chosen = self.problem.rng.choice(len(positions), count)
        if not tall:  # the error is largest at the edges, where a random draw seldom is
            own = positions[:, : min(16, self.form.hierarchy.model.layout.size)]
            chosen = np.hstack([chosen, own.argmin(axis=0), own.argmax(axis=0)])
        finer = self._target(self.rule.finer(2 if self.rule.points < 5 else 1))
        changes = np.hstack([*finer.values(positions[chosen])]) - draws.stats["lp"].ravel()[chosen]
        edges = np.abs(changes - np.median(changes)).max() / 20
        return float(np.nan_to_num(max(changes[:count].std(ddof=1), edges), nan=np.inf))

    def refine(self) -> None:
        assert self.rule is not None
        for rungs in (2, 1):
            if (rule := self.rule.finer(rungs)) and rule.finer():
                self.rule = rule
                return
        raise self._inexact(self.rule)

    def note(self, error: float) -> str:
        assert self.rule is not None
        factor, left_out = self.form.hierarchy.largest, int((self.form.places >= 0).sum())
        verb = "was" if len(factor.effects) == 1 else "were"
        return (
            f"{listed(factor.effects)} {verb} integrated out for {factor.count - left_out:,} "
            f"groups, with {self.rule.count} nodes each"
            + f", and sampled for the {left_out} largest"
            * bool(left_out)
            + f". More nodes would move a mean by at most {error:.1g} posterior sds. "
            "Use effects() for each group's estimate."
        )

    def _target(self, rule: Rule | None = None, *, rough: bool = False, **data: Tree) -> Target:
        target, rule = self.problem.target, rule or self.rule
        target = target.pilot if rough and target.pilot else target
        data = self.data | data | ({"rule": rule.arrays()} if rule else {})
        self.changes += 1
        return replace(target, data=data, checkpoint=target.checkpoint.part(self.changes))

    def _climb(self) -> None:
        (top,), (value,) = climb(self._target(rough=True), self.near, np.zeros((1, self.near.size)))
        if not np.isfinite(value):
            if cause := self.form.hierarchy.blame():
                raise InputError(f"The log density is not finite at init: {cause}")
            if self.form.packing:
                raise NotIntegrableError("their integrals were not finite at init")
            raise NotFiniteError
        self.near = self.near.at(top)

    def _refuse_improper(self, mode: Mode) -> None:
        """The usual search does not look far out when the density has loops, as quadrature has."""
        if self.form.hierarchy.of_row.traced.cost.open_ended:
            return
        search = replace(self.problem.search, target=self._target(rough=True))
        if (names := search.unbounded(mode)) and self.problem.target.pilot:
            search = replace(search, target=self._target())
            names = search.unbounded(replace(mode, value=search.target(self.near.centre)[0]))
        if names:
            self.problem.known = Landscape([Region(self.near)], unbounded=names)
            raise ImproperError

    def _whiten(self) -> None:
        """Stand a normal in for each sampled group's rows, from differences of the gradient."""
        layout, tuned = self.problem.target.density.layout, self.data["sampled"]
        size, plain = self.form.hierarchy.model.layout.size, self._to_plain(self.near.centre)
        steps = np.hstack([0.1 * part["precision"].T.ravel() ** -0.5 for part in self._parts()])
        signs = self.problem.rng.choice([-1.0, 1.0], (_PROBES, len(steps)))
        shifts = np.pad(signs * steps, ((1, 0), (size, 0)))
        slopes = self._target(whitened=np.zeros(1))(plain + shifts)[1][:, size:]
        precision = ((slopes[0] - slopes[1:]) * signs).mean(axis=0) / steps
        precision = np.maximum(np.abs(precision), 1e-8 / steps**2)
        found = {"centre": plain[size:], "slope": slopes[0], "precision": precision}
        found = {key: layout.unpack(np.pad(values, (size, 0)))[0] for key, values in found.items()}
        new = {name: tuned[name] | {key: found[key][name].T for key in found} for name in tuned}
        self.data = self.data | {"sampled": new}
        self.near = self.near.at(np.pad(plain[:size], (0, len(steps))))

    def _parts(self) -> list[Tree]:
        return [self.data["sampled"][name] for name in self.form.sampled]

    def _fewest_nodes(self, rule: Rule, *, rough: bool) -> Rule:
        """From `rule` on, by how the density about the mode changes with more."""
        target, tall = self.problem.target, suits_surrogate(self.problem.target)
        aim = self.tolerance * (_AIM_FOR_SURROGATE if tall else _AIM)
        # The surrogate takes a gradient on trust. A poor one would only slow other samplers.
        aim_for_slopes = aim if tall else _SLOPE_ERROR
        z = np.random.default_rng(0).standard_normal((3, self.near.size)).clip(-2, 2)
        z = np.vstack([0 * z[:1], z, -z, 2 * z, -2 * z])[: 7 if tall else None]
        slack = math.sqrt(target.rows / target.pilot.rows) if target.pilot and rough else 1.0
        if target.pilot and not rough:
            z = z[:1]

        def error_between(coarse: Tree, fine: Tree) -> float:
            """As a multiple of what is aimed for, where the posterior has any mass."""
            inside = fine[0] >= fine[0][0] - _NEGLIGIBLE - self.near.size
            slopes = np.abs(self.near.pull_back(fine[1] - coarse[1])[inside]).max()
            values = (fine[0] - coarse[0])[:7][inside[:7]].std()
            return float(np.nan_to_num(max(values / aim, slopes / aim_for_slopes), nan=np.inf))

        def measured(rule: Rule) -> Tree:
            return self._target(rule, rough=rough)(self.near.position(z))

        found, last = measured(rule), rule
        while finer := rule.finer():
            # A sample's weights magnify errors of either sign, which over all rows would cancel.
            error = error_between(found, found := measured(finer)) / slack
            if error < (_ROUNDING if rule.normal else 1 if finer.finer() else 3):
                return rule
            last, rule = rule, finer
        raise self._inexact(last)

    def _inexact(self, rule: Rule) -> NotIntegrableError:
        return NotIntegrableError(f"quadrature with {rule.count} nodes did not agree with more")

    def _to_plain(self, positions: np.ndarray) -> np.ndarray:
        if not self.form.sampled:
            return positions
        target, size = self.problem.target, self.form.hierarchy.model.layout.size
        flat, shape = positions.reshape(-1, target.size), (_MAPPED_AT_ONCE, target.size)
        data = {name: self.data[name] for name in ("own", "whitened", "sampled")}

        def plain(position: jax.Array, data: Tree) -> jax.Array:
            values = self.form.values(target.density.layout.unpack(position)[0], data)[0]
            parts = (values[name].T.ravel() for name in self.form.sampled)
            return jnp.hstack([position[:size], *parts])

        mapping = jax.vmap(plain, (0, None))
        program = target.program("effects", mapping, np.zeros(shape), data, effort="light").result()
        parts = (flat[k : k + _MAPPED_AT_ONCE] for k in range(0, len(flat), _MAPPED_AT_ONCE))
        found = np.concatenate([program(np.resize(part, shape), data) for part in parts])
        return found[: len(flat)].reshape(positions.shape)
