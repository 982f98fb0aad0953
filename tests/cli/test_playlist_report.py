import json

import pytest


@pytest.mark.parametrize(
    "line", ["heard --songs 60 --plays 50", "stop --songs 60 --played 9 --bad 2"]
)
def test_a_report_is_written_beside_the_answer(command, tmp_path, line):
    assert json.loads(command(f"playlist {line} --report page.html --json").out)
    assert "<svg" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_report_never_replaces_the_log(command, tmp_path):
    (tmp_path / "log.csv").write_text("plays,removed\n9,2\n")
    done = command("playlist remaining --songs 60 --log log.csv --report log.csv", status=2)
    assert "also an input" in done.err
