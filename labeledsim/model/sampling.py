"""Which sides of a comparison are samples of a larger population of neurons."""

from collections.abc import Iterable, Mapping

import xarray as xr

from labeledsim.model.options import Sampled
from labeledsim.model.roles import TRIAL

CAPTURED = {"made_by": "capture"}
"""Marks a model's activations. An attribute, because those survive selection and saving."""
SAMPLED_SIDES: Mapping[Sampled, tuple[int, ...]] = {"self": (0,), "other": (1,), "both": (0, 1)}


def is_captured(x: object) -> bool:
    attrs = x.attrs if isinstance(x, xr.DataArray) else {}
    return all(str(attrs.get(name)) == mark for name, mark in CAPTURED.items())


def mark_if_all_captured(whole: xr.DataArray, parts: Iterable[object]) -> xr.DataArray:
    """Return an array that was joined from ``parts``, marked only if every one of them is."""
    marked = whole.copy(deep=False)
    if all(map(is_captured, parts)):
        marked.attrs |= CAPTURED
    elif is_captured(whole):
        marked.attrs = {name: each for name, each in whole.attrs.items() if name not in CAPTURED}
    return marked


def find_sampled(responses: Mapping[int, xr.DataArray]) -> Sampled:
    """Decide ``sampled="auto"``, given the sides that are not Gram matrices, by their numbers.

    A population size is no evidence. One that was meant for the recording, but given for the
    model, must be an error, and must not quietly make the model a sample.
    """
    uncaptured = [side for side, x in responses.items() if not is_captured(x)]
    recorded = [side for side in uncaptured if TRIAL in responses[side].dims]
    if len(recorded) == 2:
        return "both"
    likeliest = recorded or uncaptured or list(responses)
    return "other" if likeliest == [1] else "self"
