"""A listener's log, by day or by song, read and checked."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from jaxbayes.errors import InputError
from jaxbayes.files import PathLike
from jaxbayes.playlist.options import MOST_DAYS, day_length

if TYPE_CHECKING:
    import pandas as pd

    from jaxbayes.readers.table import Table

LogLike: TypeAlias = "Sequence[Any] | np.ndarray | Mapping[str, Any] | PathLike | pd.DataFrame"

_FORMS = "(plays, removed) for each day, or (day, song, removed) for each play"


class NamedPlays(NamedTuple):
    """An entry for each play, in order. Songs and days are numbered from 0."""

    song: np.ndarray
    day: np.ndarray
    removed: np.ndarray

    def heard(self, among: np.ndarray | None = None) -> "HeardSongs":
        """Of all the songs, or of those that `among` marks."""
        plays = np.bincount(self.song)
        gone = np.bincount(self.song, self.removed) > 0
        if among is not None:
            plays, gone = plays[among], gone[among]
        return HeardSongs(int(gone.sum()), plays[~gone], int((plays[gone] - 1).sum()))


class HeardSongs(NamedTuple):
    """All that named plays say about which songs are bad."""

    removed: int
    kept: np.ndarray  # how often each song still in the playlist was played
    spared: int  # plays of songs that were removed only later

    @property
    def songs(self) -> int:
        return self.removed + len(self.kept)


@dataclass(frozen=True, eq=False)
class Log:
    """Counts by day. A log that names songs also has what became of each."""

    days: list[str]
    plays: np.ndarray
    removed: np.ndarray
    clean_run: int  # plays since the last removal, as far as the log can tell
    named: NamedPlays | None = None

    @property
    def spared(self) -> int:
        return 0 if self.named is None else self.named.heard().spared

    @property
    def total_removed(self) -> int:
        return int(self.removed.sum())

    def usual_day(self) -> int | None:
        return max(1, round(self.plays.mean())) if self.plays.any() else None


def read_log(log: LogLike, songs: int) -> Log:
    if isinstance(log, np.ndarray):
        log = log.tolist()
    if isinstance(log, list | tuple) and not any(isinstance(row, dict) for row in log):
        lengths = {len(row) if isinstance(row, list | tuple | np.ndarray) else 0 for row in log}
        if lengths <= {2}:
            days = [str(day) for day in range(1, len(log) + 1)]
            plays, removed = (_counts([row[i] for row in log], days, i) for i in (0, 1))
            return _by_day(days, plays, removed, songs)
        if lengths != {3}:
            raise InputError(f"The log is not understood. Give a list of {_FORMS}.")
        log = dict(zip(("day", "song", "removed"), map(list, zip(*log, strict=True)), strict=True))
    elif not isinstance(log, str | os.PathLike | dict | list) and not hasattr(log, "columns"):
        raise InputError(f"The log is not understood. Give a file, a table or a list of {_FORMS}.")
    from jaxbayes.readers.sources import read_table

    return _from_table(read_table(log), songs)


def days_from_totals(
    songs: int, plays: int, removed: int, plays_per_day: int, removal: float
) -> list[tuple[int, int]]:
    """A log with these totals, in which the playlist is shuffled afresh after each day's plays.

    The posterior hardly depends on when the removals fell, so they fall as they are expected to.
    """
    log: list[tuple[int, int]] = []
    most, good, owed = day_length(plays_per_day), songs - removed, 0.0
    while plays:
        length = min(most, plays, songs)
        if good < 0 or not length:
            raise InputError(
                "The playlist would be empty before those plays were over. Check the numbers of "
                "songs, plays and bad songs."
            )
        if len(log) == MOST_DAYS:
            raise InputError(f"Those plays fill more days than the limit, which is {MOST_DAYS:,}.")
        stays = 1 - max(removal, 1e-6) * length / songs
        owed += (removed - owed) * (1 - stays) / (1 - stays ** (plays / length))
        fewest = max(0, removed - (plays - length), length - good if removal == 1 else 0)
        to_keep = not good and plays > length  # the later plays need a song
        today = min(max(round(owed), fewest), length, removed - to_keep)
        log.append((length, today))
        songs, plays, removed, owed = songs - today, plays - length, removed - today, owed - today
    return log


def _from_table(table: "Table", songs: int) -> Log:
    counts = "plays" if table.has("plays") or table.has("song") else "played"
    gone = "removed" if table.has("removed") else "bad"
    if table.has("song") == table.has(counts) or not table.has(gone):
        raise InputError(
            f"{table.source} has the columns {', '.join(table.names)}. "
            "A log has day, plays and removed, or else day, song and removed."
        )
    if table.has("day") or table.has("date"):
        labels, day = table.categories("day" if table.has("day") else "date")
        names = ["(blank)" if label is None else str(label).strip() for label in labels]
        order = _in_time_order(names, day)
    else:
        # Each row of counts is a day. A list of songs without days is all one.
        order = np.arange(len(table))
        names, day = [str(row + 1) for row in order], order * table.has(counts)
    removed = table.numbers(gone)[order]
    if table.has("song"):
        return _by_song(table, order, names, day[order], np.nan_to_num(removed), songs)
    days = [names[index] for index in day[order]]
    plays = _counts(table.numbers(counts)[order].tolist(), days, 0)
    return _by_day(days, plays, _counts(removed.tolist(), days, 1), songs)


def _counts(values: list[object], days: list[str], column: int) -> np.ndarray:
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    for day, value in zip(days, values, strict=True):
        if not (isinstance(value, int | float) and 0 <= value < 2**53 and value % 1 == 0):
            shown = "blank" if value != value else repr(value).removesuffix(".0")
            raise InputError(
                f"Day {day} of the log: {('plays', 'removed')[column]} is {shown}. "
                "Give a whole number of at least 0."
            )
    return np.array(values, dtype=np.int64)


def _by_day(days: list[str], plays: np.ndarray, removed: np.ndarray, songs: int) -> Log:
    if len(days) > MOST_DAYS:
        raise InputError(f"The log has {len(days):,} days, and the limit is {MOST_DAYS:,}.")
    size = songs
    for day, played, gone in zip(days, plays.tolist(), removed.tolist(), strict=True):
        if gone > played:
            raise InputError(
                f"Day {day} of the log: {gone:,} songs were removed, but only {played:,} were "
                "played. Check that day."
            )
        if played > size:
            raise InputError(
                f"Day {day} of the log: {played:,} songs were played and {gone:,} removed, but "
                f"only {size:,} were left. Check that day, and that songs is the size before any "
                "removal. A day that went through the playlist twice is two rows."
            )
        size -= gone
    return Log(days, plays, removed, _since_last(removed, plays))


def _by_song(
    table: "Table",
    order: np.ndarray,
    names: list[str],
    day: np.ndarray,
    removed: np.ndarray,
    songs: int,
) -> Log:
    titles, title = table.categories("song")
    blank = np.array([t is None or not str(t).strip() for t in titles], bool)[title[order]]
    song = _identities(table, "song")
    if table.has("artist"):
        song = song * len(table) + _identities(table, "artist")
    keys, song = np.unique(song[order], return_inverse=True)

    def refuse(wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            play = int(wrong.argmax())
            row = int(order[play])
            problem = problem.format(song=repr(titles[title[row]]))
            raise InputError(f"{table.place(None, row)} (day {names[day[play]]}): {problem}")

    refuse(blank, "the song is blank. Name it, or remove the row.")
    refuse(~np.isin(removed, (0, 1)), "removed is neither 0 nor 1. Give one row for each play.")
    removed_at = np.full(len(keys), len(song))
    np.minimum.at(removed_at, song[removed == 1], np.flatnonzero(removed))
    refuse(
        np.arange(len(song)) > removed_at[song],
        "{song} is played after it was removed. List plays from first to last, mark only the play "
        "that removed a song, and give different songs different names.",
    )
    if len(keys) > songs:
        raise InputError(
            f"The log names {len(keys):,} different songs, but songs is {songs:,}. "
            "Give the size of the playlist before any removal."
        )
    # A label that comes round again, as a weekday does, is a new day.
    date = np.unique([_date_of(name) for name in names], return_inverse=True)[1][day]
    new_day = np.diff(date, prepend=-1) != 0
    days, index = day[new_day], new_day.cumsum() - 1
    return Log(
        days=[names[i] for i in days],
        plays=np.bincount(index),
        removed=np.bincount(index, removed).astype(np.int64),
        clean_run=_since_last(removed, np.ones(len(song), int)),
        named=NamedPlays(song, index, removed == 1),
    )


def _identities(table: "Table", column: str) -> np.ndarray:
    """A number for each row, the same where the text differs only in case or padding."""
    from jaxbayes.readers.table import loosely

    texts, text = table.categories(column)
    return np.unique([loosely(each) for each in texts], return_inverse=True)[1][text]


def _since_last(removed: np.ndarray, plays: np.ndarray) -> int:
    return int(plays[np.flatnonzero(removed).max(initial=-1) + 1 :].sum())


# Putting a log's rows in order of time, from days labelled however the listener liked.


_TIME_OF_DAY = re.compile(r"[T ,]+\d{1,2}:\d{2}.*$")


def _in_time_order(labels: list[str], label_of_row: np.ndarray) -> np.ndarray:
    """The rows from first to last. Where the labels do not tell, the order given stands."""
    rows = np.arange(len(label_of_row))
    for times, certain in _readings(labels) if len(labels) > 1 else ():
        rank = np.unique(times, return_inverse=True)[1][label_of_row]
        steps = np.diff(rank)
        if (steps >= 0).all() or _starts_over(times, rank):
            return rows
        if (steps <= 0).all():
            return rows[::-1]
        if certain:
            return np.argsort(rank, kind="stable")
    return rows


def _date_of(label: str) -> str:
    return _TIME_OF_DAY.sub("", label)


def _readings(labels: list[str]) -> list[tuple[np.ndarray, bool]]:
    """The times that the labels could stand for, and whether they can be read no other way."""
    if all(re.fullmatch(r"\d{1,18}(\.0)?", label) for label in labels):
        return [(np.array([int(label.removesuffix(".0")) for label in labels]), True)]
    try:
        return [(np.array([datetime.fromisoformat(x).replace(tzinfo=None) for x in labels]), True)]
    except ValueError:
        if not all(len(re.findall(r"\d+|[^\W\d]+", _date_of(label))) >= 3 for label in labels):
            return []
    import pandas as pd

    with warnings.catch_warnings(action="ignore"):
        found = [
            pd.to_datetime(labels, dayfirst=first, errors="coerce", utc=True)
            for first in (True, False)
        ]
    return [(times.tz_localize(None).to_numpy(), False) for times in found if not times.hasnans]


def _starts_over(times: np.ndarray, rank: np.ndarray) -> bool:
    """Days of the month or of the week: they fall only from the highest few back to the lowest."""
    (falls,) = (np.diff(rank) < 0).nonzero()
    if times.dtype.kind != "i" or not 6 <= times.max() <= 31 or not (np.diff(rank) > 0).any():
        return False
    ordered = np.unique(times)
    return bool((ordered[rank[falls]] - ordered[rank[falls + 1]] >= 0.7 * times.max()).all())
