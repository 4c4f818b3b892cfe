import subprocess
import sys

from labeledsim.kernels.compiling import compiled


def test_a_kernel_works_with_nowhere_to_cache_it():
    names = {}
    exec("def double(x): return 2 * x", names)  # With no file, Numba finds no cache folder.
    double = compiled(names["double"])
    assert double(2) == 4
    assert double.targetoptions["nogil"]


def test_numba_is_not_loaded_until_something_is_computed():
    script = (
        "import sys, labeledsim as ls\n"
        "x, _ = ls.datasets.power_law(5, 20, n_trials=8)\n"
        "x.noise.fit(), x.noise.summary(), x.noise.coupling(), x.noise.residuals()\n"
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
