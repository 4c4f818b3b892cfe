"""Reduce what a module returns to an array with the stimuli first."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

from labeledsim.io.capture_batches import Batch, arrays_in, pytorch
from labeledsim.kernels.types import Array
from labeledsim.model.options import check_choice

Pool = Literal["mean", "max", "first", "last"] | Callable[[Any], Any] | None
_OWN_POOL = "pass pool= a function that returns a tensor with the stimuli first"


class AxisFinder:
    """Tells the axes of an output apart, which its shape alone cannot: stimulus × token × channel
    and stimulus × channel × time look alike. The last module that set the channels decides."""

    def __init__(self, model: Any, channel_axis: int | None) -> None:
        self._model, self._chosen = model, channel_axis
        self._latest = 1, 0
        """The axis and the number of the channels."""

    def watch(self, hooks: ExitStack) -> None:
        """Follow a pass, for as long as ``hooks`` stays open."""
        attributes = {
            1: ("out_channels", "num_features", "num_channels"),
            -1: (
                "out_features",
                "normalized_shape",
                "embedding_dim",
                "embed_dim",
                "hidden_size",
                "nf",
            ),
        }
        for module in self._model.modules():
            if next(module.parameters(recurse=False), None) is not None:
                for axis, names in attributes.items():
                    if any(hasattr(module, name) for name in names):
                        hooks.enter_context(module.register_forward_hook(partial(self._note, axis)))

    def _note(self, axis: int, module: Any, inputs: Any, output: Any) -> None:
        tensor = next(arrays_in(output), None)
        if tensor is not None and tensor.ndim > 2:
            self._latest = axis, tensor.size(axis)

    def stimuli(self, name: str, module: Any, shape: tuple[int, ...], size: int) -> int:
        """Return 1 for the sequence-first layers of ``torch.nn``, and otherwise 0."""
        if len(shape) != 3:
            return 0
        if hasattr(own := getattr(module, "self_attn", module), "batch_first"):
            return 0 if own.batch_first else 1
        if all(getattr(each, "batch_first", True) for each in self._model.modules()):
            return 0
        if shape[0] == shape[1] == size:
            raise ValueError(
                f"Layer {name!r} gave the shape {shape}, and in this model either of the first "
                "two axes could be the stimuli. Use another batch size."
            )
        return int(shape[1] == size)

    def channels(self, name: str, shape: tuple[int, ...]) -> int:
        if self._chosen is not None:
            if self._chosen not in (*range(1, len(shape)), *range(1 - len(shape), 0)):
                raise ValueError(
                    f"channel_axis={self._chosen!r} does not fit layer {name!r}, of shape {shape}."
                )
            return self._chosen
        latest, width = self._latest
        for axis in (latest, -latest):
            if shape[axis] == width:
                return axis
        if len(shape) > 3 and latest == 1:
            return 1
        raise ValueError(
            f"Layer {name!r} gave the shape {shape}, and it is unclear which axis has the "
            "channels. Pass channel_axis=1 or channel_axis=-1."
        )


class Pooler:
    """Reduces one module's outputs, along the axes that it finds in the first pass."""

    def __init__(self, name: str, pool: Pool, finder: AxisFinder) -> None:
        if not callable(pool):
            check_choice("pool", pool, (None, "mean", "max", "first", "last"))
        self.name, self._pool, self._finder = name, pool, finder
        self._stimulus_axes: dict[int, int] = {}
        self._channel_axes: dict[int, int] = {}

    def reduce(self, module: Any, output: Any, batch: Batch, call: int) -> Array:
        """Return a copy, since the next module may work in place."""
        torch, pool = pytorch(), self._pool
        tensor = next(arrays_in(pool(output) if callable(pool) else output), None)
        if tensor is None or (tensor := torch.as_tensor(tensor)).is_complex():
            raise TypeError(f"Layer {self.name!r} gave no real tensor, so {_OWN_POOL}.")
        real = batch.real_tokens(self.name) if isinstance(pool, str) else None
        if tensor.is_nested:  # torch.nn.TransformerEncoder has cut the padding off.
            lengths = torch.tensor([len(each) for each in tensor.unbind()])
            real = torch.arange(lengths.max()) < lengths[:, None]
            tensor = tensor.to_padded_tensor(0.0)
        if call not in self._stimulus_axes and not callable(pool):
            shape = tuple(tensor.shape)
            self._stimulus_axes[call] = self._finder.stimuli(self.name, module, shape, batch.size)
        tensor = tensor.movedim(self._stimulus_axes.get(call, 0), 0)
        if len(tensor) != batch.size:
            raise ValueError(
                f"Layer {self.name!r} gave {len(tensor)} rows, of shape {tuple(tensor.shape[1:])}, "
                f"for a batch of {batch.size} stimuli. Put the stimuli first in the batches, or "
                f"{_OWN_POOL}."
            )
        if isinstance(pool, str) and tensor.ndim > 2:
            if call not in self._channel_axes:
                self._channel_axes[call] = self._finder.channels(self.name, tuple(tensor.shape))
            by_channel = tensor.movedim(self._channel_axes[call], 1).flatten(2)
            tensor = self._pooled(by_channel, real if tensor.ndim == 3 else None)
        # NumPy has no bfloat16 or float8, and float32 holds them exactly.
        foreign = tensor.is_floating_point() and tensor.itemsize < 4 and tensor.dtype != torch.half
        dtype = torch.float32 if foreign else tensor.dtype
        copy = tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
        rows: Array = copy.numpy()
        return rows

    def _pooled(self, values: Any, real: Any) -> Any:
        """Reduce stimulus × channel × position, over the positions that are ``real``."""
        torch = pytorch()
        values = values if values.is_floating_point() else values.float()
        if real is None:
            if self._pool in ("first", "last"):
                return values[..., 0 if self._pool == "first" else -1]
            return values.mean(-1) if self._pool == "mean" else values.amax(-1)
        if real.shape != values.shape[::2]:
            raise ValueError(
                f"Layer {self.name!r} has {values.shape[-1]} positions, but the batch's mask has "
                f"the shape {tuple(real.shape)}, so its padding cannot be left out. Use batches "
                f"without padding, or {_OWN_POOL}."
            )
        real = real.to(values.device)[:, None]
        if self._pool == "mean":
            wide = torch.promote_types(values.dtype, torch.float32)
            pooled = (values.where(real, 0).sum(-1, dtype=wide) / real.sum(-1)).to(values.dtype)
        elif self._pool == "max":
            pooled = values.where(real, -torch.inf).amax(-1)
        else:
            at = (real if self._pool == "first" else real.cumsum(-1)).int().argmax(-1, keepdim=True)
            pooled = values.take_along_dim(at, -1)[..., 0]
        return pooled.where(real.any(-1), torch.nan)
