"""The model written the slow, obvious way: a dense normal or a grid for each row."""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm, t


def dense_row(values, intercept, slope, noise, mu, sigma):
    """Log density, and theta's mean and variance. NaN marks a missing cell."""
    seen = ~np.isnan(values)
    if not seen.any():
        return 0.0, mu, sigma**2
    slope, residual = slope[seen], (values - intercept - mu * slope)[seen]
    covariance = noise[np.ix_(seen, seen)] + sigma**2 * np.outer(slope, slope)
    gain = sigma**2 * np.linalg.solve(covariance, slope)
    log_density = multivariate_normal.logpdf(residual, cov=covariance)
    return log_density, mu + gain @ residual, sigma**2 * (1 - gain @ slope)


def dense_score(fit, values, known=0.0, group=None):
    """A user's mean and sd in population units, over every tenth draw of the fit."""
    draws = {name: v.reshape(-1, np.size(v[0, 0]))[::10] for name, v in fit.posterior.items()}
    shares, found = fit.counts / fit.counts.sum(), []
    for slope, intercept, noise_sd, mu, sigma, _ in zip(*draws.values(), strict=True):
        centre = shares @ mu
        spread = np.sqrt(shares @ (sigma**2 + (mu - centre) ** 2))
        prior = (centre, spread) if group is None else (mu[group], sigma[group])
        _, mean, variance = dense_row(
            values, intercept, slope, known + np.diag(noise_sd**2), *prior
        )
        found.append(((mean - centre) / spread, variance / spread**2))
    means, variances = np.array(found).T
    return means.mean(), np.sqrt(variances.mean() + means.var()), means.std() / np.sqrt(len(means))


def by_quadrature(line, row, linked=()):
    """Log density, and theta's mean and variance, by adding up over a fine grid of theta."""
    values, seen, side = row["values"], row["seen"], row.get("limit", np.zeros(len(row["seen"])))
    noise = np.zeros((len(values),) * 2)
    if linked:
        noise[np.ix_(linked, linked)] = line.shared
    np.fill_diagonal(noise, row["variance"] + line.scatter_variance)
    shift = line.shift + (0 if line.effect is None else line.effect @ row["covariates"])
    mixture = line.mixture or np.array([[0.0], [0.0], [1.0]])

    def log_joint(theta):
        points = line.centre + line.loading * theta[:, None]
        if line.curve:
            points = make_interp_spline(line.curve.knots, line.curve.heights.T, k=1)(theta)
        gaps, inner = (values - points)[:, seen], noise[np.ix_(seen, seen)]
        total = multivariate_normal.logpdf(gaps, cov=inner) if seen.any() else 0.0
        for column in np.flatnonzero(side):
            weights = np.linalg.solve(inner, noise[seen, column])
            sd = np.sqrt(noise[column, column] - weights @ noise[seen, column])
            gap = values[column] - points[:, column] - gaps @ weights
            total = total + norm.logcdf(side[column] * gap / sd)
        means, sds = shift + line.spread * mixture[1], line.spread * mixture[2]
        return total + logsumexp(mixture[0] + norm.logpdf(theta[:, None], means, sds), axis=1)

    coarse = np.linspace(-150, 150, 30_001)
    mass = coarse[(found := log_joint(coarse)) > found.max() - 40]
    theta, step = np.linspace(mass[0] - 0.02, mass[-1] + 0.02, 40_001, retstep=True)
    terms = log_joint(theta) + np.log(step)
    total, weights = logsumexp(terms), softmax(terms)
    mean, square = weights @ theta, weights @ theta**2
    if line.background:
        share, centre, width = line.background
        wild = t(2, centre, np.sqrt(width**2 + row["variance"]))
        cells = [wild.logpdf(values), wild.logcdf(values), wild.logsf(values)]
        outlier = np.log(share) + np.select([seen, side > 0, side < 0], cells).sum()
        total = np.logaddexp(total + np.log1p(-share), outlier)
        chance = np.exp(outlier - total)
        mean += chance * (shift - mean)
        square += chance * (shift**2 + line.spread**2 - square)
    return total, mean, square - mean**2
