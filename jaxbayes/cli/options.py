"""Options that several commands take, and the small syntaxes that they are written in."""

import csv
import json
from typing import Annotated, Any

import typer

from jaxbayes.errors import InputError

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Device = Annotated[str, typer.Option(metavar="KIND", help="auto, cpu or gpu.")]
Level = Annotated[float, typer.Option(help="The probability that intervals hold.")]


def split_list(text: str) -> list[str]:
    """Split at commas. A name that has one goes in double quotes."""
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), []) if item]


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
