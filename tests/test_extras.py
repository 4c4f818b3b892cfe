import sys
import tomllib
from pathlib import Path

import pytest

from labeledsim.extras import EXTRAS, need


@pytest.mark.parametrize("library", EXTRAS)
def test_an_absent_library_gets_an_install_command_that_exists(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ModuleNotFoundError, match=f"Drawing needs {library}.*pip install"):
        need(library, "Drawing")
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    required = project["optional-dependencies"][EXTRAS[library]]
    assert any(library in each.replace("-", "_") for each in required)
