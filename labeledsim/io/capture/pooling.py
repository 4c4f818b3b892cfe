"""Reduce what a module returns to an array with the stimuli first."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

from labeledsim.io.capture.axes import AxisFinder, first_tensor
from labeledsim.io.capture.batches import pytorch
from labeledsim.io.capture.padding import Padding
from labeledsim.kernels.types import Array, Ints
from labeledsim.model.options import check_choice

_NamedPool = Literal["mean", "max", "first", "last", "tokens"]
Pool = _NamedPool | Callable[[Any], Any] | None
_OWN_POOL = "pass pool= a function that returns a tensor with the stimuli first"


class Rows(NamedTuple):
    values: Array
    lengths: Ints | None = None
    """If the rows are tokens, how many each stimulus has."""


class Pooler:
    """Reduces one module's outputs, along the axes that it finds in the first pass."""

    def __init__(self, name: str, pool: Pool, finder: AxisFinder) -> None:
        if not callable(pool):
            check_choice("pool", pool, (None, *get_args(_NamedPool)))
        self.name, self.pool, self._finder = name, pool, finder
        self._stimulus_axes: dict[int, int] = {}
        self._channel_axes: dict[int, int] = {}
        self._token_axes: dict[int, int] = {}

    def reduce(self, module: Any, output: Any, call: int, *, size: int, padding: Padding) -> Rows:
        """Return a copy, since the next module may work in place."""
        torch, pool = pytorch(), self.pool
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
        if pool == "tokens" or (isinstance(pool, str) and tensor.ndim > 2):
            if lengths is None:
                real = padding.real_tokens(self.name)
            else:
                real = torch.arange(lengths.max()) < lengths[:, None]
            if pool == "tokens":
                tensor, lengths = self._tokens(module, tensor, real, call)
            else:
                tensor = self._pooled(*self._by_channel(module, tensor, real, call))
        # NumPy has no bfloat16 or float8, and float32 holds them exactly.
        foreign = tensor.is_floating_point() and tensor.itemsize < 4 and tensor.dtype != torch.half
        dtype = torch.float32 if foreign else tensor.dtype
        copy = tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
        return Rows(copy.numpy(), lengths.cpu().numpy() if pool == "tokens" else None)

    def _channel_axis(self, module: Any, tensor: Any, call: int) -> int:
        if call not in self._channel_axes:
            self._channel_axes[call] = (
                self._finder.channels(self.name, module, tensor) % tensor.ndim
            )
        return self._channel_axes[call]

    def _token_axis(self, module: Any, tensor: Any, real: Any, call: int) -> int:
        """Find the one axis that is as long as the mask, or without a mask the one there is."""
        fitting = [
            axis
            for axis in range(1, tensor.ndim)
            if tensor.ndim > 2 and (real is None or real.shape == (len(tensor), tensor.size(axis)))
        ]
        if self._token_axes.get(call) not in fitting:
            if len(fitting) > 1 or self.pool != "tokens":
                channels = self._channel_axis(module, tensor, call)
                fitting = [axis for axis in fitting if axis != channels]
            if len(fitting) != 1:
                mask = "" if real is None else f" for inputs of shape {tuple(real.shape)}"
                raise ValueError(
                    f"Layer {self.name!r} gave the shape {tuple(tensor.shape)}{mask}, so it is "
                    "unclear which axis has the tokens, and where any padding is. Choose another "
                    f"layer, use batches of another length or without padding, or {_OWN_POOL}."
                )
            self._token_axes[call] = fitting[0]
        return self._token_axes[call]

    def _tokens(self, module: Any, tensor: Any, real: Any, call: int) -> tuple[Any, Any]:
        """Return a row for each token that is ``real``, and how many each stimulus has."""
        tensor = tensor.movedim(self._token_axis(module, tensor, real, call), 1)
        if real is None:
            real = tensor.new_ones(tensor.shape[:2], dtype=pytorch().bool)
        return tensor[real.to(tensor.device)], real.sum(1)

    def _by_channel(self, module: Any, tensor: Any, real: Any, call: int) -> tuple[Any, Any]:
        """Return stimulus × channel × position, and which positions are real unless all are."""
        channels = self._channel_axis(module, tensor, call)
        values = tensor.movedim(channels, 1).flatten(2)
        # Maps that are nowhere as long as the mask are of an image, and not of the text.
        if (
            real is None
            or real.all()
            or (tensor.ndim > 3 and real.size(-1) not in tensor.shape[1:])
        ):
            return values, None
        shape = [len(tensor)] + [1] * (tensor.ndim - 1)
        shape[self._token_axis(module, tensor, real, call)] = -1
        return values, real.reshape(shape).expand(tensor.shape).select(channels, 0).flatten(1)

    def _pooled(self, values: Any, real: Any) -> Any:
        """Reduce stimulus × channel × position, over the positions that are ``real``."""
        torch = pytorch()
        values = values if values.is_floating_point() else values.float()
        if real is None:
            if self.pool in ("first", "last"):
                return values[..., 0 if self.pool == "first" else -1]
            return values.mean(-1) if self.pool == "mean" else values.amax(-1)
        real = real.to(values.device)[:, None]
        if self.pool == "mean":
            wide = torch.promote_types(values.dtype, torch.float32)
            pooled = (values.where(real, 0).sum(-1, dtype=wide) / real.sum(-1)).to(values.dtype)
        elif self.pool == "max":
            pooled = values.where(real, -torch.inf).amax(-1)
        else:
            at = (real if self.pool == "first" else real.cumsum(-1)).int().argmax(-1, keepdim=True)
            pooled = values.take_along_dim(at, -1)[..., 0]
        return pooled.where(real.any(-1), torch.nan)
