"""Corrected measures against estimates written out pair by pair."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import labeledsim as ls
from tests import oracles
from tests.harness import ROUTES, Reads, disguised, forced, schedules
from tests.oracles import assert_measures, corrected, population

pytestmark = pytest.mark.usefixtures("_any_signal")
ALL = ("neurons", "stimuli", "noise")


def recorded(n_neurons, n_trials, seed, n_stimuli=12):
    """Interleaved areas, with ragged repeats of which the first two are always there."""
    rng = np.random.default_rng(seed)
    x = population(n_stimuli, n_neurons, seed=seed, area=np.arange(n_neurons) % 2)
    if not n_trials:
        return x
    noise = rng.normal(0, 0.3, (n_trials, *x.shape))
    noise[2:][rng.random(noise[2:].shape) < 0.3] = np.nan
    return (x + xr.DataArray(noise, dims=("trial", *x.dims))).assign_coords(trial=range(n_trials))


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), schedule=schedules, correct=st.sets(st.sampled_from(ALL), min_size=1))
def test_every_route_agrees_with_the_oracle(route, data, schedule, correct):
    draw, reads = data.draw, Reads()
    trials = draw(st.sampled_from([(2, 0), (0, 3), (5, 4)]))
    x, y = recorded(12, trials[0], draw(st.integers(0, 99))), recorded(14, trials[1], 100)
    options, sizes = {"correct": correct, "by": "area", "by_other": "area"}, [np.inf, None]
    if "neurons" in correct and draw(st.booleans()):
        sizes = [9, 30]
        options |= {"sampled": "both", "population_size": 9, "population_size_other": {1: 30, 0: 7}}
    elif "neurons" in correct:
        options["sampled"] = "self"
    held = [each.isel(trial=slice(None, None, -1), missing_dims="ignore") for each in (x, y)]
    held = [draw(disguised(each, reads)) for each in held]
    with forced(route, **schedule):
        plan, result = held[0].sim.plan(held[1], **options), held[0].sim.compare(held[1], **options)
    result = result.compute().sel(area=0, area_other=1)
    if all(each.chunks for each in held):
        assert reads.most == plan.passes
    expected = corrected(
        x.isel(neuron=slice(0, None, 2)), y.isel(neuron=slice(1, None, 2)), correct, sizes
    )
    assert_measures(result, expected, 1e-9)


@pytest.mark.parametrize("route", [route for route in ROUTES if route != "mixed"])
def test_a_recording_against_itself_shares_its_neurons(route):
    x = recorded(12, 4, 0).assign_coords(depth=("neuron", np.arange(12) // 6))
    with forced(route):
        areas = x.sim.compare(by="area", correct=True)
        crossed = x.sim.compare(by="area", by_other="depth", correct=True, population_size=20)
    np.testing.assert_allclose(np.diag(areas["cka"]), 1)
    np.testing.assert_allclose(np.diag(areas["ensd"]), areas["pr"])
    even, odd, deep = (
        x.isel(neuron=at) for at in (slice(0, None, 2), slice(1, None, 2), slice(6, None))
    )
    assert_measures(areas.sel(area=0, area_other=1), corrected(even, odd, ALL, [np.inf] * 2))
    shared = np.arange(0, 12, 2)[:, None] == np.arange(6, 12)
    assert_measures(crossed.sel(area=0, depth=1), corrected(even, deep, ALL, [20, np.inf], shared))


def test_two_arrays_share_no_neurons_whatever_their_labels():
    x = population(7, 8, neuron=list("abcdefgh"))
    found = x.sim.compare(x, correct="neurons", sampled="both")
    assert_measures(found, corrected(x, x, ["neurons"], [np.inf] * 2))
    assert found["cka"] > 1
    assert found["distance"] == 0


def test_the_whole_population_needs_no_correction():
    x, y = population(), population(seed=1)
    assert_measures(x.sim.compare(y, correct="neurons", population_size=20), oracles.measures(x, y))


def test_the_stimulus_correction_is_the_unbiased_hsic_and_is_not_clipped():
    x, y = (xr.DataArray(signal, dims="stimulus") for signal in ([1, 1, -1, -1], [1, -1, 1, -1]))
    np.testing.assert_allclose(x.sim.cka(y, correct="stimuli"), -0.5)
    x, y = map(ls.from_array, np.random.default_rng(0).normal(size=(2, 50, 5000)))
    # Unrelated data scatters by 1 / √(number of pairs of stimuli).
    assert abs(x.sim.cka(y, correct="stimuli")) < 3 / np.sqrt(50 * 49 / 2)


def test_participation_ratio_equals_that_of_the_dimensionality_package():
    # dimensionality 0.1.4: participation_ratio(values, return_all=True)
    values = np.cos(np.outer(np.arange(30), np.arange(12)) ** 1.5) + np.sin(np.arange(30))[:, None]
    references = {
        ("stimuli",): 2.7398781526009692,
        ("neurons",): 2.9786533861081566,
        ("neurons", "stimuli"): 3.2456639129511373,
    }
    for correct, reference in references.items():
        np.testing.assert_allclose(
            ls.from_array(values).sim.participation_ratio(correct=correct), reference, 1e-10
        )


@pytest.mark.parametrize("chunks", [{}, {"trial": 1}])
def test_a_gap_that_empties_one_half_still_gives_two(chunks):
    x, y = recorded(6, 2, 0), recorded(9, 0, 1)
    gappy = x.assign_coords(trial=[0, 2]).reindex(trial=range(4)).chunk(chunks)
    assert_measures(gappy.sim.compare(y, correct="noise").compute(), corrected(x, y, ["noise"]))


def test_a_single_repeat_is_named_or_dropped():
    x, y = recorded(6, 2, 0), recorded(9, 0, 1)
    x[{"trial": 0, "stimulus": 6, "neuron": 3}] = np.nan
    with pytest.raises(
        ValueError, match=r"fewer than two repeats.* stimulus 6, neuron at position 3"
    ):
        x.sim.cka(y, correct=True)
    assert_measures(
        x.sim.compare(y, correct=True, missing="drop_stimuli"),
        corrected(*(each.drop_sel(stimulus=6) for each in (x, y)), ALL),
    )


def test_a_stored_gram_serves_as_the_complete_side():
    x, y = recorded(6, 3, 0), recorded(9, 0, 1)
    assert_measures(x.sim.compare(y.sim.gram(), correct=True), corrected(x, y, ALL))


def test_what_cannot_be_estimated_is_nan_for_its_group_alone():
    x = population(8, 12, area=["many"] * 3 + ["one"] + ["one-hot"] * 8)
    x[:, 4:] = np.eye(8)
    result = x.chunk().sim.compare(population(8), by="area", correct=True).compute()
    reasons = [
        "ok",
        "x has fewer than 2 neurons that vary",
        "x has no signal left after correction",
    ]
    assert result["status"].values.tolist() == reasons
    assert result["cka"].isnull().values.tolist() == [False, True, True]


X = population(area=["a", "b"] * 10)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X[:3], {"correct": "stimuli", "join": "inner"}, "at least 4 stimuli; there are 3"),
        (X[:, :1], {"correct": "neurons"}, "at least 2 neurons"),
        (X, {"correct": "noise"}, "at least 2 repeats"),
        (X, {"correct": "neuron"}, "Each of correct must be one of"),
        (X, {"correct": True, "center": None}, "need center='stimulus'"),
        (X, {"population_size": 100}, "only with 'neurons'"),
        (X, {"correct": True, "population_size": 19}, "less than the 20 neurons"),
        (X, {"correct": True, "population_size": np.nan}, "at least 2"),
        (X, {"correct": True, "population_size_other": 100}, "sampled='both'"),
        (
            X,
            {"correct": True, "population_size": {"a": 99}, "by": "area"},
            "a labelled size for each",
        ),
        (X.sim.gram(), {"correct": "neurons", "sampled": "self"}, "is a Gram matrix"),
    ],
)
def test_impossible_corrections_name_their_cause(x, options, message):
    with pytest.raises(ValueError, match=message):
        x.sim.cka(X, **options)


def test_trials_are_split_by_label_however_much_the_sides_overlap():
    x, y = recorded(6, 4, 0), recorded(9, 4, 1)
    for first in (2, 10):
        found = x.sim.compare(y.assign_coords(trial=range(first, first + 4)), correct="noise")
        assert_measures(found, corrected(x, y, ["noise"]))


def test_a_gram_of_trial_means_cannot_have_its_noise_corrected():
    with pytest.raises(ValueError, match="Gram matrix of trial means"):
        recorded(6, 4, 0).sim.cka_denoised(recorded(9, 4, 1).sim.gram())
