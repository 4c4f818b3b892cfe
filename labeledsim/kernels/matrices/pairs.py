"""Apply an analysis to each pair of populations."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from labeledsim.kernels.matrices.populations import Representation, UndefinedError
from labeledsim.kernels.reasons import OK, STATUS
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array

PairAnalysis = Callable[[Representation, Representation], Mapping[str, Any]]
"""Takes a pair of populations or, if they are not paired, one population twice."""


def each_pair(
    analysis: PairAnalysis,
    layouts: Mapping[str, tuple[str, tuple[int, ...], DTypeLike]],
    paired: bool,
    ours: Sequence[Representation],
    theirs: Sequence[Representation],
) -> dict[str, Array]:
    """Gather the results. What is undefined stays NaN, with the reason in ``status``.

    ``layouts`` says whose each result is ("x", "other" or "pair"), and gives its shape and dtype.
    """
    pairs = list(product(ours, theirs) if paired else zip(ours, ours, strict=True))
    counts = {"x": len(ours), "other": len(theirs), "pair": len(pairs)}
    layouts = {**layouts, "status": ("pair", (), STATUS)}
    found = {
        name: np.full((counts[level], *shape), np.nan if np.dtype(dtype).kind == "f" else 0, dtype)
        for name, (level, shape, dtype) in layouts.items()
    }
    for number, (x, y) in steps(enumerate(pairs), len(pairs)):
        try:
            x.check("x")
            y.check("other")
            results = {"status": OK, **analysis(x, y)}
        except UndefinedError as error:
            results = {"status": str(error)}
        places = {"x": x.number, "other": y.number, "pair": number}
        for name, value in {"n_stimuli": len(x.rows), **results}.items():
            if name in layouts:
                level, shape, _ = layouts[name]
                value = np.reshape(value, shape) if np.ndim(value) else value
                found[name][places[level], ...] = value
    return found
