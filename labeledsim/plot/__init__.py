"""Figures of results. Each draws on ``ax``, or on a new figure, and returns the axes.

Of a lazy result, only what is drawn is computed, in one pass.
"""

from labeledsim.plot.components import power_law, resolvable, spectrum
from labeledsim.plot.contrasts import contrast
from labeledsim.plot.encoding import predictivity
from labeledsim.plot.fits import best_family, fit
from labeledsim.plot.matrices import heatmap, overlap
from labeledsim.plot.sampling import cka_curve, null_test
from labeledsim.plot.subspace_distances import subspaces

__all__ = [
    "best_family",
    "cka_curve",
    "contrast",
    "fit",
    "heatmap",
    "null_test",
    "overlap",
    "power_law",
    "predictivity",
    "resolvable",
    "spectrum",
    "subspaces",
]
