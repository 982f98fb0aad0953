"""A logistic model with an intercept for each group, and its posterior by brute force."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from scipy.special import expit, log_expit, logsumexp, softmax

import jaxbayes as jb

A_SD, TAU_SD = 2.0, 3.0


def bernoulli(logit, y):
    return y * logit - jnp.logaddexp(0, logit)


def normal_prior(params, u):
    return norm.logpdf(u, 0, params["tau"])


def outcomes(sizes, tau, a=-0.5, seed=0):
    """Rows in no order, and the groups' true effects."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    u = tau * rng.standard_normal(len(sizes))
    return {"group": group, "y": 1.0 * (rng.random(len(group)) < expit(a + u[group]))}, u


def intercepts(rows, prior=normal_prior, by="group", **others):
    return jb.Model(
        {"a": 0.0, "tau": 1.0},
        log_likelihood=lambda p, row: bernoulli(p["a"] + p["u"], row["y"]),
        log_prior=lambda p: norm.logpdf(p["a"], 0, A_SD) + norm.logpdf(p["tau"], 0, TAU_SD),
        rows=rows,
        bounds={"tau": (0, None)},
        effects={"u": jb.Effect(by=by, log_prior=prior)},
        simulate=lambda key, p, row: {
            "y": jax.random.bernoulli(key, jax.nn.sigmoid(p["a"] + p["u"])),
            "u": p["u"],
        },
        **others,
    )


class Grid:
    """Sums over grids of a, tau and the effect, which cover the posterior `near`."""

    def __init__(self, rows, near):
        counts = np.bincount(rows["group"]), np.bincount(rows["group"], rows["y"])
        kinds, self.kind, times = np.unique(
            np.transpose(counts), axis=0, return_inverse=True, return_counts=True
        )
        (self.sizes, self.hits), self.rows = kinds.T, rows
        a, tau = (self._covering(near[name], low) for name, low in (("a", -np.inf), ("tau", 0)))
        self.a, self.tau = (axis.ravel() for axis in np.meshgrid(a, tau))
        self.z = np.linspace(-7, 7, 701)
        self.u = self.tau[:, None] * self.z
        self.logs = log_expit(self.a[:, None] + self.u), log_expit(-self.a[:, None] - self.u)
        self.integrals = np.array([self._log_integral(*kind) for kind in kinds])
        prior = -((self.a / A_SD) ** 2 + (self.tau / TAU_SD) ** 2) / 2
        self.chances = softmax(prior + times @ self.integrals)

    def moments(self, name):
        values = getattr(self, name)
        mean = self.chances @ values
        return mean, np.sqrt(self.chances @ (values - mean) ** 2)

    def effects(self):
        """As (group, mean, sd, low and high)."""
        order, found = np.argsort(self.u.ravel()), []
        u = self.u.ravel()[order]
        for kind in zip(self.sizes, self.hits, strict=True):
            chances = (self.chances[:, None] * softmax(self._terms(*kind), axis=1)).ravel()[order]
            ends = np.interp([0.025, 0.975], chances.cumsum(), u)
            found.append([chances @ u, np.sqrt(chances @ (u - chances @ u) ** 2), *ends])
        return np.array(found)[self.kind]

    def left_out(self):
        """Each row's log density given all the others."""
        table = np.zeros((len(self.sizes), 2))
        for kind, y in np.ndindex(table.shape):
            without = self._log_integral(self.sizes[kind] - 1, self.hits[kind] - y)
            table[kind, y] = -logsumexp(without - self.integrals[kind], b=self.chances)
        return table[self.kind[self.rows["group"]], self.rows["y"].astype(int)]

    def _terms(self, size, hits):
        return hits * self.logs[0] + (size - hits) * self.logs[1] - self.z**2 / 2

    def _log_integral(self, size, hits):
        return logsumexp(self._terms(size, hits), axis=1)

    @staticmethod
    def _covering(draws, least):
        edges = np.linspace(max(least, draws.min() - draws.std()), draws.max() + draws.std(), 25)
        return (edges[1:] + edges[:-1]) / 2
