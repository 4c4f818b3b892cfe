"""Units, clocks and precision of spike times."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import labeledsim as ls

nan = np.nan
RNG = np.random.default_rng(0)
TRAINS, ONSETS = [np.sort(RNG.uniform(0, 60, size)) for size in (600, 3000, 40)], np.arange(1.0, 58)


def plain(trains, onsets, edges=(0, 0.5)):
    """Onset × unit × bin."""
    cuts = np.add.outer(onsets, edges)
    return np.stack([np.diff(np.sort(each).searchsorted(cuts)) for each in trains], axis=1)


def poisson(rate, *stretches):
    rng = np.random.default_rng([int(100 * rate), *map(int, np.ravel(stretches))])
    return np.concatenate([rng.uniform(a, b, rng.poisson(rate * (b - a))) for a, b in stretches])


@pytest.mark.parametrize("form", ["sorted", "shuffled", "flat", "padded"])
@pytest.mark.parametrize(
    ("change", "onsets", "window", "cause"),
    [
        (lambda t: t * 1e3, ONSETS, (0, 0.5), "smaller unit: pass sampling_rate=1000"),
        (lambda t: t * 1e3, ONSETS[:3] * 10, (0, 25), "smaller unit"),
        (lambda t: t * 1e6, ONSETS * 1e3, (0, 500), "smaller unit"),
        (lambda t: t * 3e4, ONSETS, (0, 0.5), "smaller unit"),
        (lambda t: np.round(t * 3e4), ONSETS, (0, 0.5), "whole numbers"),
        (lambda t: t, ONSETS * 1e3, (0, 500), "windows seem to be in a smaller unit"),
        (lambda t: t, ONSETS * 1e3, (0, 0.5), "windows seem to be in a smaller unit"),
        (lambda t: t, ONSETS, (0, 250), "length is in milliseconds"),
        (lambda t: t + 1.6e9, ONSETS, (0, 0.5), "Unix clock"),
        (lambda t: t, ONSETS + 1.6e9, (0, 0.5), "Unix clock"),
        (lambda t: t, ONSETS + 70, (0, 0.5), "started at another time"),
        (lambda t: t % 1, ONSETS - 1, (0, 0.5), "from the start of each trial"),
        (lambda t: t % 1, ONSETS * 0, (0, 0.5), "All 57 trials start at 0"),
    ],
)
def test_another_unit_or_clock_is_named(change, onsets, window, cause, form):
    times, units = [change(each) for each in TRAINS], None
    if form == "shuffled":
        times = list(map(np.random.default_rng(0).permutation, times))
    elif form == "flat":
        times, units = np.concatenate(times), np.repeat(range(3), list(map(len, times)))
    elif form == "padded":
        times = np.array([np.append(each, [nan] * (4000 - len(each))) for each in times])
    with pytest.raises(ValueError, match=cause):
        ls.from_spikes(times, onsets, window, units=units)


@pytest.mark.parametrize("unit", [1, 1e3])
@pytest.mark.parametrize(
    ("trains", "onsets"),
    [
        pytest.param([poisson(5, (0, 60), (9e4, 9e4 + 600))], ONSETS, id="a pause of a day"),
        pytest.param([poisson(5, (0, 9), (50, 60))], ONSETS, id="most trials in a pause"),
        pytest.param([poisson(2, (0, 4e4))], ONSETS[:20], id="a short task first"),
        pytest.param([poisson(0.1, (0, 2e4))], ONSETS, id="the same with a slow unit"),
        pytest.param([poisson(2, (0, 4e4))], ONSETS + 39_900, id="a short task last"),
        pytest.param([[], [0.3], poisson(90, (0, 2)), TRAINS[0]], ONSETS, id="silent units"),
        pytest.param([[], [], [3.2, 3.3]], ONSETS * 60, id="all nearly silent"),
        pytest.param([poisson(9, (0, 25))], ONSETS, id="one unit that was lost"),
        pytest.param([[*TRAINS[0], 1e9]], ONSETS, id="a stray spike"),
        pytest.param([TRAINS[0] + 1.6e9], ONSETS + 1.6e9, id="all on the Unix clock"),
        pytest.param([TRAINS[0] - 30], ONSETS - 30, id="negative times"),
    ],
)
def test_real_sessions_pass(trains, onsets, unit):
    x = ls.from_spikes([np.multiply(t, unit) for t in trains], onsets * unit, (0, 0.5 * unit))
    assert_array_equal(x, plain(trains, onsets)[..., 0])


def test_a_recording_that_stopped_early():
    early = [TRAINS[1][TRAINS[1] < 10]]
    with pytest.raises(ValueError, match="only some of the trials"):
        ls.from_spikes(early, ONSETS, (0, 0.5))
    expected = plain(early, ONSETS)[..., 0]
    assert_array_equal(ls.from_spikes(early, ONSETS, (0, 0.5), sampling_rate=1), expected)
    x = ls.from_spikes(early, ONSETS, (0, 0.5), observed=[(0, 10)])
    assert_array_equal(x, np.where(ONSETS[:, None] < 10, expected, nan))


@pytest.mark.parametrize("library", ["quantities", "neo", "pint"])
def test_quantities_are_converted(library):
    module = pytest.importorskip(library)
    units = module.UnitRegistry() if library == "pint" else pytest.importorskip("quantities")
    ms, minute = units.ms, units.minute
    trains = [each * 1e3 * ms for each in TRAINS]
    if library == "neo":
        trains = [module.SpikeTrain(each, t_stop=1 * minute) for each in trains]
    expected = plain(TRAINS, ONSETS, [0, 0.25, 0.5]).astype(float)
    expected[ONSETS >= 30] = nan
    for onsets, options in [
        (ONSETS / 60 * minute, {"window": (0 * ms, 500 * ms), "bin_size": 250 * ms}),
        (ONSETS, {"window": (0, 500 * ms), "bin_size": 0.25}),
        ([each * 1e3 * ms for each in ONSETS], {"bin_edges": np.array([0, 250, 500]) * ms}),
        (ONSETS, {"stops": (ONSETS + 0.5) * 1e3 * ms, "bin_size": 0.25}),
    ]:
        for observed in ([(0 * ms, 0.5 * minute)], np.array([[0, 30_000]]) * ms):
            x = ls.from_spikes(trains, onsets, observed=observed, **options)
            assert_array_equal(x, expected)
            assert_array_equal(x["time"], [0, 0.25])
    with pytest.raises(ValueError, match="must be times, but came in units of"):
        ls.from_spikes(trains, ONSETS * units.mV, (0, 1))
    with pytest.raises(ValueError, match="carry their own unit"):
        ls.from_spikes(trains, ONSETS, (0, 1), sampling_rate=1000)
    with pytest.raises(ValueError, match="one run of spikes"):
        ls.from_spikes(trains[0], ONSETS, (0, 1))


def test_pynapple_objects_give_their_times():
    nap = pytest.importorskip("pynapple")
    group = nap.TsGroup({7 + at: nap.Ts(t * 1e3, time_units="ms") for at, t in enumerate(TRAINS)})
    cues, expected = nap.Tsd(ONSETS, -ONSETS), plain(TRAINS, ONSETS)[..., 0]
    x = ls.from_spikes(group, cues, (0, 0.5), observed=nap.IntervalSet([0, 40], [20, 60]))
    assert_array_equal(x["neuron"], [7, 8, 9])
    assert_array_equal(x, np.where((abs(ONSETS - 29.5) < 10)[:, None], nan, expected))
    flat = group.to_tsd()
    assert_array_equal(ls.from_spikes(flat, cues, (0, 0.5), units=flat.values), expected)


def test_timedeltas_are_converted():
    trains = [pd.to_timedelta(each, "s") for each in TRAINS]
    x = ls.from_spikes(trains, ONSETS.astype("m8[s]"), (timedelta(0), np.timedelta64(500, "ms")))
    assert_array_equal(x, plain(TRAINS, ONSETS)[..., 0])


@pytest.mark.parametrize("narrow", ["spikes", "onsets", "observed", "window", "all"])
def test_rounding_is_forgiven_at_float32(narrow):
    def stored(name, tenths):
        return (np.array(tenths) / 10).astype("f4" if narrow in (name, "all") else "f8")

    ticks, starts = np.arange(30_000, 30_200), np.arange(30_001, 30_190, 7)
    x = ls.from_spikes(
        [stored("spikes", ticks), stored("spikes", ticks - 0.01)],
        stored("onsets", starts),
        stored("window", [0, 3]),
        bin_size=stored("window", 1),
        observed=stored("observed", np.add.outer(starts, [0, 3])),
    )
    assert_array_equal(x, np.ones((27, 2, 3)))
    assert_array_equal(x["time"], [0, 0.1, 0.2])
    stops = stored("onsets", starts + 3)
    x = ls.from_spikes(
        [stored("spikes", ticks)], stored("onsets", starts), stops=stops, bin_size=0.1
    )
    assert_array_equal(x, np.ones((27, 1, 3)))


def test_float32_that_cannot_resolve_the_bins_is_refused():
    spikes, onsets = TRAINS[0] + 1.6e9, ONSETS + 1.6e9
    for given in [([spikes.astype("f4")], onsets), ([spikes], onsets.astype("f4"))]:
        with pytest.raises(ValueError, match="steps of 128, too coarse for bins of 1"):
            ls.from_spikes(*given, (0, 1))


def test_bins_of_any_lengths():
    edges = [-0.2, 0, 0.05, 0.7]
    x = ls.from_spikes(TRAINS, ONSETS, bin_edges=edges)
    assert_array_equal(x, plain(TRAINS, ONSETS, edges))
    assert_array_equal(x["time"], edges[:-1])
    for options, message in [
        ({"bin_edges": [0, 1, 1]}, "rising times"),
        ({"bin_edges": [1]}, "two or more"),
        ({"bin_edges": edges, "window": (0, 1)}, "either window"),
        ({"bin_edges": edges, "bin_size": 0.1}, "either bin_size"),
    ]:
        with pytest.raises(ValueError, match=message):
            ls.from_spikes(TRAINS, ONSETS, **options)
