"""Print the calibration of ``power_law`` and ``resolvable`` as Markdown tables."""

import argparse
import os
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr

from tests.benchmarks import spectra
from tests.benchmarks.accuracy import row

EXPONENTS = 0.7, 1.0, 1.5


def rms(errors):
    return float(np.sqrt(np.nanmean(np.square(errors))))


def judge(recordings, truth):
    """Return the RMSE, and the percentages that are covered, rejected and not "ok"."""
    found = xr.concat([x.sim.power_law() for x in recordings], "draw")
    covered = (found["low"] <= truth) & (truth <= found["high"])
    shares = covered, found["p_fit"] < 0.05, found["status"] != "ok"
    return rms(found["exponent"] - truth), *(round(100 * float(each.mean())) for each in shares)


def noises(rng, n_draws):
    row("Exponent", "Noise", "RMSE", "Covered", "Rejected", "Not ok", "RMSE of cvPCA")
    ratios = []
    for exponent, kind in product(EXPONENTS, spectra.NOISES):
        eigenvalues = spectra.power_law(exponent, 300)
        draws = [spectra.recording(rng, eigenvalues, 300, kind) for _ in range(n_draws)]
        ours, theirs = (
            judge(draws, exponent),
            rms([spectra.cvpca(x) - exponent for x in draws[:40]]),
        )
        row(exponent, kind, *ours, theirs)
        ratios.append(ours[0] / theirs)
    row("Geometric mean of our RMSE over cvPCA's", np.exp(np.log(ratios).mean()))


def messy(rng, n_draws):
    row("Data", "Exponent", "RMSE", "Covered", "Rejected", "Not ok")
    for kind, exponent in product((*spectra.MESSES, "no noise"), (0.7, 1.5)):
        eigenvalues, noise = spectra.power_law(exponent, 100), 0 if kind == "no noise" else 2
        draws = (spectra.recording(rng, eigenvalues, 300, kind, noise) for _ in range(n_draws))
        row(kind, exponent, *judge(draws, exponent))


def broken(rng, n_draws):
    row("Spectrum", "Noise", "Draws", "Rejected")
    for kind in spectra.NOISES:
        draws = (
            spectra.recording(rng, spectra.broken(1000), 2000, kind) for _ in range(n_draws // 20)
        )
        row("broken", kind, n_draws // 20, judge(draws, 1)[2])


def resolvable(rng, n_draws):
    row("Noise", "Neurons", "Mean exponent", "RMSE", "Error of self-overlaps", "The same, of means")
    for kind, n_neurons in product(("white", "steep", *spectra.MESSES), (60, 300)):
        actual, found, of_means = [], [], []
        for draw in range(n_draws // 2):
            x, basis = spectra.sample(rng, 1.5, 200, n_neurons, kind)
            actual.append(spectra.self_overlaps(x, basis))
            if draw < n_draws // 20:
                found.append(x.sim.resolvable())
                of_means.append(x.mean("trial").sim.resolvable())
        exponents = np.array([each["exponent"] for each in found])
        errors = (
            abs(np.nanmean([at["self_overlap"][:10] for at in each], 0) - np.mean(actual, 0)).mean()
            for each in (found, of_means)
        )
        row(kind, n_neurons, np.nanmean(exponents), rms(exponents - 1.5), *errors)


def v4(rng, n_draws):
    x = xr.load_dataarray(Path(os.environ["LABELEDSIM_DATA"]) / "v4_images.nc")
    row("Trials", "power_law", "stderr", "p_fit", "resolvable", "n_resolvable", "Of the means")
    for n_trials in (2, 3, 4, 6, 10):
        some = x.isel(trial=slice(n_trials))
        law, found = some.sim.power_law(), some.sim.resolvable()
        values = *law[["exponent", "stderr", "p_fit"]].values(), found["exponent"]
        of_means = some.mean("trial").sim.resolvable()["exponent"]
        row(n_trials, *map(float, values), int(found["n_resolvable"]), float(of_means))


if __name__ == "__main__":
    tables = {each.__name__: each for each in (noises, messy, broken, resolvable, v4)}
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".* results are NaN or unreliable")
    for table in arguments.tables:
        tables[table](np.random.default_rng(arguments.seed), arguments.draws)
