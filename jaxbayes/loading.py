"""Opening a saved result, of whichever kind."""

from typing import TYPE_CHECKING

from jaxbayes.engine.posterior import FORMAT, Posterior
from jaxbayes.engine.storage import kind_of
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike

if TYPE_CHECKING:
    from jaxbayes.engagement import Fit
    from jaxbayes.engine.model import Model


def load(path: PathLike, *, model: "Model | None" = None) -> "Posterior | Fit":
    """Open a file that `Posterior.save` or `Fit.save` wrote.

    Args:
        model: a posterior's model, for `predict` and `loo`. A file holds no code.

    Returns:
        The posterior, or the engagement fit.

    Example:
        >>> post.save("run.posterior")
        >>> jb.load("run.posterior", model=model).loo()
    """
    if kind_of(path) == FORMAT:
        if model is not None and model.effects:
            from jaxbayes.engine.hierarchy.fitted import Fitted  # JAX is slow to import

            positions = Posterior.opened(path, None).positions
            model = Fitted.for_positions(model, 0 if positions is None else positions.shape[-1])
        return Posterior.opened(path, model)
    if model is not None:
        raise InputError(f"{path} is not a posterior, so it needs no model. Leave model out.")
    from jaxbayes.engagement import result  # which is slow to import

    return result.load(path)
