"""Stream the activations of a PyTorch model to a store."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from operator import length_hint
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from labeledsim.io import stores
from labeledsim.io.capture.batches import Batch, Labels, pytorch
from labeledsim.io.capture.layers import Recorder, choose_layers
from labeledsim.io.capture.order import in_known_order
from labeledsim.io.capture.pooling import Pool
from labeledsim.io.capture.state import device_of, modes, seeded, uncompiled
from labeledsim.io.places import PathLike
from labeledsim.kernels.steps import steps
from labeledsim.model.options import whole_number
from labeledsim.model.roles import NEURON, POSITION, SEQUENCE, STIMULUS, TRIAL
from labeledsim.model.sampling import CAPTURED
from labeledsim.progress import Work


def capture(
    model: Any,
    batches: Iterable[Any],
    path: PathLike,
    layers: Any,
    *,
    pool: Pool | Mapping[str, Pool] = None,
    stimulus: Any = None,
    trials: int | None = None,
    seed: int = 0,
    forward: Callable[[Any, Any], Any] | None = None,
    channel_axis: int | None = None,
    coords: Mapping[str, str | float] | None = None,
    overwrite: bool = False,
) -> xr.DataArray:
    """Run a PyTorch model over batches, and write the outputs of some layers to a Zarr store.

    Returns the store, opened: stimulus × neuron with a ``layer`` coordinate. It appears at ``path``
    only when complete. Holds 128 MiB and a few copies of one batch's activations, however many
    batches there are. The model runs in evaluation mode on its own device, and is left as it was.
    The attribute ``made_by`` tells the corrections that these units are not a sample of neurons.

    Parameters
    ----------
    batches : iterable
        Of tensors, arrays, ``(input, target)`` tuples, or mappings of keyword arguments.
    layers : names, modules or classes of modules, or a mapping from labels to them
        Names are those of ``model.named_modules()``, where ``*`` stands for any text without a dot.
        A module that runs twice in a pass gives two layers, ``"relu:1"`` and ``"relu:2"``.
    pool : {None, "mean", "max", "first", "last", "tokens"}, function, or a mapping of them by layer
        How to reduce each channel over positions or tokens, padding aside. None flattens. A
        function gets the module's output as it is, and returns a tensor with the stimuli first.
        ``"tokens"`` makes a row of each token, labelled by ``sequence`` and ``position``.
    stimulus : array, int or str, optional
        The labels in order, or the index or key at which each batch holds its own.
    trials : int, optional
        Pass each batch this many times with dropout on, along a dim ``trial``.
    seed : int
        For whatever PyTorch draws. Your own random state is untouched.
    forward : function, optional
        Called as ``forward(model, batch)``, for a model that takes its batches another way.
    channel_axis : int, optional
        The axis that pooling keeps. By default, that of the last convolution or linear layer.
    coords : mapping, optional
        Labels for the whole capture, such as ``{"step": 1000}`` for a checkpoint.
    overwrite : bool
        Replace an existing store.

    Examples
    --------
    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(4, 8, 3))
    >>> batches = torch.rand(10, 3, 9, 9).split(4)
    >>> x = ls.capture(model, batches, folder / "model.zarr", layers=["0", "1"], pool="mean")
    >>> dict(x.sizes)
    {'stimulus': 10, 'neuron': 12}
    """
    from labeledsim.io.capture.store import GrowingStore

    torch = pytorch()
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    model = getattr(model, "_orig_mod", model)  # As it was before torch.compile.
    if Path(path).suffix.lower() != ".zarr":
        raise ValueError("The path must end in .zarr. ls.save can convert the store later.")
    passes = 1 if trials is None else whole_number("trials", trials, 1)
    seed = whole_number("seed", seed, 0, 2**63)
    whole, labels = _whole_labels(coords or {}), Labels(stimulus)
    batches = in_known_order(batches, labels)
    recorder = Recorder(model, choose_layers(model, layers), pool, channel_axis)
    device, lengths = device_of(model), list[int]()

    with (
        stores.staged(path, overwrite) as new,
        modes(model, dropout=trials is not None),
        seeded(device, seed) as has_drawn,
        torch.no_grad(),
        uncompiled(),
        Work("Capturing"),
    ):
        store = GrowingStore(
            new, (STIMULUS, NEURON) if trials is None else (STIMULUS, TRIAL, NEURON)
        )
        for given in steps(batches, length_hint(batches)):
            batch = Batch(given, labels.key)
            labels.add(batch)
            if batch.size == 0:
                continue
            has_drawn()
            rows = [recorder.record(batch, device, forward) for _ in range(passes)]
            if trials is not None and not has_drawn():
                raise ValueError(
                    "The model has no dropout or other noise, so all trials would be the same. "
                    "Give it dropout with p > 0, or leave out trials=."
                )
            # As plain numbers: small tensors that stay keep the heap from reusing its space.
            lengths += [] if rows[0].lengths is None else rows[0].lengths.tolist()
            store.append(
                rows[0].values if trials is None else np.stack([r.values for r in rows], 1)
            )
            del rows
        labelled = labels.finish(lengths).assign(
            {**whole, "layer": (NEURON, recorder.layer_of_neuron())}
        )
        store.finish(labelled, {"model": type(model).__name__, "seed": seed, **CAPTURED})
    captured: xr.DataArray = stores.open(path)
    return captured


def _whole_labels(coords: Mapping[str, Any]) -> Mapping[str, Any]:
    ours = (STIMULUS, TRIAL, NEURON, SEQUENCE, POSITION, "layer")
    for name, label in coords.items():
        if name in ours or not isinstance(name, str) or not isinstance(label, str | Real):
            raise ValueError(
                f"coords takes one number or text under each name, other than {ours}, as in "
                f"coords={{'step': 1000}}; got {name!r}: {label!r}."
            )
    return coords
