"""Screen dissimilarity matrices (..., stimulus, stimulus) that a user gives."""

import numpy as np

from labeledsim.kernels.types import Floats, Mask

_SLIP = 1e-4
"""The share of the largest entry that rounding in float32, or in a text file, may have added."""


@np.errstate(invalid="ignore")
def check_rdms(rdms: Floats) -> None:
    """Refuse what is not symmetric with a zero diagonal. Gaps are left to ``missing``."""
    known = np.isfinite(rdms)
    limit = _SLIP * np.max(abs(rdms), axis=(-2, -1), where=known, initial=0)[..., None]
    own = np.linalg.diagonal(rdms)
    if (wrong := abs(own) > limit).any():
        raise ValueError(
            f"A stimulus has the dissimilarity {own[wrong][0]:.3g} to itself, which must be 0. If "
            "these are similarities, convert them, as with 1 - r. If the diagonal means nothing, "
            "set it to 0."
        )
    if (wrong := known & known.mT & (abs(rdms - rdms.mT) > limit[..., None])).any():
        raise ValueError(
            f"The dissimilarities are not symmetric: one pair has both {rdms[wrong][0]:.6g} and "
            f"{rdms.mT[wrong][0]:.6g}. Put rows and columns in the same order. If both directions "
            "were measured, pass the mean of the matrix and its transpose. If only one triangle "
            "is filled, pass the upper one as a vector, row by row."
        )


def complete_rows(rdms: Floats) -> Mask:
    """Say which stimuli lack no dissimilarity, except to those that have none at all."""
    own = np.eye(rdms.shape[-1], dtype=bool)
    known = np.isfinite(rdms) & np.isfinite(rdms.mT) & ~own
    present = known.any(axis=-1)
    complete: Mask = present & (known | own | ~present[..., None, :]).all(axis=-1)
    return complete


def fill_blank_diagonal(rdms: Floats) -> None:
    own = np.einsum("...ii->...i", rdms)
    own[np.isnan(own)] = 0


def to_grams(rdms: Floats) -> None:
    """Turn complete matrices D, in place, into −D/2, whose squared distances are D again."""
    check_rdms(rdms)
    rdms += rdms.mT
    rdms /= -4
    np.einsum("...ii->...i", rdms)[...] = 0
