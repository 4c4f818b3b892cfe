"""Which tables of the bootstrap test there are, and how large. This needs no Numba."""

from bisect import bisect_left

from labeledsim.kernels.noise.distributions.families import FEWEST_TRIALS

SPACING = 0.25
"""Node j of the grid has σ = sinh(j · spacing)."""
LAST_NODE = 14
"""σ = 16.5, where a sample already spans 30 powers of ten. It serves any larger σ too."""
SIZES = sorted(
    {*range(1, 11), 15, 20, 30, 50}
    | {lead * 10**power for power in range(1, 9) for lead in (12, 15, 25, *range(10, 100, 10))}
)
PIECE_VALUES = 2**16
N_NODES = LAST_NODE + 3
_MOST_KEPT, _KEPT_BYTES = 256, 2**28


def table_bytes(n_trials: int, n_draws: int, threads: int) -> int:
    """Return the most that one process holds to test samples of up to ``n_trials``."""
    n_sizes = max(0, bisect_left(SIZES, n_trials) + 1 - SIZES.index(FEWEST_TRIALS))
    in_use = 2 * N_NODES * (threads - 1)  # Other threads may hold some that are no longer kept.
    tables = min(N_NODES * n_sizes, n_kept(n_draws) + in_use)
    quantiles, simulating = N_NODES + 3, 64 * min(PIECE_VALUES, n_trials * n_draws)
    return 16 * n_draws * (tables + threads * quantiles) + threads * simulating


def n_kept(n_draws: int) -> int:
    """Keep fewer tables if they are large, but always all that one number of trials can need."""
    return max(2 * N_NODES, min(_MOST_KEPT, _KEPT_BYTES // (16 * n_draws)))
