"""`jaxbayes playlist simulate|sweep`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxbayes.cli import playlist_options as options
from jaxbayes.cli.options import AsJson, Device, Level, Seed, numbers
from jaxbayes.cli.printing import (
    leave_output_to_first_process,
    print_json,
    records,
    show_rows,
    write_rows,
)
from jaxbayes.errors import InputError
from jaxbayes.files import check_outputs


def simulate(
    context: typer.Context,
    songs: options.Songs,
    plays_per_day: Annotated[
        str, typer.Option(metavar="N[,N...]", help="A list is taken in turn.")
    ],
    bad: Annotated[int | None, typer.Option(metavar="N", help="Bad songs at the start.")] = None,
    log: Annotated[
        str | None, typer.Option(metavar="FILE", help="Instead of --bad: go on from this log.")
    ] = None,
    days: Annotated[int | None, typer.Option(metavar="N", help="Optional with a rule.")] = None,
    runs: options.Runs = 10_000,
    removal: options.Removal = "1",
    plays_variance: Annotated[float | None, typer.Option(help="Makes day lengths vary.")] = None,
    shuffle: options.Shuffle = "uniform",
    weights: options.Weights = None,
    artists: options.Artists = None,
    clustering: options.Clustering = None,
    orders: options.Orders = None,
    recent_days: options.RecentDays = None,
    stop: options.Stop = False,
    at_most: options.AtMost = None,
    share: options.Share = None,
    confidence: options.Confidence = None,
    prior: options.Prior = "1,1",
    clean_run: options.CleanRun = None,
    output: Annotated[Path | None, typer.Option(help="Write each day's summary here.")] = None,
    level: Level = 0.95,
    seed: Seed = 0,
    device: Device = "auto",
    report: options.Report = None,
    as_json: AsJson = False,
) -> None:
    """Simulate many listeners in one setting."""
    if (bad is None) == (log is None):
        raise InputError("Give either --bad, or --log FILE to draw it from the posterior.")
    check_outputs([log] if log else [], report, table=output)
    from jaxbayes import playlist

    lengths = numbers("--plays-per-day", plays_per_day)
    kinds = options.shuffles(context.params)
    if len(kinds) > 1:
        raise InputError(f"--shuffle is {shuffle!r}. Give one kind, or use sweep for several.")
    start: dict[str, Any] = {"songs": songs, "bad": bad}
    if log is None:
        start["removal"] = options.one_number("--removal", removal)
    else:
        left = playlist.bad_left(songs, **options.log_arguments(context.params))
        start = {"songs": left.songs_left, "bad": left, "removal": left.removal}
    result = playlist.simulate(
        **start,
        plays_per_day=lengths if len(lengths) > 1 else lengths[0],
        days=days,
        runs=runs,
        shuffle=kinds[0],
        stop=options.stop_rule(context.params),
        plays_variance=plays_variance,
        level=level,
        seed=seed,
        device=device,
    )
    by_day: Any = result.by_day if output or report or as_json else None  # may take all processes
    leave_output_to_first_process()
    if output:
        write_rows(by_day, output)
    options.write_report(result.report, report)
    if as_json:
        summary = result.summary().to_dict("index")
        print_json({"runs": runs, "summary": summary, "by_day": records(by_day)})
    else:
        print(result)


def sweep(
    context: typer.Context,
    songs: options.Grid,
    bad: options.Grid,
    plays_per_day: options.Grid,
    days: options.OptionalGrid = None,
    runs: options.Runs = 1000,
    removal: options.Grid = "1",
    plays_variance: options.OptionalGrid = None,
    shuffle: options.Shuffle = "uniform",
    weights: options.Weights = None,
    artists: options.Artists = None,
    clustering: options.Clustering = None,
    orders: options.Orders = None,
    recent_days: options.RecentDays = None,
    stop: options.Stop = False,
    at_most: options.AtMost = None,
    share: options.Share = None,
    confidence: options.Confidence = None,
    prior: options.Prior = "1,1",
    clean_run: options.CleanRun = None,
    output: Annotated[Path | None, typer.Option(help="Write to this .csv or .parquet.")] = None,
    level: Level = 0.95,
    seed: Seed = 0,
    device: Device = "auto",
    report: options.Report = None,
    as_json: AsJson = False,
) -> None:
    """Simulate every combination of the values given. Prints CSV unless told otherwise."""
    check_outputs([], report, table=output)
    texts = {"songs": songs, "bad": bad, "plays_per_day": plays_per_day, "days": days}
    texts |= {"removal": removal, "plays_variance": plays_variance}
    grid: dict[str, Any] = {
        name: numbers(f"--{name.replace('_', '-')}", text)
        for name, text in texts.items()
        if text is not None
    }
    from jaxbayes import playlist

    frame: Any = playlist.sweep(
        **grid,
        runs=runs,
        shuffle=options.shuffles(context.params),
        stop=options.stop_rule(context.params),
        level=level,
        seed=seed,
        device=device,
    )
    leave_output_to_first_process()
    options.write_report(frame.report, report)
    show_rows([frame], output, as_json)
