"""Seeded synthetic populations of any size, with known answers. All arrays are lazy.

``power_law``, ``shared_dimensions`` and ``areas_and_layers`` give whole populations, whose plain
measures without noise are the truth. They are no random sample, so corrections and intervals miss
that truth. To try those, make ten times the stimuli and neurons that you need, and draw some at
random.
"""

from labeledsim.datasets.clips import aligned_noise
from labeledsim.datasets.latents import pcca
from labeledsim.datasets.spectra import areas_and_layers, power_law, shared_dimensions

__all__ = ["aligned_noise", "areas_and_layers", "pcca", "power_law", "shared_dimensions"]
