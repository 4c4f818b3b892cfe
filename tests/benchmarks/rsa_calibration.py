"""How often a contrast of RSA tells equal models apart, and how often its intervals cover.

Each experiment draws new stimuli, with twelve features, and new subjects. Three models see four
features each, and so are equally good. A fourth has two categories, and a fifth sees all features.
The truth is the mean over all experiments of one case.
"""

import argparse
from typing import NamedTuple, get_args

import numpy as np
from scipy.spatial.distance import pdist

import labeledsim as ls
from labeledsim.kernels.matrices.dissimilarities import Method

N_RUNS, N_VOXELS, N_FEATURES, CLIP = 4, 24, 12, 3


class Design(NamedTuple):
    n_subjects: int
    n_stimuli: int
    metric: str = "crossvalidated"
    features: str = "normal"
    """Or "heavy" for Student's t with 5 degrees of freedom, or "clips" for alike stimuli."""


DESIGNS = [
    Design(8, 20, features="heavy"),
    Design(1, 48, features="heavy"),
    Design(4, 20),
    Design(5, 36, "euclidean", "clips"),
    Design(1, 20),
    Design(8, 8),
    Design(5, 48, "correlation"),
]


def features_of(design, rng):
    shape = design.n_stimuli, N_FEATURES
    if design.features == "clips":
        shared = rng.normal(size=(shape[0] // CLIP, N_FEATURES)).repeat(CLIP, axis=0)
        return 0.8 * shared + 0.6 * rng.normal(size=shape)
    return (
        rng.standard_t(5, shape) * 0.6**0.5
        if design.features == "heavy"
        else rng.normal(size=shape)
    )


def subject_of(design, features, rng):
    """Return (stimulus, run, voxel), with heavy and shared noise, drift and lost presentations."""
    size = design.n_stimuli, N_RUNS
    if design.n_subjects == 1:  # The errors are then for the same neurons.
        tuning = np.tile(np.eye(N_FEATURES), N_VOXELS // N_FEATURES)
    else:
        likes = np.exp(0.3 * rng.normal(size=3)).repeat(4)[:, None]
        tuning = likes * rng.normal(size=(N_FEATURES, N_VOXELS)) / N_FEATURES**0.5
    shared = rng.normal(size=(*size, 2)) @ rng.normal(size=(2, N_VOXELS)) / 2
    times = rng.permuted(np.linspace(-1, 1, size[0])[:, None] + np.zeros(size), axis=0)
    drift = (
        2 * rng.normal(size=(N_RUNS, N_VOXELS)) + times[..., None] * rng.normal(size=N_VOXELS) / 2
    )
    responses = (features @ tuning)[:, None] + rng.standard_t(4, shared.shape) / 2 + shared + drift
    lost = rng.random(size[0]) < 0.2
    responses[lost, rng.integers(N_RUNS, size=lost.sum())] = np.nan
    return responses


def experiments(design, count, rng):
    """Return the subjects' and the models' dissimilarities, along the dim "experiment"."""
    responses, models = [], []
    for _ in range(count):
        features = features_of(design, rng)
        responses.append([subject_of(design, features, rng) for _ in range(design.n_subjects)])
        categories = features[:, :1] > np.median(features[:, 0])
        seen = [*np.split(features, 3, axis=1), categories, features]
        models.append([pdist(each, "sqeuclidean") for each in seen])
    clip = "stimulus", np.arange(design.n_stimuli) // CLIP
    x = ls.from_array(np.array(responses), ("experiment", "subject", "stimulus", "trial", "neuron"))
    rdms = x.sim.rdm(design.metric, by="subject").assign_coords(clip=clip)
    return rdms, ls.from_rdm(np.array(models), ("experiment", "model"))


def rates(design, rdms, models, method):
    options = {"block": "clip"} if design.features == "clips" else {}
    if design.n_subjects > 1:
        options["subject"] = "subject"
    else:
        rdms = rdms.squeeze("subject")
    result = rdms.sim.contrast(models, measure="rsa", method=method, across="model", **options)
    truth = result["value"].mean("experiment")
    covered = (result["low"] <= truth) & (truth <= result["high"])
    first, second = np.triu_indices(3, 1)
    rejected = result["p_uncorrected"].values[:, first, second] < 0.05
    found = result["p_value"].values[:, 4, :3] < 0.05
    errors = abs(result["difference"] - result["difference"].mean("experiment"))
    within = (errors <= 1.96 * result["difference_stderr"]).values[:, 3, :3]
    return (
        rejected.mean(),
        covered.mean(),
        covered.mean("experiment").min(),
        within.mean(),
        found.mean(),
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--experiments", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| Subjects | Stimuli | Features | Metric | Method | Equal models rejected ", end="")
    print("| Coverage | Of the worst model | Tied less untied, within 1.96 errors | Power |")
    print("|---" * 10 + "|")
    for number, design in enumerate(DESIGNS):
        rng = np.random.default_rng([arguments.seed, number])
        drawn = experiments(design, arguments.experiments, rng)
        for method in get_args(Method):
            shares = [f"{float(each):.1%}" for each in rates(design, *drawn, method)]
            row = design.n_subjects, design.n_stimuli, design.features, design.metric, method
            print("|", " | ".join(map(str, [*row, *shares])), "|", flush=True)


if __name__ == "__main__":
    main()
