"""Null models and reduced-rank regression against the obvious ways of doing them."""

import os
import random
from functools import partial
from pathlib import Path

import numpy as np

from tests.benchmarks.harness import Case, Contender, main
from tests.benchmarks.similarity import pair

PERMUTED = 1000, 5000, 5000
FLY_DRAWS, FLY_ROUNDS = 300, 20


def real(name):
    import xarray as xr

    return xr.load_dataarray(Path(os.environ["LABELEDSIM_DATA"], f"{name}.nc"))


def ours(shape, name, folder, **options):
    import labeledsim as ls

    x, y = map(ls.from_array, pair(shape))
    variable = "observed" if name == "null_test" else ...
    return lambda: getattr(x.sim, name)(y, **options)[variable].values


def pytorch_permutations(folder):
    import torch
    from cka import cka_from_features

    x, y = map(torch.from_numpy, pair(PERMUTED))
    return lambda: np.mean([cka_from_features(x[torch.randperm(len(x))], y) for _ in range(1000)])


def our_marginals(folder):
    import labeledsim as ls

    mb, lh = real("fly_mb") >= 3, real("fly_lh") >= 3
    test = partial(ls.sim.null_test, mb, lh, dim="glomerulus", center="neuron", null="marginals")
    return lambda: test(n_draws=FLY_DRAWS)["null"].sel(measure="ensd").mean().values


def python_marginals(folder):
    from tests.oracles import measures

    mb, lh = (real("fly_mb") >= 3).values, (real("fly_lh") >= 3).values

    def null():
        rows, values = [set(np.flatnonzero(row).tolist()) for row in mb], []
        for _ in range(FLY_DRAWS):
            for _ in range(FLY_ROUNDS * (len(rows) // 2)):
                i, j = random.sample(range(len(rows)), 2)
                common, loose = rows[i] & rows[j], list(rows[i] ^ rows[j])
                random.shuffle(loose)
                cut = len(rows[i]) - len(common)
                rows[i], rows[j] = common.union(loose[:cut]), common.union(loose[cut:])
            shuffled = np.zeros(mb.shape)
            for at, row in enumerate(rows):
                shuffled[at, list(row)] = 1
            values.append(measures(shuffled, lh, "neuron")["ensd"])
        return np.mean(values)

    return null


def v1_and_v2():
    x = real("v1_v2")
    x = x.assign_coords(fold=x["sample"] // 400)
    return [x[:, x["area"] == area] for area in ("V1_source", "V2")]


def our_rrr(folder):
    import labeledsim as ls

    x, y = v1_and_v2()
    return lambda: ls.sim.rrr(x, y, dim="sample", block="fold", penalties=0)["score"].values


def refits(folder):
    from tests.oracles import rrr_errors

    x, y = v1_and_v2()

    def score():
        errors = rrr_errors(x.values, y.values, x["fold"].values).sum(axis=0)
        return 1 - errors / errors[0]

    return score


def case(title, make, name, other, tolerance=1e-4, **kind):
    return Case(
        title, [Contender("labeledsim", make), Contender(name, other, **kind)], tolerance=tolerance
    )


CASES = {
    "permute": case(
        "1,000 permutations, two of 1,000 × 5,000",
        partial(ours, PERMUTED, "null_test"),
        "pytorch-cka for each",
        pytorch_permutations,
        peer=True,
        same_value=False,
    ),
    "marginals": case(
        "300 marginal shuffles of fly MB",
        our_marginals,
        "a Python loop of as many trades",
        python_marginals,
        0.01,
    ),
    "rrr": case("RRR from V1 to V2, 10 folds", our_rrr, "a refit for each rank", refits),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
