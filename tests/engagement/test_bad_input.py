import contextlib
import re

import numpy as np
import pytest

import jaxbayes as jb
from jaxbayes.engagement import fit, simulate
from tests.engagement.preparing import prepared

USERS = simulate(users=60, columns=[*"abcd"]).assign(e=0.1, text="t", group=["x", "y"] * 30)
ABC = {"columns": [*"abc"]}
AB = {"columns": [*"ab"]}


def with_cell(column, value):
    users = USERS.astype({column: object if isinstance(value, str) else float})
    users.loc[6, column] = value
    return users


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (USERS, {"columns": ["a", "b", "texts"]}, "no column 'texts'. Did you mean 'text'"),
        (USERS, {"columns": [*"abe"]}, "'e' cannot be fitted: it is constant"),
        (USERS, {"columns": ["a", "b", "text"]}, "'text' cannot be fitted: it is text"),
        (USERS, {"columns": [*"aba"]}, "'a' twice"),
        (USERS, {"columns": "abc"}, "Give a list"),
        (USERS, {"columns": ["a"]}, "needs two columns"),
        (USERS, ABC | {"id": "a"}, "both in columns and the id"),
        (USERS, ABC | {"anchor": "d"}, "anchor is 'd'"),
        (USERS[:4], {}, "too few rows: 4"),
        (with_cell("b", np.inf), {}, "column 'b', row 7: the value is infinite"),
        (with_cell("b", 1e300), {}, "column 'b', row 7: 1e\\+300 is too large"),
        (with_cell("b", "12 kg"), {}, "column 'b', row 7: '12 kg' is not a number"),
        (with_cell("e", -0.1), AB | {"errors": {"a": "e"}}, "column 'e', row 7: -0.1 cannot be"),
        (with_cell("e", np.nan), AB | {"errors": {"a": "e"}}, "row 7: a blank cannot be"),
        (USERS, AB | {"errors": {"a": -1}}, "not negative"),
        (USERS, AB | {"errors": {"c": 1}}, "names 'c'"),
        (USERS, AB | {"errors": {"a": 1}, "transform": "rank"}, "change the units"),
        (USERS, AB | {"errors": {"a": 1}, "error_corr": {("a", "b"): 0.5}}, "that have errors"),
        (USERS, AB | {"errors": {"a": 1, "b": 1}, "error_corr": {("a", "b"): 2}}, "from -1 to 1"),
        (USERS, AB | {"errors": {"a": 1, "b": 1}, "noise": "diagonal"}, "cannot identify"),
        (USERS, AB | {"group": "group"}, "groups do not differ enough"),
        (USERS, AB | {"noise": "none"}, "neither errors nor scatter"),
        (USERS, ABC | {"noise": "full"}, "'auto', 'diagonal'"),
        (USERS, ABC | {"noise": np.eye(2)}, "2 rows for the 3 columns"),
        (USERS, AB | {"noise": [[1, 2], [2, 1]]}, "not a covariance"),
        (USERS, AB | {"noise": np.zeros((2, 2))}, "no noise at all"),
        (with_cell("e", 0), AB | {"errors": {"a": "e", "b": "e"}, "noise": "none"}, "row 7: two"),
        (USERS.assign(c=USERS["c"] * ([0, 1] * 30)), ABC | {"group": "group"}, "marks the group"),
        (USERS, ABC | {"transform": "log1p"}, "is negative"),
        (USERS, ABC | {"group": "text"}, "only the group 't'"),
        (with_cell("group", "X"), ABC | {"group": "group"}, "both 'X' and 'x'"),
        (USERS.assign(b=2 * USERS["a"]), AB | {"noise": "equal"}, "a copy of a"),
        (USERS.assign(a=USERS["a"][:30], b=USERS["b"][30:], c=USERS["c"][30:]), ABC, "have 'a'"),
        (simulate(users=2500).assign(g=range(2500)), {"group": "g"}, "at most 2,000 groups"),
        (np.ones((10, 501)), {}, "limit is 500"),
        (None, {}, "Cannot use a NoneType"),
    ],
)
def test_the_cause_is_named(data, options, message):
    with pytest.raises(jb.InputError, match=message):
        fit(data, **options)


def test_two_columns_get_the_bracket_and_the_ways_out():
    with pytest.raises(jb.InputError, match="third column.*errors=.*'equal'.*\\['b'\\]") as raised:
        fit(USERS, **AB)
    low, high = map(float, re.search(r"from (\S+) to (\S+) fits", str(raised.value)).groups())
    assert low == pytest.approx(np.polyfit(USERS["a"], USERS["b"], 1)[0], rel=1e-3)
    assert high == pytest.approx(1 / np.polyfit(USERS["b"], USERS["a"], 1)[0], rel=1e-3)


def test_random_groups_of_skewed_users_almost_never_identify_a_line():
    users, accepted = np.exp(2 * simulate(users=2000, slope=(1, 1))), 0
    for seed in range(150):
        with contextlib.suppress(jb.InputError):
            prepared(users.assign(g=np.random.default_rng(seed).random(2000) < 0.05), group="g")
            accepted += 1
    assert accepted <= 2


def test_correlations_that_contradict_each_other():
    correlations = {("a", "b"): 0.9, ("a", "c"): 0.9, ("b", "c"): -0.9}
    with pytest.raises(jb.InputError, match="contradict"):
        fit(USERS, **ABC, errors=dict.fromkeys("abc", 0.1), error_corr=correlations)


@pytest.mark.parametrize(
    "options",
    [
        {"users": 0},
        {"noise_sd": -1},
        {"intercept": (1, 2)},
        {"missing": 2},
        {"columns": ["a"]},
        {"mu": {"a": 0}, "sigma": {"b": 1}},
    ],
)
def test_simulate_refuses(options):
    with pytest.raises(jb.InputError):
        simulate(**options)
