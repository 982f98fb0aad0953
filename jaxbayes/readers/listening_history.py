"""The plays in Spotify's extended streaming history, or in its account data."""

from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

from jaxbayes.errors import InputError
from jaxbayes.readers.export_files import contents, export_paths, parse_json
from jaxbayes.readers.songs import Song, named_song, utc_time

# The time, length, artist, title and URI of a play. No other field is kept.
_EXTENDED = (
    "ts",
    "ms_played",
    "master_metadata_album_artist_name",
    "master_metadata_track_name",
    "spotify_track_uri",
)
_ACCOUNT = "endTime", "msPlayed", "artistName", "trackName", "trackUri"
_Key = tuple[datetime, float, tuple[str, str] | None]


class Play(NamedTuple):
    end: datetime
    seconds: float
    song: Song


def read_history(history: Any) -> tuple[list[Play], Counter[str]]:
    """Each play of a song once, in order of time, and the other rows counted by reason."""
    rows: dict[_Key, Play | str] = {}
    total, exact = 0, set[_Key]()
    for path in export_paths("history", history):
        for place, data in contents(path, "streaming.?history|endsong"):
            parsed = parse_json(place, data, _EXTENDED + _ACCOUNT)
            for number, row in enumerate(parsed if isinstance(parsed, list) else [{}], 1):
                key, play = _play(row, f"{place}, row {number}")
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


def _play(row: Any, place: str) -> tuple[_Key, Play | str]:
    """What a duplicate would share, and the play or the reason why the row is not one."""
    if not isinstance(row, dict) or not ("ts" in row or "endTime" in row):
        raise InputError(
            f"{place} is not a play: it has no ts or endTime. Give a Spotify streaming history."
        )
    fields = _EXTENDED if "ts" in row else _ACCOUNT
    time, length, artist, title, uri = map(row.get, fields)
    end = utc_time(time, f"{place}: {fields[0]}")
    if not isinstance(length, int | float) or not 0 <= length < 2**53:
        raise InputError(f"{place}: {fields[1]} is not a length. Give it in milliseconds.")
    if song := named_song(artist, title, uri):
        return (end, length, song.key), Play(end, length / 1000, song)
    return (end, length, None), "not music" if title is None else "unknown song"
