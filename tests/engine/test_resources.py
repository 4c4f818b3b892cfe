"""Plans follow the scheduler that will run them, and the limits of a batch job."""

import asyncio
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from math import inf
from pathlib import Path

import dask
import pytest
import xarray as xr
from distributed import Client

import labeledsim as ls
from labeledsim.engine import resources
from labeledsim.engine.cgroups import Limits, cgroup_limits
from labeledsim.engine.resources import Resources, find_resources
from tests.processes import in_fresh_process

GB = 10**9
ON_WORKERS = Resources(memory=GB, threads=1, slots=2)


@pytest.fixture(autouse=True)
def _large_machine(monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 512 * GB)
    monkeypatch.setattr(resources, "CPU_COUNT", 64)
    monkeypatch.setattr(resources, "cgroup_limits", lambda: Limits(inf, inf))
    with dask.config.set(num_workers=None):
        yield


@pytest.mark.parametrize("name", ["dask.distributed", "distributed", "Distributed", None])
def test_a_cluster_is_found_by_any_of_its_names(name, client):
    with dask.config.set(scheduler=name):
        assert find_resources(None, lazy=True) == ON_WORKERS
        assert find_resources(None, lazy=False) == Resources(256 * GB, 64, 64)


def test_a_client_that_is_not_the_default_counts_once_it_is_named(_cluster):  # noqa: PT019
    x, _ = ls.datasets.power_law(30_000, 100_000)
    with Client(_cluster, set_as_default=False) as client:
        assert find_resources(None, lazy=True).memory == 256 * GB
        for scheduler in (client, client.get):
            with dask.config.set(scheduler=scheduler):
                assert find_resources(None, lazy=True) == ON_WORKERS
                assert x.sim.plan().peak_memory <= GB


def test_a_result_can_be_built_for_an_asynchronous_client(_cluster):  # noqa: PT019
    x, _ = ls.datasets.power_law(20, 30)
    expected = x.compute().sim.participation_ratio().item()

    async def compute():
        async with Client(_cluster.scheduler_address, asynchronous=True) as client:
            return await client.compute(x.sim.participation_ratio().data)

    assert asyncio.run(compute()) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("settings", "threads"),
    [
        ({"scheduler": "sync"}, 1),
        ({"scheduler": "single-threaded", "num_workers": 4}, 1),
        ({"scheduler": dask.get}, 1),
        ({"scheduler": "threads"}, 64),
        ({"scheduler": "processes", "num_workers": 4}, 4),
        ({"scheduler": ThreadPoolExecutor(3)}, 3),
        ({"scheduler": "threads", "pool": ThreadPoolExecutor(5), "num_workers": 4}, 5),
    ],
)
def test_a_local_scheduler_is_followed_though_a_client_is_open(settings, threads, client):
    with dask.config.set(settings):
        assert find_resources(None, lazy=True) == Resources(256 * GB, threads, threads)


def test_a_pool_of_processes_in_the_settings_does_not_lose_an_eager_result():
    x = ls.datasets.power_law(100, 3000, n_trials=20, noise=1)[0].compute()
    with dask.config.set(num_workers=2):
        expected = x.noise.summary()
        with ProcessPoolExecutor(1) as pool, dask.config.set(pool=pool):
            xr.testing.assert_identical(x.noise.summary(), expected)


def test_a_batch_job_keeps_to_its_limits(monkeypatch):
    monkeypatch.setattr(resources, "cgroup_limits", lambda: Limits(8 * GB, 4))
    assert find_resources(None, lazy=False) == Resources(4 * GB, 4, 4)
    # Dask still starts a thread for each core that it sees, and each needs room for a block.
    assert find_resources(None, lazy=True) == Resources(4 * GB, 64, 64)


def test_local_workers_share_the_memory_of_a_batch_job(monkeypatch, client):
    monkeypatch.setattr(resources, "cgroup_limits", lambda: Limits(3 * GB, inf))
    assert find_resources(None, lazy=True).memory == pytest.approx(0.75 * GB, abs=1)


VERSION_1 = [
    "/ {}/memory rw,relatime shared:9 - cgroup cgroup rw,memory",
    "/ {}/cpuset rw - cgroup cgroup rw,cpuset",
    "/ {}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct",
    "/ {}/unified rw - cgroup2 cgroup2 rw",
]
VERSION_2 = ["/ / rw - ext4 /dev/sda1 rw", "/ {} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"]
JOBS = {
    "version 2, with limits on the job and looser ones on its step": (
        "0::/jobs/7/step/task",
        VERSION_2,
        {
            "jobs/memory.max": 100 * GB,
            "jobs/7/memory.max": 8 * GB,
            "jobs/7/cpu.max": "250000 100000",
            "jobs/7/step/memory.max": 9 * GB,
            "jobs/7/step/task/memory.max": "max",
            "jobs/7/step/task/cpu.max": "max 100000",
            "jobs/8/memory.max": GB,
        },
        (8 * GB, 3),
    ),
    "version 2, throttled below its hard limit": (
        "0::/a:b",
        VERSION_2,
        {"a:b/memory.max": 8 * GB, "a:b/memory.high": 6 * GB, "a:b/cpu.max": "5000 100000"},
        (6 * GB, 1),
    ),
    "version 1, with a group in each tree": (
        "5:cpuset:/other\n4:memory:/jobs/7/step\n3:cpu,cpuacct:/batch/7\n1:name=systemd:/\n0::/",
        VERSION_1,
        {
            "memory/jobs/7/memory.limit_in_bytes": 4 * GB,
            "memory/jobs/7/step/memory.limit_in_bytes": 2**63 - 4096,
            "memory/other/memory.limit_in_bytes": GB,
            "cpu,cpuacct/batch/cpu.cfs_quota_us": 100_000,
            "cpu,cpuacct/batch/cpu.cfs_period_us": 50_000,
            "cpu,cpuacct/batch/7/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/batch/7/cpu.cfs_period_us": 100_000,
        },
        (4 * GB, 2),
    ),
    "a container that sees only its own branch": (
        "4:memory:/containers/a1/job",
        ["/containers/a1 {}/memory ro - cgroup cgroup rw,memory"],
        {"memory/memory.limit_in_bytes": 5 * GB, "memory/job/memory.limit_in_bytes": 2 * GB},
        (2 * GB, inf),
    ),
    "no limit": ("0::/user", VERSION_2, {"user/memory.max": "max"}, (inf, inf)),
}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX file names")
@pytest.mark.parametrize("job", JOBS)
def test_the_tightest_limit_above_a_process_is_found(job, tmp_path):
    groups, mounts, limits, expected = JOBS[job]
    table = "\n".join(f"30 20 0:25 {mount.format(tmp_path)}" for mount in mounts)
    for name, text in {"proc/cgroup": groups, "proc/mountinfo": table, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup_limits(tmp_path / "proc") == expected


def test_a_system_without_control_groups_has_no_limit(tmp_path):
    assert cgroup_limits(tmp_path) == (inf, inf)


STORE = "fixtures/format-2/recording.zarr"


def with_query_planning():
    x = ls.from_array([[[1.0, 0], [1, 0]], [[-1, 0], [-1, 0]]], ("stimulus", "trial", "neuron"))
    assert x.sim.participation_ratio() == pytest.approx(1)
    lazy = x.chunk(neuron=1)
    methods = lazy.sim.cka, lazy.sim.spectrum, lazy.noise.summary, lazy.noise.residuals
    for call in (*methods, lambda: ls.open(Path(__file__).parents[1] / STORE)):
        with pytest.raises(RuntimeError, match=r"'array\.query-planning' is on\. Remove"):
            call()


@pytest.mark.slow
def test_dasks_query_planning_is_named_as_the_obstacle():
    in_fresh_process(with_query_planning, DASK_ARRAY__QUERY_PLANNING="True")
