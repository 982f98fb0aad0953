"""A playlist result as a page, and as a notebook's output."""

from typing import Any

from jaxbayes.files import PathLike
from jaxbayes.playlist.exact.stopping import Decision
from jaxbayes.playlist.exports import Status
from jaxbayes.report.numbers import plain
from jaxbayes.report.page import Block, Facts, Grid, Pictures, Verdict, fragment, write_page

_MOST_ROWS = 1000


def write_report(result: Any, path: PathLike) -> None:
    from jaxbayes.playlist.pictures.panels import panels

    answer, details = _text(result)
    write_page(path, "Playlist report", {"": [*answer, Pictures(panels(result))], **details})


def notebook_html(result: Any) -> str:
    answer, details = _text(result)
    return fragment({"": answer, **details})


def write_answers(answers: dict[str, Any], path: PathLike) -> None:
    """One page for several distributions, each under its own name."""
    from jaxbayes.playlist.pictures.charts import chances

    first, *others = (f"{name}: {law}." for name, law in answers.items())
    pictures = Pictures([chances(law, name) for name, law in answers.items()])
    write_page(path, "Playlist report", {"": [Verdict(first, others), pictures]})


def write_sweep(sweep: Any, path: PathLike) -> None:
    from jaxbayes.playlist.pictures.heat_maps import heat_maps

    frame, (panels, caption) = sweep.frame, heat_maps(sweep)
    table = frame[[*sweep.varied, *sweep.outcomes]].head(_MOST_ROWS)
    rows = [[c if isinstance(c, str) else plain(c) for c in row] for row in table.fillna("").values]
    fixed = [name for name in frame.loc[:, :"runs"] if frame[name].nunique(dropna=False) == 1]
    shared = "; ".join(f"{name} = {frame[name].iloc[0]}" for name in fixed)
    blocks: list[Block] = [
        Verdict(f"Settings simulated: {len(frame):,}.", [f"All have {shared}."]),
        Pictures(panels, caption),
        Grid([*table], rows, _cut(len(frame)), folded="The numbers"),
    ]
    write_page(path, "Playlist sweep", {"": blocks})


def _text(result: Any) -> tuple[list[Block], dict[str, list[Block]]]:
    """The words are those that the result prints."""
    if not isinstance(result, Status):
        first, *others = str(result).splitlines()
        tone = ("good" if result.stop else "doubtful") if isinstance(result, Decision) else "plain"
        return [Verdict(first, others, tone)], {}
    counts = {"Songs": result.songs, "Heard": result.heard, "Not yet heard": result.unheard}
    changes = {"Removed": result.removed, "Added": result.added}
    facts = Facts({name: f"{n:,}" for name, n in (counts | changes).items() if n is not None})
    answer: list[Block] = [Verdict(result.headline)]
    if result.decision is not None:
        answer = [*_text(result.decision)[0], result.headline]
    songs = (
        result.unheard_songs[["title", "artist"]].head(_MOST_ROWS).fillna("").to_numpy().tolist()
    )
    folded = "Show the songs" if len(songs) > 20 else ""
    unheard = Grid(["Title", "Artist"], songs, _cut(result.unheard), words=True, folded=folded)
    return [*answer, facts], {
        "Notes": [result.remarks] if result.remarks else [],
        "Not yet heard": [unheard] if songs else [],
    }


def _cut(rows: int) -> str:
    return f"These are the first {_MOST_ROWS:,} of {rows:,}." if rows > _MOST_ROWS else ""
