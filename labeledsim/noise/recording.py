"""What the analyses of single neurons share: options, blocks, preferred stimuli and labels."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, Self, TypedDict

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.kernels.types import Array, Floats, Ints
from labeledsim.model.labelling import Labelling
from labeledsim.model.labels import ranks
from labeledsim.model.options import Dims, with_defaults
from labeledsim.model.repeats import Repeats, describe_repeats
from labeledsim.model.residuals import is_residual
from labeledsim.model.results import Field, Fields, labelled
from labeledsim.model.roles import TRIAL, as_names, check_responses, spell_out

MOST_DRAWS = 10**7
BLOCK_VALUES = 2**20


class NoiseOptions(TypedDict, total=False):
    """
    dim : name or names, default "stimulus"
        The dims whose entries are repeated along ``trial``. An array without ``stimulus`` is taken
        to hold the trials of one stimulus.
    feature : name or names, optional
        The dims of the population: ``neuron``, or else the only dim left over. Only analyses that
        relate neurons to each other need to know.
    memory : int or str, optional
        Working memory for each process, such as "4GB". By default, half of the machine's or at
        most half of the smallest worker's.
    """

    dim: Dims
    feature: Dims | None
    memory: int | str | None


def describe(
    x: xr.DataArray,
    given: Mapping[str, Any],
    *,
    related: bool = False,
    by: Hashable | None = None,
    block_values: int | None = None,
) -> Repeats:
    """Check a recording. Unless neurons are to be ``related``, any other dim may hold them."""
    options = with_defaults(given, NoiseOptions)
    check_responses(x, "x")
    dims, feature = as_names(options["dim"]), options["feature"]
    if TRIAL in dims:
        raise ValueError(f"dim names the stimuli, which {TRIAL!r} repeats. Leave {TRIAL!r} out.")
    if feature is None and not related:
        feature = [name for name in x.dims if name not in (*dims, TRIAL)]
    return describe_repeats(
        x,
        block_values or BLOCK_VALUES,
        dim=options["dim"],
        feature=feature,
        by=by,
        memory=options["memory"],
    )


@dataclass(frozen=True)
class Stimuli:
    """What a task must know of the stimuli, as plain arrays over their flattened dims."""

    ranks: Ints
    """Their order by label, which breaks ties."""
    labels: dict[str, Array]
    """By the name of the variable that reports the preferred one."""

    @classmethod
    def of(cls, labelling: Labelling) -> Self:
        grid = xr.DataArray(
            np.empty([*labelling.sizes.values()]), labelling.coords.coords, [*labelling.sizes]
        )
        labels = {
            name: _plain(grid[own].variable.set_dims(grid.sizes).to_numpy().ravel())
            for name, own in _label_names(labelling).items()
        }
        order = label_order(*labels.values()) if labels else np.zeros(1, int)
        return cls(np.argsort(order), labels)

    @property
    def order(self) -> Ints:
        """Their positions, in order of label."""
        return np.argsort(self.ranks)

    def by_stimulus(self, values: Floats) -> Floats:
        """View a block (row, neuron) as (stimulus, trial, neuron)."""
        return values.reshape(len(self.ranks), -1, values.shape[1])

    def by_neuron(self, values: Floats) -> Floats:
        """Turn a block (row, neuron) into float64 (neuron, stimulus, trial)."""
        return np.array(np.moveaxis(self.by_stimulus(values), -1, 0), np.float64, order="C")

    def rows_in_order(self, trial_order: Ints) -> Ints:
        """List a block's rows by the label of the stimulus, and then in the order of the trials."""
        return np.ravel(self.order[:, None] * len(trial_order) + trial_order)

    def preferred(self, means: Floats) -> tuple[Ints, dict[str, Array]]:
        """Return the position and the labels of the stimulus with each neuron's highest mean."""
        from labeledsim.kernels.noise.variability import preferred

        chosen = preferred(means, self.ranks)
        return chosen, {name: labels[chosen] for name, labels in self.labels.items()}

    def at_preferred(self, responses: Floats) -> tuple[Any, dict[str, Array]]:
        """Return the index that keeps just that stimulus of each neuron, and its labels."""
        from labeledsim.kernels.noise.variability import trial_moments

        chosen, labels = self.preferred(trial_moments(responses).mean)
        return (np.arange(len(chosen))[:, None], chosen[:, None]), labels

    def fields(self) -> dict[str, Field]:
        return {name: Field(Labelling(), labels.dtype) for name, labels in self.labels.items()}


def label_order(*labels: Array) -> Ints:
    """Return the positions in order of label, by the first labels and then by the next."""
    return np.lexsort([ranks(each) for each in labels[::-1]])


def _label_names(labelling: Labelling) -> dict[str, Hashable]:
    """Map each ``preferred_…`` variable to the dim, or level of one, whose labels it holds."""
    own: list[Hashable] = []
    for dim in labelling.sizes:
        index = labelling.coords.indexes.get(dim)
        own += index.names if isinstance(index, pd.MultiIndex) else [dim]
    if len(own) == 1:
        return {"preferred_stimulus": own[0]}
    return {f"preferred_{name}": name for name in own}


def _plain(labels: Array) -> Array:
    return labels.astype(object) if labels.dtype.kind in "UT" else labels


def keep_preferred(x: xr.DataArray, repeats: Repeats) -> xr.DataArray:
    """Blank all but each neuron's preferred stimulus, if coordinates of ``x`` say which it is."""
    names = _label_names(repeats.stimuli)
    if names and set(names) <= set(x.coords):
        bare = x.drop_vars(names)
        for name, own in names.items():
            # Categorical and interval labels do not broadcast until they are plain arrays.
            bare = bare.where(xr.Variable(x[own].dims, x[own].to_numpy()) == x[name].variable)
        return bare
    if prod(repeats.stimuli.sizes.values()) > 1:
        refuse_residuals(
            x,
            "so no stimulus is preferred. Pass at='all', or name it with x.assign_coords("
            "preferred_stimulus=responses.noise.summary()['preferred_stimulus']).",
        )
    return x


def refuse_residuals(x: xr.DataArray, consequence: str) -> None:
    if is_residual(x):
        raise ValueError(f"x holds residuals, whose means are all zero, {consequence}")


def per_neuron(
    repeats: Repeats,
    run: Callable[[Fields], Mapping[str, Any]],
    fields: Mapping[str, Field],
    attrs: Mapping[str, Any],
) -> xr.Dataset:
    """Run a job and label its results. The labellings of ``fields`` come before the neurons'."""
    neurons, leading = repeats.neurons, Labelling()
    for field in fields.values():
        leading += field.labelling
    if clashes := [dim for dim in neurons.sizes if dim in leading.sizes]:
        raise ValueError(f"{clashes[0]!r} is the name of a dim of the result. Rename that dim.")
    neurons = neurons.beside(leading.names)

    def unflattened(full: Fields) -> dict[str, Any]:
        return {name: flat.reshape(full[name].shape) for name, flat in run(fields).items()}

    full = {name: Field(field.labelling + neurons, field.dtype) for name, field in fields.items()}
    dims = spell_out(repeats.stimuli.sizes)
    return labelled(xr.Dataset, unflattened, full, leading + neurons, {**attrs, "dim": dims})


def like(x: xr.DataArray, values: xr.DataArray) -> xr.DataArray:
    """Give values for each response the dim order, coordinates and attrs of ``x``."""
    return x.copy(deep=False, data=values.transpose(*x.dims).data).drop_encoding()
