"""Standard errors of the measures of a sketch."""

import numpy as np

from labeledsim.kernels.measures import formulas as measures
from labeledsim.kernels.measures.corrections import Corrections, outer
from labeledsim.kernels.terms.record import PLAIN, Probed, Terms
from labeledsim.kernels.terms.sketch.estimates import FOLDS
from labeledsim.kernels.types import Array, Floats, Ints

ESTIMATED = "ensd", "cka", "distance", "tau", "pr", "pr_other", "upper_bound", "chance"
_DEPENDENCE = 2 - 1 / FOLDS
"""Two probes of different folds each help to test the other, so their joint effect counts twice."""


@np.errstate(all="ignore")
def similarity(terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return the measures and their standard errors, which are zero if the terms are exact."""
    found = measures.similarity(Corrections(), terms, n_stimuli)
    errors = _errors(terms, terms.probed, found) if terms.probed else dict.fromkeys(ESTIMATED, 0)
    return found | {
        f"{name}_stderr": np.where(np.isnan(found[name]), np.nan, errors[name]) for name in errors
    }


def _errors(terms: Terms, probed: Probed, found: dict[str, Array]) -> dict[str, Floats]:
    """Follow each probe's estimates through the formulas to first order, so that errors cancel."""
    x, y = terms.sides[0], terms.sides[-1]
    ours, theirs = probed.squares[0] / x.squares[PLAIN], probed.squares[-1] / y.squares[PLAIN]
    scale = outer(np.sqrt(x.squares[PLAIN]), np.sqrt(y.squares[PLAIN]))
    traces = outer(x.trace[PLAIN], y.trace[PLAIN]) / scale
    cross, of_scale = probed.cross / scale, (ours[..., None] + theirs[..., None, :]) / 2
    cka, scale_error = found["cka"], _of_mean(of_scale)
    cka_error = _of_mean(cross - cka * of_scale)
    return {
        "ensd": traces * _of_mean(cross - 2 * cka * of_scale),
        "cka": cka_error,
        "distance": measures.distance_error(cka, cka_error),
        "tau": _of_mean(cross) / traces,
        "pr": found["pr"] * _of_mean(ours),
        "pr_other": found["pr_other"] * _of_mean(theirs),
        "upper_bound": found["upper_bound"] * scale_error,
        "chance": abs(found["chance"]) * scale_error,
    }


def _of_mean(by_probe: Floats) -> Floats:
    error: Floats = np.sqrt(_DEPENDENCE * by_probe.var(axis=0, ddof=1) / len(by_probe))
    return error
