"""Published data sets: the likelihood's optimum meets each value, and the posterior holds it."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import mannwhitneyu

import jaxbayes as jb
from jaxbayes.engagement.spec import read_spec
from jaxbayes.readers.sources import open_source
from tests.engagement.preparing import log_likelihood, prepared
from tests.monte_carlo import assert_recovers

XY = {"columns": ["x", "y"], "errors": {"x": "x_err", "y": "y_err"}}
CASES = {
    "clusters": (
        lambda frame: frame,
        XY,
        {"slope": [1, 0.694828], "intercept": [0, -0.174207], "noise_sd": [0, 0.272529]}
        | {"mu": -0.251832, "sigma": 0.456817, "log_likelihood": -380.0442},
    ),
    "creatinine": (
        lambda frame: frame.dropna(),
        {"noise": "equal"},
        {"slope": [1, 1.054539], "intercept": [0, -0.05891341]},
    ),
    "pearson_york": (
        lambda frame: frame.assign(x_err=frame["w_x"] ** -0.5, y_err=frame["w_y"] ** -0.5),
        XY | {"noise": "none"},
        {"slope": [1, -0.483685], "intercept": [0, 5.478598]},
    ),
    "hogg": (
        lambda frame: frame[4:],
        XY | {"noise": "none", "error_corr": {("x", "y"): "corxy"}},
        {"slope": [1, 2.2310], "intercept": [0, 30.5]},
    ),
    "holzinger_swineford:3": (
        lambda frame: frame[["x1", "x2", "x3"]],
        {},
        {"slope": [1, 0.77783, 1.10725], "sigma": 0.52373**0.5},
    ),
    "holzinger_swineford:9": (
        lambda frame: frame.filter(regex=r"^x\d"),
        {},
        {"log_likelihood": -3851.22425},
    ),
}


def optimum(frame, options):
    ready, noise = prepared(frame, **options), read_spec(open_source(frame).head, **options).noise
    design, size = ready.design, len(ready.design.columns)
    scatter_map = noise.scatter_map(design.columns, design.unit)

    def unpack(point):
        return point[:size], point[size : 2 * size], (scatter_map @ point[2 * size :]) ** 2

    start = np.repeat([0.0, 0.7, 0.5], [size, size, scatter_map.shape[1]])
    best = minimize(lambda point: -log_likelihood(ready.sample, 1, *unpack(point)), start, tol=1e-9)
    centre, loading, variance = unpack(best.x)
    centre, loading = design.origin + design.unit * centre, design.unit * loading
    return {
        "slope": loading / loading[0],
        "intercept": centre - centre[0] * loading / loading[0],
        "noise_sd": design.unit * np.sqrt(variance),
        "mu": centre[0],
        "sigma": abs(loading[0]),
        "log_likelihood": -best.fun,
    }


@pytest.mark.parametrize("case", CASES)
def test_published_values(case, reference):
    select, options, expected = CASES[case]
    frame = select(pd.read_csv(reference / f"engagement/{case.split(':')[0]}.csv"))
    found = optimum(frame, options)
    for name, value in expected.items():
        tolerance = 0.05 if (case, name) == ("hogg", "intercept") else 1e-4  # as they were rounded
        np.testing.assert_allclose(found[name], value, atol=tolerance, err_msg=name)


@pytest.mark.thorough
@pytest.mark.parametrize("case", CASES)
def test_the_posterior_holds_the_optimum(case, reference):
    select, options, _ = CASES[case]
    frame = select(pd.read_csv(reference / f"engagement/{case.split(':')[0]}.csv"))
    found, posterior = optimum(frame, options), jb.engagement.fit(frame, **options).posterior
    for name in ("slope", "intercept", "noise_sd", "mu", "sigma"):
        assert_recovers(posterior[name], found[name], sds=0.7)


def test_retail_scores_rank_later_activity(reference):
    path = reference / "engagement/retail_users.csv"
    columns = ["orders", "items", "spend", "products", "active_months", "days_since_last"]
    fit = jb.engagement.fit(path, id="customer_id", columns=columns)
    score, active = fit.score(path)["score"], pd.read_csv(path)["later_active"] == 1
    wins = mannwhitneyu(score[active], score[~active]).statistic
    assert wins / active.sum() / (~active).sum() > 0.72
    assert fit.summary().loc["slope[days_since_last]", "high"] < 0
