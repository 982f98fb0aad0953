import io
import json
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from tests.exports import archive, extended, playlists
from tests.playlist import twins

LOG = [(40, 12), (40, 10), (35, 9), (40, 11), (25, 5)]
SETTING = "--songs 960 --bad 274 --plays-per-day 40"


@pytest.fixture(autouse=True)
def log(command):
    rows = [f"{day},{plays},{removed}" for day, (plays, removed) in enumerate(LOG, 1)]
    Path("log.csv").write_text("\n".join(["day,plays,removed", *rows]))


def test_exact_commands_answer_in_words_without_jax(tmp_path):
    archive(
        tmp_path / "my.zip",
        {"endsong_0.json": [extended("A")], "Playlist1.json": playlists(Mix="AB")},
    )
    answers = {
        "heard --songs 960 --plays 800": "heard, of 960: 543.0 on average",
        "remaining --songs 960 --played 21 --bad 6": "285.8 on average (95% interval 128 to 474)",
        "stop --songs 960 --log log.csv": "Keep going",
        "status --history my.zip --playlist my.zip --original my.zip": "heard 1 of 2 songs",
    }
    code = f"""
import sys
from jaxbayes.cli.main import app
for line in {[*answers]}:
    app(["playlist", *line.split()], standalone_mode=False)
assert not {{"jax", "scipy.stats"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert [words for words in answers.values() if words not in done.stdout] == []


def test_json_agrees_with_python(command):
    def ask(line):
        return json.loads(command(f"playlist {line} --songs 960 --json").out)

    assert ask("heard --plays 800 --plays-per-day 40")["heard"]["mean"] == pytest.approx(
        550.2, abs=0.05
    )
    assert ask("heard --log log.csv")["heard"]["mean"] == jb.playlist.heard_so_far(960, LOG).mean()
    left = ask("remaining --log log.csv --prior 1,20 --removal 0.7")["bad_left"]
    assert (left["low"], left["median"], left["high"]) == (206, 275, 353)
    decision = jb.playlist.should_stop(960, LOG, share=0.01, confidence=0.9)
    printed = ask("stop --log log.csv --share 0.01 --confidence 0.9")
    assert (printed["stop"], printed["days_left"]) == (False, decision.days_left)


def test_simulate(command):
    printed = json.loads(
        command(f"playlist simulate {SETTING} --days 20 --output days.csv --json").out
    )
    expected = jb.playlist.simulate(songs=960, bad=274, plays_per_day=40, days=20)
    assert printed["summary"]["heard"]["mean"] == expected.heard.mean()
    pd.testing.assert_frame_equal(pd.read_csv("days.csv"), expected.by_day)
    assert (
        "It was wrong in" in command(f"playlist simulate {SETTING} --clean-run 80 --runs 500").out
    )
    line = "playlist simulate --songs 960 --log log.csv --plays-per-day 0 --days 1"
    assert re.search(r"with 913 songs.*\nBad songs left: 2(19|20|21)\.", command(line).out)


def test_a_rule_runs_when_one_of_its_options_is_typed(command):
    line = "playlist simulate --songs 960 --log log.csv --plays-per-day 40 --days 5 --runs 50"
    assert "The rule" not in command(f"{line} --prior 1,20").out
    assert "The rule" in command(f"{line} --confidence 0.95").out


def test_sweep(command):
    line = "playlist sweep --songs 500,960 --bad 0:100:50 --plays-per-day 40 --days 20 --runs 200"
    command(f"{line} --output grid.parquet")
    expected = jb.playlist.sweep(
        songs=[500, 960], bad=[0, 50, 100], plays_per_day=40, days=20, runs=200
    )
    pd.testing.assert_frame_equal(pd.read_parquet("grid.parquet"), pd.DataFrame(expected))
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(command(line).out)), pd.DataFrame(expected)
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("heard --songs 960", "Give either --plays"),
        ("remaining --songs 960 --played 5", "both --played and --bad"),
        ("remaining --songs 960 --played 5 --bad 6", "--bad is 6"),
        ("stop --songs 960 --played 2000 --bad 6", "Give --plays-per-day"),
        ("stop --songs 9 --played 20 --bad 10 --plays-per-day 5", "would be empty"),
        ("stop --songs 50 --log log.csv", "Day 2"),
        ("stop --songs 960 --log log.csv --prior 1", "two positive numbers"),
        (f"simulate {SETTING} --days 5 --weights 1,2", "--weights does not apply"),
        (f"sweep {SETTING} --days 5 --output grid.xlsx", "written as .csv"),
        (f"sweep {SETTING} --days 5:x", "--days is '5:x'"),
        (f"sweep {SETTING} --days 1:30000 --runs 1000000 --output grid.csv", "too large to finish"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(command, line, message):
    assert message in command(f"playlist {line}", status=2).err
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


def test_totals_are_the_same_days_as_a_log(command):
    Path("log.csv").write_text("plays,removed\n" + "40,0\n" * 20)
    totals = "--songs 960 --played 800 --bad 0 --plays-per-day 40"
    for question in ("stop --at-most 1", "remaining"):
        logged = command(f"playlist {question} --songs 960 --log log.csv").out
        assert command(f"playlist {question} {totals}").out == logged
    assert "Keep going: it is 81.8% sure" in command(f"playlist stop --at-most 1 {totals}").out


@pytest.mark.parametrize(
    ("days", "bad", "removal"), [([10, 10, 10, 4], 9, 1), ([12] * 3, 2, 1), ([10] * 3, 7, 0.6)]
)
def test_totals_against_every_way_the_removals_could_have_fallen(command, days, bad, removal):
    ways = [way for way in product(*(range(n + 1) for n in days)) if sum(way) == bad]
    logs = [[*zip(days, way, strict=True)] for way in ways]
    joint = np.sum([twins.joint_from_counts(40, log, (1, 1), removal) for log in logs], axis=0)
    line = f"--played {sum(days)} --bad {bad} --plays-per-day {days[0]} --removal {removal}"
    found = json.loads(command(f"playlist remaining --songs 40 {line} --json").out)
    exact = np.arange(len(joint)) @ joint / joint.sum()
    assert found["bad_left"]["mean"] == pytest.approx(exact, rel=0.02)


def test_totals_of_days_longer_than_the_playlist_has_become(command):
    line = "playlist remaining --songs 100 --played 900 --bad 30 --plays-per-day 90"
    assert "among 70, after 30 removed: 0.0" in command(line).out
    line = "playlist remaining --songs 3 --played 10 --bad 3 --plays-per-day 9 --removal 0.5"
    assert "among 0, after 3 removed" in command(line).out


def test_shares_may_be_percentages(command):
    line = "playlist stop --songs 200 --played 21 --bad 2 --share {} --confidence {} --removal {}"
    assert command(line.format("5%", "90%", "50%")) == command(line.format(0.05, 0.9, 0.5))
