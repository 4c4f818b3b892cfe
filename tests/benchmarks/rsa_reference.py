"""Write rsatoolbox's values for two real data sets, which tests/sim/test_rsa_real_data.py expects.

Run it in the peers' environment: ``python -m tests.benchmarks.rsa_reference DATA``.
"""

import json
import re
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.io import loadmat

VALUES = Path(__file__).parents[1] / "fixtures" / "rsatoolbox.json"
METRICS = "euclidean", "correlation"
METHODS = {
    "pearson": "corr",
    "spearman": "spearman",
    "cosine": "cosine",
    "rho_a": "rho-a",
    "tau_a": "tau-a",
    "whitened_cosine": "cosine_cov",
    "whitened_pearson": "corr_cov",
}
"""Our names, and rsatoolbox's."""


def fingers(folder):
    """Return each subject's patterns, fingers and runs, and three models (Ejaz et al. 2015)."""
    file = loadmat(Path(folder, "formats", "data_recipe_finger7T.mat"), simplify_cells=True)
    subjects = list(zip(file["Y"], file["condVec"], file["partVec"], strict=True))
    return subjects, {each["name"]: each["RDM"] for each in file["Model"]}


def images(folder):
    """Return IT's matrices as (subject, session), and eight models (Kriegeskorte et al. 2008)."""
    brains = loadmat(Path(folder, "formats", "92_brainRDMs.mat"))["RDMs"]["RDM"]
    models = loadmat(Path(folder, "formats", "92_modelRDMs.mat"), simplify_cells=True)["Models"]
    brains = np.array(brains.tolist(), float).reshape(4, 2, 92, 92)
    return brains, {each["name"]: each["RDM"] for each in models}


def _evaluated(subjects, models):
    from rsatoolbox.inference import eval_fixed
    from rsatoolbox.model import ModelFixed
    from rsatoolbox.rdm import RDMs

    fixed = [ModelFixed(name, RDMs(each[None].astype(float))) for name, each in models.items()]
    found = {}
    for ours, theirs in METHODS.items():
        result = eval_fixed(fixed, subjects, method=theirs)
        values, ceilings = result.evaluations[0], result.noise_ceiling
        found[ours] = {"values": values.round(12).tolist(), "ceilings": ceilings.tolist()}
    return found


def main(folder):
    from rsatoolbox.data import Dataset
    from rsatoolbox.rdm import RDMs, calc_rdm

    warnings.filterwarnings("ignore", "Noise ceiling for tau")
    found = {"version": version("rsatoolbox")}
    subjects, models = fingers(folder)
    # The ties of the somatotopic model differ in their last bits, which rsatoolbox would rank.
    models = {name: each.round(12) for name, each in models.items()}
    datasets = [Dataset(y, obs_descriptors={"finger": finger}) for y, finger, _ in subjects]
    for metric in METRICS:
        rdms = calc_rdm(datasets, metric, descriptor="finger")
        found[metric] = {"rdms": rdms.dissimilarities.tolist()} | _evaluated(rdms, models)
    brains, models = images(folder)
    found["images"] = _evaluated(RDMs(brains.mean(axis=1)), models)
    text = json.dumps(found, indent=1)
    VALUES.write_text(re.sub(r"\s+(?=[-\d])|(?<=\d)\s+(?=\])", " ", text) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
