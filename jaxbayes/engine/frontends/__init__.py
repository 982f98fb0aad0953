"""Models written for other libraries, as a `Model`. A library is imported only when used."""

from collections.abc import Callable

from jaxbayes.engine.model import Model


def from_numpyro(model: Callable[..., object], /, *args: object, **kwargs: object) -> Model:
    """A NumPyro model and its data, unchanged, ready for `jb.sample`.

    Args:
        model: the model function.
        args, kwargs: its arguments, as `MCMC.run` would get them after the key.

    Returns:
        A `Model` whose posterior has every sample and deterministic site under its own name.

    Example:
        >>> post = jb.sample(jb.from_numpyro(model, x, y=y))
    """
    try:
        from jaxbayes.engine.frontends.numpyro import model_of
    except ModuleNotFoundError as error:
        raise ImportError("from_numpyro needs jaxbayes's extra 'numpyro'. Install it.") from error
    return model_of(model, args, kwargs)
