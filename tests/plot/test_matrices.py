import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import labeledsim as ls
from tests.plot.reading import notes, ticks


@pytest.fixture(scope="module")
def table():
    x, model, _ = ls.datasets.areas_and_layers(
        100, {"V4": 70, "IT": 60, "V1": 80}, {"b": 90, "a": 80}
    )
    return x.sim.compare(model, by="area", by_other="layer").compute()


def test_cells_ticks_and_notes_are_the_results(table):
    ax = ls.plot.heatmap(table, "cka", vmin=0, vmax=1)
    np.testing.assert_array_equal(ax.images[0].get_array(), table["cka"])
    assert (ticks(ax.yaxis), ticks(ax.xaxis)) == (["V4", "IT", "V1"], ["b", "a"])
    assert ax.yaxis_inverted()
    assert ax.images[0].get_clim() == (0, 1)
    assert ax.images[0].colorbar.ax.get_ylabel() == "CKA"
    for note in ax.texts:
        column, row = note.get_position()
        assert note.get_text() == f"{table['cka'].values[row, column]:.2f}"
    assert len(ax.texts) == 6


def test_the_main_variable_does_not_depend_on_order(table):
    ax = ls.plot.heatmap(table[list(table)[::-1]])
    np.testing.assert_array_equal(ax.images[0].get_array(), table["ensd"])


def test_nan_is_hatched_and_named():
    ax = ls.plot.heatmap(xr.DataArray([[0.0, np.nan], [-1e-9, 0.5]]))
    assert ax.images[0].get_array().mask.tolist() == [[False, True], [False, False]]
    assert ax.patch.get_hatch()
    assert notes(ax) == ["0.00", "NaN", "0.00", "0.50"]
    assert notes(ls.plot.heatmap(xr.DataArray([[np.nan]]))) == ["NaN"]


@pytest.mark.parametrize(
    ("values", "written"),
    [([1e-12, 2.5e-12], ["1e-12", "2.5e-12"]), ([3, 1200], ["3", "1200"]), ([True], ["1"])],
)
def test_notes_suit_the_size_of_the_values(values, written):
    assert notes(ls.plot.heatmap(xr.DataArray(values))) == written


def test_one_dim_is_a_row_and_the_selection_is_the_title(table):
    ax = ls.plot.heatmap(table.sel(area="IT"))
    np.testing.assert_array_equal(ax.images[0].get_array(), table["ensd"].sel(area=["IT"]))
    assert ax.get_title() == "area = IT"


@pytest.mark.parametrize("size", [None, (4, 3)])
def test_many_labels_are_thinned_and_stay_in_place(pyplot, size):
    names = [f"image {number}" for number in range(300)]
    rdm = ls.from_array(np.random.default_rng(0).random((300, 4)), stimulus=names).sim.rdm()
    ax = ls.plot.heatmap(rdm, ax=size and pyplot.subplots(figsize=size, layout="constrained")[1])
    ax.figure.draw_without_rendering()
    assert not ax.texts
    for axis in (ax.xaxis, ax.yaxis):
        assert ticks(axis) == [names[at] for at in axis.get_ticklocs()]
        boxes = [label.get_window_extent() for label in axis.get_ticklabels()]
        assert len(boxes) > 5
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (np.float32([0.1, 0.2]), ["0.1", "0.2"]),
        (pd.date_range("2020-01-01", periods=2), ["2020-01-01", "2020-01-02"]),
        (np.array([b"a", b"b"]), ["a", "b"]),
        (pd.Categorical(["b", "a"]), ["b", "a"]),
    ],
)
def test_labels_of_any_type(labels, written):
    values = xr.DataArray(np.eye(2), {"a": labels}, ("a", "b"))
    assert ticks(ls.plot.heatmap(values).yaxis) == written
    assert ls.plot.heatmap(values.isel(a=0)).get_title() == f"a = {written[0]}"


def test_stacked_dims(table):
    pairs = table["cka"].stack(pair=["area", "layer"])
    assert ticks(ls.plot.heatmap(pairs).xaxis)[:2] == ["V4, b", "V4, a"]
    two = pairs.expand_dims(time=2)
    assert "layer = a" in ls.plot.heatmap(two.isel(pair=1)).get_title()


def test_extra_dims_are_dropped_if_single_and_otherwise_named(table):
    assert ls.plot.heatmap(table.expand_dims(time=[5])).get_title() == "time = 5"
    with pytest.raises(ValueError, match=r"result\.sel\(time=5\)"):
        ls.plot.heatmap(table.expand_dims(time=[5, 6]))
    x, _, _ = ls.datasets.areas_and_layers(100)
    with pytest.raises(ValueError, match=r"result\.sel\(draw=0\)"):
        ls.plot.heatmap(x.sim.compare_matched(by="area", n_neurons=5))


def test_what_is_not_a_table_is_refused(table, pyplot):
    with pytest.raises(ValueError, match="one number"):
        ls.plot.heatmap(table.isel(area=0, layer=0))
    with pytest.raises(ValueError, match=r"'cka'.*variable="):
        ls.plot.heatmap(table, "ckaa")
    with pytest.raises(TypeError, match="draws numbers"):
        ls.plot.heatmap(table, "status")
    with pytest.raises(TypeError, match="not ndarray"):
        ls.plot.heatmap(np.eye(2))
    with pytest.raises(ValueError, match="empty along 'area'"):
        ls.plot.heatmap(table.isel(area=[]))
    assert not pyplot.get_fignums()


def test_overlap_frames_the_significant_entries():
    x, y, _ = ls.datasets.shared_dimensions(50, 20, n_shared=2, exponent=1, noise=0.2)
    w = x.sim.overlap(y, n_components=3, null="permute", n_draws=99).compute()
    w["p_value"][:] = [[0.5, 0.05, 0.051], [1, 1, 1], [0.01, np.nan, 1]]
    for result in (w, w.transpose("component_other", ...)):
        ax = ls.plot.overlap(result)
        np.testing.assert_array_equal(ax.images[0].get_array(), w["overlap"])
        np.testing.assert_allclose(
            [p.get_center() for p in ax.patches], [[1, 0], [0, 2]], atol=1e-9
        )
    assert len(ls.plot.overlap(w, alpha=0.01).patches) == 1
    assert not ls.plot.overlap(x.sim.overlap(y)).patches
