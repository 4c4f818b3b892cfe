"""Figures of a value for each principal component."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from dask.base import compute

from labeledsim.kernels.reasons import OK
from labeledsim.model.options import check_choice
from labeledsim.model.roles import COMPONENT, of_other
from labeledsim.plot import canvas
from labeledsim.plot.results import each_line, variables, why_nan

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MOST_MARKERS = 30
_ROUNDING = 1e-7
"""The share of the largest eigenvalue below which float32 leaves only rounding error."""


def spectrum(
    result: xr.Dataset,
    variable: Literal["explained", "eigenvalue"] = "explained",
    *,
    label: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Draw the spectra of ``sim.spectrum``, or both sides' of ``sim.overlap``, on log axes.

    There is a line for each group, and each entry of any other dim. Components beyond a
    population's rank are left out.

    Parameters
    ----------
    variable : {"explained", "eigenvalue"}
        The share of the variance, or the eigenvalue itself.
    label : str, optional
        A name for the legend, to tell apart several results on the same axes.

    Examples
    --------
    >>> x, _, _ = ls.datasets.areas_and_layers(100)
    >>> [line.get_label() for line in ls.plot.spectrum(x.sim.spectrum(by="area")).lines]
    ['V1', 'V2', 'V4', 'IT']
    """
    check_choice("variable", variable, ("explained", "eigenvalue"))
    drawn = variables(result, "sim.spectrum", [variable], [of_other(variable)])
    sides = {"": drawn}
    if of_other(variable) in drawn:
        names = {of_other(variable): variable, of_other(COMPONENT): COMPONENT}
        other = drawn[[of_other(variable)]].drop_vars(COMPONENT, errors="ignore").rename(names)
        sides = {"first side": drawn[[variable]], "other side": other}
    curves = [
        (_joined(label, side, group), line[variable].where(line[variable] > 0))
        for side, spectra in sides.items()
        for group, line in each_line(spectra, COMPONENT)
    ]
    ax = _draw(compute(curves)[0], ax)
    canvas.logarithmic_y(ax)
    name = "share of variance" if variable == "explained" else variable
    canvas.label_axes(ax, COMPONENT, name, drawn)
    return ax


def power_law(result: xr.Dataset, *, label: str = "", ax: Axes | None = None) -> Axes:
    """Draw the spectra of ``sim.power_law`` on log axes.

    Markers are the eigenvalues of the trial means, which include noise, and the line is the power
    law of the signal. The legend gives its exponent, 95% interval and ``p_fit``. There is a pair
    for each group, and each entry of any other dim. ``label`` is as for ``spectrum``.

    Examples
    --------
    >>> x, _ = ls.datasets.power_law(200, 50, n_trials=4, noise=1)
    >>> ls.plot.power_law(x.sim.power_law()).get_ylabel()
    'variance'
    """
    names = ["fitted", "observed", "exponent", "low", "high", "p_fit", "status"]
    drawn = variables(result, "sim.power_law", names)
    lines = compute(each_line(drawn, COMPONENT))[0]
    legend = [": ".join(filter(None, [_joined(label, group), _law(line)])) for group, line in lines]
    ax = canvas.axes(ax, legend=legend)
    entries: dict[Artist, str] = {}
    for name, (_, line) in zip(legend, lines, strict=True):
        style, ranks = canvas.style(len(ax.lines) // 2), line[COMPONENT].values
        observed = line["observed"].where(line["observed"] > _ROUNDING * line["observed"].max())
        # About evenly spaced along the log axis.
        shown = np.unique(np.geomspace(1, len(ranks), 2 * _MOST_MARKERS).round().astype(int)) - 1
        style["markerfacecolor"] = "none"
        (markers,) = ax.plot(ranks, observed.values, markevery=shown.tolist(), **style)
        markers.set_linestyle("none")
        (fitted,) = ax.plot(ranks, line["fitted"].values, markevery=[], **style)
        entries[fitted] = name
    canvas.add_legend(ax, entries, "markers: with noise; lines: signal\nexponent (95% interval)")
    canvas.counts_along_x(ax, lines[0][1][COMPONENT])
    if not any((line["observed"] > 0).any() for _, line in lines):
        ax.set_ylim(0.1, 1)
    canvas.logarithmic_y(ax)
    canvas.label_axes(ax, COMPONENT, "variance", drawn)
    return ax


def _law(line: xr.Dataset) -> str:
    exponent, low, high, p = (line[name].item() for name in ("exponent", "low", "high", "p_fit"))
    if np.isnan(exponent):
        return why_nan(line)
    interval = f"{low:.2f} to {high:.2f}" if line["status"] == OK else "unreliable interval"
    return f"{exponent:.2f} ({interval}), fit p = {p:.2g}"


def resolvable(result: xr.Dataset, *, label: str = "", ax: Axes | None = None) -> Axes:
    """Draw the self-overlaps of ``sim.resolvable``, and its threshold.

    There is a line for each group, and each entry of any other dim. The legend gives each one's
    ``n_resolvable``. ``label`` is as for ``spectrum``.

    Examples
    --------
    >>> x, _ = ls.datasets.power_law(100, 50)
    >>> ls.plot.resolvable(x.sim.resolvable()).get_ylabel()
    'self-overlap'
    """
    drawn = variables(result, "sim.resolvable", ["self_overlap", "n_resolvable"])
    curves = [
        (_joined(label, group, _count(line["n_resolvable"])), line["self_overlap"])
        for group, line in compute(each_line(drawn, COMPONENT))[0]
    ]
    ax = _draw(curves, ax)
    if "threshold" in result.attrs:
        threshold = result.attrs["threshold"]
        ax.hlines(threshold, 0, 1, "black", ":", lw=1, transform=ax.get_yaxis_transform())
        place: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "ha": "right", "va": "top"}
        if "threshold" not in (note.get_text() for note in ax.texts):
            ax.text(0.99, threshold - 0.01, "threshold", fontsize="small", **place)
    ax.set_ylim(-0.02, 1.02)
    canvas.label_axes(ax, COMPONENT, "self-overlap", drawn)
    return ax


def _count(n_resolvable: xr.DataArray) -> str:
    count = n_resolvable.values.flat[0]
    return "" if np.isnan(count) else f"{count:.3g} resolvable"


def _joined(*names: str) -> str:
    return ", ".join(name for name in names if name)


def _draw(curves: list[tuple[str, xr.DataArray]], ax: Axes | None) -> Axes:
    names = [_joined(name, "" if values.notnull().any() else "NaN") for name, values in curves]
    ax = canvas.axes(ax, legend=names)
    entries: dict[Artist, str] = {}
    for name, (_, values) in zip(names, curves, strict=True):
        spacing = 0.08 if values.size > _MOST_MARKERS else None
        style = canvas.style(len(ax.lines))
        (line,) = ax.plot(values[COMPONENT].values, values.values, markevery=spacing, **style)
        if name:
            entries[line] = name
    if entries:
        canvas.add_legend(ax, entries)
    canvas.counts_along_x(ax, curves[0][1][COMPONENT])
    return ax
