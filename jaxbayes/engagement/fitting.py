"""`fit`: read, prepare, sample, label."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxbayes.checks import listed
from jaxbayes.engagement.anchoring import choose_anchor, to_population
from jaxbayes.engagement.intervals import resampling_of
from jaxbayes.engagement.prepare import Prepared, prepare
from jaxbayes.engagement.residuals import check_users
from jaxbayes.engagement.result import Fit
from jaxbayes.engagement.scores import Scorer, prior_means
from jaxbayes.engagement.spec import Column, Data, Spec, Stated, read_spec
from jaxbayes.engine import cluster
from jaxbayes.engine.memory import memory_limit
from jaxbayes.engine.posterior import Posterior
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, check_outputs
from jaxbayes.readers.sources import open_source


def fit(
    data: Data,
    *,
    columns: Sequence[Column] | None = None,
    id: str | None = None,
    group: str | None = None,
    outcome: str | None = None,
    anchor: Column | None = None,
    errors: Mapping[Any, Stated] | None = None,
    error_corr: Mapping[tuple[Any, Any], Stated] | None = None,
    noise: str | Sequence[Column] | ArrayLike = "auto",
    transform: str = "auto",
    likelihoods: str | Mapping[Any, str] = "auto",
    curve: str = "line",
    knots: int | None = None,
    outliers: bool = False,
    upper_limits: Mapping[Any, Stated] | None = None,
    lower_limits: Mapping[Any, Stated] | None = None,
    components: int = 1,
    shared_noise: Sequence[Column | Sequence[Column]] | None = None,
    covariates: Sequence[str] | None = None,
    priors: Mapping[str, object] | None = None,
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
        id: a column that identifies the users, handed back beside the scores.
        group: a column of labels. Each group gets its own mean and sd of engagement.
        outcome: a column that must not be used as a signal.
        anchor: the column whose units and direction engagement takes.
        errors: known sds, each a column or a number: `{"x": "x_err", "y": 0.2}`.
        error_corr: correlations between those errors: `{("x", "y"): "corxy"}`.
        noise: "auto", "diagonal", "equal", "none", a list of the columns that have scatter, or a
            known covariance matrix.
        transform: "auto", "none", "rank" or "log1p".
        likelihoods: "auto" recognises yes/no columns, counts and amounts that are often zero, and
            "normal" does not. A dict overrules single columns with "binary", "count", "amount" or
            "normal": `{"orders": "count"}`.
        curve: "line", or "piecewise" for columns that bend at some `knots`.
        outliers: whether some rows may have nothing to do with the line.
        upper_limits, lower_limits: where a value is only a limit: `{"y": "is_limit"}`,
            `{"y": "not detected"}`, or the limit itself, `{"y": 0.5}`.
        components: how many normals make up the population.
        shared_noise: blocks of columns whose noise is correlated: `[("orders", "items")]`.
        covariates: columns of numbers or labels that shift a user's expected engagement.
        priors: replacements for the defaults: `{"slope": "normal(0, 2)"}`.
        sampler, chains, draws, seed, device, memory, checkpoint, progress: as in `sample_rows`.

    Returns:
        A `Fit`, to summarise, score users with, compare groups by and save.

    Example:
        >>> users = jb.engagement.simulate(mu={"control": 0, "treatment": 0.2})
        >>> jb.engagement.fit(users, group="group").compare()
    """
    # These load JAX, which scoring a saved fit does without.
    from jaxbayes.engagement.sampling import sample_posterior
    from jaxbayes.engine.devices import place

    if isinstance(columns, str) or not isinstance(columns, Iterable | None):
        raise InputError(
            f"columns is {columns!r}. Give a list, like ['orders', 'spend', 'visits']."
        )
    columns = None if columns is None else list(columns)
    place(device, large=False)  # before a long read
    memory_limit(memory)
    check_outputs([data] if isinstance(data, str | os.PathLike) else [], checkpoint, table=None)
    source = open_source(data, columns or (), share=(cluster.rank(), cluster.size()))
    spec = read_spec(
        source.head,
        columns=columns,
        id=id,
        group=group,
        outcome=outcome,
        anchor=anchor,
        errors=errors,
        error_corr=error_corr,
        noise=noise,
        transform=transform,
        likelihoods=likelihoods,
        curve=curve,
        knots=knots,
        outliers=outliers,
        upper_limits=upper_limits,
        lower_limits=lower_limits,
        components=components,
        shared_noise=shared_noise,
        covariates=covariates,
        priors=priors,
    )
    prepared = prepare(source, spec)
    design = prepared.design
    if spec.anchor not in (None, *design.columns):
        raise InputError(f"anchor is {anchor!r}. Choose one of {listed(design.columns)}.")
    levels = spec.noise.scatter_map(design.columns, design.unit)
    posterior = sample_posterior(
        prepared,
        levels[:, design.noisy] if design.likelihoods else levels,
        None if spec.anchor is None else design.columns.index(spec.anchor),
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
    return _labelled(prepared, spec, posterior)


def _labelled(prepared: Prepared, spec: Spec, posterior: Posterior) -> Fit:
    design = prepared.design
    sample = prepared.sample
    counts = prepared.counts
    pivot = prepared.pivot
    anchor, expected = int((posterior["slope"] == 1).all(axis=(0, 1)).argmax()), np.zeros(0)
    line = to_population(posterior, design, counts / counts.sum(), anchor)
    central = Scorer(design, line, counts, expected, None).central
    if design.variant.covariates:
        expected = np.quantile(prior_means(sample, central), (np.arange(200) + 0.5) / 200)
    resampling = resampling_of(sample, central, pivot) if spec.noise.is_default else None
    return Fit(
        design=design,
        posterior=posterior,
        anchor=design.columns[anchor],
        counts=counts,
        means=prepared.means,
        adjustment=prepared.adjustment,
        metrics=prepared.metrics,
        set_aside=prepared.set_aside,
        remarks=_remarks(prepared, spec, posterior, anchor),
        checked=check_users(sample, central, pivot, "count" if resampling else "model"),
        expected=expected,
        resampling=resampling,
        plan=None,
        sample=sample,
    )


def _remarks(prepared: Prepared, spec: Spec, posterior: Posterior, anchor: int) -> tuple[str, ...]:
    design, empty = prepared.design, prepared.rows - int(prepared.counts.sum())
    columns, noise = np.array(design.columns), spec.noise
    notes = [] if design.likelihoods else [f"Noise: {noise.describe(design.columns)}."]
    if prepared.passed_over:
        notes.append(
            f"Taken as normal, since {spec.normal_only} is worked out for normal columns only: "
            f"{', '.join(prepared.passed_over)}."
        )
    if design.floor:
        notes.append(
            f"Columns seem to count the same events, so at least {design.floor:.0%} of each one's "
            "variance is taken for noise, and none can take over the score."
        )
    if empty:
        notes.append(f"Rows left out because every signal is missing: {empty:,}.")
    loading = design.strengths(posterior["loading"].reshape(-1, len(columns)) / design.unit)
    if spec.anchor is None and anchor:
        notes.append(f"{columns[0]} is not the anchor: it {choose_anchor(loading)[1]}.")
    if falling := columns[(loading < 0).mean(axis=0) > 0.975].tolist():
        notes.append(f"Lower in engaged users: {', '.join(falling)}.")
    if not (noise.scattered(design.columns).all() and noise.kind != "equal" and len(columns) > 2):
        return tuple(notes)
    if np.count_nonzero(np.abs((loading > 0).mean(axis=0) - 0.5) > 0.495) < 3:
        notes.append(
            "Fewer than three columns clearly follow one another, so the slopes and noise levels "
            "rest partly on the priors. Add a related column, or more rows."
        )
    sds = posterior["noise_sd"].mean(axis=(0, 1)) / design.unit
    collapsed = columns[design.normal & (sds < 0.15 * np.quantile(sds, 0.75))].tolist()
    if collapsed and not design.known.errors:
        notes.append(
            f"Almost no noise was found in {', '.join(collapsed)}, so the score is little else. If "
            "these count the same events as other columns, users' intervals are far too narrow: "
            "leave one out."
        )
    return tuple(notes)
