"""What the integrated effects are, given draws of everything else: moments, draws, and loo.

The nodes' shares of a group's integral tabulate its effect's distribution. The work goes a few
packs at a time, so that no array has an entry for every draw and every group.
"""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

from jaxbayes.engine.arrays import Tree, whole_numbers, with_fixed
from jaxbayes.engine.devices import Program, place
from jaxbayes.engine.hierarchy.forms import Form
from jaxbayes.engine.hierarchy.packing import Packing
from jaxbayes.engine.hierarchy.quadrature import Peak, Rule, conditional, log_integrals
from jaxbayes.engine.tracing import compiled, trace
from jaxbayes.engine.transforms import Array, Params
from jaxbayes.threads import each_on_cores

_ROWS_AT_ONCE, _DRAWS_AT_ONCE, _FEWEST_LANES = 2**15, 16, 8
_FIRST_POINTS = {1: 13, 2: 7, 3: 5, 4: 3}
_QUANTILE_ERROR = 0.02  # in sds, for the worst group
_SEARCHED_CHUNKS, _RIVAL_SHARE = 8, 0.02
_AFFORDABLE_WORK = 5e8  # rows times nodes times draws
_FEWEST_DRAWS, _FEWEST_VALUES = 32, 256


class Tabulated(NamedTuple):
    """Distributions of vectors, each by a normal and the shares of the nodes laid over it."""

    rule: Rule
    peak: Peak
    shares: np.ndarray  # (node, ...)

    @classmethod
    def of(cls, rule: Rule, found: Params) -> "Tabulated":
        """From `tabulate`'s results, with a first axis of draws."""
        peak = Peak(np.moveaxis(found["centre"], 0, 1), np.moveaxis(found["scale"], 0, 2))
        return cls(rule, peak, np.exp(np.moveaxis(found["log_shares"][:, : rule.count], 0, 1)))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's mean and variance."""
        nodes, scale = self.rule.nodes.T, self.peak.scale
        mean = np.tensordot(nodes, self.shares, 1)
        spread = np.tensordot(nodes[:, None] * nodes, self.shares, 1) - mean[:, None] * mean
        return self.peak.at(mean), np.einsum("ij...,jk...,ik...->i...", scale, spread, scale)

    def at_scores(self, scores: np.ndarray) -> np.ndarray:
        """Standard normal scores, as (entry, ...), carried over to these distributions.

        Between the nodes, the normal score of the distribution function is taken to be straight.
        That is exact for a normal, and its error falls as the square of the nodes' spacing.
        """
        points, found = self.rule.points, list[np.ndarray]()
        edges, shares = ndtri(self.rule.axis[1].cumsum()[:-1].clip(max=0.5)), self.shares
        edges[len(edges) // 2 :] = -edges[: len(edges) - len(edges) // 2][::-1]
        for score in scores:
            shares = shares.reshape(points, -1, *shares.shape[1:])
            below = shares.sum(axis=1).cumsum(axis=0)
            below = below[:-1] / below[-1]
            cell = (below < ndtr(score)).sum(axis=0, dtype=np.int16)
            left = np.clip(cell - 1, 0, points - 3)
            pair = _entry(below, left), _entry(below, left + 1)
            low, high = (ndtri(each.clip(1e-15, 1 - 1e-15)) for each in pair)
            way = ((score - low) / (high - low + 1e-12)).clip(-8, 8)
            found.append(edges[left] + way * (edges[left + 1] - edges[left]))
            if len(found) < len(scores):
                shares = _entry(shares, cell[None])
        return self.peak.at(np.array(found))

    def agrees_with(self, finer: "Tabulated") -> bool:
        sds, scores = finer.moments()[1] ** 0.5, np.ones(self.peak.centre.shape)
        gaps = [self.at_scores(k * scores) - finer.at_scores(k * scores) for k in (-2, 0, 2)]
        return not (np.abs(gaps) > _QUANTILE_ERROR * sds).any()


def tabulate(integrand: Callable[[jax.Array], jax.Array], start: Array, rule: Tree) -> Params:
    peak, log_shares, total = conditional(integrand, start, rule)
    return {"centre": peak.centre, "scale": peak.scale, "log_shares": log_shares, "total": total}


def fine_enough(width: int, tabulated: Callable[[Rule], Tabulated]) -> Rule:
    """The first rule whose quantiles the next one bears out, or else the finest."""
    found = tabulated(Rule(width, _FIRST_POINTS[width]))
    while (rule := found.rule.finer()) and not found.agrees_with(finer := tabulated(rule)):
        found = finer
    return found.rule


@dataclass(frozen=True, eq=False)
class Conditionals:
    form: Form
    positions: np.ndarray  # (draw, position), which hold the sampled effects themselves
    _programs: dict[object, Program] = field(default_factory=dict)
    _tracing: threading.Lock = field(default_factory=threading.Lock)

    def peaks(self, like: np.ndarray) -> np.ndarray:
        """Under the first draw, as (entry, slot, pack)."""
        peaks = np.zeros_like(like)

        def fill(packs: np.ndarray) -> None:
            peaks[..., packs] = self._chunk(packs).start[..., : len(packs)]

        list(each_on_cores(fill, self._chunks()))
        return peaks

    def have_rival_peaks(self) -> bool:
        """Whether searches from afar find a second peak, which more nodes would never reach."""
        rule, chunks = self.form.first_rule.arrays(), self._chunks()
        for packs in chunks[:: math.ceil(len(chunks) / _SEARCHED_CHUNKS)]:
            chunk = self._chunk(packs)
            own = self._run(_tabulate, rule, self.positions[:1], chunk)
            sds, centre = np.linalg.norm(own["scale"], axis=2), chunk.start
            far = 3 * (centre.std(axis=(1, 2)) + np.nanmedian(sds, axis=(0, 2, 3)))[:, None, None]
            for start in (-centre, *(centre + k * far for k in (-4, -1, 1, 4))):
                other = self._run(_tabulate, rule, self.positions[:1], chunk._replace(start=start))
                apart = (np.abs(other["centre"] - own["centre"]) > 3 * sds).any(axis=1)
                if (apart & (other["total"] > own["total"] + np.log(_RIVAL_SHARE))).any():
                    return True
        return False

    def draw(self, groups: np.ndarray, seed: int, found: np.ndarray) -> None:
        """Into `found`, as (draw, one of `groups`, entry), for those that were integrated."""
        packing, factor, rule = self._packing, self.form.hierarchy.largest, self._rule
        places = np.full(factor.count, -1)
        places[groups] = np.arange(len(groups))
        places = np.where(packing.filled, places[packing.groups], -1)

        def fill(packs: np.ndarray) -> None:
            rng, own = np.random.default_rng([seed, packs[0]]), places[packs].T
            for draws, table in self._tables(rule, self.positions, packs):
                vectors = table.at_scores(rng.standard_normal(table.peak.centre.shape))
                found[draws, own[own >= 0]] = np.moveaxis(vectors[:, :, own >= 0], 0, -1)

        list(each_on_cores(fill, self._chunks(np.flatnonzero((places >= 0).any(axis=1)))))

    @cached_property
    def representatives(self) -> np.ndarray:
        """As many draws as are affordable, moved to have the mean and covariance of them all."""
        positions, hierarchy = self.positions, self.form.hierarchy
        work = self._rule.count * (len(hierarchy.weights) + 8 * hierarchy.largest.count)
        size = positions.shape[1]
        wanted = max(_FEWEST_DRAWS, min(4 * size, _FEWEST_VALUES), _AFFORDABLE_WORK / work)
        if (count := _DRAWS_AT_ONCE * math.ceil(wanted / _DRAWS_AT_ONCE)) >= len(positions):
            return positions
        few = positions[np.arange(count) * len(positions) // count]
        few = few - few.mean(axis=0)
        if 4 * size <= count:
            wide, narrow = (np.linalg.qr(p - p.mean(axis=0), "r") for p in (positions, few))
            wide, narrow = (np.sign(r.diagonal())[:, None] * r for r in (wide, narrow))
            few = few @ np.linalg.lstsq(narrow, wide, rcond=0)[0] * (count / len(positions)) ** 0.5
        return positions.mean(axis=0) + few

    @property
    def repeats(self) -> int:
        return math.ceil(_FEWEST_VALUES / len(self.representatives))

    def stratified(self, visit: Callable[[np.ndarray, np.ndarray], None]) -> None:
        """Calls `visit(groups, values)` with values as (repeat, representative, group, entry).

        Their normal scores are evenly spread, and their mean and sd are the quadrature's own, so
        that a few hundred say as much as many thousands of random draws.
        """
        packing, rule, positions = self._packing, self._rule, self.representatives
        count, rng = self.repeats * len(positions), np.random.default_rng(0)
        evenly = ndtri((np.arange(count) + 0.5) / count).reshape(self.repeats, -1)
        scores = np.array([rng.permuted(evenly, axis=1) for _ in range(rule.width)])
        scores[1:] = rng.permuted(scores[1:], axis=1)

        def of_chunk(packs: np.ndarray) -> None:
            shape = rule.width, len(positions), packing.groups.shape[1], len(packs)
            values, (means, variances) = np.empty((self.repeats, *shape)), np.empty((2, *shape))
            for draws, table in self._tables(rule, positions, packs):
                means[:, draws], variances[:, draws] = table.moments()
                for repeat, own in enumerate(values):
                    own[:, draws] = table.at_scores(scores[:, repeat, draws, None, None])
            filled = packing.filled[packs].T
            values = np.moveaxis(values[..., filled], 1, -1)
            mean, sd = means.mean(axis=1), (variances.mean(axis=1) + means.var(axis=1)) ** 0.5
            values -= values.mean(axis=(0, 1))
            values *= sd[:, filled].T / (values.std(axis=(0, 1)) + 1e-300)
            visit(packing.groups[packs].T[filled], values + mean[:, filled].T)

        list(each_on_cores(of_chunk, self._chunks()))

    def left_out(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Some rows, with two log densities for each.

        The first is given the rest of its group, as (draw, row). The second is given all the data.
        """
        packing, rule = self._packing, self._rule.arrays()

        def of_chunk(packs: np.ndarray) -> tuple[np.ndarray, ...]:
            chunk, real = self._chunk(packs), packing.real[packs].T
            batches = (
                self._run(_left_out, rule, self.positions[k], chunk) for k in self._batches()
            )
            terms, totals = zip(
                *(
                    (each["terms"][:, real], logsumexp(each["fitted"][:, real], 0))
                    for each in batches
                ),
                strict=True,
            )
            fitted = logsumexp(totals, 0) - math.log(len(self.positions))
            return packing.rows[packs].T[real], np.concatenate(terms), fitted

        return each_on_cores(of_chunk, self._chunks())

    @property
    def _packing(self) -> Packing:
        assert self.form.packing is not None
        return self.form.packing

    @cached_property
    def _rule(self) -> Rule:
        positions = self.positions[
            np.linspace(0, len(self.positions) - 1, _DRAWS_AT_ONCE, dtype=int)
        ]
        packs = np.linspace(0, len(self._packing.groups) - 1, self._lanes, dtype=int)
        return fine_enough(
            self.form.first_rule.width, lambda rule: next(self._tables(rule, positions, packs))[1]
        )

    @cached_property
    def _lanes(self) -> int:
        packs, length = self._packing.rows.shape
        wanted = min(2 * packs - 1, _ROWS_AT_ONCE / max(length, 8 * self._packing.groups.shape[1]))
        return int(2 ** int(math.log2(max(_FEWEST_LANES, wanted))))

    def _chunks(self, packs: np.ndarray | None = None) -> list[np.ndarray]:
        packs = np.arange(len(self._packing.groups)) if packs is None else packs
        return [packs[k : k + self._lanes] for k in range(0, len(packs), self._lanes)]

    def _batches(self, count: int | None = None) -> list[slice]:
        count = count or len(self.positions)
        return [slice(k, k + _DRAWS_AT_ONCE) for k in range(0, count, _DRAWS_AT_ONCE)]

    def _chunk(self, packs: np.ndarray) -> "_Chunk":
        """With the peaks under one draw, from which those under the others take a step or two."""
        padded = np.resize(packs, self._lanes)
        columns = {name: np.moveaxis(v, 0, -1) for name, v in self.form.packs(padded).items()}
        zeros = np.zeros((self.form.first_rule.width, *columns["filled"].shape))
        with jax.enable_x64(True):
            chunk = _Chunk(self._lanes, place("auto", large=False).put(columns), zeros)
        centre = self._run(_tabulate, self._no_nodes, self.positions[:1], chunk)["centre"][0]
        return _Chunk(len(packs), chunk.columns, np.nan_to_num(centre, posinf=0, neginf=0))

    @cached_property
    def _no_nodes(self) -> Tree:
        return self.form.first_rule.arrays() | {"count": np.zeros(1, int)}

    def _tables(
        self, rule: Rule, positions: np.ndarray, packs: np.ndarray
    ) -> Iterator[tuple[slice, Tabulated]]:
        chunk, arrays = self._chunk(packs), rule.arrays()
        for draws in self._batches(len(positions)):
            yield draws, Tabulated.of(rule, self._run(_tabulate, arrays, positions[draws], chunk))

    def _run(self, function: Program, rule: Tree, positions: np.ndarray, chunk: "_Chunk") -> Params:
        padded = np.resize(positions, (_DRAWS_AT_ONCE, positions.shape[1]))
        inputs = padded, np.int32(len(positions)), chunk.columns, chunk.start, rule, self._data
        with self._tracing, jax.enable_x64(True):
            if (key := (function, len(rule["nodes"]))) not in self._programs:
                traced = trace(partial(self._for_each_draw, function), *inputs)
                build = partial(place("auto", large=False).on_demand, traced.__call__)
                self._programs[key] = compiled((Conditionals, traced), build)
        found = self._programs[key](*inputs)
        return {name: v[: len(positions), ..., : chunk.filled] for name, v in found.items()}

    def _for_each_draw(
        self, function: Program, positions: jax.Array, count: jax.Array, *others: Tree
    ) -> Params:
        data = with_fixed(others[-1], whole_numbers(self.form.data))

        @jax.jit  # so that it is traced once
        def of_draw(index: jax.Array) -> Params:
            given = self.form.given(self.form.layout.unpack(positions[index])[0], data)
            return function(self.form, given, *others[:-1], data)

        def fill(index: jax.Array, tables: Params) -> Params:
            return {name: tables[name].at[index].set(v) for name, v in of_draw(index).items()}

        shapes = of_draw.eval_shape(count).items()
        blank = {name: jnp.zeros((len(positions), *each.shape)) for name, each in shapes}
        return jax.lax.fori_loop(np.int32(0), count, fill, blank)

    @cached_property
    def _data(self) -> Tree:
        with jax.enable_x64(True):
            return place("auto", large=False).put({n: self.form.data[n] for n in ("own", "slots")})


class _Chunk(NamedTuple):
    filled: int  # packs; the rest are padding
    columns: Params
    start: np.ndarray


def _tabulate(form: Form, given: Tree, packs: Tree, start: Tree, rule: Tree, data: Tree) -> Params:
    return tabulate(form.integrand(given, packs, data), start, rule)


def _left_out(form: Form, given: Tree, packs: Tree, start: Tree, rule: Tree, data: Tree) -> Params:
    """One over a row's density, averaged over the nodes, is one over its density when left out.

    That fails for a row that tells most of what is known of its group. There are no more of those
    than a vector has entries, and each gets an integral of its own.
    """
    slots, weights, count = data["slots"], packs["row weight"], start.shape[1]
    integrand, unit = form.integrand(given, packs, data), jnp.minimum(weights, 1)
    peak, log_shares, whole = conditional(integrand, start, rule)

    def add(node: jax.Array, sums: Tree) -> Tree:
        terms = form.row_terms(given, packs, data, peak.at(rule["nodes"][node]))
        logs = jnp.nan_to_num(log_shares[node][slots] - unit * terms, nan=-jnp.inf, posinf=-jnp.inf)
        total = jnp.logaddexp(sums[0], logs)
        share = jnp.nan_to_num(jnp.exp(logs - total))
        seen = jnp.nan_to_num(log_shares[node][slots] + terms, nan=-jnp.inf)
        sway = sums[1] + share * ((rule["nodes"][node] ** 2).sum() - sums[1])
        return total, sway, jnp.logaddexp(sums[2], seen)

    never = jnp.full(weights.shape, -jnp.inf)
    blank = never, jnp.zeros(weights.shape), never
    inverse, sway, fitted = jax.lax.fori_loop(0, rule["count"][0], add, blank)
    places = jnp.arange(len(slots))[:, None]

    def redo(_: jax.Array, state: Tree) -> Tree:
        terms, sway = state
        most = sway == jax.ops.segment_max(sway, slots, count)[slots]
        chosen = places == jax.ops.segment_max(jnp.where(most, places, -1), slots, count)[slots]
        without = form.integrand(given, packs | {"row weight": weights - chosen * unit}, data)
        exact = (whole - log_integrals(without, peak.centre, rule))[slots]
        return jnp.where(chosen, exact, terms), jnp.where(chosen, -1.0, sway)

    terms = jax.lax.fori_loop(0, len(start), redo, (-inverse, jnp.where(weights > 0, sway, -2)))[0]
    return {
        "terms": jnp.where(weights > 0, terms / unit, 0.0),
        "fitted": jnp.where(weights > 0, fitted, 0.0),
    }


def _entry(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.take_along_axis(table, index[None], axis=0)[0]
