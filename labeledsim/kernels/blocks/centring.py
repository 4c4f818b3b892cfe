"""Centre blocks and Gram matrices so that what is constant becomes exactly zero."""

import numpy as np

from labeledsim.kernels.products.product import Mean
from labeledsim.kernels.types import Floats, Mask

_LONGEST_FLOAT32_SUM = 2**13


def cover_rows(values: Floats, keep: Mask) -> None:
    """Overwrite the rows not to ``keep`` (batch, row) with the first kept one, or with zeros."""
    if keep.all():
        return
    batch, row = np.nonzero(~keep)
    values[:, batch, row] = values[:, batch, keep.argmax(axis=1)[batch]]
    values[:, ~keep.any(axis=1)] = 0


def centre_columns(values: Floats, keep: Mask) -> Mean:
    """Remove, in place, each column's mean over the rows to ``keep``; zero the other rows."""
    # Subtracting one of the values first is exact for a constant and removes any large offset.
    reference = values[:, np.arange(len(keep)), keep.argmax(axis=1)]
    values -= reference[..., None, :]
    values[:, ~keep] = 0
    count = keep.sum(axis=1)
    # BLAS adds eight times as fast as NumPy does in float64, and as well if there are few rows.
    n_rows = values.shape[-2]
    few = n_rows <= _LONGEST_FLOAT32_SUM
    total = np.ones(n_rows, values.dtype) @ values if few else values.sum(axis=-2, dtype=np.float64)
    rest = total / np.maximum(count, 1)[:, None]
    values -= rest.astype(values.dtype)[..., None, :]
    values[:, ~keep] = 0
    return Mean(reference + rest, count)


def subtract_means(values: Floats, means: Floats) -> None:
    """Remove float64 column means in place, in two parts so that float32 loses nothing."""
    rounded = means.astype(values.dtype)
    values -= rounded[..., None, :]
    values -= (means - rounded).astype(values.dtype)[..., None, :]


def recentre_gram(gram: Floats, keep: Mask) -> None:
    """Turn (1, batch, row, row), in place, into the Gram matrix of the kept rows, centred."""
    centre_columns(gram, keep)
    centre_columns(gram.mT, keep)
