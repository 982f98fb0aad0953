"""Results as text or JSON on stdout, or as a file."""

import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2, default=str, allow_nan=False))


def write_rows(frame: "pd.DataFrame", path: Path) -> None:
    from jaxbayes.report.tables import write_table

    write_table(frame, path)
    print(f"Wrote {len(frame):,} rows to {path}.", file=sys.stderr)


def records(frame: "pd.DataFrame") -> list[dict[Any, Any]]:
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def as_text(frame: "pd.DataFrame") -> str:
    return str(frame.to_string(index=False, float_format=lambda value: f"{value:.3f}"))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
