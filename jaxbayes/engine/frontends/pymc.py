"""PyMC models, through PyMC's own JAX backend."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxbayes.checks import listed
from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.mapping import OfDraw, map_draws, map_run
from jaxbayes.engine.model import Labels, Model
from jaxbayes.engine.tracing import Traced, trace
from jaxbayes.engine.transforms import Params
from jaxbayes.errors import InputError

Graph: TypeAlias = Any  # a pymc.Model
Variable: TypeAlias = Any  # of PyTensor


def from_pymc(model: Graph = None) -> Model:
    """A PyMC model, unchanged, ready for `jb.sample`.

    Args:
        model: a `pymc.Model`. It may be left out inside the model's `with` block.

    Returns:
        A `Model` whose posterior has every free and deterministic variable, with its dims.

    Example:
        >>> post = jb.sample(jb.from_pymc(model))
    """
    try:
        import pymc
    except ImportError as error:
        raise ImportError("from_pymc needs PyMC. Install jaxbayes's extra 'pymc'.") from error
    from pymc.initial_point import make_initial_point_fn
    from pytensor import config

    model = pymc.Model.get_context(error_if_none=False) if model is None else model
    if not isinstance(model, pymc.Model):
        raise InputError("model is not a pymc.Model. Give the object that `with pm.Model()` makes.")
    if discrete := [variable.name for variable in model.discrete_value_vars]:
        raise InputError(
            f"The variables {listed(discrete)} are discrete and not observed. Sum them out, with "
            "pm.Mixture or pymc_extras.marginalize."
        )
    with config.change_flags(mode="FAST_COMPILE", cxx=""):  # it runs only once
        start = make_initial_point_fn(model=model, jitter_rvs=set())(0)
    start = {
        variable.name: np.asarray(start[variable.name], float) for variable in model.value_vars
    }
    names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    reported = {v.name: v for v in model.unobserved_value_vars if v.name in names}
    density = _traced(model, {"": model.logp()}, start)
    values = _traced(model, reported, start)
    labels = {
        name: {
            axis or f"{name}_dim_{k}": model.coords.get(axis) or range(length)
            for k, (axis, length) in enumerate(zip(axes, values.outputs[name].shape, strict=True))
        }
        for name, axes in model.named_vars_to_dims.items()
        if name in reported and len(axes) == values.outputs[name].ndim
    }
    return PyMCModel(
        start,
        log_prior=lambda params: density(params, None)[""],
        derived=partial(map_run, values, None, names),
        labels=labels,
        graph=model,
        fitted={v.name: v.get_value() for v in model.data_vars},
        coords=dict(model.coords),
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PyMCModel(Model):
    """Its parameters are PyMC's transformed values, and `derived` turns them back."""

    graph: Graph
    fitted: Mapping[str, np.ndarray]  # each `pm.Data` as it was, since the user may set it later
    coords: Mapping[str, Sequence[object] | None]

    def predict(
        self, positions: np.ndarray, seed: int, /, *args: Any, **kwargs: Any
    ) -> dict[str, np.ndarray]:
        import pymc
        import xarray

        coords, data = kwargs.pop("coords", None), dict(*args, **kwargs)
        if unknown := [name for name in data if name not in self.fitted]:
            raise InputError(
                f"The model has no pm.Data {listed(unknown)}, only {listed(self.fitted)}."
            )
        draws, graph = self.report(positions[None]), self.graph
        variables = {}
        for name in (variable.name for variable in graph.free_RVs):
            axes = (self.labels or {}).get(name) or [
                f"{name}_dim_{k}" for k in range(draws[name].ndim - 2)
            ]
            variables[name] = ("chain", "draw", *axes), draws[name]
        known = {a: list(v) for n in variables for a, v in (self.labels or {}).get(n, {}).items()}
        posterior = xarray.Dataset(variables, known | {"chain": [0], "draw": range(len(positions))})
        with self._with_data(data, coords):
            options = {"random_seed": seed, "progressbar": False, "return_inferencedata": False}
            found = pymc.sample_posterior_predictive(posterior, graph, **options)
        return {name: np.asarray(values[0]) for name, values in found.items()}

    def pointwise(self) -> tuple[OfDraw, Tree] | None:
        if not (observed := self.graph.observed_RVs):
            return None
        with self._with_data({}, None):
            terms = zip(observed, self.graph.logp(observed, sum=False), strict=True)
            start = self.layout.unpack(self.starts[0])[0]
            return _traced(self.graph, {rv.name: term for rv, term in terms}, start), None

    def observed(self) -> dict[str, np.ndarray]:
        from pymc.pytensorf import extract_obs_data

        with self._with_data({}, None):
            values = self.graph.rvs_to_values
            return {rv.name: extract_obs_data(values[rv]) for rv in self.graph.observed_RVs}

    def outcome_labels(self) -> Labels:
        dims = self.graph.named_vars_to_dims
        named = {rv.name: dims.get(rv.name, [None]) for rv in self.graph.observed_RVs}
        return {
            name: {axis: self.coords[axis] or () for axis in axes}
            for name, axes in named.items()
            if all(self.coords.get(axis) for axis in axes)
        }

    def blame(self) -> str | None:
        found = self.pointwise()
        start = self.layout.unpack(self.starts)[0]
        for name, terms in map_draws(found[0], start, None).items() if found else ():
            if len(bad := np.argwhere(~np.isfinite(np.atleast_1d(terms[0])))):
                return (
                    f"{name!r} has no finite density in row {bad[0][0]}. Check that row for NaN, "
                    "and for a value outside the distribution's support."
                )
        return None

    @contextmanager
    def _with_data(
        self, new: Mapping[str, object], coords: Mapping[str, object] | None
    ) -> Iterator[None]:
        import pymc

        graph = self.graph
        before = {name: graph[name].get_value() for name in self.fitted}, dict(graph.coords)
        try:
            pymc.set_data({**self.fitted, **new}, graph, coords={**self.coords, **(coords or {})})
            yield
        finally:
            pymc.set_data(before[0], graph, coords=before[1])


def _traced(model: Graph, outputs: dict[str, Variable], start: Params) -> Traced:
    """A function of (params, None), with the model's data as they are now."""
    with _settings_kept():
        from pymc.sampling.jax import get_jaxified_graph

        function: Callable[..., Tree] = get_jaxified_graph(model.value_vars, [*outputs.values()])

    def named(params: Params, _: None) -> dict[str, jax.Array]:
        found = function(*(params[variable.name] for variable in model.value_vars))
        return dict(zip(outputs, found, strict=True))

    with jax.enable_x64(True):
        return trace(named, start, None)


@contextmanager
def _settings_kept() -> Iterator[None]:
    """Importing PyMC's JAX backend asks XLA for 100 devices, and turns float64 on for good."""
    flags, x64 = os.environ.get("XLA_FLAGS"), jax.enable_x64.value
    try:
        with jax.enable_x64(True):
            yield
    finally:
        jax.config.update("jax_enable_x64", x64)
        os.environ.pop("XLA_FLAGS", None)
        os.environ.update({} if flags is None else {"XLA_FLAGS": flags})
