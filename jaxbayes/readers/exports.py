"""Listening exports: Spotify's histories and playlists, and Exportify's CSV."""

import csv
import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from jaxbayes.checks import listed
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, matching_files
from jaxbayes.readers.formats import separator_of
from jaxbayes.readers.table import loosely
from jaxbayes.readers.unpacking import unpacking

MOST_BYTES, MOST_BYTES_IN_A_FILE = 1_000_000_000, 100_000_000  # Spotify cuts files at about 13 MB
_REMEMBERED = 2**16  # a history names the same songs over and over
_NOT_A_DATE = "is not a date like 2024-03-31 or 2024-03-31T18:05:00Z. Write it that way."


class Song(NamedTuple):
    artist: str  # the first, if there are several
    title: str
    uri: str

    @property
    def key(self) -> tuple[str, str]:
        """One song has several URIs, so its names identify it."""
        return _key(self.artist, self.title)


class Play(NamedTuple):
    end: datetime
    seconds: float
    song: Song


class Playlist(NamedTuple):
    name: str
    items: list[tuple[Song, date | None]]  # each with the day it was added
    skipped: list[str]  # the reason for each other row
    changed: date | None = None  # the last day on which it is known to have changed


# Histories

# The time, length, artist, title and URI of a play. No other field is kept.
_EXTENDED = (
    "ts",
    "ms_played",
    "master_metadata_album_artist_name",
    "master_metadata_track_name",
    "spotify_track_uri",
)
_ACCOUNT = "endTime", "msPlayed", "artistName", "trackName", "trackUri"
_PlayKey = tuple[datetime, float, tuple[str, str] | None]


def read_history(history: PathLike) -> tuple[list[Play], Counter[str]]:
    """Each play of a song once, in order of time, and the other rows counted by reason."""
    rows: dict[_PlayKey, Play | str] = {}
    total, exact = 0, set[_PlayKey]()
    for path in _paths("history", history):
        for place, data in _contents(path, "streaming.?history|endsong"):
            parsed = _parse_json(place, data, _EXTENDED + _ACCOUNT)
            for number, row in enumerate(parsed if isinstance(parsed, list) else [{}], 1):
                key, play = _play(row, place, number)
                rows.setdefault(key, play)
                total += 1
                if "ts" in row:
                    exact.add(key)
    # Account data has the same plays as an extended history, but only to the minute.
    for key in {(end.replace(second=0), length, song) for end, length, song in exact} - exact:
        rows.pop(key, None)
    plays = sorted(row for row in rows.values() if isinstance(row, Play))
    if not plays:
        raise InputError(
            f"{history} has no plays of songs. Give Spotify's zip, a folder with its "
            "Streaming_History_Audio_*.json or StreamingHistory*.json, or one such file."
        )
    reasons = Counter(row for row in rows.values() if isinstance(row, str))
    return plays, reasons + Counter(duplicate=total - len(rows))


def _play(row: object, place: str, number: int) -> tuple[_PlayKey, Play | str]:
    """What a duplicate would share, and the play or the reason why the row is not one."""
    if not isinstance(row, dict) or not ("ts" in row or "endTime" in row):
        raise InputError(
            f"{place}, row {number} is not a play: it has no ts or endTime. "
            "Give a Spotify streaming history."
        )
    fields = _EXTENDED if "ts" in row else _ACCOUNT
    time, length, artist, title, uri = map(row.get, fields)
    if (end := _utc_time(time)) is None:
        raise InputError(f"{place}, row {number}: {fields[0]} {_NOT_A_DATE}")
    if not isinstance(length, (int, float)) or not 0 <= length < 2**53:
        raise InputError(
            f"{place}, row {number}: {fields[1]} is not a length. Give it in milliseconds."
        )
    try:
        song = _named_song(artist, title, uri)
    except TypeError:  # a list or an object in place of a name
        song = None
    if song:
        return (end, length, _key(song.artist, song.title)), Play(end, length / 1000, song)
    return (end, length, None), "not music" if title is None else "unknown song"


# Playlists

_TRACK = "artistName", "trackName", "trackUri"
_FIELDS = "playlists", "name", "lastModifiedDate", "items", "addedDate", "track", "localTrack"
_BEFORE_TEXT = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"  # byte order marks and white space


def read_playlist(option: str, given: PathLike, name: str | None, likely: str = "") -> Playlist:
    """The playlist called `name`. Without one: that called `likely`, or the only one with songs."""
    found: list[Playlist] = []
    for path in _paths(option, given):
        for place, data in _contents(path, "playlist"):
            if place != str(path) or data.lstrip(_BEFORE_TEXT).startswith((b"{", b"[")):
                found += _json_playlists(place, _parse_json(place, data, _FIELDS + _TRACK))
            else:
                # The file is one playlist and does not record its name.
                found.append(_exportify_playlist(path, name or path.stem))
    if not found:
        raise InputError(
            f"{given} has no playlists. Give Playlist1.json, which comes with Spotify's account "
            "data but not with the extended history, or one Exportify CSV."
        )
    wanted = likely if name is None else name
    chosen = [each for each in found if each.name == wanted]
    chosen = chosen or [each for each in found if loosely(each.name) == loosely(wanted)]
    if name is None and not (likely and chosen):
        chosen = [each for each in found if each.items] or found[:1]
    if len({each.name for each in chosen}) != 1:
        problem = "several playlists" if chosen else f"no playlist called {name!r}"
        choices = listed((each.name for each in found), most=100)
        raise InputError(f"{given} has {problem}. Give one of these as name: {choices}.")
    if any(each.items != chosen[0].items for each in chosen):
        raise InputError(
            f"{given} has {len(chosen)} playlists called {chosen[0].name!r}. "
            "Give a file that has only one of them, such as its Exportify CSV."
        )
    if not chosen[0].items:
        raise InputError(f"{chosen[0].name!r} in {given} has no songs. Choose another playlist.")
    return chosen[0]


def _json_playlists(place: str, data: Any) -> Iterator[Playlist]:
    try:
        for each in data.get("playlists", ()):
            where = f"{place}, playlist {each['name']!r}"
            changed = utc_day(each.get("lastModifiedDate"), f"{where}: lastModifiedDate")
            playlist = Playlist(str(each["name"]), [], [], changed)
            for number, item in enumerate(each["items"], 1):
                if not item.get("track"):
                    local = item.get("localTrack") is not None
                    playlist.skipped.append("local file" if local else "not music")
                elif song := _named_song(*map(item["track"].get, _TRACK)):
                    added = utc_day(item.get("addedDate"), f"{where}, item {number}: addedDate")
                    playlist.items.append((song, added))
                else:
                    playlist.skipped.append("unknown song")
            yield playlist
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f"{place} does not list playlists, each with a name and items. "
            "Give Playlist1.json as Spotify sent it."
        ) from None


# Exportify is the name of two programs, and each has changed its format over the years.

_HEADERS = r"(track|spotify) (uri|id)", r"track name", r"artist name(\(s\))?"
_POSITIONS = 0, 1, 3  # of the same columns, for headers that are translated
_BARE_ID = re.compile(r"[0-9A-Za-z]{22}")
_TRACK_ID = re.compile(rf"spotify:|{_BARE_ID.pattern}\b")
_LATER_ROW = re.compile(rf'[\r\n]"?({_TRACK_ID.pattern})')  # inside a cell whose quote is open
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.Z+]*")
_NOT_SONGS = {"spotify:local": "local file", "spotify:episode": "not music"}


def _exportify_playlist(path: Path, name: str) -> Playlist:
    header, columns, lines = _exportify_table(path)
    rows = [_aligned(path, line, row, len(header), columns[2]) for line, row in lines]
    # Under a translated header, the time when a song was added is the only one with a time of day.
    times = (i for row in rows for i, cell in enumerate(row) if _TIME.fullmatch(cell))
    added = header.index("added at") if "added at" in header else next(times, None)
    if "artist uri(s)" in header or any("spotify:artist:" in "".join(row) for row in rows):
        between_artists = r"(?<!\\), "
    elif any(";" in row[columns[2]] for row in rows):
        between_artists = ";"
    else:
        between_artists = r"(?<!\\),(?! |\d{3}\b)"  # not in "Tyler, The Creator" or "10,000"
    playlist = Playlist(name, [], [])
    for row in rows:
        uri, title, artists = (row[column] for column in columns)
        kind = ":".join(uri.split(":")[:2])
        artist = re.split(between_artists, artists)[0].replace("\\,", ",")
        song = _named_song(artist, title, "spotify:track:" * bool(_BARE_ID.fullmatch(uri)) + uri)
        if kind in _NOT_SONGS or song is None:
            playlist.skipped.append(_NOT_SONGS.get(kind, "unknown song"))
        elif [*map(loosely, row)] != header:
            place = f"{path}: the time when {title!r} was added"
            playlist.items.append((song, None if added is None else utc_day(row[added], place)))
    return playlist._replace(changed=max((day for _, day in playlist.items if day), default=None))


def _exportify_table(path: Path) -> tuple[list[str], list[int], list[tuple[int, list[str]]]]:
    """The header, the columns of URI, title and artists, and each later row with its line."""
    lines = _csv_lines(path)
    for index, (_, row) in enumerate(lines):
        header, rest = [*map(loosely, row)], lines[index + 1 : index + 2]
        columns = [
            next((i for i, name in enumerate(header) if re.fullmatch(pattern, name)), -1)
            for pattern in _HEADERS
        ]
        if rest and min(columns) >= 0:
            return header, columns, lines[index + 1 :]
        if row[0].startswith("spotify:"):
            break
        translated = columns.count(-1) > 1 and len(header) > 3
        if rest and translated and rest[0][1][0].startswith("spotify:"):
            return header, [*_POSITIONS], lines[index + 1 :]
    if lines and lines[0][1][0].startswith("spotify:") and len(lines[0][1]) > 3:  # no header
        return [""] * len(lines[0][1]), [*_POSITIONS], lines
    raise InputError(
        f"{path} is not a playlist with songs. Give Spotify's Playlist1.json, or an Exportify "
        "CSV with the columns 'Track URI', 'Track Name' and 'Artist Name(s)'."
    )


def _csv_lines(path: Path) -> list[tuple[int, list[str]]]:
    """Not strict, since some versions do not escape a quote inside a name."""
    mark = separator_of(path, path).mark or ","
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=mark, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except UnicodeError:
            raise InputError(
                f"{path} is neither JSON nor CSV in UTF-8. "
                "Export it again, or save it as CSV UTF-8."
            ) from None
        except csv.Error:
            raise _stray_quote(path, reader.line_num) from None
    return [(line, row) for line, row in lines if any(row)]


def _aligned(path: Path, line: int, row: list[str], width: int, artists: int) -> list[str]:
    """A row as wide as the header. An unescaped quote among the artists splits their cell."""
    for extra in range(len(row) - width, 0, -1):
        if row[artists + extra].endswith('"'):
            row = row[: artists + 1] + row[artists + extra + 1 :]
            break
    cells = "\0".join(row)
    shifted = any(row[width:]) or (len(row) > width and '"' in cells)
    cut_short = len(row) <= artists and _TRACK_ID.match(cells)
    if shifted or cut_short or _LATER_ROW.search(cells):
        raise _stray_quote(path, line)
    return row[:width] + [""] * (width - len(row))


def _stray_quote(path: Path, line: int) -> InputError:
    return InputError(
        f"{path} has a stray or open quote at or above line {line}, or cells there that do not "
        "fit the header. Delete that quote in a text editor, or export the playlist again."
    )


# Files, names and times


def _paths(option: str, given: PathLike) -> list[Path]:
    if not isinstance(given, str | os.PathLike) or given == "":
        raise InputError(f"{option} is not a path. Give the path of a zip, a folder or a file.")
    return matching_files(given)


def _contents(path: Path, names: str) -> Iterator[tuple[str, bytes]]:
    """The place and bytes of a file, or of the JSON files in a zip or folder that match `names`.

    Going by name there means that the identity and payment files are never opened.
    """

    def wanted(member: str) -> bool:
        name = PureWindowsPath(member).name  # splits at either slash
        # A leading dot marks the shadow of a file that macOS adds to a zip.
        return bool(re.fullmatch(rf"(?!\.).*({names}).*\.json", name, re.IGNORECASE))

    with _reading(path):
        if path.is_file() and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)):
            remedy = "Download it again, or unpack it and give the folder."
            with unpacking(path, remedy), zipfile.ZipFile(path) as archive:
                members = [each for each in archive.infolist() if wanted(each.filename)]
                total = sum(each.file_size for each in archive.infolist())
                _check_size(path, total, [each.file_size for each in members])
                for member in members:
                    with archive.open(member) as stream:
                        # No more than the size that was checked, whatever the stream holds.
                        yield f"{path}/{member.filename}", stream.read(member.file_size)
            return
        files = sorted(f for f in path.rglob("*") if wanted(f.name)) if path.is_dir() else [path]
        if not all(file.is_file() for file in files):
            raise InputError(f"{path} is not made of ordinary files. Save it to disk first.")
        sizes = [file.stat().st_size for file in files]
        _check_size(path, sum(sizes), sizes)
        for file in files:
            yield str(file), file.read_bytes()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from None


def _check_size(path: Path, total: int, sizes: list[int]) -> None:
    if total > MOST_BYTES or max(sizes, default=0) > MOST_BYTES_IN_A_FILE:
        raise InputError(
            f"{path} is too large: {total / 1e6:,.0f} MB unpacked. The limit is "
            f"{MOST_BYTES / 1e6:,.0f} MB, and {MOST_BYTES_IN_A_FILE / 1e6:,.0f} MB for one file. "
            "Give a folder with only the years that you need."
        )


def _parse_json(place: str, data: bytes, fields: Collection[str]) -> object:
    """Every key but `fields` is dropped while parsing, and no error quotes the file."""
    try:
        return json.loads(data, object_hook=lambda row: {k: row[k] for k in fields if k in row})
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}"
    except (ValueError, RecursionError):
        cause = "it is not UTF-8 text, or is damaged"
    raise InputError(f"{place} is not JSON ({cause}). Give the file as Spotify sent it.")


@lru_cache(maxsize=_REMEMBERED, typed=True)
def _named_song(artist: object, title: object, uri: object) -> Song | None:
    """None if a name is missing, or is Spotify's placeholder."""
    texts = ["" if text is None else str(text).strip() for text in (artist, title, uri)]
    # JSON can spell half of an emoji, which could be neither printed nor saved.
    song = Song(*[t if t.isascii() else t.encode(errors="replace").decode() for t in texts])
    return song if song.title and song.artist not in ("", "Unknown Artist") else None


@lru_cache(maxsize=_REMEMBERED)
def _key(artist: str, title: str) -> tuple[str, str]:
    return loosely(artist), loosely(title)


def _utc_time(text: object) -> datetime | None:
    try:
        time = datetime.fromisoformat(text.strip() if isinstance(text, str) else "")
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except (ValueError, OverflowError):
        return None


def utc_day(text: object, place: str) -> date | None:
    """The day in UTC of an ISO date or time, if it is given. `place` is what an error calls it."""
    if text in (None, ""):
        return None
    if (time := _utc_time(text)) is None:
        raise InputError(f"{place} {_NOT_A_DATE}")
    return time.date()
