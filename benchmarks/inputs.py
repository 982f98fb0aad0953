"""Inputs of a given size for every call, made when first asked for."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import jaxbayes as jb


@dataclass
class Inputs:
    """`size` counts users, events or rows. A playlist has a hundredth as many songs, from 960."""

    size: int
    folder: Path
    seed: int = 0

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def users(self) -> Any:
        groups = {"free": 0.0, "paid": 0.3, "trial": -0.2}
        slope = (1.0, 0.7, 2.0, 0.4, 1.2, 0.9)
        return jb.engagement.simulate(
            users=self.size, slope=slope, mu=groups, missing=0.03, seed=self.seed
        )

    @cached_property
    def fit(self) -> Any:
        return jb.engagement.fit(self.users, group="group")

    @cached_property
    def events(self) -> Any:
        import pandas as pd

        rng = self.rng
        rates = rng.lognormal(size=self.size // 12)
        user = rng.choice(len(rates), self.size, p=rates / rates.sum())
        at = np.datetime64("2025-01-01", "s") + rng.integers(120 * 86_400, size=self.size)
        return pd.DataFrame({"user": user, "at": at, "amount": rng.lognormal(size=self.size)})

    @cached_property
    def event_fit(self) -> Any:
        return jb.engagement.fit_events(self.events, user="user", time="at", sums=["amount"])

    @cached_property
    def trend_fit(self) -> Any:
        return jb.engagement.fit_events(self.events, user="user", time="at", trend="month")

    @property
    def mixed(self) -> Any:
        """Users with a yes/no column and a count."""
        users, rng = jb.engagement.simulate(users=self.size, truth=True, seed=self.seed), self.rng
        theta = users.pop("theta")
        z = (theta - theta.mean()) / theta.std()
        return users.assign(
            kept=rng.logistic(size=self.size) < z, visits=rng.poisson(np.exp(z / 2))
        )

    @property
    def counts(self) -> dict[str, np.ndarray]:
        x = self.rng.normal(size=(self.size, 3))
        return {"x": x, "y": self.rng.poisson(np.exp(x @ [0.3, -0.2, 0.1]))}

    @property
    def songs(self) -> int:
        return max(960, self.size // 100)

    @property
    def log(self) -> list[tuple[int, int]]:
        """Long enough for most songs to have been played."""
        days, rng, left, log = self.songs // 30, self.rng, self.songs // 4, []
        for _ in range(days):
            removed = self.songs // 4 - left
            log.append((40, int(rng.hypergeometric(left, self.songs - removed - left, 40))))
            left -= log[-1][1]
        return log

    @cached_property
    def exports(self) -> dict[str, str]:
        songs = [f"Song {index}" for index in range(self.songs)]
        played = self.rng.integers(len(songs), size=min(self.size, 20 * len(songs)))
        ends = np.datetime64("2016-01-01T09:00") + np.arange(len(played)) // 40 * 1440
        ends += np.arange(len(played)) % 40 * 4
        history = [
            {"endTime": str(end).replace("T", " "), "artistName": "Band", "trackName": songs[song]}
            | {"msPlayed": 200_000}
            for song, end in zip(played, ends, strict=True)
        ]
        items = [
            {"track": {"trackName": song, "artistName": "Band"}, "addedDate": "2015-01-01"}
            for song in songs
        ]
        files = {"history": history, "playlist": {"playlists": [{"name": "Mix", "items": items}]}}
        for name, content in files.items():
            Path(self.path(f"{name}.json")).write_text(json.dumps(content))
        return {name: self.path(f"{name}.json") for name in files}

    @cached_property
    def saved(self) -> str:
        self.fit.save(path := self.path("users.fit"))
        return path

    def path(self, name: str) -> str:
        return str(self.folder / name)
