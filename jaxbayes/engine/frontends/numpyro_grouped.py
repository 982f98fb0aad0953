"""A NumPyro model whose effects were found. After the fit, its sites come from the model itself."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, partial

import jax
import numpy as np
import pandas as pd

from jaxbayes.engine.estimates import summarised
from jaxbayes.engine.frontends.numpyro_call import Inspection
from jaxbayes.engine.frontends.numpyro_effects import Found
from jaxbayes.engine.hierarchy.conditionals import Conditionals
from jaxbayes.engine.hierarchy.fitted import Fitted, as_frame
from jaxbayes.engine.mapping import Terms, map_run
from jaxbayes.engine.model import Estimate, Model
from jaxbayes.engine.tracing import Jaxpr, trace
from jaxbayes.engine.transforms import Params


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Grouped(Model):
    """Its parameters and effects are NumPyro's unconstrained values."""

    found: Found
    inspection: Inspection
    whole: Model  # the same model with every site as a parameter

    def as_fitted(self, fitted: Model) -> Model:
        parts = {each.name: getattr(fitted, each.name) for each in fields(fitted) if each.init}
        parts["labels"] = None  # the sites keep their own shapes
        return _Fitted(**parts, source=self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Fitted(Fitted):
    source: Grouped

    def report(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        kept = [name for name in self._reported if name not in self._deferred]
        return self._sites(kept, self._free(positions))

    def on_demand(self) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        def draws_of(name: str, positions: np.ndarray) -> np.ndarray:
            drawn = self._drawn(np.concatenate(positions), 0) if name in self._dependent else {}
            drawn = {n: v.reshape(positions.shape[:2] + v.shape[1:]) for n, v in drawn.items()}
            return self._sites([name], self._free(positions) | drawn)[name]

        return {name: partial(draws_of, name) for name in self._deferred}

    def estimates(self) -> dict[str, Estimate]:
        """For the effects' sites, and any deterministic one with an entry for each group."""
        counts, sites = {g.count for g in self.source.found.groupings}, self.source.inspection.sites
        names = [n for n in self._reported if not sites[n].latent and counts & {*sites[n].shape}]
        return {name: partial(self._site_estimate, name) for name in (*self._axes, *names)}

    def predict(
        self, positions: np.ndarray, seed: int, /, *args: object, **kwargs: object
    ) -> dict[str, np.ndarray]:
        free = self._free(positions) | self._drawn(positions, seed)
        whole = np.hstack(
            [free[n].reshape(len(positions), -1) for n in self.source.inspection.start]
        )
        return self.source.whole.predict(whole, seed, *args, **kwargs)

    def log_likelihoods(self, positions: np.ndarray) -> Iterator[Terms]:
        name = "_and_".join(self.observed()) or "rows"
        for terms in super().log_likelihoods(positions):
            assert terms.places is not None
            if (real := terms.places < self.source.found.rows).any():
                fitted = None if terms.fitted is None else terms.fitted[real]
                yield Terms(name, terms.values[:, real], None, terms.places[real], fitted)

    def observed(self) -> dict[str, np.ndarray]:
        return self.source.inspection.observed()

    @cached_property
    def _axes(self) -> dict[str, int]:
        return {name: axis for g in self.source.found.groupings for name, axis in g.sites.items()}

    @property
    def _integrated(self) -> list[str]:
        return list(self.hierarchy.largest.effects) if self.form.packing else []

    @property
    def _reported(self) -> list[str]:
        return [name for name, site in self.source.inspection.sites.items() if site.reported]

    @cached_property
    def _deferred(self) -> list[str]:
        large = self.source.whole.on_demand()
        return [name for name in self._reported if name in self._dependent or name in large]

    @cached_property
    def _dependent(self) -> set[str]:
        """The sites whose values are computed from an integrated effect."""
        inspection = self.source.inspection
        with jax.enable_x64(True):
            traced = trace(
                partial(inspection.values, self._reported), inspection.start, inspection.call.inputs
            )
        jaxpr: Jaxpr = getattr(traced.jaxpr, "jaxpr", traced.jaxpr)
        inputs = zip(sorted(inspection.start), jaxpr.invars, strict=False)
        reached = {id(var) for name, var in inputs if name in self._integrated}
        for equation in jaxpr.eqns:
            if reached & {*map(id, equation.invars)}:
                reached |= {*map(id, equation.outvars)}
        outputs = zip(sorted(traced.outputs), jaxpr.outvars, strict=True)
        return {name for name, var in outputs if id(var) in reached}

    def _free(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """The unconstrained values of the sites that were sampled."""
        params = self.layout.unpack(positions)[0]
        factors = [name for name in self.hierarchy.factors if name not in self._integrated]
        effects = self.hierarchy.named({name: params[name] for name in factors})
        return self._as_sites({**self.hierarchy.own(params), **effects}, positions.ndim - 1)

    def _drawn(self, positions: np.ndarray, seed: int) -> dict[str, np.ndarray]:
        if not self._integrated:
            return {}
        factor = self.hierarchy.largest
        vectors = self.vectors(factor, positions, np.arange(factor.count), seed)
        return self._as_sites(factor.split(vectors), 1)

    def _as_sites(self, values: Params, leading: int) -> dict[str, np.ndarray]:
        return {
            name: np.moveaxis(each, leading, leading + self._axes[name])
            if name in self._axes
            else each
            for name, each in values.items()
        }

    def _sites(self, names: list[str], free: Params) -> dict[str, np.ndarray]:
        inspection = self.source.inspection
        if all(inspection.sites[name].unconstrained for name in names):
            return {name: free[name] for name in names}

        def values(draw: Params, inputs: Params) -> dict[str, jax.Array]:
            unused = {
                n: jax.numpy.zeros(v.shape) for n, v in inspection.start.items() if n not in draw
            }
            return inspection.values(names, {**draw, **unused}, dict(inputs))

        return map_run(values, inspection.call.inputs, names, free)

    def _site_estimate(self, name: str, positions: np.ndarray, level: float) -> pd.DataFrame:
        site, factor = self.source.inspection.sites[name], self.hierarchy.largest
        if site.unconstrained:
            return super().estimates()[name](positions, level)
        drawn = {}
        if name in self._dependent:
            conditionals = Conditionals(self.form, positions)
            positions = np.tile(conditionals.representatives, (conditionals.repeats, 1))
            vectors = self.vectors(factor, positions, np.arange(factor.count), None)

            def fill(groups: np.ndarray, values: np.ndarray) -> None:
                vectors[:, groups] = values.reshape(-1, *values.shape[2:])

            conditionals.stratified(fill)
            drawn = self._as_sites(factor.split(vectors), 1)
        free = {n: values[None] for n, values in (self._free(positions) | drawn).items()}
        factor = next(f for f in reversed(self.hierarchy.factors.values()) if f.count in site.shape)
        values = np.moveaxis(
            self._sites([name], free)[name][0], 1 + site.shape.index(factor.count), 1
        )
        return as_frame(summarised(values, level), factor.labels)
