"""The figure of how near noise is to a clip's subspaces."""

from typing import TYPE_CHECKING, Literal

import numpy as np
import xarray as xr

from labeledsim.model.options import check_choice
from labeledsim.plot import canvas
from labeledsim.plot.canvas import COLOURS
from labeledsim.plot.results import choose, over, variables, why_nan

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_AXES = {"hamming": "Hamming distance", "projection": "projection similarity"}
_TAIL = 0.002


def subspaces(
    result: xr.Dataset,
    subspace: str | None = None,
    *,
    measure: Literal["hamming", "projection"] = "hamming",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the cumulative distances of ``noise.subspaces``, in and out of a trial's own clip.

    The area between the two curves is ``effect``. The result has the surrogate's effect but not
    its distribution, so the surrogate is drawn as the out curve, shifted by that effect: noise is
    aligned beyond what the means explain if the in curve lies to its left. Select one population.

    Parameters
    ----------
    subspace : str, optional
        By default the result's first, "clip_variance".
    measure : {"hamming", "projection"}
        Only Hamming distances have a surrogate.

    Examples
    --------
    >>> x, _ = ls.datasets.aligned_noise(200, n_trials=20)
    >>> ls.plot.subspaces(x.noise.subspaces()).lines[-1].get_label()
    'surrogate: effect 0.015, p_excess = 0.005'
    """
    check_choice("measure", measure, tuple(_AXES))
    cdf = f"{measure}_cdf"
    tests = ["effect", "p_value", "surrogate_effect", "p_excess"] * (measure == "hamming")
    drawn = variables(result, "noise.subspaces", [cdf], [*tests, "status"])
    drawn = over(choose(drawn, "subspace", subspace), "relation", "at_most").compute()
    ax, levels = canvas.axes(ax), drawn["at_most"].values
    canvas.label_axes(ax, _AXES[measure], "cumulative share of pairs", drawn)
    inside, outside = drawn[cdf].sel(relation=["in", "out"]).values
    if np.isnan(inside).all():
        canvas.note(ax, why_nan(drawn))
        return ax

    found = {name: drawn[name].values.flat[0] for name in tests if name in drawn}
    (near,) = ax.step(levels, inside, where="post", color=COLOURS[0])
    (far,) = ax.step(levels, outside, "--", where="post", color=COLOURS[1])
    entries: dict[Artist, str] = {near: "in" + _test(found, "effect", "p_value"), far: "out"}
    if "surrogate_effect" in found:
        shifted = levels - found["surrogate_effect"]
        (surrogate,) = ax.step(shifted, outside, ":", where="post", color="black")
        entries[surrogate] = "surrogate" + _test(found, "surrogate_effect", "p_excess")
    low = levels[np.argmax(np.fmax(inside, outside) > _TAIL)]
    high = levels[np.argmax(np.fmin(inside, outside) > 1 - _TAIL)]
    ax.set(xlim=(low - 0.02, high + 0.02), ylim=(-0.02, 1.28), yticks=np.linspace(0, 1, 6))
    canvas.add_legend(ax, entries)
    return ax


def _test(found: dict[str, float], effect: str, p_value: str) -> str:
    if effect not in found:
        return ""
    test = f", {p_value} = {found[p_value]:.2g}" if p_value in found else ""
    return f": effect {found[effect]:z.3f}{test}".replace("nan", "NaN")
