"""`jaxbayes demo`"""

from jaxbayes.cli.engagement import fit_as_json, fit_as_text
from jaxbayes.cli.options import AsJson, Seed
from jaxbayes.cli.playlist import as_numbers, decision_as_json
from jaxbayes.cli.printing import as_text, print_json, records

_USERS = 100_000
_LIFT = 0.1
_SONGS = 960
_LOG = [(40, 11), (40, 13), (30, 8), (40, 10)]


def demo(seed: Seed = 0, as_json: AsJson = False) -> None:
    """Fit a synthetic population whose truth is known, and curate a playlist."""
    engagement_text, engagement_json = _engagement(seed)
    playlist_text, playlist_json = _playlist(seed)
    if as_json:
        print_json({"engagement": engagement_json, "playlist": playlist_json})
    else:
        print("ENGAGEMENT", *engagement_text, "PLAYLIST", *playlist_text, sep="\n\n")


def _engagement(seed: int) -> tuple[list[str], dict[str, object]]:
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
    text = [
        f"{_USERS:,} synthetic users, 5% of their cells missing. "
        f"The treatment truly adds {_LIFT} sd of engagement.",
        fit_as_text(fit, 0.95),
        "The first users and their scores, in population sds:\n"
        + as_text(users[:5].join(scores).assign(truth=truth)),
        f"The 95% intervals hold the true engagement of {coverage:.1%} of users.",
    ]
    return text, fit_as_json(fit, 0.95) | {"scores": records(scores[:5]), "coverage": coverage}


def _playlist(seed: int) -> tuple[list[str], dict[str, object]]:
    from jaxbayes import playlist

    heard = playlist.heard_so_far(_SONGS, _LOG, seed=seed)
    decision = playlist.should_stop(_SONGS, _LOG, plays_per_day=40, seed=seed)
    left = decision.bad_left
    rule = playlist.StopRule(clean_run=80, share=0.01)
    runs = playlist.simulate(
        songs=left.songs_left, bad=left, plays_per_day=40, stop=rule, seed=seed
    )
    text = [
        f"{_SONGS} songs, shuffled daily. Each day's (plays, songs removed): {_LOG}.",
        f"Different songs heard: {heard}.\n{decision}",
        f"What if you went on until 80 plays in a row were clean?\n{runs}",
    ]
    simulated = {"heard": as_numbers(heard), "clean_run": runs.summary().to_dict("index")}
    return text, decision_as_json(decision) | simulated
