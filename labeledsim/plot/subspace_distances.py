"""The figure of how near noise is to a clip's subspaces."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from labeledsim.model.options import check_choice
from labeledsim.plot import canvas
from labeledsim.plot.canvas import COLOURS, DASHES
from labeledsim.plot.results import choose, over, variables, why_nan
from labeledsim.plot.words import spelled

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_AXES = {"hamming": "Hamming distance", "projection": "projection similarity"}
_TESTS = {"p_value": "p", "p_excess": "excess p"}
_TAIL = 0.002


def subspaces(
    result: xr.Dataset,
    subspace: str | None = None,
    *,
    measure: Literal["hamming", "projection"] = "hamming",
    ax: Axes | None = None,
) -> Axes:
    """Draw the cumulative distances of ``noise.subspaces``, in and out of a trial's own clip.

    Upright lines mark the means, and the gap between them is ``effect``. The surrogate has a mean
    but no distribution, and is a triangle. Noise is aligned beyond what the neurons' mean responses
    explain if the own clip's mean lies to the left of it. Select one population.

    Parameters
    ----------
    subspace : str, optional
        By default the result's first, "clip_variance".
    measure : {"hamming", "projection"}
        Only Hamming distances have a surrogate.

    Examples
    --------
    >>> x, _ = ls.datasets.aligned_noise(200, n_trials=20)
    >>> ls.plot.subspaces(x.noise.subspaces()).lines[-1].get_label().splitlines()
    ['surrogate', 'effect 0.015, excess p = 0.005']
    """
    check_choice("measure", measure, tuple(_AXES))
    cdf = f"{measure}_cdf"
    tests = ["effect", "p_value", "surrogate_effect", "p_excess"] * (measure == "hamming")
    drawn = variables(result, "noise.subspaces", [cdf, measure], [*tests, "status"])
    drawn = over(choose(drawn, "subspace", subspace), "relation", "at_most").compute()
    ax, levels = canvas.axes(ax, width=6.5), drawn["at_most"].values
    drawn["subspace"] = spelled(drawn["subspace"].item())
    canvas.label_axes(ax, _AXES[measure], "cumulative share of pairs", drawn)
    inside, outside = drawn[cdf].sel(relation=["in", "out"]).values
    if np.isnan(inside).all():
        canvas.note(ax, why_nan(drawn))
        return ax

    found = {name: drawn[name].values.flat[0] for name in tests if name in drawn}
    means = drawn[measure].sel(relation=["in", "out"]).values
    entries: dict[Artist, str] = {}
    names = "own clip" + _test(found, "effect", "p_value"), "other clips"
    for at, shares in enumerate([inside, outside]):
        look: dict[str, Any] = {"color": COLOURS[at], "linestyle": DASHES[at]}
        (curve,) = ax.step(levels, shares, where="post", **look)
        ax.vlines(means[at], 0, 1, linewidth=0.8, **look)
        entries[curve] = names[at]
    if "surrogate_effect" in found:
        mean = means[1] - found["surrogate_effect"]
        # Above the upright lines, since it often falls on one of them.
        (surrogate,) = ax.plot(mean, 1.035, "v", color="black")
        entries[surrogate] = "surrogate" + _test(found, "surrogate_effect", "p_excess")
    low = levels[np.argmax(np.fmax(inside, outside) > _TAIL)]
    high = levels[np.argmax(np.fmin(inside, outside) > 1 - _TAIL)]
    ax.set(xlim=(low - 0.02, high + 0.02), ylim=(-0.02, 1.08))
    canvas.add_legend(ax, entries, "upright lines: means", outside=True)
    return ax


def _test(found: dict[str, float], effect: str, p_value: str) -> str:
    if effect not in found:
        return ""
    test = f", {_TESTS[p_value]} = {found[p_value]:.2g}" if p_value in found else ""
    return f"\neffect {found[effect]:z.3f}{test}".replace("nan", "NaN")
