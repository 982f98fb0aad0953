"""Uneven groups laid out in packs of one shape, so that a pack can stand for a row.

Groups are dealt out by size: slot 0 of every pack gets one of the largest, slot 1 one of the
next largest, and so on. Each slot is as long as its largest group, so little is padding, and all
packs add up their rows by the same pattern. The few groups that would spoil this are left out.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MOST_LEFT_OUT = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_LANES = 8  # packs that are worked on side by side, at the least
STRIP = 64  # rows


class Strips(NamedTuple):
    """The rows of the groups that are left out, cut up so that one lookup serves many."""

    rows: np.ndarray  # (strip, place); padding repeats a row of the same group
    real: np.ndarray  # (strip, place)
    owners: np.ndarray  # each strip's group, counted among those left out

    @classmethod
    def of(cls, by_group: np.ndarray, firsts: np.ndarray, sizes: np.ndarray) -> "Strips":
        counts = -(-sizes // STRIP)
        owners, within = _numbered(counts)
        within = STRIP * within[:, None] + np.arange(STRIP)
        real = within < sizes[owners, None]
        return cls(by_group[firsts[owners, None] + within * real], real, owners)


@dataclass(frozen=True, eq=False)
class Packing:
    groups: np.ndarray  # (pack, slot); an empty slot repeats a group
    filled: np.ndarray  # (pack, slot)
    slots: np.ndarray  # of each place in a pack
    rows: np.ndarray  # (pack, place); padding repeats a row of the same group
    real: np.ndarray  # (pack, place)
    left_out: np.ndarray  # groups
    strips: Strips

    @classmethod
    def of(cls, codes: np.ndarray, sizes: np.ndarray) -> "Packing":
        by_size = np.argsort(-sizes, kind="stable")
        left_out, slot_count = _plan(sizes[by_size])
        packed = by_size[left_out:]
        packs = math.ceil(len(packed) / slot_count)
        ranks = np.arange(packs * math.ceil(len(packed) / packs)).reshape(-1, packs).T
        # Reversing every second slot evens out the packs.
        ranks[:, 1::2] = ranks[::-1, 1::2]
        groups, filled = packed[np.minimum(ranks, len(packed) - 1)], ranks < len(packed)
        lengths = sizes[groups].max(axis=0)
        # Packs come in few lengths, so that data of about the same size reuse the programs.
        lengths[-1] += -lengths.sum() % 2 ** max(0, int(lengths.sum()).bit_length() - 4)
        slots, within = _numbered(lengths)
        real = within < (sizes[groups] * filled)[:, slots]
        firsts, by_group, largest = sizes.cumsum() - sizes, _by_group(codes), by_size[:left_out]
        rows = by_group[firsts[groups][:, slots] + within * real]
        strips = Strips.of(by_group, firsts[largest], sizes[largest])
        return cls(groups, filled, slots, rows, real, largest, strips)


def _numbered(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end: each place's run, and its number within that."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return runs, np.arange(len(runs)) - (lengths.cumsum() - lengths)[runs]


def _by_group(codes: np.ndarray) -> np.ndarray:
    """The rows in order of their groups. Sorting one key is far quicker than a stable argsort."""
    keys = codes.astype(np.int64) * len(codes) + np.arange(len(codes))
    keys.sort()
    return keys % len(codes)


def _plan(sizes: np.ndarray) -> tuple[int, int]:
    """From falling sizes: how many groups to leave out, and the slots in a pack."""
    rows = sizes.sum()

    def cost(plan: tuple[int, int]) -> float:
        """Roughly, the rows that a whole fit evaluates."""
        left_out, slot_count = plan
        packs = math.ceil((len(sizes) - left_out) / slot_count)
        length = sizes[left_out::packs].sum()
        surrogate_share = min(1.0, max(128 / packs, 16_000 / rows)) if packs >= 512 else 1.0
        passes = (100 + 12 * left_out + 4000 * surrogate_share) * (1 + left_out / 25)
        padded = length * _LANES * math.ceil(packs / _LANES)
        return float(passes * (padded + 2000) * (1 + length / 500) ** 0.2)

    slot_counts = np.unique(np.geomspace(1, len(sizes), 60).round().astype(int)).tolist()
    left_outs = [count for count in _MOST_LEFT_OUT if 2 * count < len(sizes)]
    return min(((left_out, count) for left_out in left_outs for count in slot_counts), key=cost)
