"""A model: what the user has written, in the one form that the engine samples."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Self, TypeAlias

import numpy as np

from jaxbayes.engine.arrays import Table, Tree, as_data, first_not_finite, named_leaves
from jaxbayes.engine.tracing import require_function
from jaxbayes.engine.transforms import Array, Layout, Params, flat
from jaxbayes.errors import InputError

LogDensity: TypeAlias = Callable[..., Array]
Derived: TypeAlias = Callable[[dict[str, np.ndarray]], Params]
Labels: TypeAlias = Mapping[str, Mapping[str, Sequence[object]]]
RowSource: TypeAlias = Table | Callable[[], Iterable[Table]]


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
    simulate: Callable[..., Params] | None = None
    weights: Array = None
    precompute: Callable[..., Tree] | None = None
    vectorised: bool = False
    derived: Derived | None = None
    labels: Labels | None = None
    notes: tuple[str, ...] = ()  # what a front end found; each posterior repeats them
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

    def blame(self) -> str | None:
        """What in the data may keep the density from being finite, with the remedy."""
        found = first_not_finite(named_leaves(self.data, "data"))
        return found and f"{found}. Drop or fill such values."
