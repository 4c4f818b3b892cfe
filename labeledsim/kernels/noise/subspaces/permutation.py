"""Does the effect need each stimulus's own noise? Move whole stimuli's noise about, and see."""

import numpy as np

from labeledsim.kernels.noise.pieces import pieces
from labeledsim.kernels.noise.subspaces.design import contrasts, pairings
from labeledsim.kernels.noise.subspaces.masks import Responses, noise_subspaces, signal_subspaces
from labeledsim.kernels.p_values import p_above
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Floats, Ints

PIECE_VALUES = 2**18
"""How many random numbers are drawn at a time."""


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


def permuted_gains(exchanged: Floats, clips: Ints, n_draws: int, seed: int) -> Floats:
    """Return (draw, kind of subspace): by how much a permutation's effect exceeds the real one."""
    rng, gains = np.random.default_rng([seed, 1]), np.empty((n_draws, len(exchanged)))
    taking_part = [pairing.stimuli for pairing in pairings(clips)]
    for draws in pieces(n_draws, PIECE_VALUES // len(clips)):
        orders = rng.permuted(np.tile(np.arange(len(clips)), (len(gains[draws]), 1)), axis=1)
        for kind, (table, stimuli) in enumerate(zip(exchanged, taking_part, strict=True)):
            places = np.flatnonzero(stimuli)
            sources = orders[stimuli[orders]].reshape(len(orders), len(places))
            gains[draws, kind] = (table[places, sources] - table[places, places]).sum(axis=1)
    return gains


def gain_p_values(gains: Floats) -> Floats:
    """Return the p-value from how much each draw's effect (first axis) exceeds the data's."""
    # Effects are differences of fractions, so their rounding is relative to 1, not to themselves.
    return p_above(1 + gains, np.ones(()))
