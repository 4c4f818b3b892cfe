"""The whole analysis: what each block of neurons adds, and what follows from the sums."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr

from labeledsim.kernels.noise.subspaces.design import SUBSPACES, pairings, subspace_rows
from labeledsim.kernels.noise.subspaces.distances import Overlaps, describe
from labeledsim.kernels.noise.subspaces.masks import Responses, noise_subspaces, signal_subspaces
from labeledsim.kernels.noise.subspaces.permutation import exchanges, gain_p_values, permuted_gains
from labeledsim.kernels.noise.subspaces.surrogates import excesses
from labeledsim.kernels.noise.variability import reliabilities
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Floats, Ints, Mask

Neurons = tuple[Floats, Ints, Ints]
"""Values (stimulus × trial, neuron), and each neuron's number and population."""
Tally = dict[str, Any]
"""Sums over the neurons of one population."""

_ROUNDING = 2.0**-42
"""Of an effect, which is a sum of fractions and has no unit."""
_UNDEFINED = {
    "projection": "projection: a set is empty in every pair",
    "p_value": "p_value: too few trials or neurons to split",
    "p_excess": "p_excess: too few trials, stimuli or clips",
}


@dataclass(frozen=True)
class Analysis:
    """The layout of a recording, and the options.

    Work is done with stimuli and trials in the order of their labels, so that no split or draw
    depends on how they are stored.
    """

    stimulus_order: Ints
    trial_order: Ints
    clips: Ints
    """The number of each stimulus's clip, in ``stimulus_order``."""
    count_dtype: np.dtype[Any]
    """Holds the size of the largest population."""
    complain: Callable[[int, int, int], Exception] | None
    """Makes the error for a (batch, stimulus, neuron) with no trial. None drops the neuron."""
    min_reliability: float | None
    min_neurons: int
    n_draws: int
    seed: int


def masks(analysis: Analysis, block: Neurons) -> dict[str, Mask]:
    """Return each kind of mask, with neurons last. Neurons that are left out are in none."""
    values, numbers, _ = block
    responses, complete = _read(analysis, values, numbers)
    included = complete & _reliable(analysis, responses)
    noise = noise_subspaces(responses) & included[:, None, None]
    subspaces = (signal_subspaces(responses, analysis.clips) & included[:, None]).T
    variance, coding, exemplars = (subspaces[rows] for rows in subspace_rows(analysis.clips))
    stimuli, trials = np.argsort(analysis.stimulus_order), np.argsort(analysis.trial_order)
    return {
        "included": included,
        "noise_mask": np.moveaxis(_reordered(noise, stimuli, trials), 0, -1),
        "clip_variance_mask": variance,
        "clip_coding_mask": coding,
        "exemplar_coding_mask": exemplars[stimuli],
    }


def tally(analysis: Analysis, block: Neurons) -> dict[int, Tally]:
    """Return what a block adds to each of its populations."""
    values, numbers, populations = block
    responses, complete = _read(analysis, values, numbers)
    present = np.unique(populations[complete])
    return {
        int(population): _tally(analysis, responses[complete & (populations == population)])
        for population in steps(present, len(present))
    }


def conclude(
    analysis: Analysis, shapes: dict[str, tuple[int, ...]], tallies: dict[int, Tally]
) -> dict[str, Array]:
    """Return the results, whose ``shapes`` begin with the population."""
    results: dict[str, Array] = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    results["n_pairs"][...] = 0
    results["status"] = np.empty(shapes["status"], object)
    for population in range(len(results["status"])):
        sums = tallies.get(population, {})
        results["n_neurons"][population] = sums.get("n_neurons", 0)
        for kind, found in enumerate(_conclude(analysis, sums)):
            for name, value in found.items():
                results[name][population, kind] = value
    return results


def _read(analysis: Analysis, values: Floats, numbers: Ints) -> tuple[Responses, Mask]:
    """Return a block's responses, and which neurons have a trial of every stimulus."""
    stimuli, trials = analysis.stimulus_order, analysis.trial_order
    by_neuron = np.array(values.T, float, order="C").reshape(-1, len(stimuli), len(trials))
    responses = Responses.of(_reordered(by_neuron, stimuli, trials))
    recorded = responses.n_trials > 0
    gaps = np.argwhere(~recorded & recorded.any(axis=1, keepdims=True))
    if analysis.complain and len(gaps):
        neuron, stimulus = gaps[0]
        raise analysis.complain(0, stimuli[stimulus], numbers[neuron])
    return responses, np.asarray(recorded.all(axis=1))


def _reordered(array: Array, *orders: Ints) -> Array:
    for axis, order in enumerate(orders, start=1):
        if (np.diff(order) != 1).any():
            array = array.take(order, axis)
    return array


def _reliable(analysis: Analysis, responses: Responses) -> Mask:
    if analysis.min_reliability is None:
        return np.ones(len(responses.values), bool)
    return reliabilities(responses.values) >= analysis.min_reliability


def _tally(analysis: Analysis, responses: Responses) -> Tally:
    reliable, clips = _reliable(analysis, responses), analysis.clips
    included = responses[reliable]
    sums = _distances(analysis, included) if reliable.any() else {}
    if not analysis.n_draws:
        return sums

    kept, held = responses.hold_out()
    # Choosing neurons by all their trials would favour those whose two parts happen to agree.
    tested = _reliable(analysis, kept) & held.repeated
    split, draws = (kept[reliable], held[reliable]), (analysis.n_draws, analysis.seed)
    return sums | {
        "exchanges": exchanges(kept[tested], held[tested], clips),
        "n_tested": tested.sum(),
        **excesses(included, *split, clips, *draws),
        "n_values": included.n_trials.sum(),
    }


def _distances(analysis: Analysis, responses: Responses) -> Tally:
    noise, subspaces = noise_subspaces(responses), signal_subspaces(responses, analysis.clips)
    complete = (responses.n_trials == noise.shape[-1]).all()
    recorded = None if complete else ~np.isnan(responses.values)
    return {
        "overlaps": Overlaps.count(noise, subspaces, recorded, analysis.count_dtype),
        "n_neurons": len(noise),
        "n_noisy": np.count_nonzero(responses.noise_sd),
    }


def _conclude(analysis: Analysis, sums: Tally) -> Iterator[dict[str, Any]]:
    """Yield the results of one population for each kind of subspace."""
    if (n_neurons := sums.get("n_neurons", 0)) < analysis.min_neurons:
        status = f"{n_neurons} neurons, fewer than min_neurons" if n_neurons else "no neurons"
        yield from [{"status": status}] * len(SUBSPACES)
        return
    if not sums["n_noisy"]:
        yield from [{"status": "no neuron varies from trial to trial"}] * len(SUBSPACES)
        return
    hamming, projection = sums["overlaps"].hamming(), sums["overlaps"].projection()
    tests = _tests(analysis, sums) if analysis.n_draws else {}
    for kind, pairing in steps(enumerate(pairings(analysis.clips)), len(SUBSPACES)):
        if not pairing.stimuli.any():
            yield {"status": "fewer than two clips have several exemplars"}
            continue
        found = describe(hamming, projection, pairing)
        if tests:
            found |= {name: values[kind] for name, values in tests.items()}
            found["surrogate_effect"] = found["effect"] - found.pop("excess")
        reasons = (why for name, why in _UNDEFINED.items() if np.isnan(found.get(name, 0)).any())
        yield found | {"status": next(reasons, OK)}


def _tests(analysis: Analysis, sums: Tally) -> dict[str, Floats]:
    p_values = np.full(len(SUBSPACES), np.nan)
    if sums["n_tested"]:
        table = sums["exchanges"] / sums["n_tested"]
        gains = permuted_gains(table, analysis.clips, analysis.n_draws, analysis.seed)
        p_values = gain_p_values(gains)
    excess, surrogates = np.split(sums["excesses"] / sums["n_values"], [1], axis=-1)
    # Where the means account for a whole contrast, the surrogates can only repeat the data.
    varies = (np.abs(surrogates[0]) > _ROUNDING).any(axis=1)
    over_neurons = gain_p_values((surrogates - excess).T).max(axis=1)
    # Surrogates take neurons to be independent. Noise that they share shows between trials instead.
    passes = zip(sums["by_trial"], sums["in_trial"], strict=True)
    over_trials = np.max([_p_positive(parts[:, n > 0]) for parts, n in passes], axis=0)
    # Two trials lie equally far from their mean, so they cannot show how much trials differ.
    testable = varies & (np.count_nonzero(sums["in_trial"][0]) > 2)
    return {
        "p_value": p_values,
        "excess": np.where(varies, excess[0, :, 0], np.nan),
        "p_excess": np.where(testable, np.maximum(over_neurons, over_trials), np.nan),
    }


@np.errstate(invalid="ignore", divide="ignore")
def _p_positive(parts: Floats) -> Floats:
    """Return Student's one-sided p-value for a mean above zero along the last axis."""
    freedom = parts.shape[-1] - 1
    t = parts.mean(axis=-1) / parts.std(axis=-1) * np.sqrt(freedom)
    return np.asarray(stdtr(freedom, -np.nan_to_num(t)))
