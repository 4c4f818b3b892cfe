"""The product on a PyTorch device.

Operands stay in host memory and pass through the device in slabs. They are multiplied there in
float64, which neither TF32 nor autocast touches, so no global setting is read or changed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from math import inf, prod
from threading import Semaphore
from typing import Any

import numpy as np

from labeledsim.extras import need
from labeledsim.kernels.types import Floats

Tensor = Any

SLAB_VALUES = 2**23
AT_ONCE = 4
"""How many threads may use the device: some stage their slabs while it works on another's."""
_STRIP_ROWS = 512
_turns = Semaphore(AT_ONCE)


def _torch() -> Any:
    return need("torch", "device=")


def locate(name: str) -> str:
    """Return the full name of a device of this machine, or say why there is none."""
    torch = _torch()
    if name == "cpu":
        return name
    count, index = torch.cuda.device_count(), name.partition(":")[2]
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise RuntimeError(
            f"device={name!r} is absent: PyTorch {torch.__version__} {cause}. "
            "Leave out device= to multiply with NumPy."
        )
    if index and int(index) >= count:
        raise RuntimeError(
            f"device={name!r} is absent: the GPUs are 'cuda:0' to 'cuda:{count - 1}'. Name one."
        )
    return f"cuda:{int(index) if index else torch.cuda.current_device()}"


@dataclass(frozen=True)
class Device:
    """All that differs between a GPU and PyTorch's CPU."""

    name: str
    pinned: bool
    backend: Any
    copies: Any
    """The stream that uploads, beside the one that multiplies."""

    def allowance(self) -> float:
        """Return how many float64 values one call may hold, leaving room for the others."""
        if self.name == "cpu":
            return inf
        cached = self.backend.memory_reserved(self.name) - self.backend.memory_allocated(self.name)
        return float(self.backend.mem_get_info(self.name)[0] + cached) / 8 / (3 * AT_ONCE)

    def upload(self, values: Floats) -> Tensor:
        """Begin to copy values, in their own precision and memory order."""
        if abs(values.strides[-2]) < abs(values.strides[-1]):
            return self.upload(values.mT).mT
        torch = _torch()
        dtype = torch.float32 if values.dtype == np.float32 else torch.float64
        staged = torch.empty(values.shape, dtype=dtype, device="cpu", pin_memory=self.pinned)
        np.copyto(staged.numpy(), values)
        with self.backend.stream(self.copies):
            return staged.to(self.name, non_blocking=True)

    def wait(self) -> None:
        """Let both streams finish what they have been given."""
        self.backend.synchronize(self.name)

    @contextmanager
    def turn(self) -> Iterator[None]:
        with _turns:
            yield
            self.wait()


@cache
def find(name: str) -> Device:
    torch, name = _torch(), locate(name)
    if name == "cpu":
        return Device(name, False, torch.cpu, None)
    return Device(name, True, torch.cuda, torch.cuda.Stream(name))


@dataclass(eq=False)
class Resident:
    """A float64 matrix that stays on a device, where it can be added to, until it is read."""

    tensor: Tensor
    device: Device

    def fetch(self) -> Floats:
        self.tensor = self.tensor.cpu()
        values: Floats = self.tensor.numpy()
        return values

    def __sizeof__(self) -> int:
        return int(self.tensor.nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process may have another device.
        return np.asarray, (self.fetch(),)

    def plus(self, other: Resident, shift: tuple[Floats, Floats] | None) -> Resident | None:
        """Add another and the outer product of ``shift``, or return None if there is no room."""
        device = self.device
        with device.turn():
            if self.tensor.numel() > device.allowance():
                return None
            total = self.tensor.to(device.name) + other.tensor.to(device.name)
            if shift:
                rise, run = (_torch().tensor(each, device=device.name) for each in shift)
                total.addcmul_(rise[..., :, None], run[..., None, :])
        return Resident(total, device)


def multiply(a: Floats, b: Floats, device: Device) -> Resident | Floats:
    """Return abᵀ in float64: on the device if it fits, and otherwise gathered from parts."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2])
    with device.turn():
        if prod(shape) <= max(1, allowance := device.allowance()):
            return Resident(_streamed(a, b, shape, device, allowance), device)
    whole = np.empty(shape)
    _fill(whole, a, b, device)
    return whole


def on_host(matrix: Resident | Floats) -> Floats:
    return matrix.fetch() if isinstance(matrix, Resident) else matrix


def summarise(matrices: Sequence[Resident]) -> tuple[Floats, Floats, Floats]:
    """Return the inner products (..., n, n), sums and traces (..., n) of n matrices of one shape.

    Copying the matrices back for this would take longer than forming them did.
    """
    torch, device = _torch(), matrices[0].device
    tensors = [matrix.tensor for matrix in matrices]
    *batch, n_rows, n_columns = tensors[0].shape
    row = prod(batch) * len(tensors) * max(len(tensors), n_columns)
    with device.turn():
        height = max(1, int(min(SLAB_VALUES, device.allowance())) // row)
        dots = sums = traces = torch.zeros((), dtype=torch.float64, device=device.name)
        for start in range(0, n_rows, height):
            parts = [each[..., start : start + height, :].to(device.name) for each in tensors]
            strip = torch.stack(parts, -2)
            dots = dots + (strip @ strip.mT).sum(-3)
            sums = sums + strip.sum((-3, -1))
            traces = traces + strip.diagonal(start, -3, -1).sum(-1)
        return dots.cpu().numpy(), sums.cpu().numpy(), traces.cpu().numpy()


def _fill(out: Floats, a: Floats, b: Floats, device: Device) -> None:
    """Write abᵀ, halving it until the parts fit."""
    with device.turn():
        if out.size <= max(1, allowance := device.allowance()):
            out[...] = Resident(_streamed(a, b, out.shape, device, allowance), device).fetch()
            return
    if out.ndim > 2:
        a, b = (np.broadcast_to(each, out.shape[:-2] + each.shape[-2:]) for each in (a, b))
        for at in np.ndindex(out.shape[:-2]):
            _fill(out[at], a[at], b[at], device)
    elif len(a) < len(b):
        _fill(out.T, b, a, device)
    else:
        head, tail = slice(len(a) // 2), slice(len(a) // 2, None)
        if _same(a, b):
            for rows, columns in (head, head), (tail, head), (tail, tail):
                _fill(out[rows, columns], a[rows], a[columns], device)
            out[head, tail] = out[tail, head].T
        else:
            for rows in head, tail:
                _fill(out[rows], a[rows], b, device)


def _same(a: Floats, b: Floats) -> bool:
    """Say whether two arrays are the same memory, read in the same way."""
    return a.shape == b.shape and a.squeeze().__array_interface__ == b.squeeze().__array_interface__


def _streamed(
    a: Floats, b: Floats, shape: tuple[int, ...], device: Device, allowance: float
) -> Tensor:
    """Add up the products of slabs, copying each while the one before it is multiplied."""
    torch, symmetric = _torch(), _same(a, b)
    total = torch.zeros(shape, dtype=torch.float64, device=device.name)
    lines = max(1, prod(shape[:-2]) * max(shape[-2:]))
    length = max(1, int(min(SLAB_VALUES, allowance / 8)) // lines)
    height = max(_STRIP_ROWS, shape[-2] // 16)
    strips = [slice(start, start + height) for start in range(0, shape[-2], height)]
    for start in range(0, a.shape[-1], length):
        operands = (a,) if symmetric else (a, b)
        arriving = [device.upload(each[..., start : start + length]) for each in operands]
        device.wait()
        # Only now may the last slabs be freed, for the copying stream to use their memory again.
        slabs = arriving
        _accumulate(total, [slab.double() for slab in slabs], strips)
    for rows in strips if symmetric else ():
        square = total[..., rows, rows]
        square.copy_(square.tril() + square.tril(-1).mT)
        total[..., : rows.start, rows] = total[..., rows, : rows.start].mT.clone()
    device.wait()
    return total


def _accumulate(total: Tensor, slabs: list[Tensor], strips: list[slice]) -> None:
    """Add the product of two slabs or, of one with itself, the lower triangle of blocks."""
    for rows in strips:
        columns = slice(rows.stop if len(slabs) == 1 else None)
        total[..., rows, columns].add_(slabs[0][..., rows, :] @ slabs[-1][..., columns, :].mT)
