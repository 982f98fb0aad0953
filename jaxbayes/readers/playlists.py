"""One playlist, from Spotify's account data or from Exportify."""

from collections.abc import Iterator
from typing import Any

from jaxbayes.checks import listed
from jaxbayes.errors import InputError
from jaxbayes.readers.export_files import contents, export_paths, parse_json
from jaxbayes.readers.exportify import read_exportify
from jaxbayes.readers.songs import Playlist, named_song, utc_day
from jaxbayes.readers.table import loosely

_TRACK = "artistName", "trackName", "trackUri"
_FIELDS = "playlists", "name", "lastModifiedDate", "items", "addedDate", "track", "localTrack"
_BEFORE_TEXT = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"  # byte order marks and white space


def read_playlist(option: str, given: Any, name: str | None, likely: str = "") -> Playlist:
    """The playlist called `name`. Without one: that called `likely`, or the only one with songs."""
    found: list[Playlist] = []
    for path in export_paths(option, given):
        for place, data in contents(path, "playlist"):
            if place != str(path) or data.lstrip(_BEFORE_TEXT).startswith((b"{", b"[")):
                found += _from_json(place, parse_json(place, data, _FIELDS + _TRACK))
            else:
                # The file is one playlist and does not record its name.
                playlist = read_exportify(path)
                found.append(playlist._replace(name=name or playlist.name))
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
    names = {each.name for each in chosen}
    if len(names) != 1:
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


def _from_json(place: str, data: Any) -> Iterator[Playlist]:
    try:
        for each in data.get("playlists", ()):
            where = f"{place}, playlist {each['name']!r}"
            changed = utc_day(each.get("lastModifiedDate"), f"{where}: lastModifiedDate")
            playlist = Playlist(str(each["name"]), [], [], changed)
            for number, item in enumerate(each["items"], 1):
                if not item.get("track"):
                    local = item.get("localTrack") is not None
                    playlist.skipped.append("local file" if local else "not music")
                elif song := named_song(*map(item["track"].get, _TRACK)):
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
