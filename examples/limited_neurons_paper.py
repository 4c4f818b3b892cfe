"""Redraw the figures of the paper on CKA with limited neurons, on synthetic data or on your own.

"Spectral analysis of representational similarity with limited neurons". Its Figure 3 is its
Figure 1 with a recording in place of a network, so pass one to get it.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import labeledsim as ls


def figure_1(population, model, sizes, n_draws):
    """Show that CKA falls with fewer neurons and with more stimuli, and that this can be undone."""
    n_stimuli = [population.sizes["stimulus"] // share for share in (8, 3, 1)]
    curve = population.sim.cka_curve(
        model, n_neurons=sizes, n_stimuli=n_stimuli, n_draws=n_draws, correct="neurons"
    )
    figure, axes = plt.subplots(1, 3, figsize=(14, 4), sharey=True, layout="constrained")
    for ax, count in zip(axes[:-1], n_stimuli, strict=False):
        ls.plot.cka_curve(curve.sel(n_stimuli=count), ax=ax)
    whole = population.sim.cka_denoised(model, correct="neurons")
    ls.plot.cka_curve(curve.sel(n_stimuli=n_stimuli[-1]), whole, ax=axes[-1])

    report("Figure 1", curve[["predicted", "observed", "denoised", "denoised_std"]])
    report("All neurons", whole[["naive", "cka", "low", "high"]].expand_dims("estimate"))
    return figure


def compare_estimators(population, model, sizes, n_draws):
    """Set the paper's spectral estimator beside the default one, on the same samples."""
    rows = []
    for size in sizes:
        x = samples(population, size, n_draws)
        found = {
            method: x.sim.cka_denoised(model, method=method, correct="neurons")["cka"]
            for method in ("spectral", "moment")
        }
        found = xr.Dataset(found).to_dataarray("method")
        rows.append(xr.Dataset({"mean": found.mean("draw"), "sd": found.std("draw")}))
    report("The two estimators", xr.concat(rows, xr.Variable("n_neurons", sizes)))


def figure_2(population, sizes, n_draws, n_components=20):
    """Show how many of a sample's eigenvectors are the population's, by theory and by measuring."""
    figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
    for size in sizes:
        x, count = samples(population, size, n_draws), min(n_components, size)
        # The theory sees only the sample. The measurement needs the whole population.
        theory = x.sim.resolvable().drop_vars("status").mean("draw", keep_attrs=True)
        w = x.sim.overlap(population, n_components=count)["overlap"].mean("draw")
        measured = w.sel(component_other=w["component"])

        ls.plot.resolvable(theory.isel(component=slice(count)), label=f"{size} neurons", ax=ax)
        ax.plot(measured["component"], measured, "+", color=ax.lines[-1].get_color())
        error = abs(theory["self_overlap"] - measured).isel(component=slice(10)).mean()
        print(
            f"Figure 2, {size} neurons: {theory['n_resolvable']:.1f} components are resolvable by "
            f"theory, and {(measured >= 0.6).cumprod('component').sum():.0f} by measurement. "
            f"The ten leading self-overlaps differ by {error:.3f} on average."
        )
    ax.set_title("Lines are theory, and crosses are measured")
    return figure


def samples(population, size, n_draws):
    """Return random samples of the neurons, along a new dim that every analysis keeps."""
    rng, total = np.random.default_rng(size), population.sizes["neuron"]
    chosen = [rng.choice(total, size, replace=False) for _ in range(n_draws)]
    bare = population.drop_vars(population["neuron"].coords)
    return bare.isel(neuron=xr.DataArray(chosen, dims=("draw", "neuron")))


def read(path, *selections):
    """Open a file, keep the neurons that match each of ``area=IT``, and average any trials."""
    x = ls.open(path)
    for selection in selections:
        name, _, label = selection.partition("=")
        x = x.sel(neuron=x[name].astype(str).values == label)
    return x.mean("trial") if "trial" in x.dims else x


def report(title, result):
    print(f"{title}\n{result.to_dataframe().to_string(float_format='{:.3f}'.format)}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="folder for the figures")
    parser.add_argument("--quick", action="store_true", help="use small data and few draws")
    for side, example in ("--recording", "area=IT"), ("--model", "layer=conv5"):
        parser.add_argument(
            side,
            nargs="+",
            metavar=("FILE", "NAME=LABEL"),
            help=f"stimulus × neuron, and which neurons to keep, such as {example}",
        )
    options = parser.parse_args()
    if bool(options.recording) != bool(options.model):
        parser.error("--recording and --model go together")

    if options.recording:
        population, model = read(*options.recording), read(*options.model)
    else:  # Eigenvalues that fall as 1/k, as in the paper's Figure 2.
        n_stimuli = 120 if options.quick else 600
        population, model, _ = ls.datasets.shared_dimensions(
            n_stimuli, 5000, 1000, n_shared=5, n_dims=n_stimuli // 2, exponent=1
        )
    population, model = population.compute(), model.compute()
    total, n_draws = population.sizes["neuron"], 3 if options.quick else 20
    sizes = [size for size in (10, 20, 50, 100, 200, 500) if size < total]

    options.out.mkdir(parents=True, exist_ok=True)
    figures = {1: figure_1(population, model, sizes, n_draws)}
    compare_estimators(population, model, sizes[1:4], n_draws)
    figures[2] = figure_2(population, sizes[1::2], n_draws)
    for number, figure in figures.items():
        if not options.recording:
            figure.suptitle("Synthetic data")
        figure.savefig(options.out / f"limited-neurons-{number}.png")


if __name__ == "__main__":
    main()
