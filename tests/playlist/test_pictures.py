import pickle
import subprocess
import sys

import numpy as np
import pytest

import jaxbayes as jb
from tests import exports


def curves(figure):
    return {axes.get_title("left"): axes.lines[0].get_xydata().T for axes in figure.axes}


@pytest.mark.parametrize("songs", [960, 20_000])
def test_belief_after_clean_songs_is_that_of_the_longer_log(songs):
    log = [(1, song, song < 6) for song in range(21)]
    clean, mean = curves(jb.playlist.bad_left(songs, log).plot())["Belief as clean songs play"]
    longer = jb.playlist.bad_left(songs, [(21 + int(clean[-1]), 6)])
    assert mean[-1] == pytest.approx(longer.mean(), rel=1e-3)


def test_simulated_curves_follow_the_exact_ones():
    setting = {"songs": 60, "bad": 12, "plays_per_day": 10, "days": 30}
    exact = curves(jb.playlist.forecast(**setting).plot())
    runs = curves(jb.playlist.simulate(**setting, runs=4000).plot())
    for title, gap in ("Songs heard", 0.5), ("Bad songs left", 0.2), ("Days until clean", 0.04):
        days, values = runs[title]
        np.testing.assert_allclose(values, np.interp(days, *exact[title]), atol=gap)


@pytest.mark.parametrize(("bad", "removal"), [(12, 0.6), (0, 1.0), (12, 0.0), (60, 1.0)])
def test_a_forecasts_curves_pass_through_the_shorter_forecasts(bad, removal):
    setting = {"songs": 60, "bad": bad, "plays_per_day": 10, "removal": removal}
    drawn = curves(jb.playlist.forecast(**setting, days=400).plot())
    for title, name in ("Songs heard", "heard"), ("Bad songs left", "bad_left"):
        for day, mean in drawn[title].T[[0, 1, 3, -1]]:
            shorter = jb.playlist.forecast(**setting, days=int(day))
            assert mean == pytest.approx(getattr(shorter, name).mean(), abs=1e-9)


def test_the_bad_share_is_drawn_as_its_density(tmp_path):
    share = pickle.loads(pickle.dumps(jb.playlist.bad_share(21, 6)))
    heights, edges, _ = share.plot().axes[0].patches[0].get_data()
    np.testing.assert_allclose(heights, share.pdf((edges[1:] + edges[:-1]) / 2), atol=1e-3)
    share.report(tmp_path / "page.html")
    assert "13.9% to 50.2%" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_sweep_is_mapped_and_is_still_a_frame(tmp_path):
    grid = jb.playlist.sweep(songs=60, bad=[6, 12], plays_per_day=[5, 8, 10], days=9, runs=50)
    (axes,) = grid.plot(outcome="heard_mean").axes
    np.testing.assert_allclose(axes.images[0].get_array(), grid.heard_mean.to_numpy().reshape(2, 3))
    assert callable(grid.plot.scatter)
    (again,) = grid.sort_values("heard_mean").copy().plot(outcome="heard_mean").axes
    np.testing.assert_array_equal(again.images[0].get_array(), axes.images[0].get_array())
    assert len(grid[["bad", "clean"]].plot().lines) == 2  # pandas' own
    with pytest.raises(jb.InputError, match="all their columns"):
        grid[["clean"]].report(tmp_path / "page.html")
    grid[grid.bad == 6].report(tmp_path / "page.html")
    assert "Plays per day" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_song_names_stay_text(tmp_path):
    songs = ["a", "b", "<script>", "=1+1"]
    status = jb.playlist.status(
        history=exports.write(tmp_path / "history.json", [exports.account("a")]),
        playlist=exports.write(tmp_path / "list.json", exports.playlists(**{"<script>": songs})),
    )
    status.report(tmp_path / "page.html")
    for html in (tmp_path / "page.html").read_text(encoding="utf-8"), status._repr_html_():
        assert "<script" not in html
        assert "&lt;script&gt;" in html
        assert "=1+1" in html


@pytest.mark.thorough
def test_only_a_picture_imports_matplotlib():
    code = """
import sys, jaxbayes as jb, jaxbayes.cli.main, jaxbayes.engagement.report
left = jb.playlist.bad_left(960, [(21, 6)])
assert not {"matplotlib", "jinja2"} & set(sys.modules)
left._repr_html_()
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_usual_exact_answers_import_only_numpy():
    code = """
import sys, jaxbayes as jb, jaxbayes.cli.main
print(jb.playlist.distinct_heard(960, 800), jb.playlist.heard_once(960, 800, plays_per_day=40))
print(jb.playlist.should_stop(100_000, [(21, 6)]), jb.playlist.heard_so_far(960, [(9, 6)]))
print(jb.playlist.should_stop(960, [(40, 12), (40, 9)], removal=0.7))
print(jb.playlist.forecast(songs=96, bad=27, plays_per_day=10, days=6))
assert not {"scipy", "pandas", "pyarrow", "jax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)
