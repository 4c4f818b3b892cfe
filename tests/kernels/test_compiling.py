import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from labeledsim.kernels import compiling
from labeledsim.kernels.compiling import compiled

KERNEL = """
from labeledsim.kernels.compiling import compiled
from labeledsim.kernels.helpers.scaling import scaled

@compiled
def kernel(x):
    return scaled(x) + 1
"""
HELPER = """
from labeledsim.kernels.compiling import inner

@inner
def scaled(x):
    return {} * x
"""


class Installation:
    """A package with our way of compiling, and a kernel that calls a function in another file."""

    def __init__(self, folder):
        self.folder, self.kernels = folder, folder / "labeledsim" / "kernels"
        (self.kernels / "helpers").mkdir(parents=True)
        (folder / "labeledsim" / "__init__.py").touch()
        shutil.copy(compiling.__file__, self.kernels)
        (self.kernels / "caller.py").write_text(KERNEL)
        self.release(factor=2)

    def release(self, factor):
        (self.kernels / "helpers" / "scaling.py").write_text(HELPER.format(factor))

    def run(self, before=""):
        """Return the kernel's value at 10 in a new process, and whether it came from the cache."""
        script = (
            f"from labeledsim.kernels.caller import kernel\n{before}\n"
            "print(kernel(10), len(kernel.stats.cache_hits))"
        )
        variables = os.environ | {"NUMBA_CACHE_DIR": str(self.folder / "cache")}
        command = [sys.executable, "-B", "-c", script]
        value, hits = subprocess.check_output(command, cwd=self.folder, env=variables).split()
        return int(value), int(hits) > 0

    def cached(self, pattern):
        return list(Path(self.folder, "cache").rglob(pattern))


@pytest.mark.slow
def test_an_upgrade_runs_the_new_code_of_a_function_that_a_kernel_calls(tmp_path):
    installed = Installation(tmp_path)
    assert [installed.run(), installed.run()] == [(21, False), (21, True)]
    installed.release(factor=3)
    assert [installed.run(), installed.run()] == [(31, False), (31, True)]
    assert len(installed.cached("*.nbc")) == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_a_kernel_works_on_a_full_disk_and_leaves_no_old_code_to_be_found(tmp_path):
    installed = Installation(tmp_path)
    installed.run()
    installed.release(factor=3)
    # There is room for the cache's index, but not for the code.
    fill = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    assert installed.run(fill) == (31, False)
    assert (len(installed.cached("*.nbi")), len(installed.cached("*.nbc"))) == (1, 0)
    assert installed.run() == (31, False)


@pytest.mark.slow
def test_a_kernel_works_though_its_cache_cannot_be_read(tmp_path):
    installed = Installation(tmp_path)
    installed.run()
    (index,) = installed.cached("*.nbi")
    index.unlink()
    index.mkdir()  # Unlike a file's permissions, this stops root too.
    assert installed.run() == (21, False)


def test_a_kernel_works_with_nowhere_to_cache_it():
    names = {}
    exec("def double(x): return 2 * x", names)  # With no file, Numba finds no cache folder.
    double = compiled(names["double"])
    assert double(2) == 4
    assert double.targetoptions["nogil"]


@pytest.mark.slow
def test_numba_is_not_loaded_until_something_is_computed():
    script = (
        "import sys, labeledsim as ls\n"
        "x, _ = ls.datasets.power_law(5, 20, n_trials=8)\n"
        "x.noise.fit(), x.noise.summary(), x.noise.coupling(), x.noise.residuals()\n"
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
