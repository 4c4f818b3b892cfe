"""Figures of the distributions fitted to neurons' trials."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import compute

from labeledsim.kernels.noise.distributions.families import FAMILIES, INVERSES
from labeledsim.kernels.types import Floats
from labeledsim.model.options import check_choice
from labeledsim.model.roles import COMPONENT, TRIAL, check_responses, of_neuron
from labeledsim.plot import canvas
from labeledsim.plot.canvas import COLOURS
from labeledsim.plot.results import having, over, variables, why_nan
from labeledsim.plot.words import spelled, text

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_PREFERRED = "preferred_"
_OF_GROUPS = "fraction", "n_fits"
_HATCHES = "", "//", "..", "xx", "\\\\", ""
_MOST_BINS = 50


def fit(result: xr.Dataset, x: xr.DataArray, *, ax: Axes | None = None) -> Axes:
    """Draw one neuron's histogram, with the families that ``noise.fit`` fitted to it.

    The best family is bold, and a best mixture also shows its two components. The legend gives
    each family's AIC, less the lowest, and the p-value of a mixture that failed its test.

    Parameters
    ----------
    result : Dataset
        One neuron's fit, such as ``fits.sel(neuron=7)``; with ``at="all"``, of one stimulus.
    x : DataArray
        The responses that were fitted. That neuron and its stimulus are looked up by label, and
        no other neuron is loaded. If neurons have no labels, select the neuron here too.

    Examples
    --------
    >>> x = xr.DataArray(np.random.default_rng(0).poisson(4, 100), dims="trial")
    >>> ls.plot.fit(x.noise.fit(n_draws=99), x).get_ylabel()
    'probability of a count'
    """
    from labeledsim.plot import densities  # SciPy is slow to load.

    variables(result, "noise.fit", ["best", "aic", "loglik", "n_trials", "step", "origin"])
    check_responses(x, "x")
    # A result of fit(by=) also has the fractions of the groups.
    result = result[[name for name in result if not str(name).startswith(_OF_GROUPS)]]
    result = over(result, *(dim for dim in ("family", COMPONENT) if dim in result.coords))
    result, x = compute(result, _neuron(x, result))
    trials = _trials(x, result)
    responses = trials.values[trials.notnull().values].astype(np.float64)
    quantity = "response" if x.name is None else spelled(x.name)
    if "transform" in result and (transform := result["transform"].item()) in INVERSES:
        responses, quantity = INVERSES[transform](responses), f"{quantity}, with {transform} undone"
    _check_same(responses, result)

    ax, counted = canvas.axes(ax, width=7), result["step"].notnull().item()
    name = "probability of a count" if counted else "density"
    canvas.label_axes(ax, quantity, name, trials)
    if not responses.size:
        canvas.note(ax, why_nan(result))
        return ax

    heights, edges, at = (_count_bins if counted else _density_bins)(responses, result)
    bars = ax.stairs(heights, edges, fill=True, color=canvas.GREY)
    entries: dict[Artist, str] = {bars: f"{responses.size} trials"}
    best, aic = result["best"].item(), result["aic"].to_series().dropna()
    if aic.empty:
        entries[bars] += f"; fits are {why_nan(result)}"
    for family, excess in (aic - aic.min()).items():
        curve = np.exp(densities.log_density(result, str(family), at))
        (line,) = ax.plot(at, curve, **canvas.style(FAMILIES.index(family)))
        line.set(linewidth=2.5 if family == best else 1.2, markersize=3 * (len(at) <= _MOST_BINS))
        line.set_zorder(2 if family == best else 2.1)  # The bold line would hide one that agrees.
        entries[line] = f"{spelled(family)}, ΔAIC {excess:.1f}" + _verdict(result, family, excess)
    if best == "mixture":
        parts = np.exp(densities.log_components(result, at)).T
        lower, _ = ax.plot(at, parts, ":", color="black", linewidth=1)
        entries[lower] = "the mixture's components"
    ax.locator_params("x", integer=result["step"].item() == 1)
    # A narrow peak of a fitted density must not flatten the histogram.
    ax.set_ylim(0, 1.05 * min(ax.dataLim.ymax, 2 * float(heights.max())))
    canvas.add_legend(ax, entries, outside=True)
    return ax


def best_family(
    result: xr.Dataset,
    by: Hashable | None = "area",
    variable: str = "best",
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of each area's fits, from ``noise.fit``, that each family wins.

    All fits of a group are pooled: one a neuron, or with ``at="all"`` one for each neuron and
    stimulus. Those that could not be made are shown as "no fit", and those with no trials, which
    are padding, are left out.

    Parameters
    ----------
    by : name or None, default "area"
        The coordinate or dim that gives the groups. None draws one bar.
    variable : {"best", "best_aic"}
        The verdict with the bootstrap test, or by AIC alone as in Hu et al. (2019).

    Examples
    --------
    >>> x, _, _ = ls.datasets.areas_and_layers(50, {"V1": 30, "LM": 40}, n_trials=8, noise=1)
    >>> ax = ls.plot.best_family(x.noise.fit(n_draws=99))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['V1 (30)', 'LM (40)']
    """
    check_choice("variable", variable, ("best", "best_aic"))
    drawn = having(variables(result, "noise.fit", [variable, "n_trials"]))
    if by not in drawn.variables and of_neuron(by) in drawn.coords:
        drawn = drawn.rename({of_neuron(by): by})
    if by is not None and by not in drawn.coords and by not in drawn.dims:
        raise ValueError(
            f"by={by!r} is not a coordinate or dim of the result, which has "
            f"{list(dict.fromkeys([*drawn.coords, *drawn.dims]))}. Pass one of those, or by=None."
        )
    names, counts = _tally(drawn.compute(), by, variable)
    totals = counts.sum(axis=1)
    labels = [f"{name} ({total})" for name, total in zip(names, totals, strict=True)]
    height = float(np.clip(0.3 * len(names) + 1, 2, 10))
    ax = canvas.axes(ax, 6 + 0.09 * canvas.longest(labels), height)

    shares = counts / np.maximum(totals, 1)[:, None]
    starts, rows = shares.cumsum(axis=1) - shares, np.arange(len(names))
    entries: dict[Artist, str] = {}
    for at, family in enumerate([*FAMILIES, "no fit"]):
        if counts[:, at].any():
            colour = COLOURS[at] if family in FAMILIES else canvas.GREY
            style: dict[str, Any] = {"color": colour, "hatch": _HATCHES[at], "edgecolor": "white"}
            bars = ax.barh(rows, shares[:, at], left=starts[:, at], linewidth=0, **style)
            entries[bars[0]] = spelled(family)
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    canvas.label_axes(ax, "share of fits", "" if by is None else spelled(by), drawn)
    canvas.label_ticks(ax, "y", labels)
    canvas.add_legend(ax, entries, outside=True)
    return ax


def _verdict(result: xr.Dataset, family: Hashable, excess: float) -> str:
    if family == result["best"].item():
        return " (best)"
    if family == "mixture" and not excess:
        return f" (fails its test, p = {result['p_mixture'].item():.2g})"
    return ""


def _tally(fits: xr.Dataset, by: Hashable | None, variable: str) -> tuple[list[str], np.ndarray]:
    """Count the verdicts by group, in order of appearance, and by family, with "none" last."""
    best = fits[variable].variable
    groups = xr.Variable((), "all") if by is None else fits[by].variable.to_base_variable()
    codes, names = pd.factorize(groups.values.ravel(), use_na_sentinel=False)
    codes = xr.Variable(groups.dims, codes.reshape(groups.shape)).set_dims(best.sizes).values
    families = pd.Index(FAMILIES).get_indexer(pd.Index(best.values.ravel(), dtype=object))
    recorded = fits["n_trials"].transpose(*best.dims).values.ravel() > 0
    counts = np.zeros((len(names), len(FAMILIES) + 1), int)
    np.add.at(counts, (codes.ravel()[recorded], families[recorded]), 1)
    return [text(name) for name in names], counts


def _neuron(x: xr.DataArray, result: xr.Dataset) -> xr.DataArray:
    """Select from ``x`` by the labels that were selected from the result."""
    if TRIAL not in x.dims:
        raise ValueError(f"x must be the responses, with a {TRIAL!r} dim; its dims are {x.dims}.")
    for name, label in result.coords.items():
        if not label.ndim and name in x.dims:
            x = _select(x, name, label)
    stimuli = result.attrs.get("dim", "").split(", ")
    if left := [dim for dim in x.dims if dim not in (TRIAL, *stimuli) and x.sizes[dim] > 1]:
        raise ValueError(
            f"The result has no label for {left[0]!r}, so its responses cannot be looked up. "
            f"Select them too, as in x.isel({left[0]}=0)."
        )
    return x


def _trials(x: xr.DataArray, result: xr.Dataset) -> xr.DataArray:
    """Select the preferred stimulus, if that is the one that was fitted."""
    stimuli = [dim for dim in x.dims if dim != TRIAL and x.sizes[dim] > 1]
    for variable, label in result.items():
        if str(variable).startswith(_PREFERRED):
            name = str(variable).removeprefix(_PREFERRED)
            if name in x.coords or name in x.dims:
                x = _select(x, name, label) if x[name].ndim else x
            elif len(stimuli) == 1:  # With dim="image", it is still preferred_stimulus.
                x = _select(x, stimuli[0], label)
    x = x.squeeze([dim for dim in x.dims if dim != TRIAL and x.sizes[dim] == 1])
    if x.ndim > 1:
        raise ValueError(f"x has dims {x.dims}. Select the one stimulus that was fitted.")
    return x


def _select(x: xr.DataArray, name: Hashable, label: xr.DataArray) -> xr.DataArray:
    try:
        return x.sel({name: label.values[()]})
    except KeyError, IndexError:
        raise ValueError(
            f"x has no {name} {text(label.values[()])}. Pass the responses that were fitted."
        ) from None


def _check_same(responses: Floats, result: xr.Dataset) -> None:
    """Refuse to lay one neuron's fits over another's histogram."""
    from labeledsim.plot.densities import log_density

    same = responses.size == result["n_trials"]
    if same and result["aic"].notnull().any():
        loglik = result["loglik"].to_series()
        found = log_density(result, str(loglik.idxmax()), _binned(responses, result)).sum()
        same = np.isclose(found, loglik.max(), rtol=1e-3, atol=1e-2)
    if not same:
        raise ValueError(
            "These are not the responses that were fitted. Pass the same x as to noise.fit, or "
            "the same neuron and stimulus of it."
        )


def _binned(responses: Floats, result: xr.Dataset) -> Floats:
    step, origin = result["step"].item(), result["origin"].item()
    return responses if np.isnan(step) else origin + step * np.rint((responses - origin) / step)


def _count_bins(responses: Floats, result: xr.Dataset) -> tuple[Floats, Floats, Floats]:
    """Return the heights and edges of bars of whole counts, and where to evaluate the fits."""
    step, origin = result["step"].item(), result["origin"].item()
    counts = np.rint((responses - origin) / step)
    low, high = max(counts.min() - 2, 0), counts.max() + 2
    width = np.ceil((high - low + 1) / np.clip(3 * np.sqrt(counts.size), 25, _MOST_BINS))
    edges = np.arange(low, high + width + 1, width) - 0.5
    heights = np.histogram(counts, edges, density=True)[0]
    return heights, origin + step * edges, origin + step * np.arange(low, high + 1)


def _density_bins(responses: Floats, _: xr.Dataset) -> tuple[Floats, Floats, Floats]:
    counts, edges = canvas.histogram(responses)
    margin = 0.1 * (edges[-1] - edges[0])
    at = np.linspace(edges[0] - margin, edges[-1] + margin, 500)
    return counts / np.diff(edges) / responses.size, edges, at
