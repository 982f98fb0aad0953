import json

import pytest

from tests.exports import SECRET, archive, extended, playlists, write

STATUS = "playlist status --history my.zip --playlist my.zip"


@pytest.fixture(autouse=True)
def files(tmp_path):
    plays, now = [extended("A"), extended("B")], playlists(Mix="BCD")
    archive(tmp_path / "my.zip", {"endsong_0.json": plays, "Playlist1.json": now})
    write(tmp_path / "old.json", playlists(Mix="ABCD"))


def test_json_and_the_unheard_songs(command, tmp_path):
    out = command(f"{STATUS} --original old.json --at-most 2 --json --output unheard.csv").out
    found = json.loads(out)
    assert (found["heard"], found["removed"], found["decision"]["stop"]) == (2, 1, True)
    assert [song["title"] for song in found["unheard_songs"]] == ["C", "D"]
    assert len((tmp_path / "unheard.csv").read_text().splitlines()) == 3
    assert SECRET not in out
    assert json.loads(command(f"{STATUS} --json").out)["decision"] is None


def test_bad_input_writes_nothing(command, tmp_path):
    assert "'Mix'" in command(f"{STATUS} --name Gym --output unheard.csv", status=2).err
    assert not (tmp_path / "unheard.csv").exists()
