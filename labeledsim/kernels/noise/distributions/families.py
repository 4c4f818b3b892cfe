"""The families, and the layout in which kernels return their fits."""

from dataclasses import dataclass
from typing import Literal, get_args

Family = Literal["gaussian", "mixture", "lognormal", "poisson", "negative_binomial"]
Kind = Literal["auto", "counts", "continuous"]
At = Literal["preferred", "all"]

FAMILIES: tuple[Family, ...] = get_args(Family)
GAUSSIAN, MIXTURE, LOGNORMAL, POISSON, NEGATIVE_BINOMIAL = range(len(FAMILIES))

N_PARAMETERS = (2, 5, 2, 1, 2)
"""Without a shift. A fit is the log-likelihood and then, padded to ``FIT_SIZE``, the parameters:

gaussian           mean, SD
mixture            the lower component's weight, mean and variance; the upper's mean and variance
lognormal          μ and σ of the logarithms, shift
poisson            mean
negative_binomial  mean, dispersion
"""
FIT_SIZE = 1 + max(N_PARAMETERS)
FEWEST_TRIALS = 1 + max(N_PARAMETERS)


@dataclass(frozen=True)
class FitOptions:
    """The arguments of ``noise.fit``, checked."""

    at: At
    families: tuple[Family, ...]
    kind: Kind
    step: float | None
    n_draws: int
    alpha: float
    seed: int
