"""Reliability, Fano factor, signal-to-noise ratio and residuals."""

from collections.abc import Hashable
from functools import partial
from typing import Unpack

import xarray as xr

from labeledsim.engine import Neurons, map_neurons
from labeledsim.kernels.blocks.centring import subtract_means
from labeledsim.kernels.blocks.trials import sum_trials
from labeledsim.kernels.reasons import STATUS
from labeledsim.kernels.types import Array
from labeledsim.model.labelling import Labelling
from labeledsim.model.options import documents
from labeledsim.model.residuals import MARK
from labeledsim.model.results import Field
from labeledsim.model.roles import TRIAL
from labeledsim.noise.groups import Groups
from labeledsim.noise.recording import (
    BLOCK_VALUES,
    NoiseOptions,
    Stimuli,
    describe,
    like,
    per_neuron,
    refuse_residuals,
)


@documents(NoiseOptions)
def summary(
    x: xr.DataArray, *, by: Hashable | None = None, **options: Unpack[NoiseOptions]
) -> xr.Dataset:
    """Return how reliable and how variable each neuron is.

    Lazy if ``x`` is; one pass, a block of neurons at a time. NaN is a missing trial.

    Parameters
    ----------
    by : name, optional
        A coordinate on the neurons, or a dim. The result then also sums up each group.

    Returns
    -------
    xarray.Dataset
        ``reliability``, the mean correlation across stimuli between two trials, leaving out pairs
        with a constant trial; ``fano``, the mean over stimuli of variance / mean, in counts if the
        responses are counts times ``step``, and NaN if any is negative or ``step`` could be a last
        decimal; ``snr``, the variance of the true means, estimated without bias, over that of the
        noise; ``preferred_stimulus``, the label with the highest mean; and ``status``, which is
        "ok" or the reason for a NaN.

        With ``by``, also each group's ``n_neurons``, ``median_reliability``, ``median_fano`` and
        ``median_snr``.

    Examples
    --------
    >>> x = xr.DataArray([[1, 3], [6, 10], [2, 2]], dims=("stimulus", "trial"))
    >>> result = x.noise.summary()
    >>> [round(result[name].item(), 2) for name in ("reliability", "fano", "preferred_stimulus")]
    [0.95, 0.67, 1]
    """
    repeats, groups = describe(x, options), Groups.of(x, by, options)
    refuse_residuals(x, "so there is no signal to summarise. Pass the responses.")
    stimuli = Stimuli.of(repeats.stimuli)
    fields = dict.fromkeys(("reliability", "fano", "snr", "step"), Field(Labelling()))
    fields |= stimuli.fields() | {"status": Field(Labelling(), STATUS)}
    job = repeats.needing(per_sample=80)  # The moments, and the ratios of them.
    run = partial(map_neurons, job, partial(_summary, stimuli))
    result = per_neuron(repeats, run, fields, {"estimator": "summary"})
    return groups.with_medians(result) if groups else result


@documents(NoiseOptions)
def residuals(x: xr.DataArray, **options: Unpack[NoiseOptions]) -> xr.DataArray:
    """Return each response minus its mean over trials.

    Lazy if ``x`` is; one pass, a block of neurons at a time. A missing trial stays NaN. The result
    is marked, so that ``.sim`` refuses to average it over trials: pass ``dim="trial"`` or
    ``dim=("stimulus", "trial")`` to compare the noise of two populations.

    Examples
    --------
    >>> x = xr.DataArray([[1, 3, np.nan], [6, 10, 8]], dims=("stimulus", "trial"))
    >>> x.noise.residuals().values
    array([[-1.,  1., nan],
           [-2.,  2.,  0.]])
    """
    # So little is done to a block that it should be a whole chunk, which needs no copying.
    repeats = describe(x, options, block_values=2 * BLOCK_VALUES)
    field = Field(repeats.stimuli + repeats.trials, repeats.job.sources[0].exact_dtype)
    run = partial(map_neurons, repeats.needing(), partial(_residuals, Stimuli.of(repeats.stimuli)))
    result = per_neuron(repeats, run, {"residual": field}, {"estimator": "residuals", MARK: TRIAL})
    return like(x, result["residual"]).assign_attrs(result.attrs)


def _summary(stimuli: Stimuli, block: Neurons) -> dict[str, Array]:
    from labeledsim.kernels.noise.variability import summarise, trial_moments

    responses = stimuli.by_neuron(block.values)
    moments = trial_moments(responses)
    return summarise(responses, moments) | stimuli.preferred(moments.mean)[1]


def _residuals(stimuli: Stimuli, block: Neurons) -> dict[str, Array]:
    responses = stimuli.by_stimulus(block.values)
    subtract_means(responses, sum_trials(responses.swapaxes(0, 1)).means()[0])
    return {"residual": responses}
