"""Axes, styles, ticks and legends that all figures share."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from textwrap import fill, wrap
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from labeledsim.extras import need
from labeledsim.plot.words import spelled, text

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
"""Okabe and Ito's palette for colour-blind readers, without the yellow that is faint on white."""
GREY = "#BBBBBB"
MARKERS = ("o", "s", "^", "D", "v", "X")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))

_MOST_ENTRIES_INSIDE, _LONGEST_INSIDE, _ENTRIES_PER_COLUMN = 6, 48, 17
_TITLE_ROWS = 4
_SMALLEST_TICKS = 0.6


def axes(
    ax: Axes | None,
    width: float = 5.5,
    height: float = 4.0,
    legend: Sequence[str] = (),
    *,
    outside: bool = False,
) -> Axes:
    """Return ``ax``, or else the axes of a new figure: that many inches, and room for a legend."""
    if ax is None:
        if outside or not _fits_inside(legend):
            width += _columns(legend) * (0.075 * longest(legend) + 0.6)
        ax = figure(width, height).add_subplot()
    return ax


def figure(width: float, height: float) -> Figure:
    pyplot = need("matplotlib.pyplot", "Plotting")
    new: Figure = pyplot.figure(figsize=(width, height), layout="constrained")
    return new


def strip_above(ax: Axes, inches: float) -> Axes:
    """Return bare axes on top of ``ax`` that share its x axis."""
    from matplotlib.transforms import ScaledTranslation, blended_transform_factory

    # A constrained layout does not settle if the height is a share of that of the axes.
    inches_up = ax.figure.dpi_scale_trans + ScaledTranslation(0, 1, ax.transAxes)  # type: ignore[arg-type]
    place = blended_transform_factory(ax.transAxes, inches_up)
    strip = ax.inset_axes((0, 0.05, 1, inches), transform=place, sharex=ax)
    strip.set_axis_off()
    return strip


def style(number: int) -> dict[str, Any]:
    """Return a line's style. Marker and dashes change too, so that colour is not needed."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": DASHES[number % len(DASHES)],
        "markersize": 4,
    }


def as_typed(*labels: str) -> dict[str, Any]:
    """Return the text properties under which ``$``, ``_`` and backslashes mean nothing."""
    # They outlast the text, so mathematics stays on where it can, for a label that replaces ours.
    return {"usetex": False, "parse_math": not any("$" in label for label in labels)}


def label_axes(ax: Axes, x: str, y: str, result: xr.Dataset | xr.DataArray) -> None:
    """Name both axes, and put the labels by which ``result`` was selected in the title."""
    ax.set_xlabel(x, **as_typed(x))
    ax.set_ylabel(y, **as_typed(y))
    selected = [
        f"{spelled(name)} = {text(coord.values[()])}"
        for name, coord in result.coords.items()
        if not coord.ndim
    ]
    if selected:
        title = _in_rows(selected, max(30, int(1.8 * room_in_ems(ax)[0])))
        ax.set_title(title, fontsize="medium", **as_typed(title))


def _in_rows(items: Sequence[str], width: int) -> str:
    rows: list[str] = []
    for item in items:
        if rows and len(rows[-1]) + len(item) + 2 <= width:
            rows[-1] += f", {item}"
        else:
            rows += wrap(item, width)
    return "\n".join(rows if len(rows) <= _TITLE_ROWS else [*rows[:_TITLE_ROWS], "…"])


def label_ticks(
    ax: Axes, axis: Literal["x", "y"], labels: Sequence[str], at: np.ndarray | None = None
) -> None:
    """Label ``at``, or 0, 1, …, in smaller type if need be, or else evenly spaced ones of them."""
    ticks = ax.xaxis if axis == "x" else ax.yaxis
    room = room_in_ems(ax)[axis == "y"]
    flat = 0.7 * (longest(labels) + 1) * len(labels) / room
    upright = axis == "x" and flat > 1
    look: dict[str, Any] = as_typed(*labels) | {"rotation": 90 * upright}
    stride, n_lines = 1, 1 + upright * max(label.count("\n") for label in labels)
    if (scale := room / (1.3 * n_lines * len(labels))) < _SMALLEST_TICKS:
        stride = ceil(1 / scale)
        if upright and all(label.isdigit() for label in labels):  # The rest can be counted.
            stride, look["rotation"] = 5 * ceil(flat / 5), 0
    elif scale < 1:
        look["fontsize"] = scale * _tick_points()
    positions = np.arange(len(labels)) if at is None else at
    ticks.set_ticks(positions[::stride], labels[::stride], **look)


def room_in_ems(ax: Axes) -> tuple[float, float]:
    """Return the width and height of the axes, in heights of a tick label."""
    em = _tick_points() / 72 * ax.figure.dpi
    return ax.bbox.width / em, ax.bbox.height / em


def _tick_points() -> float:
    from matplotlib import font_manager, rcParams

    return font_manager.FontProperties(size=rcParams["xtick.labelsize"]).get_size_in_points()


def longest(labels: Iterable[str]) -> int:
    """Return the length of the longest line."""
    return max((len(line) for label in labels for line in label.split("\n")), default=0)


def add_legend(
    ax: Axes, entries: Mapping[Artist, str], title: str | None = None, *, outside: bool = False
) -> None:
    """Add to the legend, keeping what an earlier figure on the same axes put there."""
    handles: list[Any] = list(entries)
    labels = list(entries.values())
    for artist, label in entries.items():
        artist.set_label(label)
    if earlier := ax.get_legend():
        handles = earlier.legend_handles + handles
        labels = [entry.get_text() for entry in earlier.get_texts()] + labels
    look: dict[str, Any] = {"loc": "best"}
    if outside or not _fits_inside(labels):
        look = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": _columns(labels)}
    if any("\n" in label for label in labels):
        look["labelspacing"] = 1
    # Labels are set afterwards, because a legend may skip those that begin with an underscore.
    look |= {"fontsize": "small", "title_fontsize": "small", "alignment": "left", "frameon": False}
    legend = ax.legend(handles, [""] * len(handles), title=title, **look)
    for entry, label in zip(legend.get_texts(), labels, strict=True):
        entry.set(text=label, **as_typed(label))


def _fits_inside(legend: Sequence[str]) -> bool:
    return len(legend) <= _MOST_ENTRIES_INSIDE and longest(legend) <= _LONGEST_INSIDE


def _columns(legend: Sequence[str]) -> int:
    return -(-len(legend) // _ENTRIES_PER_COLUMN)


def note(ax: Axes, message: str) -> None:
    """Say in the middle of the axes why nothing is drawn."""
    wrapped = fill(message, 40)
    ax.text(0.5, 0.5, wrapped, transform=ax.transAxes, ha="center", **as_typed(message))


def counts_along_x(ax: Axes, counts: xr.DataArray) -> None:
    """Make the x axis logarithmic, with whole numbers for ticks."""
    from matplotlib import ticker

    least, most = float(counts.min()), float(counts.max())
    ax.update_datalim([(least, 1), (most, 1)], updatey=False)
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:.0f}")
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    if most < 10 * least:  # Too narrow for ticks at 1, 2 and 5.
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    elif most > 1000 * least:
        ax.xaxis.set_major_locator(ticker.LogLocator())


def logarithmic_y(ax: Axes) -> None:
    """Make the y axis logarithmic, with plain numbers if it is too short for powers of ten."""
    from matplotlib import ticker

    ax.set_yscale("log")
    low, high = ax.get_ylim()
    if high < 10 * low:
        ax.yaxis.set_major_locator(ticker.AutoLocator())
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_locator(ticker.NullLocator())


def histogram(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return counts and edges, also for values that differ by rounding alone."""
    n_bins = int(np.clip(2 * np.sqrt(values.size), 1, 50))
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    if high - low <= 1e-12 * abs(high):
        n_bins, margin = 1, 0.005 * (abs(high) or 1)
        low, high = low - margin, high + margin
    return np.histogram(values, n_bins, (low, high))
