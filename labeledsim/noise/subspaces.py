"""Does noise move along a class's own variation, and more than independent noise would?"""

from collections.abc import Hashable
from functools import partial
from math import prod
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import xarray as xr

from labeledsim.engine import CHUNK_BYTES, Grid, Source, map_neurons, sum_neurons
from labeledsim.kernels.noise.subspaces.design import SUBSPACES
from labeledsim.model.complaints import GapComplaint
from labeledsim.model.labelling import Labelling
from labeledsim.model.options import check_choice, documents, whole_number
from labeledsim.model.repeats import Repeats
from labeledsim.model.results import Field, Fields, labelled
from labeledsim.model.roles import spell_out
from labeledsim.noise.recording import MOST_DRAWS, NoiseOptions, describe, refuse_residuals
from labeledsim.noise.subspaces_layout import Layout

if TYPE_CHECKING:
    from labeledsim.kernels.noise.subspaces.analysis import Analysis

_BYTES_PER_SAMPLE = 640
"""The surrogates' regressors, their basis, and the contrasts."""
_NO_TRIAL = (
    "{side} has no trial at {place}, so it has no mean there. Pass missing='drop_neurons' to leave "
    "out such neurons, or remove that stimulus with drop_sel."
)


@documents(NoiseOptions)
def subspaces(
    x: xr.DataArray,
    group: Hashable = "clip",
    by: Hashable | None = None,
    *,
    min_reliability: float | None = None,
    min_neurons: int = 1,
    shuffle: bool = False,
    masks: bool = True,
    n_draws: int = 199,
    seed: int = 0,
    missing: Literal["raise", "drop_neurons"] = "raise",
    **options: Unpack[NoiseOptions],
) -> xr.Dataset:
    """Compare each trial's noise with the subspaces of its own clip and of the other clips.

    From Hu et al., "Does the neuronal noise in cortex help generalization?" (2019). A subspace is
    a set of neurons. With s a neuron's mean over trials, it is in

    - a trial's noise subspace if |response − s| exceeds the SD of all its noise;
    - a stimulus's exemplar coding subspace if s exceeds its mean over stimuli;
    - a clip's coding subspace if that holds for at least half of the clip's stimuli;
    - a clip's variance subspace if the SD of s within the clip exceeds that over all stimuli.

    Lazy if ``x`` is, with one pass over blocks of neurons. Apart from the masks, memory grows with
    stimuli² × trials × populations, and not with the neurons. NaN in ``x`` is a missing trial.

    Parameters
    ----------
    group : name, default "clip"
        The coordinate that gives each stimulus's class.
    by : name, optional
        A coordinate on the neurons, or a dim, that divides them into populations.
    min_reliability : float, optional
        Use only neurons with at least this ``reliability`` in ``.noise.summary``.
    min_neurons : int, default 1
        A population with fewer neurons left is NaN. Hu et al. (2019) ask for 20.
    shuffle : bool, default False
        Run the control of Hu et al.: first deal the stimuli to the clips at random.
    masks : bool, default True
        Include the masks. ``noise_mask`` takes a byte for each value of ``x`` once computed.
    n_draws : int, default 199
        The number of permutations and of surrogates, up to 10,000,000. With 0, their variables are
        left out.
    seed : int, default 0
        Seeds both tests and the shuffle.
    missing : {"raise", "drop_neurons"}, default "raise"
        What to do about a neuron that has trials of some stimuli and none of another.

    Returns
    -------
    xarray.Dataset
        Over ``subspace`` and ``relation`` (in, out): the mean ``hamming`` distance and
        ``projection`` similarity, ``n_pairs``, and ``hamming_cdf`` and ``projection_cdf`` over
        ``at_most``. Over ``subspace``:

        - ``effect``: ``hamming``, out minus in;
        - ``ks_statistic``, ``ks_p_value``: the test of Hu et al. It takes dependent distances for
          independent ones and often rejects a true null, so use it only to compare with theirs;
        - ``p_value``: one-sided, against noise that does not depend on the stimulus;
        - ``surrogate_effect``: the effect of independent noise that depends on each neuron's mean
          as its real noise does; ``p_excess``: one-sided, against that noise, with room for noise
          that neurons share;
        - ``status``: "ok", or the reason for a NaN.

        Also ``n_neurons``, and with ``masks``: ``noise_mask``, ``clip_variance_mask``,
        ``clip_coding_mask``, ``exemplar_coding_mask`` and which neurons are ``included``.

    Examples
    --------
    >>> x, _ = ls.datasets.aligned_noise(200, n_trials=20, alignment=0.2)
    >>> result = x.noise.subspaces().sel(subspace="clip_variance").compute()
    >>> [round(result[name].item(), 3) for name in ("effect", "surrogate_effect", "p_excess")]
    [0.029, 0.015, 0.005]
    """
    from labeledsim.kernels.noise.subspaces.analysis import Analysis

    _check_options(min_reliability, min_neurons, n_draws, seed)
    check_choice("missing", missing, ("raise", "drop_neurons"))
    repeats = describe(x, options, related=True, by=by)
    refuse_residuals(x, "so there are no subspaces to compare with. Pass the responses.")
    source = repeats.job.sources[0]
    layout = Layout.of(x, repeats, group, by, seed if shuffle else None)
    places = (), tuple(repeats.stimuli.sizes), tuple(repeats.neurons.sizes)
    analysis = Analysis(
        layout.stimulus_order,
        layout.trial_order,
        layout.clips,
        np.dtype(np.uint16 if source.population_sizes.max() < 2**16 else np.uint32),
        GapComplaint.about(x, "x", places, _NO_TRIAL) if missing == "raise" else None,
        min_reliability,
        min_neurons,
        int(n_draws),
        seed,
    )

    statistics = layout.statistics(tests=n_draws > 0)

    def run(_: Fields) -> dict[str, Any]:
        arrays = _statistics(repeats, statistics, layout, analysis)
        if masks:
            streamed = describe(_streamed(x, source), options, related=True, by=by)
            arrays |= _masks(streamed, layout.masks(), analysis)
        return arrays

    fields, whole = (
        (statistics | layout.masks(), layout.whole) if masks else (statistics, layout.summary)
    )
    chosen = {
        "dim": spell_out(repeats.stimuli.sizes),
        "group": group,
        "by": spell_out(by) or None,
        "min_reliability": min_reliability,
        "min_neurons": min_neurons,
        "shuffle": int(shuffle),
        "n_draws": n_draws,
        "seed": seed,
        "missing": missing,
    }
    attrs = {name: value for name, value in chosen.items() if value is not None}
    return labelled(xr.Dataset, run, fields, whole, {"estimator": "subspaces", **attrs})


def _check_options(min_reliability: object, min_neurons: int, n_draws: int, seed: int) -> None:
    whole_number("min_neurons", min_neurons, 1)
    whole_number("n_draws", n_draws, 0, MOST_DRAWS)
    whole_number("seed", seed, 0)
    if min_reliability is not None and not (
        isinstance(min_reliability, Real) and -1 <= float(min_reliability) <= 1
    ):
        raise ValueError(
            f"min_reliability is a correlation, from -1 to 1, or None; got {min_reliability!r}."
        )


def _statistics(
    repeats: Repeats, wanted: Fields, layout: Layout, analysis: Analysis
) -> dict[str, Any]:
    from labeledsim.kernels.noise.subspaces.analysis import conclude, tally
    from labeledsim.kernels.noise.subspaces.permutation import PIECE_VALUES

    n_populations, n_kept = repeats.job.n_populations[0], len(repeats.populations.sizes)
    shapes = {name: (n_populations, *field.shape[n_kept:]) for name, field in wanted.items()}

    n_stimuli = len(layout.clips)
    n_pairs = (n_stimuli + 2 * prod(layout.groups.sizes.values())) * repeats.job.n_rows
    overlaps = n_pairs * analysis.count_dtype.itemsize * (1 + repeats.job.sources[0].may_have_gaps)
    exchanges = 8 * len(SUBSPACES) * n_stimuli**2
    excesses = 16 * len(SUBSPACES) * analysis.n_draws
    # Concluding holds one population's distances at a time, in float64.
    by_trial = 16 * (len(SUBSPACES) + 1) * len(layout.trial_order)
    summed = n_populations * (overlaps + exchanges + excesses + by_trial) + 16 * n_pairs
    drawing = 3 * excesses + 40 * min(PIECE_VALUES, n_stimuli * analysis.n_draws)
    job = repeats.needing(
        per_sample=_BYTES_PER_SAMPLE * (analysis.n_draws > 0),
        summed=summed,
        held=repeats.job.resources.threads * drawing,
        remedy="use fewer stimuli, groups or draws",
    )
    return sum_neurons(job, partial(tally, analysis), partial(conclude, analysis, shapes), wanted)


def _streamed(x: xr.DataArray, source: Source) -> xr.DataArray:
    """Put Dask over a file that was never loaded: neither it nor its masks may fit in memory."""
    if source.lazy or isinstance(source.array, np.ndarray):
        return x
    chunks = Grid.over(source, CHUNK_BYTES, by_rows=False).chunks
    return x.chunk(dict(zip(x.dims, chunks, strict=True)))


def _masks(repeats: Repeats, wanted: Fields, analysis: Analysis) -> dict[str, Any]:
    from labeledsim.kernels.noise.subspaces.analysis import masks

    neurons, each = repeats.neurons.sizes, {}
    for name, field in wanted.items():
        own = list(field.labelling.sizes.items())[: len(field.shape) - len(neurons)]
        each[name] = Field(Labelling(dict(own)), bool)
    arrays = map_neurons(repeats.needing(), partial(masks, analysis), each)
    return {name: array.reshape(wanted[name].shape) for name, array in arrays.items()}
