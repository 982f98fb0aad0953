"""Whether what a fit file holds could have come from a fit. Each check raises a ValueError.

Checksums catch damage in transit, and these catch a file that another program has rewritten.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbayes.checks import listed
from jaxbayes.engagement.inputs.variant import MOST_COMPONENTS, MOST_KNOTS
from jaxbayes.engagement.model.anchoring import labels_of
from jaxbayes.engine.diagnostics import MEASURES

Test = Callable[[Any], bool]

_KINDS = {"counts": "i", "stats/diverging": "b"}
_POSITIVE = ("unit", "draws/sigma", "draws/component_sd", "draws/outlier_scale")
_NOT_NEGATIVE = ("counts", "draws/noise_sd", "draws/component_weight", "draws/outlier_share")
_MAY_HAVE_GAPS = ("means", "check", "measures", "stats")


def _is(*kinds: type) -> Test:
    return lambda value: type(value) in kinds


def _within(low: float, high: float, *kinds: type) -> Test:
    return lambda value: type(value) in (kinds or (int, float)) and low <= value <= high


def _among(*choices: Any) -> Test:
    return lambda value: value in choices


def _either(*tests: Test) -> Test:
    return lambda value: any(test(value) for test in tests)


def _list_of(test: Test) -> Test:
    return lambda value: type(value) is list and all(map(test, value))


def _distinct(test: Test) -> Test:
    return lambda value: _list_of(test)(value) and len(set(value)) == len(value)


def _by_name(test: Test) -> Test:
    return lambda value: type(value) is dict and all(map(test, value.values()))


def _row(*tests: Test) -> Test:
    return lambda value: (
        type(value) is list
        and len(value) == len(tests)
        and all(test(item) for test, item in zip(tests, value, strict=True))
    )


def _record(**tests: Test) -> Test:
    return lambda value: (
        type(value) is dict
        and value.keys() == tests.keys()
        and all(test(value[name]) for name, test in tests.items())
    )


_TEXT, _FLAG, _NONE = _is(str), _is(bool), _among(None)
_NAMES, _LABELS = _distinct(_TEXT), _distinct(_is(str, int, bool))
_NUMBER, _SIZE = _within(-1e308, 1e308, float), _within(0, 1e308, float)
_COLUMN = _is(str, int)  # of an event log, as it was asked for
_TIME = _within(-(2**62), 2**62, int)
_PERIOD = _among(None, "week", "month")
_HEADER = {
    "columns": _NAMES,
    "asked_for": _list_of(_TEXT),
    "id": _either(_NONE, _TEXT),
    "group": _either(_NONE, _TEXT),
    "groups": _LABELS,
    "known": _record(
        errors=_by_name(_either(_TEXT, _SIZE)),
        correlations=_list_of(_row(_TEXT, _TEXT, _either(_TEXT, _within(-1, 1)))),
        matrix=_either(_NONE, _list_of(_list_of(_NUMBER))),
    ),
    "transforms": _list_of(_row(_TEXT, _among("rank", "log1p"), _TEXT)),
    "anchor": _TEXT,
    "set_aside": _by_name(_TEXT),
    "remarks": _list_of(_TEXT),
    "parameters": _NAMES,
    "stats": _NAMES,
    "sampler": _is(str),
    "notes": _list_of(_TEXT),
    "interrupted": _FLAG,
    "variant": _record(
        knots=_within(0, MOST_KNOTS, int),
        components=_within(1, MOST_COMPONENTS, int),
        outliers=_FLAG,
        limits=_list_of(_row(_TEXT, _among(-1, 1), _either(_TEXT, _NUMBER), _among(0, 1))),
        blocks=_list_of(_NAMES),
        covariates=_NAMES,
    ),
    "levels": _by_name(_LABELS),
    "pooled": _FLAG,
    "hinges": _by_name(_list_of(_NUMBER)),
    "adjusted": _FLAG,
    "sessions": _either(_NONE, _TEXT),
    "floor": _within(0, 1),
    "usual_errors": _by_name(_is(float)),
    "outcome": _either(_NONE, _TEXT),
    "check": _either(_NONE, _record(free=_within(0, 2**31, int), binary=_NAMES)),
    "plan": _either(
        _NONE,
        _record(
            columns=_record(
                user=_COLUMN,
                time=_COLUMN,
                session=_either(_NONE, _COLUMN),
                sums=_distinct(_COLUMN),
                distinct=_distinct(_COLUMN),
                group=_either(_NONE, _COLUMN),
                time_format=_either(_NONE, _TEXT),
            ),
            window=_record(
                start=_TIME,
                end=_TIME,
                days_each=_either(_NONE, _within(0, 1e5)),
                cohort=_PERIOD,
                trend=_PERIOD,
                early_users=_FLAG,
                returning=_FLAG,
            ),
            open_ended=_FLAG,
            variances=_list_of(_within(1e-300, 1e308)),
        ),
    ),
}


def check_header(header: dict[str, Any]) -> None:
    wrong = [name for name, test in _HEADER.items() if name not in header or not test(header[name])]
    if wrong:
        raise ValueError(f"its header has no usable {listed(wrong)}")


def check_array(name: str, values: np.ndarray) -> None:
    kinds = _KINDS.get(name, "bif" if name.startswith("stats/") else "f")
    sound = (
        values.dtype.kind in kinds
        and values.dtype.name in ("bool", "int32", "int64", "float32", "float64")
        and values.dtype.isnative
        and (name.startswith(_MAY_HAVE_GAPS) or np.isfinite(values).all())
        and (name not in _POSITIVE or (values > 0).all())
        and (name not in _NOT_NEGATIVE or (values >= 0).all())
    )
    if not sound:
        raise ValueError(f"{name} holds values that no fit gives")


def check_agreement(fit: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    design, posterior = fit["design"], fit["posterior"]
    known, variant, columns = design.known, design.variant, design.columns
    shapes, run = _shapes(fit), posterior.stats["lp"].shape
    pairs = {name for *pair, _ in known.correlations for name in pair}
    ranks = [t.knots for t in design.transforms.values() if t.kind == "rank"]
    agree = (
        all(values.shape == shapes.get(name, values.shape) for name, values in arrays.items())
        and posterior.keys() == labels_of(design).keys()
        and "diverging" in posterior.stats
        and len(run) == 2
        and min(run) > 0
        and fit["counts"].sum() > 0
        and {fit["anchor"], *design.transforms, *known.errors, *variant.named} <= {*columns}
        and np.allclose(posterior["slope"][..., (anchor := columns.index(fit["anchor"]))], 1)
        and posterior["loading"][..., anchor].all()
        and np.allclose(np.sum(posterior.get("component_weight", [1]), axis=-1), 1)
        and pairs <= {*known.errors}
        and (known.matrix is None or np.shape(known.matrix) == (len(columns),) * 2)
        and (design.group is None) == (not design.groups)
        and variant.covariates == tuple(design.covariates.levels)
        and (design.covariates.covariance.diagonal() > 0).all()
        and all(knots.size and (np.diff(knots) >= 0).all() for knots in ranks)
        and ("plan" not in fit or fit["plan"].window.start < fit["plan"].window.end)
    )
    if not agree:
        raise ValueError("its parts do not agree")


def _shapes(fit: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """Of each member, as the header and the length of the run imply it."""
    design, stats = fit["design"], fit["posterior"].stats
    size, groups, terms = len(design.columns), len(design.groups), len(design.covariates.terms)
    by_column = (f"check/{name}" for name in ("curvature", "reliability", "share", "kurtosis"))
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("origin", "unit", *by_column), (size,)),
        **dict.fromkeys(("check/products", "check/together"), (size, size)),
        **{f"stats/{name}": stats["lp"].shape for name in stats},
        **{f"knots/{i}": (2, t.knots.size // 2) for i, t in enumerate(design.transforms.values())},
        "check/by_group": (3, groups, size),
        "check/direct": (terms, size),
        "counts": (max(groups, 1),),
        "means": (groups, size),
        "covariates/mean": (terms,),
        "covariates/covariance": (terms, terms),
        "covariates/group_means": (max(groups, 1), terms),
        "covariates/expected": (design.covariates.expected.size,),
    }
    for name, axes in labels_of(design).items():
        lengths = [len(labels) for labels in axes.values()]
        shapes[f"draws/{name}"] = (*stats["lp"].shape, *lengths)
        shapes[f"measures/{name}"] = (int(np.prod(lengths)), len(MEASURES))
    return shapes
