import doctest

import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from labeledsim.extras import EXTRAS


@pytest.fixture(autouse=True)
def _names_for_doctests(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(ls=ls, np=np, xr=xr, folder=request.getfixturevalue("tmp_path"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test, a doctest or a page of the manual that needs an absent extra."""
    try:
        return (yield)
    except Exception as error:
        cause = error.exc_info[1] if isinstance(error, doctest.UnexpectedException) else error
        if isinstance(cause, ModuleNotFoundError) and cause.name in EXTRAS:
            pytest.skip(f"{cause.name} is not installed")
        raise
