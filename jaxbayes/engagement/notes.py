"""What a fit tells its reader about what was used, changed and found."""

import numpy as np

from jaxbayes.engagement.inputs.design import Design
from jaxbayes.engagement.inputs.noise import Noise
from jaxbayes.engagement.model.anchoring import choose_anchor
from jaxbayes.engine.posterior import Posterior


def design_notes(design: Design, users: str, anchor: str, set_aside: dict[str, str]) -> list[str]:
    kind = design.transforms[anchor].kind if anchor in design.transforms else ""
    units = {"rank": "its normal scores", "log1p": "units of its log(1 + x)", "": "its units"}[kind]
    notes = [
        f"{users}, on the columns {', '.join(design.columns)}.",
        f"The anchor is {anchor}: mu, sigma and the slopes are in {units}.",
    ]
    for kind, label in (("rank", "normal scores"), ("log1p", "log(1 + x)")):
        if changed := {n: t.reason for n, t in design.transforms.items() if t.kind == kind}:
            notes.append(f"Transformed to {label}: {_with_reasons(changed)}.")
    if set_aside:
        notes.append(f"Set aside: {_with_reasons(set_aside)}.")
    variant = design.variant
    limited = dict.fromkeys(limit.column for limit in variant.limits)
    parts = {
        f"a curve with {variant.knots} knots": variant.knots,
        f"{variant.components} components of engagement": variant.components > 1,
        "outliers": variant.outliers,
        f"limits in {', '.join(limited)}": limited,
        f"noise shared by {'; '.join(map(' and '.join, variant.blocks))}": variant.blocks,
        f"the covariates {', '.join(variant.covariates)}": variant.covariates,
        "groups partially pooled": design.pooled,
    }
    if used := [part for part, present in parts.items() if present]:
        notes.append(f"The model has {'; '.join(used)}.")
    if bent := design.covariates.splines:
        notes.append(f"Covariates taken as normal scores, with hinges: {', '.join(bent)}.")
    if design.groups and variant.covariates:
        how = "not adjusted" if design.covariates.adjustment is None else "adjusted"
        notes.append(f"Groups' differences in single columns are {how} for the covariates.")
    if design.resampling:
        notes.append(
            "The columns are totals over sessions, so users' intervals allow for the luck in "
            f"{design.resampling.column}."
        )
    return notes


def remarks(
    design: Design, noise: Noise, posterior: Posterior, anchor: int, *, chosen: bool, empty: int
) -> tuple[str, ...]:
    """`chosen` says whether the anchor was left to us, and `empty` counts rows with no signal."""
    notes, scattered = (
        [f"Noise: {noise.describe(design.columns)}."],
        noise.scattered(design.columns),
    )
    if design.floor:
        notes.append(
            f"Columns seem to count the same events, so at least {design.floor:.0%} of each one's "
            "variance is taken for noise, and none can take over the score."
        )
    if empty:
        notes.append(f"Rows left out because every signal is missing: {empty:,}.")
    notes += _notes_on_loadings(design, posterior, anchor, explain_anchor=chosen)
    if scattered.all() and noise.kind != "equal" and len(scattered) > 2:
        notes += _notes_on_identification(posterior) + _notes_on_collapse(design, posterior)
    return tuple(notes)


def _with_reasons(reasons: dict[str, str]) -> str:
    return ", ".join(f"{name or '(unnamed)'} ({reason})" for name, reason in reasons.items())


def _notes_on_loadings(
    design: Design, posterior: Posterior, anchor: int, *, explain_anchor: bool
) -> list[str]:
    loading = posterior["loading"].reshape(-1, len(design.columns)) / design.unit
    notes = []
    if explain_anchor and anchor:
        notes.append(f"{design.columns[0]} is not the anchor: it {choose_anchor(loading)[1]}.")
    if falling := np.array(design.columns)[(loading < 0).mean(axis=0) > 0.975].tolist():
        notes.append(f"Lower in engaged users: {', '.join(falling)}.")
    return notes


def _notes_on_identification(posterior: Posterior) -> list[str]:
    rising = (posterior["loading"] > 0).mean(axis=(0, 1))
    if np.count_nonzero(np.abs(rising - 0.5) > 0.495) >= 3:
        return []
    return [
        "Fewer than three columns clearly follow one another, so the slopes and noise levels "
        "rest partly on the priors. Add a related column, or more rows."
    ]


def _notes_on_collapse(design: Design, posterior: Posterior) -> list[str]:
    noise = posterior["noise_sd"].mean(axis=(0, 1)) / design.unit
    collapsed = np.array(design.columns)[noise < 0.15 * np.quantile(noise, 0.75)].tolist()
    if design.known.errors or not collapsed:
        return []
    return [
        f"Almost no noise was found in {', '.join(collapsed)}, so the score is little else. If "
        "these count the same events as other columns, users' intervals are far too narrow: "
        "leave one out."
    ]
