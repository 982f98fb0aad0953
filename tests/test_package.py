import subprocess
import sys

import pytest

import jaxbayes as jb
from jaxbayes.files import replacing


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_starts_no_backend_and_a_fit_changes_no_setting():
    code = """
import sys, jaxbayes as jb
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
[getattr(jb, name) for name in jb.__all__]
assert not jax._src.xla_bridge.backends_are_initialized()
jb.engagement.fit(jb.engagement.simulate())
assert before.items() <= jax.config.values.items()
print(jax.numpy.zeros(1).dtype)
"""
    assert run_python(code) == "float32"


def test_a_saved_fit_scores_without_jax(grouped, tmp_path):
    grouped[2].save(tmp_path / "fit")
    code = f"""
import sys, jaxbayes as jb
fit = jb.load({str(tmp_path / "fit")!r})
print(len(fit.score(dict.fromkeys(fit.columns, 1.0))), "jax" in sys.modules)
"""
    assert run_python(code) == "1 False"


def test_input_error_is_a_value_error():
    assert issubclass(jb.InputError, ValueError)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "result"
    target.write_text("old")

    def write():
        with replacing(target) as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(jb.InputError, match="No space left"):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_replacing_keeps_a_private_file_private(tmp_path):
    target = tmp_path / "result"
    target.touch(mode=0o600)
    with replacing(target) as scratch:
        scratch.write_text("new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)
