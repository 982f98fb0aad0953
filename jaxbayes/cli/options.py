"""How options are declared and grouped, those that commands share, and their small syntaxes."""

import csv
import inspect
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Protocol

import typer
from typer.models import OptionInfo

from jaxbayes.errors import InputError
from jaxbayes.files import check_outputs

_LONGEST_RANGE = 1_000_000

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Device = Annotated[str, typer.Option(metavar="KIND", help="auto, cpu or gpu.")]
Level = Annotated[float, typer.Option(help="The probability that intervals hold.")]


def option(
    help: str, metavar: str = "COLUMN", parser: Callable[[str], object] | None = None
) -> OptionInfo:
    return typer.Option(help=help, metavar=metavar, parser=parser)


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


class Reportable(Protocol):
    def report(self, path: Path, /) -> object: ...


@dataclass
class Shown:
    """Where the answer goes."""

    report: Annotated[Path | None, option("Write a page to this .html file.", "FILE")] = None
    as_json: AsJson = False

    def check(self, *inputs: str | None, table: Path | None = None) -> None:
        check_outputs(inputs, table=table, page=self.report)

    def write_report(self, result: Reportable) -> None:
        if self.report:
            result.report(self.report)
            print(f"Wrote the report to {self.report}.", file=sys.stderr)


def split_list(text: str) -> list[str]:
    """Split at commas. A name that has one goes in double quotes."""
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), []) if item]


def numbers(flag: str, text: str) -> list[Any]:
    """`1,2.5,10:30:10` as 1, 2.5, 10, 20, 30."""
    found: list[float] = []
    problem = InputError(
        f"{flag} is {text!r}. Give numbers like 20,40,60, or a range like 20:60:10."
    )
    for item in split_list(text):
        try:
            first, *rest = map(float, item.split(":"))
            last, step = rest if len(rest) > 1 else (*(rest or [first]), 1.0)
            count = int((last - first) / step + 1e-9) + 1
        except (ValueError, ZeroDivisionError, OverflowError):
            raise problem from None
        if count > _LONGEST_RANGE:
            raise InputError(
                f"{flag} has {count:,} values. Take a larger step, or a shorter range."
            )
        if count < 1:
            raise problem
        found += [round(first + index * step, 12) for index in range(count)]
    if not found:
        raise problem
    return [int(value) if value.is_integer() else value for value in found]


def number_lists(group: object) -> dict[str, Any]:
    """The numbers of each option of a group that was given."""
    given = ((name, text) for name, text in vars(group).items() if text is not None)
    return {name: numbers(f"--{name.replace('_', '-')}", text) for name, text in given}


def split_pairs(flag: str, given: list[str] | None, example: str) -> dict[str, str | float] | None:
    """`a=b,c=0.2` as a dict, with numbers as numbers."""
    pairs: dict[str, str | float] = {}
    for item in (item for text in given or () for item in split_list(text)):
        name, equals, value = (part.strip() for part in item.rpartition("="))
        if not (name and equals and value) or name in pairs:
            raise InputError(f"{flag} has {item!r}. Give each name once, like {example}.")
        try:
            pairs[name] = float(value)
        except ValueError:
            pairs[name] = value
    return pairs or None


def parse_json(flag: str, text: str, example: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{flag} is not JSON ({error}). Write it like {example}.") from None
