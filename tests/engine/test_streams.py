"""Rows that are read in chunks for each pass, and the sample that stands for them."""

from itertools import pairwise

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes.engine.subsample import Subsample
from tests.engine.regression import assert_exact, in_chunks, make_rows, sample
from tests.monte_carlo import LEAST_P, assert_moments

ROWS = make_rows(30_000)


def counted(read):
    passes = []
    return passes, lambda: passes.append(1) or read()


@pytest.mark.usefixtures("small_memory")
@pytest.mark.parametrize(
    ("size", "asked", "ran", "most"),
    [(777, "auto", "surrogate", 4), (30_000, "exact", "corrected", 14)],
)
def test_streamed_rows_give_the_exact_posterior_in_few_passes(size, asked, ran, most):
    passes, read = counted(in_chunks(ROWS, size))
    post = sample(read, sampler=asked)
    assert post.sampler == ran
    assert_exact(post["beta"], ROWS)
    assert 2 < len(passes) <= most


def test_few_rows_are_read_once_even_from_a_reused_buffer():
    def read():
        buffer = {name: values[:1000].copy() for name, values in ROWS.items()}
        yield {name: values[:0] for name, values in ROWS.items()}
        for chunk in in_chunks(ROWS, 1000)():
            for name in buffer:
                buffer[name][:] = chunk[name]
            yield buffer

    passes, read = counted(read)
    assert_exact(sample(read)["beta"], ROWS)
    assert len(passes) == 1


@pytest.mark.usefixtures("small_memory")
def test_nuts_holds_the_rows_or_says_what_it_would_cost():
    assert_exact(sample(in_chunks(ROWS, 777), sampler="nuts")["beta"], ROWS)
    passes, read = counted(in_chunks(ROWS, 777))
    with pytest.raises(jb.InputError, match=r"42,000 times .* hours\. Allow more with memory="):
        sample(read, sampler="nuts", memory=1e-4)
    assert len(passes) == 2


@pytest.mark.usefixtures("small_memory")
def test_rows_that_outgrow_memory_may_be_far_from_normal():
    def run(**options):
        return jb.sample_rows(
            lambda p, row: -0.5 * (row["y"] - p["mean"]) ** 2,
            in_chunks(ROWS, 5000),
            {"mean": 0, "x": 0},
            log_prior=lambda p: -3 * jnp.log1p(p["x"] ** 2 / 5),
            **options,
        )

    with pytest.raises(jb.InputError, match="needs NUTS"):
        run(memory=1e-4, sampler="exact")
    for post in run(memory=1e-4), run(sampler="exact"):
        assert_moments(post["mean"], ROWS["y"].mean(), 30_000**-0.5)
        assert_moments((post["x"] > stats.t(5).ppf(0.95)) * 1.0, 0.05, 0.0475**0.5)


@pytest.mark.usefixtures("small_memory")
@pytest.mark.parametrize(
    "later", [make_rows(30_000, seed=1), {name: v[:20_000] for name, v in ROWS.items()}]
)
def test_rows_that_change_between_passes_are_refused(later):
    passes, read = counted(lambda: in_chunks(ROWS if len(passes) < 3 else later, 5000)())
    with pytest.raises(jb.InputError, match="changed between two passes"):
        sample(read)


@pytest.mark.parametrize(
    ("chunks", "options", "message"),
    [
        ([], {}, "gave no rows"),
        ([ROWS, {"y": ROWS["y"]}], {}, "chunks of rows differ"),
        ([ROWS], {"weights": np.ones(30_000)}, "weights needs rows as a table"),
        ([ROWS], {"memory": "8GB"}, "number of GiB"),
        ([ROWS, {"x": [[1.0, 1.0]], "y": [np.inf]}], {}, "holds inf at index 30000"),
    ],
)
def test_bad_chunks_are_named(chunks, options, message):
    with pytest.raises(jb.InputError, match=message):
        sample(lambda: iter(chunks), **options)


def test_a_subsample_is_uniform_over_sorted_chunks():
    rows, edges = np.arange(200_000), [0, 10, 5000, 5001, 90_000, 200_000]
    parts = [
        Subsample.of({"row": rows[start:stop]}, 3000, start) for start, stop in pairwise(edges)
    ]
    kept = Subsample.merged([Subsample.merged(parts[:3]), *parts[3:]]).columns["row"]
    assert len(set(kept)) == 3000
    assert stats.kstest(kept / len(rows), "uniform").pvalue > LEAST_P
    unmerged = np.concatenate([part.columns["row"] for part in parts])
    assert stats.kstest(unmerged / len(rows), "uniform").pvalue < LEAST_P


def test_a_search_on_a_sample_does_not_miss_modes_that_few_rows_make():
    """Three rows of 80,000 say that x is near 3 or near -3."""
    y = np.random.default_rng(0).normal(size=80_000)
    rare = np.arange(80_000) % 30_000 == 7

    def row_logdensity(p, row):
        return -0.5 * (row["y"] - p["mean"]) ** 2 - row["rare"] * (p["x"] ** 2 - 9) ** 2

    post = jb.sample_rows(
        row_logdensity,
        {"y": y, "rare": rare},
        {"mean": 0, "x": 0.5},
        log_prior=lambda p: -0.05 * p["x"] ** 2,
        draws=300,
    )
    assert_moments(post["x"], 0, 3)


def test_a_search_on_a_sample_ends_at_the_exact_mode():
    rows = make_rows(100_000)
    post = sample(rows)
    assert post.stats["acceptance_rate"].mean() > 0.9
    assert_exact(post["beta"], rows)
