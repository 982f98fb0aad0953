"""Differences in differences: how each group's users changed over a trend, against another's.

Each user's later periods are set against their own earlier ones, so their level drops out, and the
groups' mean changes are compared as any other column's are.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jaxbayes.engagement.groups import Label
from jaxbayes.engagement.metrics import ColumnTally, Metrics, tallies

AFTER = "after"  # all periods after the launch, together


@dataclass(frozen=True, eq=False)
class Experiment:
    earlier: tuple[str, ...]  # the periods whose mean each user's change is measured from
    periods: tuple[str, ...]
    users: tuple[int, ...]  # in each group
    changes: Metrics  # its columns are the score and then the signals, for each period in turn
    levels: np.ndarray  # (group, column): the means that those changes led to

    @classmethod
    def of(
        cls,
        values: dict[str, np.ndarray],
        earlier: dict[str, int],
        later: dict[str, list[int]],
        group: np.ndarray,
        groups: tuple[Label, ...],
    ) -> Self:
        """`values` are (user, period), the score first. Periods are given by their indices."""
        starts = [table[:, [*earlier.values()]].mean(axis=1) for table in values.values()]
        parts, levels, sizes = list[ColumnTally](), [], np.bincount(group, minlength=len(groups))
        for chosen in later.values():
            ends = [table[:, chosen].mean(axis=1) for table in values.values()]
            steps = dict(zip(values, map(np.subtract, ends, starts), strict=True))
            parts += tallies(steps, np.zeros(len(steps)), group, len(groups)).values()
            levels += [np.bincount(group, end, len(groups)) / sizes for end in ends]
        found = Metrics.of({str(i): t for i, t in enumerate(parts)}, np.zeros(len(parts)), groups)
        changes = replace(found, columns=tuple(values) * len(later))
        known = np.transpose(levels) + 0 * found.means
        return cls(tuple(earlier), tuple(later), tuple(sizes.tolist()), changes, known)

    @property
    def since(self) -> str:
        first, *others = self.earlier
        return f"{first} to {others[-1]}" if others else first

    @property
    def is_whole(self) -> bool:
        changes, periods = self.changes, len(self.periods)
        return bool(
            self.earlier
            and periods
            and changes.columns == changes.columns[: len(changes.extremes) // periods] * periods
            and len(self.users) == len(changes.groups) > 1
        )


def paired(metrics: Metrics, values: dict[str, np.ndarray]) -> Metrics:
    """For the periods of a trend, which hold the same users. `values` are (user, period)."""
    apart = np.eye(len(metrics.groups))
    between = [np.cov(values[name].T) * (1 - apart) / len(values[name]) for name in metrics.columns]
    halves = np.stack(between, axis=-1) / 2
    return replace(metrics, links=np.array([apart[..., None] + 0 * halves, halves]))
