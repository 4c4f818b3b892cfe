"""Find each neuron's neighbours."""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from labeledsim.kernels.types import Floats, Ints
from labeledsim.model.labelling import Labelling, spread
from labeledsim.model.labels import unique_labels
from labeledsim.model.options import Dims, whole_number
from labeledsim.model.roles import (
    SEARCHLIGHT,
    STIMULUS,
    TRIAL,
    Names,
    as_names,
    check_responses,
    spell_out,
)
from labeledsim.model.searchlights import Searchlights

MOST_MEMBERS = 200_000_000


def searchlights(
    x: xr.DataArray,
    coords: Dims = ("x", "y", "z"),
    *,
    radius: float | None = None,
    n_neighbours: int | None = None,
) -> Searchlights:
    """Make a group around each neuron or voxel, to pass as ``by=``. Reads no responses.

    Results then have the dim ``searchlight``: one for each neuron, in their order and with their
    coordinates. All searchlights together may have 200 million members.

    Parameters
    ----------
    coords : names
        The coordinates that give each neuron's position, all in one unit. They may be the dims of
        a volume.
    radius : float, optional
        Take the neurons that are no farther than this.
    n_neighbours : int, optional
        Or take so many of the nearest, the centre included.

    Examples
    --------
    >>> x = ls.from_array(np.eye(4)).assign_coords(depth=("neuron", [0, 1, 2, 5]))
    >>> lights = ls.searchlights(x, "depth", radius=1)
    >>> x.sim.participation_ratio(by=lights, center=None).values
    array([2., 3., 2., 1.])
    """
    check_responses(x, "x")
    if (radius is None) == (n_neighbours is None):
        raise ValueError("Give either radius= or n_neighbours=, and not both.")
    names = as_names(coords)
    dims, points, rounding = _positions(x, names)
    attrs: dict[str, Any] = {"coords": spell_out(names)}
    if radius is None:
        attrs["n_neighbours"] = whole_number("n_neighbours", n_neighbours, 1, len(points))
        members = _nearest(points, attrs["n_neighbours"])
    else:
        if isinstance(radius, bool) or not isinstance(radius, Real) or not 0 <= radius < np.inf:
            raise ValueError(f"radius is a distance in the unit of {names}; got {radius!r}.")
        attrs["radius"] = float(radius)
        members = _within(points, float(radius) + rounding)
    neurons = Labelling.of(x, dims)
    labels = {name for dim in dims if dim in x.xindexes for name in x.xindexes.get_all_coords(dim)}
    others = set(neurons.coords.variables) - labels - set(names)
    known = Labelling(neurons.sizes, neurons.coords.drop_vars(others))
    return Searchlights(members, known, _centres(neurons, len(points)), attrs)


def _positions(x: xr.DataArray, names: Names) -> tuple[Names, Floats, float]:
    """Return the neurons' dims, their positions, and how far rounding can move a distance."""
    known: list[Hashable] = list(dict.fromkeys([*x.coords, *x.dims]))
    if not all(isinstance(name, Hashable) for name in names):
        raise ValueError(
            "coords takes the names of coordinates, not positions. Put each axis in a coordinate "
            "with assign_coords, and pass their names."
        )
    if not names or len(set(names)) < len(names) or not set(names) <= set(known):
        raise ValueError(f"coords={names} must name different coordinates of x, which has {known}.")
    dims = tuple(dim for dim in x.dims if any(dim in x[name].dims for name in names))
    if not dims or STIMULUS in dims or TRIAL in dims:
        raise ValueError(f"coords={names} must lie along the neurons, but they lie along {dims}.")
    columns, rounding = [], 0.0
    for dim in dims:
        unique_labels(x, "x", dim)
    for name in names:
        values = spread(x[name].variable, {dim: x.sizes[dim] for dim in dims})
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise ValueError(
                f"The coordinate {name!r} must be a finite number for every neuron. Convert it "
                "with astype, and leave out the neurons that have no position."
            )
        columns.append(values.astype(np.float64))
        precision = np.finfo(values.dtype if values.dtype.kind == "f" else np.float64).eps
        rounding += 2 * float(precision) * float(np.abs(columns[-1]).max())
    return dims, np.column_stack(columns), rounding


def _within(points: Floats, radius: float) -> Any:
    from scipy import sparse, spatial  # SciPy is slow to load.

    tree = spatial.KDTree(points)
    some = points[:: max(1, len(points) // 256) | 1]
    _check_count(tree.query_ball_point(some, radius, return_length=True).mean() * len(points))
    pairs, size = tree.query_pairs(radius, output_type="ndarray").astype(np.int32).T, len(points)
    entries: Any = np.ones(pairs.shape[1], bool), tuple(pairs)
    one_way = sparse.csr_array(entries, (size, size))
    return one_way + one_way.T + sparse.eye_array(size, dtype=bool, format="csr")


def _nearest(points: Floats, count: int) -> Any:
    from scipy import sparse, spatial

    _check_count(count * len(points))
    # The tree settles ties by order, which must not be the order that the neurons happen to have.
    order: Ints = np.lexsort(points.T).astype(np.int32)
    found = spatial.KDTree(points[order]).query(points, count, workers=-1)[1]
    columns, own = order[found.reshape(-1, count)], np.arange(len(points))
    crowded_out = (columns != own[:, None]).all(axis=1)  # By others at the very same place.
    columns[crowded_out, 0] = own[crowded_out]
    columns.sort()
    starts = np.arange(0, columns.size + 1, count, dtype=np.int32)
    return sparse.csr_array((np.ones(columns.size, bool), columns.ravel(), starts), (len(own),) * 2)


def _check_count(members: float) -> None:
    if members > MOST_MEMBERS:
        raise ValueError(
            f"These searchlights would have about {members:.2g} members in all, and the limit is "
            f"{MOST_MEMBERS:.0e}. Make them smaller, and check the unit of the coordinates."
        )


def _centres(neurons: Labelling, count: int) -> Labelling:
    """Give the neurons' coordinates to the searchlights."""
    coords, (dim, *more) = neurons.coords, neurons.sizes
    if more:
        positions = {at: range(size) for at, size in neurons.sizes.items() if at not in coords}
        coords = coords.assign_coords(positions).stack({SEARCHLIGHT: [dim, *more]})
    elif dim in coords.dims:
        own = (
            {}
            if dim not in coords or coords.indexes[dim].nlevels > 1
            else {dim: coords[dim].values}
        )
        coords = coords.rename({dim: SEARCHLIGHT})
        coords = coords.assign_coords({at: (SEARCHLIGHT, each) for at, each in own.items()})
    return Labelling({SEARCHLIGHT: count}, coords)
