"""The result of a run: draws by name, with their diagnostics."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbayes.checks import interval_level, listed, one_of
from jaxbayes.engine.diagnostics import MEASURES, Diagnostics, diagnose, measure
from jaxbayes.engine.transforms import SEPARATOR

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from jaxbayes.engine.model import Model
    from jaxbayes.engine.summary import Summary

_ACRONYMS = ("nuts", "hmc")
_MOST_PLOTTED = 8


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """What every saved file keeps of a run."""

    draws: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    measures: dict[str, np.ndarray]
    sampler: str = "nuts"
    notes: tuple[str, ...] = ()
    interrupted: bool = False
    faults: tuple[str, ...] = ()  # what is known to be wrong, though the draws may not show it


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Record, Mapping[str, np.ndarray]):
    """A mapping from each name to its draws, of shape (chain, draw, ...)."""

    dims: dict[str, list[str]] = field(default_factory=dict)  # name -> its axes after the draw
    coords: dict[str, list[object]] = field(default_factory=dict)  # axis -> its labels
    positions: np.ndarray | None = None  # (chain, draw, position): the sampler's own coordinates
    model: Model | None = None

    @classmethod
    def measured(
        cls, draws: dict[str, np.ndarray], stats: dict[str, np.ndarray], **fields: Any
    ) -> Posterior:
        return cls(draws, stats, measure(draws), **fields)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.draws:
            return self.draws[name]
        prefix = f"{name}{SEPARATOR}"
        inner = (n.removeprefix(prefix).split(SEPARATOR)[0] for n in self if n.startswith(prefix))
        if nested := {key: self[prefix + key] for key in inner}:
            return nested  # type: ignore[return-value]
        raise KeyError(f"{name!r} is not in the posterior, which has {listed(self.draws)}")

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"model": None}  # its functions can seldom be pickled

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    def __len__(self) -> int:
        return len(self.draws)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary()._repr_html_())

    @cached_property
    def diagnostics(self) -> Diagnostics:
        table = np.concatenate([self.measures[name] for name in self])
        divergences = int(self.stats["diverging"].sum())
        return diagnose(self._scalar_names(), table, divergences, self.interrupted, self.faults)

    def summary(self, *, level: float = 0.95) -> Summary:
        """A frame with a row for each scalar. It prints with the verdict, suitably rounded."""
        from jaxbayes.engine.summary import Summary

        tail = (1 - interval_level(level)) / 2
        chains, length = self.stats["lp"].shape
        flat = np.hstack([draws.reshape(chains * length, -1) for draws in self.values()])
        with np.errstate(invalid="ignore", over="ignore"):
            low, high = np.quantile(flat.astype(float), [tail, 1 - tail], axis=0)
            sd = np.where(low == high, 0.0, flat.std(axis=0))
            columns = {"mean": flat.mean(axis=0), "sd": sd, "low": low, "high": high}
        table = np.concatenate([self.measures[name] for name in self])
        summary = Summary(columns | dict(zip(MEASURES, table.T, strict=True)), self._scalar_names())
        sampler = self.sampler.upper() if self.sampler in _ACRONYMS else self.sampler
        run = f"{chains} chains of {length:,} {sampler} draws; "
        run += f"low to high is a {100 * level:g}% interval."
        summary.heading = "\n".join([self.diagnostics.verdict, *self.notes, run])
        return summary

    def plot(self, *names: str) -> Figure:
        """Densities and traces of `names`, or of all. Of many, the 8 with the highest R-hat."""
        from jaxbayes.engine.plots import plot_traces

        chosen = {one_of("name", name, self): self[name] for name in names or self}
        labels = replace(self, draws=chosen)._scalar_names()
        values = np.dstack([draws.reshape(*draws.shape[:2], -1) for draws in chosen.values()])
        rhat = np.concatenate([self.measures[name][:, -1] for name in chosen])
        shown = sorted(np.argsort(-rhat)[:_MOST_PLOTTED])  # constants, with NaN, come last
        return plot_traces({labels[i]: values[..., i].astype(float) for i in shown})

    def to_datatree(self) -> xr.DataTree:
        """The groups `posterior` and `sample_stats`, as ArviZ reads them."""
        import xarray as xr

        chains, length = self.stats["lp"].shape
        coords = {"chain": np.arange(chains), "draw": np.arange(length)}
        variables = {name: (["chain", "draw", *self._axes(name)], self[name]) for name in self}
        labels = {axis: list(values) for name in self for axis, values in self._axes(name).items()}
        stats = {name: (["chain", "draw"], values) for name, values in self.stats.items()}
        return xr.DataTree.from_dict(
            {
                "posterior": xr.Dataset(variables, coords | labels),
                "sample_stats": xr.Dataset(stats, coords),
            }
        )

    def _axes(self, name: str) -> dict[str, Any]:
        if name in self.dims:
            return {axis: self.coords[axis] for axis in self.dims[name]}
        return {f"{name}_dim_{i}": range(size) for i, size in enumerate(self[name].shape[2:])}

    def _scalar_names(self) -> list[str]:
        return [
            f"{name}[{', '.join(map(str, labels))}]" if labels else name
            for name in self
            for labels in product(*self._axes(name).values())
        ]
