"""The options of the playlist commands, and how their text becomes Python's arguments."""

from typing import Annotated, Any

import typer

from jaxbayes.cli.options import split_list
from jaxbayes.errors import InputError

_LONGEST_RANGE = 1_000_000


def _option(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar)


Songs = Annotated[int, _option("The size of the playlist before any removal.", "N")]
LogFile = Annotated[
    str | None, _option("A CSV file of day,plays,removed or of day,song,removed.", "FILE")
]
Played = Annotated[int | None, _option("Instead of a log: different songs played.", "N")]
FoundBad = Annotated[int | None, _option("How many of those were bad and removed.", "N")]
Prior = Annotated[str, _option("A Beta prior on the share of bad songs.", "BAD,GOOD")]
Removal = Annotated[
    str, _option("The chance that a bad song is removed when it plays, or 'estimate'.", "CHANCE")
]
PlaysPerDay = Annotated[int | None, _option("Songs played from each day's shuffle.", "N")]
AtMost = Annotated[int, _option("The goal: at most this many bad songs left.", "N")]
Share = Annotated[float | None, _option("The goal: a share of bad songs below this.", "SHARE")]
Confidence = Annotated[float, _option("How sure to be of the goal.", "CHANCE")]
CleanRun = Annotated[int | None, _option("Stop after this many clean plays instead.", "N")]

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


def numbers(option: str, text: str) -> list[Any]:
    """`1,2.5,10:30:10` as 1, 2.5, 10, 20, 30."""
    found: list[float] = []
    problem = InputError(
        f"{option} is {text!r}. Give numbers like 20,40,60, or a range like 20:60:10."
    )
    for item in split_list(text):
        try:
            first, *rest = map(float, item.split(":"))
            last, step = rest if len(rest) > 1 else (*(rest or [first]), 1.0)
            count = int((last - first) / step + 1e-9) + 1
        except (ValueError, ZeroDivisionError, OverflowError):
            raise problem from None
        if not 0 < count <= _LONGEST_RANGE:
            raise problem
        found += [round(first + index * step, 12) for index in range(count)]
    if not found:
        raise problem
    return [int(value) if value.is_integer() else value for value in found]


def log_arguments(
    log: str | None, played: int | None, bad: int | None, prior: str, removal: str
) -> dict[str, Any]:
    if (log is None) == (played is None) or (played is None) != (bad is None):
        raise InputError("Give either --log FILE, or both --played and --bad.")
    return {
        "log": [(played, bad)] if log is None else log,
        "prior": tuple(numbers("--prior", prior)),
        "removal": removal if removal == "estimate" else one_number("--removal", removal),
    }


def one_number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} is {text!r}. Give one number, like 0.7.") from None


def stop_rule(stop: bool, prior: str, **options: Any) -> dict[str, Any] | None:
    """Any option of the rule that differs from its default asks for the rule."""
    options["prior"] = tuple(numbers("--prior", prior))
    from jaxbayes.playlist import StopRule

    return options if stop or StopRule(**options) != StopRule() else None


def shuffles(text: str, weights: str | None, **options: Any) -> list[Any]:
    """Each shuffle named, with the options that belong to it."""
    from dataclasses import fields, replace

    from jaxbayes.playlist.shuffles import as_shuffle

    options["weights"] = weights and numbers("--weights", weights)
    given = {name: value for name, value in options.items() if value is not None}
    found, unused = [], set(given)
    for shuffle in map(as_shuffle, split_list(text) or [text]):
        own = {field.name: given[field.name] for field in fields(shuffle) if field.name in given}
        found.append(replace(shuffle, **own))
        unused -= own.keys()
    if unused:
        option = min(unused).replace("_", "-")
        raise InputError(f"--{option} does not apply to --shuffle {text}. Change one of them.")
    return found
