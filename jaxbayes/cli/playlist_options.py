"""The options of the playlist commands, each declared once, and what their text stands for."""

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from jaxbayes.checks import fraction
from jaxbayes.cli.options import AsJson, Device, Level, Seed, numbers, split_list
from jaxbayes.errors import InputError
from jaxbayes.files import check_outputs

if TYPE_CHECKING:
    from jaxbayes.playlist.display import Displayed
    from jaxbayes.playlist.logs import LogLike
    from jaxbayes.playlist.scenario import Shuffle
    from jaxbayes.playlist.sweeps import Sweep

Songs = Annotated[int, Option(help="The size of the playlist before any removal.", metavar="N")]
LogFile = Annotated[
    str | None,
    Option(help="A CSV file of day,plays,removed or of day,song,removed.", metavar="FILE"),
]
PlaysPerDay = Annotated[
    int | None, Option(help="Songs played from each day's shuffle.", metavar="N")
]
Prior = Annotated[str, Option(help="A Beta prior on the share of bad songs.", metavar="BAD,GOOD")]
Removal = Annotated[
    str,
    Option(
        help="The chance that a bad song is removed when it plays, or 'estimate'.", metavar="CHANCE"
    ),
]
Runs = Annotated[int, Option(help="Listeners to simulate, for each setting.", metavar="N")]
_GRID = Option(help="Values: 20,40,60 or FIRST:LAST:STEP.", metavar="LIST")
Values = Annotated[str, _GRID]
OptionalValues = Annotated[str | None, _GRID]


@dataclass
class Beliefs:
    """What the listener says of the playlist and of themselves."""

    prior: Prior = "1,1"
    removal: Removal = "1"

    def arguments(self) -> dict[str, Any]:
        removal = self.removal if self.removal == "estimate" else self.removal_chance()
        return {"prior": tuple(numbers("--prior", self.prior)), "removal": removal}

    def removal_chance(self) -> float:
        try:
            chance = float(self.removal)
        except ValueError:
            raise InputError(f"--removal is {self.removal!r}. Give one number, like 0.7.") from None
        return fraction("removal", chance, ends=True)


@dataclass
class LogOrTotals:
    songs: Songs
    log: LogFile = None
    played: Annotated[int | None, Option(help="Instead of a log: plays so far.", metavar="N")] = (
        None
    )
    bad: Annotated[int | None, Option(help="How many songs those plays removed.", metavar="N")] = (
        None
    )
    plays_per_day: PlaysPerDay = None

    def as_log(self, beliefs: Beliefs) -> "LogLike":
        played, bad = self.played, self.bad
        if self.log is not None and played is None and bad is None:
            return self.log
        if self.log is not None or played is None or bad is None:
            raise InputError("Give either --log FILE, or both --played and --bad.")
        if not 0 <= bad <= played:
            raise InputError(f"--bad is {bad}, but must be from 0 to --played, which is {played}.")
        from jaxbayes.playlist.logs import days_from_totals
        from jaxbayes.playlist.options import song_count

        songs = song_count(self.songs)
        if self.plays_per_day is None and played > songs:
            raise InputError(
                f"--played is {played:,}, which is more than one shuffle of {songs:,} songs holds. "
                "Give --plays-per-day, the plays after which the playlist was shuffled afresh."
            )
        if self.plays_per_day is None or beliefs.removal == "estimate":
            return [(played, bad)]
        return days_from_totals(songs, played, bad, self.plays_per_day, beliefs.removal_chance())


@dataclass
class Exports:
    history: Annotated[
        str, Option(help="Spotify's export: a zip, a folder or a JSON file.", metavar="PATH")
    ]
    playlist: Annotated[
        str,
        Option(
            help="Playlist1.json, a zip or folder with it, or an Exportify CSV.", metavar="PATH"
        ),
    ]
    name: Annotated[
        str | None, Option(help="Which playlist, where there are several.", metavar="TEXT")
    ] = None
    original: Annotated[
        str | None, Option(help="An earlier snapshot, which shows the removals.", metavar="PATH")
    ] = None
    since: Annotated[
        str | None, Option(help="The day when curating began.", metavar="YYYY-MM-DD")
    ] = None
    min_seconds: Annotated[float, Option(help="Shorter plays do not count.", metavar="SECONDS")] = 0


@dataclass
class SweepAxes:
    songs: Values
    bad: Values
    plays_per_day: Values
    days: OptionalValues = None
    removal: Values = "1"
    plays_variance: OptionalValues = None


@dataclass
class GoalOptions:
    at_most: Annotated[
        int | None, Option(help="The goal: at most this many bad songs left.", metavar="N")
    ] = None
    share: Annotated[
        float | None, Option(help="The goal: a share of bad songs below this.", metavar="SHARE")
    ] = None
    confidence: Annotated[
        float | None, Option(help="How sure to be of the goal; 0.95 by default.", metavar="CHANCE")
    ] = None


@dataclass
class RuleOptions(GoalOptions):
    clean_run: Annotated[
        int | None, Option(help="Stop after this many clean plays instead.", metavar="N")
    ] = None


@dataclass
class ShuffleOptions:
    shuffle: Annotated[
        str,
        Option(help="uniform, replacement, weighted, artists or fewer-repeats.", metavar="KIND"),
    ] = "uniform"
    weights: Annotated[
        str | None, Option(help="weighted: dealt out to the songs in turn.", metavar="1,2,4")
    ] = None
    artists: Annotated[
        int | None, Option(help="artists: how many share the songs.", metavar="N")
    ] = None
    clustering: Annotated[
        float | None, Option(help="artists: bad songs from all-bad artists.", metavar="SHARE")
    ] = None
    orders: Annotated[
        int | None, Option(help="fewer-repeats: orders to choose from.", metavar="N")
    ] = None
    recent_days: Annotated[
        int | None, Option(help="fewer-repeats: days that count as recent.", metavar="N")
    ] = None

    def shuffles(self) -> list["Shuffle"]:
        """Each shuffle named, with the options that belong to it."""
        from jaxbayes.playlist.scenario import as_shuffle

        given = typed(self)
        if self.weights is not None:
            given["weights"] = numbers("--weights", self.weights)
        found, unused = [], set(given) - {"shuffle"}
        for shuffle in map(as_shuffle, split_list(self.shuffle) or [self.shuffle]):
            own = {each.name: given[each.name] for each in fields(shuffle) if each.name in given}
            found.append(replace(shuffle, **own))
            unused -= own.keys()
        if unused:
            option = min(unused).replace("_", "-")
            raise InputError(
                f"--{option} does not apply to --shuffle {self.shuffle}. Change one of them."
            )
        return found


@dataclass
class RunOptions:
    """What `simulate` and `sweep` share."""

    rule: RuleOptions
    stop: Annotated[bool, Option("--stop", help="Stop when sure. A goal implies this.")] = False
    prior: Prior = "1,1"
    level: Level = 0.95
    seed: Seed = 0
    device: Device = "auto"

    def arguments(self, has_log: bool = False) -> dict[str, Any]:
        rule = None
        if self.stop or typed(self.rule):
            rule = typed(self.rule) | {"prior": tuple(numbers("--prior", self.prior))}
        elif self.prior != "1,1" and not has_log:
            raise InputError("--prior applies only to a log or a stopping rule. Add --stop.")
        return {"stop": rule, "level": self.level, "seed": self.seed, "device": self.device}


@dataclass
class Shown:
    """Where the answer goes."""

    report: Annotated[
        Path | None, Option(help="Write an HTML page with pictures here.", metavar="FILE")
    ] = None
    as_json: AsJson = False

    def check(self, *inputs: str | None, table: Path | None = None) -> None:
        check_outputs([*filter(None, inputs)], self.report, table=table)

    def write_report(self, result: "Displayed | Sweep") -> None:
        if self.report:
            result.report(self.report)
            print(f"Wrote the report to {self.report}.", file=sys.stderr)


def typed(group: object) -> dict[str, Any]:
    """The options of a group that were given."""
    return {name: value for name, value in vars(group).items() if value is not None}


def with_groups(command: Callable[..., object]) -> Callable[..., object]:
    """Show Typer each field of a dataclass parameter as an option of the command itself."""

    def parameters(target: Callable[..., object]) -> Iterator[tuple[inspect.Parameter, bool]]:
        for each in inspect.signature(target).parameters.values():
            yield each.replace(kind=each.KEYWORD_ONLY), is_dataclass(each.annotation)

    def flat(target: Callable[..., object]) -> Iterator[inspect.Parameter]:
        for each, is_group in parameters(target):
            yield from flat(each.annotation) if is_group else [each]

    def call(target: Callable[..., object], given: dict[str, object]) -> object:
        arguments = {
            each.name: call(each.annotation, given) if is_group else given[each.name]
            for each, is_group in parameters(target)
        }
        return target(**arguments)

    @wraps(command, assigned=("__name__", "__doc__"))
    def run(**given: object) -> object:
        return call(command, given)

    options = [*flat(command)]
    vars(run)["__signature__"] = inspect.Signature(options)
    run.__annotations__ = {each.name: each.annotation for each in options}
    return run
