"""A model with effects as an ordinary `Model`, in either of two forms.

In the integrated form a row is a pack of the largest factor's groups, and its density is the
product of their integrals. In the whole form every effect is a parameter.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.hierarchy.factors import Factor, Hierarchy, if_any
from jaxbayes.engine.hierarchy.packing import STRIP, Packing
from jaxbayes.engine.hierarchy.quadrature import (
    Integrand,
    Peak,
    Rule,
    derivatives,
    log_integrals,
    newton_step,
)
from jaxbayes.engine.model import Model, RowSource
from jaxbayes.engine.rows import ALWAYS_HELD_BYTES
from jaxbayes.engine.transforms import Array, Layout, Params

_FIRST_POINTS = {1: 7, 2: 5, 3: 3, 4: 3}  # by the width of a group's vector
WIDEST_INTEGRATED = max(_FIRST_POINTS)
_GATHERED_BYTES = 2**24
_IN_BOUNDS = "promise_in_bounds"


@dataclass(frozen=True, eq=False)
class Form:
    """The model's data are a dict: the user's own, and what the fit tunes without compiling again.

    Sampled effects are parameters, as (group, entry). Each moves in units of its own spread given
    the other parameters, as judged from its prior and a normal that stands for its rows. That is
    centred for a group with many rows and non-centred for one with few.
    """

    hierarchy: Hierarchy
    packing: Packing | None = None

    @classmethod
    def integrated(cls, hierarchy: Hierarchy) -> "Form":
        return cls(hierarchy, Packing.of(hierarchy.largest.codes, hierarchy.largest.sizes))

    @cached_property
    def sampled(self) -> dict[str, np.ndarray]:
        """By factor, the groups whose effects are parameters."""
        groups = {name: np.arange(f.count) for name, f in self.hierarchy.factors.items()}
        if self.packing:
            groups[self.hierarchy.largest.name] = self.packing.left_out
        return {name: found for name, found in groups.items() if len(found)}

    @cached_property
    def places(self) -> np.ndarray:
        """Of each of the largest factor's groups, among those sampled; or -1."""
        factor = self.hierarchy.largest
        places, sampled = np.full(factor.count, -1), self.sampled.get(factor.name, np.arange(0))
        places[sampled] = np.arange(len(sampled))
        return places

    @cached_property
    def init(self) -> list[Params]:
        model, factors = self.hierarchy.model, self.hierarchy.factors
        zeros = {n: np.zeros((len(groups), factors[n].width)) for n, groups in self.sampled.items()}
        return [model.layout.unpack(start)[0] | zeros for start in model.starts]

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.init[0], self.hierarchy.model.bounds)

    @property
    def first_rule(self) -> Rule:
        return Rule(width := self.hierarchy.largest.width, _FIRST_POINTS[width])

    @cached_property
    def data(self) -> Tree:
        """Before any tuning."""
        data = {"own": self.hierarchy.model.data, "whitened": np.ones(1), "sampled": {}}
        for name, groups in self.sampled.items():
            factor = self.hierarchy.factors[name]
            zeros = np.zeros((factor.width, len(groups)))
            data["sampled"][name] = {
                "centre": zeros,
                "slope": zeros,
                "precision": zeros + factor.sizes[groups] / 4,
                "given": {column: _last(values[groups]) for column, values in factor.given.items()},
                "parents": {outer: codes[groups] for outer, codes in factor.parents.items()},
            }
        if not self.packing:
            return data
        if len(self.packing.left_out):  # they need no quadrature, so even a surrogate has them all
            strips = self.packing.strips
            loose = self._rows(strips.rows, but=self.hierarchy.largest.name)
            loose["row weight"] = self.hierarchy.weights[strips.rows] * strips.real
            loose = {name: np.moveaxis(v, (0, 1), (-2, -1)).copy() for name, v in loose.items()}
            data["loose"] = loose | {"owner": strips.owners}
        packs, slots = self.packing.groups.shape
        starts = np.zeros((self.hierarchy.largest.width, slots, 2 ** packs.bit_length()))
        return data | {
            "rule": self.first_rule.arrays(),
            "slots": self.packing.slots,
            "starts": starts,
        }

    def model(self) -> Model:
        hierarchy, packs = self.hierarchy, len(self.packing.groups) if self.packing else 0
        return Model(
            self.init,
            log_likelihood=self._of_packs if self.packing else self._of_row,
            log_prior=self._log_prior,
            precompute=self._for_rows,
            rows=self._pack_rows() if self.packing else self._rows(slice(None)),
            weights=None if self.packing else hierarchy.weights,
            vectorised=bool(self.packing),
            data=self.data,
            bounds=hierarchy.model.bounds,
            row_size=max(2, round(len(hierarchy.weights) / packs)) if packs else 1,
        )

    def packs(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """Columns of shape (pack, ..., place or slot)."""
        if self._all_packs is None:
            return self._gathered(chosen)
        return {name: values[chosen] for name, values in self._all_packs.items()}

    @cached_property
    def _all_packs(self) -> dict[str, np.ndarray] | None:
        """Unless one more copy of the rows would be a burden."""
        assert self.packing is not None
        large = self._pack_bytes * (count := len(self.packing.groups)) > ALWAYS_HELD_BYTES
        in_chunks = callable(self.hierarchy.model.rows)
        return None if large or in_chunks else self._gathered(np.arange(count))

    @cached_property
    def _pack_bytes(self) -> int:
        return sum(values.nbytes for values in self._gathered(np.arange(1)).values())

    def _pack_rows(self) -> RowSource:
        assert self.packing is not None
        every = np.arange(len(self.packing.groups))
        pieces = np.array_split(every, 1 + len(every) * self._pack_bytes // _GATHERED_BYTES)
        return self._all_packs or (lambda: map(self._gathered, filter(len, pieces)))

    def _gathered(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        packing, factor = self.packing, self.hierarchy.largest
        assert packing is not None
        rows, groups = packing.rows[chosen], packing.groups[chosen]
        columns = self._rows(rows, but=factor.name)
        columns["row weight"] = self.hierarchy.weights[rows] * packing.real[chosen]
        columns |= {f"given {name}": v[groups] for name, v in factor.given.items()}
        columns |= {f"parent {name}": v[groups] for name, v in factor.parents.items()}
        columns["filled"] = packing.filled[chosen]
        return {name: np.moveaxis(v, 1, -1) for name, v in columns.items()} | {"pack": chosen}

    def values(self, params: Params, data: Tree) -> tuple[dict[str, jax.Array], jax.Array]:
        """The sampled effects as (entry, group), and their log prior with the Jacobian.

        Unless the data say `whitened`, the parameters are the effects themselves, with no prior.
        """
        own, found, total = self.hierarchy.own(params), dict[str, jax.Array](), jnp.zeros(())
        for name, tuned in data["sampled"].items():
            outer = {n: _look_up(found[n], codes) for n, codes in tuned["parents"].items()}
            factor, z = self.hierarchy.factors[name], params[name].T
            prior = partial(self.priors, factor, own, outer, tuned["given"], data)
            slope, curvature = derivatives(prior, tuned["centre"])
            curvature = curvature + np.eye(factor.width)[..., None] * tuned["precision"]
            normal = newton_step(slope + tuned["slope"], curvature, tuned["precision"])
            found[name] = jnp.where(data["whitened"][0], tuned["centre"] + normal.at(z), z)
            total += (prior(found[name]) + Peak(0 * z, normal.scale).log_volume).sum()
        return found, jnp.where(data["whitened"][0], total, 0.0)

    def given(self, params: Params, data: Tree, sampled: Params | None = None) -> Tree:
        """What the rows need. Unless `sampled` has them, `params` holds the effects themselves."""
        own = self.hierarchy.own(params)
        sampled = sampled or {name: params[name].T for name in self.sampled}
        return {"own": own, "shared": self.hierarchy.shared(own, data["own"]), "sampled": sampled}

    def integrand(self, given: Tree, packs: Params, data: Tree) -> Integrand:
        """For packs along the last axis, from vectors as (entry, slot, pack)."""
        factor, parents = self.hierarchy.largest, _part(packs, "parent").items()
        outer = {name: _look_up(given["sampled"][name], codes) for name, codes in parents}
        prior = partial(self.priors, factor, given["own"], outer, _part(packs, "given"), data)

        def integrand(vectors: jax.Array) -> jax.Array:
            terms = packs["row weight"] * self.row_terms(given, packs, data, vectors)
            return prior(vectors) + jax.ops.segment_sum(
                terms, data["slots"], vectors.shape[1], indices_are_sorted=True, mode=_IN_BOUNDS
            )

        return integrand

    def row_terms(self, given: Tree, packs: Params, data: Tree, vectors: jax.Array) -> jax.Array:
        """Each row's log density, as (place, pack)."""
        width, slots, lanes = vectors.shape  # with the entries end to end, nothing is transposed
        places = (slots * np.arange(width)[:, None] + data["slots"]).ravel()
        found = vectors.reshape(-1, lanes).at[places].get(mode=_IN_BOUNDS)
        own = {self.hierarchy.largest.name: found.reshape(width, -1, lanes)}
        # Fused with the lookup, the arithmetic that follows would be slower.
        return self._terms(given, packs, data, jax.lax.optimization_barrier(own))

    def _of_packs(self, given: Tree, packs: Params, data: Tree) -> jax.Array:
        starts = _look_up(data["starts"], packs["pack"])
        found = log_integrals(self.integrand(given, packs, data), starts, data["rule"])
        return (found * packs["filled"]).sum(axis=0)

    def _terms(self, given: Tree, packs: Params, data: Tree, own: Params) -> jax.Array:
        groups = _part(packs, "row group").items()
        vectors = {name: _look_up(given["sampled"][name], codes) for name, codes in groups}

        shape, columns = packs["row weight"].shape, _part(packs, "row column")
        return _side_by_side(
            partial(self._row_term, given, data), shape, vectors | dict(own), columns
        )

    def _of_row(self, given: Tree, row: Params, data: Tree) -> jax.Array:
        groups = _part(row, "row group").items()
        vectors = {name: _look_up(given["sampled"][name], code) for name, code in groups}
        return self._row_term(given, data, vectors, _part(row, "row column"))

    def _row_term(self, given: Tree, data: Tree, vectors: Params, row: Params) -> Array:
        params = {**given["shared"], **self.hierarchy.named(vectors)}
        return self.hierarchy.of_row(params, row, data["own"])

    def priors(
        self, factor: Factor, own: Params, outer: Params, given: Params, data: Tree, vectors: Array
    ) -> jax.Array:
        prior = partial(self.hierarchy.log_prior, factor, own, data=data["own"])
        return _side_by_side(prior, vectors.shape[1:], {**outer, factor.name: vectors}, given)

    def _for_rows(self, params: Params, data: Tree) -> Tree:
        return self.given(params, data, self.values(params, data)[0])

    def _log_prior(self, params: Params, data: Tree) -> jax.Array:
        prior, own = self.hierarchy.model.log_prior, self.hierarchy.own(params)
        sampled, total = self.values(params, data)
        if loose := data.get("loose"):
            name, weights = self.hierarchy.largest.name, loose["row weight"]
            vectors = _look_up(sampled[name], loose["owner"])[..., None].repeat(STRIP, -1)
            terms = self._terms(self.given(params, data, sampled), loose, data, {name: vectors})
            total += (weights * terms).sum()
        return total + (prior(own, *if_any(data["own"])) if prior else 0.0)

    def _rows(self, rows: np.ndarray | slice, but: str = "") -> dict[str, np.ndarray]:
        factors = self.hierarchy.factors.items()
        columns = {f"row column {name}": v for name, v in self.hierarchy.used.items()}
        columns |= {f"row group {name}": f.codes for name, f in factors if name != but}
        if isinstance(rows, slice):
            return columns
        return {name: _taken(column, rows) for name, column in columns.items()}


def _side_by_side(function: Tree, shape: tuple[int, ...], *arguments: Tree) -> jax.Array:
    """`function` for each item of arrays whose last axes have this shape."""
    flat = jax.tree.map(lambda a: a.reshape(*a.shape[: a.ndim - len(shape)], -1), arguments)
    return jax.vmap(function, -1)(*flat).reshape(shape)


def _taken(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`take` is the quicker, but would first copy the whole of a column that has strides."""
    return column.take(rows, axis=0) if column.flags.c_contiguous else column[rows]


def _look_up(table: jax.Array, codes: jax.Array) -> jax.Array:
    return jnp.take(table, codes, axis=-1, mode="clip")


def _part(columns: Params, prefix: str) -> dict[str, Array]:
    start = f"{prefix} "
    return {name.removeprefix(start): v for name, v in columns.items() if name.startswith(start)}


def _last(values: np.ndarray) -> np.ndarray:
    return np.moveaxis(values, 0, -1)
