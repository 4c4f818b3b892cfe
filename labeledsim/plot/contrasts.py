"""The figure of a contrast: values and intervals, under a strip of the significant differences."""

from __future__ import annotations

from collections.abc import Hashable
from math import prod
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from labeledsim.kernels.reasons import OK
from labeledsim.plot import canvas
from labeledsim.plot.canvas import COLOURS, GREY
from labeledsim.plot.entries import FEW, LINE_OF_TEXT, Entries
from labeledsim.plot.results import first_of, having, variables
from labeledsim.plot.words import spelled, spelled_measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NEEDED = "value", "low", "high", "best", "p_value", "status"
_CEILINGS = "ceiling_low", "ceiling_high"
_OF_SUBJECTS = "subject_value", *_CEILINGS
_MOST_PANELS = 20
_DARK = "#444444"
_ROW, _TALLEST_STRIP = 0.12, 1.8
"""The heights of one row of differences and of all, in inches."""

_BEST: dict[str, Any] = {"marker": "o", "color": COLOURS[0], "linestyle": "none"}
_BEATEN = _BEST | {"markerfacecolor": "white"}
_UNTESTED = _BEST | {"marker": "x"}
_DOUBTED: dict[str, Any] = {"marker": "D", "color": COLOURS[1]}
_SUBJECT: dict[str, Any] = {"marker": ".", "color": _DARK, "alpha": 0.4, "mew": 0, "ls": "none"}
_CEILING: dict[str, Any] = {"facecolor": "#E2E2E2", "edgecolor": "grey", "linewidth": 0.6}
_UNDEFINED: dict[str, Any] = {"facecolor": "none", "edgecolor": GREY, "hatch": "////", "lw": 0}


def contrast(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw ``sim.contrast``: each value with its interval, and the significant differences.

    The ``best`` entries are filled. Above the values is a row for each entry that is significantly
    higher than another, with a dot over itself and a tick over each entry that it beats. With
    subjects, their values are faint points, and the noise ceiling is a band. NaN is hatched, an
    unreliable interval is orange and dotted, and one that leaves the axes ends in an arrow.

    Other dims, such as the areas of area × layer, get a panel each on a new figure. The first
    panel is then returned, and its ``figure.axes`` has them all.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> features = rng.normal(size=(200, 10))
    >>> x = ls.from_array(features @ rng.normal(size=(10, 100)))
    >>> model = ls.from_layers({"poor": features[:, :3], "good": features[:, :8]})
    >>> ax = ls.plot.contrast(x.sim.contrast(model, by_other="layer"))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('layer', 'corrected CKA')
    """
    drawn, across = _checked(result)
    others = _other_dims(drawn, across, most=_MOST_PANELS if ax is None else 1)
    drawn = _with_marks(drawn.compute(), across)
    entries, limits = Entries.of(drawn, across), _limits(drawn)
    n_rows = int(drawn["beats"].values.any(axis=-1).sum(axis=-1).max())
    strip = min(_ROW * n_rows, _TALLEST_STRIP)

    panels = [ax] if ax is not None else entries.panels(prod(others.values()), headroom=strip)
    for panel, at in zip(panels, np.ndindex(*others.values()), strict=True):
        one = drawn.isel(dict(zip(others, at, strict=True)))
        panel.set_ylim(limits)
        _background(panel, entries, one)
        _values(panel, entries, one)
        if n_rows:
            _differences(canvas.strip_above(panel, strip), entries, one, n_rows)
        entries.label(panel, spelled_measure(drawn.attrs["measure"], drawn.attrs), one)
    entries.add_legend(panels, _legend(drawn, limits))
    return panels[0]


def _checked(result: xr.Dataset) -> tuple[xr.Dataset, str]:
    """Return the variables to draw, and the dim whose entries are compared."""
    drawn = variables(result, "sim.contrast", _NEEDED, _OF_SUBJECTS)
    if lost := [name for name in ("across", "alpha", "measure") if name not in drawn.attrs]:
        raise ValueError(
            f"The result has lost the attrs {lost} of sim.contrast. Pass it as it came, or a "
            "selection from it."
        )
    across = drawn.attrs["across"]
    return having(drawn, across), across


def _other_dims(drawn: xr.Dataset, across: str, most: int) -> dict[Hashable, int]:
    others = {dim: size for dim, size in drawn["value"].sizes.items() if dim != across}
    if (count := prod(others.values())) > most:
        room = "ax= takes one" if most == 1 else f"a figure takes {most}"
        raise ValueError(
            f"There are {count} contrasts along {list(others)}, and {room}. "
            f"Select one, as in result.{first_of(drawn, others)}."
        )
    return others


def _with_marks(drawn: xr.Dataset, across: str) -> xr.Dataset:
    """Add ``doubted`` and ``untested`` for each entry, and ``beats`` for each with each other."""
    drawn, second = _paired(drawn, across)
    value = drawn["value"]
    higher = value.variable > value.rename({across: second}).variable
    beats = (drawn["p_value"] < drawn.attrs["alpha"]) & higher
    doubted = (drawn["status"] != OK) & value.notnull()
    untested = drawn["p_value"].isnull().all([second]) & value.notnull()
    return drawn.assign(beats=beats, doubted=doubted, untested=untested).transpose(
        ..., across, second
    )


def _paired(drawn: xr.Dataset, across: str) -> tuple[xr.Dataset, Hashable]:
    """Make the second dim of the pairs follow any sorting or selection of the entries."""
    for second in set(drawn["p_value"].dims) - set(drawn["value"].dims):
        if second in drawn.indexes and drawn[across].isin(drawn[second]).all():
            drawn = drawn.reindex({second: drawn[across].values})
        p_value = drawn["p_value"].transpose(..., across, second).values
        # Without labels, two dims that agree show it by symmetry, and by p = 1 on the diagonal.
        symmetric = np.array_equal(p_value, p_value.mT, equal_nan=True)
        if symmetric and not (np.linalg.diagonal(p_value) < 1).any():
            return drawn, second
    raise ValueError(
        f"p_value must have each pair of the entries along {across!r}, in one order; got the dims "
        f"{dict(drawn['p_value'].sizes)}. Select the same entries on both of its sides."
    )


def _limits(drawn: xr.Dataset) -> tuple[float, float]:
    """Show every value, and every bound that is not so far off that it would flatten them."""

    def finite(*names: str) -> np.ndarray:
        numbers = np.concatenate([drawn[name].values.ravel() for name in names if name in drawn])
        return np.extract(np.isfinite(numbers), numbers)

    values, bounds = finite("value", *_OF_SUBJECTS), finite("low", "high")
    if not values.size:
        return 0, 1
    shown = np.append(values, bounds[bounds <= max(1, 3 * values.max())])
    margin = 0.07 * (np.ptp(shown) or 1)
    return shown.min() - margin, shown.max() + margin


def _background(ax: Axes, entries: Entries, one: xr.Dataset) -> None:
    """Draw the noise ceiling, the subjects' values, and a hatched column for each NaN."""
    if "ceiling_low" in one:
        bounds = (one[name].broadcast_like(one["value"]) for name in _CEILINGS)
        x, low, high = entries.band(*bounds)
        ax.fill_between(x, low, high, zorder=0, label="ceiling", **_CEILING)
    if "subject_value" in one:
        values = np.atleast_2d(one["subject_value"].values)
        # A subject has the same offset at every entry, so that the eye can follow it.
        offsets = np.linspace(0.12, 0.3, len(values))[:, None] * (not entries.is_curve)
        x = entries.x + entries.step * offsets
        ax.plot(x.ravel(), values.ravel(), ms=1.2 * entries.mark, label="subjects", **_SUBJECT)
    for x in entries.x[one["value"].isnull()]:
        ax.axvspan(x - 0.4 * entries.step, x + 0.4 * entries.step, label="NaN", **_UNDEFINED)


def _values(ax: Axes, entries: Entries, one: xr.Dataset) -> None:
    names = "value", "low", "high", "best", "doubted", "untested"
    value, low, high, best, doubted, untested = (one[name].values for name in names)
    x, top, best = entries.x, ax.get_ylim()[1], best.astype(bool)
    if entries.is_curve:
        ax.plot(x, value, color=COLOURS[0], linewidth=0.8, alpha=0.5)
    for kind, look, dashes in (~doubted, {}, "-"), (doubted, _DOUBTED, ":"):
        filled, hollow = _BEST | look, _BEATEN | look
        colour, ends = filled["color"], np.where(np.isinf(high), top, high)
        ax.vlines(x[kind], low[kind], ends[kind], colour, ls=dashes, linewidth=entries.mark / 4)
        marks = ("best", best, filled), ("beaten", ~best & ~untested, hollow)
        for name, at, style in (*marks, ("untested", untested, _UNTESTED)):
            ax.plot(x[kind & at], value[kind & at], ms=entries.mark, label=name, zorder=3, **style)
        beyond = x[kind & (high > top)]
        edge: dict[str, Any] = {
            "transform": ax.get_xaxis_transform(),
            "marker": "^",
            "label": "beyond",
        }
        ax.plot(beyond, np.full(beyond.shape, 0.985), ms=entries.mark, **filled | edge)


def _differences(strip: Axes, entries: Entries, one: xr.Dataset, n_rows: int) -> None:
    """Draw a row for each entry that beats another, with the highest entry on top."""
    beats = one["beats"].values
    winners = [at for at in np.argsort(one["value"].values) if beats[at].any()]
    size = min(4.5, 72 * _TALLEST_STRIP / n_rows)
    colour = _DARK if n_rows <= FEW else GREY  # Many dark rows would hide their ticks.
    for row, winner in enumerate(winners):
        own, beaten = entries.x[winner], entries.x[beats[winner]]
        strip.hlines(row, min(own, *beaten), max(own, *beaten), colour, linewidth=size / 6)
        strip.vlines(beaten, row - 0.55, row, _DARK, linewidth=1)
        strip.plot(own, row, "o", color=COLOURS[0], markersize=max(size, 3.5), mew=0, clip_on=False)
    strip.set_ylim(-0.6, n_rows - 0.4)


def _legend(drawn: xr.Dataset, limits: tuple[float, float]) -> dict[Any, str]:
    """Explain the marks that any panel has."""
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    def line(style: dict[str, Any], **more: Any) -> Line2D:
        return Line2D([], [], **style | more)

    def reason(where: xr.DataArray, several: str) -> str:
        reasons = set(drawn["status"].values[where.values])
        return str(reasons.pop()) if len(reasons) == 1 else several

    alpha, doubted, undefined = drawn.attrs["alpha"], drawn["doubted"], drawn["value"].isnull()
    differ, level = drawn["beats"].any(), f"adjusted p < {alpha:g}"
    best, untested = drawn["best"].astype(bool), drawn["untested"]
    subject = spelled(drawn.attrs.get("subject"))
    rows = [
        (best.any(), line(_BEST), "best: none is significantly higher"),
        ((~best & ~undefined & ~untested).any(), line(_BEATEN), "significantly below another"),
        (untested.any(), line(_UNTESTED), "a group with itself"),
        (True, line(_BEST, marker="|", ms=12, mew=1.5), f"{100 * (1 - alpha):g}% interval"),
        ((drawn["high"] > limits[1]).any(), line(_BEST, marker="^"), "interval goes beyond"),
        (doubted.any(), line(_DOUBTED, ls=":"), reason(doubted, "unreliable interval")),
        ("subject_value" in drawn, line(_SUBJECT, ms=7), f"each {subject}"),
        ("ceiling_low" in drawn, Patch(**_CEILING), "noise ceiling"),
        (undefined.any(), Patch(**_UNDEFINED), f"NaN: {reason(undefined, 'see status')}"),
        (differ, _wing(), f"the entry at the dot beats each entry at a tick, {level}"),
        (~differ, Patch(visible=False), f"no pair differs at {level}"),
    ]
    return {artist: fill(label, LINE_OF_TEXT) for shown, artist, label in rows if shown}


def _wing() -> Any:
    """Return a row of differences in miniature, for the legend."""
    from matplotlib.lines import Line2D
    from matplotlib.path import Path

    dot = Path.circle((-1, 0), 0.2)
    # Each stroke goes out and back, so that only the dot has an area to fill.
    ticks = Path([(-1, 0), (0, 0), (0, -0.5), (0, 0), (1, 0), (1, -0.5), (1, 0), (-1, 0)])
    marker = Path.make_compound_path(dot, ticks)
    return Line2D(
        [], [], marker=marker, markersize=18, mew=0.8, mec=_DARK, mfc=COLOURS[0], ls="none"
    )
