"""From a table and the user's options to a Design and its users."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbayes.checks import one_of
from jaxbayes.engagement.design import Design
from jaxbayes.engagement.groups import column_means, find_groups
from jaxbayes.engagement.identification import require_noise_information, require_variation
from jaxbayes.engagement.noise import Noise
from jaxbayes.engagement.selection import (
    FEWEST_ROWS,
    Signals,
    exact_copies,
    exact_sum,
    select_signals,
)
from jaxbayes.engagement.transforms import Transform, normal_scores, shape_of, why_not_normal
from jaxbayes.engagement.users import Users, read_users, transformed
from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table
from jaxbayes.threads import map_on_cores


@dataclass(frozen=True)
class Prepared:
    users: Users
    set_aside: dict[str, str]
    counts: np.ndarray  # users with at least one value, by group
    means: np.ndarray  # (group, column), before any transform


def prepare(
    table: Table, columns: Any, roles: dict[str, Any], anchor: Any, noise: Noise, transform: str
) -> Prepared:
    """`roles` gives the column, or None, for each of id, group and outcome."""
    one_of("transform", transform, ("auto", "none", "rank", "log1p"))
    if transform in ("rank", "log1p") and (noise.known.errors or noise.known.matrix):
        raise InputError(
            f"transform={transform!r} would change the units that the stated errors are in. "
            "Leave transform out, or transform the columns and their errors yourself."
        )
    found = {role: None if name is None else table.find(name) for role, name in roles.items()}
    taken = dict.fromkeys(noise.known.sources, "a stated error")
    taken |= {name: f"the {role}" for role, name in found.items() if name is not None}
    named = [*noise.named, *([] if anchor is None else [table.find(anchor)])]
    signals = select_signals(table, columns, taken, named)
    noise.check_against(tuple(signals.values))
    groups, group = find_groups(table, found["group"]) if found["group"] is not None else ((), None)

    raw = dict(signals.values)
    if transform == "auto" and noise.is_stated:
        transform = "none"
    transforms = _transform(table, signals, transform, group)
    _set_repeats_aside(table, signals, raw, noise, named)
    names = tuple(signals.values)
    raw = {name: raw[name] for name in names}
    if len(names) == 2 and noise.kind != "equal" and noise.scattered(names).all():
        try:
            require_noise_information(raw, signals.values, group)
        except InputError as error:
            raise InputError(f"{error}{signals.account}") from None
    if group is not None and not noise.is_stated:
        require_variation(raw, group, groups)

    design = Design(
        columns=names,
        asked_for=tuple(map(str, columns or ())),
        id=found["id"],
        group=found["group"],
        groups=groups,
        known=noise.known,
        transforms={name: transforms[name] for name in names if name in transforms},
        origin=np.array([signals.shapes[name].mean for name in names]),
        unit=np.array([signals.shapes[name].sd for name in names]),
    )
    users = read_users(table, design, list(signals.values.values()), group)
    means = np.zeros((0, len(names)))
    if group is not None:
        means = column_means(list(raw.values()), group, len(groups))
    return Prepared(users, signals.set_aside, _counts(table, users, signals), means)


def _transform(
    table: Table, signals: Signals, kind: str, group: np.ndarray | None
) -> dict[str, Transform]:
    """Transform the signals in place, and return the mappings used."""

    def apply(name: str) -> Transform | None:
        values = signals.values[name]
        reason = why_not_normal(values, signals.shapes[name], group) if kind == "auto" else "asked"
        if reason is None:
            return None
        if kind == "log1p":
            mapping = Transform(kind, reason, np.zeros((2, 0)))
        else:
            mapping = normal_scores(values, reason)
        signals.values[name] = transformed(table, name, values, mapping)
        signals.shapes[name] = shape_of(signals.values[name])
        return mapping

    names = [] if kind == "none" else list(signals.values)
    return {n: found for n, found in zip(names, map_on_cores(apply, names), strict=True) if found}


def _set_repeats_aside(
    table: Table, signals: Signals, raw: dict[str, np.ndarray], noise: Noise, named: list[str]
) -> None:
    if noise.known.matrix is not None:
        return
    # Of a pair, the one that an option names is kept.
    order = sorted(signals.values, key=lambda name: name not in named)
    free = {name: signals.values[name] for name in order if not noise.known.errors.get(name)}
    for copy, original in exact_copies(free, signals.shapes).items():
        if copy in named:
            raise InputError(
                f"{table.source}: {copy!r} is an exact function of {original!r}, so their noise "
                "cannot be estimated. Leave one of them out."
            )
        del signals.values[copy]
        signals.set_aside[copy] = f"a copy of {original}"
    while not noise.is_stated and (found := exact_sum({n: raw[n] for n in signals.values}, named)):
        del signals.values[found[0]]
        signals.set_aside[found[0]] = f"made up of {', '.join(found[1])}"
    signals.require_two(table)


def _counts(table: Table, users: Users, signals: Signals) -> np.ndarray:
    complete = any(signals.shapes[name].seen == len(users) for name in signals.values)
    used = slice(None) if complete else ~np.all([np.isnan(v) for v in users.values], axis=0)
    if users.group is None:
        counts = np.array([len(users.values[0][used])])
    else:
        counts = np.bincount(users.group[used], minlength=len(users.design.groups))
    if counts.sum() < FEWEST_ROWS:
        raise InputError(
            f"{table.source} has too few rows with values: {counts.sum()}. "
            f"A fit needs at least {FEWEST_ROWS}."
        )
    return counts
