import doctest
import os
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from threadpoolctl import threadpool_limits

import labeledsim as ls
from labeledsim.extras import EXTRAS

os.environ["MPLBACKEND"] = "agg"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow and thorough tests")
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail a test that is skipped, unless for want of a GPU or of the real recordings",
    )
    parser.addoption(
        "--list-skips",
        type=Path,
        metavar="FILE",
        help="list the tests and modules that were skipped, so that `pytest @FILE` runs them",
    )


def pytest_configure(config):
    if config.getoption("no_skips"):
        config.pluginmanager.register(_NoSkips())


def pytest_collection_modifyitems(config, items):
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if marks & {"slow", "thorough"} and not config.getoption("slow"):
            item.add_marker(pytest.mark.skip("slow; add --slow to run them"), append=False)


def pytest_terminal_summary(terminalreporter, config):
    skipped = terminalreporter.stats.get("skipped", [])
    for kind, count in Counter(map(_why_skipped, skipped)).most_common():
        terminalreporter.line(f"{count} skipped: {kind}")
    if file := config.getoption("list_skips"):
        names = {report.nodeid for report in skipped}
        file.write_text("".join(f"{name}\n" for name in sorted(names)), "utf-8")


def _why_skipped(report):
    reason = report.longrepr[-1].removeprefix("Skipped: ")
    absent = re.search("could not import|is not installed", reason)
    return "an optional library is absent" if absent else reason


class _NoSkips:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        report = yield
        if report.skipped and not hasattr(report, "wasxfail"):
            *_, reason = report.longrepr
            if not re.search("GPU|CUDA|LABELEDSIM_DATA", reason):
                report.outcome, report.longrepr = "failed", f"{reason}, which --no-skips forbids"
        return report

    pytest_make_collect_report = pytest_runtest_makereport


@pytest.fixture(autouse=True)
def _names_for_doctests(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(ls=ls, np=np, xr=xr, folder=request.getfixturevalue("tmp_path"))


@pytest.fixture(autouse=True, scope="module")
def _one_core_a_worker():
    """Workers' BLAS threads would fight for the cores."""
    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None):
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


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
