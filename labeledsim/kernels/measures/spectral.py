"""A population's spectrum and overlaps, inferred from the eigenvectors of a sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls

from labeledsim.kernels.measures.corrections import Corrections, Sample
from labeledsim.kernels.measures.formulas import dimensionality
from labeledsim.kernels.measures.intervals import clipped, denoised
from labeledsim.kernels.measures.power_law import exponent_of, shares
from labeledsim.kernels.measures.random_matrix import Bins, NotConvergedError, overlaps
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.record import PLAIN, Terms
from labeledsim.kernels.types import Array, Floats, Ints

_BINS, _WEIGHT_BINS, _HATS, _GRID, _REFINEMENTS = 50, 30, 22, 120, 10
_FLOOR = 1e-7
"""The share of the largest eigenvalue below which float32 leaves only rounding error."""
_LEADING = 10
_NOT_CONVERGED = "the spectral solver did not converge"


@dataclass(frozen=True)
class SpectrumFit:
    """A population's eigenvalues, which sum to 1, and the overlaps Q of a sample with them."""

    exponent: float
    spectrum: Bins
    q: Floats
    observed: Floats
    """The sample's eigenvalues, one for each row of Q but the last."""

    @classmethod
    def of(cls, sample: Sample, batch: int, population: int, n_dims: int, singles: int = 0) -> Self:
        """Start from the power law with the corrected participation ratio, then follow the data.

        The first ``singles`` directions are kept apart. Their overlaps hang on the gaps between
        eigenvalues, so the fit then stops as soon as it is within sampling error of the data.
        If trials are split, the exponent is the signal's, and all else is for the trial means.
        """
        breakdown = sample.breakdown
        ab, aa, bb, _ = breakdown.norms[:, batch, breakdown.populations()[batch] == population]
        signal, total = sample.own.trace[:, batch, population]
        norms = (aa + bb + 2 * ab) / 4
        norms = np.sort(norms[norms > 0])[::-1]
        weights = Bins.of(norms / norms.mean(), _WEIGHT_BINS)
        observed = breakdown.eigenvalues[batch, population, : min(len(norms), n_dims)] / total
        lowest = max(observed[-1], _FLOOR * observed[0])
        grid = np.geomspace(4 * observed[0], lowest / 2, _GRID + 4 * singles)

        s1, _, s3, _ = sample.sums.total[:, batch, population]
        same = sample.sums.same[0, batch, population]
        exponent = exponent_of((s1 - same) / (s3 - same), n_dims)
        # Noise that neurons do not share raises all eigenvalues alike.
        mu = (signal * shares(exponent, n_dims) + max(0, total - signal) / n_dims) / total
        for _ in range(_REFINEMENTS + 1):
            spectrum = Bins.of(mu, _BINS, singles)
            q, expected = overlaps(spectrum, weights, grid)
            misfit = np.mean(np.log(expected[:_LEADING] / observed[:_LEADING].clip(lowest)) ** 2)
            if singles and misfit < 2 * norms @ norms / norms.sum() ** 2:
                break
            mu = np.sort(np.repeat(observed @ q[:-1] / spectrum.sizes, spectrum.sizes))[::-1]
            mu = np.maximum(mu / mu.sum(), 1e-12 / n_dims)
        return cls(exponent, spectrum, q, observed)

    def denoise(self, projections: Floats, trace: float) -> Floats:
        """Return uᵀLu for each population eigenvector, from those of the sample's and tr L."""
        sizes, rank = self.spectrum.sizes, len(self.observed)
        n_dims, seen = int(sizes.sum()), projections[: len(self.observed)]
        ranks = np.log(np.arange(1, n_dims + 1))
        knots = np.log(np.unique(np.geomspace(1, n_dims, _HATS).round()))
        hats = np.column_stack([np.interp(ranks, knots, peak) for peak in np.eye(len(knots))])
        pooled = np.add.reduceat(hats, np.cumsum(sizes) - sizes) / sizes[:, None]
        null = self.spectrum.means[-1] / (n_dims - rank) if n_dims > rank else 0
        weights = np.sqrt(np.append(self.observed, null))
        target = np.append(seen, trace - seen.sum())
        try:
            heights, _ = nnls(weights[:, None] * (self.q @ pooled), weights * target, maxiter=1000)
        except RuntimeError as error:
            raise NotConvergedError from error
        denoised: Floats = hats @ heights
        return denoised


def spectral(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return the variables of ``denoised``, with the spectral estimate in place of its own."""
    found = denoised(corrections, terms, n_stimuli)
    sample = Sample.of(terms, n_stimuli, corrections)
    other, status, length = terms.sides[1], found["status"], sample.breakdown.diagonal.shape[-1] - 1
    cka, exponent = np.full(status.shape, np.nan), np.full(status.shape[:2], np.nan)
    eigenvalue, overlap = (np.full((*each.shape, length), np.nan) for each in (exponent, cka))
    has_value = np.isfinite(found["cka"])
    defined = np.argwhere(has_value.any(axis=-1)).tolist()
    for batch, population in steps(defined, len(defined)):
        at, n_dims = (batch, population), int(terms.freedom(n_stimuli)[batch])
        try:
            fit = SpectrumFit.of(sample, batch, population, n_dims)
            mu = np.repeat(*fit.spectrum)
            exponent[at], eigenvalue[at][:n_dims] = fit.exponent, mu
            for layer in np.flatnonzero(has_value[at]):
                scale = np.sqrt(other.squares[PLAIN, batch, layer])
                seen = sample.breakdown.projections[at][layer] / scale
                overlap[at][layer, :n_dims] = fit.denoise(
                    seen, other.trace[PLAIN, batch, layer] / scale
                )
                cka[at][layer] = overlap[at][layer, :n_dims] @ mu / np.linalg.norm(mu)
        except NotConvergedError:
            status[at][np.isnan(cka[at]) & has_value[at]] = _NOT_CONVERGED

    # The theory is for an infinite population, and 1/CKA² is linear in the recorded fraction.
    fraction = sample.sums.fraction[:, :, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        blended = ((1 - fraction) / cka**2 + fraction / found["naive"] ** 2) ** -0.5
    cka = np.where(
        cka * found["naive"] == 0, fraction * found["naive"] + (1 - fraction) * cka, blended
    )
    found |= clipped(cka, found["stderr"], found["low"], found["high"]) | {"unclipped": cka}
    return found | {"exponent": exponent, "eigenvalue": eigenvalue, "overlap": overlap}


def resolvable(
    corrections: Corrections, threshold: float, length: int, terms: Terms, n_stimuli: Ints
) -> dict[str, Array]:
    """Return how much each of the leading eigenvectors overlaps with the population's own."""
    status = dimensionality(corrections, terms, n_stimuli)["status"]
    sample = Sample.of(terms, n_stimuli, corrections)
    exponent, self_overlap = np.full(status.shape, np.nan), np.full((*status.shape, length), np.nan)
    defined, n_dims = np.argwhere(status == OK).tolist(), terms.freedom(n_stimuli).tolist()
    for batch, population in steps(defined, len(defined)):
        try:
            fit = SpectrumFit.of(sample, batch, population, n_dims[batch], singles=length)
        except NotConvergedError:
            status[batch, population] = _NOT_CONVERGED
            continue
        at, largest = (batch, population), fit.observed[0]
        seen = np.count_nonzero(fit.observed[:length] > 100 * _FLOOR * largest)
        q = fit.q[:seen, :seen]
        if (signal := sample.breakdown.signal).size:
            eigenvalues = sample.breakdown.eigenvalues[at][:seen]
            q = q @ _despite_shared_noise(eigenvalues, signal[at][:seen, :seen])
        exponent[at], self_overlap[at][:seen] = fit.exponent, np.diagonal(q)
    leading = np.cumprod(self_overlap >= threshold, axis=-1).sum(axis=-1)
    count = np.where(status == OK, leading, np.nan)
    return {
        "self_overlap": self_overlap,
        "n_resolvable": count,
        "exponent": exponent,
        "status": status,
    }


def _despite_shared_noise(eigenvalues: Floats, signal: Floats) -> Floats:
    """Return how much each component of the trial means (row) overlaps with each of the signal.

    Noise that neurons share does not average out over neurons. It adds components of its own, and
    dilutes those that it lies along. ``signal`` is AᵀB between the components' axes over neurons.
    """
    # The noise that lies along every axis is not shared, and Q has allowed for it.
    private = np.min(eigenvalues - np.diagonal(signal)).clip(0)
    variances, axes = np.linalg.eigh((signal + signal.T) / 2)
    overlap = axes[:, ::-1] ** 2 * (variances[::-1] + private).clip(0) / eigenvalues[:, None]
    scaled: Floats = overlap / overlap.sum(axis=1, keepdims=True).clip(1)
    return scaled
