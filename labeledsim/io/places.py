"""Where a store lies: at a local path, or at a URL that answers to the same few methods."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, Self
from urllib.parse import quote, unquote

from labeledsim.extras import need
from labeledsim.io import replies
from labeledsim.io.concurrency import CONCURRENT_REQUESTS, concurrently
from labeledsim.io.replies import WHOLE, Reply, speaks

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any]
_CREDENTIALS_IN_URL = re.compile(
    r"""
    ^(?!https?:)\w+://[^/]*:.*@          # A password, which may hold a slash,
    | ://[^/]*:(?!\d+/).*@               # unlike a web server's port.
    | https?://[^/]*@                    # A token.
    | \?
    """,
    re.VERBOSE,
)
_S3 = ("s3://", "s3a://")
_URL_MADE_A_PATH = re.compile(r"[a-z][a-z0-9]+:/(?!/)")
_SECRET_OPTION = re.compile("key|secret|token|password|auth|credential|connection", re.IGNORECASE)


@dataclass(frozen=True)
class _Address:
    """A URL as it was given, with the options that reach it. They are never shown or hashed."""

    url: str
    options: StorageOptions = field(repr=False, compare=False)

    def __reduce__(self) -> Any:
        return type(self), (self.url, self.options)

    @cached_property
    def connection(self) -> tuple[Any, str]:
        """The file system and the URL's key in it. A zip file's index is read only once."""
        import fsspec

        filesystem, key = fsspec.url_to_fs(self.url, **self.options)
        return filesystem, key


@dataclass(frozen=True)
class Remote:
    """A place at or below a URL.

    It has no ``exists``, because fsspec's answers False when a request fails.
    """

    address: _Address
    below: str = ""

    def __str__(self) -> str:
        before, path, after = self._links()
        return before + path + after

    def __dask_tokenize__(self) -> str:
        return str(self)

    def __truediv__(self, name: str) -> Self:
        return replace(self, below=f"{self.below}/{quote(name) if self.on_web else name}")

    @property
    def on_web(self) -> bool:
        return self._links()[1].startswith(("http://", "https://"))

    @property
    def on_s3(self) -> bool:
        return self.address.url.startswith(_S3)

    @property
    def parent(self) -> Self:
        before, path, after = self._links()
        protocol, _, path = path.partition("://")
        url = f"{before}{protocol}://{path.rpartition('/')[0]}{after}"
        return type(self)(replace(self.address, url=url))

    @property
    def name(self) -> str:
        return self._last_name(self._links()[1].partition("://")[2])

    def info(self) -> dict[str, Any]:
        with self._reached() as (filesystem, key):
            if speaks(filesystem, "http"):
                return _wait_for(replies.web_info, filesystem, key)
        try:
            with self._reached() as (filesystem, key):
                return _dated(filesystem, filesystem.info(key))
        except FileNotFoundError:
            # fsspec says this of any failure behind a cache, but a read tells the truth.
            self.read_bytes()
        with self._reached() as (filesystem, key):
            try:
                return _dated(filesystem, filesystem.info(key))
            except FileNotFoundError:
                raise OSError("the file is there, but the server fails to describe it") from None

    def iterdir(self) -> list[Self]:
        with self._reached() as (filesystem, key):
            # Without the slash, a web server spends a round trip on redirecting to it.
            names = filesystem.ls(f"{key}/" if speaks(filesystem, "http") else key, detail=False)
            return [self / self._last_name(each) for each in names]

    def files(self) -> Iterator[Self]:
        """List the files at any depth. Unlike fsspec's ``find``, this hides no failure."""
        try:
            with self._reached() as (filesystem, key):
                entries = filesystem.ls(key, detail=True)
        except FileNotFoundError:
            return
        for entry in entries:
            if entry["name"].strip("/") == key.strip("/"):
                yield from [self] if entry["type"] == "file" else []
                continue
            child = self / self._last_name(entry["name"])
            yield from child.files() if entry["type"] == "directory" else [child]

    def infos(self) -> list[dict[str, Any]]:
        """Describe the files at any depth, in as few requests as the file system can."""
        with self._reached() as (filesystem, key):
            return [_dated(filesystem, each) for each in filesystem.find(key, detail=True).values()]

    def server_time(self) -> float | None:
        """Ask a web server or S3 for this file's headers, which say what time it is there."""
        with self._reached() as (filesystem, key):
            if "s3" in filesystem.protocol:
                bucket, key, _ = filesystem.split_path(key)
                options = {"Bucket": bucket, "Key": key, **filesystem.req_kw}
                reply = filesystem.call_s3("head_object", **options)
                headers = reply["ResponseMetadata"]["HTTPHeaders"]
            elif "http" in filesystem.protocol:
                headers = _wait_for(replies.web_headers, filesystem, key)
            else:
                return None
        date = parsedate_tz(headers.get("date", ""))
        # A cache repeats the date of the first reply, and says how old that is.
        return None if date is None else mktime_tz(date) + float(headers.get("age", 0))

    def read_bytes(self) -> bytes:
        return self.fetch(WHOLE).content

    def fetch(self, span: slice) -> Reply:
        """Read some of the file's bytes, with whatever the same reply says of the file."""
        with self._reached() as (filesystem, key):
            if speaks(filesystem, "http"):
                return _wait_for(replies.web_reply, filesystem, key, span)
            if speaks(filesystem, "s3"):
                return _wait_for(replies.s3_reply, filesystem, key, span)
            return Reply(bytes(filesystem.cat_file(key, start=span.start, end=span.stop)), {})

    def stream(self, block_size: int) -> Any:
        """Open the file for reading at any place. Each block is fetched once, when it is needed."""
        with self._reached() as (filesystem, key):
            return filesystem.open(key, block_size=block_size, cache_type="mmap")

    def write_bytes(self, content: bytes, *, only_if_new: bool = False) -> None:
        with self._reached() as (filesystem, key):
            filesystem.pipe_file(key, content, mode="create" if only_if_new else "overwrite")

    def unlink(self) -> None:
        with self._reached() as (filesystem, key):
            filesystem.rm_file(key)  # rm would take brackets in a name for a pattern.

    def _links(self) -> tuple[str, str, str]:
        """Split a chain such as ``zip://x.zarr::day1.zip`` around the link that holds the path."""
        links = re.fullmatch(r"((?:\w+::)*)(.*?)((?:::.*)?)", self.address.url)
        assert links is not None
        return links[1], links[2] + self.below, links[3]

    def _last_name(self, key: str) -> str:
        name = PurePosixPath(key).name
        return unquote(name) if self.on_web else name

    @contextmanager
    def _reached(self) -> Iterator[tuple[Any, str]]:
        try:
            filesystem, key = self.address.connection
            yield filesystem, key + self.below
        except ImportError:
            raise
        except Exception as error:
            if isinstance(error, FileNotFoundError | FileExistsError):
                raise type(error)(f"{self}: {reason(error, self)}") from None
            refused = isinstance(error, PermissionError) or getattr(error, "status", 0) == 403
            raise (PermissionError if refused else OSError)(
                f"Cannot reach {self} ({type(error).__name__}: {reason(error, self)}). "
                "Check the URL and storage_options."
            ) from None


Place = Path | Remote


def _dated(filesystem: Any, info: Mapping[str, Any]) -> dict[str, Any]:
    """Add the time of the last write, which fsspec's memory gives only on request."""
    if speaks(filesystem, "memory") and info["type"] == "file":
        return {**info, "mtime": filesystem.modified(info["name"])}
    return dict(info)


def _wait_for[Result](
    request: Callable[..., Awaitable[Result]], filesystem: Any, *args: Any
) -> Result:
    from fsspec.asyn import sync

    result: Result = sync(filesystem.loop, request, filesystem, *args)
    return result


def reason(error: BaseException, place: Place) -> str:
    """Return an error's message, without the credentials of the place that it came from."""
    message = str(error)
    for secret in _secrets(place.address.options if isinstance(place, Remote) else {}):
        message = message.replace(secret, "***")
    return message


def read_if_there(file: Place) -> bytes | None:
    try:
        return file.read_bytes()
    except FileNotFoundError, NotADirectoryError:
        return None


def for_each[Item, Result](
    request: Callable[[Item], Result], items: Iterable[Item], at: Place
) -> list[Result]:
    """Make a request for each item, several at a time if they go over a network."""
    return list(map(request, items)) if isinstance(at, Path) else concurrently(request, list(items))


def as_typed(path: PathLike) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected a path or a URL, not a {type(path).__name__}.")
    # A path class for URLs shows its protocol only as a string.
    return str(path) if isinstance(path, PurePath) else os.fspath(path)


def locate(path: PathLike, storage_options: StorageOptions | None = None) -> Place:
    text = as_typed(path).removeprefix("file://")
    if "://" not in text:
        if _URL_MADE_A_PATH.match(text):
            raise ValueError("A URL needs '://', which pathlib shortens. Pass it as a string.")
        if storage_options:
            raise ValueError(f"storage_options is for URLs, and {path} is a local path.")
        # Workers may have another working directory.
        return Path(text).expanduser().resolve()
    if _CREDENTIALS_IN_URL.search(text):
        raise ValueError(
            "The URL has a password, a token or a query, which would show in logs. "
            "Pass credentials in storage_options instead."
        )
    # A remembered listing would miss what other processes have written since.
    options = {**(storage_options or {}), "use_listings_cache": False}
    if text.startswith(_S3):
        need("s3fs", "A store on S3")
        # By default only ten requests are sent at a time.
        pool = {"max_pool_connections": CONCURRENT_REQUESTS}
        options["config_kwargs"] = pool | dict(options.get("config_kwargs") or {})
    return Remote(_Address(re.sub(r"(?<![:/])/+(?=::|$)", "", text), options))


def place_in(filesystem: Any, key: str) -> Remote:
    """Return a place in one of zarr's fsspec file systems, which answer only asynchronously."""
    plain = getattr(filesystem, "sync_fs", filesystem)
    options = {**plain.storage_options, "asynchronous": False, "use_listings_cache": False}
    return Remote(_Address(plain.unstrip_protocol(key.rstrip("/")), options))


def zarr_store(place: Place) -> Any:
    """Return the store through which zarr reads a place."""
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(place, Path):
        return LocalStore(place, read_only=True)
    return FsspecStore.from_url(str(place), dict(place.address.options), read_only=True)


def _secrets(options: StorageOptions) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and _SECRET_OPTION.search(str(name)):
            yield value
