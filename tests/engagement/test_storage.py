import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb

SAVED = Path(__file__).with_name("saved")


@pytest.fixture(scope="module")
def saved(grouped, tmp_path_factory):
    users = grouped[0].assign(spend=np.exp(grouped[0]["spend"]), plan="free")
    fit = jb.engagement.fit(users, id="user", group="group")
    path = tmp_path_factory.mktemp("fits") / "users.fit"
    fit.save(path)
    return users, fit, path


def test_a_fit_comes_back_whole(saved):
    users, fit, path = saved
    loaded = jb.load(path)
    assert loaded.transforms == {"spend": "rank"}
    assert "normal scores: spend (skewed)" in str(loaded)
    assert str(loaded) == str(fit)
    assert loaded.posterior.to_datatree().identical(fit.posterior.to_datatree())
    pd.testing.assert_frame_equal(loaded.score(users), fit.score(users), check_exact=True)
    pd.testing.assert_frame_equal(loaded.compare(), fit.compare(), check_exact=True)


def test_the_file_holds_no_user_row(saved):
    users, _, path = saved
    content = path.read_bytes()
    assert b"004242" not in content
    assert not any(
        value.tobytes() in content for value in users["logins"].dropna().to_numpy()[:200]
    )


def test_a_tiny_group_does_not_give_its_values_away(grouped):
    users = grouped[0].copy()
    users.loc[0, "group"] = "zoo"
    comparison = jb.engagement.fit(users, group="group", id="user").compare().set_index("group")
    assert comparison.loc["zoo"].filter(like="_difference").isna().all()
    assert comparison.loc["zoo", "high"] - comparison.loc["zoo", "low"] > 1


@pytest.mark.parametrize(
    "name",
    ["format-1-groups", "format-1-errors", "format-2-curve", "format-2-limits", "format-3-totals"],
)
def test_released_formats_still_open(name):
    fit, users = jb.load(SAVED / f"{name}.fit"), pd.read_csv(SAVED / f"{name}.csv")
    np.testing.assert_allclose(fit.score(users)[["score", "sd"]], users[["score", "sd"]], atol=1e-9)
    assert "R-hat" in str(fit) or "effective draws" in str(fit)


def test_a_released_fit_to_events_still_opens():
    scores = jb.load(SAVED / "format-2-events.fit").score(SAVED / "format-2-events.csv")
    expected = pd.read_csv(SAVED / "format-2-events-scores.csv", dtype={"user": str})
    pd.testing.assert_series_equal(scores["score"], expected["score"])
    np.testing.assert_allclose(scores["sd"], expected["sd"], rtol=1e-6)


def test_a_trend_in_format_2_keeps_its_users_and_periods():
    fit, log = jb.load(SAVED / "format-2-trend.fit"), SAVED / "format-2-trend.csv"
    expected = pd.read_csv(SAVED / "format-2-trend-scores.csv", dtype={"user": str})
    pd.testing.assert_frame_equal(fit.score(log)[[*expected]], expected, check_dtype=False)


def test_a_fit_in_format_1_can_be_checked_reported_and_saved_again(tmp_path):
    fit, users = jb.load(SAVED / "format-1-groups.fit"), SAVED / "format-1-groups.csv"
    with pytest.raises(jb.InputError, match="Pass the users"):
        fit.check()
    assert fit.check(users).columns.index.tolist() == fit.columns
    fit.report(tmp_path / "page.html")
    fit.save(tmp_path / "again.fit")
    assert str(jb.load(tmp_path / "again.fit")) == str(fit)


def test_damage_anywhere_is_refused_or_harmless(saved, tmp_path):
    _, fit, path = saved
    content, damaged, rng = path.read_bytes(), tmp_path / "damaged.fit", np.random.default_rng(0)
    refusals = []
    for place in [*rng.integers(0, len(content), 20), *range(len(content) - 600, len(content), 15)]:
        damaged.write_bytes(content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :])
        try:
            assert jb.load(damaged).posterior.to_datatree().identical(fit.posterior.to_datatree())
        except jb.InputError as error:
            refusals.append(str(error))
    assert len(refusals) >= 20
    assert all("damaged.fit is damaged" in message for message in refusals)
    for short in (b"", content[: len(content) // 2], b"id,spend\n1,2\n"):
        damaged.write_bytes(short)
        with pytest.raises(jb.InputError, match="damaged or is not a jaxbayes fit"):
            jb.load(damaged)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 99}, "Upgrade jaxbayes"), ({"columns": ["a"]}, "parts do not agree")],
)
def test_a_header_that_cannot_be_followed(saved, tmp_path, change, message):
    with zipfile.ZipFile(saved[2]) as old, zipfile.ZipFile(tmp_path / "new.fit", "w") as new:
        for name in old.namelist():
            member = old.read(name)
            new.writestr(
                name, json.dumps(json.loads(member) | change) if "json" in name else member
            )
    with pytest.raises(jb.InputError, match=message):
        jb.load(tmp_path / "new.fit")


def test_missing_places(saved, tmp_path):
    with pytest.raises(jb.InputError, match="no fit file"):
        jb.load(tmp_path / "absent.fit")
    with pytest.raises(jb.InputError, match="folder does not exist"):
        saved[1].save(tmp_path / "absent" / "users.fit")
