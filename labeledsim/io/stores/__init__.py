"""Save and open arrays and results."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, get_args

import xarray as xr

from labeledsim.io.lazy import streamed
from labeledsim.io.places import PathLike, Place, Remote, StorageOptions, as_typed, locate
from labeledsim.io.stores import zarr_format
from labeledsim.io.stores.archives import joined
from labeledsim.io.stores.encoding import encode
from labeledsim.io.stores.files import FORMATS, read_array
from labeledsim.model.options import Join

_CONCURRENT_REQUESTS = 16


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
        Replace an existing local store. Anything else at ``path`` is never replaced.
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
    with _in_place(target) if isinstance(target, Remote) else staged(target, overwrite) as new:
        kind.write(dataset, new)


@contextmanager
def staged(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Give a place to write a store, which becomes ``path`` only if the block ends well."""
    target = locate(path)
    if isinstance(target, Remote):
        raise ValueError(f"{target} is a URL. Write to a local path, and copy it with ls.save.")
    kind = _written_format(target)
    _check_free(target, kind, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(
        ".partial", f".{target.name}.", target.parent, ignore_cleanup_errors=True
    ) as staging:
        yield Path(staging, "new")
        _check_free(target, kind, overwrite)
        _swap(Path(staging), target)


@contextmanager
def _in_place(target: Remote) -> Iterator[Remote]:
    """Claim a URL that holds nothing, and clear it again if the block fails."""
    try:
        if target.exists():
            raise FileExistsError
        zarr_format.claim(target)
    except FileExistsError:
        raise FileExistsError(
            f"{target} exists. An object store cannot swap one store for another, so nothing "
            "there is overwritten. Save under a new name, or delete it first."
        ) from None
    try:
        yield target
    except BaseException:
        with suppress(OSError):
            target.remove()
        raise


def open(
    path: PathLike | Iterable[PathLike],
    *,
    variable: Hashable | None = None,
    dims: Sequence[Hashable] | None = None,
    storage_options: StorageOptions | None = None,
    join: Join = "exact",
) -> Any:
    """Open a Zarr store, a netCDF file or a ``.npy`` file lazily, in chunks that stream well.

    Returns what was saved: a DataArray, or a Dataset for a result with several variables.
    Brain-Score's assemblies and activations come in our data model. Labels are read now and
    responses when they are needed. A missing or corrupt chunk of a store that ``save`` wrote is an
    ``OSError``.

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
    join : {"exact", "inner"}
        For a list: whether all must have the same stimuli, or those that all have are used.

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
        if isinstance(place, Path) and not place.exists() and _previous(place).exists():
            place = _previous(place)
        return read_array(place, variable, dims, suffix)

    if join not in get_args(Join):
        raise ValueError(f"join must be one of {get_args(Join)}; got {join!r}.")
    if isinstance(path, str) or not isinstance(path, Iterable):
        return read(as_typed(path), locate(path, storage_options))
    paths = list(map(as_typed, path))
    urls = {each for each in paths if isinstance(locate(each), Remote)}
    places = [locate(each, storage_options if each in urls or not urls else None) for each in paths]
    if not places:
        raise ValueError("The list of paths is empty. Check the pattern that made it.")
    if repeated := [place for place, count in Counter(places).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is in the list more than once.")
    with ThreadPoolExecutor(_CONCURRENT_REQUESTS if urls else 1) as pool:
        return joined(dict(zip(paths, pool.map(read, paths, places), strict=True)), join)


def _written_format(target: Place) -> ModuleType:
    formats = {".zarr": zarr_format} if isinstance(target, Remote) else FORMATS
    if (suffix := PurePath(target.name).suffix.lower()) not in formats:
        raise ValueError(
            f"The path must end in one of {list(formats)}, to give the format; got {target}."
        )
    return formats[suffix]


def _previous(target: Path) -> Path:
    """Return where the old store waits, and is still found, between the two moves of a swap."""
    return target.with_name(f".{target.name}.previous")


def _check_free(target: Path, kind: ModuleType, overwrite: bool) -> None:
    if not overwrite and (target.exists() or _previous(target).exists()):
        raise FileExistsError(f"{target} exists. Pass overwrite=True to replace it.")
    if target.exists() and not kind.is_store(target):
        raise FileExistsError(
            f"{target} is not a store, or holds other files too, so it is not replaced. "
            "Move it, or choose another path."
        )


def _swap(staging: Path, target: Path) -> None:
    """Put the new store in place. Whatever it replaces ends up in ``staging``."""
    previous = _previous(target)
    if target.is_dir():
        if previous.exists():
            previous.rename(staging / "older")
        target.rename(previous)
    try:
        (staging / "new").replace(target)
    finally:
        if previous.exists():
            previous.rename(staging / "old" if target.exists() else target)
