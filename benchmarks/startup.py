"""Claims: from process start, a small fit is 2x a NumPyro script; and no command is slow."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.calls import LARGE, SMALL
from benchmarks.harness import in_fresh_process, show
from benchmarks.inputs import Inputs

_FIT = "-m jaxbayes engagement fit small.csv".split()  # noqa: SIM905
_OURS = "import jaxbayes as jb; print(jb.engagement.fit('small.csv').summary())"
_NUMPYRO = """
import numpyro
numpyro.set_host_device_count(4)
numpyro.enable_x64()
import jax, jax.numpy as jnp, numpy as np, numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value

x = np.loadtxt("small.csv", delimiter=",", skiprows=1)
x = (x - x.mean(axis=0)) / x.std(axis=0)

def model(x):
    centre = numpyro.sample("centre", dist.Normal(0, 10).expand([4]))
    loading = numpyro.sample("loading", dist.Normal(0, 1).expand([4]))
    scatter = numpyro.sample("scatter", dist.HalfNormal(1).expand([4]))
    covariance = jnp.outer(loading, loading) + jnp.diag(scatter**2)
    numpyro.sample("rows", dist.MultivariateNormal(centre, covariance), obs=x)

start = {"centre": np.zeros(4), "loading": np.full(4, 0.8), "scatter": np.full(4, 0.5)}
kernel = NUTS(model, dense_mass=True, init_strategy=init_to_value(values=start))
mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False)
mcmc.run(jax.random.key(0), x)
mcmc.print_summary()
"""
_PLAYLIST = "--songs {songs} --bad {bad} --plays-per-day 40 --days {days}"
_COMMANDS = (
    "demo",
    "engagement fit users.csv --group group --save users.fit",
    "engagement events events.csv --user user --time at --sums amount",
    "engagement compare-columns users.csv --group group",
    "engagement changes trend.fit events.csv --output out.csv",
    "engagement score users.fit users.csv --scores out.csv",
    "engagement predict users.fit users.csv --column x1 --output out.csv",
    "engagement explain users.fit users.csv --output out.csv",
    "engagement check users.fit users.csv",
    "engagement compare users.fit",
    "engagement curve users.fit",
    "engagement report users.fit page.html --data users.csv",
    "engagement sweep --users {size} --difference 0.05",
    "playlist heard --songs {songs} --plays {songs} --plays-per-day 40",
    "playlist remaining --songs {songs} --log log.csv",
    "playlist stop --songs {songs} --log log.csv",
    "playlist status --history history.json --playlist playlist.json",
    f"playlist simulate {_PLAYLIST} --runs 10000",
    f"playlist sweep {_PLAYLIST} --removal 0.1:1:0.1 --runs 1000",
)


def run(repeats: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(name, str(size)) for size in (SMALL, *LARGE)]
        for folder in folders:
            in_fresh_process(_write, folder)
        return _small_fit(folders[0], repeats) + _commands(folders)


def _small_fit(folder: Path, repeats: int) -> list[dict[str, Any]]:
    """Only the command has a compile cache of its own. The scripts are given JAX's."""
    jobs = {"jaxbayes command": _FIT, "jaxbayes script": ["-c", _OURS], "NumPyro": ["-c", _NUMPYRO]}
    turns = [
        [[_launch(job, folder, f"{name}{turn}")[0] for _ in range(2)] for name, job in jobs.items()]
        for turn in range(repeats)
    ]
    times = np.median(turns, axis=0)
    rows = [
        {"program": name, "first run s": first, "cache warm s": again}
        | {"lead, first": times[-1, 0] / first, "lead, warm": times[-1, 0] / again}
        | {"lead, both warm": times[-1, 1] / again}
        for name, (first, again) in zip(jobs, times, strict=True)
    ]
    return show(f"A fit of {SMALL:,} rows, from process start to the printed result", rows)


def _commands(folders: list[Path]) -> list[dict[str, Any]]:
    rows = []
    for command in _COMMANDS:
        row: dict[str, Any] = {"command": " ".join(command.split()[:2])}
        columns = "first run s", "cache warm s", "large s", "ten times that, s"
        for column, folder in zip(columns, [folders[0], *folders], strict=True):
            songs = Inputs(size := int(folder.name), folder).songs
            line = command.format(size=size, songs=songs, bad=songs // 4, days=songs // 16)
            row[column], peak = _launch(["-m", "jaxbayes", *line.split()], folder, row["command"])
        rows.append(row | {"peak MiB": peak})
    return show("Every command, from process start", rows)


def _launch(arguments: list[str], folder: Path, cache: str) -> tuple[float, float]:
    """Its seconds and its peak MiB."""
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(folder.with_name(f"cache {cache}")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as said:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | settings,
            stdout=said,
            stderr=said,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        if status:
            said.seek(0)
            raise SystemExit(f"{arguments} failed: {said.read()}")
    return seconds, usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def _write(folder: Path) -> None:
    from jaxbayes.engagement import simulate

    folder.mkdir()
    inputs = Inputs(int(folder.name), folder)
    tables = {"small": simulate(users=SMALL), "users": inputs.users, "events": inputs.events}
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, float_format="%.5f")
    days = [(day, *counts) for day, counts in enumerate(inputs.log, 1)]
    np.savetxt(folder / "log.csv", days, "%d", ",", header="day,plays,removed", comments="")
    inputs.trend_fit.save(folder / "trend.fit")
    assert inputs.exports
