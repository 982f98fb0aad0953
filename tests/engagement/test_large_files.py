"""Files that are read in chunks, against the same rows in memory."""

import os

import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from jaxbayes.engagement import pseudo_rows
from jaxbayes.engagement.pseudo_rows import pairwise_correlation
from jaxbayes.readers.sources import open_source
from tests.engagement.preparing import prepared
from tests.monte_carlo import assert_moments

pytestmark = pytest.mark.usefixtures("small_memory")


def awkward_users():
    """Sorted by a skewed column, with a group, a column and some text that appear only late."""
    users = jb.engagement.simulate(users=20_000, mu={"b": 0, "a": 0.3}, missing=0.02)
    users["spend"] = np.exp(users["spend"])
    users = users.sort_values("spend", ignore_index=True)
    users.loc[19_000:, "group"] = "late"
    users.loc[:5000, "minutes"] = np.nan
    users["remark"] = np.where(users.index > 15_000, "see above", None)
    users["position"], users["flag"] = users.index, 1
    users.insert(0, "user", [f"{number:06d}" for number in users.index])
    return users


def save(users, folder, kind):
    if kind == "glob":
        for number, start in enumerate((0, 9000, 18_000, 27_000)):
            users[start : start + 9000].to_parquet(folder / f"part{number}.parquet", index=False)
        return folder / "part*.parquet"
    getattr(users, f"to_{kind}")(folder / f"users.{kind}", index=False)
    return folder / f"users.{kind}"


def assert_same_posterior(found, expected):
    for name in ("mu", "sigma", "loading"):
        draws = expected.posterior[name]
        assert_moments(found.posterior[name], draws.mean((0, 1)), draws.std((0, 1)), 2000)


@pytest.mark.parametrize(
    "kind", ["csv", pytest.param("parquet", marks=pytest.mark.thorough), "glob"]
)
def test_a_sorted_file_gives_the_fit_and_scores_of_the_frame(kind, tmp_path):
    users = awkward_users()
    path = save(users, tmp_path, kind)
    assert open_source(path).streamed
    found, expected = (jb.engagement.fit(data, id="user", group="group") for data in (path, users))
    assert found.notes == expected.notes
    assert (found.transforms, found.groups) == ({"spend": "rank"}, ["a", "b", "late"])
    assert found.set_aside == {"remark": "text", "position": "a row number", "flag": "constant"}
    np.testing.assert_array_equal(found.counts, expected.counts)
    np.testing.assert_allclose(found.means, expected.means)
    assert_same_posterior(found, expected)
    scores = found.score(users)
    pd.testing.assert_frame_equal(found.score(path), scores, check_dtype=False)
    for name, read in (
        ("s.csv.gz", lambda f: pd.read_csv(f, dtype={"user": str})),
        ("s.parquet", pd.read_parquet),
    ):
        assert found.write_scores(path, tmp_path / name) == len(users)
        pd.testing.assert_frame_equal(read(tmp_path / name), scores, check_dtype=False)


def test_one_pass_gives_the_exact_statistics(tmp_path):
    users = jb.engagement.simulate(users=30_000, missing=0.1).sort_values("spend") + 1e6
    points = prepared(save(users, tmp_path, "parquet")).pseudo_rows
    assert len(points.weights) <= 16 * 5
    found, _ = pairwise_correlation(points.values, points.weights)
    np.testing.assert_allclose(found, (users - 1e6).corr(), rtol=1e-9)


def test_one_extreme_user_outside_the_sample_is_noticed(tmp_path):
    users = jb.engagement.simulate(users=30_000, mu={"a": 0, "b": 0})
    users.loc[29_990, "logins"] = 500
    ready = prepared(save(users, tmp_path, "parquet"), group="group")
    assert list(ready.design.transforms) == ["logins"]


def test_known_errors_are_streamed(tmp_path):
    users = jb.engagement.simulate(users=60_000, errors=(0.1, 0.6)).sort_values("spend")
    users.iloc[-3, 1] = np.nan
    errors = {name: f"{name}_err" for name in users.columns[:4]}
    found = jb.engagement.fit(save(users, tmp_path, "parquet"), errors=errors, memory=1e-3)
    assert found.posterior.sampler == "surrogate"
    assert_same_posterior(found, jb.engagement.fit(users, errors=errors))


@pytest.mark.thorough
def test_rows_that_do_not_compress_are_streamed(tmp_path, monkeypatch):
    users = jb.engagement.simulate(users=60_000, missing=0.2)
    expected = jb.engagement.fit(users)
    monkeypatch.setattr(pseudo_rows, "_MOST_PSEUDO_CELLS", 10)
    found = jb.engagement.fit(save(users, tmp_path, "parquet"))
    assert (found.posterior.sampler, found.users) == ("surrogate", expected.users)
    assert_same_posterior(found, expected)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_late_bad_cell_is_named_and_no_scores_are_left(kind, tmp_path, grouped):
    users = jb.engagement.simulate(users=9000)
    users.loc[8500, "logins"] = np.inf
    path = save(users, tmp_path, kind)
    for call in (jb.engagement.fit, lambda path: grouped[2].write_scores(path, tmp_path / "s.csv")):
        with pytest.raises(jb.InputError, match="column 'logins', row 8501: the value is infinite"):
            call(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_cut_short_is_refused_within_a_pass_and_between_passes(kind, tmp_path):
    path = save(jb.engagement.simulate(users=20_000), tmp_path, kind)
    source = open_source(path)
    chunks = source.chunks(["spend"])
    next(chunks)
    os.truncate(path, path.stat().st_size // 2)
    for reading in (chunks, source.chunks(["spend"])):
        with pytest.raises(jb.InputError, match="changed, cut short or removed"):
            list(reading)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_files_whose_columns_disagree_are_refused(kind, tmp_path):
    users = jb.engagement.simulate()
    getattr(users, f"to_{kind}")(tmp_path / f"a.{kind}", index=False)
    getattr(users.drop(columns="logins"), f"to_{kind}")(tmp_path / f"b.{kind}", index=False)
    with pytest.raises(jb.InputError, match=rf"b\.{kind} differ in the columns 'logins'"):
        jb.engagement.fit(tmp_path / f"*.{kind}")
