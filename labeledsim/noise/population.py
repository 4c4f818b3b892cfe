"""The control for brain state: what the rest of the population cannot predict."""

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, Unpack, get_args

import numpy as np
import xarray as xr

from labeledsim.engine import Neuronwise, map_populations
from labeledsim.kernels.reasons import STATUS
from labeledsim.kernels.types import Array, Floats, Ints
from labeledsim.model.labelling import Labelling
from labeledsim.model.labels import unique_labels
from labeledsim.model.options import check_choice, documents, whole_number
from labeledsim.model.repeats import Repeats
from labeledsim.model.residuals import is_residual
from labeledsim.model.results import Field
from labeledsim.model.roles import TRIAL, spell_out
from labeledsim.noise.recording import (
    NoiseOptions,
    Stimuli,
    describe,
    label_order,
    like,
    per_neuron,
)

if TYPE_CHECKING:
    from labeledsim.kernels.noise.coupling import PeerActivity

Split = Literal["interleaved", "halves"]
Clustering = Literal["each", "shared"]
_NEURONS_PER_TASK = 32
_MOST_CLUSTERS = 2000
_RESIDUALS = "residual", "raw_residual"


class _CouplingOptions(NamedTuple):
    n_clusters: int
    split: Split
    ridge: bool
    clustering: Clustering
    seed: int


@documents(NoiseOptions)
def coupling(
    x: xr.DataArray,
    n_clusters: int = 100,
    *,
    split: Split = "interleaved",
    ridge: bool = True,
    clustering: Clustering = "each",
    by: Hashable | None = None,
    seed: int = 0,
    **options: Unpack[NoiseOptions],
) -> xr.Dataset:
    """Predict each neuron's single trials from the pooled activity of clusters of the others.

    After Hu et al. (NeurIPS workshop, 2019), whose exact recipe is ``split="halves", ridge=False``.
    Lazy if ``x`` is; one pass. It holds all responses and a neuron × neuron matrix, and raises
    ``MemoryError`` at once if they do not fit. NaN is a missing trial.

    Parameters
    ----------
    n_clusters : int
        Found by average linkage on correlation. In a smaller population each neuron is its own.
        At most 2,000 are formed.
    split : {"interleaved", "halves"}
        Train on every other trial of each stimulus or on its first half, in order of label.
    ridge : bool
        Whether to regularise, as strongly as leave-one-out on the training trials suggests.
    clustering : {"each", "shared"}
        Cluster anew without each neuron or, for many thousands, once on the training trials.
    by : name, optional
        A coordinate on the neurons, or a dim, such as the session. Groups are modelled apart.
    seed : int, default 0
        Seeds the residuals of counts.

    Returns
    -------
    xarray.Dataset
        On the test trials: ``r2``, the share of trial-to-trial variance that is predicted;
        ``r2_total`` and ``raw_residual``, as in Hu et al. (2019): the share of all variance, tuning
        included, and the response less its prediction; and ``residual``, the one to fit. That is
        the same for continuous responses, and a randomised quantile residual for counts. Also
        ``status``. The coordinate ``preferred_stimulus`` tells ``.noise.fit`` where the responses
        peaked.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> values = 2 * rng.normal(size=(20, 40, 1)) + rng.normal(size=(20, 40, 30))
    >>> x = xr.DataArray(values, dims=("stimulus", "trial", "neuron"))
    >>> round(x.noise.coupling(5)["r2"].median().item(), 1)
    0.8
    """
    n_clusters = whole_number("n_clusters", n_clusters, 1)
    check_choice("split", split, get_args(Split))
    check_choice("clustering", clustering, get_args(Clustering))
    if not isinstance(ridge, bool | np.bool_):
        raise TypeError(
            f"ridge must be True or False, as the data set its strength; got {ridge!r}."
        )
    chosen = _CouplingOptions(
        n_clusters, split, bool(ridge), clustering, whole_number("seed", seed, 0)
    )
    repeats = describe(x, options, related=True, by=by)
    if x.sizes[TRIAL] < 2:
        raise ValueError("coupling needs at least 2 trials, one to train on and one to test.")
    if is_residual(x):
        raise ValueError(
            "coupling needs the responses themselves. Residuals would carry the test trials into "
            "training, through the mean that was removed."
        )
    if repeats.job.sources[0].population_sizes.max() > _MOST_CLUSTERS:
        whole_number("n_clusters", n_clusters, 1, _MOST_CLUSTERS)
    job = _with_room(repeats, chosen)
    unique_labels(x, "x", TRIAL)

    stimuli = Stimuli.of(repeats.stimuli)
    each_response = Field(repeats.stimuli + repeats.trials, repeats.job.sources[0].exact_dtype)
    fields = {
        **dict.fromkeys(_RESIDUALS, each_response),
        **dict.fromkeys(("r2", "r2_total"), Field(Labelling())),
        "status": Field(Labelling(), STATUS),
        **stimuli.fields(),
    }
    trial_order = label_order(x[TRIAL].to_numpy())
    prepare = partial(_prepare, stimuli, trial_order, chosen)
    kernel = partial(_predict, np.argsort(stimuli.rows_in_order(trial_order)), chosen)
    run = partial(map_populations, job, prepare, kernel, neurons_per_task=_NEURONS_PER_TASK)
    attrs = {"estimator": "coupling", **chosen._asdict(), "ridge": int(ridge)}
    result = per_neuron(repeats, run, fields, attrs | ({} if by is None else {"by": spell_out(by)}))
    # The preferred stimuli are labels, which must still mean the same after a selection.
    positions = {dim: x[dim].variable for dim in repeats.stimuli.sizes if dim not in x.coords}
    marked = x.drop_vars(fields, errors="ignore").assign_attrs(estimator="coupling")
    # Assigning a whole DataArray would replace the indexes, and take a MultiIndex apart.
    more = {name: v for name, v in marked.coords.variables.items() if name not in result.coords}
    result = result.assign({name: like(marked, result[name]).variable for name in _RESIDUALS})
    return result.set_coords(stimuli.labels).assign_coords(more | positions)


def _with_room(repeats: Repeats, chosen: _CouplingOptions) -> Neuronwise:
    """Set aside what the models hold, which is counted here in float64 numbers."""
    job = repeats.job
    sizes, each = job.sources[0].population_sizes.tolist(), chosen.clustering == "each"
    largest, n_clusters = max(sizes), min(chosen.n_clusters, max(sizes))
    responses, distances = 8 * job.n_rows * sum(sizes), sum(size**2 for size in sizes)
    strips = 10 * min(largest, 256) * largest
    regression = job.n_rows * (4 * n_clusters + 160) + 5 * n_clusters**2
    at_work = max(strips, each * largest**2 + regression)
    remedy = "pass clustering='shared' or " * each + f"divide the {largest} neurons with by="
    held = 8 * (responses + distances + job.resources.threads * at_work)
    return repeats.needing(held=held, remedy=remedy)


def _prepare(
    stimuli: Stimuli, trial_order: Ints, chosen: _CouplingOptions, values: Floats
) -> tuple[PeerActivity, dict[str, Array]]:
    from labeledsim.kernels.noise.coupling import PeerActivity, training_rows

    responses = stimuli.by_neuron(values)
    training = training_rows(responses, trial_order, interleaved=chosen.split == "interleaved")
    shared = chosen.clustering == "shared"
    peers = PeerActivity.of(responses, training, chosen.n_clusters, shared=shared)
    return peers, stimuli.at_preferred(responses)[1]


def _predict(
    ranks: Ints,
    chosen: _CouplingOptions,
    prepared: tuple[PeerActivity, dict[str, Array]],
    neurons: range,
) -> dict[str, Array]:
    from labeledsim.kernels.noise.coupling import predict

    peers, preferred = prepared
    labels = {name: each[neurons.start : neurons.stop] for name, each in preferred.items()}
    return predict(peers, neurons, ranks, ridge=chosen.ridge, seed=chosen.seed) | labels
