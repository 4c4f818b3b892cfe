"""The distributions that the parameters of ``noise.fit`` describe."""

import numpy as np
import xarray as xr
from scipy import special, stats

from labeledsim.kernels.types import Floats


def log_density(fit: xr.Dataset, family: str, responses: Floats) -> Floats:
    """Return the log of a family's density, or for counts of the probability of each one's bin."""
    step, origin = fit["step"].item(), fit["origin"].item()
    if family == "mixture":
        return np.asarray(np.logaddexp(*log_components(fit, responses)))
    if family == "gaussian":
        return _log_normal(responses, step, fit["gaussian_mean"].item(), fit["gaussian_sd"].item())
    if family == "lognormal":
        mu, sigma, shift = (fit[f"lognormal_{name}"].item() for name in ("mu", "sigma", "shift"))
        if np.isnan(step):
            return np.asarray(stats.lognorm.logpdf(responses, sigma, -shift, np.exp(mu)))
        with np.errstate(divide="ignore"):
            edges = np.log(np.maximum(responses + shift + [[-step / 2], [step / 2]], 0))
        return _log_between(*(edges - mu) / sigma)

    counts, mean = (
        np.rint((responses - origin) / step),
        (fit[f"{family}_mean"].item() - origin) / step,
    )
    if family == "poisson" or not (dispersion := fit["negative_binomial_dispersion"].item()):
        return np.asarray(stats.poisson.logpmf(counts, mean))
    return np.asarray(stats.nbinom.logpmf(counts, 1 / dispersion, 1 / (1 + mean * dispersion)))


def log_components(fit: xr.Dataset, responses: Floats) -> list[Floats]:
    """Return the same for each of the mixture's two Gaussians, times its weight."""
    weights, means, sds = (fit[f"mixture_{name}"].values for name in ("weight", "mean", "sd"))
    return [
        np.log(weight) + _log_normal(responses, fit["step"].item(), mean, sd)
        for weight, mean, sd in zip(weights, means, sds, strict=True)
    ]


def _log_normal(responses: Floats, step: float, mean: float, sd: float) -> Floats:
    if np.isnan(step):
        return np.asarray(stats.norm.logpdf(responses, mean, sd))
    return _log_between((responses - step / 2 - mean) / sd, (responses + step / 2 - mean) / sd)


def _log_between(low: Floats, high: Floats) -> Floats:
    """Return a standard normal's log-probability of each interval, from the nearer tail."""
    less, more = special.log_ndtr(np.where(low > 0, [-high, -low], [low, high]))
    return np.asarray(more + np.log(-np.expm1(less - more)))
