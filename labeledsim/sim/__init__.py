"""Similarity of populations. Each function is also a method of the ``.sim`` accessor."""

from labeledsim.engine.plan import Plan
from labeledsim.sim.matrices import gram
from labeledsim.sim.similarity import cka, compare, distance, ensd, participation_ratio, plan

__all__ = ["Plan", "cka", "compare", "distance", "ensd", "gram", "participation_ratio", "plan"]
