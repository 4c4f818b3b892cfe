"""Which trials two arrays recorded together."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.kernels.types import Ints
from labeledsim.model.labels import labels_of, loosely, native, ranks
from labeledsim.model.results import warn
from labeledsim.model.roles import NEURON, TRIAL, Names

_NAMES_FOR_TRIALS = "trial", "repeat", "repetition", "rep"
_ONE_SESSION = 2 / 3
"""Of the labels that two arrays have in common, more than this share mark the same stimulus in both
if they are from one session. In separate sessions, only chance makes them do so."""


def number_trials(arrays: Mapping[str, xr.DataArray]) -> list[Ints]:
    """Number the trials of some arrays together, in order of label.

    Arrays whose labels have nothing in common are numbered alike, in case they were recorded
    together after all.
    """
    labels = {side: _trial_labels(x) for side, x in arrays.items()}
    unclear = [side for side, each in labels.items() if each is None]
    if not unclear:
        return _numbered([each for each in labels.values() if each is not None])
    sizes = [x.sizes[TRIAL] for x in arrays.values()]
    known = [each for each in labels.values() if each is not None]
    repeated = {
        tuple(arrays[side][TRIAL].values) for side in unclear if TRIAL in arrays[side].coords
    }
    counted = all(each.dtype.kind in "iu" and each.min() == 0 for each in known)
    if len(repeated) <= 1 and counted:
        return _numbered(
            [
                pd.RangeIndex(size) if each is None else each
                for each, size in zip(labels.values(), sizes, strict=True)
            ]
        )
    if len(repeated) <= 1 and len(set(sizes)) == 1 and all(each.equals(known[0]) for each in known):
        return [np.arange(size) for size in sizes]
    raise ValueError(
        f"It is unclear which trials {' and '.join(list(arrays)[:2])} recorded together, because "
        f"the {TRIAL!r} labels of {unclear[0]} are absent or repeated. Give shared trials the same "
        "labels and separate sessions different ones, or drop all labels to match by position."
    )


def may_share_trials(x: xr.DataArray, other: xr.DataArray) -> bool:
    """Say whether two arrays with trials lack labels which show that they were recorded apart."""
    ours, theirs = _trial_labels(x), _trial_labels(other)
    if ours is None or theirs is None:
        return True
    return not set(ours).isdisjoint(theirs) or bool(lookalikes(ours, theirs))


def lookalikes(known: pd.Index[Any], labels: pd.Index[Any]) -> dict[Any, Any]:
    """Map labels to ``known`` ones that differ only by type, spaces or a small error of timing."""
    exact = set(known)
    new = labels[[label not in exact for label in labels]]
    if new.empty:
        return {}
    spelt = {loosely(label): label for label in known}
    found = {label: spelt[loosely(label)] for label in new if loosely(label) in spelt}
    timed = known.dtype.kind in "fmM" and (
        known.dtype == new.dtype or new.dtype.kind == known.dtype.kind == "f"
    )
    if timed and len(times := known.dropna().sort_values()) > 1:
        near = times.get_indexer(new, "nearest", tolerance=(times[1:] - times[:-1]).min() / 100)
        found |= dict(zip(new[near >= 0], times[near[near >= 0]], strict=True))
    return found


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
            if TRIAL in coord.dims and NEURON not in coord.dims and name not in x.xindexes:
                found.setdefault((name, frozenset(coord.dims)), []).append(side)
    for (name, dims), sides in found.items():
        if len(sides) > 1:
            stimuli = sorted(dims - {TRIAL}, key=str)
            _check_labels({side: arrays[side][name] for side in sides}, stimuli)


def _check_labels(coords: Mapping[str, xr.DataArray], stimuli: Sequence[Hashable]) -> None:
    trials = number_trials(coords)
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
        remedy = (
            "Keep rejected presentations as NaN, or say which repeat each is with "
            "ls.to_trials(rows, trial=...)"
            if stimuli
            else f"Label the trials of both with set_index(trial={name!r})"
        )
        raise ValueError(
            f"{example['first']} and {example['side']} have the same presentations in different "
            f"trials, such as {name}={example['label']!r}. {remedy}. If the two are separate "
            f"sessions, drop {name!r} from one."
        )


def _presentations(coord: xr.DataArray, stimuli: Sequence[Hashable], trials: Ints) -> pd.DataFrame:
    """Return the stimulus, the trial and the coordinate's label of each presentation."""
    levels = [coord.get_index(dim).to_flat_index() for dim in stimuli] or [pd.RangeIndex(1)]
    shown = levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels).to_flat_index()
    labels = native(coord.variable).transpose(*stimuli, TRIAL).to_numpy().ravel()
    table = {"stimulus": shown.repeat(len(trials)), "trial": np.tile(trials, len(shown))}
    return pd.DataFrame(table | {"label": labels}).dropna(subset="label")


def _numbered(labels: Sequence[pd.Index[Any]]) -> list[Ints]:
    listed = []
    for each in labels:
        same = lookalikes(labels[0], each)
        listed.append([same.get(label, label) for label in each])
    if len({label for each in listed for label in each}) == sum(map(len, listed)):
        return [ranks(each) for each in listed]
    numbers = ranks([label for each in listed for label in each])
    return np.split(numbers, np.cumsum(list(map(len, labels)))[:-1])


def _trial_labels(x: xr.DataArray) -> pd.Index[Any] | None:
    """Return the labels of the trials, if they tell the trials apart. Padding may lack one."""
    labels = labels_of(x, TRIAL)
    if isinstance(labels, pd.MultiIndex):
        labels = labels.reorder_levels(sorted(labels.names, key=str)).to_flat_index()
    if labels is None or labels.dropna().empty or not labels.dropna().is_unique:
        return None
    return labels
