from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from labeledsim.engine.routes.neuronwise import map_neurons, sum_neurons
from labeledsim.model.repeats import describe_repeats
from tests.harness import Reads, disguised

X = xr.DataArray(
    np.random.default_rng(0).normal(size=(4, 3, 2, 9)),
    {"area": ("neuron", list("abaabbaba"))},
    ("stimulus", "trial", "time", "neuron"),
)


def output(*shape):
    return SimpleNamespace(shape=shape, dtype=float)


def unchanged(block):
    return {"values": block.values}


def totals(block):
    return np.bincount(block.populations, block.values.sum(axis=0), 4)


@pytest.mark.slow
@given(data=st.data(), block_values=st.integers(1, 300))
def test_blocks_hold_whole_neurons_on_any_chunking(data, block_values):
    reads = Reads()
    x = data.draw(disguised(X, reads))
    repeats = describe_repeats(x, block_values, by="area")
    values = np.asarray(
        map_neurons(repeats.needing(), unchanged, {"values": output(4, 3)})["values"]
    )
    assert reads.most <= 1
    expected = x.transpose("stimulus", "trial", *repeats.neurons.sizes)
    np.testing.assert_array_equal(values.reshape(expected.shape), expected)

    sums = sum_neurons(
        repeats.needing(), totals, lambda total: {"sum": total}, {"sum": output(2, 2)}
    )
    expected = X.sum(["stimulus", "trial"]).groupby("area").sum().transpose("time", "area")
    np.testing.assert_allclose(sums["sum"], expected)


def test_inf_is_named():
    x = X.copy()
    x[2, 1, 0, 5] = np.inf
    with pytest.raises(
        ValueError, match=r"infinite at stimulus at position 2, trial at position 1"
    ):
        map_neurons(describe_repeats(x, 100).needing(), unchanged, {"values": output(4, 3)})
