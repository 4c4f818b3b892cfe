"""Batches as PyTorch's loaders and Hugging Face's processors make them, and their labels."""

import inspect
import os
from annotationlib import Format
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.extras import need
from labeledsim.io.arrays.labels import as_labels
from labeledsim.io.stores.variables import encode_variable
from labeledsim.model.roles import POSITION, SEQUENCE, STIMULUS

_TARGETS = ("label", "labels")


def parameters_of(module: Any) -> Mapping[str, inspect.Parameter]:
    # Its annotations may name types that are imported only for a type checker.
    return inspect.signature(module.forward, annotation_format=Format.FORWARDREF).parameters


def pytorch() -> Any:
    return need("torch", "Capturing a model")


def arrays_in(nested: Any) -> Iterator[Any]:
    """Yield, in order, the tensors and arrays that have an axis."""
    if isinstance(nested, np.ndarray | pytorch().Tensor):
        if nested.ndim:
            yield nested
    elif isinstance(nested, Mapping | list | tuple):
        for each in nested.values() if isinstance(nested, Mapping) else nested:
            yield from arrays_in(each)


class Batch:
    """One batch, which holds its labels at ``label_key`` unless that is None."""

    def __init__(self, given: Any, label_key: int | str | None) -> None:
        self.given, self.label_key = given, label_key
        first = next(arrays_in(given), given)
        if isinstance(first, Mapping | tuple) and len(first):
            first = next(iter(first.values() if isinstance(first, Mapping) else first))
        if isinstance(first, str) or not hasattr(first, "__len__"):
            raise TypeError(
                f"A batch must hold several stimuli along its first axis; got {given!r:.80}."
            )
        self.size = len(first)

    def run(self, model: Any, device: Any, forward: Callable[[Any, Any], Any] | None) -> None:
        """Pass a copy through the model, which may work in place."""
        inputs = _copied(self.given, device)
        if forward is not None:
            forward(model, inputs)
            return
        parameters = parameters_of(model).values()
        if isinstance(inputs, list | tuple):
            named = [
                p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
            ]
            required = max(1, sum(each.default is each.empty for each in named))
            if required == 1 and isinstance(inputs[0], Mapping):
                inputs = inputs[0]
            else:
                _check_no_mask_is_lost(inputs, required, [each.name for each in named])
                model(*inputs[:required])
                return
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
        names = {each.name for each in parameters}
        keywords = {
            name: value
            for name, value in (inputs.items() if isinstance(inputs, Mapping) else ())
            if name in names or (takes_any and name != self.label_key)
            if name not in _TARGETS
        }
        model(**keywords) if keywords else model(inputs)


def _check_no_mask_is_lost(items: Sequence[Any], passed: int, parameters: list[str]) -> None:
    """Catch ``(tokens, mask, target)``, of which a Hugging Face model requires only the first."""
    masks = [name for name in parameters[passed:] if name.endswith("mask")]
    tokens = tuple(getattr(items[0], "shape", ()))[:2]
    for each in arrays_in(items[passed:]) if masks and len(tokens) == 2 else ():
        if each.shape == tokens and set(pytorch().as_tensor(each).unique().tolist()) == {0, 1}:
            raise ValueError(
                "A batch seems to hold a padding mask, which the model would not get. Make the "
                f"batches mappings that name it as one of {masks}, or pass forward=."
            )


class Labels:
    """The stimuli's labels, given beforehand or gathered from the batches."""

    def __init__(self, stimulus: Any) -> None:
        self.key = stimulus if isinstance(stimulus, int | str) else None
        self._listed = None if stimulus is None or self.key is not None else _vector(stimulus)
        self._gathered: list[Any] = []
        self._seen = 0

    @property
    def are_listed(self) -> bool:
        return self._listed is not None

    def add(self, batch: Batch) -> None:
        self._seen += batch.size
        if self._listed is not None and self._seen > len(self._listed):
            raise ValueError(f"stimulus has {len(self._listed)} labels, but the batches hold more.")
        if self.key is None:
            return
        given = batch.given
        places = list(given) if isinstance(given, Mapping) else []
        if isinstance(given, list | tuple):
            places = list(range(-len(given), len(given)))
        if self.key not in places:
            raise ValueError(f"stimulus={self.key!r} is not in the batch, which has {places}.")
        labels = _vector(given[self.key])
        if len(labels) != batch.size:
            raise ValueError(f"A batch of {batch.size} stimuli has {len(labels)} labels.")
        self._gathered += [labels.copy()] if batch.size else []

    def check_total(self, total: int) -> None:
        if self._listed is not None and total != len(self._listed):
            raise ValueError(
                f"stimulus has {len(self._listed)} labels, but the batches hold {total} stimuli."
            )

    def finish(self, lengths: Sequence[int]) -> xr.Coordinates:
        """Label the rows: the stimuli, or their tokens if their ``lengths`` are given."""
        if not self._seen:
            raise ValueError("batches is empty. If it is an iterator, it may have been used up.")
        self.check_total(self._seen)
        labels = self._listed if self.key is None else np.concatenate(self._gathered)
        if not lengths:
            return xr.Coordinates({} if labels is None else {STIMULUS: labels})
        sizes = np.array(lengths)
        if not sizes.any():
            raise ValueError("The batches hold nothing but padding. Check their masks.")
        sequences = (np.arange(len(sizes)) if labels is None else labels).repeat(sizes)
        positions = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
        index = pd.MultiIndex.from_arrays([sequences, positions], names=[SEQUENCE, POSITION])
        return xr.Coordinates.from_pandas_multiindex(index, STIMULUS)


def _vector(labels: Any) -> Any:
    """Return labels as an array, and refuse now those that could not be stored at the end."""
    vector = as_labels(labels.cpu() if isinstance(labels, pytorch().Tensor) else labels)
    if vector.ndim != 1:
        raise ValueError(f"There must be one label a stimulus; got the shape {vector.shape}.")
    if vector.dtype == object:
        vector = np.array(
            [os.fspath(v) if isinstance(v, os.PathLike) else v for v in vector], object
        )
        encode_variable(STIMULUS, xr.Variable(STIMULUS, vector))
    return vector


def _copied(nested: Any, device: Any) -> Any:
    torch = pytorch()
    if isinstance(nested, torch.Tensor):
        return nested.to(device, copy=True)
    if isinstance(nested, np.ndarray) and nested.dtype.kind in "biufc":
        return torch.from_numpy(np.array(nested, nested.dtype.newbyteorder("="))).to(device)
    if isinstance(nested, Mapping):
        # Hugging Face's batches are UserDicts, whose items are also read as attributes.
        mapping = copy(nested) if isinstance(nested, UserDict) else {}
        mapping.update({name: _copied(each, device) for name, each in nested.items()})
        return mapping
    if isinstance(nested, list | tuple):
        rebuild = getattr(nested, "_make", type(nested))
        return rebuild(_copied(each, device) for each in nested)
    return nested
