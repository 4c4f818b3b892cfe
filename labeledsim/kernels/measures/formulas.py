"""The measures, as formulas on the terms.

With Gram matrices K and L of the two sides, PR = (tr K)² / tr K², τ = tr KL / (tr K tr L),
ENSD = PR · PR' · τ and CKA = tr KL / √(tr K² tr L²).
"""

from typing import NamedTuple

import numpy as np

from labeledsim.kernels.blocks import pooled
from labeledsim.kernels.blocks.magnitudes import check_range
from labeledsim.kernels.measures.corrections import Corrections, Estimate, Pairs, Sample, outer
from labeledsim.kernels.reasons import OK, absence, first_reason
from labeledsim.kernels.terms.record import PLAIN, Own, Terms
from labeledsim.kernels.types import Array, Floats, Ints, Mask

ROUNDING = 2.0**-26
"""The share of a sum below which what a correction leaves of it is rounding error."""
_FEWEST_ERRORS = 4
"""A corrected tr K² must be this many times what it would stray from zero with no signal."""
_FARTHEST = 0.25
"""A corrected CKA farther than this outside [0, 1] says nothing, nor a PR twice as far below 1."""


class _Judged(NamedTuple):
    """A side's estimate with itself, as NaN where it has none, and the reasons."""

    estimate: Estimate
    status: Array
    faint: Mask | None
    """Where it cannot be told from zero. None if no correction could make it so."""
    nearness: Floats
    """How near it comes to that: 0 with ample signal, and 1 at the threshold."""

    @property
    def pr(self) -> Floats:
        pr = self.estimate.traces / self.estimate.product
        return pr if self.faint is None else np.where(self.faint, np.nan, pr)


@np.errstate(all="ignore")
def dimensionality(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return the measures of one side, each (batch, population)."""
    x = _judged(Sample.of(terms, n_stimuli, corrections), terms, n_stimuli, "x")
    return {"pr": x.pr, "status": x.status}


@np.errstate(all="ignore")
def similarity(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return every measure of a pair, over whichever of (batch, x, other) it depends on."""
    return of_pairs(Pairs.of(terms, n_stimuli, corrections), corrections, terms, n_stimuli)


def of_pairs(
    pairs: Pairs, corrections: Corrections, terms: Terms, n_stimuli: Ints
) -> dict[str, Array]:
    ours = _judged(pairs.x, terms, n_stimuli, "x", corrections.rdms[0])
    theirs = _judged(pairs.y, terms, n_stimuli, "other", corrections.rdms[1])
    x, y, pr, pr_other = ours.estimate, theirs.estimate, ours.pr, theirs.pr
    cross = pairs.cross.estimate(pairs.x.weights)
    scale = outer(np.sqrt(x.product), np.sqrt(y.product))

    first, second = terms.sides[0], terms.sides[-1]
    plain_scale = outer(np.sqrt(first.squares[PLAIN]), np.sqrt(second.squares[PLAIN]))
    least = -1 if any(corrections.rdms) else 0
    naive = np.where(plain_scale > 0, np.clip(terms.cross[PLAIN] / plain_scale, least, 1), np.nan)
    # Only a correction can take CKA out of [0, 1]; otherwise that is rounding.
    cka = np.where(
        cross.product / scale == terms.cross[PLAIN] / plain_scale, naive, cross.product / scale
    )
    # The mean tr KL over all shufflings, which pair diagonal entries with diagonal ones.
    if corrections.stimuli:
        shuffled = np.zeros_like(scale)
    elif terms.counts is not None:
        diagonals = pairs.x.breakdown.diagonal, pairs.y.breakdown.diagonal
        shuffled = pooled.shuffled_product(*diagonals, terms.counts)
    else:
        p = n_stimuli[:, None, None]
        off_diagonal = outer(first.total - first.trace[0], second.total - second.trace[0])
        shuffled = (pairs.cross.total[2] + off_diagonal / np.maximum(p - 1, 1)) / p
    unclipped, status = cka, pair_status(ours.status, theirs.status)
    if ours.faint is not None or theirs.faint is not None:
        impossible = abs(cka - 0.5) > 0.5 + _FARTHEST
        status[impossible & (status == OK)] = "too little signal: the CKA is far outside [0, 1]"
        cka = np.where(status == OK, cka, np.nan)
    return {
        "unclipped": unclipped,
        "nearness": ours.nearness,
        "nearness_other": theirs.nearness,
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
        "status": status,
    }


def distance(cka: Floats) -> Floats:
    angle: Floats = np.arccos(np.clip(cka, 0, 1))
    return 2 / np.pi * angle


def distance_error(cka: Floats, stderr: Floats) -> Floats:
    """Take half of the span of two errors, because the slope of the arccosine is infinite at 1."""
    return (distance(cka - stderr) - distance(cka + stderr)) / 2


def absence_from_terms(own: Own, n_stimuli: Ints, name: str) -> dict[str, Mask]:
    constant = (own.trace[PLAIN] == 0) & (own.squares[PLAIN] == 0)
    return absence(name, n_stimuli[:, None], own.n_neurons, constant)


def pair_status(ours: Array, theirs: Array) -> Array:
    return np.where(ours[:, :, None] == OK, theirs[:, None], ours[:, :, None])


def _judged(
    sample: Sample, terms: Terms, n_stimuli: Ints, name: str, is_rdm: bool = False
) -> _Judged:
    own = sample.own
    check_range(abs(own.trace[PLAIN]))
    estimate = sample.sums.estimate(sample.weights)
    lone = sample.size is not None and (sample.n_varying() < 2) & (sample.sums.fraction < 1)
    too_few = sample.weights is not None and terms.freedom(n_stimuli)[:, None] < 3
    rows = "stimuli" if terms.counts is None else "independent trials"
    reasons = absence_from_terms(own, n_stimuli, name) | {
        f"fewer than 4 {rows} are left": np.asarray(too_few),
        f"{name} has fewer than 2 neurons that vary": np.asarray(lone),
        f"{name} has no signal left after correction": ~(
            (estimate.product if is_rdm else np.minimum(*estimate)) > ROUNDING * own.squares[PLAIN]
        ),
    }
    status, (s1, s2, *_) = first_reason(reasons), sample.sums.total
    estimate = Estimate(np.where(status == OK, estimate.product, np.nan), estimate.traces)
    if sample.size is None and not (s1 != s2).any():
        return _Judged(estimate, status, None, np.zeros(s1.shape))
    # What the corrections removed is the mean square of the chance part of G's entries.
    removed = s2 - s1 + sample.sums.of_stimuli(sample.weights)[0].product - estimate.product
    error = np.sqrt(2) * removed / (1 + terms.freedom(n_stimuli)[:, None])
    nearness = _FEWEST_ERRORS * np.maximum(error, sample.least_error) / estimate.product
    # A participation ratio is at least 1. Sparse noise can pass the first test, but not this.
    faint = (nearness > 1) | (estimate.traces < estimate.product * (1 - 2 * _FARTHEST))
    status[faint] = f"{name} has too little signal"
    return _Judged(estimate, status, faint, nearness)
