"""`jaxbayes engagement fit|score|compare`"""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxbayes.checks import interval_level
from jaxbayes.cli.engagement_output import comparison_as_text, fit_as_json, fit_as_text
from jaxbayes.cli.options import (
    AsJson,
    Device,
    Level,
    Seed,
    parse_json,
    split_list,
    split_pairs,
)
from jaxbayes.cli.printing import leave_output_to_first_process, print_json, records
from jaxbayes.errors import ConvergenceWarning
from jaxbayes.files import check_outputs

if TYPE_CHECKING:
    from jaxbayes.engagement import Fit

app = typer.Typer(help="Score users and compare groups.", no_args_is_help=True)

Data = Annotated[str, typer.Argument(metavar="FILE", help="A CSV or Parquet file, or a glob.")]
Saved = Annotated[str, typer.Argument(metavar="FIT", help="A file written by fit --save.")]
Scores = Annotated[Path | None, typer.Option(help="Write the scores to this .csv or .parquet.")]


def _text(help: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(help=help, metavar=metavar)


@app.command()
def fit(
    data: Data,
    columns: Annotated[str | None, _text("The signals. Default: all numbers.", "A,B,C")] = None,
    id: Annotated[str | None, _text("Written beside the scores.")] = None,
    group: Annotated[str | None, _text("Labels of the groups to compare.")] = None,
    outcome: Annotated[str | None, _text("Never used as a signal.")] = None,
    anchor: Annotated[str | None, _text("Gives engagement its units and direction.")] = None,
    errors: Annotated[list[str] | None, _text("Known sds.", "x=x_err,y=0.2")] = None,
    error_corr: Annotated[list[str] | None, _text("Their correlations.", "x:y=corxy")] = None,
    noise: Annotated[
        str,
        _text("auto, diagonal, equal, none, the columns with scatter, or a JSON matrix.", "KIND"),
    ] = "auto",
    transform: Annotated[str, _text("auto, none, rank or log1p.", "KIND")] = "auto",
    priors: Annotated[str | None, _text('Like {"slope": "normal(0, 2)"}.', "JSON")] = None,
    sampler: Annotated[str, _text("auto or nuts.", "KIND")] = "auto",
    chains: int = 4,
    draws: Annotated[int, typer.Option(help="For each chain.")] = 1000,
    scores: Scores = None,
    save: Annotated[Path | None, typer.Option(help="Write the fit to this file.")] = None,
    level: Level = 0.95,
    seed: Seed = 0,
    device: Device = "auto",
    memory: Annotated[
        float | None, _text("What rows may take. Default: half of what is free.", "GIB")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Resume from this file if killed.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a table with one row for each user."""
    check_outputs([data], save, checkpoint, table=scores)
    interval_level(level)
    correlations = split_pairs("--error-corr", error_corr, "x:y=corxy") or {}
    options: dict[str, Any] = {
        "columns": None if columns is None else split_list(columns),
        "errors": split_pairs("--errors", errors, "x=x_err,y=0.2"),
        "error_corr": {tuple(pair.split(":")): value for pair, value in correlations.items()},
        "noise": _noise(noise),
        "priors": priors and parse_json("--priors", priors, '{"slope": "normal(0, 2)"}'),
    }
    from jaxbayes import engagement
    from jaxbayes.engine import cluster
    from jaxbayes.readers.sources import open_source

    source = open_source(data, share=(cluster.rank(), cluster.size()))
    result = engagement.fit(
        source,
        id=id,
        group=group,
        outcome=outcome,
        anchor=anchor,
        transform=transform,
        sampler=sampler,
        chains=chains,
        draws=draws,
        seed=seed,
        device=device,
        memory=memory,
        checkpoint=checkpoint,
        **options,
    )
    leave_output_to_first_process()
    # Half a run is shown, but must not take the place of a finished one's files.
    interrupted = result.diagnostics.interrupted
    if save and not interrupted:
        result.save(save)
        print(f"Saved the fit to {save}.", file=sys.stderr)
    if scores and not interrupted:
        count = result.write_scores(source, scores, level=level, device=device)
        print(f"Wrote {count:,} scores to {scores}.", file=sys.stderr)
    if as_json:
        print_json(fit_as_json(result, level))
    else:
        print(fit_as_text(result, level))
    if interrupted:
        print("Interrupted: no file was written.", file=sys.stderr)
        raise typer.Exit(130)


@app.command()
def score(
    saved: Saved,
    data: Data,
    scores: Scores = None,
    level: Level = 0.95,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score users with a saved fit. Prints CSV unless told otherwise."""
    check_outputs([saved, data], table=scores)
    from jaxbayes.readers.sources import open_source
    from jaxbayes.report.tables import print_csv, write_table

    leave_output_to_first_process()
    result, source = _load(saved), open_source(data)
    frames: Any = result.score_chunks(source, level=level, device=device)
    frames = list(frames) if as_json else frames
    for name, effect in (
        (result.design.id, "the scores have no ids"),
        (result.design.group, "users are scored as members of the whole population"),
    ):
        if name is not None and not source.head.has(name):
            warnings.warn(f"{data} has no column {name!r}, so {effect}.", stacklevel=1)
    if scores:
        print(f"Wrote {write_table(frames, scores):,} scores to {scores}.", file=sys.stderr)
    if as_json:
        print_json([row for frame in frames for row in records(frame)])
    elif not scores:
        print_csv(frames)


@app.command()
def compare(
    saved: Saved,
    baseline: Annotated[str | None, _text("Default: the first group.", "GROUP")] = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Compare the groups of a saved fit."""
    comparison = _load(saved).compare(baseline=baseline, level=level)
    if as_json:
        print_json(records(comparison))
    else:
        print(comparison_as_text(comparison, level))


def _load(path: str) -> "Fit":
    from jaxbayes.engagement.result import load

    result = load(path)
    if not result.diagnostics.ok:
        warnings.warn(result.diagnostics.verdict, ConvergenceWarning, stacklevel=1)
    return result


def _noise(text: str) -> Any:
    if text.lstrip().startswith("["):
        return parse_json("--noise", text, "[[0.04, 0], [0, 0.25]]")
    names = split_list(text)
    return names[0] if len(names) == 1 else names
