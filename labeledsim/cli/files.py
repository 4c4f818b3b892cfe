"""What the commands read."""

from collections.abc import Sequence
from typing import Any

from labeledsim.cli.messages import about_other, flag
from labeledsim.io import stores
from labeledsim.io.nwb import from_nwb
from labeledsim.io.places import Remote, locate

_OPENING = {"variable", "dims", "join"}


def read(paths: Sequence[str], storage_options: dict[str, Any] | None, **options: Any) -> Any:
    """Open any source that the library reads, by its suffix."""
    if not any(map(is_nwb, paths)):
        refuse(set(options) - _OPENING, "is for NWB files")
        source = paths[0] if len(paths) == 1 else paths
        return stores.open(source, **options, **for_urls(paths, storage_options))
    if len(paths) > 1:
        raise ValueError("Convert NWB files one at a time, and then join the stores.")
    refuse(set(options) & _OPENING, "is not for NWB files")
    return from_nwb(paths[0], **options, **for_urls(paths, storage_options))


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
        if not suffix:
            raise
        raise ValueError(about_other(str(error))) from error


def is_nwb(path: str) -> bool:
    return path.lower().rstrip("/").endswith((".nwb", ".nwb.zarr"))


def is_url(path: str) -> bool:
    return isinstance(locate(path), Remote)


def for_urls(paths: Sequence[str], storage_options: dict[str, Any] | None) -> dict[str, Any]:
    """One set of options serves all URLs of a command, and none of its local paths."""
    return {"storage_options": storage_options} if any(map(is_url, paths)) else {}


def refuse(names: set[str], reason: str) -> None:
    if names:
        raise ValueError(f"{flag(min(names))} {reason}. Leave it out.")
