"""Every route gives the definition's answer, and reads as often as its plan says."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import assume, given
from hypothesis import strategies as st

from tests import oracles
from tests.harness import ROUTES, Reads, disguised, forced, schedules

DTYPES = ["float64", "float32", "float16", "int16", "uint8", "int64"]


@st.composite
def sides(draw, n_stimuli, n_times, missing):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n_neurons, n_trials = draw(st.integers(7, 12)), draw(st.integers(0, 3))
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    shape = (n_stimuli, max(1, n_trials), n_times, n_neurons)
    values = rng.uniform(0, 200, shape).astype(dtype)
    if dtype.kind == "f" and draw(st.booleans()):
        values[:, 1:][rng.random(values[:, 1:].shape) < 0.4] = np.nan
        values[:, :, rng.integers(n_times), rng.integers(n_neurons)] = np.nan
        if missing != "raise":
            values[rng.integers(n_stimuli), :, rng.integers(n_times), rng.integers(n_neurons)] = (
                np.nan
            )
    areas = np.array(["V4", "IT"])[np.arange(n_neurons) % 2]
    coords = {
        "stimulus": np.arange(n_stimuli),
        "area": ("neuron", np.sort(areas) if draw(st.booleans()) else areas),
    }
    x = xr.DataArray(values, coords, ("stimulus", "trial", "time", "neuron"))
    if dtype.kind == "f":  # Leave every area at least two neurons.
        x = xr.concat([x, x.isel(neuron=[0, -1, -2]).fillna(7).roll(stimulus=1)], "neuron")
    return x if n_trials else x.squeeze("trial")


def expected_for(x, y, by, center, missing):
    """Yield the selection of a pair of groups in the result, and its true values."""
    for time in range(x.sizes["time"]):
        pair = [each.isel(time=time).astype(float) for each in (x, y)]
        pair = [
            each.sum("trial") / each.count("trial") if "trial" in each.dims else each
            for each in pair
        ]
        pair = [each.dropna("neuron", how="all") for each in pair]
        if missing == "drop_neurons":
            pair = [each.dropna("neuron") for each in pair]
        ours, theirs = xr.align(*(each.dropna("stimulus") for each in pair), exclude="neuron")
        for area in ("V4", "IT") if by else (None,):
            for area_other in ("V4", "IT") if by else (None,):
                a = ours[:, ours["area"] == area] if by else ours
                b = theirs[:, theirs["area"] == area_other] if by else theirs
                where = {"area": area, "area_other": area_other} if by else {}
                yield {"time": time, **where}, oracles.measures(a, b, center)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@given(data=st.data(), schedule=schedules)
def test_route_agrees_with_the_definition(route, data, schedule):
    draw, reads = data.draw, Reads()
    center = draw(st.sampled_from(["stimulus", "neuron", None]))
    assume(not (route == "neuron tiles" and center == "neuron"))
    missing = draw(st.sampled_from(["raise", "drop_neurons", "drop_stimuli"]))
    by = draw(st.sampled_from([None, "area"]))
    size = draw(st.integers(6, 11)), draw(st.integers(1, 3))
    x = draw(sides(*size, missing))
    alone = route != "mixed" and draw(st.booleans())
    y = x if alone else draw(sides(*size, missing))
    options = {"by": by, "by_other": by, "center": center, "missing": missing}
    held = draw(disguised(x, reads)), None if alone else draw(disguised(y, reads))

    with forced(route, **schedule):
        plan = held[0].sim.plan(held[1], **options)
        result = held[0].sim.compare(held[1], **options)
    assert not reads.counts
    result = result.compute()

    assert plan.route == ("tiled" if "tiles" in route else route.split()[0])
    if all(each is None or each.chunks for each in held):
        assert reads.most == plan.passes
    tolerance = 1e-10 if x.dtype == y.dtype == np.float64 else 1e-5
    for where, values in expected_for(x, y, by, center, missing):
        oracles.assert_measures(result.sel(where), values, tolerance)


@pytest.mark.parametrize(
    ("route", "shape", "other_width", "memory"),
    [
        ("stimulus", (60, 900), 700, None),
        ("neuron", (900, 30), 20, None),
        ("mixed", (400, 10), 3000, None),
        pytest.param("tiled", (400, 500), 600, "2.5MB", marks=pytest.mark.slow),
        pytest.param("tiled", (2000, 300), 200, "3MB", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("center", ["stimulus", "neuron", None])
def test_planner_picks_the_route_by_shape_and_memory(route, shape, other_width, memory, center):
    reads = Reads()
    x, y = oracles.population(*shape), oracles.population(shape[0], other_width)
    lazy = [reads.of(each, {"stimulus": 100, "neuron": 100}) for each in (x, y)]
    if center == "neuron" and shape[0] == 2000:
        memory = "10MB"
    plan = lazy[0].sim.plan(lazy[1], memory=memory, center=center)
    result = lazy[0].sim.compare(lazy[1], memory=memory, center=center).compute()
    assert plan.route == route
    assert reads.most == plan.passes
    assert plan.passes == 1 or route == "tiled"
    oracles.assert_measures(result, oracles.measures(x, y, center))


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("stimuli", [[13], list(range(10, 20)), list(range(10, 30))])
def test_a_gap_is_named_wherever_blocks_end(route, value, stimuli):
    x = oracles.population(30, 6, neuron=list("abcdef"), area=[1, 0, 1, 0, 1, 0])
    x[stimuli, 4] = value
    y = oracles.population(30, 40)[::-1]
    with forced(route, tiles=3):
        lazy = x.chunk(stimulus=10, neuron=2).sim.cka(y, by="area")
    named = "|".join(map(str, stimuli))
    with pytest.raises(
        ValueError, match=rf"x is NaN or infinite at stimulus ({named}), neuron 'e'"
    ):
        lazy.compute()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("center", ["stimulus", None])
def test_what_is_dropped_leaves_no_trace(route, center):
    x, y = oracles.population(30, 6, dtype="f4"), oracles.population(30, 40, dtype="f4")
    x[0], y[0, 3] = 1e30, np.nan
    with forced(route):
        result = x.sim.compare(y, missing="drop_stimuli", center=center)
    oracles.assert_measures(result, oracles.measures(x[1:], y[1:], center), 1e-5)


@pytest.mark.parametrize("route", ROUTES)
def test_dropping_neurons_when_only_one_side_can_have_gaps(route):
    rng, drift = np.random.default_rng(0), np.linspace(0, 20, 40)[:, None]
    x, y = (
        xr.DataArray(values, dims=("stimulus", "neuron"))
        for values in (drift + rng.normal(size=(40, 6)), rng.poisson(drift + 1, (40, 5)))
    )
    for pair in (x, y), (y, x):
        with forced(route):
            result = pair[0].sim.compare(pair[1], missing="drop_neurons")
        oracles.assert_measures(result, oracles.measures(*pair, "stimulus"), 1e-5)
