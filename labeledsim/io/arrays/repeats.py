"""Which repeat of its stimulus each presentation is."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.kernels.types import Ints
from labeledsim.model.labels import native
from labeledsim.model.roles import TRIAL

_MOST_PADDING = 10
"""How many times longer than the most repeats of any stimulus the trial dim may get."""


class Repeats(NamedTuple):
    """The trial of each row, numbered from 0, and the coordinate that says so, if one does."""

    numbers: Ints
    name: Hashable | None = None


def in_order(stimuli: Ints, order: Ints | None = None) -> Repeats:
    """Count each stimulus's presentations as they come, or in the given ``order`` of the rows."""
    order = np.arange(len(stimuli)) if order is None else order
    numbers = np.empty(len(stimuli), int)
    numbers[order] = pd.Series(order).groupby(stimuli[order]).cumcount()
    return Repeats(numbers)


def by_coordinate(x: xr.DataArray, stimuli: Ints, name: Hashable) -> Repeats:
    """Take the trials from a coordinate of the rows, in order of its labels."""
    numbers = ranks(x[name])
    if (numbers < 0).any():
        raise ValueError(f"{(numbers < 0).sum()} rows have no {name!r}. Label them, or drop them.")
    if (twice := _repeated(stimuli, numbers)).any():
        raise ValueError(
            f"trial={name!r} must hold each stimulus at most once, but {name} "
            f"{x[name].values[twice][:1].tolist()[0]!r} repeats one. Make a coordinate that also "
            "counts the repeats within it, or average those."
        )
    if numbers.max() >= _MOST_PADDING * (most := np.bincount(stimuli).max()):
        raise ValueError(
            f"trial={name!r} has {numbers.max() + 1} values, and no stimulus has more than {most} "
            "repeats, so the result would be nearly all NaN. Name a coordinate that counts repeats."
        )
    return Repeats(numbers, name)


def detected(x: xr.DataArray, row: Hashable, stimuli: Ints) -> Repeats:
    """Use a coordinate that plainly is the run or the repeat; without one, count as rows come."""
    counted = in_order(stimuli)
    if not (stimuli.any() and counted.numbers.any()):
        return counted
    names = [name for name, coord in x.coords.items() if coord.dims == (row,)]
    found = [
        each for name in names if _holds_runs(stimuli, (each := Repeats(ranks(x[name]), name)))
    ]
    found = [each for each in found if each.name == TRIAL] or found
    for each in found[1:]:
        if not np.array_equal(pd.factorize(each.numbers)[0], pd.factorize(found[0].numbers)[0]):
            raise ValueError(
                f"Both {found[0].name!r} and {each.name!r} could say which repeat each row is, and "
                f"they differ. Choose one, as in ls.to_trials(rows, trial={found[0].name!r})."
            )
    return found[0] if found else counted


def ranks(labels: xr.DataArray) -> Ints:
    """Number labels in rising order, with "10" after "9", and with -1 for a missing one."""
    values = native(labels.variable).to_numpy()
    try:
        numbers, distinct = pd.factorize(values)
    except TypeError:  # Such as lists, which can name nothing.
        return np.full(len(values), -1)
    if distinct.dtype.kind in "OUST":
        text = pd.Series(list(map(str, distinct)), dtype=object)
        numeric = pd.to_numeric(text, errors="coerce")
        padded = text.str.replace("[0-9]+", lambda digits: digits[0].zfill(20), regex=True)
        distinct = (padded if numeric.hasnans else numeric).to_numpy()
    return np.append(np.argsort(np.argsort(distinct, kind="stable")), -1)[numbers]


def _holds_runs(stimuli: Ints, repeats: Repeats) -> bool:
    """Say whether most values hold most stimuli, and none holds one twice. A run may end early."""
    if (repeats.numbers < 0).any():
        return False
    full = 2 * np.bincount(repeats.numbers) > stimuli.max() + 1
    return bool(2 * full.sum() > len(full)) and not _repeated(stimuli, repeats.numbers).any()


def _repeated(stimuli: Ints, numbers: Ints) -> np.ndarray:
    return np.asarray(pd.Index(stimuli * (numbers.max() + 1) + numbers).duplicated())
