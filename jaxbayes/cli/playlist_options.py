"""The options of the playlist commands, each declared once, and what their text stands for."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from jaxbayes.checks import fraction
from jaxbayes.cli.options import Device, Level, Seed, numbers, option, split_list
from jaxbayes.errors import InputError

if TYPE_CHECKING:
    from jaxbayes.playlist.logs import LogLike
    from jaxbayes.playlist.scenario import Shuffle

Songs = Annotated[int, option("The size of the playlist before any removal.", "N")]
LogFile = Annotated[
    str | None, option("A CSV file of day,plays,removed or of day,song,removed.", "FILE")
]
PlaysPerDay = Annotated[int | None, option("Songs played from each day's shuffle.", "N")]
Prior = Annotated[str, option("A Beta prior on the share of bad songs.", "BAD,GOOD")]
Removal = Annotated[
    str, option("The chance that a bad song is removed when it plays, or 'estimate'.", "CHANCE")
]
Runs = Annotated[int, option("Listeners to simulate, for each setting.", "N")]
_GRID = option("Values: 20,40,60 or FIRST:LAST:STEP.", "LIST")
Values = Annotated[str, _GRID]
OptionalValues = Annotated[str | None, _GRID]


def _share(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise BadParameter(f"{text!r} is not a number. Give one like 0.05 or 5%.") from None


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
            chance = _share(self.removal)
        except BadParameter:
            raise InputError(f"--removal is {self.removal!r}. Give one number, like 0.7.") from None
        return fraction("removal", chance, ends=True)


@dataclass
class LogOrTotals:
    songs: Songs
    log: LogFile = None
    played: Annotated[int | None, option("Instead of a log: plays so far.", "N")] = None
    bad: Annotated[int | None, option("How many songs those plays removed.", "N")] = None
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
    history: Annotated[str, option("Spotify's export: a zip, a folder or a JSON file.", "PATH")]
    playlist: Annotated[
        str,
        option("Playlist1.json, a zip or folder with it, or an Exportify CSV.", "PATH"),
    ]
    name: Annotated[str | None, option("Which playlist, where there are several.", "TEXT")] = None
    original: Annotated[
        str | None, option("An earlier snapshot, which shows the removals.", "PATH")
    ] = None
    since: Annotated[str | None, option("The day when curating began.", "YYYY-MM-DD")] = None
    min_seconds: Annotated[float, option("Shorter plays do not count.", "SECONDS")] = 0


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
    at_most: Annotated[int | None, option("The goal: at most this many bad songs left.", "N")] = (
        None
    )
    share: Annotated[
        float | None, option("The goal: a share of bad songs below this.", "SHARE", parser=_share)
    ] = None
    confidence: Annotated[
        float | None,
        option("How sure to be of the goal; 0.95 by default.", "CHANCE", parser=_share),
    ] = None


@dataclass
class RuleOptions(GoalOptions):
    clean_run: Annotated[int | None, option("Stop after this many clean plays instead.", "N")] = (
        None
    )


@dataclass
class ShuffleOptions:
    shuffle: Annotated[
        str, option("uniform, replacement, weighted, artists or fewer-repeats.", "KIND")
    ] = "uniform"
    weights: Annotated[str | None, option("weighted: dealt out to the songs in turn.", "1,2,4")] = (
        None
    )
    artists: Annotated[int | None, option("artists: how many share the songs.", "N")] = None
    clustering: Annotated[
        float | None, option("artists: bad songs from all-bad artists.", "SHARE")
    ] = None
    orders: Annotated[int | None, option("fewer-repeats: orders to choose from.", "N")] = None
    recent_days: Annotated[int | None, option("fewer-repeats: days that count as recent.", "N")] = (
        None
    )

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
            flag = min(unused).replace("_", "-")
            raise InputError(
                f"--{flag} does not apply to --shuffle {self.shuffle}. Change one of them."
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


def typed(group: object) -> dict[str, Any]:
    """The options of a group that were given."""
    return {name: value for name, value in vars(group).items() if value is not None}
