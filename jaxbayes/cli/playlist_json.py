"""The exact playlist answers as `--json` prints them."""

from typing import TYPE_CHECKING, Any

from jaxbayes.cli.printing import records

if TYPE_CHECKING:
    from jaxbayes.playlist import BadLeft, Decision, Discrete, Status


def as_numbers(law: "Discrete") -> dict[str, Any]:
    low, high = law.interval(0.95)
    quantiles = {"low": low, "median": law.median(), "high": high}
    return {"mean": law.mean(), "sd": law.std(), **quantiles, "method": law.method}


def decision_as_json(decision: "Decision") -> dict[str, Any]:
    plain = "stop", "probability", "days_left", "days_without_shuffling", "plays_per_day", "advice"
    return (
        {name: getattr(decision, name) for name in plain}
        | {"goal": str(decision.rule.goal), "days_to_goal": as_numbers(decision.days_to_goal)}
        | remaining_as_json(decision.bad_left)
    )


def remaining_as_json(left: "BadLeft") -> dict[str, Any]:
    plain = (
        "songs_left",
        "removed",
        "unheard",
        "removal",
        "removal_interval",
        "uneven_plays",
        "assumptions",
    )
    found = {"bad_left": as_numbers(left), "probability_none_left": float(left.cdf(0))}
    return found | {name: getattr(left, name) for name in plain}


def status_as_json(status: "Status") -> dict[str, Any]:
    decision = None if status.decision is None else decision_as_json(status.decision)
    return vars(status) | {"decision": decision, "unheard_songs": records(status.unheard_songs)}
