"""Count the spikes in an NWB file's table of units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from labeledsim.extras import is_a
from labeledsim.io.clock import Spikes
from labeledsim.io.nwb.tables import cells
from labeledsim.io.spikes import count_spikes
from labeledsim.io.times import as_spans, as_times
from labeledsim.io.windows import Windows
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Floats


def count_units(units: Any, sampling_rate: float | None, windows: Windows) -> Floats:
    """Return window × unit × bin, from one pass over the spike times."""
    trains, observed = steps(_trains(units), len(units)), _observed(units)
    if not observed or sampling_rate is None or sampling_rate == 1:
        return count_spikes(trains, len(units), windows, observed, sampling_rate)
    last_spikes = []

    def noting_ends() -> Iterator[Spikes]:
        for train in trains:
            last_spikes.append(np.nanmax(train.times.values, initial=0))
            yield train

    def observed_in_seconds() -> Iterator[Floats]:
        # The intervals are in the unit of the spikes if they end nearer to those than to seconds.
        end = max(each[np.isfinite(each)].max(initial=0) for each in observed)
        in_samples = end > max(last_spikes) / np.sqrt(sampling_rate)
        for each in observed:
            yield each / sampling_rate if in_samples else each

    return count_spikes(noting_ends(), len(units), windows, observed_in_seconds(), sampling_rate)


def _trains(units: Any) -> Iterator[Spikes]:
    in_zarr = is_a(units["spike_times"].target.data, "zarr", "Array")
    for each in cells(units, "spike_times"):
        if in_zarr and np.count_nonzero(each == 0) > 1:  # Zarr reads an absent chunk as zeros.
            raise OSError(
                f"{units.container_source} has spike times that are all 0, so a chunk of them "
                "seems to be lost. Copy the store again."
            )
        yield Spikes(as_times("spike_times", each))


def _observed(units: Any) -> list[Floats]:
    """Return each unit's intervals, or nothing if the column is absent or was left blank."""
    stored = cells(units, "obs_intervals") if "obs_intervals" in units.colnames else ()
    rows = (np.reshape(each, (-1, 2)) for each in stored)
    spans = [as_spans("obs_intervals", each[~np.isnan(each).any(axis=1)]) for each in rows]
    return spans if any(map(len, spans)) else []
