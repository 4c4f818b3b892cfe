"""Count reads, steer the planner and start a cluster."""

import os
import sys
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import dask.array as da
import numpy as np
import psutil
from distributed import LocalCluster, WorkerPlugin
from hypothesis import strategies as st

from labeledsim.engine.blocks.schedule import Access, Blocking, Schedule
from labeledsim.engine.planning import search
from labeledsim.engine.routes import many_groups, stimulus
from labeledsim.io.lazy import Stored, lazily

ROUTES = ["stimulus", "neuron", "mixed", "stimulus tiles", "neuron tiles", "stimulus groups"]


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


def _peak_memory():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def worker_report(dask_worker):
    """Return a worker's process, its peak memory, and the bytes that it has spilled and sent."""
    return {
        "pid": os.getpid(),
        "peak": _peak_memory() if sys.platform == "linux" else None,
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
            psutil.Process().kill()


class _Sliced:
    def __init__(self, read):
        self.read = read

    def __getitem__(self, box):
        return self.read(box)


class Reads:
    """Makes Dask arrays that count how often each of their chunks is read."""

    def __init__(self):
        self.counts, self._lock = Counter(), threading.Lock()
        self.direct = False

    def of(self, x, chunks, direct=False):
        """If ``direct``, tasks can read the array for themselves, as they can a store."""
        name, values = uuid4().hex, x.values
        meta = np.empty((0,) * x.ndim, x.dtype)

        def read(box):
            with self._lock:
                self.counts[name, tuple(each.start for each in box)] += 1
            chunk = values[box].copy()
            chunk.flags.writeable = direct
            return chunk

        def chunk(block_info):
            return read(tuple(slice(*ends) for ends in block_info[None]["array-location"]))

        chunks = x.variable.chunk(chunks).chunks
        if direct:
            self.direct = True
            stored = Stored(partial(nullcontext, _Sliced(read)), x.shape, x.dtype, fresh=True)
            return x.copy(data=lazily(stored, chunks))
        return x.copy(data=da.map_blocks(chunk, chunks=chunks, meta=meta, name=name))

    @property
    def most(self):
        return max(self.counts.values(), default=0)


@contextmanager
def forced(route, *, tiles=2, blocks=3, batches=1, rounds=1, kept=False):
    """Use a given schedule, so that small data meets what only large data would."""

    def choose(job, routes):
        offered = [each for each in routes if each.access.by_rows == route.startswith("neuron")]
        plain = (each for each in offered if "groups" in route or not each.access.by_population)
        chosen = next(plain, routes[0])
        if route == "mixed" and chosen.name == "stimulus":
            build = partial(stimulus._mixed_terms, *chosen.build.args)
            chosen = replace(chosen, name="mixed", build=build, access=Access(held=(0,)))
        by_rows, held = chosen.access.by_rows, chosen.access.held
        grids = search.lay_out(job, chosen.access)
        outers = search.panels(grids, by_rows, tiles if "tiles" in route else 1)
        blockings = {}
        for side, grid in grids.items():
            inner = (grids[0].rows if by_rows else grid.columns).split(
                1 if side in held else blocks
            )
            blockings[side] = Blocking(grid, by_rows, outers[side], inner, kept)
        return chosen, Schedule(
            job, chosen.access, grids[0].batch.split(batches), blockings, rounds
        )

    with patch("labeledsim.engine.run.choose", choose), patch.object(many_groups, "_MANY", 1):
        yield


@contextmanager
def neurons_alone():
    """Leave the stimuli and their noise out of the errors."""

    def nothing(pairs, *_):
        return np.zeros((*pairs.cross.fraction.shape, 1))

    errors = "labeledsim.kernels.measures.errors"
    with (
        patch(f"{errors}.record.noise_effects", nothing),
        patch(f"{errors}.stimuli.Shares.effects", lambda self, *_: 0 * self.cross.total[0]),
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
    kind = draw(st.sampled_from(["memory", "dask", "store"]))
    return x if kind == "memory" else reads.of(x, draw(chunkings(x)), direct=kind == "store")
