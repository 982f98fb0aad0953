"""The ways to show a result. What they need is slow to import, so it waits until one is used."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jaxbayes.files import PathLike, check_outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxbayes.canvas import Panel
    from jaxbayes.report.page import Block

_MOST_ROWS = 1000


class Displayed:
    """A result with pictures and a page. It supplies `_panels`; its words are what it prints."""

    def plot(self) -> Figure:
        """Draw the result.

        Returns:
            A Matplotlib figure that pyplot does not know of.

        Example:
            bad_left(960, [(21, 6)]).plot().savefig("left.png")
        """
        from jaxbayes.canvas import figure

        return figure(self._panels(), across=2)

    def report(self, path: PathLike) -> None:
        """Write the answer and its pictures to `path`, as one HTML page that works offline."""
        check_outputs([], page=path)
        from jaxbayes.report.page import Pictures, write_page

        answer = [*self._answer(), Pictures(self._panels())]
        write_page(path, "Playlist report", {"": answer, **self._details()})

    def _repr_html_(self) -> str:
        from jaxbayes.report.page import fragment

        return fragment({"": self._answer(), **self._details()})

    def _panels(self) -> list[Panel]:
        raise NotImplementedError

    def _answer(self) -> list[Block]:
        from jaxbayes.report.page import Verdict

        first, *others = str(self).splitlines()
        return [Verdict(first, others, self._tone())]

    def _tone(self) -> str:
        return "plain"

    def _details(self) -> dict[str, list[Block]]:
        return {}


def first_rows(count: int) -> tuple[slice, str]:
    """The rows of a long table that a page shows, and a caption if they are not all."""
    cut = f"These are the first {_MOST_ROWS:,} of {count:,}."
    return slice(_MOST_ROWS), cut if count > _MOST_ROWS else ""
