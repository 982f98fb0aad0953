"""A table of estimates that prints each to the digits its uncertainty supports."""

import math
from typing import ClassVar

import pandas as pd

_MOST_ROWS = 120


class Summary(pd.DataFrame):
    """An ordinary frame at full precision; only its printed form is rounded."""

    _metadata: ClassVar[list[str]] = ["heading"]
    heading = ""

    def __repr__(self) -> str:
        if list(self.columns) != ["mean", "sd", "low", "high", *_FORMATS]:  # the user changed it
            return str(super().__repr__())
        rows = [
            [to_precision(row[name], row["sd"]) for name in ("mean", "sd", "low", "high")]
            + [
                "" if math.isnan(row[name]) else format(row[name], form)
                for name, form in _FORMATS.items()
            ]
            for row in self.head(_MOST_ROWS).to_dict("records")
        ]
        table = pd.DataFrame(
            rows, self.index[:_MOST_ROWS], ["mean", "sd", "low", "high", *_FORMATS]
        )
        more = f"\n... and {len(self) - len(rows):,} more rows" if len(self) > len(rows) else ""
        return f"{self.heading}\n\n{table.to_string()}{more}"

    def _repr_html_(self) -> None:
        """Make notebooks show the printed form, which has the verdict."""


_FORMATS = {"mcse": ".1g", "ess_bulk": ".0f", "ess_tail": ".0f", "rhat": ".3f"}


def to_precision(value: float, sd: float) -> str:
    """Round to the second digit of `sd`, which is about where Monte Carlo error begins."""
    if not (math.isfinite(value) and 0 < sd < math.inf):
        return f"{value:.6g}"
    last_place = math.floor(math.log10(sd)) - 1
    if -8 <= last_place <= 5:
        return f"{value:z.{max(0, -last_place)}f}"
    first_place = math.floor(math.log10(abs(value))) if value else last_place
    return f"{value:.{min(16, max(0, first_place - last_place))}e}"
