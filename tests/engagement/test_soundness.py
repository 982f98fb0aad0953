"""Fit files that another program has rewritten, so that their checksums are right."""

import io
import json
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import jaxbayes as jb
from jaxbayes.readers.sources import read_table
from tests.damage import members_of, spoil_bytes, spoil_json, zipped

SAVED = Path(__file__).with_name("saved")
RESHAPINGS = [
    lambda a: a[:-1],
    lambda a: a[None],
    lambda a: a.ravel()[:1],
    lambda a: a.astype("f2"),
    lambda a: a.astype(">f8"),
    lambda a: a.astype(str),
]


def rewritten(path, name, header=dict, **arrays):
    members = members_of((SAVED / f"{name}.fit").read_bytes())
    members["header.json"] = json.dumps(header(json.loads(members["header.json"])))
    for member, change in arrays.items():
        with np.errstate(over="ignore"):
            np.save(saved := io.BytesIO(), change(np.load(io.BytesIO(members[f"{member}.npy"]))))
        members[f"{member}.npy"] = saved.getvalue()
    path.write_bytes(zipped(members))
    return path


@pytest.mark.filterwarnings("ignore:The fit has no group")
@pytest.mark.parametrize("name", ["format-1-errors", "format-2-events", "format-3-totals"])
def test_a_fit_with_an_odd_header_is_refused_or_works(name, tmp_path):
    data, refused = read_table(SAVED / f"{name}.csv"), 0
    for rng in map(random.Random, range(60)):
        path = rewritten(tmp_path / "odd.fit", name, lambda h, rng=rng: spoil_json(h, rng))
        try:
            fit = jb.load(path)
        except jb.InputError:
            refused += 1
            continue
        assert len(fit.summary())
        assert not fit.groups or np.isfinite(fit.compare()["difference"]).all()
        with suppress(jb.InputError):  # a column may have got another name
            assert np.isfinite(fit.score(data)["score"]).all()
    assert refused > 40


def test_any_array_of_another_shape_or_type_is_refused(tmp_path):
    names = [*np.load(SAVED / "format-2-limits.fit")]
    rng = random.Random(0)
    for name in sorted({*names} - {"header.json", "covariates/expected"}):
        for change in rng.sample(RESHAPINGS, 2):
            with pytest.raises(jb.InputError, match="odd.fit is damaged"):
                jb.load(rewritten(tmp_path / "odd.fit", "format-2-limits", **{name: change}))


@pytest.mark.parametrize(
    "change",
    [
        {"header": lambda h: h | {"transforms": h["transforms"][:-1]}},
        {"header": lambda h: h | {"anchor": "events"}},
        {"header": lambda h: h | {"variant": h["variant"] | {"knots": 10**12}}},
        {"unit": lambda a: 0 * a},
        {"counts": lambda a: 0 * a},
        {"draws/slope": lambda a: np.nan * a},
        {"knots/0": lambda a: a[:, ::-1]},
    ],
)
def test_what_would_be_another_fit_is_refused(change, tmp_path):
    with pytest.raises(jb.InputError, match="odd.fit is damaged"):
        jb.load(rewritten(tmp_path / "odd.fit", "format-2-events", **change))


def test_spoiled_bytes_never_give_another_fit(tmp_path):
    good, path = SAVED / "format-2-events.fit", tmp_path / "spoiled.fit"
    jb.load(good).save(tmp_path / "good.fit")
    expected, loaded = members_of((tmp_path / "good.fit").read_bytes()), 0
    for rng in map(random.Random, range(100)):
        path.write_bytes(spoil_bytes(good.read_bytes(), rng))
        with suppress(jb.InputError):
            jb.load(path).save(path)
            assert members_of(path.read_bytes()) == expected
            loaded += 1
    assert 0 < loaded < 50
