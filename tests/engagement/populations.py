"""Users from each variant, with what is true of them. Engagement has mean 0 and sd 1."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

NAMES, SLOPE, NOISE_SD = ["a", "b", "c", "d"], np.array([1.0, 0.8, 0.5, 1.5]), 0.5
WEIGHT, MEAN, SD = [0.8, 0.2], np.array([-0.4, 1.6]), np.sqrt([0.3, 0.6])


def bent(theta):
    """(user, column): b saturates, and d takes off."""
    bends = [0 * theta, -0.7 * np.maximum(theta, 0), 0 * theta, np.maximum(theta - 0.75, 0)]
    return 1 + np.outer(theta, SLOPE) + np.transpose(bends)


def population(variant, count, seed=0):
    rng = np.random.default_rng(seed)
    theta, noise = rng.standard_normal(count), NOISE_SD * rng.standard_normal((count, 4))
    extra, options, truth = {}, {}, {"slope": SLOPE, "noise_sd": NOISE_SD}
    if "mixture" in variant:
        heavy = (rng.random(count) < WEIGHT[1]) * 1
        theta, options["components"] = MEAN[heavy] + SD[heavy] * theta, 2
        truth |= {"component_weight": WEIGHT, "component_mean": MEAN, "component_sd": SD}
    if "covariates" in variant:
        tenure, paid = rng.normal(24, 10, count), rng.random(count) < 0.5
        theta = 0.03 * (tenure - 24) + 0.8 * (paid - 0.5) + np.sqrt(0.75) * theta
        extra = {"tenure": tenure, "plan": np.where(paid, "paid", "free")}
        options["covariates"], truth["effect"] = ["tenure", "plan"], [0.03, 0.8]
    if "shared" in variant:
        noise[:, 2] = 0.6 * noise[:, 1] + 0.8 * noise[:, 2]
        options["shared_noise"], truth["noise_corr"] = [("b", "c")], 0.6
    values = 1 + np.outer(theta, SLOPE) + noise
    if "curve" in variant:
        values, options["curve"] = bent(theta) + noise, "piecewise"
        del truth["slope"]
    wild = rng.random(count) < (0.05 if "outliers" in variant else 0)
    if "outliers" in variant:
        values[wild], options["outliers"] = rng.normal(8, 10, (wild.sum(), 4)), True
        truth["outlier_share"] = 0.05
    if "limits" in variant:
        extra["faint"] = values[:, 3] < 0.5
        values[:, 3] = values[:, 3].clip(0.5, 3)
        options |= {"upper_limits": {"d": "faint"}, "lower_limits": {"d": 3}}
    if "missing" in variant:
        values[rng.random(values.shape) < 0.1] = np.nan
    users = pd.DataFrame(values, columns=NAMES).assign(**extra)
    if "errors" in variant:
        users["a_err"], options["errors"] = rng.uniform(0, 0.5, count), {"a": "a_err"}
        users["a"] += users["a_err"] * rng.standard_normal(count)
    if "groups" in variant:
        users["arm"], options["group"] = rng.choice(["x", "y"], count), "arm"
    return SimpleNamespace(users=users, options=options, truth=truth, theta=theta, wild=wild)
