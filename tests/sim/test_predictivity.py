"""Encoding models, against refitting by brute force."""

import re

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import labeledsim as ls
from labeledsim.kernels.matrices import ridge
from tests import oracles
from tests.benchmarks import encoding_calibration as calibration
from tests.harness import Reads, disguised
from tests.oracles import assert_measures
from tests.sim.test_intervals import margin

PENALTIES = np.geomspace(1e-4, 1e5, 7)
NUMBERS = ["r2", "correlation", "ceiling", "score", "stderr", "low", "high"]


def encoded(n_stimuli=60, n_features=8, n_neurons=12, n_trials=0, noise=1, seed=0):
    """Return a recording that is a linear function of a model's features, plus noise."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_stimuli, n_features)) / np.arange(1, n_features + 1) + 3
    signal = features @ rng.normal(size=(n_features, n_neurons))
    trials = signal + rng.normal(0, noise, (n_trials or 1, *signal.shape))
    labels = {"stimulus": np.arange(n_stimuli)}
    x = ls.from_array(trials, ("trial", "stimulus", "neuron"), **labels)
    x["area"] = "neuron", np.array(["V1", "V2", "V1"] * n_neurons)[:n_neurons]
    return x if n_trials else x[0], ls.from_array(features, **labels)


def r2_of(y, predicted):
    return 1 - np.mean((y - predicted) ** 2, axis=0) / y.var(axis=0)


@pytest.mark.parametrize("n_features", [3, 20, 45, 200])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-8), ("f4", 1e-4)])
def test_it_equals_scikit_learn_refitted_on_each_fold(n_features, dtype, tolerance):
    linear_model = pytest.importorskip("sklearn.linear_model")
    x, model = encoded(n_features=n_features)
    found = x.astype(dtype).sim.predictivity(model.astype(dtype), penalties=PENALTIES)
    predicted = np.empty(x.shape)
    for test in (calibration.folds_of(60) == fold for fold in range(5)):
        ridge = linear_model.RidgeCV(PENALTIES, alpha_per_target=True)
        predicted[test] = ridge.fit(model.values[~test], x.values[~test]).predict(
            model.values[test]
        )
    np.testing.assert_allclose(found["r2"], r2_of(x.values, predicted), 0, tolerance)


@pytest.mark.filterwarnings("ignore:.*NaN or unreliable")
@pytest.mark.parametrize("n_features", [2, 10, 100])
@pytest.mark.parametrize("sizes", [[1] * 40, [1, 2, 3, 4] * 5, [5, 9, 9, 12, 4, 1]])
def test_blocks_stay_together_at_both_levels(n_features, sizes):
    blocks = np.repeat(range(len(sizes)), sizes)
    x, model = encoded(len(blocks), n_features)
    x["clip"] = "stimulus", blocks
    found = x.sim.predictivity(model, n_folds=3, block="clip", penalties=PENALTIES)
    folds = calibration.folds_of(len(sizes), 3)[blocks]
    predicted, chosen = oracles.nested_ridge(model.values, x.values, folds, blocks, PENALTIES)
    r2 = r2_of(x.values, predicted)
    correlation = [np.corrcoef(*pair)[0, 1] for pair in zip(x.values.T, predicted.T, strict=True)]
    expected = {"r2": r2, "correlation": correlation, "ceiling": 1}
    expected["score"] = np.average(r2, weights=x.values.var(axis=0))
    assert_measures(found, expected | {"penalty": np.exp(np.log(chosen).mean(axis=0))}, 1e-7)


@pytest.mark.parametrize("n_features", [5, 80])
def test_neurons_that_are_decided_early_and_late_get_their_best_penalties(n_features, monkeypatch):
    monkeypatch.setattr(ridge, "_SLICE_VALUES", 300)
    x, model = encoded(
        40, n_features, 30, noise=np.geomspace(1e-2, 1e2, 30)[np.arange(30) * 7 % 30]
    )
    found, folds = x.sim.predictivity(model, penalties=PENALTIES), calibration.folds_of(40)
    predicted, chosen = oracles.nested_ridge(
        model.values, x.values, folds, np.arange(40), PENALTIES
    )
    expected = {"r2": r2_of(x.values, predicted), "penalty": np.exp(np.log(chosen).mean(axis=0))}
    assert_measures(found, expected, 1e-7)


def test_stimuli_with_the_same_features_lose_nothing_in_float32():
    x, model = encoded(n_features=200, noise=0.1)
    model[1] = model[0]
    narrow = x.astype("f4").sim.predictivity(model.astype("f4"))
    np.testing.assert_allclose(narrow["r2"], x.sim.predictivity(model)["r2"], 0, 1e-3)


def test_a_vanishing_penalty_gives_least_squares_if_features_are_redundant():
    x, model = encoded()
    features = np.c_[model, model, np.eye(60)[:, :2]]
    found = x.sim.predictivity(ls.from_array(features, stimulus=np.arange(60)), penalties=1e-30)
    predicted, design = np.empty(x.shape), np.c_[features, np.ones(60)]
    for test in (calibration.folds_of(60) == fold for fold in range(5)):
        predicted[test] = design[test] @ np.linalg.lstsq(design[~test], x.values[~test])[0]
    np.testing.assert_allclose(found["r2"], r2_of(x.values, predicted), 0, 1e-3)


@pytest.mark.parametrize("n_features", [8, 100])
@pytest.mark.parametrize(("dtype", "unit"), [("f8", 1e40), ("f4", 1e-25), ("f4", 1e25)])
def test_units_change_nothing(n_features, dtype, unit):
    x, model = encoded(n_features=n_features, n_trials=3)
    expected, tolerance = x.sim.predictivity(model), 1e-8 if dtype == "f8" else 2e-4
    model = (model * unit).astype(dtype)
    assert_measures((x / unit).astype(dtype).sim.predictivity(model), expected[NUMBERS], tolerance)
    units = xr.DataArray(np.geomspace(unit, 1 / unit, 12), dims="neuron")
    found = (x * units).astype(dtype).sim.predictivity(model)
    assert_measures(found, expected[["r2", "correlation", "ceiling"]], tolerance)


@pytest.mark.parametrize(("n_features", "dtype"), [(8, "f4"), (8, "f8"), (250, "f4"), (250, "f8")])
def test_one_huge_feature_does_not_hide_the_others(n_features, dtype):
    x, model = (each.astype(dtype) for each in encoded(200, n_features, noise=0.3))
    score, n_dims = x.sim.predictivity(model)["score"].item(), model.sim.rrr(x)["n_dims"]
    model[:, -1] = 1e4 * np.random.default_rng(1).normal(size=200)
    assert x.sim.predictivity(model)["score"] == pytest.approx(score, abs=0.03)
    assert abs(model.sim.rrr(x)["n_dims"] - n_dims) <= 1


@pytest.mark.parametrize("n_features", [30, 100, 1000])
def test_huge_features_of_single_clips_lose_nothing_in_float32(n_features):
    x, model = encoded(150, n_features, noise=0.3)
    x["clip"] = "stimulus", np.arange(150) // 10
    model = ls.from_array(np.c_[model, 100 * np.eye(15)[x["clip"]]], stimulus=np.arange(150))
    narrow = x.astype("f4").sim.predictivity(model.astype("f4"), block="clip")
    np.testing.assert_allclose(narrow["r2"], x.sim.predictivity(model, block="clip")["r2"], 0, 1e-3)


@settings(max_examples=15)
@given(st.data(), st.sampled_from([5, 40]))
def test_data_as_users_hold_it_gives_the_same_result(data, n_features):
    x, model = encoded(30, n_features, 6, n_trials=3, noise=0.3)
    x[2, :7] = x[1, :2] = np.nan
    x["neuron"] = range(6)
    layers = ls.from_layers({"a": model, "b": np.sin(model[:, :3])})
    options = {"by": "area", "by_other": "layer"}
    expected = x.sim.predictivity(layers, **options)
    ours, theirs = (data.draw(disguised(each, Reads())) for each in (x, layers))
    found = ours.sim.predictivity(theirs, **options).compute().reindex_like(expected)
    assert_measures(found, expected[NUMBERS], 1e-7)


def test_groups_batches_and_gram_matrices_are_separate_calls():
    (x, model), (later, moved) = (encoded(n_trials=2, seed=seed) for seed in range(2))
    both = xr.concat([x, later], "time").assign_coords(layer=("neuron", np.arange(12) // 6))
    at_times = {"a": model, "b": moved}, {"a": moved, "b": model}
    models = xr.concat(list(map(ls.from_layers, at_times)), "time")
    found = both.sim.predictivity(models, by="area", by_other="layer")
    assert found["r2"].dims == ("time", "neuron", "layer")
    assert found["area_of_neuron"].values.tolist() == x["area"].values.tolist()
    alone = later.sel(neuron=x["area"] == "V2").sim.predictivity(moved)
    one = found.isel(time=1, neuron=x["area"].values == "V2").sel(area="V2", layer="a")
    assert_measures(one, alone[NUMBERS], 1e-8)
    from_gram = both.sim.predictivity(models.sim.gram(by="layer"), by="area")
    assert_measures(from_gram, found[NUMBERS], 1e-7)
    crossed = both.sim.predictivity(model)
    assert_measures(crossed.isel(time=0), x.sim.predictivity(model)[NUMBERS], 1e-8)


def test_neurons_are_labelled_apart_from_their_groups_as_in_spectrum():
    x, model = encoded()
    indexed, r2 = x.swap_dims(neuron="area"), x.sim.predictivity(model)["r2"].values
    cases = (x, {}, "area_of_neuron"), (indexed, {"feature": "area"}, "area_other")
    for each, options, name in cases:
        found = each.sim.predictivity(model, by="area", **options)
        np.testing.assert_allclose(found["r2"], r2)
        for result in found, each.sim.spectrum(neurons=True, by="area", **options):
            assert result[name].values.tolist() == x["area"].values.tolist()
            assert result["area"].values.tolist() == ["V1", "V2"]


@pytest.mark.filterwarnings("ignore:.*would pass for signal")
def test_one_store_can_be_both_sides(tmp_path):
    x, _ = encoded(n_trials=2)
    ls.save(x, tmp_path / "x.zarr")
    stored, options = ls.open(tmp_path / "x.zarr"), {"by": "area", "by_other": "area"}
    expected = x.sim.predictivity(x, **options)
    assert_measures(stored.sim.predictivity(stored, **options), expected[NUMBERS], 1e-7)


def test_gaps_padding_and_silent_neurons_are_left_out():
    x, model = encoded(n_trials=2)
    expected = x.sim.predictivity(model)
    padded = xr.concat([x, 0 * x[..., :1], np.nan * x[..., :1]], "neuron")
    found = padded.sim.predictivity(model)
    assert_measures(found.isel(neuron=slice(12)), expected[NUMBERS])
    assert found[["r2", "ceiling"]].to_dataarray()[:, 12:].isnull().all()

    x["clip"], shown = ("stimulus", np.arange(60) // 2), x["stimulus"] % 30 > 6
    with pytest.raises(ValueError, match="missing='drop_"):
        x.where(shown).sim.predictivity(model)
    for block in (None, "clip"):
        found = x.where(shown).sim.predictivity(model, missing="drop_stimuli", block=block)
        assert_measures(found, x[:, shown].sim.predictivity(model[shown], block=block)[NUMBERS])


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("baseline", [0, 3])
def test_the_ceiling_is_the_share_of_signal_whatever_the_runs_baselines(ragged, baseline):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(100, 2000))
    trials = signal + rng.normal(0, 2, (6, 100, 2000)) + rng.normal(0, baseline, (6, 1, 2000))
    if ragged:  # Some stimuli are left with a single repeat.
        trials[rng.random((6, 100)).argsort(axis=0) >= rng.integers(1, 7, 100)] = np.nan
    x = ls.from_array(trials, ("trial", "stimulus", "neuron"))
    found = x.sim.predictivity(ls.from_array(signal[:, :2]), penalties=1)["ceiling"]
    variance = np.nanmean(trials, axis=0).var(axis=0)
    assert np.mean(found * variance) == pytest.approx(signal.var(axis=0).mean(), abs=0.08)


def test_noise_that_two_areas_share_does_not_pass_for_signal(tmp_path):
    rng = np.random.default_rng(0)
    signals, shared = rng.normal(size=(2, 400, 3)), rng.normal(0, 3, (8, 400, 3))
    x, other = (
        ls.from_array(
            signal @ rng.normal(size=(3, 30)) + shared @ rng.normal(size=(3, 30)),
            ("trial", "stimulus", "neuron"),
            trial=np.arange(8),
        )
        for signal in signals
    )
    for pair in (x, other), (x[:5], other[4:]), (x.drop_vars("trial"), other):
        with pytest.warns(RuntimeWarning, match="would pass for signal"):
            found = ls.sim.predictivity(*pair)
        assert found["score"].isnull()
    assert found["r2"].mean() > 0.3  # All of it noise, since the signals are unrelated.
    ls.save(ls.sim.predictivity(x.chunk(), other), tmp_path / "lazy.zarr")
    assert ls.open(tmp_path / "lazy.zarr")["status"].values == found["status"].values
    for apart in other[4:], other[4:].mean("trial"):
        found = x[:4].sim.predictivity(apart)
        assert (found["status"], abs(found["score"]) < 0.05) == ("ok", True)


def test_noise_that_a_clips_frames_share_is_not_predicted_from_other_clips():
    x, model = encoded(600, 5, 40, n_trials=3)
    clips = np.arange(600) // 10
    x = (x + np.random.default_rng(1).normal(0, 2, (3, 60, 40))[:, clips]).assign_coords(
        clip=("stimulus", clips)
    )
    model = ls.from_array(np.c_[model, np.eye(60)[clips]], stimulus=np.arange(600))
    with pytest.warns(RuntimeWarning, match="far from any possible value"):
        assert x.sim.predictivity(model)["score"] > 1.3
    found = x.sim.predictivity(model, block="clip")
    assert found["low"] < found["score"] < 1.05


def test_a_linear_function_scores_one_and_shuffled_stimuli_nothing():
    x, model = encoded(3000, 10, 40, n_trials=3, noise=2)
    found = x.sim.predictivity(model)
    assert found["ceiling"].mean() < 0.6
    assert found["score"] == pytest.approx(1, abs=0.03)
    shuffled = x.sim.predictivity(model.copy(data=np.random.default_rng(0).permutation(model)))
    assert (shuffled["status"], shuffled["score"] <= 0.01) == ("ok", True)


@pytest.mark.parametrize("penalties", [[1e4, 1e5], [1e20, 1e21], [1e-9, 1e-8, 1e-2]])
def test_a_grid_that_misses_the_best_penalty_is_not_ok(penalties):
    with pytest.warns(RuntimeWarning, match="at an end of the grid"):
        found = encoded(n_features=40)[0].sim.predictivity(
            encoded(n_features=40)[1], penalties=penalties
        )
    assert found["score"].notnull()


def test_a_perfect_fit_needs_no_wider_grid():
    x, model = encoded(300, 239, noise=0)
    found = x.sim.predictivity(model)
    assert (found["status"], found["score"] > 0.999) == ("ok", True)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda x, y: (x, 0 * y), "other has no variance"),
        (lambda x, y: (0 * x, y), "x has no neurons that vary"),
        (lambda x, y: (x - x.mean("trial") + 0.1 * x[0], y), "x has too little signal"),
        (lambda x, y: (x.where(x["trial"] == 0), y), "x has no stimuli with two repeats"),
    ],
)
def test_an_undefined_score_is_nan_with_its_reason(change, status):
    with pytest.warns(RuntimeWarning, match=status):
        assert ls.sim.predictivity(*change(*encoded(n_trials=3)))["score"].isnull()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalties": 0}, "positive numbers"),
        ({"penalties": [1, np.nan]}, "positive numbers"),
        ({"penalties": "auto"}, "positive numbers"),
        ({"n_folds": 31}, "Lower n_folds"),
        ({"block": "area"}, "must be a coordinate of x along"),
        ({"center": None}, "needs center='stimulus'"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ls.sim.predictivity(*encoded(), **options)


@pytest.mark.slow
def test_both_sides_stream_once_within_the_memory_that_a_refusal_names():
    x, model = encoded(40, 3000, 2000, n_trials=2)
    reads = Reads()
    lazy = [reads.of(each, {"neuron": 100}, direct=True) for each in (x, model)]
    with pytest.raises(MemoryError) as refusal:
        ls.sim.predictivity(*lazy, memory="1kB")
    needed = int(re.search(r"memory=(\d+)", str(refusal.value))[1])
    found = ls.sim.predictivity(*lazy, memory=2 * needed)
    assert reads.most == 0
    assert_measures(found.compute(), x.sim.predictivity(model)[NUMBERS], 1e-7)
    assert reads.most == 1


def test_contrast_has_the_same_scores_and_pairs_their_errors():
    x, model = encoded(100, 8, 40, n_trials=3)
    layers = ls.from_layers({"all": model, "most": model[:, :7], "few": model[:, :1]})
    alone = x.sim.predictivity(layers, by_other="layer")
    found = x.sim.contrast(layers, by_other="layer", measure="predictivity")
    assert_measures(found, {"value": alone["score"], **alone[["stderr", "low", "high"]]})
    assert found["difference_stderr"][0, 1] < np.hypot(*found["stderr"][:2]) / 2
    assert not found["best"].sel(layer="few")
    x["monkey"] = "neuron", np.arange(40) // 10
    options = {"by_other": "layer", "measure": "predictivity", "subject": "monkey"}
    apart = x.sim.predictivity(layers, by="monkey", by_other="layer")
    # A subject's value is free of the bias that comes from centring on the 100 stimuli themselves.
    variance = x.mean("trial").var("stimulus")
    lost, signal = (
        (variance * share).groupby("monkey").sum() for share in (1 - apart["r2"], apart["ceiling"])
    )
    each = (apart["score"] + lost / signal / 100).T
    for missing in ("raise", "per_group"):
        assert_measures(x.sim.contrast(layers, missing=missing, **options), {"subject_value": each})
    with pytest.raises(ValueError, match="correct= is used only with another measure"):
        x.sim.contrast(layers, correct="noise", **options)


@pytest.mark.thorough
def test_the_interval_of_a_useless_model_covers_with_many_alike_neurons():
    """Only the stimuli's error is left, and the folds' errors are far from independent."""
    world = calibration.gaussian(5, 0, n_stimuli=1000, n_neurons=1)
    rng, covered = np.random.default_rng(0), []
    for rows in rng.integers(2000, size=(150, 60)):
        x = ls.from_array(world.responses[rows].repeat(20, axis=1))
        found = x.chunk().sim.predictivity(ls.from_array(world.models[0, rows]), penalties=60)
        truth = calibration.score_on_all(world, rows, x[:, :1], penalties=np.array([60.0]))
        found = found[["low", "high"]].compute()
        covered.append(found["low"] <= truth <= found["high"])
    assert np.mean(covered) > 0.9


@pytest.mark.thorough
def test_the_interval_covers_and_equal_models_seldom_differ():
    world = calibration.gaussian(20, 0.7, n_stimuli=1000, n_neurons=200)
    found = calibration.rates(world, 60, 30, "ragged", 100)
    assert found["covered"] > 0.9 - margin(100)
    assert found["differ"] < 0.08 + margin(100, 0.92)


def test_the_third_stage_of_resnet_predicts_v4_best(recording):
    x, model = recording("v4_images"), recording("v4_images_resnet50")
    found = x.sim.predictivity(model, by_other="layer")
    assert found["score"].idxmax() == "stage3"
    pooled = found["r2"].weighted(x.mean("trial").var("stimulus")).mean("neuron")
    assert pooled.sel(layer="stage3") == pytest.approx(0.33, abs=0.02)
    assert found["ceiling"].median() == pytest.approx(0.77, abs=0.02)
    assert (found["status"] == "ok").all()
    ranks = model.sim.rrr(x, by="layer", n_folds=5)
    assert ranks["score"].max("n_components").idxmax() == "stage3"
    assert (ranks["n_dims"] > 1).all()
