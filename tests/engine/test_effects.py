import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.special import gammaln
from jax.scipy.stats import laplace, multivariate_normal, norm, poisson
from scipy import stats

import jaxbayes as jb
from jaxbayes.engine.checkpoint import Checkpoint
from jaxbayes.engine.hierarchy import fitting
from jaxbayes.engine.hierarchy.factors import Hierarchy
from jaxbayes.engine.hierarchy.packing import Packing
from tests.engine.hierarchies import (
    A_SD,
    TAU_SD,
    Grid,
    bernoulli,
    intercepts,
    normal_prior,
    outcomes,
)
from tests.monte_carlo import LEAST_P, LIMIT, assert_moments, assert_share, errors_off

UNEVEN = [1] * 400 + [2] * 100 + [5] * 60 + [300]
CASES = {
    "an sd of 4 and few rows": ([1, 2, 3] * 150, 4.0, -0.5),
    "an sd of 0": ([4] * 200, 0.0, -0.5),
    "an sd of 0 and one huge group": (UNEVEN, 0.0, -0.5),
    "nearly all zeros": ([6] * 300, 2.0, -5.0),
    "large groups": ([150] * 12, 0.7, 0.0),
}


def sample(model, **options):
    return jb.sample(model, progress=False, **options)


def assert_matches_the_grid(post, rows):
    grid = Grid(rows, post)
    for name in ("a", "tau"):
        assert_moments(post[name], *grid.moments(name))
    exact = grid.effects()
    errors = np.abs(post.effects("u").to_numpy() - exact) / exact[:, 1:2]
    assert errors[:, :2].max() < 0.12
    assert errors[:, 2:].max() < 0.3
    assert errors.mean() < 0.06
    return grid


def assert_agree(post, long_run, names, effects):
    for name in names:
        draws = long_run[name]
        fewest = long_run.measures[name][:, 1].min()
        assert_moments(post[name], draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)), fewest)
    for name in effects:
        found, wanted = post.effects(name), long_run.effects(name)
        errors = (found - wanted).abs().div(wanted["sd"], axis=0)
        assert errors[["mean", "sd"]].to_numpy().max() < 0.15
        assert errors.to_numpy().mean() < 0.05


@pytest.fixture(scope="module")
def uneven():
    rows, _ = outcomes(UNEVEN, 1.2)
    labelled = pd.DataFrame({"y": rows["y"], "user": [f"user {k:03d}" for k in rows["group"]]})
    model = intercepts(labelled, by="user")
    post = sample(model)
    return rows, model, post, Grid(rows, post)


def test_uneven_groups_match_brute_force(uneven):
    rows, _, post, grid = uneven
    assert "integrated out for 560 groups" in post.notes[0]
    assert list(post) == ["a", "tau"]
    assert list(post.effects("u").index[:2]) == ["user 000", "user 001"]
    assert_matches_the_grid(post, rows)
    assert errors_off(post["tau"] * 1.1, *grid.moments("tau")) > LIMIT


def test_draws_of_effects_are_made_when_asked_for(uneven):
    *_, post, grid = uneven
    draws, exact, some = post["u"], grid.effects(), [0, 1, 450, 520, 560]
    assert draws.shape == (4, 1000, 561)
    assert_moments(draws[..., some], exact[some, 0], exact[some, 1])
    assert_share(draws < exact[:, 2], 0.025, slack=0.002)
    # The huge group's outcomes pin down its sum with the intercept, draw by draw.
    assert (draws[..., 560] + post["a"]).std() < 0.9 * draws[..., 560].std()


def test_loo_leaves_out_rows_as_brute_force_does(uneven):
    *_, post, grid = uneven
    loo = post.loo(draws=250)
    np.testing.assert_allclose(loo.pointwise, grid.left_out(), atol=0.015)
    assert "each of 1,200 rows" in repr(loo)


def test_predictions_for_known_and_new_groups(uneven):
    *_, post, grid = uneven
    users = ["user 560", "new", "user 510", "new", "other"]
    u, exact = post.predict(rows={"user": users})["u"], grid.effects()[[560, 510]]
    assert_moments(u[..., [0, 2]], exact[:, 0], exact[:, 1])
    np.testing.assert_array_equal(u[..., 1], u[..., 3])
    assert stats.kstest((u[..., 1] / post["tau"]).ravel(), "norm").pvalue > LEAST_P
    assert abs(np.corrcoef(u[..., 1].ravel(), u[..., 4].ravel())[0, 1]) < 0.07
    assert post.predict(draws=5)["y"].shape == (4, 5, 1200)
    with pytest.raises(jb.InputError, match="Give them the same type"):
        post.predict(rows={"user": [560]})


def test_a_saved_posterior_keeps_the_estimates(uneven, tmp_path):
    _, model, post, _ = uneven
    post.save(path := tmp_path / "run")
    pd.testing.assert_frame_equal(jb.load(path).effects("u"), post.effects("u"))
    with pytest.raises(jb.InputError, match="model=model"):
        jb.load(path).effects("u", level=0.5)
    again = jb.load(path, model=model)
    pd.testing.assert_frame_equal(again.effects("u", level=0.5), post.effects("u", level=0.5))


def test_labels_that_are_tuples_are_saved_as_text(uneven, tmp_path):
    rows, _, post, _ = uneven
    pairs = pd.Series([(k, "web") for k in rows["group"].tolist()])
    sample(intercepts({"y": rows["y"], "user": pairs}, by="user")).save(tmp_path / "run")
    found = jb.load(tmp_path / "run").effects("u")
    assert found.index[10] == "(10, 'web')"
    np.testing.assert_allclose(found, post.effects("u"), atol=0.05)


@pytest.mark.usefixtures("x64")
def test_short_cuts_in_a_rows_density_change_no_value_or_slope():
    def row(p, row):
        rate = jnp.exp(row["x"] @ (p["b"] + p["u"]) + jnp.log(row["time"]))
        return poisson.logpmf(row["y"], rate) + gammaln(row["y"] + p["b"][0])

    rows = {"g": [0, 1, 1], "y": [0, 3, 40], "time": [0.0, 1, 2], "x": np.arange(6.0).reshape(3, 2)}
    effects = {"u": jb.Effect("g", lambda _, u: -(u**2), shape=2)}
    model = jb.Model({"b": np.ones(2)}, log_likelihood=row, rows=rows, effects=effects)
    hierarchy, params = Hierarchy.of(model, np.inf), {"b": np.array([0.7, -0.2]), "u": np.ones(2)}
    assert len(hierarchy.used) == 4  # one log factorial, since the other depends on a parameter
    for k in range(3):
        used, given = ({n: v[k] for n, v in t.items()} for t in (hierarchy.used, hierarchy.columns))
        found = jax.value_and_grad(hierarchy.of_row)(params, used, None)
        wanted = jax.value_and_grad(row)(params, given)
        np.testing.assert_allclose(found[0], wanted[0], rtol=1e-12)
        if k:  # with no time, the plain slope is 0 / 0
            np.testing.assert_allclose(found[1]["b"], wanted[1]["b"], rtol=1e-12)


@given(st.lists(st.one_of(st.integers(1, 4), st.integers(1, 3000)), min_size=1, max_size=300))
def test_packs_hold_every_row_once_with_its_own_group(sizes):
    codes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    packing = Packing.of(codes, np.array(sizes))
    np.testing.assert_array_equal(codes[packing.rows], packing.groups[:, packing.slots])
    packed = np.flatnonzero(~np.isin(codes, packing.left_out))
    np.testing.assert_array_equal(np.sort(packing.rows[packing.real]), packed)
    assert sorted([*packing.groups[packing.filled], *packing.left_out]) == [*range(len(sizes))]


def test_very_uneven_groups_need_little_padding():
    sizes = 1 + 100_000 // np.arange(1, 200_001)
    packing = Packing.of(np.repeat(np.arange(len(sizes)), sizes), sizes)
    assert packing.rows.size < 2.2 * sizes.sum()  # padding to the largest would take 15,000 times


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"by": "usr"}, "by 'usr', but rows has only the columns"),
        ({"rows": {"group": ["a", None], "y": [0, 1]}}, "no label at index 1"),
        ({"rows": {"group": [1.0, np.nan], "y": [0, 1]}}, "no label at index 1"),
        ({"rows": {"group": [1, 2, 3], "y": [0, 1]}}, "lengths"),
        ({"rows": {"group": [1, 2, 1], "y": [0, 1, np.nan]}}, r"rows\['y'\] holds nan at index 2"),
        ({"prior": lambda p, u: norm.logpdf(u, p["y"])}, "reads 'y'"),
        ({"prior": lambda p, u: None}, "must return a log density"),
        ({"prior": 1.0}, "not a function"),
        ({"rows": None}, "effects need rows"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(jb.InputError, match=message):
        sample(intercepts(**{"rows": {"group": [1, 2], "y": [0, 1]}} | change))


@pytest.mark.thorough
@pytest.mark.parametrize("case", CASES)
def test_hard_cases_match_brute_force(case):
    rows, _ = outcomes(*CASES[case])
    post = sample(intercepts(rows))
    assert "integrated out" in post.notes[0]
    assert_matches_the_grid(post, rows)


@pytest.mark.thorough
def test_a_rule_that_proves_too_coarse_is_refined(monkeypatch):
    monkeypatch.setattr(fitting, "_AIM", 1000.0)
    monkeypatch.setattr(fitting, "_SLOPE_ERROR", 0.3)
    rows, _ = outcomes([20] * 400, 2.0)
    post = sample(intercepts(rows))
    assert float(post.notes[0].split("at most ")[1].split()[0]) <= 0.008
    assert_matches_the_grid(post, rows)


@pytest.mark.thorough
def test_a_prior_with_a_kink_falls_back_to_sampling_the_effects():
    rows, _ = outcomes([8] * 60, 1.5)
    post = sample(intercepts(rows, lambda p, u: laplace.logpdf(u, 0, p["tau"])))
    assert "sampled with the other parameters, as quadrature" in post.notes[0]
    assert post["u"].shape == (4, 1000, 60)


@pytest.mark.thorough
def test_a_second_peak_is_not_integrated_over(monkeypatch):
    def two_kinds(params, u):
        return jnp.logaddexp(*(norm.logpdf(u, centre, 0.05) for centre in (-0.4, 0.5)))

    def whole(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(fitting._Tuner, "_whiten", whole)  # the first step of sampling them
    with pytest.raises(KeyboardInterrupt):
        sample(intercepts(outcomes([3] * 20, 0.5)[0], two_kinds))


@pytest.mark.thorough
def test_an_improper_posterior_is_named():
    rows, _ = outcomes([5] * 100, 1.0)
    model = jb.Model(
        {"a": 0.0, "gap": 0.0, "tau": 1.0},
        log_likelihood=lambda p, r: bernoulli(p["a"] + p["gap"] * r["sure"] + p["u"], r["y"]),
        rows=rows | {"sure": rows["y"] * (np.arange(500) < 50)},
        bounds={"tau": (0, None)},
        effects={"u": jb.Effect("group", normal_prior)},
    )
    with pytest.warns(jb.ConvergenceWarning, match="unbounded in 'gap'"):
        assert np.isnan(sample(model)["a"]).all()


@pytest.mark.thorough
@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("sizes", [UNEVEN, [3, 6] * 10_000], ids=["few rows", "tall"])
def test_programs_in_a_gpus_shape_match_brute_force(sizes):
    rows, _ = outcomes(sizes, 1.2)
    assert_matches_the_grid(sample(intercepts(rows)), rows)


@pytest.mark.thorough
@pytest.mark.parametrize("sizes", [UNEVEN, [3, 6] * 10_000], ids=["few rows", "tall"])
def test_a_run_that_was_stopped_resumes_from_its_checkpoint(sizes, tmp_path, monkeypatch):
    model, path, replayed = intercepts(outcomes(sizes, 1.2)[0]), tmp_path / "kept", []
    recall = Checkpoint.recall

    def stopped(*_):
        raise KeyboardInterrupt

    def watched(self, inputs, compute):
        replayed.append(True)
        return recall(self, inputs, lambda: replayed.append(False) or compute())

    with monkeypatch.context() as patch:
        patch.setattr(fitting._Tuner, "error_of", stopped)
        with pytest.raises(KeyboardInterrupt):
            sample(model, checkpoint=path)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "recall", watched)
        resumed = sample(model, checkpoint=path)
    assert replayed.count(False) < 0.1 * len(replayed)
    assert not path.exists()
    np.testing.assert_array_equal(resumed["tau"], sample(model)["tau"])


@pytest.mark.thorough
def test_many_users_crossed_with_many_items_match_the_normal_posterior():
    rng = np.random.default_rng(4)
    user, item = np.arange(1600) % 400, rng.permutation(1600) % 300
    y = 1 + rng.normal(size=400)[user] + rng.normal(size=300)[item] + rng.normal(size=1600)
    model = jb.Model(
        {"a": 0.0},
        log_likelihood=lambda p, row: norm.logpdf(row["y"], p["a"] + p["user"] + p["item"]),
        rows={"user": user, "item": item, "y": y},
        effects={by: jb.Effect(by, lambda _, u: norm.logpdf(u)) for by in ("user", "item")},
    )
    post, design = sample(model), np.column_stack([y * 0 + 1, np.eye(300)[item], np.eye(400)[user]])
    covariance = np.linalg.inv(design.T @ design + np.diag(np.arange(701) > 0))
    mean, sd = covariance @ design.T @ y, covariance.diagonal() ** 0.5
    assert_moments(np.dstack([post["a"], post["item"][..., :9]]), mean[:10], sd[:10])
    found = post.effects("user")
    assert np.abs((found["mean"] - mean[301:]) / sd[301:]).max() < 0.1
    np.testing.assert_allclose(found["sd"], sd[301:], rtol=0.1)


@pytest.mark.thorough
def test_chunks_and_weights_give_what_repeated_rows_give():
    rows, _ = outcomes([5] * 200, 1.0)
    table = pd.DataFrame(rows)
    counted = table.value_counts().reset_index()
    assert_matches_the_grid(sample(intercepts(counted, weights=counted.pop("count"))), rows)
    chunks = lambda: (table[k : k + 300] for k in range(0, 1500, 300))  # noqa: E731
    assert_matches_the_grid(sample(intercepts(chunks)), rows)


@pytest.mark.thorough
def test_chunks_that_exceed_the_memory_are_kept_on_disk(tmp_path, monkeypatch):
    rows, _ = outcomes([3, 6] * 10_000, 1.2)
    table = pd.DataFrame(rows)
    model = intercepts(lambda: (table[k : k + 7000] for k in range(0, len(table), 7000)))
    assert_matches_the_grid(sample(model, memory=2**-11), rows)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(jb.InputError, match=r"Cannot keep the rows in .* set TMPDIR"):
        sample(model, memory=2**-11)


@pytest.mark.thorough
def test_tall_data_take_the_surrogate():
    rows, u = outcomes([3, 6] * 30_000, 0.8)
    post = sample(intercepts(rows))
    assert post.sampler == "surrogate"
    assert_matches_the_grid(post, rows)
    assert_share(post.effects("u")["low"] > u, 0.025)


@pytest.mark.thorough
def test_counts_with_a_correlated_slope_match_a_long_run_of_nuts():
    rng = np.random.default_rng(1)
    group, x = rng.integers(120, size=900), rng.standard_normal(900)
    u = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 0.25]], 120)[group]

    def prior(p, u):
        root = p["sd"][:, None] * p["L"]
        return multivariate_normal.logpdf(u, jnp.zeros(2), root @ root.T)

    model = jb.Model(
        {"b": np.zeros(2), "sd": np.ones(2), "L": np.eye(2)},
        log_likelihood=lambda p, r: poisson.logpmf(r["y"], jnp.exp((p["b"] + p["u"]) @ r["x"])),
        log_prior=lambda p: norm.logpdf(p["sd"], 0, 2).sum(),
        rows={
            "g": group,
            "x": np.c_[x * 0 + 1, x],
            "y": rng.poisson(np.exp(u[:, 0] + u[:, 1] * x)),
        },
        bounds={"sd": (0, None), "L": "cholesky_corr"},
        effects={"u": jb.Effect(by="g", log_prior=prior, shape=2)},
    )
    post, long_run = sample(model), sample(model, sampler="nuts", draws=3000)
    assert_agree(post, long_run, ["b", "sd"], ["u"])
    draws = post["u"][:, :, :5]
    assert_moments(draws, long_run["u"].mean((0, 1))[:5], long_run["u"].std((0, 1))[:5], 5000)


@pytest.mark.thorough
def test_nested_groups_with_a_predictor_match_the_normal_posterior():
    rng = np.random.default_rng(2)
    room = rng.integers(90, size=500)
    school, size = room // 6, rng.standard_normal(90)
    y = rng.standard_normal(15)[school] + (size + 0.5 * rng.standard_normal(90))[room]
    y += 0.3 * rng.standard_normal(500)
    model = jb.Model(
        {"b": 0.0},
        log_likelihood=lambda p, row, data: norm.logpdf(row["y"], p["room"], data["sd"]),
        rows={"school": school, "number": room % 6, "size": size[room], "y": y},
        data={"sd": 0.3},
        effects={
            "room": jb.Effect(
                by=["school", "number"],
                log_prior=lambda p, u, _: norm.logpdf(u, p["s"] + p["b"] * p["size"], 0.5),
                given="size",
            ),
            "s": jb.Effect(by="school", log_prior=lambda p, u, _: norm.logpdf(u)),
        },
        simulate=lambda key, p, row, _: {"gap": p["room"] - p["s"] - p["b"] * row["size"]},
    )
    post = sample(model)
    # The unknowns are b, the schools and the rooms. Each equation has an sd of 1.
    seen = np.hstack([np.zeros((500, 16)), np.eye(90)[room]]) / 0.3
    rooms = np.column_stack([-size, -np.eye(15).repeat(6, 0), np.eye(90)]) / 0.5
    design = np.vstack([seen, rooms, np.eye(15, 106, 1)])
    covariance = np.linalg.inv(design.T @ design)
    mean, sd = covariance @ seen.T @ y / 0.3, covariance.diagonal() ** 0.5
    assert_moments(np.dstack([post["b"], post["s"]]), mean[:16], sd[:16])
    found, fitted = post.effects("room"), 16 + np.unique(room)
    assert found.index.names == ["school", "number"]
    assert np.abs((found["mean"] - mean[fitted]) / sd[fitted]).max() < 0.1
    np.testing.assert_allclose(found["sd"], sd[fitted], rtol=0.05)
    new = {"school": [3, 99], "number": [77, 0], "size": [2.0, -1.0]}
    assert_moments(post.predict(rows=new)["gap"], 0.0, 0.5)


def regression(table, y, x, factors, density, **init):
    """With nearly flat priors, as lme4's estimates have none."""
    sds = {f"sd_{name}": 1.0 for name in factors} | init

    def row(p, row):
        return density(p, row, row["x"] @ p["b"] + sum(p[name] for name in factors))

    def effect(name):
        return jb.Effect(by=name, log_prior=lambda p, u: norm.logpdf(u, 0, p[f"sd_{name}"]))

    x = np.column_stack([np.ones(len(table)), *x]).astype(float)
    return jb.Model(
        {"b": np.zeros(x.shape[1])} | sds,
        log_likelihood=row,
        rows={"x": x, **y, **{name: table[name] for name in factors}},
        bounds=dict.fromkeys(sds, (0, None)),
        effects={name: effect(name) for name in factors},
    )


def assert_near(post, **estimates):
    """A posterior's sds between groups run higher than the likeliest."""
    for name, values in estimates.items():
        gaps = (np.median(post[name], axis=(0, 1)) - values) / post[name].std(axis=(0, 1))
        assert np.abs(gaps).max() < (0.25 if name == "b" else 0.7), (name, gaps)


@pytest.mark.thorough
def test_lme4_on_herds_and_broods(reference):
    t = pd.read_csv(reference / "engine/cbpp.csv")
    y, x = {"y": t.incidence, "n": t["size"]}, [t.period == k for k in (2, 3, 4)]
    binomial = lambda p, r, e: r["n"] * bernoulli(e, r["y"] / r["n"])  # noqa: E731
    post = sample(regression(t, y, x, ["herd"], binomial))
    assert_near(post, b=[-1.3992, -0.9914, -1.1278, -1.5795], sd_herd=0.6475)
    t = pd.read_csv(reference / "engine/grouseticks.csv")
    x = [t.YEAR == 96, t.YEAR == 97, t.cHEIGHT / 100]
    counts = lambda p, r, e: poisson.logpmf(r["y"], jnp.exp(e))  # noqa: E731
    post = sample(regression(t, {"y": t.TICKS}, x, ["BROOD"], counts))
    assert_near(post, b=[0.5099, 1.1350, -1.0006, -2.3844], sd_BROOD=0.9541)


@pytest.mark.thorough
def test_lme4_on_a_correlated_slope(reference):
    def prior(p, u):
        root = p["sd"][:, None] * p["L"]
        return multivariate_normal.logpdf(u, p["b"], root @ root.T)

    model = jb.Model(
        {"b": np.zeros(2), "sd": np.ones(2), "L": np.eye(2), "sigma": 1.0},
        log_likelihood=lambda p, r: norm.logpdf(
            r["Reaction"], p["u"][0] + p["u"][1] * r["Days"], p["sigma"]
        ),
        rows=pd.read_csv(reference / "engine/sleepstudy.csv"),
        bounds={"sd": (0, None), "sigma": (0, None), "L": "cholesky_corr"},
        effects={"u": jb.Effect(by="Subject", log_prior=prior, shape=(2,))},
    )
    assert_near(sample(model), b=[251.405, 10.467], sd=[23.78, 5.717], sigma=25.59)


@pytest.mark.thorough
def test_lme4_on_crossed_people_and_items(reference):
    t = pd.read_csv(reference / "engine/verbagg.csv")
    y, x = {"y": t.r2 == "Y"}, [t.Anger, t.Gender == "M"]
    post = sample(regression(t, y, x, ["item", "id"], lambda p, r, e: bernoulli(e, r["y"])))
    assert "'id' was integrated out" in post.notes[0]
    assert_near(post, b=[-1.3860, 0.0574, 0.3205], sd_id=1.3407, sd_item=1.1294)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::jaxbayes.errors.ConvergenceWarning")  # of the short runs
def test_calibration_of_parameters_and_effects():
    rng, ranks, narrowed = np.random.default_rng(3), [], []
    for seed in range(40):
        a, tau = A_SD * rng.standard_normal(), TAU_SD * abs(rng.standard_normal())
        rows, u = outcomes([1, 2, 4, 9] * 10, tau, a, seed)
        post = sample(intercepts(rows, normal_prior), draws=500, seed=seed)
        draws = np.dstack([post["a"], post["tau"], post["u"][..., :4]]).reshape(-1, 6)
        ranks.append((draws < [a, tau, *u[:4]]).mean(axis=0))
        narrowed.append(((draws + 2 * draws.mean(axis=0)) / 3 < [a, tau, *u[:4]]).mean(axis=0))
    assert stats.kstest(ranks, "uniform").pvalue.min() > 10 * LEAST_P
    assert stats.kstest(np.ravel(narrowed), "uniform").pvalue < LEAST_P
