"""A fitted model applied to one table of users, or to one chunk of a file."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxbayes.engagement.inputs.design import Design
from jaxbayes.engagement.inputs.reading import needs_pivot, read_users
from jaxbayes.engagement.inputs.users import Users
from jaxbayes.engagement.model.parameters import Line
from jaxbayes.engagement.scoring import predictions, scores
from jaxbayes.engagement.scoring.totals import resampled_sds
from jaxbayes.readers.table import Table, loosely

_MANY_USERS = 20_000  # from which the parameters' uncertainty adds little to a score's


@dataclass(frozen=True, eq=False)
class Scorer:
    design: Design
    line: Line  # all draws, on the scale of scores
    counts: np.ndarray

    @cached_property
    def draws(self) -> Line:
        wanted = 500 if self.counts.sum() < _MANY_USERS else 100
        wanted //= min(4, self.design.variant.pieces)
        return scores.representative_draws(self.line, wanted, self.counts / self.counts.sum())

    @cached_property
    def central(self) -> Line:
        return scores.central_draw(self.line, self.counts / self.counts.sum())

    def read(self, table: Table, without: str | None = None) -> tuple[Users, bool]:
        """The users, and whether the integral needs a pivot for them."""
        users = read_users(table, self.design, without=without)
        return users, needs_pivot(table, users, self.line.scatter_variance.any(axis=1))

    def score(self, table: Table, level: float, device: str) -> pd.DataFrame:
        users, pivot = self.read(table)
        score, sd, outlier = scores.score_users(users, self.draws, pivot, device)
        if self.design.resampling:
            sd = np.maximum(sd, resampled_sds(users, self.design.resampling, score))
        low, high = scores.interval_ends(users, self.central, pivot, level)
        shares = self.counts / self.counts.sum()
        columns = {
            "score": score,
            "sd": sd,
            "low": score + low * sd,
            "high": score + high * sd,
            "percentile": scores.percentiles(
                score, self.central, shares, self.design.covariates.expected
            ),
        }
        return self._frame(table, columns | ({"outlier": outlier} if self.line.background else {}))

    def predict(self, table: Table, column: str, level: float) -> pd.DataFrame:
        users, pivot = self.read(table, without=column)
        index = self.design.columns.index(column)
        found = predictions.predict_column(users, self.draws, self.central, pivot, index, level)
        return self._frame(table, dict(zip(("prediction", "low", "high"), found, strict=True)))

    def explain(self, table: Table) -> pd.DataFrame:
        users, pivot = self.read(table)
        added = predictions.contributions(users, self.central, pivot)
        score = scores.score_users(users, self.draws, pivot, "auto")[0]
        names = [f"{n}_added" if n in ("baseline", "score") else n for n in self.design.columns]
        by_column = dict(zip(names, added, strict=True))
        return self._frame(table, {"baseline": score - added.sum(0), **by_column, "score": score})

    def log_predictive(self, table: Table) -> np.ndarray:
        users, pivot = self.read(table)
        return predictions.log_densities(users, self.draws, pivot)

    def _frame(self, table: Table, columns: dict[str, Any]) -> pd.DataFrame:
        name = self.design.id
        if name is not None and table.has(name):
            columns = {
                "id" if loosely(name) in {*columns, "outlier"} else name: table.as_written(name),
                **columns,
            }
        elif table.skipped:
            warnings.warn(
                f"{table.source} has empty rows among the others ({table.skipped:,}), which get no "
                "score. Remove them or use an id before matching scores to rows by position.",
                stacklevel=2,
            )
        return pd.DataFrame(columns, index=table.index, copy=False)
