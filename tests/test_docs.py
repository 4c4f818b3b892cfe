"""Each page runs in an empty folder: its Python blocks, and then its `labeledsim` commands."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from labeledsim.extras import EXTRAS

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    """Return the `labeledsim` commands of a page's shell blocks, without prompts or output."""
    lines = "".join(blocks(page, "(?:console|sh|bash)")).replace("\\\n", " ")
    return re.findall(r"^(?:\$ )?(labeledsim .*)", lines, re.MULTILINE)


def run(command):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    for library in EXTRAS:
        if f"pip install {library}" in done.stderr:
            pytest.importorskip(library)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    print(done.stdout, end="")


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if blocks(page, "python") or commands(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_give_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), str(page), "exec"), {})
    for command in commands(page):
        run(command)
    assert capsys.readouterr().out or any(tmp_path.glob("*.png"))
