"""Predict each neuron, on held-out trials, from clusters of the others."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.noise.clustering import cluster, cluster_sums, correlation_distances
from labeledsim.kernels.noise.distributions.transforms import find_counts
from labeledsim.kernels.noise.quantile_residuals import quantile_residuals
from labeledsim.kernels.noise.variability import trial_moments
from labeledsim.kernels.products.product import product
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Floats, Ints, Mask, SizedRecord

_PENALTIES = np.logspace(-6, 4, 31)
"""Ridge strengths, for predictors whose squares sum to 1 on average."""
_FEWEST_ROWS = 3


@dataclass(frozen=True)
class PeerActivity(SizedRecord):
    """What the models of all neurons share. A *row* is one trial of one stimulus."""

    responses: Floats
    """(neuron, row), with NaN."""
    training: Mask
    """(stimulus, trial)"""
    places: Ints
    """Each neuron's number among those that vary, or -1. Only those predict others."""
    activity: Floats
    """Their responses, with the gaps filled."""
    n_clusters: int
    distances: Floats | None
    shared: tuple[Ints, Floats] | None
    """The labels and sums of a single clustering, in place of the distances."""

    @classmethod
    def of(cls, responses: Floats, training: Mask, n_clusters: int, *, shared: bool) -> Self:
        """Take (neuron, stimulus, trial), and which (stimulus, trial) are for training."""
        rows = responses.reshape(len(responses), -1)
        # A neuron helps to shape a shared clustering, so that must not see the test rows.
        seen = rows[:, training.ravel() if shared else ~np.isnan(rows).all(axis=0)]
        varies = trial_moments(seen).squares > 0 if seen.size else np.zeros(len(rows), bool)
        activity = _filled(responses[varies], training).reshape(-1, rows.shape[1])
        places = np.where(varies, np.cumsum(varies) - 1, -1)
        common = rows, training, places, activity, n_clusters
        if len(activity) < 2:
            return cls(*common, None, None)
        distances = correlation_distances(seen[varies])
        if not shared:
            return cls(*common, distances, None)
        labels = cluster(distances, n_clusters)
        return cls(*common, None, (labels, cluster_sums(activity, labels, labels.max() + 1)))

    def predictors(self, neuron: int) -> Floats:
        """Return the sums (cluster, row) of the other neurons, which span what the means do."""
        place = self.places[neuron]
        if self.distances is not None:
            labels = cluster(self.distances.copy(), self.n_clusters, place)
            return cluster_sums(self.activity, labels, labels.max() + 1)
        if self.shared is None:
            return self.activity[:0]
        labels, sums = self.shared[0], self.shared[1].copy()
        sums[labels[place]] -= self.activity[place]
        return sums


def training_rows(responses: Floats, order: Ints, *, interleaved: bool) -> Mask:
    """Choose every other trial of each stimulus, or its first half, counting in ``order``."""
    shown = np.any(~np.isnan(responses[..., order]), axis=0)
    number = np.cumsum(shown, axis=1) - 1
    chosen = number % 2 == 0 if interleaved else number < shown.sum(axis=1, keepdims=True) // 2
    training: Mask = (shown & chosen)[:, np.argsort(order)]
    return training


def predict(
    peers: PeerActivity, neurons: range, ranks: Ints, *, ridge: bool, seed: int
) -> dict[str, Array]:
    """Return both residuals (row, neuron), which are NaN in training rows, both R² and ``status``.

    ``ranks`` orders the rows by label, so that no random draw depends on how they are stored.
    """
    residual, raw = np.full((2, peers.training.size, len(neurons)), np.nan)
    r2, r2_total = np.full((2, len(neurons)), np.nan)
    status, training = np.full(len(neurons), OK, object), peers.training.ravel()
    for at, neuron in steps(enumerate(neurons), len(neurons)):
        y = peers.responses[neuron]
        train, test = np.flatnonzero((y == y) & training), np.flatnonzero((y == y) & ~training)
        if min(len(train), len(test)) < _FEWEST_ROWS:
            status[at] = "too few trials" if (y == y).any() else "no trials"
        elif np.ptp(y[train]) == 0 or np.ptp(y[test]) == 0:
            status[at] = "constant in training or test trials"
        elif not len(x := peers.predictors(neuron)):
            status[at] = "no other neuron varies"
        else:
            seen = x.take(train, axis=1), y[train]
            errors = y[test] - _predict_responses(*seen, x, ridge)[test]
            raw[test, at], r2_total[at] = errors, 1 - np.mean(errors**2) / y[test].var()

            trained, tested = (_Runs(rows // peers.training.shape[1]) for rows in (train, test))
            counts, noise = find_counts(y), tested.centred(y[test])
            if counts is None:
                residual[test, at] = errors
            if min(trained.freedom, tested.freedom) < _FEWEST_ROWS - 1 or not noise.any():
                status[at] = "r2: too few repeats that differ"
                continue
            shared = tested.centred((_weights(*seen, trained, ridge) @ x)[test])
            r2[at] = 1 - np.sum((noise - shared) ** 2) / (noise @ noise)
            if counts is not None:
                # In counts, whatever unit or transform the responses have.
                counts, order = counts[test], np.argsort(ranks[test])
                shared *= (tested.centred(counts) @ noise) / (noise @ noise)
                model = counts[order], tested.means(counts)[order], shared[order]
                residual[test[order], at] = quantile_residuals(*model, seed)
    return {
        "residual": residual,
        "raw_residual": raw,
        "r2": r2,
        "r2_total": r2_total,
        "status": status,
    }


class _Runs:
    """Runs of rows with the same label, each of which has its own mean."""

    def __init__(self, labels: Ints) -> None:
        ends = np.flatnonzero(np.append(labels[1:] != labels[:-1], True)) + 1
        self.starts = np.append(0, ends[:-1])
        self.sizes, self.freedom = ends - self.starts, len(labels) - len(ends)

    def means(self, values: Floats) -> Floats:
        means = np.add.reduceat(values, self.starts, axis=-1) / self.sizes
        return np.asarray(means.repeat(self.sizes, axis=-1))

    def centred(self, values: Floats) -> Floats:
        # About one of its values, a run that is constant becomes exactly zero.
        own = values[..., self.starts].repeat(self.sizes, axis=-1)
        np.subtract(values, own, out=own)
        return np.subtract(own, self.means(own), out=own)


def _filled(responses: Floats, training: Mask) -> Floats:
    """Fill each gap with the neuron's training mean for that stimulus, or else its overall mean."""
    if not (gaps := np.isnan(responses)).any():
        return responses
    local = trial_moments(np.where(training, responses, np.nan)).mean
    overall = trial_moments(responses.reshape(len(responses), 1, -1)).mean
    return np.where(gaps, np.where(np.isnan(local), overall, local)[..., None], responses)


def _predict_responses(x: Floats, y: Floats, everywhere: Floats, ridge: bool) -> Floats:
    """Fit y, tuning and all, to x (predictor, row) and one intercept. Predict ``everywhere``."""
    weights = _weights(x, y, _Runs(np.zeros(len(y), int)), ridge)
    return np.asarray(y.mean() + weights @ everywhere - weights @ x.mean(axis=1))


def _weights(x: Floats, y: Floats, runs: _Runs, ridge: bool) -> Floats:
    """Fit y to x (predictor, row), with an intercept for each run of the rows."""
    x, y, weights = runs.centred(x), runs.centred(y), np.zeros(len(x))
    if not (varies := x.any(axis=1)).any():
        return weights
    x = x if varies.all() else x[varies]
    # One scale for all makes ridge shrink small and quiet clusters most, which predicts better.
    scale = np.linalg.norm(x) / len(x) ** 0.5 if ridge else np.linalg.norm(x, axis=1, keepdims=True)
    x /= scale
    power, axes = np.linalg.eigh(product(x, x))
    resolved = power > np.finfo(float).eps * max(x.shape) * power.max()
    power, axes = power[resolved], axes[:, resolved]
    penalty = _best_penalty(axes.T @ x, power, y, runs.sizes) if ridge else 0.0
    weights[varies] = axes @ (axes.T @ (x @ y) / (power + penalty)) / np.ravel(scale)
    return weights


def _best_penalty(scores: Floats, power: Floats, y: Floats, sizes: Ints) -> float:
    """Choose by leave-one-out error, which for ridge is each residual over 1 - its leverage."""
    gains = 1 / (power + _PENALTIES[:, None])
    leverage, errors = gains @ scores**2, (gains * (scores @ y)) @ scores
    # A run of one row is all zeros, and has no error whatever its leverage is taken to be.
    leverage += np.repeat(1 / np.maximum(sizes, 2), sizes)
    errors -= y
    errors /= np.subtract(1, leverage, out=leverage)
    return float(_PENALTIES[np.vecdot(errors, errors).argmin()])
