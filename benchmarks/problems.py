"""NumPyro models as their users would write them, each with its arguments.

The first group is from posteriordb, and reads its data from JAXBAYES_REFERENCE_DATA.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.experimental.ode import odeint
from numpyro import factor, plate, sample

Data = dict[str, Any]


def eight_schools(sigma, y):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with plate("schools", len(y)):
        theta = numpyro.deterministic("theta", mu + tau * sample("z", dist.Normal()))
        sample("y", dist.Normal(theta, sigma), obs=y)


def centred_schools(sigma, y):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with plate("schools", len(y)):
        sample("y", dist.Normal(sample("theta", dist.Normal(mu, tau)), sigma), obs=y)


def _flat(name, *shape, support=dist.constraints.real):
    return sample(name, dist.ImproperUniform(support, (), shape))


def kidiq(mom_iq, kid_score):
    beta, sigma = _flat("beta", 2), sample("sigma", dist.HalfCauchy(2.5))
    sample("kid_score", dist.Normal(beta[0] + beta[1] * mom_iq, sigma), obs=kid_score)


def blr(X, y):
    beta = sample("beta", dist.Normal(0, 10).expand([X.shape[1]]))
    sample("y", dist.Normal(X @ beta, sample("sigma", dist.HalfNormal(10))), obs=y)


def nes(partyid7, real_ideo, race_adj, age_discrete, educ1, gender, income):
    ages = [age_discrete == band for band in (2, 3, 4)]
    x = jnp.column_stack([real_ideo, race_adj, *ages, educ1, gender, income])
    beta, sigma = _flat("beta", 9), _flat("sigma", support=dist.constraints.positive)
    sample("partyid7", dist.Normal(beta[0] + x @ beta[1:], sigma), obs=partyid7)


def arma11(y):
    mu, phi = sample("mu", dist.Normal(0, 10)), sample("phi", dist.Normal(0, 2))
    theta, sigma = sample("theta", dist.Normal(0, 2)), sample("sigma", dist.HalfCauchy(2.5))

    def step(error, pair):
        error = pair[1] - mu - phi * pair[0] - theta * error
        return error, error

    errors = jax.lax.scan(step, 0.0, (jnp.append(mu, y[:-1]), y))[1]
    factor("errors", dist.Normal(0, sigma).log_prob(errors))


def gp_regr(x, y):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    kernel = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2)
    covariance = kernel + sample("sigma", dist.HalfNormal(1)) * jnp.eye(len(x))
    sample("y", dist.MultivariateNormal(jnp.zeros(len(x)), covariance), obs=y)


def hmm_drive_0(u, v, alpha):
    moves = jnp.log(jnp.array([sample(f"theta{k + 1}", dist.Dirichlet(alpha[k])) for k in (0, 1)]))
    seen = 0.0
    for name, values in (("phi", u), ("lambda", v)):
        rates = _flat(name, 2, support=dist.constraints.positive_ordered_vector)
        factor(f"{name} prior", dist.Normal(jnp.array([0, 3]), 1).log_prob(rates))
        seen += dist.Exponential(rates).log_prob(values[:, None])

    def forward(belief, now):
        return jax.nn.logsumexp(belief[:, None] + moves, axis=0) + now, None

    factor("path", jax.nn.logsumexp(jax.lax.scan(forward, seen[0], seen[1:])[0]))


def lotka_volterra(ts, y_init, y):
    centre, width = jnp.array([1, 0.05] * 2), jnp.array([0.5, 0.05] * 2)
    theta = sample("theta", dist.TruncatedNormal(centre, width, low=0))
    z_init = sample("z_init", dist.LogNormal(np.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))

    def change(z, _, theta):
        return z * jnp.array([theta[0] - theta[1] * z[1], theta[3] * z[0] - theta[2]])

    z = odeint(change, z_init, jnp.append(0.0, ts), theta, rtol=1e-5, atol=1e-3, mxstep=500)
    sample("y", dist.LogNormal(jnp.log(z), sigma), obs=jnp.vstack([y_init, y]))


def funnel():
    sample("x", dist.Normal(0, jnp.exp(sample("v", dist.Normal(0, 3)) / 2)).expand([9]))


def robust(x, y):
    beta, df = (
        sample("beta", dist.Normal(0, 5).expand([x.shape[1]])),
        sample("df", dist.Gamma(2, 0.1)),
    )
    sample("y", dist.StudentT(df, x @ beta, sample("sigma", dist.HalfNormal(2))), obs=y)


def mixture(y):
    means = sample(
        "means",
        dist.TransformedDistribution(
            dist.Normal(0, 3).expand([2]), dist.transforms.OrderedTransform()
        ),
    )
    parts = dist.Normal(means, sample("sds", dist.LogNormal().expand([2])))
    sample(
        "y",
        dist.MixtureSameFamily(dist.Categorical(sample("w", dist.Dirichlet(jnp.ones(2)))), parts),
        obs=y,
    )


def counts(x, group, y):
    mu, tau = sample("mu", dist.Normal(0, 2)), sample("tau", dist.HalfNormal(1))
    with plate("groups", 30):
        effect = sample("effect", dist.Normal(mu, tau))
    sample("y", dist.Poisson(jnp.exp(effect[group] + sample("slope", dist.Normal()) * x)), obs=y)


def _simulated() -> dict[Callable[..., None], Data]:
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(600, 5)), rng.integers(30, size=600)
    rates = np.exp(rng.normal(1, 0.5, 30)[group] + 0.3 * x[:, 0])
    return {
        funnel: {},
        robust: {"x": x, "y": x.sum(axis=1) + rng.standard_t(4, 600)},
        mixture: {"y": x[:, 0] + 4 * (group < 10)},
        counts: {"x": x[:, 0], "group": group, "y": rng.poisson(rates)},
    }


REFERENCE = (
    eight_schools,
    centred_schools,
    kidiq,
    blr,
    nes,
    arma11,
    gp_regr,
    hmm_drive_0,
    lotka_volterra,
)
SIMULATED = (funnel, robust, mixture, counts)


def case_of(model: Callable[..., None]) -> tuple[Data, dict[str, dict[str, float]]]:
    """The model's arguments, and the mean and sd of each scalar where those are published."""
    if model in SIMULATED:
        return _simulated()[model], {}
    name = model.__name__.replace("centred", "eight")
    case = json.loads(
        (Path(os.environ["JAXBAYES_REFERENCE_DATA"]) / f"engine/{name}.json").read_text()
    )
    wanted = model.__code__.co_varnames[: model.__code__.co_argcount]
    return {name: np.array(case["data"][name], float) for name in wanted}, case["reference"]


def scalar(draws: Data, name: str) -> np.ndarray:
    """By a name like "beta[1]", which counts from 1."""
    name, _, index = name.removesuffix("]").partition("[")
    return draws[name][..., int(index) - 1] if index else draws[name]
