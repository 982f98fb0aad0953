"""What a fit found, and all that can be said of it without any users."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbayes.checks import interval_level
from jaxbayes.engagement.anchoring import to_population
from jaxbayes.engagement.check import Check
from jaxbayes.engagement.design import Design, EventPlan
from jaxbayes.engagement.experiment import Experiment
from jaxbayes.engagement.frames import Comparison, column_comparison, differences_in_differences
from jaxbayes.engagement.groups import Label, index_of
from jaxbayes.engagement.intervals import Resampling
from jaxbayes.engagement.line import Line, heights_at
from jaxbayes.engagement.metrics import Metrics
from jaxbayes.engagement.scores import Scorer
from jaxbayes.engine.diagnostics import Diagnostics
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.summary import Summary
from jaxbayes.errors import InputError

_UNITS = {
    "": "its units",
    "rank": "its normal scores",
    "log1p": "units of its log(1 + x)",
    "binary": "its log odds",
    "count": "units of the log of its mean",
    "amount": "its normal scores, counted from where its zeros end",
}
_LIKELIHOODS = {
    "binary": "Yes/no, by log odds",
    "count": "Counts, by log mean",
    "amount": "Amounts, where 0 means too little to show",
}


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """Its fields are what a fit file holds. Add one only with a new format: see `storage`."""

    design: Design
    posterior: Posterior
    anchor: str
    counts: np.ndarray  # users in each group
    means: np.ndarray  # (group, column), in the columns' own units
    adjustment: np.ndarray | None  # how much of those the covariates account for
    metrics: Metrics | None  # with groups, from format 3 on
    set_aside: dict[str, str]  # column: reason
    remarks: tuple[str, ...]
    checked: Check | None  # of the rows that were fitted
    expected: np.ndarray  # with covariates, quantiles of the users' prior means
    resampling: Resampling | None  # for totals of activity
    plan: EventPlan | None  # for an event log

    @property
    def columns(self) -> list[str]:
        return list(self.design.columns)

    @property
    def groups(self) -> list[Label]:
        return list(self.design.groups)

    @property
    def users(self) -> int:
        return int(self.counts[0] if self.plan and self.plan.window.trend else self.counts.sum())

    @property
    def experiment(self) -> Experiment | None:
        """What is kept of the groups within a trend, if there are any."""
        return self.plan.experiment if self.plan else None

    @property
    def diagnostics(self) -> Diagnostics:
        return self.posterior.diagnostics

    @property
    def transforms(self) -> dict[str, str]:
        """The columns that were transformed, each with "rank" or "log1p"."""
        return {name: t.kind for name, t in self.design.transforms.items() if t.kind != "codes"}

    @property
    def likelihoods(self) -> dict[str, str]:
        """The columns that are not taken as normal, each "binary", "count" or "amount"."""
        return {name: likelihood.kind for name, likelihood in self.design.likelihoods.items()}

    @property
    def notes(self) -> list[str]:
        """What was used, changed or set aside, and why."""
        design, anchor, set_aside = self.design, self.anchor, self.set_aside
        units = _UNITS[(self.transforms | self.likelihoods).get(anchor, "")]
        notes = [
            f"{self._population}, on the columns {', '.join(design.columns)}.",
            f"The anchor is {anchor}: mu, sigma and the slopes are in {units}.",
        ]
        for kind, label in (("rank", "normal scores"), ("log1p", "log(1 + x)")):
            if changed := {n: t.reason for n, t in design.transforms.items() if t.kind == kind}:
                notes.append(f"Transformed to {label}: {_with_reasons(changed)}.")
        for kind, label in _LIKELIHOODS.items():
            if names := [name for name, its in self.likelihoods.items() if its == kind]:
                notes.append(f"{label}: {', '.join(names)}.")
        if set_aside:
            notes.append(f"Set aside: {_with_reasons(set_aside)}.")
        variant = design.variant
        limited = dict.fromkeys(limit.column for limit in variant.limits)
        parts = {
            f"a curve with {variant.knots} knots": variant.knots,
            f"{variant.components} components of engagement": variant.components > 1,
            "outliers": variant.outliers,
            f"limits in {', '.join(limited)}": limited,
            f"noise shared by {'; '.join(map(' and '.join, variant.blocks))}": variant.blocks,
            f"the covariates {', '.join(variant.covariates)}": variant.covariates,
            "groups partially pooled": design.pooled,
        }
        if used := [part for part, present in parts.items() if present]:
            notes.append(f"The model has {'; '.join(used)}.")
        if bent := design.covariates.splines:
            notes.append(f"Covariates taken as normal scores, with hinges: {', '.join(bent)}.")
        if design.groups and variant.covariates:
            how = "not adjusted" if self.adjustment is None else "adjusted"
            notes.append(f"Groups' differences in single columns are {how} for the covariates.")
        if self.resampling:
            notes.append(
                "The columns are totals over sessions, so users' intervals allow for the luck in "
                f"{self.resampling.column}."
            )
        return [*notes, *self.remarks]

    @cached_property
    def scorer(self) -> Scorer:
        anchor, shares = self.design.columns.index(self.anchor), self.counts / self.counts.sum()
        line = to_population(self.posterior, self.design, shares, anchor)
        return Scorer(self.design, line, self.counts, self.expected, self.resampling)

    def __repr__(self) -> str:
        return repr(self.summary())

    def summary(self, *, level: float = 0.95) -> Summary:
        """A frame of the parameters, with intervals at `level`. It prints with the notes.

        Example:
            >>> fit.summary().loc["slope[logins]", ["low", "high"]]
        """
        summary = self.posterior.summary(level=level)
        verdict = self.checked.verdict if self.checked else "Fit: not checked; call check(data)."
        summary.heading = "\n".join([*self.notes, "", verdict, summary.heading])
        return summary

    def compare(self, *, baseline: object = None, level: float = 0.95) -> Comparison:
        """Each other group's mean engagement less the baseline's, in population sds.

        Args:
            baseline: the label of a group; by default, the first.
            level: the probability of the intervals.

        Returns:
            A row for each other group: group, baseline, difference, low, high, prob_greater, and
            each `<column>_difference`, of means in its own units, adjusted for any covariates.
            Groups within a trend get a row for each later period, with differences in differences.

        Example:
            >>> jb.engagement.fit("users.csv", group="arm").compare(baseline="control")
        """
        if self.experiment:
            return differences_in_differences(self.experiment, baseline, interval_level(level))[0]
        design, shift = self.design, self.scorer.line.by_group[0]
        if not design.groups:
            raise InputError("This fit has no groups to compare. Fit again with group=.")
        tail = (1 - interval_level(level)) / 2
        base = 0 if baseline is None else index_of(baseline, design.groups)
        others = [index for index in range(len(design.groups)) if index != base]
        difference = shift[others] - shift[base]
        low, high = np.quantile(difference, [tail, 1 - tail], axis=1)
        means = self.means if self.adjustment is None else self.means - self.adjustment
        own = (means[others] - means[base]).T
        return Comparison(
            {
                "group": [design.groups[index] for index in others],
                "baseline": design.groups[base],
                "difference": difference.mean(axis=1),
                "low": low,
                "high": high,
                "prob_greater": (difference > 0).mean(axis=1),
            }
            | {
                f"{name}_difference": values
                for name, values in zip(design.columns, own, strict=True)
            }
        )

    def compare_columns(self, *, baseline: object = None, level: float = 0.95) -> Comparison:
        """Each other group's mean less the baseline's, in each column's own units.

        Args:
            baseline: the label of a group; by default, the first.
            level: the probability of the intervals.

        Returns:
            A row for each other group and column, adjusted for any covariates: group, baseline,
            column, difference, low, high, prob_greater, relative, baseline_mean, extreme_users
            (how many decide the difference, or 0) and without_extremes.

        Example:
            >>> jb.engagement.fit("users.csv", group="arm").compare_columns()
        """
        if not self.groups:
            raise InputError("This fit has no groups to compare. Fit again with group=.")
        if self.experiment:
            return differences_in_differences(self.experiment, baseline, interval_level(level))[1]
        if self.metrics is None:
            raise InputError(
                "This fit was saved by an earlier release, without the columns' spreads. Fit "
                "again, or compare the table itself: jb.engagement.compare_columns(data, group=)."
            )
        return column_comparison(self.metrics, baseline, interval_level(level))

    def curve(self, theta: ArrayLike | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Where users with given scores would lie without noise.

        Args:
            theta: the scores; by default, -3 to 3 in steps of 0.1.
            level: the probability of the bands.

        Returns:
            A row for each column and score, in the column's units: column, theta, value, low, high.

        Example:
            >>> fit.curve([-2, 0, 2])
        """
        design = self.design
        try:
            at = np.ravel(np.linspace(-3, 3, 61) if theta is None else theta).astype(float)
        except (TypeError, ValueError):
            at = np.zeros(0)
        if not (len(at) and np.isfinite(at).all()):
            raise InputError("theta is not understood. Give finite scores, like [-2, 0, 2].")
        bands = _curve_bands(design, self.scorer.line, at, interval_level(level))
        places = {
            "column": np.repeat(design.columns, len(at)),
            "theta": np.tile(at, len(design.columns)),
        }
        values = dict(zip(("value", "low", "high"), bands.reshape(3, -1), strict=True))
        return pd.DataFrame(places | values)

    @property
    def _population(self) -> str:
        users, groups = f"{self.users:,}", f"{len(self.groups):,}"
        if self.plan and self.plan.window.trend:
            return f"{users} users in each of {groups} {self.plan.window.trend}s"
        if self.plan and self.plan.window.returning:
            return f"{users} arrivals of users in {groups} cohorts"
        return f"{users} users" + f" in {groups} groups ({self.design.group})" * bool(self.groups)

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _curve_bands(design: Design, line: Line, theta: np.ndarray, level: float) -> np.ndarray:
    """(median, low and high; column; theta), in the columns' own units."""
    shares, step = [0.5, (1 - level) / 2, (1 + level) / 2], 1 + 2**22 // line.loading.size
    chunks = (theta[start : start + step] for start in range(0, len(theta), step))
    bands = np.dstack([np.quantile(heights_at(line, some), shares, axis=1) for some in chunks])
    cells = design.expected(bands.swapaxes(0, 1))
    return np.stack([design.own_units(i, own) for i, own in enumerate(cells)], axis=1)


def _with_reasons(reasons: dict[str, str]) -> str:
    return ", ".join(f"{name or '(unnamed)'} ({reason})" for name, reason in reasons.items())
