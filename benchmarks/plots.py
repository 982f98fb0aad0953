"""`python -m benchmarks.plots RESULTS.json PICTURE.png` draws the scaling or rank plots again."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.calibration import RANKS, REPLICATIONS
from benchmarks.scaling import USUAL_ATTRIBUTES, USUAL_USERS

_COLOURS = {"jaxbayes": "#0b62a4", "NumPyro": "#d9730d", "Stan": "#6b6b6b"}
_SAMPLER_COLOURS = {
    "nuts": "#0b62a4",
    "corrected": "#d9730d",
    "batched": "#2e8540",
    "hmc": "#8a4fbf",
}


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    (_draw_ranks if "calibration" in path.stem else _draw_scaling)(rows, path)


def _draw_ranks(rows: list[dict[str, Any]], path: Path) -> None:
    """A line for each parameter: how far the share of ranks below a level is from that level."""
    rows = [row for row in rows if row.get("ranks")]
    cases = list(dict.fromkeys(row["case"] for row in rows))
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = figure.subplots(3, 4, sharex=True, sharey=True).ravel()
    levels, handles = np.linspace(0, 1, RANKS + 1), {}
    band = 3.29 * np.sqrt(levels * (1 - levels) / REPLICATIONS)
    for axes, case in zip(panels, cases, strict=False):
        axes.fill_between(levels, -band, band, color="#dddddd")
        for row in (row for row in rows if row["case"] == case):
            counts = np.cumsum(row["ranks"], axis=1)
            below = np.hstack([0 * counts[:, :1], counts / counts[:, -1:]])
            style = {"color": _SAMPLER_COLOURS[row["sampler"]], "linewidth": 0.5, "alpha": 0.7}
            handles[row["sampler"]] = axes.plot(levels, (below - levels).T, **style)[0]
        axes.set(title=case, ylim=(-0.16, 0.16))
    figure.supxlabel("rank of the truth among the draws, as a share")
    figure.supylabel("share of replications below that rank, less the rank")
    legend = figure.legend(handles.values(), handles, loc="outside upper center", ncols=3)
    for line in legend.get_lines():
        line.set(linewidth=2, alpha=1)
    figure.savefig(path, dpi=90)


def _draw_scaling(rows: list[dict[str, Any]], path: Path) -> None:
    table = pd.DataFrame([row for row in rows if "attributes" in row])
    table["peer"] = table["sampler"].str.split(",").str[0]
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    panels = figure.subplots(2, 2, sharey="row")
    sweeps = ("users", "attributes", USUAL_ATTRIBUTES), ("attributes", "users", USUAL_USERS)
    for pair, (noise, part) in zip(panels, table.groupby("noise"), strict=True):
        for axes, (varied, held, at) in zip(pair, sweeps, strict=True):
            for peer, line in part[part[held] == at].groupby("peer", sort=False):
                style = {"color": _COLOURS[peer], "marker": "o", "markersize": 4}
                axes.loglog(line[varied], line["cold ESS/s"], label=f"{peer}, cold", **style)
                if noise == "Shared noise" and peer != "NumPyro":
                    warm = line["ESS"] / line["warm s"]
                    axes.loglog(line[varied], warm, "--", label=f"{peer}, warm", **style)
            ticks = sorted(set(part[varied]))
            axes.set_xticks(
                ticks, [re.sub("000$", "k", re.sub("0{6}$", "M", f"{n:.0f}")) for n in ticks]
            )
            axes.set(title=f"{noise}, {at:,} {held}", xlabel=varied)
            axes.minorticks_off()
            axes.grid(alpha=0.3)
        pair[0].set_ylabel("effective draws a second")
    figure.legend(*panels[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
