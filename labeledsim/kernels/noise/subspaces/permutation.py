"""Does the effect need each stimulus's own noise? Move whole stimuli's noise about, and see."""

import numpy as np

from labeledsim.kernels.noise.subspaces.design import contrasts, pairings
from labeledsim.kernels.noise.subspaces.masks import Responses, noise_subspaces, signal_subspaces
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Floats, Ints

TIE = 2.0**-42
"""Effects are sums of fractions, with no unit, and this covers their rounding."""


def exchanges(kept: Responses, held: Responses, clips: Ints) -> Floats:
    """Return (kind, j, k): what stimulus k's noise would add to the effect in the place of j's.

    The subspaces come from the ``kept`` trials and the noise from those ``held`` out. From the
    same trials, skewed noise would raise a stimulus's mean and its spread together.
    """
    counts, tested = noise_subspaces(held).sum(axis=-1), held.n_trials > 0
    usual = counts.sum(axis=1, keepdims=True) / np.maximum(tested.sum(axis=1, keepdims=True), 1)
    unusual = np.where(tested, (counts - usual) / np.maximum(held.n_trials, 1), 0)
    weights = contrasts(signal_subspaces(kept, clips), clips, np.ones_like(counts))
    return product(np.ascontiguousarray(weights.transpose(1, 2, 0)), unusual.T)


def permutation_p_values(exchanged: Floats, clips: Ints, n_draws: int, seed: int) -> Floats:
    """Return, for each kind of subspace, how often a permutation's effect reaches the real one."""
    rng = np.random.default_rng([seed, 1])
    orders = rng.permuted(np.tile(np.arange(len(clips)), (n_draws, 1)), axis=1)
    p_values = []
    for table, pairing in zip(exchanged, pairings(clips), strict=True):
        places = np.flatnonzero(pairing.stimuli)
        sources = orders[pairing.stimuli[orders]].reshape(n_draws, len(places))
        gains = (table[places, sources] - table[places, places]).sum(axis=1)
        p_values.append(p_value(gains))
    return np.array(p_values)


def p_value(gains: Floats) -> Floats:
    """Count the draws (last axis) that gain on the data or tie with it, and the data as one."""
    return np.asarray((1 + (gains >= -TIE).sum(axis=-1)) / (1 + gains.shape[-1]))
