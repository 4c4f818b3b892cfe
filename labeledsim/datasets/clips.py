"""Repeated responses to the exemplars of several clips, with noise of a known structure."""

from dataclasses import dataclass
from typing import Literal, get_args

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from labeledsim.engine import grow_chunk
from labeledsim.kernels.types import Array, Floats, Ints, Mask
from labeledsim.model.options import check_choice, whole_number
from labeledsim.model.roles import NEURON, STIMULUS, TRIAL

Family = Literal["gaussian", "exponential", "poisson"]


def aligned_noise(
    n_neurons: int = 936,
    n_clips: int = 11,
    n_exemplars: int = 10,
    n_trials: int = 98,
    *,
    alignment: float = 0.2,
    family: Family = "gaussian",
    mean: float = 3.0,
    tuning: float = 0.5,
    seed: int = 0,
) -> tuple[xr.DataArray, xr.Dataset]:
    """Return a recording whose noise is larger in each clip's variance subspace, and the truth.

    The default size is that of Hu et al. (2019). Noise is independent between neurons and trials.
    The truth has the noiseless ``signal`` and its ``clip_variance_mask``, for each stimulus's clip.

    Parameters
    ----------
    alignment : float
        The share by which a neuron's noise SD is raised in the clips whose subspace it is in.
    family : {"gaussian", "exponential", "poisson"}
        The first two add noise of SD 1, as float32. The last gives int32 counts, which are
        negative binomial where their SD is raised.
    mean : float
        The median of the signal, which is log-normal.
    tuning : float
        The SD of the signal's logarithm. A third of its variance lies between clips. With 0, all
        stimuli have the same signal, and the subspaces are empty.

    Examples
    --------
    >>> x, truth = ls.datasets.aligned_noise(100, alignment=0.5)
    >>> noise, raised = x - truth["signal"], truth["clip_variance_mask"]
    >>> [round(float(noise.where(part).std()), 1) for part in (raised, ~raised)]
    [1.5, 1.0]
    """
    check_choice("family", family, get_args(Family))
    sizes = {
        "n_neurons": n_neurons,
        "n_clips": n_clips,
        "n_exemplars": n_exemplars,
        "n_trials": n_trials,
    }
    if min(sizes.values()) <= 0 or not (mean > 0 and alignment >= 0 and tuning >= 0):
        raise ValueError(
            "The sizes and the mean must be positive, and alignment and tuning at least 0; got "
            f"{sizes}, {mean}, {alignment} and {tuning}."
        )
    for name, size in sizes.items():
        whole_number(name, size, 1)
    whole_number("seed", seed, 0)
    maker = _Maker(n_clips, n_exemplars, n_trials, alignment, family, mean, tuning, seed)
    shape = n_clips * n_exemplars, n_trials, n_neurons
    neurons = da.arange(n_neurons, chunks=grow_chunk((*shape[:2], 1), shape, [2], 4)[2])
    clips = np.arange(n_clips).repeat(n_exemplars)
    coords = {STIMULUS: np.arange(len(clips)), "clip": (STIMULUS, clips)}

    def lazily(name: str, dtype: type, *sizes: int) -> xr.DataArray:
        data = neurons.map_blocks(
            getattr(maker, name),
            chunks=(*((size,) for size in sizes), *neurons.chunks),
            new_axis=range(len(sizes)),
            meta=np.empty((0,) * (len(sizes) + 1), dtype),
            name=f"{name}-{tokenize(maker, n_neurons)}",
        )
        return xr.DataArray(data, coords, (*(STIMULUS, TRIAL)[: len(sizes)], NEURON), name)

    x = lazily("response", np.int32 if family == "poisson" else np.float32, *shape[:2])
    truth = lazily("signal", float, shape[0]), lazily("clip_variance_mask", bool, shape[0])
    return x, xr.Dataset({each.name: each for each in truth})


@dataclass(frozen=True)
class _Maker:
    """Makes each array for some consecutive neurons."""

    n_clips: int
    n_exemplars: int
    n_trials: int
    alignment: float
    family: Family
    mean: float
    tuning: float
    seed: int

    def signal(self, neurons: Ints) -> Floats:
        rng = np.random.default_rng([self.seed, 0, neurons[0]])
        between = rng.normal(size=(self.n_clips, 1, len(neurons)))
        within = rng.normal(size=(self.n_clips, self.n_exemplars, len(neurons)))
        drive = (between + 2**0.5 * within).reshape(-1, len(neurons)) / 3**0.5
        return np.asarray(self.mean * np.exp(self.tuning * drive))

    def clip_variance_mask(self, neurons: Ints) -> Mask:
        signal = self.signal(neurons) - self.mean
        within = signal.reshape(self.n_clips, self.n_exemplars, -1).std(axis=1)
        return np.asarray(within > signal.std(axis=0)).repeat(self.n_exemplars, axis=0)

    def response(self, neurons: Ints) -> Array:
        rng = np.random.default_rng([self.seed, 1, neurons[0]])
        signal = self.signal(neurons)[:, None]
        gain = 1 + self.alignment * self.clip_variance_mask(neurons)[:, None]
        shape = len(signal), self.n_trials, len(neurons)
        if self.family == "poisson":
            rates = np.broadcast_to(signal, shape).copy()
            # A gamma rate with this scale gives counts whose Fano factor is gain².
            scale = np.broadcast_to(gain**2 - 1, shape)
            raised = scale > 0
            rates[raised] = rng.gamma(rates[raised] / scale[raised], scale[raised])
            return rng.poisson(rates).astype(np.int32)
        noise = (
            rng.normal(size=shape) if self.family == "gaussian" else rng.exponential(size=shape) - 1
        )
        return np.asarray(signal + gain * noise, np.float32)
