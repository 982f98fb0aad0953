"""`jaxbayes engagement ...`. Each command imports what it needs, so that --help is instant."""

import sys
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from zipfile import is_zipfile

import typer
from typer import Argument

from jaxbayes.checks import interval_level
from jaxbayes.cli.options import (
    AsJson,
    Device,
    Level,
    Seed,
    Shown,
    number_lists,
    numbers,
    option,
    parse_json,
    split_list,
    split_pairs,
    with_groups,
)
from jaxbayes.cli.printing import (
    leave_output_to_first_process,
    print_json,
    records,
    show_rows,
)
from jaxbayes.digits import percent
from jaxbayes.errors import ConvergenceWarning, InputError
from jaxbayes.files import check_outputs

if TYPE_CHECKING:
    from jaxbayes.engagement import Check, Fit
    from jaxbayes.engagement.frames import Comparison
    from jaxbayes.readers.sources import Source

app = typer.Typer(help="Score users and compare groups.", no_args_is_help=True)

Data = Annotated[str, Argument(metavar="FILE", help="A table, or a glob of them.")]
Saved = Annotated[str, Argument(metavar="FIT", help="A file written by fit --save.")]
Group = Annotated[str | None, option("Labels of the groups to compare.")]
Scores = Annotated[Path | None, option("Write the scores to this .csv or .parquet.", "FILE")]
Output = Annotated[Path | None, option("Write to this .csv or .parquet.", "FILE")]
Row = Annotated[int | None, option("A row for the report to show.", "N")]
Baseline = Annotated[str | None, option("Default: the first group.", "GROUP")]
Pairs = list[str] | None


@dataclass
class TableOptions:
    """The options of `engagement.fit` that an event log does not take."""

    columns: Annotated[str | None, option("The signals. Default: all numbers.", "A,B,C")] = None
    id: Annotated[str | None, option("Written beside the scores.")] = None
    group: Group = None
    outcome: Annotated[str | None, option("Never used as a signal.")] = None
    errors: Annotated[Pairs, option("Known sds.", "x=x_err,y=0.2")] = None
    error_corr: Annotated[Pairs, option("Their correlations.", "x:y=corxy")] = None
    upper_limits: Annotated[Pairs, option("A flag, or the limit.", "y=is_limit")] = None
    lower_limits: Annotated[Pairs, option("Likewise.", "y=100")] = None
    covariates: Annotated[str | None, option("Shift the expected engagement.", "A,B")] = None
    likelihoods: Annotated[
        Pairs, option("auto, normal, or by column: binary, count, amount, normal.", "orders=count")
    ] = None
    priors: Annotated[str | None, option('Like {"slope": "normal(0, 2)"}.', "JSON")] = None
    sampler: Annotated[str, option("auto, exact or nuts.", "KIND")] = "auto"
    memory: Annotated[float | None, option("For rows. Default: half of what is free.", "GIB")] = (
        None
    )
    checkpoint: Annotated[Path | None, option("Resume from this file if killed.", "FILE")] = None

    def arguments(self) -> dict[str, Any]:
        correlations = split_pairs("--error-corr", self.error_corr, "x:y=corxy") or {}
        example = '{"slope": "normal(0, 2)"}'
        kinds = self.likelihoods or ["auto"]
        for_all = kinds in (["auto"], ["normal"])
        return vars(self) | {
            "likelihoods": kinds[0] if for_all else split_pairs("--likelihoods", kinds, "x=count"),
            "columns": None if self.columns is None else split_list(self.columns),
            "errors": split_pairs("--errors", self.errors, "x=x_err,y=0.2"),
            "error_corr": {tuple(pair.split(":")): value for pair, value in correlations.items()},
            "upper_limits": split_pairs("--upper-limits", self.upper_limits, "y=is_limit"),
            "lower_limits": split_pairs("--lower-limits", self.lower_limits, "y=100"),
            "covariates": split_list(self.covariates or ""),
            "priors": self.priors and parse_json("--priors", self.priors, example),
        }


@dataclass
class EventOptions:
    """The options of `engagement.fit_events` that turn a log into a table of users."""

    user: Annotated[str, option("The user's id.")]
    time: Annotated[str, option("When the event happened.")]
    session: Annotated[str | None, option("Ties events together. Default: the day.")] = None
    sums: Annotated[str, option("Added up for each user.", "A,B*C")] = ""
    distinct: Annotated[str, option("Their different values are counted.", "A,B")] = ""
    start: Annotated[str | None, option("Events count from here.", "TIME")] = None
    end: Annotated[str | None, option("Up to, and not including, here.", "TIME")] = None
    group: Group = None
    cohort: Annotated[str | None, option("Group by first week or month.", "PERIOD")] = None
    window: Annotated[float | None, option("From each user's first event.", "DAYS")] = None
    trend: Annotated[str | None, option("Compare each week or month.", "PERIOD")] = None
    before: Annotated[str | None, option("A launch; adjusts for activity until then.", "TIME")] = (
        None
    )
    joined: Annotated[str | None, option("When each user signed up.")] = None
    time_format: Annotated[str | None, option("Like %d/%m/%Y.", "FORMAT")] = None

    def arguments(self) -> dict[str, Any]:
        return vars(self) | {"sums": split_list(self.sums), "distinct": split_list(self.distinct)}


@dataclass
class ModelOptions:
    """The model and its sampling, for a table and for an event log."""

    anchor: Annotated[str | None, option("Gives engagement its units and direction.")] = None
    noise: Annotated[
        str, option("auto, diagonal, equal, none, columns with scatter, or a JSON matrix.", "KIND")
    ] = "auto"
    transform: Annotated[str, option("auto, none, rank or log1p.", "KIND")] = "auto"
    curve: Annotated[str, option("line or piecewise.", "KIND")] = "line"
    knots: Annotated[int | None, option("Of a piecewise curve. Default: 5.", "N")] = None
    outliers: Annotated[bool, typer.Option("--outliers", help="Allow for wild rows.")] = False
    components: Annotated[int, option("Normals that make up the population.", "N")] = 1
    shared_noise: Annotated[list[str] | None, option("One block; may be repeated.", "A,B")] = None
    chains: Annotated[int, option("Independent runs of the sampler.", "N")] = 4
    draws: Annotated[int, option("For each chain.", "N")] = 1000
    seed: Seed = 0
    device: Device = "auto"

    def arguments(self) -> dict[str, Any]:
        if self.noise.lstrip().startswith("["):
            noise = parse_json("--noise", self.noise, "[[0.04, 0], [0, 0.25]]")
        else:
            names = split_list(self.noise)
            noise = names[0] if len(names) == 1 else names
        blocks = [split_list(block) for block in self.shared_noise or ()]
        return vars(self) | {"noise": noise, "shared_noise": blocks}


@dataclass
class FitOutputs(Shown):
    scores: Scores = None
    save: Annotated[Path | None, option("Write the fit to this file.", "FILE")] = None
    level: Level = 0.95

    def check_fit(self, data: str, checkpoint: Path | None = None) -> None:
        check_outputs([data], self.save, checkpoint, table=self.scores, page=self.report)
        interval_level(self.level)

    def show(self, result: "Fit", source: "Source", device: str, row: int | None = None) -> None:
        leave_output_to_first_process()
        # Half a run is shown, but must not take the place of a finished one's files.
        interrupted, level = result.diagnostics.interrupted, self.level
        if self.save and not interrupted:
            result.save(self.save)
            print(f"Saved the fit to {self.save}.", file=sys.stderr)
        if self.scores and not interrupted:
            count = result.write_scores(source, self.scores, level=level, device=device)
            print(f"Wrote {count:,} scores to {self.scores}.", file=sys.stderr)
        if self.report and not interrupted:
            rereads = row is not None or (result.plan and result.plan.window.trend)
            result.report(self.report, source if rereads else None, row=row, level=level)
            print(f"Wrote the report to {self.report}.", file=sys.stderr)
        if self.as_json:
            print_json(fit_as_json(result, level))
        else:
            print(fit_as_text(result, level))
        if interrupted:
            print("Interrupted: no file was written.", file=sys.stderr)
            raise typer.Exit(130)


@dataclass
class Planning:
    """The settings of a sweep, each a list or a range."""

    users: Annotated[str, option("In both groups together.", "N[,N...]")]
    difference: Annotated[str, option("In population sds.", "D[,D...]")]
    noise: Annotated[str, option("A factor on the noise.", "F[,F...]")] = "1"
    slope: Annotated[str | None, option("Instead of a fit.", "1,0.8,0.5")] = None
    noise_sd: Annotated[str | None, option("One, or one for each slope.", "SD")] = None


@app.command()
@with_groups
def fit(
    data: Data, table: TableOptions, model: ModelOptions, outputs: FitOutputs, row: Row = None
) -> None:
    """Fit a table with one row for each user."""
    outputs.check_fit(data, table.checkpoint)
    arguments = table.arguments() | model.arguments()
    from jaxbayes import engagement
    from jaxbayes.engine import cluster
    from jaxbayes.readers.sources import open_source

    source = open_source(data, share=(cluster.rank(), cluster.size()))
    outputs.show(engagement.fit(source, **arguments), source, model.device, row)


@app.command()
@with_groups
def events(
    log: Annotated[str, Argument(metavar="FILE", help="One row for each event; or a glob.")],
    totals: EventOptions,
    model: ModelOptions,
    outputs: FitOutputs,
) -> None:
    """Fit a log with one row for each event."""
    outputs.check_fit(log)
    arguments = totals.arguments() | model.arguments()
    from jaxbayes import engagement
    from jaxbayes.readers.sources import open_source

    source = open_source(log)
    outputs.show(engagement.fit_events(source, **arguments), source, model.device)


@app.command()
def score(
    saved: Saved,
    data: Data,
    scores: Scores = None,
    level: Level = 0.95,
    end: Annotated[str | None, option("For an event log: of the window.", "TIME")] = None,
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
    baseline: Baseline = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Compare the groups of a saved fit."""
    result = _load(saved)
    if as_json:
        print_json(records(result.compare(baseline=baseline, level=level)))
    else:
        print(comparisons_as_text(result, level, baseline))


@app.command()
def compare_columns(
    data: Annotated[str, Argument(metavar="FILE", help="A table with --group, or else a fit.")],
    group: Group = None,
    columns: Annotated[str | None, option("Default: all numbers.", "A,B,C")] = None,
    covariates: Annotated[str | None, option("To adjust for.", "A,B")] = None,
    id: Annotated[str | None, option("Checked for repeats.")] = None,
    baseline: Baseline = None,
    output: Output = None,
    report: Annotated[Path | None, option("Write a page to this .html file.", "FILE")] = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Compare groups in each column, in its own units. It needs no fit."""
    check_outputs([data], table=output, page=report)
    from jaxbayes import engagement

    if group is not None:
        found = engagement.compare_columns(
            data,
            group=group,
            columns=None if columns is None else split_list(columns),
            covariates=split_list(covariates or ""),
            id=id,
            baseline=baseline,
            level=level,
        )
    elif columns or covariates or id or (Path(data).is_file() and not is_zipfile(data)):
        raise InputError(f"To compare the table {data}, name its labels with --group.")
    else:
        found = _load(data).compare_columns(baseline=baseline, level=level)
    if report:
        from jaxbayes.engagement.group_report import write_column_report

        write_column_report(found, report, level)
        print(f"Wrote the report to {report}.", file=sys.stderr)
    if output or as_json:
        show_rows([found], output, as_json)
    else:
        print(columns_as_text(found, level))


@app.command()
def changes(
    saved: Saved,
    log: Annotated[str, Argument(metavar="FILE", help="One row for each event; or a glob.")],
    output: Output = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Say whose activity is falling over a trend, the surest first."""
    check_outputs([saved, log], table=output)
    from jaxbayes.engagement.result import EventFit

    if not isinstance(result := _load(saved), EventFit):
        raise InputError(f"{saved} is a fit to a table. Fit a log, with events --trend month.")
    found = result.changes(log, level=level)
    show_rows([found.sort_values("prob_falling", ascending=False, kind="stable")], output, as_json)


@app.command()
def check(
    saved: Saved,
    data: Annotated[
        str | None, Argument(metavar="[FILE]", help="Default: the rows fitted.")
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
    page: Annotated[Path, Argument(metavar="PAGE", help="The .html file to write.")],
    data: Annotated[str | None, option("Users to show.", "FILE")] = None,
    row: Row = None,
    level: Level = 0.95,
) -> None:
    """Write a page about a saved fit."""
    check_outputs([saved, data], page=page)
    _load(saved).report(page, data, row=row, level=level)
    print(f"Wrote the report to {page}.", file=sys.stderr)


@app.command()
def predict(
    saved: Saved,
    data: Data,
    column: Annotated[str, option("The one to predict.")],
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
    theta: Annotated[str, option("Scores, as a list or a range.", "-3:3:0.5")] = "-3:3:0.5",
    output: Output = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Show each column along engagement, in its own units."""
    check_outputs([saved], table=output)
    show_rows([_load(saved).curve(numbers("--theta", theta), level=level)], output, as_json)


@app.command()
@with_groups
def sweep(
    settings: Planning,
    saved: Annotated[str | None, Argument(metavar="[FIT]", help="Gives the line.")] = None,
    fits: Annotated[int, option("For each setting.", "N")] = 200,
    power: Annotated[float, option("What users_needed aims at.", "CHANCE")] = 0.8,
    output: Output = None,
    level: Level = 0.95,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Simulate and fit two groups many times, for bias, coverage and power."""
    check_outputs([saved], table=output)
    grid = number_lists(settings)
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


def fit_as_text(fit: "Fit", level: float) -> str:
    parts = [repr(fit.summary(level=level))]
    if fit.groups:
        parts.append(comparisons_as_text(fit, level))
    return "\n\n".join(parts)


def fit_as_json(fit: "Fit", level: float) -> dict[str, object]:
    return {
        "users": fit.users,
        "columns": fit.columns,
        "anchor": fit.anchor,
        "groups": fit.groups,
        "transforms": fit.transforms,
        "likelihoods": fit.likelihoods,
        "set_aside": fit.set_aside,
        "notes": [*fit.notes, *fit.posterior.notes],
        "sampler": fit.posterior.sampler,
        "diagnostics": {"ok": fit.diagnostics.ok, "verdict": fit.diagnostics.verdict}
        | asdict(fit.diagnostics),
        "check": check_as_json(fit.check()),
        "parameters": fit.summary(level=level).to_dict("index"),
        "comparison": records(fit.compare(level=level)) if fit.groups else [],
        "column_comparison": records(fit.compare_columns(level=level)) if fit.groups else [],
    }


def check_as_json(check: "Check") -> dict[str, object]:
    facts = ("ok", "verdict", "misfit", "chi_square", "degrees_of_freedom", "p_value")
    return {name: getattr(check, name) for name in facts} | {
        "outputs": check.outputs.to_dict("index"),
        "remedies": check.remedies,
        "columns": check.columns.to_dict("index"),
        "residual_correlations": check.residual_correlations.to_dict("index"),
        "groups": records(check.groups.reset_index()),
    }


def comparisons_as_text(fit: "Fit", level: float, baseline: str | None = None) -> str:
    """The score's, the columns', and what to make of the two together."""
    from jaxbayes.engagement.findings import clear_rows, disagreement, dominance

    scores = fit.compare(baseline=baseline, level=level)
    heading = f"Difference in engagement, in population sds, with a {percent(level)} interval:"
    if fit.experiment:
        heading = heading.replace("Difference", "Difference in differences")
    if fit.metrics is None:
        return f"{heading}\n{scores.as_text()}"
    columns = fit.compare_columns(baseline=baseline, level=level)
    parts = [
        f"{heading}\n{scores.loc[:, :'prob_greater'].as_text()}",
        columns_as_text(columns, level),
        "\n".join([*disagreement(fit, scores, clear_rows(columns, level)), *dominance(fit)]),
    ]
    return "\n\n".join(filter(None, parts))


def columns_as_text(columns: "Comparison", level: float) -> str:
    return (
        f"Difference in each column's mean, in its own units, with a {percent(level)} interval:\n"
        f"{columns.as_text()}"
    )
