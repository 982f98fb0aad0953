"""`jaxbayes engagement`, and its commands that use a saved fit."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxbayes.cli import engagement_events, engagement_fit
from jaxbayes.cli.engagement_output import Row, check_as_json, comparison_as_text
from jaxbayes.cli.options import AsJson, Data, Device, Level, Scores, Seed, numbers, text_option
from jaxbayes.cli.printing import leave_output_to_first_process, print_json, records, show_rows
from jaxbayes.errors import ConvergenceWarning, InputError
from jaxbayes.files import check_outputs

if TYPE_CHECKING:
    from jaxbayes.engagement import Fit

app = typer.Typer(help="Score users and compare groups.", no_args_is_help=True)
app.command()(engagement_fit.fit)
app.command()(engagement_events.events)

Saved = Annotated[str, typer.Argument(metavar="FIT", help="A file written by fit --save.")]
Output = Annotated[Path | None, typer.Option(help="Write to this .csv or .parquet.")]


@app.command()
def score(
    saved: Saved,
    data: Data,
    scores: Scores = None,
    level: Level = 0.95,
    end: Annotated[str | None, text_option("For an event log: of the window.", "TIME")] = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score users with a saved fit. Prints CSV unless told otherwise."""
    check_outputs([saved, data], table=scores)
    from jaxbayes.readers.sources import open_source

    leave_output_to_first_process()
    result, source = _load(saved), open_source(data)
    until = getattr(result, "until", None)
    if end is not None and until is None:
        raise InputError(f"--end is for fits to event logs, and {saved} is a fit to a table.")
    result = result if until is None or end is None else until(end)
    for name, effect in (
        (result.design.id, "the scores have no ids"),
        (result.design.group, "users are scored as members of the whole population"),
    ):
        if until is None and name is not None and not source.head.has(name):
            warnings.warn(f"{data} has no column {name!r}, so {effect}.", stacklevel=1)
    show_rows(result.score_chunks(source, level=level, device=device), scores, as_json, "scores")


@app.command()
def compare(
    saved: Saved,
    baseline: Annotated[str | None, text_option("Default: the first group.", "GROUP")] = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Compare the groups of a saved fit."""
    comparison = _load(saved).compare(baseline=baseline, level=level)
    if as_json:
        print_json(records(comparison))
    else:
        print(comparison_as_text(comparison, level))


@app.command()
def check(
    saved: Saved,
    data: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="Default: the rows fitted.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether one score describes the data."""
    found = _load(saved).check(data)
    if as_json:
        print_json(check_as_json(found))
    else:
        print(found)


@app.command()
def report(
    saved: Saved,
    page: Annotated[Path, typer.Argument(metavar="PAGE", help="The .html file to write.")],
    data: Annotated[str | None, text_option("Users to show.", "FILE")] = None,
    row: Row = None,
    level: Level = 0.95,
) -> None:
    """Write a page about a saved fit."""
    check_outputs([saved, *filter(None, [data])], page, table=None)
    _load(saved).report(page, data, row=row, level=level)
    print(f"Wrote the report to {page}.", file=sys.stderr)


@app.command()
def predict(
    saved: Saved,
    data: Data,
    column: Annotated[str, text_option("The one to predict.")],
    output: Output = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Predict one column from the others."""
    check_outputs([saved, data], table=output)
    show_rows([_load(saved).predict(data, column, level=level)], output, as_json)


@app.command()
def explain(saved: Saved, data: Data, output: Output = None, as_json: AsJson = False) -> None:
    """Show what each column added to each score."""
    check_outputs([saved, data], table=output)
    show_rows([_load(saved).explain(data)], output, as_json)


@app.command()
def curve(
    saved: Saved,
    theta: Annotated[str, text_option("Scores, as a list or a range.", "-3:3:0.5")] = "-3:3:0.5",
    output: Output = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Show each column along engagement, in its own units."""
    check_outputs([saved], table=output)
    show_rows([_load(saved).curve(numbers("--theta", theta), level=level)], output, as_json)


@app.command()
def sweep(
    users: Annotated[str, text_option("In both groups together.", "N[,N...]")],
    difference: Annotated[str, text_option("In population sds.", "D[,D...]")],
    saved: Annotated[str | None, typer.Argument(metavar="[FIT]", help="Gives the line.")] = None,
    noise: Annotated[str, text_option("A factor on the noise.", "F[,F...]")] = "1",
    slope: Annotated[str | None, text_option("Instead of a fit.", "1,0.8,0.5")] = None,
    noise_sd: Annotated[str | None, text_option("One, or one for each slope.", "SD")] = None,
    fits: Annotated[int, typer.Option(help="For each setting.")] = 200,
    power: Annotated[float, typer.Option(help="What users_needed aims at.")] = 0.8,
    output: Output = None,
    level: Level = 0.95,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Simulate and fit two groups many times, for bias, coverage and power."""
    check_outputs([saved] if saved else [], table=output)
    texts = {
        "users": users,
        "difference": difference,
        "noise": noise,
        "slope": slope,
        "noise_sd": noise_sd,
    }
    grid: Any = {
        n: numbers(f"--{n.replace('_', '-')}", t) for n, t in texts.items() if t is not None
    }
    from jaxbayes import engagement

    fit = _load(saved) if saved else None
    table = engagement.sweep(fit, **grid, fits=fits, power=power, level=level, seed=seed)
    show_rows([table], output, as_json)


def _load(path: str) -> "Fit":
    from jaxbayes.engagement.result import load

    result = load(path)
    if not result.diagnostics.ok:
        warnings.warn(result.diagnostics.verdict, ConvergenceWarning, stacklevel=1)
    return result
