"""Libraries that only some functions need."""

import sys
from importlib import import_module
from typing import Any

EXTRAS = {"hdmf_zarr": "nwb", "matplotlib": "plot", "pynwb": "nwb", "s3fs": "s3", "torch": "torch"}
"""The extra that brings each library."""


def need(module: str, purpose: str) -> Any:
    """Import an optional library, or say how to install it."""
    library = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in (library, module):
            raise
        raise ModuleNotFoundError(
            f"{purpose} needs {library}. Install it with `pip install {library}`, or with "
            f'`pip install ".[{EXTRAS[library]}]"` in a clone of labeledsim.',
            name=library,
        ) from None


def is_a(a: Any, library: str, kind: str) -> bool:
    """Test a type without importing its library, which its instances have already done."""
    return isinstance(a, getattr(sys.modules.get(library), kind, ()))
