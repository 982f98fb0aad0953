"""The first pass over a table: all that is needed to decide how to fit it, in bounded memory."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxbayes.engagement.groups import Label, labels_of, require_few
from jaxbayes.engagement.metrics import ColumnTally, tallies
from jaxbayes.engagement.pseudo_rows import PseudoRows, compress, merged_pseudo_rows
from jaxbayes.engagement.spec import Spec
from jaxbayes.engagement.transforms import Moments, merged_moments, moments_of
from jaxbayes.engine import cluster
from jaxbayes.engine.subsample import Subsample
from jaxbayes.errors import InputError
from jaxbayes.readers.numbers import is_text, without_blanks
from jaxbayes.readers.sources import Source
from jaxbayes.readers.table import Table
from jaxbayes.threads import core_count, each_on_cores, map_on_cores

Partial = TypeVar("Partial")

_MERGE_EVERY = 24  # chunks
_SAMPLE_CELLS = 2**20
_MOST_KEYS = 2**21  # of a large file, beyond which a random share of the ids is followed
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_])|[a-z]I[dD]$")
_COUNT_NAME = re.compile(r"(distinct|unique|total|count|num|n)[\W_]", re.IGNORECASE)
_SUFFIX = "(id|uuid|guid|key|code|number|num|no|nr|hash)"
_USER_NAMES = (  # from the likeliest: several users may share a customer or an account
    f"(id)?(user|username|uid){_SUFFIX}?",
    f"(id)?(customer|cust|member|visitor|person|player|subscriber){_SUFFIX}?",
    "id|uuid|email",
    f"(client|account|device){_SUFFIX}",
)
_FEWEST_IDS = 20  # a column such as `customer` with fewer values holds labels
_ODD = np.uint64(0x9E3779B97F4A7C15)  # as a factor it scatters numbers, and keeps them distinct
_IDS_AT_ONCE = 32_768
_GLANCE = 20_000  # rows


@dataclass(frozen=True)
class Passes:
    """Passes over all rows of a table, a chunk at a time, on all cores and in all processes."""

    source: Source
    shared_out: bool  # false if every process has the same rows

    def fold(
        self,
        columns: Sequence[str],
        of_chunk: Callable[[Table, int], Partial],
        merged: Callable[[list[Partial]], Partial],
    ) -> Partial:
        """`of_chunk` also gets the number of this process's rows before the chunk."""

        def own() -> list[Partial]:
            parts: list[Partial] = []
            chunks = _numbered(self.source.chunks(columns))
            for part in each_on_cores(lambda item: of_chunk(*item), chunks, core_count()):
                parts.append(part)
                if len(parts) > _MERGE_EVERY:
                    parts = [merged(parts)]
            return parts

        shares = cluster.gathered(own)
        parts = [part for share in (shares if self.shared_out else shares[:1]) for part in share]
        return parts[0] if len(parts) == 1 else merged(parts)


def plan_passes(source: Source, names: list[str]) -> Passes:
    def mark() -> list[str]:
        if source.streamed or cluster.size() == 1:
            return [file.path.name for file in source.files]
        return [str(source.head.numbers(name).view(np.uint64).sum()) for name in names]

    marks = cluster.gathered(mark)
    if source.streamed:
        source.require_same_files(marks)
    return Passes(source, source.streamed or marks.count(marks[0]) < len(marks))


def _numbered(chunks: Iterator[Table]) -> Iterator[tuple[Table, int]]:
    before = 0
    for chunk in chunks:
        yield chunk, before
        before += len(chunk)


@dataclass(frozen=True)
class Survey:
    """Of a chunk, or merged from several. Groups are indices into `labels[group]`."""

    rows: int
    moments: dict[str, Moments]
    text: frozenset[str]  # columns that began blank and turned out to hold text
    labels: dict[str, list[Label]]  # for each column of labels, those met
    sample: Subsample  # numbers, and indices of labels; every row of a table that is held
    pseudo_rows: PseudoRows | None  # None if they would be too many
    totals: np.ndarray  # as PseudoRows.totals gives them
    ids: np.ndarray  # a number for each id that is not blank, sorted
    tallies: dict[str, ColumnTally]  # to compare groups by, unless covariates will adjust them


def take_survey(
    passes: Passes, spec: Spec, names: list[str], unsure: list[str]
) -> tuple[Survey, np.ndarray]:
    """Also the origin of the pseudo-rows. The `unsure` columns may yet prove to be text."""
    head, whole = passes.source.head, not passes.shared_out
    group, covariates = spec.group, [n for n in spec.variant.covariates if head.holds_numbers(n)]
    labelled = [
        n for n in [group, *spec.variant.covariates] if n and (n == group or n not in covariates)
    ]
    asked_for = [*spec.roles, *spec.named, *map(head.find, spec.columns or ())]
    id = _recognised_id(head, asked_for, names) if spec.id is None else spec.id
    firsts = cluster.gathered(
        lambda: map_on_cores(lambda name: _first_number(head.numbers(name)), names)
    )
    origin = np.array(firsts[0])

    def of_chunk(table: Table, before: int) -> Survey:
        text = frozenset(name for name in unsure if not table.holds_numbers(name))
        blank = np.broadcast_to(np.nan, len(table))
        columns = {name: blank if name in text else table.numbers(name) for name in names}
        labels = {name: labels_of(table, name) for name in labelled}
        codes = {name: found[1] for name, found in labels.items()}
        pseudo_rows = compress([*columns.values()], codes.get(group or ""), origin)
        kept = columns | codes | {name: table.numbers(name) for name in covariates}
        size = _SAMPLE_CELLS // max(4, len(names))
        return Survey(
            len(table),
            dict(zip(names, map_on_cores(moments_of, columns.values()), strict=True)),
            text,
            {name: found[0] for name, found in labels.items()},
            Subsample(len(table), blank, kept) if whole else Subsample.of(kept, size, before),
            pseudo_rows,
            pseudo_rows.totals(len(labels[group][0]) if group else 1),
            np.zeros(0) if id is None else np.sort(_keys(_ids(table, id).drop_null())),
            tallies(columns, origin, codes[group], len(labels[group][0]))
            if group and not spec.variant.covariates
            else {},
        )

    read = [*names, *labelled, *covariates, *([] if id is None else [id])]
    survey = passes.fold(read, of_chunk, partial(_merged, head, group))
    if id is not None:
        _require_distinct(passes, id, survey.ids)
    return survey, origin


def _merged(head: Table, group: str | None, parts: list[Survey]) -> Survey:
    labels = {
        name: list(dict.fromkeys(label for part in parts for label in part.labels[name]))
        for name in parts[0].labels
    }
    for name, found in labels.items():
        require_few(head, name, len(found))
    parts = [_relabelled(part, labels, group) for part in parts]
    return Survey(
        sum(part.rows for part in parts),
        {name: merged_moments([part.moments[name] for part in parts]) for name in parts[0].moments},
        frozenset().union(*(part.text for part in parts)),
        labels,
        Subsample.merged([part.sample for part in parts]),
        merged_pseudo_rows([part.pseudo_rows for part in parts]),
        np.sum([part.totals for part in parts], axis=0),
        # All copies of an id have one hash, so they are kept or dropped together.
        np.sort(np.concatenate([part.ids for part in parts]))[:_MOST_KEYS].copy(),
        {
            name: ColumnTally.merged([part.tallies[name] for part in parts])
            for name in parts[0].tallies
        },
    )


def _relabelled(part: Survey, labels: dict[str, list[Label]], group: str | None) -> Survey:
    for name, found in labels.items():
        place = {label: index for index, label in enumerate(found)}
        new = np.array([place[label] for label in part.labels[name]], np.int32)
        columns = part.sample.columns | {name: new[part.sample.columns[name]]}
        part = replace(part, sample=replace(part.sample, columns=columns))
        if name == group:
            totals, points = np.zeros((2, len(found), part.totals.shape[2])), part.pseudo_rows
            totals[:, new] = part.totals
            points = points and points._replace(group=new[points.group])
            tallied = {n: tally.regrouped(new, len(found)) for n, tally in part.tallies.items()}
            part = replace(part, totals=totals, pseudo_rows=points, tallies=tallied)
    return part


def _first_number(values: np.ndarray) -> float:
    seen = values[:1000][~np.isnan(values[:1000])]
    return float(seen[0] if len(seen) else np.fmax.reduce(values, initial=0.0))


def named_like_an_id(name: str) -> bool:
    """`product_id` is, and `distinct_product_id` is not."""
    return bool(_ID_NAME.search(name)) and not named_like_a_count(name)


def named_like_a_count(name: str) -> bool:
    return bool(_COUNT_NAME.match(name))


def _recognised_id(table: Table, taken: Collection[str], signals: list[str]) -> str | None:
    """The column that says who the user is, among those that are not `taken` for another use."""
    names = [n for n in table.names if n not in taken and table.names.count(n) == 1]
    for pattern in _USER_NAMES:
        for name in names:
            if re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower())):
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


def _require_distinct(passes: Passes, name: str, keys: np.ndarray) -> None:
    """A repeated row would pass for another user."""
    if not len(repeats := keys[1:][keys[1:] == keys[:-1]]):
        return

    def places(table: Table, _before: int) -> list[tuple[object, str]]:
        ids = _ids(table, name)
        own = _keys(ids.drop_null()) == repeats[0]
        rows = np.flatnonzero(ids.is_valid().to_numpy())[own][:2].tolist()
        return [(ids[row].as_py(), table.place(None, row)) for row in rows]

    (value, first), (_, second), *_ = passes.fold([name], places, lambda found: [*chain(*found)])
    raise InputError(
        f"Ids repeat in column {name!r}: {value!r} is in {first} and in {second}. Each row would "
        "count as another user. Drop the duplicates, or total each user's rows into one; for a "
        "row per event, use fit_events. If this column does not identify the users, name the one "
        "that does as id, or drop it."
    )


def _ids(table: Table, name: str, rows: int | None = None) -> pa.ChunkedArray:
    """With null for a blank."""
    ids = table.decoded(name)[:rows]
    if isinstance(ids.type, pa.BaseExtensionType):  # such as a UUID
        return pa.chunked_array([chunk.storage for chunk in ids.chunks], ids.type.storage_type)
    return (
        without_blanks(pc.utf8_trim_whitespace(ids)) if is_text(ids) else table.labels(name)[:rows]
    )


def _keys(ids: pa.ChunkedArray) -> np.ndarray:
    """A 64-bit hash of each id, none of which is null. It is far faster than Arrow's `unique`."""
    if pa.types.is_integer(ids.type):
        return ids.to_numpy().astype(np.uint64) * _ODD
    keys = [np.zeros(0, np.uint64)]
    kind = pa.large_binary() if "binary" in str(ids.type) else pa.large_string()
    for first in range(0, len(ids), _IDS_AT_ONCE):
        text = ids[first : first + _IDS_AT_ONCE].cast(kind).combine_chunks()
        ends = np.frombuffer(text.buffers()[1], np.int64)[text.offset :][: len(text) + 1]
        data = text.buffers()[2][ends[0] : ends[-1]].to_pybytes() + bytes(8)
        words = np.ndarray(len(data) - 7, "<u8", data, strides=[1])  # one starts at every byte
        starts, lengths = ends[:-1] - ends[0], np.diff(ends)
        key = lengths.astype(np.uint64) * _ODD
        for done in range(0, lengths.max(), 8):
            rows = slice(None) if lengths.min() > done else np.flatnonzero(lengths > done)
            beyond = (64 - 8 * np.minimum(lengths[rows] - done, 8)).astype(np.uint64)
            mixed = (key[rows] ^ (words[starts[rows] + done] << beyond >> beyond)) * _ODD
            key[rows] = mixed ^ (mixed >> np.uint64(32))
        keys.append(key)
    return np.concatenate(keys)


def _first_rows(table: Table, name: str) -> np.ndarray:
    """For each of the first rows, the first one with the same id. Empty if these are no ids."""
    if pa.types.is_nested(table.decoded(name).type):
        return np.zeros(0, int)
    ids = _ids(table, name, _GLANCE)
    if pa.types.is_floating(ids.type) and (np.nan_to_num(ids.to_numpy()) % 1).any():
        return np.zeros(0, int)
    codes = pc.index_in(ids, pc.unique(ids), skip_nulls=False).to_numpy()
    return np.unique(codes, return_index=True)[1][codes]
