"""The inner loops of the null models."""

import numpy as np

from labeledsim.kernels.compiling import compiled, inlined
from labeledsim.kernels.types import Array, Floats, Ints


@compiled
def permuted_inner(ours: Floats, theirs: Floats, order: Ints) -> float:
    """Return tr KL for symmetric matrices, with the stimuli of K taken in ``order``."""
    total = 0.0
    for row in range(len(order)):
        source, other = ours[order[row]], theirs[row]
        below = 0.0
        for column in range(row):
            below += source[order[column]] * other[column]
        total += 2 * below + source[order[row]] * other[row]
    return total


@inlined
def _count_bits(word: np.uint64) -> int:
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


@compiled
def trade(bits: Array, pairs: Ints, state: np.uint64) -> None:
    """Make a curveball trade between each pair of rows, which are packed in 64-bit words.

    The columns that just one of the two rows has are dealt out again at random, each row getting
    as many as it had. That keeps all row and column sums.
    """
    one = np.uint64(1)
    for first, second in pairs:
        a, b = bits[first], bits[second]
        wanted = left = 0
        for at in range(len(a)):
            wanted += _count_bits(a[at] & ~b[at])
            left += _count_bits(a[at] ^ b[at])
        for at in range(len(a)):
            loose = remaining = a[at] ^ b[at]
            dealt = np.uint64(0)
            while remaining:
                lowest = remaining & (~remaining + one)
                remaining ^= lowest
                # A linear congruential generator's top half: NumPy's would take most of the time.
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                taken = ((state >> np.uint64(32)) * np.uint64(left)) >> np.uint64(32) < np.uint64(
                    wanted
                )
                dealt |= lowest * np.uint64(taken)
                wanted -= int(taken)
                left -= 1
            common = a[at] & b[at]
            a[at], b[at] = common | dealt, common | (loose ^ dealt)
