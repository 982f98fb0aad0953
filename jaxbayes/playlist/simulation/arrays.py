"""Scenarios as the simulator's arrays, padded so that little recompiles."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.playlist.process import belief_tables, song_sets
from jaxbayes.playlist.simulation.scenario import Count, Random, Scenario, largest, least


class Room(NamedTuple):
    """The largest sizes that the arrays of some scenarios need."""

    groups: int
    songs: int
    bad: int
    plays: int

    @classmethod
    def for_all(cls, scenarios: list[Scenario]) -> "Room":
        needs = [
            (
                len(s.grouping.sizes),
                s.songs + 1,
                largest(s.bad) + 1,
                min(s.songs, largest(s.plays)) + 1,
            )
            for s in scenarios
        ]
        return cls(*np.max(needs, axis=0).tolist())


def family(scenario: Scenario) -> Hashable:
    """Scenarios of one family differ only in plain numbers, and can share a batch."""
    by_size = scenario.follows_posterior or scenario.grouping.kind in ("tiers", "songs", "artists")
    return (
        scenario.shuffle,
        scenario.stop,
        scenario.removal < 1,
        scenario.songs if by_size else None,
        scenario.believed_removal if scenario.follows_posterior else None,
        _identity(scenario.bad),
        _identity(scenario.plays),
    )


def settings(scenarios: list[Scenario]) -> dict[str, np.ndarray]:
    """The numbers in which the scenarios of a family differ."""
    return {
        "songs": np.array([scenario.songs for scenario in scenarios]),
        "bad": np.array([least(scenario.bad) for scenario in scenarios]),
        "plays": np.array([least(scenario.plays) for scenario in scenarios]),
        "days": np.array([scenario.days for scenario in scenarios]),
        "removal": np.array([scenario.removal for scenario in scenarios]),
    }


def shared_data(scenarios: list[Scenario], room: Room | None) -> dict[str, Any]:
    """What a family has in common. `room` is that of the whole sweep, if this is part of one."""
    needs = Room.for_all(scenarios)
    room = Room(*map(_fitted, needs, room or needs))
    first, grouping = scenarios[0], scenarios[0].grouping
    groups = len(grouping.sizes)
    spare = 0 if grouping.kind == "recent" else room.groups - groups
    if grouping.kind == "songs":
        spare += -(groups + spare) % 64
    data: dict[str, Any] = {
        "sizes": np.pad(grouping.sizes, (0, spare)),
        "weights": np.pad(grouping.weights, (0, spare), "edge"),
        "clustering": float(grouping.clustering),
    }
    if grouping.kind == "songs":
        data["by_weight"] = song_sets.alias_table(grouping.weights, groups + spare)
        data["evenly"] = song_sets.alias_table(np.ones(groups), groups + spare)
    for name, count in (("bad", first.bad), ("plays", first.plays)):
        if isinstance(count, Random):
            ones = np.ones(2 ** len(count.cdf).bit_length() - len(count.cdf))
            data[f"{name}_cdf"] = np.append(count.cdf, ones)
    if isinstance(first.plays, np.ndarray):
        days = max(scenario.days for scenario in scenarios)
        data["schedule"] = np.resize(first.plays, padded_days(days))
    if first.stop is not None and first.follows_posterior:
        used, shape = ((sizes.plays, sizes.bad, sizes.songs) for sizes in (needs, room))
        data["rule"] = belief_tables.tables(
            first.stop, first.songs, first.believed_removal, used, shape, first.belief
        )
    elif first.stop is not None:
        data["rule"] = first.stop.clean_run
    return data


def padded_days(days: int) -> int:
    return max(64, _padded(days))


def _identity(count: Count | np.ndarray) -> Hashable:
    if isinstance(count, np.ndarray):
        return count.tobytes()
    return id(count) if isinstance(count, Random) else None


def _fitted(size: int, room: int) -> int:
    """The size for the largest setting of a sweep, unless a quarter of that would do."""
    while room >= 4 * size:
        room = -(-room // 4)
    return _padded(room)


def _padded(size: int) -> int:
    """Up to the next of four sizes in each doubling."""
    step = 2 ** max(0, size.bit_length() - 3)
    return -(-size // step) * step
