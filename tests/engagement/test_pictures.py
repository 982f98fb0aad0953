import re
import sys
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes.engagement.transforms import nearest_seen, normal_scores


def page_of(fit, folder, *data, **options):
    fit.report(folder / "page.html", *data, **options)
    return (folder / "page.html").read_text(encoding="utf-8")


def with_design(fit, **changes):
    return replace(fit, design=replace(fit.design, **changes))


def test_the_page_is_in_order_and_stands_alone(grouped, tmp_path):
    users, theta, fit = grouped
    users.assign(later=theta > 3).to_csv(tmp_path / "private.csv", index=False)
    page = page_of(with_design(fit, outcome="later"), tmp_path, tmp_path / "private.csv", row=4321)
    parts = (
        "One score describes",
        "Group diff",
        "fitted curve",
        "Row 4,321",
        "Typical",
        "The outcome",
    )
    places = [page.index(part) for part in (*parts, "dropped", "Sampler diagnostics")]
    assert places == sorted(places)
    shown = float(re.search(r": ([+-][\d.]+) sd ", page)[1])
    assert shown == pytest.approx(fit.compare().difference[0], abs=0.005)
    words = re.sub(r"<svg.*?</svg>", "", page, flags=re.DOTALL)
    assert not re.search("private|004320", words)
    assert not re.search("<script|https?://", page)
    assert len(page) < 400_000


def test_names_stay_text_and_a_fit_without_users_has_a_page(grouped, tmp_path):
    names = "spend", "<script>=1+1", r"$\frac$ or $5", "ログイン回数"
    fit = with_design(grouped[2], columns=names, groups=("a", "<script>"), outcome="later")
    fit = replace(fit, sample=None, checked=None)
    page = page_of(fit, tmp_path)
    assert "<script" not in page + fit._repr_html_()
    assert set(names) <= {unescape(text) for text in re.findall(">([^<]*)</text>", page)}
    assert all(text in page for text in ("No users are drawn", "not checked", "needs the data"))


def test_a_row_is_found_in_any_chunk_and_scored_as_usual(grouped, tmp_path, small_memory):
    users, _, fit = grouped
    users.to_csv(tmp_path / "users.csv", index=False)
    page = page_of(fit, tmp_path, tmp_path / "users.csv", row=4321, level=0.9)
    shown = re.search(
        r"score is (\S+) \(90% interval (\S+) to (\S+)\)", page.replace("\N{MINUS SIGN}", "-")
    ).groups()
    expected = fit.score(users.iloc[[4320]], level=0.9)[["score", "low", "high"]].iloc[0]
    np.testing.assert_allclose(np.array(shown, float), expected, atol=0.005)


@pytest.mark.parametrize(
    ("row", "given", "message"),
    [(1, False, "without data"), (0, True, "at least 1"), (6001, True, "have 6,000")],
)
def test_a_row_that_is_not_there_is_refused(grouped, row, given, message):
    with pytest.raises(jb.InputError, match=message):
        grouped[2].plot(grouped[0] if given else None, row=row)


def test_the_ellipse_holds_the_noise_and_pyplot_is_left_alone(grouped):
    users, _, fit = grouped
    had_pyplot = "matplotlib.pyplot" in sys.modules
    figure = fit.plot(users.dropna(), row=1)
    ellipse = figure.axes[0].patches[-1].get_xy() * fit.design.unit[:2]
    radii = fit.posterior["noise_sd"].mean(axis=(0, 1))[:2] * stats.chi2.ppf(0.95, 2) ** 0.5
    np.testing.assert_allclose(np.ptp(ellipse, axis=0) / 2, radii, rtol=0.01)
    assert figure._repr_svg_().startswith("<svg")
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot


@pytest.mark.parametrize("way", [1, -1])
def test_skills_are_those_of_scipy(grouped, way, tmp_path):
    users, theta, fit = grouped
    whole, fit = users.dropna()[:1000], with_design(fit, outcome="y")
    later = way * theta[whole.index].to_numpy()
    if way > 0:
        expected = stats.spearmanr(fit.score(whole).score, later)[0]
    else:
        later = later > np.quantile(later, 0.8)
        pairs = stats.mannwhitneyu(-whole.minutes[later], -whole.minutes[~later])[0]
        expected = pairs / later.sum() / (~later).sum()
    page = page_of(fit, tmp_path, whole.assign(y=later))
    assert f"{expected:.3f}" in re.sub(r"<svg.*?</svg>", "", page, flags=re.DOTALL)
    assert "Best column: minutes" in page
    assert ("lower in engaged users" in page) == (way < 0)


def test_an_outcome_that_never_varies_is_not_ranked(grouped, tmp_path):
    page = page_of(with_design(grouped[2], outcome="y"), tmp_path, grouped[0][:50].assign(y=0))
    assert "it needs numbers that vary" in page


def test_a_baseline_that_wins_is_named(grouped, tmp_path):
    users, _, fit = grouped
    page = page_of(with_design(fit, outcome="y"), tmp_path, users.assign(y=users.features))
    assert "less well than features alone" in page


def test_a_typical_count_is_one_that_occurs():
    transform = normal_scores(np.array([0.0, 1, 5]), np.array([35, 80, 95]), 100, "skewed")
    assert nearest_seen(transform, np.array([-1, 0.2, 0.9, 4, 9])).tolist() == [0, 0, 1, 5, 5]


def test_a_posterior_plots_and_shows_its_verdict(grouped):
    posterior = grouped[2].posterior
    titles = [axes.get_title("left") for axes in posterior.plot("mu").axes[::2]]
    assert titles == ["mu[control]", "mu[treatment]"]
    assert "Converged" in posterior._repr_html_()
    with pytest.raises(jb.InputError, match="Choose one of"):
        posterior.plot("nu")
