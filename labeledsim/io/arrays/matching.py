"""Put several arrays in one order, without splintering their chunks."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from labeledsim.io.arrays.gathering import gather
from labeledsim.io.lazy import streamed
from labeledsim.kernels.types import Ints
from labeledsim.model.labels import match
from labeledsim.model.options import Join


def matched(
    kind: str, arrays: Mapping[str, xr.DataArray], dim: Hashable, join: Join
) -> dict[str, xr.DataArray]:
    """Give named arrays the same entries along ``dim``, in the order of the first."""
    first, shared = next(iter(arrays.items()))
    for name, x in arrays.items():
        try:
            kept = match(shared, x, dim, join)[0].positions
        except ValueError as error:
            raise ValueError(f"{kind} {first} (x) and {name} (other) differ. {error}") from None
        shared = shared if kept is None else shared.isel({dim: kept})
        if dim not in shared.coords:  # A coordinate that the first lacks may show two orders.
            own = {key: each for key, each in x.coords.variables.items() if each.dims == (dim,)}
            shared = shared.assign_coords(own)
    matches = {name: match(shared, x, dim, join)[1] for name, x in arrays.items()}
    if all(each.positions is None for each in matches.values()):
        return dict(arrays)
    # A lazy array that is in order still takes on the chunks of those that are not.
    return {
        name: reordered(x, dim, matches[name].listed())
        if x.chunks or matches[name].positions is not None
        else x
        for name, x in arrays.items()
    }


def reordered(x: xr.DataArray, dim: Hashable, positions: Ints) -> xr.DataArray:
    """Return ``x.isel({dim: positions})``, in chunks that stream as well as those of ``x``."""
    axis = x.get_axis_num(dim)
    data = np.moveaxis(gather(streamed(x.variable).data, axis, positions), 0, axis)
    coords = x.coords.to_dataset().isel({dim: positions}, missing_dims="ignore").coords
    return with_name(xr.DataArray(data, coords, x.dims, attrs=x.attrs), x.name)


def with_name(x: xr.DataArray, name: Hashable) -> xr.DataArray:
    x.name = name  # Given None, xarray would take the Dask array's name.
    return x
