"""How often the tests of ``.noise.subspaces`` reject, on simulated recordings."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

import labeledsim as ls

SIZES = {"small": (100, 6, 5, 20), "paper": (936, 11, 10, 98), "tiny": (30, 6, 5, 12)}
"""Neurons, clips, exemplars and trials."""


class Scenario(NamedTuple):
    title: str
    options: dict
    """For ``aligned_noise``."""
    variables: tuple[str, ...]
    alter: Callable | None = None
    """Makes other responses from a random generator, those responses and their true means."""


def lose_trials(rng, x, mean):
    """Each stimulus of the later clips loses more of its trials, up to half, neuron by neuron."""
    lost = rng.random(x.shape) < np.linspace(0, 0.5, len(x))[:, None, None]
    lost[:, 0] = False
    return np.where(lost, np.nan, x)


def z_scored(rng, x, mean):
    return (x - x.mean(axis=(0, 1))) / x.std(axis=(0, 1))


def less_baseline(rng, x, mean):
    """Take a count at the neuron's median rate from each trial, and then z-score."""
    return z_scored(rng, x - rng.poisson(np.median(mean, axis=(0, 1)), x.shape), mean)


def null(title, variables, alter=None, **options):
    return Scenario(title, {"alignment": 0, **options}, variables, alter)


P, EXCESS, BOTH = ("p_value", "ks_p_value"), ("p_excess",), ("p_value", "p_excess")
SCENARIOS = {
    "gaussian": null("Gaussian, tuned", (*P, "p_excess")),
    "exponential": null("Exponential, tuned", (*P, "p_excess"), family="exponential"),
    "flat-exponential": null("Exponential, untuned", BOTH, family="exponential", tuning=0),
    "flat-poisson": null(
        "Poisson, untuned, mean 1", (*P, *EXCESS), family="poisson", tuning=0, mean=1
    ),
    "flat-ragged": null(
        "The same with trials missing", BOTH, lose_trials, family="poisson", tuning=0, mean=1
    ),
    "poisson": null("Poisson, median 3", EXCESS, family="poisson"),
    "sparse": null("Poisson, median 0.2", EXCESS, family="poisson", mean=0.2, tuning=1),
    "sparser": null("Poisson, median 0.03", EXCESS, family="poisson", mean=0.03, tuning=1),
    "ragged": null(
        "Poisson, median 0.5, trials missing", EXCESS, lose_trials, family="poisson", mean=0.5
    ),
    "z-scored": null("Poisson, median 0.3, z-scored", EXCESS, z_scored, family="poisson", mean=0.3),
    "baseline": null(
        "Poisson, median 3, less a baseline count, z-scored",
        EXCESS,
        less_baseline,
        family="poisson",
    ),
    "overdispersed": null(
        "Negative binomial, Fano factor 2",
        EXCESS,
        lambda rng, x, mean: rng.poisson(rng.gamma(mean)),
    ),
    "signed": null(
        "Signed Gaussian, variance linear in the mean",
        EXCESS,
        lambda rng, x, mean: mean - 3 + (x - mean) * mean**0.5,
    ),
    "gamma": null(
        "Gamma, SD proportional to the mean", EXCESS, lambda rng, x, mean: rng.gamma(2, mean)
    ),
    "aligned": Scenario("Gaussian, SD raised by 20%", {}, BOTH),
    "aligned-counts": Scenario("Counts, SD raised by 20%", {"family": "poisson"}, BOTH),
    "aligned-z-scored": Scenario("The same, z-scored", {"family": "poisson"}, EXCESS, z_scored),
}


def rejections(scenario, size, n_simulations, seed=0, **options):
    """Return the share of simulations with p < 0.05, by variable and subspace."""
    n_neurons, *shape = size
    at_once = max(1, 2**22 // np.prod(size))
    results = []
    for first in range(0, n_simulations, at_once):
        runs = np.arange(min(at_once, n_simulations - first)).repeat(n_neurons)
        batch_seed = seed * n_simulations + first
        x, truth = ls.datasets.aligned_noise(len(runs), *shape, seed=batch_seed, **scenario.options)
        x = x.compute().assign_coords(run=("neuron", runs))
        if scenario.alter:
            mean = np.broadcast_to(truth["signal"].values[:, None], x.shape)
            x = x.copy(data=scenario.alter(np.random.default_rng(batch_seed), x.values, mean))
        result = x.noise.subspaces(by="run", masks=False, seed=batch_seed, **options)
        results.append(result[list(scenario.variables)])
    p_values = xr.concat(results, "run")
    return (p_values < 0.05).where(p_values.notnull()).mean("run", skipna=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("scenarios", nargs="*", help=f"any of {list(SCENARIOS)}; by default, all")
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--simulations", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| Noise | Test | clip_variance | clip_coding | exemplar_coding | sibling_coding |")
    print("|---" * 6 + "|")
    for name in arguments.scenarios or SCENARIOS:
        scenario = SCENARIOS[name]
        found = rejections(scenario, SIZES[arguments.size], arguments.simulations, arguments.seed)
        for variable, shares in found.items():
            cells = " | ".join(f"{share:.1%}" for share in shares.values)
            print(f"| {scenario.title} | `{variable}` | {cells} |", flush=True)
