"""Whole commands, start-up included, against a script that uses only zarr and NumPy."""

import subprocess
import sys
from functools import partial

from tests.benchmarks.harness import Case, Contender, main

_READ = """
import sys, zarr
from tests.benchmarks import plain
x, *others = (zarr.open_array(f"{path}/response")[...] for path in sys.argv[1:])
"""
COMMANDS = {
    "info": ("info x.zarr", "import sys, xarray; print(xarray.open_zarr(sys.argv[1]))"),
    "compare": ("compare x.zarr y.zarr", _READ + "print(plain.cka(x, *others))"),
    "noise": ("noise x.zarr", _READ + "print(plain.summary(x))"),
    "convert": (
        "convert x.zarr --overwrite --out copy.zarr",
        _READ + "zarr.create_array(sys.argv[1] + '.copy', data=x, overwrite=True)",
    ),
}


def write(n_neurons, folder):
    import labeledsim as ls

    for seed, name in enumerate("xy"):
        x, _ = ls.datasets.power_law(150, n_neurons, n_dims=10, n_trials=24, noise=1, seed=seed)
        ls.save(x, folder / f"{name}.zarr")


def running(start, words):
    def make(folder):
        given = [folder / word if word.endswith(".zarr") else word for word in words]
        command = [sys.executable, *start, *given]
        return lambda: len(subprocess.check_output(command))

    return make


def case(command, script, n_neurons):
    words = command.split()
    inputs = [word for word in words if word in ("x.zarr", "y.zarr")]
    contenders = [
        Contender("labeledsim", running(["-m", "labeledsim"], words)),
        Contender("a script", running(["-c", script], inputs), same_value=False),
    ]
    title = f"`{words[0]}`, 150 × 24 trials × {n_neurons:,}"
    return Case(title, contenders, partial(write, n_neurons))


CASES = {
    f"{name}-{size}": case(*both, n_neurons)
    for name, both in COMMANDS.items()
    for size, n_neurons in {"small": 100, "large": 100_000}.items()
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
