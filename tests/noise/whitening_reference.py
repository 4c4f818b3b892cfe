"""Print rsatoolbox's crossnobis distances for the finger study, as JSON.

Run it in the peers' environment, with the folder of the real recordings:

    python -m tests.noise.whitening_reference DATA > tests/noise/whitening_reference.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import scipy.io

from tests.benchmarks.whitening import crossnobis, residuals

THEIR_METHODS = {"shrinkage": "shrinkage_diag", "diagonal": "diag"}
FEW_VOXELS = 200
"""For the held-out form, which takes a matrix root for each run."""


def subjects(data):
    """Return (finger, run, voxel) for each subject. The rows come run by run."""
    study = scipy.io.loadmat(Path(data) / "formats" / "data_recipe_finger7T.mat")
    return [
        rows.astype(float).reshape(-1, 5, rows.shape[1]).swapaxes(0, 1) for rows in study["Y"][0]
    ]


def same_trials(x, method):
    from rsatoolbox.data.noise import prec_from_residuals

    return crossnobis(x, prec_from_residuals(*residuals(x), method))


def held_out(x, method):
    """Whiten each run by rsatoolbox's covariance of the other half of the runs."""
    from rsatoolbox.data.noise import cov_from_residuals

    runs = []
    for run in range(x.shape[1]):
        covariance = cov_from_residuals(*residuals(x[:, 1 - run % 2 :: 2]), method)
        spread = np.sqrt(np.diag(covariance))
        root = scipy.linalg.sqrtm(covariance / np.outer(spread, spread))
        runs.append(x[:, run] / spread @ np.linalg.inv(root))
    return crossnobis(np.stack(runs, axis=1))


if __name__ == "__main__":
    found = {}
    for ours, theirs in THEIR_METHODS.items():
        every = subjects(sys.argv[1])
        found[f"{ours}, same trials"] = [same_trials(x, theirs).tolist() for x in every]
        found[f"{ours}, held out"] = [held_out(x[..., :FEW_VOXELS], theirs).tolist() for x in every]
    print(json.dumps(found))
