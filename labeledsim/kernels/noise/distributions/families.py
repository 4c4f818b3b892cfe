"""The families, and the layout in which kernels return their fits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from labeledsim.kernels.types import Floats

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

NO_TRANSFORM = "none"
INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "sqrt": np.square,
    "cbrt": lambda values: values**3,
    "log1p": np.expm1,
    "log2p": lambda values: np.expm1(values * np.log(2)),
    "log10p": lambda values: np.expm1(values * np.log(10)),
}
"""What undoes each transform that counts are often given."""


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
