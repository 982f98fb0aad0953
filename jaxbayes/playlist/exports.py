"""`status`: the three questions, answered from a listener's export files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import TYPE_CHECKING

import pandas as pd

from jaxbayes.errors import InputError
from jaxbayes.files import PathLike
from jaxbayes.playlist.display import Displayed, first_rows
from jaxbayes.playlist.exact.remaining import BadLeft
from jaxbayes.playlist.exact.stopping import Decision, should_stop
from jaxbayes.playlist.matching import Catalogue, PlaylistSong
from jaxbayes.playlist.options import Prior, beta_prior
from jaxbayes.readers.exports import Song, read_history, read_playlist, utc_day
from jaxbayes.report.page import Block, Facts, Grid, Verdict

if TYPE_CHECKING:
    from jaxbayes.canvas import Panel

_BRIEF_SECONDS = 30  # from which Spotify counts a stream


@dataclass(frozen=True, repr=False, eq=False)
class Status(Displayed):
    """The result of `status`."""

    name: str
    songs: int  # different songs, with those removed
    heard: int  # with those heard and then removed
    unheard: int  # among those still in the playlist
    removed: int | None  # None without a snapshot, as is `added`
    added: int | None
    plays: int  # of songs, in the whole history
    playlist_plays: int  # those that count
    skipped: dict[str, dict[str, int]]  # for each input, its rows by reason
    notes: list[str]
    decision: Decision | None  # None where the files say nothing about bad songs
    unheard_songs: pd.DataFrame  # artist, title, uri

    @property
    def bad_left(self) -> BadLeft | None:
        return None if self.decision is None else self.decision.bad_left

    def write_unheard(self, path: PathLike) -> None:
        """Write `unheard_songs` to `path`, as CSV, TSV or Parquet according to its suffix."""
        from jaxbayes.report.tables import write_table

        write_table(self.unheard_songs, path)

    @property
    def _headline(self) -> str:
        return (
            f"{self.name!r}: you have heard {self.heard:,} of {self.songs:,} songs, in "
            f"{self.playlist_plays:,} of the history's {self.plays:,} plays. "
            f"Not yet heard: {self.unheard:,}."
        )

    @property
    def _remarks(self) -> list[str]:
        """The notes, and the rows that were skipped."""
        lines = [*self.notes]
        for source, reasons in self.skipped.items():
            if counts := ", ".join(f"{count:,} {reason}" for reason, count in reasons.items()):
                lines.append(f"Rows skipped in the {source}: {counts}.")
        return lines

    def __repr__(self) -> str:
        lines = [self._headline]
        if self.removed is not None:
            lines.append(f"Since the snapshot: {self.removed:,} removed, {self.added:,} added.")
        if self.decision is not None:
            lines.append(str(self.decision))
        return "\n".join([*lines, *self._remarks])

    def _panels(self) -> list[Panel]:
        from jaxbayes.playlist import plots

        if self.decision is None:
            return [plots.heard_bars(self.heard, self.unheard)]
        return self.decision._panels()

    def _answer(self) -> list[Block]:
        counts = {"Songs": self.songs, "Heard": self.heard, "Not yet heard": self.unheard}
        changes = {"Removed": self.removed, "Added": self.added}
        facts = Facts({name: f"{n:,}" for name, n in (counts | changes).items() if n is not None})
        if self.decision is None:
            return [Verdict(self._headline), facts]
        return [*self.decision._answer(), self._headline, facts]

    def _details(self) -> dict[str, list[Block]]:
        shown, cut = first_rows(self.unheard)
        songs = self.unheard_songs[["title", "artist"]].iloc[shown].fillna("").to_numpy().tolist()
        folded = "Show the songs" if len(songs) > 20 else ""
        unheard = Grid(["Title", "Artist"], songs, cut, words=True, folded=folded)
        return {
            "Notes": [self._remarks] if self._remarks else [],
            "Not yet heard": [unheard] if songs else [],
        }


def status(
    *,
    history: PathLike,
    playlist: PathLike,
    name: str | None = None,
    original: PathLike | None = None,
    since: str | date | None = None,
    min_seconds: float = 0,
    at_most: int = 0,
    share: float | None = None,
    confidence: float = 0.95,
    prior: Prior = (1, 1),
    removal: float | str = 1.0,
    plays_per_day: int | None = None,
    seed: int = 0,
) -> Status:
    """How many songs have I heard, how many bad ones remain, and can I stop?

    Args:
        history: Spotify's extended history or account data, as a zip, a folder or a file.
        playlist: Playlist1.json, a zip or folder that holds it, or an Exportify CSV.
        name: which playlist, where there are several.
        original: the playlist before any removal. Without it, only the songs heard are known.
        since: the day when curating began. Earlier plays do not count.
        min_seconds: shorter plays do not count.
        at_most, share, confidence, prior, removal, plays_per_day, seed: as in `should_stop`.

    Returns:
        The counts of songs, the unheard songs and, with `original`, the decision.

    Example:
        found = status(history="my_spotify_data.zip", playlist="now.csv", original="before.csv")
        print(found.heard, found.decision.stop)
    """
    if not (isinstance(min_seconds, Real) and float(min_seconds) >= 0):
        raise InputError(f"min_seconds is {min_seconds!r}. Give a number of at least 0.")
    rule = at_most, share, confidence, beta_prior(prior), removal, plays_per_day
    if original is None and rule != (0, None, 0.95, (1, 1), 1, None):
        raise InputError(
            "The options about bad songs and stopping need removals, which only an earlier "
            "snapshot of the playlist shows. Give it as original, or leave those options out."
        )
    start = None if since is None else utc_day(str(since), f"since, {since!r},")
    now = read_playlist("playlist", playlist, name)
    before = None if original is None else read_playlist("original", original, name, now.name)
    catalogue = Catalogue(now, before)
    entries = catalogue.entries
    if before and not any(entry.now and entry.before for entry in entries):
        raise InputError(
            f"{playlist} and {original} have no song in common. "
            "Give an earlier snapshot of the same playlist as original."
        )
    plays, unread = read_history(history)
    skipped = {"history": dict(unread + catalogue.hand_out(plays, start or date.min, min_seconds))}
    for source, read in ("playlist", now), ("original", before):
        if read:
            repeats = len(read.items) - len({song.key for song, _ in read.items})
            skipped[source] = dict(Counter(read.skipped) + Counter(duplicate=repeats))

    decision, notes = None, [_NO_SNAPSHOT]
    if before:
        first_day = start or _first_day(entries, before.changed)
        songs, log = _as_log(entries, first_day)
        notes = [*_removal_notes(entries, first_day, bool(log))]
        if log:
            decision = should_stop(
                songs,
                log,
                at_most=at_most,
                share=share,
                confidence=confidence,
                prior=prior,
                removal=removal,
                plays_per_day=plays_per_day,
                seed=seed,
            )
            notes += [_NO_START] * (since is None and decision.bad_left.log.spared > 0)
    unheard = [entry.song for entry in entries if entry.now and not entry.plays]
    return Status(
        name=now.name,
        songs=len(entries),
        heard=sum(bool(entry.plays) for entry in entries),
        unheard=len(unheard),
        removed=sum(not entry.now for entry in entries) if before else None,
        added=sum(not entry.before for entry in entries) if before else None,
        plays=len(plays),
        playlist_plays=sum(len(entry.plays) for entry in entries),
        skipped=skipped,
        notes=[*notes, *_hearing_notes(catalogue, min_seconds)],
        decision=decision,
        unheard_songs=pd.DataFrame(unheard, columns=Song._fields, dtype="string"),
    )


def _first_day(entries: list[PlaylistSong], changed: date | None) -> date:
    """The day from which plays are evidence, where the listener does not say.

    A song that played before the snapshot is in it only because it was kept, or was not yet being
    judged. But if most removed songs played only before it, the listener went by those plays.
    """
    if changed is None:
        return date.min
    last = [entry.plays[-1].end.date() for entry in entries if entry.plays and not entry.now]
    return date.min if 2 * sum(day < changed for day in last) > len(last) else changed


def _is_judged(entry: PlaylistSong, first_day: date) -> bool:
    return bool(entry.plays) and entry.plays[-1].end.date() >= first_day


def _as_log(entries: list[PlaylistSong], first_day: date) -> tuple[int, list[tuple[str, int, int]]]:
    """The `songs` and `log` that `should_stop` takes, from the songs that are a fair sample.

    Two kinds are not. A song removed without a play was not found by shuffling. A song added since
    the snapshot and heard is a survivor: had it been removed, it would be in neither file.
    """
    fair = [e for e in entries if (e.before if _is_judged(e, first_day) else e.now)]
    log = []
    for number, entry in enumerate(fair):
        # A shuffle plays a song once, so a restart on the same day is no second chance.
        days = sorted(day for day in {play.end.date() for play in entry.plays} if day >= first_day)
        log += [(day.isoformat(), number, int(not entry.now and day == days[-1])) for day in days]
    return len(fair), sorted(log)


_NO_SNAPSHOT = (
    "Bad songs left, and whether you can stop, are unknown: no export records a removal. "
    "Give an earlier snapshot of the playlist as original, or keep this one for next time."
)
_NO_START = (
    "Earlier plays of a removed song are taken as chances that you let pass, which raises the "
    "estimate. If you were not yet curating then, give the day you began as since."
)


def _removal_notes(entries: list[PlaylistSong], first_day: date, estimated: bool) -> Iterator[str]:
    judged = {entry for entry in entries if _is_judged(entry, first_day)}
    if not estimated:
        yield (
            "Bad songs left, and whether you can stop, are unknown: no song of the snapshot has a "
            "play that counts. Check that the history covers the days since."
        )
    elif all(entry.now for entry in entries):
        yield (
            "No song was removed, so every song heard is taken to be good. "
            "Check that original is the earlier of the two files."
        )
    if unplayed := sum(not entry.now and entry not in judged for entry in entries):
        yield (
            f"Removed without a play that counts: {unplayed:,}. They are left out of the estimate. "
            "If they did play, the history ends too early."
        )
    if survivors := sum(not entry.before for entry in judged):
        yield (
            f"Added since the snapshot, heard and kept: {survivors:,}. They are left out of the "
            "estimate, since a song that was added and then removed leaves no trace."
        )
    if early := sum(e.now and bool(e.plays) and e not in judged for e in entries):
        yield (
            f"Heard only before the snapshot's last change, on {first_day}: {early:,}. The "
            "estimate takes them as unheard, since removals from then cannot be seen. To count "
            "earlier plays, give the day you began curating as since."
        )


def _hearing_notes(catalogue: Catalogue, min_seconds: float) -> Iterator[str]:
    heard = (entry for entry in catalogue.entries if entry.now and entry.plays)
    longest = (max(play.seconds for play in entry.plays) for entry in heard)
    if not min_seconds and (brief := sum(seconds < _BRIEF_SECONDS for seconds in longest)):
        yield (
            f"Counted as heard, but never played for {_BRIEF_SECONDS} seconds: {brief:,}. "
            "To count them as unheard, set min_seconds (--min-seconds)."
        )
    if near := catalogue.near_misses():
        listed, played = near[0]
        yield (
            f"Counted as unheard, though what may be another version was played: {len(near):,}. "
            f"For example, the playlist has {listed.title!r} and the history {played.title!r}."
        )
