"""The measures, as formulas on the terms.

With Gram matrices K and L of the two sides, PR = (tr K)² / tr K², τ = tr KL / (tr K tr L),
ENSD = PR · PR' · τ and CKA = ENSD / √(PR · PR').
"""

import numpy as np

from labeledsim.kernels.terms import Own, Terms
from labeledsim.kernels.types import Array, Floats, Ints

OK = "ok"
STATUS = np.dtype("U48")
_TRACE_LIMIT = 1e140


def _check_range(own: Own) -> None:
    size = np.abs(own.trace)
    if not np.all((size == 0) | ((size > 1 / _TRACE_LIMIT) & (size < _TRACE_LIMIT))):
        raise ValueError(
            "The responses are too large or too small for float64 to hold their fourth powers. "
            "Rescale them to lie between 1e-60 and 1e60; no measure depends on the unit."
        )


def side_status(own: Own, n_stimuli: Ints, name: str) -> Array:
    """Say, for each (batch, population), why it has no value."""
    reasons = {
        "no stimuli are left": np.broadcast_to(n_stimuli[:, None] == 0, own.trace.shape),
        f"{name} has no neurons": own.n_neurons == 0,
        f"{name} has no variance": own.squares[1] == 0,
    }
    return np.select(list(reasons.values()), list(reasons), OK).astype(STATUS)


@np.errstate(divide="ignore", invalid="ignore")
def dimensionality(terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return the measures of one side, each (batch, population)."""
    own = terms.sides[0]
    _check_range(own)
    return {"pr": own.trace**2 / own.squares[0], "status": side_status(own, n_stimuli, "x")}


@np.errstate(divide="ignore", invalid="ignore")
def similarity(terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return every measure of a pair, over whichever of (batch, x, other) it depends on."""
    x, y = terms.sides[0], terms.sides[-1]
    _check_range(x)
    _check_range(y)
    pr, pr_other = x.trace**2 / x.squares[0], y.trace**2 / y.squares[0]
    upper_bound = np.sqrt(outer(pr, pr_other))
    cka = np.clip(terms.cross[0] / outer(np.sqrt(x.squares[0]), np.sqrt(y.squares[0])), 0, 1)
    cka[np.isnan(upper_bound)] = np.nan
    status = side_status(x, n_stimuli, "x")[:, :, None]
    return {
        "ensd": cka * upper_bound,
        "cka": cka,
        "distance": 2 / np.pi * np.arccos(cka),
        "tau": cka / upper_bound,
        "pr": pr,
        "pr_other": pr_other,
        "upper_bound": upper_bound,
        "chance": _shuffled_tau(x, y, n_stimuli) * upper_bound,
        "n_stimuli": n_stimuli,
        "n_neurons": x.n_neurons.astype(np.int64),
        "n_neurons_other": y.n_neurons.astype(np.int64),
        "status": np.where(status == OK, side_status(y, n_stimuli, "other")[:, None], status),
    }


def outer(x: Floats, y: Floats) -> Floats:
    """Multiply each population of one side with each of the other."""
    return x[..., :, None] * y[..., None, :]


def _shuffled_tau(x: Own, y: Own, n_stimuli: Ints) -> Floats:
    """Return the mean τ over all shufflings, which pair diagonal entries with diagonal ones."""
    p = n_stimuli[:, None, None]
    off_diagonal = outer(x.total / x.trace - 1, y.total / y.trace - 1)
    tau: Floats = (1 + off_diagonal / np.maximum(p - 1, 1)) / p
    return tau
