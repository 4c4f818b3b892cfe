"""Reduce what a module returns to an array with the stimuli first."""

from collections.abc import Callable
from typing import Any, Literal

from labeledsim.io.capture.axes import AxisFinder, first_tensor
from labeledsim.io.capture.batches import pytorch
from labeledsim.io.capture.padding import Padding
from labeledsim.kernels.types import Array
from labeledsim.model.options import check_choice

Pool = Literal["mean", "max", "first", "last"] | Callable[[Any], Any] | None
_OWN_POOL = "pass pool= a function that returns a tensor with the stimuli first"


class Pooler:
    """Reduces one module's outputs, along the axes that it finds in the first pass."""

    def __init__(self, name: str, pool: Pool, finder: AxisFinder) -> None:
        if not callable(pool):
            check_choice("pool", pool, (None, "mean", "max", "first", "last"))
        self.name, self._pool, self._finder = name, pool, finder
        self._stimulus_axes: dict[int, int] = {}
        self._channel_axes: dict[int, int] = {}

    def reduce(self, module: Any, output: Any, size: int, padding: Padding, call: int) -> Array:
        """Return a copy, since the next module may work in place."""
        torch, pool = pytorch(), self._pool
        tensor, lengths = first_tensor(module, pool(output) if callable(pool) else output)
        if tensor is None or tensor.is_complex():
            raise TypeError(f"Layer {self.name!r} gave no real tensor, so {_OWN_POOL}.")
        if call not in self._stimulus_axes and not callable(pool):
            shape = tuple(tensor.shape)
            self._stimulus_axes[call] = self._finder.stimuli(self.name, module, shape, size)
        tensor = tensor.movedim(self._stimulus_axes.get(call, 0), 0)
        if len(tensor) != size:
            raise ValueError(
                f"Layer {self.name!r} gave {len(tensor)} rows, of shape {tuple(tensor.shape[1:])}, "
                f"for a batch of {size} stimuli. Put the stimuli first in the batches, or "
                f"{_OWN_POOL}."
            )
        if isinstance(pool, str) and tensor.ndim > 2:
            if call not in self._channel_axes:
                self._channel_axes[call] = self._finder.channels(self.name, module, tensor)
            by_channel = tensor.movedim(self._channel_axes[call], 1).flatten(2)
            if lengths is not None:
                real = torch.arange(lengths.max()) < lengths[:, None]
            else:
                real = padding.real_tokens(self.name) if tensor.ndim == 3 else None
            tensor = self._pooled(by_channel, real)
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
