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
_MOST_BLEMISHED = 0.1
"""A coordinate that fails to be the run for at most this share of the rows was meant as one."""
_FROM_A_READER = "from_spikes and from_nwb return the rows if you leave out stimulus=."


class TrialNumbers(NamedTuple):
    """The trial of each row, numbered from 0, and the coordinate that says so, if one does."""

    numbers: Ints
    name: Hashable | None = None


def in_order(stimuli: Ints, order: Ints | None = None) -> TrialNumbers:
    """Count each stimulus's presentations as they come, or in the given ``order`` of the rows."""
    order = np.arange(len(stimuli)) if order is None else order
    numbers = np.empty(len(stimuli), int)
    numbers[order] = pd.Series(order).groupby(stimuli[order]).cumcount()
    return TrialNumbers(numbers)


def by_coordinate(x: xr.DataArray, stimuli: Ints, name: Hashable) -> TrialNumbers:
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
    return TrialNumbers(numbers, name)


def detected(x: xr.DataArray, row: Hashable, stimuli: Ints) -> TrialNumbers:
    """Use a coordinate that plainly is the run or the repeat; without one, count as rows come."""
    counted = in_order(stimuli)
    if not (stimuli.any() and counted.numbers.any()):
        return counted
    names = [name for name, coord in x.coords.items() if coord.dims == (row,)]
    candidates = [TrialNumbers(ranks(x[name]), name) for name in names]
    blemishes = [_blemishes(stimuli, each.numbers) for each in candidates]
    found = [each for each, share in zip(candidates, blemishes, strict=True) if share == 0]
    for each, share in zip(candidates, blemishes, strict=True):
        if not found and share <= _MOST_BLEMISHED and _slides(stimuli, counted, each):
            raise ValueError(
                f"{each.name!r} seems to say which run each row is from, but some rows have none, "
                "or repeat a stimulus within their run. Mend or drop those rows, or drop "
                f"{each.name!r} to count the repeats as they come. {_FROM_A_READER}"
            )
    for name in (TRIAL, "run"):
        found = [each for each in found if each.name == name] or found
    for each in found[1:]:
        if not np.array_equal(pd.factorize(each.numbers)[0], pd.factorize(found[0].numbers)[0]):
            raise ValueError(
                f"Both {found[0].name!r} and {each.name!r} could say which repeat each row is, and "
                f"they differ. Choose one, as in ls.to_trials(rows, trial={found[0].name!r}). "
                f"{_FROM_A_READER}"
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


def _blemishes(stimuli: Ints, numbers: Ints) -> float:
    """Return the share of rows that keep a coordinate from being the run, or 1 if it is far off.

    Most of its values must hold most stimuli, since only a few runs end early.
    """
    wrong = (numbers < 0) | _repeated(stimuli, numbers + 1)
    full = 2 * np.bincount(numbers[~wrong]) > stimuli.max() + 1
    if 2 * full.sum() <= len(full):
        return 1
    return float(max(wrong[_usual(stimuli)].mean(), wrong.any() / len(wrong)))


def _slides(stimuli: Ints, counted: TrialNumbers, runs: TrialNumbers) -> bool:
    """Say whether counting would put different runs in one trial."""
    rows = _usual(stimuli) & (runs.numbers >= 0)
    return bool(pd.Series(runs.numbers[rows]).groupby(counted.numbers[rows]).nunique().max() > 1)


def _usual(stimuli: Ints) -> np.ndarray:
    """Pass over a stimulus that is shown far more often than others, such as a blank."""
    counts = np.bincount(stimuli)
    return np.asarray(counts[stimuli] <= 1.5 * np.median(counts))


def _repeated(stimuli: Ints, numbers: Ints) -> np.ndarray:
    return np.asarray(pd.Index(stimuli * (numbers.max() + 1) + numbers).duplicated())
