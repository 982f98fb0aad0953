"""Values that users really have: between two counts there is none to name."""

import numpy as np

from jaxbayes.engagement.transforms import Transform


def nearest_seen(transform: Transform | None, values: np.ndarray) -> np.ndarray:
    """Only a rank transform remembers any, so other columns are left as they are."""
    if transform is None or transform.kind != "rank":
        return values
    seen = transform.knots[0]
    return seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, values)]
