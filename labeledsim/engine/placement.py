"""Check that a device is there, in the processes that will use it."""

import re

from labeledsim.engine.resources import cluster_client
from labeledsim.kernels.products.devices import locate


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
    if not (client := cluster_client(lazy=lazy)):
        # PyTorch's current GPU is this thread's alone, so name it for the others.
        return locate(name)
    for worker, absence in client.run(_absence, name).items():
        if absence:
            raise RuntimeError(f"On the worker at {worker}: {absence}")
    return name


def _absence(name: str) -> str | None:
    try:
        locate(name)
    except (ModuleNotFoundError, RuntimeError) as error:
        return str(error)
    return None
