"""Time contenders in turn, each in a fresh process, and print the ratios as a Markdown table.

A contender is a function that does its imports and set-up and returns the call to be timed, or a
context manager that gives it. If the call has a method ``remark``, its text follows the time.
Peers run under the interpreter of their own environment, so this file imports only NumPy.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Contender:
    name: str
    make: Callable
    peer: bool = False
    """Whether it runs in the peers' environment."""
    same_value: bool = True


@dataclass(frozen=True)
class Case:
    """Some work, our way of doing it and the others'. ``prepare`` writes the inputs to a folder."""

    title: str
    contenders: list[Contender]
    prepare: Callable = field(default=lambda folder: None)
    tolerance: float = 1e-4


def _time_one(call):
    start = time.perf_counter()
    value = call()
    times = [first := time.perf_counter() - start]
    # Repeat what is quick, so that neither side is charged for loading its libraries.
    for _ in range(0 if first > 20 else 1 if first > 2 else 3 if first > 0.5 else 15):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    status = Path("/proc/self/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    seconds = statistics.median(times[1:] or times)
    remark = f" ({call.remark()})" if hasattr(call, "remark") else ""
    return {"seconds": seconds, "peak": peak, "value": np.ravel(value).tolist(), "remark": remark}


def _run(module, name, case, peers, repeats):
    runs = [[] for _ in case.contenders]
    with tempfile.TemporaryDirectory() as folder:
        case.prepare(Path(folder))
        for _ in range(repeats):
            for number, contender in enumerate(case.contenders):
                python = peers if contender.peer else sys.executable
                command = [python, "-m", module, name, "--one", str(number), folder]
                output = subprocess.check_output(command, text=True)
                runs[number].append(json.loads(output.splitlines()[-1]))
    ours, *_ = seconds = [statistics.median(run["seconds"] for run in each) for each in runs]
    peaks = [max(run["peak"] for run in each) / 1e6 for each in runs]
    cells = [
        f"{took:.3g} s, {peak:.0f} MB{each[0]['remark']}"
        for took, peak, each in zip(seconds, peaks, runs, strict=True)
    ]
    for number, contender in list(enumerate(case.contenders))[1:]:
        if contender.same_value:
            np.testing.assert_allclose(
                runs[0][0]["value"], runs[number][0]["value"], case.tolerance
            )
        print(
            f"| {case.title} | {cells[0]} | {contender.name} "
            f"| {cells[number]} | {seconds[number] / ours:.3g}× |",
            flush=True,
        )


def main(module, cases):
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", help=f"any of {list(cases)}; by default, all")
    parser.add_argument("--peers", default=".venv-peers/bin/python")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        number, folder = arguments.one
        made = cases[arguments.cases[0]].contenders[int(number)].make(Path(folder))
        with made if isinstance(made, AbstractContextManager) else nullcontext(made) as call:
            measured = _time_one(call)
        print(json.dumps(measured))
        return
    print("| Work | labeledsim | Against | Its time | Ratio |\n|---|---|---|---|---|")
    for name in arguments.cases or cases:
        _run(module, name, cases[name], arguments.peers, arguments.repeats)
