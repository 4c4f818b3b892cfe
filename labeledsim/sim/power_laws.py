"""How fast the spectrum of the signal falls."""

from dataclasses import replace
from functools import partial
from typing import Unpack

import xarray as xr

from labeledsim.engine import Wanted
from labeledsim.kernels.terms.cycles import FEWEST_STIMULI, ORDERS
from labeledsim.model.corrections import describe_corrected
from labeledsim.model.options import Options, documents, with_defaults
from labeledsim.model.results import Field
from labeledsim.sim.evaluate import evaluate
from labeledsim.sim.per_group import per_group


@documents(Options)
@per_group
def power_law(x: xr.DataArray, **options: Unpack[Options]) -> xr.Dataset:
    """Estimate the exponent α with which the signal's k-th eigenvalue falls, as k^-α.

    The eigenvalues are those of the recorded neurons' covariance, over unlimited stimuli and
    without trial noise. Stimuli must be independent. With no repeats, ``x`` is taken to be free of
    noise. Lazy if ``x`` is. Reads the data as often as ``cka(correct="noise")``, and needs each
    group's Gram matrix over stimuli to fit in memory.

    Returns
    -------
    xarray.Dataset
        ``exponent``, from 0 to 8, with ``stderr`` and the 95% interval from ``low`` to ``high``;
        ``p_fit``, which is small if no power law fits; ``moment``, the sum of the eigenvalues
        raised to each ``order``; over ``component``, the ``fitted`` eigenvalues and the
        ``observed`` ones of the trial means, which include noise; ``n_stimuli``; ``n_neurons``,
        those that vary; and ``status``, the reason for a NaN or for doubting the interval.

    Examples
    --------
    >>> x, _ = ls.datasets.power_law(500, 100, exponent=1.5, n_trials=4, noise=2)
    >>> round(float(x.sim.power_law()["exponent"]), 1)
    1.5
    """
    # Imported here because SciPy is slow to load.
    from labeledsim.kernels.measures import power_law

    chosen = with_defaults(options, Options) | {"correct": True}
    comparison, corrections = describe_corrected(
        x, None, chosen, paired=False, among=("stimuli", "noise")
    )
    job = comparison.job
    comparison.require_neurons("power_law")
    if job.pooled_trials:
        raise ValueError(
            "power_law needs independent rows, and the residuals of one stimulus are not. "
            "Pass the responses, or the residuals of one trial."
        )
    if job.n_rows < FEWEST_STIMULI:
        raise ValueError(
            f"power_law needs at least {FEWEST_STIMULI} stimuli; there are {job.n_rows}. "
            "For so few, use .sim.spectrum()."
        )
    comparison = replace(comparison, wanted=Wanted(neurons=(0,), spectrum=True, cycles=True))
    length = min(job.rank, job.n_rows - 1)
    components = Field(comparison.components(length))
    more = {
        "moment": Field(comparison.new_dim("order", ORDERS)),
        **dict.fromkeys(("fitted", "observed"), components),
    }
    names = (*power_law.ESTIMATES, "n_stimuli", "n_neurons")
    formulas = partial(power_law.power_law, corrections, length)
    return evaluate(xr.Dataset, comparison, formulas, names, {"estimator": "power_law"}, more)
