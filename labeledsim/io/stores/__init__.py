"""Save and open arrays and results."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any, get_args

import xarray as xr

from labeledsim.io.lazy import streamed
from labeledsim.io.places import (
    PathLike,
    Place,
    Remote,
    StorageOptions,
    as_typed,
    locate,
)
from labeledsim.io.stores import staging, zarr_format
from labeledsim.io.stores.archives import RecordingJoin, joined
from labeledsim.io.stores.encoding import encode
from labeledsim.io.stores.files import FORMATS, read_array
from labeledsim.kernels.steps import steps
from labeledsim.progress import Work

_STORES_AT_ONCE = 256
"""Opening a store at a URL is mostly waiting: for replies and, if it is large, for a second."""


def save(
    x: xr.DataArray | xr.Dataset,
    path: PathLike,
    overwrite: bool = False,
    *,
    storage_options: StorageOptions | None = None,
) -> None:
    """Write an array or a result to Zarr (``.zarr``) or netCDF (``.nc``), with checksums.

    Lazy data is streamed. The store is written beside ``path`` and moved into place when complete,
    so a save that fails leaves what was there, and an array may be saved over its own source.

    Parameters
    ----------
    path : path or URL
        A URL, such as ``s3://bucket/x.zarr``, takes Zarr only. The store is written in place and
        marked complete last.
    overwrite : bool
        Replace an existing local store. A folder that holds anything else, such as another store,
        is never replaced.
    storage_options : dict, optional
        For a URL: credentials and other options of its fsspec file system.

    Examples
    --------
    >>> x = ls.from_array([[1, 0], [2, 5]], stimulus=["cat", "dog"])
    >>> ls.save(x, folder / "x.zarr")
    >>> ls.open(folder / "x.zarr").identical(x)
    True
    """
    if not isinstance(x, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"save takes a DataArray or a Dataset and then a path, not a {type(x).__name__}. "
            "Label an array with ls.from_array first."
        )
    target = locate(path, storage_options)
    kind, dataset = _written_format(target), encode(x)
    for name, variable in dataset.data_vars.variables.items():
        dataset[name] = streamed(variable)
    with nullcontext(target) if isinstance(target, Remote) else staged(target, overwrite) as new:
        kind.write(dataset, new)


def staged(path: PathLike, overwrite: bool = False) -> AbstractContextManager[Path]:
    """Give a place to write a store, which becomes ``path`` only if the block ends well."""
    target = _local(path)
    return staging.beside(target, _written_format(target), overwrite)


def check_target(path: PathLike, overwrite: bool = False) -> None:
    """Raise now whatever would stop a store from being written at a local path."""
    target = _local(path)
    staging.make_room(target, _written_format(target), overwrite).rmdir()


def _local(path: PathLike) -> Path:
    if isinstance(target := locate(path), Remote):
        raise ValueError(f"{target} is a URL. Write to a local path, and copy it with ls.save.")
    return target


def open(
    path: PathLike | Iterable[PathLike],
    *,
    variable: Hashable | None = None,
    dims: Sequence[Hashable] | None = None,
    storage_options: StorageOptions | None = None,
    join: RecordingJoin = "exact",
) -> Any:
    """Open a Zarr store, a netCDF file or a ``.npy`` file lazily, in chunks that stream well.

    Returns what was saved: a DataArray, or a Dataset for a result with several variables.
    Brain-Score's assemblies and activations come in our data model. Labels are read now and
    responses when they are needed. A missing or corrupt chunk of a store that ``save`` wrote is an
    ``OSError``, and so is a chunk that has been changed since this call.

    Parameters
    ----------
    path : path, URL, or a list of them
        A list is of recordings, which are matched by label and joined along ``neuron``, with a
        ``recording`` coordinate.
    variable : name, optional
        The variable to return. Needed for another program's file that has several.
    dims : sequence of names, optional
        Names for the dims, in the file's order. A matrix that has none is stimulus × neuron.
    storage_options : dict, optional
        For a URL: credentials and other options of its fsspec file system.
    join : {"exact", "inner", "outer"}
        For a list: require the same stimuli in all, keep those that all have, or keep every
        stimulus, with NaN where a recording lacks it. Integers then become floats. Analyse such an
        array with ``by="recording", missing="per_group"``.

    Examples
    --------
    >>> np.save(folder / "counts.npy", np.ones((4, 2, 3)))
    >>> dict(ls.open(folder / "counts.npy", dims=("neuron", "trial", "stimulus")).sizes)
    {'neuron': 4, 'trial': 2, 'stimulus': 3}
    """

    def read(given: str, place: Place) -> Any:
        # A link may lead to a file that is named by its hash, as in a download cache.
        typed = PurePath(given).suffix.lower()
        suffix = typed if typed in (*FORMATS, ".npy") else PurePath(place.name).suffix
        place = staging.current(place) if isinstance(place, Path) else place
        return read_array(place, variable, dims, suffix)

    if join not in get_args(RecordingJoin):
        raise ValueError(f"join must be one of {get_args(RecordingJoin)}; got {join!r}.")
    if isinstance(path, str) or not isinstance(path, Iterable):
        return read(as_typed(path), locate(path, storage_options))
    paths = list(map(as_typed, path))
    urls = {each for each in paths if isinstance(locate(each), Remote)}
    places = [locate(each, storage_options if each in urls or not urls else None) for each in paths]
    if not places:
        raise ValueError("The list of paths is empty. Check the pattern that made it.")
    if repeated := [place for place, count in Counter(places).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is in the list more than once.")
    with Work("Opening"), ThreadPoolExecutor(_STORES_AT_ONCE if urls else 1) as pool:
        opened = steps(pool.map(read, paths, places), len(paths))
        return joined(dict(zip(paths, opened, strict=True)), join)


def _written_format(target: Place) -> ModuleType:
    formats = {".zarr": zarr_format} if isinstance(target, Remote) else FORMATS
    if (suffix := PurePath(target.name).suffix.lower()) not in formats:
        raise ValueError(
            f"The path must end in one of {list(formats)}, to give the format; got {target}."
        )
    return formats[suffix]
