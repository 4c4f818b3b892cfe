"""The one matrix product, and sums of products over blocks that were centred apart."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from labeledsim.kernels.products import devices
from labeledsim.kernels.products.devices import Device, Resident
from labeledsim.kernels.types import Floats, Ints, SizedRecord

_LONGEST_FLOAT32_SUM = 2**15
_STRIP = 2**17
_device: ContextVar[Device | None] = ContextVar("device", default=None)


def on_device(device: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function whose products are to be formed on a PyTorch device."""
    before = _device.set(devices.find(device))
    try:
        return function(*args)
    finally:
        _device.reset(before)


@np.errstate(over="ignore", invalid="ignore")  # Measures refuse what is out of range.
def product(a: Floats, b: Floats) -> Floats:
    """Return abᵀ over the last two axes, for half the work when both are the same memory."""
    if device := _device.get():
        return devices.on_host(devices.multiply(a, b, device))
    length = a.shape[-1]
    if length > _LONGEST_FLOAT32_SUM and np.result_type(a, b) == np.float32:
        head, tail = slice(length // 2), slice(length // 2, None)
        first, second = product(a[..., head], b[..., head]), product(a[..., tail], b[..., tail])
        return np.add(first, second, dtype=np.float64)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2], b.shape[-2]
    # Mirroring a triangle thrashes the cache when rows lie a power of two apart.
    padding = 0 if columns % 256 else 16
    out = np.empty((*batch, rows, columns + padding), np.result_type(a, b))[..., :columns]
    return np.matmul(a, b.mT, out=out)


def strips(matrix: Floats, copies: int = 1, values: int = _STRIP) -> list[slice]:
    """Cut the rows so that ``copies`` of one strip hold few enough ``values`` to stay in cache."""
    rows = matrix.shape[-2]
    height = max(1, values * rows // max(1, matrix.size * copies))
    return [slice(start, min(start + height, rows)) for start in range(0, rows, height)]


@dataclass(frozen=True)
class Mean(SizedRecord):
    """The float64 mean (..., batch, n) of ``count`` (batch) vectors."""

    value: Floats
    count: Ints

    def __add__(self, other: Self) -> Mean:
        count = self.count + other.count
        share = (other.count / np.maximum(count, 1))[:, None]
        # In this form equal means stay exactly equal.
        moved = self.value + (other.value - self.value) * share
        return Mean(np.where(share == 1, other.value, moved), count)

    def gap_weight(self, other: Self) -> Floats:
        """Return how often the gap between two means counts in the scatter about their mean."""
        weight: Floats = self.count * (other.count / np.maximum(self.count + other.count, 1))
        return weight


@dataclass(frozen=True)
class Scatter(SizedRecord):
    """A sum of outer products, about the ``means`` of its two factors if it has them.

    Adding two moves both to their pooled means (Chan, Golub and LeVeque), which is how one pass
    centres across blocks without cancellation.
    """

    held: Floats | Resident
    means: tuple[Mean, Mean] | None = None

    @classmethod
    def of(cls, a: Floats, b: Floats, means: tuple[Mean, Mean] | None = None) -> Self:
        """Form abᵀ, and leave it on the device, if there is one, for others to be added to it."""
        device = _device.get()
        return cls(devices.multiply(a, b, device) if device else product(a, b), means)

    @property
    def matrix(self) -> Floats:
        return devices.on_host(self.held)

    def __add__(self, other: Self) -> Scatter:
        means = shift = None
        if self.means and other.means:
            (left, right), (other_left, other_right) = self.means, other.means
            rise = (left.value - other_left.value) * left.gap_weight(other_left)[:, None]
            shift = rise, right.value - other_right.value
            means = left + other_left, right + other_right
        total = None
        if isinstance(self.held, Resident) and isinstance(other.held, Resident):
            total = self.held.plus(other.held, shift)
        return Scatter(total or _sum(self.matrix, other.matrix, shift), means)


def _sum(a: Floats, b: Floats, shift: tuple[Floats, Floats] | None) -> Floats:
    """Add two matrices and the outer product of ``shift``."""
    if shift is None:
        return np.add(a, b, dtype=np.float64)
    (rise, run), matrix = shift, np.empty(a.shape)
    for rows in strips(matrix):
        strip = np.multiply(rise[..., rows, None], run[..., None, :], out=matrix[..., rows, :])
        strip += a[..., rows, :]
        strip += b[..., rows, :]
    return matrix
