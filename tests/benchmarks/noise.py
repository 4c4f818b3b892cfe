"""Distribution fits and coupling against scikit-learn, SciPy, statsmodels and gmm-gpu."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np

from tests.benchmarks.harness import Case, Contender, main

DATA = Path(os.environ.get("LABELEDSIM_DATA", Path(__file__).parents[3] / "shared" / "data"))


def calcium(n_stimuli, n_trials, n_neurons, seed=0):
    """Signed noise, plus skewed events that some neurons skip on some trials."""
    rng, shape = np.random.default_rng(seed), (n_stimuli, n_trials, n_neurons)
    sigma = rng.uniform(0.1, 1.2, n_neurons).astype(np.float32)
    events = np.exp(sigma * rng.standard_normal(shape, np.float32))
    events *= rng.gamma(1, 1, (n_stimuli, 1, n_neurons))
    events *= rng.random(shape, np.float32) < rng.choice([0.5, 1, 1], n_neurons)
    return events + rng.standard_normal(shape, np.float32) / 2


def spikes(n_stimuli, n_trials, n_neurons):
    """Poisson counts under a fluctuating gain, and a fifth of the neurons silent at times."""
    rng, shape = np.random.default_rng(0), (n_stimuli, n_trials, n_neurons)
    rate = rng.lognormal(0, 0.8, n_neurons) * rng.gamma(2, 1, (n_stimuli, 1, n_neurons))
    steadiness = rng.uniform(2, 30, n_neurons)
    active = rng.random(shape) < rng.choice([0.7, 1, 1, 1, 1], n_neurons)
    return rng.poisson(rate * active * rng.gamma(steadiness, 1 / steadiness, shape)).astype("i2")


def ragged(*shape):
    values, rng = calcium(*shape), np.random.default_rng(1)
    lost = np.arange(shape[1])[:, None] >= rng.integers(shape[1] // 2, shape[1] + 1, shape[2])
    return np.where(lost, np.nan, values)


def labelled(values):
    import labeledsim as ls

    return ls.from_array(values, dims=("stimulus", "trial", "neuron"))


def first_fit(x, **options):
    """Fit as a process does the first time: with no null tables at hand."""
    from labeledsim.kernels.noise.distributions import tables

    tables._kept.clear()
    return x.noise.fit(**options).compute()["p_mixture"].mean().values


def ours_fit(make, shape, folder):
    return partial(first_fit, labelled(make(*shape)))


def loop_fit(make, shape, folder):
    from threadpoolctl import threadpool_limits

    from tests.noise.oracles import paper_logliks

    threadpool_limits(1)  # Threads only slow such small fits down.
    values = make(*shape)

    def loop():
        best = np.nanmean(values, axis=1).argmax(axis=0)
        for neuron, stimulus in enumerate(best):
            sample = values[stimulus, :, neuron].astype(float)
            logliks = paper_logliks(sample[sample == sample], make is spikes)
        return logliks

    return loop


def pairs_of_clusters():
    rng = np.random.default_rng(0)
    return rng.normal(size=(20_000, 30)) + 3 * rng.integers(2, size=(20_000, 30))


def ours_mixtures(folder):
    import dask.array as da

    from labeledsim.kernels.noise.distributions.continuous import fit_mixtures
    from labeledsim.kernels.noise.distributions.mixture import Search

    def fit(block):
        return fit_mixtures(np.sort(block), Search(n_starts=1))[:, :1]

    blocks = da.from_array(pairs_of_clusters(), (5000, -1))
    return lambda: blocks.map_blocks(fit, chunks=(5000, 1), dtype=float).compute().mean() / 30


def gmm_gpu(folder):
    import torch
    from gmm_gpu.gmm import GMM

    values = torch.from_numpy(pairs_of_clusters()).float()[..., None]

    def fit():
        model = GMM(2, device="cpu", tol=1e-3, random_seed=1)
        model.fit(values)
        return model.score(values).nanmean().item()

    return fit


def movie():
    import xarray as xr

    return xr.load_dataarray(DATA / "allen_movie.nc")


def ours_coupling(folder):
    x = labelled(movie().values)
    return lambda: x.noise.coupling(split="halves", ridge=False)["r2_total"].values


def loop_coupling(folder):
    from tests.noise.oracles import paper_coupling

    values = movie().values
    return lambda: [paper_coupling(values, neuron, 100)[1] for neuron in range(values.shape[2])]


def write_observatories(folder):
    import dask
    import dask.array as da

    import labeledsim as ls

    shape = 30, 30, 2000
    for n_neurons in (1_000_000, 100_000):
        parts = [dask.delayed(calcium)(*shape, seed) for seed in range(n_neurons // shape[2])]
        values = da.concatenate([da.from_delayed(part, shape, np.float32) for part in parts], 2)
        ls.save(labelled(values), folder / f"{n_neurons}.zarr")


def ours_from_zarr(n_neurons, folder):
    import labeledsim as ls

    return lambda: first_fit(ls.open(folder / f"{n_neurons}.zarr"))


def ours_calcium(folder):
    import xarray as xr

    return partial(first_fit, xr.load_dataarray(DATA / "allen_dff.nc").rename(sweep="trial"))


def loop_calcium(folder):
    import xarray as xr

    return loop_fit(lambda: xr.load_dataarray(DATA / "allen_dff.nc").values[None], (), folder)


def write_movies(folder):
    import dask.array as da

    import labeledsim as ls

    for n_neurons in (100_000, 10_000):
        shape, chunks = (110, 50, n_neurons), (-1, -1, 1000)
        values = da.random.default_rng(0).integers(8, size=shape, dtype="u1", chunks=chunks)
        ls.save(labelled(values), folder / f"{n_neurons}.zarr")


def ours_alignment(n_neurons, folder):
    import labeledsim as ls

    x = ls.open(folder / f"{n_neurons}.zarr").assign_coords(clip=("stimulus", np.arange(110) // 10))
    return lambda: x.noise.alignment("clip")["alignment"].values


def new_process(cached, folder):
    """Time the first fits of a process, with or without the compiled kernels on disk."""
    import subprocess
    import sys

    script = (
        "import tests.benchmarks.noise as b\n"
        "for make in b.calcium, b.spikes: b.labelled(make(2, 30, 9)).noise.fit(n_draws=20)"
    )

    def run():
        cache = folder / ("kept" if cached else str(time.time_ns()))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        return subprocess.check_call([sys.executable, "-c", script], env=environment)

    return run


def fits(title, make, *shape):
    loop = Contender("scikit-learn and SciPy", partial(loop_fit, make, shape), same_value=False)
    return Case(title, [Contender("labeledsim", partial(ours_fit, make, shape)), loop])


CASES = {
    "observatory": fits("11,428 neurons × 30 × 30, continuous", calcium, 30, 30, 11_428),
    "counts": fits("936 neurons × 110 × 98, counts", spikes, 110, 98, 936),
    "ragged": fits("3,000 neurons × 8 × 25 to 50, continuous", ragged, 8, 50, 3000),
    "calcium": Case(
        "212 neurons × 900 trials of dF/F",
        [
            Contender("labeledsim", ours_calcium),
            Contender("scikit-learn and SciPy", loop_calcium, same_value=False),
        ],
    ),
    "few_counts": fits("1,000 neurons × 40 × 15, counts", spikes, 40, 15, 1000),
    "mixtures": Case(
        "20,000 mixtures of 30 values, one start",
        [Contender("labeledsim", ours_mixtures), Contender("gmm-gpu", gmm_gpu, peer=True)],
        tolerance=0.01,
    ),
    "coupling": Case(
        "Coupling of 555 neurons, the paper's recipe",
        [
            Contender("labeledsim", ours_coupling),
            Contender("scikit-learn and statsmodels", loop_coupling),
        ],
        tolerance=1e-6,
    ),
    "growth": Case(
        "Zarr, 1,000,000 neurons × 30 × 30 (3.6 GB)",
        [
            Contender("labeledsim", partial(ours_from_zarr, 1_000_000)),
            Contender("itself at a tenth", partial(ours_from_zarr, 100_000), same_value=False),
        ],
        write_observatories,
    ),
    "alignment": Case(
        "Alignment by clip from Zarr, 110 × 50 trials × 100,000 neurons",
        [
            Contender("labeledsim", partial(ours_alignment, 100_000)),
            Contender("itself at a tenth", partial(ours_alignment, 10_000), same_value=False),
        ],
        write_movies,
    ),
    "compile": Case(
        "A new process, to its first fits of both kinds",
        [
            Contender("labeledsim", partial(new_process, True)),
            Contender("itself, with nothing compiled", partial(new_process, False)),
        ],
    ),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
