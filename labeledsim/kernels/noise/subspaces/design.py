"""Which subspaces each stimulus's noise is compared with."""

from typing import NamedTuple

import numpy as np

from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Floats, Ints, Mask

SUBSPACES = ("clip_variance", "clip_coding", "exemplar_coding", "sibling_coding")
RELATIONS = ("in", "out")
LEVELS = np.arange(1001) / 1000
"""Where the cumulative distributions are given."""


class Pairing(NamedTuple):
    """The comparisons for one of ``SUBSPACES``."""

    rows: slice
    """Where its subspaces lie among all of them."""
    pairs: Mask
    """(relation, subspace, stimulus)"""

    @property
    def stimuli(self) -> Mask:
        """Which stimuli take part. None do unless there is another clip to compare with."""
        return np.asarray(self.pairs[1].any(axis=0))


def subspace_rows(clips: Ints) -> tuple[slice, slice, slice]:
    """Say where the clip variance, clip coding and exemplar coding subspaces are stacked."""
    n_clips = int(clips.max()) + 1
    end = 2 * n_clips + len(clips)
    return slice(0, n_clips), slice(n_clips, 2 * n_clips), slice(2 * n_clips, end)


def clip_means(values: Floats | Mask, clips: Ints) -> Floats:
    """Average (neuron, stimulus) within each clip."""
    sizes, order = np.bincount(clips), np.argsort(clips, kind="stable")
    sums = np.add.reduceat(values[:, order], sizes.cumsum() - sizes, axis=1, dtype=float)
    return np.asarray(sums / sizes)


def pairings(clips: Ints) -> list[Pairing]:
    """Pair stimuli with subspaces, given the number of each stimulus's clip."""
    variance, coding, exemplars = subspace_rows(clips)
    own_clip = np.arange(variance.stop)[:, None] == clips
    same_clip, itself = own_clip[clips], np.eye(len(clips), dtype=bool)
    several = np.bincount(clips) > 1
    has_siblings = several[clips]
    return [
        Pairing(variance, np.stack([own_clip, ~own_clip]) & np.outer(several, has_siblings)),
        Pairing(coding, np.stack([own_clip, ~own_clip])),
        Pairing(exemplars, np.stack([itself, ~same_clip])),
        Pairing(
            exemplars,
            np.stack([same_clip & ~itself, ~same_clip]) & np.outer(has_siblings, has_siblings),
        ),
    ]


def contrasts(subspaces: Mask, clips: Ints, n_trials: Ints) -> Floats:
    """Return what a neuron adds to each effect by being in the noise subspace on one more trial.

    That takes it further from the subspaces that lack it, and nearer to those that have it.
    ``subspaces`` is (neuron, subspace), ``n_trials`` is (neuron, stimulus), and the result is
    (neuron, kind of subspace, stimulus).
    """
    further = 1.0 - 2.0 * subspaces
    result = np.zeros((len(subspaces), len(SUBSPACES), len(clips)))
    for kind, pairing in enumerate(pairings(clips)):
        if pairing.stimuli.any():
            n_pairs = pairing.pairs.sum(axis=1) @ n_trials.T
            sums = product(further[:, pairing.rows], pairing.pairs.mT.astype(float))
            inside, outside = sums / n_pairs[..., None]
            result[:, kind] = outside - inside
    return result
