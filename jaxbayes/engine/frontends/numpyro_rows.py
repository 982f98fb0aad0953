"""Finding the rows of a NumPyro model: run it on one row at a time, and see if the sum is right."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.primitives import Messenger

from jaxbayes.checks import listed
from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.devices import place
from jaxbayes.engine.frontends.numpyro_call import Call, Inputs, Inspection, Message, Only
from jaxbayes.engine.tracing import compiled, trace
from jaxbayes.engine.transforms import Params

_FEWEST_ROWS = 2000  # with fewer, the proof takes longer than it saves
_POINTS = 3


def find_rows(inspection: Inspection, placed: Inputs) -> tuple[dict[str, Any] | None, str]:
    """The arguments of a `Model` with rows, if the split is proved; and a note for the user."""
    call, sites = inspection.call, inspection.sites
    count = max((s.terms[0] for s in sites.values() if s.observed and s.terms), default=0)
    # A model with discrete sites has a likelihood for each row only if it is split.
    if count < (2 if inspection.discrete else _FEWEST_ROWS):
        return None, ""
    names = [name for name, site in sites.items() if site.terms and site.terms[0] == count]
    columns = {n: v for n, v in call.inputs.items() if v.shape[:1] == (count,)}
    fixed = [n for n, v in call.constants.items() if getattr(v, "shape", ())[:1] == (count,)]
    if latent := [name for name in names if sites[name].reported]:
        return _whole(f"{listed(latent)} has a parameter for each row")
    if fixed:
        return _whole(f"it reads {listed(fixed)} with NumPy or pandas, and not with jax.numpy")
    if not columns:
        return _whole("its data are not among its arguments")

    def constrain(params: Params, data: Inputs) -> Params:
        found = inspection.constrained(on_one_row(call, count, columns, data), params)
        return {name: found[name] for name in params}

    def log_prior(params: Params, data: Inputs) -> jax.Array:
        return inspection.log_joint_of(
            Only(on_one_row(call, count, columns, data), names, False), params
        )

    def log_likelihood(constrained: Params, row: Inputs, data: Inputs) -> jax.Array:
        model = Only(on_one_row(call, count, columns, data | row), names, True)
        return inspection.log_density_of(model, constrained)

    # The first row stands in wherever the model must be run but its rows do not count.
    data = call.inputs | {name: np.array(column[0]) for name, column in columns.items()}
    row = {name: data[name] for name in columns}
    try:
        shared = trace(constrain, inspection.start, data)
        prior = trace(log_prior, inspection.start, data)
        of_row = trace(log_likelihood, shared.outputs, row, data)
    except Exception as error:  # a model may fail on one row in any way at all
        return _whole(f"it does not run on a single row ({str(error).splitlines()[0][:120]})")

    def in_parts(params: Params, columns: Inputs, data: Inputs) -> jax.Array:
        each = jax.vmap(of_row, (None, 0, None))(shared(params, data), columns, data)
        return prior(params, data) + each.sum()

    def priors(params: Params, inputs: Inputs, data: Inputs) -> jax.Array:
        whole = inspection.log_joint_of(Only(call.given(inputs), names, False), params)
        return jnp.array([whole, prior(params, data)])

    if not agrees(inspection, in_parts, {n: placed[n] for n in columns}, data, priors):
        return _whole("its density is not a sum over rows: one row's term depends on the others")
    found = {"log_likelihood": of_row, "log_prior": prior, "precompute": shared}
    note = f"The model is a sum over {count:,} rows of {', '.join(columns)}, as a check has proved."
    return found | {"rows": columns, "data": data}, note


def on_one_row(
    call: Call, count: int, columns: Collection[str], inputs: Inputs
) -> Callable[[], object]:
    """`inputs` has one row's entry of each of the `columns`."""
    lengths = {name: 1 for name, value in call.whole_numbers.items() if value == count}
    return OneRow(call.given(inputs | lengths | {n: inputs[n][None] for n in columns}), count)


def agrees(
    inspection: Inspection,
    in_parts: Callable[..., jax.Array],
    columns: Inputs,
    data: Tree,
    priors: Callable[..., jax.Array] | None = None,
) -> bool:
    """Whether `in_parts(params, columns, data)` is the whole density, but for a constant.

    `priors` gives another such pair, whose gap the rounding of a huge likelihood could hide.
    """

    def both(params: Params, inputs: Inputs, data: Tree) -> jax.Array:
        parts = in_parts(params, {name: inputs[name] for name in columns}, data)
        pairs = [jnp.array([inspection.log_joint(params, inputs), parts])]
        return jnp.array(pairs + ([priors(params, inputs, data)] if priors else []))

    traced, host = (
        trace(both, inspection.start, inspection.call.inputs, data),
        place("auto", large=False),
    )
    program = compiled((agrees, traced), lambda: host.on_demand(traced.__call__))
    rng, inputs = np.random.default_rng(0), host.put(inspection.call.inputs | columns)
    found = list[np.ndarray]()
    for spread in np.geomspace(1, 1e-3, 12):  # closer in, if points leave the support
        point = {n: v + spread * rng.standard_normal(v.shape) for n, v in inspection.start.items()}
        finite = np.isfinite(values := program(point, inputs, data))
        if (finite[:, 0] != finite[:, 1]).any():
            return False
        found += [values] * bool(finite.all())
        if len(found) == _POINTS:
            whole, parts = np.array(found).T
            gaps, allowed = whole - parts, 1e-7 + 1e-11 * np.abs(whole)
            surest = np.take_along_axis(gaps, allowed.argmin(axis=1, keepdims=True), axis=1)
            return bool((np.abs(gaps - surest) <= 2 * allowed).all())
    return False


class OneRow(Messenger):
    """Shortens a plate whose length is written into the model, and undoes NumPyro's scaling."""

    def __init__(self, model: Callable[[], object], count: int) -> None:
        super().__init__(model)
        self._count, self._plates = count, set[str]()

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "plate" and msg["args"][0] == self._count:
            self._plates.add(msg["name"])
            msg["value"], msg["args"] = jnp.zeros(1, int), (self._count, None)
        elif msg["type"] == "sample":
            for _ in (frame for frame in msg["cond_indep_stack"] if frame.name in self._plates):
                msg["scale"] = msg["scale"] / self._count


def _whole(reason: str) -> tuple[None, str]:
    return None, f"The model was sampled whole, and not row by row, because {reason}."
