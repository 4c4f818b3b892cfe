"""How often chunks are read, and how much memory that takes."""

import subprocess
import sys

import dask
import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from tests import oracles
from tests.harness import Reads, forced


@pytest.mark.parametrize("shape", [(40, 600), (3000, 24)])
@pytest.mark.parametrize("center", ["stimulus", "neuron", None])
def test_one_read_serves_all_groups_and_several_results(shape, center):
    reads, groups = Reads(), np.arange(shape[1]) % 3
    chunks = {"stimulus": shape[0] // 4, "neuron": shape[1] // 4}
    x, y = (reads.of(oracles.population(*shape, seed=seed, area=groups), chunks) for seed in (1, 2))
    results = (
        x.sim.ensd(y, by="area", by_other="area", center=center),
        x.sim.cka(y, center=center),
        x.sim.compare(y[::-1], center=center),
        x.sim.distance(by_other="area", center=center),
        x.sim.participation_ratio(center=center),
    )
    assert not reads.counts
    dask.compute(*results)
    assert set(reads.counts.values()) == {1}


def test_two_results_of_different_kinds_share_their_reads():
    reads = Reads()
    x, y = (reads.of(oracles.population(40, 600, seed=seed), {"neuron": 600}) for seed in (1, 2))
    dask.compute(x.sim.compare(y), x.sim.participation_ratio(), x.sim.gram())
    assert set(reads.counts.values()) == {1}


def test_keys_depend_on_the_question_alone():
    x, y = oracles.population().chunk(neuron=7), oracles.population(seed=1)
    assert x.sim.cka(y).data.name == x.copy().sim.cka(y.copy()).data.name
    others = x.sim.cka(y + 1), x.sim.cka(y, center=None), x.sim.ensd(y), x.sim.cka(y)
    assert len({each.data.name for each in others}) == 4


def test_one_stimulus_a_chunk_is_read_again_only_if_it_cannot_be_held():
    x = oracles.population(20, 40_000)
    for memory, again in ((None, False), ("6MB", True)):
        reads = Reads()
        lazy = reads.of(x, {"stimulus": 1})
        plan, result = lazy.sim.plan(memory=memory), lazy.sim.compare(memory=memory).compute()
        assert reads.most == plan.passes
        assert (plan.passes > 1) == again
        oracles.assert_measures(result, oracles.measures(x, x))


def test_a_refusal_names_an_amount_that_works():
    x = oracles.population(40, 300).chunk(neuron=150)
    with pytest.raises(MemoryError, match=r"needs at least .* Pass memory=\d+") as refusal:
        x.sim.participation_ratio(memory="10kB")
    needed = int(str(refusal.value).split("memory=")[1].split()[0])
    found = x.sim.participation_ratio(memory=needed)
    np.testing.assert_allclose(found, oracles.measures(x, x)["pr"], 1e-10)


def test_a_file_opened_without_chunks_is_streamed(tmp_path):
    x = oracles.population(100, 30_000).expand_dims(trial=2)
    x.to_netcdf(tmp_path / "x.nc")
    with xr.open_dataarray(tmp_path / "x.nc") as opened:
        assert opened.sim.plan(memory="120MB").passes == 1
        result = opened.sim.compare()
        assert not opened.variable._in_memory
    assert isinstance(result["pr"].data, np.ndarray)
    oracles.assert_measures(result, oracles.measures(x[0], x[0]))


@pytest.mark.slow
def test_a_cluster_reads_again_from_persisted_and_derived_arrays(client):
    x, y = oracles.population(300, 200), oracles.population(300, 250)
    held, derived = x.chunk(100).persist(), (y.chunk(100) * 2).chunk(neuron=125)
    assert held.sim.plan(derived, memory="1.6MB").passes > 1
    oracles.assert_measures(
        held.sim.compare(derived, memory="1.6MB").compute(), oracles.measures(x, y)
    )


def test_a_cluster_can_revisit_a_peer_to_peer_rechunk(client):
    x = oracles.population(30, 40)
    with dask.config.set({"array.rechunk.method": "p2p"}), forced("stimulus tiles"):
        result = x.chunk(stimulus=3).chunk(stimulus=-1, neuron=8).sim.compare()
    oracles.assert_measures(result.compute(), oracles.measures(x, x))


def test_the_amount_is_right_for_chunks_that_we_choose():
    x = xr.DataArray(np.zeros((2000, 3, 3000), "f4"), dims=("stimulus", "trial", "neuron"))
    y = x[:, 0].chunk(100)
    with pytest.raises(MemoryError) as refusal:
        x.sim.plan(y, memory="10kB")
    needed = int(str(refusal.value).split("memory=")[1].split()[0])
    assert x.sim.plan(y, memory=needed).peak_memory <= needed


def test_a_table_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError):
        oracles.population(40, 6000, area=np.arange(6000) // 2).sim.cka(by="area", memory="250MB")


def test_joined_arrays_can_be_read_again():
    x = oracles.population(30, 20)
    joined = xr.concat([x[:, :8].chunk(), x[:, 8:].chunk()], "neuron")
    with forced("stimulus tiles"):
        oracles.assert_measures(joined.sim.compare().compute(), oracles.measures(x, x))


def test_default_memory_is_half_of_a_workers(client):
    x, _ = ls.datasets.power_law(30_000, 100_000)
    assert 2e8 < x.sim.plan().peak_memory <= 1e9


_MEASURE = """
import sys, dask, labeledsim as ls
dask.config.set(num_workers=2)
def resident(field):
    return 1024 * int(open("/proc/self/status").read().split(field)[1].split()[0])
x, y = ls.open(sys.argv[1]), ls.open(sys.argv[2])
options = eval(sys.argv[3])
x[:50, ..., :50].sim.compare(y[:50, ..., :50]).compute()
plan, lazy, before = x.sim.plan(y, **options), x.sim.compare(y, **options), resident("VmRSS:")
lazy.compute()
print(plan.route, plan.peak_memory, resident("VmHWM:") - before)
"""


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("route", "shape", "other_width", "trials", "options"),
    [
        ("stimulus", (1500, 30_000), 30_000, None, {}),
        # Enough blocks that both threads are sure to sort one at the same moment.
        ("stimulus", (1000, 90_000), 90_000, None, {"by": "area", "by_other": "area"}),
        ("stimulus", (100, 40_000), 40_000, 10, {}),
        ("neuron", (60_000, 800), 800, None, {}),
        ("mixed", (2500, 20), 20_000, None, {}),
        ("tiled", (5000, 6000), 6000, None, {"memory": "250MB"}),
    ],
)
def test_measured_peak_lies_between_half_the_plan_and_all_of_it(
    tmp_path, route, shape, other_width, trials, options
):
    for name, width in (("x", shape[1]), ("y", other_width)):
        x, _ = ls.datasets.power_law(shape[0], width, n_dims=10, n_trials=trials)
        ls.save(x.assign_coords(area=("neuron", np.arange(width) % 4)), tmp_path / f"{name}.zarr")
    command = [
        sys.executable,
        "-c",
        _MEASURE,
        tmp_path / "x.zarr",
        tmp_path / "y.zarr",
        repr(options),
    ]
    chosen, planned, measured = subprocess.check_output(command, text=True).split()
    print(int(measured) / int(planned), int(planned) / 1e6)
    assert chosen == route
    assert int(planned) / 2 <= int(measured) <= int(planned)
