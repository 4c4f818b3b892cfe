"""Tell whether a file has changed, without reading it."""

import errno
import os
import time
from collections.abc import Iterable
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple

from labeledsim.io.places import Place, Remote

_SECOND = 10**9
_KERNEL_TICK = _SECOND // 100
_DIGESTS = ("ETag", "etag", "CRC")
_TIMES = ("LastModified", "Last-Modified", "last_modified", "mtime", "created")
"""What fsspec's file systems call the time of the last write."""


class Version(NamedTuple):
    """What a file system says of a file's contents. Every write changes it."""

    size: int | None
    mark: int | str | None
    time: int | None
    """Of the last change, in nanoseconds."""
    exact: bool = False
    """Whether the mark tells apart two writes that have the same time."""

    @property
    def tick(self) -> int:
        """How finely the time is kept: by many servers, only to the second."""
        return _KERNEL_TICK if self.time is None or self.time % _SECOND else _SECOND


def version_of(file: Place) -> Version | None:
    """Return None if the file is absent. Any other failure is raised."""
    try:
        if isinstance(file, Remote):
            info = file.info()
            digest = next((info[name] for name in _DIGESTS if info.get(name)), None)
            written = next((_nanoseconds(info[name]) for name in _TIMES if info.get(name)), None)
            # A web server's ETag is often made from the time.
            return Version(info.get("size"), digest, written, bool(digest) and not file.on_web)
        status = file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    # A program that copies files can set the mtime back, but not the ctime.
    return Version(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def exists(file: Place) -> bool:
    return version_of(file) is not None


def settle(versions: Iterable[Version | None]) -> None:
    """Wait, if a file is so new that a write now would get the same time as the last."""
    now = time.time_ns()
    waits = [
        each.time + each.tick - now
        for each in versions
        if each and each.time and not each.exact and abs(now - each.time) < each.tick
    ]
    if waits:
        time.sleep((max(waits) + _KERNEL_TICK) / _SECOND)


def next_moment(tick: int) -> int:
    """Wait for, and return, a time that no earlier write has reached and every later one will."""
    now = time.time_ns()
    moment = now + 1 if tick < _SECOND else (now // tick + 1) * tick
    time.sleep((moment - now + _KERNEL_TICK) / _SECOND)
    return moment


def flush(file: Path) -> None:
    """Wait until a file is on its disk."""
    with file.open("rb") as stream:
        try:
            os.fsync(stream.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EROFS, errno.EBADF):  # Not supported here.
                raise


def replaced(what: object) -> OSError:
    return OSError(f"{what} was changed, moved or overwritten after it was opened. Open it again.")


def _nanoseconds(when: Any) -> int:
    if isinstance(when, str):
        when = datetime.fromisoformat(when) if when[0].isdigit() else parsedate_to_datetime(when)
    return round((when.timestamp() if isinstance(when, datetime) else when) * 10**6) * 1000
