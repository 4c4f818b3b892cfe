import itertools
import re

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
    ax = ls.plot.heatmap(table, "cka")
    np.testing.assert_array_equal(ax.images[0].get_array(), table["cka"])
    assert (ticks(ax.yaxis), ticks(ax.xaxis)) == (["V4", "IT", "V1"], ["b", "a"])
    assert ax.yaxis_inverted()
    assert ax.images[0].get_clim() == (0, 1)
    assert ax.images[0].colorbar.ax.get_ylabel() == "CKA"
    for note in ax.texts:
        column, row = note.get_position()
        assert note.get_text() == f"{table['cka'].values[row, column]:.2f}"
    assert len(ax.texts) == 6


@pytest.mark.parametrize(
    ("name", "values", "style", "limits"),
    [
        ("cka", [0.31, 0.42], {}, (0, 1)),
        ("CKA", [-0.02, 1.03], {}, (0, 1)),
        ("distance_high", [0.31, 0.42], {}, (0, 1)),
        ("p_value", [0.31, 0.42], {}, (0, 1)),
        ("rsa", [0.31, 0.42], {}, (-1, 1)),
        ("procrustes", [0.31, 0.42], {}, (0, np.pi / 2)),
        ("ensd", [-0.1, 4.2], {}, (0, 4.2)),
        ("difference", [-0.1, 0.3], {}, (-0.3, 0.3)),
        (None, [0.31, 0.42, np.inf], {}, (0, 0.42)),
        ("cka", [31, 42], {}, (0, 42)),
        ("cka", [0.31, 0.42], {"vmax": 0.5}, (0, 0.5)),
        ("cka", [0.31, 0.42], {"vmin": None, "vmax": None}, (0.31, 0.42)),
        (None, [1, 100], {"norm": "log"}, (1, 100)),
    ],
)
def test_the_scale_does_not_stretch_a_small_difference(bare, name, values, style, limits):
    image = ls.plot.heatmap(xr.DataArray(values, name=name), ax=bare(), **style).images[0]
    assert image.get_clim() == pytest.approx(limits)
    assert (image.get_cmap().name == "RdBu_r") == (limits[0] < 0)


def test_an_unreliable_value_is_starred_and_does_not_set_the_scale(bare):
    status = [["ok", "ok"], ["unreliable interval", "no signal"]]
    result = xr.Dataset(
        {"ensd": (("a", "b"), [[3, 90], [4, np.nan]]), "status": (("b", "a"), status)}
    )
    for each in result, result.expand_dims(time=[0]).chunk():
        ax = ls.plot.heatmap(each, "ensd", ax=bare())
        assert ax.images[0].get_clim() == (0, 4)
        assert ax.lines[0].get_xydata().round().tolist() == [[1, 0]]
        assert "starred: unreliable" in ax.images[0].colorbar.ax.get_ylabel()


def test_the_values_of_a_contrast_have_the_scale_and_name_of_its_measure(bare):
    attrs = {"estimator": "contrast", "measure": "rsa", "method": "rho_a"}
    result = xr.Dataset({"value": ("model", [0.31, 0.42])}, attrs=attrs)
    (image,) = ls.plot.heatmap(result, ax=bare()).images
    assert (image.get_clim(), image.colorbar.ax.get_ylabel()) == ((-1, 1), "RDM similarity (rho-a)")


@pytest.mark.parametrize(("values", "across"), [(np.eye(2), "area"), (np.tri(2), "other area")])
def test_the_second_side_is_named_only_if_it_differs(bare, values, across):
    ax = ls.plot.heatmap(xr.DataArray(values, dims=("area", "area_other")), ax=bare())
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("area", across)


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
    [
        ([1e-12, 2.5e-12], ["1e-12", "2.5e-12"]),
        ([3, 1200], ["3", "1200"]),
        ([True], ["1"]),
        ([9.0, 0], ["9", "0"]),
    ],
)
def test_notes_suit_the_size_of_the_values(values, written):
    assert notes(ls.plot.heatmap(xr.DataArray(values))) == written


def test_a_small_p_value_is_not_written_as_zero():
    assert notes(ls.plot.heatmap(xr.DataArray([0.002, 0.5], name="p_value"))) == ["0.002", "0.5"]


@pytest.mark.parametrize(
    ("values", "arrows"),
    [([0, 1 + 1e-7, np.nan], "neither"), ([-0.1, 1], "min"), ([0, 2], "max"), ([-1, 2], "both")],
)
def test_the_colour_bar_shows_that_values_pass_its_limits(bare, values, arrows):
    ax = ls.plot.heatmap(xr.DataArray(values), ax=bare(), vmin=0, vmax=1)
    assert ax.images[0].colorbar.extend == arrows


def test_a_long_title_stays_in_the_figure():
    name = "encoder.stages.0." * 6
    ax = ls.plot.heatmap(xr.DataArray(np.eye(8), {"layer": name}, ("a", "b")))
    ax.figure.draw_without_rendering()
    assert name in ax.get_title().replace("\n", "")
    assert ax.title.get_window_extent().width < ax.figure.bbox.width


def test_a_few_labels_too_many_are_made_smaller_and_all_kept(pyplot):
    names = [f"area {number}" for number in range(18)]
    table = xr.DataArray(np.eye(18), {"a": names, "b": names})
    ax = ls.plot.heatmap(table, ax=pyplot.subplots(figsize=(3.5, 3), layout="constrained")[1])
    ax.figure.draw_without_rendering()
    for axis in (ax.xaxis, ax.yaxis):
        assert ticks(axis) == names
        boxes = [label.get_window_extent() for label in axis.get_ticklabels()]
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


@pytest.mark.parametrize("times", [pd.date_range("2020", periods=2), pd.to_timedelta([1, 2], "s")])
def test_the_call_in_the_message_selects_a_time(table, times):
    several = table.expand_dims(time=times.as_unit("ns"))
    with pytest.raises(ValueError, match="as in") as error:
        ls.plot.heatmap(several)
    label = re.search(r"sel\(time='(.*)'\)", str(error.value))[1]
    xr.testing.assert_identical(several.sel(time=label), several.isel(time=0))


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
    with pytest.raises(ValueError, match=r"n_draws=99, no p-value is below 0\.01"):
        ls.plot.overlap(w, alpha=0.005)
    assert not ls.plot.overlap(x.sim.overlap(y)).patches
