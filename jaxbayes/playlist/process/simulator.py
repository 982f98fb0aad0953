"""The curation process, day after day, as a simulator for the engine's batched Monte Carlo."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine.arrays import aligned_zeros
from jaxbayes.errors import InputError
from jaxbayes.playlist.combinatorics import log_beta_binomial, log_choose, log_factorial
from jaxbayes.playlist.options import StopRule
from jaxbayes.playlist.process import picks
from jaxbayes.playlist.process.day import (
    AliasTable,
    SongCounts,
    SongSets,
    allocate,
    place_bad,
    play_groups,
    play_in_order,
    play_songs,
)

_START = 2**32  # substreams below this belong to days


@dataclass(frozen=True)
class SimulatorVariant:
    """All that changes the program. Any number is data."""

    kind: str
    orders: int
    imperfect: bool
    rule: str | None  # "posterior" or "clean_run"
    recorded_days: int

    @property
    def in_order(self) -> bool:
        return self.kind == "replacement" or (self.kind == "uniform" and self.rule == "clean_run")


class RuleTables(TypedDict):
    """Where the posterior rule looks up each day's factors."""

    start: jax.Array  # the log weights before the first day
    quiet: jax.Array  # the log chance that so many plays remove nothing
    left: jax.Array  # with `start`, a window on this gives the log of bad! / (bad - removed)!
    most: jax.Array  # the most bad songs that meet the goal, by the number removed
    confidence: jax.Array


class SharedArrays(TypedDict, total=False):
    """What the settings of one batch have in common."""

    sizes: jax.Array  # of the groups of songs, as are the weights
    weights: jax.Array
    clustering: jax.Array
    by_weight: AliasTable
    evenly: AliasTable
    cdfs: dict[str, jax.Array]  # of "bad" and "plays", where they are random
    schedule: jax.Array
    rule: RuleTables
    clean_run: jax.Array


class Listeners(NamedTuple):
    """The state of each run."""

    day: jax.Array
    songs: SongCounts | SongSets
    stopped: jax.Array
    days_played: jax.Array
    evidence: jax.Array  # the clean run so far, or the log weight of each number of bad songs
    paths: tuple[jax.Array, ...]


@partial(jax.jit, static_argnames="variant")
def simulate_batch(
    keys: jax.Array, setting: dict[str, jax.Array], data: SharedArrays, variant: SimulatorVariant
) -> dict[str, jax.Array]:
    stream = jax.lax.bitcast_convert_type(jax.random.key_data(keys), picks.Word)
    setting = {
        name: jnp.broadcast_to(value, stream.shape).astype(float if name == "removal" else np.int32)
        for name, value in setting.items()
    }
    total, bad = setting["songs"], _count(picks.substream(stream, _START), setting, data, "bad")

    def counts(songs: SongCounts | SongSets) -> tuple[jax.Array, jax.Array]:
        _, bad_left, unheard = songs.totals()
        return bad_left, total - unheard

    def going(state: Listeners) -> jax.Array:
        return (state.day < setting["days"]) & ~state.stopped

    def one_day(state: Listeners) -> Listeners:
        state = _play(
            picks.substream(stream, state.day), state, going(state), setting, data, variant
        )
        paths = zip(state.paths, counts(state.songs), strict=False)
        return state._replace(
            day=state.day + 1, paths=tuple(p.at[state.day].set(c) for p, c in paths)
        )

    evidence = jnp.zeros(stream.shape, np.int32)
    if variant.rule == "posterior":
        evidence = jnp.broadcast_to(
            data["rule"]["start"], (*stream.shape, len(data["rule"]["start"]))
        )
    start = Listeners(
        day=jnp.int32(0),
        songs=_first_songs(picks.substream(stream, _START + 1), total, bad, data, variant),
        stopped=jnp.zeros(stream.shape, bool),
        days_played=jnp.zeros(stream.shape),
        evidence=evidence,
        paths=(jnp.zeros((variant.recorded_days, *stream.shape), np.int32),)
        * 2
        * bool(variant.recorded_days),
    )
    end = jax.lax.while_loop(lambda state: going(state).any(), one_day, start)
    results = dict(zip(("bad_left", "heard"), counts(end.songs), strict=True))
    for name, path in zip(list(results), end.paths, strict=False):
        # Once every run of the batch has stopped, the days that remain are all alike.
        played = np.arange(variant.recorded_days)[:, None] < end.day if variant.rule else True
        results[f"{name}_by_day"] = jnp.where(played, path, results[name])
    if variant.rule:
        results |= {
            "days": end.days_played,
            "stopped": end.stopped,
            "songs_left": end.songs.totals()[0],
        }
    return results


def _first_songs(
    stream: jax.Array,
    total: jax.Array,
    bad: jax.Array,
    data: SharedArrays,
    variant: SimulatorVariant,
) -> SongCounts | SongSets:
    if variant.kind == "songs":
        return SongSets.unplayed(stream, bad, data["sizes"], data["evenly"])
    if variant.kind in ("uniform", "replacement"):
        return SongCounts.unheard(total[None], bad[None])
    if variant.kind == "recent":
        oldest = (jnp.arange(len(data["sizes"])) == len(data["sizes"]) - 1)[:, None]
        return SongCounts.unheard(oldest * total, oldest * bad)
    sizes = jnp.broadcast_to(data["sizes"][:, None], (len(data["sizes"]), len(bad))).astype(
        np.int32
    )
    return SongCounts.unheard(sizes, place_bad(stream, sizes, bad, data["clustering"]))


def _play(
    stream: jax.Array,
    state: Listeners,
    going: jax.Array,
    setting: dict[str, jax.Array],
    data: SharedArrays,
    variant: SimulatorVariant,
) -> Listeners:
    for_length, for_groups, for_songs = (picks.substream(stream, use) for use in range(3))
    if "schedule" in data:
        length = data["schedule"][state.day].astype(np.int32)
    else:
        length = _count(for_length, setting, data, "plays")
    size, evidence = state.songs.totals()[0], state.evidence
    share_of_day = jnp.ones(())
    plays = going * (length if variant.kind == "replacement" else jnp.minimum(length, size))
    removal = setting["removal"] if variant.imperfect else None
    songs = state.songs
    if isinstance(songs, SongSets):
        songs = play_songs(for_songs, songs, plays, removal, data["by_weight"])
    elif variant.in_order:
        counting = variant.rule == "clean_run"
        streak, enough = (
            (evidence, data["clean_run"]) if counting else (0 * plays, jnp.int32(2**30))
        )
        songs, streak, made = play_in_order(
            for_songs,
            songs,
            plays,
            setting["removal"],
            streak,
            enough,
            variant.kind == "replacement",
        )
    else:
        shares = allocate(
            variant.kind, variant.orders, for_groups, songs.size, data["weights"], plays
        )
        songs = play_groups(for_songs, songs, shares, removal, variant.kind)
    if variant.rule is None:
        return state._replace(songs=songs)

    left = songs.totals()[0]
    if variant.rule == "posterior":
        removed = setting["songs"] - left
        quiet_plays = (plays - (size - left)).clip(0, left)
        evidence = _updated(evidence, data["rule"], removed, quiet_plays)
        stop = _is_sure(evidence, data["rule"], removed)
    else:
        if variant.in_order:
            evidence = streak
            share_of_day = jnp.where(
                streak >= data["clean_run"], made / plays.clip(1).astype(float), 1.0
            )
        else:
            evidence = jnp.where(left < size, 0, evidence + plays)
        stop = (evidence >= data["clean_run"]) | (left == 0)
    return state._replace(
        songs=songs,
        stopped=state.stopped | (going & stop),
        days_played=state.days_played + going * share_of_day,
        evidence=evidence,
    )


def _count(
    stream: jax.Array, setting: dict[str, jax.Array], data: SharedArrays, name: str
) -> jax.Array:
    if name not in data["cdfs"]:
        return setting[name]
    above_least = jnp.searchsorted(data["cdfs"][name], picks.uniform(stream), side="right")
    return setting[name] + above_least.astype(np.int32)


# The whole-log posterior, kept up to date inside a simulation. Each run holds a log weight for
# every possible number of bad songs at the start. It is the posterior from daily counts, with each
# day's factors looked up in tables instead of worked out.


def _updated(
    belief: jax.Array, table: RuleTables, removed: jax.Array, quiet_plays: jax.Array
) -> jax.Array:
    """`belief` is (run, bad at the start), and `removed` is the total so far."""
    quiet = table["quiet"]
    return belief + quiet[quiet_plays, jnp.minimum(removed, quiet.shape[1] - 1)]


def _is_sure(belief: jax.Array, table: RuleTables, removed: jax.Array) -> jax.Array:
    size = belief.shape[1]
    logs = belief + jax.vmap(lambda r: jax.lax.dynamic_slice(table["left"], (size - r,), (size,)))(
        removed
    )
    weights = jnp.exp((logs - logs.max(axis=1, keepdims=True)).astype(np.float32))
    met = np.arange(size, dtype=np.int32) <= (removed + table["most"][removed])[:, None]
    confidence = table["confidence"].astype(np.float32)
    # P(met) >= confidence, as one sum.
    return (
        weights * jnp.where(met, (1 - table["confidence"]).astype(np.float32), -confidence)
    ).sum(axis=1) >= 0


MOST_CELLS = 400_000_000
# For a day that the rule thinks impossible, so that it goes by what is least contradicted.
_IMPOSSIBLE = -1000.0
_BLOCK_CELLS = 2**15  # worked on together, to stay within the cache

TableShape = tuple[int, int, int]  # (plays, removed so far, bad at the start)


def rule_tables(
    rule: StopRule,
    songs: int,
    removal: float,
    used: TableShape,
    shape: TableShape,
    belief: np.ndarray | None = None,
) -> RuleTables:
    """The table of quiet plays has this `shape`, of which only the `used` corner takes memory."""
    if removal == 1:  # then what was removed before makes no difference
        used, shape = (used[0], 1, used[2]), (shape[0], 1, shape[2])
    if math.prod(shape) > MOST_CELLS:
        raise InputError(
            f"The posterior rule would need a table of {math.prod(shape):,} cells "
            f"for {songs:,} songs, and the limit is {MOST_CELLS:,}. Simulate fewer songs or "
            "shorter days; a rule that believes in removal=1 needs far less."
        )
    quiet = aligned_zeros(shape, np.dtype(np.float32))
    corner = quiet[: used[0], : used[1], : used[2]]
    if removal == 1:
        _fill_for_certain_removal(corner[:, 0], songs)
    else:
        _fill_for_chance_removal(corner, songs, 1 - removal)
    bad = np.arange(shape[2])
    possible = bad.clip(max=songs)
    if belief is None:
        belief = log_beta_binomial(np.arange(songs + 1), songs, rule.prior)
    belief = np.pad(belief, (0, songs + 1 - len(belief)), constant_values=-np.inf)
    start = belief[possible] + log_factorial(possible)
    tables = {
        "start": np.where(bad <= songs, start, -np.inf),
        "quiet": quiet,
        "left": np.append(np.full(shape[2], -np.inf), -log_factorial(bad)),
        "most": rule.goal.most_among(songs - bad).astype(np.int32),
        "confidence": rule.confidence,
    }
    return cast(RuleTables, tables)  # NumPy's arrays are JAX's by the time that they are used


def _fill_for_certain_removal(quiet: np.ndarray, songs: int) -> None:
    """The log chance that so many plays are all good."""
    good = songs - np.arange(quiet.shape[1])
    for plays, row in enumerate(quiet):
        np.maximum(log_choose(good, plays) - log_choose(songs, plays), _IMPOSSIBLE, out=row)


def _fill_for_chance_removal(quiet: np.ndarray, songs: int, miss: float) -> None:
    """The log chance that so many plays remove nothing, by conditioning on the first of them.

    After that play the playlist is as if one more song had been removed, so each row comes from
    the next, in place. Rows end where the plays would be more than the songs.
    """
    lengths, rows, _ = quiet.shape
    removed, bad = np.ogrid[: min(rows + lengths, songs + 1), : songs + 1]
    size = (songs - removed).clip(1)
    to_good, to_bad = (bad >= removed) * (songs - bad) / size, miss * (bad - removed).clip(0) / size
    chance, step = np.ones((len(removed), songs + 2)), max(1, _BLOCK_CELLS // songs)
    for plays in range(1, lengths):
        height = len(removed) - plays
        for top in range(0, height, step):
            end = min(height, top + step)
            block, after = np.s_[top:end, top : songs + 1], chance[top + 1 : end + 1, top:]
            found = to_bad[block] * after[:, :-1]
            found += to_good[block] * after[:, 1:]
            chance[block] = found
            with np.errstate(divide="ignore"):
                logs = np.log(found[: max(0, rows - top)])
            np.maximum(logs, _IMPOSSIBLE, out=quiet[plays][block])
