"""`compare_columns`: groups compared in single columns, with no fit."""

from collections.abc import Sequence

import numpy as np

from jaxbayes.checks import interval_level
from jaxbayes.engagement.covariates import Covariates
from jaxbayes.engagement.frames import Comparison, column_comparison
from jaxbayes.engagement.groups import ordered_groups
from jaxbayes.engagement.measuring import measure
from jaxbayes.engagement.signals import candidate_signals, usable_signals
from jaxbayes.engagement.spec import Column, Data, read_spec
from jaxbayes.engagement.survey import plan_passes, take_survey
from jaxbayes.engagement.transforms import why_not_normal
from jaxbayes.errors import InputError
from jaxbayes.readers.sources import open_source


def compare_columns(
    data: Data,
    *,
    group: str,
    columns: Sequence[Column] | None = None,
    covariates: Sequence[str] | None = None,
    id: str | None = None,
    baseline: object = None,
    level: float = 0.95,
) -> Comparison:
    """Each other group's mean less the baseline's, in each column. One column is enough.

    Args:
        data: any table that `fit` takes, with a row for each user.
        group: a column of labels.
        columns: those to compare. By default, every column of numbers that has no other use.
        covariates: columns to adjust for, such as activity before an experiment.
        id: a column that identifies the users, and is checked for repeats.
        baseline: the label of a group; by default, the first.
        level: the probability of the intervals.

    Returns:
        The frame of `Fit.compare_columns`.

    Example:
        >>> jb.engagement.compare_columns("users.csv", group="arm", columns=["retained"])
    """
    level = interval_level(level)
    if isinstance(columns, str | int):
        columns = [columns]
    columns = None if columns is None else list(columns)
    source = open_source(data, columns or ())
    head = source.head
    spec = read_spec(head, columns=columns, id=id, group=group, covariates=covariates)
    if spec.group is None:
        raise InputError("group is None. Name the column that holds the groups' labels.")
    candidates = candidate_signals(source, spec, fewest=1)
    passes = plan_passes(source, candidates.names)
    survey, origin = take_survey(passes, spec, candidates.names, candidates.unsure)
    signals = usable_signals(head, candidates, survey, fewest=1)
    groups, order = ordered_groups(head, spec.group, survey.labels[spec.group])
    names, sample = spec.variant.covariates, survey.sample.columns
    terms = Covariates.of(head, names, survey.labels)
    if numbers := {name: sample[name] for name in names if name not in survey.labels}:
        codes, moments = order[sample[spec.group]], signals.moments
        skewed = any(why_not_normal(v, moments[n], codes) for n, v in signals.values.items())
        scaled = [(v - moments[n].mean) / moments[n].sd for n, v in signals.values.items()]
        terms = terms.bent(numbers, np.nansum(scaled, axis=0), codes, skewed)
    origins = {name: origin[candidates.names.index(name)] for name in signals.values}
    metrics = measure(passes, survey, origins, spec.group, groups, terms)
    return column_comparison(metrics, baseline, level)
