import numpy as np
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes.engagement.transforms import (
    interpolate,
    merged_moments,
    mid_ranks,
    moments_of,
    why_not_normal,
)
from tests.engagement.preparing import prepared

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=50_000)
COLUMNS = {
    "skewed": np.exp(NORMAL),
    "heavy-tailed": np.concatenate([NORMAL**3, -(NORMAL**3)]),
    "mostly one value": np.where(RNG.random(50_000) < 0.6, 0, NORMAL + 10),
}


def reason(values, group=None):
    return why_not_normal(values, moments_of(values), group)


def normal_scores(values, _kind):
    other = np.random.default_rng(0).normal(size=(2, len(values)))
    table = {"x": values, "y": other[0], "z": other[1]}
    return prepared(table, likelihoods="normal").design.transforms["x"]


@pytest.mark.parametrize("scale", [1e-90, 1, 1e90])
def test_shape_matches_scipy_whole_or_merged(scale):
    x = np.sort(COLUMNS["skewed"])
    sizes = scale * np.array([x[0], x[-1], x.mean(), x.std()])
    expected = len(x), *sizes, stats.skew(x), stats.kurtosis(x)
    values = np.append(scale * x, np.nan)
    np.testing.assert_allclose(moments_of(values), expected)
    parts = np.split(values, [1, 1, 300, 40_000, 50_000])
    np.testing.assert_allclose(merged_moments(list(map(moments_of, parts))), expected)


@pytest.mark.parametrize(
    "values", [*COLUMNS.values(), NORMAL.round(), NORMAL + 1e9, np.exp(9 * NORMAL)]
)
def test_knots_are_found_as_by_binary_search(values):
    ordered = np.sort(values)
    knots = np.unique([*ordered[::97], ordered[-1]])
    heights, wider = np.sqrt(np.arange(len(knots))), np.append(values, [np.nan, -1e99, 1e99])
    np.testing.assert_allclose(
        interpolate(wider, knots, heights), np.interp(wider, knots, heights), atol=1e-12
    )
    ranks = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / 2
    np.testing.assert_array_equal(mid_ranks(np.append(values, np.nan), knots), ranks)


@pytest.mark.parametrize("kind", COLUMNS)
def test_normal_scores_follow_mid_ranks(kind):
    values = COLUMNS[kind]
    assert reason(values) == kind
    mapping = normal_scores(values, kind)
    expected = stats.norm.ppf((stats.rankdata(values) - 0.5) / len(values))
    np.testing.assert_allclose(mapping(values), expected, atol=0.02)
    assert mapping.knots.shape[1] < 1200
    np.testing.assert_allclose(
        normal_scores(60 * values, kind)(60 * values), mapping(values), atol=1e-9
    )
    assert mapping(np.array([1e30]))[0] == mapping(values).max()
    assert np.isnan(mapping(np.array([np.nan]))[0])


@pytest.mark.parametrize("count", [10, 20, 50, 300])
def test_normal_samples_are_almost_never_transformed(count):
    samples = np.random.default_rng(count).normal(size=(1000, count))
    assert sum(reason(sample) is not None for sample in samples) <= 8


def test_one_extreme_user_is_noticed():
    assert reason(np.append(NORMAL[:1000], 15)) is not None


def test_groups_that_differ_are_no_reason():
    group = (np.arange(50_000) < 5000) * 1
    assert reason(NORMAL + 8 * group) == "skewed"
    assert reason(NORMAL + 8 * group, group) is None
    assert reason(COLUMNS["skewed"], group) == "skewed"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["spend"]),
        ({"noise": "diagonal"}, ["spend"]),
        ({"transform": "none"}, []),
        ({"noise": "equal"}, []),
        ({"errors": {"logins": 0.1}}, []),
        ({"transform": "rank"}, ["spend", "logins", "features", "minutes"]),
    ],
)
def test_which_columns_change(options, expected):
    frame = jb.engagement.simulate()
    frame["spend"] = np.exp(frame["spend"])
    assert list(prepared(frame, **options).design.transforms) == expected


def test_log1p():
    frame = jb.engagement.simulate(intercept=10)
    users = prepared(frame, transform="log1p").sample
    np.testing.assert_array_equal(users.values[1], np.log1p(frame["logins"]))
