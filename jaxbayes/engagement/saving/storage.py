"""The fit file: a zip of one JSON header and plain NumPy arrays. See docs/fit-files.md."""

import io
import json
import os
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from jaxbayes import __version__
from jaxbayes.checks import listed
from jaxbayes.engagement.inputs.covariates import Covariates, Spline
from jaxbayes.engagement.inputs.design import Design, KnownNoise, Limit, Resampling, Variant
from jaxbayes.engagement.inputs.transforms import Transform
from jaxbayes.engagement.model.anchoring import labels_of
from jaxbayes.engagement.saving.soundness import check_agreement, check_array, check_header
from jaxbayes.engagement.scoring.check import Check
from jaxbayes.engine.posterior import Posterior
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, replacing

FORMAT = "jaxbayes engagement fit"
VERSION = 3
_HEADER = "header.json"
_MOMENTS = ("mean", "covariance", "group_means", "expected")
_FINDINGS = (
    "products",
    "together",
    "curvature",
    "reliability",
    "share",
    "kurtosis",
    "by_group",
    "direct",
)
_ADDED_IN_FORMAT_2: dict[str, Any] = {
    "variant": json.loads(json.dumps(asdict(Variant()))),  # with lists, as a header has
    "levels": {},
    "pooled": False,
    "outcome": None,
    "floor": 0.0,
    "usual_errors": {},
    "plan": None,
    "check": None,
}


def write(path: PathLike, fit: dict[str, Any]) -> None:
    design, posterior = fit["design"], fit["posterior"]
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "columns": design.columns,
        "asked_for": design.asked_for,
        "id": design.id,
        "group": design.group,
        "groups": design.groups,
        "known": asdict(design.known),
        "transforms": [[name, t.kind, t.reason] for name, t in design.transforms.items()],
        "anchor": fit["anchor"],
        "set_aside": fit["set_aside"],
        "remarks": fit["remarks"],
        "parameters": list(posterior),
        "stats": list(posterior.stats),
        "sampler": posterior.sampler,
        "notes": posterior.notes,
        "interrupted": posterior.interrupted,
        "variant": asdict(design.variant),
        "levels": design.covariates.levels,
        "pooled": design.pooled,
        "floor": design.floor,
        "usual_errors": design.usual_errors,
        "plan": fit.get("plan"),
        "outcome": design.outcome,
        "check": fit["checked"] and {"free": fit["checked"].free, "binary": fit["checked"].binary},
        "hinges": {name: spline.hinges for name, spline in design.covariates.splines.items()},
        "adjusted": design.covariates.adjustment is not None,
        "sessions": design.resampling and design.resampling.column,
    }
    arrays = {"origin": design.origin, "unit": design.unit}
    arrays |= {"counts": fit["counts"], "means": fit["means"]}
    arrays |= {f"knots/{i}": t.knots for i, t in enumerate(design.transforms.values())}
    arrays |= {
        f"covariates/{n}": getattr(design.covariates, n) for n in _MOMENTS if header["levels"]
    }
    arrays |= {
        f"check/{name}": getattr(fit["checked"], name) for name in _FINDINGS if fit["checked"]
    }
    arrays |= {f"splines/{i}": s.knots for i, s in enumerate(design.covariates.splines.values())}
    if design.covariates.adjustment is not None:
        arrays["covariates/adjustment"] = design.covariates.adjustment
    if design.resampling:
        arrays["resampling"] = design.resampling.table
    for part in ("draws", "stats", "measures"):
        arrays |= {f"{part}/{name}": values for name, values in getattr(posterior, part).items()}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


def read(path: PathLike) -> dict[str, Any]:
    file = Path(path).expanduser()
    if not os.path.isfile(file):  # noqa: PTH113 (Path's raises if the name is too long)
        raise InputError(f"There is no fit file {path}. Check the path.")
    try:
        with zipfile.ZipFile(file) as archive:
            # Members are stored uncompressed, so none can be larger than the file.
            if sum(member.file_size for member in archive.infolist()) > file.stat().st_size:
                raise ValueError("it is compressed")
            header = json.loads(archive.read(_HEADER))
            if header["format"] != FORMAT:
                raise ValueError("it holds something else")
            if header["version"] > VERSION:
                raise InputError(
                    f"{path} is in format {header['version']}, and this jaxbayes reads up to "
                    f"format {VERSION}. Upgrade jaxbayes to open it."
                )
            if header["version"] == 1:
                header = _ADDED_IN_FORMAT_2 | header
            if header["version"] < 3:
                header = {"hinges": {}, "adjusted": False, "sessions": None} | header
                header["check"] = header["check"] and {"binary": []} | header["check"]
                if header["plan"]:
                    window = header["plan"]["window"]
                    window |= {"early_users": bool(window["trend"]), "returning": False}
            check_header(header)
            return _opened(header, archive)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from None
    except Exception as error:  # damage can surface as almost any kind of exception
        raise InputError(
            f"{path} is damaged or is not a jaxbayes fit ({error}). "
            "Restore it from a copy, or fit and save again."
        ) from error


def _opened(header: dict[str, Any], archive: zipfile.ZipFile) -> dict[str, Any]:
    used: dict[str, np.ndarray] = {}

    def array(name: str) -> np.ndarray:
        # Reading the member whole is what verifies its checksum.
        member = io.BytesIO(archive.read(f"{name}.npy"))
        used[name] = np.load(member, allow_pickle=False)
        if member.read(1):
            raise ValueError(f"{name} is longer than it says")
        check_array(name, used[name])
        return used[name]

    fit = _assemble(header, array)
    check_agreement(fit, used)
    # An array left over means that the header has lost the part which needs it.
    members = {name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")}
    if unused := sorted(members - used.keys()):
        raise ValueError(f"its header does not account for {listed(unused)}")
    return fit


def _assemble(header: dict[str, Any], array: Callable[[str], np.ndarray]) -> dict[str, Any]:
    def arrays(part: str, names: Sequence[str]) -> dict[str, np.ndarray]:
        return {name: array(f"{part}/{name}") for name in names}

    known, variant, levels = header["known"], header["variant"], header["levels"]
    design = Design(
        columns=tuple(header["columns"]),
        asked_for=tuple(header["asked_for"]),
        id=header["id"],
        group=header["group"],
        groups=tuple(header["groups"]),
        known=KnownNoise(known["errors"], [*map(tuple, known["correlations"])], known["matrix"]),
        transforms={
            name: Transform(kind, reason, array(f"knots/{i}"))
            for i, (name, kind, reason) in enumerate(header["transforms"])
        },
        origin=array("origin"),
        unit=array("unit"),
        variant=Variant(
            knots=variant["knots"],
            components=variant["components"],
            outliers=variant["outliers"],
            limits=tuple(Limit(*limit) for limit in variant["limits"]),
            blocks=tuple(map(tuple, variant["blocks"])),
            covariates=tuple(variant["covariates"]),
        ),
        covariates=Covariates(
            levels,
            **arrays("covariates", _MOMENTS if levels else ()),
            splines={
                name: Spline(array(f"splines/{i}"), tuple(hinges))
                for i, (name, hinges) in enumerate(header["hinges"].items())
            },
            adjustment=array("covariates/adjustment") if header["adjusted"] else None,
        ),
        resampling=None
        if header["sessions"] is None
        else Resampling(header["sessions"], array("resampling")),
        outcome=header["outcome"],
        usual_errors=header["usual_errors"],
        floor=header["floor"],
        pooled=header["pooled"],
    )
    labels = {name: axes for name, axes in labels_of(design).items() if axes}
    posterior = Posterior(
        draws=arrays("draws", header["parameters"]),
        stats=arrays("stats", header["stats"]),
        measures=arrays("measures", header["parameters"]),
        sampler=header["sampler"],
        notes=tuple(header["notes"]),
        interrupted=header["interrupted"],
        dims={name: list(axes) for name, axes in labels.items()},
        coords={axis: list(found) for axes in labels.values() for axis, found in axes.items()},
    )
    plan: dict[str, Any] = {}
    if header["plan"]:
        from jaxbayes.engagement.events.result import EventPlan

        plan = {"plan": EventPlan.from_json(header["plan"])}
    return plan | {
        "design": design,
        "posterior": posterior,
        "anchor": header["anchor"],
        "counts": array("counts"),
        "means": array("means"),
        "set_aside": dict(header["set_aside"]),
        "remarks": tuple(header["remarks"]),
        "checked": header["check"]
        and Check(
            design.columns,
            design.groups,
            tuple(design.covariates.terms),
            header["check"]["free"],
            design.floor > 0,
            **arrays("check", _FINDINGS),
            binary=tuple(header["check"]["binary"]),
        ),
    }
