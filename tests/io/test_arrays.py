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


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["Cat", "Dog"], ["cat", "dog"]),
        (["cat ", "dog"], ["cat", "dog"]),
        (["image 1", "image 2"], ["image1", "image2"]),
        ([1, 2], ["1", "2"]),
        ([1.0, 2.0], ["1", "2"]),
        ([b"cat", b"dog"], ["cat", "dog"]),
        ([1, 2], ["001", "002"]),
        ([1, 2], ["1.0", "2.0"]),
        (np.float32([0.1, 0.2]).tolist(), [0.1, 0.2]),
        (["caf\xe9", "tea"], ["cafe\u0301", "tea"]),
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), ["2020-01-01", "2020-01-02"]),
    ],
)
def test_labels_that_nearly_match_get_an_error_that_says_how(ours, theirs):
    x, y = (ls.from_array(np.eye(2)).assign_coords(stimulus=each) for each in (ours, theirs))
    with pytest.raises(ValueError, match="case, spaces or type") as error:
        x.sim.cka(y)
    assert f"as {ours[0]!r} and {theirs[0]!r} do" in str(error.value)
    with pytest.raises(ValueError, match="Give both the same labels"):
        x.sim.cka(y.assign_coords(stimulus=["cow", "hen"]))


def test_a_table_keeps_its_labels():
    columns = pd.MultiIndex.from_tuples([("V1", 7), ("V2", 7), ("V2", 8)], names=["area", "unit"])
    table = pd.DataFrame(np.arange(6).reshape(2, 3), pd.Index(["b", "a"], name="image"), columns)
    x = ls.from_array(table, clip=[0, 1])
    assert (x.dims, x.dtype) == (("stimulus", "neuron"), int)
    assert x.sel(stimulus="a", area="V2", unit=8) == 5
    assert ls.from_array(table, stimulus=[3, 4])["stimulus"].values.tolist() == [3, 4]
    turned = ls.from_array(table.rename_axis("stimulus").T)
    xr.testing.assert_identical(turned.T, x.drop_vars("clip"))
    np.testing.assert_array_equal(ls.from_layers({"a": table, "b": table[::-1]})[:, 3:], table)


def test_a_table_of_presentations_with_gaps():
    table = pd.DataFrame(
        {"stimulus": list("aba"), "trial": [1, 1, 2], "u": pd.array([1, None, 3]), "v": True}
    )
    with pytest.raises(TypeError, match=r"\['stimulus'\] do not hold numbers.*set_index"):
        ls.from_array(table)
    x = ls.to_trials(ls.from_array(table.set_index(["stimulus", "trial"])))
    np.testing.assert_array_equal(x.sel(neuron="u"), [[1, 3], [np.nan, np.nan]])
    np.testing.assert_array_equal(x["trial_label"], [[1, 2], [1, np.nan]])


def test_the_default_numbers_of_a_table_are_not_labels():
    assert not ls.from_array(pd.DataFrame(np.eye(3))).coords
    assert ls.from_array(pd.DataFrame(np.eye(3))[1:])["stimulus"].values.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["stimulus", "trial", None])
def test_a_column_of_numbered_labels_is_not_a_neuron(name, tmp_path):
    pd.DataFrame(np.eye(3)).rename_axis(name).to_csv(tmp_path / "a.csv")
    with pytest.raises(ValueError, match=r"labels, not responses.*index_col="):
        ls.from_array(pd.read_csv(tmp_path / "a.csv"))


def test_the_levels_of_a_table_say_which_axis_is_which():
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["stimulus", "day"])
    table = pd.DataFrame(np.arange(16).reshape(4, 4), index)
    xr.testing.assert_identical(ls.from_array(table.T).T, ls.from_array(table))
    with pytest.raises(ValueError, match="both have the name 'day'"):
        ls.from_array(table.set_axis(index.set_names(["neuron", "day"]), axis=1))


def test_to_trials_keeps_long_ids_and_units(tmp_path):
    ids = [2**60, 2**60 + 1, 2**60 + 2]
    rows = ls.from_array(np.ones((3, 2)), stimulus=[0, 90, 0], size=[5, 7, 5], frame=ids, trial=4)
    rows["stimulus"].attrs["units"] = rows["size"].attrs["units"] = "degrees"
    ls.save(ls.to_trials(rows), tmp_path / "a.zarr")
    x = ls.open(tmp_path / "a.zarr")
    assert x["frame"].values[0].tolist() == ids[::2]
    assert x["stimulus"].units == x["size"].units == "degrees"
    assert (x["trial_label"], "trial" in x.coords) == (4, False)
    with pytest.raises(ValueError, match="must be a coordinate along one dim"):
        ls.to_trials(rows, by=["stimulus", "size"])


def test_later_layers_are_checked_against_each_other():
    plain = ls.from_array(np.ones((3, 2)))
    named = plain.assign_coords(image=("stimulus", list("abc")))
    with pytest.raises(ValueError, match="'image' differs"):
        ls.from_layers({"a": plain, "b": named, "c": named[::-1]})


@pytest.mark.parametrize("kind", [pd.Series, pd.Index, pd.array])
def test_labels_in_pandas_arrays_of_text_can_be_selected(kind):
    x = ls.from_array(np.ones((2, 3)), area=kind(["V1", "V2", "IT"]))
    assert x[0, 1]["area"].item() == "V2"
