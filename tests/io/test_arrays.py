import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import labeledsim as ls
from tests.harness import Reads
from tests.oracles import population


def test_from_array_places_labels_and_copies_nothing():
    a = np.zeros((3, 2, 3))
    x = ls.from_array(
        a,
        ("stimulus", "trial", "neuron"),
        area=list("aab"),
        block=[1, 2],
        clip=("stimulus", [0, 0, 1]),
        animal="m1",
    )
    assert [x[name].dims for name in ("area", "block", "clip", "animal")] == [
        ("neuron",),
        ("trial",),
        ("stimulus",),
        (),
    ]
    assert x.data is a


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((3, 2, 3), {}, "Name each dim"),
        ((3, 3), {"clip": [0, 0, 1]}, r"clip=\(dim, labels\)"),
        ((3, 4), {"area": list("abc")}, "3 labels"),
    ],
)
def test_from_array_refuses_to_guess(shape, arguments, message):
    with pytest.raises(ValueError, match=message):
        ls.from_array(np.zeros(shape), **arguments)


def test_from_layers_flattens_and_stays_lazy():
    conv, fc = np.arange(48.0).reshape(4, 3, 2, 2), np.arange(8.0).reshape(4, 2)
    model = ls.from_layers({"conv": da.from_array(conv), "fc": fc}, stimulus=list("abcd"))
    assert model.chunks is not None
    assert model["stimulus"].values.tolist() == list("abcd")
    np.testing.assert_array_equal(model[:, model["layer"] == "conv"], conv.reshape(4, 12))
    np.testing.assert_array_equal(model[:, model["layer"] == "fc"], fc)


def test_from_layers_matches_stimuli_by_label():
    x = population()
    model = ls.from_layers({"a": x, "b": x[::-1].T})
    np.testing.assert_array_equal(model, np.hstack([x, x]))
    with pytest.raises(ValueError, match=r"Layers 'a' .* and 'b' .* 63 shared"):
        ls.from_layers({"a": x, "b": x[1:]})


@pytest.mark.parametrize("dim", ["stimulus", "presentation"])
def test_to_trials_pads_unequal_repeats_lazily(dim):
    values, reads = np.arange(10, dtype=np.int16).reshape(5, 2), Reads()
    coords = {
        "stimulus": list("babba"),
        "kind": list("xyxxy"),
        "phase": pd.Categorical(list("uuvvv")),
        "pupil": [1.0, 2, 3, 4, 5],
    }
    rows = xr.DataArray(
        values, {name: (dim, each) for name, each in coords.items()}, (dim, "neuron")
    )
    x = ls.to_trials(reads.of(rows.T, {dim: 2}))
    assert not reads.counts
    assert (x["stimulus"].values.tolist(), x["kind"].values.tolist()) == (["b", "a"], ["x", "y"])
    np.testing.assert_array_equal(x.isel(neuron=0), [[0, 4, 6], [2, 8, np.nan]])
    np.testing.assert_array_equal(x["pupil"], [[1, 3, 4], [2, 5, np.nan]])
