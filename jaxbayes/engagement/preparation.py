"""From a table and the user's options to a Design, and the users as the likelihood needs them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.checks import one_of
from jaxbayes.engagement.design import Design
from jaxbayes.engagement.groups import column_means, ordered_groups
from jaxbayes.engagement.identification import require_noise_information, require_variation
from jaxbayes.engagement.noise import Noise
from jaxbayes.engagement.reshaping import transform_signals
from jaxbayes.engagement.selection import (
    FEWEST_ROWS,
    candidate_signals,
    set_repeats_aside,
    usable_signals,
)
from jaxbayes.engagement.statistics import StandIns, compress
from jaxbayes.engagement.survey import Passes, merged_stand_ins, plan_passes, take_survey
from jaxbayes.engagement.users import Users, needs_pivot, read_users
from jaxbayes.errors import InputError
from jaxbayes.readers.sources import Source
from jaxbayes.readers.table import Table
from jaxbayes.threads import core_count, each_on_cores


@dataclass(frozen=True)
class Prepared:
    design: Design
    sample: Users  # all users, or a uniform sample if they are read in chunks; no stated errors
    stand_ins: StandIns | None  # None if they would be too many
    each: Callable[[Callable[[Users], Any]], Iterator[Any]]  # maps over this process's users
    pivot: bool
    set_aside: dict[str, str]
    rows: int
    counts: np.ndarray  # users with at least one value, by group
    means: np.ndarray  # (group, column), before any transform


class _Digest(NamedTuple):
    stand_ins: StandIns | None
    counts: np.ndarray
    pivot: bool


def prepare(
    source: Source, columns: Any, roles: dict[str, Any], anchor: Any, noise: Noise, transform: str
) -> Prepared:
    """`roles` gives the column, or None, for each of id, group and outcome."""
    one_of("transform", transform, ("auto", "none", "rank", "log1p"))
    if transform in ("rank", "log1p") and (noise.known.errors or noise.known.matrix):
        raise InputError(
            f"transform={transform!r} would change the units that the stated errors are in. "
            "Leave transform out, or transform the columns and their errors yourself."
        )
    head = source.head
    found = {role: None if name is None else head.find(name) for role, name in roles.items()}
    taken = dict.fromkeys(noise.known.sources, "a stated error")
    taken |= {name: f"the {role}" for role, name in found.items() if name is not None}
    named = [*noise.named, *([] if anchor is None else [head.find(anchor)])]
    candidates = candidate_signals(source, columns, taken, named)

    passes, by = plan_passes(source, candidates.names), found["group"]
    survey, origin = take_survey(
        passes, candidates.names, [by] if by else [], by, candidates.unsure
    )
    signals = usable_signals(head, candidates, survey)
    noise.check_against(tuple(signals.values))
    groups, order = ordered_groups(head, by, survey.labels[by]) if by else ((), np.zeros(1, int))
    group = order[survey.sample.columns[by]] if by else None

    raw = dict(signals.values)
    transform = "none" if transform == "auto" and noise.is_stated else transform
    transforms = transform_signals(passes, signals, transform, group)
    set_repeats_aside(head, signals, raw, noise, named)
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
        group=by,
        groups=groups,
        known=noise.known,
        transforms={name: transforms[name] for name in names if name in transforms},
        origin=np.array([signals.shapes[name].mean for name in names]),
        unit=np.array([signals.shapes[name].sd for name in names]),
    )
    sample = Users(design, list(signals.values.values()), group, {})
    kept = [candidates.names.index(name) for name in names]

    def users_of(table: Table) -> Users:
        return read_users(table, design, None if passes.shared_out else sample)

    def each(function: Callable[[Users], Any]) -> Iterator[Any]:
        chunks = source.chunks(design.inputs)
        return each_on_cores(lambda table: function(users_of(table)), chunks, core_count())

    points = None if design.transforms or design.known.sources else survey.stand_ins
    if points is not None:
        values = points.values[kept] + (origin[kept] - design.origin)[:, None]
        points = StandIns.merged([StandIns(values, order[points.group], points.weights)])
    digest = _digest(passes, design, noise.scattered(names), points, users_of)
    if digest.counts.sum() < FEWEST_ROWS:
        raise InputError(
            f"{head.source} has too few rows with values: {digest.counts.sum()}. "
            f"A fit needs at least {FEWEST_ROWS}."
        )
    means = (origin + column_means(survey.totals))[np.argsort(order)][: len(groups), kept]
    return Prepared(
        design,
        sample,
        digest.stand_ins,
        each,
        digest.pivot,
        signals.set_aside,
        survey.rows,
        digest.counts,
        means,
    )


def _digest(
    passes: Passes,
    design: Design,
    scattered: np.ndarray,
    surveyed: StandIns | None,
    users_of: Callable[[Table], Users],
) -> _Digest:
    """The stand-ins of the survey serve if there are any. If not, it takes another pass."""
    groups = max(1, len(design.groups))

    def of_chunk(table: Table) -> _Digest:
        users = users_of(table)
        points = compress(users.values, users.group, design.origin)
        return _Digest(points, points.counts(groups), needs_pivot(table, users, scattered))

    def merged(parts: list[_Digest]) -> _Digest:
        points, counts, pivots = zip(*parts, strict=True)
        return _Digest(merged_stand_ins([*points]), np.sum(counts, axis=0), any(pivots))

    if surveyed is not None:
        try:
            pivot = needs_pivot(passes.source.head, Users.standing_in(design, surveyed), scattered)
            return _Digest(surveyed, surveyed.counts(groups), pivot)
        except InputError:
            pass  # the pass finds the row at fault
    return passes.fold(design.inputs, of_chunk, merged)
