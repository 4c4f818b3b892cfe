"""The ``.sim`` and ``.noise`` accessors of DataArrays."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate

import xarray as xr

from labeledsim import noise, sim


class _Accessor:
    def __init__(self, array: xr.DataArray) -> None:
        self._array = array


def _method[**P, R](
    function: Callable[Concatenate[xr.DataArray, P], R],
) -> Callable[Concatenate[_Accessor, P], R]:
    @wraps(function)
    def method(self: _Accessor, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return function(self._array, *args, **kwargs)

    return method


@xr.register_dataarray_accessor("sim")
class SimAccessor(_Accessor):
    """Similarity of populations: ``x.sim.ensd(y)`` is ``labeledsim.sim.ensd(x, y)``."""

    participation_ratio = _method(sim.participation_ratio)
    ensd = _method(sim.ensd)
    cka = _method(sim.cka)
    distance = _method(sim.distance)
    compare = _method(sim.compare)
    cka_denoised = _method(sim.cka_denoised)
    contrast = _method(sim.contrast)
    resolvable = _method(sim.resolvable)
    cka_curve = _method(sim.cka_curve)
    compare_matched = _method(sim.compare_matched)
    spectrum = _method(sim.spectrum)
    power_law = _method(sim.power_law)
    overlap = _method(sim.overlap)
    null_test = _method(sim.null_test)
    cca = _method(sim.cca)
    rrr = _method(sim.rrr)
    predictivity = _method(sim.predictivity)
    rdm = _method(sim.rdm)
    rsa = _method(sim.rsa)
    procrustes = _method(sim.procrustes)
    gram = _method(sim.gram)
    plan = _method(sim.plan)


@xr.register_dataarray_accessor("noise")
class NoiseAccessor(_Accessor):
    """Trial-to-trial variability: ``x.noise.fit()`` is ``labeledsim.noise.fit(x)``."""

    summary = _method(noise.summary)
    residuals = _method(noise.residuals)
    fit = _method(noise.fit)
    coupling = _method(noise.coupling)
    covariate = _method(noise.covariate)
    subspaces = _method(noise.subspaces)
    alignment = _method(noise.alignment)
    whiten = _method(noise.whiten)
