import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import labeledsim as ls
from tests.harness import ROUTES, Reads, disguised, forced, schedules
from tests.oracles import assert_measures, measures, population

AREAS = np.array(["V4", "IT", "IT", "V4"] * 5)
X, Y = population(area=AREAS), population(seed=1, area=AREAS)


def normal(seed=0, **sizes):
    values = np.random.default_rng(seed).normal(size=list(sizes.values()))
    return xr.DataArray(values, {dim: np.arange(size) for dim, size in sizes.items()})


def test_groups_come_in_order_of_appearance_and_the_second_is_suffixed():
    result = X.sim.compare(Y, by="area", by_other="area")
    assert result["cka"].dims == ("area", "area_other")
    assert (result["pr"].dims, result["pr_other"].dims) == (("area",), ("area_other",))
    assert result["area_other"].values.tolist() == ["V4", "IT"]
    assert_measures(
        result.sel(area="IT", area_other="V4"), measures(X[:, AREAS == "IT"], Y[:, AREAS == "V4"])
    )


def test_groups_as_a_padded_dim_equal_groups_as_a_coordinate():
    x = X[:, :19]
    parts = [x[:, x["area"] == area].drop_vars("area") for area in ("V4", "IT")]
    parts = [part.pad(neuron=(0, 12 - part.sizes["neuron"])) for part in parts]
    padded = xr.concat(parts, pd.Index(["V4", "IT"], name="area"))
    xr.testing.assert_allclose(padded.sim.compare(by="area"), x.sim.compare(by="area"))
    xr.testing.assert_allclose(
        padded.sim.participation_ratio(), x.sim.participation_ratio(by="area")
    )


def test_one_array_may_be_grouped_two_ways():
    x = X.assign_coords(depth=("neuron", np.arange(20) // 10))
    result = x.chunk(neuron=7).sim.compare(by="area", by_other="depth").compute()
    assert_measures(result.sel(area="IT", depth=1), measures(X[:, AREAS == "IT"], X[:, 10:]))


def test_an_area_of_padding_alone_is_nan():
    result = X.where(X["area"] == "IT").chunk().sim.compare(Y, by="area").compute()
    assert result["status"].values.tolist() == ["x has no neurons", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data(), schedule=schedules)
def test_several_dims_in_every_role(route, data, schedule):
    x = normal(stimulus=4, trial=3, time=2, bin=2, session=2, channel=2, row=3)
    y = normal(1, stimulus=4, trial=3, time=2, bin=2, seed_=2, unit=5)
    x[1, 2, 0] = y[3, 0, :, 1] = np.nan  # Padded trials, which differ between time bins.
    held = [data.draw(disguised(each, Reads())) for each in (x, y[:, ::-1, ::-1])]
    with forced(route, **schedule):
        result = (
            held[0]
            .sim.compare(
                held[1], dim=("stimulus", "trial"), feature=("channel", "row"), feature_other="unit"
            )
            .compute()
        )
    for time, bin_ in np.ndindex(2, 2):
        a = x.sel(time=time, bin=bin_, session=1).values.reshape(12, 6)
        b = y.sel(time=time, bin=bin_, seed_=0).values.reshape(12, 5)
        shown = np.isfinite(a[:, 0] + b[:, 0])
        assert_measures(
            result.sel(time=time, bin=bin_, session=1, seed_=0), measures(a[shown], b[shown])
        )


def test_dim_trial_gives_a_value_for_each_stimulus():
    x, y = normal(stimulus=3, trial=9, neuron=4), normal(1, stimulus=3, trial=9, neuron=5)
    x[0, 6:] = y[0, 6:] = x[2] = np.nan
    with pytest.warns(RuntimeWarning, match="no stimuli are left, stimulus=2"):
        result = x.sim.compare(y, dim="trial")
    assert_measures(result.sel(stimulus=0), measures(x[0, :6], y[0, :6]))
    assert_measures(result.sel(stimulus=1), measures(x[1], y[1]))


def test_the_only_dim_left_over_is_the_population():
    assert_measures(X.rename(neuron="voxel").sim.compare(Y.rename(neuron="unit")), measures(X, Y))


def test_results_keep_coordinates_and_record_options():
    x = X.expand_dims(time=[1, 2]).assign_coords(phase=("time", ["a", "b"]), animal="m1", cka="old")
    result = x.sim.cka(Y.assign_coords(animal="m2"), center=None)
    assert (result["phase"].values.tolist(), result["animal"], result["animal_other"]) == (
        ["a", "b"],
        "m1",
        "m2",
    )
    assert (result.name, result.attrs["estimator"], result.attrs["center"]) == (
        "cka",
        "cka",
        "none",
    )


def test_methods_are_the_functions():
    for name in set(ls.sim.__all__) - {"Plan"}:
        assert getattr(X.sim, name).__wrapped__ is getattr(ls.sim, name)
        assert "memory : int or str" in getattr(X.sim, name).__doc__


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (X, {"by": "region"}, ValueError, "by='region' is not a coordinate.*'area'"),
        (X, {"by": [["area"]]}, TypeError, "must be one name"),
        (
            X.assign_coords(clip=X["stimulus"] // 8),
            {"by": "clip"},
            ValueError,
            "must label the neurons",
        ),
        (
            X.assign_coords(area=("neuron", [None, "a"] * 10)),
            {"by": "area"},
            ValueError,
            "10 neurons have no",
        ),
        (X.rename(area="status"), {"by": "status"}, ValueError, "name of a result variable"),
        (X, {"dim": "image"}, ValueError, "no dim 'image'"),
        (X, {"dim": ()}, ValueError, "at least one"),
        (X, {"feature": "stimulus"}, ValueError, "in both"),
        (normal(stimulus=64, a=2, b=2), {}, ValueError, r"any of \('a', 'b'\) could be"),
        (X, {"centre": None}, TypeError, "Did you mean 'center'"),
        (X, {"center": True}, ValueError, "center must be one of"),
        (X, {"join": "outer"}, ValueError, "join must be one of"),
        (X, {"missing": "drop"}, ValueError, "missing must be one of"),
        (X, {"memory": "lots"}, ValueError, "such as '4GB'"),
        (X, {"memory": -1}, ValueError, "positive"),
        (X * 1j, {}, TypeError, "real numbers"),
        (X[:, :0], {}, ValueError, "empty along 'neuron'"),
        (X.values, {}, TypeError, "ls.from_array"),
        (X.to_dataset(name="v"), {}, TypeError, "choose one of its variables"),
    ],
)
def test_bad_input_names_its_cause(x, options, error, message):
    with pytest.raises(error, match=message):
        ls.sim.compare(x, Y, **options)


def test_a_key_of_the_other_array_is_to_be_passed_as_by_other():
    x = ls.from_array(np.eye(4))
    with pytest.raises(ValueError, match="Pass by_other='layer'"):
        x.sim.cka(x.assign_coords(layer=("neuron", [0, 0, 1, 1])), by="layer")
