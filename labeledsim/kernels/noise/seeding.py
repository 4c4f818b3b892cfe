"""Random numbers that belong to a neuron."""

import hashlib

import numpy as np

from labeledsim.kernels.types import Array


def own_generator(seed: int, counts: Array) -> np.random.Generator:
    """Seed a neuron by its own counts, so that its place among other neurons changes no draw."""
    digest = hashlib.blake2b(counts.astype("<i4").tobytes(), digest_size=8).digest()
    return np.random.default_rng([seed, 2, int.from_bytes(digest)])
