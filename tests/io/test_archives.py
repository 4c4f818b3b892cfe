"""Many stores, one a recording, stream as one does."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from labeledsim.io.chunks import streaming_chunk
from labeledsim.io.stores import archives
from tests.harness import Reads

DIMS = ("stimulus", "trial", "neuron")
STIMULI = [f"image{number}" for number in range(40)]
WAYS = {
    "list": ls.open,
    "concat": lambda paths: xr.concat([ls.open(each) for each in paths], "neuron", join="outer"),
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("archive")
    edges = np.cumsum([0, *rng.integers(2, 60, 200)])
    counts = rng.poisson(rng.gamma(2, size=(40, 1, edges[-1])), (40, 3, edges[-1]))
    whole = ls.from_array(counts.astype(np.int16), DIMS, stimulus=STIMULI)
    parts = [whole[rng.permutation(40), :, edges[at] : edges[at + 1]] for at in range(200)]
    paths = [folder / f"day{at}.zarr" for at in range(200)]
    for part, path in zip(parts, paths, strict=True):
        ls.save(part, path)
    return whole, paths


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_200_stores_in_different_orders_are_each_read_once(archive, way, monkeypatch):
    whole, paths = archive
    reads, read_bytes = Counter(), Path.read_bytes

    def counted(file):
        reads.update([file] if "response/c" in file.as_posix() else [])
        return read_bytes(file)

    monkeypatch.setattr(Path, "read_bytes", counted)
    x = WAYS[way](paths)
    result, half = (each.sim.compare(whole[..., :50]) for each in (x, WAYS[way](paths[:100])))
    assert (x.dtype, x.data.npartitions, len(reads)) == (np.int16, 200, 0)
    tasks, half_the_tasks = (len(each["cka"].data.dask) for each in (result, half))
    assert tasks <= min(2.1 * half_the_tasks, 12 * 200)
    xr.testing.assert_allclose(result.compute(), whole.sim.compare(whole[..., :50]), rtol=1e-5)
    assert list(reads.values()) == [1] * 200
    xr.testing.assert_equal(x.sel(stimulus=STIMULI).reset_coords(drop=True), whole)


@pytest.mark.parametrize("n_neurons", [30, 300, 3000])
def test_recordings_are_stored_with_their_stimuli_in_one_chunk(n_neurons):
    sizes = {"stimulus": 5000, "trial": 10, "neuron": n_neurons}
    assert streaming_chunk(sizes, np.dtype("float32"))[:2] == (5000, 10)


@pytest.mark.parametrize("shuffled", [False, True])
def test_recordings_chunked_by_row_do_not_splinter_each_other(shuffled):
    rng, reads = np.random.default_rng(0), Reads()
    whole = ls.from_array(rng.random((120, 60)), stimulus=range(120))
    parts = {
        str(at): reads.of(
            whole[rng.permutation(120) if shuffled and at else slice(None), 3 * at : 3 * at + 3],
            {"stimulus": 30 + at},
        )
        for at in range(20)
    }
    x = archives.joined(parts, "exact")
    assert x.data.npartitions <= 4 * 20
    np.testing.assert_array_equal(x, whole)
    assert reads.most == 1


def saved(folder, *recordings):
    paths = [folder / f"day{number}.zarr" for number in range(len(recordings))]
    for x, path in zip(recordings, paths, strict=True):
        ls.save(x, path)
    return paths


def test_other_stimuli_are_an_error_unless_the_shared_are_asked_for(tmp_path):
    x = ls.from_array(np.arange(10).reshape(5, 2), stimulus=list("abcde"))
    paths = saved(tmp_path, x, x[[4, 2, 1, 0]], x[1:].T)
    with pytest.raises(ValueError, match=r"day1.zarr \(other\) differ.*4 shared.*join='inner'"):
        ls.open(paths)
    shared = ls.open(paths, join="inner")
    assert shared["stimulus"].values.tolist() == list("bce")
    np.testing.assert_array_equal(shared, np.tile(x.sel(stimulus=list("bce")), 3))
    with pytest.raises(ValueError, match="NaN"):
        WAYS["concat"](paths).sim.cka().compute()


def test_trials_are_padded_and_labels_find_their_place(tmp_path):
    values = np.arange(12, dtype=np.uint8).reshape(2, 3, 2)
    a = ls.from_array(values, DIMS, stimulus=["p", "q"], area=["V1", "V2"], animal="m1", lab="z")
    a = a.assign_coords(kind=("stimulus", [0, 1]), pupil=(DIMS[:2], values[..., 0]))
    b = a[::-1, :2, :1].assign_coords(area="IT", animal="m2", depth=("neuron", [0.5]))
    x = ls.open(saved(tmp_path, a.assign_attrs(day=1, rig=2), b.assign_attrs(day=2, rig=2)))
    padded = np.concatenate([values, np.where([[1], [1], [0]], values[..., :1], np.nan)], -1)
    expected = ls.from_array(
        padded,
        DIMS,
        stimulus=["p", "q"],
        kind=("stimulus", [0, 1]),
        area=["V1", "V2", "IT"],
        animal=("neuron", ["m1", "m1", "m2"]),
        depth=("neuron", [np.nan, np.nan, 0.5]),
        recording=("neuron", ["day0", "day0", "day1"]),
        lab="z",
    )
    xr.testing.assert_identical(x, expected.assign_attrs(rig=2))


def test_labelled_trials_are_matched_and_stacked_neurons_kept(tmp_path):
    a = ls.from_array(np.array([[[1], [2]]]), DIMS, trial=[1, 2], area=["V1"], unit=("neuron", [5]))
    a = a.set_index(neuron=["area", "unit"])
    x = ls.open(saved(tmp_path, a, a.assign_coords(trial=[3, 1])))
    np.testing.assert_array_equal(x.sel(trial=[1, 2, 3])[0], [[1, 2], [2, np.nan], [np.nan, 1]])
    assert x.indexes["neuron"].tolist() == [("V1", 5)] * 2


def test_lists_that_cannot_be_joined(tmp_path):
    x = ls.from_array(np.ones((2, 2, 2)), DIMS)
    paths = saved(tmp_path, x, x[:, 0])
    for wrong, message in (([], "empty"), (paths[:1] * 2, "more than once"), (paths, "same dims")):
        with pytest.raises(ValueError, match=message):
            ls.open(wrong)


def test_an_archive_grows_with_its_names_and_long_ids(tmp_path):
    x, ids = ls.from_array(np.ones((3, 2))), [2**60, 2**60 + 1]
    *old, new = saved(tmp_path, x.assign_coords(cell=("neuron", ids)), x, x)
    ls.save(ls.open(old), tmp_path / "old.zarr")
    grown = ls.open([tmp_path / "old.zarr", new])
    assert grown["recording"].values[::2].tolist() == ["day0", "day1", "day2"]
    assert grown["cell"].values[:2].tolist() == ids
