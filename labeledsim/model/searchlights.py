"""Groups that overlap, and the side of a job that they divide."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from labeledsim.engine import Source
from labeledsim.kernels.blocks.members import Members
from labeledsim.kernels.types import Ints
from labeledsim.model.labelling import Labelling
from labeledsim.model.labels import sample, unique_labels
from labeledsim.model.neurons import numbers_along
from labeledsim.model.roles import SEARCHLIGHT, Names, Roles
from labeledsim.model.sides import is_gram
from labeledsim.model.whitened import is_mixed

_MAKE_AGAIN = "Make the searchlights from this array, with ls.searchlights."


@dataclass(frozen=True, eq=False, repr=False)
class Searchlights:
    """Groups of neighbouring neurons, to pass as ``by=``. ``ls.searchlights`` makes them.

    Attributes
    ----------
    members : scipy.sparse.csr_array
        True where a searchlight (row) has a neuron (column).
    """

    members: Any
    neurons: Labelling
    """The dims of the columns, with their labels and positions."""
    centres: Labelling
    attrs: dict[str, Any]

    def __repr__(self) -> str:
        sizes = np.diff(self.members.indptr)
        return f"<Searchlights: {len(sizes)}, of {sizes.min()} to {sizes.max()} neurons>"


def overlapping_side(
    x: xr.DataArray, roles: Roles, by: Any, source: Source, crossed: Labelling
) -> tuple[Source, Labelling]:
    """Divide each population of a side, which has one for each entry of the ``crossed`` dims."""
    if SEARCHLIGHT in {*x.dims, *x.coords}:
        raise ValueError(f"{SEARCHLIGHT!r} is the name of a dim of the result. Rename that of x.")
    dims = tuple(x.dims[axis] for axis in source.axes.columns)
    places = numbers_along(x, dims)
    if isinstance(by, Searchlights):
        if set(roles.feature) != set(by.neurons.sizes):
            raise ValueError(
                f"The searchlights group {tuple(by.neurons.sizes)}, but the neurons of x are "
                f"{roles.feature}. {_MAKE_AGAIN}"
            )
        places = places.isel(_matched(x, by.neurons)).transpose(*crossed.sizes, *by.neurons.sizes)
        members, centres = Members(by.members.indices, by.members.indptr), by.centres
    else:
        places = places.transpose(*crossed.sizes, *roles.feature)
        members = _checked(by, prod(x.sizes[dim] for dim in roles.feature))
        centres = Labelling({SEARCHLIGHT: len(members)})
    columns = places.values.reshape(prod(crossed.sizes.values()), -1)
    columns = columns.astype(np.int32 if columns.size < 2**31 else np.int64)
    members = Members.sized(
        columns[:, members.columns].ravel(), np.tile(members.sizes, len(columns))
    )
    source = replace(source, populations=None, members=members, n_populations=len(members))
    return source, crossed + centres.beside(crossed.names)


def features_of(by: Any, given: Any) -> Any:
    """Return the dims that hold the neurons: as given, or else those of the searchlights."""
    return tuple(by.neurons.sizes) if given is None and isinstance(by, Searchlights) else given


def attrs_of(by: Any) -> dict[str, Any]:
    return {} if by is None else {"by": SEARCHLIGHT} | getattr(by, "attrs", {})


def check_comparable(x: xr.DataArray, dim: Names, *, alone: bool) -> None:
    if is_gram(x, dim):
        raise ValueError("Searchlights need the neurons of x. Pass the responses.")
    if is_mixed(x):
        raise ValueError(
            "x was whitened with method='shrinkage', so each searchlight would hold some of the "
            "signal of the others. Whiten with method='diagonal'."
        )
    if alone:
        raise ValueError("Searchlights are not compared with each other. Pass a model as other.")


def _matched(x: xr.DataArray, neurons: Labelling) -> dict[Any, Ints]:
    """Find the searchlights' neurons in x by label, and check that they have not moved."""
    picks: dict[Any, Ints] = {}
    for dim, size in neurons.sizes.items():
        ours, theirs = unique_labels(x, "x", dim), neurons.coords.indexes.get(dim)
        if x.sizes[dim] != size:
            raise ValueError(
                f"x has {x.sizes[dim]} entries along {dim!r}, and the searchlights were made for "
                f"{size}. {_MAKE_AGAIN}"
            )
        if ours is not None and theirs is not None and not ours.equals(theirs):
            picks[dim] = ours.get_indexer(theirs)
            if len(absent := theirs[picks[dim] < 0]):
                raise ValueError(f"x lacks the {dim!r} labels {sample(absent)}. {_MAKE_AGAIN}")
    for name, position in neurons.coords.variables.items():
        if name in x.coords:
            found = x[name].variable.to_base_variable().isel(picks, missing_dims="ignore")
            if not found.broadcast_equals(position.to_base_variable()):
                raise ValueError(
                    f"The coordinate {name!r} of x is not that of the searchlights, as after "
                    f"reordering neurons that have no labels. {_MAKE_AGAIN}"
                )
    return picks


def _checked(matrix: Any, n_neurons: int) -> Members:
    if len(matrix.shape) != 2 or matrix.shape[1] != n_neurons or not matrix.shape[0]:
        raise ValueError(
            f"A matrix in by= needs a row for each group and a column for each of the {n_neurons} "
            f"neurons; its shape is {matrix.shape}. If the groups are its columns, transpose it."
        )
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.all(matrix.data == 1):
        raise ValueError(
            "A matrix in by= says only who is a member, so its entries must be 0 or 1. "
            "For all that are not zero, pass matrix != 0."
        )
    members = Members(matrix.indices, matrix.indptr)
    if not members.sizes.all():
        raise ValueError(
            f"Row {members.sizes.argmin()} of the matrix in by= has no neurons. Leave out the "
            "empty rows."
        )
    return members
