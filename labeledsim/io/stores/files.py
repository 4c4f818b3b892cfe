"""From a file of any format that we read to the array or result in it."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from labeledsim.io.arrays import checked_dims, from_array
from labeledsim.io.places import Place
from labeledsim.io.stores import brainscore, format_1, netcdf_format, zarr_format
from labeledsim.io.stores.encoding import NO_NAME, as_saved, decode, is_ours
from labeledsim.io.versions import exists

FORMATS = {".zarr": zarr_format, ".nc": netcdf_format, ".nc4": netcdf_format}
_THROUGH_H5PY = "ls.from_array(h5py.File(path)[name], dims=...)"
_OTHER_WAYS_IN = {
    ".mat": "ls.from_array(scipy.io.loadmat(path)[name], dims=...) or, for MATLAB v7.3, "
    f"{_THROUGH_H5PY} with the dims in reverse order",
    ".nwb": "ls.from_nwb(path, intervals=..., stimulus=...)",
    ".npz": "ls.from_array(np.load(path)[name], dims=...) or, for a sparse matrix, "
    "ls.from_array(scipy.sparse.load_npz(path))",
    ".parquet": "ls.from_array(pandas.read_parquet(path))",
    ".tsv": r"ls.from_array(pandas.read_csv(path, sep='\t', index_col=0))",
    **dict.fromkeys([".csv", ".txt"], "ls.from_array(pandas.read_csv(path, index_col=0))"),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], _THROUGH_H5PY),
    **dict.fromkeys([".pt", ".pth"], "ls.from_array(torch.load(path), dims=...)"),
}


def read_array(
    place: Place, variable: Hashable | None, dims: Sequence[Hashable] | None, suffix: str
) -> Any:
    suffix = suffix.lower()
    _check_readable(place, suffix)
    if suffix == ".npy":
        return _read_npy(place, variable, dims)
    in_groups: list[str] = []
    if isinstance(place, Path) and FORMATS.get(suffix) is netcdf_format:
        in_groups, group = netcdf_format.nested_variables(place), ""
        if variable in in_groups:
            group, _, variable = str(variable).rpartition("/")
        stored = netcdf_format.read(place, dims, group)
    elif variable is None and zarr_format.is_array_of_ours(place):
        return read_array(place.parent, place.name, dims, ".zarr")
    else:
        stored = zarr_format.read(place, dims)

    stored = format_1.upgraded(stored, place)
    dataset = decode(stored, place)
    if not is_ours(stored):
        dataset = brainscore.with_metadata_as_coords(dataset)
        x = _chosen(dataset, variable, place, in_groups)
        x = x.assign_attrs(dataset.attrs | x.attrs)
        x.name = x.attrs.pop("__xarray_dataarray_name__", None) if x.name == NO_NAME else x.name
        if dims is not None or zarr_format.lacks_dim_names(x):
            x = _renamed(x, dims)
        return brainscore.in_data_model(x)
    opened = as_saved(dataset, stored)
    if isinstance(opened, xr.Dataset):
        if variable is None and dims is None:
            return opened
        opened = _chosen(opened, variable, place, in_groups)
    elif variable not in (None, opened.name, *dataset.data_vars):
        raise ValueError(f"{place} has no variable {variable!r}, only {opened.name!r}.")
    return opened if dims is None else _renamed(opened, dims)


def _check_readable(place: Place, suffix: str) -> None:
    local = isinstance(place, Path)
    if local and not exists(place):
        raise FileNotFoundError(f"There is nothing at {place}.")
    if suffix == ".zarr" or (isinstance(place, Path) and place.is_dir()):
        return
    if suffix in _OTHER_WAYS_IN:
        raise ValueError(f"ls.open does not read {suffix} files. Use {_OTHER_WAYS_IN[suffix]}.")
    single_file = suffix == ".npy" or suffix in FORMATS
    if local and not single_file:
        raise ValueError(
            f"ls.open reads Zarr stores, and files that end in .nc, .nc4 or .npy; got {place}. "
            "Load other formats with their own library, and label them with ls.from_array."
        )
    if single_file and not local:
        raise ValueError(f"Only Zarr is read from a URL. Download {place}, and open the file.")


def _read_npy(
    path: Place, variable: Hashable | None, dims: Sequence[Hashable] | None
) -> xr.DataArray:
    if variable is not None:
        raise ValueError(f"{path} holds one array, which has no name. Leave out variable=.")
    try:
        mapped = np.lib.format.open_memmap(str(path), "r")
    except ValueError as error:
        raise ValueError(f"{path} is cut short, or is not an array of numbers: {error}") from None
    return from_array(mapped, dims)


def _chosen(
    dataset: xr.Dataset, variable: Hashable | None, place: Place, in_groups: Sequence[str]
) -> xr.DataArray:
    names = list(dataset.data_vars)
    if variable is None and len(names) == 1:
        return dataset[names[0]]
    if variable not in names:
        absent = "" if variable is None else f"no variable {variable!r}, but "
        raise ValueError(
            f"{place} has {absent}the variables {[*names, *in_groups]}. Choose one with variable=."
        )
    return dataset[variable]


def _renamed(x: xr.DataArray, dims: Sequence[Hashable] | None) -> xr.DataArray:
    names = dict(zip(x.dims, checked_dims(dims, x.shape), strict=True))
    if moved := [new for old, new in names.items() if new != old and new in x.dims]:
        raise ValueError(
            f"dims={dims} would give the name {moved[0]!r} to another axis than the file does, "
            f"which has {x.dims}. Leave out dims=: the order of named dims does not matter."
        )
    for old, new in names.items():
        if new != old:
            x = x.swap_dims({old: new}) if new in x.coords else x.rename({old: new})
    return x
