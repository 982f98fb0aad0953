"""A disk that fills, as a limit on the size of a process's files."""

import importlib
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import jaxbayes as jb
from jaxbayes.engine.checkpoint import open_checkpoint
from jaxbayes.readers.sources import read_table
from tests.damage import zipped

resource = pytest.importorskip("resource")

SAVED = Path(__file__).with_name("engagement") / "saved"
FIT, USERS = SAVED / "format-1-groups.fit", SAVED / "format-1-groups.csv"
ROOM = 300  # bytes
COMMAND = f"""
import resource, jaxbayes.canvas, jaxbayes.cli.main
resource.setrlimit(resource.RLIMIT_FSIZE, ({ROOM}, {ROOM}))
jaxbayes.cli.main.main()
"""


@contextmanager
def full_disk(room=ROOM):
    # Otherwise Matplotlib's list of fonts, or a module's bytecode, could be cached cut short.
    importlib.import_module("jaxbayes.canvas")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """It is the temporary folder too, so that anything left behind shows."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", ["a.fit", "a.html", "a.csv", "a.csv.gz", "a.parquet"])
@pytest.mark.parametrize("exists", [False, True])
def test_an_output_is_left_as_it_was(name, exists, folder):
    fit, path = jb.load(FIT), folder / name
    save = {"a.fit": fit.save, "a.html": fit.report}.get(name, lambda p: fit.write_scores(USERS, p))
    if exists:
        path.write_text("earlier")
    place = "temporary folder" if ".csv" in name else name  # where a CSV file's chunks are made
    with pytest.raises(jb.InputError, match=rf"{place}: [\w .\[\]:]*too large\. \w"), full_disk():
        save(path)
    assert [file.read_text() for file in folder.iterdir()] == ["earlier"] * exists


def test_the_temporary_folder_is_blamed_and_not_the_input(folder):
    (path := folder / "users.zip").write_bytes(zipped({"users.csv": USERS.read_bytes()}))
    fit, message = jb.load(SAVED / "format-2-events.fit"), "temporary folder: .*too large.*TMPDIR"
    with pytest.raises(jb.InputError, match=message), full_disk():
        read_table(path)
    with pytest.raises(jb.InputError, match=message), full_disk():
        fit.score(SAVED / "format-2-events.csv")


def run_steps(path, steps):
    """The steps that had to be computed."""
    computed = []
    with open_checkpoint(path, lambda: ["model"]) as journal:
        for step in range(steps):

            def compute(step=step):
                computed.append(step)
                return [np.full(1000, step + 0.5)]

            assert (journal.recall([step], compute)[0] == step + 0.5).all()
    return computed


def test_a_checkpoint_keeps_what_it_had(folder):
    path, message = folder / "run.checkpoint", "Cannot write the checkpoint .*Free some space"
    with pytest.raises(jb.InputError, match=message), full_disk():
        run_steps(path, 2)
    assert not list(folder.iterdir())
    run_steps(path, 2)
    with pytest.raises(jb.InputError, match=message), full_disk(path.stat().st_size + 9000):
        run_steps(path, 9)
    assert run_steps(path, 4) == [2, 3]
    assert list(folder.iterdir()) == [path]


def test_a_damaged_step_of_a_checkpoint_is_computed_again(folder):
    run_steps(path := folder / "run.checkpoint", 3)
    path.write_bytes(path.read_bytes().replace(np.float64(1.5).tobytes(), bytes(8), 1))
    assert run_steps(path, 3) == [1]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score a.fit a.csv --scores old.csv", "Cannot prepare the table in the temporary folder"),
        ("report a.fit new.html", "Cannot write new.html"),
        ("score a.fit a.csv", "Cannot prepare the table in the temporary folder"),
    ],
)
def test_the_command_line_gives_one_line(line, message, tmp_path):
    shutil.copy(FIT, tmp_path / "a.fit")
    shutil.copy(USERS, tmp_path / "a.csv")
    (tmp_path / "old.csv").write_text("earlier")
    done = subprocess.run(
        [sys.executable, "-B", "-c", COMMAND, "engagement", *line.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines()[-1].startswith(f"error: {message}")
    assert "Traceback" not in done.stderr
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.csv", "a.fit", "old.csv"]
    assert (tmp_path / "old.csv").read_text() == "earlier"
