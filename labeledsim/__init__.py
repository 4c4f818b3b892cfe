"""Compare labelled neural populations. Importing this package registers the accessors."""

from labeledsim import accessors, datasets, noise, plot, sim
from labeledsim.io.arrays import from_array
from labeledsim.io.arrays.layers import from_layers
from labeledsim.io.arrays.rdms import from_rdm
from labeledsim.io.arrays.trials import to_trials
from labeledsim.io.capture import capture
from labeledsim.io.nwb import from_nwb
from labeledsim.io.spikes import from_spikes
from labeledsim.io.stores import open, save
from labeledsim.progress import set_options

__all__ = [
    "accessors",
    "capture",
    "datasets",
    "from_array",
    "from_layers",
    "from_nwb",
    "from_rdm",
    "from_spikes",
    "noise",
    "open",
    "plot",
    "save",
    "set_options",
    "sim",
    "to_trials",
]
