"""The probabilistic CCA model, on which Giaffar et al. (2024) count shared dimensions."""

import dask.array as da
import numpy as np
import xarray as xr

from labeledsim.engine import CHUNK_BYTES
from labeledsim.model.options import whole_number
from labeledsim.model.roles import NEURON, STIMULUS


def pcca(
    n_stimuli: int,
    n_neurons: int = 31,
    *,
    n_shared: int = 5,
    n_private: tuple[int, int] = (10, 15),
    noise: float = 1.0,
    sparsity: float = 0.0,
    seed: int = 0,
) -> tuple[xr.DataArray, xr.DataArray, xr.Dataset]:
    """Return two populations that mix shared and private Gaussian latents, and ``n_shared``.

    Latents and mixing weights are standard normal. The default sizes are those of Giaffar et al.
    (2024).

    Parameters
    ----------
    n_private : (int, int)
        The number of latents that each population has to itself.
    noise : float
        The SD of independent Gaussian noise.
    sparsity : float
        The probability that a response is set to zero.

    Examples
    --------
    >>> x, y, truth = ls.datasets.pcca(5000)
    >>> x.sim.cca(y)["n_dims"].compute().item(), truth["n_shared"].item()
    (5.0, 5)
    """
    shape = whole_number("n_stimuli", n_stimuli, 1), whole_number("n_neurons", n_neurons, 1)
    if not 0 <= sparsity < 1 or noise < 0:
        raise ValueError(
            f"sparsity must be in [0, 1) and noise at least 0; got {sparsity}, {noise}."
        )
    rng, width = da.random.default_rng(seed), min(n_neurons, 1024)
    height = CHUNK_BYTES // (8 * width)
    shared = rng.standard_normal((n_stimuli, n_shared), chunks=(height, -1))

    def population(count: int) -> xr.DataArray:
        latents = da.hstack([shared, rng.standard_normal((n_stimuli, count), chunks=(height, -1))])
        values = latents @ rng.standard_normal((n_shared + count, n_neurons), chunks=(-1, width))
        values += noise * rng.standard_normal(shape, chunks=(height, width))
        values *= rng.random(shape, chunks=(height, width)) >= sparsity
        return xr.DataArray(
            values, {STIMULUS: np.arange(n_stimuli)}, (STIMULUS, NEURON), "response"
        )

    return population(n_private[0]), population(n_private[1]), xr.Dataset({"n_shared": n_shared})
