"""A model's effects, gathered into factors: the ways in which its rows are grouped."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from tempfile import TemporaryFile
from typing import IO

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxbayes.checks import listed
from jaxbayes.engine import cluster
from jaxbayes.engine.arrays import (
    Table,
    Tree,
    as_rows,
    as_weights,
    column_names,
    first_not_finite,
    named_leaves,
)
from jaxbayes.engine.density import Density
from jaxbayes.engine.effects import Effect
from jaxbayes.engine.hierarchy.hoisting import RowDensity
from jaxbayes.engine.model import Model
from jaxbayes.engine.rows import Chunk, Kinds, Rows, is_empty, same_kinds
from jaxbayes.engine.transforms import Array, Params
from jaxbayes.errors import InputError
from jaxbayes.files import in_temporary_folder

_COPIES = 3  # of the rows, in a fit: as they came, in packs, and in blocks


@dataclass(frozen=True, eq=False)
class Factor:
    """The effects that share one grouping. A group's values of them all make one vector."""

    effects: dict[str, Effect]
    labels: pd.Index
    codes: np.ndarray  # each row's group
    given: dict[str, np.ndarray]  # columns, with an entry for each group
    parents: dict[str, np.ndarray]  # for each factor that this lies within, each group's group

    @property
    def name(self) -> str:
        return next(iter(self.effects))

    @property
    def by(self) -> tuple[str, ...]:
        return tuple(self.effects[self.name].by)

    @property
    def axis(self) -> str:
        return "_and_".join(self.by)

    @property
    def count(self) -> int:
        return len(self.labels)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=self.count)

    @property
    def width(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: np.empty(effect.shape).shape for name, effect in self.effects.items()}

    def split(self, vectors: Array) -> dict[str, Array]:
        """Each effect by name, from (..., entry)."""
        found, start = {}, 0
        for name, shape in self.shapes.items():
            part = vectors[..., start : (start := start + math.prod(shape))]
            found[name] = part.reshape(vectors.shape[:-1] + shape)
        return found


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A model with effects, read: its rows as numbers, and its factors, the smallest first."""

    model: Model
    columns: dict[str, np.ndarray]
    weights: np.ndarray
    factors: dict[str, Factor]

    @classmethod
    def of(cls, model: Model, memory: float) -> "Hierarchy":
        """Chunks of rows that take more bytes than `memory` are kept on disk."""
        effects = model.effects or {}
        groupings = list(dict.fromkeys(tuple(effect.by) for effect in effects.values()))
        columns, coded = read_groups(model.rows, groupings, memory)
        if cluster.size() > 1:
            codes = coded[groupings[0]][0]
            if len(set(cluster.gathered(partial(zlib.crc32, codes.tobytes())))) > 1:
                raise InputError("A model with effects needs all its rows in every process.")
        factors: dict[str, Factor] = {}
        for by in sorted(groupings, key=lambda by: len(coded[by][1])):
            (codes, labels), own = coded[by], {n: e for n, e in effects.items() if e.by == by}
            given = {
                name: for_each_group(name, columns, codes, len(labels))
                for effect in own.values()
                for name in effect.given
            }
            outer = {n: _if_constant(f.codes, codes, len(labels)) for n, f in factors.items()}
            parents = {name: found for name, found in outer.items() if found is not None}
            factors[next(iter(own))] = Factor(own, labels, codes, given, parents)
        return cls(model, columns, as_weights(model.weights, len(codes)), factors)

    @property
    def largest(self) -> Factor:
        return [*self.factors.values()][-1]

    def factor_of(self, name: str) -> Factor:
        return next(factor for factor in self.factors.values() if name in factor.effects)

    def own(self, params: Params) -> Params:
        return {name: value for name, value in params.items() if name not in self.factors}

    def shared(self, params: Params, data: Tree) -> Params:
        """What the density of a row gets as `params`, before the effects are added."""
        if self.model.precompute is None:
            return params
        if not isinstance(found := self.model.precompute(params, *if_any(data)), Mapping):
            raise InputError("precompute must return a dict, which the effects are added to.")
        return found

    def log_likelihood(self, shared: Params, vectors: Params, row: Params, data: Tree) -> Array:
        """Of one row, given its own group's vector for each factor."""
        assert self.model.log_likelihood is not None
        found = self.model.log_likelihood({**shared, **self.named(vectors)}, row, *if_any(data))
        return jnp.asarray(found, float).reshape(())

    def log_prior(
        self, factor: Factor, params: Params, vectors: Params, given: Params, data: Tree
    ) -> Array:
        """Of one group. `vectors` has its own, and that of each group that it lies within."""
        params, total = {**params, **given, **self.named(vectors)}, jnp.zeros(())
        for name, effect in factor.effects.items():
            try:
                terms = effect.log_prior(params, params[name], *if_any(data))
            except KeyError as error:
                if error.args[0] not in {*(self.model.effects or ()), *self.columns}:
                    raise
                raise InputError(
                    f"The log_prior of {name!r} reads {error.args[0]!r}. It can read an effect "
                    "whose groups contain its own, and the columns that its given= names."
                ) from None
            if not isinstance(terms, jax.Array | np.ndarray | float):
                raise InputError(f"The log_prior of {name!r} must return a log density.")
            total = total + jnp.sum(terms)
        return total

    def blame(self) -> str | None:
        read = {name: self.columns[name] for name in self.of_row.read}
        found = first_not_finite(named_leaves(read, "rows"))
        return f"{found}. Drop or fill such rows." if found else self.model.blame()

    def named(self, vectors: Params) -> dict[str, Array]:
        parts = (self.factors[name].split(vector) for name, vector in vectors.items())
        return {name: value for part in parts for name, value in part.items()}

    @cached_property
    def used(self) -> dict[str, np.ndarray]:
        """The columns that `of_row` needs."""
        return self.of_row.columns(self.columns)

    @cached_property
    def of_row(self) -> RowDensity:
        """Once it has passed the usual checks."""
        model, effects = (
            self.model,
            self.named({name: np.zeros(factor.width) for name, factor in self.factors.items()}),
        )

        def shared(params: Params, data: Tree = None) -> Params:
            own = {name: value for name, value in params.items() if name not in effects}
            return {**self.shared(own, data), **{name: params[name] for name in effects}}

        plain = Model(
            model.layout.unpack(model.starts[0])[0] | effects,
            log_likelihood=model.log_likelihood,
            rows=self.columns,
            data=model.data,
            precompute=shared,
        )
        with jax.enable_x64(True):
            density = Density.of(plain, rows := Rows(self.columns, self.weights, math.inf))
            density.refuse_stray_indices(plain.starts[0], plain.data, rows)
        assert density.of_row is not None
        assert density.precompute is not None
        count = len(jax.tree.leaves(density.precompute.outputs))
        return RowDensity(density.of_row, count, tuple(sorted(self.columns)))


def read_groups(
    rows: Table, groupings: Sequence[tuple[str, ...]], memory: float
) -> tuple[dict[str, np.ndarray], dict[tuple[str, ...], tuple[np.ndarray, pd.Index]]]:
    """The numeric columns; and for each grouping, every row's group and the groups' labels."""
    names = list(dict.fromkeys(name for by in groupings for name in by))
    columns, labels = _joined(rows(), names, memory) if callable(rows) else _split(rows, names)
    return columns, {by: _coded(labels[list(by)]) for by in groupings}


def if_any(data: Tree) -> tuple[Tree, ...]:
    return () if data is None else (data,)


def _split(table: Table, names: list[str]) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """The numeric columns, and the labels."""
    present = column_names(table)
    if missing := [name for name in names if name not in present]:
        raise InputError(
            f"An effect is by {missing[0]!r}, but rows has only the columns {listed(present)}."
        )
    labels = {name: _as_labels(name, table[name]) for name in names}
    text = [name for name in names if labels[name].dtype.kind not in "biuf"]
    blanks = {name: np.broadcast_to(0, len(labels[name])) for name in text}
    columns = as_rows({name: blanks.get(name, table[name]) for name in present})
    return {n: c for n, c in columns.items() if n not in text}, pd.DataFrame(labels, copy=False)


def _joined(
    chunks: Iterable[Table], names: list[str], memory: float
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """A group's rows may lie in any chunks, so all are kept: in temporary files, if large."""
    labels, kinds, held, size = list[pd.DataFrame](), Kinds(), list[Chunk](), 0
    with ExitStack() as stack:
        files: dict[str, IO[bytes]] = {}
        for chunk in (chunk for chunk in chunks if not is_empty(chunk)):
            columns, own = _split(chunk, names)
            kinds, size = same_kinds(columns, kinds), size + sum(c.nbytes for c in columns.values())
            labels.append(own.copy())  # a reader may fill the same buffer again
            held.append({name: column.copy() for name, column in columns.items()})
            if size > memory / _COPIES:
                _move_to_files(held, files, stack)
        if not labels:
            raise InputError("rows gave no rows. It must return a fresh iterator on each call.")
        count = sum(map(len, labels))
        columns = {
            name: np.asarray(np.memmap(files[name], kind, "r", shape=(count, *shape)))
            if files
            else np.concatenate([part.pop(name) for part in held])
            for name, (kind, shape) in kinds.items()
        }
    return columns, pd.concat(labels, ignore_index=True)


def _move_to_files(held: list[Chunk], files: dict[str, IO[bytes]], stack: ExitStack) -> None:
    with in_temporary_folder("keep the rows"):
        for name, column in (pair for chunk in held for pair in chunk.items()):
            if name not in files:
                files[name] = stack.enter_context(TemporaryFile(buffering=0))  # noqa: SIM115
            column.tofile(files[name])
    held.clear()


def _as_labels(name: str, column: object) -> pd.Series:
    if not isinstance(column, pd.Series | pd.Categorical | list):
        column = np.asarray(column)
    try:
        return pd.Series(column, copy=False).reset_index(drop=True)
    except ValueError:
        raise InputError(f"rows[{name!r}] must hold one label for each row.") from None


def _coded(labels: pd.DataFrame) -> tuple[np.ndarray, pd.Index]:
    for name in labels:
        if (missing := labels[name].isna().to_numpy()).any():
            raise InputError(
                f"rows[{name!r}] has no label at index {missing.argmax()}. Drop such rows, or give "
                "them a label of their own."
            )
    several = labels.shape[1] > 1
    index = pd.MultiIndex.from_frame(labels) if several else pd.Index(labels.iloc[:, 0])
    codes, found = index.factorize(sort=True)
    return codes, found.set_names(list(labels) if several else labels.columns[0])


def _if_constant(values: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray | None:
    """Each group's value, unless they differ within one."""
    found = np.zeros((count, *values.shape[1:]), values.dtype)
    found[codes] = values
    return found if np.array_equal(found[codes], values, equal_nan=True) else None


def for_each_group(
    name: str, columns: dict[str, np.ndarray], codes: np.ndarray, count: int
) -> np.ndarray:
    if name not in columns:
        raise InputError(f"given names {name!r}, but the numeric columns are {listed(columns)}.")
    if (found := _if_constant(columns[name], codes, count)) is None:
        raise InputError(
            f"rows[{name!r}] differs within a group, so an effect's prior cannot be given it. "
            "Use it in the density of a row instead."
        )
    return found
