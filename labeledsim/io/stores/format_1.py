"""Read stores of format 1, by giving them the labels and notes of the present format.

Format 1 kept all its notes in one attribute of the root, the *manifest*. It stored a missing label
as an unused one, its *stand-in*: ``<missing>``, or the first free number from 2. Labels of mixed
types were *spelled* as their ``repr``.
"""

import json
import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any
from zlib import crc32

import numpy as np
import xarray as xr

from labeledsim.io.places import Place
from labeledsim.io.stores import attributes
from labeledsim.io.stores.conventions import Header, as_dataset
from labeledsim.io.stores.encoding import VERSION, written_notes
from labeledsim.io.stores.variables import NOTES, Notes, plain_labels
from labeledsim.model.roles import Variable

LOOKALIKE = "like_format_1"
"""In a variable's encoding, says that it is stored just as format 1 stored it."""
_MANIFEST, _WRITE_ID = "labeledsim_manifest", "labeledsim_write_id"
_REPR = re.compile(
    r"""
    (?P<boolean>True|False) | (?P<integer>-?\d{1,18}) | (?P<float>-?(inf|\d+[.e][\d.e+-]*))
    | (?P<other>'.*' | ".*" | \(.*\) | \[.*\] | \{.*\} | [\w.]+\(.*\) | -?\d+)
    """,
    re.VERBOSE,
)


def is_unfinished(root: Mapping[str, Any], arrays: Collection[Header]) -> bool:
    """Say whether a Zarr group's save ended early. A netCDF file's copy has no write id either."""
    attrs = root.get("attributes", {})
    finished = _WRITE_ID in attrs or root.get("consolidated_metadata")
    copied = arrays and not any(each.encoding[LOOKALIKE] for each in arrays)
    return attrs.get(VERSION) == 1 and not finished and not copied


def upgraded(stored: xr.Dataset, path: Place) -> xr.Dataset:
    """Return any other store as it is."""
    manifest = json.loads(stored.attrs.get(_MANIFEST, "{}"))
    notes = manifest.get("variables", {})
    renamed = any(_has_stand_ins(notes[name]) for name in notes if name not in stored.variables)
    if doubtful := [
        name
        for name, each in stored.variables.items()
        if name not in notes
        and (renamed or each.encoding.get(LOOKALIKE))
        and (name in stored.coords or each.ndim == 1)
        and not (name in each.dims and _is_numbering(each.values))
        and _may_have_stand_ins(each.values)
    ]:
        raise _doubt(path, f"xarray has dropped its notes on {doubtful}")
    if not manifest:
        return stored

    variables: dict[Any, Variable] = dict(stored.variables)
    for position, (name, own) in enumerate(notes.items()):
        if (variable := variables.get(name)) is None or NOTES in variable.attrs:
            continue
        data = variable.data
        if _has_stand_ins(own):
            data, more = plain_labels(_labels(np.asarray(data), own, name, path))
            own |= more
        attrs = variable.attrs | {NOTES: written_notes(own, name, position, _role(name, manifest))}
        variables[name] = xr.Variable(variable.dims, data, attrs, variable.encoding)
    attrs = {
        name: each for name, each in stored.attrs.items() if name not in (_MANIFEST, _WRITE_ID)
    }
    attrs[NOTES] = json.dumps({"attrs": manifest["attrs"]})
    return as_dataset(variables, set(map(str, stored.coords)), attrs)


def _role(name: str, manifest: Notes) -> Notes:
    if name not in manifest["coords"]:
        return {"array": manifest["name"]} if "name" in manifest else {}
    for levels in manifest["levels"].values():
        if name in levels:
            return {"coordinate": True, "index": levels, "stacked": True}
    return {"coordinate": True} | ({"index": [name]} if name in manifest["indexes"] else {})


def _has_stand_ins(notes: Notes) -> bool:
    return "missing" in notes or "spelled" in notes


def _labels(data: np.ndarray, notes: Notes, name: Hashable, path: Place) -> np.ndarray:
    labels = data.astype(object)
    stand_in, spelling = notes.get("missing", (None, None))
    missing = np.asarray(labels == stand_in)
    checksum = crc32("\0".join(map(str, labels.ravel().tolist())).encode())
    # Among changed labels, a number that was a stand-in may now be a real label.
    if checksum != notes["checksum"] and missing.any() and not isinstance(stand_in, str):
        raise _doubt(path, f"xarray has changed {name!r}, in which {stand_in} meant missing")
    if notes.get("boolean") and np.isin(data[~missing], (0, 1)).all():
        labels = data.astype(bool).astype(object)
    if spelled := notes.get("spelled"):
        originals = (attributes.from_json(spelled.get(text, text)) for text in labels.flat)
        labels = np.fromiter(originals, object).reshape(data.shape)
    labels[missing] = None if spelling == "None" else np.nan
    return labels


def _is_numbering(labels: np.ndarray) -> bool:
    """Say whether labels are a run of integers, each once, and so only number a dim's entries."""
    return labels.dtype.kind in "iu" and bool((np.diff(np.sort(labels)) == 1).all())


def _may_have_stand_ins(labels: np.ndarray) -> bool:
    if labels.dtype.kind in "iuf":
        # The stand-in is 2 unless that is taken. Floats that could hold NaN had no need of one.
        return bool((labels == 2).any() and not np.isnan(labels).any())
    text = list(map(str, labels.flat)) if labels.dtype.kind in "OTU" else []
    kinds = {found.lastgroup if (found := _REPR.fullmatch(each)) else None for each in text}
    # Numbers of one type were stored as numbers, so text such as "45" and "90" was always text.
    spelled = None not in kinds and (len(kinds) > 1 or "other" in kinds)
    return spelled or any(each.startswith("<missing>") for each in text)


def _doubt(path: Place, cause: str) -> ValueError:
    return ValueError(
        f"{path} is laid out in store format 1, and {cause}. That format wrote a missing label as "
        "'<missing>' or as the first unused number from 2, and labels of mixed types as text, so "
        "these cannot now be told from real labels. Open the store with xarray, correct those "
        "labels if they need it, and give the array to ls.save, whose format xarray can edit."
    )
