"""Figures of a value for each pair."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from dask.base import compute

from labeledsim.kernels.reasons import OK
from labeledsim.model.options import check_alpha
from labeledsim.model.roles import COMPONENT, of_other
from labeledsim.plot import canvas
from labeledsim.plot.results import first_of, having, label_texts, over, variables
from labeledsim.plot.scales import P_VALUES, colour_scale
from labeledsim.plot.words import either_side, spelled, spelled_measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAIN_VARIABLE = {
    "compare": "ensd",
    "compare_matched": "ensd",
    "cka_denoised": "cka",
    "contrast": "value",
    "predictivity": "score",
    "overlap": "overlap",
    "cca": "n_dims",
    "rrr": "n_dims",
    "subspaces": "effect",
}
_OF_THE_MEASURE = "value", "low", "high", "subject_value"
"""Variables that are on the scale of the measure which a result is about."""
_LUMINANCE = 0.2126, 0.7152, 0.0722


def heatmap(
    result: xr.DataArray | xr.Dataset,
    variable: str | None = None,
    *,
    ax: Axes | None = None,
    annotate: bool | None = None,
    **style: Any,
) -> Axes:
    """Draw a result with two dims, such as area × layer, with the first down the side.

    A result with one dim is one row. The colours span all that a bounded measure can be, such as
    0 to 1 for CKA, and any other scale includes zero. NaN is hatched. In a Dataset, a value whose
    ``status`` is not "ok" is starred, and does not set the scale.

    Parameters
    ----------
    variable : str, optional
        Which variable of a Dataset to draw. By default the main one: ``ensd`` of ``compare``.
    annotate : bool, optional
        Write each value in its cell. By default, if there is room.
    **style
        Passed to ``imshow``, such as ``vmin``, ``vmax`` and ``cmap``.

    Examples
    --------
    >>> x, model, _ = ls.datasets.areas_and_layers(100)
    >>> ax = ls.plot.heatmap(x.sim.cka(model, by="area", by_other="layer"))
    >>> ax.get_ylabel(), ax.get_xlabel(), ax.images[0].get_clim()
    ('area', 'layer', (0.0, 1.0))
    """
    table = _table(_numbers(result, variable))
    measure = name = "" if table.name is None else str(table.name)
    if name in _OF_THE_MEASURE:
        main = _MAIN_VARIABLE.get(result.attrs.get("estimator", ""), name)
        measure = result.attrs.get("measure", main)
    caption = spelled_measure(measure if name == "value" else name, result.attrs)
    table, status = compute(table, _status(result, table))
    return _draw(table, measure, caption, status == OK, ax, annotate, style)


def overlap(
    result: xr.Dataset,
    *,
    alpha: float = 0.05,
    ax: Axes | None = None,
    annotate: bool | None = None,
    **style: Any,
) -> Axes:
    """Draw W, from ``sim.overlap``, and frame each entry whose ``p_value`` is at most ``alpha``.

    That p-value allows for testing every entry. A result without a null has no frames. The other
    arguments are those of ``heatmap``.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(50, 20, n_shared=2, exponent=1)
    >>> len(ls.plot.overlap(x.sim.overlap(y, null="permute")).patches)
    2
    """
    check_alpha(alpha)
    drawn = variables(result, "sim.overlap", ["overlap"], ["p_value"])
    tested, n_draws = "p_value" in drawn, drawn.attrs.get("n_draws", np.inf)
    if tested and (least := 1 / (n_draws + 1)) > alpha:
        raise ValueError(
            f"With n_draws={n_draws}, no p-value is below {least:.2g}, so none could reach "
            f"alpha={alpha:g}. Pass more draws to sim.overlap."
        )
    drawn = over(drawn, COMPONENT, of_other(COMPONENT)).compute()
    caption = "squared cosine" + f"\nframed: corrected p ≤ {alpha:g}" * tested
    ax = _draw(drawn["overlap"], "overlap", caption, np.array(True), ax, annotate, style)
    if tested:
        for row, column in np.argwhere(drawn["p_value"].values <= alpha):
            _frame(ax, row, column)
    return ax


def _numbers(result: object, variable: str | None) -> xr.DataArray:
    if isinstance(result, xr.Dataset):
        name = variable or _MAIN_VARIABLE.get(result.attrs.get("estimator", ""))
        if name not in result.data_vars:
            raise ValueError(f"Choose one of {list(result.data_vars)} with variable=.")
        result = result[name]
    elif not isinstance(result, xr.DataArray):
        raise TypeError(f"result must be a DataArray or a Dataset, not {type(result).__name__}.")
    elif variable not in (None, result.name):
        raise ValueError("variable= chooses from a Dataset, and this is a DataArray. Leave it out.")
    if result.dtype.kind not in "biuf":
        raise TypeError(f"A heat map draws numbers, and {result.name!r} holds {result.dtype}.")
    return result


def _table(values: xr.DataArray) -> xr.DataArray:
    """Return ``values`` with one dim or two."""
    if not having(values).ndim:
        raise ValueError(
            "The result is one number. Compare groups with by= and by_other= to get a table."
        )
    single = [dim for dim, size in values.sizes.items() if size == 1]
    values = values.squeeze(single[: max(0, values.ndim - 2)])
    if values.ndim > 2:
        paired = [
            d for dim in values.dims if of_other(dim) in values.dims for d in (dim, of_other(dim))
        ]
        kept = paired[-2:] or values.dims[-2:]
        others = [dim for dim in values.dims if dim not in kept]
        raise ValueError(
            f"A heat map has two dims, and the result has {values.dims}. Select from the others, "
            f"as in result.{first_of(values, others)}, or average over them."
        )
    return values


def _status(result: xr.DataArray | xr.Dataset, table: xr.DataArray) -> Any:
    """Return the status of each cell, still lazy, or "ok" if the result has none for the cells."""
    if not isinstance(result, xr.Dataset) or "status" not in result:
        return np.array(OK)
    status = result["status"].variable.squeeze()
    if not set(status.dims) <= set(table.dims):
        return np.array(OK)
    return status.set_dims(table.sizes).data


def _draw(
    table: xr.DataArray,
    measure: str,
    caption: str,
    is_ok: np.ndarray,
    ax: Axes | None,
    annotate: bool | None,
    style: dict[str, Any],
) -> Axes:
    values = np.atleast_2d(table.values)
    doubted = np.isfinite(values) & np.logical_not(is_ok)
    rows = label_texts(table, table.dims[0]) if table.ndim == 2 else [""]
    columns = label_texts(table, table.dims[-1])
    ax = canvas.axes(ax, *_size(rows, columns))
    # With no reliable value, the others are all that there is to go by.
    reliable = values[np.isfinite(values) & ~doubted]
    style = {"aspect": "auto", "origin": "upper"} | style
    image = ax.imshow(values, **colour_scale(measure, reliable if reliable.size else values, style))
    ax.grid(visible=False)
    if not np.isfinite(values).all():  # Such cells are transparent.
        ax.patch.set(hatch="////", facecolor="white", edgecolor=canvas.GREY)
        caption += "\nhatched: NaN"
    bar = ax.figure.colorbar(image, ax=ax, extend=_beyond(values, *image.get_clim()))
    caption += "\nstarred: unreliable" * bool(doubted.any())
    bar.set_label(caption, **canvas.as_typed(caption))
    canvas.label_axes(ax, *_axis_names(table), table)
    canvas.label_ticks(ax, "x", columns)
    canvas.label_ticks(ax, "y", rows)
    if table.ndim == 1:
        ax.set_yticks([])

    width, height = canvas.room_in_ems(ax)
    width, height = width / len(columns), height / len(rows)
    if annotate or (annotate is None and width > 2.6 and height > 1.3):
        colours = image.to_rgba(np.ma.masked_invalid(values))
        _annotate(ax, values, colours, _form(values, measure))
    if doubted.any():
        _star(ax, doubted, points=min(10, 5 * width, 5 * height))
    return ax


def _axis_names(table: xr.DataArray) -> tuple[str, str]:
    """Name x and y. The two sides of a symmetric table need no telling apart."""
    if table.ndim == 1:
        return spelled(either_side(table.dims[0])), ""
    down, across = table.dims
    values = table.values
    symmetric = values.shape == values.T.shape and np.allclose(
        values, values.T, rtol=1e-4, atol=0, equal_nan=True
    )
    if symmetric or either_side(down) != either_side(across):
        down, across = either_side(down), either_side(across)
    return spelled(across), spelled(down)


def _beyond(values: np.ndarray, low: float, high: float) -> str:
    """Return the ends of the colour bar that values pass by more than rounding."""
    finite, slack = values[np.isfinite(values)], 1e-4 * (high - low)
    below, above = (finite < low - slack).any(), (finite > high + slack).any()
    return ("neither", "min", "max", "both")[below + 2 * above]


def _size(rows: list[str], columns: list[str]) -> tuple[float, float]:
    """Return inches enough for the cells, and for the labels beside them."""
    beside, below = (0.09 * canvas.longest(labels) for labels in (rows, columns))
    width, height = np.clip([0.55 * len(columns), 0.4 * len(rows)], [2.5, 1.5], [7, 6])
    if (flat := 1.3 * (below + 0.1) * len(columns)) < 5:  # So few labels can lie flat.
        width, below = max(width, flat), 0.2
    return width + beside + 1.6, height + below + 0.8


def _form(values: np.ndarray, measure: str) -> str:
    finite = values[np.isfinite(values)].astype(float)
    largest = np.abs(finite).max(initial=0)
    if values.dtype.kind != "f" or 100 <= largest < 1e5 or (largest < 100 and not any(finite % 1)):
        return ".0f"
    if 0.1 <= largest < 100 and not measure.startswith(P_VALUES):
        return ".2f" if largest < 10 else ".1f"
    return ".2g"


def _annotate(ax: Axes, values: np.ndarray, colours: np.ndarray, form: str) -> None:
    dark = (colours[..., :3] @ _LUMINANCE < 0.5) & (colours[..., 3] > 0)
    for (row, column), value in np.ndenumerate(values):
        ax.text(
            column,
            row,
            "NaN" if np.isnan(value) else f"{float(value):z{form}}",
            color="white" if dark[row, column] else "black",
            fontsize="small",
            ha="center",
            va="center",
        )


def _star(ax: Axes, cells: np.ndarray, points: float) -> None:
    """Put a star in the corner of some cells, clear of their values."""
    rows, columns = np.nonzero(cells)
    look: dict[str, Any] = {"mfc": "white", "mec": "black", "mew": points / 20, "ms": points}
    ax.plot(columns + 0.34, rows - 0.28, "*", scalex=False, scaley=False, **look)


def _frame(ax: Axes, row: int, column: int) -> None:
    """Frame a cell in white edged with black, which shows on any colour."""
    from matplotlib.patches import Rectangle
    from matplotlib.patheffects import withStroke

    edged = [withStroke(linewidth=3.5, foreground="black")]
    corner = column - 0.42, row - 0.42
    ax.add_patch(
        Rectangle(corner, 0.84, 0.84, fill=False, color="white", lw=1.5, path_effects=edged)
    )
