"""What the commands read and write."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from labeledsim.cli.messages import flag
from labeledsim.io import stores
from labeledsim.io.nwb import from_nwb
from labeledsim.io.places import locate

_OPENING = {"variable", "dims", "join"}


def read(paths: Sequence[str], storage_options: dict[str, Any] | None, **options: Any) -> Any:
    """Open any source that the library reads, by its suffix."""
    if not any(map(is_nwb, paths)):
        refuse(set(options) - _OPENING, "is for NWB files")
        source = paths[0] if len(paths) == 1 else paths
        return stores.open(source, **options, **for_url(paths[0], storage_options))
    if len(paths) > 1:
        raise ValueError("Convert NWB files one at a time, and then join the stores.")
    refuse(set(options) & _OPENING, "is not for NWB files")
    return from_nwb(paths[0], **options, **for_url(paths[0], storage_options))


def read_side(
    paths: Sequence[str],
    storage_options: dict[str, Any] | None,
    options: dict[str, Any],
    suffix: str = "",
    **joining: str,
) -> Any:
    """Open one side of an analysis lazily, and take the options for that out of ``options``."""
    if path := next(filter(is_nwb, paths), None):
        raise ValueError(
            f"{path} is an NWB file. Count its spikes with `labeledsim convert` first."
        )
    opening = {name: options.pop(name + suffix, None) for name in ("variable", "dims")}
    try:
        return read(paths, storage_options, **opening, **joining)
    except ValueError as error:
        raise ValueError(
            re.sub(r"(?<!\S)(variable|dims)\b(?==)", rf"\1{suffix}", str(error))
        ) from error


def is_nwb(path: str) -> bool:
    return path.lower().rstrip("/").endswith((".nwb", ".nwb.zarr"))


def is_url(path: str) -> bool:
    return "://" in path


def for_url(path: str, storage_options: dict[str, Any] | None) -> dict[str, Any]:
    """One set of options serves all URLs of a command, and none of its local paths."""
    return {"storage_options": storage_options} if is_url(path) else {}


def refuse(names: set[str], reason: str) -> None:
    if names:
        raise ValueError(f"{flag(min(names))} {reason}. Leave it out.")


def check_out(out: str | None, overwrite: bool, *sources: str | None) -> None:
    """Raise now whatever would stop a result from being saved after a long computation."""
    if out is None:
        return
    target = locate(out)
    for source in map(locate, filter(None, sources)):
        if isinstance(source, Path) and isinstance(target, Path) and _nested(source, target):
            raise ValueError(f"--out would alter the input {source}. Choose another path.")
    stores.check_target(out, overwrite)


def _nested(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
