"""The options of the playlist commands, and how their text becomes Python's arguments."""

import sys
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxbayes.checks import fraction
from jaxbayes.cli.options import numbers, split_list
from jaxbayes.errors import InputError


def _option(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar)


Songs = Annotated[int, _option("The size of the playlist before any removal.", "N")]
LogFile = Annotated[
    str | None, _option("A CSV file of day,plays,removed or of day,song,removed.", "FILE")
]
Played = Annotated[int | None, _option("Instead of a log: plays so far.", "N")]
FoundBad = Annotated[int | None, _option("How many songs those plays removed.", "N")]
Prior = Annotated[str, _option("A Beta prior on the share of bad songs.", "BAD,GOOD")]
Removal = Annotated[
    str, _option("The chance that a bad song is removed when it plays, or 'estimate'.", "CHANCE")
]
PlaysPerDay = Annotated[int | None, _option("Songs played from each day's shuffle.", "N")]
AtMost = Annotated[int | None, _option("The goal: at most this many bad songs left.", "N")]
Share = Annotated[float | None, _option("The goal: a share of bad songs below this.", "SHARE")]
Confidence = Annotated[
    float | None, _option("How sure to be of the goal; 0.95 by default.", "CHANCE")
]
CleanRun = Annotated[int | None, _option("Stop after this many clean plays instead.", "N")]

History = Annotated[str, _option("Spotify's export: a zip, a folder or a JSON file.", "PATH")]
PlaylistFile = Annotated[
    str, _option("Playlist1.json, a zip or folder with it, or an Exportify CSV.", "PATH")
]
Name = Annotated[str | None, _option("Which playlist, where there are several.", "TEXT")]
Original = Annotated[str | None, _option("An earlier snapshot, which shows the removals.", "PATH")]
Since = Annotated[str | None, _option("The day when curating began.", "YYYY-MM-DD")]
MinSeconds = Annotated[float, _option("Shorter plays do not count.", "SECONDS")]

Report = Annotated[Path | None, _option("Write an HTML page with pictures here.", "FILE")]

Runs = Annotated[int, _option("Listeners to simulate, for each setting.", "N")]
Stop = Annotated[bool, typer.Option("--stop", help="Stop when sure. A goal implies this.")]
Shuffle = Annotated[
    str, _option("uniform, replacement, weighted, artists or fewer-repeats.", "KIND")
]
Weights = Annotated[str | None, _option("weighted: dealt out to the songs in turn.", "1,2,4")]
Artists = Annotated[int | None, _option("artists: how many share the songs.", "N")]
Clustering = Annotated[float | None, _option("artists: bad songs from all-bad artists.", "SHARE")]
Orders = Annotated[int | None, _option("fewer-repeats: orders to choose from.", "N")]
RecentDays = Annotated[int | None, _option("fewer-repeats: days that count as recent.", "N")]
Grid = Annotated[str, _option("Values: 20,40,60 or FIRST:LAST:STEP.", "LIST")]
OptionalGrid = Annotated[str | None, _option("Values: 20,40,60 or FIRST:LAST:STEP.", "LIST")]


def write_report(write: Callable[[Path], None], path: Path | None) -> None:
    if path:
        write(path)
        print(f"Wrote the report to {path}.", file=sys.stderr)


def log_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """From all of a command's options: the log, typed as a file or as totals, and its model."""
    log, played, bad = given["log"], given.get("played"), given.get("bad")
    model = model_arguments(given["prior"], given["removal"])
    if (log is None) == (played is None) or (played is None) != (bad is None):
        raise InputError("Give either --log FILE, or both --played and --bad.")
    if played is None or bad is None:
        return {"log": log} | model
    if not 0 <= bad <= played:
        raise InputError(f"--bad is {bad}, but must be from 0 to --played, which is {played}.")
    from jaxbayes.playlist.exact.logs import days_from_totals
    from jaxbayes.playlist.limits import song_count

    songs, per_day = song_count(given["songs"]), given["plays_per_day"]
    if per_day is None and played > songs:
        raise InputError(
            f"--played is {played:,}, which is more than one shuffle of {songs:,} songs holds. "
            "Give --plays-per-day, the plays after which the playlist was shuffled afresh."
        )
    if per_day is None or model["removal"] == "estimate":
        return {"log": [(played, bad)]} | model
    removal = fraction("removal", model["removal"], ends=True)
    return {"log": days_from_totals(songs, played, bad, per_day, removal)} | model


def model_arguments(prior: str, removal: str) -> dict[str, Any]:
    return {
        "prior": tuple(numbers("--prior", prior)),
        "removal": removal if removal == "estimate" else one_number("--removal", removal),
    }


def one_number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} is {text!r}. Give one number, like 0.7.") from None


def rule_options(given: dict[str, Any]) -> dict[str, Any]:
    """From all of a command's options, those of the stopping rule that were typed."""
    names = "at_most", "share", "confidence", "clean_run"
    return {name: given[name] for name in names if given.get(name) is not None}


def stop_rule(given: dict[str, Any]) -> dict[str, Any] | None:
    if given["stop"] or rule_options(given):
        return rule_options(given) | {"prior": tuple(numbers("--prior", given["prior"]))}
    if given["prior"] != "1,1" and not given.get("log"):
        raise InputError("--prior applies only to a log or a stopping rule. Add --stop.")
    return None


def shuffles(options: dict[str, Any]) -> list[Any]:
    """From all of a command's options: each shuffle named, with the ones that belong to it."""
    from jaxbayes.playlist.simulation.shuffles import as_shuffle

    text, names = options["shuffle"], ("weights", "artists", "clustering", "orders", "recent_days")
    given = {name: options[name] for name in names if options[name] is not None}
    if "weights" in given:
        given["weights"] = numbers("--weights", given["weights"])
    found, unused = [], set(given)
    for shuffle in map(as_shuffle, split_list(text) or [text]):
        own = {field.name: given[field.name] for field in fields(shuffle) if field.name in given}
        found.append(replace(shuffle, **own))
        unused -= own.keys()
    if unused:
        option = min(unused).replace("_", "-")
        raise InputError(f"--{option} does not apply to --shuffle {text}. Change one of them.")
    return found
