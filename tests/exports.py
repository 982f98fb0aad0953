"""Small listening exports. A song is a title, always by the artist "Band"."""

import json
import zipfile

SECRET = "203.0.113.7"


def extended(title, ts="2024-03-01T10:00:30Z", ms=200_000, **more):
    names = {"master_metadata_track_name": title, "master_metadata_album_artist_name": "Band"}
    return {"ts": ts, "ms_played": ms, "ip_addr": SECRET, "username": SECRET} | names | more


def account(title, end="2024-03-01 10:00", ms=200_000, artist="Band"):
    return {"endTime": end, "artistName": artist, "trackName": title, "msPlayed": ms}


def item(title, added="2024-01-01", uri=None):
    track = {"trackName": title, "artistName": "Band", "trackUri": uri or f"spotify:track:{title}"}
    return {"track": track, "episode": None, "localTrack": None, "addedDate": added}


def playlists(changed="2024-01-01", **lists):
    items = {k: [item(x) if isinstance(x, str) else x for x in v] for k, v in lists.items()}
    rows = [{"name": k, "lastModifiedDate": changed, "items": v} for k, v in items.items()]
    return {"playlists": rows}


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)
    return path


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return path
