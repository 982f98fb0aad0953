"""`fit`: read, prepare, sample, label."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxbayes.checks import listed
from jaxbayes.engagement.inputs.noise import read_noise
from jaxbayes.engagement.inputs.variant import read_variant
from jaxbayes.engagement.notes import remarks
from jaxbayes.engagement.preparing.preparation import prepare
from jaxbayes.engagement.result import Fit
from jaxbayes.engagement.scoring.checking import check_users
from jaxbayes.engagement.scoring.scores import prior_means
from jaxbayes.engagement.scoring.totals import resampling_of
from jaxbayes.engine import cluster
from jaxbayes.engine.memory import memory_limit
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, check_outputs
from jaxbayes.readers.sources import open_source


def fit(
    data: Any,
    *,
    columns: Sequence[str | int] | None = None,
    id: str | None = None,
    group: str | None = None,
    outcome: str | None = None,
    anchor: str | int | None = None,
    errors: Mapping[Any, str | float] | None = None,
    error_corr: Mapping[tuple[Any, Any], str | float] | None = None,
    noise: Any = "auto",
    transform: str = "auto",
    curve: str = "line",
    knots: int | None = None,
    outliers: bool = False,
    upper_limits: Mapping[Any, str | float] | None = None,
    lower_limits: Mapping[Any, str | float] | None = None,
    components: int = 1,
    shared_noise: Sequence[Any] | None = None,
    covariates: Sequence[str] | None = None,
    priors: Mapping[str, Any] | None = None,
    sampler: str = "auto",
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    device: str = "auto",
    memory: float | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> Fit:
    """Fit the line or curve that users' engagement places them on.

    Args:
        data: a file or a glob of them, a pandas, polars or Arrow table, a dict of columns,
            or a 2-D array. One row is one user; cells may be missing.
        columns: the signals. By default, every column of numbers that has no other use.
        id: a column to hand back beside the scores.
        group: a column of labels. Each group gets its own mean and sd of engagement.
        outcome: a column that must not be used as a signal.
        anchor: the column whose units and direction engagement takes.
        errors: known sds, each a column or a number: `{"x": "x_err", "y": 0.2}`.
        error_corr: correlations between those errors: `{("x", "y"): "corxy"}`.
        noise: "auto", "diagonal", "equal", "none", a list of the columns that have scatter, or a
            known covariance matrix.
        transform: "auto", "none", "rank" or "log1p".
        curve: "line", or "piecewise" for columns that bend at some `knots`.
        outliers: whether some rows may have nothing to do with the line.
        upper_limits, lower_limits: where a value is only a limit: `{"y": "is_limit"}`,
            `{"y": "not detected"}`, or the limit itself, `{"y": 0.5}`.
        components: how many normals make up the population.
        shared_noise: blocks of columns whose noise is correlated: `[("orders", "items")]`.
        covariates: columns of numbers or labels that shift a user's expected engagement.
        priors: replacements for the defaults: `{"slope": "normal(0, 2)"}`.

    The other arguments are those of `jaxbayes.sample_rows`.
    """
    from jaxbayes.engagement.model.sampling import (
        sample_posterior,
    )  # scoring a saved fit needs no JAX
    from jaxbayes.engine.devices import place

    if isinstance(columns, str) or not isinstance(columns, Iterable | None):
        raise InputError(
            f"columns is {columns!r}. Give a list, like ['orders', 'spend', 'visits']."
        )
    columns = None if columns is None else list(columns)
    place(device, large=False)  # before a long read
    memory_limit(memory)
    check_outputs([data] if isinstance(data, str | os.PathLike) else [], checkpoint, table=None)
    share = cluster.rank(), cluster.size()
    source = open_source(data, columns or (), share=share)
    table = source.head
    stated = read_noise(table, noise, errors, error_corr)
    roles = {"id": id, "group": group, "outcome": outcome}
    variant = read_variant(
        table,
        curve=curve,
        knots=knots,
        outliers=outliers,
        upper_limits=upper_limits,
        lower_limits=lower_limits,
        components=components,
        shared_noise=shared_noise,
        covariates=covariates,
    )
    replaced = list(priors) if isinstance(priors, Mapping) else []
    prepared = prepare(source, columns, roles, anchor, stated, transform, variant, replaced)
    design = prepared.design
    if anchor is not None and table.find(anchor) not in design.columns:
        raise InputError(f"anchor is {anchor!r}. Choose one of {listed(design.columns)}.")
    posterior = sample_posterior(
        prepared,
        stated.scatter_map(design.columns, design.unit),
        None if anchor is None else design.columns.index(table.find(anchor)),
        priors,
        sampler=sampler,
        chains=chains,
        draws=draws,
        seed=seed,
        device=device,
        memory=memory,
        checkpoint=checkpoint,
        progress=progress,
    )
    index = int((posterior["slope"] == 1).all(axis=(0, 1)).argmax())
    empty = prepared.rows - int(prepared.counts.sum())
    result = Fit(
        design=design,
        posterior=posterior,
        anchor=design.columns[index],
        counts=prepared.counts,
        means=prepared.means,
        set_aside=prepared.set_aside,
        remarks=remarks(design, stated, posterior, index, chosen=anchor is None, empty=empty),
        sample=prepared.sample,
    )
    central = result.scorer.central
    if variant.covariates:
        expected = np.quantile(prior_means(prepared.sample, central), (np.arange(200) + 0.5) / 200)
        design = replace(design, covariates=replace(design.covariates, expected=expected))
    if stated.kind == "auto" and not stated.is_stated:
        design = replace(design, resampling=resampling_of(prepared.sample, central, prepared.pivot))
    return replace(
        result, design=design, checked=check_users(prepared.sample, central, prepared.pivot)
    )
