"""An output file appears whole or not at all."""

import os
import subprocess
import sys

from jaxbayes.files import replacing

WRITER = """
import sys
from jaxbayes.files import replacing
with replacing(sys.argv[1]) as scratch:
    scratch.write_text("half")
    print(flush=True)
    input()
"""


def save(path):
    with replacing(path) as scratch:
        scratch.write_text("new")
    return sorted(file.read_text() for file in path.parent.iterdir())


def test_a_later_write_clears_up_after_a_killed_one_and_not_a_living_one(tmp_path):
    (tmp_path / "a.fit").write_text("old")
    line = [sys.executable, "-c", WRITER, tmp_path / "a.fit"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert save(tmp_path / "b.fit") == ["half", "new", "old"]
        writer.kill()
    assert save(tmp_path / "b.fit") == ["new", "old"]


def test_the_scratch_file_of_another_machine_is_left_for_a_day(tmp_path):
    (scratch := tmp_path / ".jaxbayes-0-999999999-ab.part").write_text("half")
    (own := tmp_path / ".download.part").write_text("the user's")
    assert save(tmp_path / "a.fit") == ["half", "new", "the user's"]
    for file in scratch, own:
        os.utime(file, (0, 0))
    assert save(tmp_path / "a.fit") == ["new", "the user's"]
