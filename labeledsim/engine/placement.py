"""Check that a device is there, in the processes that will use it."""

import re

import dask

from labeledsim.kernels.devices import locate


def find_device(device: object, *, lazy: bool) -> str | None:
    """Return the name of a PyTorch device, or None for NumPy."""
    if device is None:
        return None
    name = "cpu" if str(device) == "cpu:0" else str(device)
    if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", name):
        raise ValueError(
            "device must be 'cuda', a numbered one such as 'cuda:1', 'cpu', or a torch.device of "
            f"those; got {device!r}."
        )
    if not (lazy and dask.config.get("scheduler", None) == "dask.distributed"):
        # PyTorch's current GPU is this thread's alone, so name it for the others.
        return locate(name)
    # Imported here because it is slow to load.
    from distributed import get_client

    for worker, absence in get_client().run(_absence, name).items():
        if absence:
            raise RuntimeError(f"On the worker at {worker}: {absence}")
    return name


def _absence(name: str) -> str | None:
    try:
        locate(name)
    except (ModuleNotFoundError, RuntimeError) as error:
        return str(error)
    return None
