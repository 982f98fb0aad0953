"""What the data cannot identify: columns to set aside, a floor for the noise, and fits to refuse.

Columns that count the same events share noise, so a fit that takes all noise for independent locks
on to them, and finds almost none there. Copies are set aside, and the noise of the rest is given a
floor. Data that the plain model describes are left alone, however precise they are.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from jaxbayes.checks import listed
from jaxbayes.engagement.design import Users
from jaxbayes.engagement.groups import Label
from jaxbayes.engagement.integral import standard_form
from jaxbayes.engagement.line import Line
from jaxbayes.engagement.pseudo_rows import pairwise_correlation
from jaxbayes.engagement.signals import FEWEST_ROWS, Signals
from jaxbayes.engagement.spec import Noise, Spec
from jaxbayes.engagement.transforms import Moments
from jaxbayes.engine.subsample import Subsample
from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table

_SAMPLE_ROWS = 2000
MOST_MISFIT = 0.06  # the RMSEA of a fit that is good enough

NEAR_COPY = 0.975  # a correlation
_ACTIVITY_FLOORS = (0.3, 0.6)  # the least and the most, as shares of a column's variance
_MISFIT_CHANCE = 1e-4
_SAMPLE_CELLS = 80_000
_CHANCE = 1e-3
_NEARLY_NOISELESS = 1e-8  # as a share of the column's variance


def without_repeats(table: Table, signals: Signals, raw: Signals, spec: Spec) -> Signals:
    """Less the exact copies and sums of other columns. `raw` is before any transform."""
    noise, named = spec.noise, spec.named
    if noise.known.matrix is not None:
        return signals
    # Of a pair, the one that an option names is kept, or else the fuller one.
    order = sorted(
        signals.values, key=lambda name: (name not in named, -signals.moments[name].seen)
    )
    free = {name: signals.values[name] for name in order if not noise.known.errors.get(name)}
    for copy, original in _exact_copies(free, signals.moments).items():
        if copy in named:
            raise InputError(
                f"{table.source}: {copy!r} is an exact function of {original!r}, so their noise "
                "cannot be estimated. Leave one of them out."
            )
        signals = signals.without(copy, f"a copy of {original}")
    while not noise.is_stated and (
        found := _exact_sum({n: raw.values[n] for n in signals.values}, named)
    ):
        signals = signals.without(found[0], f"made up of {', '.join(found[1])}")
    signals.require_two(table)
    return signals


def _exact_copies(values: dict[str, np.ndarray], moments: dict[str, Moments]) -> dict[str, str]:
    """Columns that are an exact linear function of an earlier one, and that one's name.

    The likelihood of such a pair grows without limit as their noise goes to 0.
    """

    def correlation(names: list[str], step: int) -> tuple[np.ndarray, np.ndarray]:
        rows = np.stack([(values[n][::step] - moments[n].mean) / moments[n].sd for n in names])
        found, count = pairwise_correlation(rows, np.ones(rows.shape[1]))
        return (np.abs(found) > 1 - 1e-13) & (count >= FEWEST_ROWS), found == 0

    names, copies = list(values), dict[str, str]()
    if len(names) < 2:
        return copies
    exact, unknown = correlation(names, 1 + len(values[names[0]]) // _SAMPLE_ROWS)
    for later, earlier in np.argwhere(np.tril(exact | unknown, -1)):
        pair = [names[later], names[earlier]]
        if not copies.keys() & pair and correlation(pair, 1)[0][0, 1]:
            copies[pair[0]] = pair[1]
    return copies


def _exact_sum(values: dict[str, np.ndarray], keep: list[str]) -> tuple[str, list[str]] | None:
    """A column that is an exact linear combination of others, and those. It only repeats them."""
    names = list(values)
    step = 1 + len(values[names[0]]) // (20 * _SAMPLE_ROWS)
    rows = np.stack([values[name][::step] for name in names])
    well_filled = filled_together(~np.isnan(rows), 10 * len(names))
    names, rows = [names[index] for index in well_filled], rows[well_filled]
    rows = rows[:, ~np.isnan(rows).any(axis=0)]
    if len(names) < 3 or rows.shape[1] < 3 * len(names) or not np.ptp(rows, axis=1).all():
        return None
    variances, axes = np.linalg.eigh(np.corrcoef(rows))
    (involved,) = (np.abs(axes[:, 0]) > 1e-5).nonzero()
    # A total stands alone on its side of the equation.
    signs = np.sign(axes[involved, 0])
    total = names[involved[np.argmin(signs * (np.sign(signs.sum()) or -signs[-1]))]]
    if variances[0] > 1e-13:
        return None
    # No value may be lost, so what goes must be blank wherever one of the others is.
    blank = {names[index]: np.isnan(values[names[index]]) for index in involved}
    anywhere = np.any([*blank.values()], axis=0)
    for name in dict.fromkeys([total, *blank]):
        if blank[name][anywhere].all() and (name == total or anywhere.any()) and name not in keep:
            return name, [other for other in blank if other != name]
    return None


def filled_together(seen: np.ndarray, rows: int) -> np.ndarray:
    """From (column, row): all but the sparsest columns, so that about so many rows are complete."""
    fullest = np.argsort(-seen.sum(axis=1), kind="stable")
    complete = np.logical_and.accumulate(seen[fullest]).sum(axis=1)
    return np.sort(fullest[complete >= min(rows, complete[0] / 4)])


class PlainFit(NamedTuple):
    noise: np.ndarray  # as shares of each column's variance
    misfits: bool
    unexplained: float  # by the first principal component
    loading: np.ndarray


def without_near_copies(
    signals: Signals, raw: Signals, named: list[str], *, activity: bool
) -> tuple[Signals, float]:
    """Also the floor of the noise. `activity` says that columns were far from normal."""
    names = list(signals.values)
    size = max(_SAMPLE_CELLS // len(names), 10 * len(names))
    both = dict(enumerate([*signals.values.values(), *(raw.values[name] for name in names)]))
    sample = np.array([*Subsample.of(both, size).columns.values()])
    seen = ~np.isnan(sample[: len(names)])
    tested = filled_together(seen, 500)
    fitted, own = (part[tested][:, seen[tested].all(axis=0)] for part in np.split(sample, 2))
    names = [names[index] for index in tested]
    if len(names) < 3 or fitted.shape[1] < 3 * len(names) or not np.ptp(fitted, axis=1).all():
        return signals, _ACTIVITY_FLOORS[0] if activity and len(seen) > 2 else 0.0
    correlation, kept = np.corrcoef(fitted), list(range(len(names)))
    plain = plain_fit(correlation, fitted.shape[1])
    if plain.misfits:
        # Ties lower the correlation of normal scores, and extreme users raise that of raw values.
        trimmed = own.clip(*np.quantile(own, [0.01, 0.99], axis=1, keepdims=True))
        with np.errstate(invalid="ignore", divide="ignore"):
            closeness = np.tril(np.fmax(np.abs(correlation), np.abs(np.corrcoef(trimmed))), -1)
    while plain.misfits and (among := closeness[np.ix_(kept, kept)]).max() > NEAR_COPY:
        pair = [kept[index] for index in np.unravel_index(among.argmax(), among.shape)]
        copy, original = sorted(
            pair, key=lambda i: (names[i] in named, signals.moments[names[i]].seen)
        )
        if names[copy] in named:
            break
        kept.remove(copy)
        signals = signals.without(names[copy], f"a near copy of {names[original]}")
        plain = plain_fit(correlation[np.ix_(kept, kept)], fitted.shape[1])

    least, usual = plain.noise.min(), float(np.median(plain.noise))
    if activity and (plain.misfits or least < 0.02 < plain.noise.max() / 10):
        return signals, float(np.clip(plain.unexplained, *_ACTIVITY_FLOORS))
    return signals, usual if plain.misfits and least < min(0.1, 0.3 * usual) else 0.0


def plain_fit(correlation: np.ndarray, count: int) -> PlainFit:
    """One factor by maximum likelihood, with the EM algorithm, and the test of its fit."""
    size = len(correlation)
    variances, axes = np.linalg.eigh(correlation)
    loading = axes[:, -1] * np.sqrt(variances[-1] - variances[:-1].mean())
    noise = np.full(size, variances[:-1].mean() + 1e-12)
    for _ in range(3000):
        pull = loading / noise
        variance = 1 / (1 + loading @ pull)
        cross = correlation @ pull * variance
        square = variance + pull @ cross * variance
        # Dividing by the root, and not by the square itself, rescales theta and converges sooner.
        loading = cross / square**0.5
        before = noise
        noise = np.maximum(1 - cross**2 / square, 1e-12)
        if np.abs(noise / before - 1).max() < 1e-3 / size:
            break
    model = np.outer(loading, loading) + np.diag(noise)
    ratios = np.abs(np.linalg.eigvals(np.linalg.solve(model, correlation))) + 1e-300
    chi_square = (count - 2 - 2 * size / 3) * (ratios - 1 - np.log(ratios)).sum()
    df = size * (size - 3) / 2
    large = df > 0 and chi_square > df * (1 + count * MOST_MISFIT**2)
    misfits = bool(large and chdtrc(df, chi_square) < _MISFIT_CHANCE)
    return PlainFit(noise, misfits, 1 - variances[-1] / size, loading)


def require_identified(
    signals: Signals,
    raw: Signals,
    noise: Noise,
    group: np.ndarray | None,
    groups: tuple[Label, ...],
) -> None:
    values = {name: raw.values[name] for name in signals.values}
    if len(values) == 2 and noise.kind != "equal" and noise.scattered(tuple(values)).all():
        try:
            _require_noise_information(values, signals.values, group)
        except InputError as error:
            raise InputError(f"{error}{signals.account}") from None
    if group is not None and not noise.is_stated:
        _require_variation(values, group, groups)


def require_overlap(columns: tuple[str, ...], together: np.ndarray) -> None:
    """`together` counts the rows in which each pair of columns is seen."""
    alone = (together - np.diag(together.diagonal())).max(axis=1) < 2.5
    if alone.any():
        raise InputError(
            f"Too few rows have {listed(np.array(columns)[alone].tolist())} together with another "
            "column, so nothing ties it to the line. Leave it out, or add rows that have both."
        )


def require_some_measured(table: Table, sample: Users) -> None:
    """Limits that all lie to one side are met better the further the column's line moves away."""
    for column, sides in sample.limits.items():
        if np.unique(sides[~np.isnan(sample.values[column])]).tolist() in ([1], [-1]):
            raise InputError(
                f"{table.source}, column {sample.design.columns[column]!r} holds only limits, so "
                "nothing places its line. Check the limit or its flags, or leave the column out."
            )


def _require_variation(
    values: dict[str, np.ndarray], group: np.ndarray, labels: tuple[Label, ...]
) -> None:
    """If a large group is constant in a column, shrinking that group's spread and the column's
    noise together raises the likelihood without limit."""
    sizes = np.bincount(group)
    for index in np.flatnonzero(sizes >= max(30, len(group) / 10)):
        (members,) = (group == index).nonzero()
        for name, column in values.items():
            # Most columns show that they vary within the first few users.
            if all(_is_constant(column[some]) for some in (members[:100], members)):
                raise InputError(
                    f"Column {name!r} is the same for all {sizes[index]:,} users of the group "
                    f"{labels[index]!r}, so it marks the group and cannot measure engagement in "
                    "it. Leave that column out, or that group."
                )


def _is_constant(values: np.ndarray) -> bool:
    seen = values[~np.isnan(values)]
    return len(seen) >= min(30, len(values) / 10) and seen.min() == seen.max()


def _require_noise_information(
    values: dict[str, np.ndarray], fitted: dict[str, np.ndarray], group: np.ndarray | None
) -> None:
    """Two columns with two unknown noise levels leave the slope open, unless groups differ.

    `values` are in their own units, and `fitted` are the same after any transform.
    """
    (x_name, x), (y_name, y) = values.items()
    both = ~np.isnan(x + y)
    if both.sum() < FEWEST_ROWS or not (x[both].std() > 0 and y[both].std() > 0):
        raise InputError(
            f"Too few rows have both {x_name!r} and {y_name!r}: a fit needs at least "
            f"{FEWEST_ROWS} in which they vary."
        )
    x, y = x[both] - x[both].mean(), y[both] - y[both].mean()
    if group is not None:
        u, v = (column[both] / column[both].std() for column in fitted.values())
        along = u + np.copysign(1, np.cov(u, v)[0, 1]) * v
        if _differs(along, group[both]):
            return
    with np.errstate(divide="ignore"):
        low, high = sorted([(x @ y) / (x @ x), (y @ y) / (x @ y)])
    raise InputError(
        f"Two columns with unknown noise in both cannot identify a line: any slope of {y_name!r} "
        f"on {x_name!r} from {low:.4g} to {high:.4g} fits equally well"
        f"{'' if group is None else ', and the groups do not differ enough to settle it'}. "
        "Add a third column, state known errors (errors=), say that the noise is the same in both "
        f"(noise='equal'), or that only one has scatter (noise=[{y_name!r}])."
    )


def _differs(values: np.ndarray, group: np.ndarray) -> bool:
    """Whether groups differ in mean or in spread, by analysis of variance."""
    group = np.unique(group, return_inverse=True)[1]
    sizes = np.bincount(group)
    between, within = len(sizes) - 1, len(values) - len(sizes)
    for _ in ("mean", "spread"):
        deviation = values - (np.bincount(group, values) / sizes)[group]
        unexplained = deviation @ deviation
        if not (between and within and unexplained):
            return False
        ratio = (len(values) * values.var() / unexplained - 1) * within / between
        if fdtrc(between, within, max(ratio, 0.0)) < _CHANCE:
            return True
        values = np.abs(deviation)
    return False


def needs_pivot(table: Table, users: Users, scattered: np.ndarray) -> bool:
    """Whether a cell is nearly noiseless. Refuses a row whose density does not exist."""
    design, zero = users.design, np.zeros((len(scattered), 1))
    linked = design.linked if design.known.linked(design.columns) else ()
    if design.likelihoods or (not linked and scattered.all()):
        return False
    if not users.stated and not linked and np.count_nonzero(~scattered) < 2:
        return bool(users.known_noise(slice(0))["variance"][~scattered].min() < _NEARLY_NOISELESS)
    least = np.inf
    for chunk in users.chunks():
        assert isinstance(chunk, slice)
        rows = users.rows(chunk)
        known, total = (
            standard_form(Line(zero, zero, scatter), rows, linked).noise
            for scatter in (zero, scattered[:, None] * 1.0)
        )
        least = min(least, total.min())
        rounding = 1e-12 * rows["variance"].max(axis=0) if linked else 0.0
        if (impossible := (known < -rounding).any(axis=0)).any():
            raise InputError(
                f"{table.place(None, chunk.start + int(impossible.argmax()))}: the error "
                "correlations contradict each other. They must form a valid correlation matrix."
            )
        if (singular := (total <= rounding).sum(axis=0) > 1).any():
            raise InputError(
                f"{table.place(None, chunk.start + int(singular.argmax()))}: two columns have no "
                "noise at all, so the line would have to pass exactly through the row. Give them "
                "errors above 0, or name one of them in noise= so that it has scatter."
            )
    return bool(least < _NEARLY_NOISELESS)
