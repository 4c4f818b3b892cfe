import numpy as np
import pytest
import xarray as xr

import labeledsim as ls


@pytest.fixture(autouse=True)
def _names_for_doctests(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(ls=ls, np=np, xr=xr, folder=request.getfixturevalue("tmp_path"))
