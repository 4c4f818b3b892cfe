"""A presentation keeps its run, whichever others were rejected."""

import numpy as np
import pytest
import scipy.io
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import labeledsim as ls

SHOWN, RUN = np.tile(np.arange(4), 3), np.repeat([9, 10, 11], 4)


def rows(**coords):
    """Each value spells out its run and its stimulus."""
    values = (10.0 * RUN + SHOWN)[:, None]
    return ls.from_array(values, stimulus=SHOWN, **{k: ("stimulus", v) for k, v in coords.items()})


@pytest.mark.slow
@given(
    order=st.permutations(range(12)),
    n_rejected=st.integers(0, 3),
    labels=st.sampled_from([RUN, RUN / 2, RUN.astype(str), np.char.add("run", RUN.astype(str))]),
    name=st.sampled_from(["run", "trial"]),
    named=st.booleans(),
    lazy=st.booleans(),
)
def test_a_rejected_presentation_leaves_a_gap(order, n_rejected, labels, name, named, lazy):
    x = rows(onset=np.arange(12.0), **{name: labels}).isel(stimulus=order[n_rejected:])
    found = ls.to_trials(x.chunk(5) if lazy else x, trial=name if named else None)
    expected = (10.0 * RUN + SHOWN).copy()
    expected[order[:n_rejected]] = np.nan
    expected = xr.DataArray(expected.reshape(3, 4).T, {"stimulus": range(4)}, ("stimulus", "trial"))
    np.testing.assert_array_equal(found[..., 0], expected.sel(stimulus=found["stimulus"]))
    assert found["trial"].values.tolist() == found[name].values.tolist() == labels[::4].tolist()
    np.testing.assert_array_equal(found["onset"].isnull(), found[..., 0].isnull())


@pytest.mark.parametrize(
    "labels",
    [np.arange(12), np.arange(12) // 2, np.arange(12) // 6, np.where(SHOWN == 2, np.nan, RUN)],
    ids=["presentations", "short blocks", "long blocks", "incomplete"],
)
def test_other_coordinates_are_not_taken_for_runs(labels):
    found = ls.to_trials(rows(block=labels)[1:])
    assert "trial" not in found.coords
    np.testing.assert_array_equal(found.sel(stimulus=0).squeeze(), [100, 110, np.nan])


def test_coordinates_that_disagree_on_the_repeat_must_be_chosen_between():
    x = rows(block=RUN, day=RUN + 100, count=RUN - (SHOWN == 0))[1:]
    assert ls.to_trials(x.drop_vars("count"))["trial"].values.tolist() == [9, 10, 11]
    with pytest.raises(ValueError, match="Both 'block' and 'count'"):
        ls.to_trials(x)
    assert ls.to_trials(x, trial="block").sel(stimulus=0, trial=9).isnull()
    assert ls.to_trials(x.rename(block="run")).sel(stimulus=0, trial=9).isnull()


@pytest.mark.parametrize("blemish", [np.nan, 10])
def test_a_blemished_run_is_not_passed_over(blemish):
    x = rows(block=np.where(np.arange(12) == 11, blemish, RUN))
    with pytest.raises(ValueError, match="'block' seems to say which run"):
        ls.to_trials(x[1:])


def test_a_blank_may_come_many_times_in_each_run():
    shown, run = np.tile([0, 1, 2, 3, 4, 4, 4], 3), np.repeat([1, 2, 3], 7)
    x = ls.from_array(np.ones((21, 2)), stimulus=shown, run=run)
    assert ls.to_trials(x).sizes["trial"] == 9


def test_an_assembly_whose_repeats_are_unclear_opens_as_rows(tmp_path):
    coords = {"stimulus_id": SHOWN, "block": RUN, "position": (RUN + SHOWN) % 3}
    coords = {name: ("presentation", labels) for name, labels in coords.items()}
    xr.DataArray(rows().values, coords, ("presentation", "neuroid")).to_netcdf(tmp_path / "a.nc")
    found = ls.to_trials(ls.open(tmp_path / "a.nc"), trial="block")
    np.testing.assert_array_equal(found, ls.to_trials(rows()))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (rows(block=RUN), r"must be a coordinate along 'stimulus'; x has \['block'\]"),
        (rows(run=RUN // 10), "at most once, but run 1 repeats"),
        (rows(run=np.where(SHOWN, RUN, np.nan)), "3 rows have no 'run'"),
        (ls.from_array(np.ones((30, 1)), stimulus=np.arange(30) // 2, run=range(30)), "all NaN"),
    ],
)
def test_a_coordinate_that_cannot_be_the_repeat_is_refused(x, message):
    with pytest.raises(ValueError, match=message):
        ls.to_trials(x, trial="run")


def test_spike_counts_keep_their_runs():
    onsets = np.arange(1.0, 12)
    x = ls.from_spikes([[4.2, 4.3, 8.2]], onsets, (0, 0.5), stimulus=SHOWN[1:], run=RUN[1:])
    np.testing.assert_array_equal(x.sel(stimulus=0).squeeze(), [np.nan, 2, 1])


def test_an_assembly_keeps_its_repetitions(tmp_path):
    kept = [1, 2, 4, 7, 8, 11]
    coords = {"stimulus_id": SHOWN, "repetition": RUN}
    coords = {name: ("presentation", labels) for name, labels in coords.items()}
    assembly = xr.DataArray(rows().values, coords, ("presentation", "neuroid"))
    assembly[kept].to_netcdf(tmp_path / "a.nc")
    expected = np.where(np.isin(range(12), kept), 10.0 * RUN + SHOWN, np.nan).reshape(3, 4).T
    np.testing.assert_array_equal(ls.open(tmp_path / "a.nc").sortby("stimulus")[..., 0], expected)


def test_a_rejected_presentation_of_real_fmri_is_the_same_as_nan(data):
    study = scipy.io.loadmat(data / "formats" / "data_recipe_finger7T.mat")
    values, finger, run = (study[name][0, 0] for name in ("Y", "condVec", "partVec"))
    whole = ls.from_array(values, stimulus=finger.ravel(), run=("stimulus", run.ravel()))

    def results(x):
        ours, theirs = x[..., :1000], x[..., 1000:]
        corrected = ours.sim.compare(theirs, correct=True, sampled="both")
        return [
            x.sim.rdm("crossvalidated").sortby(["stimulus", "stimulus_other"]),
            x.sim.participation_ratio(correct="noise"),
            corrected[["cka", "ensd", "pr"]].to_dataarray(),
            x.noise.summary()["reliability"],
        ]

    for row in range(len(values)):
        by_hand = np.full((finger.max(), run.max(), values.shape[1]), np.nan)
        others = np.arange(len(values)) != row
        by_hand[finger[others, 0] - 1, run[others, 0] - 1] = values[others]
        by_hand = ls.from_array(by_hand, ("stimulus", "trial", "neuron"), stimulus=range(1, 6))
        found, expected = results(ls.to_trials(whole[others])), results(by_hand)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-8, 1e-12)
        assert 2.1 < found[1] < 2.4
