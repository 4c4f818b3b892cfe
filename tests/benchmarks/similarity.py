"""ENSD and CKA against the loop, plain xarray, pytorch-cka and rsatoolbox."""

import itertools
from functools import partial
from timeit import timeit

import numpy as np

from tests.benchmarks.harness import Case, Contender, main


def responses(n_stimuli, n_neurons, seed):
    """Noise on top of ten signals that all populations share."""
    signals = np.random.default_rng(0).standard_normal((n_stimuli, 10), np.float32)
    rng = np.random.default_rng([1, seed])
    values = rng.standard_normal((n_stimuli, n_neurons), np.float32)
    values += signals @ rng.standard_normal((10, n_neurons), np.float32) / 3
    return values


def write_pair(n_stimuli, n_neurons, n_trials, folder, save=None, suffix=".zarr"):
    import labeledsim as ls

    *pair, _ = ls.datasets.shared_dimensions(n_stimuli, n_neurons, n_trials=n_trials, noise=1)
    for name, x in zip("xy", pair, strict=True):
        counts = (1.2 * x + 3).round().clip(0).astype(np.int16)
        (save or ls.save)(counts if n_trials else x, folder / f"{name}{suffix}")


def pair_in(folder):
    return sorted(folder.glob("[xy].*"))


def ours_from_zarr(folder):
    import labeledsim as ls

    x, y = pair_in(folder)
    return lambda: ls.open(x).sim.cka(ls.open(y)).values


def the_loop(folder):
    from tests.benchmarks import loops

    return partial(loops.cka, *pair_in(folder))


def xarray_cka(paths, multiply, chunks, blas_threads, share=1):
    """Return the CKA of the first ``share`` of two stores, in float32 throughout."""
    import xarray as xr
    from threadpoolctl import threadpool_limits

    def centred(path):
        engine = "zarr" if path.suffix == ".zarr" else "netcdf4"
        options = {"engine": engine, "mask_and_scale": False}
        x = xr.open_dataset(path, chunks={} if chunks == "stored" else None, **options)["response"]
        long = max(x.dims, key=x.sizes.get)
        if chunks != "stored":
            step = x.encoding["preferred_chunks"][long]
            x = x.chunk(dict.fromkeys(x.dims, -1) | {long: step * max(1, 4096 // step)})
        x = x.isel({long: slice(round(share * x.sizes[long]))})
        x = x.mean("trial", dtype="f4", skipna=False) if "trial" in x.dims else x
        return (x - x.mean("stimulus", skipna=False)).transpose(..., long)

    def product(a, b):
        if multiply == "@":
            return a.data @ b.data.T
        return xr.dot(a, b.rename({b.dims[0]: "other"}), dim=a.dims[1], optimize=True).data

    x, y = map(centred, paths)
    xx, yy = product(x, x), product(y, y)
    cross = xx * yy if x.dims[0] == "stimulus" else product(x, y) ** 2
    with threadpool_limits(blas_threads, "blas"):
        return (cross.sum() / np.sqrt((xx**2).sum()) / np.sqrt((yy**2).sum())).compute()


def plain_xarray(folder):
    """Try each way of writing it on an eighth of the data, and return the quickest."""
    paths = pair_in(folder)

    def seconds(way):
        return timeit(partial(xarray_cka, paths, *way, share=1 / 8), number=1)

    ways = list(itertools.product(["xr.dot", "@"], ["stored", "merged"], [None, 1]))
    seconds(ways[0])  # Loading libraries would count against the first.
    multiply, chunks, blas_threads = best = min(ways, key=seconds)
    call = partial(xarray_cka, paths, *best)
    call.remark = lambda: f"`{multiply}`, {chunks} chunks, BLAS threads: {blas_threads or 'all'}"
    return call


def pair(shape):
    n_stimuli, *widths = shape
    return [responses(n_stimuli, width, seed) for seed, width in enumerate(widths)]


def ours(shape, folder, **options):
    import labeledsim as ls

    x, y = (ls.from_array(each, stimulus=np.arange(len(each))) for each in pair(shape))
    return lambda: x.sim.cka(y, **options).values


def pytorch_cka(shape, folder):
    import torch
    from cka import cka_from_features

    x, y = map(torch.from_numpy, pair(shape))
    return lambda: cka_from_features(x, y).numpy()


def rsatoolbox(shape, folder):
    from rsatoolbox.data import Dataset
    from rsatoolbox.rdm import calc_rdm, compare

    x, y = map(Dataset, pair(shape))
    return lambda: compare(calc_rdm(x, "euclidean"), calc_rdm(y, "euclidean"), "cosine_cov")


def symmetric_products(shape, folder):
    x, y = pair(shape)
    return lambda: [(x @ x.T)[0, 0], (y @ y.T)[0, 0]]


def ours_layers(folder):
    import labeledsim as ls

    model = ls.from_layers({seed: responses(2000, 4096, seed) for seed in range(12)})
    return lambda: model.sim.cka(by="layer").values


def pytorch_cka_layers(folder):
    import torch
    from cka import cka_from_features

    layers = torch.from_numpy(np.stack([responses(2000, 4096, seed) for seed in range(12)]))
    return lambda: cka_from_features(layers, layers).numpy()


def write_wide(folder):
    import labeledsim as ls

    for n_neurons in (4_000_000, 400_000):
        x, _ = ls.datasets.power_law(500, n_neurons, n_dims=10, noise=1)
        ls.save(x, folder / f"{n_neurons}.zarr")


def ours_wide(n_neurons, folder):
    import labeledsim as ls

    return lambda: ls.open(folder / f"{n_neurons}.zarr").sim.participation_ratio().values


def from_stores(title, *shape, **options):
    contenders = [
        Contender("labeledsim", ours_from_zarr),
        Contender("the loop", the_loop),
        Contender("xarray and Dask", plain_xarray),
    ]
    return Case(title, contenders, partial(write_pair, *shape, **options))


def in_memory(title, shape, *others):
    known = {
        "torch": Contender("pytorch-cka", partial(pytorch_cka, shape), peer=True),
        # With 10,000 stimuli it is 5% off the definition in float64, so it is not checked there.
        "long torch": Contender(
            "pytorch-cka", partial(pytorch_cka, shape), peer=True, same_value=False
        ),
        "rsa": Contender("rsatoolbox", partial(rsatoolbox, shape), peer=True),
        "blas": Contender(
            "`x @ x.T` and `y @ y.T` alone", partial(symmetric_products, shape), same_value=False
        ),
    }
    contenders = [Contender("labeledsim", partial(ours, shape)), *map(known.get, others)]
    # pytorch-cka corrects for the number of stimuli, which moves these values by under 2%.
    return Case(f"In memory, {title}", contenders, tolerance=0.02 if "torch" in others else 1e-4)


CASES = {
    "wide": from_stores("Zarr, two of 2,000 × 100,000", 2000, 100_000, None),
    "tall": from_stores("Zarr, two of 200,000 × 1,000", 200_000, 1000, None),
    "trials": from_stores("Zarr, two of 118 × 50 trials × 50,000, int16", 118, 50_000, 50),
    "square": in_memory("two of 2,000 × 20,000", (2000, 20_000, 20_000), "torch", "blas"),
    "uneven": in_memory("3,200 × 168 against 3,200 × 2,048", (3200, 168, 2048), "torch"),
    "narrow": in_memory("two of 10,000 × 512", (10_000, 512, 512), "long torch"),
    "layers": Case(
        "12 layers of 2,000 × 4,096, all pairs",
        [
            Contender("labeledsim", ours_layers),
            Contender("pytorch-cka", pytorch_cka_layers, peer=True),
        ],
        tolerance=0.02,
    ),
    "small": in_memory("two of 100 × 200", (100, 200, 200), "rsa"),
    "growth": Case(
        "Zarr, 500 × 4,000,000 (8 GB)",
        [
            Contender("labeledsim", partial(ours_wide, 4_000_000)),
            Contender(
                "itself at a tenth of the neurons", partial(ours_wide, 400_000), same_value=False
            ),
        ],
        write_wide,
    ),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
