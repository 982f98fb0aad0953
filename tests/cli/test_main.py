import json
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer


@pytest.mark.parametrize("line", ["engagement fit --help", "--version"])
def test_help_imports_nothing_heavy(process, line):
    done = process(line, "-X", "importtime")
    assert "jaxbayes" in done.stdout
    assert not re.search(r"\| +(jax|numpy|pandas)$", done.stderr, re.MULTILINE)


def test_the_demo_is_right(command):
    printed = json.loads(command("demo --json").out)
    assert printed["playlist"]["clean_run"]["error_rate"]["mean"] > 0.9
    result = printed["engagement"]
    assert result["comparison"][0]["low"] < 0.1 < result["comparison"][0]["high"]
    assert result["coverage"] == pytest.approx(0.95, abs=0.004)


@pytest.mark.thorough
def test_the_demo_s_second_run_is_cached(process, tmp_path):
    first = process("demo")
    assert "Converged" in first.stdout
    (cache,) = tmp_path.rglob("compiled")
    programs = sorted(cache.iterdir())
    assert programs
    assert cache.parent.stat().st_mode & 0o777 == 0o700
    second = process("demo")
    assert second.stdout == first.stdout
    assert (first.stderr, second.stderr, sorted(cache.iterdir())) == ("", "", programs)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
def test_output_to_a_full_disk_gives_no_traceback():
    line = [sys.executable, "-m", "jaxbayes", "playlist", "heard", "--songs", "9", "--plays", "5"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr == "error: Cannot write the output: No space left on device.\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("engagement fit", "Missing argument 'FILE'.\n"),
        ("engagement events log.csv --user id", "Missing option '--time'.\n"),
        ("engagement fit users.csv --draws many", "Invalid value for '--draws'"),
    ],
)
def test_a_mistyped_command_is_told_what_is_wrong(command, line, message):
    assert message in command(line, status=2).err


def test_a_glob_reaches_the_command_unexpanded_on_windows(command, monkeypatch):
    for name in "u1.csv", "u2.csv":
        Path(name).write_text(f"a,{name}\n1,2\n")
    # Typer, or the Click beneath it, expands arguments where `os.name` says Windows.
    windows = SimpleNamespace(**vars(os) | {"name": "nt"})
    monkeypatch.setattr(typer.core, "os", windows)
    assert "differ in the columns" in command("engagement fit u*.csv", status=2).err


def test_redirected_output_holds_any_character(command, monkeypatch):
    saved = Path(__file__).parents[1] / "engagement" / "saved" / "format-2-events.fit"
    monkeypatch.setattr("jaxbayes.engagement.Check.__str__", lambda _: "\N{ROCKET} 日本")
    with Path("out.txt").open("w", encoding="cp1252") as file, redirect_stdout(file):
        command(f"engagement check {saved}")
    assert Path("out.txt").read_text("utf-8") == "\N{ROCKET} 日本\n"
