"""Label dissimilarity matrices."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.io.arrays import from_array, names_its_dims, with_labels
from labeledsim.io.arrays.containers import with_shape
from labeledsim.io.arrays.labels import as_labels
from labeledsim.io.arrays.matching import matched
from labeledsim.kernels.blocks.rdms import check_rdms
from labeledsim.kernels.matrices.dissimilarities import count_stimuli, square
from labeledsim.model.labelling import Labelling
from labeledsim.model.labels import match, unique_labels
from labeledsim.model.options import Dims
from labeledsim.model.roles import STIMULUS, Names, as_names, check_responses, of_other
from labeledsim.model.sides import RDM

_MODEL, _PAIR = "model", "pair_"
_BOTH = STIMULUS, of_other(STIMULUS)


def from_rdm(d: Any, dims: Dims | None = None, **coords: Any) -> xr.DataArray:
    """Label dissimilarities, so that they can be a side of ``rsa``, ``cka`` or ``contrast``.

    The result is over ``stimulus, stimulus_other``, after the dims of a stack, and is lazy if ``d``
    is. A matrix must be symmetric, with 0 or NaN on its diagonal. Any other NaN is a missing entry.

    Parameters
    ----------
    d : array, DataFrame, mapping or rsatoolbox RDMs
        A square matrix; a condensed one, which is the upper triangle row by row, as SciPy's
        ``pdist`` gives it; or a stack of either along the first axes. A list of single matrices,
        or a mapping from names to them, becomes a stack. Labels that ``d`` has are kept.
    dims : name or names, optional
        The dims of the stack. By default it has one, named after the first of ``coords`` that has
        a label for each matrix, or else "model".
    **coords
        Labels, as for ``from_array``. For ``RDMs``, ``stimulus`` may name a pattern descriptor. By
        default it is the one that tells all stimuli apart, if there is only one.

    Examples
    --------
    >>> ls.from_rdm([1, 3, 2], stimulus=["cat", "dog", "car"]).values
    array([[0., 1., 3.],
           [1., 0., 2.],
           [3., 2., 0.]])
    >>> ls.from_rdm([[1, 3, 2], [0, 1, 1]], subject=["s1", "s2"]).dims
    ('subject', 'stimulus', 'stimulus_other')
    """
    coords = {name: labels for name, labels in coords.items() if labels is not None}
    if isinstance(d, Mapping):
        rdms = _from_mapping(d, dims, coords)
    elif hasattr(d, "dissimilarities"):
        rdms = _from_toolbox(d, dims, coords)
    elif isinstance(d, pd.DataFrame):
        rdms = _from_labelled(from_array(d, _BOTH), dims, coords)
    elif isinstance(d, xr.DataArray):
        rdms = _from_labelled(d, dims, coords)
    elif isinstance(d, list | tuple) and any(map(_has_labels, d)):
        stack = as_names(dims) or _stack_dims((len(d),), coords)
        rdms = _with_coords(_stacked(dict(enumerate(d)), stack), coords)
    else:
        rdms = _from_values(with_shape(d), dims, coords)
    if rdms.sizes[STIMULUS] < 2:
        raise ValueError("Dissimilarities need at least 2 stimuli; this matrix has 1.")
    unique_labels(rdms, "d", STIMULUS)
    if rdms.chunks is None:
        check_rdms(rdms.values)
    rows = Labelling.of(rdms, (STIMULUS,))
    columns = rows.beside(rows.names).coords.coords
    return rdms.assign_coords(columns).rename(RDM).assign_attrs(estimator=RDM)


def _has_labels(d: Any) -> bool:
    return isinstance(d, pd.DataFrame | xr.DataArray) or hasattr(d, "dissimilarities")


def _from_values(d: Any, dims: Dims | None, coords: Mapping[str, Any]) -> xr.DataArray:
    if dims is None:
        is_square = d.ndim > 1 and d.shape[-1] == d.shape[-2]
        if is_square and STIMULUS in coords:  # Six condensed matrices of 4 stimuli are 6 × 6.
            count = len(coords[STIMULUS])
            is_square = count == d.shape[-1] or count * (count - 1) // 2 != d.shape[-1]
        dims = _stack_dims(d.shape[: -1 - is_square], coords)
    stack = as_names(dims)
    own = d.shape[len(stack) :]
    if len(own) == 2 and own[0] == own[1]:
        rdms = from_array(d, (*stack, *_BOTH)).astype(float)
    elif len(own) == 1 and (size := count_stimuli(own[0])) * (size - 1) // 2 == own[0]:
        rdms = xr.apply_ufunc(
            square,
            from_array(d, (*stack, _PAIR)).astype(float),
            input_core_dims=[[_PAIR]],
            output_core_dims=[_BOTH],
            dask="parallelized",
            output_dtypes=[float],
            dask_gufunc_kwargs={"output_sizes": dict.fromkeys(_BOTH, size), "allow_rechunk": True},
        )
    else:
        raise ValueError(
            f"The shape {d.shape} is not that of dissimilarities. After the dims of a stack, here "
            f"{stack}, come n × n entries for n stimuli, or the n(n − 1)/2 above the diagonal. "
            "For responses, use ls.from_array."
        )
    return _with_coords(rdms, coords)


def _stack_dims(shape: tuple[int, ...], coords: Mapping[str, Any]) -> Names:
    if len(shape) > 1:
        raise ValueError(
            f"This is a stack of shape {shape}. Name its dims, as in dims=('subject', 'time'). "
            "The stack's axes come first, and the stimuli last."
        )
    named = (
        name
        for name, labels in coords.items()
        if name != STIMULUS and not names_its_dims(labels) and (np.size(labels),) == shape
    )
    return (next(named, _MODEL),) if shape else ()


def _with_coords(rdms: xr.DataArray, coords: Mapping[str, Any]) -> xr.DataArray:
    """Place labels as on an array that has the stimuli only once."""
    blank = xr.DataArray(np.broadcast_to(0.0, rdms.shape[:-1]), dims=rdms.dims[:-1])
    labelled = rdms.assign_coords(with_labels(blank, coords).coords)
    if STIMULUS in rdms.coords:
        _check_same_order(rdms[STIMULUS].values, labelled[STIMULUS].values)
    return labelled


def _check_same_order(own: Any, given: Any) -> None:
    """Refuse to shuffle a matrix's labels, which would give its rows to the wrong stimuli."""
    own, given = (list(map(str, each)) for each in (own, given))
    if own != given and set(own) == set(given):
        raise ValueError(
            "The matrix already has these stimulus labels, in another order. Leave out stimulus=, "
            "as stimuli are matched by label. To replace the labels, pass only the values."
        )


def _from_labelled(d: xr.DataArray, dims: Dims | None, coords: Mapping[str, Any]) -> xr.DataArray:
    check_responses(d, "d")
    if dims is not None or not set(_BOTH) <= set(d.dims):
        raise ValueError(
            f"Labelled dissimilarities take no dims=, and need the dims {_BOTH}; these have "
            f"{d.dims}. Use rename, or pass only the values."
        )
    d, column = d.transpose(..., *_BOTH), _BOTH[1]
    if STIMULUS in d.coords and column in d.coords:
        rows, columns = (
            xr.DataArray(np.empty(d.sizes[dim]), {STIMULUS: d[dim].values}, [STIMULUS])
            for dim in _BOTH
        )
        try:
            d = d.isel({column: match(rows, columns, STIMULUS, "exact")[1].listed()})
        except ValueError as error:
            raise ValueError(
                "The rows and the columns of a dissimilarity matrix must have the same labels, "
                "each once. Label both alike, or pass only the values."
            ) from error
    elif d.shape[-1] != d.shape[-2]:
        raise ValueError(f"A dissimilarity matrix must be square; this is {d.shape[-2:]}.")
    elif column in d.coords:
        d = d.assign_coords({STIMULUS: d[column].values})
    stale = [name for name, coord in d.coords.items() if column in coord.dims]
    return _with_coords(d.drop_vars(stale).drop_attrs(deep=False).astype(float), coords)


def _from_mapping(
    d: Mapping[Hashable, Any], dims: Dims | None, coords: Mapping[str, Any]
) -> xr.DataArray:
    stack = as_names(dims) or (_MODEL,)
    return _with_coords(_stacked(d, stack), {str(stack[0]): list(d), **coords})


def _stacked(d: Mapping[Any, Any], dims: Names) -> xr.DataArray:
    """Join single matrices, in the order of the first one's labels."""
    parts = {repr(name): from_rdm(each) for name, each in d.items()}
    if len(dims) > 1 or not parts or any(each.ndim > 2 for each in parts.values()):
        raise ValueError(
            "A mapping or a list must hold single matrices, and makes one dim of them."
        )
    parts = matched("Matrices", parts, STIMULUS, "exact")
    alike = [_from_labelled(each, None, {}) for each in parts.values()]
    return xr.concat(alike, dims[0], coords="minimal", compat="override", join="override")


def _from_toolbox(d: Any, dims: Dims | None, coords: Mapping[str, Any]) -> xr.DataArray:
    """Read rsatoolbox's RDMs, whose descriptor "index" is only a position."""
    of_stimuli, of_stack = (
        {name: as_labels(each) for name, each in getattr(d, kind, {}).items() if name != "index"}
        for kind in ("pattern_descriptors", "rdm_descriptors")
    )
    labels = coords.get(STIMULUS)
    if labels is None and len(distinct := _distinct(of_stimuli)) == 1:
        labels = next(iter(distinct))
    if isinstance(labels, str):
        if labels not in of_stimuli:
            raise ValueError(f"stimulus={labels!r} is none of the descriptors {list(of_stimuli)}.")
        coords = {**coords, STIMULUS: of_stimuli.pop(labels)}
    values = np.atleast_2d(d.dissimilarities)
    stack = as_names(dims) or _stack_dims(values.shape[:1], {**coords, **_distinct(of_stack)})
    # calc_rdm repeats a dataset's own descriptors for each matrix, and those may be whole arrays.
    known = {
        name: (dim, each)
        for dim, descriptors in ((stack[0], of_stack), (STIMULUS, of_stimuli))
        for name, each in descriptors.items()
        if each.shape == (count_stimuli(values.shape[1]) if dim == STIMULUS else len(values),)
    }
    rdms = _from_values(values, stack, {**known, **coords})
    if labels is not None and not isinstance(labels, str):
        for own in _distinct(of_stimuli).values():
            _check_same_order(own, rdms[STIMULUS].values)
    return rdms if dims is not None or len(values) > 1 else rdms.squeeze(stack[0], drop=True)


def _distinct(descriptors: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: each
        for name, each in descriptors.items()
        if each.ndim == 1 and len(set(map(str, each))) == len(each)
    }
