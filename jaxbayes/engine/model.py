"""A model: what the user has written, in the one form that the engine samples."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine.arrays import (
    Table,
    Tree,
    as_data,
    as_rows,
    first_not_finite,
    named_leaves,
    whole_numbers,
    with_fixed,
)
from jaxbayes.engine.effects import Effect, check_effects
from jaxbayes.engine.lookups import first_stray, has_lookups
from jaxbayes.engine.mapping import (
    OfDraw,
    Terms,
    as_key,
    for_each_draw,
    keys_for,
    map_draws,
    terms_in_windows,
)
from jaxbayes.engine.rows import WEIGHT, Rows
from jaxbayes.engine.tracing import require_function, trace
from jaxbayes.engine.transforms import Array, Layout, Params, flat
from jaxbayes.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Estimate: TypeAlias = Callable[[np.ndarray, float], "pd.DataFrame"]
LogDensity: TypeAlias = Callable[..., Array]
Derived: TypeAlias = Callable[[dict[str, np.ndarray]], Params]
Labels: TypeAlias = Mapping[str, Mapping[str, Sequence[object]]]
RowSource: TypeAlias = Table | Callable[[], Iterable[Table]]

_TERMS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Parameters, a prior and a likelihood, ready for `jb.sample`. It cannot be changed.

    Each function is a JAX function, and takes `data` as its last argument if there is any.

    Args:
        init: starting values by name, or a list of such starts to search for modes from.
        log_likelihood: with `rows`, `log_likelihood(params, row)` is the log density of one row.
            Without, `log_likelihood(params)` gives that of every observation, or their sum.
        log_prior: `log_prior(params)`, one number. It is flat if left out.
        rows: a dict of arrays whose first axis is the row, or a data frame. For more rows than
            memory holds, a function that returns an iterator of those.
        data: arrays, in any nesting, that all rows share.
        bounds: by name, `(low, high)` with None for no limit, or one of "simplex", "ordered",
            "positive_ordered" and "cholesky_corr". The Jacobian is added for you.
        effects: by name, a `jb.Effect`: a parameter with one value for each group of rows.
        simulate: `simulate(key, params, row)` returns a dict of one row's simulated outcomes, for
            `Posterior.predict`. Without `rows` it is `simulate(key, params)`.
        weights: how many times each row counts.
        precompute: `precompute(params)` is worked out once for all rows, which then get its result
            in place of `params`.
        vectorised: `log_likelihood` takes a block of rows itself, along the last axis of each
            column, and returns a number for each.
        derived: maps the draws, as NumPy arrays of shape (chain, draw, ...), to the quantities
            that are reported and checked in their place.
        labels: names for the axes of reported arrays: `{"beta": {"term": ["age", "dose"]}}`.

    Example:
        >>> def row(params, row):
        ...     return -0.5 * (row["y"] - params["mean"]) ** 2
        >>> model = jb.Model({"mean": 0.0}, log_likelihood=row, rows={"y": [1.2, 0.7, 2.1]})
        >>> jb.sample(model)["mean"].shape
        (4, 1000)
    """

    init: Params | Sequence[Params]
    _: KW_ONLY
    log_likelihood: LogDensity | None = None
    log_prior: LogDensity | None = None
    rows: RowSource | None = None
    data: Tree = None
    bounds: Params | None = None
    effects: Mapping[str, Effect] | None = None
    simulate: Callable[..., Params] | None = None
    weights: Array = None
    precompute: Callable[..., Tree] | None = None
    vectorised: bool = False
    derived: Derived | None = None
    labels: Labels | None = None
    notes: tuple[str, ...] = ()  # what a front end found; each posterior repeats them
    row_size: int = 1  # how many rows of the user's each of these holds
    unit: ClassVar[str] = "observations"  # what `log_likelihoods` has a term for
    layout: Layout = field(init=False)
    starts: np.ndarray = field(init=False)  # (start, position)

    def __post_init__(self) -> None:
        for name in ("log_likelihood", "log_prior", "simulate", "precompute", "derived"):
            if getattr(self, name) is not None:
                require_function(name, getattr(self, name))
        if self.log_likelihood is None and (self.rows is not None or self.log_prior is None):
            raise InputError("The model has no log_likelihood. Give the log density of the data.")
        if self.rows is None and (self.weights is not None or self.precompute or self.vectorised):
            raise InputError("weights, precompute and vectorised need rows. Give rows= too.")
        several = isinstance(self.init, list | tuple) and self.init
        inits: list[Tree] = [*self.init] if several else [self.init]
        layout = Layout.of(inits[0], self.bounds)
        if self.effects is not None:
            check_effects(self.effects, inits[0], self.rows is not None and not self.vectorised)
        object.__setattr__(self, "layout", layout)
        object.__setattr__(self, "starts", np.array([layout.pack(start) for start in inits]))
        object.__setattr__(self, "data", as_data(self.data))

    def __repr__(self) -> str:
        shapes = ", ".join(f"{p.name}{list(p.shape) or ''}" for p in self.layout.parameters)
        return "\n".join([f"{type(self).__name__}({shapes})", *self.notes])

    def with_data(self, data: Tree, derived: Derived | None) -> Self:
        """For another data set that is already arrays, with nothing checked or worked out again."""
        other = copy.copy(self)
        vars(other).update(data=data, derived=derived)
        return other

    def report(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """What is reported of (chain, draw, position), by name."""
        params = self.layout.unpack(positions)[0]
        found = params if self.derived is None else self.derived(params)
        if not isinstance(found, Mapping) or not all(
            np.shape(values)[:2] == positions.shape[:2] for values in flat(found).values()
        ):
            raise InputError("derived must return a dict of arrays of shape (chain, draw, ...).")
        reported = {name: np.array(values, order="C") for name, values in flat(found).items()}
        for name, axes in (self.labels or {}).items():
            if name not in reported or reported[name].shape[2:] != tuple(map(len, axes.values())):
                raise InputError(
                    f"labels[{name!r}] fits no reported array. Label each of its axes."
                )
        return reported

    def predict(
        self, positions: np.ndarray, seed: int, /, *args: Any, **kwargs: Any
    ) -> dict[str, np.ndarray]:
        """Outcomes simulated for each of (draw, position). It may be given `rows` or `data`."""
        if self.simulate is None:
            raise InputError(
                "The model has no simulate function. Give one to jb.Model, to predict."
            )
        simulate, (rows, data) = self.simulate, self._new_inputs(*args, **kwargs)
        given = _passing(data)

        def outcomes(draw: Tree, shared: Tree) -> dict[str, jax.Array]:
            key, (columns, data) = as_key(draw[0]), shared
            if columns is None:
                found = simulate(key, draw[1], *given(data))
            else:
                keys = jax.random.split(key, len(jax.tree.leaves(columns)[0]))
                found = jax.vmap(lambda k, row: simulate(k, draw[1], row, *given(data)))(
                    keys, columns
                )
            if not isinstance(found, Mapping):
                raise InputError("simulate did not return a dict. Return one like {'y': y}.")
            return dict(found)

        draws, shared = (
            (keys_for(len(positions), seed), self.layout.unpack(positions)[0]),
            (rows, data),
        )
        first = jax.tree.map(lambda leaf: leaf[0], draws)
        with jax.enable_x64(True):
            traced = trace(lambda draw, *shared: outcomes(draw, shared), first, *shared)
            named = {"rows": rows, "data": data}
            if has_lookups(traced) and (stray := first_stray(traced, first, named, None)):
                raise InputError(stray.described(f", in row {stray.row},"))
        return map_draws(outcomes, draws, shared)

    def log_likelihoods(self, positions: np.ndarray) -> Iterator[Terms]:
        """Of every observation under each of (draw, position), a few observations at a time."""
        if self.rows is None or self.log_likelihood is None:
            yield from self.unsplit_log_likelihoods(positions)
            return
        draws = self.layout.unpack(positions)[0]
        likelihood, given = self.log_likelihood, _passing(self.data)

        def of_rows(params: Params, shared: Tree) -> dict[str, jax.Array]:
            columns, rest = shared[0], given(shared[1])
            params = self.precompute(params, *rest) if self.precompute else params
            if self.vectorised:
                block = {name: jnp.moveaxis(values, 0, -1) for name, values in columns.items()}
                return {"rows": likelihood(params, block, *rest)}
            return {"rows": jax.vmap(lambda row: likelihood(params, row, *rest))(columns).ravel()}

        rows, mapped = Rows(self.rows, self.weights, 0), None
        size = min(rows.total, max(1, _TERMS_AT_ONCE // len(positions)))
        for piece in rows.pieces(repeat(size)):
            weights = piece.pop(WEIGHT)
            shared = {n: np.resize(v, (size, *v.shape[1:])) for n, v in piece.items()}, self.data
            mapped = mapped or for_each_draw(of_rows, self.layout.unpack(positions[0])[0], shared)
            yield Terms("rows", mapped(draws, shared)["rows"][:, : len(weights)], weights)

    def unsplit_log_likelihoods(self, positions: np.ndarray) -> Iterator[Terms]:
        if (found := self.pointwise()) is None:
            raise InputError(
                "The model does not say which part of its density is the likelihood. "
                "Make a jb.Model with log_likelihood and log_prior."
            )
        return terms_in_windows(found[0], self.layout.unpack(positions)[0], found[1])

    def pointwise(self) -> tuple[OfDraw, Tree] | None:
        """For a model without rows: each observation's log density by name, and what that needs."""
        likelihood, given = self.log_likelihood, _passing(self.data)

        def terms(params: Params, data: Tree) -> dict[str, jax.Array]:
            found: Tree = likelihood and likelihood(params, *given(data))
            return dict(found) if isinstance(found, Mapping) else {"observations": found}

        return (terms, self.data) if likelihood else None

    def observed(self) -> dict[str, np.ndarray]:
        """Arrays that may be the outcomes, under the names that `predict` gives those."""
        if self.rows is not None:
            return {} if callable(self.rows) else as_rows(self.rows)
        return dict(self.data) if isinstance(self.data, Mapping) else {}

    def outcome_labels(self) -> Labels:
        return {}

    def on_demand(self) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        """Quantities too large to keep, each as a function of (chain, draw, position)."""
        return {}

    def estimates(self) -> dict[str, Estimate]:
        """For each effect, a function from (draw, position) and a level to its estimates."""
        return {}

    def as_fitted(self, fitted: "Model") -> "Model":
        """What a posterior holds of a model with effects, which a front end may add to."""
        return fitted

    def _new_inputs(self, rows: Table = None, data: Tree = None) -> tuple[Tree, Tree]:
        rows = self.rows if rows is None else rows
        if callable(rows):
            raise InputError("The fitted rows came in chunks. Give predict a table of rows.")
        return None if rows is None else as_rows(rows), self.data if data is None else as_data(data)

    def blame(self) -> str | None:
        """What in the data may keep the density from being finite, with the remedy."""
        found = first_not_finite(named_leaves(self.data, "data"))
        return found and f"{found}. Drop or fill such values."


def _passing(data: Tree) -> Callable[[Tree], list[Tree]]:
    """From traced data to a function's last arguments. Whole numbers stay known, to be shapes."""
    return lambda traced: [] if data is None else [with_fixed(traced, whole_numbers(data))]
