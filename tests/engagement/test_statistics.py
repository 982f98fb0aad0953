import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import jaxbayes as jb
from jaxbayes.engagement.pseudo_rows import pairwise_correlation, split_alike
from tests.engagement.preparing import log_likelihood, prepared, pseudo_rows
from tests.engagement.twins import dense_row


@given(st.integers(0, 2**32), st.integers(40, 150), st.sampled_from([0, 0.1, 0.5]))
def test_pseudo_rows_have_the_likelihood_of_the_rows(seed, count, missing):
    frame = jb.engagement.simulate(users=count, mu={"a": 0, "b": 1}, missing=missing, seed=seed)
    known = np.diag([0.1, 0.2, 0.3, 0.4]) + 0.05
    ready = prepared(frame, group="group", noise=known)
    users = ready.sample
    rng, origin, unit = np.random.default_rng(seed), users.design.origin, users.design.unit
    centre, loading = rng.normal(size=(2, 4))
    scatter, shift, spread = rng.random(4), rng.normal(size=2), rng.uniform(0.5, 2, 2)
    noise = known + np.diag(scatter * unit**2)
    expected = sum(
        dense_row(values, origin + unit * centre, unit * loading, noise, shift[g], spread[g])[0]
        for values, g in zip(frame.iloc[:, :4].to_numpy(), users.group, strict=True)
    )
    found = log_likelihood(*pseudo_rows(ready), centre, loading, scatter, shift, spread)
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_many_sorted_users_far_from_zero_become_five_exact_points():
    frame = jb.engagement.simulate(users=200_000).sort_values("spend")
    points, weights = pseudo_rows(prepared(frame + 1e9))
    assert len(points) == 5
    covariance = np.cov(points.values, aweights=weights, ddof=0)
    np.testing.assert_allclose(covariance, frame.cov(ddof=0), rtol=1e-7)


def test_more_patterns_than_a_key_has_bits():
    frame = jb.engagement.simulate(users=40, slope=np.ones(70), missing=0.3)
    frame = pd.concat([frame, frame + 1, frame + 2], ignore_index=True)
    sets, rest = split_alike(frame.to_numpy().T, None, at_least=3)
    assert sorted(rows.tolist() for rows in sets) == [[i, i + 40, i + 80] for i in range(40)]
    assert not len(rest)


def test_pairwise_correlation_matches_pandas():
    frame = jb.engagement.simulate(users=500, missing=0.3)
    points, weights = pseudo_rows(prepared(frame))
    found, _ = pairwise_correlation(np.array(points.values), weights)
    np.testing.assert_allclose(found, frame.corr(), rtol=1e-10)
