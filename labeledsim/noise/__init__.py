"""Trial-to-trial variability. Each function is also a method of the ``.noise`` accessor."""

from labeledsim.noise.correlations import alignment
from labeledsim.noise.covariates import covariate
from labeledsim.noise.distributions import fit
from labeledsim.noise.population import coupling
from labeledsim.noise.subspaces import subspaces
from labeledsim.noise.variability import residuals, summary
from labeledsim.noise.whitening import whiten

__all__ = [
    "alignment",
    "coupling",
    "covariate",
    "fit",
    "residuals",
    "subspaces",
    "summary",
    "whiten",
]
