"""Each value's density and trace, by chain."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from jaxbayes.canvas import Panel, Picture, figure, label

_MOST_STEPS = 500


def plot_traces(draws: dict[str, np.ndarray]) -> Picture:
    """Each value has the shape (chain, draw)."""
    kinds = _density, _trace
    panels = [Panel(partial(kind, *named), "") for named in draws.items() for kind in kinds]
    return figure(panels, across=2, size=(4.4, 1.6))


def _density(name: str, chains: np.ndarray, axes: Axes) -> None:
    edges = np.histogram_bin_edges(chains[np.isfinite(chains)], 30)
    for chain in chains:
        axes.stairs(np.histogram(chain, edges)[0], edges, alpha=0.8)
    axes.set(title=label(name, 44), yticks=[])
    axes.spines["left"].set_visible(False)


def _trace(_: str, chains: np.ndarray, axes: Axes) -> None:
    steps = np.arange(0, chains.shape[1], 1 + (chains.shape[1] - 1) // _MOST_STEPS)
    axes.plot(steps, chains[:, steps].T, lw=0.5, alpha=0.7)
    axes.set_xlabel("draw", labelpad=0)
