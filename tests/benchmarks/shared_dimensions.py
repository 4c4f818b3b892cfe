"""Figure 2 of the ENSD paper: three counts of the 5 shared dimensions of the pCCA model."""

import pandas as pd
import xarray as xr

import labeledsim as ls


def counts(n_runs):
    """Return the mean of each count, by sparsity and number of samples."""
    rows = {}
    for sparsity in (0.2, 0.8):
        runs = [ls.datasets.pcca(500, sparsity=sparsity, seed=seed) for seed in range(n_runs)]
        sides = [xr.concat([run[side] for run in runs], "run").compute() for side in range(2)]
        for n_stimuli in (100, 200, 500):
            x, y = (side[:, :n_stimuli] for side in sides)
            found = {
                "ENSD": x.sim.ensd(y),
                "CCA": x.sim.cca(y)["n_dims"],
                "RRR": x.sim.rrr(y, penalties=0)["n_dims"],
            }
            rows[sparsity, n_stimuli] = {name: each.mean().item() for name, each in found.items()}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    print(counts(50).round(2))
