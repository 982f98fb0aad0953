"""The scaling plots: `python -m benchmarks.plots RESULTS.json PICTURE.png` draws them again."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.scaling import USUAL_ATTRIBUTES, USUAL_USERS

_COLOURS = {"jaxbayes": "#0b62a4", "NumPyro": "#d9730d", "Stan": "#6b6b6b"}


def draw_scaling(rows: list[dict[str, Any]], path: Path) -> None:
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
    draw_scaling(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
