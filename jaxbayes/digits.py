"""Numbers as a reader would write them, to the digits that their uncertainty supports."""

import math
from collections.abc import Collection


def to_precision(value: float, sd: float) -> str:
    """Round to the second digit of `sd`, which is about where Monte Carlo error begins."""
    if not (math.isfinite(value) and 0 < sd < math.inf):
        return f"{value:.6g}"
    last_place = math.floor(math.log10(sd)) - 1
    if -8 <= last_place <= 5:
        return f"{value:z.{max(0, -last_place)}f}"
    first_place = math.floor(math.log10(abs(value))) if value else last_place
    return f"{value:.{min(16, max(0, first_place - last_place))}e}"


def plain(value: float, digits: int = 3, sign: str = "") -> str:
    """With at least `digits` significant digits, unless it is whole. A missing one is a dash."""
    if not math.isfinite(value):
        return "\N{EN DASH}"
    whole = 10 ** (digits - 1) <= abs(value) < 1e12
    return _with_minus(format(float(value), f"{sign}z,.0f" if whole else f"{sign}z,.{digits}g"))


def alike(values: Collection[float]) -> list[str]:
    """To one last place, which shows their range to three digits."""
    size = max(values) - min(values) or max(map(abs, values)) or 100
    if not 1e-4 < size < 1e12:
        return [plain(value) for value in values]
    whole = all(value == round(value) for value in values)
    places = 0 if whole else max(0, 2 - math.floor(math.log10(size)))
    return [_with_minus(f"{value:z,.{places}f}") for value in values]


def signed(value: float, places: int = 2) -> str:
    return _with_minus(f"{value:+z.{places}f}")


def brief(value: float) -> str:
    """For an axis or a cell of a map: 1,200, but 15k and 2.5M."""
    for least, unit, letter in (1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k"):
        if least <= abs(value) < 1e12:
            return plain(value / unit) + letter
    return plain(value)


def chance(probability: float) -> str:
    """Never rounded to certainty."""
    if 0.01 <= probability <= 0.99:
        return f"{probability:.0%}"
    return "under 1%" if probability < 0.5 else "over 99%"


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def _with_minus(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")
