"""Checks of arguments that several entry points share."""

from collections.abc import Collection, Iterable
from itertools import islice
from numbers import Integral, Real
from typing import cast

from jaxbayes.errors import InputError


def whole_number(name: str, value: object, *, least: int, most: int | None = None) -> int:
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    number = int(cast(int, value)) if whole else None
    if number is None or number < least or (most is not None and number > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} is {value!r}. Give a whole number {span}.")
    return number


def seed_number(seed: object) -> int:
    if "key" in str(getattr(seed, "dtype", "")) or getattr(seed, "shape", None) == (2,):
        raise InputError("seed is a JAX key. Give a whole number, such as seed=0.")
    return whole_number("seed", seed, least=0)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}. Choose one of {listed(choices)}.")
    return value


def device_name(device: object) -> str:
    name = device.lower() if isinstance(device, str) else device
    return one_of("device", "gpu" if name == "cuda" else name, ("auto", "cpu", "gpu"))


def interval_level(level: object) -> float:
    return fraction("level", level)


def fraction(name: str, value: object, *, ends: bool = False) -> float:
    """A number between 0 and 1, which may be either of them if `ends`."""
    if not isinstance(value, Real) or not (0 < float(value) < 1 or (ends and value in (0, 1))):
        span = "from 0 to 1" if ends else "between 0 and 1"
        raise InputError(f"{name} is {value!r}. Give a number {span}, not a percentage.")
    return float(value)


def listed(items: Iterable[object], most: int = 20) -> str:
    """Quote items for a message, cutting a long list short."""
    first = [repr(item) for item in islice(items, most + 1)]
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")
