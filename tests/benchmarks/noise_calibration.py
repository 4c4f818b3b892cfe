"""How often each verdict is reached for simulated neurons, as Markdown tables."""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy import stats

import labeledsim as ls
from tests.noise import samples
from tests.noise.recordings import coupled_counts, two_families

N_NEURONS = 2000
TRUTHS = {
    "Gaussian": samples.gaussian,
    **{f"Log-normal, σ {s}": partial(samples.lognormal, low=s, high=s) for s in (0.25, 0.5, 1)},
    "Log-normal, σ 0.25 to 1, shifted": samples.shifted_lognormal,
    **{f"Poisson, mean {m}": partial(samples.poisson, low=m, high=m) for m in (0.3, 1, 5, 20)},
    "Negative binomial, means 1 to 20, α 0.1 to 1": samples.negative_binomial,
    "Poisson, means 0.5 to 20, z-scored": samples.z_scored_poisson,
    "Poisson, means 0.3 to 20, square root": samples.root_poisson,
    "Student's t, 4 degrees of freedom": samples.student,
    "Gaussian with a skewed tail": samples.skewed_tail,
    "The absolute value of a Gaussian": samples.half_normal,
    "Two Gaussians 6 SDs apart": samples.six_sds_apart,
    "Zero or 5 SDs above": samples.dropout,
    "The same, with noise about zero too": samples.noisy_dropout,
    "Zero or log-normal, σ 1": samples.skewed_dropout,
    "Zero or Poisson(25)": samples.dropout_counts,
}
COUPLED = {
    "Poisson, mean 0.7": {"rate": 0.7},
    "Poisson, mean 4": {"rate": 4},
    "Poisson, mean 4, shared gain": {"rate": 4, "gain": 0.4},
    "Zero or Poisson(25), shared gain": {"rate": 25, "gain": 0.4, "active": 0.5},
}
FAMILIES = {
    "Independent noise": {"shared": 0},
    "One family shares more noise": {},
    "The same, 2,000 neurons": {"n_neurons": 2000},
    "That noise and the covariate last a whole repeat": {"memory": 20},
    "One family's correlation is about 0.15 higher": {"effect": 0.2},
}


def verdicts():
    print("| Truth | `best` is the mixture | `best_aic` is | p ≤ 0.05 | `dropout_like` |")
    print("|---|---|---|---|---|")
    for name, make in TRUTHS.items():
        rates = []
        for n_trials in (30, 98):
            values = make(np.random.default_rng(n_trials), (N_NEURONS, n_trials))
            fit = ls.noise.fit(samples.as_neurons(values))
            mixtures = fit["best"] == "mixture", fit["best_aic"] == "mixture"
            rates.append([*mixtures, fit["p_mixture"] <= 0.05, fit["dropout_like"]])
        cells = [" / ".join(f"{rate:.1%}" for rate in pair) for pair in np.mean(rates, axis=-1).T]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def few_trials():
    print("\n| Trials | Two Gaussians 6 SDs apart are a mixture |\n|---|---|")
    for n_trials in (6, 10):
        values = samples.six_sds_apart(np.random.default_rng(n_trials), (N_NEURONS, n_trials))
        best = ls.noise.fit(samples.as_neurons(values))["best"]
        print(f"| {n_trials} | {np.mean(best.values == 'mixture'):.1%} |", flush=True)


def coupling():
    print("\n| Truth | `r2` | `residual` is a mixture | `raw_residual` is |\n|---|---|---|---|")
    for name, options in COUPLED.items():
        results = [ls.noise.coupling(coupled_counts(seed, **options)) for seed in range(5)]
        cells = [f"{np.median([result['r2'] for result in results]):z.2f}"]
        for variable in ("residual", "raw_residual"):
            best = np.array([result[variable].noise.fit()["best"] for result in results])
            cells.append(f"{np.mean(best == 'mixture'):.1%}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def families():
    print("\n| Truth | `ks_p_value` ≤ 0.05 | The KS test alone |\n|---|---|---|")
    for name, options in FAMILIES.items():
        p_values = []
        for seed in range(400):
            x, fit = two_families(seed, **options)
            found = ls.noise.covariate(x, "eye", fit=fit)
            alone = stats.ks_2samp(*found["correlation"].values.reshape(-1, 2).T).pvalue
            p_values.append([found["ks_p_value"][0, 1], alone])
        cells = (f"{share:.1%}" for share in np.mean(np.array(p_values) <= 0.05, axis=0))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (verdicts, few_trials, coupling, families)}
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="*", help=f"any of {list(tables)}; by default, all")
    warnings.simplefilter("ignore", RuntimeWarning)  # Sparse counts are sometimes constant.
    for name in parser.parse_args().tables or tables:
        tables[name]()
