import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import labeledsim as ls
from labeledsim.plot.canvas import style
from tests.plot.reading import legend, lines, ticks

RNG = np.random.default_rng(0)
X = ls.from_array(
    RNG.normal(size=(40, 33)) / np.arange(1, 41)[:, None] ** 0.5, area=["b"] * 30 + ["a"] * 3
)
Y = ls.from_array(X.values[:, :12] + RNG.normal(0, 0.2, (40, 12)))


@pytest.mark.parametrize("variable", ["explained", "eigenvalue"])
def test_spectra_stop_at_each_groups_rank(variable):
    result = X.sim.spectrum(6, by="area")
    ax = ls.plot.spectrum(result.transpose("component", ...), variable)
    assert legend(ax) == ["b", "a"]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert_array_equal(lines(ax)["b"].get_data(), [range(1, 7), result[variable].sel(area="b")])
    few = lines(ax)["a"].get_ydata()
    assert_array_equal(few, [*result[variable].sel(area="a").values[:3], *[np.nan] * 3])


def test_a_short_log_axis_has_plain_numbers():
    ax = ls.plot.spectrum(X.sim.spectrum(3).assign(explained=("component", [0.08, 0.07, 0.05])))
    assert {"0.05", "0.08"} <= set(ticks(ax.yaxis))
    ls.plot.spectrum(X.sim.spectrum(3).assign(explained=("component", [1, 0.1, 1e-3])), ax=ax)
    assert {0.1, 0.01} <= set(ax.get_yticks().round(9))


def test_both_spectra_of_an_overlap():
    result = X.sim.overlap(Y)
    ax = ls.plot.spectrum(result)
    assert_array_equal(lines(ax)["first side"].get_ydata(), result["explained"])
    assert_array_equal(lines(ax)["other side"].get_ydata(), result["explained_other"])


def test_results_share_axes_and_a_legend():
    ax = ls.plot.spectrum(X.sim.spectrum(), label="_first")
    ls.plot.spectrum(Y.sim.spectrum(), label="$^$", ax=ax)
    assert legend(ax) == ["_first", "$^$"]
    assert ax.lines[0].get_color() != ax.lines[1].get_color()


def test_lines_differ_in_more_than_colour_up_to_a_limit():
    result = X.sim.spectrum(3)
    ax = ls.plot.spectrum(result.expand_dims(time=range(10), session=list("abc")))
    assert legend(ax)[:2] == ["0, a", "0, b"]
    assert len(ax.lines) == 30
    assert len({(style(at)["marker"], style(at)["linestyle"]) for at in range(30)}) == 30
    assert [line.get_marker() for line in ax.lines] == [style(at)["marker"] for at in range(30)]
    with pytest.raises(ValueError, match=r"31 lines.*result\.sel\(time=0\)"):
        ls.plot.spectrum(result.expand_dims(time=range(31)))


def test_self_overlaps_with_their_threshold():
    result = ls.datasets.power_law(60, 40)[0].sim.resolvable(0.7).compute()
    ax = ls.plot.resolvable(result)
    assert_array_equal(ax.lines[0].get_data(), [result["component"], result["self_overlap"]])
    assert legend(ax) == [f"{int(result['n_resolvable'])} resolvable"]
    assert_array_equal(ax.collections[0].get_segments()[0][:, 1], 0.7)


def test_the_spectrum_with_its_power_law():
    result = ls.datasets.power_law(200, 40, n_trials=2, noise=1)[0].sim.power_law().compute()
    ax = ls.plot.power_law(result, label="V1")
    for line, name in zip(ax.lines, ["observed", "fitted"], strict=True):
        assert_array_equal(line.get_data(), [result["component"], result[name]])
    exponent, low, high, p = (result[name].item() for name in ("exponent", "low", "high", "p_fit"))
    assert legend(ax) == [f"V1: {exponent:.2f} ({low:.2f} to {high:.2f}), fit p = {p:.2g}"]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    doubted = ls.plot.power_law(result.assign(status="unreliable interval: for some reason"))
    assert "(unreliable interval)" in legend(doubted)[0]


def test_predictivity_draws_the_neurons_of_the_selected_area():
    x, model, _ = ls.datasets.areas_and_layers(60, n_trials=3, noise=1)
    result = x.sim.predictivity(model, by="area", by_other="layer").compute()
    ax = ls.plot.predictivity(result.sel(area="IT"))
    own = result.sel(area="IT").isel(neuron=x["area"].values == "IT")
    expected = [*own["r2"].transpose("layer", ...).values, own["ceiling"].values]
    assert_array_equal([line.get_ydata() for line in ax.lines], np.sort(expected))
    layer, score, low, high = (own[name][0].item() for name in ("layer", "score", "low", "high"))
    assert legend(ax)[::4] == [f"{layer}: {score:.2f} ({low:.2f} to {high:.2f})", "noise ceiling"]
    assert len(ls.plot.predictivity(X.sim.predictivity(Y)).lines) == 1  # No trials, no ceiling.


def test_predictivity_draws_a_ceiling_for_each_layer_that_has_its_own_stimuli():
    x, model, _ = ls.datasets.areas_and_layers(60, n_trials=3, noise=1)
    model = model.where((model["layer"] != "fc") | (model["stimulus"] != model["stimulus"][0]))
    result = x.sim.predictivity(model, by_other="layer", missing="per_group").compute()
    expected = np.vstack([result[name].transpose("layer", ...) for name in ("r2", "ceiling")])
    drawn = [line.get_ydata() for line in ls.plot.predictivity(result).lines]
    assert_array_equal(drawn, np.sort(expected))


def test_the_cka_curve_with_its_intervals():
    result = X.sim.cka_curve(Y, n_neurons=[20, 10, 500], n_draws=4)
    estimate = X.sim.cka_denoised(Y, correct="neurons")
    ax = ls.plot.cka_curve(result, estimate)
    curve = result.squeeze("n_stimuli").sel(n_neurons=[10, 20, 500])
    names = {
        "predicted": "plain, predicted",
        "observed": "plain ± SD",
        "denoised": "denoised ± SD",
    }
    for variable, name in names.items():
        assert_array_equal(lines(ax)[name].get_data(), [[10, 20, 500], curve[variable]])

    bars, band = ax.collections
    for at, size in enumerate([10, 20]):
        point, corners = curve.sel(n_neurons=size), band.get_paths()[0].vertices
        for variable, found in {
            "observed": bars.get_segments()[at][:, 1],
            "denoised": corners[corners[:, 0] == size, 1],
        }.items():
            mean, sd = point[variable], point[f"{variable}_std"]
            assert_allclose([found.min(), found.max()], [mean - sd, mean + sd])
    level = lines(ax)["denoised, all neurons, 95% interval"]
    assert_array_equal(level.get_ydata(), estimate["cka"].item())
    assert_allclose(ax.patches[0].get_bbox().intervaly, [estimate["low"], estimate["high"]])


def test_the_estimate_of_another_pair_is_refused():
    curve = X.sim.cka_curve(Y, n_neurons=[3], n_draws=2).assign_coords(area="V1", layer="fc")
    estimate = X.sim.cka_denoised(Y, correct="neurons").expand_dims(area=["V1", "IT"])
    ls.plot.cka_curve(curve, estimate.sel(area="V1"))
    with pytest.raises(ValueError, match="of area V1, and the estimate of area IT"):
        ls.plot.cka_curve(curve, estimate.sel(area=["IT"]))


def test_the_null_histogram_counts_every_draw():
    result = X.sim.null_test(Y, n_draws=199)
    cka = result.sel(measure="cka")
    for ax in ls.plot.null_test(result, "cka"), ls.plot.null_test(cka):
        counts, edges, _ = ax.patches[0].get_data()
        assert_array_equal(counts, np.histogram(cka["null"], edges)[0])
        assert counts.sum() == 199
        assert_array_equal(ax.lines[0].get_xdata(), cka["observed"].item())
        assert ax.get_xlim()[1] > cka["observed"] > edges[-1]
        assert (ax.get_xlabel(), legend(ax)[1]) == ("CKA", "observed, p = 0.01")
    with pytest.raises(ValueError, match="'ensd', 'cka', 'distance'"):
        ls.plot.null_test(result, "pr")


def test_a_null_that_varies_by_rounding_alone_or_is_partly_nan():
    result = X.sim.null_test(Y, n_draws=4)
    result["null"][:] = [2, 2, np.nextafter(2, 3), np.nan]
    ax = ls.plot.null_test(result)
    assert_array_equal(ax.patches[0].get_data().values, [3])
    assert legend(ax)[0] == "null, 4 draws, 1 NaN"


@pytest.fixture(scope="module")
def subspaces():
    return ls.datasets.aligned_noise(100, 4, 5, 10)[0].noise.subspaces(n_draws=19).compute()


def test_only_measured_distances_are_curves_and_gaps_between_means_are_the_effects(subspaces):
    ax = ls.plot.subspaces(subspaces, "clip_coding")
    one = subspaces.sel(subspace="clip_coding")
    for line, relation in zip(ax.lines, ["in", "out"], strict=False):
        assert line.get_label().startswith({"in": "own clip", "out": "other clips"}[relation])
        assert_array_equal(
            line.get_data(), [one["at_most"], one["hamming_cdf"].sel(relation=relation)]
        )
    near, far = (upright.get_segments()[0][0, 0] for upright in ax.collections)
    of_curves = [line.get_xdata() @ np.diff(line.get_ydata(), prepend=0) for line in ax.lines[:2]]
    assert_allclose([near, far], of_curves, atol=1e-3)  # The grid's step.
    assert far - near == pytest.approx(one["effect"].item())
    assert_allclose(far - ax.lines[2].get_xdata(), one["surrogate_effect"].item())
    assert ax.lines[2].get_ydata().min() > max(
        line.get_segments()[0][1, 1] for line in ax.collections
    )
    assert ax.get_title() == "subspace = clip coding"


def test_no_surrogate_for_projections_or_without_draws(subspaces):
    ax = ls.plot.subspaces(subspaces, measure="projection")
    assert_array_equal([line.get_ydata() for line in ax.lines], subspaces["projection_cdf"][0])
    untested = subspaces.drop_vars(["p_value", "surrogate_effect", "p_excess"])
    assert legend(ls.plot.subspaces(untested)) == [
        f"own clip\neffect {subspaces['effect'][0]:.3f}",
        "other clips",
    ]
