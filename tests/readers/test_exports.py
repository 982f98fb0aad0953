import zipfile
from datetime import date

import pytest

from jaxbayes import InputError
from jaxbayes.readers import exports
from jaxbayes.readers.exports import read_history, read_playlist
from tests.exports import SECRET, account, archive, extended, item, playlists, write


def test_the_real_exports_have_the_expected_counts(reference):
    plays, skipped = read_history(reference / "playlist/spotify_extended.zip")
    assert (len(plays), len({play.song.key for play in plays})) == (350, 174)
    assert skipped == {"not music": 6, "duplicate": 20}
    assert len(read_history(reference / "playlist/spotify_account.zip")[0]) == 600
    assert len(read_playlist("playlist", reference / "playlist/exportify.csv", None).items) == 40


def test_a_zip_and_its_folder_give_each_play_once_and_nothing_personal(tmp_path):
    members = {
        "a/Streaming_History_Audio_1.json": [extended("B", "2024-03-02T10:00:00Z"), extended("A")],
        "a/endsong_0.json": [extended("A"), extended("A", ms=5), extended(None)],
        "b/StreamingHistory0.json": [account("a"), account("C", ms=1, artist="Unknown Artist")],
        "b/Identity.json": b"never opened",
        "__MACOSX/._StreamingHistory0.json": b"\0\5",
    }
    zipped = archive(tmp_path / "export", members)
    with zipfile.ZipFile(zipped) as file:
        file.extractall(tmp_path / "folder")
    plays, skipped = read_history(zipped)
    assert read_history(tmp_path / "folder") == (plays, skipped)
    assert [(play.song.title, play.seconds) for play in plays] == [
        ("A", 0.005),
        ("A", 200),
        ("B", 200),
    ]
    assert skipped == {"duplicate": 2, "not music": 1, "unknown song": 1}
    assert SECRET not in repr(plays)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_known_by_its_content(tmp_path, encoding):
    plays, _ = read_history(write(tmp_path / "a.txt", [account("Café")], encoding))
    mix = read_playlist("playlist", write(tmp_path / "b", playlists(Mix=["Café"]), encoding), None)
    assert plays[0].song.key == mix.items[0][0].key == ("band", "café")


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_BYTES_IN_A_FILE"])
def test_a_large_archive_is_refused_unopened(tmp_path, monkeypatch, limit):
    zipped = archive(tmp_path / "big.zip", {"endsong_0.json": b" " * 2000})
    monkeypatch.setattr(exports, limit, 1000)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(InputError, match="big.zip is too large"):
        read_history(zipped)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([extended("A", SECRET)], "row 1: ts is not a date"),
        ([account("A"), account("A", ms=None)], "row 2: msPlayed is not a length"),
        (playlists(Mix=["A"]), "is not a play"),
        ([], "has no plays"),
        (f'[{{"ip_addr": "{SECRET}'.encode(), "is not JSON"),
    ],
)
def test_a_bad_history_is_named_but_not_quoted(tmp_path, content, message):
    with pytest.raises(InputError, match=f"my.zip.*{message}") as error:
        read_history(archive(tmp_path / "my.zip", {"endsong_0.json": content}))
    assert SECRET not in str(error.value)


def test_half_a_zip_is_refused(tmp_path):
    zipped = archive(tmp_path / "my.zip", {"endsong_0.json": [extended("A")]})
    zipped.write_bytes(zipped.read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        read_history(zipped)


def test_choosing_a_playlist(tmp_path):
    local = {"track": None, "localTrack": {"uri": "spotify:local:x"}}
    file = write(tmp_path / "p.json", playlists(Mix=["A", local], Gym=[item("B", None)], Empty=[]))
    assert read_playlist("playlist", file, " mix").skipped == ["local file"]
    assert read_playlist("original", file, None, "Gym").name == "Gym"
    for name, message in (
        (None, "several.*'Mix', 'Gym'"),
        ("X", "no playlist"),
        ("Empty", "no songs"),
    ):
        with pytest.raises(InputError, match=message):
            read_playlist("playlist", file, name)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffTrack URI,Track Name,Album Name,Artist Name(s),Added By,Added At\n"
        'spotify:track:1,007,X,"Tyler, The Creator;Other",me,2024-01-02T10:00:00Z\n'
        "spotify:local:x,Tape,X,Me,me,2024-01-02T10:00:00Z\n",
        "Titel-URI,Titel,Künstler-URI(s),Künstler,Von,Hinzugefügt am\n"
        'spotify:track:1,007,"spotify:artist:1, spotify:artist:2","Tyler\\, The Creator, Other",'
        "me,2024-01-02T10:00:00Z\nspotify:local:x,Tape,,Me,me,\n",
        "My mix;;;;;\r\nTrack URI;Track Name;Album Name;Artist Name(s);Added By;Added At\r\n"
        'spotify:track:1;007;X;"Tyler, The Creator;Other";me;2024-01-02T10:00:00Z\r\n;;;;;\r\n'
        "spotify:local:x;Tape;X;Me;me;2024-01-02T10:00:00Z\r\n",
    ],
)
def test_both_exportifies_and_a_spreadsheet_agree(tmp_path, text):
    (file := tmp_path / "mix [2024].csv").write_bytes(text.encode())
    mix = read_playlist("playlist", file, None)
    assert mix.items == [(("Tyler, The Creator", "007", "spotify:track:1"), date(2024, 1, 2))]
    assert mix.skipped == ["local file"]


@pytest.mark.parametrize(
    "text",
    [
        "Track URI,Track Name,Album,Year\nspotify:track:1,A,B,1999\n",
        "",
        "a,b\n1,2\n",
        "[1]",
        '{"playlists": [{"name": "x"}]}',
    ],
)
def test_other_files_are_not_playlists(tmp_path, text):
    (file := tmp_path / "other.csv").write_text(text)
    with pytest.raises(InputError, match="other.csv"):
        read_playlist("playlist", file, None)


@pytest.mark.parametrize("header", ["Track ID", "Spotify ID", "Spotify URI"])
def test_bare_ids_and_bare_commas(tmp_path, header):
    text = f'{header},Track Name,Artist Name(s)\n{"a" * 22},A,"10,000 Maniacs,Ben"\n'
    (file := tmp_path / "mix.csv").write_text(text)
    ((song, _),) = read_playlist("playlist", file, None).items
    assert song == ("10,000 Maniacs", "A", f"spotify:track:{'a' * 22}")


def test_an_unescaped_quote_shifts_no_cell(tmp_path):
    text = "Track URI,Track Name,Artist Name(s),Added At,Genres\nspotify:track:1,{},2024-01-02,\n"
    (file := tmp_path / "mix.csv").write_text(text.format('"A","Ana,Vinyl 12",Ben"'))
    assert read_playlist("playlist", file, None).items == [
        (("Ana", "A", "spotify:track:1"), date(2024, 1, 2))
    ]
    file.write_text(text.format('"A 12", Mix","Ana"'))
    with pytest.raises(InputError, match="mix.csv has a stray or open quote at or above line 2"):
        read_playlist("playlist", file, None)
