"""The result of `sweep`: an ordinary frame that can also draw itself."""

from typing import Any, ClassVar

import pandas as pd

from jaxbayes.files import PathLike, check_outputs

TITLES = {
    "bad_left_mean": "Bad songs left",
    "days_mean": "Days played",
    "error_rate": "Stopped wrongly",
    "clean": "Runs that ended clean",
    "heard_mean": "Songs heard",
}


class _Plots(pd.plotting.PlotAccessor):
    _parent: "Sweep"

    def __call__(self, *arguments: Any, outcome: str | None = None, **options: Any) -> Any:
        """Heat maps of `outcome`, or of the main ones. Any other argument means pandas' plot."""
        if arguments or options:
            return super().__call__(*arguments, **options)
        from jaxbayes.canvas import figure
        from jaxbayes.playlist.heat_maps import heat_maps

        return figure(heat_maps(self._parent, outcome)[0], across=2)


class Sweep(pd.DataFrame):
    """A frame made from it is a plain one."""

    _metadata: ClassVar[list[str]] = ["varied"]
    varied: tuple[str, ...] = ()  # the columns of the options that were given several values

    @property
    def outcomes(self) -> list[str]:
        return [name for name in TITLES if name in self]

    @property
    def plot(self) -> _Plots:
        return _Plots(self)

    def report(self, path: PathLike) -> None:
        """Write the heat maps and their numbers as one HTML page that works offline."""
        check_outputs([], path, table=None)
        from jaxbayes.playlist.page import write_sweep

        write_sweep(self, path)
