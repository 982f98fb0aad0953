"""Totals over sessions and their halves, against pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxbayes.readers.sessions import SPLITS, Sessions
from tests.monte_carlo import LEAST_P

ROWS = 50


@pytest.mark.parametrize("step", [0, 1, 3])
def test_totals_are_those_of_a_plain_group_by(step):
    rng = np.random.default_rng(0)
    events = pd.DataFrame(rng.integers([ROWS - 2, 9, 1000, 7, 6], size=(600, 5)))
    events.columns = ["row", "session", "age", "amount", "item"]
    events["item"] -= 1
    side = rng.integers(2**SPLITS, size=(ROWS, 9))[events["row"], events["session"]]
    row, session, age, amount, item = events.to_numpy().T
    seeds = side.astype(np.uint64) << np.uint64(24)
    found = Sessions(ROWS, step, row, session.astype(np.uint64), age, [(1.0 * amount, 0)], seeds)
    totals = [
        found.added(),
        found.added(found.events),
        found.added(found.sums[0]),
        found.distinct(item),
        found.least(found.age, 5000.0),
    ]

    def plain(part):
        by_row = part.assign(item=part["item"].replace(-1, np.nan)).groupby("row")
        columns = by_row["session"].nunique(), by_row.size(), by_row["amount"].sum()
        table = pd.concat([*columns, by_row["item"].nunique(), by_row["age"].min()], axis=1)
        return table.reindex(range(ROWS)).fillna({"age": 5000}).fillna(0).to_numpy().T

    np.testing.assert_array_equal([whole for whole, _ in totals], plain(events))
    for half in range(2 * SPLITS):
        inside = (side >> half % SPLITS & 1) == (half < SPLITS)
        expected = plain(events[inside])[:, :: step or 1][:, : ROWS * step]
        np.testing.assert_array_equal([halves[half] for _, halves in totals], expected)


def test_sessions_that_are_alike_fall_into_halves_independently():
    users, each = 4000, 6
    row, session = np.divmod(np.arange(users * each), each)
    age = row * 10**9
    halves = Sessions(users, 1, row, session.astype(np.uint64), age, [], None).added()[1]
    counts = np.bincount(halves[:SPLITS].ravel())
    for chance, fair in ((0.5, True), (0.52, False)):
        expected = counts.sum() * stats.binom(each, chance).pmf(range(each + 1))
        assert (stats.chisquare(counts, expected).pvalue > LEAST_P) == fair
    assert np.abs(np.corrcoef(halves[:SPLITS]) - np.eye(SPLITS)).max() < 4 / users**0.5
