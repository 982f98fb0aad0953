"""The passes over a table that give its `Metrics`, where the survey has not."""

import numpy as np

from jaxbayes.engagement.covariates import Covariates, Regression
from jaxbayes.engagement.groups import Label, indices_among, match_groups
from jaxbayes.engagement.metrics import ColumnTally, Metrics, tallies
from jaxbayes.engagement.pseudo_rows import PseudoRows, compress
from jaxbayes.engagement.survey import Passes, Survey
from jaxbayes.readers.table import Table
from jaxbayes.threads import map_on_cores


def measure(
    passes: Passes,
    survey: Survey,
    origins: dict[str, float],
    by: str,
    groups: tuple[Label, ...],
    covariates: Covariates,
    pooled: bool = False,
) -> Metrics:
    """Of the columns in `origins`, each with the origin that the survey took off it."""
    names, origin = list(origins), np.array([*origins.values()])
    if not covariates.terms and survey.tallies.keys() >= origins.keys():
        places = indices_among(survey.labels[by], groups)
        found = {name: survey.tallies[name].regrouped(places, len(groups)) for name in names}
        return Metrics.of(found, origin, groups)
    read = [*names, by, *covariates.levels]

    def terms_of(table: Table) -> np.ndarray:
        """A bent covariate also enters straight, as the columns are in their own units."""
        return np.array([*map(table.numbers, covariates.splines), *covariates.read(table)])

    def compressed(table: Table, _before: int) -> list[PseudoRows]:
        terms, group = terms_of(table), match_groups(table, by, groups)
        return [
            compress([table.numbers(name), *terms], group, np.append(own, np.zeros(len(terms))))
            for name, own in origins.items()
        ]

    def joined(parts: list[list[PseudoRows]]) -> list[PseudoRows]:
        return [PseudoRows.merged([*column]) for column in zip(*parts, strict=True)]

    centre, regressions = np.zeros(0), list[Regression]()
    if covariates.terms:
        points = passes.fold(read, compressed, joined)
        values, group, weights = points[0]
        # This refuses a covariate whose effect the data cannot tell.
        covariates.measured(values[-len(covariates.terms) :], group, weights, len(groups), pooled)
        centre = np.average(values[1:], axis=1, weights=weights)
        regressions = [
            Regression.of(values[0], values[1:] - centre[:, None], group, weights, len(groups))
            for values, group, weights in points
        ]

    def tallied(table: Table, _before: int) -> list[ColumnTally]:
        columns, group = {n: table.numbers(n) for n in names}, match_groups(table, by, groups)
        if not regressions:
            return [*tallies(columns, origin, group, len(groups)).values()]
        terms = terms_of(table) - centre[:, None]
        return map_on_cores(
            lambda i: ColumnTally.adjusted(
                columns[names[i]] - origin[i], terms, group, regressions[i]
            ),
            range(len(names)),
        )

    def merged(parts: list[list[ColumnTally]]) -> list[ColumnTally]:
        return [ColumnTally.merged(column) for column in zip(*parts, strict=True)]

    found = dict(zip(names, passes.fold(read, tallied, merged), strict=True))
    return Metrics.of(found, origin, groups, regressions)
