import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxbayes as jb
from jaxbayes.engine import checkpoint
from tests.engine.regression import in_chunks, make_rows, sample

ROWS = make_rows(20_000)


class Killed(BaseException):
    pass


def watch(monkeypatch, most=np.inf):
    """Counts what is computed and not recalled."""
    computed, recall = [], checkpoint.Checkpoint.recall

    def watched(self, inputs, compute):
        def counted():
            if len(computed) >= most:
                raise Killed
            result = compute()
            computed.append(1)
            return result

        return recall(self, inputs, counted)

    monkeypatch.setattr(checkpoint.Checkpoint, "recall", watched)
    return computed


@pytest.mark.usefixtures("small_memory")
@pytest.mark.parametrize(
    ("rows", "sampler"), [(ROWS, "auto"), (ROWS, "nuts"), (in_chunks(ROWS, 3000), "auto")]
)
def test_a_stopped_run_resumes_to_the_same_draws(rows, sampler, tmp_path, monkeypatch):
    path = tmp_path / "run.checkpoint"
    with monkeypatch.context() as patch:
        whole = watch(patch)
        expected = sample(rows, sampler=sampler)["beta"]
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        watch(patch, most=len(whole) - 5)
        sample(rows, sampler=sampler, checkpoint=path)
    rest = watch(monkeypatch)
    np.testing.assert_array_equal(sample(rows, sampler=sampler, checkpoint=path)["beta"], expected)
    assert 0 < len(rest) < len(whole) / 2
    assert not list(tmp_path.iterdir())


KILLED_SCRIPT = """
import os, signal, sys
import jaxbayes as jb
from jaxbayes.engine import checkpoint
from jaxbayes.engine import progress
checkpoint._SAVE_SECONDS = 0
progress.Progress.advance = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
users = jb.engagement.simulate(users=5000, errors=(0.1, 0.6))
jb.engagement.fit(users, errors={n: n + "_err" for n in users.columns[:4]}, checkpoint=sys.argv[1])
"""


@pytest.mark.thorough
def test_a_killed_process_leaves_a_checkpoint_that_another_can_use(tmp_path, monkeypatch):
    path = tmp_path / "run.checkpoint"
    done = subprocess.run(
        [sys.executable, "-c", KILLED_SCRIPT, path], cwd=Path(__file__).parents[2]
    )
    assert done.returncode == -signal.SIGKILL
    users = jb.engagement.simulate(users=5000, errors=(0.1, 0.6))
    errors = {name: f"{name}_err" for name in users.columns[:4]}
    computed = watch(monkeypatch)
    resumed = jb.engagement.fit(users, errors=errors, checkpoint=path).posterior["slope"]
    when_resumed = len(computed)
    np.testing.assert_array_equal(
        resumed, jb.engagement.fit(users, errors=errors).posterior["slope"]
    )
    assert when_resumed < len(computed) - when_resumed - 20


def test_another_run_or_another_file_is_never_taken_for_a_checkpoint(tmp_path, monkeypatch):
    path, notes = tmp_path / "run.checkpoint", tmp_path / "notes.txt"
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        watch(patch, most=20)
        sample(ROWS, checkpoint=path)
    for rows, precision in ((make_rows(20_000, seed=1), 500.0), (ROWS, 400.0)):
        with pytest.raises(jb.InputError, match="another model or other data"):
            sample(rows, precision, checkpoint=path)
    notes.write_text("keep this")
    with pytest.raises(jb.InputError, match="Cannot use .* as a checkpoint"):
        sample(ROWS, checkpoint=notes)
    assert notes.read_text() == "keep this"
