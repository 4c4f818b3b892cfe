"""ROI response series of an NWB file, which may be larger than memory."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from labeledsim.engine import grow_chunk
from labeledsim.io.arrays import from_array
from labeledsim.io.arrays.containers import is_on_disk
from labeledsim.io.times import Times, as_times
from labeledsim.io.windows import Windows
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Floats
from labeledsim.model.roles import NEURON, STIMULUS

_REACH = 1.5
"""A frame vouches for this many periods on each side, which forgives a dropped frame and jitter."""


@dataclass(frozen=True)
class Traces:
    """Reads a series as frame × ROI, in its own unit."""

    data: Any
    shape: tuple[int, ...]
    transposed: bool
    stored_chunk: tuple[int, ...]
    conversion: float
    offset: float

    @classmethod
    def of(cls, series: Any) -> Self:
        data, n_rois = series.data, len(series.rois)
        data = data if hasattr(data, "chunks") else np.asarray(data[:])  # Not yet in a file.
        stored = (*data.shape, 1)[: max(data.ndim, 2)]
        n_frames = None if series.timestamps is None else len(series.timestamps)
        # The schema's order comes first, and so settles a square series.
        orders = [
            order
            for order in (1, -1)
            if stored[::order][1:] == (n_rois,) and n_frames in (None, stored[::order][0])
        ]
        if not orders or not data.size:
            stamps = "" if n_frames is None else f" and {n_frames} timestamps"
            raise ValueError(
                f"The series {series.name!r} has {n_rois} ROIs{stamps}, but its data has the "
                f"shape {data.shape}. Mend the file, or read it with h5py and ls.from_array."
            )
        # Some writers put NaN where they have no scale to give.
        conversion, offset = np.nan_to_num(series.conversion, nan=1), np.nan_to_num(series.offset)
        order, scale = orders[0], (float(conversion), float(offset))
        chunk = (*(getattr(data, "chunks", None) or (1,)), 1)[:2][::order]
        return cls(data, stored[::order], order == -1, chunk, *scale)

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        if self.data.ndim == 1:
            values = self.data[key[0]][..., None][..., key[1]]
        else:
            values = self.data[key[::-1]].T if self.transposed else self.data[key]
        block: Array = self._scaled(values.astype(float, copy=False))
        return block

    def whole(self) -> Any:
        """Return all frames: as a Dask array, unless they could not be read again later."""
        data = self.data if is_on_disk(self.data) else np.array(self.data[:])
        dims = (STIMULUS, NEURON)[:: -1 if self.transposed else 1]
        values = from_array(data, dims if data.ndim > 1 else (STIMULUS,)).data
        values = values[:, None] if data.ndim == 1 else values.T if self.transposed else values
        return self._scaled(values)

    def _scaled(self, values: Any) -> Any:
        if (self.conversion, self.offset) == (1, 0):
            return values
        return values.astype(float) * self.conversion + self.offset

    def means(self, stamps: Times, windows: Windows) -> Floats:
        """Average the frames in each bin, into window × ROI × bin, reading only blocks in use."""
        from scipy import sparse

        times = stamps.latest
        if stamps.rounding is not None:
            windows.check_precision("The timestamps", float(np.median(stamps.rounding)))
        order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
        bounds = np.searchsorted(times[order], windows.cuts)
        sizes = np.where(windows.within(_recorded(times[order])), np.diff(bounds), 0).ravel()
        if not sizes.any():
            raise ValueError(
                f"No window lies within the series, from {np.nanmin(times):.6g} to "
                f"{np.nanmax(times):.6g} s, and holds a frame. Check the intervals and window=."
            )
        ends = np.append(0, sizes.cumsum())
        frames = order[np.arange(ends[-1]) + (bounds[:, :-1].ravel() - ends[:-1]).repeat(sizes)]
        members = sparse.csr_array((np.ones(len(frames)), frames, ends), (len(sizes), len(times)))
        by_frame = members.tocsc()

        sums = np.zeros((len(sizes), self.shape[1]))
        block = grow_chunk(self.stored_chunk, self.shape, (0, 1) if self.transposed else (1, 0), 8)
        starts = (range(0, size, step) for size, step in zip(self.shape, block, strict=True))
        corners = list(product(*starts))
        for frame, roi in steps(corners, len(corners)):
            key = slice(frame, frame + block[0]), slice(roi, roi + block[1])
            part = by_frame[:, key[0]]
            if len(bins := np.unique(part.indices)):
                sums[bins, key[1]] += part[bins] @ self[key]
        sums /= np.where(sizes, sizes, np.nan)[:, None]
        return sums.reshape(len(bounds), -1, self.shape[1]).swapaxes(1, 2)


def frame_times(series: Any, n_frames: int, sampling_rate: float | None) -> Times | None:
    """Return when each frame was taken, or None if the file does not say."""
    stamps = as_times("timestamps", [] if series.timestamps is None else series.timestamps[:])
    if (known := np.isfinite(stamps.values)).any():
        if sampling_rate is not None:
            raise ValueError(f"The series {series.name!r} has timestamps; drop sampling_rate=.")
        return stamps._replace(values=np.where(known, stamps.values, np.nan))
    rate = float(sampling_rate or series.rate or 0)
    start = float(series.starting_time or 0)
    return Times(start + np.arange(n_frames) / rate) if rate > 0 else None


def _recorded(times: Floats) -> Floats:
    """Return the intervals in which frames were being taken."""
    periods = np.diff(np.unique(times))
    reach = _REACH * np.median(periods) if len(periods) else np.inf
    return np.column_stack([times - reach, times + reach])
