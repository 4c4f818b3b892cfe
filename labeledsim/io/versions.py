"""Tell whether a file has changed, without reading it."""

import errno
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple

from labeledsim.io.places import Place, Remote
from labeledsim.io.replies import WHOLE

_SECOND = 10**9
_KERNEL_TICK = _SECOND // 100
_DIGESTS = ("ETag", "etag", "CRC")
_TIMES = ("LastModified", "Last-Modified", "last_modified", "mtime")
"""What fsspec's file systems call the time of the last write."""


class Version(NamedTuple):
    """What a file system says of a file's contents. Every write changes it."""

    size: int | None
    mark: int | str | None
    time: int | None
    """Of the last change, in nanoseconds."""
    exact: bool = False
    """Whether the mark tells apart two writes that have the same time."""


def _tick(time: int) -> int:
    """Return how finely a time is kept: by many servers, only to the second."""
    return _KERNEL_TICK if time % _SECOND else _SECOND


def version_of(file: Place) -> Version | None:
    """Return None if the file is absent. Any other failure is raised."""
    try:
        if isinstance(file, Remote):
            return _remote_version(file.info(), file.on_web)
        return _local_version(file.stat())
    except FileNotFoundError, NotADirectoryError:
        return None


def read_version(file: Place, span: slice = WHOLE) -> tuple[bytes | None, Version | None]:
    """Return some bytes of a file, or None if it is absent, and its version if they show it."""
    try:
        if isinstance(file, Remote):
            content, info = file.fetch(span)
            version = _remote_version(info, file.on_web)
            shown = version.size is not None and (version.mark or version.time)
            return content, version if shown else None
        if span == WHOLE:
            return file.read_bytes(), None
        with file.open("rb") as stream:
            start, stop, _ = span.indices(os.fstat(stream.fileno()).st_size)
            stream.seek(start)
            return stream.read(stop - start), None
    except FileNotFoundError, NotADirectoryError:
        return None, None


def _remote_version(info: Mapping[str, Any], on_web: bool) -> Version:
    digest = next((info[name] for name in _DIGESTS if info.get(name)), None)
    written = next((_nanoseconds(info[name]) for name in _TIMES if info.get(name)), None)
    # A web server's ETag is often made from the time.
    return Version(info.get("size"), digest, written, bool(digest) and not on_web)


def _local_version(status: os.stat_result) -> Version:
    # A program that copies files can set the mtime back, but not the ctime. On Windows, though,
    # that is when the file was created.
    changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    return Version(status.st_size, status.st_mtime_ns, changed)


def exists(file: Place) -> bool:
    return version_of(file) is not None


def settle(versions: Iterable[Version | None]) -> bool:
    """Wait, and say so, if a file is so new that a write now would get the time that it has."""
    now = time.time_ns()
    waits = [
        each.time + _tick(each.time) - now
        for each in versions
        if each and each.time and not each.exact and abs(now - each.time) < _tick(each.time)
    ]
    if waits:
        time.sleep((max(waits) + _KERNEL_TICK) / _SECOND)
    return bool(waits)


def next_moment(files: Sequence[Place]) -> int | None:
    """Wait for, and return, a time that only later writes in these files' folders will reach.

    It is by the clock that stamps the files, which may differ from ours, or None if there is none.
    """
    if isinstance(files[0], Remote) and (now := files[0].server_time()) is not None:
        latest = _nanoseconds(now)
    else:
        try:
            latest = max((each for file in files for each in _times_in(file.parent)), default=0)
        except PermissionError:
            return None
        # A time in the future may be from a clock that has since been set back.
        if not 0 < latest <= time.time_ns():
            return None
    tick = _tick(latest)
    time.sleep((tick + _KERNEL_TICK) / _SECOND)
    return (latest // tick + 1) * tick


def _times_in(folder: Place) -> Iterator[int]:
    """List when each file at any depth, and each local folder, was last changed."""
    if isinstance(folder, Remote):
        infos = [] if folder.on_web else folder.infos()
        yield from (_remote_version(info, on_web=False).time or 0 for info in infos)
        return
    yield _local_version(folder.stat()).time or 0
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # A broken link, or a writer's temporary file.
                if entry.is_dir():
                    yield from _times_in(folder / entry.name)
                else:
                    yield _local_version(entry.stat()).time or 0


def flush(file: Path) -> None:
    """Wait until a file is on its disk."""
    with file.open("rb") as stream:
        try:
            os.fsync(stream.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EROFS, errno.EBADF):  # Not supported here.
                raise


def replaced(what: object) -> OSError:
    return OSError(
        f"{what} was changed, moved or overwritten after it was opened. Open it again. "
        "(To a file system, new permissions and hard links are changes too.)"
    )


def _nanoseconds(when: Any) -> int:
    if isinstance(when, str):
        when = datetime.fromisoformat(when) if when[0].isdigit() else parsedate_to_datetime(when)
    return round((when.timestamp() if isinstance(when, datetime) else when) * 10**6) * 1000
