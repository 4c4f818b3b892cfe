"""Cut a long loop into pieces, between which it can be interrupted."""

from collections.abc import Iterator

from labeledsim.kernels.steps import steps


def pieces(length: int, size: int) -> Iterator[slice]:
    """Yield consecutive slices of ``size`` items, or of one at least, that cover ``length``."""
    starts = range(0, length, max(1, size))
    return steps((slice(at, min(at + starts.step, length)) for at in starts), len(starts))
