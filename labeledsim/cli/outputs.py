"""What the commands write: checked before anything is computed, and saved afterwards."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import combinations
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

import pandas as pd
import xarray as xr

from labeledsim.cli.spreadsheets import as_csv
from labeledsim.cli.tables import Report
from labeledsim.cli.terminal import show
from labeledsim.io import stores
from labeledsim.io.places import locate
from labeledsim.io.stores.files import FORMATS


def is_csv(path: str) -> bool:
    return PurePath(path).suffix.lower() == ".csv"


def check(
    out: Sequence[str], overwrite: bool, inputs: Sequence[str], extra_tables: Sequence[str] = ()
) -> None:
    """Raise now whatever would stop a result from being saved after a long computation."""
    targets = []
    for path in out:
        if PurePath(path).suffix.lower() not in (".csv", *FORMATS):
            raise ValueError(
                f"--out must end in .csv for the table, or .zarr or .nc for the result; got {path}."
            )
        if is_csv(path):
            for file in (_csv_file(path, table) for table in ("", *extra_tables)):
                _check_apart(file, inputs)
                with _place_beside(file, overwrite):
                    targets.append(file)
        else:
            targets.append(_local(path))
            check_store(path, overwrite, inputs)
    for one, other in combinations(targets, 2):
        if _nested(one, other):
            raise ValueError(f"--out would write {one} and {other} in one place. Change either.")


def check_store(path: str, overwrite: bool, inputs: Sequence[str]) -> None:
    _check_apart(_local(path), inputs)
    stores.check_target(path, overwrite)


def deliver(
    result: xr.Dataset, report: Callable[[xr.Dataset], Report], out: Sequence[str], overwrite: bool
) -> None:
    """Print and save, so that no output is lost if another fails."""
    with ExitStack() as saving:
        for path in out:
            if not is_csv(path):
                saving.callback(stores.save, result, path, overwrite)
        text, tables = report(result)
        for path in filter(is_csv, out):
            for name, table in tables.items():
                saving.callback(_save_table, table, _csv_file(path, name), overwrite)
        show(text)


def _local(path: str) -> Path:
    if not isinstance(place := locate(path), Path):
        raise ValueError(
            f"--out must be a local path; got {place}. Only `labeledsim convert` writes to a URL."
        )
    return place


def _csv_file(path: str, table: str) -> Path:
    file = _local(path)
    return file.with_stem(file.stem + table)


def _check_apart(target: Path, inputs: Sequence[str]) -> None:
    for source in map(locate, inputs):
        if isinstance(source, Path) and _nested(source, target):
            raise ValueError(f"--out would alter the input {source}. Choose another path.")


def _nested(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


@contextmanager
def _place_beside(file: Path, overwrite: bool) -> Iterator[Path]:
    """See that a file may be written, and give a temporary place from which to move it there."""
    if file.exists() and not file.is_file():
        raise FileExistsError(f"{file} is not a file, so it is not replaced. Choose another path.")
    if file.exists() and not overwrite:
        raise FileExistsError(f"{file} exists. Pass --overwrite to replace it.")
    file.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", f".{file.name}.", file.parent) as folder:
        yield Path(folder, file.name)


def _save_table(table: pd.DataFrame, file: Path, overwrite: bool) -> None:
    with _place_beside(file, overwrite) as new:
        new.write_bytes(as_csv(table))
        new.replace(file)
