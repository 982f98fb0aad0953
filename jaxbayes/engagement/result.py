"""A fitted model: what it found, and scores and comparisons from it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from jaxbayes.checks import device_name, interval_level, listed
from jaxbayes.engagement.inputs.design import Design
from jaxbayes.engagement.inputs.reading import with_outcome
from jaxbayes.engagement.inputs.users import Users
from jaxbayes.engagement.model.anchoring import to_population
from jaxbayes.engagement.notes import design_notes
from jaxbayes.engagement.saving import storage
from jaxbayes.engagement.scoring.check import Check
from jaxbayes.engagement.scoring.checking import CHECKED_USERS, check_users
from jaxbayes.engagement.scoring.overviews import compare_groups, curve_table
from jaxbayes.engagement.scoring.scorer import Scorer
from jaxbayes.engine.diagnostics import Diagnostics
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.subsample import Subsample
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, check_outputs
from jaxbayes.readers.sources import open_source
from jaxbayes.readers.table import Table, loosely
from jaxbayes.report.tables import write_table
from jaxbayes.threads import core_count, each_on_cores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxbayes.engine.summary import Summary

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    design: Design
    posterior: Posterior
    anchor: str
    counts: np.ndarray  # users in each group
    means: np.ndarray  # (group, column), in the columns' own units
    set_aside: dict[str, str]  # column: reason
    remarks: tuple[str, ...]
    checked: Check | None = None  # of the rows that were fitted
    sample: Users | None = None  # some of those rows, for pictures; never saved or pickled

    @property
    def columns(self) -> list[str]:
        return list(self.design.columns)

    @property
    def groups(self) -> list[Any]:
        return list(self.design.groups)

    @property
    def users(self) -> int:
        return int(self.counts.sum())

    @property
    def diagnostics(self) -> Diagnostics:
        return self.posterior.diagnostics

    @property
    def transforms(self) -> dict[str, str]:
        """The columns that were transformed, each with "rank" or "log1p"."""
        return {name: transform.kind for name, transform in self.design.transforms.items()}

    @property
    def notes(self) -> list[str]:
        """What was used, changed or set aside, and why."""
        return [
            *design_notes(self.design, self._population, self.anchor, self.set_aside),
            *self.remarks,
        ]

    @property
    def _population(self) -> str:
        groups = f" in {len(self.groups):,} groups ({self.design.group})" if self.groups else ""
        return f"{self.users:,} users{groups}"

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"sample": None}

    def __repr__(self) -> str:
        return repr(self.summary())

    def summary(self, *, level: float = 0.95) -> Summary:
        """A frame of the parameters, which prints below the notes and the verdicts."""
        summary = self.posterior.summary(level=level)
        verdict = self.checked.verdict if self.checked else "Fit: not checked; call check(data)."
        summary.heading = "\n".join([*self.notes, "", verdict, summary.heading])
        return summary

    def score(self, data: Any, *, level: float = 0.95, device: str = "auto") -> pd.DataFrame:
        """One row for each row of `data`: [id,] score, sd, low, high, percentile[, outlier].

        Scores are in standard deviations of the fitted population's engagement.
        """
        return _joined(self.score_chunks(data, level=level, device=device))

    def score_chunks(
        self, data: Any, *, level: float = 0.95, device: str = "auto"
    ) -> Iterator[pd.DataFrame]:
        """The rows of `score`, a chunk at a time if `data` is a large file."""
        level, device = interval_level(level), device_name(device)
        return self._each(data, partial(self.scorer.score, level=level, device=device))

    def write_scores(
        self, data: Any, path: PathLike, *, level: float = 0.95, device: str = "auto"
    ) -> int:
        """Score into a CSV or Parquet file in bounded memory, and return the number of rows."""
        check_outputs([data] if isinstance(data, str | os.PathLike) else [], table=path)
        return write_table(self.score_chunks(data, level=level, device=device), path)

    def predict(self, data: Any, column: str, *, level: float = 0.95) -> pd.DataFrame:
        """One column from the others, in its own units: [id,] prediction, low, high."""
        matches = [name for name in self.columns if loosely(name) == loosely(column)]
        if not matches:
            raise InputError(f"column is {column!r}. Choose one of {listed(self.columns)}.")
        name, level = column if column in matches else matches[0], interval_level(level)
        return _joined(self._each(data, partial(self.scorer.predict, column=name, level=level)))

    def explain(self, data: Any) -> pd.DataFrame:
        """[id,] baseline, what each column added to it, and their sum, the score."""
        return _joined(self._each(data, self.scorer.explain))

    def log_predictive(self, data: Any) -> np.ndarray:
        """The log density of each row, averaged over the posterior. See `compare_models`."""
        return np.concatenate([*self._each(data, self.scorer.log_predictive)])

    def curve(self, theta: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """Each column at the scores `theta`, in its own units: column, theta, value, low, high."""
        return curve_table(self.design, self.scorer.line, theta, level)

    def check(self, data: Any = None) -> Check:
        """Does one score describe the rows that were fitted, or else `data`?"""
        if data is None and self.checked:
            return self.checked
        if (users := self.sampled(data)) is None:
            raise InputError("This fit was saved without a check. Pass the users: check(data).")
        return check_users(users, self.scorer.central, pivot=True, fitted_to=int(self.counts.sum()))

    def compare(self, *, baseline: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Each other group's mean engagement less the baseline's, in population sds.

        Beside it, `<column>_difference` is the difference of means in that column's units,
        adjusted for any covariates.
        """
        return compare_groups(self.design, self.scorer.line, self.means, baseline, level)

    def plot(self, data: Any = None, *, row: int | None = None, level: float = 0.95) -> Figure:
        """The users and the fitted curve. `row`, counting from 1, picks one of `data` to show."""
        from jaxbayes.engagement.pictures.figures import plot_fit

        return plot_fit(self, data, row=row, level=level)

    def report(
        self, path: PathLike, data: Any = None, *, row: int | None = None, level: float = 0.95
    ) -> None:
        """Write one self-contained HTML page. A loaded fit needs `data` to show any users."""
        from jaxbayes.engagement.pictures.page import write_report

        write_report(self, path, data, row=row, level=level)

    def _repr_html_(self) -> str:
        from jaxbayes.engagement.pictures.page import notebook_html

        return notebook_html(self)

    def save(self, path: PathLike) -> None:
        """Write one file, which `jaxbayes.load` opens. It holds no user's row."""
        storage.write(path, self._saved())

    def sampled(self, data: Any = None) -> Users | None:
        """Users picked at random from `data`, or else those kept from the fit, if there are any."""
        if data is None:
            return self.sample
        chunks = self._each(data, lambda t: with_outcome(self.scorer.read(t)[0], t).arrays())
        drawn = Subsample.gathered(chunks, lambda _: CHECKED_USERS)
        assert drawn is not None  # even an empty table is a chunk
        users = Users.from_arrays(self.design, drawn.columns)
        if (count := np.count_nonzero(~np.isnan(users.values).all(axis=0))) < 5:
            raise InputError(f"At least 5 rows with values are needed, and the data have {count}.")
        return users

    @cached_property
    def scorer(self) -> Scorer:
        anchor, shares = self.design.columns.index(self.anchor), self.counts / self.counts.sum()
        line = to_population(self.posterior, self.design, shares, anchor)
        return Scorer(self.design, line, self.counts)

    def _saved(self) -> dict[str, Any]:
        return self.__getstate__()

    def _each(self, data: Any, function: Callable[[Table], Result]) -> Iterator[Result]:
        design = self.design
        source = replace(open_source(data, design.columns, design.asked_for), share=(0, 1))
        chunks = source.chunks([*design.inputs, *filter(None, [design.id, design.outcome])])
        return each_on_cores(function, chunks, core_count())


def load(path: PathLike) -> Fit:
    """Open a fit that `Fit.save` wrote."""
    if "plan" not in (parts := storage.read(path)):
        return Fit(**parts)
    from jaxbayes.engagement.events.result import EventFit

    return EventFit(**parts)


def _joined(frames: Iterator[pd.DataFrame]) -> pd.DataFrame:
    first, *others = frames
    return pd.concat([first, *others], ignore_index=True) if others else first
