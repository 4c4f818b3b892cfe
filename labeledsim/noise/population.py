"""The control for brain state: what the rest of the population cannot predict."""

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, Unpack, get_args

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from labeledsim.engine.job import Job
from labeledsim.engine.routes.neuronwise import map_populations
from labeledsim.kernels.types import Array, Floats, Ints
from labeledsim.model.frames import Frame
from labeledsim.model.labels import unique_labels
from labeledsim.model.options import check_choice, documents
from labeledsim.model.residuals import is_residual
from labeledsim.model.results import Field
from labeledsim.model.roles import TRIAL
from labeledsim.noise.recording import (
    TEXT,
    NoiseOptions,
    Stimuli,
    check_whole,
    describe,
    label_order,
    like,
    per_neuron,
)

if TYPE_CHECKING:
    from labeledsim.kernels.noise.coupling import Population

Split = Literal["interleaved", "halves"]
Clustering = Literal["each", "shared"]
_NEURONS_PER_TASK = 32


class _Recipe(NamedTuple):
    n_clusters: int
    split: Split
    ridge: bool
    clustering: Clustering


@documents(NoiseOptions)
def coupling(
    x: xr.DataArray,
    n_clusters: int = 100,
    *,
    split: Split = "interleaved",
    ridge: bool = True,
    clustering: Clustering = "each",
    by: Hashable | None = None,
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
    split : {"interleaved", "halves"}
        Train on every other trial of each stimulus or on its first half, in order of label.
    ridge : bool
        Whether to regularise, as strongly as leave-one-out on the training trials suggests.
    clustering : {"each", "shared"}
        Cluster anew without each neuron or, for many thousands, once on the training trials.
    by : name, optional
        A coordinate on the neurons, or a dim, such as the session. Groups are modelled apart.

    Returns
    -------
    xarray.Dataset
        ``residual``, which is NaN in training trials; ``r2`` in the test trials; and ``status``.
        The coordinate ``preferred_stimulus`` tells ``.noise.fit`` where the responses peaked.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> values = 2 * rng.normal(size=(20, 40, 1)) + rng.normal(size=(20, 40, 30))
    >>> x = xr.DataArray(values, dims=("stimulus", "trial", "neuron"))
    >>> round(x.noise.coupling(5)["r2"].median().item(), 1)
    0.8
    """
    check_whole("n_clusters", n_clusters, 1)
    check_choice("split", split, get_args(Split))
    check_choice("clustering", clustering, get_args(Clustering))
    if not isinstance(ridge, bool | np.bool_):
        raise TypeError(
            f"ridge must be True or False, as the data set its strength; got {ridge!r}."
        )
    recipe = _Recipe(int(n_clusters), split, bool(ridge), clustering)
    repeats = describe(x, options, related=True, by=by)
    if x.sizes[TRIAL] < 2:
        raise ValueError("coupling needs at least 2 trials, one to train on and one to test.")
    if is_residual(x):
        raise ValueError(
            "coupling needs the responses themselves. Residuals would carry the test trials into "
            "training, through the mean that was removed."
        )
    _check_memory(repeats.job, clustering)
    unique_labels(x, "x", TRIAL)

    stimuli = Stimuli.of(repeats.stimuli)
    fields = {
        "residual": Field(repeats.stimuli + repeats.trials, repeats.job.sources[0].exact_dtype),
        "r2": Field(Frame()),
        "status": Field(Frame(), TEXT),
        **stimuli.fields(),
    }
    prepare = partial(_prepare, stimuli, label_order(x[TRIAL].to_numpy()), recipe)
    kernel = partial(_predict, ridge)
    run = partial(map_populations, repeats.job, prepare, kernel, neurons_per_task=_NEURONS_PER_TASK)
    attrs = {"estimator": "coupling", **recipe._asdict(), "ridge": int(ridge)}
    result = per_neuron(repeats, run, fields, attrs | ({} if by is None else {"by": str(by)}))
    # The preferred stimuli are labels, which must still mean the same after a selection.
    positions = {dim: x[dim].variable for dim in repeats.stimuli.sizes if dim not in x.coords}
    residual = like(x, result["residual"]).drop_vars(fields, errors="ignore")
    # Assigning a whole DataArray would replace the indexes, and take a MultiIndex apart.
    more = {name: v for name, v in residual.coords.variables.items() if name not in result.coords}
    result = result.assign(residual=residual.variable).set_coords(stimuli.labels)
    return result.assign_coords(more | positions)


def _check_memory(job: Job, clustering: Clustering) -> None:
    sizes = job.sources[0].population_sizes.astype(float)
    working = job.resources.threads * sizes.max() ** 2 if clustering == "each" else 0
    needed = int(8 * (8 * job.n_rows * sizes.sum() + (sizes**2).sum() + working))
    if needed > job.resources.memory:
        remedy = "pass clustering='shared', " * (clustering == "each")
        raise MemoryError(
            f"Coupling {int(sizes.max())} neurons needs {format_bytes(needed)} of working memory, "
            f"and memory is {format_bytes(job.resources.memory)}. Pass memory={needed} or more, "
            f"{remedy}or model groups apart with by=."
        )


def _prepare(
    stimuli: Stimuli, trial_order: Ints, recipe: _Recipe, values: Floats
) -> tuple["Population", dict[str, Array]]:
    from labeledsim.kernels.noise.coupling import Population, training_rows

    responses = stimuli.by_neuron(values)
    training = training_rows(responses, trial_order, interleaved=recipe.split == "interleaved")
    shared = recipe.clustering == "shared"
    population = Population.of(responses, training, recipe.n_clusters, shared=shared)
    return population, stimuli.at_preferred(responses)[1]


def _predict(
    ridge: bool, prepared: tuple["Population", dict[str, Array]], neurons: range
) -> dict[str, Array]:
    from labeledsim.kernels.noise.coupling import predict

    population, preferred = prepared
    labels = {name: each[neurons.start : neurons.stop] for name, each in preferred.items()}
    return predict(population, neurons, ridge=ridge) | labels
