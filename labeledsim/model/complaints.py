"""Errors about values, which tasks raise and which must therefore carry their labels along."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from labeledsim.engine import Source
from labeledsim.model.labels import labels_of
from labeledsim.model.roles import Names

INFINITE = "{side} is infinite at {place}. Mark a missing repeat with NaN."
SINGLE_REPEAT = (
    "{side} has fewer than two repeats, or an infinite one, at {place}, so its noise cannot be "
    "corrected. Pass missing='drop_stimuli' or missing='drop_neurons', or do without the "
    "noise correction."
)
NO_HALVES = (
    "The noise correction splits the trials into the same two halves for all neurons, and needs a "
    "repeat in each. But {side} has fewer than two repeats at {place}, or an infinite one, or "
    "neurons lack so many different trials there that no split suits them all. Pass "
    "missing='drop_stimuli' or missing='drop_neurons', or do without the noise correction."
)
_MOST_LABELS = 250_000
"""Longer dims are reported by position, to keep graphs small."""


@dataclass(frozen=True)
class GapComplaint:
    """Names the stimulus and the neuron of a missing value."""

    side: str
    roles: tuple[Names, Names, Names]
    sizes: dict[Hashable, int]
    labels: dict[Hashable, Any]
    message: str
    """A template with the fields ``side`` and ``place``."""

    @classmethod
    def about(
        cls, x: xr.DataArray, side: str, roles: tuple[Names, Names, Names], message: str
    ) -> Self:
        sizes = dict(x.sizes)
        short = [dim for role in roles for dim in role if sizes[dim] <= _MOST_LABELS]
        labels = {dim: labels_of(x, dim) for dim in short}
        return cls(side, roles, sizes, labels, message)

    def __call__(self, batch: int, row: int, column: int) -> Exception:
        places = []
        for dims, index in zip(self.roles, (batch, row, column), strict=True):
            positions = np.unravel_index(index, [self.sizes[dim] for dim in dims])
            places += [self._name(dim, int(at)) for dim, at in zip(dims, positions, strict=True)]
        return ValueError(self.message.format(side=self.side, place=", ".join(places)))

    def _name(self, dim: Hashable, position: int) -> str:
        labels = self.labels.get(dim)
        if labels is None:
            return f"{dim} at position {position}"
        return f"{dim} {labels[position : position + 1].tolist()[0]!r}"


def reworded(source: Source, message: str) -> GapComplaint:
    assert isinstance(source.complain, GapComplaint)
    return replace(source.complain, message=message)
