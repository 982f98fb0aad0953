from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from tests.engagement.populations import NAMES, SLOPE, bent, population
from tests.monte_carlo import assert_recovers, assert_share

pytestmark = pytest.mark.thorough

VARIANTS = [
    "curve missing",
    "outliers errors",
    "limits missing groups",
    "mixture",
    "shared covariates missing groups",
    "mixture limits outliers shared covariates",
]


@cache
def fitted(variant):
    made = population(variant, 1500 if "curve" in variant else 3000)
    return made, jb.engagement.fit(made.users, **made.options, draws=500)


@pytest.mark.parametrize("variant", VARIANTS)
def test_parameters_are_recovered_and_the_check_passes(variant):
    made, fit = fitted(variant)
    assert (fit.columns, fit.transforms) == (NAMES, {})
    for name, truth in made.truth.items():
        assert_recovers(fit.posterior[name], truth)
    assert fit.check().ok, fit.check()


@pytest.mark.parametrize("variant", VARIANTS)
def test_intervals_cover_new_users_and_their_cells(variant):
    fit, new = fitted(variant)[1], population(variant, 3000, seed=1)
    scores, theta = fit.score(new.users, level=0.8), pd.Series(new.theta)
    assert_share(theta.between(scores["low"], scores["high"]), 0.8, slack=0.01)
    assert (theta + 0.4).between(scores["low"], scores["high"]).mean() < 0.65
    below = np.searchsorted(np.sort(theta), scores["score"]) / len(theta)
    np.testing.assert_allclose(scores["percentile"], 100 * below, atol=5)
    tame = new.users[~new.wild].dropna(subset="a")
    predicted = fit.predict(tame.drop(columns=["a", "a_err"], errors="ignore"), "A", level=0.8)
    assert_share(tame["a"].between(predicted["low"], predicted["high"]), 0.8, slack=0.01)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_saved_fit_is_whole(variant, tmp_path):
    made, fit = fitted(variant)
    fit.save(tmp_path / "saved.fit")
    loaded, users = jb.load(tmp_path / "saved.fit"), made.users[:50]
    assert (repr(loaded), repr(loaded.check())) == (repr(fit), repr(fit.check()))
    pd.testing.assert_frame_equal(loaded.score(users), fit.score(users))
    added = loaded.explain(users)
    np.testing.assert_allclose(
        added[["baseline", *NAMES]].sum(axis=1), fit.score(users)["score"], atol=1e-12
    )
    assert (added[NAMES].to_numpy()[users[NAMES].isna()] == 0).all()


def test_the_curve_lies_in_its_band_and_predicts_better_than_a_line():
    made, fit = fitted("curve missing")
    theta = np.array([-1.5, 0, 0.75, 1.5])
    curve = fit.curve(theta)
    gaps = np.abs(curve["value"] - bent(theta).T.ravel())
    assert (gaps < curve["high"] - curve["low"]).all()
    assert (curve["high"] - curve["low"]).max() < 0.6
    line = jb.engagement.fit(made.users, transform="none")
    assert "bend in b" in line.check().verdict
    held_out = population("curve missing", 3000, seed=1).users
    table = jb.engagement.compare_models({"line": line, "curve": fit}, held_out)
    assert table.index.tolist() == ["curve", "line"]
    assert table.loc["line", "difference"] < -5 * table.loc["line", "se"]
    ranked = jb.engagement.fit(made.users, transform="rank")
    with pytest.raises(jb.InputError, match="cannot be compared"):
        jb.engagement.compare_models({"rank": ranked, "curve": fit}, held_out)


def test_wild_rows_are_picked_out_and_leave_the_line_alone():
    made, fit = fitted("outliers errors")
    flagged = fit.score(made.users)["outlier"] > 0.5
    assert (flagged != made.wild).sum() <= 5
    unguarded = jb.engagement.fit(made.users, errors=made.options["errors"]).posterior["slope"]
    assert np.abs(unguarded.mean(axis=(0, 1)) - SLOPE).max() > 0.15


def test_hogg_has_its_published_outliers(reference):
    points = pd.read_csv(reference / "engagement/hogg.csv")
    errors = {"errors": {"x": "x_err", "y": "y_err"}, "error_corr": {("x", "y"): "corxy"}}
    fit = jb.engagement.fit(points, **errors, outliers=True)
    assert (points.index[fit.score(points)["outlier"] > 0.5] + 1).tolist() == [2, 3, 4]
    assert_recovers(fit.posterior["slope"][..., 1], 2.231, sds=1)


def test_upper_limits_meet_their_reference(reference):
    points = pd.read_csv(reference / "engagement/upper_limits.csv")
    options = {"errors": {"x": "x_err", "y": "y_err"}, "upper_limits": {"y": "not detected"}}
    posterior = jb.engagement.fit(points, **options).posterior
    for name, value in {"slope": 2.34446, "intercept": -0.44857, "noise_sd": 0.52531}.items():
        assert_recovers(posterior[name][..., 1], value, sds=0.7)
    points.loc[points["detected"] == 0, "y_err"] = np.nan
    assert_recovers(jb.engagement.fit(points, **options).posterior["slope"][..., 1], 2.34, sds=2)


@pytest.mark.parametrize("between", [0.0, 0.5])
def test_many_groups_are_pooled(between):
    means = np.random.default_rng(0).normal(0, between, 60)
    users = jb.engagement.simulate(users=900, mu=dict(enumerate(means)))
    fit = jb.engagement.fit(users, group="group")
    mu, own = fit.posterior["mu"], users.groupby("group")["spend"].mean()
    assert np.mean((mu.mean((0, 1)) - means) ** 2) < (0.9 if between else 0.2) * np.mean(
        (own - means) ** 2
    )
    low, high = np.quantile(mu, [0.05, 0.95], axis=(0, 1))
    assert np.mean((low < means) & (means < high)) > 0.75
    assert fit.check().ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curve": "piecewise", "upper_limits": {"a": 0}}, "cannot be combined with upper_limits"),
        ({"curve": "piecewise", "noise": ["a", "b", "c"]}, "no noise \\('d'\\)"),
        ({"upper_limits": {"a": 0, "b": 0}}, r"row \d+ has two limits"),
        ({"upper_limits": {"a": "tenure"}}, "column 'tenure', row 1: .* is no flag"),
        ({"upper_limits": {"a": "detected"}}, "Write 'not detected'"),
        ({"upper_limits": {"a": 0}, "transform": "rank"}, "errors or limits"),
        ({"upper_limits": ["a"]}, "not understood"),
        ({"knots": 3}, "Add curve="),
        ({"components": 0}, "from 1 to 8"),
        ({"shared_noise": [("a", "b"), ("c", "d")]}, "takes three"),
        ({"shared_noise": [("a", "b"), ("b", "c")]}, "none in two"),
        ({"shared_noise": ["a", "tenure"]}, "'tenure', but the columns fitted"),
        ({"covariates": ["plan"], "group": "tier"}, "effect of 'plan=paid' cannot be told"),
        ({"covariates": ["age"]}, "column 'age', row 4: the covariate is blank"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(options, message):
    users = population("covariates", 200).users
    users = users.assign(detected=1, tier=users["plan"], age=users["tenure"].mask(users.index == 3))
    with pytest.raises(jb.InputError, match=message):
        jb.engagement.fit(users, columns=NAMES, **options)


def test_a_prediction_from_nothing_has_the_skew_of_the_population():
    made, fit = fitted("mixture")
    predicted = fit.predict(dict.fromkeys(NAMES), "d").loc[0, ["low", "high"]]
    np.testing.assert_allclose(predicted, made.users["d"].quantile([0.025, 0.975]), atol=0.2)
