"""Claims: files larger than memory are fitted in 1.5 GiB; with shared noise in 3x the time that
reading takes, or 10x with transforms."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.engagement_peers import make_users, noise_options
from benchmarks.harness import in_fresh_process, peak_mib, show, timed

_STEP = 1_000_000
CASES = {
    "shared noise": 100_000_000,
    "shared noise, all columns transformed": 100_000_000,
    "known errors per row": 20_000_000,
    "known errors per row, five times as many": 100_000_000,
}


def run(_repeats: int) -> list[dict[str, Any]]:
    rows = []
    for case, users in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "users.parquet")
            _write(path, case, users)
            loading = in_fresh_process(_load, path)
            rows.append(
                {"Parquet file": case, "users": users}
                | in_fresh_process(_time, path, case, loading)
            )
    return show("Files larger than memory", rows)


def _write(path: Path, case: str, users: int) -> None:
    def part(seed: int) -> pa.Table:
        data = make_users(seed, _STEP, errors="errors" in case)
        return pa.table({n: np.exp(v) if "transformed" in case else v for n, v in data.items()})

    with pq.ParquetWriter(path, part(0).schema) as writer:
        for seed in range(users // _STEP):
            writer.write_table(part(seed))


def _load(path: Path) -> float:
    return min(timed(pq.read_table, path)[0] for _ in range(2))


def _time(path: Path, case: str, loading: float) -> dict[str, Any]:
    import jaxbayes.engine.api  # noqa: F401  (imports are not timed)
    from jaxbayes import engagement

    def read() -> None:
        for _ in pq.ParquetFile(path, pre_buffer=False).iter_batches(2**18):
            pass

    options = noise_options(pq.read_schema(path).names)
    reading = min(timed(read)[0] for _ in range(3))
    cold, fit = timed(lambda: engagement.fit(path, **options))
    warm = None if "errors" in case else timed(lambda: engagement.fit(path, **options))[0]
    if not fit.diagnostics.ok:
        raise SystemExit(f"The fit to {case} did not converge.")
    scoring = timed(lambda: sum(map(len, fit.score_chunks(path))))[0]
    return {
        "streaming s": reading,
        "loading s": loading,
        "cold fit s": cold,
        "warm fit s": warm,
        "times streaming": (warm or cold) / reading,
        "times loading": (warm or cold) / loading,
        "scoring s": scoring,
        "peak MiB": peak_mib(),
    }
