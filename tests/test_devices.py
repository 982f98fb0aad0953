"""The shapes that suit a GPU, run on whatever device there is, against the CPU's shapes."""

import subprocess
import sys
from collections import OrderedDict
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from jaxbayes.engine import api, blocks, many, tracing
from jaxbayes.engine.devices import Placement, clear_failures
from tests.engine.regression import assert_exact, in_chunks, make_rows, sample
from tests.engine.test_checkpoint import Killed, watch
from tests.monte_carlo import assert_moments

HAS_GPU = jax.default_backend() == "gpu"
DEVICE = "gpu" if HAS_GPU else "auto"
PLAYLIST = {"songs": 200, "bad": 50, "plays_per_day": 10, "days": 30, "runs": 20_001}


ROWS = make_rows(30_000)
CACHE = OrderedDict()  # of programs that have passed through `calls`


class Calls(list):
    """Grows by one for every call of a compiled program. `after` may change its result."""

    after = staticmethod(lambda result, _arguments: result)


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Besides, every program here must lower for CUDA, with no call back to the host."""
    lower, compile_ = Placement.lower, Placement.compile

    def lower_for_both(self, function, *arguments):
        shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), arguments)
        for_cuda = jax.jit(function).trace(*shapes).lower(lowering_platforms=("cuda",))
        assert "callback" not in for_cuda.as_text()
        return lower(self, function, *arguments)

    def compile_counted(*given):
        program = compile_(*given)

        def call(*arguments):
            Calls.current.append(program)
            return Calls.current.after(program(*arguments), arguments)

        return call

    monkeypatch.setattr(tracing, "_cache", CACHE)
    monkeypatch.setattr(Placement, "lower", lower_for_both)
    monkeypatch.setattr(Placement, "compile", compile_counted)
    Calls.current = Calls()
    return Calls.current


@pytest.fixture
def supplies(monkeypatch):
    """Each time that all of a fit's rows are put on the device."""
    made = []

    class Noted(blocks.Supply):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            made.append(self)

    monkeypatch.setattr(api, "Supply", Noted)
    return made


@pytest.mark.usefixtures("as_on_a_gpu", "small_memory")
@pytest.mark.parametrize("options", [{}, {"sampler": "nuts"}, {"memory": 5e-4}])
def test_fits(options):
    assert_exact(sample(in_chunks(ROWS, 7000), device=DEVICE, **options)["beta"], ROWS)


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.thorough
def test_trips_to_the_host_do_not_grow_with_the_rows_or_the_draws(calls, supplies):
    def trips(rows, **options):
        calls.clear()
        sample(rows, device=DEVICE, **options)
        return len(calls)

    usual = trips(ROWS, draws=250)
    assert trips(ROWS, draws=1000) <= usual + 2
    # From 65,536 rows, modes are sought on a sample first.
    assert trips(make_rows(280_000), draws=250) <= 1.2 * trips(make_rows(70_000), draws=250)
    # A turn of the loop over blocks is a trip too.
    assert max(int(supply.example().span[1]) for supply in supplies) <= 8
    # NUTS comes back now and then, for Ctrl-C and the progress bar.
    few = make_rows(500)
    assert trips(few, sampler="nuts", draws=1000) <= trips(few, sampler="nuts", draws=250) + 15


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.thorough
def test_blocks_shrink_until_the_compiled_programs_fit(monkeypatch, supplies):
    """Each row is one number, and its density needs 64."""
    y, grid = np.random.default_rng(0).normal(size=16_384), np.linspace(-1, 1, 64)
    mixing = np.linalg.qr(np.random.default_rng(1).normal(size=(64, 64)))[0] / 8

    def fit(mib):
        supplies.clear()
        monkeypatch.setattr(Placement, "memories", [mib * 2**20])
        return jb.sample_rows(
            lambda p, row: -0.5 * ((mixing @ (row["y"] - p["mean"] + grid)) ** 2).sum(),
            {"y": y},
            {"mean": 0.0},
            draws=200,
            device=DEVICE,
        )

    assert_moments(fit(32)["mean"], y.mean(), len(y) ** -0.5)
    assert [supply.blocking.length for supply in supplies] == [4096, 512]
    with pytest.raises(MemoryError, match="device is out of memory"):
        fit(0.5)


@pytest.mark.usefixtures("as_on_a_gpu", "small_memory")
@pytest.mark.thorough
def test_a_table_larger_than_the_device_goes_there_in_loads(monkeypatch, supplies):
    rows = make_rows(2_000_000)
    monkeypatch.setattr(Placement, "memories", [sum(column.nbytes for column in rows.values())])
    assert_exact(sample(rows, device=DEVICE)["beta"], rows)
    assert supplies[-1].load_count > 1


class Card(Placement):
    """An accelerator beside a host that is still a CPU."""

    accelerated = True


@pytest.mark.thorough
def test_only_the_passes_over_all_rows_are_compiled_for_the_accelerator(monkeypatch):
    places, compile_ = [], Placement.compile
    monkeypatch.setattr(tracing, "_cache", OrderedDict())
    monkeypatch.setattr(api, "place", lambda *_, **__: Card((jax.devices()[0],)))
    monkeypatch.setattr(
        Placement, "compile", lambda own, *a: places.append(own.accelerated) or compile_(own, *a)
    )
    rows = make_rows(280_000)
    post = sample(rows)
    assert post.sampler == "surrogate"
    assert_exact(post["beta"], rows)
    assert places.count(True) == 3  # to pick rows, for gradients and for values
    assert places.count(False) <= 3


@pytest.mark.usefixtures("as_on_a_gpu")
def test_blocks_are_halved_when_the_device_runs_out(calls, supplies):
    def fail_on_long_blocks(result, arguments):
        if any(isinstance(a, blocks.Blocks) and a.weights.shape[1] > 2048 for a in arguments):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return result

    calls.after = fail_on_long_blocks
    assert_exact(sample(ROWS, device=DEVICE)["beta"], ROWS)
    assert [supply.blocking.length for supply in supplies] == [4096, 2048]


@pytest.mark.usefixtures("as_on_a_gpu", "small_memory")
def test_a_resumed_fit_does_not_depend_on_last_bits(calls, tmp_path, monkeypatch):
    """Atomic adds round a sum differently each time."""
    rng, passes = np.random.default_rng(0), []

    def fit(**options):
        passes.clear()
        read = in_chunks(ROWS, 7000)
        return sample(lambda: passes.append(1) or read(), device=DEVICE, memory=5e-4, **options)

    def rounded(sums):
        return sums * rng.normal(1, 1e-15, sums.shape) if sums.dtype == float else sums

    calls.after = lambda result, _: jax.tree.map(rounded, jax.device_get(result))
    with monkeypatch.context() as patch:
        patch.setattr(api, "labelled", lambda _, post: finished.append(post) or stop())
        finished = []
        with pytest.raises(Killed):
            fit(checkpoint=tmp_path / "run")
    calls.clear()
    np.testing.assert_array_equal(fit(checkpoint=tmp_path / "run")["beta"], finished[0]["beta"])
    assert not calls
    assert len(passes) == 2  # to check the rows, and to fetch those that were picked
    assert not np.array_equal(fit()["beta"], finished[0]["beta"])


@pytest.mark.usefixtures("small_memory")
@pytest.mark.thorough
def test_a_fit_may_be_resumed_with_other_memory(tmp_path, monkeypatch):
    """The rows are then cut elsewhere, so a pass that was half done cannot be taken up."""
    options = {"sampler": "exact", "checkpoint": tmp_path / "run", "draws": 200}
    expected = sample(in_chunks(ROWS, 7000), memory=2e-4, **options)["beta"]
    with monkeypatch.context() as patch:
        whole = watch(patch)
        sample(in_chunks(ROWS, 7000), memory=5e-4, **options)
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        watch(patch, most=len(whole) - 4)
        sample(in_chunks(ROWS, 7000), memory=5e-4, **options)
    found = sample(in_chunks(ROWS, 7000), memory=2e-4, **options)
    np.testing.assert_allclose(found["beta"], expected, atol=1e-6)


def stop():
    raise Killed


def a_long_loop(params):
    step = lambda x, _: (jnp.tanh(x) + params["x"], None)  # noqa: E731
    return -(jax.lax.scan(step, 0.0, length=10**7)[0] ** 2)


def a_solver(params):
    return -jax.lax.while_loop(lambda x: x < 1, lambda x: x + jnp.exp(params["x"]), 0.0)


def wide(params):
    return -((params["x"] - jnp.arange(4e6)) ** 2).sum()


def a_wide_loop(params):
    return jax.lax.scan(lambda total, _: (total + wide(params), None), 0.0, length=10)[0]


def a_callback(params):
    return wide(params) + jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), float), params["x"])


@pytest.mark.parametrize(
    ("density", "large"),
    [
        (a_long_loop, False),
        (a_solver, False),
        (a_callback, False),
        (wide, True),
        (a_wide_loop, True),
    ],
)
def test_auto_wants_a_gpu_only_for_work_that_runs_side_by_side(density, large, monkeypatch):
    asked = []
    monkeypatch.setattr(api, "place", lambda _, large: asked.append(large) or stop())
    with suppress(Killed):
        jb.sample(density, {"x": 0.0})
    assert asked == [large]


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_few_data_sets_make_one_small_batch(monkeypatch):
    sizes, batch = [], many._Batch
    monkeypatch.setattr(many, "_Batch", lambda *given: sizes.append(given[1]) or batch(*given))
    sets = np.arange(12.0).reshape(3, 4)
    posts = jb.sample_many(
        lambda p, y: -0.5 * ((y - p["mean"]) ** 2).sum(), {"mean": 0.0}, list(sets), device=DEVICE
    )
    assert sizes == [4]
    for post, y in zip(posts, sets, strict=True):
        assert_moments(post["mean"], y.mean(), 0.5)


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


BROKEN_PLUGIN = """
import sys, jax, jax.extend.backend, pytest, jaxbayes as jb

def start():
    raise RuntimeError("the driver is too old")

jax.extend.backend.register_backend_factory("broken", start, priority=400, fail_quietly=False)
roll = lambda key: {"x": jax.random.uniform(key)}
def density(params):
    with jax.ensure_compile_time_eval():  # which needs a device before one has been chosen
        half = jax.numpy.ones(()) / 2
    return -half * (params["x"] ** 2).sum()

assert jb.sample(density, {"x": [0.0, 1.0]}, bounds={"x": (-9, 9)}, device="cpu").diagnostics.ok
with pytest.raises(jb.InputError, match="the driver is too old"):
    jb.sample(density, {"x": 0.0}, device="gpu")
with pytest.warns(UserWarning, match="runs on the CPU.*the driver is too old"):
    jb.monte_carlo(roll, runs=100_000)
"""


@pytest.mark.thorough
@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_a_plugin_that_fails_to_start_is_named_and_leaves_the_cpu(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    done = subprocess.run([sys.executable, "-c", BROKEN_PLUGIN], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_full_device_is_a_memory_error():
    with pytest.raises(MemoryError, match="device is out of memory"), clear_failures():
        jnp.zeros(2**48, np.uint8).block_until_ready()
