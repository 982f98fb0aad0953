"""Claim: the posteriors are calibrated, for every variant and sampler (Talts and others, 2018).

A truth that is drawn from the prior ranks uniformly among draws from the right posterior.
"""

import multiprocessing
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice, product, tee
from typing import Any
from unittest import mock

import numpy as np
from scipy import special, stats

import jaxbayes as jb
from benchmarks.harness import show
from benchmarks.prior_draws import CASES, MIXED, WRONG, Replication, draw, with_shape
from jaxbayes.engagement.design import read_users
from jaxbayes.engagement.result import Fit
from jaxbayes.engagement.spec import read_spec
from jaxbayes.engine.samplers import SAMPLERS, Corrected, Hmc
from jaxbayes.readers.sources import open_source
from jaxbayes.threads import core_count

REPLICATIONS, RANKS, LEAST_P = 500, 100, 0.001
# "defaults" is the batched sampler with the default priors, which have no ranks to test.
USERS = {"nuts": 120, "hmc": 400, "corrected": 2500, "batched": 200, "defaults": 200}
_RUN = {"chains": 2, "draws": 300, "progress": False}
_SCORED_USERS, _COVERAGE_REPLICATIONS = 60, 100
_MIXED_REPLICATIONS = 200
_MOST_TRIES = 8  # for each table on which the sampler runs


def run(_repeats: int) -> list[dict[str, Any]]:
    jobs = [(c, s, REPLICATIONS) for c, s in product([WRONG, *CASES], USERS) if s != "defaults"]
    jobs.remove(("components", "batched", REPLICATIONS))  # most would only be passed on to NUTS
    jobs += [(case, "defaults", _COVERAGE_REPLICATIONS) for case in CASES]
    jobs += [(MIXED, "nuts", _MIXED_REPLICATIONS)]
    with ProcessPoolExecutor(core_count(), multiprocessing.get_context("spawn")) as pool:
        rows = list(pool.map(calibrate, *zip(*jobs, strict=True)))
    show("Calibration", [{n: v for n, v in row.items() if n != "ranks"} for row in rows])
    judged = [row for row in rows if row["ranks"]]
    if off := [row for row in judged if (row["p"] < LEAST_P) != (row["case"] == WRONG)]:
        print("NOT AS IT SHOULD BE:", *(f"{row['case']} by {row['sampler']};" for row in off))
    return rows


def calibrate(case: str, sampler: str, replications: int) -> dict[str, Any]:
    """Each coverage is that of 95% intervals, and p is for the least uniform of the ranks."""
    rng = np.random.default_rng([*f"{case} {sampler}".encode()])
    errors = sampler == "corrected" and case not in ("curve", "outliers", "limits", "components")
    tables = (draw(case, USERS[sampler], rng, errors) for _ in count())
    with warnings.catch_warnings(action="ignore"):  # runs this short are never called converged
        if sampler in ("nuts", "hmc", "corrected"):
            fits = islice(_one_by_one(tables, sampler), replications)
        else:
            fits = _batched(islice(tables, replications), fixed=sampler == "batched")
        found = [_judge(fit, table, rng) for fit, table in fits]
    row = {"case": case, "sampler": sampler, "replications": len(found), "p": None, "ranks": None}
    if found and sampler != "defaults":
        ranks = np.array([each["ranks"] for each in found]).T
        row["ranks"] = [np.bincount(own, minlength=RANKS).tolist() for own in ranks]
        row["p"] = min(1.0, len(ranks) * uniformity(ranks).min())
    for kind in ("parameters", "groups", "users"):
        shares = [each[kind] for each in found if kind in each]
        row[kind] = np.mean(shares) if shares else None
        row[f"{kind} se"] = stats.sem(shares) if shares else None
    print(f"{case}, {sampler}: {len(found)} replications, p = {row['p']}", file=sys.stderr)
    return row


def uniformity(ranks: np.ndarray) -> np.ndarray:
    """Neyman's smooth test on (scalar, replication): it sees bias, a wrong width, skew or tails."""
    terms = special.eval_legendre(np.arange(1, 5)[:, None], np.linspace(-1, 1, RANKS))
    terms = np.linalg.qr(np.vstack([np.ones(RANKS), terms]).T)[0][:, 1:] * RANKS**0.5
    return stats.chi2.sf(ranks.shape[1] * (terms[ranks].mean(axis=1) ** 2).sum(axis=1), 4)


def _one_by_one(tables: Iterator[Replication], sampler: str) -> Iterator[tuple[Fit, Replication]]:
    """Through `fit` itself. A table that the sampler would pass on to another is left out."""
    passed_on = mock.Mock(**{"run.side_effect": InterruptedError})
    offered = {"exact": [Hmc() if sampler == "hmc" else Corrected(), passed_on]}
    asked, done = "nuts" if sampler == "nuts" else "exact", 0
    for seed, table in enumerate(tables):
        if seed >= _MOST_TRIES * (done + 5):
            return
        fit = None
        with mock.patch.dict(SAMPLERS, offered), suppress(InterruptedError):
            fit = jb.engagement.fit(table.users, **table.options, **_RUN, sampler=asked, seed=seed)
        if fit is not None:
            done += 1
            yield fit, table


def _batched(tables: Iterator[Replication], fixed: bool) -> Iterator[tuple[Fit, Replication]]:
    from jaxbayes.engagement.sampling import sample_each

    tables, again, (first, *_) = tee(tables, 3)
    options = first.options
    model, head = jb.engagement.fit(first.users, **options, **_RUN), open_source(first.users).head
    noise = read_spec(head, **options).noise

    def standardised(table: Replication) -> Any:
        users = read_users(open_source(table.users).head, model.design)
        origin, unit = np.nanmean(users.values, axis=1), np.nanstd(users.values, axis=1)
        if model.design.variant.outliers:
            low, origin, high = np.quantile(users.values, [0.16, 0.5, 0.84], axis=1)
            unit = (high - low) / 2
        design = replace(model.design, origin=origin, unit=unit)
        return replace(users, design=design), np.ones(len(users))

    priors = options["priors"] if fixed else None
    posteriors = sample_each(map(standardised, tables), noise, 0, False, priors, **_RUN)
    return zip((replace(model, posterior=found) for found in posteriors), again, strict=True)


def _judge(fit: Fit, table: Replication, rng: np.random.Generator) -> dict[str, Any]:
    draws, truth = with_shape(fit.posterior), dict(table.truth)
    found = {}
    if fit.groups:
        compared, true = fit.compare(), truth["difference"]
        found["groups"] = np.mean((compared["low"] < true) & (true < compared["high"]))
        mu = draws["mu"]
        draws["difference"] = (mu[..., 1:] - mu[..., :1]) / draws["loading"][..., :1]
    flat = np.vstack([draws[name].reshape(fit.posterior.stats["lp"].size, -1).T for name in truth])
    true = np.concatenate([np.ravel(value) for value in truth.values()])
    moving = np.ptp(flat, axis=1) > 1e-9
    flat, true = flat[moving], true[moving]
    spaced = np.linspace(0, flat.shape[1] - 1, RANKS - 1).astype(int)
    low, high = np.quantile(flat, [0.025, 0.975], axis=1)
    some = rng.choice(len(table.users), _SCORED_USERS, replace=False)
    scores = fit.score(table.users.iloc[some])
    return found | {
        "ranks": (flat[:, spaced] < true[:, None]).sum(axis=1),
        "parameters": np.mean((low < true) & (true < high)),
        "users": np.mean(
            (scores["low"] < table.scores[some]) & (table.scores[some] < scores["high"])
        ),
    }
