"""Seeded synthetic populations of any size, with known answers. All arrays are lazy."""

from labeledsim.datasets.clips import aligned_noise
from labeledsim.datasets.latents import pcca
from labeledsim.datasets.spectra import areas_and_layers, power_law, shared_dimensions

__all__ = ["aligned_noise", "areas_and_layers", "pcca", "power_law", "shared_dimensions"]
