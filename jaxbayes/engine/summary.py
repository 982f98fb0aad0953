"""A table of estimates that prints each to the digits its uncertainty supports."""

import math
from html import escape
from typing import Any, ClassVar

import pandas as pd

from jaxbayes.digits import to_precision

_MOST_ROWS = 120


class Summary(pd.DataFrame):
    """An ordinary frame at full precision; only its printed form is rounded."""

    _metadata: ClassVar[list[str]] = ["heading"]
    heading = ""

    def __repr__(self) -> str:
        if self._changed():
            return str(super().__repr__())
        table, more = self._rounded()
        return f"{self.heading}\n\n{table.to_string()}\n{more}".removesuffix("\n")

    def _repr_html_(self) -> str | None:
        if self._changed():
            plain: Any = super()
            return plain._repr_html_()
        table, more = self._rounded()
        heading = escape(self.heading).replace("\n", "<br>")
        # The classes stop a notebook from reading $ in a name as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{heading}</p>{table.to_html(border=0)}'
            f"{more}</div>"
        )

    def _changed(self) -> bool:
        return list(self.columns) != ["mean", "sd", "low", "high", *_FORMATS]

    def _rounded(self) -> tuple[pd.DataFrame, str]:
        rows = [
            [to_precision(row[name], row["sd"]) for name in ("mean", "sd", "low", "high")]
            + [
                "" if math.isnan(row[name]) else format(row[name], form)
                for name, form in _FORMATS.items()
            ]
            for row in self.head(_MOST_ROWS).to_dict("records")
        ]
        more = f"... and {len(self) - len(rows):,} more rows" if len(self) > len(rows) else ""
        return pd.DataFrame(rows, self.index[:_MOST_ROWS], self.columns), more


_FORMATS = {"mcse": ".1g", "ess_bulk": ".0f", "ess_tail": ".0f", "rhat": ".3f"}
