"""What coupling and alignment find in real recordings, as Markdown tables."""

import warnings

import xarray as xr

import labeledsim as ls
from tests.benchmarks.noise import DATA

COUPLINGS = {"split": "halves", "ridge": False}, {"ridge": False}, {}, {"clustering": "shared"}


def coupling(x):
    print("\n| Options | Median `r2` | Median `r2_total` |\n|---|---|---|")
    for options in COUPLINGS:
        found = ls.noise.coupling(x, **options)[["r2", "r2_total"]].median()
        print(f"| {options} | {found['r2']:.2f} | {found['r2_total']:.2f} |", flush=True)


def alignment(populations):
    print('| Neurons | `alignment` | `p_value` | `"in"` | `"out"` | `p_value` |')
    print("|---" * 6 + "|")
    for name, x in populations.items():
        cells = [f"{name}, {x.sizes['neuron']}"]
        for found in ls.noise.alignment(x), ls.noise.alignment(x, "clip"):
            cells += [f"{value:.2f}" for value in found["alignment"].values.ravel()]
            cells.append(f"{found['p_value']:.3f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # Some areas have too few neurons.
    mouse, macaque = (xr.load_dataarray(DATA / f"{n}.nc") for n in ("allen_movie", "v1_clips"))
    areas = {f"Mouse {area}": x for area, x in mouse.groupby("area")}
    alignment({"Mouse, all": mouse, **areas, "Macaque V1": macaque})
    coupling(mouse)
