"""Options that several commands take, and the small syntaxes that they are written in."""

import csv
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxbayes.errors import InputError

_LONGEST_RANGE = 1_000_000

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Device = Annotated[str, typer.Option(metavar="KIND", help="auto, cpu or gpu.")]
Data = Annotated[str, typer.Argument(metavar="FILE", help="A table, or a glob of them.")]
Scores = Annotated[Path | None, typer.Option(help="Write the scores to this .csv or .parquet.")]
Level = Annotated[float, typer.Option(help="The probability that intervals hold.")]


def split_list(text: str) -> list[str]:
    """Split at commas. A name that has one goes in double quotes."""
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), []) if item]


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
        if count > _LONGEST_RANGE:
            raise InputError(
                f"{option} has {count:,} values. Take a larger step, or a shorter range."
            )
        if count < 1:
            raise problem
        found += [round(first + index * step, 12) for index in range(count)]
    if not found:
        raise problem
    return [int(value) if value.is_integer() else value for value in found]


def split_pairs(option: str, given: list[str] | None, example: str) -> dict[str, Any] | None:
    """`a=b,c=0.2` as a dict, with numbers as numbers."""
    pairs: dict[str, Any] = {}
    for item in (item for text in given or () for item in split_list(text)):
        name, equals, value = (part.strip() for part in item.rpartition("="))
        if not (name and equals and value) or name in pairs:
            raise InputError(f"{option} has {item!r}. Give each name once, like {example}.")
        try:
            pairs[name] = float(value)
        except ValueError:
            pairs[name] = value
    return pairs or None


def parse_json(option: str, text: str, example: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{option} is not JSON ({error}). Write it like {example}.") from None


def text_option(help: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(help=help, metavar=metavar)
