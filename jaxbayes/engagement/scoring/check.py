"""The result of checking a fit. A departure counts only if it is both large and beyond chance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

MOST_MISFIT = 0.06
MOST_CORRELATION = 0.1  # of the noise with a bend or a covariate
MOST_KURTOSIS = 3.0
MOST_GROUP_GAP = 0.15  # in sds of the noise
MOST_EXCESS_NOISE = 1.2  # as a ratio of sds, either way
_CHANCE = 1e-3  # of each kind of false alarm


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    names: tuple[str, ...]
    labels: tuple[Any, ...]  # of the groups
    terms: tuple[str, ...]  # of the covariates
    free: int  # parameters that take up correlations
    floored: bool  # whether the noise is overstated on purpose
    products: np.ndarray  # (column, column): the mean product of their standardised noises
    together: np.ndarray  # the users behind each of those
    curvature: np.ndarray
    reliability: np.ndarray
    share: np.ndarray
    kurtosis: np.ndarray
    by_group: np.ndarray  # (users, offset and tilt; group; column)
    direct: np.ndarray  # (term, column): the noise's correlation with it
    binary: tuple[str, ...] = ()  # the columns that have only two values

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        if self.problems:
            return f"POOR FIT: one score does not describe these data. {' '.join(self.problems)}"
        if self.degrees_of_freedom < 1:
            return "Fit: nothing is amiss, but with so few columns shared noise would not show."
        if self.misfit > MOST_MISFIT:
            return f"Fit: a misfit of {self.misfit:.3f} could be chance; more users would tell."
        return f"Fit: one score describes these data (misfit {self.misfit:.3f})."

    @cached_property
    def problems(self) -> list[str]:
        found = [self._shared_noise(), self._wrong_noise()]
        found += [self._two_values() or self._wild_rows() or self._bends()]
        found += [self._groups_apart(), self._direct_effects()]
        return [problem for problem in found if problem]

    @property
    def residual_correlations(self) -> pd.DataFrame:
        """Between the columns' noises, beyond any that the model allows for."""
        return pd.DataFrame(self._correlations + np.eye(len(self.names)), self.names, self.names)

    @property
    def chi_square(self) -> float:
        return float((self.together * self._correlations**2).sum() / 2)

    @property
    def degrees_of_freedom(self) -> int:
        return int(np.count_nonzero(np.triu(self.together, 1))) - self.free

    @property
    def p_value(self) -> float:
        return float(chdtrc(df, self.chi_square)) if (df := self.degrees_of_freedom) > 0 else np.nan

    @property
    def misfit(self) -> float:
        """The RMSEA: the size of the residual correlations, less what chance would give."""
        if (df := self.degrees_of_freedom) < 1:
            return np.nan
        pairs = self.together[np.triu(self.together, 1) > 0]
        return float(np.sqrt(max(self.chi_square / df - 1, 0) / pairs.mean()))

    @property
    def columns(self) -> pd.DataFrame:
        table = {"reliability": self.reliability, "share": self.share, "curvature": self.curvature}
        table |= {"noise_ratio": np.sqrt(self.products.diagonal()), "kurtosis": self.kurtosis}
        return pd.DataFrame(table, self.names)

    @property
    def groups(self) -> pd.DataFrame:
        """How far each group lies off the common line, and tilts from it, in sds of the noise."""
        index = pd.MultiIndex.from_product([self.labels, self.names], names=["group", "column"])
        return pd.DataFrame(self.by_group[1:].reshape(2, -1).T, index, ["offset", "tilt"])

    def __repr__(self) -> str:
        parts = [self.verdict, self.columns.round(3).to_string()]
        if self.degrees_of_freedom > 0:
            parts.append(
                f"Residual correlations (chi-square {self.chi_square:,.1f} on "
                f"{self.degrees_of_freedom:,} degrees of freedom):\n"
                f"{self.residual_correlations.round(2).to_string(max_rows=20, max_cols=20)}"
            )
        if self.labels:
            parts.append(f"Groups:\n{self.groups.round(2).to_string(max_rows=40)}")
        return "\n\n".join(parts)

    @cached_property
    def _correlations(self) -> np.ndarray:
        sd = np.sqrt(self.products.diagonal())
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.nan_to_num(self.products / np.outer(sd, sd)) * (1 - np.eye(len(sd)))

    def _shared_noise(self) -> str | None:
        if not self.degrees_of_freedom > 0:
            return None
        sizes, pairs = np.abs(self._correlations), len(self.names) ** 2 / 2
        # Among many columns, one bad pair barely moves the misfit.
        glaring = (sizes > 0.3) & (chdtrc(1, self.together * sizes**2) < _CHANCE / pairs)
        if not (glaring.any() or (self.misfit > MOST_MISFIT and self.p_value < _CHANCE)):
            return None
        first, second = np.unravel_index((self.together * sizes**2).argmax(), sizes.shape)
        return (
            f"Columns share more than engagement (misfit {self.misfit:.2f}), most of all "
            f"{self.names[first]} and {self.names[second]} (residual correlation "
            f"{self._correlations[first, second]:+.2f}), so the score leans on what "
            "those two share: see shared_noise."
        )

    def _wrong_noise(self) -> str | None:
        ratio, users = self.products.diagonal(), self.together.diagonal()
        with np.errstate(invalid="ignore", divide="ignore"):
            excess = np.log(ratio) if self.floored else np.abs(np.log(ratio))
            large = excess > 2 * np.log(MOST_EXCESS_NOISE)
            names = self._flagged(large, users * (ratio - 1 - np.log(ratio)), 1)
        return names and f"The noise in {names} is not of the size stated: see noise and outliers."

    def _two_values(self) -> str | None:
        if self.share[np.isin(self.names, self.binary)].sum() <= 0.5:
            return None
        return (
            f"Most of the score comes from binary columns ({', '.join(self.binary[:8])}). Their "
            "noise cannot be normal, so users' intervals are too narrow: give the counts or "
            "amounts behind them."
        )

    def _wild_rows(self) -> str | None:
        # Halved, since the kurtosis of a small sample has a long tail.
        chi_square = (self.together.diagonal() + 15) * (self.kurtosis / 2) ** 2 / 24
        names = self._flagged(self.kurtosis > MOST_KURTOSIS, chi_square, 1)
        return names and f"Some rows lie far from the curve in {names}: see outliers and curve."

    def _direct_effects(self) -> str | None:
        sizes = np.abs(self.direct)
        sure = chdtrc(1, self.together.diagonal() * sizes**2) < _CHANCE / max(1, sizes.size)
        if not (found := sure & (sizes > MOST_CORRELATION)).any():
            return None
        term, column = np.unravel_index(np.where(found, sizes, 0).argmax(), sizes.shape)
        return (
            f"{self.terms[term]} moves {self.names[column]} other than through engagement, so its "
            "effect depends on which columns are used."
        )

    def _bends(self) -> str | None:
        chi_square = self.together.diagonal() * self.curvature**2
        names = self._flagged(self.curvature > MOST_CORRELATION, chi_square, 2)
        return names and f"The fitted curve misses a bend in {names}: see curve and components."

    def _groups_apart(self) -> str | None:
        if not self.labels:
            return None
        users, squares = self.by_group[0], (self.by_group[1:] ** 2).sum(axis=0)
        chi_square, limit = users * squares, MOST_GROUP_GAP**2
        if (one := (squares > limit) & (chdtrc(2, chi_square) < _CHANCE / users.size)).any():
            group, column = np.unravel_index((squares * one).argmax(), one.shape)
            where = f"{self.names[column]} in {self.labels[group]}"
        else:  # many small groups can differ though none stands out
            total, df = chi_square.sum(axis=0), 2 * len(self.labels)
            where = self._flagged(total - df > limit * users.sum(axis=0), total, df)
        return where and (
            f"The groups do not share one line (see {where}), so their comparison depends on "
            "which columns are used."
        )

    def _flagged(self, large: np.ndarray, chi_square: np.ndarray, df: int) -> str:
        sure = chdtrc(df, chi_square) < _CHANCE / len(self.names)
        return ", ".join(np.array(self.names)[large & sure][:8])
