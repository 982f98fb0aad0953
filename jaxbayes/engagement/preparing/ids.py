"""A table has one row for each user. Repeated rows would pass for more users."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.errors import InputError
from jaxbayes.readers.numbers import is_text, without_blanks
from jaxbayes.readers.table import Table

MOST_KEYS = 2**21  # of a large file; beyond them, a random share of the ids is followed

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_])|[a-z]I[dD]$")
_COUNT_NAME = re.compile(r"(distinct|unique|total|count|num|n)[\W_]", re.IGNORECASE)
_SUFFIX = r"(id|uuid|guid|key|code|number|num|no|nr|name|hash)?"
_USER_NAMES = [  # from the likeliest: several users may share an account
    re.compile(rf"(id)?({words}){_SUFFIX}")
    for words in (
        "user|customer|cust|member|visitor|person|player|subscriber|uid",
        "client|account|email|device",
        "id|uuid",
    )
]
_FEWEST_IDS = 20  # a column such as `customer` with fewer values holds labels
_GLANCE = 20_000  # rows


def named_like_an_id(name: str) -> bool:
    """`product_id` is, and `distinct_product_id` is not."""
    return bool(_ID_NAME.search(name)) and not named_like_a_count(name)


def named_like_a_count(name: str) -> bool:
    return bool(_COUNT_NAME.match(name))


def recognised_id(table: Table, taken: Collection[str], signals: list[str]) -> str | None:
    """The column that says who the user is, among those that are not `taken` for another use."""
    names = [n for n in table.names if n not in taken and table.names.count(n) == 1]
    for pattern in _USER_NAMES:
        for name in names:
            if pattern.fullmatch(re.sub(r"[\W_]", "", name.lower())):
                first = _first_rows(table, name)
                if len(np.unique(first)) >= (2 if named_like_an_id(name) else _FEWEST_IDS):
                    return name
    # Any other id may be that of a shop or a plan, unless rows that share it are copies.
    for name in filter(named_like_an_id, names):
        first = _first_rows(table, name)
        columns = (table.numbers(signal)[: len(first)] for signal in signals)
        if len(first) and all(np.array_equal(c, c[first], equal_nan=True) for c in columns):
            return name
    return None


def id_keys(table: Table, name: str, *, whole: bool) -> np.ndarray:
    """A number for each id that is not blank, sorted. Chunks of a table agree on them."""
    keys = _keys(_ids(table, name).drop_null(), whole)
    return np.sort(keys) if whole else merged_keys([keys])


def merged_keys(parts: list[np.ndarray]) -> np.ndarray:
    """The smallest hashes. All copies of an id are kept or dropped together."""
    return np.sort(np.concatenate(parts))[:MOST_KEYS].copy()


def repeated_key(keys: np.ndarray) -> int | None:
    repeats = keys[1:][keys[1:] == keys[:-1]]
    return int(repeats[0]) if len(repeats) else None


def places_of(table: Table, name: str, key: int, *, whole: bool) -> list[tuple[object, str]]:
    """Up to two rows of a chunk that have the id with this key, each as the id and its place."""
    ids = _ids(table, name)
    rows, keys = np.flatnonzero(ids.is_valid().to_numpy()), _keys(ids.drop_null(), whole)
    return [(ids[row].as_py(), table.place(None, row)) for row in rows[keys == key][:2].tolist()]


def repeated_id_error(name: str, places: list[tuple[object, str]]) -> InputError:
    (value, first), (_, second) = places[:2]
    return InputError(
        f"Ids repeat in column {name!r}: {value!r} is in {first} and in {second}. Each row would "
        "count as another user. Drop the duplicates, or total each user's rows into one; for a "
        "row per event, use fit_events. If another column identifies the users, name it as id."
    )


def _ids(table: Table, name: str) -> pa.ChunkedArray:
    ids = table.labels(name)
    return without_blanks(pc.utf8_trim_whitespace(ids)) if is_text(ids) else ids


def _keys(ids: pa.ChunkedArray, whole: bool) -> np.ndarray:
    if whole and (pa.types.is_integer(ids.type) or not len(ids)):
        return ids.to_numpy()
    if whole:
        return np.concatenate([chunk.indices for chunk in pc.dictionary_encode(ids).chunks])
    import duckdb  # slow to load, and only needed for large files

    with duckdb.connect(config={"threads": 1}) as database:
        hashed = database.from_arrow(pa.table({"id": ids})).select("hash(id::VARCHAR) AS key")
        return np.asarray(hashed.fetchnumpy()["key"], np.uint64)


def _first_rows(table: Table, name: str) -> np.ndarray:
    """For each of the first rows, the first one with the same id. Empty if these are no ids."""
    if pa.types.is_nested(table.decoded(name).type):
        return np.zeros(0, int)
    ids = table.decoded(name)[:_GLANCE]
    if pa.types.is_floating(ids.type) and (np.nan_to_num(ids.to_numpy()) % 1).any():
        return np.zeros(0, int)
    codes = pc.index_in(ids, pc.unique(ids), skip_nulls=False).to_numpy()
    return np.unique(codes, return_index=True)[1][codes]
