"""Every method, and awkward layouts of the data, against plain NumPy at three sizes.

Both sides run in turn in one process. From Zarr, NumPy's side first reads it all with zarr.
Each method is also timed on two worker processes. Cells are from memory / from Zarr.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from distributed import Client

import labeledsim as ls
from tests.benchmarks import plain
from tests.benchmarks.similarity import responses
from tests.harness import local_cluster

USUAL = ("stimulus", "trial", "neuron")


@dataclass(frozen=True)
class Layout:
    """The sizes of the large input, in the order of its dims, and the one that grows."""

    sizes: dict
    grows: str = "neuron"
    dtype: str = "f4"
    chunks: dict | None = None
    """How another program stored it, by numbers of chunks. By default ``ls.save`` does."""
    ragged: bool = False
    shuffled: bool = False
    n_areas: int = 1

    def scaled(self, size):
        if size == "small":
            few = {"stimulus": 200 if self.grows == "stimulus" else 40, "neuron": 60}
            return replace(self, sizes={dim: few.get(dim, 6) for dim in self.sizes})
        grown = self.sizes[self.grows] // {"large": 1, "tenth": 10}[size]
        chunks = self.chunks and self.chunks | {
            dim: max(1, count * grown // self.sizes[dim])
            for dim, count in self.chunks.items()
            if dim == self.grows
        }
        return replace(self, sizes=self.sizes | {self.grows: grown}, chunks=chunks)

    def make(self, seed):
        rng, n_stimuli = np.random.default_rng(seed), self.sizes["stimulus"]
        others = {dim: size for dim, size in self.sizes.items() if dim != "stimulus"}
        values = responses(n_stimuli, np.prod([*others.values()]), seed)
        x = xr.DataArray(values.reshape(n_stimuli, *others.values()), dims=["stimulus", *others])
        if "trial" in x.dims:  # What the trials share is the signal.
            x += x.isel(trial=0).copy() / 2
        x = x.transpose(*self.sizes)
        values = (x.values * 2 + 4).clip(0) if self.dtype[0] in "iu" else x.values
        x = x.copy(data=np.ascontiguousarray(values, self.dtype))
        if self.ragged:
            repeats = rng.integers(3, self.sizes["trial"] + 1, n_stimuli)
            x = x.where(x["trial"] < xr.DataArray(repeats, dims="stimulus"))
        x = x.assign_coords(stimulus=np.arange(n_stimuli))
        x["area"] = "neuron", np.arange(self.sizes["neuron"]) % self.n_areas
        if self.shuffled:
            x = x.isel(stimulus=rng.permutation(n_stimuli))
        return x.rename("response")

    def store(self, x, path):
        if self.chunks is None:
            return ls.save(x, path)
        shape = [-(-size // self.chunks.get(dim, 1)) for dim, size in x.sizes.items()]
        return x.to_zarr(path, encoding={"response": {"chunks": shape}}, consolidated=False)


@dataclass(frozen=True)
class Work:
    layout: Layout
    ours: Callable
    numpy: Callable | None
    """None where the analysis has a benchmark of its own, against its peers."""
    checked: Callable | None = field(default=lambda result: result)
    """Picks from our result what NumPy's side returns, unless they differ by design."""

    @property
    def n_inputs(self):
        return self.ours.__code__.co_argcount


WIDE = Layout({"stimulus": 640, "neuron": 77_000})
TALL = Layout({"stimulus": 140_000, "neuron": 280}, grows="stimulus")
TRIALS = Layout({"stimulus": 130, "trial": 22, "neuron": 18_000})
FEW_TRIALS = Layout({"stimulus": 700, "trial": 4, "neuron": 18_000})
RUNS = Layout({"stimulus": 92, "trial": 8, "neuron": 70_000})
WITH_TRIALS = {
    "trial first": Layout({"trial": 22, "stimulus": 130, "neuron": 18_000}),
    "trial last": Layout({"neuron": 18_000, "stimulus": 130, "trial": 22}),
    "one stimulus a chunk": replace(TRIALS, chunks={"stimulus": 130}),
    "one trial a chunk": replace(TRIALS, chunks={"trial": 22}),
    "10,000 chunks": replace(TRIALS, chunks={"stimulus": 10, "neuron": 1000}),
    "one chunk": replace(TRIALS, chunks={}),
    "float16": replace(TRIALS, dtype="f2"),
    "float64": replace(TRIALS, dtype="f8"),
    "uint8": replace(TRIALS, dtype="u1"),
    "ragged NaN": replace(TRIALS, ragged=True),
}
WITHOUT_TRIALS = {
    "neuron first": Layout({"neuron": 77_000, "stimulus": 640}),
    "30 stimuli": Layout({"stimulus": 30, "neuron": 1_500_000}),
    "tall": TALL,
    "20 neurons": Layout({"stimulus": 2_000_000, "neuron": 20}, grows="stimulus"),
    "shuffled": replace(WIDE, shuffled=True),
    "tall, shuffled": replace(TALL, shuffled=True),
    "one stimulus a chunk": replace(WIDE, chunks={"stimulus": 640}),
    "10,000 chunks": replace(WIDE, chunks={"stimulus": 10, "neuron": 1000}),
    "one chunk": replace(WIDE, chunks={}),
    "float16": replace(WIDE, dtype="f2"),
}
TIMED = Layout({"stimulus": 200, "neuron": 6000, "time": 40})
AREAS = Layout({"stimulus": 400, "neuron": 100_000}, n_areas=200)


def _running(x):
    return np.cos(np.arange(x.shape[0] * x.shape[1], dtype="f4") ** 2).reshape(x.shape[:2])


def _cka(layout):
    return Work(layout, lambda x, y: x.sim.cka(y), plain.cka)


def _summary(layout):
    return Work(
        layout,
        lambda x: x.noise.summary(),
        lambda x: plain.summary(x)[0],
        None if layout.ragged else lambda result: result["snr"],
    )


FUNCTIONS = {
    "participation_ratio": Work(
        WIDE, lambda x: x.sim.participation_ratio(), plain.participation_ratio
    ),
    "ensd": Work(WIDE, lambda x, y: x.sim.ensd(y), plain.ensd),
    "ensd, as a function": Work(WIDE, lambda x, y: ls.sim.ensd(x, y), plain.ensd),
    "plan": Work(WIDE, lambda x, y: xr.DataArray(x.sim.plan(y).passes), None, None),
    "distance": Work(
        WIDE, lambda x, y: x.sim.distance(y), plain.cka, lambda d: np.cos(d * np.pi / 2)
    ),
    "compare": Work(WIDE, lambda x, y: x.sim.compare(y), plain.cka, lambda result: result["cka"]),
    "gram": Work(WIDE, lambda x: x.sim.gram(), plain.gram),
    "cka_denoised": Work(WIDE, lambda x, y: x.sim.cka_denoised(y), plain.cka_with_jackknife, None),
    "compare, with intervals": Work(
        WIDE,
        lambda x, y: x.sim.compare(y, correct=True, interval=True),
        plain.cka_with_jackknife,
        None,
    ),
    "contrast": Work(
        replace(WIDE, n_areas=4),
        lambda x, y: x.sim.contrast(y, by_other="area"),
        partial(plain.cka_with_jackknife, n_layers=4),
        None,
    ),
    "cka, without noise": Work(
        TRIALS, lambda x, y: x.sim.cka(y, correct="noise"), plain.cka_without_noise, None
    ),
    "predictivity": Work(
        WIDE,
        lambda x, y: x[:, :2000].sim.predictivity(y),
        lambda x, y: plain.predictivity(x[:, :2000], y),
        None,
    ),
    "power_law": Work(FEW_TRIALS, lambda x: x.sim.power_law(), plain.power_law, None),
    "resolvable": Work(
        TALL,
        lambda x: x.sim.resolvable(),
        lambda x: plain.eigen(x, 0),
        None,
    ),
    "cka_curve": Work(
        WIDE,
        lambda x, y: x.sim.cka_curve(y, n_neurons=[20, 50], n_draws=20),
        partial(plain.curve, sizes=[20, 50], n_draws=20),
        None,
    ),
    "compare_matched": Work(
        WIDE,
        lambda x, y: x.sim.compare_matched(y, n_neurons=50, n_draws=100),
        partial(plain.matched, size=50, n_draws=100),
        None,
    ),
    "spectrum": Work(
        WIDE, lambda x: x.sim.spectrum(), lambda x: plain.eigen(x, 10)[0], lambda r: r["eigenvalue"]
    ),
    "spectrum, tall": Work(
        TALL, lambda x: x.sim.spectrum(), lambda x: plain.eigen(x, 10)[0], lambda r: r["eigenvalue"]
    ),
    "overlap": Work(WIDE, lambda x, y: x.sim.overlap(y), plain.overlap, lambda r: r["overlap"]),
    "null_test": Work(
        WIDE, lambda x, y: x.sim.null_test(y), partial(plain.permutations, n_draws=1000), None
    ),
    "cca": Work(TALL, lambda x, y: x.sim.cca(y), plain.cca, lambda r: r["correlation"]),
    "rrr": Work(TALL, lambda x, y: x.sim.rrr(y, penalties=0), plain.rrr, None),
    "rdm": Work(WIDE, lambda x: x.sim.rdm(), plain.rdm, None),
    "rsa": Work(WIDE, lambda x, y: x.sim.rsa(y), plain.rsa),
    "rsa, Spearman": Work(WIDE, lambda x, y: x.sim.rsa(y, method="spearman"), plain.spearman_rsa),
    "rdm, crossvalidated": Work(
        TRIALS, lambda x: x.sim.rdm(metric="crossvalidated"), plain.crossvalidated_rdm, None
    ),
    "procrustes": Work(TALL, lambda x, y: x.sim.procrustes(y), plain.procrustes),
    "cka, rbf": Work(WIDE, lambda x, y: x.sim.cka(y, kernel="rbf"), plain.rbf_cka),
    "residuals": Work(TRIALS, lambda x: x.noise.residuals(), plain.residuals),
    "covariate": Work(
        TRIALS,
        lambda x: x.noise.covariate(x.isel(neuron=0, drop=True).copy(data=_running(x))),
        lambda x: plain.covariate(x, _running(x)),
        lambda result: result["correlation"],
    ),
    "whiten": Work(RUNS, lambda x: x.noise.whiten(), partial(plain.whiten, shrinkage=0.5), None),
    "whiten, diagonal": Work(
        RUNS, lambda x: x.noise.whiten("diagonal"), partial(plain.whiten, shrinkage=1), None
    ),
    "alignment": Work(TRIALS, lambda x: x.noise.alignment(), None, None),
    "fit": Work(TRIALS, lambda x: x.noise.fit(), None, None),
    "coupling": Work(
        Layout({"stimulus": 1000, "trial": 20, "neuron": 200}, grows="stimulus"),
        lambda x: x.noise.coupling(20),
        None,
        None,
    ),
    "subspaces": Work(
        TRIALS,
        lambda x: x.assign_coords(clip=x["stimulus"] // 10).noise.subspaces(n_draws=19),
        None,
        None,
    ),
    "to_trials": Work(
        Layout({"stimulus": 3600, "neuron": 15_000}),
        lambda x: ls.to_trials(x.assign_coords(image=x["stimulus"] % 20), "image"),
        lambda x: x[np.arange(len(x)).reshape(-1, 20).T],
    ),
    "from_layers": Work(
        WIDE,
        lambda x, y: ls.from_layers({"x": x, "y": y}),
        lambda x, y: np.concatenate([x, y], axis=1),
    ),
    "summary": _summary(TRIALS),
}
LAYOUTS = {
    **{f"cka, {name}": _cka(layout) for name, layout in WITHOUT_TRIALS.items()},
    **{f"cka of trials, {name}": _cka(layout) for name, layout in WITH_TRIALS.items()},
    "cka, 200 interleaved areas": Work(
        AREAS,
        lambda x: x.sim.cka(by="area"),
        lambda x: plain.cka_of_areas(x, np.arange(x.shape[1]) % 200),
    ),
    "cka, a time dim": Work(
        TIMED,
        lambda x, y: x.sim.cka(y),
        lambda x, y: [plain.cka(x[..., at], y[..., at]) for at in range(x.shape[-1])],
    ),
    **{f"summary, {name}": _summary(layout) for name, layout in WITH_TRIALS.items()},
    "summary, a time dim": _summary(
        Layout({"stimulus": 100, "trial": 12, "neuron": 2000, "time": 20})
    ),
}
WORK = FUNCTIONS | LAYOUTS


def seconds(call, clock, budget=0.3):
    """Return the value of a call, and its least time in a few runs if it is quick."""
    times = []
    while sum(times) < budget and len(times) < 5:
        start = clock()
        value = call()
        times.append(clock() - start)
    return value, min(times)


def in_usual_order(x, values):
    """Give NumPy's side a view with the dims, and a copy with the stimuli, in the usual order."""
    values = values.transpose(x.get_axis_num(x.transpose(*USUAL, ..., missing_dims="ignore").dims))
    labels = x["stimulus"].values
    return values if np.all(labels[1:] > labels[:-1]) else values[np.argsort(labels)]


def compare(work, arrays, paths, clock):
    """Return our time and NumPy's, from memory or from the ``paths``."""

    def ours():
        return work.ours(*(map(ls.open, paths) if paths else arrays)).compute()

    def numpy():
        read = (zarr.open_array(path / "response")[...] for path in paths)
        values = read if paths else (x.values for x in arrays)
        return work.numpy(*map(in_usual_order, arrays, values, strict=True))

    found, our_time = seconds(ours, clock)
    expected, their_time = seconds(numpy, clock) if work.numpy else (None, np.nan)
    if work.checked:
        found, scale = work.checked(found), np.abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-2 * scale + 1e-4)
    return our_time, their_time


def survey(layout, works, sizes, clock, cluster):
    """Time some work on the same inputs. Return both times by its name, the place and the size."""
    times, n_inputs = {}, max(work.n_inputs for work in works.values())
    for size in sizes:
        scaled = layout.scaled(size)
        arrays = [scaled.make(seed) for seed in range(n_inputs)]
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{at}.zarr") for at in range(n_inputs)]
            list(map(scaled.store, arrays, paths, strict=True))
            for name, work in works.items():
                given, stored = arrays[: work.n_inputs], paths[: work.n_inputs]
                if layout.chunks is None:
                    times[name, "memory", size] = compare(work, given, [], clock)
                times[name, "Zarr", size] = compare(work, given, stored, clock)
                if cluster and name in FUNCTIONS and size != "tenth":
                    with Client(cluster):
                        alone = replace(work, numpy=None, checked=None)
                        times[name, "workers", size] = compare(alone, given, stored, clock)
    return times


def row(name, times):
    def both(figure):
        found = (
            figure(lambda size, place=place: times.get((name, place, size), [np.nan] * 2))
            for place in ("memory", "Zarr")
        )
        return " / ".join(found).replace("nan", "–")

    cells = [
        name,
        both(lambda at: f"{1000 * at('small')[0]:.0f}"),
        both(lambda at: f"{at('large')[0]:.2f}"),
        both(lambda at: f"{np.divide(*at('large')):.2f}"),
        both(lambda at: f"{at('large')[0] / at('tenth')[0]:.0f}"),
        f"{times.get((name, 'workers', 'large'), [np.nan])[0]:.2f}".replace("nan", "–"),
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"to match {list(WORK)}")
    parser.add_argument("--sizes", nargs="*", default=["tenth", "large"], help="besides small")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is in use")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    chosen = [name for name in WORK if any(fnmatch(name, each) for each in arguments.patterns)]
    by_layout = defaultdict(dict)
    for name in chosen:
        by_layout[repr(WORK[name].layout)][name] = WORK[name]
    print("| Work | Small, ms | Large, s | Over NumPy's time | Over a tenth | On workers, s |")
    print("|---" * 6 + "|")
    with nullcontext() if arguments.cpu_time else local_cluster(2, "8GB") as cluster:
        for works in by_layout.values():
            layout = next(iter(works.values())).layout
            # The first round only loads the kernels.
            times = survey(layout, works, ["small", "small", *arguments.sizes], clock, cluster)
            print(*(row(name, times) for name in works), sep="\n", flush=True)


if __name__ == "__main__":
    main()
