"""Joining a history to a playlist and its snapshot, though each spells songs its own way."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from functools import cache, cached_property, lru_cache
from itertools import product

from jaxbayes.readers.exports import Play, Playlist, Song

# Endings of a title that do not make it another recording, as "live" or "remix" would.
_SAME_RECORDING = (
    r"(feat|ft|featuring|with)\b[^()\[\]]*|from [\"“][^()\[\]]*"
    r"|(\d{4} )?(digital(ly)? )?re-?master(ed)?( \d{4})?( version)?"
    r"|(album|single|lp|mono|stereo|explicit) version|mono|stereo|explicit|bonus track"
)
_ENDING = re.compile(
    rf"\s*[(\[]({_SAME_RECORDING})[)\]]|\s+[-\u2013\u2014/]\s+(?!with)({_SAME_RECORDING})$"
    r"|\s+(feat\.|ft\.|featuring)\s[^()\[\]-]*$"
)
_ANY_ENDING = re.compile(r"\s*[(\[].*|\s+[-\u2013\u2014]\s.*")
_MAY_HAVE_ENDING = re.compile(r"[(\[/.\u2013\u2014-]|featuring", re.IGNORECASE)
_REMEMBERED = 2**16
_BETWEEN_ARTISTS = re.compile(r"[,;]|\s(?:feat\.?|ft\.?|featuring)\s")


@dataclass(eq=False)
class PlaylistSong:
    """A song of the playlist or of the snapshot, and what became of it."""

    song: Song
    added_on: date = date.max
    now: bool = False  # in the playlist
    before: bool = False  # in the snapshot
    plays: list[Play] = field(default_factory=list)  # those that count, in order


class Catalogue:
    """Every song of the playlist or the snapshot once, in the playlist's order."""

    def __init__(self, playlist: Playlist, original: Playlist | None) -> None:
        self._by_key: dict[tuple[str, str], PlaylistSong] = {}
        self._by_uri: dict[str, PlaylistSong | None] = {}
        self._unmatched: list[Song] = []
        self._add(playlist, [None] * len(playlist.items), "now")
        if original:
            # A song that is spelled another way would otherwise look removed.
            found = [self._same(song) for song, _ in original.items]
            taken = set(found)
            free = _Spellings({e.song: e for e in self._by_key.values() if e not in taken})
            pairs = zip(found, original.items, strict=True)
            self._add(original, [entry or free.find(song) for entry, (song, _) in pairs], "before")
        self.entries = list(dict.fromkeys(self._by_key.values()))

    def hand_out(self, plays: list[Play], since: date, min_seconds: float) -> Counter[str]:
        """Give each song the plays that could have removed it, and count the others by reason."""
        spellings = _Spellings({Song(*key, ""): entry for key, entry in self._by_key.items()})
        songs = dict.fromkeys(play.song for play in plays)
        found = {song: self._same(song) or spellings.find(song) for song in songs}
        self._unmatched = [song for song, entry in found.items() if entry is None]
        skipped = Counter[str]()
        for play in plays:
            if (entry := found[play.song]) is None:
                skipped["not in the playlist"] += 1
            elif play.end.date() < since:
                skipped["before the start"] += 1
            elif play.end.date() < entry.added_on:
                skipped["before the song was added"] += 1
            else:
                entry.plays.append(play)
        for entry in self.entries:
            # A song that was removed was judged on its last play, however short. Bad songs are
            # cut short most often, so dropping those plays would hide them.
            last = [] if entry.now else entry.plays[-1:]
            counted = [p for p in entry.plays if p.seconds >= min_seconds or p in last]
            skipped["too short"] += len(entry.plays) - len(counted)
            entry.plays = counted
        return +skipped

    def near_misses(self) -> list[tuple[Song, Song]]:
        """Songs without a play, each with a song of the history that may be another version."""
        if not self._unmatched:
            return []
        unheard = _Spellings({e.song: e for e in self.entries if not e.plays}, (_stem,))
        found = {entry: song for song in self._unmatched for entry in unheard.candidates(song)}
        return [(entry.song, song) for entry, song in found.items()]

    def _add(self, playlist: Playlist, found: list[PlaylistSong | None], side: str) -> None:
        for entry, (song, added) in zip(found, playlist.items, strict=True):
            entry = self._by_key.setdefault(song.key, entry or PlaylistSong(song))
            entry.added_on = min(entry.added_on, added or date.min)
            setattr(entry, side, True)
            if song.uri and self._by_uri.setdefault(song.uri, entry) is not entry:
                self._by_uri[song.uri] = None  # it does not tell two songs apart

    def _same(self, song: Song) -> PlaylistSong | None:
        return self._by_key.get(song.key) or self._by_uri.get(song.uri)


@lru_cache(maxsize=_REMEMBERED)
def _letters(text: str) -> str:
    """Without case, accents, punctuation or spaces, unless nothing else is there."""
    plain = unicodedata.normalize("NFKD", text.casefold().replace("&", "and"))
    if plain.isascii():  # much quicker
        return plain.encode().translate(None, _ASCII_PUNCTUATION).decode() or plain
    return "".join(filter(_is_spelling, plain)) or plain


@cache
def _is_spelling(letter: str) -> bool:
    """Marks other than the Latin accents are parts of their letters."""
    kind = unicodedata.category(letter)
    return not (
        kind[0] in "PZC" or kind == "Sk" or "\u0300" <= letter < "\u0370" or letter == "\u02bc"
    )


_ASCII_PUNCTUATION = bytes(code for code in range(128) if not _is_spelling(chr(code)))


def _recording(title: str) -> str:
    if not _MAY_HAVE_ENDING.search(title):
        return _letters(title)
    return _letters(_ENDING.sub("", title.casefold()) or title)


def _stem(title: str) -> str:
    return _letters(_ANY_ENDING.sub("", title) or title)


@lru_cache(maxsize=_REMEMBERED)
def _artists(credit: str) -> tuple[str, ...]:
    """The first artist, the first two as one name, and so on: a comma may be part of a name."""
    parts = [_letters(part) for part in _BETWEEN_ARTISTS.split(credit.casefold())]
    return tuple("".join(parts[:count]) for count in range(1, len(parts) + 1))


class _Spellings:
    """Finds songs by the forms of their titles, strictest first, if the artists begin alike."""

    def __init__(
        self,
        songs: dict[Song, PlaylistSong],
        forms: tuple[Callable[[str], str], ...] = (_letters, _recording),
    ) -> None:
        self._songs, self._forms = songs, forms

    def find(self, song: Song) -> PlaylistSong | None:
        found = self.candidates(song)
        return found[0] if len(found) == 1 else None

    def candidates(self, song: Song) -> list[PlaylistSong]:
        artists = _artists(song.artist)
        if self._artists.isdisjoint(artists):  # as most of a history is
            return []
        for form, index in self._by_title:
            title = form(song.title)
            alike = [each for artist in artists for each in index.get((artist, title), ())]
            if found := [self._songs[each] for each in alike if _begin_alike(each, song)]:
                return list(dict.fromkeys(found))
        return []

    @cached_property
    def _artists(self) -> set[str]:
        return {artist for song in self._songs for artist in _artists(song.artist)}

    @cached_property
    def _by_title(self) -> list[tuple[Callable[[str], str], dict[tuple[str, str], list[Song]]]]:
        indexes = [(form, defaultdict[tuple[str, str], list[Song]](list)) for form in self._forms]
        for (form, index), song in product(indexes, self._songs):
            for artist in _artists(song.artist):
                index[artist, form(song.title)].append(song)
        return [(form, dict(index)) for form, index in indexes]


def _begin_alike(one: Song, other: Song) -> bool:
    """Whether all the artists of one song are the first of the other's."""
    first, second = _artists(one.artist), _artists(other.artist)
    return first[-1] in second or second[-1] in first
