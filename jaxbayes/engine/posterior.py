"""The result of a run: draws by name, with their diagnostics."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from jaxbayes.checks import interval_level, listed, one_of, seed_number, whole_number
from jaxbayes.engine.diagnostics import MEASURES, Diagnostics, diagnose, measure
from jaxbayes.engine.estimates import LEVEL, Estimates
from jaxbayes.engine.loo import Loo
from jaxbayes.engine.storage import read_archive, write_archive
from jaxbayes.engine.transforms import SEPARATOR
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from jaxbayes.engine.model import Model
    from jaxbayes.engine.summary import Summary

FORMAT, _VERSION = "jaxbayes posterior", 1
_ACRONYMS = ("nuts", "hmc")
_MOST_PLOTTED, _PLOTTED_SETS = 8, 40
_LOO_VALUES, _FEWEST_LOO_DRAWS = 400_000_000, 400
_LARGEST_GROUP = 2**27  # values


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
class _Saved(Record):
    dims: dict[str, list[str]] = field(default_factory=dict)  # name -> its axes after the draw
    coords: dict[str, list[Any]] = field(default_factory=dict)  # axis -> its labels
    positions: np.ndarray | None = None  # (chain, draw, position): the sampler's own coordinates
    estimates: dict[str, Estimates] = field(default_factory=dict)  # by effect, once worked out


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(_Saved, Mapping[str, np.ndarray]):
    """A mapping from each name to its draws, of shape (chain, draw, ...)."""

    model: Model | None = None
    require_unchanged: Callable[[], None] | None = None  # raises if a global has changed the model

    @classmethod
    def measured(
        cls, draws: dict[str, np.ndarray], stats: dict[str, np.ndarray], **others: Any
    ) -> Posterior:
        return cls(draws, stats, measure(draws), **others)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.draws:
            return self.draws[name]
        if self.model and self.positions is not None and name in self.model.on_demand():
            return self.model.on_demand()[name](self.positions)
        if name in self.estimates:
            self._run(f"Drawing {name!r}")
        prefix = f"{name}{SEPARATOR}"
        inner = (n.removeprefix(prefix).split(SEPARATOR)[0] for n in self if n.startswith(prefix))
        if nested := {key: self[prefix + key] for key in inner}:
            return nested  # type: ignore[return-value]
        raise KeyError(f"{name!r} is not in the posterior, which has {listed(self.draws)}")

    def __contains__(self, name: object) -> bool:
        return name in self.draws or bool(self.model and name in self.model.on_demand())

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {
            "model": None,
            "require_unchanged": None,
        }  # its functions can seldom be pickled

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
        table = self._measures()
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
        table = self._measures()
        summary = Summary(columns | dict(zip(MEASURES, table.T, strict=True)), self._scalar_names())
        sampler = self.sampler.upper() if self.sampler in _ACRONYMS else self.sampler
        run = f"{chains} chains of {length:,} {sampler} draws; "
        run += f"low to high is a {100 * level:g}% interval."
        summary.heading = "\n".join([self.diagnostics.verdict, *self.notes, run])
        return summary

    def effects(self, name: str, *, level: float = LEVEL) -> pd.DataFrame:
        """Each group's value of an effect, with the uncertainty of the other parameters.

        Returns:
            A frame of `mean`, `sd`, `low` and `high`, indexed by the groups' labels.

        Example:
            >>> post.effects("u").nlargest(10, "low")
        """
        known = {*self.estimates, *(self.model.estimates() if self.model else ())}
        arrays = {each for each, draws in self.draws.items() if draws.ndim > 2}
        if not known | arrays:
            raise InputError("The posterior has no value for each group. Use summary() instead.")
        name, level = one_of("name", name, sorted(known | arrays)), interval_level(level)
        if name not in known:  # as when the groups were few enough to be sampled with the rest
            draws = np.concatenate(self[name])
            return Estimates.of_draws(draws, self._axes(name, draws.shape[1:]), level).frame()
        if level == LEVEL and name in self.estimates:
            return self.estimates[name].frame()
        model, positions = self._run("An interval at another level")
        frame = model.estimates()[name](np.concatenate(positions), level)
        if level == LEVEL:
            self.estimates[name] = Estimates.of(frame)
        return frame

    def plot(self, *names: str) -> Figure:
        """Densities and traces of `names`, or of all. Of many, the 8 with the highest R-hat."""
        from jaxbayes.engine.plots import plot_traces

        known = [*self, *(self.model.on_demand() if self.model else ())]
        chosen = {one_of("name", name, known): self[name] for name in names or self}
        measures = self.measures if chosen.keys() <= self.draws.keys() else measure(chosen)
        labels = replace(self, draws=chosen)._scalar_names()
        values = np.dstack([draws.reshape(*draws.shape[:2], -1) for draws in chosen.values()])
        rhat = np.concatenate([measures[name][:, -1] for name in chosen])
        shown = sorted(np.argsort(-rhat)[:_MOST_PLOTTED])  # constants, with NaN, come last
        return plot_traces({labels[i]: values[..., i].astype(float) for i in shown})

    def predict(
        self, *args: object, draws: int | None = None, seed: int = 0, **kwargs: object
    ) -> dict[str, np.ndarray]:
        """Simulate outcomes, with the uncertainty of the parameters.

        Args:
            args, kwargs: nothing, for the fitted data. For new data: `rows=` or `data=` for a
                `Model`, the model's own arguments for NumPyro, or each `pm.Data` by name for PyMC.
            draws: how many of each chain's draws to use, evenly spaced. By default, all.

        Returns:
            Each outcome by name, of shape (chain, draw, ...).

        Example:
            >>> post.predict(x_new)["y"].mean(axis=(0, 1))
        """
        model, positions = self._run("predict", draws)
        flat = positions.reshape(-1, positions.shape[-1])
        found = model.predict(flat, seed_number(seed), *args, **kwargs)
        return {name: v.reshape(positions.shape[:2] + v.shape[1:]) for name, v in found.items()}

    def plot_predictive(self, *, seed: int = 0) -> Figure:
        """The observed outcomes against ones simulated from the fit, which should look alike."""
        from jaxbayes.engine.plots import plot_predictive

        chains, length = self.stats["lp"].shape
        simulated = self.predict(draws=min(length, math.ceil(_PLOTTED_SETS / chains)), seed=seed)
        observed = self._run("plot_predictive")[0].observed()
        if not (names := [name for name in simulated if name in observed]):
            raise InputError(
                f"None of the simulated {listed(simulated)} is among the data. "
                "Have simulate give each outcome the name of its column."
            )
        return plot_predictive({name: (observed[name], simulated[name]) for name in names})

    def loo(self, *, draws: int | None = None) -> Loo:
        """Estimate how well the model predicts each observation when it is left out of the fit.

        Args:
            draws: how many of each chain's draws to use. By default all, or with over 100,000
                observations fewer, down to 400 in all.

        Returns:
            The `elpd`, its `se`, and each observation's `pareto_k`.

        Example:
            >>> post.loo().elpd
        """
        chains, length = self.stats["lp"].shape
        if draws is None:
            wanted = max(_FEWEST_LOO_DRAWS, _LOO_VALUES / self._observation_count())
            draws = min(length, math.ceil(wanted / chains))
        model, positions = self._run("loo", draws)
        return Loo.of(model.log_likelihoods(positions.reshape(-1, positions.shape[-1])), model.unit)

    def to_datatree(self, *, draws: int | None = None, seed: int = 0) -> xr.DataTree:
        """The posterior as ArviZ reads it.

        It has the groups `posterior` and `sample_stats`; and, as far as the model can give them,
        `log_likelihood`, `posterior_predictive` and `observed_data`. Those three are left out if
        one would take over 1 GiB, unless `draws` says how many of each chain's draws to keep.
        """
        import xarray as xr

        kept = self._spaced(draws)
        run = {"chain": np.arange(len(self.stats["lp"])), "draw": np.arange(len(kept))}
        groups = {
            "posterior": {name: values[:, kept] for name, values in self.draws.items()},
            "sample_stats": {name: values[:, kept] for name, values in self.stats.items()},
        }
        observed: dict[str, np.ndarray] = {}
        with suppress(InputError):  # the model has no likelihood of its own, or no simulator
            model, positions = self._run("to_datatree", draws)
            if draws or positions[..., 0].size * self._observation_count() <= _LARGEST_GROUP:
                parts: dict[str, list[np.ndarray]] = {}
                places = list[np.ndarray]()
                for name, values, _, own, _ in model.log_likelihoods(np.concatenate(positions)):
                    places += [] if own is None else [own]
                    parts.setdefault(name, []).append(np.array(np.split(values, len(positions))))
                order = np.hstack(places).argsort() if places else slice(None)
                terms = groups["log_likelihood"] = {
                    n: np.concatenate(p, 2)[:, :, order] for n, p in parts.items()
                }
                simulated, given = self.predict(draws=draws, seed=seed), model.observed()
                observed = {name: given[name] for name in simulated if name in given}
                groups["posterior_predictive"] = {n: simulated[n] for n in observed} or simulated
                if len(terms) == len(observed) == 1:  # ArviZ pairs them by name
                    groups["log_likelihood"] = dict(zip(observed, terms.values(), strict=True))

        def dataset(arrays: dict[str, np.ndarray], leading: dict[str, np.ndarray]) -> xr.Dataset:
            axes = {n: self._axes(n, values.shape[len(leading) :]) for n, values in arrays.items()}
            labels = {axis: list(found) for own in axes.values() for axis, found in own.items()}
            variables = {name: ([*leading, *axes[name]], values) for name, values in arrays.items()}
            return xr.Dataset(variables, leading | labels)

        tree = {name: dataset(arrays, run) for name, arrays in groups.items()}
        return xr.DataTree.from_dict(
            tree | ({"observed_data": dataset(observed, {})} if observed else {})
        )

    def save(self, path: PathLike) -> None:
        """Write the draws, diagnostics and labels to one file, which `jb.load` opens."""
        arrays: dict[str, np.ndarray] = {}

        def member(array: np.ndarray) -> str:
            arrays[name := str(len(arrays))] = array
            return name

        for effect in self.model.estimates() if self.model else ():
            self.effects(effect)
        saved = {each.name: getattr(self, each.name) for each in fields(_Saved)}
        saved["estimates"] = {name: each.plain() for name, each in self.estimates.items()}
        saved["coords"] = {axis: [*map(_plain, labels)] for axis, labels in self.coords.items()}
        write_archive(path, FORMAT, _VERSION, msgspec.to_builtins(saved, enc_hook=member), arrays)

    @classmethod
    def opened(cls, path: PathLike, model: Model | None) -> Posterior:
        with read_archive(path, FORMAT, _VERSION) as (_, header, arrays):
            saved = msgspec.convert(header, _Saved, dec_hook=lambda _, name: arrays[name])
            posterior = cls(**vars(saved), model=model)
            runs = {v.shape[:2] for v in (*posterior.draws.values(), *posterior.stats.values())}
            if len(runs) > 1 or len(posterior._scalar_names()) != len(posterior._measures()):
                raise ValueError("its parts do not agree")
        if model is not None and not posterior._is_of(model):
            raise InputError(
                f"{path} is the posterior of another model. Give the one that was fitted."
            )
        return posterior

    def _is_of(self, model: Model) -> bool:
        if self.positions is None or self.positions.shape[-1] != model.layout.size:
            return False
        found = model.report(self.positions[:, :1])
        return found.keys() == self.draws.keys() and all(
            v.shape[2:] == self[n].shape[2:] and np.allclose(v, self[n][:, :1], equal_nan=True)
            for n, v in found.items()
        )

    def _run(self, task: str, draws: int | None = None) -> tuple[Model, np.ndarray]:
        if self.model is None or self.positions is None:
            raise InputError(
                f"{task} needs the model, which this posterior does not hold. "
                "Open a saved one with jb.load(path, model=model)."
            )
        if self.require_unchanged:
            self.require_unchanged()
        return self.model, self.positions[:, self._spaced(draws)]

    def _spaced(self, draws: int | None) -> np.ndarray:
        length = self.stats["lp"].shape[1]
        draws = length if draws is None else whole_number("draws", draws, least=1, most=length)
        return np.arange(draws) * length // draws

    def _observation_count(self) -> int:
        model, positions = self._run("loo", 1)
        return sum(terms.values.size for terms in model.log_likelihoods(positions[0]))

    def _measures(self) -> np.ndarray:
        return np.concatenate([self.measures[name] for name in self])

    def _axes(self, name: str, shape: tuple[int, ...]) -> dict[str, Sequence[object]]:
        if name in self.dims:
            return {axis: self.coords[axis] for axis in self.dims[name]}
        return {f"{name}_dim_{k}": range(length) for k, length in enumerate(shape)}

    def _scalar_names(self) -> list[str]:
        return [
            f"{name}[{', '.join(map(str, labels))}]" if labels else name
            for name in self
            for labels in product(*self._axes(name, self[name].shape[2:]).values())
        ]


def _plain(label: object) -> object:
    """As JSON holds it. A date, or any other label that is no number, becomes its text."""
    label = label.item() if isinstance(label, np.number | np.bool_) else label
    return label if isinstance(label, int | float | None) else str(label)
