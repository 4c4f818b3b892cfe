"""Noise subspaces against SciPy's ``cdist`` on the masks, and against themselves when smaller."""

from functools import partial

import numpy as np

from tests.benchmarks.harness import Case, Contender, main

PAPER = (936, 11, 10, 98)
"""Neurons, clips, exemplars and trials."""
SIGNAL_MASKS = ("clip_variance_mask", "clip_coding_mask", "exemplar_coding_mask")


def recording(size, family="poisson", lost=0):
    import labeledsim as ls

    x = ls.datasets.aligned_noise(*size, family=family)[0].compute()
    return x.where(np.random.default_rng(0).random(x.shape) >= lost) if lost else x


def write_masks(size, folder):
    result = recording(size).noise.subspaces(n_draws=0)
    np.savez(folder / "masks.npz", *(result[name] for name in ("noise_mask", *SIGNAL_MASKS)))


def scipy_distances(folder):
    from scipy.spatial.distance import cdist

    noise, *signal = np.load(folder / "masks.npz").values()
    noise, signal = noise.reshape(-1, noise.shape[-1]), map(np.ascontiguousarray, signal)
    calls = [partial(cdist, np.ascontiguousarray(noise), each, "hamming") for each in signal]
    return lambda: sum(call().sum() for call in calls)


def our_distances(folder):
    """Each side gets the masks in the memory order that it makes and likes."""
    from labeledsim.kernels.noise.subspaces.distances import Overlaps

    noise, *signal = np.load(folder / "masks.npz").values()
    noise, signal = np.moveaxis(noise, -1, 0).copy(), np.concatenate(signal).T.copy()
    return lambda: Overlaps.count(noise, signal, None, np.uint16).hamming().sum()


def our_analysis(size, data, options, folder):
    x = recording(size, **data)
    return lambda: x.noise.subspaces(**options)["effect"].values


def write_wide(folder):
    import xarray as xr

    import labeledsim as ls

    x, _ = ls.datasets.aligned_noise(20_000, family="poisson")
    ls.save(x.astype(np.int16), folder / "20000.zarr")
    ls.save(xr.concat([ls.open(folder / "20000.zarr")] * 10, "neuron"), folder / "200000.zarr")


def ours_from_zarr(n_neurons, folder):
    """Run the default analysis and write all of it, masks included."""
    import labeledsim as ls

    def run():
        result = ls.open(folder / f"{n_neurons}.zarr").noise.subspaces()
        ls.save(result, folder / "result.zarr", overwrite=True)
        return ls.open(folder / "result.zarr")["effect"].values

    return run


def distances(title, size):
    contenders = [Contender("labeledsim", our_distances), Contender("`cdist`", scipy_distances)]
    return Case(f"Distances from masks, {title}", contenders, partial(write_masks, size), 1e-12)


def analysis(title, size=PAPER, options=None, **data):
    contenders = [
        Contender("labeledsim", partial(our_analysis, size, data, options or {})),
        Contender("`cdist` alone", scipy_distances, same_value=False),
    ]
    return Case(title, contenders, partial(write_masks, size))


CASES = {
    "distances": distances("the paper's size", PAPER),
    "distances-narrow": distances("60 neurons, 20 × 15 stimuli, 40 trials", (60, 20, 15, 40)),
    "distances-wide": distances("20,000 neurons, 6 × 5 stimuli, 20 trials", (20_000, 6, 5, 20)),
    "counts": analysis("Default analysis, counts"),
    "continuous": analysis("Default analysis, continuous", family="gaussian"),
    "ragged": analysis("Default analysis, counts, a fifth missing", lost=0.2),
    "plain": analysis("No tests and no masks, counts", options={"n_draws": 0, "masks": False}),
    "stimuli": analysis(
        "Default analysis, 300 neurons, 50 × 20 stimuli, 10 trials", (300, 50, 20, 10)
    ),
    "growth": Case(
        "Zarr to Zarr, 200,000 neurons",
        [
            Contender("labeledsim", partial(ours_from_zarr, 200_000)),
            Contender("itself at a tenth", partial(ours_from_zarr, 20_000), same_value=False),
        ],
        write_wide,
    ),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
