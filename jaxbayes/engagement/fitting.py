"""`fit`: read, prepare, sample, label."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbayes.checks import listed
from jaxbayes.engagement.anchoring import choose_anchor
from jaxbayes.engagement.design import Design
from jaxbayes.engagement.noise import read_noise
from jaxbayes.engagement.preparation import prepare
from jaxbayes.engagement.result import Fit
from jaxbayes.engine import cluster
from jaxbayes.engine.memory import memory_limit
from jaxbayes.engine.posterior import Posterior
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
    """Fit the line that users' engagement places them on.

    Args:
        data: a CSV or Parquet path or glob, a pandas, polars or Arrow table, a dict of columns,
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
        priors: replacements for the defaults: `{"slope": "normal(0, 2)"}`.

    The other arguments are those of `jaxbayes.sample_rows`.
    """
    from jaxbayes.engagement.model import sample_posterior  # scoring a saved fit needs no JAX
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
    prepared = prepare(source, columns, roles, anchor, stated, transform)
    design = prepared.design
    if anchor is not None and table.find(anchor) not in design.columns:
        raise InputError(f"anchor is {anchor!r}. Choose one of {listed(design.columns)}.")
    scattered = stated.scattered(design.columns)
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
    chosen = int((posterior["slope"] == 1).all(axis=(0, 1)).argmax())
    notes = [f"Noise: {stated.describe(design.columns)}."]
    if empty := prepared.rows - prepared.counts.sum():
        notes.append(f"Rows left out because every signal is missing: {empty:,}.")
    notes += _notes_on_loadings(design, posterior, chosen, explain_anchor=anchor is None)
    if scattered.all() and stated.kind != "equal" and len(scattered) > 2:
        notes += _notes_on_identification(posterior) + _notes_on_collapse(design, posterior)
    return Fit(
        design=design,
        posterior=posterior,
        anchor=design.columns[chosen],
        counts=prepared.counts,
        means=prepared.means,
        set_aside=prepared.set_aside,
        remarks=tuple(notes),
    )


def _notes_on_loadings(
    design: Design, posterior: Posterior, anchor: int, *, explain_anchor: bool
) -> list[str]:
    loading = posterior["loading"].reshape(-1, len(design.columns)) / design.unit
    notes = []
    if explain_anchor and anchor:
        notes.append(f"{design.columns[0]} is not the anchor: it {choose_anchor(loading)[1]}.")
    if falling := np.array(design.columns)[(loading < 0).mean(axis=0) > 0.975].tolist():
        notes.append(f"Lower in engaged users: {', '.join(falling)}.")
    return notes


def _notes_on_identification(posterior: Posterior) -> list[str]:
    rising = (posterior["loading"] > 0).mean(axis=(0, 1))
    if np.count_nonzero(np.abs(rising - 0.5) > 0.495) >= 3:
        return []
    return [
        "Fewer than three columns clearly follow one another, so the slopes and noise levels "
        "rest partly on the priors. Add a related column, or more rows."
    ]


def _notes_on_collapse(design: Design, posterior: Posterior) -> list[str]:
    noise = posterior["noise_sd"].mean(axis=(0, 1)) / design.unit
    collapsed = np.array(design.columns)[noise < 0.15 * np.quantile(noise, 0.75)].tolist()
    if design.known.errors or not collapsed:
        return []
    return [
        f"Almost no noise was found in {', '.join(collapsed)}, so the score is little else. If "
        "these count the same events as other columns, users' intervals are far too narrow: "
        "leave one out."
    ]
