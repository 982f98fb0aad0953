"""An effect: a parameter with one value for each group of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from jaxbayes.checks import whole_number
from jaxbayes.engine.tracing import require_function
from jaxbayes.engine.transforms import Array, Params
from jaxbayes.errors import InputError


@dataclass(frozen=True)
class Effect:
    """A value for each group of rows, such as each user's intercept, for `Model(effects=...)`.

    In the density of a row, `params[name]` is the value of that row's own group. An effect may be
    any real number, so give a positive one on the log scale.

    Args:
        by: the column of `rows` that labels the groups, or several that do so together.
        log_prior: `log_prior(params, value)` is the log density of one group's value, or terms
            that add up to it. It takes `data` last if the model has any. Where the groups lie
            within those of another effect, `params` holds that effect too.
        shape: of one group's value. An intercept with a slope has the shape `(2,)`.
        given: columns that are constant within each group, which `log_prior` finds in `params`.

    Example:
        >>> from jax.scipy.stats import norm
        >>> effect = jb.Effect(by="user", log_prior=lambda p, u: norm.logpdf(u, 0, p["tau"]))
    """

    by: str | Sequence[str]
    log_prior: Callable[..., Array]
    _: KW_ONLY
    shape: int | Sequence[int] = ()
    given: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        require_function("log_prior", self.log_prior)
        for option in ("by", "given"):
            names = _as_tuple(getattr(self, option))
            if not all(isinstance(name, str) for name in names) or not (names or option != "by"):
                raise InputError(f"{option} must name columns of rows, like {option}='user'.")
            object.__setattr__(self, option, names)
        sizes = (whole_number("shape", size, least=1) for size in _as_tuple(self.shape))
        object.__setattr__(self, "shape", tuple(sizes))


def check_effects(effects: object, parameters: Params, by_row: bool) -> None:
    if effects and not by_row:
        raise InputError("effects need rows= and the log_likelihood of one row, not vectorised.")
    if not (isinstance(effects, Mapping) and all(isinstance(e, Effect) for e in effects.values())):
        raise InputError("effects must be a dict, like {'u': jb.Effect(by='user', log_prior=...)}.")
    for name in effects:
        if name in parameters:
            raise InputError(f"{name!r} is both an effect and in init. Leave it out of init.")


def _as_tuple(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)
