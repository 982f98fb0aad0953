"""Users who were seen for only part of a window, and what they would have done in all of it.

Of a user's N sessions, each falls in the part seen with a chance equal to that part's share of all
activity. With the fitted users' counts as the prior, that gives the posterior of N. The other
signals are those typical of N sessions, moved by how the user's own differed from typical ones.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betainc, ndtr

from jaxbayes.engagement.spec import Finite

Signals = dict[str, np.ndarray]

_RECENCY = "days_since_last"
_FEWEST_ALIKE = 10  # users in a class of counts
_NODES = np.array([-1.73, 0.0, 1.73])  # in sds: those of Gauss-Hermite quadrature
NODE_WEIGHTS = np.array([1, 4, 1]) / 6
NEARLY_ALL = 0.95  # of a window
_SILENT_BY_CHANCE = 0.01


def came_late(share: np.ndarray, active_days: np.ndarray) -> np.ndarray:
    """Whether users are too active to have been there, and silent, before their first event.

    `share` is that of all users' activity which came from then on.
    """
    return (share < NEARLY_ALL) & (share ** (active_days - 1).clip(0) < _SILENT_BY_CHANCE)


@dataclass(frozen=True)
class Habits:
    """The fitted users, in classes by their number of sessions."""

    first_day: int  # of the part of the window that their log covered, since 1970
    daily: tuple[Finite, ...]  # their share of events on each day of that part
    edges: tuple[Finite, ...]  # the fewest sessions in each class, and one past the most
    users: tuple[Finite, ...]
    typical: dict[str, tuple[Finite, ...]]  # each signal's median, by class

    @classmethod
    def of(cls, signals: Signals, first_day: int, daily: np.ndarray) -> Self:
        counts = signals["sessions"]
        steps = np.unique(np.floor(np.append(0, 1.25 ** np.arange(90))))
        below, edges = np.searchsorted(np.sort(counts), steps), [float(counts.min())]
        last = 0
        for step, count in zip(steps.tolist(), below.tolist(), strict=True):
            if min(count - last, len(counts) - count) >= _FEWEST_ALIKE:
                edges, last = [*edges, step], count
        classes = np.searchsorted(edges, counts, "right") - 1
        members = [np.flatnonzero(classes == index) for index in range(len(edges))]
        typical = {
            name: tuple(float(np.median(values[rows])) for rows in members)
            for name, values in signals.items()
        }
        shares = tuple((daily / daily.sum()).tolist())
        return cls(
            first_day, shares, (*edges, float(counts.max() + 1)), tuple(map(len, members)), typical
        )

    @property
    def is_whole(self) -> bool:
        sizes = {len(self.users), len(self.edges) - 1, *map(len, self.typical.values())}
        rising = bool((np.diff(self.edges) > 0).all())
        return len(sizes) == 1 and rising and self.days > 0 and min(self.users, default=0) > 0

    @property
    def days(self) -> int:
        return len(self.daily)

    def share(self, start: np.ndarray, end: float, closes: float) -> np.ndarray:
        """Of the activity in a window that `closes` on that day, from each `start` to `end`.

        A day that the fit did not cover counts as an average one.
        """
        days = np.arange(np.floor(min(start.min(), closes - self.days)), closes + 1)
        known = self.first_day + np.arange(self.days)
        usual = 1 / self.days
        # A tenth of the average keeps a day on which nobody came from counting for nothing.
        weights = 0.9 * np.interp(days, known, self.daily, usual, usual) + 0.1 * usual

        def until(day: np.ndarray | float) -> np.ndarray:
            return np.interp(day, days, weights.cumsum() - weights)

        return (until(end) - until(start)) / (until(closes) - until(closes - self.days))

    def whole_counts(self, seen: np.ndarray, share: np.ndarray) -> np.ndarray:
        """(low, middle and high; user): sessions in the whole window, at the `_NODES`."""
        pairs, index = np.unique([seen, share], axis=1, return_inverse=True)
        return np.array([self._whole_count(*pair) for pair in pairs.T]).T[:, index]

    def _whole_count(self, seen: float, share: float) -> np.ndarray:
        if share >= 1:
            return np.full(len(_NODES), seen)
        # Under a flat prior the unseen sessions are negative binomial.
        reach = (seen + 12 + 6 * seen**0.5) / share
        more = np.unique(np.expm1(np.linspace(0, np.log1p(reach), 600)).round())
        more = np.union1d(more, np.linspace(max(0, seen - 6 * seen**0.5) / share, reach, 200) // 1)
        mass = np.diff(betainc(seen + 1, more + 1, share), prepend=0)
        counts, edges = seen + more, np.array(self.edges)
        centres, density = np.log(edges[1:] + edges[:-1]), np.log(self.users / np.diff(edges))
        logs = np.log(2 * counts + 1)
        # Beyond the fitted users, the tail falls as a power.
        mass = mass * np.exp(np.interp(logs, centres, density) - 2 * (logs - centres[-1]).clip(0))
        below = (mass.cumsum() - mass / 2) / mass.sum()
        return np.interp(ndtr(_NODES), below, counts).round()

    def completed(
        self, signals: Signals, counts: np.ndarray, seen_days: np.ndarray, unseen_end: float
    ) -> Signals:
        """With `counts` sessions. The last `unseen_end` days of the window were not seen."""
        seen, known = signals["sessions"], np.array(self.typical["sessions"])
        found, same = dict(signals), counts == seen
        weight = seen / np.maximum(counts, 1)

        def usual(name: str, at: np.ndarray) -> np.ndarray:
            values = np.interp(at, known, self.typical[name])
            grows = name == "events" or name.startswith("total_")
            return values * np.where(grows & (at > known[-1]), at / max(1, known[-1]), 1)

        for name in self.typical.keys() - {"sessions", _RECENCY}:
            own, then, now = signals[name], usual(name, counts), usual(name, seen)
            # Days are crowded into the part seen, so they say nothing of the user's own style.
            trust = weight if name.startswith("active_") else np.maximum(weight, seen / (seen + 1))
            ratio = np.divide(own, now, out=np.ones(len(own)), where=now != 0)
            whole = then * (1 + trust * (ratio - 1))
            if not name.startswith("total_"):
                whole = np.maximum(whole.round(), own)
            found[name] = np.where(same, own, whole)
        # The last of k sessions that fall at random in a stretch is 1 / (k + 1) from its end.
        own, unseen = signals[_RECENCY], (self.days - seen_days).clip(unseen_end + 1e-9)
        later = (counts - seen) * unseen_end / unseen
        recency = np.where(seen > 0, own, unseen_end + seen_days + unseen / (counts + 1))
        recency = np.where(later >= 0.5, unseen_end / (later + 1), recency).clip(0, self.days)
        return found | {"sessions": counts, _RECENCY: np.where(same, own, recency)}
