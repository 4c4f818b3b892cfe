"""Each stimulus's share of the sums, from which the error over stimuli follows.

Stimulus p's share of tr GL is the mean of (GL)ₚₚ and (LG)ₚₚ. The part that pairs it with its own
*bundle* is left out. A bundle is some consecutive rows that are not independent, and is usually
just one row.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.products.product import product, strips
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.record import Breakdown, Pieces
from labeledsim.kernels.types import Floats, Ints

Tiles = Callable[[Ints], Floats]
"""Takes rows as (bundle, member), and gives those entries of G as (batch, bundle, n, n)."""
Keyed = dict[tuple[int, str], Floats]
"""Fields of the breakdown, by side and name."""


def of_matrices(sides: Sequence[Sequence[Floats]], bundles: Ints) -> dict[int, Breakdown]:
    """Take each population's whole (half, batch, row, row) matrix."""
    found: dict[tuple[int, str], list[Floats]] = defaultdict(list)
    parts = strips(sides[0][0][0], copies=max(1, sum(map(len, sides)) // 4))
    for rows in steps(parts, len(parts)):
        across = [_stacked([each[0, :, rows] for each in side]) for side in sides]
        down = [
            same if len(side[0]) == 1 else _stacked([each[0].mT[:, rows] for each in side])
            for side, same in zip(sides, across, strict=True)
        ]
        for key, values in _products(across, down).items():
            found[key].append(values)
    whole = {key: np.moveaxis(np.concatenate(each, 1), 1, -1) for key, each in found.items()}
    tiles = [[partial(_cut_out, each[0]) for each in side] for side in sides]
    within = _within_bundles(tiles, bundles)
    return _as_breakdown({key: whole.get(key, 0) + within[key] for key in within}, slice(None))


def within_bundles(blocks: Sequence[Block], bundles: Ints) -> dict[int, Breakdown]:
    """Return what to add to the whole shares of some rows, given all neurons of each side."""
    tiles = [
        [partial(_multiplied, block.values[..., part]) for part in block.segments.values()]
        for block in blocks
    ]
    rows = blocks[0].place.rows
    return _as_breakdown(_within_bundles(tiles, bundles[rows]), rows)


def bundle_totals(values: Floats, bundles: Ints, axis: int = -1) -> Floats:
    """Give each row the sum over its bundle."""
    _, starts, sizes = np.unique(bundles, return_index=True, return_counts=True)
    if len(starts) == len(bundles):
        return values
    return np.repeat(np.add.reduceat(values, starts, axis), sizes, axis)


def _within_bundles(sides: Sequence[Sequence[Tiles]], bundles: Ints) -> Keyed:
    found: Keyed = {}
    for members in of_equal_size(bundles):
        tiles = [[population(members) for population in side] for side in sides]
        across = list(map(_stacked, tiles))
        down = [each.swapaxes(-1, -3) for each in across]
        sums = {key: -values for key, values in _products(across, down).items()}
        for side, both in enumerate(zip(across, down, strict=True)):
            sums[side, "bundle_sums"] = np.stack([each.sum(axis=-1) for each in both], axis=-1)
        for key, values in sums.items():
            values = np.moveaxis(values, (1, 2), (-2, -1))
            found.setdefault(key, np.empty((*values.shape[:-2], len(bundles))))
            found[key][..., members] = values
    return found


def of_equal_size(bundles: Ints) -> Iterator[Ints]:
    """Yield the rows of all bundles of one size at a time, so that NumPy does them at once."""
    _, starts, sizes = np.unique(bundles, return_index=True, return_counts=True)
    for size in np.unique(sizes):
        yield starts[sizes == size, None] + np.arange(size)


def _cut_out(matrix: Floats, members: Ints) -> Floats:
    return matrix[:, members[:, :, None], members[:, None]]


def _multiplied(values: Floats, members: Ints) -> Floats:
    return product(values[0][:, members], values[-1][:, members])


def _stacked(populations: Sequence[Floats]) -> Floats:
    return np.stack(populations, axis=-2, dtype=np.float64)


@np.errstate(over="ignore", invalid="ignore")
def _products(across: Sequence[Floats], down: Sequence[Floats]) -> Keyed:
    """Take each side's rows and columns of G, as (..., row, population, entry)."""
    found = {(at, "own_rows"): np.vecdot(across[at], down[at]) for at in range(len(across))}
    found[0, "cross_rows"] = product(across[0], down[-1])
    if across[0] is not down[0] or across[-1] is not down[-1]:
        found[0, "cross_rows"] = (found[0, "cross_rows"] + product(down[0], across[-1])) / 2
    return found


def _as_breakdown(found: Keyed, rows: slice) -> dict[int, Breakdown]:
    return {
        side: Breakdown(**{at[1]: Pieces.of(found[at], rows) for at in found if at[0] == side})
        for side in {side for side, _ in found}
    }
