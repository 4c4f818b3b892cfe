"""Each page runs in an empty folder: its Python blocks, and then its `labeledsim` commands."""

import os
import re
import shlex
import warnings
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import labeledsim as ls
from labeledsim.cli import main

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    """Return the `labeledsim` commands of a page's shell blocks, without prompts or output."""
    lines = "".join(blocks(page, "(?:console|sh|bash)")).replace("\\\n", " ")
    return re.findall(r"^(?:\$ )?(labeledsim .*)", lines, re.MULTILINE)


def run(command):
    """Run a command in this process, which spares it a second of imports."""
    try:
        with warnings.catch_warnings(action="default"):
            main([*shlex.split(command, comments=True)[1:], "--traceback"])
    except SystemExit as stop:
        assert not stop.code, command  # noqa: PT017


@pytest.fixture
def matlab_file():
    with pytest.importorskip("h5py").File("day1.mat", "w") as file:
        file["session/counts"] = np.ones((4, 2, 3))


@pytest.fixture
def nwb_file():
    pynwb = pytest.importorskip("pynwb")
    nwb = pynwb.NWBFile("An example", "example", datetime(2020, 1, 1, tzinfo=UTC))
    nwb.add_unit(spike_times=[0.5, 2.5])
    table = nwb.create_time_intervals("encoding_table")
    table.add_column("stimCategory", "What was shown")
    for start in (0.0, 2.0):
        table.add_row(start_time=start, stop_time=start + 1, stimCategory=1)
    with pynwb.NWBHDF5IO("session.nwb", "w") as file:
        file.write(nwb)


@pytest.fixture
def s3_profile(s3_endpoint, monkeypatch):
    Path("config").write_text(
        f"[profile lab]\nendpoint_url = {s3_endpoint}\nregion = us-east-1\n"
        "aws_access_key_id = dummy\naws_secret_access_key = dummy\n"
    )
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path("config").resolve()))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    pytest.importorskip("s3fs").S3FileSystem(profile="lab").mkdir("archive")


SUPPOSED = {
    "data-in.md": "matlab_file",
    "spikes-and-models.md": "nwb_file",
    "stores.md": "s3_profile",
}
"""What a page takes its reader to have."""
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md")))
    if blocks(page, "python") or commands(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_give_output(page, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    if page.name in SUPPOSED:
        request.getfixturevalue(SUPPOSED[page.name])
    exec(compile("\n".join(blocks(page, "python")), str(page), "exec"), {})
    for command in commands(page):
        run(command)
    assert capsys.readouterr().out or any(tmp_path.glob("*.png"))


@pytest.mark.parametrize("name", ["layers", "areas", "group-study"])
def test_a_tutorial_shows_what_it_prints_also_from_files(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, made = ROOT / "docs" / "tutorials" / f"{name}.md", {}
    code, shown = "".join(blocks(page, "python")), "".join(blocks(page, "text")).split()
    exec(code, made)
    assert capsys.readouterr().out.split() == shown

    prose = re.sub("```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    assert set(re.findall(r"(?<!p < )\b\d+\.\d+", prose)) <= set(shown)
    images = re.findall(r"\]\(\.\./images/(.*)\)", prose)
    assert set(images) == {file.name for file in tmp_path.glob("*.png")}

    (line,) = blocks(page, "py")
    for array in re.findall(r'"(\w+)\.nc"', line):
        ls.save(made[array], f"{array}.nc")
    code, count = re.subn(r".* = simulate\(\)\n", line, code)
    exec(code, {})
    assert (count, capsys.readouterr().out.split()) == (1, shown)
