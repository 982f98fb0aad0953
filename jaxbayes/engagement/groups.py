"""Group labels: found when fitting, and matched again when scoring."""

import re
import warnings

import numpy as np

from jaxbayes.checks import listed
from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table, loosely

Label = str | int | bool

BLANK = "(blank)"
MOST_GROUPS = 2000
FEWEST_FOR_A_MEAN = 3  # a mean of fewer would put a user's own values in the saved fit


def labels_of(table: Table, name: str) -> tuple[list[Label], np.ndarray]:
    """A column's distinct labels, and each row's index among them."""
    distinct, codes = table.categories(name)
    require_few(table, name, len(distinct))
    place: dict[Label, int] = {}
    indices = [place.setdefault(_label(value), len(place)) for value in distinct]
    return list(place), codes if len(place) == len(distinct) else np.array(indices, np.int32)[codes]


def require_few(table: Table, name: str, count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(
            f"{table.source}, column {name!r} has {count:,} distinct values or more, and at most "
            f"{MOST_GROUPS:,} groups can be fitted. Is it an id? Choose a coarser column."
        )


def ordered_groups(
    table: Table, name: str, labels: list[Label]
) -> tuple[tuple[Label, ...], np.ndarray]:
    """The labels in their stated order or else the natural one, and each one's index among them."""
    stated = {_label(label): place for place, label in enumerate(table.stated_order(name))}
    groups = sorted(labels, key=lambda x: (stated.get(x, len(stated)), _natural_order(x)))
    spellings: dict[str, Label] = {}
    for label in groups:
        if (other := spellings.setdefault(loosely(label), label)) != label:
            raise InputError(
                f"{table.source}, column {name!r} has both {other!r} and {label!r}. "
                "Spell them alike if they are one group, or rename one if they are two."
            )
    if len(groups) < 2:
        raise InputError(
            f"{table.source}, column {name!r} holds only the group {listed(groups)}. "
            "Leave group out, or choose a column that varies."
        )
    return tuple(groups), indices_among(labels, tuple(groups))


def match_groups(table: Table, name: str, groups: tuple[Label, ...]) -> np.ndarray:
    """Each row's index among `groups`, or one past the end where its group is not known."""
    if not table.has(name):
        return np.full(len(table), len(groups), np.int32)
    distinct, codes = table.categories(name)
    labels = [_label(value) for value in distinct]
    indices = indices_among(labels, groups)
    new = [label for label, i in zip(labels, indices, strict=True) if i == len(groups)]
    if new := [label for label in new if label != BLANK]:
        warnings.warn(
            f"The fit has no group {listed(new)}. Those users are scored as members of the "
            "whole population.",
            stacklevel=4,
        )
    return indices[codes]


def index_of(label: object, groups: tuple[Label, ...]) -> int:
    index = int(indices_among([_label(label)], groups)[0])
    if index == len(groups):
        raise InputError(f"There is no group {label!r}. The groups are {listed(groups)}.")
    return index


def column_means(totals: np.ndarray) -> np.ndarray:
    """(group, column), from the number of cells seen and their sums."""
    seen, sums = totals
    return np.divide(
        sums, seen, out=np.full(seen.shape, np.nan), where=seen.round() >= FEWEST_FOR_A_MEAN
    )


def _label(value: object) -> Label:
    """A whole number, a boolean or text, so that a label survives being saved."""
    if value is None or value != value:
        return BLANK
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return value if isinstance(value, bool) else int(value)
    return str(value).strip() or BLANK


def indices_among(labels: list[Label], groups: tuple[Label, ...]) -> np.ndarray:
    def key(label: Label) -> str:
        return re.sub(r"^(-?\d+)\.0$", r"\1", loosely(label))  # 1 is 1.0 in a column with blanks

    index = {key(label): i for i, label in enumerate(groups)}
    exact = {label: i for i, label in enumerate(groups)}
    return np.array([exact.get(x, index.get(key(x), len(groups))) for x in labels], np.int32)


def _natural_order(label: Label) -> tuple[int, float | list[int | str], str]:
    """A group named control or baseline first, numbers by size, and blanks last."""
    text = loosely(label)
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return 1, float(text), text
    pieces = [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", text))]
    return 0 if text in ("control", "baseline") else 3 if label == BLANK else 2, pieces, str(label)
