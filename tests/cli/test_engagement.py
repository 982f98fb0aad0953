import inspect
import io
import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from jaxbayes.engine.progress import Progress
from tests.engagement.populations import population
from tests.engagement.test_events import make_log
from tests.engagement.test_over_time import make_log as daily_log


@pytest.fixture(scope="module")
def users_as_text(grouped):
    return grouped[0].to_csv(index=False)


@pytest.fixture(autouse=True)
def users(grouped, users_as_text, command):
    Path("users.csv").write_text(users_as_text)
    return grouped[0]


def test_fit_score_and_compare_agree_with_python(command, grouped, users):
    line = "engagement fit users.csv --id user --group group --scores scores.csv --save users.fit"
    assert "Converged" in command(line).out
    written = pd.read_csv("scores.csv", dtype={"user": str})
    pd.testing.assert_frame_equal(written, grouped[2].score(users), atol=1e-12)

    users.to_parquet("users.parquet")
    printed = command("engagement score users.fit users.parquet").out
    assert printed == Path("scores.csv").read_text()
    as_json = command("engagement score users.fit users.csv --json").out
    pd.testing.assert_frame_equal(pd.read_json(io.StringIO(as_json), dtype={"user": str}), written)

    assert "treatment  control" in command("engagement compare users.fit").out
    (row,) = json.loads(command("engagement compare users.fit --baseline treatment --json").out)
    assert row["difference"] == pytest.approx(-grouped[2].compare()["difference"][0])


def arguments_of(function, line, command):
    """What a command gives the Python function that it mirrors, where that is not the default."""
    parameters = {}
    for each in jb.engagement.fit, getattr(jb.engagement, function):
        parameters |= inspect.signature(each).parameters
    with mock.patch.object(jb.engagement, function, side_effect=jb.InputError("seen")) as spy:
        assert command(f"engagement {line}", status=2).err == "error: seen\n"
    given = spy.call_args.kwargs.items()
    return {name: x for name, x in given if (x or None) != (parameters[name].default or None)}


def test_options_have_the_defaults_of_python(command):
    assert arguments_of("fit", "fit users.csv", command) == {}
    named = arguments_of("fit_events", "events users.csv --user u --time t", command)
    assert named == {"user": "u", "time": "t"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ('--columns a,"b,c" --covariates d', {"columns": ["a", "b,c"], "covariates": ["d"]}),
        ("--errors x=e --errors y=0.2", {"errors": {"x": "e", "y": 0.2}}),
        ("--error-corr x:y=r --noise y,z", {"error_corr": {("x", "y"): "r"}, "noise": ["y", "z"]}),
        ("--noise [[1,0],[0,2]] --outliers", {"noise": [[1, 0], [0, 2]], "outliers": True}),
        ("--likelihoods x=count,y=normal", {"likelihoods": {"x": "count", "y": "normal"}}),
        ("--likelihoods normal", {"likelihoods": "normal"}),
        ("--upper-limits y=faint", {"upper_limits": {"y": "faint"}}),
        ("--lower-limits y=3 --noise equal", {"lower_limits": {"y": 3}, "noise": "equal"}),
        ("--shared-noise a,b --shared-noise c,d", {"shared_noise": [["a", "b"], ["c", "d"]]}),
        ('--priors {"slope":"flat"} --seed 3', {"priors": {"slope": "flat"}, "seed": 3}),
        ("--memory 0.5 --checkpoint run", {"memory": 0.5, "checkpoint": Path("run")}),
    ],
)
def test_options_become_arguments(command, options, expected):
    assert arguments_of("fit", f"fit users.csv {options}", command) == expected


def test_a_log_takes_the_options_of_the_model_too(command):
    line = "events users.csv --user u --time t --sums a,b*c --window 7 --anchor events --draws 50"
    expected = {"user": "u", "time": "t", "sums": ["a", "b*c"], "window": 7, "anchor": "events"}
    assert arguments_of("fit_events", line, command) == expected | {"draws": 50}


@pytest.mark.thorough
def test_noise_options_reach_the_model(command):
    line = "engagement fit users.csv --columns spend,logins --errors spend=0.5 --errors logins=0.3"
    result = json.loads(command(f"{line} --error-corr spend:logins=0 --noise logins --json").out)
    assert result["diagnostics"]["ok"]
    assert result["parameters"]["noise_sd[logins]"]["mean"] == pytest.approx(0.4, abs=0.04)
    assert result["parameters"]["slope[spend]"]["rhat"] is None


def test_a_poor_run_warns_whenever_it_is_used(command):
    line = "engagement fit users.csv --id user --group group --draws 20 --save poor.fit"
    assert re.search(r"warning: NOT CONVERGED.* about \w+\[[a-z]+\]", command(line).err)
    assert "warning: NOT CONVERGED" in command("engagement compare poor.fit").err


def test_an_interrupted_fit_is_shown_but_replaces_no_file(command, monkeypatch):
    def advance(self, count):
        if self._label == "Sampling":
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "advance", advance)
    Path("users.fit").write_text("an earlier fit")
    done = command("engagement fit users.csv --id user --group group --save users.fit", status=130)
    assert "draws so far" in done.out
    assert Path("users.fit").read_text() == "an earlier fit"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "no file absent.csv"),
        ("fit users.csv --columns spend,login,minutes --scores out.csv", "Did you mean 'logins'"),
        ("fit users.csv --columns spend,logins", "cannot identify"),
        ("fit users.csv --errors spend", "--errors has 'spend'"),
        ("fit users.csv --priors {", "--priors is not JSON"),
        ("fit users.csv --level 95", "between 0 and 1"),
        ("fit users.csv --scores users.csv", "also an input"),
        ("fit users.csv --scores out --save out", "another output"),
        ("fit users.csv --save absent/users.fit", "folder does not exist"),
        ("score users.csv users.csv", "not a jaxbayes fit"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(command, line, message):
    done = command(f"engagement {line}", status=2)
    assert message in done.err
    assert (done.out, len(done.err.splitlines())) == ("", 1)
    assert [path.name for path in Path().iterdir()] == ["users.csv"]


def test_a_table_named_in_place_of_the_page_is_kept(command, grouped):
    grouped[2].save("users.fit")
    before = Path("users.csv").read_bytes()
    assert "is not a page" in command("engagement report users.fit users.csv", status=2).err
    assert Path("users.csv").read_bytes() == before


def test_a_fit_from_python_scores_a_file(command, users):
    numbered = users.assign(group=(users["group"] == "treatment") * 1)
    fit = jb.engagement.fit(numbered, id="user", group="group")
    fit.save("users.fit")
    numbered.to_csv("users.csv", index=False)
    done = command("engagement score users.fit users.csv")
    assert done.err == ""
    pd.testing.assert_series_equal(
        pd.read_csv(io.StringIO(done.out))["score"], fit.score(numbered)["score"]
    )


@pytest.mark.thorough
def test_variants(command):
    population("limits shared covariates", 1200).users.to_csv("users.csv", index=False)
    line = "engagement fit users.csv --upper-limits d=faint --lower-limits d=3 --shared-noise b,c"
    found = json.loads(command(f"{line} --covariates tenure,plan --json").out)
    assert {"effect[plan=paid]", "noise_corr[b:c]"} <= found["parameters"].keys()
    assert "cannot be combined" in command(f"{line} --curve piecewise", 2).err


def test_what_a_saved_fit_can_say(command, users):
    line = "engagement fit users.csv --id user --group group --save u.fit --json"
    found = json.loads(command(line).out)
    assert found["check"] == json.loads(command("engagement check u.fit --json").out)
    assert "Residual correlations" in command("engagement check u.fit users.csv").out
    fit, some = jb.load("u.fit"), users[:50]
    some.to_csv("some.csv", index=False)
    for line, expected in (
        ("predict u.fit some.csv --column spend", fit.predict(some, "spend")),
        ("explain u.fit some.csv", fit.explain(some)),
        ("curve u.fit --theta -1:1:1", fit.curve([-1, 0, 1])),
    ):
        printed = pd.read_csv(io.StringIO(command(f"engagement {line}").out), dtype={"user": str})
        pd.testing.assert_frame_equal(printed, expected, check_dtype=False)


def test_events(command):
    make_log(300).to_csv("log.csv", index=False)
    options = "--user user --time at --session order --sums price --distinct item"
    assert (
        "netted off"
        in command(f"engagement events log.csv {options} --scores s.csv --save e.fit").out
    )
    scores = Path("s.csv").read_text()
    assert scores.startswith("user,score,sd,low,high,percentile\n00000,")
    assert command("engagement score e.fit log.csv").out == scores
    assert command("engagement score e.fit log.csv --end 2024-05-01").out != scores


def test_sweep(command):
    rows = json.loads(
        command("engagement sweep --users 2000 --difference 0:0.2:0.2 --fits 3 --json").out
    )
    expected = jb.engagement.sweep(users=2000, difference=[0, 0.2], fits=3)
    assert [row["bias"] for row in rows] == expected["bias"].tolist()


def test_reports(command, users):
    users.replace("treatment", "<script>").to_csv("users.csv", index=False)
    command(
        "engagement fit users.csv --id user --group group --save u.fit --report first.html --row 3"
    )
    command("engagement report u.fit second.html --data users.csv --row 3")
    for page in map(Path, ("first.html", "second.html")):
        assert "Row 3" in page.read_text()
        assert "<script" not in page.read_text()
    assert "also an input" in command("engagement fit users.csv --report users.csv", 2).err


def test_columns_are_compared_with_a_fit_or_without(command, grouped):
    users, _, fit = grouped
    fit.save("users.fit")
    users.to_csv("users.csv", index=False)
    saved = json.loads(command("engagement compare-columns users.fit --json").out)
    line = "engagement compare-columns users.csv --group group --columns spend --report page.html"
    (alone,) = json.loads(command(f"{line} --json").out)
    assert alone == pytest.approx(saved[0])
    assert alone["low"] == pytest.approx(fit.compare_columns()["low"][0])
    assert "spend is" in Path("page.html").read_text(encoding="utf-8")
    assert "--group" in command("engagement compare-columns users.csv", status=2).err


@pytest.mark.thorough
def test_an_experiment_on_a_log_and_who_is_falling(command):
    daily_log(400, slopes=np.where(np.arange(400) < 40, -4.0, 0), rate=3).to_csv(
        "log.csv", index=False
    )
    shown = command(
        "engagement events log.csv --user user --time at --sums paid --trend month --group arm "
        "--before 2024-04-01 --save trend.fit --report page.html"
    ).out
    assert "Difference in differences in engagement" in shown
    assert "Almost surely falling" in Path("page.html").read_text(encoding="utf-8")
    rows = json.loads(command("engagement changes trend.fit log.csv --json").out)
    assert all(int(row["user"]) < 40 for row in rows[:10])
