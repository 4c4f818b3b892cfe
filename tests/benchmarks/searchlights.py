"""Searchlights against rsatoolbox, and against a NumPy loop that is given the neighbours."""

import os
from functools import partial

import numpy as np

from tests.benchmarks.harness import Case, Contender, main
from tests.benchmarks.similarity import responses

SMALL, LARGE = (92, (20, 20, 20)), (1000, (50, 40, 25))
RADIUS = 2.5
"""A whole sphere then has 81 voxels."""


def study(n_stimuli, shape):
    points = np.indices(shape).reshape(3, -1).T
    return responses(n_stimuli, len(points), 0), points, responses(n_stimuli, 100, 1)


def labelled(size):
    import labeledsim as ls

    values, points, model = study(*size)
    x, y = (ls.from_array(each, stimulus=np.arange(len(each))) for each in (values, model))
    return x.assign_coords({name: ("neuron", points[:, at]) for at, name in enumerate("xyz")}), y


def ours_rsa(metric, method, folder):
    import labeledsim as ls

    x, y = labelled(SMALL)
    options = {"metric": metric, "method": method}
    return lambda: x.sim.rsa(y, by=ls.searchlights(x, radius=RADIUS), **options).values


def rsatoolbox(metric, method, folder):
    os.environ["TQDM_DISABLE"] = "1"
    from rsatoolbox.data import Dataset
    from rsatoolbox.rdm import calc_rdm, compare
    from rsatoolbox.util.searchlight import get_searchlight_RDMs, get_volume_searchlight

    values, _, model = study(*SMALL)

    def call():
        centres, members = get_volume_searchlight(np.ones(SMALL[1]), RADIUS, threshold=0)
        rdms = get_searchlight_RDMs(values, centres, members, np.arange(len(values)), metric)
        # One call for all is quicker than its evaluate_models_searchlight.
        return compare(rdms, calc_rdm(Dataset(model), metric), method)

    return call


def write_large(folder):
    import labeledsim as ls

    x, _ = labelled(LARGE)
    ls.save(x, folder / "x.zarr")
    members = ls.searchlights(x, n_neighbours=100).members
    np.save(folder / "members.npy", members.indices.reshape(-1, 100))


def ours_from_zarr(n_features, folder):
    import labeledsim as ls

    y = ls.from_array(responses(LARGE[0], n_features, 1), stimulus=np.arange(LARGE[0]))

    def call():
        x = ls.open(folder / "x.zarr")
        return x.sim.cka(y, by=ls.searchlights(x, n_neighbours=100)).values

    return call


def numpy_loop(n_features, folder):
    """It too finds each voxel's part in tr KL only once, which leaves one product a searchlight."""
    values, members = study(*LARGE)[0], np.load(folder / "members.npy")
    model = responses(LARGE[0], n_features, 1)

    def call():
        x, y = np.ascontiguousarray((values - values.mean(0)).T), model - model.mean(0)
        gram = y @ y.T
        shares = np.sum((x @ y) ** 2 if n_features < len(y) else x @ gram * x, axis=1)
        norms = [np.linalg.norm((part := x[each]) @ part.T) for each in members]
        return shares[members].sum(axis=1) / norms / np.linalg.norm(gram)

    return call


def against_rsatoolbox(metric, method, their_method):
    contenders = [
        Contender("labeledsim", partial(ours_rsa, metric, method)),
        Contender("rsatoolbox", partial(rsatoolbox, metric, their_method), peer=True),
    ]
    return Case(f"8,000 searchlights, 92 stimuli: {metric}, {method}", contenders, tolerance=1e-3)


def against_numpy(n_features):
    contenders = [
        Contender("labeledsim", partial(ours_from_zarr, n_features)),
        Contender("a NumPy loop in memory", partial(numpy_loop, n_features)),
    ]
    title = f"50,000 searchlights of 100 from Zarr, 1,000 stimuli, {n_features:,} features"
    return Case(title, contenders, write_large)


CASES = {
    "pearson": against_rsatoolbox("euclidean", "pearson", "corr"),
    "spearman": against_rsatoolbox("correlation", "spearman", "spearman"),
    "large": against_numpy(100),
    "wide_model": against_numpy(4096),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
