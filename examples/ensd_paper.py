"""Redraw Figures 2 to 4 of the ENSD paper, on synthetic data or on your own.

Giaffar, Rullán Buxó and Aoi, "The Effective Number of Shared Dimensions Between Paired Datasets"
(AISTATS 2024).
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import labeledsim as ls

# The paper centres each row of a connectome, which is one glomerulus's connections.
CONNECTOME = {"dim": "glomerulus", "center": "neuron"}


def figure_2(n_runs):
    """Count 5 shared dimensions in three ways, as samples get fewer and sparser."""
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
    for ax, sparsity in zip(axes, (0.2, 0.8), strict=True):
        runs = [ls.datasets.pcca(500, sparsity=sparsity, seed=seed) for seed in range(n_runs)]
        # A dim that both sides have is kept, so one call analyses every run.
        x, y = (xr.concat([run[side] for run in runs], "run").compute() for side in (0, 1))
        sizes = xr.Variable("samples", [100, 200, 500])
        counts = xr.concat([count_shared(x[:, :n], y[:, :n]) for n in sizes.values], sizes)

        for (name, count), marker in zip(counts.items(), "os^", strict=True):
            ax.errorbar(sizes, count.mean("run"), count.std("run"), marker=marker, label=name)
        ax.axhline(5, color="black", linestyle=":", label="generated")
        ax.set(title=f"{sparsity:.0%} of responses set to zero", xlabel="samples")
        report(f"Figure 2, sparsity {sparsity}", counts.mean("run"))
    axes[0].set_ylabel("shared dimensions")
    axes[0].legend(frameon=False, loc="lower right")
    return figure


def count_shared(x, y):
    return xr.Dataset(
        {
            "ENSD": x.sim.ensd(y),
            "CCA": x.sim.cca(y)["n_dims"],
            "RRR": x.sim.rrr(y, penalties=0)["n_dims"],
        }
    )


def figure_3(network, areas, samples_per_trial):
    """Compare the layers of a network with each other, and a source area with its targets."""
    figure, axes = plt.subplot_mosaic("AB;CD", figsize=(11, 8.5), layout="constrained")
    table = network.sim.compare(by="layer").compute()
    ls.plot.heatmap(table, "ensd", ax=axes["A"])
    ls.plot.heatmap(table, "cka", ax=axes["B"])

    # Indexers that share a dim pick out pairs: here, each layer with the next.
    first = xr.DataArray(np.arange(table.sizes["layer"] - 1), dims="pair")
    steps = table[["ensd", "upper_bound", "cka"]].isel(layer=first, layer_other=first + 1)
    axes["C"].plot(first + 1, steps["ensd"], "o-", label="ENSD")
    axes["C"].plot(first + 1, steps["upper_bound"], "s--", label="upper bound, at which CKA is 1")
    axes["C"].set(xlabel="layer, with the next", ylabel="dimensions", xticks=first + 1, ylim=0)
    axes["C"].legend(frameon=False)
    report("Figure 3A, participation ratios", table["pr"])
    report("Figure 3C, successive layers", steps)

    shared = communication(areas.compute(), samples_per_trial)
    ls.plot.heatmap(shared, ax=axes["D"])
    report("Figure 3D, from the first area to each other", shared)
    return figure


def communication(x, samples_per_trial, n_draws=10):
    """Count what the first area shares with each other one, for equal numbers of neurons."""
    x = x.rename({next(dim for dim in x.dims if dim != "neuron"): "stimulus"})
    # The samples of one trial are not independent, so cross-validation must keep them together.
    x = x.assign_coords(repeat=("stimulus", np.arange(x.sizes["stimulus"]) // samples_per_trial))
    is_source = x["area"] == x["area"][0].item()
    source, targets = x.sel(neuron=is_source), x.sel(neuron=~is_source)
    size = min(source.sizes["neuron"], targets["area"].to_series().value_counts().min())

    rng, draws = np.random.default_rng(0), []
    for _ in range(n_draws):
        sample = source.isel(neuron=rng.choice(source.sizes["neuron"], size, replace=False))
        ensd = sample.sim.ensd(targets, by_other="area")
        rrr = sample.sim.rrr(targets, by_other="area", block="repeat", penalties=0)["n_dims"]
        draws.append(xr.Dataset({"ENSD": ensd, "RRR": rrr}))
    return xr.concat(draws, "draw").mean("draw").to_dataarray("method", "shared dimensions")


def figure_4(mushroom_body, lateral_horn, second_fly, n_draws):
    """Ask whether two connectomes share more structure than their marginals explain."""
    figure, axes = plt.subplot_mosaic("MLde;WFGS", figsize=(17, 7.5), layout="constrained")
    null = {"null": "marginals", "n_draws": n_draws, **CONNECTOME}

    # The calling array is the one that is shuffled.
    mb = mushroom_body.sim.null_test(lateral_horn, **null)
    lh = lateral_horn.sim.null_test(mushroom_body, **null)
    ls.plot.null_test(mb, "pr", ax=axes["M"]).set_title("C: mushroom body")
    ls.plot.null_test(lh, "pr", ax=axes["L"]).set_title("C: lateral horn")
    ls.plot.null_test(mb, "ensd", ax=axes["d"]).set_title("D: mushroom body shuffled")
    ls.plot.null_test(mb, "distance", ax=axes["e"]).set_title("D: mushroom body shuffled")
    report("Figure 4C and D, mushroom body shuffled", mb[["observed", "delta", "p_value"]])
    report("Figure 4C, lateral horn shuffled", lh[["observed", "delta", "p_value"]])

    w = mushroom_body.sim.overlap(lateral_horn, **null)
    ls.plot.overlap(w, ax=axes["W"]).set(title="E", ylabel="mushroom body", xlabel="lateral horn")
    report("Figure 4E, overlaps with an uncorrected p ≤ 0.05", significant(w))

    strongest = w.isel(w["overlap"].argmax(...))
    axes["F"].plot(strongest["loading"], strongest["loading_other"], "o")
    axes["F"].set(
        title="F: loadings of the glomeruli", xlabel="mushroom body", ylabel="lateral horn"
    )

    flies = mushroom_body.sim.overlap(second_fly, **null)
    ls.plot.overlap(flies, ax=axes["G"]).set(title="G", ylabel="first fly", xlabel="second fly")
    ls.plot.spectrum(mushroom_body.sim.spectrum(50, **CONNECTOME), label="first fly", ax=axes["S"])
    ls.plot.spectrum(second_fly.sim.spectrum(50, **CONNECTOME), label="second fly", ax=axes["S"])
    report("Figure 4G, overlaps with an uncorrected p ≤ 0.05", significant(flies))
    return figure


def significant(w):
    entries = w[["overlap", "p_value", "p_uncorrected"]].stack(pair=w["overlap"].dims)
    return entries.where(entries["p_uncorrected"] <= 0.05, drop=True).reset_index("pair")


def synthetic_connectome(n_neurons, bundles, seed):
    """Connect neurons to 51 glomeruli at random, except that some favour a bundle of them."""
    rng = np.random.default_rng(seed)
    chance = np.full((51, n_neurons), 0.1)
    for glomeruli, share in bundles:
        chance[glomeruli] += 0.3 * (rng.random(n_neurons) < share)
    connected = rng.random(chance.shape) < chance
    return ls.from_array(connected, dims=("glomerulus", "neuron"), glomerulus=np.arange(51))


def connectomes(paths):
    """Return the mushroom body, the lateral horn, and the mushroom body of a second fly."""
    if paths:
        counts = [ls.open(path).compute() for path in paths]
        return [x >= 3 if x.max() > 1 else x > 0 for x in counts]  # The paper's threshold.
    food, other = (slice(0, 10), 0.15), (slice(20, 32), 0.3)
    sizes, bundles = (1761, 1400, 1344), ([food], [food, other], [food])
    return list(map(synthetic_connectome, sizes, bundles, range(3), strict=True))


def report(title, result):
    table = result.to_pandas().to_string(float_format="{:.3f}".format)
    print(f"{title}\n{table}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="folder for the figures")
    parser.add_argument("--quick", action="store_true", help="use few runs and draws")
    parser.add_argument("--network", help="stimulus × neuron, with a layer coordinate")
    parser.add_argument("--areas", help="sample × neuron, with an area coordinate, source first")
    parser.add_argument("--samples-per-trial", type=int, default=1, help="in the file of --areas")
    parser.add_argument(
        "--connectomes", nargs=3, metavar=("MB", "LH", "MB2"), help="each glomerulus × neuron"
    )
    options = parser.parse_args()

    sizes = {"V1 source": 60, "V1 target": 30, "V2": 30}
    areas, network, _ = ls.datasets.areas_and_layers(1000, sizes, noise=1.0)
    areas = ls.open(options.areas) if options.areas else areas
    network = ls.open(options.network) if options.network else network
    flies = connectomes(options.connectomes)

    plt.style.use("tableau-colorblind10")
    options.out.mkdir(parents=True, exist_ok=True)
    figures = {
        2: figure_2(n_runs=3 if options.quick else 50),
        3: figure_3(network, areas, options.samples_per_trial),
        4: figure_4(*flies, n_draws=39 if options.quick else 300),
    }
    figures[2].suptitle("Synthetic data")
    if synthetic := [name for name in ("network", "areas") if not getattr(options, name)]:
        figures[3].suptitle(f"Synthetic {' and '.join(synthetic)}")
    if not options.connectomes:
        figures[4].suptitle("Synthetic connectomes")
    for number, figure in figures.items():
        figure.savefig(options.out / f"ensd-{number}.png")


if __name__ == "__main__":
    main()
