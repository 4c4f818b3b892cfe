"""Responses in units of their noise."""

from collections.abc import Callable, Hashable
from functools import partial
from math import prod
from typing import Any, Literal, Unpack, get_args

import numpy as np
import xarray as xr

from labeledsim.engine import Mixing, Neurons, map_neurons, mix_neurons
from labeledsim.kernels.noise.whitening import blocks
from labeledsim.kernels.noise.whitening.folds import FoldDesign, check_freedom
from labeledsim.kernels.types import Array
from labeledsim.model.options import check_choice, documents
from labeledsim.model.repeats import Repeats
from labeledsim.model.results import Field
from labeledsim.model.roles import TRIAL
from labeledsim.model.whitened import marked
from labeledsim.noise.recording import (
    NoiseOptions,
    describe,
    label_order,
    like,
    per_neuron,
    refuse_residuals,
)

Method = Literal["shrinkage", "diagonal"]
_NAME = "whitened"
_SQUARE_COPIES = 5
"""A Gram matrix, its eigenvectors, and LAPACK's copy and workspace."""
_BYTES_FOR_OWN_GAPS = 48
"""For each value, the masks and the equations of a neuron that has gaps of its own."""


@documents(NoiseOptions)
def whiten(
    x: xr.DataArray,
    method: Method = "shrinkage",
    by: Hashable | None = None,
    *,
    held_out: bool = True,
    **options: Unpack[NoiseOptions],
) -> xr.DataArray:
    """Return the responses, whitened by the covariance of their noise.

    ``x.noise.whiten().sim.rdm(metric="crossvalidated")`` is the crossnobis distance. The noise is
    what is left without each stimulus's mean and each trial's baseline. Each half of the trials is
    whitened by the noise of the other half, so it needs four. The result is labelled as ``x`` is.

    Lazy if ``x`` is. It takes one pass, or two for a population that is too large for one block.
    A missing response stays NaN. A constant neuron becomes 0, and one that varies but has no noise
    becomes NaN.

    "shrinkage" mixes the neurons of a population, so they must have the same gaps. ``.sim`` then
    refuses to divide that population into groups, or to correct it for neurons or noise.

    Parameters
    ----------
    method : {"shrinkage", "diagonal"}
        "diagonal" divides each neuron by the SD of its noise. "shrinkage" then also removes the
        noise correlations, which it shrinks towards zero as far as they are uncertain.
    by : name, optional
        A coordinate on the neurons, or a dim, whose groups are whitened apart. The entries of any
        further dim, such as time, always are.
    held_out : bool, default True
        False whitens all trials by the noise of all, as is usual elsewhere. Noise then passes for
        signal, and crossvalidated distances are too high. Use it only to reproduce such results.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> noise = rng.normal(size=(50, 8, 3)) * [1, 10, 100]
    >>> x = xr.DataArray(noise, dims=("stimulus", "trial", "neuron"))
    >>> x.noise.whiten().std(["stimulus", "trial"]).values.round(1)
    array([1., 1., 1.])
    """
    check_choice("method", method, get_args(Method))
    if not isinstance(held_out, bool | np.bool_):
        raise TypeError(f"held_out must be True or False; got {held_out!r}.")
    if method == "diagonal" and by is not None:
        raise ValueError("method='diagonal' takes each neuron alone. Leave by out.")
    repeats = describe(x, options, related=method == "shrinkage", by=by)
    refuse_residuals(x, "so their trials are not independent. Whiten the responses first.")
    n_stimuli, n_trials = prod(repeats.stimuli.sizes.values()), x.sizes[TRIAL]
    check_freedom((n_stimuli - 1) * (n_trials // (1 + held_out) - 1), held_out=held_out)

    design = FoldDesign(label_order(x[TRIAL].to_numpy()), bool(held_out))
    run = _scaling(repeats, design) if method == "diagonal" else _mixing(repeats, design)
    field = Field(repeats.stimuli + repeats.trials, repeats.job.sources[0].exact_dtype)
    result = per_neuron(repeats, run, {_NAME: field}, {})[_NAME]
    whitened = like(x, result)
    whitened.attrs = marked(x, method, repeats.roles, held_out=held_out)
    return whitened


def _scaling(repeats: Repeats, design: FoldDesign) -> Callable[..., dict[str, Any]]:
    needs = repeats.needing(per_sample=_BYTES_FOR_OWN_GAPS * len(design.trial_order))
    return partial(map_neurons, needs, partial(_scale, design))


def _mixing(repeats: Repeats, design: FoldDesign) -> Callable[..., dict[str, Any]]:
    job = repeats.job
    # The residuals of each fold times themselves, its responses and the means.
    products = job.n_rows * (job.n_rows + 1) * (2 - design.held_out)
    needs = repeats.needing(
        summed=8 * job.n_populations[0] * products,
        remedy="use fewer stimuli or trials, smaller populations, or method='diagonal'",
    )
    mixing = Mixing(
        partial(_whole, design),
        partial(_gather, design),
        blocks.solve,
        partial(_part, design),
        _SQUARE_COPIES,
    )
    return partial(mix_neurons, needs, mixing)


def _scale(design: FoldDesign, block: Neurons) -> dict[str, Array]:
    return {_NAME: blocks.scale(design, block.values)}


def _whole(design: FoldDesign, block: Neurons) -> dict[str, Array]:
    return {_NAME: blocks.whiten_whole(design, block.values, block.populations)}


def _gather(design: FoldDesign, block: Neurons) -> dict[int, blocks.FoldProducts]:
    return blocks.gather(design, block.values, block.populations)


def _part(design: FoldDesign, block: Neurons, solved: Any) -> dict[str, Array]:
    return {_NAME: blocks.whiten_part(design, block.values, block.populations, solved)}
