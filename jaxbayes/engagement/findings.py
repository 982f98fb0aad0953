"""What single columns say beside the score, in sentences."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxbayes.digits import plain
from jaxbayes.engagement.estimate import Estimate
from jaxbayes.engagement.frames import extreme_notes, when

_NEARLY_ALL = 0.8  # of the score
_MOST_NAMED = 4


def clear_rows(columns: pd.DataFrame, level: float) -> pd.DataFrame:
    """Those that differ at `level` even after Bonferroni's correction, the surest first."""
    doubt = 1 - np.abs(2 * columns["prob_greater"] - 1)
    return pd.DataFrame(columns).loc[doubt[doubt * len(columns) < 1 - level].sort_values().index]


def differing(columns: pd.DataFrame, level: float, quoted: Callable[[str], str]) -> list[str]:
    """Which columns differ, and which differences a few users decide."""
    clear, extreme = clear_rows(columns, level), extreme_notes(columns)[:_MOST_NAMED]
    if clear.empty:
        many = f", allowing for {len(columns):,} comparisons" * (len(columns) > 1)
        return [f"No column clearly differs{many}.", *extreme]
    told = [
        f"{row['column']} is {_size(row['difference'], row['relative'])} in "
        f"{quoted(row['group'])}{when(row.get('period'))}"
        for row in clear[:_MOST_NAMED].to_dict("records")
    ]
    more = f"; and {len(clear) - len(told):,} more" * (len(clear) > len(told))
    return [f"Clear differences in single columns: {'; '.join(told)}{more}.", *extreme]


def _size(difference: float, relative: float) -> str:
    share = f" ({plain(100 * relative, 2, '+')}%)" if np.isfinite(relative) else ""
    return f"{plain(abs(difference))} {'higher' if difference > 0 else 'lower'}{share}"


def disagreement(fit: Estimate, scores: pd.DataFrame, clear: pd.DataFrame) -> list[str]:
    """Whether any of the `clear` rows tells another story than the score of its group."""
    keys = [name for name in ("period", "group") if name in scores]
    ways = scores[keys].assign(way=(scores["low"] > 0) * 1 - (scores["high"] < 0))
    rows = clear.merge(ways, on=keys)
    rising = dict(zip(fit.columns, np.sign(fit.scorer.central.loading[:, 0]), strict=True))
    own = np.sign(rows["difference"]) * np.array([rising.get(n, 0.0) for n in rows["column"]])
    cases = {
        "the score shows no clear difference, but there is one in": rows["way"] == 0,
        "the score moves one way, and the other way goes": own * rows["way"] < 0,
    }
    return [
        f"The score and the columns disagree: {text} "
        f"{', '.join(rows['column'][found].unique()[:_MOST_NAMED])}. The score follows only what "
        "the columns have in common, so go by the column that you care about."
        for text, found in cases.items()
        if found.any()
    ]


def dominance(fit: Estimate) -> list[str]:
    if fit.checked is None or (shares := fit.checked.columns["share"]).max() < _NEARLY_ALL:
        return []
    return [
        f"{shares.idxmax()} is nearly all of the score ({shares.max():.0%}), so the score says "
        "little about the other columns."
    ]
