"""Count reads, steer the planner and start a cluster."""

import os
import signal
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import dask.array as da
import numpy as np
from distributed import LocalCluster, WorkerPlugin
from hypothesis import strategies as st

from labeledsim.engine.blocks.schedule import Lane, Schedule
from labeledsim.engine.planning import search as plan

ROUTES = ["stimulus", "neuron", "mixed", "stimulus tiles", "neuron tiles"]


@contextmanager
def local_cluster(n_workers=2, memory_limit="2GB"):
    """Run worker processes of one thread each, on the loopback interface."""
    # Starting a worker, or starting it again, limits BLAS and malloc for every later subprocess.
    with patch.dict(os.environ):
        cluster = LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            memory_limit=memory_limit,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )
    with patch.dict(os.environ), cluster:
        yield cluster


def worker_report(dask_worker):
    """Return a worker's process, its peak memory, and the bytes that it has spilled and sent."""
    status = Path("/proc/self/status").read_text()
    return {
        "pid": os.getpid(),
        "peak": 1024 * int(status.split("VmHWM:")[1].split()[0]),
        "spilled": dask_worker.data.cumulative_metrics["disk-write", "bytes"],
        "sent": dask_worker.transfer_outgoing_bytes_total,
    }


class KillOnce(WorkerPlugin):
    """Kills the first worker to finish so many tasks, and leaves the file ``flag`` to say so."""

    def __init__(self, flag, after):
        self.flag, self.left = flag, after

    def transition(self, key, start, finish, **_):
        self.left -= finish == "memory"
        if self.left == 0 and not self.flag.exists():
            self.flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)


class Reads:
    """Makes Dask arrays that count how often each of their chunks is read."""

    def __init__(self):
        self.counts, self._lock = Counter(), threading.Lock()

    def of(self, x, chunks):
        name, values = uuid4().hex, x.values
        meta = np.empty((0,) * x.ndim, x.dtype)

        def read(block_info):
            with self._lock:
                self.counts[name, block_info[None]["chunk-location"]] += 1
            chunk = values[
                tuple(slice(*ends) for ends in block_info[None]["array-location"])
            ].copy()
            chunk.flags.writeable = False
            return chunk

        return x.copy(
            data=da.map_blocks(read, chunks=x.variable.chunk(chunks).chunks, meta=meta, name=name)
        )

    @property
    def most(self):
        return max(self.counts.values(), default=0)


@contextmanager
def forced(route, *, tiles=2, blocks=3, batches=1, rounds=1, kept=False):
    """Use a given schedule, so that small data meets what only large data would."""

    def choose(job):
        basis, by_rows = route.split()[0], route.startswith("neuron")
        narrow = (0,) if basis == "mixed" else ()
        grids = plan._grids(job, by_rows=by_rows)
        outers = plan._panels(grids, by_rows, tiles if "tiles" in route else 1)
        lanes = {}
        for side, grid in grids.items():
            track = grids[0].rows if by_rows else grid.columns
            inner = track.split(1 if side in narrow else blocks)
            lanes[side] = Lane(grid, by_rows, outers[side], inner, kept)
        spans = grids[0].batch.split(batches)
        return Schedule(job, basis, spans, lanes, rounds, narrow)

    with (
        patch("labeledsim.engine.run.choose", choose),
        patch("labeledsim.engine.planning.search.choose", choose),
    ):
        yield


schedules = st.fixed_dictionaries(
    {
        "tiles": st.integers(2, 3),
        "blocks": st.integers(1, 4),
        "batches": st.integers(1, 2),
        "rounds": st.integers(1, 3),
        "kept": st.booleans(),
    }
)


@st.composite
def chunkings(draw, x):
    """Up to three uneven chunks along each dim."""
    chunks = {}
    for dim, size in x.sizes.items():
        cuts = draw(st.sets(st.integers(1, size), max_size=2))
        chunks[dim] = tuple(np.diff([0, *sorted(cuts | {size})]).tolist())
    return chunks


@st.composite
def disguised(draw, x, reads):
    """The same data in another order of dims and of stimuli, and perhaps in chunks."""
    if draw(st.booleans()):
        x = x.isel(stimulus=draw(st.permutations(range(x.sizes["stimulus"]))))
    x = x.transpose(*draw(st.permutations(x.dims)))
    x = x.copy(data=np.array(x.values, order=draw(st.sampled_from("CF"))))
    x.values.flags.writeable = False
    return reads.of(x, draw(chunkings(x))) if draw(st.booleans()) else x
