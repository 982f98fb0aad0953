"""Results as text or JSON on stdout."""

import json
import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def leave_output_to_first_process() -> None:
    from jaxbayes.engine import cluster

    if cluster.rank():
        raise SystemExit(0)


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2, default=str, allow_nan=False))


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
