"""Write a local store beside its path, and move it into place once it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from types import ModuleType

from labeledsim.io.versions import exists, flush


@contextmanager
def beside(target: Path, kind: ModuleType, overwrite: bool) -> Iterator[Path]:
    """Give a place to write a store, which becomes ``target`` only if the block ends well."""
    staging = make_room(target, kind, overwrite)
    try:
        yield (new := staging / "new")
        if exists(current(target)):
            _make_sure_of(new, kind)
        _check_free(target, kind, overwrite)
        _swap(staging, target, overwrite)
    finally:
        # Tasks of a failed save may still be running, and cannot follow the folder to a new name.
        with suppress(OSError):
            staging = staging.rename(staging.with_suffix(".ended.partial"))
        rmtree(staging, ignore_errors=True)


def make_room(target: Path, kind: ModuleType, overwrite: bool) -> Path:
    """See that ``target`` may be written, and make an empty folder beside it."""
    _check_free(target, kind, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(mkdtemp(".partial", f".{target.name}.", target.parent))


def current(target: Path) -> Path:
    """Return where a store is found, which is not its path if a save was killed in the swap."""
    return _previous(target) if not exists(target) and exists(_previous(target)) else target


def _previous(target: Path) -> Path:
    """Return where the old store waits between the two moves of a swap."""
    return target.parent / f".{target.name}.previous"


def _check_free(target: Path, kind: ModuleType, overwrite: bool) -> None:
    for path in filter(exists, (target, _previous(target))):
        if not overwrite:
            raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")
        if obstacle := kind.why_not_one_store(path):
            raise FileExistsError(
                f"{path} is not a store, or holds more than one store, so it is not replaced: "
                f"{obstacle}. Move that away, or choose another path."
            )


def _make_sure_of(new: Path, kind: ModuleType) -> None:
    """Before the old store is given up, see that the new one opens and would outlast a crash."""
    kind.read(new)
    for file in [new, *new.rglob("*")]:
        if file.is_file():
            flush(file)


def _swap(staging: Path, target: Path, overwrite: bool) -> None:
    """Put the new store in place. Whatever it replaces ends up in ``staging``."""
    previous = _previous(target)
    try:
        if overwrite and target.is_dir():
            if exists(previous):
                previous.rename(staging / "older")
            target.rename(previous)
        (staging / "new").replace(target)
    finally:
        if overwrite and exists(previous):
            previous.rename(staging / "old" if exists(target) else target)
