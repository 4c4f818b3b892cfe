"""Paths and URLs that must be refused before anything is reached."""

from pathlib import Path

import numpy as np
import pytest

import labeledsim as ls
from labeledsim.io.places import locate


@pytest.mark.parametrize(
    "url",
    [
        "s3://id:se/cret@bucket/x.zarr",
        "s3://id:4/secret@bucket/x.zarr",
        "https://secret@127.0.0.1/x.zarr",
        "https://127.0.0.1/x.zarr?secret",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_shown(url):
    with pytest.raises(ValueError, match="storage_options instead") as error:
        locate(url)
    assert "cret" not in str(error.value)


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:8000/data@v2/x.zarr", "abfs://container@account/x.zarr"]
)
def test_other_at_signs_are_allowed(url):
    assert str(locate(url)) == url


def test_a_url_made_into_a_path_is_not_saved_to_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="Pass it as a string"):
        ls.save(ls.from_array(np.eye(2)), Path("memory://bucket") / "x.zarr")
    assert not list(tmp_path.iterdir())
