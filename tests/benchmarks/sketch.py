"""The sketch against the exact route and pytorch-cka; with a GPU, ``device="cuda"`` too.

The cases ``gpu`` and ``gpu_sketch`` run only where they are named.
"""

import sys
from functools import partial

import numpy as np

from tests.benchmarks.harness import Case, Contender, main
from tests.benchmarks.similarity import ours, pair, pytorch_cka

PROBES = 512


def sketch(shape, folder, **options):
    import labeledsim as ls

    x, y = (ls.from_array(each, stimulus=np.arange(len(each))) for each in pair(shape))
    return lambda: x.sim.compare(y, probes=PROBES, **options)["cka"].values


def bare_products(shape, folder):
    sides = pair(shape)
    z = np.random.default_rng(0).standard_normal((shape[0], PROBES), np.float32)
    return lambda: [(x @ (x.T @ z))[0, 0] for x in sides]


def lazy(size, folder):
    import labeledsim as ls

    x, y, _ = ls.datasets.shared_dimensions(size, size, noise=1)
    return lambda: x.sim.compare(y, probes=PROBES)["cka"].values


def pytorch_cka_on_gpu(shape, folder):
    import torch
    from cka import cka_from_features

    x, y = map(torch.from_numpy, pair(shape))
    return lambda: cka_from_features(x.cuda(), y.cuda()).cpu().numpy()


def square(size, *others):
    shape = (size,) * 3
    known = {
        "exact": Contender("the exact route", partial(ours, shape)),
        # At 20,000 stimuli it gives 0.877, where the exact value is 0.998.
        "torch": Contender("pytorch-cka", partial(pytorch_cka, shape), peer=True, same_value=False),
        "blas": Contender(
            "`x @ (x.T @ z)` alone, for both", partial(bare_products, shape), same_value=False
        ),
    }
    contenders = [Contender("labeledsim", partial(sketch, shape)), *map(known.get, others)]
    title = f"In memory, two of {size:,} × {size:,}, {PROBES} probes"
    return Case(title, contenders, tolerance=3e-3)


_WIDE, _SQUARE = (10_000, 100_000, 100_000), (20_000,) * 3
CASES = {
    "quick": square(8000, "exact", "blas"),
    "square": square(20_000, "exact"),
    "peer": square(20_000, "torch"),
    "products": square(20_000, "blas"),
    "lazy": Case(
        f"Lazy, two of 50,000 × 50,000, {PROBES} probes",
        [
            Contender("labeledsim", partial(lazy, 50_000)),
            Contender("itself at a tenth of the values", partial(lazy, 15_811), same_value=False),
        ],
    ),
}
ON_GPU = {
    "gpu": Case(
        "From host memory to the GPU, two of 10,000 × 100,000",
        [
            Contender("labeledsim", partial(ours, _WIDE, device="cuda")),
            Contender(
                "pytorch-cka, copies included", partial(pytorch_cka_on_gpu, _WIDE), peer=True
            ),
            Contender("itself without the GPU", partial(ours, _WIDE)),
        ],
        tolerance=0.02,  # pytorch-cka corrects for the number of stimuli.
    ),
    "gpu_sketch": Case(
        f"From host memory to the GPU, two of 20,000 × 20,000, {PROBES} probes",
        [
            Contender("labeledsim", partial(sketch, _SQUARE, device="cuda")),
            Contender("itself without the GPU", partial(sketch, _SQUARE)),
        ],
    ),
}

if __name__ == "__main__":
    main(__spec__.name, CASES | {name: ON_GPU[name] for name in ON_GPU if name in sys.argv})
