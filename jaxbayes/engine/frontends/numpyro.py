"""NumPyro models. The density, transforms and enumeration are NumPyro's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.devices import place
from jaxbayes.engine.frontends.numpyro_call import Call, Inputs, Inspection
from jaxbayes.engine.frontends.numpyro_effects import find_effects
from jaxbayes.engine.frontends.numpyro_rows import find_rows
from jaxbayes.engine.mapping import OfDraw, Terms, as_key, keys_for, map_draws, map_run
from jaxbayes.engine.model import Model
from jaxbayes.engine.tracing import Traced, trace
from jaxbayes.engine.transforms import Params
from jaxbayes.errors import InputError

_LARGEST_KEPT = 5000  # values in one draw of a deterministic site; a larger one is made on demand


def model_of(model: Callable[..., object], args: tuple[object, ...], kwargs: Inputs) -> Model:
    with jax.enable_x64(True):
        call = Call.of(model, args, kwargs)
        placed = place("auto", large=False).put(call.inputs)
        inspection = Inspection.of(call, placed)
        call = inspection.call
        grouped, about_effects = find_effects(inspection)
        found, note = (None, "") if grouped else find_rows(inspection, placed)
        observed = (
            any(site.observed for site in inspection.sites.values()) and not inspection.discrete
        )
        terms = (
            trace(lambda *given: inspection.pointwise(*given), inspection.start, call.inputs)
            if observed
            else None
        )
    kept = [name for name, site in inspection.sites.items() if site.reported]
    large = [
        n
        for n in kept
        if not inspection.sites[n].latent and inspection.sites[n].size > _LARGEST_KEPT
    ]
    notes = [*filter(None, (about_effects, note))]
    if inspection.discrete:
        notes.append(f"The discrete sites {', '.join(inspection.discrete)} were summed out.")
    if large:
        notes.append(f"Draws of {', '.join(large)} are large, so they are made when asked for.")
    plain = all(inspection.sites[name].unconstrained for name in kept)
    whole = NumPyroModel(
        inspection.start,
        **(found or {"log_prior": inspection.log_joint, "data": call.inputs}),
        derived=None if plain else partial(_sites, inspection, [n for n in kept if n not in large]),
        notes=tuple(notes),
        inspection=inspection,
        terms=terms,
        large=tuple(large),
        effects_of=tuple(name for each in grouped.groupings for name in each.sites)
        if grouped
        else (),
    )
    if grouped is None:
        return whole
    from jaxbayes.engine.frontends.numpyro_grouped import Grouped  # pandas is slow to import

    return Grouped(
        **grouped.parts, notes=whole.notes, found=grouped, inspection=inspection, whole=whole
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NumPyroModel(Model):
    """Its parameters are NumPyro's unconstrained values, and `derived` constrains them."""

    inspection: Inspection
    large: tuple[str, ...] = field(default=())
    terms: Traced | None = None  # traced at once, since a global that the model reads may change
    effects_of: tuple[str, ...] = ()  # sites that may have entries for new groups when predicting

    def predict(
        self, positions: np.ndarray, seed: int, /, *args: object, **kwargs: object
    ) -> dict[str, np.ndarray]:
        self.inspection.require_unchanged()
        inspection, fitted = self.inspection, self.inspection.call
        call = Call.of(fitted.model, args, kwargs) if args or kwargs else fitted
        draws = self.report(positions[None])
        latent = {name: draws[name][0] for name in inspection.start}
        keys = keys_for(len(positions), seed)

        def run(call: Call) -> dict[str, np.ndarray]:
            def simulate(draw: Tree, inputs: Tree) -> dict[str, jax.Array]:
                return call.simulate(as_key(draw[0]), draw[1], inputs, self.effects_of)

            call.refuse_stray_indices(simulate, jax.tree.map(lambda leaf: leaf[0], (keys, latent)))
            return map_draws(simulate, (keys, latent), call.inputs)

        found = call.with_fewest_fixed(run)
        # A deterministic site as large as the data would crowd out what was asked for.
        return {name: values for name, values in found.items() if name not in self.large} or found

    def log_likelihoods(self, positions: np.ndarray) -> Iterator[Terms]:
        outcomes = [site.terms for site in self.inspection.sites.values() if site.observed]
        one_a_row = len(outcomes) == 1 and len(outcomes[0] or ()) == 1
        if self.rows is not None and (one_a_row or self.inspection.discrete):
            name = "_and_".join(self.observed()) or "rows"
            return (terms._replace(name=name) for terms in super().log_likelihoods(positions))
        if self.inspection.discrete:
            raise InputError(
                "The observations share discrete sites that were summed out, so none has a "
                "likelihood of its own."
            )
        return super().unsplit_log_likelihoods(positions)

    def pointwise(self) -> tuple[OfDraw, Tree] | None:
        return (self.terms, self.inspection.call.inputs) if self.terms else None

    def observed(self) -> dict[str, np.ndarray]:
        return self.inspection.observed()

    def on_demand(self) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        def draws_of(name: str, positions: np.ndarray) -> np.ndarray:
            self.inspection.require_unchanged()
            return _sites(self.inspection, [name], self.layout.unpack(positions)[0])[name]

        return {name: partial(draws_of, name) for name in self.large}


def _sites(inspection: Inspection, names: list[str], draws: Params) -> dict[str, np.ndarray]:
    """The values of those sites, from unconstrained draws as (chain, draw, ...)."""
    return map_run(partial(inspection.values, names), inspection.call.inputs, names, draws)
