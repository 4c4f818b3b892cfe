"""Turn a labelled array into one side of a job."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any

import xarray as xr

from labeledsim.borrowed import is_loaded
from labeledsim.engine import Axes, GivenGram, Source
from labeledsim.kernels.types import Center
from labeledsim.model.complaints import GapComplaint
from labeledsim.model.labelling import Labelling, populations
from labeledsim.model.labels import Match, flat_listed, flat_positions, match
from labeledsim.model.options import Dims
from labeledsim.model.roles import NEURON, Names, Roles, Variable, as_names, find_roles, of_other

N_NEURONS = "n_neurons"
RDM = "rdm"
"""The ``estimator`` in the attrs of dissimilarities, which stand in for Gram matrices."""
GAP = (
    "{side} is NaN or infinite at {place}. Pass missing='drop_neurons' or missing='drop_stimuli' "
    "to leave out what is incomplete."
)
_GRAM_GAP = "{side} is NaN or infinite at {place}. Pass missing='drop_stimuli' to leave it out."
_PER_GROUP = (
    "If the groups saw different stimuli, pass missing='per_group', so that each pair of groups "
    "uses those that both have."
)
Matches = Mapping[Hashable, Match]


def is_rdm(x: object) -> bool:
    return (
        isinstance(x, xr.DataArray) and str(x.attrs.get("estimator")) == RDM and bool(_doubled(x))
    )


def is_gram(x: xr.DataArray, dim: Dims) -> bool:
    if is_rdm(x):
        return True
    along_dim = any(of_other(name) in x.dims for name in as_names(dim))
    return NEURON not in x.dims and (along_dim or bool(_doubled(x) and N_NEURONS in x.coords))


def _doubled(x: xr.DataArray) -> Names:
    return tuple(name for name in x.dims if of_other(name) in x.dims)


def center_attr(center: Center) -> str:
    """Spell a centring so that any file format can hold it."""
    return center or "none"


def for_groups(message: str, n_groups: int) -> str:
    """Add to a message about gaps the remedy for groups that saw different stimuli."""
    return f"{message} {_PER_GROUP}" if n_groups > 1 else message


def response_side(
    x: xr.DataArray,
    side: str,
    roles: Roles,
    batch: Names,
    matches: Matches,
    message: str | None = None,
) -> tuple[Source, Labelling]:
    crossed = tuple(dim for dim in roles.extra if dim not in batch)
    labelling, columns, numbers = populations(x, roles, crossed)
    n_groups = prod(labelling.sizes.values())
    preferred = x.encoding.get("preferred_chunks")
    array = unread(x.variable)
    source = Source(
        array,
        Axes(
            *(tuple(map(x.dims.index, role)) for role in (roles.trial, batch, roles.dim, columns))
        ),
        flat_positions([matches[dim] for dim in batch]),
        flat_positions([matches[dim] for dim in roles.dim]),
        numbers,
        n_groups,
        GapComplaint.about(
            x, side, (batch, roles.dim, columns), message or for_groups(GAP, n_groups)
        ),
        tuple(preferred.get(dim, 1) for dim in x.dims)
        if preferred and array is x.variable
        else None,
    )
    return source, labelling


def unread(variable: Variable) -> Any:
    """Return a variable's array or, where that would load a whole file, the variable itself."""
    return variable.data if is_loaded(variable) or variable.chunks is not None else variable


def gram_roles(
    gram: xr.DataArray,
    side: str,
    dim: Dims,
    feature: Dims | None,
    by: Hashable | None,
    center: Center,
) -> Roles:
    """Check that a Gram matrix can stand in for its data, and assign the roles."""
    columns = tuple(map(of_other, as_names(dim)))
    kind = "dissimilarity matrix" if is_rdm(gram) else "Gram matrix"
    if _doubled(gram) and set(_doubled(gram)) != set(as_names(dim)):
        raise ValueError(
            f"{side} is a {kind} over {_doubled(gram)}, and this call has dim={dim!r}. "
            "Use the same for both, or pass the responses."
        )
    if not is_rdm(gram):
        _check_record(gram, side, dim, center)
    if by is None and (made_by := gram.attrs.get("by")) is not None:
        recorded = (made_by,) if made_by in gram.dims else str(made_by).split(", ")
        by = tuple(key for key in recorded if key in gram.dims) or None
    if feature is not None or any(key not in gram.dims or key in columns for key in as_names(by)):
        raise ValueError(
            f"{side} is a {kind}, so its neurons cannot be chosen or grouped. Pass feature= "
            f"and by= to .sim.{RDM if is_rdm(gram) else 'gram'}(), or pass the responses."
        )
    roles = find_roles(gram, side, dim, columns, by)
    return Roles(roles.dim, (), columns, (*roles.extra, *roles.trial), roles.by)


def _check_record(gram: xr.DataArray, side: str, dim: Dims, center: Center) -> None:
    columns = map(of_other, as_names(dim))
    if N_NEURONS not in gram.coords or "center" not in gram.attrs or set(columns) - set(gram.dims):
        raise ValueError(
            f"{side} has dims like a Gram matrix, but not the record of its centring and neuron "
            f"count for dim={dim!r}. Pass the result of .sim.gram() with its attrs and "
            "coordinates. If these are dissimilarities, pass them through ls.from_rdm."
        )
    if gram.dtype != "float64":
        raise ValueError(f"{side} is a Gram matrix rounded to {gram.dtype}. Keep it in float64.")
    if gram.attrs["center"] != center_attr(center):
        raise ValueError(
            f"{side} is a Gram matrix made with center={gram.attrs['center']!r}, and this call has "
            f"center={center!r}. Use the same for both, or pass the responses."
        )


def gram_side(
    gram: xr.DataArray, side: str, roles: Roles, batch: Names, matches: Matches
) -> tuple[GivenGram, Labelling]:
    if dissimilar := is_rdm(gram):
        gram = gram.astype(float, copy=False).assign_coords({N_NEURONS: 1})
    crossed = tuple(dim for dim in roles.extra if dim not in batch)
    kept = (*crossed, *roles.keys)
    labelling = Labelling.of(gram.drop_vars(N_NEURONS), kept, scalars=True)

    def flattened(variable: Variable, *groups: Names) -> Any:
        spread = variable.set_dims({dim: gram.sizes[dim] for group in groups for dim in group})
        data = spread.transpose(*(dim for group in groups for dim in group)).data
        return data.reshape([prod(gram.sizes[dim] for dim in group) for group in groups])

    message = for_groups(_GRAM_GAP, prod(labelling.sizes.values()))
    stored = GivenGram(
        flattened(gram.variable, batch, kept, roles.dim, roles.feature),
        flattened(gram[N_NEURONS].variable, batch, kept),
        flat_listed([matches[dim] for dim in batch]),
        flat_listed([matches[dim] for dim in roles.dim]),
        flat_listed([_column_match(gram, dim, matches[dim]) for dim in roles.dim]),
        GapComplaint.about(gram, side, (batch, roles.dim, kept), message),
        dissimilar,
    )
    return stored, labelling


def _column_match(gram: xr.DataArray, dim: Hashable, rows: Match) -> Match:
    """Find the columns of the rows in use, even if the two were selected or sorted apart."""
    column = of_other(dim)
    if column in gram.coords and dim in gram.coords:
        wanted, columns = (
            xr.DataArray(gram[name].values, {dim: gram[name].values}, [dim])
            for name in (dim, column)
        )
        found, where = match(wanted, columns, dim, "inner")
        if found.positions is None:
            return Match(where.listed()[rows.listed()], where.size)
    elif gram.sizes[column] == gram.sizes[dim]:
        return rows
    raise ValueError(f"The matrix lacks columns for some {dim!r} rows. Select both dims alike.")
