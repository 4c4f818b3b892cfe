"""The limits that Linux's control groups put on this process, as in a batch job or a container.

A limit may be on the process's own group or on any group above it. Dask looks in only one place.
"""

from collections.abc import Iterator
from functools import cache
from math import ceil, inf
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Limits(NamedTuple):
    """The most bytes and cores, or infinity where there is no limit."""

    memory: float
    cores: float


@cache
def cgroup_limits(proc: Path = Path("/proc/self")) -> Limits:
    """Return the tightest limits on the process that the folder ``proc`` describes."""
    memory = [
        size
        for group in _groups(proc, "memory")
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
        for size in _numbers(group / name)
    ]
    quotas = [
        _numbers(group / "cpu.max")
        or _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        for group in _groups(proc, "cpu")
    ]
    cores = [ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]
    return Limits(min(memory, default=inf), min(cores, default=inf))


def _groups(proc: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of the process's group and of those above it, in both versions."""
    for membership in _text(proc / "cgroup").splitlines():
        _, controllers, path = membership.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own = PurePosixPath(path)
        # Version 2 has a single tree, and names no controllers.
        for top, folder in _mounts(proc, controller if controllers else None):
            for group in (own, *own.parents):
                if group.is_relative_to(top):
                    yield folder / group.relative_to(top)


def _mounts(proc: Path, controller: str | None) -> Iterator[tuple[str, Path]]:
    """Yield the top group that each mount of a tree shows, and where. A container sees a branch."""
    for line in _text(proc / "mountinfo").splitlines():
        fields = line.split(" ")
        top, folder, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        if (kind == "cgroup" and controller in options) if controller else kind == "cgroup2":
            yield top, Path(folder)


def _numbers(file: Path) -> list[int]:
    """Return a file's numbers, without the "max" or the -1 that stands for no limit."""
    return [int(word) for word in _text(file).split() if word.isdigit()]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except FileNotFoundError, PermissionError:  # Not Linux, no such limit, or a sandbox.
        return ""
