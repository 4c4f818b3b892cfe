"""How often the intervals cover the truth, and how often equal models are said to differ.

``python -m tests.benchmarks.intervals DATA TABLE``, where DATA is the folder of real recordings.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
import xarray as xr

from tests.benchmarks import experiments


def coverage(world, draws):
    for cell in product((30, 100, 400), (50, 168), experiments.NOISES):
        yield cell, experiments.coverages(world, *cell, draws)


def ties(world, draws):
    equal = experiments.equally_good(world, 8)
    for cell in (30, 168, "none"), (100, 50, "none"), (100, 168, "ragged"), (400, 50, "Poisson"):
        yield cell, experiments.false_alarms(equal, *cell, draws)


def subjects(world, draws):
    pool = experiments.subjects_of(world)
    for cell in (4, 40, 100, "none"), (4, 100, 50, "shared"), (10, 100, 50, "none"):
        yield cell, experiments.over_subjects(pool, *cell, draws)


def runs(world, draws):
    for cell in (15, 168, "none"), (20, 100, "shared"), (40, 50, "none"):
        yield cell, experiments.in_runs(world, *cell, draws)


TABLES = {each.__name__: each for each in (coverage, ties, subjects, runs)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    worlds = experiments.worlds(lambda name: xr.load_dataarray(arguments.data / f"{name}.nc"))
    cells = partial(TABLES[arguments.table], draws=arguments.draws)
    rows = {(name, *cell): row for name in worlds for cell, row in cells(worlds[name])}
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(3).to_string(), table.agg(["min", "mean", "max"]).round(3), sep="\n\n")
