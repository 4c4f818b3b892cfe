"""Zarr stores, in a folder or at a URL."""

import json
import os
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import xarray as xr
from dask.base import tokenize

from labeledsim.io.chunk_files import WatchedChunks, watch
from labeledsim.io.chunks import final_dims, read_chunk, whole_box
from labeledsim.io.lazy import Stored, Watched
from labeledsim.io.places import Place, Remote, for_each, read_if_there
from labeledsim.io.stores import format_1
from labeledsim.io.stores.conventions import as_dataset, coordinate_names, decoded_whole
from labeledsim.io.stores.encoding import NO_NAME, VERSION, check_version
from labeledsim.io.stores.zarr_arrays import UNNAMED, Metadata, ZarrArray, open_array
from labeledsim.io.stores.zarr_chunks import ALL_WRITTEN, DAMAGED, has_our_codecs
from labeledsim.io.stores.zarr_writing import UNFINISHED
from labeledsim.io.stores.zarr_writing import write as write
from labeledsim.io.versions import exists, read_version, settle
from labeledsim.model.roles import Variable

_NODES = ("zarr.json", ".zarray", ".zgroup")
_BOOKKEEPING = {*_NODES, ".zattrs", ".zmetadata", ALL_WRITTEN, ".DS_Store"}
_CHUNK_OR_FOLDER = re.compile(r"(c|\d+)(\.\d+)*(\.[0-9a-f]{32}\.partial)?")


class _CorruptError(OSError):
    """A metadata file was read, and makes no sense."""


def read(path: Place, dims: Sequence[Hashable] | None = None) -> xr.Dataset:
    """Return a group's variables, or a bare array as the only one. ``dims`` guides the chunks."""
    root_file, content = _root_file(path)
    # Labels from one store must not meet the values of another that takes its place.
    with root_file.unchanged():
        root = _with_attributes(path, _parsed(root_file.file, content) or {})
        attrs: dict[Hashable, Any]
        if _is_array(root):
            attrs, arrays = {}, {NO_NAME: open_array(path, root, "")}
        else:
            attrs, arrays = _group(path, root)
        headers = {name: each.header for name, each in arrays.items()}
        coords = coordinate_names(headers, attrs)
        bulk = [name for name, each in headers.items() if name not in coords and each.is_bulk()]
        watched = dict(zip(bulk, watch([arrays[name].files for name in bulk]), strict=True))

        def variable(name: str) -> Variable:
            array = arrays[name]
            if name in watched:
                return _lazy(array, watched[name], dims)
            return decoded_whole(name, array.values[whole_box(array.header.shape)], headers)

        variables = dict(zip(arrays, for_each(variable, arrays, path), strict=True))
    try:
        return as_dataset(variables, coords, attrs)
    except ValueError as error:
        raise ValueError(
            f"The arrays of {path} do not fit together: {error}. If xarray appended to some of "
            "them, append to the others too."
        ) from None


def is_array_of_ours(path: Place) -> bool:
    """Say whether a path leads inside a store, past its labels and its check of completeness."""
    if not path.parent.name.endswith(".zarr"):
        return False
    return has_our_codecs(_json(path / "zarr.json") or {}) and exists(path.parent / "zarr.json")


def lacks_dim_names(x: xr.DataArray) -> bool:
    return any(str(dim).startswith(UNNAMED) for dim in x.dims)


def why_not_one_store(path: Path) -> str | None:
    """Name something in a folder that is not part of one group of arrays, if there is any."""
    if not path.is_dir():
        return "it is a file"
    entries = [each for each in path.iterdir() if each.name not in _BOOKKEEPING]
    root = _node_if_intact(path)
    if root and _is_array(root):
        return _why_not_only_chunks(path)
    listed = _consolidated_names(path, root or {})
    for entry in entries:
        # A damaged store may be replaced: an array's metadata may be corrupt, or lost.
        node = _node_if_intact(entry)
        is_array = node is None or _is_array(node or listed.get(entry.name, {}))
        if root == {} or entry.suffix == ".zarr" or not entry.is_dir() or not is_array:
            return f"it holds {entry}"
    return next(filter(None, map(_why_not_only_chunks, entries)), None)


def _why_not_only_chunks(array: Path) -> str | None:
    for folder, folders, files in os.walk(array, onerror=_raise):
        own = _BOOKKEEPING if folder == str(array) else {".DS_Store"}
        for name in (*folders, *files):
            if name not in own and not _CHUNK_OR_FOLDER.fullmatch(name):
                return f"it holds {Path(folder, name)}"
    return None


def _node_if_intact(folder: Path) -> Metadata | None:
    try:
        return _node(folder)
    except _CorruptError:
        return None


def _raise(error: OSError) -> None:
    raise error


def _json(file: Place) -> dict[str, Any] | None:
    return _parsed(file, read_if_there(file))


def _parsed(file: Place, content: bytes | None) -> dict[str, Any] | None:
    try:
        return None if content is None else dict(json.loads(content))
    except ValueError, TypeError:
        raise _CorruptError(f"The metadata in {file} is corrupt. {DAMAGED}") from None


def _node(folder: Place, names: Sequence[str] = _NODES) -> Metadata:
    """Return the metadata of an array or a group, which is empty if the folder is neither."""
    return _with_attributes(folder, next(filter(None, (_json(folder / n) for n in names)), {}))


def _with_attributes(folder: Place, metadata: dict[str, Any]) -> Metadata:
    """Add the attributes that Zarr's format 2 keeps in a file of their own."""
    if metadata.get("zarr_format") == 2:
        metadata["attributes"] = _json(folder / ".zattrs") or {}
    return metadata


def _is_array(metadata: Metadata) -> bool:
    return "shape" in metadata


def _root_file(path: Place) -> tuple[Watched, bytes | None]:
    """Start to watch a store's own metadata file, and then read it."""
    for file in (path / name for name in _NODES):
        content, version = read_version(file)
        if version is not None and not settle([version]):
            return Watched(file, version), content  # One reply gave the content and its version.
        if content is not None and (watched := Watched.of(file)).version is not None:
            return watched, read_if_there(file)
    if next(path.files(), None) if isinstance(path, Remote) else exists(path):
        raise ValueError(f"{path} is not a Zarr store: it has no metadata.")
    raise FileNotFoundError(f"There is nothing at {path}.")


def _group(path: Place, root: Metadata) -> tuple[dict[Hashable, Any], dict[str, ZarrArray]]:
    """Return a group's attributes and its arrays."""
    attrs: dict[Hashable, Any] = dict(root.get("attributes") or {})
    check_version(attrs.get(VERSION), path)
    arrays = {} if UNFINISHED in attrs else _arrays(path, root, ours=VERSION in attrs)
    if UNFINISHED in attrs or format_1.is_unfinished(root, [a.header for a in arrays.values()]):
        raise OSError(
            f"{path} is incomplete: the save that made it has not finished. "
            "If it was stopped, delete the store and save it again."
        )
    return attrs, arrays


def _arrays(path: Place, root: Metadata, ours: bool) -> dict[str, ZarrArray]:
    """Open a group's arrays from their own metadata, as the consolidated copy may be stale."""
    listed = _consolidated_names(path, root)
    # A member is most likely in its group's format.
    files = _NODES if root.get("zarr_format") == 3 else (*_NODES[1:], _NODES[0])

    def nodes_of(names: Collection[str]) -> dict[str, Metadata]:
        found = for_each(lambda name: _node(path / name, files), names, path)
        return dict(zip(names, found, strict=True))

    requests: list[Callable[[], Any]] = [partial(_members, path, listed), partial(nodes_of, listed)]
    present, nodes = for_each(call, requests, path)
    nodes |= nodes_of(present - {*listed})
    names = sorted(nodes)
    # Another program may have deleted an array, and not have consolidated the metadata again.
    expected = [
        name for name, each in listed.items() if ours or has_our_codecs(each) or not present
    ]
    if lost := [name for name in expected if not nodes[name]]:
        raise OSError(f"{path} is damaged: it has lost {lost}. {DAMAGED}")
    arrays = [name for name in names if _is_array(nodes[name])]
    if not arrays and (groups := [name for name in names if nodes[name]]):
        raise ValueError(f"{path} has only the groups {groups}. Open one, as {path / groups[0]}.")
    opened = for_each(lambda name: open_array(path / name, nodes[name], name), arrays, path)
    return dict(zip(arrays, opened, strict=True))


def _members(path: Place, listed: Collection[str]) -> set[str]:
    """List a group's folder. If that is refused, the names in its metadata will have to do."""
    try:
        return {each.name for each in path.iterdir()} - _BOOKKEEPING
    except (FileNotFoundError, PermissionError) as error:  # As from most web servers.
        if not listed:
            raise OSError(
                f"{path} cannot be listed ({error}), and has no consolidated metadata that names "
                "its arrays. Open one of them by its own path."
            ) from None
        return set()


def _consolidated_names(path: Place, root: Metadata) -> dict[str, Metadata]:
    """Return the members that a group's consolidated metadata lists, with what it says of each."""
    if root.get("zarr_format") == 2:
        files = (_json(path / ".zmetadata") or {}).get("metadata", {})
        members = {key.rpartition("/")[0]: each for key, each in files.items()}
    else:
        members = (root.get("consolidated_metadata") or {}).get("metadata", {})
    return {name: each for name, each in members.items() if name and "/" not in name}


def _lazy(array: ZarrArray, watched: WatchedChunks, dims: Sequence[Hashable] | None) -> Variable:
    header, folder = array.header, array.files.folder
    opened = partial(nullcontext, watched.guarding(array.values))
    remote = not isinstance(folder, Path)
    stored = Stored(opened, header.shape, header.dtype, array.unit, remote=remote, fresh=True)
    chunk = (
        array.unit if array.streams else read_chunk(header, array.unit, final_dims(header, dims))
    )
    # Two openings share a name only if every file is known to be the same.
    known = isinstance(folder, Path) and watched.since is None
    token = tokenize(repr((str(folder), watched.versions, header, chunk))) if known else None
    return header.lazy(stored, chunk, token)
