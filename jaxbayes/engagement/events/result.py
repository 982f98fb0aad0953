"""A fit to an event log. Wherever a Fit takes a table of users, it takes a log."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtri

from jaxbayes.checks import device_name, interval_level
from jaxbayes.engagement.events.widths import CLASSES, user_sds
from jaxbayes.engagement.result import Fit, Result
from jaxbayes.engagement.scoring.scores import score_users
from jaxbayes.errors import InputError
from jaxbayes.readers.activity import Activity, Window, activity
from jaxbayes.readers.events import EventColumns, open_log
from jaxbayes.readers.table import Table, loosely
from jaxbayes.readers.times import DAY, as_text, as_time


@dataclass(frozen=True)
class EventPlan:
    columns: EventColumns
    window: Window
    open_ended: bool  # whether the window moves on with the log
    variances: tuple[float, ...] = ()  # of a score, for each class of users

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "EventPlan":
        columns: Any = {
            k: tuple(v) if isinstance(v, list) else v for k, v in saved["columns"].items()
        }
        variances = tuple(np.reshape(saved["variances"], len(CLASSES)).astype(float).tolist())
        window = Window(**saved["window"])
        times: Any = {"start": int(window.start), "end": int(window.end)}
        if not {window.cohort, window.trend} <= {None, "week", "month"}:
            raise ValueError("its periods are unknown")
        return cls(
            EventColumns(**columns), replace(window, **times), saved["open_ended"], variances
        )

    @property
    def label(self) -> str | None:
        """The name of the column of groups."""
        if self.window.trend:
            return "period"
        return "cohort" if self.window.cohort else self.columns.group

    def table(self, source: str, user: str, rows: Activity) -> Table:
        labels = {self.label: rows.labels} if self.label else {}
        user = "id" if loosely(user) in {*map(loosely, labels), *rows.signals} else user
        return Table.of(
            f"the users of {source}", pa.table({user: rows.ids, **labels, **rows.signals})
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EventFit(Fit):
    plan: EventPlan

    @property
    def users(self) -> int:
        return int(self.counts[0] if self.plan.window.trend else self.counts.sum())

    @property
    def _population(self) -> str:
        if period := self.plan.window.trend:
            return f"{self.users:,} users in each of {len(self.groups):,} {period}s"
        if self.plan.window.returning:
            return f"{self.users:,} arrivals of users in {len(self.groups):,} cohorts"
        return super()._population

    def until(self, end: Any) -> "EventFit":
        """The same fit, for a window of the same length that ends at another time."""
        window = _moved(self.plan.window, as_time("end", end) or self.plan.window.end)
        return replace(self, plan=replace(self.plan, window=window, open_ended=False))

    def activity(self, events: Any) -> pd.DataFrame:
        """The table that is fitted or scored: a row for each user, and a column for each signal."""

        def frame(table: Table) -> pd.DataFrame:
            return pd.DataFrame({name: table.as_written(name) for name in table.names})

        return pd.concat(self._each(events, frame), ignore_index=True)

    def score_chunks(
        self, data: Any, *, level: float = 0.95, device: str = "auto"
    ) -> Iterator[pd.DataFrame]:
        level, device = interval_level(level), device_name(device)
        for table, rows in self._tables(data, most_halved=np.inf):
            frame = self.scorer.score(table, level, device)
            halves = self.score_halves(rows, device), rows.halves["sessions"]
            sd = user_sds(np.array(self.plan.variances), rows.signals["sessions"], *halves)
            width = ndtri((1 + level) / 2) * sd
            if self.plan.window.trend or self.plan.window.returning:
                frame.insert(1, self.plan.label, rows.labels.to_pandas())
            yield frame.assign(sd=sd, low=frame["score"] - width, high=frame["score"] + width)

    def score_halves(self, rows: Activity, device: str = "auto") -> np.ndarray:
        def score(half: int) -> np.ndarray:
            signals = {name: halves[half] for name, halves in rows.halves.items()}
            users, pivot = self.scorer.read(self.plan.table("", "", rows._replace(signals=signals)))
            return score_users(users, self.scorer.central, pivot, device)[0]

        return np.array([score(half) for half in range(len(rows.halves["sessions"]))])

    def _saved(self) -> dict[str, Any]:
        return self.__getstate__() | {"plan": asdict(self.plan)}

    def _each(self, data: Any, function: Callable[[Table], Result]) -> Iterator[Result]:
        return (function(table) for table, _ in self._tables(data, most_halved=0))

    def _tables(self, events: Any, most_halved: float) -> Iterator[tuple[Table, Activity]]:
        plan, window = self.plan, self.plan.window
        with open_log(events, plan.columns) as log:
            if plan.open_ended and log.last >= window.end:
                log.require_no_strays(early=False, late=True)
                window = _moved(window, log.days[1])
                warnings.warn(
                    f"The window now ends on {as_text(window.end)}, with the log.", stacklevel=2
                )
            covered = min(window.end, log.last) - max(window.start, log.first)
            if window.days_each or window.trend:
                window = replace(window, end=min(window.end, log.days[1]))
            elif 0 <= covered < 0.7 * window.days * DAY:
                warnings.warn(
                    f"{log.source} covers only part of the window, from {as_text(window.start)} to "
                    f"{as_text(window.end)}. Its users count as inactive for the rest.",
                    stacklevel=2,
                )
            empty = log.last < window.start or log.first >= window.end
            for rows in () if empty else activity(log, plan.columns, window, most_halved):
                yield plan.table(log.source, log.user, rows), rows
            if empty or not log.database.sql("SELECT 1 FROM windows LIMIT 1").fetchall():
                raise InputError(
                    f"{log.source} runs from {as_text(log.first)} to {as_text(log.last)}, and has "
                    f"no user for the window from {as_text(window.start)} to "
                    f"{as_text(window.end)}. Move the window, with until(end) or score --end."
                )


def _moved(window: Window, end: int) -> Window:
    """Users' own windows and a trend's periods keep their lengths, so those need no new start."""
    fixed = window.days_each or window.trend
    return replace(window, start=window.start + (0 if fixed else end - window.end), end=end)
