"""Claim: no public call is a slow surprise, and none grows faster than its input."""

import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxbayes as jb
from benchmarks.harness import in_fresh_process, peak_mib, show, timed
from benchmarks.inputs import Inputs

SMALL, LARGE = 1000, (300_000, 3_000_000)
_DAILY = {"plays_per_day": 40}


def _poisson(params: Any, row: Any) -> Any:
    import jax.numpy as jnp

    return row["y"] * (rate := row["x"] @ params["beta"]) - jnp.exp(rate)


def _sample(inputs: Inputs) -> Callable[[], Any]:
    rows = {name: column[: inputs.size // 10] for name, column in inputs.counts.items()}
    return partial(jb.sample, lambda p, d: _poisson(p, d).sum(), {"beta": np.zeros(3)}, data=rows)


def _sample_many(inputs: Inputs) -> Callable[[], Any]:
    rows, starts = inputs.counts, range(0, max(1000, inputs.size // 30), 100)
    sets = [{name: column[at : at + 100] for name, column in rows.items()} for at in starts]
    return partial(jb.sample_many, lambda p, d: _poisson(p, d).sum(), {"beta": np.zeros(3)}, sets)


def _in_numpyro(inputs: Inputs, grouped: bool = False) -> Callable[[], Any]:
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro import sample

    def model(x: Any, y: Any, group: Any = None) -> None:
        linear = x @ sample("beta", dist.Normal(0, 2).expand([3]))
        if group is not None:
            sd = sample("sd", dist.HalfNormal(1))
            linear += sample("u", dist.Normal(0, sd).expand([inputs.size // 10]))[group]
        sample("y", dist.Poisson(jnp.exp(linear)), obs=y)

    rows = inputs.counts
    if grouped:
        rng, groups = inputs.rng, inputs.size // 10
        rows["group"] = rng.integers(groups, size=inputs.size)
        linear = rows["x"] @ [0.3, -0.2, 0.1] + rng.normal(0, 0.5, groups)[rows["group"]]
        rows["y"] = rng.poisson(np.exp(linear))
    return lambda: jb.sample(jb.from_numpyro(model, **rows))


def _walk(key: Any) -> Any:
    import jax

    return {"farthest": jax.random.normal(key, 50).cumsum().max()}


def _playlist(i: Inputs) -> dict[str, Any]:
    return {"songs": i.songs, "bad": i.songs // 4, "days": i.songs // 16} | _DAILY


def _asked(call: Callable[..., Any], *fields: str, **options: Any) -> Callable[[], Any]:
    """A result works some of its fields out when they are asked for."""
    return lambda: [(found := call(**options)), repr(found), *(getattr(found, n) for n in fields)]


CALLS: dict[str, Callable[[Inputs], Callable[[], Any]]] = {
    "sample, a tenth of the rows": _sample,
    "sample_rows": lambda i: partial(jb.sample_rows, _poisson, i.counts, {"beta": np.zeros(3)}),
    "sample_many, 10 to 1,000 sets": _sample_many,
    "from_numpyro and sample": _in_numpyro,
    "the same, with an effect for every 10 rows": partial(_in_numpyro, grouped=True),
    "Posterior.effects": lambda i: partial(_in_numpyro(i, grouped=True)().effects, "u"),
    "Posterior.predict, 40 draws": lambda i: partial(_in_numpyro(i)().predict, draws=10),
    "Posterior.loo": lambda i: _in_numpyro(i)().loo,
    "monte_carlo": lambda i: partial(jb.monte_carlo, _walk, runs=i.size),
    "engagement.simulate": lambda i: partial(jb.engagement.simulate, users=i.size),
    "engagement.fit": lambda i: partial(jb.engagement.fit, i.users, group="group"),
    "the same, with a yes/no and a count": lambda i: partial(jb.engagement.fit, i.mixed),
    "engagement.compare_columns": lambda i: partial(
        jb.engagement.compare_columns, i.users, group="group"
    ),
    "engagement.fit_events": lambda i: partial(
        jb.engagement.fit_events, i.events, user="user", time="at", sums=["amount"]
    ),
    "engagement.sweep, 200 fits": lambda i: partial(
        jb.engagement.sweep, users=i.size, difference=0.05
    ),
    "compare_models": lambda i: partial(
        jb.engagement.compare_models, {"a": i.fit, "b": i.fit}, i.users
    ),
    "Fit.summary": lambda i: partial(repr, i.fit),
    "Fit.score": lambda i: partial(i.fit.score, i.users),
    "Fit.write_scores": lambda i: partial(i.fit.write_scores, i.users, i.path("scores.csv")),
    "Fit.predict": lambda i: partial(i.fit.predict, i.users, "x1"),
    "Fit.explain": lambda i: partial(i.fit.explain, i.users),
    "Fit.log_predictive": lambda i: partial(i.fit.log_predictive, i.users),
    "Fit.check": lambda i: partial(i.fit.check, i.users),
    "Fit.compare": lambda i: i.fit.compare,
    "Fit.curve": lambda i: i.fit.curve,
    "Fit.plot": lambda i: i.fit.plot,
    "Fit.report": lambda i: partial(i.fit.report, i.path("page.html")),
    "Fit.save": lambda i: partial(i.fit.save, i.path("saved.fit")),
    "load": lambda i: partial(jb.load, i.saved),
    "Posterior.plot": lambda i: i.fit.posterior.plot,
    "Posterior.to_datatree": lambda i: i.fit.posterior.to_datatree,
    "EventFit.score": lambda i: partial(i.event_fit.score, i.events),
    "EventFit.changes": lambda i: partial(i.trend_fit.changes, i.events),
    "EventFit.activity": lambda i: partial(i.event_fit.activity, i.events),
    **{
        f"playlist.{name}": lambda i, name=name: _asked(
            getattr(jb.playlist, name), songs=i.songs, plays=i.songs, **_DAILY
        )
        for name in ("distinct_heard", "heard_once", "repeats")
    },
    **{
        f"playlist.{name}": lambda i, name=name: _asked(
            getattr(jb.playlist, name), songs=i.songs, log=i.log
        )
        for name in ("heard_so_far", "bad_left", "should_stop")
    },
    "playlist.bad_share": lambda i: _asked(jb.playlist.bad_share, played=i.songs, bad=i.songs // 4),
    "playlist.running_share": lambda i: _asked(jb.playlist.running_share, clean=i.songs),
    "playlist.clean_run_needed": lambda i: _asked(jb.playlist.clean_run_needed, share=9 / i.songs),
    "playlist.forecast": lambda i: _asked(
        jb.playlist.forecast, "bad_left", "heard", "days_to_clean", **_playlist(i)
    ),
    "playlist.simulate, 10,000 runs": lambda i: _asked(
        jb.playlist.simulate, "by_day", runs=10_000, **_playlist(i)
    ),
    "playlist.sweep, 10 times 1,000": lambda i: partial(
        jb.playlist.sweep, runs=1000, **_playlist(i) | {"plays_per_day": [*range(31, 41)]}
    ),
    "playlist.status": lambda i: _asked(jb.playlist.status, **i.exports),
}


def run(_repeats: int) -> list[dict[str, Any]]:
    """The environment variable CALLS picks those whose names hold one of its words."""
    words = os.environ.get("CALLS", "").split() or [""]
    names = [name for name in CALLS if any(word in name for word in words)]
    return show("Every call", [in_fresh_process(_time, name) for name in names])


def _time(name: str) -> dict[str, Any]:
    row: dict[str, Any] = {"call": name}
    columns = "cold s", "warm s", "large s", "ten times that, s"
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for seed, (column, size) in enumerate(zip(columns, (SMALL, SMALL, *LARGE), strict=True)):
            row[column] = timed(CALLS[name](Inputs(size, Path(folder), seed)))[0]
    return row | {"peak MiB": peak_mib()}
