"""The users once their Design is known, reduced to what a fit needs before it samples."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxbayes.engagement.inputs.covariates import Covariates, adjustment
from jaxbayes.engagement.inputs.reading import needs_pivot, read_users, with_outcome
from jaxbayes.engagement.inputs.statistics import StandIns, compress
from jaxbayes.engagement.inputs.users import Users
from jaxbayes.engagement.preparing.passes import Passes
from jaxbayes.engagement.preparing.survey import merged_stand_ins
from jaxbayes.engagement.scoring.checking import CHECKED_USERS
from jaxbayes.engine.subsample import Subsample
from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table


class Digest(NamedTuple):
    stand_ins: StandIns | None
    counts: np.ndarray
    pivot: bool
    sample: Users


_Part = tuple[StandIns | None, np.ndarray, bool, Subsample, StandIns | None]


def take_digest(
    passes: Passes, surveyed: Users, scattered: np.ndarray, points: StandIns | None
) -> Digest:
    """The stand-ins of the survey serve if there are any. If not, it takes another pass."""
    design = surveyed.design
    groups, size = max(1, len(design.groups)), len(design.columns)
    origin = np.append(design.origin, np.zeros(len(design.covariates.terms)))

    adjusted = bool(design.groups and design.variant.covariates)

    def of_chunk(table: Table, before: int) -> _Part:
        users = read_users(table, design, None if passes.shared_out else surveyed)
        found = compress([*users.values, *users.covariates], users.group, origin)
        sample = Subsample.of(
            with_outcome(users, table).arrays(),
            CHECKED_USERS,
            before if passes.shared_out else None,
        )
        own = found
        if adjusted and (design.transforms or design.covariates.splines):
            raw = [*map(table.numbers, [*design.columns, *design.covariates.splines])]
            own = compress(
                [*raw, *users.covariates], users.group, np.zeros(len(raw) + len(users.covariates))
            )
        pivot = needs_pivot(table, users, scattered)
        return found, found.counts(groups, size), pivot, sample, own if adjusted else None

    def merged(parts: list[_Part]) -> _Part:
        found, counts, pivots, samples, own = zip(*parts, strict=True)
        total = np.sum(counts, axis=0)
        return (
            merged_stand_ins([*found]),
            total,
            any(pivots),
            Subsample.merged([*samples]),
            merged_stand_ins([*own]),
        )

    if points is not None:
        try:
            pivot = needs_pivot(passes.source.head, Users.standing_in(design, points), scattered)
        except InputError:
            pass  # the pass finds the row at fault
        else:
            sample = Users.from_arrays(
                design, Subsample.of(surveyed.arrays(), CHECKED_USERS).columns
            )
            return Digest(points, points.counts(groups, size), pivot, sample)
    columns = [*design.inputs, *filter(None, [design.outcome])]
    points, counts, pivot, drawn, own = passes.fold(columns, of_chunk, merged)
    sample = Users.from_arrays(design, drawn.columns)
    design = replace(design, usual_errors=_usual_errors(sample))
    if design.variant.covariates:
        covariates = _measured_covariates(sample, points)
        if adjusted:
            if own is None:
                values = np.array([*map(sample.own_units, range(size)), *sample.covariates])
                own = StandIns(values, np.asarray(sample.group), np.ones(len(sample)))
            signals, terms = np.split(own.values, [size])
            moved = adjustment(signals, terms, own.group, own.weights, groups)
            covariates = replace(covariates, adjustment=moved)
        design = replace(design, covariates=covariates)
    return Digest(points, counts, pivot, replace(sample, design=design))


def _usual_errors(sample: Users) -> dict[str, float]:
    seen = dict(zip(sample.design.columns, ~np.isnan(sample.values), strict=True))
    return {
        source: float(np.sqrt(np.mean(sample.stated[source][seen[name]] ** 2)))
        for name, source in sample.design.known.errors.items()
        if isinstance(source, str) and seen[name].any()
    }


def _measured_covariates(sample: Users, points: StandIns | None) -> Covariates:
    design, size = sample.design, len(sample.values)
    if points is None:
        group = np.zeros(len(sample), int) if sample.group is None else sample.group
        points = StandIns(
            np.array([*sample.values, *sample.covariates]), group, np.ones(len(sample))
        )
    weights = points.weights * ~np.isnan(points.values[:size]).all(axis=0)
    groups = max(1, len(design.groups))
    return design.covariates.measured(
        points.values[size:], points.group, weights, groups, design.pooled
    )
