"""Estimate tr KL from the sums of a sketch.

A probe z has random signs, so Kz·Lz has the mean tr KL. Most of its variance comes from the leading
components, which the Nyström approximation K̂ = S(ZᵀS)⁻¹Sᵀ captures, where S = KZ. If K̂ and L̂ are
built from other probes than z, then tr K̂L̂ + Kz·Lz − K̂z·L̂z has the same mean and far less variance.
Each quarter of the probes in turn is used in this way with the other three.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from labeledsim.kernels.terms.record import Own, Probed, Terms
from labeledsim.kernels.terms.sketch.sums import Member, Sums, pairs
from labeledsim.kernels.types import Floats, Ints

FOLDS = 4
_RIDGE = 1e-4
"""As a share of tr K: above float32's rounding of ZᵀS, which may be singular. It adds no bias."""


class _Nystrom(NamedTuple):
    """K̂ = S·inverse·Sᵀ for the columns of S that are ``used``, and K̂Z = S·weights for the rest."""

    used: Ints
    tested: Ints
    inverse: Floats
    weights: Floats


class _Approximations(NamedTuple):
    """Those of K / ``scale``, which has unit trace."""

    scale: Floats
    folds: list[_Nystrom]

    @classmethod
    def of(cls, core: Floats, trace: Floats) -> Self:
        scale = np.where(trace > 0, trace, 1)[:, None, None]
        # Measures refuse responses so large or small that this is not finite.
        core = np.nan_to_num((core + core.mT) / (2 * scale), posinf=0, neginf=0)
        numbers, folds = np.arange(core.shape[-1]), []
        for tested in np.array_split(numbers, FOLDS):
            used = np.delete(numbers, tested)
            inverse = np.linalg.inv(core[:, used[:, None], used] + _RIDGE * np.eye(len(used)))
            folds.append(_Nystrom(used, tested, inverse, inverse @ core[:, used[:, None], tested]))
        return cls(scale, folds)


def _by_probe(x: _Approximations, y: _Approximations, dots: Floats) -> Floats:
    """Return each probe's estimate of tr KL, as (probe, batch)."""
    scale = x.scale * y.scale
    dots = dots / scale
    estimates = np.linalg.diagonal(dots).copy()
    for ours, theirs in zip(x.folds, y.folds, strict=True):
        used = dots[:, ours.used[:, None], ours.used]
        approximate = np.sum((ours.inverse @ used) * (used @ theirs.inverse), axis=(1, 2))
        explained = np.sum(ours.weights * (used @ theirs.weights), axis=1)
        estimates[:, ours.tested] += approximate[:, None] - explained
    return np.transpose(estimates * scale[:, 0])


@np.errstate(all="ignore")
def sketch_terms(sums: Sums, n_populations: Sequence[int]) -> Terms:
    """Return the terms, with each probe's estimates of those that are not exact."""
    sides = [[(side, at) for at in range(count)] for side, count in enumerate(n_populations)]
    fits = {
        x: _Approximations.of(sums["core", x], sums["trace", x]) for side in sides for x in side
    }
    found = {}
    for x, y in pairs(list(fits)):
        found[x, y] = found[y, x] = _by_probe(fits[x], fits[y], sums["dots", x, y])
    squares = tuple(np.stack([found[x, x] for x in side], axis=-1) for side in sides)
    cross = np.array([[found[x, y] for y in sides[-1]] for x in sides[0]]).transpose(2, 3, 0, 1)
    own = tuple(_own(sums, *each) for each in zip(sides, squares, strict=True))
    return Terms(own, np.stack([cross.mean(axis=0)] * 3), probed=Probed(squares, cross))


def _own(sums: Sums, members: Sequence[Member], squares: Floats) -> Own:
    trace, total, n_neurons = (
        np.stack([sums[name, member] for member in members], axis=-1, dtype=np.float64)
        for name in ("trace", "total", "n_neurons")
    )
    return Own(np.stack([squares.mean(axis=0)] * 3), np.stack([trace] * 2), total, n_neurons)
