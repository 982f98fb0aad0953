"""A fit as users get it: an `Estimate` that can be applied to tables, drawn and saved."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxbayes.checks import device_name, interval_level, listed, whole_number
from jaxbayes.engagement import storage
from jaxbayes.engagement.check import Check, IntervalSource
from jaxbayes.engagement.design import SAMPLED_USERS, Design, EventPlan, Time, Users, with_outcome
from jaxbayes.engagement.estimate import Estimate
from jaxbayes.engagement.frames import Comparison
from jaxbayes.engagement.intervals import class_sds, user_sds
from jaxbayes.engagement.partial import NODE_WEIGHTS
from jaxbayes.engagement.residuals import check_users
from jaxbayes.engagement.scores import ChosenRow
from jaxbayes.engagement.spec import Data
from jaxbayes.engagement.windows import batches_of, moved, window_for
from jaxbayes.engine.subsample import Subsample
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, check_outputs
from jaxbayes.readers.events import open_log
from jaxbayes.readers.sources import open_source
from jaxbayes.readers.table import Table, loosely
from jaxbayes.readers.times import as_time
from jaxbayes.readers.timing import timing
from jaxbayes.report.tables import write_table
from jaxbayes.threads import core_count, each_on_cores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimate):
    """The result of `fit`. Wherever it takes `data`, that is any table that `fit` takes.

    Example:
        >>> users = jb.engagement.simulate()
        >>> fit = jb.engagement.fit(users)
        >>> fit.score(users).nlargest(3, "score")
    """

    sample: Users | None = None  # some of the rows fitted, for pictures; never saved or pickled

    def __getstate__(self) -> dict[str, object]:
        return self._fields() | {"sample": None}

    def score(self, data: Data, *, level: float = 0.95, device: str = "auto") -> pd.DataFrame:
        """Each user's engagement, in sds from the mean of the fitted population.

        Args:
            data: the users, or one of them as a dict.
            level: the probability of the intervals.
            device: "auto", "cpu" or "gpu".

        Returns:
            A row for each row of `data`: [id,] score, sd, low, high, percentile[, outlier].

        Example:
            >>> fit.score({"spend": 2.0, "logins": 1.5, "features": None, "minutes": 3.1})
        """
        return _joined(self.score_chunks(data, level=level, device=device))

    def score_chunks(
        self, data: Data, *, level: float = 0.95, device: str = "auto"
    ) -> Iterator[pd.DataFrame]:
        """The rows of `score`, with its arguments, a frame at a time if `data` is a large file.

        Example:
            >>> sum((chunk["score"] > 2).sum() for chunk in fit.score_chunks("users.parquet"))
        """
        level, device = interval_level(level), device_name(device)
        return self._each(data, partial(self.scorer.score, level=level, device=device))

    def write_scores(
        self, data: Data, path: PathLike, *, level: float = 0.95, device: str = "auto"
    ) -> int:
        """`score` into the CSV or Parquet file `path`, in bounded memory. Returns the row count.

        Example:
            >>> fit.write_scores("users.parquet", "scores.csv")
        """
        check_outputs([data] if isinstance(data, str | os.PathLike) else [], table=path)
        return write_table(self.score_chunks(data, level=level, device=device), path)

    def predict(self, data: Data, column: str, *, level: float = 0.95) -> pd.DataFrame:
        """One column from the others.

        Args:
            data: the users. `column` need not be there, and is ignored if it is.
            column: one of the fit's columns.
            level: the probability of the intervals, which are for a new value, noise included.

        Returns:
            A row for each row of `data`, in the column's own units: [id,] prediction, low, high.

        Example:
            >>> fit.predict(users, "spend")
        """
        matches = [name for name in self.columns if loosely(name) == loosely(column)]
        if not matches:
            raise InputError(f"column is {column!r}. Choose one of {listed(self.columns)}.")
        name, level = column if column in matches else matches[0], interval_level(level)
        return _joined(self._each(data, partial(self.scorer.predict, column=name, level=level)))

    def explain(self, data: Data) -> pd.DataFrame:
        """For each row of `data`: [id,] baseline, what each column added, and their sum, the score.

        Example:
            >>> fit.explain(users).head()
        """
        return _joined(self._each(data, self.scorer.explain))

    def log_predictive(self, data: Data) -> np.ndarray:
        """The log density of each row of `data`, averaged over the posterior.

        Example:
            >>> fit.log_predictive(held_out).sum()
        """
        return np.concatenate([*self._each(data, self.scorer.log_predictive)])

    def check(self, data: Data | None = None) -> Check:
        """Whether one score describes the rows that were fitted, or else those of `data`.

        Example:
            >>> fit.check(held_out).verdict
        """
        if data is None and self.checked:
            return self.checked
        if (users := self._sampled(data)) is None:
            raise InputError("This fit was saved without a check. Pass the users: check(data).")
        source: IntervalSource = "splits" if self.plan else "count" if self.resampling else "model"
        return check_users(users, self.scorer.central, True, source, int(self.counts.sum()))

    def plot(
        self, data: Data | None = None, *, row: int | None = None, level: float = 0.95
    ) -> Figure:
        """A matplotlib figure of the users and the fitted curve.

        Args:
            data: the users to draw; by default, a sample of those that were fitted.
            row: one of `data` to pick out, counting from 1.
            level: the probability of the bands.

        Example:
            >>> fit.plot(users, row=7).savefig("fit.png")
        """
        from jaxbayes.engagement.plots import plot_fit  # which loads matplotlib

        level = interval_level(level)
        chosen = self._chosen_row(data, row, level)
        return plot_fit(self, self._sampled(data), chosen, level)

    def report(
        self,
        path: PathLike,
        data: Data | None = None,
        *,
        row: int | None = None,
        level: float = 0.95,
    ) -> None:
        """Write one self-contained HTML page to `path`. The other arguments are those of `plot`.

        Example:
            >>> jb.load("users.fit").report("page.html", "users.csv")
        """
        from jaxbayes.engagement.report import write_report  # which loads jinja2

        level = interval_level(level)
        check_outputs([data] if isinstance(data, str | os.PathLike) else [], path, table=None)
        chosen = self._chosen_row(data, row, level)
        write_report(self, path, self._sampled(data), chosen, level, self._changes(data, level))

    def _repr_html_(self) -> str:
        from jaxbayes.engagement.report import notebook_html  # which loads jinja2

        return notebook_html(self)

    def save(self, path: PathLike) -> None:
        """Write one file, whole or not at all, which `jaxbayes.load` opens. It holds no user's row.

        Example:
            >>> fit.save("users.fit")
        """
        storage.write(path, self)

    def _sampled(self, data: Data | None) -> Users | None:
        """Users picked at random from `data`, or else those kept from the fit, if there are any."""
        if data is None:
            return self.sample
        chunks = self._each(data, lambda t: with_outcome(self.scorer.read(t)[0], t).arrays())
        drawn = Subsample.gathered(chunks, lambda _: SAMPLED_USERS)
        assert drawn is not None  # even an empty table is a chunk
        users = Users.from_arrays(self.design, drawn.columns)
        if (count := np.count_nonzero(~np.isnan(users.values).all(axis=0))) < 5:
            raise InputError(f"At least 5 rows with values are needed, and the data have {count}.")
        return users

    def _changes(self, data: Data | None, level: float) -> pd.DataFrame | None:
        """For the page. Only a trend has any."""
        return None

    def _chosen_row(self, data: Data | None, row: int | None, level: float) -> ChosenRow | None:
        if row is None:
            return None
        number, before = whole_number("row", row, least=1), 0
        if data is None:
            raise InputError("row is given without data. Pass the table that holds the row.")
        for chunk, table in enumerate(self._each(data, lambda table: table)):
            if (index := number - 1 - before) < len(table):
                scores = next(islice(self.score_chunks(data, level=level), chunk, None))
                return self.scorer.chosen_row(table, index, number, scores.iloc[index])
            before += len(table)
        raise InputError(f"row is {number:,}, but the data have {before:,}. Count from 1.")

    def _each(self, data: Data, function: Callable[[Table], Result]) -> Iterator[Result]:
        design = self.design
        source = replace(open_source(data, design.columns, design.asked_for), share=(0, 1))
        chunks = source.chunks([*design.inputs, *filter(None, [design.id, design.outcome])])
        return each_on_cores(function, chunks, core_count())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EventFit(Fit):
    """The result of `fit_events`. Wherever a `Fit` takes a table of users, it takes a log."""

    plan: EventPlan

    def until(self, end: Time) -> EventFit:
        """The same fit, for a window of the same length that ends at the time `end`.

        Example:
            >>> fit.until("2024-07-01").score("orders.csv")
        """
        window = moved(self.plan.window, as_time("end", end) or self.plan.window.end)
        return replace(self, plan=replace(self.plan, window=window, open_ended=False))

    def activity(self, events: Data) -> pd.DataFrame:
        """The totals of the log `events`: a row for each user, and a column for each signal.

        Example:
            >>> fit.activity("orders.csv").describe()
        """
        tables = (batch.totals for batch in batches_of(events, self.plan, most_halved=0))
        frames = (pd.DataFrame({name: t.as_written(name) for name in t.names}) for t in tables)
        return pd.concat(frames, ignore_index=True)

    def changes(self, events: Data, *, level: float = 0.95) -> Comparison:
        """How each user's rate of activity changed over a trend, against the typical user's.

        The typical change is the commonest, which need not be the median where many users leave.

        Args:
            events: the log of all users, since they are measured against each other.
            level: the probability of the intervals.

        Returns:
            A row for each user, in order of id: id, change, low, high, prob_falling. A change of
            -0.5 means half the rate in the second half of the window as in the first, and to be
            falling is to be down by a fifth or more.

        Example:
            >>> fit.changes("orders.csv").nlargest(20, "prob_falling")
        """
        from jaxbayes.engagement.changes import FEWEST_USERS, user_changes  # loads scipy.optimize

        level = interval_level(level)
        if not self.plan.window.trend:
            raise InputError("changes needs a trend. Fit again with trend='week' or trend='month'.")
        needed = replace(self.plan.columns, sums=(), distinct=(), group=None)
        with open_log(events, needed) as log:
            found = timing(log, window_for(log, self.plan))
        if len(found.ids) < FEWEST_USERS:
            raise InputError(
                f"{log.source} has {len(found.ids)} users in the trend's whole periods, and "
                f"changes needs {FEWEST_USERS} to measure them against each other. Give the whole "
                "log, and pick users from the result."
            )
        columns = user_changes(found, level)
        name = "id" if loosely(log.user) in columns else log.user
        return Comparison({name: found.ids.to_pandas(), **columns})

    def score_chunks(
        self, data: Data, *, level: float = 0.95, device: str = "auto"
    ) -> Iterator[pd.DataFrame]:
        level, device, plan = interval_level(level), device_name(device), self.plan
        variances = np.array(plan.variances)
        for batch in batches_of(data, plan, most_halved=np.inf):
            frame, rows = self.scorer.score(batch.table, level, device), batch.rows
            halves = self.scorer.score_halves(plan, rows, device), rows.halves["sessions"]
            sd = user_sds(variances, rows.signals["sessions"], *halves)
            if batch.completions:
                low, high = (self.scorer.score(t, level, device) for t in batch.completions[::2])
                gaps = NODE_WEIGHTS @ [
                    (f["score"] - frame["score"]) ** 2 for f in (low, frame, high)
                ]
                if batch.newcomers.any():  # their intervals allow for their being old hands
                    as_idle = self.scorer.roughly(batch.totals, device)[0]
                    gaps += batch.newcomers * ((as_idle - frame["score"].to_numpy()) / 2) ** 2
                usual = class_sds(variances, batch.table.numbers("sessions"))
                usual = np.where(batch.newcomers, np.maximum(usual, sd), usual)
                sd = np.where(batch.partly_seen, np.sqrt(usual**2 + gaps), sd)
                frame["percentile"] = NODE_WEIGHTS @ [f["percentile"] for f in (low, frame, high)]
            width = ndtri((1 + level) / 2) * sd
            if plan.window.trend or plan.window.returning:
                frame.insert(1, plan.label, rows.labels.to_pandas())
            yield frame.assign(sd=sd, low=frame["score"] - width, high=frame["score"] + width)

    def _each(self, data: Data, function: Callable[[Table], Result]) -> Iterator[Result]:
        return (function(batch.table) for batch in batches_of(data, self.plan, most_halved=0))

    def _changes(self, data: Data | None, level: float) -> pd.DataFrame | None:
        if data is None or not self.plan.window.trend:
            return None
        with suppress(InputError):  # too few users; the page has read the log already
            return self.changes(data, level=level)
        return None


def load(path: PathLike) -> Fit:
    """A `Fit`, or an `EventFit` if it was fitted to a log, saved by this release or an earlier."""
    saved = storage.read(path)
    return (EventFit if saved.plan else Fit)(**saved._fields())


def compare_models(fits: Mapping[str, Fit], held_out: Data) -> pd.DataFrame:
    """Rank fits by how well they predict rows that none of them has seen.

    Args:
        fits: two or more, by name, with the same columns, transforms and limits.
        held_out: a table of other users.

    Returns:
        A row for each fit, best first: `elpd`, the log predictive density summed over those users,
        its `difference` from the best, and the `se` of that.

    Example:
        >>> jb.engagement.compare_models({"line": line, "curve": curve}, held_out)
    """
    if (
        not isinstance(fits, Mapping)
        or len(fits) < 2
        or not all(isinstance(f, Fit) for f in fits.values())
    ):
        raise InputError("fits is not a dict of two or more fits, like {'line': a, 'curve': b}.")
    first, *others = (fit.design for fit in fits.values())
    for other in others:
        if differing := [
            n for n in {*first.columns, *other.columns} if _scale(first, n) != _scale(other, n)
        ]:
            raise InputError(
                f"These fits cannot be compared: {listed(sorted(differing))} is left out, "
                "transformed, counted or limited in one and not alike in another. Fit them to the "
                "same rows and columns, all with transform='none' or all with transform='rank'."
            )
    source = open_source(held_out, first.columns, first.asked_for)
    densities = np.array([fit.log_predictive(source) for fit in fits.values()])
    if densities.shape[1] < 2:
        raise InputError("held_out has fewer than two rows. Give rows that no fit has seen.")
    gaps = densities - densities[densities.sum(axis=1).argmax()]
    table = {
        "elpd": densities.sum(axis=1),
        "difference": gaps.sum(axis=1),
        "se": gaps.std(axis=1, ddof=1) * np.sqrt(gaps.shape[1]),
    }
    return pd.DataFrame(table, list(fits)).sort_values("elpd", ascending=False)


def _scale(design: Design, name: str) -> tuple[object, ...]:
    found = design.transforms.get(name)
    limits = {x for x in design.variant.limits if x.column == name}
    transform = found and (found.kind, found.knots.tobytes())
    return name in design.columns, transform, design.likelihoods.get(name), limits


def _joined(frames: Iterator[pd.DataFrame]) -> pd.DataFrame:
    first, *others = frames
    return pd.concat([first, *others], ignore_index=True) if others else first
