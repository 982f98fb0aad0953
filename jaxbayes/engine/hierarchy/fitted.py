"""A model with effects as its posterior holds it: each group's estimate, draws, and predictions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import jax
import numpy as np
import pandas as pd

from jaxbayes.engine.arrays import Table, Tree, whole_numbers, with_fixed
from jaxbayes.engine.estimates import COLUMNS, summarised
from jaxbayes.engine.hierarchy.conditionals import Conditionals, Tabulated, fine_enough, tabulate
from jaxbayes.engine.hierarchy.factors import Factor, Hierarchy, for_each_group, read_groups
from jaxbayes.engine.hierarchy.forms import WIDEST_INTEGRATED, Form
from jaxbayes.engine.hierarchy.quadrature import Rule
from jaxbayes.engine.mapping import MOST_KEPT_BYTES, Terms, for_each_draw
from jaxbayes.engine.model import Estimate, Model
from jaxbayes.engine.transforms import Params
from jaxbayes.errors import InputError

_VALUES_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fitted(Model):
    """A position holds the model's own parameters, and then the effects that were sampled."""

    form: Form
    unit: ClassVar[str] = "rows"

    @classmethod
    def of(cls, form: Form, notes: tuple[str, ...] = ()) -> Model:
        model, labels = form.hierarchy.model, {}
        for factor in _reported(form):
            for name, shape in factor.shapes.items():
                axes = {f"{name}_dim_{k}": range(length) for k, length in enumerate(shape, 1)}
                labels[name] = {factor.axis: factor.labels.tolist(), **axes}
        fitted = cls(
            form.init,
            log_likelihood=model.log_likelihood,
            bounds=model.bounds,
            labels={**(model.labels or {}), **labels},
            notes=(*model.notes, *notes),
            form=form,
        )
        return model.as_fitted(fitted)

    @classmethod
    def for_positions(cls, model: Model, size: int) -> Model:
        """The form that has positions of this size, if either has."""
        whole = Form(Hierarchy.of(model, math.inf))
        return cls.of(whole if whole.layout.size == size else Form.integrated(whole.hierarchy))

    @property
    def hierarchy(self) -> Hierarchy:
        return self.form.hierarchy

    def report(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        model, params = self.hierarchy.model, self.layout.unpack(positions)[0]
        effects = self.hierarchy.named({f.name: params[f.name] for f in _reported(self.form)})
        own = model.report(positions[..., : model.layout.size])
        return own | {name: np.array(values) for name, values in effects.items()}

    def on_demand(self) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        factor = self.hierarchy.largest

        def draws_of(name: str, positions: np.ndarray) -> np.ndarray:
            vectors = self.vectors(factor, np.concatenate(positions), np.arange(factor.count), 0)
            return factor.split(vectors.reshape(*positions.shape[:2], *vectors.shape[1:]))[name]

        return {name: partial(draws_of, name) for name in factor.effects if self.form.packing}

    def estimates(self) -> dict[str, Estimate]:
        return {name: partial(self._estimate, name) for name in self.hierarchy.model.effects or ()}

    def _estimate(self, name: str, positions: np.ndarray, level: float) -> pd.DataFrame:
        factor = self.hierarchy.factor_of(name)
        table = np.empty((4, factor.count, factor.width))

        def visit(groups: np.ndarray, values: np.ndarray) -> None:
            table[:, groups] = summarised(values.reshape(-1, *values.shape[-2:]), level)

        if factor.name in self.form.sampled:
            visit(self.form.sampled[factor.name], self.layout.unpack(positions)[0][factor.name])
        if self._integrates(factor):
            Conditionals(self.form, positions).stratified(visit)
        return as_frame(factor.split(table)[name], factor.labels)

    def vectors(
        self, factor: Factor, positions: np.ndarray, groups: np.ndarray, seed: int | None
    ) -> np.ndarray:
        """For each of (draw, position), the effects of distinct `groups`: (draw, group, entry).

        With no seed, those that were integrated out are left for the caller to fill in.
        """
        if (size := 8 * len(positions) * len(groups) * factor.width) > MOST_KEPT_BYTES:
            raise InputError(
                f"{len(positions):,} draws for {len(groups):,} groups would take "
                f"{size / 2**30:,.0f} GiB, and the limit is {MOST_KEPT_BYTES // 2**30}. Use "
                f"effects({factor.name!r}) for each group's estimate, or ask for fewer draws."
            )
        params = self.layout.unpack(positions)[0]
        if not self._integrates(factor):
            return params[factor.name][:, groups]
        found = np.empty((len(positions), len(groups), factor.width))
        if seed is not None and len(groups):
            Conditionals(self.form, positions).draw(groups, seed, found)
        if factor.name in self.form.sampled:
            places = self.form.places[groups]
            found[:, places >= 0] = params[factor.name][:, places[places >= 0]]
        return found

    def predict(
        self, positions: np.ndarray, seed: int, /, *args: Any, **kwargs: Any
    ) -> dict[str, np.ndarray]:
        return self._predict(positions, seed, *args, **kwargs)

    def _predict(
        self, positions: np.ndarray, seed: int, rows: Table = None, data: Tree = None
    ) -> dict[str, np.ndarray]:
        """A group that the fit has not seen gets a draw from the prior, which its rows share."""
        hierarchy, factors = self.hierarchy, self.hierarchy.factors
        if hierarchy.model.simulate is None:
            return hierarchy.model.predict(positions, seed)  # which says what is missing
        columns, coded = hierarchy.columns, {f.by: (f.codes, f.labels) for f in factors.values()}
        if rows is not None:
            columns, coded = read_groups(rows, list(coded), math.inf)
        codes, vectors = {n: coded[f.by][0] for n, f in factors.items()}, dict[str, np.ndarray]()
        for name, factor in factors.items():
            known = _places(coded[factor.by][1], factor)
            seen = self.vectors(factor, positions, known[known >= 0], seed)
            vectors[name] = np.empty((len(positions), len(known), factor.width))
            vectors[name][:, known >= 0] = seen
            if (new := known < 0).any():
                own = partial(for_each_group, codes=codes[name], count=len(known))
                given = {column: own(column, columns)[new] for column in factor.given}
                outer = {n: vectors[n][:, own(n, codes)[new]] for n in factor.parents}
                shape = len(positions), int(new.sum())
                vectors[name][:, new] = self.from_prior(
                    factor, positions, outer, given, shape, seed
                )
        plain, rows = self._with_vectors(vectors, columns, codes)
        return plain.predict(_joined(hierarchy, positions, vectors), seed, rows, data)

    def from_prior(
        self,
        factor: Factor,
        positions: np.ndarray,
        outer: Params,
        given: Params,
        shape: tuple[int, int],
        seed: int,
    ) -> np.ndarray:
        """Effects for new groups, as (draw, group, entry). `outer` has those that contain them."""
        if factor.width > WIDEST_INTEGRATED:
            raise InputError(
                f"{factor.name!r} has too many entries to be drawn for a new group. "
                "Predict only for groups that were fitted."
            )
        data = {"own": self.hierarchy.model.data}
        start = np.zeros((factor.width, shape[1] if outer or given else 1))
        params = self.hierarchy.own(self.layout.unpack(positions)[0])
        draws = params, {name: values.mT for name, values in outer.items()}
        given = {name: np.moveaxis(values, 0, -1) for name, values in given.items()}

        def of_draw(draw: Tree, shared: Tree) -> Tree:
            known = with_fixed(shared[1], whole_numbers(data))
            prior = partial(self.form.priors, factor, draw[0], draw[1], shared[0], known)
            return tabulate(prior, start, shared[2])

        def tables(rule: Rule, chosen: list[slice]) -> Iterator[Tabulated]:
            shared = given, data, rule.arrays()
            mapped = for_each_draw(of_draw, _some(draws, 0), shared)
            return (Tabulated.of(rule, mapped(_some(draws, some), shared)) for some in chosen)

        rule = fine_enough(factor.width, lambda rule: next(tables(rule, [slice(4)])))
        step, rng = math.ceil(_VALUES_AT_ONCE / rule.count / shape[1]), _stream(seed, factor)
        chosen, found = [slice(k, k + step) for k in range(0, shape[0], step)], []
        for table in tables(rule, chosen):
            scores = rng.standard_normal((*table.peak.centre.shape[:2], shape[1]))
            shares = np.broadcast_to(table.shares, (rule.count, *scores.shape[1:]))
            found.append(np.moveaxis(table._replace(shares=shares).at_scores(scores), 0, -1))
        return np.concatenate(found)

    def log_likelihoods(self, positions: np.ndarray) -> Iterator[Terms]:
        """Of each row. An integrated effect is inferred from the other rows of the row's group."""
        hierarchy, weights = self.hierarchy, self.hierarchy.weights
        params, rows = self.layout.unpack(positions)[0], np.arange(len(weights))
        codes = {name: factor.codes for name, factor in hierarchy.factors.items()}
        if self.form.packing:
            for some, terms, fitted in Conditionals(self.form, positions).left_out():
                yield Terms("rows", terms, weights[some], some, fitted)
            codes[hierarchy.largest.name] = self.form.places[hierarchy.largest.codes]
            rows = np.flatnonzero(codes[hierarchy.largest.name] >= 0)
        if len(rows):
            vectors = {name: params[name] for name in codes}
            plain, columns = self._with_vectors(vectors, hierarchy.columns, codes)
            plain, done = replace(plain, rows={n: v[rows] for n, v in columns.items()}), 0
            for part in plain.log_likelihoods(positions):
                some = rows[done : (done := done + part.values.shape[1])]
                yield Terms("rows", part.values, weights[some], some)

    def observed(self) -> dict[str, np.ndarray]:
        return self.hierarchy.columns

    def _integrates(self, factor: Factor) -> bool:
        return self.form.packing is not None and factor is self.hierarchy.largest

    def _with_vectors(
        self, vectors: Params, columns: Params, codes: Params
    ) -> tuple[Model, Params]:
        """An ordinary model with these effects as its last parameters, and rows for it."""
        hierarchy, model = self.hierarchy, self.hierarchy.model
        rows = {**columns, **{f"group {name}": values for name, values in codes.items()}}

        def own_vectors(params: Params, row: Params) -> Params:
            return {name: params[name][row[f"group {name}"]] for name in vectors}

        def log_likelihood(params: Params, row: Params, data: Tree = None) -> Tree:
            shared = hierarchy.shared(hierarchy.own(params), data)
            return hierarchy.log_likelihood(shared, own_vectors(params, row), row, data)

        def simulate(key: Tree, params: Params, row: Params, *data: Tree) -> Params:
            assert model.simulate is not None
            params = {**params, **hierarchy.named(own_vectors(params, row))}
            return model.simulate(key, params, row, *data)

        init = model.layout.unpack(model.starts[0])[0] | {n: v[0] for n, v in vectors.items()}
        parts: dict[str, Any] = {"log_likelihood": log_likelihood, "simulate": simulate}
        return Model(init, **parts, rows=rows, data=model.data, bounds=model.bounds), rows


def as_frame(table: np.ndarray, labels: pd.Index) -> pd.DataFrame:
    """From (column, group, ...). An effect with several entries has a row for each."""
    index = labels
    if table.ndim > 2:
        entries = table[0, 0].size
        index = pd.MultiIndex.from_frame(
            labels.repeat(entries)
            .to_frame(index=False)
            .assign(entry=np.tile(np.arange(entries), len(labels)))
        )
    return pd.DataFrame(table.reshape(4, -1).T, index, COLUMNS)


def _reported(form: Form) -> list[Factor]:
    factors = list(form.hierarchy.factors.values())
    return factors[:-1] if form.packing else factors


def _joined(hierarchy: Hierarchy, positions: np.ndarray, vectors: Params) -> np.ndarray:
    own = positions[:, : hierarchy.model.layout.size]
    return np.hstack([own, *(values.reshape(len(own), -1) for values in vectors.values())])


def _some(draws: Tree, chosen: int | slice) -> Tree:
    return jax.tree.map(lambda leaf: leaf[chosen], draws)


def _stream(seed: int, factor: Factor) -> np.random.Generator:
    return np.random.default_rng([seed, 0, *factor.name.encode()])


def _places(labels: pd.Index, factor: Factor) -> np.ndarray:
    """Among the fitted groups, or -1. The text "7" would silently miss the number 7."""
    if (
        len({pd.api.types.is_numeric_dtype(np.asarray(each)) for each in (labels, factor.labels)})
        > 1
    ):
        raise InputError(
            f"The labels in {factor.axis!r} are like {labels[:1].tolist()[0]!r}, and the fitted "
            f"ones like {factor.labels[:1].tolist()[0]!r}. Give them the same type."
        )
    return factor.labels.get_indexer(labels)
