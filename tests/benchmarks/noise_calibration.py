"""How often each verdict is reached for simulated neurons, as a Markdown table."""

import warnings
from functools import partial

import numpy as np

import labeledsim as ls
from tests.noise import samples

N_NEURONS = 2000
TRUTHS = {
    "Gaussian": samples.gaussian,
    **{f"Log-normal, σ {s}": partial(samples.lognormal, low=s, high=s) for s in (0.25, 0.5, 1)},
    "Log-normal, σ 0.25 to 1, shifted": samples.shifted_lognormal,
    **{f"Poisson, mean {m}": partial(samples.poisson, low=m, high=m) for m in (0.3, 1, 5, 20)},
    "Negative binomial, means 1 to 20, α 0.1 to 1": samples.negative_binomial,
    "Poisson, means 0.5 to 20, z-scored": samples.z_scored_poisson,
    "Two Gaussians 6 SDs apart": samples.six_sds_apart,
    "Zero or 5 SDs above": samples.dropout,
    "Zero or Poisson(25)": samples.dropout_counts,
}


def main():
    warnings.simplefilter("ignore", RuntimeWarning)  # Sparse counts are sometimes constant.
    print("| Truth | `best` is the mixture | `best_aic` is | p ≤ 0.05 | `dropout_like` |")
    print("|---|---|---|---|---|")
    for name, make in TRUTHS.items():
        rates = []
        for n_trials in (30, 98):
            values = make(np.random.default_rng(n_trials), (N_NEURONS, n_trials))
            fit = ls.noise.fit(samples.as_neurons(values))
            verdicts = fit["best"] == "mixture", fit["best_aic"] == "mixture"
            rates.append([*verdicts, fit["p_mixture"] <= 0.05, fit["dropout_like"]])
        cells = [" / ".join(f"{rate:.1%}" for rate in pair) for pair in np.mean(rates, axis=-1).T]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
