"""The model written the slow, obvious way: one dense normal for each row."""

import numpy as np
from scipy.stats import multivariate_normal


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
