"""Where a store lies: at a local path, or at a URL that answers to the same few methods."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, Self

from labeledsim.extras import need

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
_URL_MADE_A_PATH = re.compile(r"[a-z][a-z0-9]+:/(?!/)")
_SECRET_OPTION = re.compile("key|secret|token|password|auth|credential|connection", re.IGNORECASE)


@dataclass(frozen=True)
class Remote:
    """A URL, with the options that reach it. They are never shown or hashed."""

    url: str
    options: StorageOptions = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.url

    def __dask_tokenize__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=f"{self.url}/{name}")

    @property
    def parent(self) -> Self:
        return replace(self, url=self.url.rpartition("/")[0])

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name

    def exists(self) -> bool:
        with self._reached() as (filesystem, key):
            return bool(filesystem.exists(key))

    def iterdir(self) -> list[Self]:
        """List what lies here, which is nothing on a web server that keeps no index."""
        try:
            with self._reached() as (filesystem, key):
                return [self / PurePosixPath(each).name for each in filesystem.ls(key, False)]
        except FileNotFoundError:
            return []

    def read_bytes(self) -> bytes:
        with self._reached() as (filesystem, key):
            # Without a start, s3fs spends a request on the size.
            return bytes(filesystem.cat_file(key, start=0))

    def write_text(self, text: str, *, only_if_new: bool = False) -> None:
        with self._reached() as (filesystem, key):
            filesystem.pipe_file(key, text.encode(), mode="create" if only_if_new else "overwrite")

    def remove(self) -> None:
        with self._reached() as (filesystem, key):
            # One by one, because rm would take brackets in a name for a pattern, and from the
            # root down, so that what an interruption leaves is no store.
            for each in sorted(filesystem.find(key), key=lambda each: each.count("/")):
                filesystem.rm_file(each)

    @contextmanager
    def _reached(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        try:
            yield fsspec.url_to_fs(self.url, **self.options)
        except ImportError:
            raise
        except Exception as error:
            reason = str(error)
            for secret in _secrets(self.options):
                reason = reason.replace(secret, "***")
            if isinstance(error, FileNotFoundError | FileExistsError):
                raise type(error)(f"{self}: {reason}") from None
            raise (PermissionError if isinstance(error, PermissionError) else OSError)(
                f"Cannot reach {self} ({type(error).__name__}: {reason}). "
                "Check the URL and storage_options."
            ) from None


Place = Path | Remote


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
    if text.startswith(("s3://", "s3a://")):
        need("s3fs", "A store on S3")
    # A remembered listing would miss what other processes have written since.
    return Remote(text.rstrip("/"), {**(storage_options or {}), "use_listings_cache": False})


def zarr_store(place: Place, *, read_only: bool = False) -> Any:
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(place, Path):
        return LocalStore(place, read_only=read_only)
    return FsspecStore.from_url(place.url, dict(place.options), read_only=read_only)


def _secrets(options: StorageOptions) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and _SECRET_OPTION.search(str(name)):
            yield value
