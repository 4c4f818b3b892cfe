"""The cost of the corrections, against our plain measures and the dimensionality package."""

from functools import partial

import numpy as np

from tests.benchmarks.harness import Case, Contender, main
from tests.benchmarks.similarity import ours, ours_from_zarr, pair, responses, write_pair

UNEVEN = 3200, 168, 2048


def denoised(folder, **options):
    import labeledsim as ls

    x, y = map(ls.from_array, pair(UNEVEN))
    return lambda: x.sim.cka_denoised(y, **options)["cka"].values


def denoised_from_zarr(folder):
    import labeledsim as ls

    x, y = (ls.open(folder / f"{name}.zarr") for name in "xy")
    return lambda: x.sim.cka_denoised(y)["cka"].values


def eigendecomposition(folder):
    x = responses(3200, 3200, 0).astype(float)
    gram = x @ x.T
    return lambda: np.linalg.eigh(gram)[0][-1]


def corrected_ratio(shape, folder):
    import labeledsim as ls

    x = ls.from_array(responses(*shape, 0))
    return lambda: x.sim.participation_ratio(correct=["neurons", "stimuli"]).values


def dimensionality(shape, folder):
    from dimensionality import participation_ratio

    return partial(participation_ratio, responses(*shape, 0))


def against(title, make, name, other, *prepare):
    return Case(
        title, [Contender("labeledsim", make), Contender(name, other, same_value=False)], *prepare
    )


def ratio(*shape):
    contenders = [
        Contender("labeledsim", partial(corrected_ratio, shape)),
        Contender("dimensionality", partial(dimensionality, shape), peer=True),
    ]
    return Case(f"Corrected PR, {shape[0]:,} × {shape[1]:,}", contenders)


CASES = {
    "interval": against(
        "`cka_denoised`, 3,200 × 168 against 3,200 × 2,048",
        denoised,
        "our plain `cka`",
        partial(ours, UNEVEN),
    ),
    "streamed": against(
        "`cka_denoised`, Zarr, two of 2,000 × 100,000",
        denoised_from_zarr,
        "our plain `cka`",
        ours_from_zarr,
        partial(write_pair, 2000, 100_000, None),
    ),
    "spectral": against(
        "Spectral, 3,200 × 168 against 3,200 × 2,048",
        partial(denoised, method="spectral"),
        "`eigh` of 3,200 × 3,200",
        eigendecomposition,
    ),
    "ratio-tall": ratio(3200, 168),
    "ratio-wide": ratio(2000, 5000),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
