"""A fitted model: what it found, and scores and comparisons from it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxbayes.checks import device_name, interval_level
from jaxbayes.engagement import storage
from jaxbayes.engagement.anchoring import to_population
from jaxbayes.engagement.design import Design
from jaxbayes.engagement.groups import index_of
from jaxbayes.engagement.integral import Line
from jaxbayes.engagement.scores import percentiles, representative_draws, score_users
from jaxbayes.engagement.users import needs_pivot, read_users
from jaxbayes.engine.diagnostics import Diagnostics
from jaxbayes.engine.posterior import Posterior
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, check_outputs
from jaxbayes.readers.sources import open_source
from jaxbayes.readers.table import Table, loosely
from jaxbayes.report.tables import write_table
from jaxbayes.threads import core_count, each_on_cores

if TYPE_CHECKING:
    from jaxbayes.engine.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    design: Design
    posterior: Posterior
    anchor: str
    counts: np.ndarray  # users in each group
    means: np.ndarray  # (group, column), in the columns' own units
    set_aside: dict[str, str]  # column: reason
    remarks: tuple[str, ...]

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
        groups = f" in {len(self.groups):,} groups ({self.design.group})" if self.groups else ""
        notes = [
            f"{self.users:,} users{groups}, on the columns {', '.join(self.columns)}.",
            f"The anchor is {self.anchor}: mu, sigma and the slopes are in its units.",
        ]
        for kind, label in (("rank", "normal scores"), ("log1p", "log(1 + x)")):
            if changed := {
                n: t.reason for n, t in self.design.transforms.items() if t.kind == kind
            }:
                notes.append(f"Transformed to {label}: {_with_reasons(changed)}.")
        if self.set_aside:
            notes.append(f"Set aside: {_with_reasons(self.set_aside)}.")
        return [*notes, *self.remarks]

    def __repr__(self) -> str:
        return repr(self.summary())

    def summary(self, *, level: float = 0.95) -> Summary:
        """A frame of the parameters, which prints below the notes and the sampler's verdict."""
        summary = self.posterior.summary(level=level)
        summary.heading = "\n".join([*self.notes, "", summary.heading])
        return summary

    def score(self, data: Any, *, level: float = 0.95, device: str = "auto") -> pd.DataFrame:
        """One row for each row of `data`: [id,] score, sd, low, high, percentile.

        Scores are in standard deviations of the fitted population's engagement.
        """
        first, *others = frames = list(self.score_chunks(data, level=level, device=device))
        return pd.concat(frames, ignore_index=True) if others else first

    def score_chunks(
        self, data: Any, *, level: float = 0.95, device: str = "auto"
    ) -> Iterator[pd.DataFrame]:
        """The rows of `score`, a chunk at a time if `data` is a large file."""
        design, level, device = self.design, interval_level(level), device_name(device)
        source = replace(open_source(data, design.columns, design.asked_for), share=(0, 1))
        chunks = source.chunks([*design.inputs, *filter(None, [design.id])])
        return each_on_cores(lambda table: self._score(table, level, device), chunks, core_count())

    def write_scores(
        self, data: Any, path: PathLike, *, level: float = 0.95, device: str = "auto"
    ) -> int:
        """Score into a CSV or Parquet file in bounded memory, and return the number of rows."""
        check_outputs([data] if isinstance(data, str | os.PathLike) else [], table=path)
        return write_table(self.score_chunks(data, level=level, device=device), path)

    def _score(self, table: Table, level: float, device: str) -> pd.DataFrame:
        design, width = self.design, ndtri((1 + level) / 2)
        users = read_users(table, design)
        pivot = needs_pivot(table, users, self._line.scatter_variance.any(axis=1))
        score, sd = score_users(users, self._scoring_draws, pivot, device)
        columns = {
            "score": score,
            "sd": sd,
            "low": score - width * sd,
            "high": score + width * sd,
            "percentile": percentiles(score, self._line, self._shares),
        }
        if design.id is not None and table.has(design.id):
            name = "id" if loosely(design.id) in columns else design.id
            columns = {name: table.as_written(design.id), **columns}
        elif table.skipped:
            warnings.warn(
                f"{table.source} has empty rows among the others ({table.skipped:,}), which get no "
                "score. Remove them or use an id before matching scores to rows by position.",
                stacklevel=2,
            )
        return pd.DataFrame(columns, index=table.index, copy=False)

    def compare(self, *, baseline: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Each other group's mean engagement less the baseline's, in population sds.

        Beside it, `<column>_difference` is the difference of plain means in that column's units.
        """
        if not self.groups:
            raise InputError("This fit has no groups to compare. Fit again with group=.")
        tail = (1 - interval_level(level)) / 2
        base = 0 if baseline is None else index_of(baseline, self.design.groups)
        others = [index for index in range(len(self.groups)) if index != base]
        difference = self._line.shift[others] - self._line.shift[base]
        low, high = np.quantile(difference, [tail, 1 - tail], axis=1)
        own = (self.means[others] - self.means[base]).T
        return pd.DataFrame(
            {
                "group": [self.design.groups[index] for index in others],
                "baseline": self.design.groups[base],
                "difference": difference.mean(axis=1),
                "low": low,
                "high": high,
                "prob_greater": (difference > 0).mean(axis=1),
            }
            | {f"{name}_difference": values for name, values in zip(self.columns, own, strict=True)}
        )

    def save(self, path: PathLike) -> None:
        """Write one file, which `jaxbayes.load` opens. It holds no user's row."""
        storage.write(path, {field.name: getattr(self, field.name) for field in fields(self)})

    @property
    def _shares(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    @cached_property
    def _line(self) -> Line:
        design, anchor = self.design, self.design.columns.index(self.anchor)
        return to_population(self.posterior, design.origin, design.unit, self._shares, anchor)

    @cached_property
    def _scoring_draws(self) -> Line:
        return representative_draws(self._line, self.users)


def load(path: PathLike) -> Fit:
    """Open a fit that `Fit.save` wrote."""
    return Fit(**storage.read(path))


def _with_reasons(reasons: dict[str, str]) -> str:
    return ", ".join(f"{name or '(unnamed)'} ({reason})" for name, reason in reasons.items())
