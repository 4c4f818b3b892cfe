"""Paired tests between layers, areas and time bins, and over subjects."""

import re
from functools import partial
from itertools import combinations
from unittest.mock import patch

import dask
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import labeledsim as ls
from labeledsim.kernels.p_values import holm
from tests.benchmarks import experiments
from tests.harness import Reads, forced
from tests.oracles import assert_measures, population
from tests.sim.test_corrections import recorded
from tests.sim.test_intervals import UNTILED, jackknife_error, margin, without_each

LAYERS = {"same": population(60, 30, seed=1), "one": population(60, 1, seed=2)}
LAYERS["mixed"] = np.sin(population(60, 20, seed=3))
MODEL = ls.from_layers(LAYERS)


def study(n_subjects=4, n_trials=3):
    x = recorded(40 * n_subjects, n_trials, 0, 60)
    return x.assign_coords(monkey=("neuron", np.arange(40 * n_subjects) // 40))


def test_the_values_are_those_of_cka_denoised_and_of_compare():
    x = recorded(60, 3, 0, 60)
    found, alone = (
        x.sim.contrast(MODEL, by_other="layer"),
        x.sim.cka_denoised(MODEL, by_other="layer"),
    )
    assert_measures(found, {"value": alone["unclipped"], **alone[["stderr", "low", "high"]]})
    assert found["best"].values.tolist() == [True, False, False]
    np.testing.assert_allclose(found["difference"][0, 2], found["value"][0] - found["value"][2])
    for measure in ("ensd", "pr"):
        other = None if measure == "pr" else LAYERS["same"]
        found = x.sim.contrast(other, by="area", measure=measure)
        alone = x.sim.compare(other, by="area", interval=True)
        assert_measures(found, {"value": alone[measure], "low": alone[f"{measure}_low"]})


def over_time(x):
    return xr.concat([x, x + np.cos(x), np.abs(x)], "time")


CASES = {
    "layers": lambda x: (x, MODEL, {"by_other": "layer"}, "layer"),
    "time of x": lambda x: (over_time(x), LAYERS["same"], {}, "time"),
    "time of both": lambda x: (over_time(x), over_time(LAYERS["same"]), {}, "time"),
    "x as other": lambda x: (LAYERS["same"], over_time(x), {"sampled": "other"}, "time"),
}


@pytest.mark.parametrize("route", UNTILED)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_error_of_a_difference_is_its_exact_jackknife_over_neurons(route, case):
    x = population(60, 25)
    *sides, options, dim = case(x)
    with forced(route, batches=2):
        found = ls.sim.contrast(*sides, correct="neurons", **options)
    fewer = case(without_each(x, "neuron").assign_coords(stimulus=x["stimulus"]))[:2]
    brute = ls.sim.cka(*fewer, correct="neurons", **options)
    expected = jackknife_error(brute - brute.rename({dim: f"{dim}_other"}))
    np.testing.assert_allclose(found["difference_stderr"], expected, 1e-7)


@pytest.mark.parametrize("route", UNTILED)
def test_the_error_of_a_difference_over_stimuli_is_its_jackknife_to_first_order(route):
    x, y = recorded(40, 0, 0, 200), population(200, 30, seed=1)
    with forced(route):
        found = x.sim.contrast(y[::-1], by="area", correct="stimuli")
    fewer = without_each(x, "stimulus").assign_coords(area=x["area"]), without_each(y, "stimulus")
    brute = ls.sim.cka(*fewer, by="area", correct="stimuli").diff("area")
    np.testing.assert_allclose(found["difference_stderr"][0, 1], jackknife_error(brute), 4 / 200)


def test_areas_have_different_neurons_so_their_errors_add():
    found = recorded(60, 0, 0, 60).sim.contrast(LAYERS["same"], by="area", correct="neurons")
    np.testing.assert_allclose(found["difference_stderr"][0, 1], np.hypot(*found["stderr"].values))


def test_holm_s_p_values():
    p = np.array([0.04, np.nan, 0.01, 0.03, 0.5])
    np.testing.assert_allclose(holm(p), [0.09, np.nan, 0.04, 0.09, 0.5])


def test_one_model_in_other_units_does_not_differ_from_itself():
    same = LAYERS["same"].astype("f4")
    model = ls.from_layers({"a": same, "b": 3 * same, "c": same})
    found = population(60, 40, dtype="f4").sim.contrast(model, by_other="layer")
    assert (found["p_value"] == 1).all()
    assert found["best"].all()


def test_an_entry_without_a_value_is_in_no_test():
    x, model = population(60, 40), ls.from_layers(LAYERS | {"dead": 0 * LAYERS["one"]})
    with pytest.warns(RuntimeWarning, match="other has no variance, layer=dead"):
        found = x.sim.contrast(model, by_other="layer")
    assert not found["best"][-1]
    assert found["p_value"][-1].isnull().all()
    rest = found.isel(layer=slice(3), layer_other=slice(3))
    xr.testing.assert_allclose(rest, x.sim.contrast(MODEL, by_other="layer"))


@pytest.mark.parametrize("correct", [True, "stimuli"])
def test_an_area_is_no_rival_in_matching_itself(correct):
    x = population(60, 120, area=np.arange(120) % 3)
    found = x.sim.contrast(by="area", correct=correct).sel(area_other=1)
    np.testing.assert_allclose(found["value"][1], 1)
    assert found["p_value"].notnull().values.tolist() == [[1, 0, 1], [0, 0, 0], [1, 0, 1]]
    assert not found["best"][1]
    assert found["best"].any()


def test_without_shared_stimuli_the_error_over_subjects_is_a_t_test():
    x = study(n_trials=0)
    found = x.sim.contrast(MODEL, by_other="layer", subject="monkey", correct="neurons")
    values = found["subject_value"]
    for at in range(4):
        own = x.sel(neuron=x["monkey"] == at)
        fewer = without_each(own, "neuron").assign_coords(stimulus=x["stimulus"])
        whole, brute = (
            each.sim.cka(MODEL, by_other="layer", correct="neurons") for each in (own, fewer)
        )
        np.testing.assert_allclose(values[:, at], 40 * whole - 39 * brute.mean("left_out"))
    low, high = stats.ttest_1samp(values, 0, axis=1).confidence_interval()
    assert_measures(found, {"value": values.mean("monkey"), "low": low, "high": high.clip(max=1)})
    for a, b in combinations(range(3), 2):
        expected = stats.ttest_rel(values[a], values[b]).pvalue
        np.testing.assert_allclose(found["p_uncorrected"][a, b], expected)


def test_subjects_that_agree_by_chance_keep_the_margin_of_their_neurons():
    one = study(1, n_trials=0)
    twins = xr.concat([one.drop_vars("monkey")] * 4, "monkey")
    options = {"by_other": "layer", "correct": "neurons"}
    found = twins.sim.contrast(MODEL, subject="monkey", **options)
    alone = one.sim.contrast(MODEL, **options)
    ratio = stats.norm.ppf(0.975) / stats.t.ppf(0.975, 3) / np.sqrt(4)
    assert_measures(found, ratio * alone[["stderr", "difference_stderr"]], 1e-6)


def test_the_ceilings_compare_each_subject_with_the_mean_of_all_and_of_the_others():
    x = study(n_trials=0)
    found = x.sim.contrast(
        MODEL, by_other="layer", subject="monkey", correct="neurons", population_size=40
    )
    grams = x.sim.gram(by="monkey").values
    grams = grams / np.linalg.norm(grams, axis=(1, 2), keepdims=True)

    def cosine(a, b):
        return np.vdot(a, b) / np.linalg.norm(b)

    expected = {
        "ceiling_low": np.mean([cosine(each, grams.sum(axis=0) - each) for each in grams]),
        "ceiling_high": np.mean([cosine(each, grams.sum(axis=0)) for each in grams]),
    }
    assert_measures(found, expected)


def test_the_ceilings_have_only_the_corrections_that_the_values_have():
    x, options = study(n_trials=0), {"by_other": "layer", "subject": "monkey"}
    recording = ls.from_layers({at: recorded(40, 3, at, 60) for at in (1, 2)})
    found, expected = (
        x.sim.contrast(recording, correct=each, **options) for each in (True, "stimuli")
    )
    assert found.attrs["sampled"] == "other"
    assert_measures(found, dict(expected[["ceiling_low", "ceiling_high"]].data_vars))


@pytest.mark.filterwarnings("ignore:.*NaN or unreliable")
def test_a_stimulus_that_no_subject_can_do_without_makes_the_error_infinite():
    rng, dims = np.random.default_rng(0), ("draw", "stimulus", "neuron")
    latents = rng.normal(size=(50, 5, 4))
    x = ls.from_array(latents @ rng.normal(size=(4, 600)), dims, monkey=np.arange(600) // 200)
    model = ls.from_array(latents[..., :2], dims, layer=["a", "b"])
    each = x.sim.cka_denoised(model, by="monkey", by_other="layer")["stderr"]
    found = x.sim.contrast(model, by_other="layer", subject="monkey")["stderr"]
    hanging = np.isinf(each).all("monkey")
    assert hanging.any()
    assert np.isinf(found.values[hanging]).all()


def test_both_sides_may_have_layers():
    x, options = study(), {"by_other": "layer", "subject": "monkey"}
    found = x.rename(area="layer").sim.contrast(MODEL, by="layer", **options)
    assert found["value"].dims == ("layer", "layer_other")
    np.testing.assert_allclose(found["value"], x.sim.contrast(MODEL, by="area", **options)["value"])


def test_areas_within_subjects_equal_one_area_at_a_time():
    x = study()
    x = x.sel(neuron=(x["monkey"] != 2) | (x["area"] != 1))
    found = x.sim.contrast(MODEL, by="area", by_other="layer", subject="monkey")
    assert found["n_subjects"].values.tolist() == [[4] * 3, [3] * 3]
    for area in range(2):
        alone = x.sel(neuron=x["area"] == area).sim.contrast(
            MODEL, by_other="layer", subject="monkey"
        )
        names = ["value", "stderr", "difference_stderr", "ceiling_low", "ceiling_high"]
        assert_measures(found.sel(area=area), dict(alone[names].data_vars))


def test_subjects_may_be_a_dim():
    x = study()
    stacked = xr.concat(
        [x.isel(neuron=slice(at, at + 40)) for at in range(0, 160, 40)],
        "s",
        coords="minimal",
        compat="override",
    )
    stacked = stacked.drop_vars("monkey").rename(s="monkey").assign_coords(monkey=range(4))
    for by in (None, "area"):
        found, expected = (
            each.sim.contrast(MODEL, by=by, by_other="layer", subject="monkey")
            for each in (stacked, x)
        )
        xr.testing.assert_allclose(found, expected)


@pytest.mark.slow
def test_subjects_who_saw_different_stimuli_keep_all_of_their_own():
    x, options = study(), {"by_other": "layer", "subject": "monkey"}
    xr.testing.assert_allclose(
        x.sim.contrast(MODEL, missing="per_group", **options), x.sim.contrast(MODEL, **options)
    )
    seen = (x["stimulus"] < 10) | (x["stimulus"] % 4 != x["monkey"])
    with forced("neuron"):
        found = x.where(seen).sim.contrast(MODEL[::-1], missing="per_group", **options)
    xr.testing.assert_allclose(
        found, x.where(seen).sim.contrast(MODEL, missing="per_group", **options)
    )
    own = x.where(seen).sel(neuron=x["monkey"] == 1).dropna("stimulus", how="all")
    twice = xr.concat([own, own.assign_coords(monkey=own["monkey"] + 1)], "neuron")
    alone = twice.sim.contrast(MODEL, join="inner", **options)
    np.testing.assert_allclose(found["subject_value"].sel(monkey=1), alone["value"])


def test_a_subject_with_too_little_signal_is_not_left_out_in_silence():
    x = study()
    x = x.where(x["monkey"] > 0, x.copy(data=np.random.default_rng(0).normal(size=x.shape)))
    with pytest.warns(RuntimeWarning, match="a subject is left out: x has too little signal"):
        found = x.sim.contrast(MODEL, by_other="layer", subject="monkey")
    assert (found["n_subjects"] == 3).all()
    np.testing.assert_allclose(found["value"], found["subject_value"][:, 1:].mean("monkey"))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"subject": "monkey", "missing": "per_group"}])
def test_a_contrast_is_lazy_runs_on_a_cluster_and_can_be_saved(options, client, tmp_path):
    x, reads = study(2), Reads()
    expected = x.sim.contrast(MODEL, by_other="layer", **options)
    assert dask.is_dask_collection(
        reads.of(x, {"neuron": 30}).sim.contrast(MODEL, by_other="layer", **options)
    )
    assert reads.most == 0
    found = x.chunk(neuron=30).sim.contrast(MODEL.chunk(), by_other="layer", **options).compute()
    xr.testing.assert_allclose(found, expected)
    ls.save(found, tmp_path / "found.zarr")
    xr.testing.assert_identical(ls.open(tmp_path / "found.zarr").compute(), found)


@pytest.fixture(scope="module")
def world():
    return experiments.gaussian_world()


@pytest.mark.slow
def test_equally_good_models_are_seldom_said_to_differ(world):
    found = experiments.false_alarms(experiments.equally_good(world, 8), 60, 60, "none", 200)
    assert max(found.values()) < 0.07 + margin(200, 0.93)


@pytest.mark.thorough
def test_subjects_values_are_covered_and_the_ceilings_enclose_the_best_model(world):
    found = experiments.over_subjects(experiments.subjects_of(world), 4, 40, 60, "none", 200)
    assert min(found["values"], found["differences"]) > 0.91 - margin(200, 0.91)
    assert found["low ceiling"] < found["best model"] < found["high ceiling"]


def test_pairing_halves_the_error_between_two_stages_on_v4(recording):
    found = recording("v4_images").sim.contrast(recording("v4_images_resnet50"), by_other="layer")
    unpaired = np.hypot(*found["stderr"].sel(layer=["stage2", "stage3"]).values)
    assert found["difference_stderr"].sel(layer="stage3", layer_other="stage2") < unpaired / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to compare"),
        ({"by_other": "layer", "across": "depth"}, r"one of \['layer'\]"),
        ({"by_other": "layer", "measure": "pr"}, "of x alone"),
        ({"by_other": "layer", "measure": "tau"}, "measure must be one of"),
        ({"by_other": "layer", "alpha": 5}, "between 0 and 1"),
        ({"by_other": "layer", "subject": "rat"}, "must be a coordinate on the neurons"),
        ({"by_other": "layer", "subject": "stimulus"}, "subject='stimulus' must"),
        ({"by_other": "layer", "subject": "trial"}, "subject='trial' must"),
        ({"by": "monkey", "subject": "monkey"}, "Leave it out of by="),
        ({"by_other": "layer", "subject": "lab"}, "only one value"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    x = study(2).assign_coords(lab=("neuron", ["ours"] * 80))
    with pytest.raises(ValueError, match=message):
        x.sim.contrast(MODEL, **options)


@pytest.mark.thorough
@pytest.mark.parametrize("missing", ["raise", "per_group"])
def test_a_refusal_names_memory_that_does_for_the_ceilings_too(missing):
    call = partial(
        study(8).sim.contrast, MODEL, by_other="layer", subject="monkey", missing=missing
    )
    with pytest.raises(MemoryError) as refusal:
        call(memory=1000)
    needed = int(re.search(r"memory=(\d+)", str(refusal.value))[1])
    assert_measures(call(memory=needed), call()[["value", "ceiling_low"]])


def test_a_dim_may_not_have_the_name_of_a_ceiling():
    with pytest.raises(ValueError, match="'ceiling_low' is the name of a result variable"):
        study().sim.contrast(
            MODEL.rename(layer="ceiling_low"), by_other="ceiling_low", subject="monkey"
        )


def test_an_entry_far_from_any_possible_value_beats_no_other():
    rng = np.random.default_rng(0)
    latents = rng.normal(size=(150, 60))
    x = ls.from_array(latents @ rng.normal(size=(60, 300)))
    models = ls.from_layers({"true": ls.from_array(latents), "the sample itself": x})
    with pytest.warns(RuntimeWarning, match="far from any possible value"):
        found = x.sim.contrast(models, by_other="layer")
    assert found["status"][0] == "ok"
    assert found["best"].all()
    assert found["p_value"][0, 1] == 1


@pytest.mark.parametrize("lost", [0, np.nan])
def test_a_subject_with_no_value_is_not_left_out_silently(lost):
    x = study()
    with pytest.warns(RuntimeWarning, match="a subject is left out: x has no"):
        found = x.where(x["monkey"] > 0, lost).sim.contrast(
            MODEL, by_other="layer", subject="monkey"
        )
    assert (found["n_subjects"] == 3).all()


def test_subjects_cannot_gauge_the_error_of_neurons_that_they_all_share():
    model = population(60, 40, seed=1)
    model[:, :2] *= 12
    with pytest.warns(RuntimeWarning, match="a few neurons dominate other"):
        study().sim.contrast(model, by="area", subject="monkey", sampled="both")


def test_per_group_pairs_the_neurons_of_large_populations_as_one_job_does():
    x = population(60, 240).assign_coords(area=("neuron", np.repeat([0, 1, 2], [30, 160, 50])))
    options = {"by": "area", "across": "area_other"}
    expected = x.sim.contrast(**options)[["difference_stderr"]]
    with patch("labeledsim.kernels.terms.delegates.MOST_DELEGATES", 20):
        assert_measures(x.sim.contrast(missing="per_group", **options), expected, 1e-6)
