"""Print the errors of ``cka_denoised``, ``cka_curve`` and ``resolvable`` as Markdown tables."""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr

from tests.benchmarks import populations
from tests.benchmarks.populations import estimates, on_stimuli_shown, rmse


def row(*cells):
    print(
        "|",
        " | ".join(f"{each:.4f}" if isinstance(each, float) else str(each) for each in cells),
        "|",
        flush=True,
    )


def moment(pairs, load, n_draws):
    row("Population", "Neurons", "Truth", "Bias", "RMSE", "Plain", "Published")
    for name, pair in pairs.items():
        truth, plain = pair.truth(), pair.truth(None)
        for n_neurons in (20, 50, 168) if name == "Gaussian" else (50, 168):
            if n_neurons == pair.size:
                continue
            found = estimates(pair, n_neurons, n_draws)
            errors = (
                rmse(found["cka"], truth),
                *(rmse(found[each], plain) for each in ("naive", "published")),
            )
            row(name, n_neurons, truth, found["cka"].mean() - truth, *errors)


def shown(pairs, load, n_draws):
    """The coverage of the interval that is for the stimuli shown."""
    noises = [None, *product(("Poisson", "low-rank"), (2, 10, "ragged"))]
    row("Population", "Neurons", *noises)
    for (name, pair), n_neurons in product(pairs.items(), (50, 168)):
        if n_neurons < pair.size:
            found = (on_stimuli_shown(pair, n_neurons, n_draws, each) for each in noises)
            row(name, n_neurons, *found)


def spectral(pairs, load, n_draws):
    row("Population", "Neurons", "Bias", "RMSE")
    for name, n_neurons in (("Gaussian", 50), ("resnet50_stage3, dinov2_block6", 500)):
        found, truth = (
            estimates(pairs[name], n_neurons, n_draws, method="spectral"),
            pairs[name].truth(None),
        )
        row(name, n_neurons, found["cka"].mean() - truth, rmse(found["cka"], truth))


def curve(pairs, load, n_draws):
    sizes = [20, 50, 168, 500]
    row("Predicted less observed", *sizes)
    for name, pair in pairs.items():
        if pair.size < max(sizes):
            continue
        found = pair.population.sim.cka_curve(pair.model, n_neurons=sizes, n_draws=n_draws)
        row(name, *(found["predicted"] - found["observed"]).values[0].tolist())


def resolvable(pairs, load, n_draws):
    row("Neurons", "Mean absolute error of the ten leading self-overlaps")
    for n_neurons in (50, 168, 500):
        simulated, predicted = populations.self_overlaps(n_neurons, n_draws, n_draws // 20)
        row(n_neurons, np.abs(predicted - simulated.mean(axis=0)).mean())


def shuffled(pairs, load, n_draws):
    values = populations.shuffled(load("allen_movie"), n_draws)
    row("Shuffled stimuli: mean and SD", values.mean(), values.std())


if __name__ == "__main__":
    tables = {
        each.__name__: each for each in (moment, shown, spectral, curve, resolvable, shuffled)
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder of real recordings")
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--only", default="", help="use the populations whose names contain this")
    arguments = parser.parse_args()

    def load(name):
        return xr.load_dataarray(arguments.data / f"{name}.nc")

    pairs = {
        "Gaussian": populations.gaussian(),
        "Gaussian, reweighted": populations.gaussian(reweighted=True),
    }
    pairs |= {", ".join(names): pair for names, pair in populations.real_pairs(load).items()}
    pairs = {name: pair for name, pair in pairs.items() if arguments.only in name}
    for table in arguments.tables:
        tables[table](pairs, load, arguments.draws)
