"""The samplers, in the order in which they are tried: the cheapest that suits comes first."""

from jaxbayes.engine.samplers.base import Sampler
from jaxbayes.engine.samplers.corrected import Corrected
from jaxbayes.engine.samplers.hmc import Hmc
from jaxbayes.engine.samplers.low_rank import LowRank
from jaxbayes.engine.samplers.noncentred import NonCentred
from jaxbayes.engine.samplers.nuts import Nuts, NutsIfEasy
from jaxbayes.engine.samplers.surrogate import Surrogate

_DIRECT: list[Sampler] = [Corrected(), Hmc(), Nuts()]


def _with_funnels(direct: list[Sampler]) -> list[Sampler]:
    return [NutsIfEasy(), NonCentred([Nuts()]), *direct, NonCentred([Nuts()], last_resort=True)]


SAMPLERS: dict[str, list[Sampler]] = {
    "auto": [Surrogate(_DIRECT), LowRank(), *_with_funnels(_DIRECT)],
    "exact": [LowRank(), *_with_funnels(_DIRECT)],
    "nuts": _with_funnels([Nuts()]),
}
