"""Open an NWB file wherever it lies, and put other libraries' failures in one line."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from traceback import walk_tb
from typing import Any

from labeledsim.extras import need
from labeledsim.io.places import Place, StorageOptions, locate, reason
from labeledsim.io.versions import exists

_BLOCK_BYTES = 2**16
"""HDF5 scatters small records among the bulk, and each that is read costs a block."""
_IF_TRUSTED = (
    " If you trust it, start Python with NUMCODECS_ALLOW_UNSAFE_PICKLE_DECODE=1 in its environment,"
    " and pass hdmf_zarr.NWBZarrV2IO(path, 'r', allow_pickle=True).read()."
)


@contextmanager
def opened(source: Any, storage_options: StorageOptions | None) -> Iterator[tuple[Any, str]]:
    """Give an ``NWBFile`` and its name. One that the caller opened is left open."""
    pynwb = need("pynwb", "Reading NWB files")
    if isinstance(source, pynwb.NWBFile):
        if storage_options:
            raise ValueError("storage_options is for URLs, and this NWB file is open already.")
        name = str(source.container_source or "The NWBFile")
        with _in_one_line(name, Path(), " If it has been closed, pass its path instead."):
            yield source, name
        return
    if isinstance(source, import_module("hdmf.backends.io").HDMFIO):
        raise TypeError("This is the reader of an NWB file. Pass what its read() returns.")
    place = locate(source, storage_options)
    in_zarr = _is_zarr(place)
    if not in_zarr and not exists(place):
        raise FileNotFoundError(f"There is nothing at {place}.")
    with _in_one_line(str(place), place), ExitStack() as stack:
        with warnings.catch_warnings():
            # pynwb warns of flaws in any part of the file. The parts in use are checked here.
            warnings.simplefilter("ignore")
            if in_zarr:
                io = _zarr_io(place)
            elif isinstance(place, Path):
                io = pynwb.NWBHDF5IO(place, "r")
            else:
                stream = stack.enter_context(place.stream(_BLOCK_BYTES))
                io = pynwb.NWBHDF5IO(file=stack.enter_context(import_module("h5py").File(stream)))
            nwb = stack.enter_context(io).read()
        yield nwb, str(place)


def _is_zarr(place: Place) -> bool:
    if isinstance(place, Path):
        return place.is_dir()
    # The name says little: DANDI's have no suffix, and published stores often end in ".nwb".
    with suppress(OSError):
        return exists(place / ".zgroup") or exists(place / "zarr.json")
    return place.name.lower().endswith(".zarr")


def _zarr_io(place: Place) -> Any:
    hdmf_zarr = need("hdmf_zarr", "Reading NWB-Zarr")
    options = None if isinstance(place, Path) else dict(place.address.options)
    older = hdmf_zarr.is_zarr_v2_file(str(place), options)
    kind = hdmf_zarr.NWBZarrV2IO if older else hdmf_zarr.NWBZarrIO
    return kind(str(place), "r", storage_options=options)


@contextmanager
def _in_one_line(name: str, place: Place, hint: str = "") -> Iterator[None]:
    try:
        yield
    except ImportError, MemoryError, Warning:
        raise
    except Exception as error:
        *_, (frame, _) = walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("labeledsim."):
            raise
        cause = f"{type(error).__name__}: {reason(error, place)}"
        if isinstance(error, import_module("hdmf.build").ConstructError):
            # Its first argument prints all that the part holds.
            cause = f"its part {error.args[0].path.removeprefix('root')} is flawed. {error.args[1]}"
        if "allow_pickle" in cause:
            cause, hint = "it holds pickles, which can run any code", _IF_TRUSTED
        cause = " ".join(cause.split())[:500].rstrip(".")
        # The error behind a URL's may show its credentials.
        raise OSError(f"{name} cannot be read as an NWB file: {cause}.{hint}") from (
            error if isinstance(place, Path) else None
        )
