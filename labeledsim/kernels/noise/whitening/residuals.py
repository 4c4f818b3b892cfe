"""What is left of responses without the mean of each stimulus and the baseline of each trial."""

import numpy as np

from labeledsim.kernels.types import Floats, Ints, Mask

_SMALLEST_LINK = 2.0**-30
"""The equations of the baselines hold counts of trials, so a smaller eigenvalue is a zero."""


def remove_both_means(values: Floats, present: Mask) -> Ints:
    """Fit both to (stimulus, trial, neuron) by least squares, and subtract them in place.

    ``present`` has one entry on its last axis if all neurons have the same gaps. Gaps become zero.
    Return the degrees of freedom that are left, for each entry of that axis.
    """
    if values.shape[1] > values.shape[0]:  # The two play the same part, so solve for the fewer.
        return remove_both_means(values.swapaxes(0, 1), present.swapaxes(0, 1))
    if present.all():
        values -= values.mean(axis=1, keepdims=True)
        values -= values.mean(axis=0)
        return np.full(present.shape[2], (values.shape[0] - 1) * (values.shape[1] - 1))
    counts = present.sum(axis=1, keepdims=True)
    shares = present / np.maximum(counts, 1)
    values *= present
    values -= values.sum(axis=1, keepdims=True) * shares

    equations = -(shares.T @ present.T.mT)
    diagonal = np.arange(values.shape[1])
    equations[:, diagonal, diagonal] += present.sum(axis=0).T
    strengths, vectors = np.linalg.eigh(equations)
    linked = strengths > _SMALLEST_LINK
    scores = np.vecmat(values.sum(axis=0).T, vectors) / np.where(linked, strengths, np.inf)
    baselines = np.matvec(vectors, scores).T
    values -= (baselines - np.sum(baselines * shares, axis=1, keepdims=True)) * present
    freedom: Ints = np.maximum(counts - 1, 0).sum(axis=(0, 1)) - linked.sum(axis=1)
    return freedom
