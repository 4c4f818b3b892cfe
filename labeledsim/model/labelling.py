"""The dims and coordinates that a result takes over from its inputs."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from labeledsim.engine import stretches
from labeledsim.kernels.types import Array, Ints
from labeledsim.model.labels import Match, check_distinct, native
from labeledsim.model.roles import Names, Roles, Variable, of_other

_NO_COORDS = xr.Dataset()  # Shared, because making one takes as long as a small product.


@dataclass(frozen=True)
class Labelling:
    """Some dims of a result, in order, with their coordinates."""

    sizes: Mapping[Hashable, int] = field(default_factory=dict)
    coords: xr.Dataset = field(default_factory=lambda: _NO_COORDS)

    @classmethod
    def of(cls, x: xr.DataArray, dims: Names, *, scalars: bool = False) -> Self:
        """Take some dims of an array, and the coordinates that lie along them alone."""
        wanted = {
            name
            for name, coord in x.coords.variables.items()
            if set(coord.dims) <= set(dims) and (coord.dims or scalars)
        }
        sizes = {dim: x.sizes[dim] for dim in dims}
        if not wanted:
            return cls(sizes)
        return cls(sizes, x.coords.to_dataset().drop_vars(set(x.coords) - wanted).drop_encoding())

    @classmethod
    def along(cls, dim: Hashable, labels: ArrayLike) -> Self:
        """Make a labelling of one new dim."""
        return cls({dim: np.size(labels)}, xr.Dataset(coords={dim: labels}))

    @property
    def names(self) -> set[Hashable]:
        return {*self.sizes, *self.coords.variables}

    def matched(self, matches: Mapping[Hashable, Match]) -> Labelling:
        picks = {dim: at for dim in self.sizes if (at := matches[dim].positions) is not None}
        if not picks:
            return self
        sizes = {dim: len(matches[dim].listed()) for dim in self.sizes}
        return Labelling(sizes, self.coords.isel(picks, missing_dims="ignore"))

    def without_scalars(self) -> Labelling:
        scalars = [name for name, coord in self.coords.variables.items() if not coord.dims]
        return Labelling(self.sizes, self.coords.drop_vars(scalars)) if scalars else self

    def beside(self, taken: Collection[Hashable]) -> Labelling:
        """Suffix the names that are ``taken``."""
        renames = {}
        for name in self.names.intersection(taken):
            renames[name] = of_other(name)
            while renames[name] in taken or renames[name] in self.names:
                renames[name] = of_other(renames[name])
        if not renames:
            return self
        known = {*self.coords.variables, *self.coords.dims}
        coords = self.coords.rename({old: new for old, new in renames.items() if old in known})
        return Labelling({renames.get(dim, dim): size for dim, size in self.sizes.items()}, coords)

    def __add__(self, other: Labelling) -> Labelling:
        coords = self.coords if self.coords.variables else other.coords
        if self.coords.variables and other.coords.variables:
            coords = self.coords.assign_coords(other.coords.coords)
        return Labelling({**self.sizes, **other.sizes}, coords)


def numbered(sizes: Mapping[Hashable, int], dtype: type = int) -> Variable:
    """Number the entries of some dims, in C order."""
    numbers: Ints = np.arange(prod(sizes.values()), dtype=dtype)
    return xr.Variable(tuple(sizes), numbers.reshape([*sizes.values()]))


def spread(variable: Variable, sizes: Mapping[Hashable, int]) -> Array:
    """Return a variable's value at each entry of some dims, in C order."""
    return np.ravel(variable.set_dims(sizes).transpose(*sizes).values)


def populations(
    x: xr.DataArray, roles: Roles, crossed: Names
) -> tuple[Labelling, Names, Ints | None]:
    """Label a side's populations. Also return its columns' dims, and each column's population.

    There is a population for each entry of the ``crossed`` dims and each group.
    """
    on_features = coordinate_keys(x, roles)
    kept = (*crossed, *(key for key in roles.keys if key not in on_features))
    labelling = Labelling.of(x, kept, scalars=True)
    columns = tuple(dim for dim in x.dims if dim in kept or dim in roles.feature)
    if not kept and not on_features:
        return labelling, columns, None

    numbers = numbered(labelling.sizes, np.int32)
    for by in on_features:
        codes, groups = number_groups(x[by])
        numbers = numbers * len(groups) + codes
        labelling = Labelling(labelling.sizes, labelling.coords.drop_vars([by], errors="ignore"))
        labelling += Labelling.along(by, groups)
    if len(on_features) > 1:
        _check_none_empty(labelling, numbers, on_features)
    numbers = numbers.astype(np.min_scalar_type(prod(labelling.sizes.values())))
    return labelling, columns, spread(numbers, {dim: x.sizes[dim] for dim in columns})


def _check_none_empty(labelling: Labelling, numbers: Variable, keys: Names) -> None:
    shape = list(labelling.sizes.values())
    if not (sizes := np.bincount(numbers.values.ravel(), minlength=prod(shape))).all():
        place = dict(zip(labelling.sizes, np.unravel_index(sizes.argmin(), shape), strict=True))
        empty = " and ".join(f"{key}={labelling.coords[key][place[key]].item()!r}" for key in keys)
        raise ValueError(
            f"Grouping by {keys} needs neurons in every combination, and none has {empty}. Select "
            "labels that all occur together, or join them into one coordinate and group by that."
        )


def coordinate_keys(x: xr.DataArray, roles: Roles) -> Names:
    """Return the names in ``by`` that label the features, and are not dims of their own."""
    return tuple(key for key in roles.keys if key not in x.dims or key in roles.feature)


def number_groups(
    coordinate: xr.DataArray, members: str = "neurons"
) -> tuple[Variable, np.ndarray]:
    """Number the groups in order of first appearance."""
    labels = native(coordinate.variable).to_numpy().ravel()
    # Labels mostly come in long runs, and hashing millions of strings is slow.
    edges = stretches(labels)[0] if labels.dtype.kind in "iuU" else np.arange(labels.size + 1)
    starts = edges[:-1]
    codes, _ = pd.factorize(labels[starts])
    if (codes < 0).any():
        name = coordinate.name
        raise ValueError(
            f"{(codes < 0).sum()} {members} have no {name!r} label. Give them one with fillna and "
            f"assign_coords, or leave them out with x.where(x[{name!r}].notnull(), drop=True)."
        )
    groups = labels[starts[np.unique(codes, return_index=True)[1]]]
    check_distinct(groups, coordinate.name)
    numbers = np.repeat(codes.astype(np.int32), np.diff(edges))
    return xr.Variable(coordinate.dims, numbers.reshape(coordinate.shape)), groups


def number_combinations(x: xr.DataArray, keys: Names) -> Variable:
    """Number the groups of several coordinates together, the last changing fastest."""
    combined: Variable = xr.Variable((), 0)
    for numbers, labels in (number_groups(x[key]) for key in keys):
        combined = combined * len(labels) + numbers
    return combined
