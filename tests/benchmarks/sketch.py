"""The sketch against the exact route and pytorch-cka."""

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


CASES = {
    "quick": square(8000, "exact", "blas"),
    "square": square(20_000, "exact", "torch"),
    "products": square(20_000, "blas"),
    "lazy": Case(
        f"Lazy, two of 50,000 × 50,000, {PROBES} probes",
        [
            Contender("labeledsim", partial(lazy, 50_000)),
            Contender("itself at a tenth of the values", partial(lazy, 15_811), same_value=False),
        ],
    ),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
