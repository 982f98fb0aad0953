"""Pictures of a posterior: traces, and simulated data beside the observed."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from jaxbayes.canvas import BLUE, INK, Panel, Picture, figure, label

_MOST_STEPS = 500


def plot_traces(draws: dict[str, np.ndarray]) -> Picture:
    """Each value has the shape (chain, draw)."""
    kinds = _density, _trace
    panels = [Panel(partial(kind, *named), "") for named in draws.items() for kind in kinds]
    return figure(panels, across=2, size=(4.4, 1.6))


def plot_predictive(outcomes: dict[str, tuple[np.ndarray, np.ndarray]]) -> Picture:
    """Each outcome has its observed values, and simulated ones as (chain, draw, ...)."""
    return figure([Panel(partial(_alike, name, *pair), "") for name, pair in outcomes.items()])


def _alike(name: str, observed: np.ndarray, simulated: np.ndarray, axes: Axes) -> None:
    seen = np.isfinite(observed.ravel())
    values = observed.ravel()[seen].astype(float)
    sets = simulated.reshape(-1, seen.size)[:, seen].astype(float)
    low, high = np.nanquantile(np.r_[values, sets[:3].ravel()], [0.001, 0.999])
    step = (high - low) / min(40, max(8, len(values) ** 0.5)) or 1.0
    if (values == values.round()).all():  # bins then hold equally many whole numbers
        low, step = np.floor(low) - 0.5, max(1, round(step))
    edges = np.arange(low, high + 1.01 * step, step)
    for index, each in enumerate(sets):
        legend = None if index else "simulated from the fit"
        axes.stairs(np.histogram(each, edges)[0], edges, color=BLUE, alpha=0.25, label=legend)
    axes.stairs(np.histogram(values, edges)[0], edges, color=INK, lw=2, label="observed")
    axes.set(title=label(name, 44), ylabel="observations")
    axes.legend()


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
