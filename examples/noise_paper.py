"""Redraw Figures 1 to 4 of the paper on cortical noise, on synthetic data or on your own.

Hu, Iyer, Shang, Siegle and Mihalas, "Does the neuronal noise in cortex help generalization?"
(NeurIPS workshop, 2019).
"""

import argparse
from itertools import cycle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import labeledsim as ls

MIN_RELIABILITY, MIN_NEURONS = 0.1, 20  # The paper's criteria.
SUBSPACES = ["clip_variance", "clip_coding", "exemplar_coding"]


def figure_1(x, fits, n_draws):
    """Show a neuron and a unit under dropout, and which family fits each area's neurons best."""
    figure, axes = plt.subplot_mosaic("BC;DE", figsize=(14, 8.5), layout="constrained")
    units = dropout_network()
    unit_fits = units.noise.fit(n_draws=n_draws)
    for ax, responses, fitted in (axes["B"], x, fits), (axes["C"], units, unit_fits):
        # The example is the clearest case of two components that both hold many trials.
        aic = fitted["aic"]
        others = aic.drop_sel(family="mixture").min("family")
        lead = others - aic.sel(family="mixture", drop=True)
        example = (lead * fitted["mixture_weight"].min("component")).argmax(...)
        ls.plot.fit(fitted.isel(example), responses.isel(example), ax=ax)
    axes["C"].set_title("a unit of a random network with dropout")

    ls.plot.best_family(fits, "area", "best_aic", ax=axes["D"]).set_title("by AIC, as in the paper")
    ls.plot.best_family(fits, "area", ax=axes["E"]).set_title("if a mixture must pass a test")
    report_families("Figure 1, the recording", fits)
    report_families("Figure 1, the network", unit_fits)
    return figure


def dropout_network(n_stimuli=20, n_trials=50, width=40):
    """Return the second layer of a random ReLU network, with half of all units dropped."""
    rng = np.random.default_rng(0)
    activity = rng.normal(size=(n_stimuli, 1, width)).repeat(n_trials, axis=1)
    for _ in range(2):
        activity = np.maximum(activity @ rng.normal(0, width**-0.5, (width, width)), 0)
        activity *= 2 * (rng.random(activity.shape) < 0.5)
    return ls.from_array(activity, dims=("stimulus", "trial", "neuron"))


def figure_2(x, fits, eye):
    """Check that eye position explains neither the variability nor the best-fitting family."""
    result = x.noise.covariate(eye, fit=fits)
    correlation = result["correlation"].dropna("neuron")
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    left.hist(correlation, bins=30)
    left.set(xlabel="correlation with eye position", ylabel="neurons")
    for (family, group), dashes in zip(
        result["correlation"].groupby(fits["best"]), cycle(["-", "--", "-.", ":"])
    ):
        if group.count():
            right.ecdf(group.dropna("neuron"), label=family, linestyle=dashes)
    right.set(xlabel="correlation with eye position", ylabel="cumulative share of neurons")
    right.legend(frameon=False)

    print(f"Figure 2: mean correlation {correlation.mean():.3f}, SD {correlation.std():.3f}")
    report("Figure 2, KS p-values between families", result["ks_p_value"].to_pandas())
    return figure


def figure_3(x, reliable, n_draws):
    """Fit what is left of each neuron once all the others have predicted the brain's state."""
    coupling = x.noise.coupling().sel(neuron=reliable)
    fits = coupling["residual"].noise.fit(n_draws=n_draws)
    figure, axes = plt.subplots(1, 2, figsize=(14, 4), layout="constrained")
    ls.plot.best_family(fits, "area", "best_aic", ax=axes[0]).set_title("residuals, by AIC")
    ls.plot.best_family(fits, "area", ax=axes[1]).set_title("residuals, with the test")
    print(f"Figure 3: median held-out R² {coupling['r2_total'].median():.2f}")
    report_families("Figure 3, the residuals", fits)
    return figure


def figure_4(x):
    """Ask whether noise lies nearer its own clip's subspaces, and more than the means explain."""
    options = {"by": "area", "masks": False, "min_reliability": MIN_RELIABILITY}
    # A lazy call gives the reason for a NaN in `status` alone; small areas are expected here.
    result = x.chunk().noise.subspaces(min_neurons=MIN_NEURONS, **options).compute()
    result = result.sel(subspace=SUBSPACES, area=result["n_neurons"] >= MIN_NEURONS)
    shuffled = x.chunk().noise.subspaces(shuffle=True, n_draws=0, **options)
    result["shuffled_effect"] = shuffled["effect"].compute()

    figure, axes = plt.subplots(3, 1, figsize=(6.5, 9), sharex=True, layout="constrained")
    largest = result.isel(result["n_neurons"].argmax(...))
    for ax, subspace in zip(axes, SUBSPACES, strict=True):
        ls.plot.subspaces(largest, subspace, ax=ax)
    columns = ["effect", "ks_p_value", "p_value", "shuffled_effect", "surrogate_effect", "p_excess"]
    report("Figure 4", result[columns].to_dataframe(["subspace", "area"]))
    return figure


def synthetic_recording(n_neurons, n_trials):
    """Return counts whose noise follows each clip's variance. Area AL also fails on some trials."""
    x, _ = ls.datasets.aligned_noise(n_neurons, n_trials=n_trials, family="poisson", tuning=0.7)
    rng = np.random.default_rng(0)
    x = x.compute().assign_coords(
        area=("neuron", np.resize(["V1", "LM", "AL"], n_neurons)),
        eye_x=(("stimulus", "trial"), rng.normal(size=x.shape[:2])),
    )
    return x.where((x["area"] != "AL") | (x.copy(data=rng.random(x.shape)) > 0.3), 0)


def report_families(title, fits):
    shares = {name: (fits[name] == fits["family"]).mean("neuron") for name in ("best_aic", "best")}
    if (dropout := fits["dropout_like"].mean()).notnull():  # Residuals have no such flag.
        title += f": {dropout:.1%} of {fits.sizes['neuron']} are dropout-like"
    report(title, xr.Dataset(shares).to_pandas())


def report(title, table):
    print(f"{title}\n{table.to_string(float_format='{:.3g}'.format)}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="folder for the figures")
    parser.add_argument("--quick", action="store_true", help="use small data and few draws")
    parser.add_argument(
        "--recording",
        help="stimulus × trial × neuron; Figure 2 needs a coordinate eye_x, and Figure 4 clip",
    )
    options = parser.parse_args()

    if options.recording:
        x = ls.open(options.recording).compute()
    else:
        x = synthetic_recording(90, 30) if options.quick else synthetic_recording(600, 98)
    if "area" not in x.coords:
        x = x.assign_coords(area=("neuron", ["all"] * x.sizes["neuron"]))
    n_draws = 99 if options.quick else 10_000
    reliable = (x.noise.summary()["reliability"] >= MIN_RELIABILITY).values
    chosen = x.sel(neuron=reliable)
    fits = chosen.noise.fit(n_draws=n_draws)

    plt.style.use("tableau-colorblind10")
    options.out.mkdir(parents=True, exist_ok=True)
    figures = {1: figure_1(chosen, fits, n_draws)}
    if "eye_x" in x.coords:
        figures[2] = figure_2(chosen, fits, "eye_x")
    figures[3] = figure_3(x, reliable, n_draws)
    if "clip" in x.coords and chosen["area"].to_series().value_counts().max() >= MIN_NEURONS:
        figures[4] = figure_4(x)
    else:
        print(f"Figure 4 needs a coordinate clip, and an area with {MIN_NEURONS} reliable neurons.")
    for number, figure in figures.items():
        if not options.recording:
            figure.suptitle("Synthetic data")
        figure.savefig(options.out / f"noise-{number}.png")


if __name__ == "__main__":
    main()
