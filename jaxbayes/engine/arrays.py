"""Users' data as arrays that compiled code can take."""

import math
from collections.abc import Mapping
from numbers import Number
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxbayes.errors import InputError

Tree: TypeAlias = Any  # arrays in any nesting
Table: TypeAlias = Any  # a dict of columns, or a frame of pandas, Polars or Arrow
Fixed: TypeAlias = tuple[tuple[str, int], ...]  # whole numbers in `data`, by name

_ALIGNMENT = 64  # JAX uses a host buffer in place only if it starts on such a boundary


def as_data(data: Tree, *, widen: bool = True) -> Tree:
    """Any nesting of arrays, with tables as dicts and lists of numbers as arrays."""

    def convert(path: tuple[object, ...], leaf: Tree) -> Tree:
        name = f"data{jax.tree_util.keystr(path)}"
        if _is_table(leaf):
            return {key: as_numbers(f"{name}[{key!r}]", leaf[key]) for key in column_names(leaf)}
        return as_numbers(name, leaf, widen=widen or not hasattr(leaf, "dtype"))

    return jax.tree.map_with_path(convert, data, is_leaf=is_number_list)


def as_rows(rows: Table, label: str = "rows") -> dict[str, np.ndarray]:
    if not (isinstance(rows, Mapping) or _is_table(rows)):
        raise InputError(f"{label} is not a table. Give a dict of columns, like {{'x': x}}.")
    columns = {name: as_numbers(f"{label}[{name!r}]", rows[name]) for name in column_names(rows)}
    lengths = {name: len(column) if column.ndim else 0 for name, column in columns.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise InputError(
            f"The columns of {label} have lengths {lengths}. Give each one entry per row, "
            "and pass values that all rows share through data=."
        )
    return columns


def as_weights(weights: object, row_count: int) -> np.ndarray:
    if weights is None:
        return np.broadcast_to(1.0, row_count)
    array = as_numbers("weights", weights).astype(float, copy=False)
    if array.shape != (row_count,) or not (np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"weights must be {row_count:,} finite numbers, none negative: one a row.")
    return array


def as_numbers(name: str, value: object, *, widen: bool = True) -> np.ndarray:
    """Widen to 64 bits: float32 cannot resolve a large log density, and small integers wrap."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries. Drop or fill them first.")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} is not numeric. Leave it out, or code it as integers.")
    if not widen:
        return array
    return array.astype({"b": bool, "f": np.float64}.get(array.dtype.kind, np.int64), copy=False)


def named_leaves(tree: Tree, label: str) -> dict[str, Any]:
    """Each array under its name for messages, such as "data['x']"."""
    found = jax.tree.leaves_with_path(tree)
    return {f"{label}{jax.tree_util.keystr(path)}": leaf for path, leaf in found}


def whole_numbers(data: Tree) -> Fixed:
    leaves = named_leaves(data, "").items()
    return tuple((n, v.item()) for n, v in leaves if v.ndim == 0 and v.dtype.kind in "bi")


def with_fixed(data: Tree, fixed: Fixed) -> Tree:
    """Traced data, with Python's own numbers in the places that are fixed."""
    known = dict(fixed)
    return jax.tree.map_with_path(lambda at, leaf: known.get(jax.tree_util.keystr(at), leaf), data)


def first_not_finite(arrays: Mapping[str, np.ndarray], rows_before: int = 0) -> str | None:
    """The first value that is NaN or infinite, in words."""
    for name, array in arrays.items():
        if len(found := np.argwhere(~np.isfinite(array))):
            place = f" at index {rows_before + found[0][0]}" if array.ndim else ""
            return f"{name} holds {array[tuple(found[0])]}{place}"
    return None


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Pages that are never written cost no memory, as long as nothing copies the array."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def _is_table(value: object) -> bool:
    return hasattr(value, "columns")


def column_names(table: Table) -> list[str]:
    if isinstance(table, Mapping):
        return list(table)
    return list(getattr(table, "column_names", table.columns))


def is_number_list(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    if isinstance(value[0], list):
        return all(is_number_list(item) and len(item) == len(value[0]) for item in value)
    return all(isinstance(item, Number) for item in value)
