"""What `import labeledsim` adds to importing xarray and dask.array, in fresh processes."""

import os
import subprocess
import sys

import numpy as np

SCRIPT = """
from time import perf_counter
start = perf_counter()
import xarray, dask.array
middle = perf_counter()
import labeledsim
print(middle - start, perf_counter() - middle)
"""

if __name__ == "__main__":
    # An installed package has its bytecode, which the first run writes here.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    _, *runs = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment).split()
        for _ in range(10)
    )
    theirs, ours = np.median(np.array(runs, float), axis=0)
    print("| xarray and dask.array | labeledsim adds | Share |\n|---|---|---|")
    print(f"| {theirs:.3f} s | {ours:.3f} s | {ours / theirs:.1%} |")
