"""The measures that have errors, each a product of some of four factors."""

from typing import NamedTuple

import numpy as np

from labeledsim.kernels.measures.corrections import Estimate, Pairs
from labeledsim.kernels.types import Floats, Mask


class Estimates(NamedTuple):
    """Between two populations, and of each with itself. They broadcast together."""

    cross: Estimate
    x: Estimate
    y: Estimate


class Factors(NamedTuple):
    """Which factors a measure has. Below, s is √(tr K² tr L²)."""

    cka: bool = False
    """tr KL / s"""
    bound: bool = False
    """tr K tr L / s"""
    pr: bool = False
    pr_other: bool = False

    def of(self, estimates: Estimates) -> Floats:
        cross, x, y = estimates
        scale = np.sqrt(x.product) * np.sqrt(y.product)
        ratios = (cross.product, scale), (cross.traces, scale), x[::-1], y[::-1]
        value = np.ones(cross.product.shape)
        for used, (above, below) in zip(self, ratios, strict=True):
            if used:
                value *= above / np.where(below > 0, below, np.nan)
        return value

    def swapped(self) -> Factors:
        return self._replace(pr=self.pr_other, pr_other=self.pr)

    def is_fixed(self, pairs: Pairs) -> Mask:
        """Say where the measure is 1 whatever is left out: the CKA of a population with itself."""
        return pairs.alike() & (self == MEASURES["cka"])

    @property
    def power(self) -> float:
        """The power of tr K² by which it divides."""
        return (self.cka + self.bound) / 2 + self.pr

    @property
    def depends_on_x(self) -> bool:
        return self.cka or self.pr


MEASURES = {
    "cka": Factors(cka=True),
    "ensd": Factors(cka=True, bound=True),
    "pr": Factors(pr=True),
    "pr_other": Factors(pr_other=True),
}
