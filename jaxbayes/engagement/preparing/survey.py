"""The first pass over a table: all that is needed to decide how to fit it, in bounded memory."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from jaxbayes.engagement.inputs.groups import labels_of, require_few
from jaxbayes.engagement.inputs.shapes import Shape, merged_shape, shape_of
from jaxbayes.engagement.inputs.statistics import StandIns, compress
from jaxbayes.engagement.preparing.ids import (
    id_keys,
    merged_keys,
    places_of,
    repeated_id_error,
    repeated_key,
)
from jaxbayes.engagement.preparing.passes import Passes
from jaxbayes.engine import cluster
from jaxbayes.engine.subsample import Subsample
from jaxbayes.readers.table import Table
from jaxbayes.threads import map_on_cores

_SAMPLE_CELLS = 2**20
_MOST_STAND_IN_CELLS = 2**23


@dataclass(frozen=True)
class Survey:
    """Of a chunk, or merged from several. Groups are indices into `labels[group]`."""

    rows: int
    shapes: dict[str, Shape]
    text: frozenset[str]  # columns that began blank and turned out to hold text
    labels: dict[str, list[Any]]  # for each column of labels, those met
    sample: Subsample  # numbers, and indices of labels; every row of a table that is held
    stand_ins: StandIns | None  # None if they would be too many
    totals: np.ndarray  # as StandIns.totals gives them
    ids: np.ndarray  # as `id_keys` gives them


def take_survey(
    passes: Passes,
    names: list[str],
    labelled: list[str],
    group: str | None,
    unsure: list[str],
    covariates: list[str],
    id: str | None,
) -> tuple[Survey, np.ndarray]:
    """Also the origin of the stand-ins. The `unsure` columns may yet prove to be text."""
    head, whole = passes.source.head, not passes.shared_out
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
        stand_ins = compress([*columns.values()], codes.get(group or ""), origin)
        kept = columns | codes | {name: table.numbers(name) for name in covariates}
        size = _SAMPLE_CELLS // max(4, len(names))
        return Survey(
            len(table),
            dict(zip(names, map_on_cores(shape_of, columns.values()), strict=True)),
            text,
            {name: found[0] for name, found in labels.items()},
            Subsample(len(table), blank, kept) if whole else Subsample.of(kept, size, before),
            stand_ins,
            stand_ins.totals(len(labels[group][0]) if group else 1),
            np.zeros(0) if id is None else id_keys(table, id, whole=whole),
        )

    read = [*names, *labelled, *covariates, *([] if id is None else [id])]
    survey = passes.fold(read, of_chunk, partial(_merged, head, group))
    if id is not None and (key := repeated_key(survey.ids)) is not None:
        places = passes.fold(
            [id], lambda table, _: places_of(table, id, key, whole=whole), lambda p: [*chain(*p)]
        )
        raise repeated_id_error(id, places)
    return survey, origin


def merged_stand_ins(parts: list[StandIns | None]) -> StandIns | None:
    found = [part for part in parts if part is not None]
    merged = StandIns.merged(found) if len(found) == len(parts) else None
    return merged if merged and merged.values.size <= _MOST_STAND_IN_CELLS else None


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
        {name: merged_shape([part.shapes[name] for part in parts]) for name in parts[0].shapes},
        frozenset().union(*(part.text for part in parts)),
        labels,
        Subsample.merged([part.sample for part in parts]),
        merged_stand_ins([part.stand_ins for part in parts]),
        np.sum([part.totals for part in parts], axis=0),
        merged_keys([part.ids for part in parts]),
    )


def _relabelled(part: Survey, labels: dict[str, list[Any]], group: str | None) -> Survey:
    for name, found in labels.items():
        place = {label: index for index, label in enumerate(found)}
        new = np.array([place[label] for label in part.labels[name]], np.int32)
        columns = part.sample.columns | {name: new[part.sample.columns[name]]}
        part = replace(part, sample=replace(part.sample, columns=columns))
        if name == group:
            totals, points = np.zeros((2, len(found), part.totals.shape[2])), part.stand_ins
            totals[:, new] = part.totals
            points = points and points._replace(group=new[points.group])
            part = replace(part, totals=totals, stand_ins=points)
    return part


def _first_number(values: np.ndarray) -> float:
    seen = values[:1000][~np.isnan(values[:1000])]
    return float(seen[0] if len(seen) else np.fmax.reduce(values, initial=0.0))
