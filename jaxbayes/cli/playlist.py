"""`jaxbayes playlist ...`. Only `simulate` and `sweep` import JAX."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from jaxbayes.cli import playlist_options as options
from jaxbayes.cli.options import Seed, Shown, number_lists, numbers, option, with_groups
from jaxbayes.cli.playlist_options import Beliefs, typed
from jaxbayes.cli.printing import (
    leave_output_to_first_process,
    print_json,
    records,
    show_rows,
    write_rows,
)
from jaxbayes.errors import InputError

if TYPE_CHECKING:
    from jaxbayes.playlist import BadLeft, Decision, Discrete

app = typer.Typer(help="Curate a playlist by shuffling it.", no_args_is_help=True)


@app.command()
@with_groups
def heard(
    *,
    songs: options.Songs,
    plays: Annotated[int | None, option("Plays so far.", "N")] = None,
    plays_per_day: options.PlaysPerDay = None,
    log: options.LogFile = None,
    beliefs: Beliefs,
    seed: Seed = 0,
    shown: Shown,
) -> None:
    """How many different songs have I heard?

    With --plays, nothing is taken to be removed, and without --plays-per-day every play is an
    independent pick. With --log, removals are allowed for.
    """
    shown.check(log)
    from jaxbayes import playlist
    from jaxbayes.playlist.distribution import NamedCounts

    answers: list[Any]
    if log is not None and plays is None and plays_per_day is None:
        answers = [playlist.heard_so_far(songs, log, **beliefs.arguments(), seed=seed)]
    elif log is not None or plays is None:
        raise InputError("Give either --plays, with --plays-per-day if you like, or --log FILE.")
    elif beliefs != Beliefs():
        raise InputError("--prior and --removal apply only to a log. Give --log FILE.")
    else:
        questions = playlist.distinct_heard, playlist.repeats, playlist.heard_once
        answers = [ask(songs, plays, plays_per_day=plays_per_day) for ask in questions]
    labels = f"Different songs heard, of {songs:,}", "Repeats", "Songs heard exactly once"
    counts = NamedCounts(dict(zip(labels, answers, strict=False)))
    shown.write_report(counts)
    if shown.as_json:
        keys = "heard", "repeats", "heard_once"
        print_json(dict(zip(keys, map(as_numbers, answers), strict=False)))
        return
    print(counts)
    if log is None and plays_per_day is None:
        print(
            "This assumes that each play is an independent pick. "
            "For daily shuffles, give --plays-per-day."
        )


@app.command()
@with_groups
def remaining(plays: options.LogOrTotals, beliefs: Beliefs, shown: Shown) -> None:
    """How many bad songs remain?"""
    if plays.log and plays.plays_per_day is not None:
        raise InputError("--plays-per-day applies only to --played: a log has its own days.")
    log = plays.as_log(beliefs)
    shown.check(plays.log)
    from jaxbayes.playlist import bad_left

    left = bad_left(plays.songs, log, **beliefs.arguments())
    shown.write_report(left)
    if shown.as_json:
        print_json(_remaining_as_json(left))
    else:
        none_left = f"The chance that none is left: {left.cdf(0):.3g}."
        print(left.finding, none_left, left.assumptions, sep="\n")


@app.command()
@with_groups
def stop(
    *,
    plays: options.LogOrTotals,
    rule: options.RuleOptions,
    beliefs: Beliefs,
    seed: Seed = 0,
    shown: Shown,
) -> None:
    """Can I stop, and if not, when?"""
    log = plays.as_log(beliefs)
    shown.check(plays.log)
    from jaxbayes.playlist import should_stop

    given = beliefs.arguments() | typed(rule)
    decision = should_stop(plays.songs, log, **given, plays_per_day=plays.plays_per_day, seed=seed)
    shown.write_report(decision)
    if shown.as_json:
        print_json(decision_as_json(decision))
    else:
        print(decision)


@app.command()
@with_groups
def status(
    *,
    files: options.Exports,
    goal: options.GoalOptions,
    beliefs: Beliefs,
    plays_per_day: options.PlaysPerDay = None,
    output: Annotated[Path | None, Option(help="Write the songs not yet heard here.")] = None,
    seed: Seed = 0,
    shown: Shown,
) -> None:
    """Answer all three questions from a Spotify export.

    Bad songs left and when to stop need --original, since no export records a removal.
    """
    shown.check(files.history, files.playlist, files.original, table=output)
    from jaxbayes.playlist import status

    given = typed(files) | typed(goal) | beliefs.arguments()
    found = status(**given, plays_per_day=plays_per_day, seed=seed)
    if output:
        write_rows(found.unheard_songs, output)
    shown.write_report(found)
    if shown.as_json:
        decision = None if found.decision is None else decision_as_json(found.decision)
        print_json(
            vars(found) | {"decision": decision, "unheard_songs": records(found.unheard_songs)}
        )
    else:
        print(found)


@app.command()
@with_groups
def simulate(
    *,
    songs: options.Songs,
    plays_per_day: Annotated[str, option("A list is taken in turn.", "N[,N...]")],
    bad: Annotated[int | None, option("Bad songs at the start.", "N")] = None,
    log: Annotated[str | None, option("Instead of --bad: go on from this log.", "FILE")] = None,
    days: Annotated[int | None, option("Optional with a rule.", "N")] = None,
    runs: options.Runs = 10_000,
    removal: options.Removal = "1",
    plays_variance: Annotated[float | None, Option(help="Makes day lengths vary.")] = None,
    shuffle: options.ShuffleOptions,
    run: options.RunOptions,
    output: Annotated[Path | None, Option(help="Write each day's summary here.")] = None,
    shown: Shown,
) -> None:
    """Simulate many listeners in one setting."""
    if (bad is None) == (log is None):
        raise InputError("Give either --bad, or --log FILE to draw it from the posterior.")
    shown.check(log, table=output)
    from jaxbayes import playlist

    lengths, beliefs = numbers("--plays-per-day", plays_per_day), Beliefs(run.prior, removal)
    kind, *others = shuffle.shuffles()
    if others:
        raise InputError(
            f"--shuffle is {shuffle.shuffle!r}. Give one kind, or use sweep for several."
        )
    start: dict[str, Any]
    if log is None:
        start = {"songs": songs, "bad": bad, "removal": beliefs.removal_chance()}
    else:
        left = playlist.bad_left(songs, log, **beliefs.arguments())
        start = {"songs": left.songs_left, "bad": left, "removal": left.removal}
    result = playlist.simulate(
        **start,
        plays_per_day=lengths if len(lengths) > 1 else lengths[0],
        days=days,
        runs=runs,
        shuffle=kind,
        plays_variance=plays_variance,
        **run.arguments(has_log=log is not None),
    )
    if output or shown.report or shown.as_json:
        by_day = result.by_day  # which may need all the processes of a cluster
    leave_output_to_first_process()
    if output:
        write_rows(by_day, output)
    shown.write_report(result)
    if shown.as_json:
        summary = result.summary().to_dict("index")
        print_json({"runs": runs, "summary": summary, "by_day": records(by_day)})
    else:
        print(result)


@app.command()
@with_groups
def sweep(
    *,
    grid: options.SweepAxes,
    runs: options.Runs = 1000,
    shuffle: options.ShuffleOptions,
    run: options.RunOptions,
    output: Annotated[Path | None, Option(help="Write to this .csv or .parquet.")] = None,
    shown: Shown,
) -> None:
    """Simulate every combination of the values given. Prints CSV unless told otherwise."""
    shown.check(table=output)
    axes = number_lists(grid)
    from jaxbayes.playlist import sweep

    frame = sweep(**axes | run.arguments(), runs=runs, shuffle=shuffle.shuffles())
    leave_output_to_first_process()
    shown.write_report(frame)
    show_rows([frame], output, shown.as_json)


def as_numbers(law: "Discrete") -> dict[str, object]:
    low, high = law.interval(0.95)
    quantiles = {"low": low, "median": law.median(), "high": high}
    return {"mean": law.mean(), "sd": law.std(), **quantiles, "method": law.method}


def decision_as_json(decision: "Decision") -> dict[str, object]:
    plain = "stop", "probability", "days_left", "days_without_shuffling", "plays_per_day", "advice"
    return (
        {name: getattr(decision, name) for name in plain}
        | {"goal": str(decision.rule.goal), "days_to_goal": as_numbers(decision.days_to_goal)}
        | _remaining_as_json(decision.bad_left)
    )


def _remaining_as_json(left: "BadLeft") -> dict[str, object]:
    plain = "songs_left removed unheard removal removal_interval uneven_plays assumptions"
    found = {"bad_left": as_numbers(left), "probability_none_left": float(left.cdf(0))}
    return found | {name: getattr(left, name) for name in plain.split()}
