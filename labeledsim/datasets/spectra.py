"""Seeded synthetic populations of any size, whose measures are known exactly.

Each population is U S Vᵀ, where U and V hold orthonormal cosines in a random order, so that any
chunk can be made on its own. Populations made together draw on the same U. All arrays are lazy,
and the true values, which come from S alone, are those of the responses without noise.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from numpy.typing import DTypeLike

from labeledsim.engine import grow_chunk
from labeledsim.kernels.types import Floats, Ints
from labeledsim.model.roles import COMPONENT, NEURON, STIMULUS, TRIAL

_MOST_DIMS = 1000


def power_law(
    n_stimuli: int,
    n_neurons: int,
    *,
    exponent: float = 1.0,
    n_dims: int | None = None,
    n_trials: int | None = None,
    noise: float = 0.0,
    dtype: DTypeLike = np.float32,
    seed: int = 0,
) -> tuple[xr.DataArray, xr.Dataset]:
    """Return a population whose k-th eigenvalue falls as k^-exponent, and its true ``pr``.

    Parameters
    ----------
    n_dims : int, optional
        The rank: by default as high as the shape allows, up to 1,000.
    n_trials : int, optional
        The length of a ``trial`` dim; by default there is none.
    noise : float
        The SD of independent Gaussian noise, where the signal's root mean square is 1.

    Examples
    --------
    >>> x, truth = ls.datasets.power_law(200, 5000)
    >>> [round(float(pr), 2) for pr in (x.sim.participation_ratio(), truth["pr"])]
    [21.03, 21.03]
    """
    n_dims = min(n_stimuli - 1, n_neurons, _MOST_DIMS) if n_dims is None else n_dims
    spectrum = xr.DataArray(_decay(n_dims, exponent), dims=COMPONENT)
    x = _Maker(n_stimuli, dtype, seed).population(0, n_neurons, spectrum.values, n_trials, noise)
    return x, _truth(spectrum, spectrum)[["pr"]].assign(eigenvalue=spectrum / spectrum.sum())


def shared_dimensions(
    n_stimuli: int,
    n_neurons: int,
    n_neurons_other: int | None = None,
    *,
    n_shared: int = 5,
    n_dims: int = 10,
    exponent: float = 0.0,
    n_trials: int | None = None,
    noise: float = 0.0,
    dtype: DTypeLike = np.float32,
    seed: int = 0,
) -> tuple[xr.DataArray, xr.DataArray, xr.Dataset]:
    """Return two populations that share their leading ``n_shared`` dimensions, and the truth.

    Each has ``n_dims`` dimensions. With the default flat spectrum, the ENSD is ``n_shared``. The
    other arguments are those of ``power_law``. The truth has ``ensd``, ``cka``, ``distance``,
    ``pr`` and ``pr_other``. It is that of all these stimuli and neurons, so draw a small share of
    both at random before you try corrections or intervals.

    Examples
    --------
    >>> x, y, truth = ls.datasets.shared_dimensions(100, 1_000_000, n_shared=4)
    >>> truth["ensd"].item()
    4.0
    """
    if not 0 <= n_shared <= n_dims:
        raise ValueError(f"n_shared must lie between 0 and n_dims={n_dims}; got {n_shared}.")
    decay, unused = _decay(n_dims, exponent), np.zeros(n_dims - n_shared)
    spectra = np.append(decay, unused), np.concatenate([decay[:n_shared], unused, decay[n_shared:]])
    maker = _Maker(n_stimuli, dtype, seed)
    widths = n_neurons, n_neurons if n_neurons_other is None else n_neurons_other
    x, y = (maker.population(at, widths[at], spectra[at], n_trials, noise) for at in range(2))
    return x, y, _truth(*(xr.DataArray(spectrum, dims=COMPONENT) for spectrum in spectra))


def areas_and_layers(
    n_stimuli: int = 500,
    areas: Mapping[str, int] | None = None,
    layers: Mapping[str, int] | None = None,
    *,
    n_trials: int | None = None,
    noise: float = 0.0,
    dtype: DTypeLike = np.float32,
    seed: int = 0,
) -> tuple[xr.DataArray, xr.DataArray, xr.Dataset]:
    """Return a recording of several areas, a model of several layers, and the area × layer truth.

    ``areas`` and ``layers`` map names to numbers of neurons, at least 24 each. Both are ordered
    from early to late, and the nearer their depths, the more of their 24 dimensions they share.
    Trials and noise belong to the recording alone. The truth is that of all these stimuli and
    neurons, so draw a small share of both at random before you try corrections or intervals.

    Examples
    --------
    >>> recording, model, truth = ls.datasets.areas_and_layers(100, {"V1": 50, "IT": 80})
    >>> found = recording.sim.ensd(model, by="area", by_other="layer")
    >>> bool(abs(found - truth["ensd"]).max() < 1e-4)
    True
    """
    maker = _Maker(n_stimuli, dtype, seed)
    areas = areas or {"V1": 400, "V2": 300, "V4": 200, "IT": 100}
    layers = layers or {"conv1": 2000, "conv2": 1500, "conv3": 1000, "fc": 500}
    recording, spectra = _hierarchy(maker, 0, "area", areas, n_trials, noise)
    model, other_spectra = _hierarchy(maker, len(areas), "layer", layers, None, 0.0)
    return recording, model, _truth(spectra, other_spectra)


def _hierarchy(
    maker: _Maker,
    first: int,
    by: str,
    sizes: Mapping[str, int],
    n_trials: int | None,
    noise: float,
) -> tuple[xr.DataArray, xr.DataArray]:
    """Give each group a bell of eigenvalues, centred further along the components with depth."""
    bell = np.exp(-(np.linspace(-2, 2, 24) ** 2))
    shifts = np.linspace(0, 18, len(sizes)).round().astype(int)
    spectra = np.array([np.pad(bell, (shift, 18 - shift)) for shift in shifts])
    groups = [
        maker.population(first + at, size, spectra[at], n_trials, noise)
        for at, size in enumerate(sizes.values())
    ]
    labels = np.repeat(list(sizes), list(sizes.values()))
    joined = xr.concat(groups, NEURON).assign_coords({by: (NEURON, labels)})
    return joined, xr.DataArray(spectra, {by: list(sizes)}, (by, COMPONENT))


def _decay(n_dims: int, exponent: float) -> Floats:
    if n_dims < 1:
        raise ValueError("A population needs at least 1 dimension, 1 neuron and 2 stimuli.")
    return np.arange(1.0, n_dims + 1) ** -exponent


def _truth(ours: xr.DataArray, theirs: xr.DataArray) -> xr.Dataset:
    """Apply equation 2 of Giaffar et al. (2024) to eigenvalues on common eigenvectors."""

    def total(values: xr.DataArray) -> xr.DataArray:
        return values.sum(COMPONENT)

    pr, pr_other = (total(each) ** 2 / total(each**2) for each in (ours, theirs))
    ensd = total(ours * theirs) * total(ours) * total(theirs) / total(ours**2) / total(theirs**2)
    cka = (ensd / (pr * pr_other) ** 0.5).clip(max=1)
    distance = 2 / np.pi * np.arccos(cka)
    return xr.Dataset(
        {"ensd": ensd, "cka": cka, "distance": distance, "pr": pr, "pr_other": pr_other}
    )


@dataclass(frozen=True)
class _Maker:
    n_stimuli: int
    dtype: DTypeLike
    seed: int

    def population(
        self, number: int, n_neurons: int, spectrum: Floats, n_trials: int | None, noise: float
    ) -> xr.DataArray:
        used = np.flatnonzero(spectrum)
        if len(spectrum) >= self.n_stimuli or len(used) > n_neurons:
            raise ValueError(
                f"This needs at least {len(spectrum) + 1} stimuli and {len(used)} neurons; "
                f"got {self.n_stimuli} and {n_neurons}."
            )
        if np.dtype(self.dtype).kind != "f" or (n_trials is not None and n_trials < 1):
            raise ValueError(
                f"dtype must be a float and n_trials positive; got {self.dtype}, {n_trials}."
            )
        common, own = (
            np.random.default_rng(self.seed),
            np.random.default_rng([self.seed, 1, number]),
        )
        stimulus_waves = 1 + common.choice(self.n_stimuli - 1, len(spectrum), replace=False)
        shape = (self.n_stimuli, n_trials or 1, n_neurons)
        factors = _Factors(
            shape,
            stimulus_waves[used],
            own.choice(n_neurons, len(used), replace=False) + 0.5,
            2 * np.sqrt(spectrum[used] / spectrum.sum()),
            noise,
            (self.seed, 2, number),
            np.dtype(self.dtype),
        )
        order = (1, 0, 2) if self.n_stimuli <= n_neurons else (1, 2, 0)
        chunk = grow_chunk(
            (min(self.n_stimuli, 256), 1, min(n_neurons, 256)), shape, order, factors.dtype.itemsize
        )
        data = da.map_blocks(
            factors.chunk,
            da.from_array(common.permutation(self.n_stimuli)[:, None, None], (chunk[0], 1, 1)),
            da.arange(n_neurons, chunks=chunk[2])[None, None],
            chunks=da.core.normalize_chunks((chunk[0], -1, chunk[2]), shape),
            meta=np.empty((0, 0, 0), self.dtype),
            name=f"population-{tokenize(factors)}",
        )
        x = xr.DataArray(data, {STIMULUS: np.arange(self.n_stimuli)}, (STIMULUS, TRIAL, NEURON))
        return (x if n_trials else x.squeeze(TRIAL)).rename("response")


@dataclass(frozen=True)
class _Factors:
    shape: tuple[int, int, int]
    stimulus_waves: Ints
    neuron_waves: Floats
    weights: Floats
    noise: float
    seed: tuple[int, ...]
    dtype: np.dtype[Any]

    def chunk(self, stimuli: Ints, neurons: Ints, block_id: tuple[int, ...]) -> Floats:
        n_stimuli, n_trials, n_neurons = self.shape
        u = np.cos(np.outer(stimuli + 0.5, self.stimulus_waves) * (np.pi / n_stimuli))
        v = np.cos(np.outer(neurons + 0.5, self.neuron_waves) * (np.pi / n_neurons))
        values = ((u * self.weights) @ v.T)[:, None].repeat(n_trials, axis=1)
        if self.noise:
            values += np.random.default_rng([*self.seed, *block_id]).normal(
                0, self.noise, values.shape
            )
        return values.astype(self.dtype, copy=False)
