"""Corrected measures with their 95% intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.kernels.measures.errors.factors import MEASURES
from labeledsim.kernels.measures.errors.freedom import standard_error
from labeledsim.kernels.measures.errors.record import Errors, Spread, with_errors
from labeledsim.kernels.measures.formulas import ROUNDING, distance, distance_error
from labeledsim.kernels.reasons import OK, UNRELIABLE
from labeledsim.kernels.terms.record import Terms
from labeledsim.kernels.types import Array, Floats, Ints, Mask

_RANGES: dict[str, tuple[float, float]] = {
    "cka": (0, 1),
    "ensd": (0, np.inf),
    "pr": (1, np.inf),
    "pr_other": (1, np.inf),
    "predictivity": (-np.inf, 1),
    "rsa": (-1, 1),
}
_IMPOSSIBLE = np.array(f"{UNRELIABLE}: far from any possible value", object)


class Interval(NamedTuple):
    stderr: Floats
    low: Floats
    high: Floats


@np.errstate(all="ignore")
def denoised(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return the measures, with ``cka`` clipped, its interval and the parts of its error."""
    found, errors = with_errors(["cka"], corrections, terms, n_stimuli)
    cka, (of_stimuli, *of_neurons) = found["cka"], errors["cka"].variances
    # Recording more of either lessens the overlap, so each part has half of it.
    half = errors["cka"].overlap / 2
    parts = {"stderr_stimuli": of_stimuli + half, "stderr_neurons": sum(of_neurons, 0 * cka) - half}
    found |= {name: standard_error(variance) + 0 * cka for name, variance in parts.items()}
    bounds, found["status"] = _interval("cka", found, errors["cka"])
    return found | clipped(cka, *bounds)


@np.errstate(all="ignore")
def compared(corrections: Corrections, terms: Terms, n_stimuli: Ints) -> dict[str, Array]:
    """Return the measures, each with its error and interval."""
    found, errors = with_errors(MEASURES, corrections, terms, n_stimuli)
    found |= {"pr": found["pr"][:, :, None], "pr_other": found["pr_other"][:, None]}
    intervals = {}
    for name in errors:
        intervals[name], found["status"] = _interval(name, found, errors[name])
    cka, (stderr, low, high) = found["cka"].clip(0, 1), intervals["cka"]
    intervals["distance"] = Interval(distance_error(cka, stderr), distance(high), distance(low))
    intervals["pr"] = Interval(*(each[:, :, 0] for each in intervals["pr"]))
    intervals["pr_other"] = Interval(*(each[:, 0] for each in intervals["pr_other"]))
    for name, each in intervals.items():
        found |= {f"{name}_{part}": values for part, values in each._asdict().items()}
    return found


def interval(
    name: str, value: Floats, spread: Spread, status: Array, alpha: float = 0.05
) -> tuple[Interval, Array]:
    """Return a t interval for a measure, within the values that it can have, and its status."""
    stderr, bias = spread.stderr, np.nan_to_num(spread.bias)
    # Removing all of the jackknife's bias overshoots, and removing none covers too seldom.
    centre, possible = np.clip([value - bias / 2, value], *_RANGES[name])
    impossible = is_impossible(name, value, spread, alpha)
    margin = np.where(impossible, np.inf, _margin(spread, alpha))
    # A sample that missed its largest neurons is too high, so the low end allows for all the bias.
    below = margin + bias.clip(0) / 2 + np.fmax(spread.slack, 0)
    ends = [centre - below, centre + margin * spread.stretch]
    if name == "rsa":
        ends = _with_skew(centre, margin)
    low, high = np.clip(ends, *_RANGES[name])
    bounds = Interval(stderr + 0 * value, np.minimum(low, possible), np.maximum(high, possible))
    return bounds, np.where(impossible & (status == OK), _IMPOSSIBLE, status)


def is_impossible(name: str, value: Floats, spread: Spread, alpha: float) -> Mask:
    """Say where an estimate is so far out of range that an assumption must have failed."""
    estimate, margin = value - np.nan_to_num(spread.bias) / 2, _margin(spread, alpha)
    beyond = abs(estimate - np.clip(estimate, *_RANGES[name]))
    return np.asarray((beyond > 2 * margin + ROUNDING) & (margin > 0))


def _with_skew(correlation: Floats, margin: Floats) -> list[Floats]:
    """Return ends that span the t interval both of a correlation and of its Fisher's z.

    Near 1, a sample that is too high also has too small an error, which z allows for. But z alone
    shortens the other end, which heavy tails need.
    """
    slope = 1 - correlation**2
    z, step = np.arctanh(correlation), margin / np.where(slope > ROUNDING, slope, np.nan)
    return [
        np.fmin(correlation - margin, np.tanh(z - step)),
        np.fmax(correlation + margin, np.tanh(z + step)),
    ]


def _margin(spread: Spread, alpha: float) -> Floats:
    return np.where(spread.stderr == 0, 0, stdtrit(spread.freedom, 1 - alpha / 2) * spread.stderr)


def clipped(cka: Floats, stderr: Floats, low: Floats, high: Floats) -> dict[str, Array]:
    """Bring an estimate within [0, 1], and widen its interval to include it."""
    possible = np.clip(cka, 0, 1)
    low, high = np.minimum(low, possible), np.maximum(high, possible)
    return {"cka": possible, "stderr": stderr + 0 * cka, "low": low, "high": high}


def _interval(name: str, found: dict[str, Array], errors: Errors) -> tuple[Interval, Array]:
    spread = errors.spread
    return interval(name, np.broadcast_to(found[name], spread.bias.shape), spread, found["status"])
