"""Save and open arrays and results."""

import os
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any
from uuid import uuid4

import xarray as xr

from labeledsim.io import netcdf_format, zarr_format
from labeledsim.io.chunks import streaming_chunk
from labeledsim.io.encoding import decode, encode, is_ours
from labeledsim.model.sides import unread

_FORMATS = {".zarr": zarr_format, ".nc": netcdf_format, ".nc4": netcdf_format}
PathLike = str | os.PathLike[str]


def save(x: xr.DataArray | xr.Dataset, path: PathLike, overwrite: bool = False) -> None:
    """Write an array or a result to Zarr (``.zarr``) or netCDF (``.nc``), with checksums.

    Lazy data is streamed. The store is written beside ``path`` and moved into place when complete,
    so a save that fails leaves what was there, and an array may be saved over its own source.

    Parameters
    ----------
    overwrite : bool
        Replace an existing store. Anything else at ``path`` is never replaced.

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
    _, kind = _locate(path)
    dataset = encode(x)
    for name, variable in dataset.data_vars.variables.items():
        if unread(variable) is variable:
            chunks = dict(zip(variable.dims, streaming_chunk(variable), strict=True))
            dataset[name] = variable.chunk(chunks, name=f"read-{uuid4().hex}")
    with staged(path, overwrite) as new:
        kind.write(dataset, new)


@contextmanager
def staged(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Give a place to write a store, which becomes ``path`` only if the block ends well."""
    target, kind = _locate(path)
    _check_free(target, kind, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(
        ".partial", f".{target.name}.", target.parent, ignore_cleanup_errors=True
    ) as staging:
        with warnings.catch_warnings():
            # The manifest lists the coordinates, so nothing is lost.
            warnings.filterwarnings("ignore", "coordinate .* has a space in its name")
            yield Path(staging, "new")
        _check_free(target, kind, overwrite)
        _swap(Path(staging), target)


def open(path: PathLike, *, variable: Hashable | None = None) -> Any:
    """Open a Zarr store or a netCDF file lazily, in chunks that stream well.

    Returns what was saved: a DataArray, or a Dataset for a result with several variables. Labels
    are read now and responses when they are needed. A missing or corrupt chunk of a store that
    ``save`` wrote is an ``OSError``.

    Parameters
    ----------
    variable : name, optional
        The variable to return. Needed for another program's file that has several.
    """
    target, kind = _locate(path)
    if not target.exists() and _previous(target).exists():
        target = _previous(target)
    if not target.exists():
        raise FileNotFoundError(f"There is nothing at {target}.")
    stored = kind.read(target)
    ours = is_ours(stored.attrs, target)
    opened = decode(stored) if ours else stored
    if isinstance(opened, xr.DataArray):
        if variable not in (None, opened.name, *stored.data_vars):
            raise ValueError(f"{target} has no variable {variable!r}, only {opened.name!r}.")
        return opened
    names = list(opened.data_vars)
    if variable is None and ours:
        return opened
    if variable is None and len(names) == 1:
        return opened[names[0]].assign_attrs(opened.attrs | opened[names[0]].attrs)
    if variable not in names:
        raise ValueError(f"{target} has the variables {names}. Choose one with variable=.")
    return opened[variable]


def _locate(path: PathLike) -> tuple[Path, ModuleType]:
    if "://" in str(path):
        raise ValueError(f"{path} is a URL, and only local paths are supported.")
    given = Path(path).expanduser()
    if given.suffix.lower() not in _FORMATS:
        raise ValueError(
            f"The path must end in one of {list(_FORMATS)}, to give the format; got {given}."
        )
    # Workers may have another working directory.
    return given.resolve(), _FORMATS[given.suffix.lower()]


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
