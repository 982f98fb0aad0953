"""Results as text or JSON on stdout, or as a file."""

import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def leave_output_to_first_process() -> None:
    from jaxbayes.engine import cluster

    if cluster.rank():
        raise SystemExit(0)


def print_json(result: object) -> None:
    print(json.dumps(_plain(result), indent=2, default=str, allow_nan=False))


def write_rows(
    frames: "pd.DataFrame | Iterable[pd.DataFrame]", path: Path, what: str = "rows"
) -> None:
    from jaxbayes.report.tables import write_table

    print(f"Wrote {write_table(frames, path):,} {what} to {path}.", file=sys.stderr)


def show_rows(
    frames: Iterable["pd.DataFrame"], path: Path | None, as_json: bool, what: str = "rows"
) -> None:
    """To the file if there is one, as JSON if asked, and otherwise as CSV."""
    from jaxbayes.report.tables import print_csv

    frames = list(frames) if as_json else frames
    if path:
        write_rows(frames, path, what)
    if as_json:
        print_json([row for frame in frames for row in records(frame)])
    elif not path:
        print_csv(frames)


def records(frame: "pd.DataFrame") -> list[dict[str, object]]:
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def as_text(frame: "pd.DataFrame") -> str:
    return str(frame.to_string(index=False, float_format=lambda value: f"{value:.3f}"))


def _plain(value: object) -> object:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
