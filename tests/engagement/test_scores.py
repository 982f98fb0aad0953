import tracemalloc

import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from jaxbayes.engagement import conditional
from jaxbayes.engagement.line import mapped
from jaxbayes.readers.sources import open_source
from tests.engagement.twins import dense_score
from tests.monte_carlo import LIMIT, assert_share


def assert_matches_twin(row, fit, *arguments, **options):
    mean, sd, error = dense_score(fit, *arguments, **options)
    assert abs(row["score"] - mean) <= LIMIT * error + 1e-9
    assert row["sd"] == pytest.approx(sd, rel=0.02)


def test_scores_match_the_dense_twin(grouped):
    users, _, fit = grouped
    scores = fit.score(users)
    assert list(scores) == ["user", "score", "sd", "low", "high", "percentile"]
    assert scores["user"].tolist() == users["user"].tolist()
    for index in users[fit.columns].isna().drop_duplicates().index[:6]:
        values = users.loc[index, fit.columns].to_numpy(float)
        group = fit.groups.index(users.loc[index, "group"])
        assert_matches_twin(scores.loc[index], fit, values, group=group)


def test_intervals_cover_the_truth(grouped):
    users, theta, fit = grouped
    truth, scores = (theta - theta.mean()) / theta.std(), fit.score(users, level=0.8)
    assert_share(truth.between(scores["low"], scores["high"]), 0.8)
    assert (truth + 0.3).between(scores["low"], scores["high"]).mean() < 0.6
    below = np.searchsorted(np.sort(truth), scores["score"]) / len(truth)
    np.testing.assert_allclose(scores["percentile"], 100 * below, atol=2)


def test_equal_rows_score_equally_in_any_order_or_company(grouped):
    users, _, fit = grouped
    whole = fit.score(users)
    picks = np.random.default_rng(0).integers(0, 500, 100_003)
    repeated = fit.score(users.iloc[picks])
    assert (repeated.groupby(level=0).nunique() == 1).all(axis=None)
    pd.testing.assert_frame_equal(repeated, whole.iloc[picks], atol=1e-12)
    for single in (users.iloc[7], users.iloc[7].to_dict(), [users.iloc[7].to_dict()], users[7:8]):
        assert fit.score(single)["score"].item() == pytest.approx(whole["score"][7], abs=1e-12)


def test_users_without_a_known_group_belong_to_the_population(grouped):
    fit = grouped[2]
    values = np.array([4.0, np.nan, 0.1, 16.0])
    assert_matches_twin(fit.score(values).loc[0], fit, values)
    with pytest.warns(UserWarning, match="no group 'new'"):
        new = fit.score(dict(zip(fit.columns, values, strict=True)) | {"group": "new"})
    pd.testing.assert_frame_equal(new, fit.score(values))
    blank = fit.score(dict.fromkeys(fit.columns)).loc[0]
    assert (blank["score"], blank["sd"]) == (0, pytest.approx(1))


def test_no_rows_give_no_scores(grouped):
    assert grouped[2].score(grouped[0][:0]).shape == (0, 6)


def test_rows_with_their_own_errors_compiled_or_not(monkeypatch):
    users = jb.engagement.simulate(users=40, slope=(1, 2), errors=(0.1, 0.6), columns=["x", "y"])
    users["rho"] = np.linspace(-0.8, 0.8, 40)
    users.loc[0, "x_err"] = 0
    users.loc[1, "y"] = np.nan
    errors = {"x": "x_err", "y": "y_err"}
    fit = jb.engagement.fit(users, errors=errors, error_corr={("y", "x"): "rho"})
    scores = fit.score(users)
    for index in (0, 1, 2, 39):
        x, y, x_err, y_err, rho = users.loc[index]
        known = np.outer([x_err, y_err], [x_err, y_err]) * [[1, rho], [rho, 1]]
        mean, sd, error = dense_score(fit, np.array([x, y]), known)
        assert abs(scores["score"][index] - mean) < LIMIT * error
        assert scores["sd"][index] == pytest.approx(sd, rel=0.12)
    monkeypatch.setattr(conditional, "_WORTH_COMPILING", 0)
    pd.testing.assert_frame_equal(fit.score(users), scores, atol=1e-12)
    with pytest.raises(jb.InputError, match="no column 'rho'"):
        fit.score(users.drop(columns="rho"))


def test_memory_is_a_few_numbers_a_row(grouped):
    users = jb.engagement.simulate(users=500_000, missing=0.05)
    tracemalloc.start()
    grouped[2].score(users)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 8 * len(users)


@pytest.mark.parametrize("name", ["ENGAGEMENT", "PREDICTION", "LOG_DENSITY"])
def test_the_short_cut_for_alike_users_is_the_sum_over_draws(name, grouped, monkeypatch):
    users, _, fit = grouped
    read, pivot = fit.scorer.read(open_source(users[:1500]).head, without="logins")
    quantity, line = getattr(conditional, name), mapped(lambda d: d[..., :30], fit.scorer.draws)
    extra = {"wanted": np.eye(4)[:, [1]]} if name == "PREDICTION" else None
    slow = conditional.summarise(quantity.of_any_row, line, read, pivot, extra=extra)
    for steepest in (conditional._STEEPEST, 0):
        monkeypatch.setattr(conditional, "_STEEPEST", steepest)
        fast = conditional.for_each_user(quantity, line, read, pivot, extra=extra)
        np.testing.assert_allclose(fast, slow, rtol=1e-9, atol=1e-10)
