"""Label and number the neurons of an array, for results that have a value for each."""

import xarray as xr

from labeledsim.engine import Job
from labeledsim.kernels.types import Ints
from labeledsim.model.labelling import Labelling, numbered, spread
from labeledsim.model.roles import Names, Variable, of_neuron


def neuron_labels(x: xr.DataArray, dims: Names, result: Labelling, shared: Names = ()) -> Labelling:
    """Label some dims of ``x`` apart from the rest of a result, except for the ``shared`` ones.

    If a name is taken, a coordinate gets the suffix "_of_neuron", and a dim the suffix "_other".
    """
    neurons, taken = Labelling.of(x, dims), result.names - Labelling.of(x, shared).names
    renamed = {name: of_neuron(name) for name in neurons.names & taken - set(dims)}
    return Labelling(neurons.sizes, neurons.coords.rename(renamed)).beside(taken)


def numbers_along(x: xr.DataArray, dims: Names) -> Variable:
    return numbered({dim: x.sizes[dim] for dim in dims})


def column_dims(x: xr.DataArray, job: Job, side: int = 0) -> Names:
    return tuple(x.dims[axis] for axis in job.sources[side].axes.columns)


def by_column(numbers: Variable, x: xr.DataArray, job: Job, side: int = 0) -> Ints:
    """Return the number of each column of ``x``, which is that side of the job."""
    return spread(numbers, {dim: x.sizes[dim] for dim in column_dims(x, job, side)})
