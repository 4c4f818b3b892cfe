"""A measure with its errors from every source."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from labeledsim.kernels.measures.corrections import Corrections, Pairs, outer
from labeledsim.kernels.measures.errors import neurons
from labeledsim.kernels.measures.errors.doubts import doubts
from labeledsim.kernels.measures.errors.factors import MEASURES, Estimates
from labeledsim.kernels.measures.errors.freedom import freedom_of, satterthwaite
from labeledsim.kernels.measures.errors.neurons import NeuronError
from labeledsim.kernels.measures.errors.responses import counted_twice, noise_effects
from labeledsim.kernels.measures.errors.stimuli import Shares
from labeledsim.kernels.measures.formulas import of_pairs, pair_status
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array, Floats, Ints

_TRUSTED = 0.8
"""The share of what both jackknives count that is removed. Removing all covers too seldom."""
_STRETCH, _SLACK = 8, 3
"""The sizes of ``stretch`` and ``slack`` in a ``Spread``, chosen on simulations."""


class Spread(NamedTuple):
    """What an interval is made of."""

    stderr: Floats
    freedom: Floats
    bias: Floats
    stretch: Floats
    """Of the upper margin."""
    slack: Floats
    """Taken off the lower end."""


class Errors(NamedTuple):
    """The errors of one measure, for each (batch, x, y)."""

    by_stimulus: Floats
    """With a last axis of effects, whose squares add up to the variance."""
    stimulus_freedom: Floats
    by_neuron: dict[int, NeuronError]
    """For each sampled side. Those of side 1 have y before x."""
    overlap: Floats | float = 0.0
    """The variance that both the stimuli's effects and the neurons' have."""
    stretch: Floats | float = 1.0
    slack: Floats | float = 0.0

    def of_neurons(self, name: str) -> list[Floats]:
        found = {side: getattr(each, name) for side, each in self.by_neuron.items()}
        return [each.mT if side else each for side, each in found.items()]

    @property
    def variances(self) -> list[Floats]:
        return [
            np.vecdot(self.by_stimulus, self.by_stimulus) - self.overlap,
            *self.of_neurons("variance"),
        ]

    @property
    def spread(self) -> Spread:
        freedoms = [self.stimulus_freedom, *self.of_neurons("freedom")]
        stderr, freedom = satterthwaite(self.variances, freedoms)
        zeros = np.zeros(stderr.shape)
        bias = sum(self.of_neurons("bias"), zeros)
        return Spread(stderr, freedom, bias, zeros + self.stretch, zeros + self.slack)


@np.errstate(all="ignore")
def with_errors(
    names: Iterable[str], corrections: Corrections, terms: Terms, n_stimuli: Ints
) -> tuple[dict[str, Array], dict[str, Errors]]:
    """Return all measures, and the errors of those named."""
    assert terms.keep is not None
    pairs = measured = Pairs.of(terms, n_stimuli, corrections)
    n_units = n_stimuli.astype(float)
    if corrections.stimuli:
        shares = Shares.of(pairs, terms, n_stimuli)
        without_stimuli, n_units = shares.leave_one_out(), shares.n_units
        if shares.sizes.shape != terms.keep.shape:
            measured = shares.between_bundles(pairs)
    found = of_pairs(measured, corrections, terms, n_stimuli)
    # A faint tr K² passes the threshold mostly when chance has raised it, which lowers a measure.
    # So the upper margin is stretched.
    ours, theirs = (1 + _STRETCH * found[name] ** 4 for name in ("nearness", "nearness_other"))
    sampled = {0: pairs, 1: pairs.swapped()}
    sampled = {side: each for side, each in sampled.items() if each.x.size is not None}
    without = {side: neurons.leave_one_out(each) for side, each in sampled.items()}

    rows = pairs.x.breakdown.cross_rows
    errors, cross_rows = {}, (rows, rows.swapaxes(1, 2) if rows.size else rows)
    for name in names:
        measure = MEASURES[name]
        if corrections.stimuli:
            effects = shares.effects(without_stimuli, measure)
        else:
            effects = noise_effects(pairs, measure, terms.keep)
        effects[measure.is_fixed(pairs)] = 0
        # Neurons that both sides have are counted on the first side that matters.
        seen_from = measure, measure.swapped()
        by_neuron = {
            side: neurons.neuron_error(
                each, without[side], seen_from[side], shared=not (side and measure.depends_on_x)
            )
            for side, each in sampled.items()
            if seen_from[side].depends_on_x
        }
        squares = effects**2
        freedom = freedom_of(squares.sum(-1), np.vecdot(squares, squares), n_units[:, None, None])
        stretch = outer(ours**measure.power, theirs ** measure.swapped().power)
        errors[name] = Errors(effects, freedom, by_neuron, stretch=stretch)
        if terms.bundles is None or terms.bundles[-1] + 1 == len(terms.bundles):
            twice = [
                counted_twice(sampled[at], seen_from[at], cross_rows[at], n_stimuli)
                for at in by_neuron
            ]
            errors[name] = _counted_once(errors[name], twice, corrections)
        if not measure.cka:
            # A few stimuli that missed the strongest give a PR that is both too high and too sure.
            value = measure.of(Estimates(*measured.estimates()))
            errors[name] = errors[name]._replace(slack=_SLACK * errors[name].variances[0] / value)

    doubted = pair_status(doubts(pairs.x, "x", n_units), doubts(pairs.y, "other", n_units))
    status = np.where(found["status"] == OK, doubted, found["status"])
    status[(n_units == 1) & (n_stimuli > 1)] = "only one block of stimuli is left"
    return found | {"status": status, "alike": pairs.alike()}, errors


def _counted_once(errors: Errors, twice: Sequence[Floats], corrections: Corrections) -> Errors:
    of_stimuli, *of_neurons = errors.variances
    shared = np.zeros_like(of_stimuli)
    for side, variance, limit in zip(errors.by_neuron, twice, of_neurons, strict=True):
        shared += np.minimum(variance.mT if side else variance, limit)
    shared *= _TRUSTED if corrections.stimuli else 1
    return errors._replace(overlap=np.nan_to_num(np.minimum(shared, of_stimuli)))
