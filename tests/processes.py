"""Run a function in a new interpreter, where nothing that ran before can hide a fault."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def in_fresh_process(function, *args, **variables):
    """Call a test module's function with these environment variables; return what it prints."""
    script = (
        f"from {function.__module__} import {function.__name__}; {function.__name__}(*{args!r})"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
