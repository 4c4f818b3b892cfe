"""Crossnobis against rsatoolbox, with the estimate of the noise included on both sides."""

from functools import partial

import numpy as np

from tests.benchmarks.harness import Case, Contender, main

SHAPE = 92, 8, 5000


def prepare(folder):
    rng, (n_stimuli, n_runs, n_voxels) = np.random.default_rng(0), SHAPE
    shared = rng.normal(size=(n_stimuli, n_runs, 20)) @ rng.normal(size=(20, n_voxels)) / 4
    signal, baselines = rng.normal(size=(n_stimuli, 1, n_voxels)), rng.normal(size=SHAPE[1:])
    np.save(folder / "x.npy", signal / 2 + baselines + shared + rng.normal(size=SHAPE))


def ours(method, folder):
    import labeledsim as ls

    x = ls.from_array(np.load(folder / "x.npy"), dims=("stimulus", "trial", "neuron"))
    return lambda: x.noise.whiten(method).sim.rdm("crossvalidated").values.mean()


def residuals(x):
    """Return the residuals of (stimulus, run, voxel) as rows, and their degrees of freedom."""
    x = x - x.mean(axis=0)
    x -= x.mean(axis=1, keepdims=True)
    return x.reshape(-1, x.shape[2]), (x.shape[0] - 1) * (x.shape[1] - 1)


def crossnobis(x, precision=None):
    from rsatoolbox.data import Dataset
    from rsatoolbox.rdm import calc_rdm_crossnobis

    stimulus, run = np.indices(x.shape[:2]).reshape(2, -1)
    data = Dataset(x.reshape(len(run), -1), obs_descriptors={"stimulus": stimulus, "run": run})
    return calc_rdm_crossnobis(data, "stimulus", precision, "run").dissimilarities[0]


def rsatoolbox(method, folder):
    from rsatoolbox.data.noise import prec_from_residuals

    x = np.load(folder / "x.npy")
    return lambda: crossnobis(x, prec_from_residuals(*residuals(x), method)).mean()


def _case(title, method, theirs):
    # Its noise comes from the same trials, which is less work and gives other values.
    peer = Contender("rsatoolbox", partial(rsatoolbox, theirs), peer=True, same_value=False)
    return Case(title, [Contender("labeledsim", partial(ours, method)), peer], prepare)


CASES = {
    "crossnobis": _case(
        "Crossnobis, 92 stimuli × 8 runs × 5,000 voxels", "shrinkage", "shrinkage_diag"
    ),
    "diagonal": _case("The same, with diagonal noise", "diagonal", "diag"),
}

if __name__ == "__main__":
    main("tests.benchmarks.whitening", CASES)
