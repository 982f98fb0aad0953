"""Finding the effects in a NumPyro model: run it on one row of one group, and check the sum.

A latent site with an axis as long as the range of some array of indices may be an effect. Each
such array is replaced by [0] and each such site by one entry, whereupon the model gives one row's
density and one group's prior. Their sum over all rows and groups must be the whole density.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions, handlers
from numpyro.infer import util

from jaxbayes.checks import listed
from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.effects import Effect
from jaxbayes.engine.frontends.numpyro_call import Inputs, Inspection, Message
from jaxbayes.engine.frontends.numpyro_rows import OneRow, agrees
from jaxbayes.engine.tracing import trace
from jaxbayes.engine.transforms import Params

_FEWEST_GROUPS = 64  # in the largest factor; fewer are sampled whole in less time than the proof
_FEWEST_IN_OTHERS = 10
_MOST_TRIES = 4
_PROVED_AT_ONCE = 2**14  # rows


class UnprovedError(Exception):
    """Its message completes "... because"."""


@dataclass(frozen=True)
class EffectSite:
    """A guess at which sites one array of indices looks into."""

    index: str
    count: int
    codes: np.ndarray = field(repr=False)  # each row's group
    sites: dict[str, int]  # the axis of each that runs over the groups


@dataclass(frozen=True)
class Found:
    parts: dict[str, Any]  # the arguments of a `Model` with effects
    groupings: list[EffectSite]
    rows: int


def find_effects(inspection: Inspection) -> tuple[Found | None, str]:
    """The model with effects, if that is proved to be the same; and a note for the user."""
    rows = max((s.terms[0] for s in inspection.sites.values() if s.observed and s.terms), default=0)
    if rows < _FEWEST_GROUPS or inspection.discrete:
        return None, ""
    note = ""
    for groupings in islice(_guesses(inspection, rows), _MOST_TRIES):
        names = listed([name for each in groupings for name in each.sites])
        try:
            found = _Split(inspection, rows, groupings).proved()
        except UnprovedError as reason:
            note = note or f"{names} could not be taken group by group, because {reason}."
        else:
            by = " and ".join(each.index for each in groupings)
            return found, f"The model has effects for each {by}: {names}."
    wide = [name for name, value in inspection.start.items() if value.size >= _FEWEST_GROUPS]
    if wide and inspection.looks_up and not _indices(inspection):
        note = note or (
            f"{listed(wide)} could not be taken group by group, because no argument of the model "
            "is an array of indices. Pass each column as an argument of its own."
        )
    return None, note


def _guesses(inspection: Inspection, rows: int) -> Iterator[list[EffectSite]]:
    """The likeliest first. Each has its largest grouping first."""
    arrays, constants, by_count = (
        _indices(inspection),
        inspection.call.constants,
        dict[int, Inputs](),
    )
    for name, value in inspection.start.items():
        if value.ndim:
            axis = 0 if value.shape[0] >= value.shape[-1] else value.ndim - 1
            by_count.setdefault(value.shape[axis], {})[name] = axis
    options: list[tuple[str, list[EffectSite]]] = []
    reach = {rows: np.arange(rows)}  # from an array's length to each row's place in it
    for count in sorted(by_count, reverse=True):
        # A model that was first written for R or Stan looks up `u[group - 1]`.
        from_zero = {n: v - 1 if v.max() == count and v.min() else v for n, v in arrays.items()}
        fitting = [
            EffectSite(name, count, values[reach[len(values)]], {})
            for name, values in from_zero.items()
            if len(values) in reach
            and count / 2 <= values.max() < count
            and (count >= _FEWEST_IN_OTHERS or name in constants)
        ]
        fitting.sort(key=lambda each: -np.count_nonzero(np.bincount(each.codes)))
        if count == rows:
            fitting.insert(0, EffectSite("row", rows, np.arange(rows), {}))
        if fitting:
            reach.setdefault(count, fitting[0].codes)
            options += [(name, fitting[:2]) for name in by_count[count]]
    if not options or options[0][1][0].count < _FEWEST_GROUPS:
        return
    largest = [each for each in options if each[1][0].count == options[0][1][0].count]
    for chosen in (options, largest)[: 1 + (len(largest) < len(options))]:
        for picks in islice(product(*(fitting for _, fitting in chosen)), _MOST_TRIES - 1):
            groupings: dict[str, EffectSite] = {}
            for (site, _), pick in zip(chosen, picks, strict=True):
                fresh = EffectSite(pick.index, pick.count, pick.codes, {})
                groupings.setdefault(pick.index, fresh).sites[site] = by_count[pick.count][site]
            yield list(groupings.values())


def _indices(inspection: Inspection) -> dict[str, np.ndarray]:
    """The arguments that are vectors of whole numbers, none negative."""
    given = inspection.call.constants | inspection.call.inputs
    vectors = {n: np.asarray(v) for n, v in given.items() if getattr(v, "ndim", 0) == 1 and len(v)}
    return {n: v.astype(int) for n, v in vectors.items() if v.dtype.kind in "iu" and v.min() >= 0}


class _Split:
    """The model's density in parts, if the guess is right."""

    def __init__(self, inspection: Inspection, rows: int, groupings: list[EffectSite]) -> None:
        self.inspection, self.rows, self.groupings = inspection, rows, groupings
        self.axes = {name: axis for each in groupings for name, axis in each.sites.items()}
        self.lengths, call, arrays = (
            {rows, *(g.count for g in groupings)},
            inspection.call,
            _indices(inspection),
        )
        self.indices, self.parents = (
            {each.index for each in groupings},
            dict[str, list[EffectSite]](),
        )
        for inner, outer in product(groupings, repeat=2):
            links = [name for name, values in arrays.items() if _joins(values, inner, outer)]
            self.indices |= {*links}
            self.parents.setdefault(inner.index, []).extend([outer] * bool(links))
        self.links = {name: arrays[name] for name in self.indices if name in arrays}
        long = {
            name: value
            for name, value in (call.constants | call.inputs).items()
            if name not in self.indices
            and getattr(value, "shape", (0,))[:1] in [(n,) for n in self.lengths]
        }
        if fixed := [name for name in long if name not in call.inputs]:
            raise UnprovedError(f"the model reads {listed(fixed)} with NumPy or pandas")
        self.long = long
        # The first entry stands in wherever the model must be run but that part does not count.
        others = {name: value for name, value in call.inputs.items() if name not in self.indices}
        self.data = others | {name: np.array(value[0]) for name, value in long.items()}
        self.blank = {
            name: value.take(0, self.axes[name]) if name in self.axes else value
            for name, value in inspection.start.items()
        }

    def proved(self) -> Found:
        try:
            self._terms = trace(self._site_terms, self.blank, self.data)
        except Exception as error:  # a model may fail on one group in any way at all
            cause = (str(error).splitlines() or [type(error).__name__])[0][:120]
            raise UnprovedError(f"the model does not run on a single group ({cause})") from None
        columns, weights = self._columns()
        # The rows that the model was given go to the device once, for both sides of the proof.
        own = {name: values for name, values in self.long.items() if len(values) == self.rows}
        others = {name: v for name, v in columns.items() if name not in map(_column, own)}
        if not agrees(self.inspection, self._in_parts, own, (others, weights, self.data)):
            raise UnprovedError("a row's density or a group's prior depends on other groups")
        effects = {
            name: Effect(
                each.index,
                partial(self._group_prior, each, name),
                shape=self.blank[name].shape,
                given=[_column(name) for name in self._given(each)],
            )
            for each in self.groupings
            for name in each.sites
        }
        parts = {"log_likelihood": self._of_row, "log_prior": self._prior, "effects": effects}
        init = {name: value for name, value in self.blank.items() if name not in self.axes}
        if not init:
            raise UnprovedError("the model has no other parameters")
        parts |= {"init": init, "rows": columns, "weights": weights, "data": self.data}
        return Found(parts, self.groupings, self.rows)

    def _columns(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """A group that has no rows gets one with no weight, so that it keeps its place."""
        codes = {each.index: each.codes for each in self.groupings}
        for each in self.groupings:
            sizes = np.bincount(codes[each.index], minlength=each.count)
            if len(empty := np.flatnonzero(sizes == 0)):
                added = {name: np.full(len(empty), found[0]) for name, found in codes.items()}
                for outer in self.parents[each.index]:
                    link = next(v for v in self.links.values() if _joins(v, each, outer))
                    added[outer.index] = link[empty]
                if any(
                    each.index == outer.index for found in self.parents.values() for outer in found
                ):
                    raise UnprovedError(f"a group of {each.index} has no groups within it")
                added[each.index] = empty
                codes = {name: np.append(found, added[name]) for name, found in codes.items()}
        total, columns = len(codes[self.groupings[0].index]), dict(codes)
        for name, values in self.long.items():
            if len(values) == self.rows:
                padding = np.broadcast_to(values[0], (total - self.rows, *values.shape[1:]))
                values = np.concatenate([values, padding]) if len(padding) else values
            else:
                values = values[
                    codes[next(g.index for g in self.groupings if g.count == len(values))]
                ]
            columns[_column(name)] = values
        return columns, 1.0 * (np.arange(total) < self.rows)

    def _site_terms(self, params: Params, data: Inputs) -> dict[str, jax.Array]:
        """Each site's log density on one row of one group, with the Jacobian of its constraint."""
        call, jacobians = self.inspection.call, {}
        inputs = data | {name: data[name][None] for name in self.long}
        inputs |= {name: 1 for name, value in call.whole_numbers.items() if value in self.lengths}
        for name in self.links:
            series = hasattr(original := call.constants.get(name), "iloc")
            inputs[name] = 0 * original.iloc[:1] if series else np.zeros(1, int)  # type: ignore[union-attr]

        def constrained(site: Message) -> jax.Array | None:
            if site["type"] != "sample" or (name := site["name"]) not in params:
                return None
            if name in self.axes:
                site["fn"] = _for_one_group(site["fn"], self.lengths)
            free = jnp.expand_dims(params[name], self.axes.get(name, ()))
            transform = distributions.biject_to(site["fn"].support)
            value = transform(free)
            jacobians[name] = jnp.sum(transform.log_abs_det_jacobian(free, value))
            return value

        model = call.given(inputs)
        for length in self.lengths:
            model = OneRow(model, length)
        model = handlers.substitute(model, substitute_fn=constrained)
        found = util.compute_log_probs(model, (), {}, {}, sum_log_prob=False)[0]
        for name in (*self.axes, *self._row_sites):
            # A length that is written into the model only repeats the one term.
            first = (slice(1 if n in self.lengths else None) for n in jnp.shape(found[name]))
            found[name] = found[name][*first]
        return {name: jnp.sum(terms) + jacobians.get(name, 0.0) for name, terms in found.items()}

    @property
    def _row_sites(self) -> list[str]:
        sites = self.inspection.sites.items()
        return [n for n, site in sites if site.observed and (site.terms or (0,))[0] == self.rows]

    def _given(self, grouping: EffectSite) -> list[str]:
        first = next(each for each in self.groupings if each.count == grouping.count)
        return [n for n, v in self.long.items() if len(v) == grouping.count and first is grouping]

    def _sum(self, sites: list[str], params: Params, seen: list[str], data: Inputs) -> jax.Array:
        """Of the effects, the sites are shown only those that are `seen`."""
        shown = {
            n: v if n in self.axes and n not in seen else params[n] for n, v in self.blank.items()
        }
        terms = self._terms(shown, data)
        return sum((terms[name] for name in sites), jnp.zeros(()))

    def _of_row(self, params: Params, row: Inputs, data: Inputs) -> jax.Array:
        own = {name: row[_column(name)] for name in self.long}
        return self._sum(self._row_sites, params, [*self.axes], data | own)

    def _prior(self, params: Params, data: Inputs) -> jax.Array:
        sites = [n for n in self._terms.outputs if n not in self.axes and n not in self._row_sites]
        return self._sum(sites, params, [], data)

    def _group_prior(
        self, grouping: EffectSite, site: str, params: Params, _: jax.Array, data: Inputs
    ) -> jax.Array:
        seen = [name for each in (grouping, *self.parents[grouping.index]) for name in each.sites]
        own = {name: params[_column(name)] for name in self._given(grouping)}
        return self._sum([site], params, seen, data | own)

    def _in_parts(self, params: Params, inputs: Inputs, given: Tree) -> jax.Array:
        """Each row takes its share of its groups' priors."""
        columns, weights, data = given
        by_group = {name: jnp.moveaxis(params[name], axis, 0) for name, axis in self.axes.items()}
        sizes = [jnp.bincount(columns[g.index], length=g.count) for g in self.groupings]

        def of_row(number: jax.Array) -> jax.Array:
            row = {name: values[number] for name, values in columns.items()}
            place = jnp.where(number < self.rows, number, 0)
            row |= {_column(name): values[place] for name, values in inputs.items()}
            own = {name: by_group[name][row[g.index]] for g in self.groupings for name in g.sites}
            total = weights[number] * self._of_row({**params, **own}, row, data)
            for each, size in zip(self.groupings, sizes, strict=True):
                for site in each.sites:
                    prior = self._group_prior(each, site, {**params, **own, **row}, own[site], data)
                    total += prior / size[row[each.index]]
            return total

        def of_block(start: jax.Array) -> jax.Array:
            numbers = start + jnp.arange(min(len(weights), _PROVED_AT_ONCE))
            return jnp.where(numbers < len(weights), jax.vmap(of_row)(numbers), 0.0).sum()

        starts = jnp.arange(0, len(weights), _PROVED_AT_ONCE)
        return self._prior(params, data) + jax.lax.map(of_block, starts).sum()


def _for_one_group(law: Any, lengths: set[int]) -> Any:
    """Without its `expand` to a length written into the model, which every group would repeat."""
    if isinstance(law, distributions.Independent):
        return _for_one_group(law.base_dist, lengths).to_event(law.reinterpreted_batch_ndims)
    if isinstance(law, distributions.ExpandedDistribution):
        shape = tuple(1 if length in lengths else length for length in law.batch_shape)
        return law.base_dist.expand(np.broadcast_shapes(shape, law.base_dist.batch_shape))
    return law


def _joins(link: np.ndarray, inner: EffectSite, outer: EffectSite) -> bool:
    fits = len(link) == inner.count > outer.count
    return fits and np.array_equal(link[inner.codes], outer.codes)


def _column(argument: str) -> str:
    """Under its own name, an argument could hide a site."""
    return f"argument {argument}"
