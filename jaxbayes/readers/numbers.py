"""Numbers written as text: blanks, booleans, decimal commas, thousands and currencies."""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

_BLANKS = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", r"\n"]
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_OTHER_MARK = {".": ",", ",": "."}
_SPELLINGS = (  # what shows that a column has one, the spelling, and its plain form
    (r"\x{2212}", r"\x{2212}", "-"),
    (r"[\p{Zs}'\x{2019}]\d", r"[\p{Zs}'\x{2019}](\d{3})\b", r"\1"),
    (r"[)-]\p{Zs}*\p{Sc}?$", r"^\(([\d.,]+%?)\)$|^([\d.,]+)-$", r"-\1\2"),
    ("%", r"^([+-]?[\d.,]+)\p{Zs}*%$", r"\1e-2"),
)


class Unreadable(Exception):
    def __init__(self, row: int, reason: str) -> None:
        self.row, self.reason = row, reason


def parse(
    text: pa.ChunkedArray, mark_elsewhere: Callable[[], str | None], semicolons: bool
) -> pa.ChunkedArray:
    """Floats, null where blank. Other columns settle a column that reads two ways, like 1,234."""
    if _fits(_tidy(text.drop_null()[:200]), ".") and not _reads_both_ways(text[:200]):
        try:
            return pc.cast(text, pa.float64())
        except pa.ArrowInvalid:
            pass  # further down there is padding, a word or a separator
    text = _tidy(text)
    marks = [mark for mark in _OTHER_MARK if _fits(text, mark)]
    if not marks:
        matches = max((_matches(text, m) for m in _OTHER_MARK), key=lambda m: pc.sum(m).as_py())
        raise Unreadable(
            pc.index(matches, False).as_py(),
            "is not a number like the others. Correct it, or leave the cell blank.",
        )
    mark = marks[0] if len(marks) == 1 else _settle(text, mark_elsewhere, semicolons)
    plain = pc.replace_substring(pc.replace_substring(text, _OTHER_MARK[mark], ""), mark, ".")
    return pc.cast(plain, pa.float64())


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def without_blanks(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Null in place of the words that exports write for a missing value."""
    if not is_text(column):
        return column
    words = pc.ascii_lower(pc.ascii_trim_whitespace(column)).cast(pa.string())
    return pc.if_else(pc.is_in(words, pa.array(_BLANKS)), None, column)


def mostly_numbers(text: pa.ChunkedArray) -> bool:
    text = _tidy(text)
    share = pc.mean(pc.or_(_matches(text, "."), _matches(text, ","))).as_py()
    return share is None or share > 0.5


def decimal_mark(columns: list[pa.ChunkedArray]) -> str | None:
    """The mark used by the columns that can be read only one way, if they agree."""
    fitting = [[mark for mark in _OTHER_MARK if _fits(text, mark)] for text in map(_tidy, columns)]
    certain = {marks[0] for marks in fitting if len(marks) == 1}
    return certain.pop() if len(certain) == 1 else None


def _settle(
    text: pa.ChunkedArray, mark_elsewhere: Callable[[], str | None], semicolons: bool
) -> str:
    marked = pc.match_substring_regex(text, "[.,]")
    if not pc.any(marked).as_py():
        return "."
    # Three decimals on every value is ordinary; on all but the small ones, it looks like thousands.
    mark, all_pointed = mark_elsewhere(), pc.all(pc.match_substring(text, ".")).as_py()
    # Semicolons come from places where a point marks thousands, so there it takes more to tell.
    if all_pointed and (mark == "." or not (mark or semicolons)):
        return "."
    if mark and not all_pointed:
        return mark
    raise Unreadable(
        pc.index(marked, True).as_py(),
        "could hold a decimal mark or a thousands separator. "
        "Save the file without thousands separators, with a decimal point, "
        "and with commas between cells.",
    )


def _reads_both_ways(text: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring(text, ".")).as_py()) and _fits(_tidy(text), ",")


def _fits(text: pa.ChunkedArray, mark: str) -> bool:
    return pc.all(_matches(text, mark)).as_py() is not False


def _matches(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}]\d{{3}})+)"
    number = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    return pc.match_substring_regex(text, rf"^[+-]?({number}|inf|infinity)$")


def _tidy(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without what a spreadsheet's formats add, but for the decimal and thousands marks."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text)).cast(pa.string())
    odd = text.filter(pc.match_substring_regex(text, r"[^\d.,e+-]|\d-$"))
    if len(odd):
        words, values = map(pa.array, zip(*_WORDS.items(), strict=True))
        text = pc.coalesce(values.take(pc.index_in(text, words)), text)
        # Only one currency is dropped, so that an amount in another is not taken for the same.
        symbols = pc.extract_regex(odd, r"(?P<symbol>\p{Sc})").drop_null()
        symbol = re.escape(symbols[0]["symbol"].as_py()) if len(symbols) else r"\$"
        currency = rf"^([(+\x{{2212}}-]?)\p{{Zs}}*{symbol}\p{{Zs}}*|\p{{Zs}}*{symbol}([)-]?)$"
        for sign, pattern, plain in (r"\p{Sc}", currency, r"\1\2"), *_SPELLINGS:
            if pc.any(pc.match_substring_regex(odd, sign)).as_py():
                text = pc.replace_substring_regex(text, pattern, plain)
    return pc.if_else(pc.is_in(text, pa.array(_BLANKS)), None, text)
