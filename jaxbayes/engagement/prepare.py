"""From a table and a Spec to a Design, and to the users as the likelihood needs them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxbayes.checks import listed
from jaxbayes.engagement.covariates import Covariates
from jaxbayes.engagement.design import (
    SAMPLED_USERS,
    Design,
    Users,
    as_cells,
    read_users,
    transformed,
    with_outcome,
)
from jaxbayes.engagement.groups import column_means, ordered_groups
from jaxbayes.engagement.identification import (
    needs_pivot,
    require_identified,
    require_some_measured,
    without_near_copies,
    without_repeats,
)
from jaxbayes.engagement.line import Arrays
from jaxbayes.engagement.measuring import measure
from jaxbayes.engagement.metrics import Metrics
from jaxbayes.engagement.pseudo_rows import (
    PseudoRows,
    compress,
    distinct_rows,
    merge_alike,
    merged_pseudo_rows,
)
from jaxbayes.engagement.recognition import choose_likelihoods, passed_over, transform_for
from jaxbayes.engagement.rough import gains
from jaxbayes.engagement.signals import FEWEST_ROWS, Signals, candidate_signals, usable_signals
from jaxbayes.engagement.spec import Spec
from jaxbayes.engagement.survey import Passes, plan_passes, take_survey
from jaxbayes.engagement.transforms import (
    ColumnTransform,
    choose_knots,
    is_explained,
    lie_along_a_line,
    mid_ranks,
    normal_scores,
    why_not_normal,
)
from jaxbayes.engine.subsample import Subsample
from jaxbayes.errors import InputError
from jaxbayes.readers.sources import Source
from jaxbayes.readers.table import Table
from jaxbayes.threads import core_count, each_on_cores, map_on_cores

POOLED_FROM = 10  # groups
MERGED_FROM = 20_000  # rows

_MOST_DISTINCT = 0.6  # a share of the rows, above which merging equal ones is not worth a pass

_Merge = Callable[[list[PseudoRows]], PseudoRows]


@dataclass(frozen=True)
class Prepared:
    design: Design
    sample: Users  # a uniform sample, if they are many
    pseudo_rows: PseudoRows | None  # None if they would be too many
    alike: PseudoRows | None  # merged rows, where they do not compress and merging is of use
    each: Callable[[Callable[[Users], Arrays]], Iterator[Arrays]]  # maps over this process's users
    pivot: bool
    set_aside: dict[str, str]
    passed_over: list[str]  # columns that another option keeps from a likelihood of their own
    rows: int
    counts: np.ndarray  # users with at least one value, by group
    means: np.ndarray  # (group, column), before any transform
    adjustment: np.ndarray | None  # how much of those the covariates account for
    metrics: Metrics | None


class _Reduced(NamedTuple):
    """The users of a chunk, or of several, once it is known how to read them."""

    pseudo_rows: PseudoRows | None
    counts: np.ndarray
    pivot: bool
    sample: Subsample
    alike: PseudoRows | None = None


def prepare(source: Source, spec: Spec) -> Prepared:
    """Survey the table, decide how to read it, and reduce its rows."""
    head, variant, by = source.head, spec.variant, spec.group
    candidates = candidate_signals(source, spec)
    passes = plan_passes(source, candidates.names)
    survey, origin = take_survey(passes, spec, candidates.names, candidates.unsure)
    raw = usable_signals(head, candidates, survey)
    spec.noise.check_against(tuple(raw.values))
    groups, order = ordered_groups(head, by, survey.labels[by]) if by else ((), np.zeros(1, int))
    group = order[survey.sample.columns[by]] if by else None

    if outside := [name for name in spec.likelihoods if name not in raw.values]:
        raise InputError(
            f"likelihoods names {listed(outside)}, but the columns fitted are "
            f"{listed(raw.values)}. Add it to columns, or leave it out."
        )
    transforms = _choose_transforms(passes, raw, spec, group)
    signals = without_repeats(head, raw.transformed(transforms), raw, spec)

    def guard(signals: Signals) -> tuple[Signals, float]:
        if not (spec.guarded and (transforms or (variant.pieces == 1 and not variant.outliers))):
            return signals, 0.0
        activity = any(why_not_normal(raw.values[n], raw.moments[n], group) for n in transforms)
        return without_near_copies(signals, raw, spec.named, activity=activity)

    signals, floor, likelihoods = choose_likelihoods(head, signals, raw, spec, guard)
    names = tuple(signals.values)
    spec.check_variant(names)
    require_identified(signals, raw, spec.noise, group, groups)

    own = {
        n: transform_for(its.kind, raw.values[n], raw.moments[n]) for n, its in likelihoods.items()
    }
    transforms = {name: found for name in names if (found := (transforms | own).get(name))}
    covariates = Covariates.of(head, variant.covariates, survey.labels)
    numbers = {n: survey.sample.columns[n] for n in variant.covariates if n not in survey.labels}
    if numbers and spec.transform != "none":
        covariates = covariates.bent(
            numbers, _rough_scores(signals), group, bool(transforms or likelihoods)
        )
    centres, units = _scales(signals, robust=variant.outliers)
    normal = np.array([name not in likelihoods for name in names])
    centres, units = np.where(normal, centres, 0.0), np.where(normal, units, 1.0)
    design = Design(
        columns=names,
        asked_for=tuple(map(str, spec.columns or ())),
        id=spec.id,
        group=by,
        groups=groups,
        known=spec.noise.known,
        transforms=transforms,
        origin=centres,
        unit=units,
        variant=variant,
        covariates=covariates,
        outcome=spec.outcome,
        floor=floor,
        pooled=len(groups) >= POOLED_FROM and not {"mu", "sigma"} & {*spec.stated_priors},
        likelihoods=likelihoods,
    )

    cells = {n: as_cells(raw.values[n], its, own[n]) for n, its in likelihoods.items()}
    held = Users(design, list((signals.values | cells).values()), group)
    kept, scattered = [candidates.names.index(n) for n in names], spec.noise.scattered(names)
    reduced = None
    if (
        design.compresses
        and survey.pseudo_rows
        and not (transforms or variant.covariates or spec.outcome)
    ):
        values, in_group, weights = survey.pseudo_rows
        values = values[kept] + (origin[kept] - centres)[:, None]
        points = PseudoRows.merged([PseudoRows(values, order[in_group], weights)])
        reduced = _as_surveyed(head, held, points, scattered)
    reduced = reduced or _reduce(passes, held, scattered, _merger(held, survey.rows))
    if reduced.counts.sum() < FEWEST_ROWS:
        raise InputError(
            f"{head.source} has too few rows with values: {reduced.counts.sum()}. "
            f"A fit needs at least {FEWEST_ROWS}."
        )
    drawn = Users.from_arrays(design, reduced.sample.columns)
    require_some_measured(head, drawn)
    design = replace(
        design,
        usual_errors=_usual_errors(drawn),
        covariates=_measured_covariates(drawn, reduced.pseudo_rows),
    )

    def each(function: Callable[[Users], Arrays]) -> Iterator[Arrays]:
        def of_chunk(table: Table) -> Arrays:
            return function(read_users(table, design, None if passes.shared_out else held))

        return each_on_cores(of_chunk, source.chunks(design.inputs), core_count())

    means = (origin + column_means(survey.totals))[np.argsort(order)][: len(groups), kept]
    metrics = adjustment = None
    if by:
        # A copy of a signal and the outcome are kept out of the score, but are still of interest.
        origins = {n: origin[candidates.names.index(n)] for n in (*names, *raw.values)}
        if spec.outcome and head.holds_numbers(spec.outcome):
            origins[spec.outcome] = 0.0
        metrics = measure(passes, survey, origins, by, groups, covariates, design.pooled)
        if variant.covariates:
            adjustment = np.nan_to_num(means - metrics.means[:, : len(names)])
    return Prepared(
        design=design,
        sample=replace(drawn, design=design),
        pseudo_rows=reduced.pseudo_rows,
        alike=reduced.alike,
        each=each,
        pivot=reduced.pivot,
        set_aside=signals.set_aside,
        passed_over=[name for name in passed_over(raw, spec) if name in names],
        rows=survey.rows,
        counts=reduced.counts,
        means=means,
        adjustment=adjustment,
        metrics=metrics,
    )


def _choose_transforms(
    passes: Passes, signals: Signals, spec: Spec, group: np.ndarray | None
) -> dict[str, ColumnTransform]:
    values, moments, variant = signals.values, signals.moments, spec.variant
    if spec.transform == "log1p":
        log1p = ColumnTransform("log1p", "asked", np.zeros((2, 0)))
        if negative := next((name for name in values if moments[name].low < 0), None):
            # Reading it raises the error, and names the row.
            passes.fold([negative], lambda t, _: len(transformed(t, negative, log1p)), lambda _: 0)
        return dict.fromkeys(values, log1p)
    reasons = dict.fromkeys(values if spec.transform == "rank" else (), "asked")
    if spec.transform == "auto" and not (spec.noise.is_stated or variant.limits):
        explained = partial(is_explained, bends=variant.pieces > 1, wild=variant.outliers)
        reasons = {
            name: reason
            for name in values
            if (reason := why_not_normal(values[name], moments[name], group))
            and not explained(values[name], moments[name], reason)
        }
        spread_freely = variant.components > 1 or variant.covariates
        if reasons and spread_freely and lie_along_a_line([*values.values()]):
            reasons = {}
    if not reasons:
        return {}
    # The sample only places the knots. Their ranks are counted among all rows.
    names = list(reasons)
    knots = dict(
        zip(names, map_on_cores(lambda n: choose_knots(values[n], moments[n]), names), strict=True)
    )

    def count(table: Table, _before: int) -> list[np.ndarray]:
        return map_on_cores(lambda name: mid_ranks(table.numbers(name), knots[name]), names)

    def added(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
        return [np.sum(counts, axis=0) for counts in zip(*parts, strict=True)]

    ranks = passes.fold(names, count, added)
    return {
        name: normal_scores(knots[name], own, moments[name].seen, reasons[name])
        for name, own in zip(names, ranks, strict=True)
    }


def _scales(signals: Signals, robust: bool) -> np.ndarray:
    """(origin and unit, column). Wild rows do not move the `robust` ones."""
    found = np.array([(signals.moments[n].mean, signals.moments[n].sd) for n in signals.values])
    for scale, values in zip(found, signals.values.values(), strict=True) if robust else ():
        low, median, high = np.nanquantile(values, [0.1587, 0.5, 0.8413])
        scale[:] = median, (high - low) / 2 or scale[1]
    return found.T


def _rough_scores(signals: Signals) -> np.ndarray:
    """The first principal component, with a missing cell at its column's mean."""
    origin, unit = _scales(signals, robust=False)[..., None]
    values = np.nan_to_num(([*signals.values.values()] - origin) / unit, copy=False)
    return np.linalg.eigh(values @ values.T)[1][:, -1] @ values


def _as_surveyed(
    head: Table, held: Users, points: PseudoRows, scattered: np.ndarray
) -> _Reduced | None:
    """The survey's pseudo-rows save a pass, unless one is needed to find a row at fault."""
    try:
        pivot = needs_pivot(head, Users.from_pseudo_rows(held.design, points), scattered)
    except InputError:
        return None
    counts = points.counts(max(1, len(held.design.groups)), len(held.values))
    return _Reduced(points, counts, pivot, Subsample.of(held.arrays(), SAMPLED_USERS))


def _merger(held: Users, rows: int) -> _Merge | None:
    """How rows that do not compress are merged: exactly, or by the moments of normal columns."""
    design, terms = held.design, len(held.design.covariates.terms)
    if design.compresses or design.known.sources or design.variant.limits:
        return None
    normal, tall = design.normal, rows >= MERGED_FROM and not terms
    if tall and design.likelihoods and normal.any() and "amount" not in design.kinds:
        return partial(merge_alike, normal=normal, gains=gains(held))
    if design.noisy.any():
        some = [v[:: 1 + len(held) // SAMPLED_USERS] for v in held.values]
        distinct = len(distinct_rows(some)[0]) / len(some[0])
        # Many rows are searched by a uniform sample, which would miss a few heavy ones.
        if distinct > _MOST_DISTINCT or distinct * rows > MERGED_FROM:
            return None
    return partial(merge_alike, normal=np.zeros(len(normal) + terms, bool), gains=np.zeros(0))


def _reduce(passes: Passes, held: Users, scattered: np.ndarray, merge: _Merge | None) -> _Reduced:
    design, covariates = held.design, held.design.covariates
    origin = np.append(design.origin, np.zeros(len(covariates.terms)))

    def of_chunk(table: Table, before: int) -> _Reduced:
        users = read_users(table, design, None if passes.shared_out else held)
        points = compress([*users.values, *users.covariates], users.group, origin)
        arrays = with_outcome(users, table).arrays()
        return _Reduced(
            points,
            points.counts(max(1, len(design.groups)), len(design.columns)),
            needs_pivot(table, users, scattered),
            Subsample.of(arrays, SAMPLED_USERS, before if passes.shared_out else None),
            merge and merge([_centred_rows(users, origin)]),
        )

    def merged(parts: list[_Reduced]) -> _Reduced:
        points, counts, pivots, samples, alike = map(list, zip(*parts, strict=True))
        return _Reduced(
            merged_pseudo_rows(points),
            np.sum(counts, axis=0),
            any(pivots),
            Subsample.merged(samples),
            merge and merged_pseudo_rows(alike, merge),
        )

    return passes.fold([*design.inputs, *filter(None, [design.outcome])], of_chunk, merged)


def _usual_errors(sample: Users) -> dict[str, float]:
    return {
        source: float(np.sqrt(np.mean(sample.stated[source][seen] ** 2)))
        for name, source in sample.design.known.errors.items()
        if isinstance(source, str)
        and (seen := ~np.isnan(sample.values[sample.design.columns.index(name)])).any()
    }


def _measured_covariates(sample: Users, points: PseudoRows | None) -> Covariates:
    design, size = sample.design, len(sample.values)
    if not design.variant.covariates:
        return design.covariates
    values, group, weights = points or _as_rows(sample, sample.values)
    weights = weights * ~np.isnan(values[:size]).all(axis=0)
    groups = max(1, len(design.groups))
    return design.covariates.measured(values[size:], group, weights, groups, design.pooled)


def _centred_rows(users: Users, origin: np.ndarray) -> PseudoRows:
    rows = _as_rows(users, users.values)
    np.subtract(rows.values, origin[:, None], out=rows.values)
    return rows


def _as_rows(sample: Users, signals: list[np.ndarray]) -> PseudoRows:
    """The sample serves where the pseudo-rows of all users would be too many."""
    group = np.zeros(len(sample), int) if sample.group is None else sample.group
    return PseudoRows(np.array([*signals, *sample.covariates]), group, np.ones(len(sample)))
