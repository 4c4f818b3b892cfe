"""Recordings of different stimuli, joined on all of them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import labeledsim as ls
from labeledsim.io.stores import archives
from tests.harness import Reads
from tests.io.test_archives import DIMS, saved


def recording(stimuli, n_trials=2, dtype=np.int16, seed=0):
    counts = np.random.default_rng(seed).integers(0, 100, (len(stimuli), n_trials, 3))
    return ls.from_array(counts.astype(dtype), DIMS, stimulus=list(stimuli), trial=range(n_trials))


@pytest.mark.parametrize(("dtype", "padded"), [("int16", "f4"), ("int32", "f8"), ("f4", "f4")])
def test_it_agrees_with_xarray(tmp_path, dtype, padded):
    parts = [
        recording(stimuli, n_trials, dtype, seed=n_trials)
        for stimuli, n_trials in (("dcab", 2), ("bfe", 3), ("g", 1))
    ]
    x = ls.open(saved(tmp_path, parts[0], parts[1].transpose(*DIMS[::-1]), parts[2]), join="outer")
    assert (bool(x.chunks), x.dtype) == (True, padded)
    assert x["stimulus"].values.tolist() == list("dcabfeg")
    expected = xr.concat(parts, "neuron", join="outer")
    xr.testing.assert_equal(x.drop_vars("recording").sortby("stimulus"), expected)


def test_it_is_lazy_and_reads_each_chunk_once():
    reads, parts = Reads(), [recording(range(start, start + 30)) for start in (20, 0, 40)]
    lazy = {str(at): reads.of(x, {"stimulus": 7}) for at, x in enumerate(parts)}
    x = archives.joined(lazy, "outer")
    assert not reads.most
    xr.testing.assert_equal(
        x.drop_vars("recording").compute(), xr.concat(parts, "neuron", join="outer")
    )
    assert reads.most == 1


def test_the_same_stimuli_stay_integers(tmp_path):
    paths = saved(tmp_path, recording("abc"), recording("cab"))
    x = ls.open(paths, join="outer")
    xr.testing.assert_identical(x, ls.open(paths))
    assert x.dtype == np.int16


def test_coordinates_of_the_stimuli_are_merged_unless_they_disagree(tmp_path):
    def along(**coords):
        return {name: ("stimulus", values) for name, values in coords.items()}

    big = 2**60
    a = recording("ab").assign_coords(along(id=[big, big + 1], kind=["cat", "dog"], order=[0, 1]))
    b = recording("cb").assign_coords(
        along(id=[big + 2, big + 1], kind=["horse", "dog"], order=[1, 0])
    )
    x = ls.open(saved(tmp_path, a, b.assign_coords(along(own=[5, 6]))), join="outer")
    assert set(x.coords) == {"stimulus", "trial", "id", "kind", "recording"}
    assert x["id"].values.tolist() == [big, big + 1, big + 2]
    assert x["kind"].values.tolist() == ["cat", "dog", "horse"]


def test_stacked_stimuli_are_matched_by_their_levels(tmp_path):
    def stacked(labels, names):
        index = pd.MultiIndex.from_tuples(labels, names=names)
        coords = xr.Coordinates.from_pandas_multiindex(index, "stimulus")
        return recording("ab").drop_vars("stimulus").assign_coords(coords)

    a, b = (
        stacked([("p", 1), ("p", 0)], ["clip", "frame"]),
        stacked([(0, "q"), (1, "p")], ["frame", "clip"]),
    )
    x = ls.open(saved(tmp_path, a, b), join="outer")
    assert x.indexes["stimulus"].tolist() == [("p", 1), ("p", 0), ("q", 0)]
    np.testing.assert_array_equal(x[[2, 0], :, 3:], b)


def test_trials_that_were_closed_up_are_still_refused(tmp_path):
    onsets = np.arange(8.0).reshape(4, 2)
    a = recording("abc").assign_coords(onset=(DIMS[:2], onsets[:3]))
    b = recording("bcd").assign_coords(onset=(DIMS[:2], onsets[1:, ::-1]))
    with pytest.raises(ValueError, match="same presentations in different trials"):
        ls.open(saved(tmp_path, a, b), join="outer")


@pytest.mark.parametrize("misspelt", [["1 ", "3"], [1, 3]])
def test_labels_that_look_alike_are_kept_apart_with_a_warning(tmp_path, misspelt):
    with pytest.warns(RuntimeWarning, match="kept apart from an earlier '1'"):
        x = ls.open(saved(tmp_path, recording("12"), recording(misspelt)), join="outer")
    assert set(x["stimulus"].values.tolist()) == {"1", "2", *misspelt}


@pytest.mark.parametrize(("stimuli", "join"), [("bc", "exact"), ("cd", "exact"), ("cd", "inner")])
def test_the_error_for_other_stimuli_suggests_it(tmp_path, stimuli, join):
    with pytest.raises(ValueError, match=r"join='outer'.*missing='per_group'"):
        ls.open(saved(tmp_path, recording("ab"), recording(stimuli)), join=join)


def test_it_needs_labels(tmp_path):
    paths = saved(tmp_path, recording("ab"), recording("abc").drop_vars("stimulus"))
    with pytest.raises(ValueError, match="Only x has 'stimulus' labels"):
        ls.open(paths, join="outer")
