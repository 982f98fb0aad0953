"""A quick fit of one factor to columns with ties, each taken for a rising function of a normal."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxbayes.engagement.design import Users
from jaxbayes.engagement.identification import plain_fit
from jaxbayes.engagement.likelihoods import LOGISTIC_SD
from jaxbayes.engagement.line import Arrays
from jaxbayes.engagement.pseudo_rows import pairwise_correlation
from jaxbayes.engagement.transforms import centred_ranks

_HERMITE_TERMS = 40
_STRONGEST = 0.98
_SAMPLE_ROWS = 10_000


class RoughFit(NamedTuple):
    loading: np.ndarray  # of the normal behind each column, as a correlation
    misfits: bool
    closest: float  # the highest correlation between two columns' normal scores


def rough_fit(sample: np.ndarray) -> RoughFit:
    """From (column, row), with NaN where missing."""
    scores, count = ndtri(0.5 + np.array([*map(centred_ranks, sample)])), sample.shape[1]
    scores[np.isnan(sample)] = np.nan
    correlation = pairwise_correlation(scores, np.ones(count))[0]
    np.fill_diagonal(correlation, 1)
    # Ties bend a column, and columns that bend alike seem to share noise. Mehler's formula gives
    # that part of their correlation.
    terms = np.array([_hermite_terms(own[~np.isnan(own)]) for own in scores])
    first = found = plain_fit(linear := correlation, count)
    for _ in range(4):
        loading = (found.loading / terms[:, 0]).clip(-_STRONGEST, _STRONGEST)
        bends = terms[:, 1:] * loading[:, None] ** np.arange(2, _HERMITE_TERMS + 1)
        linear = (linear + correlation - bends @ bends.T + np.diag((bends**2).sum(axis=1))) / 2
        found = plain_fit(linear, count)
    closest = float(np.abs(np.triu(correlation, 1)).max())
    return RoughFit(np.nan_to_num(loading), first.misfits and found.misfits, closest)


def rough_fit_of(users: Users) -> RoughFit:
    step = 1 + len(users) // _SAMPLE_ROWS
    return rough_fit(np.array([values[::step] for values in users.values]))


def gains(users: Users) -> np.ndarray:
    """Roughly, what one unit of each normal column adds to the mean that they give engagement."""
    normal = users.design.normal
    loading = rough_fit_of(users).loading[normal]
    pull = loading / (1 - loading**2)
    return pull / (1 + pull @ loading) / users.design.unit[normal]


def steepness(users: Users, loading: np.ndarray) -> float:
    """Roughly, the most that a yes/no column's log odds change over an sd of the engagement that
    the normal columns leave open. A count's log mean is twice as hard to integrate over."""
    design = users.design
    odds = loading**2 / (1 - loading**2).clip(design.floor)
    slopes = [
        LOGISTIC_SD * odds[column] ** 0.5
        if kind != "count"
        else 2 * _log_sd(users.values[column]) * min(1, 1.2 * abs(loading[column]))
        for column, kind in enumerate(design.kinds)
        if kind != "normal"
    ]
    return float(max(slopes) / np.sqrt(1 + odds[design.normal].sum()))


def on_link_scales(start: Arrays, sample: Users) -> Arrays:
    """The same start, on the scales that the columns' own likelihoods take."""
    centre, loading = start["centre"].copy(), start["loading"].copy()
    for column in np.flatnonzero(~sample.design.normal):
        values = sample.values[column][~np.isnan(sample.values[column])]
        mean = (values.sum() + 0.5) / (len(values) + 1)
        if sample.design.kinds[column] == "amount":
            centre[column] = ndtri((np.count_nonzero(values) + 0.5) / (len(values) + 1))
        elif sample.design.kinds[column] == "binary":
            stretch = (1 - min(loading[column] ** 2, 0.7)) ** -0.5
            centre[column] = np.log(mean / (1 - mean)) * stretch
            loading[column] *= LOGISTIC_SD * stretch
        else:
            loading[column] *= _log_sd(values)
            centre[column] = np.log(mean) - loading[column] ** 2 / 2
    return start | {"centre": centre, "loading": loading}


def _log_sd(counts: np.ndarray) -> float:
    """The sd of the log of the counts' rates, were those lognormal."""
    mean = max(np.nanmean(counts), 1e-6)
    return float(np.sqrt(np.log1p(max((np.nanvar(counts) - mean) / mean**2, 0.05))))


def _hermite_terms(scores: np.ndarray) -> np.ndarray:
    """Of the standardised column, as a rising function of a standard normal, from the linear."""
    levels, counts = np.unique(scores, return_counts=True)
    if len(levels) < 2 or counts.max() < 0.02 * len(scores):
        return np.eye(_HERMITE_TERMS)[0]
    steps = ndtri(counts.cumsum()[:-1] / len(scores))
    before, term = 0 * steps, np.diff(levels) * np.exp(-0.5 * steps**2) / np.sqrt(2 * np.pi)
    found = np.empty(_HERMITE_TERMS)
    for k in range(1, _HERMITE_TERMS + 1):
        found[k - 1] = term.sum() / np.sqrt(k)
        before, term = term, (steps * term - np.sqrt(k - 1) * before) / np.sqrt(k)
    return found / scores.std()
