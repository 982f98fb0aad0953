"""Users whose columns are yes/no answers, counts or normal, from a known engagement."""

import numpy as np
import pandas as pd
from scipy.special import expit

# Each column is (kind, centre, loading, dispersion or noise sd).
TABLES = {
    "binary": [("binary", c, v, 0) for c, v in [(-1, 2.5), (0, 1.5), (-2, 1.2), (0.5, 2)]],
    "rare": [("binary", c, v, 0) for c, v in [(-4, 2.5), (-3, 1.5), (-3, 1.2), (-5, 3)]],
    "poisson": [("count", c, v, 0) for c, v in [(1, 0.6), (0.5, 0.8), (0, 0.5), (1.5, 0.4)]],
    "zeros": [("count", -2, 1.3, 0.5), ("count", -1.5, 1, 1), ("count", -2.5, 1.5, 0.3)],
    "mixed": [
        ("normal", 5, 1, 0.8),
        ("binary", -1.8, 1.3, 0),
        ("count", 0.5, 0.8, 0.4),
        ("normal", 0, 0.5, 0.7),
        ("binary", 0.3, 1, 0),
    ],
}


def discrete_users(table, users, seed=0, difference=0.0):
    """Also their engagement, which has mean 0 and sd 1 over both groups."""
    rng, group = np.random.default_rng(seed), np.arange(users) % 2
    theta = difference * (group - 0.5) + np.sqrt(1 - difference**2 / 4) * rng.normal(size=users)
    columns = {}
    for name, (kind, centre, loading, noise) in zip("abcde", TABLES[table], strict=False):
        height = centre + loading * theta
        if kind == "binary":
            columns[name] = (rng.random(users) < expit(height)) * 1
        elif kind == "count":
            luck = rng.gamma(1 / noise, noise, users) if noise else 1
            columns[name] = rng.poisson(np.exp(height) * luck)
        else:
            columns[name] = rng.normal(height, noise)
    return pd.DataFrame(columns).assign(group=np.array(["control", "treatment"])[group]), theta
