import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from tests.oracles import population
from tests.plot.reading import legend, texts, ticks

UNRELIABLE = "unreliable interval: a few stimuli dominate x"


def made(values, labels=None, dim="layer"):
    """Return a contrast with intervals of ± 0.05, where differences over 0.15 are significant."""
    labels = list("abcd")[: len(values)] if labels is None else labels
    value = xr.DataArray(np.array(values, float), {dim: labels}, dim)
    difference = value - value.rename({dim: f"{dim}_other"})
    return xr.Dataset(
        {
            "value": value,
            "low": value - 0.05,
            "high": value + 0.05,
            "best": value.max() - value <= 0.15,
            "p_value": xr.where(abs(difference) > 0.15, 0.01, 1).where(difference.notnull()),
            "status": xr.where(value.isnull(), "no signal", "ok").astype(object),
        },
        attrs={"across": dim, "alpha": 0.05, "measure": "cka"},
    )


def points(ax, label):
    found = [line.get_xydata() for line in ax.lines if line.get_label() == label]
    return np.concatenate(found).tolist()


def said(ax):
    return [entry.replace("\n", " ") for entry in legend(ax)]


def wins(ax):
    """Read the strip from the top down: the x of each dot, and those of its ticks."""
    (strip,) = ax.child_axes
    rows = zip(strip.lines, strip.collections[1::2], strict=True)
    return [
        (dot.get_xdata()[0], [tick[0, 0] for tick in beaten.get_segments()]) for dot, beaten in rows
    ][::-1]


def test_values_intervals_and_differences(bare):
    ax = ls.plot.contrast(made([0.2, 0.7, 0.6, 0.4]), ax=bare())
    assert points(ax, "best") == [[1, 0.7], [2, 0.6]]
    assert points(ax, "beaten") == [[0, 0.2], [3, 0.4]]
    np.testing.assert_allclose(ax.collections[0].get_segments()[1], [[1, 0.65], [1, 0.75]])
    assert wins(ax) == [(1, [0, 3]), (2, [0, 3]), (3, [0])]
    assert (ax.get_xlabel(), ax.get_ylabel(), ticks(ax.xaxis)) == ("layer", "CKA", list("abcd"))
    assert "95% interval" in said(ax)


def test_a_group_with_itself_is_not_drawn_as_beaten(bare):
    x = population(60, 120, area=np.arange(120) % 3)
    ax = ls.plot.contrast(x.sim.contrast(by="area").sel(area_other=0), ax=bare())
    np.testing.assert_allclose(points(ax, "untested"), [[0, 1]])
    assert 0 not in [at for at, _ in points(ax, "beaten")]
    assert "a group with itself" in said(ax)


@pytest.mark.parametrize(("correct", "label"), [("none", "CKA"), ("stimuli", "corrected CKA")])
def test_the_axis_says_whether_values_are_corrected(bare, correct, label):
    ax = ls.plot.contrast(made([0.2, 0.7]).assign_attrs(correct=correct), ax=bare())
    assert ax.get_ylabel() == label


def test_the_level_is_that_of_the_result(bare):
    ax = ls.plot.contrast(made([0.2, 0.7]).assign_attrs(alpha=0.001), ax=bare())
    assert not ax.child_axes
    assert {"99.9% interval", "no pair differs at adjusted p < 0.001"} <= set(said(ax))


def test_sorting_and_selecting_keep_the_pairs_right(bare):
    result = made([0.2, 0.7, 0.6, 0.4])
    ranked = ls.plot.contrast(result.sortby("value"), ax=bare())
    assert ticks(ranked.xaxis) == list("adcb")
    assert wins(ranked) == [(3, [0, 1]), (2, [0, 1]), (1, [0])]
    assert wins(ls.plot.contrast(result.sel(layer=["c", "b", "a"]), ax=bare())) == [
        (1, [2]),
        (0, [2]),
    ]
    assert points(ls.plot.contrast(result.sel(layer="b"), ax=bare()), "best") == [[0, 0.7]]


def test_subjects_and_a_ceiling_that_varies_over_time(bare):
    time = np.arange(20) / 100 - 0.05
    result = made(np.linspace(0, 0.5, 20), time, "time").assign_attrs(subject="mouse")
    result["subject_value"] = result["value"] + xr.DataArray([-0.1, 0.1], dims="mouse")
    result["ceiling_low"], result["ceiling_high"] = result["value"] + 0.2, result["value"] + 0.4
    ax = ls.plot.contrast(result, ax=bare())
    x, y = np.transpose(points(ax, "subjects"))
    np.testing.assert_allclose(x, np.tile(time, 2))
    np.testing.assert_allclose(y, result["subject_value"].T.values.ravel())
    (band,) = ax.collections[0].get_paths()
    inside = band.contains_points([(-0.05, 0.3), (0.14, 0.8), (-0.05, 0.8), (0.14, 0.3)])
    assert inside.tolist() == [True, True, False, False]
    assert {"each mouse", "noise ceiling"} <= set(said(ax))
    assert ax.get_ylim()[0] < -0.1 < 0.9 < ax.get_ylim()[1]


@pytest.mark.parametrize(
    ("labels", "x", "shown", "name"),
    [
        ([0.1, 0.2, 0.1 + 0.2], [0.1, 0.2, 0.3], ["0.1", "0.2", "0.3"], "t"),
        ([1, 10, 1000], [0, 1, 2], ["1", "10", "1000"], "t"),
        (np.array([0, 50, 100], "m8[ms]"), [0, 0.05, 0.1], ["0", "0.05", "0.1"], "t (s)"),
    ],
)
def test_numeric_labels(bare, labels, x, shown, name):
    ax = ls.plot.contrast(made([0.5] * 3, labels, "t"), ax=bare())
    np.testing.assert_allclose(np.array(points(ax, "best"))[:, 0], x)
    assert (ticks(ax.xaxis), ax.get_xlabel()) == (shown, name)


@pytest.mark.parametrize("far", [np.inf, 300])
def test_entries_that_are_not_ok_are_marked(bare, far):
    result = made([0.2, np.nan, 0.6, 0.4])
    result["status"][2], result["high"][3] = UNRELIABLE, far
    ax = ls.plot.contrast(result, ax=bare())
    (hatched,) = ax.patches
    assert hatched.get_x() + hatched.get_width() / 2 == pytest.approx(1)
    sure, doubted = ax.collections
    assert [segment[0, 0] for segment in doubted.get_segments()] == [2]
    assert doubted.get_linestyle() != sure.get_linestyle()
    assert [x for x, _ in points(ax, "beyond")] == [3]
    assert sure.get_segments()[-1][1, 1] >= ax.get_ylim()[1]
    assert ax.get_ylim()[1] < 1
    assert {UNRELIABLE, "NaN: no signal", "interval goes beyond"} <= set(said(ax))


def test_other_dims_get_a_panel_each(bare):
    each = [made([0.2, 0.7]), made([0.9, 0.1]), made([np.nan, np.nan])]
    result = xr.concat(each, "area").assign_coords(area=["V1", "V4", "IT"])
    panels = ls.plot.contrast(result).figure.axes
    assert [ax.get_title() for ax in panels] == ["area = V1", "area = V4", "area = IT"]
    assert [wins(ax) for ax in panels] == [[(1, [0])], [(0, [1])], []]
    assert len({ax.get_ylim() for ax in panels}) == 1
    assert sum(ax.get_legend() is not None for ax in panels) == 1
    with pytest.raises(ValueError, match=r"ax= takes one.*result.sel\(area='V1'\)"):
        ls.plot.contrast(result, ax=bare())
    with pytest.raises(ValueError, match=r"21 contrasts.*a figure takes 20"):
        ls.plot.contrast(result.expand_dims(step=7))


@pytest.mark.parametrize("across", ["area", "area_other"])
def test_no_text_has_the_suffix_of_the_second_side(across):
    x, _, _ = ls.datasets.areas_and_layers(60, {"V1": 40, "V2": 40})
    ax = ls.plot.contrast(x.sim.contrast(by="area", across=across))
    assert ax.get_xlabel() == "area"
    assert ax.get_title() == ("other area = V1" if across == "area" else "area = V1")
    assert "_other" not in " ".join(texts(ax))


@pytest.mark.parametrize("count", [2, 4, 12, 50])
@pytest.mark.parametrize("name", ["fc{}", "encoder.block.{} after the attention and its residual"])
def test_all_of_it_fits_and_no_labels_overlap(count, name):
    ax = ls.plot.contrast(made(np.linspace(0, 1, count), [name.format(n) for n in range(count)]))
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) == count
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    for box in (*boxes, ax.child_axes[0].bbox, ax.get_legend().get_window_extent()):
        assert ax.figure.bbox.contains(*box.min)
        assert ax.figure.bbox.contains(*box.max)
    assert ax.bbox.height > 2 * ax.figure.dpi
    assert ax.figure.get_figwidth() < 11


def test_a_result_that_cannot_be_read_is_refused():
    result = made([0.2, 0.7])
    with pytest.raises(ValueError, match="lost the attrs"):
        ls.plot.contrast(result.drop_attrs())
    with pytest.raises(ValueError, match="each pair of the entries along 'layer'"):
        ls.plot.contrast(result.sel(layer_other="a"))
    with pytest.raises(ValueError, match="each pair of the entries along 'layer'"):
        ls.plot.contrast(result.sel(layer_other=["a"]))
    with pytest.raises(ValueError, match="each pair of the entries along 'layer'"):
        ls.plot.contrast(result.drop_vars(["layer", "layer_other"]).isel(layer=[1, 0]))


def test_a_curve_says_that_its_estimate_has_an_unreliable_interval(bare):
    x, model, _ = ls.datasets.shared_dimensions(30, 20)
    estimate = x.sim.cka_denoised(model).assign(status=UNRELIABLE)
    ax = ls.plot.cka_curve(x.sim.cka_curve(model, n_neurons=10, n_draws=2), estimate, ax=bare())
    assert legend(ax)[-1] == "denoised, all neurons, unreliable interval"
    assert ax.patches[0].get_hatch()


def test_a_heat_map_shows_values_whose_intervals_are_unreliable(bare):
    result = made([0.2, 0.7]).assign_attrs(estimator="contrast").assign(status=UNRELIABLE)
    assert ls.plot.heatmap(result, ax=bare()).images[0].get_array().tolist() == [[0.2, 0.7]]
