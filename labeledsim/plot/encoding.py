"""The figure of an encoding model: how well it predicts each neuron, and how well any could."""

from __future__ import annotations

from collections.abc import Hashable
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from labeledsim.kernels.reasons import OK
from labeledsim.model.roles import of_neuron
from labeledsim.plot import canvas
from labeledsim.plot.results import each_line, over, variables, why_nan

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_NEEDED = "r2", "ceiling", "score", "low", "high", "status"
_CEILING = "noise ceiling"
_MOST_POINTS, _LOWEST = 1000, -0.5


def predictivity(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw ``sim.predictivity``: the neurons' held-out R², in rising order, below their ceilings.

    Each group of the model has a line, and the legend gives its score and 95% interval. Each line
    is sorted by itself, and so is the grey one of the ceilings. Of any other dim, such as the
    recording's areas, select one entry.

    Examples
    --------
    >>> x, model, _ = ls.datasets.areas_and_layers(100, n_trials=4, noise=1)
    >>> result = x.sim.predictivity(model, by="area", by_other="layer")
    >>> ls.plot.predictivity(result.sel(area="V4")).get_title()
    'area = V4'
    """
    drawn = variables(result, "sim.predictivity", _NEEDED)
    neurons = [dim for dim in drawn["r2"].dims if dim not in drawn["score"].dims]
    apart = drawn.attrs.get("missing") == "per_group"  # Each layer then has ceilings of its own.
    not_layers = neurons if apart else drawn["ceiling"].dims
    layers = [dim for dim in drawn["r2"].dims if dim not in not_layers]
    drawn = over(drawn, *neurons, *layers)
    drawn_neurons = _of_the_group(drawn, neurons).compute()
    cells = each_line(drawn_neurons, "place")
    legend = [": ".join(filter(None, [name, _score(cell)])) for name, cell in cells]
    ax = canvas.axes(ax, 4.5, legend=[*legend, _CEILING], outside=True)
    entries: dict[Artist, str] = {}
    for number, (name, (_, cell)) in enumerate(zip(legend, cells, strict=True)):
        (line,) = ax.plot(*_ranked(cell["r2"]), markevery=0.1, **canvas.style(number))
        entries[line] = name
    if (drawn_neurons["ceiling"] < 1).any():
        for _, cell in cells if apart else cells[:1]:
            (line,) = ax.plot(*_ranked(cell["ceiling"]), color=canvas.GREY, linewidth=3, zorder=1)
        entries[line] = _CEILING
    canvas.add_legend(ax, entries, "score (95% interval)", outside=True)
    ax.set_xlim(0, 100)
    # A neuron that is mostly noise can have a ceiling far below zero.
    ax.set_ylim(np.clip(ax.get_ylim()[0], _LOWEST, 0), 1.02)
    canvas.label_axes(ax, "percentile of neurons", "held-out R²", drawn)
    return ax


def _of_the_group(drawn: xr.Dataset, neurons: list[Hashable]) -> xr.Dataset:
    """Lay the neurons along ``place``. Selecting a group of the scores left those of all groups."""
    inside = xr.DataArray(True)
    for key in drawn.attrs.get("by", "").split(", "):
        if key in drawn.coords and of_neuron(key) in drawn.coords:
            inside = inside & (drawn[of_neuron(key)] == drawn[key])
    masked = drawn.assign(drawn[["r2", "ceiling"]].where(inside)).reset_coords(drop=True)
    return masked.drop_vars(neurons, errors="ignore").stack(place=neurons, create_index=False)


def _ranked(values: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Return percentiles and their values, for each neuron unless there are very many."""
    rising = np.sort(values.values[values.notnull().values])
    shown = np.linspace(0, len(rising) - 1, min(len(rising), _MOST_POINTS)).round().astype(int)
    return 100 * (shown + 0.5) / len(rising), rising[shown]


def _score(cell: xr.Dataset) -> str:
    score, low, high, status = (cell[name].item() for name in ("score", "low", "high", "status"))
    if np.isnan(score):
        return fill(why_nan(cell), 40)
    return f"{score:z.2f} ({f'{low:z.2f} to {high:z.2f}' if status == OK else 'unreliable'})"
