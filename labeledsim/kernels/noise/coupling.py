"""Predict each neuron, on held-out trials, from clusters of the others."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.noise.clustering import cluster, cluster_sums, correlation_distances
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
        common = rows, training.ravel(), places, activity, n_clusters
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


def predict(peers: PeerActivity, neurons: range, *, ridge: bool) -> dict[str, Array]:
    """Return ``residual`` (row, neuron), which is NaN in training rows, ``r2`` and ``status``."""
    residual = np.full((len(peers.training), len(neurons)), np.nan)
    r2, status = np.full(len(neurons), np.nan), np.full(len(neurons), OK, object)
    for at, neuron in steps(enumerate(neurons), len(neurons)):
        y = peers.responses[neuron]
        train, test = (y == y) & peers.training, (y == y) & ~peers.training
        if min(train.sum(), test.sum()) < _FEWEST_ROWS:
            status[at] = "too few trials" if (y == y).any() else "no trials"
        elif np.ptp(y[train]) == 0 or np.ptp(y[test]) == 0:
            status[at] = "constant in training or test trials"
        elif not len(predictors := peers.predictors(neuron)):
            status[at] = "no other neuron varies"
        else:
            errors = y[test] - _regress(predictors[:, train], y[train], predictors[:, test], ridge)
            residual[test, at], r2[at] = errors, 1 - np.mean(errors**2) / y[test].var()
    return {"residual": residual, "r2": r2, "status": status}


def _filled(responses: Floats, training: Mask) -> Floats:
    """Fill each gap with the neuron's training mean for that stimulus, or else its overall mean."""
    if not (gaps := np.isnan(responses)).any():
        return responses
    local = trial_moments(np.where(training, responses, np.nan)).mean
    overall = trial_moments(responses.reshape(len(responses), 1, -1)).mean
    return np.where(gaps, np.where(np.isnan(local), overall, local)[..., None], responses)


def _regress(x: Floats, y: Floats, unseen: Floats, ridge: bool) -> Floats:
    """Fit y to x (predictor, row) with an intercept, and return the predictions for ``unseen``."""
    varies = np.ptp(x, axis=1) > 0
    if not varies.any():
        return np.full(unseen.shape[1], y.mean())
    mean = x[varies].mean(axis=1, keepdims=True)
    x, unseen, deviations = x[varies] - mean, unseen[varies] - mean, y - y.mean()
    # One scale for all makes ridge shrink small and quiet clusters most, which predicts better.
    scale = np.linalg.norm(x) / len(x) ** 0.5 if ridge else np.linalg.norm(x, axis=1, keepdims=True)
    x /= scale
    power, axes = np.linalg.eigh(product(x, x))
    resolved = power > np.finfo(float).eps * max(x.shape) * power.max()
    power, axes = power[resolved], axes[:, resolved]
    scores = axes.T @ x
    penalty = _best_penalty(scores, power, deviations) if ridge else 0.0
    weights = axes @ (scores @ deviations / (power + penalty))
    predictions: Floats = y.mean() + weights @ (unseen / scale)
    return predictions


def _best_penalty(scores: Floats, power: Floats, y: Floats) -> float:
    """Choose by leave-one-out error, which for ridge is each residual over 1 - its leverage."""
    gains = 1 / (power + _PENALTIES[:, None])
    errors = (y - (gains * (scores @ y)) @ scores) / (1 - 1 / len(y) - gains @ scores**2)
    return float(_PENALTIES[(errors**2).sum(axis=1).argmin()])
