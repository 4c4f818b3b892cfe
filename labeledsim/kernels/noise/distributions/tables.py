"""The bootstrap test for continuous samples, from simulated tables that all samples share.

Every bound in the fits is relative, so the log-likelihood ratio is blind to unit and offset. Under
a log-normal it depends only on the number of trials and on σ, and the Gaussian is the case σ = 0.
Tables are made on a fixed grid of both, so no p-value depends on which other samples there are.
"""

import threading
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from labeledsim.kernels.noise.distributions.continuous import (
    best_shifts,
    fit_gaussians,
    fit_mixtures,
)
from labeledsim.kernels.noise.distributions.mixture import QUICK
from labeledsim.kernels.noise.distributions.table_grid import (
    LAST_NODE,
    PIECE_VALUES,
    SIZES,
    SPACING,
    n_kept,
)
from labeledsim.kernels.noise.pieces import pieces
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats, Ints, Mask


@dataclass(eq=False)
class _Table:
    """The sorted ratios under one null, against the plain and the shifted log-normal."""

    n: int
    node: int
    n_draws: int
    seed: int
    ratios: Floats = field(default_factory=lambda: np.empty(0))
    lock: threading.Lock = field(default_factory=threading.Lock)


_kept: dict[tuple[int, int, int, int], _Table] = {}
"""The tables that later blocks and calls may reuse, with the last used at the end."""
_lookup = threading.Lock()


def table_p_values(
    ratio: Floats, sigma: Floats, shifted: Mask, n: int, n_draws: int, seed: int
) -> Floats:
    """Return how often the null gives a log-likelihood ratio as large as each of ``ratio``."""
    nodes, weights = _cubic_weights(np.minimum(np.arcsinh(sigma) / SPACING, LAST_NODE))
    used, rows = np.unique(nodes, return_inverse=True)
    sizes = _nearest_sizes(n)
    tables = [[_table(size, int(node), n_draws, seed) for size in sizes] for node in used]
    _fill([table for each in tables for table in each])
    quantiles = np.zeros((len(used), 2, n_draws))
    for row, each in zip(quantiles, tables, strict=True):
        for table in each:
            row += sizes[table.n] * table.ratios
    # Bisect for the first interpolated quantile that reaches the ratio.
    low, high = np.zeros(len(ratio), int), np.full(len(ratio), n_draws)
    column = shifted.astype(int)
    for _ in range(n_draws.bit_length()):
        middle = np.minimum((low + high) // 2, n_draws - 1)
        below = (weights * quantiles[rows, column, middle]).sum(axis=0) < ratio
        low, high = np.where(below, middle + 1, low), np.where(below, high, middle)
    p_values: Floats = (1 + n_draws - low) / (1 + n_draws)
    return p_values


def _cubic_weights(position: Floats) -> tuple[Ints, Floats]:
    """Return the four nodes around each position, and their weights. Tables are even in σ."""
    t, node = np.modf(position)
    weights = np.array(
        [
            -t * (t - 1) * (t - 2) / 6,
            (t + 1) * (t - 1) * (t - 2) / 2,
            -(t + 1) * t * (t - 2) / 2,
            (t + 1) * t * (t - 1) / 6,
        ]
    )
    neighbours = np.arange(-1, 3)[:, None] * (t > 0)
    return np.abs(node + neighbours).astype(int), weights


def _nearest_sizes(n: int) -> dict[int, float]:
    """Return the tabulated numbers of trials to interpolate between, and their weights."""
    at = bisect_left(SIZES, n)
    below, above = SIZES[at - 1], SIZES[at]
    share = (n - below) / (above - below)
    return {above: 1.0} if above == n else {below: 1 - share, above: share}


def _table(n: int, node: int, n_draws: int, seed: int) -> _Table:
    key = n, node, n_draws, seed
    with _lookup:
        _kept[key] = table = _kept.pop(key, None) or _Table(*key)
        for old in list(_kept)[: -n_kept(n_draws)]:
            del _kept[old]
    return table


def _fill(tables: Sequence[_Table]) -> None:
    """Simulate each table once: first those that no other thread is at, then wait for the rest."""
    wait = 0.0
    while tables := [table for table in tables if not table.ratios.size]:
        for table in steps(tables, len(tables)):
            if table.lock.acquire(timeout=wait):
                try:
                    if not table.ratios.size:
                        table.ratios = _simulate(table)
                finally:
                    table.lock.release()
        wait = 0.1


def _simulate(table: _Table) -> Floats:
    # All nodes transform the same normals, so that their quantiles are smooth in σ.
    rng = np.random.default_rng([table.seed, table.n])
    sigma, ratios = np.sinh(table.node * SPACING), np.empty((2, table.n_draws))
    for draws in pieces(table.n_draws, PIECE_VALUES // table.n):
        z = np.sort(rng.standard_normal((draws.stop - draws.start, table.n)))
        samples, plain = z, fit_gaussians(z)[:, 0]
        if sigma:
            samples = np.exp(sigma * z)
            plain -= table.n * np.log(sigma) + sigma * z.sum(axis=1)  # The change of variable.
        shifted = best_shifts(samples)[1]
        ratios[:, draws] = fit_mixtures(samples, QUICK)[:, 0] - [plain, shifted]
    return np.sort(ratios)
