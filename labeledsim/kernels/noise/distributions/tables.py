"""The bootstrap test for continuous samples, from simulated tables that all samples share.

Every bound in the fits is relative, so the log-likelihood ratio is blind to unit and offset. Under
a log-normal it depends only on the number of trials and on σ, and the Gaussian is the case σ = 0.
Tables are made on a fixed grid of both, so no p-value depends on which other samples there are.
"""

import threading
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from labeledsim.kernels.noise.distributions.continuous import (
    best_shifts,
    fit_gaussians,
    fit_lognormals,
    fit_mixtures,
)
from labeledsim.kernels.noise.distributions.mixture import Search
from labeledsim.kernels.types import Floats, Ints, Mask

_SPACING = 0.25
"""Node j of the grid has σ = sinh(j · spacing)."""
_LAST_NODE = 14
"""σ = 16.5, where a sample already spans 30 powers of ten. It serves any larger σ too."""
_SIZES = sorted(
    {*range(1, 10)}
    | {lead * 10**power for power in range(9) for lead in (12, 15, 25, *range(10, 100, 10))}
)
_BATCH_VALUES = 2**16


@dataclass(eq=False)
class _Table:
    """The sorted ratios under one null, against the plain and the shifted log-normal."""

    n: int
    node: int
    n_draws: int
    seed: int
    ratios: Floats = field(default_factory=lambda: np.empty(0))
    lock: threading.Lock = field(default_factory=threading.Lock)


_table = lru_cache(maxsize=256)(_Table)
_lookup = threading.Lock()


def forget_tables() -> None:
    """Free the tables that this process keeps for later calls."""
    _table.cache_clear()


def table_p_values(
    ratio: Floats, sigma: Floats, shifted: Mask, n: int, n_draws: int, seed: int
) -> Floats:
    """Return how often the null gives a log-likelihood ratio as large as each of ``ratio``."""
    nodes, weights = _cubic_weights(np.minimum(np.arcsinh(sigma) / _SPACING, _LAST_NODE))
    used, rows = np.unique(nodes, return_inverse=True)
    sizes = _nearest_sizes(n)
    with _lookup:
        tables = {size: [_table(size, int(node), n_draws, seed) for node in used] for size in sizes}
    _fill([table for each in tables.values() for table in each])
    quantiles = sum(
        share * np.stack([table.ratios for table in tables[size]]) for size, share in sizes.items()
    )
    # Bisect for the first interpolated quantile that reaches the ratio.
    low, high = np.zeros(len(ratio), int), np.full(len(ratio), n_draws)
    column = shifted.astype(int)
    for _ in range(n_draws.bit_length()):
        middle = np.minimum((low + high) // 2, n_draws - 1)
        below = (weights * np.asarray(quantiles)[rows, column, middle]).sum(axis=0) < ratio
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
    at = bisect_left(_SIZES, n)
    below, above = _SIZES[at - 1], _SIZES[at]
    share = (n - below) / (above - below)
    return {above: 1.0} if above == n else {below: 1 - share, above: share}


def _fill(tables: Sequence[_Table]) -> None:
    """Simulate each table once: first those that no other thread is at, then wait for the rest."""
    for wait in (False, True):
        for table in tables:
            if table.lock.acquire(blocking=wait):
                try:
                    if not table.ratios.size:
                        table.ratios = _simulate(table)
                finally:
                    table.lock.release()


def _simulate(table: _Table) -> Floats:
    # All nodes transform the same normals, so that their quantiles are smooth in σ.
    rng = np.random.default_rng([table.seed, table.n])
    sigma, batch = np.sinh(table.node * _SPACING), max(1, _BATCH_VALUES // table.n)
    ratios = []
    for done in range(0, table.n_draws, batch):
        z = np.sort(rng.standard_normal((min(batch, table.n_draws - done), table.n)))
        samples = np.exp(sigma * z) if sigma else z
        plain = fit_lognormals(samples, np.zeros(len(z))) if sigma else fit_gaussians(z)
        shifted = fit_lognormals(samples, best_shifts(samples))
        ratios.append(fit_mixtures(samples, Search())[:, 0] - [plain[:, 0], shifted[:, 0]])
    return np.sort(np.concatenate(ratios, axis=1))
