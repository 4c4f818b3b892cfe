"""The error bar and the spectral method, on cases with exact answers."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import labeledsim as ls
from tests import oracles
from tests.harness import Reads, disguised, forced, neurons_alone, schedules
from tests.oracles import assert_measures, population
from tests.sim.test_corrections import recorded

pytestmark = pytest.mark.usefixtures("_any_signal")
UNTILED = ["stimulus", "neuron"]


def jackknife(values, estimate, size):
    """Return the variance and the bias, from the estimates without each neuron."""
    weight = (1 - len(values) / size) * (len(values) - 1)
    return weight * np.var(values), weight * (np.mean(values) - estimate)


@pytest.mark.slow
@pytest.mark.parametrize("route", UNTILED)
@settings(max_examples=settings().max_examples // 5)
@given(
    data=st.data(), schedule=schedules, size=st.sampled_from([np.inf, 15]), stimuli=st.booleans()
)
def test_the_interval_equals_a_brute_force_jackknife(route, data, schedule, size, stimuli):
    correct, reads = ["neurons"] + ["stimuli"] * stimuli, Reads()
    x, y = recorded(20, 0, data.draw(st.integers(0, 99))), recorded(9, 0, 100)
    held = [data.draw(disguised(each, reads)) for each in (x, y)]
    with forced(route, **schedule), neurons_alone():
        found = (
            held[0]
            .sim.cka_denoised(
                held[1], by="area", by_other="area", correct=correct, population_size=size
            )
            .compute()
        )
    x, y = x[:, 1::2], y[:, ::2]

    def cka(neurons):
        return oracles.corrected(neurons, y, correct, [size, None])["cka"]

    without = [cka(x.drop_isel(neuron=at)) for at in range(10)]
    variance, bias = jackknife(without, cka(x), size)
    freedom = min(9, 2 * 10 / (stats.kurtosis(without, fisher=False) - 1))
    centre = np.clip(cka(x) - bias / 2, 0, 1)
    ends = np.subtract(
        stats.t.interval(0.95, freedom, centre, variance**0.5), [max(bias, 0) / 2, 0]
    )
    low, high = np.clip(ends, 0, 1)
    clipped = np.clip(cka(x), 0, 1)
    expected = {
        "unclipped": cka(x),
        "cka": clipped,
        "stderr": variance**0.5,
        "naive": oracles.measures(x, y)["cka"],
    }
    expected |= {"low": min(low, clipped), "high": max(high, clipped)}
    assert_measures(found.sel(area=1, area_other=0), expected, 1e-8)


@pytest.mark.parametrize("route", UNTILED)
@pytest.mark.parametrize("n_trials", [0, 4])
def test_jackknife_of_two_sampled_sides_that_share_some_neurons(route, n_trials):
    x = recorded(16, n_trials, 0, 20).assign_coords(depth=("neuron", np.arange(16) // 8))
    options = {"by": "area", "by_other": "depth", "correct": True}
    with forced(route), neurons_alone():
        found = x.sim.cka_denoised(**options).sel(area=0, depth=1)

    def without(neurons):
        return [x.drop_isel(neuron=at).sim.cka(**options).sel(area=0, depth=1) for at in neurons]

    strata = range(0, 16, 2), range(9, 16, 2)
    variance = sum(jackknife(without(neurons), 0, np.inf)[0] for neurons in strata)
    np.testing.assert_allclose(found["stderr"], variance**0.5, 1e-8)


@pytest.mark.slow
def test_noise_alone_gives_the_spread_over_repeated_experiments():
    x, y, rng = population(200, 30), population(200, 25, seed=1), np.random.default_rng(0)
    shared = rng.normal(size=(300, 4, 200, 2))

    def noisy(signal):
        noise = shared @ rng.normal(size=(2, signal.shape[1])) + rng.normal(
            size=(300, 4, *signal.shape)
        )
        return signal + xr.DataArray(noise, dims=("run", "trial", *signal.dims))

    found = noisy(x).sim.cka_denoised(noisy(y), correct="noise")
    margin = 3 / np.sqrt(2 * 300)
    np.testing.assert_allclose(found["stderr"].mean(), found["unclipped"].std(), 0.1 + margin)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"method": "spectral"}, {"sampled": "both"}])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_route_units_padding_and_chunks_change_nothing(options, scale):
    x, y = recorded(30, 5, 0, 40), recorded(24, 3, 1, 40)
    options = options | {"by": "area", "by_other": "area"}
    with forced("stimulus"):
        expected = x.sim.cka_denoised(y, **options)
    padded = (scale * x).astype("f4").pad(trial=(0, 2)).chunk(trial=2, stimulus=15)
    padded = xr.concat([padded, padded.isel(neuron=[0, 1]) * np.nan], "neuron")
    for route in UNTILED:
        with forced(route):
            found = padded.sim.cka_denoised((scale * y).astype("f4")[::-1], **options).compute()
        xr.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_default_is_every_correction_and_naive_is_plain_cka():
    x, y = recorded(30, 5, 0, 40), recorded(24, 0, 1, 40)
    found = x.sim.cka_denoised(y)
    assert found.attrs["correct"] == "neurons, stimuli, noise"
    expected = {
        "unclipped": x.sim.cka(y, correct=["neurons", "stimuli", "noise"]),
        "naive": x.sim.cka(y),
        "chance": 0,
    }
    assert_measures(found, expected)
    assert_measures(x.sim.cka_denoised(y.sim.gram()), dict(found.drop_vars("status").data_vars))
    assert_measures(x.sim.cka_denoised(), {"cka": 1, "stderr": 0, "low": 1, "high": 1})


def test_two_neurons_rule_out_nothing():
    found = population(64, 2).sim.cka_denoised(population())
    assert (found["stderr"], found["low"], found["high"]) == (np.inf, 0, 1)


def test_a_wide_recording_streams_in_two_passes_for_the_stimuli_shown(client):
    x, y = recorded(3000, 2, 0, 30), recorded(50, 0, 1, 30)
    reads, denoised = Reads(), partial(ls.sim.cka_denoised, other=y, correct=["neurons", "noise"])
    with client.as_current(), patch.dict("dask.config.config", scheduler="threads"):
        found = denoised(reads.of(x, {"neuron": 100}), memory="8MB").compute()
    assert reads.most == 2
    xr.testing.assert_allclose(found, denoised(x))
    xr.testing.assert_allclose(found, denoised(x.chunk(neuron=1000)).compute())


def test_an_interval_that_needs_tiles_is_refused_with_the_size():
    x, y, _ = ls.datasets.shared_dimensions(50_000, 50_000)
    with pytest.raises(MemoryError, match=r"needs at least .* GiB.*\.cka\(correct"):
        x.sim.cka_denoised(y, memory="2GB")


def test_spectral_returns_its_spectrum_and_overlaps(tmp_path):
    x, y = population(), population(seed=1)
    found = x.sim.cka_denoised(y, method="spectral")
    assert set(found) == {*x.sim.cka_denoised(y), "exponent", "eigenvalue", "overlap"}
    np.testing.assert_allclose(found["eigenvalue"].sum(), 1)
    implied = (found["eigenvalue"] * found["overlap"]).sum() / np.linalg.norm(found["eigenvalue"])
    np.testing.assert_allclose(found["unclipped"], implied)
    whole = x.sim.cka_denoised(y, method="spectral", population_size=20)
    np.testing.assert_allclose(whole["cka"], x.sim.cka(y))
    ls.save(found, tmp_path / "found.nc")
    xr.testing.assert_identical(ls.open(tmp_path / "found.nc"), found)


def test_a_solver_that_does_not_converge_says_so():
    with (
        patch("labeledsim.kernels.measures.random_matrix._NEWTON_STEPS", 1),
        pytest.warns(RuntimeWarning, match="did not converge"),
    ):
        found = (
            population().sim.cka_denoised(population(seed=1), method="spectral"),
            population().sim.resolvable(),
        )
    assert np.isnan([found[0]["cka"], found[0]["low"], found[1]["n_resolvable"]]).all()


@pytest.mark.parametrize("options", [{"correct": "stimuli"}, {"sampled": "both"}, {"other": None}])
def test_spectral_corrects_the_neurons_of_x_only(options):
    with pytest.raises(ValueError, match="only for the neurons of x"):
        population().sim.cka_denoised(method="spectral", **{"other": population()} | options)


@pytest.mark.slow
def test_a_curve_ends_at_the_recording_and_predicts_beyond_it():
    x, y = recorded(30, 3, 0, 40), recorded(24, 0, 1, 40)
    options = {"n_neurons": [5, 15, 100], "n_stimuli": [20, 40], "by": "area", "n_draws": 4}
    curve = x.sim.cka_curve(y, **options)
    whole, denoised = curve.sel(n_stimuli=40, n_neurons=15), x.sim.cka_denoised(y, by="area")
    assert_measures(
        whole,
        {
            "predicted": denoised["naive"],
            "observed": denoised["naive"],
            "denoised": denoised["cka"],
        },
    )
    assert curve["observed"].sel(n_neurons=100).isnull().all()
    assert curve["predicted"].notnull().all()
    xr.testing.assert_allclose(
        x.chunk(neuron=7, stimulus=9).sim.cka_curve(y[::-1].sim.gram(), **options).compute(), curve
    )
    assert not x.sim.cka_curve(y, seed=1, **options).equals(curve)
    with pytest.raises(ValueError, match="n_stimuli takes whole numbers, from 4 to 40"):
        x.sim.cka_curve(y, n_neurons=5, n_stimuli=41)
    with pytest.raises(ValueError, match="Leave out center="):
        x.sim.cka_curve(y, n_neurons=5, correct=False, center=None)


@pytest.mark.thorough
@pytest.mark.parametrize("correct", ["neurons", ("neurons", "stimuli")])
def test_a_curve_has_the_spread_of_new_experiments_even_at_the_whole_recording(correct):
    rng = np.random.default_rng(0)
    weights, shown = 1 / np.arange(1, 9) ** 0.5, rng.normal(size=(100, 8))

    def experiment(n_neurons):
        latents = weights * (shown if correct == "neurons" else rng.normal(size=shown.shape))
        return ls.from_array(latents @ rng.normal(size=(8, n_neurons))), ls.from_array(
            latents[:, 1:]
        )

    options = {"n_neurons": [30, 60], "n_draws": 20, "correct": correct}
    curves = xr.concat([ls.sim.cka_curve(*experiment(60), **options) for _ in range(8)], "run")
    for size in options["n_neurons"]:
        x, y = (xr.concat(side, "run") for side in zip(*map(experiment, [size] * 200), strict=True))
        new = x.sim.compare(y, correct=correct)["cka"].clip(0, 1), x.sim.cka(y)
        for name, values in zip(["denoised_std", "observed_std"], new, strict=True):
            found = curves[name].sel(n_neurons=size).mean()
            assert found.item() == pytest.approx(values.std().item(), rel=0.25)


def test_a_curve_has_no_spread_where_the_whole_population_was_recorded():
    x, y = recorded(30, 0, 0, 40), recorded(24, 0, 1, 40)
    curve = x.sim.cka_curve(y, n_neurons=30, n_draws=3, correct="neurons", population_size=30)
    assert_measures(curve.squeeze(), {"observed_std": 0, "denoised_std": 0})


def test_resolvable_says_nothing_of_components_lost_in_rounding():
    values = np.random.default_rng(0).normal(size=(100, 200)) * 0.6 ** np.arange(100)[:, None]
    self_overlap = ls.from_array(values).sim.resolvable()["self_overlap"]
    assert (self_overlap[:10] > 0.9).all()
    assert self_overlap[13:].isnull().all()


def test_a_large_recording_is_read_twice_and_not_held():
    x, y, _ = ls.datasets.shared_dimensions(2000, 100_000)
    small, large = (x[:, :n].sim.plan(y[:, :n], missing="drop_stimuli") for n in (50_000, 100_000))
    assert large.passes == 2
    assert large.peak_memory < 1.1 * small.peak_memory
