import ast
import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import xarray as xr

import labeledsim as ls
from labeledsim.extras import EXTRAS

ROOT = Path(__file__).parents[1]


def test_importing_loads_no_library_beyond_xarray_and_dask():
    # The first labels make xarray load pint, if that is installed.
    script = (
        "import sys, xarray, dask.array; xarray.Dataset(coords={'a': ['b']}); "
        "before = set(sys.modules); import labeledsim; print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    libraries = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    # pandas has loaded pyarrow already, if installed, and its first index loads a little more.
    assert libraries - {"dask", "pyarrow", "threadpoolctl", "xarray"} == {"labeledsim"}


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = project["dependencies"] + [
        each for extra in EXTRAS.values() for each in project["optional-dependencies"][extra]
    ]
    declared = {re.match(r"[\w-]+", each)[0].lower().replace("-", "_") for each in required}
    imported = set()
    for file in (ROOT / "labeledsim").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    libraries = {name.partition(".")[0].lower() for name in imported} - sys.stdlib_module_names
    assert libraries - declared == {"labeledsim"}


@pytest.mark.parametrize("name", ["sim", "noise"])
def test_every_function_is_a_method_of_its_accessor(name):
    module, accessor = getattr(ls, name), getattr(xr.DataArray, name)
    functions = {each: getattr(module, each) for each in module.__all__ if each.islower()}
    methods = {each: getattr(accessor, each) for each in dir(accessor) if each[0] != "_"}
    assert {each: method.__wrapped__ for each, method in methods.items()} == functions


@pytest.mark.parametrize("module", [ls, ls.sim, ls.noise, ls.plot, ls.datasets])
def test_every_signature_can_be_inspected(module):
    functions = [each for name in module.__all__ if inspect.isfunction(each := vars(module)[name])]
    assert list(map(inspect.signature, functions))
