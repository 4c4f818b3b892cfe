"""Random signs that depend on a seed and on the labels of the rows, and on nothing else."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labeledsim.kernels.types import Floats, Ints, Mask

FEWEST_PROBES = 32
"""With fewer, the standard errors are themselves too uncertain."""
_STREAM = int.from_bytes(b"probes")
"""Sets the signs apart from data that was simulated from the same seed, which they would mimic."""


class Probes(NamedTuple):
    """How to make the probes."""

    number: int
    seed: int
    order: Ints | None = None
    """The rows by rising label, which is how signs are dealt; None if they come that way."""


class Signs(NamedTuple):
    """The probes of each (batch, row), packed eight to a byte."""

    number: int
    bits: NDArray[np.uint8]
    keep: Mask

    def at(self, rows: slice = slice(None)) -> Floats:
        """Return Z as (batch, row, probe), with zeros in the rows that are dropped."""
        bits = np.unpackbits(self.bits[:, rows], axis=-1, count=self.number).view(np.int8)
        z: Floats = (1 - 2 * bits).astype(np.float32)
        z[~self.keep[:, rows]] = 0
        return z


def draw(probes: Probes, keep: Mask) -> Signs:
    order = np.arange(keep.shape[1]) if probes.order is None else probes.order
    stream = np.random.PCG64(np.random.SeedSequence(probes.seed, spawn_key=[_STREAM]))
    # Unlike a Generator's methods, these raw words are the same in every version of NumPy.
    words = stream.random_raw((len(order), -(-probes.number // 64)))
    deck = words.astype("<u8").view(np.uint8)
    bits = np.zeros((*keep.shape, deck.shape[1]), np.uint8)
    # Rows that are dropped take no signs, as if they had never been there.
    for batch, kept in zip(bits, keep, strict=True):
        used = order[kept[order]]
        batch[used] = deck[: len(used)]
    return Signs(probes.number, bits, keep)
