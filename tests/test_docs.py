"""The examples run, the links resolve, and the reference names all that is public."""

import inspect
import re
import shlex
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path

import pytest
import typer

import jaxbayes as jb
from jaxbayes.cli import main
from jaxbayes.playlist.display import Displayed
from tests.monte_carlo import assert_moments

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(p.relative_to(ROOT).as_posix() for p in ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^(#+) (.*)$", re.MULTILINE)

SHOWN_ONLY = ("text", "diff", "r")  # output, and peers' code
NEEDS_MORE_THAN_A_FOLDER = ("pip ", "make ", "micromamba ", "srun ", "jaxbayes --coordinator ")

# Attributes that other modules use, and users should not.
INTERNAL = {
    "BadLeft": "finding log log_joint prior",
    "Check": "balanced by_group curvature floored free kurtosis labels names open_options "
    "products reliability share together",
    "Diagnostics": "mixes_slowly",
    "Discrete": "law mapped of",
    "EventFit": "plan score_halves",
    "FewerRepeats": "grouping",
    "Fit": "checked design remarks sample sampled scorer",
    "Loo": "of weights",
    "Model": "blame layout log_likelihoods observed on_demand pointwise predict report starts unit "
    "outcome_labels unsplit_log_likelihoods "
    "with_data as_fitted estimates row_size",
    "Posterior": "coords dims estimates faults measured measures opened require_unchanged",
    "Runs": "by_setting results",
    "Simulation": "runs scenario tallies",
    "SpreadArtists": "grouping",
    "StopRule": "goal",
    "Weighted": "grouping",
}


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return BLOCK.sub("", read(page))


def run_command(line, monkeypatch):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "jaxbayes", f"This line cannot be run: {line}"
    monkeypatch.setattr(sys, "argv", [program, *arguments])
    with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
        main.main()
    assert stop.value.code == 0, line


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page == "README.md" else pytest.mark.thorough)
        for page in PAGES
        if BLOCK.search(read(page))
    ],
)
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main, "_use_compile_cache", lambda: None)
    text, names = read(page), {}
    if "import pymc" in text:
        pytest.importorskip("pymc")
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            above = "\n" * text.count("\n", 0, block.start(2))  # so that tracebacks show the line
            exec(compile(above + code, ROOT / page, "exec"), names)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line and not line.startswith(NEEDS_MORE_THAN_A_FOLDER):
                    run_command(line, monkeypatch)
        else:
            assert language in SHOWN_ONLY, f"Mark this block's language:\n{code}"
    fits = {name: each for name, each in names.items() if isinstance(each, jb.engagement.Fit)}
    poor = [name for name, fit in fits.items() if not fit.check().ok]
    assert poor == (["line"] if page == "docs/checking.md" else [])


def anchors(page):
    """As GitHub makes them."""
    titles = [title.lower() for _, title in HEADING.findall(prose(page))]
    return {re.sub(r"[^\w\- ]", "", title).replace(" ", "-") for title in titles}


def links(page):
    """Each relative link, as (file, anchor)."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield ((ROOT / page).parent / file if file else ROOT / page).resolve(), anchor


@pytest.mark.thorough
def test_links_and_anchors_resolve():
    broken = [
        f"{page} -> {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


@pytest.mark.thorough
def test_the_readme_links_to_every_page():
    assert {(ROOT / page).resolve() for page in PAGES[1:]} <= {f for f, _ in links("README.md")}


def reference(prefix=""):
    return "\n".join(prose(page) for page in PAGES if page.startswith(f"docs/reference/{prefix}"))


def entry(name, text):
    """The words in code under the heading `name`, or else those of the call `name(...)`."""
    if heading := re.search(rf"^(#+) `{name}`$", text, re.MULTILINE):
        section = re.split(rf"^#{{1,{len(heading[1])}}} ", text[heading.end() :], flags=re.M)[0]
        return f"`{name}` " + " ".join(re.findall(r"`[^`]+`", section))
    return " ".join(re.findall(rf"`{name}\([^`]*\)`", text))


def absent(names, text):
    return sorted(set(names) - set(re.findall(r"\w+", text)))


def options(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.name != "self" and p.kind is not p.VAR_KEYWORD]


def attributes(kind):
    """The public ones, less those of a parent that has an entry of its own."""
    names = {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}
    if kind is jb.playlist.BadLeft:  # which sets them when it is made
        names |= set(vars(jb.playlist.bad_left(10, [(2, 1)])))
    for parent in (Mapping, ValueError, jb.engagement.Fit, jb.playlist.Discrete):
        if parent is not kind and issubclass(kind, parent):
            names -= {*dir(parent), *getattr(parent, "__dataclass_fields__", ())}
    if issubclass(kind, Displayed):  # the playlist's reference describes these once for all
        names -= set(dir(Displayed))
    return {n for n in names if n[0] != "_"} - set(INTERNAL.get(kind.__name__, "").split())


def undocumented(name, thing, text):
    found = entry(name, text)
    if not found:
        return [name]
    if inspect.isfunction(thing):
        return [f"{name}({option}=)" for option in absent(options(thing), found)]
    if issubclass(thing, Exception):
        return []
    missing = [f"{name}.{attribute}" for attribute in absent(attributes(thing), found)]
    for attribute in attributes(thing):
        if inspect.isfunction(method := getattr(thing, attribute, None)):
            missing += [f"{name}.{gap}" for gap in undocumented(attribute, method, found)]
    return missing


@pytest.mark.thorough
@pytest.mark.parametrize("family", ["", "engagement", "playlist"])
def test_the_reference_has_every_name_option_and_attribute(family):
    from jaxbayes.engine.diagnostics import Diagnostics
    from jaxbayes.engine.loo import Loo

    module = getattr(jb, family) if family else jb
    public = {name: getattr(module, name) for name in module.__all__}
    if not family:  # results that are returned but not exported
        public |= {
            "Loo": Loo,
            "Diagnostics": Diagnostics,
            "Runs": jb.monte_carlo.__annotations__["return"],
        }
    elif family == "engagement":
        public["EventFit"] = inspect.signature(module.fit_events).return_annotation
    text = reference(family)
    things = [item for item in public.items() if not inspect.ismodule(item[1])]
    assert not [gap for name, thing in things for gap in undocumented(name, thing, text)]


@pytest.mark.thorough
def test_a_gap_in_the_reference_is_found():
    text = reference("engagement").replace("`anchor`", "").replace("`explain(data)`", "`explain()`")
    assert undocumented("fit", jb.engagement.fit, text) == ["fit(anchor=)"]
    assert undocumented("Fit", jb.engagement.Fit, text) == ["Fit.anchor", "Fit.explain(data=)"]
    assert undocumented("sample", jb.sample, text) == ["sample"]


def commands(command, name):
    flags = {flag for param in command.params for flag in param.opts if flag.startswith("--")}
    if flags or not hasattr(command, "commands"):
        yield name, flags
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


@pytest.mark.thorough
def test_the_reference_has_every_command_and_its_options():
    rows = re.findall(r"^\| `(jaxbayes[a-z -]*)[^|]*\|.*\|(.*)\|$", reference("command"), re.M)
    listed = {name.strip(): set(re.findall(r"--[\w-]+", flags)) for name, flags in rows}
    assert listed == dict(commands(typer.main.get_command(main.app), "jaxbayes"))


def test_the_architecture_page_is_enough_to_add_a_sampler_and_a_constraint(monkeypatch, tmp_path):
    from jaxbayes.engine import samplers, transforms

    names = {}
    for language, code in BLOCK.findall(read("docs/architecture.md")):
        exec(code if language == "python" else "", names)
    monkeypatch.setitem(samplers.SAMPLERS, "auto", [names["Laplace"](), *samplers.SAMPLERS["auto"]])
    monkeypatch.setitem(transforms.CONSTRAINTS, "falling", names["Falling"]())

    def sample(**options):
        return jb.sample(lambda p: -p["x"] @ p["x"] / 2, {"x": [1.0, 0.0]}, **options)

    sample().save(tmp_path / "run")
    assert jb.load(tmp_path / "run").sampler == "laplace"
    falling = sample(bounds={"x": "falling"})
    assert falling.sampler != "laplace"
    assert_moments(falling["x"], (0.5642, -0.5642), 0.8256)  # the larger of two, and the smaller
