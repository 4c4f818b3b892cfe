"""How much of each neuron a model explains, and how sure the score of a population is.

A neuron's R² and its ceiling are what is left of its summed squares, as a share, once the squared
residuals or the noise are taken away. The score is the ratio of those remainders over all neurons.
Both add up over stimuli and over neurons, which gives the effect of each.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.crossvalidation import noise_in_means
from labeledsim.kernels.matrices import ridge
from labeledsim.kernels.matrices.folds import Dealer, Folds
from labeledsim.kernels.matrices.populations import Representation, UndefinedError
from labeledsim.kernels.measures.contrasts import Cells
from labeledsim.kernels.measures.errors.doubts import TOO_FEW_UNITS, too_few_units
from labeledsim.kernels.measures.errors.freedom import freedom_of, satterthwaite
from labeledsim.kernels.measures.errors.record import Spread
from labeledsim.kernels.measures.intervals import interval
from labeledsim.kernels.reasons import OK, UNRELIABLE, first_reason
from labeledsim.kernels.types import Array, Floats, Ints, Mask, SizedRecord, listed

_FEWEST_ERRORS = 4
"""The signal's variance must be this many standard errors above zero."""
_OUT_OF_REACH = 10
"""A penalty this many times beyond all eigenvalues fits as any that is farther out would."""
_SHARED_TRIALS = "shared noise would pass for signal: average other over trials that x lacks"
_OF_PAIRS = "r2", "correlation", "penalty", "at_edge"


class RidgeDesign(NamedTuple):
    """What does not depend on the responses."""

    dealer: Dealer
    penalties: Floats | None
    dtype: DTypeLike
    populations: Ints
    """Of each column of the recording."""
    n_populations: tuple[int, int]
    shared_trials: bool
    """Whether the model may be a recording of the same trials, which predicts noise too."""

    def in_bundle(self, weights: Floats) -> Any:
        """Return the sparse (row, bundle) matrix that sums weighted rows."""
        return sparse.csr_array((weights, (np.arange(len(weights)), self.dealer.bundles)))


@dataclass(frozen=True)
class Layer(SizedRecord):
    """One population of the model in one batch."""

    rows: Ints
    """The job's rows, in the order of the folds."""
    folds: Folds
    features: ridge.Features
    penalties: Floats

    def open_edges(self) -> Mask:
        """Say which penalties fit as an end of the grid does, beyond which fits still change."""
        penalties, values = self.penalties, self.features.eigenvalues
        values = values[values > 0]
        low = (penalties == penalties.min()) & (_OUT_OF_REACH * penalties > values[0])
        high = (penalties == penalties.max()) & (penalties < _OUT_OF_REACH * values[-1])
        all_too_strong = penalties.min() > _OUT_OF_REACH * values[-1]
        return np.asarray((low | high | all_too_strong) & (len(penalties) > 1))


def prepare(design: RidgeDesign, model: Representation) -> Layer | str:
    """Return a population that is ready to predict from, or the reason why it cannot be."""
    try:
        model.check("other")
        folds = Folds.of(design.dealer.deal(model.rows), design.dealer.bundles[model.rows])
    except UndefinedError as error:
        return str(error)
    features = ridge.ready(model, folds, design.dtype)
    if (penalties := design.penalties) is None:
        penalties = ridge.default_penalties(model.trace, features.eigenvalues)
    # A weaker penalty would fit no differently, but would be lost in rounding.
    penalties = penalties.clip(ridge.NULL / 100 * features.eigenvalues[-1])
    return Layer(model.rows[folds.order], folds, features, penalties)


def predict(
    design: RidgeDesign, block: Block, batch: int, layers: Sequence[Layer | str]
) -> dict[Any, Any]:
    """Return the values of a block's neurons, and what they add to their populations' sums."""
    values = block.values[0, batch]
    squares = np.einsum("pn,pn->n", values, values, dtype=np.float64)
    varies = squares > 0
    scale = np.divide(1, np.sqrt(squares), out=np.zeros_like(squares), where=varies)
    unit = values * scale.astype(values.dtype)
    y = unit.T.astype(design.dtype, order="C")
    noise = np.zeros_like(y)
    if block.trials is not None:
        noise[...] = noise_in_means(block.trials[:, batch], scale).T
    found = {name: np.full((len(layers), len(y)), np.nan) for name in _OF_PAIRS}
    found["ceiling"] = 1 - noise.sum(axis=1, dtype=np.float64)[None]
    of_bundles = design.in_bundle(np.ones(len(values), values.dtype)).T @ unit
    bundled_squares = np.einsum("bn,bn->n", of_bundles, of_bundles)
    weights = np.where(np.isnan(found["ceiling"][0]), 0, squares)

    def pooled(shares: Floats) -> Floats:
        """Sum (neuron, row) within each population, in the units of the responses."""
        parts = block.segments.values()
        return np.stack([np.einsum("n,np->p", weights[part], shares[part]) for part in parts])

    # Each layer's squared residuals, each one's echoes, the noise, and the squares themselves.
    of_rows = np.zeros((len(block.segments), 2 * len(layers) + 2, len(values)))
    of_rows[:, -2], of_rows[:, -1] = pooled(np.nan_to_num(noise)), pooled(y**2)
    for at, layer in enumerate(layers):
        if isinstance(layer, str):
            continue
        ordered = y.take(layer.rows, axis=1)
        residuals, chosen, gains = ridge.cross_validate(
            layer.features, layer.folds, layer.penalties, ordered
        )
        predicted = ordered - residuals
        predicted -= predicted.mean(axis=1, keepdims=True)
        found["correlation"][at] = _correlation(ordered, predicted)
        # Rows that are not independent pass on more of their noise.
        gain = gains.sum(axis=1) / len(layer.rows) * bundled_squares.clip(1)
        of_rows[:, len(layers) + at, layer.rows] = pooled(_echoes(residuals, predicted, gain))
        lost = np.square(residuals, out=residuals)
        found["r2"][at] = 1 - lost.sum(axis=1, dtype=np.float64)
        of_rows[:, at, layer.rows] = pooled(lost)
        found["penalty"][at] = np.exp(np.log(layer.penalties)[chosen].mean(axis=1))
        could_gain = found["r2"][at] < 1 - ridge.NEGLIGIBLE_R2
        found["at_edge"][at] = layer.open_edges()[chosen].mean(axis=1) * could_gain
    for each in found.values():
        each[:, ~varies] = np.nan
    found["weight"], found["bundled_squares"] = weights[None], bundled_squares[None]
    sums: dict[Any, Any] = {"rows": dict(zip(block.segments, of_rows, strict=True))}
    return sums | {"neurons": {block.place.span: (listed(block.place.columns), found)}}


@np.errstate(divide="ignore", invalid="ignore")
def _correlation(y: Floats, predicted: Floats) -> Floats:
    correlation: Floats = np.vecdot(y, predicted) / np.sqrt(np.vecdot(predicted, predicted))
    return correlation


@np.errstate(divide="ignore", invalid="ignore")
def _echoes(residuals: Floats, predicted: Floats, gain: Floats) -> Floats:
    """Return effects whose squares add up to the covariance between the errors of different folds.

    Part of a prediction is the noise of the training rows. Each row is also a training row of
    those, so the product of that part with the row's residual returns in their errors.
    """
    share = np.fmin(gain * np.vecdot(residuals, residuals) / np.vecdot(predicted, predicted), 1)
    echoes = residuals * predicted
    echoes -= echoes.mean(axis=1, keepdims=True)
    echoes *= 2 * np.sqrt(share)[:, None]
    return echoes


def by_neuron(sums: Mapping[str, Any]) -> dict[str, Floats]:
    """Join the blocks' values, as (layer, neuron)."""
    columns, parts = zip(*sums["neurons"].values(), strict=True)
    order = np.argsort(np.concatenate(columns))
    return {name: np.hstack([part[name] for part in parts])[:, order] for name in parts[0]}


@np.errstate(all="ignore")
def scores(
    design: RidgeDesign, sums: Mapping[str, Any], reasons: Sequence[str], keep: Mask
) -> Cells:
    """Return the cells (population, layer) of one batch, with a column for each of its neurons."""
    found, (n_ours, n_layers) = by_neuron(sums), design.n_populations
    (weight,), groups = found["weight"], design.populations
    counts = weight > 0
    ceiling, r2 = (np.where(counts, weight * found[name], 0) for name in ("ceiling", "r2"))
    member = sparse.csr_array((counts * 1.0, (groups, range(len(groups)))), (n_ours, len(groups)))

    def total(values: Floats) -> Floats:
        summed: Floats = member @ np.atleast_2d(values).T
        return summed

    n_neurons, signal = total(counts), total(ceiling)
    score = total(r2) / signal
    of_neurons = (r2 - score[groups].T * ceiling) / signal[groups, 0]
    of_neurons *= np.sqrt(n_neurons / (n_neurons - 1).clip(1))[groups, 0] * counts

    sizes = np.bincount(design.dealer.bundles, keep)
    n_units = sizes.sum() ** 2 / (sizes @ sizes)
    in_bundle = design.in_bundle(keep * 1.0)
    rows = np.concatenate([sums["rows"][at] for at in range(n_ours)])
    rows = (rows @ in_bundle).reshape(n_ours, 2 * n_layers + 2, -1) * np.sqrt(
        n_units / (n_units - 1)
    )
    lost, echoes, noise, squares = np.split(rows / signal[..., None], [n_layers, -2, -1], axis=1)
    of_stimuli = squares - lost - score[..., None] * (squares - noise)

    of_units = of_stimuli**2 + echoes**2
    variances = of_units.sum(axis=-1), total(of_neurons**2)
    fourth_powers = np.vecdot(of_units, of_units), total(of_neurons**4)
    freedoms = list(map(freedom_of, variances, fourth_powers, (n_units, n_neurons), strict=True))
    stderr, freedom = satterthwaite(variances, freedoms)
    # Squares about the sample's own mean lack that mean's error, which held-out residuals have.
    lacking = found["bundled_squares"] / sizes.sum() * n_units / (n_units - 1)
    bias = -total((weight - r2) * lacking / (1 + lacking)) / signal
    # An interval's centre allows for half of a bias, and its upper margin for the rest.
    stretch = 1 - np.where(stderr > 0, bias / (4 * stderr), 0)

    noise_share = 1 - signal / total(weight)
    signal_error = np.linalg.norm(noise - noise_share[..., None] * squares, axis=-1)
    n_varying = np.bincount(groups, np.isfinite(found["r2"]).any(axis=0), n_ours)[:, None]
    at_edge = total(ceiling.clip(0) * np.nan_to_num(found["at_edge"])) / total(ceiling.clip(0))
    undefined = {reason: np.equal(reasons, reason) for reason in reasons if reason != OK} | {
        "x has no neurons that vary": n_varying == 0,
        "x has no stimuli with two repeats": n_neurons == 0,
        _SHARED_TRIALS: np.array(design.shared_trials),
        "x has too little signal": ~((signal > 0) & (_FEWEST_ERRORS * signal_error < 1)),
    }
    value = np.where(first_reason(undefined) == OK, score, np.nan)
    doubts = {
        "most neurons with signal chose a penalty at an end of the grid": at_edge > 0.5,
        f"{UNRELIABLE}: {TOO_FEW_UNITS}": too_few_units(n_units),
        f"{UNRELIABLE}: x has only one neuron that varies": n_neurons == 1,
    }
    status, zeros = first_reason(undefined | doubts), np.zeros(value.size)
    cell = groups * n_layers + np.arange(n_layers)[:, None]
    entries = of_neurons.ravel(), (cell.ravel(), np.tile(np.arange(len(groups)), n_layers))
    return Cells(
        value.ravel(),
        score.ravel(),
        status.ravel(),
        zeros > 0,
        *Spread(stderr.ravel(), freedom.ravel(), bias.ravel(), stretch.ravel(), zeros),
        np.concatenate([of_stimuli, echoes], axis=-1).reshape(value.size, -1),
        sparse.csr_array(entries, (value.size, len(groups))),
    )


@np.errstate(all="ignore")
def results(
    design: RidgeDesign, sums: Mapping[str, Any], reasons: Sequence[str], keep: Mask
) -> dict[str, Array]:
    """Return the variables of one batch."""
    cells = scores(design, sums, reasons, keep)
    bounds, status = interval("predictivity", cells.value, cells.spread, cells.status)
    found = {name: each.T for name, each in by_neuron(sums).items()}
    return found | {"score": cells.value, "status": status} | bounds._asdict()


def cells(
    design: RidgeDesign,
    numbers: Ints,
    n_neurons: int,
    sums: Mapping[str, Any],
    reasons: Sequence[str],
    keep: Mask,
) -> dict[str, Array]:
    """Return a record for a contrast. ``numbers`` says which neuron each column is."""
    found = scores(design, sums, reasons, keep)
    columns = np.arange(len(numbers))
    which = sparse.csr_array((np.ones(len(numbers)), (columns, numbers)), (len(numbers), n_neurons))
    record = np.empty((), object)
    record[()] = replace(found, by_neuron=found.by_neuron @ which)
    return {"cells": record}
