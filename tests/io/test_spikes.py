from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import labeledsim as ls

nan = np.nan
ticks = st.integers(-20, 60)


def plain_counts(trains, onsets, edges):
    """Onset × unit × bin, exact for integers."""
    bins = list(pairwise(edges))
    return [
        [[sum(at + a <= t < at + b for t in train) for a, b in bins] for train in trains]
        for at in onsets
    ]


@given(
    trains=st.lists(st.lists(ticks, max_size=24), min_size=1, max_size=4),
    onsets=st.lists(ticks, min_size=1, max_size=6),
    start=st.integers(-5, 5),
    bins=st.integers(1, 5),
    width=st.integers(1, 4),
    rate=st.sampled_from([1, 10, 30_000, 1e-3]),
    epoch=st.sampled_from([0, 10**8]),
)
def test_counts_are_exact_in_any_unit(trains, onsets, start, bins, width, rate, epoch):
    """Unsorted spikes, overlapping windows, and many spikes on edges that floats cannot hold."""
    edges = start + width * np.arange(bins + 1)
    expected = plain_counts(trains, onsets, edges)
    samples = [np.array(train, int) + epoch for train in trains]
    timing = (np.add(onsets, epoch) / rate, (edges[0] / rate, edges[-1] / rate))
    seconds = [each / rate for each in samples]
    x = ls.from_spikes(seconds, *timing, bin_size=width / rate, sampling_rate=1)
    assert x.dims == ("stimulus", "neuron", "time")
    assert_array_equal(x, expected)
    assert_array_equal(ls.from_spikes(samples, *timing, sampling_rate=rate), np.sum(expected, -1))


@given(
    spans=st.lists(st.tuples(ticks, st.integers(0, 25)), max_size=5),
    onsets=st.lists(ticks, min_size=1, max_size=8),
)
def test_a_bin_is_missing_unless_all_of_it_was_observed(spans, onsets):
    seen = {tick for start, length in spans for tick in range(start, start + length)}
    expected = [[{at + a, at + a + 1} <= seen for a in (0, 2, 4)] for at in onsets]
    observed = [(start / 10, start / 10 + length / 10) for start, length in spans]
    x = ls.from_spikes([[0.5]], np.divide(onsets, 10), (0, 0.6), bin_size=0.2, observed=observed)
    assert_array_equal(x.notnull().isel(neuron=0), expected)


@pytest.fixture
def session():
    rng = np.random.default_rng(0)
    trains = {unit: np.sort(rng.integers(0, 10**6, 400)) for unit in (3, 17, 40)}
    return trains, rng.uniform(0, 32, 12), rng.permutation([*"aaaaabbbbccc"])


def test_trials_keep_their_order_and_labels(session):
    trains, onsets, shown = session
    seconds = {unit: train / 30_000 for unit, train in trains.items()}
    x = ls.from_spikes(seconds, onsets, (0.1, 1), stimulus=shown, area=["V1", "V2", "V1"])
    assert dict(x.sizes) == {"stimulus": 3, "trial": 5, "neuron": 3}
    assert_array_equal(x["neuron"], [3, 17, 40])
    for label in "abc":
        own = onsets[shown == label]
        expected = np.array(plain_counts(seconds.values(), own, [0.1, 1]))[..., 0]
        assert_array_equal(x.sel(stimulus=label)[: len(own)], expected)
        assert_array_equal(x["onset"].sel(stimulus=label)[: len(own)], own)
        assert x.sel(stimulus=label)[len(own) :].isnull().all()
    assert x.sim.cka(by="area").shape == (2, 2)


def test_spikes_as_people_hold_them(session, tmp_path):
    trains, onsets, shown = session
    areas = {40: "IT", 17: "V4", 3: "V1", 99: "unused"}

    def counted(times, **options):
        options = {"area": areas, "stimulus": shown, "sampling_rate": 30_000} | options
        return ls.from_spikes(times, onsets, (0, 1), bin_size=0.1, **options)

    expected = counted(trains)
    assert_array_equal(expected["area"], ["V1", "V4", "IT"])
    assert expected["time"].values.tolist() == [tenth / 10 for tenth in range(10)]
    flat, units = np.concatenate(list(trains.values())), np.repeat(list(trains), 400)
    order = np.argsort(flat)
    cell = np.empty((1, 3), object)
    cell[0] = [train[:, None] for train in trains.values()]
    padded = np.pad(np.array(list(trains.values()), float), [(0, 0), (0, 9)], constant_values=nan)
    masked = np.ma.array(np.nan_to_num(padded, nan=onsets[0] * 30_000), mask=np.isnan(padded))
    unnamed = {"area": ["V1", "V4", "IT"], "neuron": [3, 17, 40]}
    for x in (
        counted(flat[order, None].astype(np.uint64), units=units[order, None].astype(np.int32)),
        counted(flat[::-1].astype(">f8"), units=units[::-1].astype(">i2")),
        counted(pd.Series(trains), area=pd.Series(areas), stimulus=pd.Categorical(shown)),
        counted([train.tolist() for train in trains.values()], **unnamed),
        counted(cell, **unnamed),
        counted(padded, **unnamed),
        counted(masked, **unnamed),
    ):
        xr.testing.assert_equal(x, expected)
    ls.save(expected, tmp_path / "x.zarr")
    xr.testing.assert_equal(ls.open(tmp_path / "x.zarr"), expected)


def test_columns_of_a_sorted_table_stay_with_their_units():
    table = pd.DataFrame({"area": ["V1", "V4", "IT"], "depth": [30, 10, 20]})
    table["times"] = [[0.5] * depth for depth in table["depth"]]
    by_depth, side = table.sort_values("depth"), pd.Series(["left", "right"], [1, 2])
    for times, labels in [
        (by_depth["times"].tolist(), by_depth),
        (by_depth["times"], table),
        (table["times"], by_depth),
        (table["times"][1:].to_dict(), table),
    ]:
        x = ls.from_spikes(times, [0], (0, 1), area=labels["area"], depth=labels["depth"])
        assert_array_equal(x[0], x["depth"])
        assert_array_equal(x["area"], table.set_index("depth")["area"][x["depth"].values])
    assert ls.from_spikes(table["times"], [0, 1], (0, 1), side=side)["side"].dims == ("stimulus",)


def test_unsorted_spikes_are_not_taken_for_another_clock():
    assert ls.from_spikes([[0.5, *range(1000), 0.5]], [900], (0, 1)).item() == 1


def test_each_unit_has_its_own_observed_time():
    trains, expected = {"a": [0.5], "b": [1.5], "c": []}, [[1, nan, nan], [0, 1, nan]]
    spans = {"b": [(1, np.inf)], "c": [], "a": [(0, 2)]}
    for observed in (spans, pd.Series(spans), [spans[unit] for unit in trains]):
        assert_array_equal(ls.from_spikes(trains, [0, 1], (0, 1), observed=observed), expected)


def test_windows_of_unequal_length():
    spikes, onsets, stops = [[0, 0.1, 0.29, 0.3, 1.12, 2, 3]], [0, 1, nan, 3], [0.3, 1.15, 3, nan]
    assert_array_equal(ls.from_spikes(spikes, onsets, stops=stops)[:, 0], [3, 1, nan, nan])
    binned = ls.from_spikes(spikes, onsets, stops=stops, bin_size=0.1)
    assert_array_equal(binned[:, 0], [[1, 1, 1], [0, nan, nan], [nan] * 3, [nan] * 3])


def test_one_stray_onset_changes_no_other_count():
    rng = np.random.default_rng(0)
    train, onsets = rng.uniform(0, 10, 300), [*rng.uniform(0, 10, 20), -1.5e9]
    expected = plain_counts([train], onsets, [0, 1])
    assert_array_equal(ls.from_spikes([train], onsets, (0, 1), bin_size=1), expected)


def test_a_count_beyond_float32_is_exact():
    x = ls.from_spikes([[0.5], np.full(2**24 + 1, 0.5), [0.5] * 300], [0], (0, 1))
    assert x.values.tolist() == [[1, 2**24 + 1, 300]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window": None}, "either window"),
        ({"stops": [1, 2]}, "either window"),
        ({"window": 0.5}, "a start and a stop"),
        ({"window": (1, 0)}, "start before it stops"),
        ({"bin_size": 0.3}, "3.33333 bins"),
        ({"bin_size": 0}, "positive"),
        ({"window": None, "stops": [1, 0.5]}, "Window 1 runs from 1.0 to 0.5"),
        ({"window": None, "stops": [1]}, "2 onsets but 1 stops"),
        ({"window": None, "stops": [1, 2], "bin_size": 5}, "longest window"),
        ({"onsets": []}, "at least one onset"),
        ({"onsets": [[0, 1], [2, 3]]}, "vector"),
        ({"onsets": np.array([0, 1], "M8[s]")}, "Convert them to seconds"),
        ({"times": []}, "no units"),
        ({"times": [0.1, 0.2]}, "units="),
        ({"times": np.ones((5, 1))}, "units="),
        ({"units": [1, 2]}, "one array of all the spikes"),
        ({"times": [0.1, 0.2], "units": [1]}, "1 entries for 2 spikes"),
        ({"times": [0.1, 0.2], "units": [1, nan]}, "no unit"),
        ({"times": [[100, 60_000]], "onsets": [0.2, 1.2]}, "sampling_rate="),
        ({"times": [[100, 60_000]]}, "sampling_rate="),
        ({"times": [[100, 60_000]], "onsets": [90, 50_000], "window": (0, 0.5)}, "sampling_rate="),
        ({"times": [np.arange(200) * 99], "onsets": [0, 9e3], "sampling_rate": 3e4}, "one clock"),
        ({"times": [np.linspace(0, 2, 200)], "onsets": [0, 1000]}, "from 0 to 2.*one clock"),
        ({"times": [np.linspace(0, 2, 200) + 1.6e9]}, "one clock"),
        ({"stimulus": ["a"]}, "each of 2 onsets"),
        ({"stimulus": [["a", "b"], ["c", "d"]]}, "each of 2 onsets"),
        ({"stimulus": ["a", nan]}, "1 rows have no 'stimulus' label"),
        ({"observed": [(2, 1)]}, "a start and a later stop"),
        ({"observed": [[(0, 1)]]}, "1 of 3 units"),
        ({"area": {0: "V1"}}, "no entry for the units 1, 2"),
    ],
)
def test_mistakes_are_named(changes, message):
    call = {"times": [[0.1], [0.2, 0.3], []], "onsets": [0, 1], "window": (0, 1)} | changes
    with pytest.raises((ValueError, TypeError), match=message):
        ls.from_spikes(**call)
