"""Similarity of populations. Each function is also a method of the ``.sim`` accessor."""

from labeledsim.engine.plan import Plan
from labeledsim.sim.denoising import cka_curve, cka_denoised, resolvable
from labeledsim.sim.matrices import gram
from labeledsim.sim.similarity import cka, compare, distance, ensd, participation_ratio, plan

__all__ = [
    "Plan",
    "cka",
    "cka_curve",
    "cka_denoised",
    "compare",
    "distance",
    "ensd",
    "gram",
    "participation_ratio",
    "plan",
    "resolvable",
]
