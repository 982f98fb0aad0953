"""The frames that comparisons come in. They print their main columns within the terminal."""

import numpy as np
import pandas as pd

from jaxbayes.digits import plain, to_precision
from jaxbayes.engagement.experiment import AFTER, Experiment
from jaxbayes.engagement.groups import Label, index_of
from jaxbayes.engagement.metrics import Metrics

_LABELS = "period", "group", "baseline", "column"
_ESTIMATES = "difference", "change", "low", "high"
_MAIN = *_LABELS, *_ESTIMATES, "prob_greater", "prob_falling"
_MOST_NOTES = 10


class Comparison(pd.DataFrame):
    """An ordinary frame, but for printing: it wraps, where pandas would hide its middle columns."""

    @property
    def _constructor(self) -> type["Comparison"]:
        return Comparison

    def __repr__(self) -> str:
        most = pd.get_option("display.max_rows")
        return self.as_text(most if len(self) > (most or 0) else None)

    def as_text(self, most_rows: int | None = None) -> str:
        """The main columns side by side, and then the others."""
        width, names = pd.get_option("display.width") or 80, [*self.columns]
        if self.empty or not self.columns.is_unique or self.columns.nlevels > 1:
            return repr(pd.DataFrame(self))
        shown = pd.DataFrame(self if most_rows is None else self.iloc[np.r_[:5, -5:0]])
        notes = extreme_notes(self)[:_MOST_NOTES] if {*_NOTED} <= {*names} else []
        if len(shown) < len(self):
            notes.append(f"[The first and last 5 of {len(self):,} rows]")
        cells, heading = _cells(shown), []
        last = max((i for i, name in enumerate(names) if name in _MAIN), default=len(names) - 1)
        main, rest = cells.iloc[:, : last + 1].copy(), cells.iloc[:, last + 1 :]

        def excess() -> int:
            return len(main.to_string().partition("\n")[0]) - int(width)

        labels = [name for name in main if name in _LABELS or name == names[0] not in _MAIN]
        for name in ("baseline", "group", "period"):
            if excess() > 0 and name in labels and shown[name].nunique() == 1:
                heading.append(f"{name}: {main.pop(name).iloc[0]}")
                labels.remove(name)
        for length in range(40, 7, -4):
            for name in labels if excess() > 0 else ():
                main[name] = [_shortened(str(text), length) for text in main[name]]
        tables = [part.to_string(line_width=width) for part in (main, rest) if part.shape[1]]
        return "\n".join([*heading, "\n\n".join(tables), *notes])


def _cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Estimates to the digits that their intervals support."""
    floats = [name for name in frame if pd.api.types.is_float_dtype(frame[name])]
    cells = frame.copy()
    for name in floats:
        if name in _ESTIMATES and {"low", "high"} <= {*floats}:
            spread = (frame["high"] - frame["low"]) / 4
            spread = spread.clip(0.01, 0.99) if "change" in floats else spread
            cells[name] = [*map(to_precision, frame[name], spread)]
        elif name in _MAIN[-2:]:
            cells[name] = frame[name].map("{:.3f}".format)
        elif name != frame.columns[0]:  # which may hold ids
            cells[name] = frame[name].map("{:.4g}".format)
    return cells


def _shortened(text: str, length: int) -> str:
    """Names often differ only at their ends, so it is the middle that goes."""
    half = length // 2
    return text if len(text) <= length else f"{text[: half - 1]}…{text[-half:]}"


def column_comparison(metrics: Metrics, baseline: object, level: float) -> Comparison:
    groups, size = metrics.groups, len(metrics.columns)
    base = 0 if baseline is None else index_of(baseline, groups)
    others = [index for index in range(len(groups)) if index != base]
    found = {name: v[others].ravel() for name, v in metrics.differences(base, level).items()}
    extremes = {name: found.pop(name) for name in ("extreme_users", "without_extremes")}
    usual = np.tile(metrics.means[base], len(others))
    labels: dict[str, list[Label] | Label] = {
        "group": [groups[index] for index in others for _ in range(size)],
        "baseline": groups[base],
        "column": [*metrics.columns] * len(others),
    }
    sizes = {"relative": relative(found["difference"], usual), "baseline_mean": usual}
    return Comparison(labels | found | sizes | extremes)


def differences_in_differences(
    experiment: Experiment, baseline: object, level: float
) -> tuple[Comparison, Comparison]:
    """Of the score, and of the columns."""
    changes, size = experiment.changes, len(experiment.changes.columns) // len(experiment.periods)
    frame = column_comparison(changes, baseline, level)
    base = changes.groups.index(frame["baseline"].tolist()[0])
    # Where the group would be, had it changed as the baseline did.
    frame["baseline_mean"] = np.delete(experiment.levels, base, 0).ravel() - frame["difference"]
    frame["relative"] = relative(frame["difference"].to_numpy(), frame["baseline_mean"].to_numpy())
    place = np.arange(len(frame))
    frame.insert(0, "period", np.array(experiment.periods)[place // size % len(experiment.periods)])
    scores = frame[place % size == 0].loc[:, :"prob_greater"].drop(columns="column")
    for index, name in enumerate(changes.columns[1:size], 1):
        scores[f"{name}_difference"] = frame["difference"].to_numpy()[index::size]
    return scores.reset_index(drop=True), frame[place % size > 0].reset_index(drop=True)


def relative(difference: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return difference / np.where(usual == 0, np.nan, np.abs(usual))


def when(period: str | None) -> str:
    """To follow a group's name."""
    return "" if period is None else " after the launch" if period == AFTER else f" in {period}"


_NOTED = "group", "column", "difference", "low", "high", "extreme_users", "without_extremes"


def extreme_notes(frame: pd.DataFrame) -> list[str]:
    """A sentence for each difference that a few extreme users decide."""

    def without_them(row: pd.Series) -> str:
        whole, calm = row["difference"], row["without_extremes"]
        if abs(calm - whole) > abs(whole) / 2:
            return f"{plain(calm, 2, '+')}, not {plain(whole, 2, '+')}"
        clear = "clear" if row["low"] <= 0 <= row["high"] else "no longer clear"
        return f"{plain(calm, 2, '+')}, and {clear}"

    return [
        f"A few extreme users decide {row['column']} for {row['group']}"
        f"{when(row.get('period'))}: without the {row['extreme_users']} "
        f"most extreme, the difference is {without_them(row)}."
        for _, row in pd.DataFrame(frame)[frame["extreme_users"] > 0].iterrows()
    ]
