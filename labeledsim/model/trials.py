"""Which trials two arrays recorded together."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.kernels.types import Ints
from labeledsim.model.labels import labels_of, native
from labeledsim.model.results import warn
from labeledsim.model.roles import NEURON, TRIAL, Names

_NAMES_FOR_TRIALS = "trial", "repeat", "repetition", "rep"
_ONE_SESSION = 2 / 3
"""Of the labels that two arrays have in common, more than this share mark the same stimulus in both
if they are from one session. In separate sessions, only chance makes them do so."""


def number_trials(arrays: Sequence[xr.DataArray]) -> list[Ints]:
    """Number the trials of one or two arrays together, in order of label."""
    labels = [_trial_labels(x) for x in arrays]
    counted = all(np.array_equal(each, np.arange(len(each))) for each in labels)
    if len({TRIAL in x.coords for x in arrays}) > 1 and not counted:
        raise ValueError(
            "The noise correction must know which trials the two sides recorded together, and only "
            f"one side has {TRIAL!r} labels. Give shared trials the same labels and separate "
            "sessions different ones, or drop the labels to match by position."
        )
    return _numbered(labels)


def warn_if_misnamed(x: xr.DataArray, side: str, kept: Names) -> None:
    """Warn of a dim that the result keeps, although its name suggests that it holds the trials."""
    for dim in () if TRIAL in x.dims else kept:
        if str(dim).casefold().removesuffix("s") in _NAMES_FOR_TRIALS:
            warn(
                f"The dim {dim!r} of {side} is kept in the result: it is neither averaged nor used "
                f"to correct for noise. If it holds the repeats, use "
                f"{side}.rename({{{dim!r}: {TRIAL!r}}})."
            )


def check_same_trials(arrays: Mapping[str, xr.DataArray]) -> None:
    """Refuse to pair trials where a coordinate, such as the onset, shows that they differ.

    That happens if each array closed up the gaps that its own rejected presentations left.
    """
    found: dict[tuple[Hashable, frozenset[Hashable]], list[str]] = {}
    for side, x in arrays.items():
        for name, coord in x.coords.variables.items():
            if set(coord.dims) > {TRIAL} and NEURON not in coord.dims:
                found.setdefault((name, frozenset(coord.dims)), []).append(side)
    for (name, dims), sides in found.items():
        if len(sides) > 1:
            stimuli = sorted(dims - {TRIAL}, key=str)
            _check_labels({side: arrays[side][name] for side in sides}, stimuli)


def _check_labels(coords: Mapping[str, xr.DataArray], stimuli: Sequence[Hashable]) -> None:
    trials = _numbered(list(map(_trial_labels, coords.values())))
    parts = [
        _presentations(coord, stimuli, numbers).assign(side=side)
        for (side, coord), numbers in zip(coords.items(), trials, strict=True)
    ]
    table = pd.concat(parts, ignore_index=True)
    if table.duplicated(["side", "stimulus", "label"]).any():
        return  # It does not tell a stimulus's trials apart.
    # Each presentation is checked against the first array that has it.
    firsts = table.groupby(["stimulus", "label"], sort=False)[["side", "trial"]].transform("first")
    met = table.groupby("label", sort=False)["side"].transform("first") != table["side"]
    table = table.assign(met=met, shared=firsts["side"] != table["side"], first=firsts["side"])
    counts = table.groupby("side")[["met", "shared"]].transform("sum")
    one_session = counts["shared"] > _ONE_SESSION * counts["met"]
    if len(moved := table[(firsts["trial"] != table["trial"]) & one_session]):
        name, example = coords[moved["side"].iloc[0]].name, moved[:1].to_dict("records")[0]
        raise ValueError(
            f"{example['first']} and {example['side']} have the same presentations in different "
            f"trials, such as {name}={example['label']!r}. Keep rejected presentations as NaN, or "
            "say which repeat each is with ls.to_trials(rows, trial=...). If the two are separate "
            f"sessions, drop {name!r} from one."
        )


def _presentations(coord: xr.DataArray, stimuli: Sequence[Hashable], trials: Ints) -> pd.DataFrame:
    """Return the stimulus, the trial and the coordinate's label of each presentation."""
    levels = [coord.get_index(dim).to_flat_index() for dim in stimuli]
    shown = levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels).to_flat_index()
    labels = native(coord.variable).transpose(*stimuli, TRIAL).to_numpy().ravel()
    table = {"stimulus": shown.repeat(len(trials)), "trial": np.tile(trials, len(shown))}
    return pd.DataFrame(table | {"label": labels}).dropna(subset="label")


def _numbered(labels: Sequence[np.ndarray]) -> list[Ints]:
    if not labels:
        return []
    numbers, _ = pd.factorize(np.concatenate(labels), sort=True, use_na_sentinel=False)
    return np.split(numbers, np.cumsum(list(map(len, labels)))[:-1])


def _trial_labels(x: xr.DataArray) -> np.ndarray:
    """Return the labels of the trials or, where they do not tell trials apart, their positions."""
    if (labels := labels_of(x, TRIAL)) is not None:
        known = labels[pd.notna(labels.to_numpy())]
        if len(known) and known.is_unique:
            return labels.to_numpy(object)
    return np.arange(x.sizes[TRIAL]).astype(object)
