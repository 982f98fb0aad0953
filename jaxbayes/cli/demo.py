"""`jaxbayes demo`"""

from jaxbayes.cli.engagement_output import fit_as_json, fit_as_text
from jaxbayes.cli.options import AsJson, Seed
from jaxbayes.cli.printing import as_text, print_json, records

_USERS = 100_000
_LIFT = 0.1


def demo(seed: Seed = 0, as_json: AsJson = False) -> None:
    """Fit and score a synthetic population whose truth is known."""
    from jaxbayes import engagement

    users = engagement.simulate(
        users=_USERS,
        slope=(1, 0.4, 0.2, 3),
        intercept=(0, 2, 1, 15),
        noise_sd=(6, 2, 1.5, 20),
        mu={"control": 50, "treatment": 50 + 10 * _LIFT},
        sigma=10,
        missing=0.05,
        truth=True,
        seed=seed,
    ).rename(columns={"group": "variant"})
    theta = users.pop("theta")
    fit = engagement.fit(users, group="variant", seed=seed)
    scores = fit.score(users)
    truth = (theta - theta.mean()) / theta.std()
    coverage = truth.between(scores["low"], scores["high"]).mean()
    if as_json:
        print_json(fit_as_json(fit, 0.95) | {"scores": records(scores[:5]), "coverage": coverage})
        return
    print(
        f"{_USERS:,} synthetic users, 5% of their cells missing. "
        f"The treatment truly adds {_LIFT} sd of engagement.\n",
        fit_as_text(fit, 0.95),
        "\nThe first users and their scores, in population sds:",
        as_text(users[:5].join(scores).assign(truth=truth)),
        f"\nThe 95% intervals hold the true engagement of {coverage:.1%} of users.",
        sep="\n",
    )
