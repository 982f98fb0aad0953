"""The shapes that suit a GPU, run on whatever device there is, against the CPU's shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from jaxbayes.engine.devices import clear_failures
from tests.engine.regression import assert_exact, in_chunks, make_rows, sample

HAS_GPU = jax.default_backend() == "gpu"
DEVICE = "gpu" if HAS_GPU else "auto"
PLAYLIST = {"songs": 200, "bad": 50, "plays_per_day": 10, "days": 30, "runs": 20_001}


@pytest.mark.usefixtures("as_on_a_gpu", "small_memory")
@pytest.mark.parametrize("options", [{}, {"sampler": "nuts"}, {"memory": 5e-4}])
def test_fits(options):
    rows = make_rows(30_000)
    assert_exact(sample(in_chunks(rows, 7000), device=DEVICE, **options)["beta"], rows)


def test_scores(request):
    users = jb.engagement.simulate(users=8000, errors=(0.1, 0.6), missing=0.1)
    fit = jb.engagement.fit(users, errors={name: f"{name}_err" for name in users.columns[:4]})
    expected = fit.score(users, device="cpu")
    request.getfixturevalue("as_on_a_gpu")
    pd.testing.assert_frame_equal(fit.score(users, device=DEVICE), expected, atol=1e-10)


def test_simulations(request):
    expected = jb.playlist.simulate(**PLAYLIST, device="cpu")
    request.getfixturevalue("as_on_a_gpu")
    found = jb.playlist.simulate(**PLAYLIST, device=DEVICE)
    np.testing.assert_array_equal(found.heard, expected.heard)
    pd.testing.assert_frame_equal(found.by_day, expected.by_day)


def test_tallies_too_wide_to_count_on_the_device(request):
    def run(device):
        def simulator(key):
            return {"x": jax.random.randint(key, (2,), -(10**6), 10**6, jnp.int32)}

        return jb.monte_carlo(simulator, runs=3000, tally=["x"], device=device).tallies["x"]

    expected = run("cpu")
    request.getfixturevalue("as_on_a_gpu")
    np.testing.assert_array_equal(run(DEVICE).keys, expected.keys)


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_an_absent_gpu_is_a_clear_error(grouped):
    for call in (
        lambda: jb.sample(lambda p: -(p["x"] ** 2), {"x": 0}, device="gpu"),
        lambda: jb.engagement.fit(grouped[0], device="GPU"),
        lambda: grouped[2].score(grouped[0], device="cuda"),
        lambda: jb.playlist.simulate(**PLAYLIST, device="gpu"),
    ):
        with pytest.raises(jb.InputError, match="JAX finds only a CPU"):
            call()


def test_a_full_device_is_a_memory_error():
    with pytest.raises(MemoryError, match="device is out of memory"), clear_failures():
        jnp.zeros(2**48, np.uint8).block_until_ready()
