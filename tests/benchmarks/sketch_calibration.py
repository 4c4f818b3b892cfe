"""The errors of the sketch over many seeds, and how often two standard errors cover them.

Real layers are included if ``LABELEDSIM_DATA`` names the folder of recordings.
"""

import argparse
import os
from pathlib import Path
from unittest.mock import patch

import numpy as np
import xarray as xr

from labeledsim.kernels.measures.sketch_errors import ESTIMATED
from tests.sim.test_sketch import power_laws


def cases():
    for exponent in (0, 0.5, 1):
        yield f"Power law {exponent}, 2,000 × 2,000", *power_laws(exponent, 2000)
    if folder := os.environ.get("LABELEDSIM_DATA"):
        layers = xr.load_dataarray(Path(folder) / "vision_layers.nc")
        for stage, block in (3, 6), (4, 12):
            names = f"resnet50_stage{stage}", f"dinov2_block{block}"
            pair = (layers[:, layers["layer"] == name] for name in names)
            yield f"ResNet-50 stage {stage}, DINOv2 block {block}, 600 images", *pair


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--probes", type=int, default=512)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--cases", type=int, nargs="*", default=range(5))
    arguments = parser.parse_args()
    print("| Data | RMS error of CKA | Mean error | Covered: CKA | Worst measure |")
    print("|---|---|---|---|---|")
    for number, (title, x, y) in enumerate(cases()):
        if number not in arguments.cases:
            continue
        # At these sizes the exact route would be cheaper.
        with patch("labeledsim.model.probes.sketch_is_cheaper", return_value=True):
            seeds = range(arguments.seeds)
            runs = [x.sim.compare(y, probes=arguments.probes, seed=seed) for seed in seeds]
        runs, exact = xr.concat(runs, "seed"), x.sim.compare(y)
        errors = {name: (runs[name] - exact[name]).values for name in ESTIMATED}
        covered = {
            name: np.mean(abs(errors[name]) < 2 * runs[f"{name}_stderr"].values)
            for name in ESTIMATED
        }
        print(
            f"| {title} | {np.sqrt(np.mean(errors['cka'] ** 2)):.1e} | {errors['cka'].mean():+.0e} "
            f"| {covered['cka']:.0%} | {min(covered.values()):.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
