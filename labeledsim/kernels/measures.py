"""The measures, as formulas on the terms.

With Gram matrices K and L of the two sides, PR = (tr K)² / tr K², τ = tr KL / (tr K tr L),
ENSD = PR · PR' · τ and CKA = tr KL / √(tr K² tr L²).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from labeledsim.kernels.corrections import Corrections, Estimate, Pairs, Sample, outer
from labeledsim.kernels.reasons import OK as OK
from labeledsim.kernels.reasons import first_reason
from labeledsim.kernels.terms import PLAIN, Own, Terms
from labeledsim.kernels.types import Array, Floats, Ints, Mask

STATUS = np.dtype("U48")
_TRACE_LIMIT = 1e140
ROUNDING = 2.0**-26
"""The share of a sum below which what a correction leaves of it is rounding error."""


@np.errstate(all="ignore")
def dimensionality(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return the measures of one side, each (batch, population)."""
    sample = Sample.of(terms, 0, corrections.sizes[0])
    own, status = _judged(sample, n_stimuli, corrections, "x")
    return {"pr": own.traces / own.product, "status": status}


@np.errstate(all="ignore")
def similarity(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return every measure of a pair, over whichever of (batch, x, other) it depends on."""
    pairs = Pairs.of(terms, n_stimuli, corrections)
    x, status = _judged(pairs.x, n_stimuli, corrections, "x")
    y, other_status = _judged(pairs.y, n_stimuli, corrections, "other")
    cross = pairs.cross.estimate(pairs.n_stimuli)
    scale = outer(np.sqrt(x.product), np.sqrt(y.product))
    pr, pr_other = x.traces / x.product, y.traces / y.product

    first, second = terms.sides[0], terms.sides[-1]
    plain_scale = outer(np.sqrt(first.squares[PLAIN]), np.sqrt(second.squares[PLAIN]))
    naive = np.where(plain_scale > 0, np.clip(terms.cross[PLAIN] / plain_scale, 0, 1), np.nan)
    # Only a correction can take CKA out of [0, 1]; otherwise that is rounding.
    cka = np.where(
        cross.product / scale == terms.cross[PLAIN] / plain_scale, naive, cross.product / scale
    )
    shuffled = 0 if corrections.stimuli else _shuffled_product(first, second, n_stimuli)
    return {
        "ensd": cka * (cross.traces / scale),
        "cka": cka,
        "distance": distance(cka),
        "tau": cka / (cross.traces / scale),
        "pr": pr,
        "pr_other": pr_other,
        "upper_bound": np.sqrt(outer(pr, pr_other)),
        "chance": shuffled / scale,
        "naive": naive,
        "n_stimuli": n_stimuli,
        "n_neurons": first.n_neurons.astype(np.int64),
        "n_neurons_other": second.n_neurons.astype(np.int64),
        "status": pair_status(status, other_status),
    }


def distance(cka: Floats) -> Floats:
    angle: Floats = np.arccos(np.clip(cka, 0, 1))
    return 2 / np.pi * angle


def of_plain_sums(
    x: Sequence[Any], y: Sequence[Any], cross: Floats, n_stimuli: int
) -> dict[str, Array]:
    """Return the measures of some draws, from tr KL and each side's tr K², tr K, ΣK and size."""
    sides = []
    for sums in (x, y):
        squares, trace, total, size = (np.broadcast_to(each, cross.shape)[:, None] for each in sums)
        sides.append(Own(np.stack([squares] * 3), np.stack([trace] * 2), total, size))
    terms = Terms(tuple(sides), np.stack([cross[:, None, None]] * 3))
    found = similarity(Corrections(), terms, np.full(len(cross), n_stimuli))
    return {name: values.reshape(len(cross)) for name, values in found.items()}


def absence(own: Own, n_stimuli: Ints, name: str) -> dict[str, Mask]:
    """Return the reasons for which a population has no measure of any kind."""
    return {
        "no stimuli are left": n_stimuli[:, None] == 0,
        f"{name} has no neurons": own.n_neurons == 0,
        f"{name} has no variance": own.trace[PLAIN] == 0,
    }


def pair_status(ours: Array, theirs: Array) -> Array:
    return np.where(ours[:, :, None] == OK, theirs[:, None], ours[:, :, None])


def check_range(trace: Floats) -> None:
    if not np.all((trace == 0) | ((trace > 1 / _TRACE_LIMIT) & (trace < _TRACE_LIMIT))):
        raise ValueError(
            "The responses are too large or too small for float64 to hold their fourth powers. "
            "Rescale them to lie between 1e-60 and 1e60; no measure depends on the unit."
        )


def _judged(
    sample: Sample, n_stimuli: Ints, corrections: Corrections, name: str
) -> tuple[Estimate, Array]:
    """Return a side's estimate with itself, as NaN where it has none, and the reasons."""
    own = sample.own
    check_range(own.trace[PLAIN])
    estimate = sample.sums.estimate(n_stimuli if corrections.stimuli else None)
    lone = sample.size is not None and (sample.n_varying() < 2) & (sample.sums.fraction < 1)
    reasons = absence(own, n_stimuli, name) | {
        "fewer than 4 stimuli are left": corrections.stimuli & (n_stimuli[:, None] < 4),
        f"{name} has fewer than 2 neurons that vary": np.asarray(lone),
        f"{name} has no signal left after correction": ~(
            np.minimum(*estimate) > ROUNDING * own.squares[PLAIN]
        ),
    }
    status = first_reason(reasons)
    return Estimate(np.where(status == OK, estimate.product, np.nan), estimate.traces), status


def _shuffled_product(x: Own, y: Own, n_stimuli: Ints) -> Floats:
    """Return the mean tr KL over all shufflings, which pair diagonal entries with diagonal ones."""
    p = n_stimuli[:, None, None]
    off_diagonal = outer(x.total - x.trace[0], y.total - y.trace[0])
    mean: Floats = (outer(x.trace[0], y.trace[0]) + off_diagonal / np.maximum(p - 1, 1)) / p
    return mean
