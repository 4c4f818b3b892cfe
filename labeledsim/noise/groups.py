"""Sum up the results of single neurons for each group, such as an area."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.kernels.reasons import OK
from labeledsim.kernels.types import Array, Floats
from labeledsim.model.labelling import Labelling
from labeledsim.model.roles import Names, Variable, as_names, of_neuron, spell_out
from labeledsim.noise.recording import describe

_MEDIANS = "reliability", "fano", "snr", "r2", "r2_total"


def verdicts(fits: xr.Dataset) -> dict[str, Variable]:
    """Return the yes-or-no results of each fit, whose means are a group's fractions."""
    return {
        "fraction": fits["family"].variable == fits["best"].variable,
        "no_fit": fits["status"].variable != OK,
        "dropout_like": fits["dropout_like"].variable,
    }


def measures(result: xr.Dataset) -> dict[str, Variable]:
    """Return the results of each neuron that a group sums up by their median."""
    return {name: result[name].variable for name in _MEDIANS if name in result.data_vars}


def is_recorded(result: xr.Dataset) -> Variable:
    """Tell neurons from padding, which no group counts."""
    return result["status"].variable != "no trials"


@dataclass(frozen=True)
class Groups:
    """One group for each label of ``by``, and for each entry of any dim but the neurons'."""

    keys: Names
    labelling: Labelling
    numbers: Variable
    """Each neuron's group."""

    @classmethod
    def of(cls, x: xr.DataArray, by: Hashable | None, options: Mapping[str, Any]) -> Self | None:
        if by is None:
            return None
        repeats = describe(x, options, related=True, by=by)
        sizes, numbers = repeats.neurons.sizes, np.asarray(repeats.job.sources[0].populations)
        shaped = xr.Variable(sizes, numbers.reshape(*sizes.values()))
        return cls(as_names(by), repeats.populations, shaped)

    def with_fractions(self, fits: xr.Dataset) -> xr.Dataset:
        named = {
            name if name == "fraction" else f"fraction_{name}": values
            for name, values in verdicts(fits).items()
        }
        return self._added(fits, named, "mean", "n_fits")

    def with_medians(self, result: xr.Dataset) -> xr.Dataset:
        named = {f"median_{name}": values for name, values in measures(result).items()}
        return self._added(result, named, "median", "n_neurons")

    def _added(
        self,
        result: xr.Dataset,
        named: dict[str, Variable],
        statistic: str,
        count: str,
    ) -> xr.Dataset:
        for key in self.keys:
            if key in result.data_vars or key in (*named, count, "family", "component"):
                raise ValueError(f"by={key!r} is also a name in the result. Rename it in x.")
        recorded = is_recorded(result)
        added = {
            name: self._reduced(values.astype(float).where(recorded), recorded.sizes, statistic)
            for name, values in named.items()
        }
        added[count] = self._reduced(recorded, recorded.sizes, "sum").fillna(0).astype(np.int64)
        for key in self.keys:
            if key not in result.dims:  # It becomes a dim, so the coordinate gives way.
                result = result.rename({key: of_neuron(key)})
                result = result.assign_coords({key: self.labelling.coords[key].variable})
        return result.assign(added).assign_attrs(by=spell_out(self.keys))

    def _reduced(self, values: Variable, sizes: Mapping[Any, int], statistic: str) -> Any:
        shape = tuple(self.labelling.sizes.values())

        def reduce(each: Floats, numbers: Array) -> Floats:
            found = pd.Series(each.ravel()).groupby(numbers.ravel()).agg(statistic)
            return found.reindex(range(prod(shape))).to_numpy(float).reshape(shape)

        return xr.apply_ufunc(
            reduce,
            values,
            self.numbers.set_dims(sizes),
            input_core_dims=[list(sizes)] * 2,
            output_core_dims=[list(self.labelling.sizes)],
            vectorize=True,
            keep_attrs=False,
            dask="parallelized",
            output_dtypes=[float],
            dask_gufunc_kwargs={"output_sizes": dict(self.labelling.sizes), "allow_rechunk": True},
        )
