"""Draws from the null models."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from labeledsim.kernels.blocks.centring import centre_columns
from labeledsim.kernels.matrices.populations import Representation
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Center, Floats, Ints

Null = Literal["permute", "marginals"]
_ROUNDS = 20
"""Every row trades this often between draws; a trade moves about half of what it can."""


@dataclass(frozen=True, eq=False)
class Shuffles:
    """A null model. Every population gets the same draws, whatever the chunking."""

    null: Null
    n_draws: int
    seed: int
    center: Center
    blocks: Ints | None = None
    """The block of each of the job's rows."""
    move_blocks: bool = False
    """Whether whole blocks change places, instead of rows within them."""

    def orders(self, rows: Ints) -> Iterator[Ints]:
        """Yield permutations of the rows in use."""
        blocks = np.zeros(len(rows), int) if self.blocks is None else self.blocks[rows]
        places, sizes = np.argsort(blocks, kind="stable"), np.unique(blocks, return_counts=True)[1]
        if self.move_blocks and np.ptp(sizes):
            raise ValueError(
                f"Blocks can change places only if they are equally long; these have {sizes.min()} "
                f"to {sizes.max()} stimuli. Trim them to one length."
            )
        rng = np.random.default_rng(self.seed)
        for _ in steps(range(self.n_draws), self.n_draws):
            order = np.empty_like(places)
            if self.blocks is None:
                order = rng.permutation(len(rows))
            elif self.move_blocks:
                order[places] = rng.permutation(places.reshape(len(sizes), -1)).ravel()
            else:
                shuffled = rng.permutation(len(rows))
                order[places] = shuffled[np.argsort(blocks[shuffled], kind="stable")]
            yield order

    def connections(self, x: Representation) -> Iterator[Floats]:
        """Yield the values of ``x`` with its connections shuffled, and centred again."""
        raw = x.values + x.removed
        counts = np.rint(raw)
        if counts.min() < 0 or np.abs(raw - counts).max() > 2.0**-40 * counts.max():
            raise ValueError(
                "null='marginals' shuffles connections, so x must be binary or hold counts, with "
                "no trials. Threshold it, as in x >= 3, or use null='permute'."
            )
        for drawn in with_same_marginals(counts, self.n_draws, self.seed):
            values = drawn.astype(np.float64, copy=False)
            if self.center:
                along = values if self.center == "stimulus" else values.T
                centre_columns(along[None, None], np.ones((1, len(along)), bool))
            yield values


def with_same_marginals(counts: Array, n_draws: int, seed: int) -> Iterator[Array]:
    """Yield matrices with as many entries above zero in each row and column as ``counts``.

    Those patterns are uniform, and each row's own counts are dealt onto them at random.
    """
    from labeledsim.kernels.matrices.shuffles.loops import trade

    rng, (n_rows, n_columns) = np.random.default_rng(seed), counts.shape
    bits = np.packbits(np.pad(counts > 0, ((0, 0), (0, -n_columns % 64))), axis=1)
    bits = np.ascontiguousarray(bits).view(np.uint64)
    rows, weights = np.nonzero(counts)[0], counts[counts > 0]
    everyone, binary = np.tile(np.arange(n_rows), (_ROUNDS, 1)), weights.max() == 1
    for _ in steps(range(n_draws), n_draws):
        pairs = rng.permuted(everyone, axis=1)[:, : n_rows // 2 * 2].reshape(-1, 2)
        trade(bits, np.ascontiguousarray(pairs), rng.integers(2**64, dtype=np.uint64))
        pattern = np.unpackbits(bits.view(np.uint8), axis=1, count=n_columns)
        if binary:
            yield pattern
        else:
            drawn = np.zeros_like(counts)
            drawn[pattern > 0] = weights[np.argsort(rows + rng.random(len(rows)) / 2)]
            yield drawn
