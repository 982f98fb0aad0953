"""A NumPyro model with its arguments, and what one run of it shows: its sites, and a start."""

import inspect
import math
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions, factor, handlers
from numpyro.infer import util
from numpyro.primitives import Messenger

from jaxbayes.checks import listed
from jaxbayes.engine.arrays import Tree, as_numbers, first_not_finite, is_number_list
from jaxbayes.engine.devices import place
from jaxbayes.engine.lookups import first_stray, has_lookups
from jaxbayes.engine.tracing import CHANGED, compiled, require_function, trace, with_fewest_fixed
from jaxbayes.engine.transforms import Array, Params, Shape
from jaxbayes.errors import InputError

Message: TypeAlias = dict[str, Any]  # NumPyro's record of one site
Inputs: TypeAlias = dict[str, Any]
Result = TypeVar("Result")

# Starts are tried at these distances from the priors' means, until one is in the support.
_SPREADS = (0.1, *[1.0] * 8, *[2.0] * 8, *[5.0] * 16, *[15.0] * 16)


@dataclass(frozen=True)
class Call:
    """The numeric arguments are `inputs` of compiled code, so new values compile nothing."""

    model: Callable[..., object]
    bound: inspect.BoundArguments
    inputs: Inputs  # by the name that a message would give them

    @classmethod
    def of(cls, model: Callable[..., object], args: tuple[object, ...], kwargs: Inputs) -> Self:
        require_function("model", model)
        signature = inspect.signature(model)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            name = getattr(model, "__name__", "The model")
            raise InputError(f"{name}{signature} cannot be called: {error}.") from None
        inputs: Inputs = {}
        for name, leaf in _leaves(bound):
            if isinstance(leaf, float | list) or hasattr(leaf, "dtype"):
                with suppress(InputError, TypeError):  # what is not numbers is passed as it is
                    array = as_numbers(name, leaf)
                    inputs |= {name: array} if array.ndim or array.dtype.kind == "f" else {}
        return cls(model, bound, inputs)

    def with_fewest_fixed(self, build: Callable[[Self], Result]) -> Result:
        """An argument that the model reads with NumPy or pandas has to be a constant."""

        def with_fixed(fixed: tuple[str, ...]) -> Result:
            return build(
                replace(self, inputs={n: v for n, v in self.inputs.items() if n not in fixed})
            )

        return with_fewest_fixed(with_fixed, tuple(self.inputs))

    @property
    def whole_numbers(self) -> dict[str, int]:
        return {
            n: int(leaf) for n, leaf in _leaves(self.bound) if isinstance(leaf, int | np.integer)
        }

    @property
    def constants(self) -> dict[str, Any]:
        return {name: leaf for name, leaf in _leaves(self.bound) if name not in self.inputs}

    def given(self, inputs: Inputs) -> Callable[[], object]:
        """The model as a function of nothing, with `inputs` in place of those arguments."""
        arguments = _map_leaves(inputs.get, dict(self.bound.arguments))
        bound = inspect.BoundArguments(self.bound.signature, arguments)
        return _ForSampling(partial(self.model, *bound.args, **bound.kwargs))

    def simulate(
        self, key: jax.Array, latent: Params, inputs: Inputs, growing: Collection[str] = ()
    ) -> dict[str, jax.Array]:
        """As `Predictive`, but observed sites are drawn afresh too."""
        kept = {name: value for name, value in latent.items() if name not in growing}
        model = _Grown(_Unobserved(self.given(inputs)), {name: latent[name] for name in growing})
        model = handlers.seed(handlers.substitute(model, data=kept), key)
        return {
            name: site["value"]
            for name, site in handlers.trace(model).get_trace().items()
            if site["type"] == "deterministic"
            or (site["type"] == "sample" and name not in latent and not _is_factor(site))
        }

    def refuse_stray_indices(self, of_sites: Callable[[Tree, Inputs], Tree], params: Tree) -> None:
        with jax.enable_x64(True):
            traced = trace(lambda *arguments: of_sites(*arguments), params, self.inputs)
            stray = has_lookups(traced) and first_stray(traced, params, {"": self.inputs}, None)
        if stray:
            sources = tuple(source[2:-2] for source in stray.sources)
            place = f", in row {stray.row} of the site {sorted(traced.outputs)[stray.output]!r},"
            raise InputError(stray._replace(sources=sources).described(place))


class Site(NamedTuple):
    shape: Shape  # of its value
    terms: Shape | None = None  # of its log density; None for a deterministic site
    latent: bool = False
    discrete: bool = False
    observed: bool = False
    factor: bool = False
    unconstrained: bool = False
    plates: int = 0  # how deeply they nest
    unplated: bool = False  # whether its terms have an axis that no plate or scan declares

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reported(self) -> bool:
        return self.terms is None or (self.latent and not self.discrete)


@dataclass(frozen=True)
class Inspection:
    call: Call
    sites: dict[str, Site]  # in the model's order
    start: dict[str, np.ndarray]  # unconstrained, as all `params` here are
    digest: bytes  # of what the model computed when it was inspected
    looks_up: bool  # whether it indexes an array by the data

    @classmethod
    def of(cls, call: Call, placed: Inputs) -> "Inspection":
        """`placed` is the inputs on the device, since copying them takes as long as a run."""
        sites: dict[str, Site] = {}

        def traced(call: Call) -> Tree:
            return call, trace(partial(_run_once, call, sites), np.zeros(2), call.inputs)

        try:
            call, run = call.with_fewest_fixed(traced)
        except TypeError as error:
            if "float32" not in str(error):
                raise
            raise InputError(
                "The model mixes a float32 array with float64, in which it is sampled. Make that "
                f"array with NumPy, or inside the model. JAX says: {error}"
            ) from error
        _refuse_what_cannot_be_sampled(call, sites)
        if has_lookups(run):
            call.refuse_stray_indices(lambda *given: run(*given)["density"], np.array([0.1, 1.0]))
        host, effort = place("auto", large=False), "least" if run.cost.work < 1e6 else "full"
        program = compiled((Inspection, run), lambda: host.on_demand(run.__call__, effort))  # type: ignore[arg-type]
        summed_out, closest = any(site.discrete for site in sites.values()), dict[str, np.ndarray]()
        for phase, spread in enumerate(_SPREADS, 1):
            found = program(np.array([spread, phase], float), {n: placed[n] for n in call.inputs})
            faults = {n: found["faults"][n] for n in sites if found["faults"].get(n, [0])[0]}
            if summed_out:  # the discrete sites were given one value, which may not suit the data
                faults = {name: fault for name, fault in faults.items() if fault[2]}
            if not faults:
                return cls(
                    call,
                    sites,
                    {n: found["start"][n] for n in sites if n in found["start"]},
                    run.digest,
                    has_lookups(run),
                )
            closest = min(closest or faults, faults, key=lambda f: sum(v[0] for v in f.values()))
            if any(fault[2] for fault in faults.values()):
                break
        raise InputError(_bad_site(call, sites, closest))

    def require_unchanged(self) -> None:
        with jax.enable_x64(True):
            again = trace(partial(_run_once, self.call, {}), np.zeros(2), self.call.inputs)
        if again.digest != self.digest:
            raise InputError(CHANGED)

    @property
    def discrete(self) -> list[str]:
        return [name for name, site in self.sites.items() if site.latent and site.discrete]

    def log_joint(self, params: Params, inputs: Inputs) -> jax.Array:
        return self.log_joint_of(self.call.given(inputs), params)

    def log_joint_of(self, model: Callable[[], object], params: Params) -> jax.Array:
        """With the Jacobians of the constraints."""
        return -util.potential_energy(self._enumerated(model), (), {}, params, bool(self.discrete))

    def log_density_of(self, model: Callable[[], object], constrained: Params) -> jax.Array:
        if not self.discrete:
            return util.log_density(model, (), {}, dict(constrained))[0]
        from numpyro.contrib import funsor

        return funsor.log_density(self._enumerated(model), (), {}, dict(constrained))[0]

    def constrained(self, model: Callable[[], object], params: Params) -> dict[str, jax.Array]:
        found = util.constrain_fn(
            self._enumerated(model), (), {}, params, return_deterministic=True
        )
        # One that depends on a discrete site has gained an axis, and has no one value.
        return {
            n: v
            for n, v in found.items()
            if n in self.sites and jnp.shape(v) == self.sites[n].shape
        }

    def values(self, names: list[str], params: Params, inputs: Inputs) -> dict[str, jax.Array]:
        found = self.constrained(self.call.given(inputs), params)
        return {name: jnp.asarray(found[name]) for name in names if name in found}

    def pointwise(self, params: Params, inputs: Inputs) -> dict[str, jax.Array]:
        model = self.call.given(inputs)
        latent = {
            n: value for n, value in self.constrained(model, params).items() if n in self.start
        }
        terms = util.compute_log_probs(model, (), {}, latent, sum_log_prob=False)[0]
        observed = [name for name, site in self.sites.items() if site.observed]
        return {name: terms[name] for name in self._outcomes or observed}

    def observed(self) -> dict[str, np.ndarray]:
        def values(inputs: Inputs) -> dict[str, jax.Array]:
            model = handlers.substitute(
                self.call.given(inputs), substitute_fn=partial(_start, 0.1, 1.0)
            )
            found = handlers.trace(handlers.seed(model, 0)).get_trace()
            return {name: jnp.asarray(found[name]["value"]) for name in self._outcomes}

        return place("auto", large=False).on_demand(values, "least")(self.call.inputs)

    @property
    def _outcomes(self) -> list[str]:
        return [name for name, site in self.sites.items() if site.observed and not site.factor]

    def _enumerated(self, model: Callable[[], object]) -> Callable[[], object]:
        if not self.discrete:
            return model
        try:
            from numpyro.contrib import funsor
        except ImportError:
            raise InputError(
                f"Summing out the discrete sites {listed(self.discrete)} needs funsor. "
                "Install jaxbayes's extra 'numpyro'."
            ) from None
        deepest = max(site.plates for site in self.sites.values())
        return funsor.enum(funsor.config_enumerate(model), -deepest - 1)


class Only(Messenger):
    """Counts the density of the sample sites in `names` alone, or of all but those."""

    def __init__(self, model: Callable[[], object], names: Collection[str], inside: bool) -> None:
        super().__init__(model)
        self._names, self._inside = names, inside

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and (msg["name"] in self._names) != self._inside:
            msg["fn"] = msg["fn"].mask(False)


class _ForSampling(Messenger):
    def __init__(self, model: Callable[[], object]) -> None:
        super().__init__(model)
        self._latent: Message = {}  # the last one

    def process_message(self, msg: Message) -> None:
        """A module of Flax or Haiku asks for a key, to learn its own shapes."""
        if msg["type"] == "prng_key" and msg["value"] is None:
            msg["value"] = jax.random.key(0)
        if msg["type"] == "plate" and msg["value"] is None:
            raise InputError(
                f"The plate {msg['name']!r} takes a subsample, which would not give the posterior. "
                "Leave subsample_size out: many rows are no burden here."
            )

    def postprocess_message(self, msg: Message) -> None:
        """Under `obs_mask`, the entries that were observed are left as flat, unused parameters."""
        if msg["type"] == "sample" and not msg["is_observed"]:
            self._latent = msg
        elif (
            msg["type"] == "deterministic"
            and self._latent.get("name") == f"{msg['name']}_unobserved"
        ):
            law, value = self._latent["fn"], self._latent["value"]
            transform = distributions.biject_to(law.support)
            free = transform.inv(value)
            normal = -0.5 * free**2
            terms = normal.sum(tuple(range(-law.event_dim, 0)))
            terms -= transform.log_abs_det_jacobian(free, value).reshape(*terms.shape, -1).sum(-1)
            factor(f"_{msg['name']}_unused", jnp.where(law.log_prob(value) == 0, terms, 0))


class _Grown(Messenger):
    """Gives sites their fitted values. One that has grown draws its new entries from its prior."""

    def __init__(self, model: Callable[[], object], fitted: Params) -> None:
        super().__init__(model)
        self._fitted = fitted

    def postprocess_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and (value := self._fitted.get(msg["name"])) is not None:
            grown = jnp.size(msg["value"]) > jnp.size(value)
            msg["value"] = msg["value"].at[*map(slice, value.shape)].set(value) if grown else value


class _Unobserved(Messenger):
    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and msg["is_observed"] and not _is_factor(msg):
            seen = jnp.shape(msg["value"])[: jnp.ndim(msg["value"]) - msg["fn"].event_dim]
            msg["fn"] = msg["fn"].expand(jnp.broadcast_shapes(seen, msg["fn"].batch_shape))
            msg["value"], msg["is_observed"] = None, False


def _run_once(call: Call, sites: dict[str, Site], noise: jax.Array, inputs: Inputs) -> Tree:
    """Fills `sites`. Each site's fault is (bad entries, the first one's row, whether it is NaN)."""
    model = handlers.substitute(
        call.given(inputs), substitute_fn=partial(_start, noise[0], noise[1])
    )
    terms, found = util.compute_log_probs(handlers.seed(model, 0), (), {}, {}, sum_log_prob=False)
    result: dict[str, Inputs] = {"start": {}, "faults": {}, "density": {}}
    sites.clear()
    for name, site in found.items():
        value = site["value"]
        if site["type"] == "deterministic":
            sites[name] = Site(jnp.shape(value))
        if site["type"] != "sample":
            continue
        support, latent = site["fn"].support, not site["is_observed"]
        free = getattr(support, "base_constraint", support) is distributions.constraints.real
        dims = {frame.dim for frame in site["cond_indep_stack"] if frame.dim}
        plates, shape = -min(dims, default=0), jnp.shape(terms[name])
        axes = range(-len(shape) + site.get("_control_flow_done", False), 0)
        unplated = any(shape[axis] > 1 and axis not in dims for axis in axes)
        facts = latent, latent and support.is_discrete, not latent, _is_factor(site), free, plates
        sites[name] = Site(jnp.shape(value), shape, *facts, unplated)
        if sites[name].reported:
            result["start"][name] = distributions.biject_to(support).inv(value)
        bad, missing = ~jnp.isfinite(terms[name]), jnp.zeros((), bool)
        if not latent and not _is_factor(site):
            counted = terms[name] != 0  # a mask makes it 0
            bad |= jnp.logical_not(support(value)) & counted
            missing = jnp.isnan(value).any(tuple(range(-site["fn"].event_dim, 0))) & counted
        by_row = jnp.atleast_1d(bad).any(axis=tuple(range(1, bad.ndim)))
        result["faults"][name] = jnp.array([by_row.sum(), by_row.argmax(), missing.any()])
        result["density"][name] = terms[name].sum()
    return result


def _start(spread: Array, phase: Array, site: Message) -> jax.Array | None:
    """Near the prior's mean. The noise breaks symmetries, and needs no generator to be compiled."""
    if site["type"] != "sample" or site["is_observed"] or site["value"] is not None:
        return None
    law, name = site["fn"], site["name"]
    shape = law.shape(site["kwargs"].get("sample_shape", ()))
    if law.support.is_discrete:
        if not law.has_enumerate_support:
            raise InputError(
                f"The site {name!r} is discrete with no upper limit, so it cannot be summed out. "
                "Observe it, bound it, or make it continuous."
            )
        return jnp.broadcast_to(law.enumerate_support(expand=False)[0], shape)
    if isinstance(law, distributions.Delta):
        raise InputError(f"The site {name!r} is a Delta. Write it as numpyro.deterministic.")
    transform = distributions.biject_to(law.support)
    free = jnp.zeros(transform.inverse_shape(shape))
    with suppress(NotImplementedError):
        mean = transform.inv(jnp.broadcast_to(law.mean, shape))
        free = jnp.where(jnp.isfinite(mean) & (spread < 2), mean, free)
    order = 1 + zlib.crc32(name.encode()) % 1000 + jnp.arange(free.size).reshape(free.shape)
    return transform(free + spread * jnp.sin(phase * order**2))


def _is_factor(site: Message) -> bool:
    return bool(site["infer"].get("is_auxiliary") and site["is_observed"])


def _refuse_what_cannot_be_sampled(call: Call, sites: dict[str, Site]) -> None:
    parameters = call.bound.signature.parameters.values()
    absent = [
        p.name for p in parameters if p.default is None and p.name not in call.bound.arguments
    ]
    latent = [name for name, site in sites.items() if site.latent]
    if absent and latent and not any(site.observed for site in sites.values()):
        raise InputError(
            f"The site {latent[-1]!r} is not observed, nor is any other, and {listed(absent)} was "
            f"not given. Pass the data, or {absent[-1]}=None to sample the prior."
        )
    unplated = [name for name, site in sites.items() if site.unplated]
    if unplated and any(site.discrete for site in sites.values()):
        raise InputError(
            f"The site {unplated[0]!r} has an axis that is in no plate, so the discrete sites "
            "cannot be summed out. Put it in a numpyro.plate, or use .to_event()."
        )
    if not any(site.latent and site.reported for site in sites.values()):
        raise InputError(
            "The model has no continuous site that is not observed, so nothing to sample."
        )


def _bad_site(call: Call, sites: dict[str, Site], faults: dict[str, np.ndarray]) -> str:
    name, (count, row, missing) = next(iter(faults.items()))
    where = f" in row {row}" * bool(sites[name].terms) + f" and {count - 1:,} more" * bool(
        count > 1
    )
    if missing:
        return f"The site {name!r} is observed as NaN{where}. Drop, fill or mask such rows."
    if cause := first_not_finite(call.inputs):
        return f"The site {name!r} has no finite density{where}: {cause}. Drop or fill such rows."
    if sites[name].observed and not sites[name].factor:
        return (
            f"The site {name!r} is observed outside its distribution's support{where}, or that "
            "distribution is invalid there. Correct those values, or change the distribution."
        )
    return f"The site {name!r} has no finite density{where}, from any start. Check its arguments."


def _leaves(bound: inspect.BoundArguments) -> list[tuple[str, Any]]:
    found = list[tuple[str, Any]]()
    _map_leaves(lambda name, leaf: found.append((name, leaf)) or leaf, dict(bound.arguments))  # type: ignore[func-returns-value]
    return found


def _map_leaves(function: Callable[[str, Any], Any], node: Tree, name: str = "") -> Tree:
    """As `jax.tree.map`, which would sort the keys of a dict: a model may rely on their order."""
    if type(node) is dict:
        names = (f"{name}[{key!r}]" if name else key for key in node)
        return {
            key: _map_leaves(function, node[key], n) for key, n in zip(node, names, strict=True)
        }

    def of_leaf(path: tuple[object, ...], leaf: Tree) -> Tree:
        inner = name + jax.tree_util.keystr(path)
        return _map_leaves(function, leaf, inner) if type(leaf) is dict else function(inner, leaf)

    return jax.tree.map_with_path(
        of_leaf, node, is_leaf=lambda n: type(n) is dict or is_number_list(n)
    )
