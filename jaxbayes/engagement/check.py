"""Does one score describe the data, and if not, which outputs does that harm?

A departure counts only if it is both large and beyond chance. The fit is poor only if one of them
harms the ranking, users' intervals or the comparison of groups.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pandas as pd
from msgspec import Meta
from scipy.special import chdtrc

from jaxbayes.engagement.groups import Label
from jaxbayes.engagement.identification import MOST_MISFIT

MOST_CORRELATION = 0.1  # of the noise with a bend or a covariate
MOST_KURTOSIS = 3.0
MOST_WILDNESS = 0.01  # kurtosis per user: as if one row held a tenth of a column's noise
MOST_GROUP_GAP = 0.15  # in sds of the noise
MOST_EXCESS_NOISE = 1.2  # as a ratio of sds, either way
LEAST_AGREEMENT = 0.95  # a rank correlation

IntervalSource = Literal["model", "count", "splits"]  # the last two, of users' sessions

_CHANCE = 1e-3  # of each kind of false alarm
_CURVE = "Fit again with curve='piecewise'."
_OUTPUTS = {
    "ranking": "the ranking of users",
    "intervals": "users' intervals",
    "comparison": "the comparison of groups",
}


class _Departure(NamedTuple):
    finding: str
    threatens: tuple[str, ...]  # outputs, which may yet be shown to stand
    remedy: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of `Fit.check`: the `verdict`, which `outputs` stand, and the measures.

    Example:
        >>> fit.check().outputs.loc["ranking", "stands"]
    """

    names: tuple[str, ...]
    labels: tuple[Label, ...]  # of the groups
    terms: tuple[str, ...]  # of the covariates
    free: Annotated[int, Meta(ge=0, le=2**31)]  # parameters that take up correlations
    floored: bool  # whether the noise is overstated on purpose
    products: np.ndarray  # (column, column): the mean product of their standardised noises
    together: np.ndarray  # the users behind each of those
    curvature: np.ndarray
    reliability: np.ndarray
    share: np.ndarray
    kurtosis: np.ndarray
    by_group: np.ndarray  # (users, offset and tilt; group; column)
    direct: np.ndarray  # (term, column): the noise's correlation with it
    binary: tuple[str, ...]  # the columns that have only two values, and are taken as normal
    agreement: Annotated[float, Meta(ge=0, le=1.001)] | None  # with a plain ranking, if measured
    second_trait: tuple[str, ...]  # columns that move together apart from the others
    closest_pair: tuple[str, str] | None  # the likeliest to share noise, if measured
    intervals: IntervalSource
    open_options: tuple[str, ...]  # of `fit`, which a remedy may name
    balanced: bool = False  # whether the groups are alike in the covariates, as random ones are

    @property
    def ok(self) -> bool:
        return not self._harmed

    @property
    def headline(self) -> str:
        """Which outputs are harmed and which stand."""
        harmed = self._in_words(self._harmed, "or")
        sound = self._in_words([name for name in self._reasons if name not in self._harmed])
        if not harmed:
            return f"You can use {sound}."
        return f"Do not rely on {harmed}." + f" You can use {sound}." * bool(sound)

    @property
    def verdict(self) -> str:
        if not self.ok:
            return " ".join(["POOR FIT:", self.headline, *self.problems, *self.remedies])
        if self._departures:
            return " ".join(["Fit: good enough.", self.headline, *self.caveats])
        if self.degrees_of_freedom < 1:
            return "Fit: nothing is amiss, but with so few columns shared noise would not show."
        if self.misfit > MOST_MISFIT:
            return f"Fit: a misfit of {self.misfit:.3f} could be chance; more users would tell."
        return f"Fit: one score describes these data (misfit {self.misfit:.3f})."

    @property
    def outputs(self) -> pd.DataFrame:
        """For the ranking, the intervals and any comparison: whether it `stands`, and why."""
        return pd.DataFrame.from_dict(self._reasons, "index", columns=["stands", "reason"])

    @property
    def problems(self) -> list[str]:
        """The departures from the model that harm an output."""
        return [each.finding for each in self._harmful]

    @property
    def remedies(self) -> list[str]:
        return list(dict.fromkeys(each.remedy for each in self._harmful if each.remedy))

    @property
    def caveats(self) -> list[str]:
        """The departures that harm none of the outputs."""
        return [each.finding for each in self._departures if each not in self._harmful]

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
        reasons = [
            f"{name.capitalize()}: {'sound' if stands else 'harmed'}. {reason}"
            for name, (stands, reason) in self._reasons.items()
        ]
        parts = [self.verdict, "\n".join(reasons), self.columns.round(3).to_string()]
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

    @cached_property
    def _departures(self) -> list[_Departure]:
        found = [self._shared_noise(), self._wrong_noise()]
        found += [self._two_values() or self._wild_rows() or self._bends()]
        found += [self._groups_apart(), self._direct_effects()]
        return [each for each in found if each]

    @property
    def _harmed(self) -> list[str]:
        return [name for name, (stands, _) in self._reasons.items() if not stands]

    @property
    def _harmful(self) -> list[_Departure]:
        return [each for each in self._departures if {*each.threatens} & {*self._harmed}]

    @cached_property
    def _reasons(self) -> dict[str, tuple[bool, str]]:
        """Whether each output stands, and why."""
        found = dict.fromkeys(_OUTPUTS, (True, "No departure from the model bears on it."))
        threatened = {name for each in self._departures for name in each.threatens}
        if "ranking" in threatened:
            found["ranking"] = self._ranking()
        if "intervals" in threatened:
            found["intervals"] = self._intervals()
        if "comparison" in threatened:
            found["comparison"] = False, "Its size depends on which columns or rows are used."
        elif not (self.labels or self.terms):
            del found["comparison"]
        return found

    def _ranking(self) -> tuple[bool, str]:
        if self.agreement is None:
            return False, "This fit was saved without a measure of it. Call check(data)."
        if self._has_two_traits:
            return False, "It blends separate traits, or follows only one of them."
        return self.agreement >= LEAST_AGREEMENT, (
            f"It has a rank correlation of {self.agreement:.3f} with a plain weighted mean of the "
            f"columns, which assumes nothing of their noise; {LEAST_AGREEMENT} is enough."
        )

    def _intervals(self) -> tuple[bool, str]:
        if self.intervals == "splits":
            return True, "They come from splits of each user's sessions, not from the model."
        if self.intervals == "count" and not self._has_two_traits:
            return True, "They allow for the luck in each user's count of sessions."
        return False, "They rest on noise that the model describes wrongly, and may be too narrow."

    @cached_property
    def _has_two_traits(self) -> bool:
        return bool(self.second_trait) and self._shares_noise

    @cached_property
    def _shares_noise(self) -> bool:
        if not self.degrees_of_freedom > 0:
            return False
        sizes, pairs = np.abs(self._correlations), len(self.names) ** 2 / 2
        # Among many columns, one bad pair barely moves the misfit.
        glaring = (sizes > 0.3) & (chdtrc(1, self.together * sizes**2) < _CHANCE / pairs)
        return bool(glaring.any() or (self.misfit > MOST_MISFIT and self.p_value < _CHANCE))

    def _shared_noise(self) -> _Departure | None:
        if not self._shares_noise:
            return None
        worst = divmod(int((self.together * self._correlations**2).argmax()), len(self.names))
        first, second = self.closest_pair or (self.names[index] for index in worst)
        finding = f"Columns share more than engagement (misfit {self.misfit:.2f}), most of all "
        shared, fewer = f"Add {(first, second)} to shared_noise.", f"Leave out {first} or {second}."
        if len(self.names) == 4:
            others = " and ".join(name for name in self.names if name not in (first, second))
            finding += f"{first} and {second}, or else {others}: four columns cannot tell which."
            shared = "Give shared_noise the pair that counts the same events."
            fewer = "Leave out one of the pair that counts the same events."
        else:
            finding += f"{first} and {second}."
        # Naming a pair would lift the floor, which keeps the other columns from taking over.
        remedy = self._first_open(shared_noise=not self.floored and shared, columns=fewer)
        if self._has_two_traits:
            apart = ", ".join(self.second_trait[:8])
            finding += f" They measure more than one thing: {apart} move apart from the rest."
            enough = len(self.names) - len(self.second_trait) >= 3
            remedy = f"Leave out {apart}." if enough else "Give each trait three columns and a fit."
        elif self.floored and self.intervals == "model" and self._ranking()[0]:
            remedy = "If these are totals, add each user's count of sessions, or fit the event log."
        return _Departure(finding, ("ranking", "intervals"), remedy)

    def _wrong_noise(self) -> _Departure | None:
        ratio, users = self.products.diagonal(), self.together.diagonal()
        with np.errstate(invalid="ignore", divide="ignore"):
            excess = np.log(ratio) if self.floored else np.abs(np.log(ratio))
            large = excess > 2 * np.log(MOST_EXCESS_NOISE)
            names = self._flagged(large, users * (ratio - 1 - np.log(ratio)), 1)
        if not names:
            return None
        scatter = "Add scatter to the errors, with noise='diagonal'."
        return _Departure(
            f"The noise in {names} is not of the size stated or fitted.",
            ("ranking", "intervals", *self._comparison),
            self._first_open(scatter=bool((ratio[large] > 1).all()) and scatter)
            or "Correct any stated errors, or fit again if these users are new.",
        )

    def _two_values(self) -> _Departure | None:
        if self.share[np.isin(self.names, self.binary)].sum() <= 0.5:
            return None
        return _Departure(
            f"Most of the score comes from binary columns ({', '.join(self.binary[:8])}), whose "
            "noise cannot be normal.",
            ("intervals",),
            "Set likelihoods to 'binary' for them, and leave out any option that it refuses.",
        )

    def _wild_rows(self) -> _Departure | None:
        # Halved, since the kurtosis of a small sample has a long tail.
        chi_square = (self.together.diagonal() + 15) * (self.kurtosis / 2) ** 2 / 24
        if not (names := self._flagged(self.kurtosis > MOST_KURTOSIS, chi_square, 1)):
            return None
        # A comparison allows for long tails, but not for a few rows that hold much of the variance.
        decisive = np.nanmax(self.kurtosis / self.together.diagonal()) > MOST_WILDNESS
        return _Departure(
            f"Some rows lie far from the curve in {names}.",
            ("ranking", "intervals", *(self._comparison if decisive else ())),
            self._first_open(outliers="Fit again with outliers=True.", curve=_CURVE),
        )

    def _bends(self) -> _Departure | None:
        chi_square = self.together.diagonal() * self.curvature**2
        if not (names := self._flagged(self.curvature > MOST_CORRELATION, chi_square, 2)):
            return None
        return _Departure(
            f"The fit misses a bend in {names}, so predictions there are rough.",
            ("ranking", "intervals"),
            # Shared noise looks like a bend, which no curve would mend.
            None
            if self._has_two_traits or (self._shares_noise and self.floored)
            else self._first_open(curve=_CURVE, knots="Fit again with more knots."),
        )

    def _direct_effects(self) -> _Departure | None:
        sizes = np.abs(self.direct)
        sure = chdtrc(1, self.together.diagonal() * sizes**2) < _CHANCE / max(1, sizes.size)
        if not (found := sure & (sizes > MOST_CORRELATION)).any():
            return None
        term, column = np.unravel_index(np.where(found, sizes, 0).argmax(), sizes.shape)
        return _Departure(
            f"{self.terms[term]} moves {self.names[column]} other than through engagement, so its "
            "effect depends on which columns are used.",
            () if self.balanced else ("comparison",),
            self._first_open(columns=f"Leave out {self.names[column]}."),
        )

    def _groups_apart(self) -> _Departure | None:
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
        if not where:
            return None
        return _Departure(
            f"The groups do not share one line (see {where}), so their comparison depends on "
            "which columns are used.",
            ("comparison",),
            "Compare the groups column by column, with compare_columns.",
        )

    @property
    def _comparison(self) -> tuple[str, ...]:
        return ("comparison",) if self.labels or self.terms else ()

    def _first_open(self, **remedies: str | Literal[False]) -> str | None:
        """The first remedy whose option this fit could take."""
        usable = (text for option, text in remedies.items() if option in self.open_options)
        return next((text for text in usable if text), None)

    def _in_words(self, outputs: list[str], joint: str = "and") -> str:
        words = _OUTPUTS | ({} if self.labels else {"comparison": "the covariates' effects"})
        *first, last = [words[name] for name in outputs] or [""]
        return f"{', '.join(first)} {joint} {last}" if first else last

    def _flagged(self, large: np.ndarray, chi_square: np.ndarray, df: int) -> str:
        sure = chdtrc(df, chi_square) < _CHANCE / len(self.names)
        return ", ".join(np.array(self.names)[large & sure][:8])
