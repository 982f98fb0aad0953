"""From a table and the user's options to a Design, and the users as the likelihood needs them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxbayes.checks import one_of
from jaxbayes.engagement.inputs.covariates import Covariates
from jaxbayes.engagement.inputs.design import Design, Variant
from jaxbayes.engagement.inputs.groups import column_means, ordered_groups
from jaxbayes.engagement.inputs.noise import Noise
from jaxbayes.engagement.inputs.reading import read_users
from jaxbayes.engagement.inputs.statistics import StandIns
from jaxbayes.engagement.inputs.transforms import why_not_normal
from jaxbayes.engagement.inputs.users import Users
from jaxbayes.engagement.inputs.variant import check_variant
from jaxbayes.engagement.preparing.digest import take_digest
from jaxbayes.engagement.preparing.identification import (
    require_noise_information,
    require_variation,
)
from jaxbayes.engagement.preparing.ids import recognised_id
from jaxbayes.engagement.preparing.passes import plan_passes
from jaxbayes.engagement.preparing.redundancy import tame_redundancy
from jaxbayes.engagement.preparing.repeats import set_repeats_aside
from jaxbayes.engagement.preparing.reshaping import scales, transform_signals
from jaxbayes.engagement.preparing.selection import (
    FEWEST_ROWS,
    Signals,
    candidate_signals,
    usable_signals,
)
from jaxbayes.engagement.preparing.survey import take_survey
from jaxbayes.errors import InputError
from jaxbayes.readers.sources import Source
from jaxbayes.readers.table import Table
from jaxbayes.threads import core_count, each_on_cores

POOLED_FROM = 10  # groups


@dataclass(frozen=True)
class Prepared:
    design: Design
    sample: Users  # a uniform sample, if they are many
    stand_ins: StandIns | None  # None if they would be too many
    each: Callable[[Callable[[Users], Any]], Iterator[Any]]  # maps over this process's users
    pivot: bool
    set_aside: dict[str, str]
    rows: int
    counts: np.ndarray  # users with at least one value, by group
    means: np.ndarray  # (group, column), before any transform


def prepare(
    source: Source,
    columns: Any,
    roles: dict[str, Any],
    anchor: Any,
    noise: Noise,
    transform: str,
    variant: Variant,
    stated_priors: Collection[str] = (),
) -> Prepared:
    """`roles` gives the column, or None, for each of id, group and outcome."""
    may_bend = transform != "none"
    transform = _transform_kind(transform, noise, variant)
    head = source.head
    found = {role: None if name is None else head.find(name) for role, name in roles.items()}
    taken = dict.fromkeys(noise.known.sources, "a stated error")
    taken |= dict.fromkeys(variant.flags, "the flag of a limit")
    taken |= dict.fromkeys(variant.covariates, "a covariate")
    taken |= {name: f"the {role}" for role, name in found.items() if name is not None}
    named = [*noise.named, *variant.named, *([] if anchor is None else [head.find(anchor)])]
    candidates = candidate_signals(source, columns, taken, named)

    passes, by = plan_passes(source, candidates.names), found["group"]
    labelled = [*filter(None, [by]), *(n for n in variant.covariates if not head.holds_numbers(n))]
    numeric = [name for name in variant.covariates if name not in labelled]
    ids = found["id"]
    if ids is None:
        ids = recognised_id(head, [*taken, *candidates.named], candidates.names)
    survey, origin = take_survey(
        passes, candidates.names, labelled, by, candidates.unsure, numeric, ids
    )
    signals = usable_signals(head, candidates, survey)
    noise.check_against(tuple(signals.values))
    groups, order = ordered_groups(head, by, survey.labels[by]) if by else ((), np.zeros(1, int))
    group = order[survey.sample.columns[by]] if by else None

    raw = dict(signals.values)
    transforms = transform_signals(passes, signals, transform, group, variant)
    set_repeats_aside(head, signals, raw, noise, named)
    floor, plain = 0.0, variant.pieces == 1 and not variant.outliers
    unguarded = (
        noise.kind != "auto" or noise.is_stated or variant.named or "noise_sd" in stated_priors
    )
    if not unguarded and (plain or transforms):
        activity = any(why_not_normal(raw[n], survey.shapes[n], group) for n in transforms)
        floor = tame_redundancy(signals, raw, named, activity=activity)
    names = tuple(signals.values)
    check_variant(variant, noise, names)
    _require_identified(signals, {name: raw[name] for name in names}, noise, group, groups)

    centres, units = scales(signals, robust=variant.outliers)
    covariates = Covariates.of(head, variant.covariates, survey.labels)
    if numeric and may_bend:
        numbers = {name: survey.sample.columns[name] for name in numeric}
        ranked = any(name in transforms for name in names)
        covariates = covariates.bent(numbers, _rough_scores(signals), group, ranked)
    design = Design(
        columns=names,
        asked_for=tuple(map(str, columns or ())),
        id=found["id"],
        group=by,
        groups=groups,
        known=noise.known,
        transforms={name: transforms[name] for name in names if name in transforms},
        origin=centres,
        unit=units,
        variant=variant,
        covariates=covariates,
        outcome=found["outcome"],
        floor=floor,
        pooled=len(groups) >= POOLED_FROM and not {"mu", "sigma"} & {*stated_priors},
    )
    sample = Users(design, list(signals.values.values()), group)
    kept = [candidates.names.index(name) for name in names]
    points = None
    as_surveyed = not (design.transforms or variant.covariates or design.outcome)
    if design.compresses and as_surveyed and survey.stand_ins:
        values, in_group, weights = survey.stand_ins
        values = values[kept] + (origin[kept] - design.origin)[:, None]
        points = StandIns.merged([StandIns(values, order[in_group], weights)])
    digest = take_digest(passes, sample, noise.scattered(names), points)
    if digest.counts.sum() < FEWEST_ROWS:
        raise InputError(
            f"{head.source} has too few rows with values: {digest.counts.sum()}. "
            f"A fit needs at least {FEWEST_ROWS}."
        )
    means = (origin + column_means(survey.totals))[np.argsort(order)][: len(groups), kept]
    design, sample = digest.sample.design, replace(sample, design=digest.sample.design)

    def each(function: Callable[[Users], Any]) -> Iterator[Any]:
        def of_chunk(table: Table) -> Any:
            return function(read_users(table, design, None if passes.shared_out else sample))

        return each_on_cores(of_chunk, source.chunks(design.inputs), core_count())

    return Prepared(
        design,
        digest.sample,
        digest.stand_ins,
        each,
        digest.pivot,
        signals.set_aside,
        survey.rows,
        digest.counts,
        means,
    )


def _rough_scores(signals: Signals) -> np.ndarray:
    """The first principal component, with a missing cell at its column's mean."""
    shapes = signals.shapes
    values = np.array([(v - shapes[n].mean) / shapes[n].sd for n, v in signals.values.items()])
    values = np.nan_to_num(values, copy=False)
    weights = np.linalg.eigh(values @ values.T)[1][:, -1]
    return weights @ values


def _transform_kind(transform: str, noise: Noise, variant: Variant) -> str:
    one_of("transform", transform, ("auto", "none", "rank", "log1p"))
    in_own_units = noise.known.errors or noise.known.matrix or variant.limits
    if transform in ("rank", "log1p") and in_own_units:
        raise InputError(
            f"transform={transform!r} would change the units that the stated errors or limits are "
            "in. Leave transform out, or transform the columns yourself."
        )
    return "none" if transform == "auto" and (noise.is_stated or variant.limits) else transform


def _require_identified(
    signals: Signals,
    raw: dict[str, np.ndarray],
    noise: Noise,
    group: np.ndarray | None,
    groups: tuple[Any, ...],
) -> None:
    if len(raw) == 2 and noise.kind != "equal" and noise.scattered(tuple(raw)).all():
        try:
            require_noise_information(raw, signals.values, group)
        except InputError as error:
            raise InputError(f"{error}{signals.account}") from None
    if group is not None and not noise.is_stated:
        require_variation(raw, group, groups)
