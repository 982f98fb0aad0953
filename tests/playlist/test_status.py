import numpy as np
import pytest
from scipy.stats import betabinom

import jaxbayes as jb
from tests.exports import account, item, playlists, write


@pytest.fixture
def status(tmp_path):
    def run(plays, now, before=None, changed="2024-01-01", **options):
        rows = [account(play) if isinstance(play, str) else play for play in plays]
        return jb.playlist.status(
            history=write(tmp_path / "history.json", rows),
            playlist=write(tmp_path / "now.json", playlists(Mix=now)),
            original=before and write(tmp_path / "before.json", playlists(changed, Mix=before)),
            **options,
        )

    return run


def assert_left(found, unheard, bad, good):
    counts = np.arange(unheard + 1)
    exact = betabinom.pmf(counts, unheard, 1 + bad, 1 + good)
    np.testing.assert_allclose(found.bad_left.pmf(counts), exact)


def test_the_real_account_data_is_both_history_and_playlist(reference):
    export = reference / "playlist/spotify_account.zip"
    found = jb.playlist.status(history=export, playlist=export, name="Commute")
    assert (found.songs, found.heard, found.unheard, found.plays) == (133, 60, 73, 600)
    assert found.skipped["playlist"] == {"local file": 1, "duplicate": 3}


def test_without_a_snapshot_nothing_is_claimed_about_bad_songs(status):
    found = status("aZ", "ABC")
    assert (found.songs, found.heard, list(found.unheard_songs.title)) == (3, 1, ["B", "C"])
    assert found.removed is found.bad_left is found.decision is None
    assert "unknown" in str(found)
    assert found.skipped["history"] == {"not in the playlist": 1}


def test_removals_follow_from_the_snapshot(status):
    found = status("ABC", "BCDEFG", "ABCDEFG")
    assert (found.songs, found.heard, found.removed, found.decision.stop) == (7, 3, 1, False)
    assert_left(found, 4, bad=1, good=2)
    assert status("ABC", "BC", "ABC").decision.stop


def test_unplayed_removals_and_added_survivors_are_no_evidence(status):
    found = status("ABX", "BCDXY", "ABCDE")
    assert (found.songs, found.heard, found.unheard, found.removed, found.added) == (7, 3, 3, 2, 2)
    assert_left(found, 3, bad=1, good=1)
    assert len(found.notes) == 2
    assert status("Z", "AB", "ABC").decision is None


def test_plays_before_a_song_was_added_or_before_the_start_do_not_count(status):
    plays = ["A", "B", account("C", "2024-02-01 10:00")]
    songs = [item("A", "2024-03-02"), item("B", "2024-03-01"), "C"]
    found = status(plays, songs, since="2024-03-01")
    assert found.heard == 1
    assert found.skipped["history"] == {"before the song was added": 1, "before the start": 1}
    assert "on 2024-02-15: 1." in str(status(plays, songs[1:], songs, changed="2024-02-15"))


def test_a_short_play_counts_if_it_removed_the_song(status):
    plays = [account("A", ms=900), account("B", ms=900), "C"]
    assert "never played for 30 seconds: 1" in str(status(plays, "BCD", "ABCD"))
    found = status(plays, "BCD", "ABCD", min_seconds=30)
    assert found.skipped["history"] == {"too short": 1}
    assert_left(found, 2, bad=1, good=1)


def test_only_a_play_on_another_day_shows_a_missed_removal(status):
    assert status(["A", "B", account("A", ms=5)], "BC", "ABC").bad_left.removal == 1
    found = status(["A", "B", account("A", "2024-03-05 10:00")], "BC", "ABC")
    same = jb.playlist.bad_left(3, [(1, "A", 0), (1, "B", 0), (2, "A", 1)])
    assert found.bad_left.mean() == pytest.approx(same.mean())
    assert "the day you began" in str(found)


def test_a_retitled_song_was_not_removed(status):
    found = status("A", [item("A - Remaster", uri="spotify:track:A"), "B"], "AB")
    assert (found.songs, found.heard, found.removed, found.added) == (2, 1, 0, 0)


def test_a_formula_stays_text_and_an_empty_list_has_its_header(status, tmp_path):
    status("A", ["A", "=1+1"]).write_unheard(file := tmp_path / "unheard.csv")
    assert "Band,'=1+1," in file.read_text()
    status("A", "A").write_unheard(file)
    assert file.read_text() == "artist,title,uri\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"share": 0.1}, "Give it as original"),
        ({"since": "1/2/2024"}, "since.*is not a date"),
        ({"min_seconds": -1}, "min_seconds"),
        ({"before": "XY"}, "no song in common"),
    ],
)
def test_bad_options(status, options, message):
    with pytest.raises(jb.InputError, match=message):
        status("A", "AB", **options)


def test_plays_from_before_the_snapshot_are_no_evidence(status):
    """B to F are in the snapshot because they were kept, so they would make the rest look good."""
    plays = [*(account(song, "2024-02-01 10:00") for song in "BCDEF"), "A", "G"]
    found = status(plays, "BCDEFGH", "ABCDEFGH", changed="2024-02-15")
    assert (found.heard, found.unheard) == (7, 1)
    assert_left(found, 6, bad=1, good=1)
    told = status(plays, "BCDEFGH", "ABCDEFGH", changed="2024-02-15", since="2024-01-01")
    assert_left(told, 1, bad=1, good=6)
    # Here the one removal can only have come from an earlier play.
    assert_left(status(plays, "BCDEFGH", "ABCDEFGH", changed="2024-04-01"), 1, bad=1, good=6)


@pytest.fixture
def heard(tmp_path):
    def run(played, *rows, header="Track URI,Track Name,Artist Name(s)"):
        lines = [f"spotify:track:{number},{row}" for number, row in enumerate(rows)]
        (tmp_path / "list.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
        history = write(tmp_path / "history.json", [account(played[0], artist=played[1])])
        return jb.playlist.status(history=history, playlist=tmp_path / "list.csv")

    return run


@pytest.mark.parametrize(
    ("played", "row"),
    [
        (("Duet", "Ana"), 'Duet,"Ana,Ben"'),
        (("Duet", "Ana"), 'Duet,"Ana, Ben"'),
        (("Duet", "Ana"), "Duet,Ana;Ben"),
        (("Duet", "Ana, Ben"), "Duet,Ana;Ben"),
        (("Duet", "Tyler, The Creator"), 'Duet,"Tyler, The Creator,Ben"'),
        (("Duet", "10,000 Maniacs"), 'Duet,"10,000 Maniacs,Ben"'),
        (("Duet", "Hello,World"), 'Duet,"Hello,World,Ben"'),
        (("Duet", "Beyoncé & Ana"), "Duet,Beyonce and Ana"),
        (("Duet", '"Odd" Ana'), 'Duet,""Odd" Ana,Ben"'),
        (("Duet", "Ana"), 'Duet,"Ana,Vinyl 12",Ben"'),
        (("Don\u2019t Go, Love…", "Ana"), "Don't Go Love...,Ana"),
        (('The "End"', "Ana"), "The 'End',Ana"),
        (("Song - Live", "Ana"), "Song (Live),Ana"),
        (("Song (feat. Ben)", "Ana"), "Song,Ana;Ben"),
        (("Song", "Ana"), "Song - 2011 Remaster,Ana"),
        (("Song - Remastered 2009", "Ana"), "Song [with Ben],Ana"),
    ],
)
def test_other_spellings_are_the_same_song(heard, played, row):
    assert heard(played, row, "Other,Ana").heard == 1


@pytest.mark.parametrize(
    ("played", "row"),
    [
        (("Song", "Anabel"), "Song,Ana"),
        (("Song", "Ben"), "Song,Ana;Ben"),
        (("Song", "Ana, Cy"), 'Song,"Ana, Ben"'),
        (("Song (Part 2)", "Ana"), "Song (Part 1),Ana"),
        (("Song - With You", "Ana"), "Song,Ana"),
        (("?", "Ana"), "!,Ana"),
        (("かぎ", "Ana"), "かき,Ana"),
    ],
)
def test_other_songs_are_not(heard, played, row):
    assert heard(played, row).heard == 0


def test_a_doubtful_match_is_reported_and_the_closest_one_wins(heard):
    found = heard(("Song - Live", "Ana"), "Song,Ana")
    assert found.heard == 0
    assert "the playlist has 'Song' and the history 'Song - Live'" in str(found)
    found = heard(("Song (Remastered)", "Ana"), "Song,Ana", "Song - Remastered,Ana")
    assert list(found.unheard_songs.title) == ["Song"]


def test_a_snapshot_from_another_exporter_shows_only_true_removals(status):
    before = ["It\u2019s", "B", "B - Remastered"]
    found = status(["It's", "B - Remastered"], ["It's", "B"], before)
    assert (found.songs, found.heard, found.removed, found.added) == (3, 2, 1, 0)
