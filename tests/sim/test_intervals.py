"""Intervals over stimuli and neurons, against brute force."""

from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import labeledsim as ls
from tests import oracles
from tests.benchmarks import experiments
from tests.harness import Reads, disguised, forced, neurons_alone, schedules
from tests.oracles import assert_measures, population
from tests.sim.test_corrections import recorded

UNTILED = ["stimulus", "neuron"]
MEASURES = ["cka", "ensd", "pr", "pr_other"]


def jackknife_error(values):
    return values.std("left_out") * np.sqrt(values.sizes["left_out"] - 1)


def without_each(x, dim, blocks=None):
    """Stack copies of an array, each without one entry or one block."""
    blocks = np.arange(x.sizes[dim]) if blocks is None else blocks
    x = x.drop_vars(list(x.coords))
    return xr.concat([x.isel({dim: blocks != at}) for at in np.unique(blocks)], "left_out")


@pytest.mark.parametrize("route", UNTILED)
@pytest.mark.parametrize("n_trials", [0, 4])
def test_the_error_over_neurons_is_the_exact_jackknife_of_every_measure(route, n_trials):
    x, y = recorded(16, n_trials, 0, 30), recorded(9, 0, 1, 30)
    options = {"correct": ["neurons"] + ["noise"] * bool(n_trials), "population_size": np.inf}
    brute = without_each(x, "neuron").sim.compare(y.drop_vars("stimulus"), **options)
    with forced(route), neurons_alone():
        found = x.sim.compare(y, interval=True, **options)
    expected = {f"{name}_stderr": jackknife_error(brute[name]) for name in MEASURES[:3]}
    assert_measures(found, expected | {"pr_other_stderr": 0}, 1e-8)


@pytest.mark.parametrize("route", UNTILED)
@pytest.mark.parametrize("n_trials", [0, 4])
def test_the_error_over_stimuli_is_the_jackknife_to_first_order(route, n_trials):
    n_stimuli, correct = 200, ["stimuli"] + ["noise"] * bool(n_trials)
    x, y = recorded(30, n_trials, 0, n_stimuli), recorded(20, n_trials // 2, 1, n_stimuli)
    fewer = [without_each(each, "stimulus") for each in (x, y)]
    brute = fewer[0].sim.compare(fewer[1], correct=correct)
    with forced(route):
        found = x.sim.compare(y, interval=True, correct=correct)
    for name in MEASURES:
        expected = jackknife_error(brute[name])
        np.testing.assert_allclose(found[f"{name}_stderr"], expected, 4 / n_stimuli)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*NaN or unreliable")
@pytest.mark.parametrize("route", UNTILED)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data(), schedule=schedules, block=st.sampled_from([None, "clip"]))
def test_routes_chunks_and_the_order_of_labels_change_nothing(route, data, schedule, block):
    clips = np.random.default_rng(0).integers(9, size=40)
    x, y = recorded(24, 3, 0, 40).assign_coords(clip=("stimulus", clips)), recorded(20, 2, 1, 40)
    x[7] = np.nan
    options = {"by": "area", "by_other": "area", "block": block, "missing": "drop_stimuli"}
    complete = (each.drop_sel(stimulus=7) for each in (x, y))
    expected = ls.sim.compare(*complete, interval=True, **options)
    held = [data.draw(disguised(each, Reads())) for each in (x, y)]
    with forced(route, **schedule):
        found = ls.sim.compare(*held, interval=True, **options).compute()
    xr.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("block", [None, "clip"])
def test_a_gram_matrix_and_batches_change_nothing(block):
    x = recorded(24, 3, 0, 40).assign_coords(clip=("stimulus", np.arange(40) % 20))
    y = recorded(20, 0, 1, 40)
    both = [xr.concat([each, np.tanh(each)], "time") for each in (x, y)]
    found = both[0].sim.cka_denoised(both[1][:, ::-1].sim.gram(), block=block).isel(time=0)
    xr.testing.assert_allclose(found, x.sim.cka_denoised(y, block=block))


def test_the_parts_of_the_error_add_up_and_compare_agrees():
    x, y = recorded(30, 4, 0, 60), recorded(20, 0, 1, 60)
    found, all_measures = x.sim.cka_denoised(y), x.sim.compare(y, interval=True)
    assert min(found["stderr_neurons"], found["stderr_stimuli"]) > 0
    expected = {f"cka_{name}": found[name] for name in ("stderr", "low", "high")}
    expected["cka_stderr"] = np.hypot(found["stderr_neurons"], found["stderr_stimuli"])
    expected["distance_low"] = 2 / np.pi * np.arccos(found["high"])
    expected["distance_high"] = 2 / np.pi * np.arccos(found["low"])
    assert_measures(all_measures, expected)
    assert x.sim.cka_denoised(y, correct="neurons")["stderr_stimuli"] == 0


@pytest.mark.parametrize("route", UNTILED)
def test_swapping_the_sides_swaps_the_results(route):
    x, y = recorded(30, 4, 0, 60), recorded(20, 0, 1, 60)
    ours = x.sim.compare(y, interval=True)
    with forced(route):
        theirs = y.sim.compare(x, interval=True)
    expected = {name: ours[name] for name in ("cka_low", "ensd_high")}
    assert_measures(theirs, expected | {"pr_other_low": ours["pr_low"]})


def test_copies_of_a_stimulus_in_one_block_add_nothing():
    x, y = population(200, 60), population(200, 40, seed=1)
    once = x.sim.compare(y, interval=True)
    copies = [each[np.arange(800) % 200].rename(stimulus="frame") for each in (x, y)]
    copies = [
        each.assign_coords(frame=range(800), image=("frame", each["frame"].data)) for each in copies
    ]
    found = ls.sim.compare(*copies, dim="frame", interval=True, block="image")
    for name in ("cka", "pr", "pr_other", "pr_other_stderr"):
        np.testing.assert_allclose(found[name], once[name], 4 / 200)
    ignored = ls.sim.compare(*copies, dim="frame", interval=True)
    assert ignored["pr_other_stderr"] < 0.6 * once["pr_other_stderr"]


def test_unrelated_data_in_unequal_blocks_has_a_cka_of_zero():
    rng, blocks = np.random.default_rng(0), np.repeat(np.arange(24), [2, 4, 12] * 8)
    x, y = (
        xr.DataArray(
            rng.normal(size=(200, 24, 30))[:, blocks] + rng.normal(size=(200, len(blocks), 30)),
            {"clip": ("stimulus", blocks)},
            ("draw", "stimulus", "neuron"),
        )
        for _ in "xy"
    )
    found = x.sim.cka_denoised(y, correct="stimuli", block="clip")["unclipped"]
    assert abs(found.mean()) < 3 * found.std() / np.sqrt(200)
    assert x.sim.cka(y, correct="stimuli").mean() > 10 * found.std() / np.sqrt(200)


@pytest.mark.parametrize("route", UNTILED)
def test_the_error_of_pooled_residuals_is_their_spread_over_experiments(route):
    rng, dims = np.random.default_rng(0), ("draw", "stimulus", "trial", "neuron")
    shared = rng.normal(size=(300, 40, 3, 2))
    x, y = (
        xr.DataArray(shared @ rng.normal(size=(2, 9)) + rng.normal(size=(300, 40, 3, 9)), dims=dims)
        for _ in "xy"
    )
    with forced(route):
        residuals = x.noise.residuals(), y.noise.residuals()
        found = ls.sim.cka_denoised(*residuals, dim=("stimulus", "trial"), correct="stimuli")
    margin = 3 / np.sqrt(2 * 300)
    np.testing.assert_allclose(found["stderr"].mean(), found["unclipped"].std(), margin)


def wide_pair():
    x, y = population(60, 6000), population(60, 30, seed=1)
    return x * np.random.default_rng(0).lognormal(0, 0.7, 6000), y


def test_delegates_give_the_error_of_all_neurons_on_any_route():
    x, y = wide_pair()
    found = x.sim.cka_denoised(y)
    every = xr.concat([x, x], "time").sim.cka_denoised(xr.concat([y, y], "time")).isel(time=0)
    assert found["stderr_neurons"] != every["stderr_neurons"]
    np.testing.assert_allclose(found["stderr_neurons"], every["stderr_neurons"], 0.05)
    np.testing.assert_allclose(found["stderr"], every["stderr"], 0.01)
    with patch("labeledsim.kernels.terms.delegates.MOST_DELEGATES", 20):
        found = x[:, :90].sim.cka_denoised(y)
        for route in UNTILED:
            with forced(route, blocks=4):
                chunked = x[:, :90].chunk(neuron=13).sim.cka_denoised(y).compute()
            xr.testing.assert_allclose(chunked, found)


def test_a_wide_recording_is_read_once_if_its_delegates_fit():
    x, y = wide_pair()
    expected = x.sim.cka_denoised(y)
    for memory, passes in ("1GB", 1), ("9MB", 2):
        reads = Reads()
        lazy = reads.of(x, {"neuron": 100}, direct=True)
        assert lazy.sim.plan(y, interval=True, memory=memory).passes == passes
        xr.testing.assert_allclose(lazy.sim.cka_denoised(y, memory=memory).compute(), expected)
        assert reads.most == passes


@pytest.fixture(scope="module")
def world():
    return experiments.gaussian_world()


def margin(n_experiments, share=0.9):
    return 3 * np.sqrt(share * (1 - share) / n_experiments)


@pytest.mark.slow
@pytest.mark.parametrize(("n_stimuli", "noise"), [(30, "none"), (60, "Poisson"), (100, "ragged")])
def test_intervals_cover_the_whole_population_s_measures(world, n_stimuli, noise):
    found = experiments.coverages(world, n_stimuli, 100, noise, 300)
    assert min(found[name] for name in MEASURES[:3]) > 0.93 - margin(300, 0.93)
    assert found["flagged"] < 0.02 + margin(300, 0.98)


@pytest.mark.slow
def test_the_few_faint_values_that_pass_are_mostly_covered_too(world):
    found = experiments.coverages(world, 30, 50, "ragged", 1000)
    assert found["flagged"] > 0.5
    assert min(found[name] for name in MEASURES[:3]) > 0.9 - margin(1000 * (1 - found["flagged"]))


@pytest.mark.thorough
def test_stimuli_in_runs_are_covered_only_with_block(world):
    found = experiments.in_runs(world, 20, 100, "none", 200)
    assert found["cka"] > 0.9 - margin(200) > found["cka without block"]


@pytest.mark.thorough
def test_the_participation_ratio_is_covered_in_few_runs(world):
    assert experiments.in_runs(world, 15, 168, "none", 1000)["pr"] > 0.92 - margin(1000, 0.92)


def test_too_little_signal_is_nan_and_only_unclipped_keeps_it():
    rng = np.random.default_rng(0)
    noise = xr.DataArray(
        rng.normal(size=(100, 6, 40, 30)), dims=("draw", "trial", "stimulus", "neuron")
    )
    x, y = noise + 0.05 * population(40, 30), population(40, 20, seed=1)
    with pytest.warns(RuntimeWarning, match="signal"):
        found, others = x.sim.cka_denoised(y), x.sim.compare(y, correct=True)
    faint = found["status"] == "x has too little signal"
    assert (found["status"] != "ok").mean() > 0.98
    assert found[["cka", "stderr", "low", "high"]].to_dataarray()[:, faint].isnull().all()
    assert others[["cka", "ensd", "distance", "pr"]].to_dataarray()[:, faint].isnull().all()
    assert found["unclipped"][faint].notnull().all()
    assert faint.any()


@pytest.mark.parametrize(("dim", "few"), [("stimulus", "stimuli"), ("neuron", "neurons")])
def test_a_population_that_a_few_dominate_keeps_its_value_but_is_not_ok(dim, few):
    x, y = population(100, 40), population(100, 20, seed=1)
    x[{dim: [3, 4]}] *= 12
    with pytest.warns(RuntimeWarning, match=f"a few {few} dominate x"):
        found = x.sim.cka_denoised(y)
    assert found["status"].item().startswith("unreliable interval")
    np.testing.assert_allclose(found["unclipped"], x.sim.cka(y, correct=True))
    assert found["low"] < found["high"]


@pytest.mark.filterwarnings("ignore:.*NaN or unreliable")
def test_sparse_noise_never_gives_an_impossible_participation_ratio():
    spikes = np.random.default_rng(0).poisson(0.01, (1500, 2, 60, 50)).astype("i1")
    x = xr.DataArray(spikes, dims=("draw", "trial", "stimulus", "neuron"))
    assert not (x.sim.participation_ratio(correct=True) < 0.5).any()


@pytest.mark.filterwarnings("ignore:.*NaN or unreliable")
def test_noise_that_a_block_shares_seldom_passes_for_signal():
    rng, clips = np.random.default_rng(0), np.arange(160) // 8
    x = xr.DataArray(
        rng.normal(size=(300, 2, 20, 30))[:, :, clips],
        {"clip": ("stimulus", clips)},
        ("draw", "trial", "stimulus", "neuron"),
    )
    found = x.sim.cka_denoised(population(160).drop_vars("stimulus"), block="clip")
    assert found["cka"].notnull().mean() < 0.02


def test_an_interval_over_few_stimuli_is_not_ok_unless_it_is_for_those_shown():
    x, y = population(12, 200), population(12, 20, seed=1)
    with pytest.warns(RuntimeWarning, match="fewer than 15 independent stimuli"):
        assert x.sim.cka_denoised(y)["cka"].notnull()
    assert x.sim.cka_denoised(y, correct="neurons")["status"] == "ok"


def test_an_estimate_far_from_any_possible_value_rules_out_nothing():
    # These two are made exactly orthogonal, so they are no random sample of stimuli.
    patterns = np.linalg.qr(oracles.centred(np.random.default_rng(0).normal(size=(100, 20))))[0]
    x, y = map(ls.from_array, np.hsplit(patterns, 2))
    with pytest.warns(RuntimeWarning, match="far from any possible value"):
        found = x.sim.cka_denoised(y, correct="stimuli")
    assert (found["cka"], found["low"], found["high"]) == (0, 0, 1)


def test_no_impossible_value_between_real_areas_is_ok(recording):
    with pytest.warns(RuntimeWarning, match="signal"):
        found = recording("allen_movie").sim.compare(by="area", correct=True)
    assert found["cka"].where(found["status"] == "ok").max() < 1.25
    assert found["cka"].where(found["status"] != "ok").isnull().all()
    assert found["status"].sel(area="VISp", area_other="VISl") == "ok"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": "clip"}, "used only with interval=True"),
        ({"interval": True, "block": "clip", "correct": "neurons"}, "'stimuli' in correct"),
        ({"interval": True, "block": "half"}, "at least 4 blocks"),
        ({"interval": True, "block": "area"}, "must be a coordinate of x along"),
        ({"interval": True, "block": ["clip"]}, "must be a coordinate of x along"),
        ({"interval": True, "probes": 64}, "Leave out probes="),
        ({"interval": True, "correct": False}, "name a correction"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    rows = np.arange(40)
    x = recorded(20, 0, 0, 40).assign_coords(
        clip=("stimulus", rows // 4), half=("stimulus", rows // 20)
    )
    with pytest.raises(ValueError, match=message):
        x.sim.compare(population(40), **options)
