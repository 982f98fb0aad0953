"""An `Estimate` as a fit file, in this format or an older one. See docs/fit-files.md.

The header is its fields, as their classes declare them, with the name of a member of the zip in
place of each array. The declared types and the checks here catch a file that another program has
rewritten, whose checksums are right.
"""

import json
import re
from dataclasses import asdict, fields, is_dataclass
from typing import Any, get_type_hints

import msgspec
import numpy as np

from jaxbayes.engagement.anchoring import axes_of
from jaxbayes.engagement.covariates import Covariates
from jaxbayes.engagement.estimate import Estimate
from jaxbayes.engagement.intervals import CLASSES
from jaxbayes.engagement.spec import Variant
from jaxbayes.engine.diagnostics import MEASURES
from jaxbayes.engine.posterior import Posterior, Record
from jaxbayes.engine.storage import Json, read_archive, write_archive
from jaxbayes.files import PathLike

FORMAT = "jaxbayes engagement fit"
VERSION = 3

_KINDS = {"counts": "i", "stats/diverging": "b"}
_POSITIVE = ("unit", "draws/sigma", "draws/component_sd", "draws/outlier_scale", "draws/dispersion")
_NOT_NEGATIVE = ("counts", "draws/noise_sd", "draws/component_weight", "draws/outlier_share")
_MAY_HAVE_GAPS = ("means", "check", "measures", "stats", "metrics", "plan")

_FIELDS = get_type_hints(Estimate, include_extras=True) | {"posterior": Record}


def write(path: PathLike, fit: Estimate) -> None:
    saved = {name: getattr(fit, name) for name in _FIELDS}
    saved["posterior"] = {f.name: getattr(fit.posterior, f.name) for f in fields(Record)}
    members: dict[str, np.ndarray] = {}
    write_archive(path, FORMAT, VERSION, _with_member_names(saved, members), members)


def read(path: PathLike) -> Estimate:
    with read_archive(path, FORMAT, VERSION) as (version, header, members):
        for name, values in members.items():
            _require_sound(name, values)
        if version < 3:
            header = _from_format_2(_from_format_1(header) if version == 1 else header, members)
        return _decoded(header, members)


def _with_member_names(saved: Json, members: dict[str, np.ndarray]) -> Json:
    """Plain JSON. Each array goes into `members`, under the name that takes its place."""

    def plain(node: Any, path: str) -> Any:
        if isinstance(node, np.ndarray):
            name = re.sub("^/(design/|posterior/)?", "", path).replace("checked/", "check/")
            if name.endswith("/knots"):  # whose path holds the name of a user's column
                name = f"knots/{sum(other.startswith('knots/') for other in members)}"
            members[name] = node
            return name
        if is_dataclass(node):
            node = {field.name: getattr(node, field.name) for field in fields(node)}
        if isinstance(node, dict):
            return {key: plain(value, f"{path}/{key}") for key, value in node.items()}
        return [plain(item, path) for item in node] if isinstance(node, list | tuple) else node

    return plain(saved, "")


def _require_sound(name: str, values: np.ndarray) -> None:
    sound = (
        values.dtype.kind in _KINDS.get(name, "bif" if name.startswith("stats/") else "f")
        and values.dtype.name in ("bool", "int32", "int64", "float32", "float64")
        and values.dtype.isnative
        and (name.startswith(_MAY_HAVE_GAPS) or np.isfinite(values).all())
        and (name not in _POSITIVE or (values > 0).all())
        and (name not in _NOT_NEGATIVE or (values >= 0).all())
    )
    if not sound:
        raise ValueError(f"{name} holds values that no fit gives")


def _decoded(header: Json, members: dict[str, np.ndarray]) -> Estimate:
    saved: Json = {
        name: msgspec.convert(header[name], kind, dec_hook=lambda _, member: members[member])
        for name, kind in _FIELDS.items()
    }
    # Writing it again shows a field that is missing or unknown, and an array that is left over.
    used: dict[str, np.ndarray] = {}
    whole = _with_member_names(saved, used) == header and used.keys() == members.keys()
    labels = {name: axes for name, axes in axes_of(saved["design"]).items() if axes}
    saved["posterior"] = Posterior(
        **vars(saved["posterior"]),
        dims={name: list(axes) for name, axes in labels.items()},
        coords={axis: list(found) for axes in labels.values() for axis, found in axes.items()},
    )
    fit = Estimate(**saved)
    shapes = _shapes(fit)
    if not (
        whole
        and all(v.shape == shapes.get(n, (2, v.size // 2)) for n, v in used.items())
        and _agrees(fit)
    ):
        raise ValueError("its parts do not agree")
    return fit


def _shapes(fit: Estimate) -> dict[str, tuple[int, ...]]:
    """Of each member but the knots, as the header and the length of the run imply it."""
    design, run = fit.design, fit.posterior.stats["lp"].shape
    size, groups, terms = len(design.columns), len(design.groups), len(design.covariates.terms)
    by_column = (f"check/{name}" for name in ("curvature", "reliability", "share", "kurtosis"))
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("origin", "unit", *by_column), (size,)),
        **dict.fromkeys(("check/products", "check/together"), (size, size)),
        **dict.fromkeys(("means", "adjustment"), (groups, size)),
        **{f"stats/{name}": run for name in fit.posterior.stats},
        "check/by_group": (3, groups, size),
        "check/direct": (terms, size),
        "counts": (max(groups, 1),),
        "covariates/mean": (terms,),
        "covariates/covariance": (terms, terms),
        "covariates/group_means": (max(groups, 1) * bool(terms), terms),
        "expected": (fit.expected.size,),
        "resampling/table": (3, max(1, fit.resampling.table.size // 3) if fit.resampling else 0),
    }
    if fit.metrics:
        shapes |= {f"metrics/{name}": shape for name, shape in fit.metrics.shapes.items()}
    if experiment := fit.plan and fit.plan.experiment:
        own = experiment.changes.shapes
        shapes |= {f"plan/experiment/changes/{name}": shape for name, shape in own.items()}
        shapes["plan/experiment/levels"] = own["means"]
    for name, axes in axes_of(design).items():
        lengths = [len(labels) for labels in axes.values()]
        shapes[f"draws/{name}"] = (*run, *lengths)
        shapes[f"measures/{name}"] = (int(np.prod(lengths)), len(MEASURES))
    return shapes


def _agrees(fit: Estimate) -> bool:
    design, posterior, check, plan = fit.design, fit.posterior, fit.checked, fit.plan
    known, covariates, columns = design.known, design.covariates, design.columns
    run, anchor = posterior.stats["diverging"].shape, columns.index(fit.anchor)
    ranked = [t for t in design.transforms.values() if t.kind != "log1p"]
    knots = [each.knots for each in ranked] + [each.knots for each in covariates.splines.values()]
    named = {*design.transforms, *design.likelihoods, *known.errors, *design.variant.named}
    return bool(
        posterior.keys() == posterior.measures.keys() == axes_of(design).keys()
        and len(run) == 2
        and min(run) > 0
        and fit.counts.sum() > 0
        and all(len(set(names)) == len(names) for names in (columns, design.groups))
        and named | {fit.resampling.column if fit.resampling else fit.anchor} <= {*columns}
        and np.allclose(posterior["slope"][..., anchor], 1)
        and posterior["loading"][..., anchor].all()
        and np.allclose(np.sum(posterior.get("component_weight", [1]), axis=-1), 1)
        and {name for *pair, _ in known.correlations for name in pair} <= {*known.errors}
        and (known.matrix is None or np.shape(known.matrix) == (len(columns),) * 2)
        and all(t.knots.shape == (2, 2) for t in ranked if t.kind == "codes")
        and all(n in design.transforms for n, k in fit.likelihoods.items() if k == "amount")
        and (design.group is None) == (not design.groups)
        and (not fit.metrics or fit.metrics.is_of(design.groups, columns))
        and design.variant.covariates == tuple(covariates.levels)
        and (covariates.covariance.diagonal() > 0).all()
        and all(each.size and (np.diff(each) >= 0).all() for each in knots)
        and (
            not check
            or (check.names, check.labels, [*check.terms])
            == (columns, design.groups, covariates.terms)
        )
        and (not plan or plan.window.start <= plan.window.opens < plan.window.end)
        and (not plan or len(plan.variances) == len(CLASSES))
        and (not plan or all(part.is_whole for part in (plan.habits, plan.experiment) if part))
    )


def _from_format_1(old: Json) -> Json:
    """Format 2 added the variants, the check and event logs."""
    added = {
        "variant": _with_member_names(asdict(Variant()), {}),
        "levels": {},
        "pooled": False,
        "floor": 0.0,
    }
    return added | {"usual_errors": {}} | dict.fromkeys(("outcome", "plan", "check")) | old


def _from_format_2(old: Json, members: dict[str, np.ndarray]) -> Json:
    """Its header was flat, and left the names of the members unsaid."""

    def kept(names: str) -> Json:
        return {name: old[name] for name in names.split()}

    def inside(folder: str, names: list[str]) -> Json:
        return {name: f"{folder}/{name}" for name in names}

    moments = ["mean", "covariance", "group_means"]
    if not old["levels"]:
        members |= {f"covariates/{name}": getattr(Covariates(), name) for name in moments}
    members["expected"] = members.pop("covariates/expected") if old["levels"] else np.zeros(0)
    design = kept(
        "columns asked_for id group groups known variant outcome usual_errors floor pooled"
    )
    design |= {"origin": "origin", "unit": "unit", "likelihoods": {}}
    design["covariates"] = kept("levels") | inside("covariates", moments) | {"splines": {}}
    design["transforms"] = {
        name: {"kind": kind, "reason": reason, "knots": f"knots/{index}"}
        for index, (name, kind, reason) in enumerate(old["transforms"])
    }
    posterior = kept("sampler notes interrupted")
    posterior |= {"faults": [], "stats": inside("stats", old["stats"])}
    posterior |= {part: inside(part, old["parameters"]) for part in ("draws", "measures")}
    if check := old["check"]:
        check |= inside("check", [name[6:] for name in members if name.startswith("check/")])
        check |= {"names": old["columns"], "labels": old["groups"], "floored": old["floor"] > 0}
        check |= {"terms": Covariates(old["levels"]).terms, "binary": []}
        check |= {"agreement": None, "closest_pair": None, "second_trait": [], "open_options": []}
        check["balanced"] = False
        check["intervals"] = "splits" if old["plan"] else "model"
    if plan := old["plan"]:
        plan["window"] |= {"early_users": bool(plan["window"]["trend"]), "returning": False}
        plan["window"]["split_by_ids"] = True
        plan["window"]["before"] = plan["columns"]["joined"] = None
        plan |= dict.fromkeys(("habits", "experiment"))
        # A bare array's columns were kept as numbers.
        plan["columns"] = json.loads(json.dumps(plan["columns"]), parse_int=str)
    return (
        kept("anchor set_aside remarks plan")
        | {name: name for name in ("counts", "means", "expected")}
        | {"design": design, "posterior": posterior, "checked": check}
        | dict.fromkeys(("adjustment", "resampling", "metrics"))
    )
