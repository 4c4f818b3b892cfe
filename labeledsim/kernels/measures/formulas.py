"""The measures, as formulas on the terms.

With Gram matrices K and L of the two sides, PR = (tr K)² / tr K², τ = tr KL / (tr K tr L),
ENSD = PR · PR' · τ and CKA = tr KL / √(tr K² tr L²).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from labeledsim.kernels.blocks import pooled
from labeledsim.kernels.blocks.magnitudes import check_range
from labeledsim.kernels.measures.corrections import (
    Corrections,
    Estimate,
    Pairs,
    Sample,
    outer,
    stimulus_weights,
)
from labeledsim.kernels.reasons import OK as OK
from labeledsim.kernels.reasons import first_reason
from labeledsim.kernels.terms.record import PLAIN, Own, Terms
from labeledsim.kernels.types import Array, Floats, Ints, Mask

STATUS = np.dtype("U48")
ROUNDING = 2.0**-26
"""The share of a sum below which what a correction leaves of it is rounding error."""


@np.errstate(all="ignore")
def dimensionality(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return the measures of one side, each (batch, population)."""
    sample = Sample.of(terms, 0, corrections.sizes[0])
    own, status = _judged(sample, terms, n_stimuli, corrections, "x")
    return {"pr": own.traces / own.product, "status": status}


@np.errstate(all="ignore")
def similarity(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return every measure of a pair, over whichever of (batch, x, other) it depends on."""
    pairs = Pairs.of(terms, n_stimuli, corrections)
    x, status = _judged(pairs.x, terms, n_stimuli, corrections, "x")
    y, other_status = _judged(pairs.y, terms, n_stimuli, corrections, "other")
    cross = pairs.cross.estimate(pairs.weights)
    scale = outer(np.sqrt(x.product), np.sqrt(y.product))
    pr, pr_other = x.traces / x.product, y.traces / y.product

    first, second = terms.sides[0], terms.sides[-1]
    plain_scale = outer(np.sqrt(first.squares[PLAIN]), np.sqrt(second.squares[PLAIN]))
    naive = np.where(plain_scale > 0, np.clip(terms.cross[PLAIN] / plain_scale, 0, 1), np.nan)
    # Only a correction can take CKA out of [0, 1]; otherwise that is rounding.
    cka = np.where(
        cross.product / scale == terms.cross[PLAIN] / plain_scale, naive, cross.product / scale
    )
    shuffled = 0 if corrections.stimuli else _shuffled_product(terms, n_stimuli)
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


def _judged(
    sample: Sample, terms: Terms, n_stimuli: Ints, corrections: Corrections, name: str
) -> tuple[Estimate, Array]:
    """Return a side's estimate with itself, as NaN where it has none, and the reasons."""
    own = sample.own
    check_range(own.trace[PLAIN])
    estimate = sample.sums.estimate(stimulus_weights(terms, n_stimuli, corrections))
    lone = sample.size is not None and (sample.n_varying() < 2) & (sample.sums.fraction < 1)
    too_few = terms.freedom(n_stimuli) < 3
    rows = "stimuli" if terms.counts is None else "independent trials"
    reasons = absence(own, n_stimuli, name) | {
        f"fewer than 4 {rows} are left": corrections.stimuli & too_few[:, None],
        f"{name} has fewer than 2 neurons that vary": np.asarray(lone),
        f"{name} has no signal left after correction": ~(
            np.minimum(*estimate) > ROUNDING * own.squares[PLAIN]
        ),
    }
    status = first_reason(reasons)
    return Estimate(np.where(status == OK, estimate.product, np.nan), estimate.traces), status


def _shuffled_product(terms: Terms, n_stimuli: Ints) -> Floats:
    """Return the mean tr KL over all shufflings, which pair diagonal entries with diagonal ones."""
    if terms.counts is not None:
        ours, theirs = terms.details[0].diagonal, terms.details[-1].diagonal
        return pooled.shuffled_product(ours, theirs, terms.counts)
    x, y, p = terms.sides[0], terms.sides[-1], n_stimuli[:, None, None]
    off_diagonal = outer(x.total - x.trace[0], y.total - y.trace[0])
    mean: Floats = (outer(x.trace[0], y.trace[0]) + off_diagonal / np.maximum(p - 1, 1)) / p
    return mean
