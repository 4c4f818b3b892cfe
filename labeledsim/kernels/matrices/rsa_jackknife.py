"""How far a comparison of dissimilarities moves if a stimulus, or a bundle of them, is left out.

Nothing is compared again. Cosines and correlations are made of sums, from which the bundle's part
is taken exactly. For ranks, the change is that of first order.
"""

from collections.abc import Callable

import numpy as np

from labeledsim.kernels.matrices.dissimilarities import BY_RANK, Method, prepare, square, unwhitened
from labeledsim.kernels.measures.formulas import ROUNDING
from labeledsim.kernels.types import Floats, Ints


@np.errstate(all="ignore")
def left_out(ours: Floats, theirs: Floats, method: Method, starts: Ints) -> Floats:
    """Return (ours, theirs, bundle), up to a constant for each pair of the first two.

    Both are (population, pair). The stimuli of a bundle are together, and begin at ``starts``.
    """
    if method in BY_RANK:
        x, y = (prepare(each, "tau_a").values for each in (ours, theirs))
        return _of_ranks(x, y, method, starts)
    x, y = (square(prepare(each, unwhitened(method)).values) for each in (ours, theirs))
    norms = []
    for side in (x, y):
        squares = np.concatenate([_inner(each, each, method, starts)[0] for each in side[:, None]])
        norms.append(np.sqrt(np.where(squares > ROUNDING, squares, np.nan)))
    found: Floats = _inner(x, y, method, starts) / (norms[0][:, None] * norms[1])
    return found


def _inner(x: Floats, y: Floats, method: Method, starts: Ints) -> Floats:
    """Return the method's inner product of each x with each y, without each bundle."""
    size = x.shape[-1]
    left = size - np.diff(starts, append=size)

    def by_row(part: slice) -> Floats:
        ours, theirs = (each[:, part, part].swapaxes(0, 1) for each in (x, y))
        return np.moveaxis(ours @ theirs.mT, 0, -1)

    products = _sum_outside(by_row, starts, size)
    sums = _outside(x, starts)[:, None] * _outside(y, starts)
    if not method.startswith("whitened"):
        return products - sums / (left * (left - 1)) if method == "pearson" else products
    ours, theirs = (_row_sums_outside(each, starts).swapaxes(0, 1) for each in (x, y))
    centred: Floats = products - 2 / left * np.moveaxis(ours @ theirs.mT, 0, -1) + sums / left**2
    return centred if method == "whitened_cosine" else centred - sums / (left**2 * (left - 1))


def _sum_outside(by_row: Callable[[slice], Floats], starts: Ints, size: int) -> Floats:
    """Sum symmetric matrices without each bundle's rows and columns.

    ``by_row`` gives the sums of the rows of the square that some stimuli span.
    """
    rows = by_row(slice(None))
    found: Floats = rows.sum(axis=-1, keepdims=True) - 2 * np.add.reduceat(rows, starts, axis=-1)
    stops = np.append(starts[1:], size)
    for at in np.flatnonzero(stops - starts > 1):
        found[..., at] += by_row(slice(starts[at], stops[at])).sum(axis=-1)
    return found


def _outside(matrices: Floats, starts: Ints) -> Floats:
    return _sum_outside(
        lambda part: matrices[..., part, part].sum(axis=-1), starts, matrices.shape[-1]
    )


def _row_sums_outside(matrices: Floats, starts: Ints) -> Floats:
    """Return (matrix, bundle, row): each row's sum without the bundle, and 0 for its own rows."""
    size = matrices.shape[-1]
    sums: Floats = matrices.sum(axis=1, keepdims=True) - np.add.reduceat(matrices, starts, axis=1)
    sums[:, np.searchsorted(starts, np.arange(size), "right") - 1, np.arange(size)] = 0
    return sums


def _of_ranks(ours: Floats, theirs: Floats, method: Method, starts: Ints) -> Floats:
    """Sum each pair's influence on the correlation, over the pairs that a bundle leaves."""
    count, found = ours.shape[-1], []
    of_theirs = _rank_products(theirs, theirs)
    for x in ours[:, None]:
        if method == "tau_a":
            from labeledsim.kernels.matrices.concordance import by_value  # Numba is slow to load.

            influence = 2 * np.array([by_value(y, x[0]) for y in theirs]) / (count - 1)
        elif method == "rho_a":
            influence = 12 * _rank_products(x, theirs) / (count**2 - 1)
        else:
            sums = _rank_products(x, theirs), _rank_products(x, x), of_theirs
            both, a, b = (each.mean(axis=1, keepdims=True) for each in sums)
            influence = 3 * (sums[0] - both * (sums[1] / a + sums[2] / b) / 2) / np.sqrt(a * b)
        found.append(_outside(square(influence - influence.mean(axis=1, keepdims=True)), starts))
    return np.array(found) / _outside(square(np.ones(count)), starts)


def _rank_products(x: Floats, y: Floats) -> Floats:
    """Return what each value adds to the covariance of ranks, with its shift of the others' ranks.

    Both are (population, pair), and broadcast. The mean of a row is three times that covariance.
    """
    x, y = np.broadcast_arrays(x, y)
    count = x.shape[1]
    u, v = x - (count - 1) / 2, y - (count - 1) / 2
    found: Floats = u * v
    for ranks, weights in ((x, v), (y, u)):
        places = ranks.astype(int) + count * np.arange(len(x))[:, None]
        tied = np.bincount(places.ravel(), weights.ravel(), x.size).reshape(x.shape)
        found += (tied / 2 - tied.cumsum(axis=1)).ravel()[places]
    return found
