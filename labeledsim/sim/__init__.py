"""Similarity of populations. Each function is also a method of the ``.sim`` accessor."""

from labeledsim.engine import Plan
from labeledsim.sim.components import null_test, overlap, spectrum
from labeledsim.sim.contrasts import contrast
from labeledsim.sim.denoising import cka_curve, cka_denoised, resolvable
from labeledsim.sim.encoding import predictivity
from labeledsim.sim.geometry import procrustes, rdm, rsa
from labeledsim.sim.matrices import gram
from labeledsim.sim.power_laws import power_law
from labeledsim.sim.regression import cca, rrr
from labeledsim.sim.similarity import (
    cka,
    compare,
    compare_matched,
    distance,
    ensd,
    participation_ratio,
    plan,
)

__all__ = [
    "Plan",
    "cca",
    "cka",
    "cka_curve",
    "cka_denoised",
    "compare",
    "compare_matched",
    "contrast",
    "distance",
    "ensd",
    "gram",
    "null_test",
    "overlap",
    "participation_ratio",
    "plan",
    "power_law",
    "predictivity",
    "procrustes",
    "rdm",
    "resolvable",
    "rrr",
    "rsa",
    "spectrum",
]
