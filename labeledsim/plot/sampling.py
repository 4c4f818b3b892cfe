"""Figures of what subsamples and shuffles of the data give."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from dask.base import compute

from labeledsim.kernels.reasons import OK
from labeledsim.model.roles import DRAW
from labeledsim.plot import canvas
from labeledsim.plot.canvas import COLOURS
from labeledsim.plot.results import choose, over, variables, why_nan
from labeledsim.plot.words import spelled, text

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_CURVES = "predicted", "observed", "observed_std", "denoised", "denoised_std"


def cka_curve(
    result: xr.Dataset, estimate: xr.Dataset | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw ``sim.cka_curve`` against the number of neurons.

    The plain CKA has bars, and the denoised CKA a band, of one SD between new experiments of that
    size. Select one pair of groups, and one ``n_stimuli``.

    Parameters
    ----------
    estimate : Dataset, optional
        The same pair's ``sim.cka_denoised``, drawn as a level with its 95% interval. An interval
        that its ``status`` calls unreliable is dotted, and the legend says so.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> features = rng.normal(size=(200, 10))
    >>> x = ls.from_array(features @ rng.normal(size=(10, 100)))
    >>> curve = x.sim.cka_curve(ls.from_array(features[:, :5]), n_neurons=[20, 50, 200])
    >>> ls.plot.cka_curve(curve).get_xlabel()
    'neurons'
    """
    curve = over(variables(result, "sim.cka_curve", _CURVES, ["status"]), "n_neurons")
    level = xr.Dataset()
    if estimate is not None:
        level = over(variables(estimate, "sim.cka_denoised", ["cka", "low", "high"], ["status"]))
        _check_same_pair(curve, level)
    curve, level = compute(curve.sortby("n_neurons"), level)

    ax, sizes = canvas.axes(ax), curve["n_neurons"].values
    predicted, plain, plain_sd, denoised, denoised_sd = (curve[name].values for name in _CURVES)
    (theory,) = ax.plot(sizes, predicted, "--", color=COLOURS[1], marker="_")
    (dots,) = ax.plot(sizes, plain, "o", color=COLOURS[1], markersize=4)
    ax.vlines(sizes, plain - plain_sd, plain + plain_sd, COLOURS[1])
    (line,) = ax.plot(sizes, denoised, "s-", color=COLOURS[0], markersize=4)
    low, high = denoised - denoised_sd, denoised + denoised_sd
    ax.fill_between(sizes, low, high, color=COLOURS[0], alpha=0.2, linewidth=2)
    entries: dict[Artist, str] = {
        line: _or_nan("denoised ± SD", denoised),
        dots: _or_nan("plain ± SD", plain),
        theory: _or_nan("plain, predicted", predicted),
    }
    if estimate is not None:
        whole = ax.axhline(level["cka"].item(), color="black", linestyle=":")
        band = ax.axhspan(level["low"].item(), level["high"].item(), fc="black", alpha=0.08, lw=0)
        name = "denoised, all neurons, 95% interval"
        if level.get("status", OK) != OK and level["cka"].notnull():
            name = "denoised, all neurons, unreliable interval"
            band.set(fill=False, hatch="..", edgecolor="black", alpha=0.2)
        entries[whole] = _or_nan(name, level["cka"].values)
    if np.isnan(predicted).all():
        canvas.note(ax, why_nan(curve))
    canvas.add_legend(ax, entries)
    canvas.counts_along_x(ax, curve["n_neurons"])
    canvas.label_axes(ax, "neurons", "CKA", curve)
    return ax


def null_test(result: xr.Dataset, measure: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the histogram of ``sim.null_test``'s draws, and the observed value with its p-value.

    ``measure`` is by default the result's first, "ensd". Select one pair of groups.

    Examples
    --------
    >>> x, y, _ = ls.datasets.shared_dimensions(50, 20)
    >>> ls.plot.null_test(x.sim.null_test(y, n_draws=199), "cka").lines[0].get_label()
    'observed, p = 0.01'
    """
    drawn = variables(result, "sim.null_test", ["null", "observed", "p_value"], ["status"])
    drawn = over(choose(drawn, "measure", measure), DRAW).compute()
    ax, draws = canvas.axes(ax), drawn["null"].values
    name = spelled(drawn["measure"].item())
    canvas.label_axes(ax, name, "number of draws", drawn.drop_vars("measure"))
    observed, p_value = (drawn[each].values.flat[0] for each in ("observed", "p_value"))
    if np.isnan(observed):
        canvas.note(ax, why_nan(drawn))
        return ax

    finite = draws[np.isfinite(draws)]
    # The outline keeps a null visible that is narrow beside its distance from the observed value.
    bars = ax.stairs(*canvas.histogram(finite), fill=True, facecolor=canvas.GREY)
    bars.set(edgecolor="grey", linewidth=0.8)
    undefined = f", {draws.size - finite.size} NaN" * (finite.size < draws.size)
    line = ax.axvline(observed, color=COLOURS[1], linewidth=2)
    ax.margins(y=0.25)
    canvas.add_legend(
        ax, {bars: f"null, {draws.size} draws{undefined}", line: f"observed, p = {p_value:.2g}"}
    )
    return ax


def _check_same_pair(curve: xr.Dataset, level: xr.Dataset) -> None:
    for name, label in level.coords.items():
        if name in curve.coords and not label.variable.equals(curve[name].variable):
            ours, theirs = (text(each[name].values[()]) for each in (curve, level))
            raise ValueError(
                f"The curve is of {name} {ours}, and the estimate of {name} {theirs}. "
                "Select the same from both."
            )


def _or_nan(name: str, values: np.ndarray) -> str:
    return f"{name}: NaN" if np.isnan(values).all() else name
