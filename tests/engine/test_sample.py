import json
import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy.stats import norm

import jaxbayes as jb
from jaxbayes.engine import progress
from jaxbayes.engine.samplers import chains
from tests.monte_carlo import LIMIT, assert_moments, assert_share, errors_off


def student(params, data):
    """Normal for a large df, so that one compiled program serves many tests."""
    z = data["whiten"] @ (params["x"] - data["mean"])
    return -0.5 * (data["df"] + 1) * jnp.log1p(z**2 / data["df"]).sum()


def sample_student(mean=(0, 0, 0), root=None, df=1e9, **options):
    root = np.eye(3) if root is None else root
    data = {"mean": np.array(mean, float), "whiten": np.linalg.inv(root), "df": float(df)}
    return jb.sample(student, {"x": [0, 0, 0]}, data=data, **options)


@pytest.mark.parametrize(("asked", "ran"), [("auto", "hmc"), ("nuts", "nuts")])
def test_correlated_normal_and_its_negative_control(asked, ran):
    root = np.array([[1, 0, 0], [2, 0.01, 0], [-1, 1, 3]])
    post = sample_student((1, -2, 3), root, sampler=asked)
    assert post.sampler == ran
    sd = np.linalg.norm(root, axis=1)
    assert post["x"].shape == (4, 1000, 3)
    assert (type(post["x"]), post["x"].dtype) == (np.ndarray, np.float64)
    assert_moments(post["x"], (1, -2, 3), sd)
    assert_moments(post["x"][..., 1] - 2 * post["x"][..., 0], -4, 0.01)
    assert_share(post["x"][..., 0] > 1 + norm.ppf(0.99), 0.01)
    assert errors_off(post["x"][..., 0], 1.15, 1) > LIMIT
    assert errors_off(post["x"][..., 0], 1, 1.15) > LIMIT


@pytest.mark.parametrize("df", [1e9, 8])
def test_badly_scaled_parameters_from_far_away(df):
    mean, scale = (5e-6, 1e6, -1e10), np.array([1e-8, 1, 1e8])
    post = sample_student(mean, np.diag(scale), df)
    assert_moments(post["x"], mean, scale * np.sqrt(df / (df - 2)))


def funnel(params, width):
    spread = stats.norm.logpdf(params["x"], 0, jnp.exp(params["v"] / 2)).sum()
    return stats.norm.logpdf(params["v"], 0, width) + spread


def test_a_funnel_whose_mode_is_far_from_its_mass():
    post = jb.sample(funnel, {"v": 0, "x": np.ones(9)}, data=1.2)
    assert_moments(post["v"], 0, 1.2)


def test_a_run_that_cannot_be_mended_says_so():
    with pytest.warns(jb.ConvergenceWarning, match="NOT CONVERGED"):
        post = jb.sample(lambda p: jnp.where(p["x"] > 0, -p["x"], -np.inf), {"x": 1}, draws=100)
    assert not post.diagnostics.ok
    assert "NOT CONVERGED" in str(post)
    assert "taken further, with a longer warm-up, smaller steps" in str(post)


def test_many_parameters_use_a_diagonal_whitening():
    scale = np.logspace(-4, 4, 200)
    post = jb.sample(lambda p: -0.5 * ((p["x"] / scale - 3) ** 2).sum(), {"x": np.zeros(200)})
    assert_moments(post["x"][..., ::10], 3 * scale[::10], scale[::10])


def test_eight_schools_meets_its_reference(reference):
    case = json.loads((reference / "engine/eight_schools.json").read_text())

    def logdensity(p, data):
        rows = stats.norm.logpdf(data["y"], p["mu"] + p["tau"] * p["z"], data["sigma"])
        prior = stats.norm.logpdf(p["mu"], 0, 5) + stats.cauchy.logpdf(p["tau"], 0, 5)
        return (rows + stats.norm.logpdf(p["z"])).sum() + prior

    init = {"mu": 0, "tau": 1, "z": np.zeros(8)}
    post = jb.sample(logdensity, init, data=case["data"], bounds={"tau": (0, None)})
    draws = {f"theta[{j + 1}]": post["mu"] + post["tau"] * post["z"][..., j] for j in range(8)}
    for name, expected in case["reference"].items():
        assert_moments((draws | dict(post))[name], **expected, reference_draws=10_000)


def test_draws_depend_on_the_seed_and_not_on_timing(monkeypatch):
    def draws(seed):
        return sample_student(df=8, seed=seed, sampler="nuts")["x"]

    first = draws(2**70)
    assert not np.array_equal(first, draws(1))
    assert not np.array_equal(first[0], first[1])
    monkeypatch.setattr(chains, "longest_block", lambda size: 7)
    np.testing.assert_array_equal(first, draws(2**70))


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_new_data_and_other_settings_compile_nothing(compilations, sampler):
    sample_student(sampler=sampler)
    compilations.clear()
    post = sample_student((4, 5, 6), df=200, chains=3, draws=700, sampler=sampler)
    assert_moments(post["x"], (4, 5, 6), 1.005)
    assert not compilations


def test_a_changed_closure_is_never_answered_from_the_cache(compilations):
    target = {"mean": np.array([1.0, 2.0])}

    def logdensity(p):
        return -0.5 * ((p["x"] - target["mean"]) ** 2).sum()

    assert_moments(jb.sample(logdensity, {"x": np.zeros(2)})["x"], (1, 2), 1)
    compilations.clear()
    target["mean"][1] = 7.0
    assert_moments(jb.sample(logdensity, {"x": np.zeros(2)})["x"], (1, 7), 1)
    assert compilations


def test_vmapped_chains(as_on_a_gpu):
    assert_moments(sample_student((1, 2, 3), df=8)["x"], (1, 2, 3), np.sqrt(8 / 6))


def interrupt(monkeypatch, stage, after):
    def advance(self, count):
        self._done += count
        if self._label == stage and self._done > after:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.Progress, "advance", advance)


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_ctrl_c_keeps_the_draws_so_far(monkeypatch, sampler):
    whole = sample_student(sampler=sampler)["x"]
    interrupt(monkeypatch, "Sampling", after=400)
    with pytest.warns(jb.ConvergenceWarning, match="interrupted"):
        kept = sample_student(sampler=sampler)["x"]
    assert 100 <= kept.shape[1] < 1000
    np.testing.assert_allclose(kept, whole[:, : kept.shape[1]], atol=1e-12)


def test_ctrl_c_before_any_draw_stops_the_call(monkeypatch):
    interrupt(monkeypatch, "Warming up", after=0)
    with pytest.raises(KeyboardInterrupt):
        sample_student(sampler="nuts")


@pytest.mark.parametrize(("terminal", "wanted"), [(True, True), (False, True), (True, False)])
def test_progress_shows_only_on_a_terminal(monkeypatch, capsys, terminal, wanted):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    monkeypatch.setenv("TERM", "xterm")
    sample_student(progress=wanted)
    printed = capsys.readouterr()
    assert (printed.out, "Sampling" in printed.err) == ("", terminal and wanted)


def test_one_chain_and_very_few_draws():
    assert sample_student(chains=1).diagnostics.ok
    with warnings.catch_warnings(action="ignore", category=jb.ConvergenceWarning):
        post = sample_student(draws=2)
    assert (post["x"].shape, post.diagnostics.ok) == ((4, 2, 3), False)


def test_derived_quantities_replace_the_parameters():
    post = sample_student(derived=lambda draws: {"total": draws["x"].sum(axis=-1)})
    assert list(post) == ["total"]
    assert_moments(post["total"], 0, np.sqrt(3))


def test_a_likelihood_in_numpy_runs_in_float64_and_leaves_no_setting_changed():
    @jax.custom_jvp
    def in_numpy(x):
        return jax.pure_callback(lambda x: 1e9 - np.asarray(x) ** 2 / 2, x, x)

    in_numpy.defjvp(lambda given, tangent: (in_numpy(given[0]), -given[0] * tangent[0]))
    assert_moments(jb.sample(lambda p: in_numpy(p["x"]), {"x": 0.0}, draws=400)["x"], 0, 1)
    assert jnp.zeros(1).dtype == np.float32


def test_a_whole_number_in_data_may_be_a_shape_and_the_others_stay_inputs(compilations):
    def run(**data):
        return jb.sample(
            lambda p, d: -0.5 * ((p["x"] - d["at"] * jnp.ones(d["N"])) ** 2).sum(),
            {"x": 0.0},
            data=data,
        )["x"]

    assert_moments(run(N=50, at=1), 1, 50**-0.5)
    compilations.clear()
    assert_moments(run(N=50, at=7), 7, 50**-0.5)
    assert not compilations
    assert_moments(run(N=4, at=7), 7, 0.5)


def test_parameters_may_be_nested():
    def logdensity(p):
        return (
            -0.5 * ((p["layer"]["w"] - 3) ** 2).sum()
            + 99 * jnp.log(p["layer"]["sd"])
            - p["layer"]["sd"]
        )

    init = {"layer": {"w": np.zeros(2), "sd": 1.0}}
    post = jb.sample(logdensity, init, bounds={"layer": {"sd": (0, None)}})
    assert list(post) == ["layer.w", "layer.sd"]
    assert_moments(post["layer.w"], 3, 1)
    assert_moments(post["layer"]["sd"], 100, 10)


def test_a_model_cannot_be_changed_and_its_posterior_keeps_it():
    y = np.array([1.0, 2.0, 6.0])
    model = jb.Model(
        {"m": 0.0},
        log_likelihood=lambda p, y: -0.5 * (y - p["m"]) ** 2,
        log_prior=lambda p, _: -0.5 * p["m"] ** 2,
        data=y,
    )
    post = jb.sample(model)
    assert_moments(post["m"], 9 / 4, 0.5)
    assert post.model is model
    np.testing.assert_array_equal(post.positions[..., 0], post["m"])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(post))["m"], post["m"])
    with pytest.raises(AttributeError):
        model.data = y
    with pytest.raises(jb.InputError, match="has its own data"):
        jb.sample(model, data=y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": [1.0]}, "init is not a dict"),
        ({"init": {}}, "no parameter"),
        ({"init": {"x": np.nan}}, r"init\['x'\] is not finite"),
        ({"init": {"x": "one"}}, "not numeric"),
        ({"bounds": {"y": (0, 1)}}, "bounds names 'y'"),
        ({"bounds": {"x": (1, 2)}}, "on or outside its bounds"),
        ({"bounds": {"x": (2, 0)}}, "below the high one"),
        ({"bounds": {"x": 0}}, r"Give \(low, high\)"),
        ({"chains": 0}, "chains is 0"),
        ({"draws": 10**12}, "draws is"),
        ({"init": {"x": np.zeros(10**6)}}, "1,000,000 parameters"),
        ({"init": None}, "from_numpyro"),
        ({"seed": jax.random.key(0)}, "seed is a JAX key"),
        (
            {"logdensity": lambda p, d: d["y"].sum() - p["x"], "data": {"y": [1, np.nan]}},
            r"data\['y'\] holds nan at index 1",
        ),
        ({"seed": -1}, "seed is -1"),
        ({"data": {"name": "text"}}, r"data\['name'\] is not numeric"),
        ({"logdensity": lambda p: jnp.ones(3)}, r"shape \(3,\)"),
        ({"logdensity": lambda p: None}, "Return one number"),
        ({"logdensity": lambda p: jnp.log(p["x"] - 2)}, r"not finite \(nan\) at init"),
        ({"logdensity": lambda p: -jnp.sqrt(p["x"] - 1)}, "gradient that is not finite"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(jb.InputError, match=message):
        jb.sample(**{"logdensity": lambda p: -(p["x"] ** 2), "init": {"x": 1}} | options)
