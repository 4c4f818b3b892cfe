"""Rows of presentations become trials without being loaded or splintered."""

import tracemalloc
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import labeledsim as ls
from labeledsim.engine.resources import Resources
from labeledsim.io.arrays import gathering
from tests.harness import Reads, chunkings


def by_loop(values, shown):
    stimuli = list(dict.fromkeys(shown))
    expected = np.full((len(stimuli), np.bincount(shown).max(), *values.shape[1:]), np.nan)
    for number, stimulus in enumerate(stimuli):
        trials = values[np.equal(shown, stimulus)]
        expected[number, : len(trials)] = trials
    return expected


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=40),
    st.booleans(),
    st.sampled_from(["numpy", "dask", "zarr", "zarr by row"]),
    st.sampled_from([8, 64, 10**6]),
    st.sampled_from([400, 10**6]),
    st.data(),
)
def test_any_layout_gives_the_trials_of_a_loop(shown, in_order, kind, chunk_bytes, memory, data):
    shown = sorted(shown) if in_order else shown
    values = np.arange(len(shown) * 6, dtype=np.int16).reshape(-1, 3, 2)
    x = xr.DataArray(values, dims=("row", "neuron", "bin"))
    x = x.transpose(*data.draw(st.permutations(x.dims)))
    if kind == "dask":
        x = x.chunk(data.draw(chunkings(x)))
    elif kind != "numpy":
        unit = [1 if kind == "zarr by row" and dim == "row" else 3 for dim in x.dims]
        with patch("labeledsim.io.arrays.containers.read_chunk", return_value=(3, 3, 3)):
            x = ls.from_array(zarr.create_array({}, data=x.values, chunks=unit), x.dims)
    with patch.multiple(
        gathering,
        CHUNK_BYTES=chunk_bytes,
        _MOST_SLICES=2,
        find_resources=lambda *_, **__: Resources(memory, 2, 2),
    ):
        trials = ls.to_trials(x.assign_coords(image=("row", shown)), by="image")
    np.testing.assert_array_equal(trials.transpose(..., "neuron", "bin"), by_loop(values, shown))


@pytest.fixture(scope="module")
def rows():
    """240 MB: 300 stimuli, shown 9 or 10 times in random order."""
    rng = np.random.default_rng(0)
    shown = rng.permutation(np.arange(2990) % 300)
    return ls.from_array(rng.random((2990, 20_000), np.float32), stimulus=shown)


@pytest.fixture(scope="module")
def expected(rows):
    means = np.stack([rows.values[rows["stimulus"] == each].mean(0) for each in range(300)])
    return float(ls.from_array(means).sim.participation_ratio())


def peak_while(compute):
    tracemalloc.start()
    try:
        return float(compute()), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chunks", "in_order", "held"),
    [
        ({"neuron": 500}, False, 0.5),
        ({"stimulus": 750, "neuron": 2000}, False, 0.75),
        ({"stimulus": 75}, True, 0.75),
        ({"stimulus": 75}, False, 1.5),
    ],
    ids=["by neuron", "in tiles", "by row, in order", "by row, shuffled"],
)
def test_each_chunk_is_read_once_by_a_linear_graph(rows, expected, chunks, in_order, held):
    reads = Reads()
    rows = reads.of(rows.sortby("stimulus") if in_order else rows, chunks)
    trials = ls.to_trials(rows)
    assert not reads.counts
    assert trials.data.npartitions <= rows.data.npartitions == 40
    assert len(trials.data.dask) <= 4 * 40
    found, peak = peak_while(trials.sim.participation_ratio().compute)
    assert found == pytest.approx(expected, rel=1e-5)
    assert (reads.most, len(reads.counts)) == (1, 40)
    assert peak < held * rows.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["memory map", "a row a chunk", "too large to hold"])
def test_shuffled_rows_in_a_file_are_not_held(rows, kind, tmp_path, monkeypatch):
    if kind == "memory map":
        np.save(tmp_path / "a.npy", rows.values)
        source = np.load(tmp_path / "a.npy", "r")
    else:
        file = pytest.importorskip("h5py").File(tmp_path / "a.h5", "w")
        unit = (1 if kind == "a row a chunk" else 75, 20_000)
        source = file.create_dataset("a", data=rows.values, chunks=unit)
    monkeypatch.setattr("labeledsim.io.arrays.containers.read_chunk", lambda *_: (75, 20_000))
    if kind == "too large to hold":
        limited = Resources(rows.nbytes, 2, 2)
        monkeypatch.setattr(gathering, "find_resources", lambda *_, **__: limited)
    trials = ls.to_trials(ls.from_array(source, stimulus=rows["stimulus"].values))
    found, peak = peak_while(trials.isel(neuron=7).astype(float).sum().compute)
    assert found == pytest.approx(rows.values[:, 7].sum(dtype=float), rel=1e-10)
    assert peak < rows.nbytes / 2


@pytest.mark.slow
def test_shuffled_rows_of_a_derived_array_are_made_again_and_not_held(rows, monkeypatch):
    reads, narrow = Reads(), rows[:, :5000]
    limited = Resources(narrow.nbytes // 2, 2, 2)
    monkeypatch.setattr(gathering, "CHUNK_BYTES", 2**20)
    monkeypatch.setattr(gathering, "find_resources", lambda *_, **__: limited)
    trials = ls.to_trials(reads.of(narrow, {"stimulus": 100}) * 2)
    found, peak = peak_while(trials.sim.participation_ratio().compute)
    assert found == pytest.approx(float(ls.to_trials(narrow).sim.participation_ratio()), rel=1e-5)
    assert peak < 0.75 * narrow.nbytes


def test_a_blank_with_many_repeats_does_not_make_one_huge_task(monkeypatch):
    monkeypatch.setattr(gathering, "CHUNK_BYTES", 2**18)
    values, shown = np.random.default_rng(0).random((200, 128)), np.arange(200).clip(0, 100)
    trials = ls.to_trials(ls.from_array(da.from_array(values, -1), stimulus=shown))
    found, peak = peak_while(trials.sum().compute)
    assert found == pytest.approx(values.sum(), rel=1e-10)
    assert peak < trials.nbytes / 2


def test_a_persisted_array_is_not_read_again(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.arange(12.0).reshape(6, 2))
    monkeypatch.setattr("labeledsim.io.arrays.containers.read_chunk", lambda *_: (2, 2))
    monkeypatch.setattr(gathering, "CHUNK_BYTES", 16)
    opened = ls.open(tmp_path / "a.npy").assign_coords(stimulus=[0, 1, 2, 2, 1, 0])
    held, expected = opened.persist(), ls.to_trials(opened).values
    (tmp_path / "a.npy").unlink()
    np.testing.assert_array_equal(ls.to_trials(held), expected)


@pytest.mark.slow
@pytest.mark.parametrize("memory", [300, 10**6])
def test_workers_gather_from_chunks_and_from_files(memory, tmp_path, client, monkeypatch):
    monkeypatch.setattr(gathering, "find_resources", lambda *_, **__: Resources(memory, 1, 2))
    values, shown = np.arange(24.0).reshape(12, 2), [0, 1, 2, 3, 2, 1, 0, 3, 1, 1, 4, 0]
    np.save(tmp_path / "a.npy", values)
    monkeypatch.setattr("labeledsim.io.arrays.containers.read_chunk", lambda *_: (2, 2))
    monkeypatch.setattr(gathering, "CHUNK_BYTES", 32)
    derived = da.from_array(values, 3).rechunk(2) + 0
    for source in (np.load(tmp_path / "a.npy", "r"), da.from_array(values, 2).persist(), derived):
        trials = ls.to_trials(ls.from_array(source, stimulus=shown))
        np.testing.assert_array_equal(trials.compute(), by_loop(values, shown))


def test_a_file_opened_without_chunks_is_not_loaded(tmp_path):
    ls.from_array(np.eye(4), stimulus=[0, 1, 1, 0]).to_netcdf(tmp_path / "a.nc")
    with xr.open_dataarray(tmp_path / "a.nc") as source:
        trials = ls.to_trials(source)
        assert trials.chunks is not None
        np.testing.assert_array_equal(trials, by_loop(np.eye(4), [0, 1, 1, 0]))
        assert not source.variable._in_memory
