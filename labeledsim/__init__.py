"""Compare labelled neural populations. Importing this package registers the accessors."""

from importlib import import_module
from typing import TYPE_CHECKING

from labeledsim import accessors, datasets, noise, plot, sim

# These need Zarr, which is slow to load, so they are imported on first use.
_IN_IO = {
    "capture": "capture",
    "from_array": "arrays",
    "from_layers": "arrays",
    "from_nwb": "nwb",
    "from_spikes": "spikes",
    "open": "stores",
    "save": "stores",
    "to_trials": "arrays",
}

if TYPE_CHECKING:
    from labeledsim.io.arrays import from_array, from_layers, to_trials
    from labeledsim.io.capture import capture
    from labeledsim.io.nwb import from_nwb
    from labeledsim.io.spikes import from_spikes
    from labeledsim.io.stores import open, save
else:

    def __getattr__(name):
        if name not in _IN_IO:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"labeledsim.io.{_IN_IO[name]}"), name)

    def __dir__():
        return __all__


__all__ = [
    "accessors",
    "capture",
    "datasets",
    "from_array",
    "from_layers",
    "from_nwb",
    "from_spikes",
    "noise",
    "open",
    "plot",
    "save",
    "sim",
    "to_trials",
]
