"""The bootstrap test for counts, whose null depends on each sample's own parameters."""

import math

import numpy as np

from labeledsim.kernels.compiling import compiled, inner
from labeledsim.kernels.noise.distributions.counts import (
    fit_single,
    histogram,
    log_probability,
)
from labeledsim.kernels.noise.distributions.families import GAUSSIAN
from labeledsim.kernels.noise.distributions.mixture import BINNED, fit_mixture
from labeledsim.kernels.noise.distributions.normal import moments
from labeledsim.kernels.noise.pieces import pieces
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Floats, Ints, Mask

_DOUBT = 0.01
"""Drawing stops once the chance that the remaining draws overturn the verdict is below this."""
_FEWEST_DRAWS = 19
_MOST_IN_VAIN = 99
"""The draws for a mixture that has lost on AIC, and that no p-value could make the best."""
_TIE = 1e-3
"""Counts repeat whole histograms, so ratios this close are the same ratio."""
_Null = tuple[int, float, Floats]
_Test = tuple[float, int, float]
_PIECE_VALUES = 2**16
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def bootstrap_p_values(
    samples: Floats,
    nulls: Ints,
    fits: Floats,
    ratios: Floats,
    contends: Mask,
    n_draws: int,
    alpha: float,
    seed: np.uint64,
) -> Floats:
    """Return how often draws from each sample's null family, refitted, reach its ratio."""
    p_values, draw = np.empty(len(samples)), np.empty(samples.shape[1])
    for at, sample in steps(enumerate(samples), len(samples)):
        most = n_draws if contends[at] else min(n_draws, _MOST_IN_VAIN)
        stream = np.array([seed])
        first, cdf = _prepare(stream, nulls[at], fits[at], sample)
        null, test, reached, done = (nulls[at], first, cdf), (ratios[at], most, alpha), 0, 0
        # A draw takes time for each trial, and a little for each possible count.
        for piece in pieces(most, _PIECE_VALUES // (len(draw) + len(cdf) // 64)):
            reached, done, clear = _draw_more(stream, null, test, draw, reached, done, piece.stop)
            if clear:
                break
        p_values[at] = (1 + reached) / (1 + done)
    return p_values


@compiled
def _draw_more(
    stream: Array, null: _Null, test: _Test, draw: Floats, reached: int, done: int, stop: int
) -> tuple[int, int, bool]:
    """Count on until ``stop`` draws are done or the verdict is clear, and say whether it is."""
    (family, first, cdf), (ratio, most, alpha), clear = null, test, False
    while done < stop and not clear:
        _draw_sorted(stream, first, cdf, draw)
        if draw[0] == draw[-2] or draw[1] == draw[-1]:  # It would not have been tested.
            continue
        # In a function of their own, these lines would have both fits compiled once more.
        values, weights = histogram(draw)
        target, saturated = fit_single(family, values, weights)[0] + ratio - _TIE, 0.0
        for weight in weights:
            saturated += weight * math.log(weight / len(draw))
        if saturated >= target:  # No distribution fits better than the histogram itself.
            reached += fit_mixture(values, weights, BINNED, target)[0] >= target
        done += 1
        clear = _is_clear(reached, done, most, alpha)
    return reached, done, clear


@inner
def _is_clear(reached: int, done: int, most: int, alpha: float) -> bool:
    """Say whether all ``most`` draws would give the verdict of those that are done.

    This is Chernoff's bound on a tally, with the correction for sampling from a finite set.
    """
    if done < _FEWEST_DRAWS:
        return False
    evidence = 0.0
    for found, chance in ((reached, alpha), (done - reached, 1 - alpha)):
        evidence += found * math.log(found / (done * chance)) if found else 0.0
    return evidence > -math.log(_DOUBT) * (1 - done / most)


@compiled
def _prepare(stream: Array, family: int, fit: Floats, sample: Floats) -> tuple[float, Floats]:
    """Return the null's least count, and its cumulative probabilities from there.

    Also key the random stream by the sample, so that chunking and neuron order cannot matter.
    """
    for count in sample:
        stream[0] = _next_bits(stream) ^ np.uint64(count)
    _, mean, variance = moments(sample, np.ones(len(sample)))
    first = float(math.floor(mean - 8 * math.sqrt(variance + mean + 1)))
    first = first if family == GAUSSIAN else max(first, 0.0)
    # Only a log-normal's tail runs further. Draws beyond the table count as its last entry.
    cdf, total = np.empty(int(50 * (sample[-1] + 10 - first))), 0.0
    for at in range(len(cdf)):
        cdf[at] = total = total + math.exp(log_probability(family, fit[1], fit[2], first + at))
        if total > 1 - 1e-7:
            break
    return first, cdf[: at + 1]


@inner
def _draw_sorted(stream: Array, first: float, cdf: Floats, out: Floats) -> None:
    """Fill ``out`` in order: running sums of exponentials, scaled, are sorted uniforms."""
    total = 0.0
    for i in range(len(out)):
        out[i] = total = total + _exponential(stream)
    scale, at = 1 / (total + _exponential(stream)), 0
    for i in range(len(out)):
        while at < len(cdf) - 1 and cdf[at] < out[i] * scale:
            at += 1
        out[i] = first + at


@inner
def _next_bits(stream: Array) -> np.uint64:
    """Advance SplitMix64, which costs nothing to seed, unlike NumPy's generators."""
    stream[0] += _GOLDEN
    bits: np.uint64 = stream[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inner
def _exponential(stream: Array) -> float:
    return -math.log((np.int64(_next_bits(stream) >> np.uint64(11)) + 1) / 2.0**53)
