"""The times that an NWB file marks as invalid, for all neurons or for one probe's."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from labeledsim.io.nwb.tables import cells, texts, whole
from labeledsim.io.times import as_times
from labeledsim.kernels.types import Floats


def invalid_times(
    nwb: Any, probes_of_neurons: Callable[[], list[set[str]]] | None
) -> Iterator[tuple[Floats, slice | list[int]]]:
    """Yield rows of start and stop, with the neurons that they spoil.

    A row that is tagged with the names of electrode groups spares the units of other groups.
    """
    table = nwb.invalid_times
    if table is None or not len(table):
        return
    starts = as_times("invalid_times", whole(table["start_time"])).latest
    stops = as_times("invalid_times", whole(table["stop_time"])).earliest
    # An end that is not known may be anywhere.
    spans = np.column_stack(
        [np.where(np.isnan(starts), -np.inf, starts), np.where(np.isnan(stops), np.inf, stops)]
    )
    stated = ~(np.isnan(starts) & np.isnan(stops))
    if (whole(table["stop_time"]) < whole(table["start_time"])).any():
        raise ValueError("A row of invalid_times stops before it starts. Mend the file.")
    named = [frozenset[str]()] * len(table)
    if probes_of_neurons is not None and "tags" in table.colnames:
        known = frozenset(nwb.electrode_groups)
        named = [known.intersection(texts(tags)) for tags in cells(table, "tags")]
    probes = probes_of_neurons() if probes_of_neurons and any(named) else []
    for names in set(named):
        neurons = [at for at, own in enumerate(probes) if own & names or not own]
        yield spans[stated & [each == names for each in named]], neurons if names else slice(None)
