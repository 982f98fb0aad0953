"""`jaxbayes playlist heard|remaining|stop|status`: the exact answers, which need no JAX."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jaxbayes.cli import playlist_options as options
from jaxbayes.cli import playlist_simulation
from jaxbayes.cli.options import AsJson, Seed
from jaxbayes.cli.playlist_json import (
    as_numbers,
    decision_as_json,
    remaining_as_json,
    status_as_json,
)
from jaxbayes.cli.printing import print_json, write_rows
from jaxbayes.errors import InputError
from jaxbayes.files import check_outputs

app = typer.Typer(help="Curate a playlist by shuffling it.", no_args_is_help=True)


@app.command()
def heard(
    context: typer.Context,
    songs: options.Songs,
    plays: Annotated[int | None, typer.Option(metavar="N", help="Plays so far.")] = None,
    plays_per_day: options.PlaysPerDay = None,
    log: options.LogFile = None,
    prior: options.Prior = "1,1",
    removal: options.Removal = "1",
    seed: Seed = 0,
    report: options.Report = None,
    as_json: AsJson = False,
) -> None:
    """How many different songs have I heard?

    With --plays, nothing is taken to be removed, and without --plays-per-day every play is an
    independent pick. With --log, removals are allowed for.
    """
    if (plays is None) == (log is None) or (log and plays_per_day is not None):
        raise InputError("Give either --plays, with --plays-per-day if you like, or --log FILE.")
    if log is None and (prior, removal) != ("1,1", "1"):
        raise InputError("--prior and --removal apply only to a log. Give --log FILE.")
    check_outputs([log] if log else [], report, table=None)
    from jaxbayes import playlist

    if log is None:
        questions = playlist.distinct_heard, playlist.repeats, playlist.heard_once
        answers = [ask(songs, plays, plays_per_day=plays_per_day) for ask in questions]
    else:
        given = options.log_arguments(context.params)
        answers = [playlist.heard_so_far(songs, **given, seed=seed)]
    labels = f"Different songs heard, of {songs:,}", "Repeats", "Songs heard exactly once"
    named = dict(zip(labels, answers, strict=False))
    if report:
        from jaxbayes.playlist.pictures.page import write_answers

        options.write_report(partial(write_answers, named), report)
    if as_json:
        print_json(
            dict(zip(("heard", "repeats", "heard_once"), map(as_numbers, answers), strict=False))
        )
        return
    for label, answer in named.items():
        print(f"{label}: {answer}.")
    if log is None and plays_per_day is None:
        print(
            "This assumes that each play is an independent pick. "
            "For daily shuffles, give --plays-per-day."
        )


@app.command()
def remaining(
    context: typer.Context,
    songs: options.Songs,
    log: options.LogFile = None,
    played: options.Played = None,
    bad: options.FoundBad = None,
    prior: options.Prior = "1,1",
    removal: options.Removal = "1",
    plays_per_day: options.PlaysPerDay = None,
    report: options.Report = None,
    as_json: AsJson = False,
) -> None:
    """How many bad songs remain?"""
    if log and plays_per_day is not None:
        raise InputError("--plays-per-day applies only to --played: a log has its own days.")
    given = options.log_arguments(context.params)
    check_outputs([log] if log else [], report, table=None)
    from jaxbayes.playlist import bad_left

    left = bad_left(songs, **given)
    options.write_report(left.report, report)
    if as_json:
        print_json(remaining_as_json(left))
    else:
        none_left = f"The chance that none is left: {left.cdf(0):.3g}."
        print(left.finding, none_left, left.assumptions, sep="\n")


@app.command()
def stop(
    context: typer.Context,
    songs: options.Songs,
    log: options.LogFile = None,
    played: options.Played = None,
    bad: options.FoundBad = None,
    at_most: options.AtMost = None,
    share: options.Share = None,
    confidence: options.Confidence = None,
    prior: options.Prior = "1,1",
    removal: options.Removal = "1",
    clean_run: options.CleanRun = None,
    plays_per_day: options.PlaysPerDay = None,
    seed: Seed = 0,
    report: options.Report = None,
    as_json: AsJson = False,
) -> None:
    """Can I stop, and if not, when?"""
    given = options.log_arguments(context.params)
    check_outputs([log] if log else [], report, table=None)
    from jaxbayes.playlist import should_stop

    rule = options.rule_options(context.params)
    decision = should_stop(songs, **given, **rule, plays_per_day=plays_per_day, seed=seed)
    options.write_report(decision.report, report)
    if as_json:
        print_json(decision_as_json(decision))
    else:
        print(decision)


@app.command()
def status(
    context: typer.Context,
    history: options.History,
    playlist: options.PlaylistFile,
    name: options.Name = None,
    original: options.Original = None,
    since: options.Since = None,
    min_seconds: options.MinSeconds = 0,
    at_most: options.AtMost = None,
    share: options.Share = None,
    confidence: options.Confidence = None,
    prior: options.Prior = "1,1",
    removal: options.Removal = "1",
    plays_per_day: options.PlaysPerDay = None,
    output: Annotated[Path | None, typer.Option(help="Write the songs not yet heard here.")] = None,
    seed: Seed = 0,
    report: options.Report = None,
    as_json: AsJson = False,
) -> None:
    """Answer all three questions from a Spotify export.

    Bad songs left and when to stop need --original, since no export records a removal.
    """
    check_outputs([*filter(None, (history, playlist, original))], report, table=output)
    from jaxbayes.playlist import status

    found = status(
        history=history,
        playlist=playlist,
        name=name,
        original=original,
        since=since,
        min_seconds=min_seconds,
        **options.rule_options(context.params),
        **options.model_arguments(prior, removal),
        plays_per_day=plays_per_day,
        seed=seed,
    )
    if output:
        write_rows(found.unheard_songs, output)
    options.write_report(found.report, report)
    if as_json:
        print_json(status_as_json(found))
    else:
        print(found)


app.command()(playlist_simulation.simulate)
app.command()(playlist_simulation.sweep)
