"""Set a model's modes and PyTorch's random state for a while, and put them back."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from labeledsim.io.capture.batches import pytorch


@contextmanager
def modes(model: Any, *, dropout: bool) -> Iterator[None]:
    """Set each module's own flag: ``train()`` would reach its children, and may change weights."""
    before = {module: module.training for module in model.modules()}
    noisy = {module for module in before if dropout and _drops(module)}
    buffers = [
        (module, name, each, each.clone())
        for module in noisy
        for name, each in module.named_buffers(recurse=False)
        if name not in module._non_persistent_buffers_set
    ]
    changed = []
    try:
        for module in before:
            module.training = module in noisy
        yield
    finally:
        for module, training in before.items():
            module.training = training
        for module, name, buffer, saved in buffers:
            if not getattr(module, name).allclose(saved, 0, 0, equal_nan=True):
                changed.append(f"{type(module).__name__}.{name}")
                buffer.detach().copy_(saved)
                setattr(module, name, buffer)
    if changed:
        raise ValueError(
            f"Turning dropout on also made the model update {changed}, which were put back. Move "
            "that update to a module of its own, without dropout, or leave out trials=."
        )


def _drops(module: Any) -> bool:
    """Say whether a module is, holds or calls dropout, as attention and recurrent layers do."""
    kinds = [kind.__name__ for each in (module, *module.children()) for kind in type(each).__mro__]
    names = (*kinds, *vars(module), *_names_in_forward(module.__class__))
    normalises = hasattr(module, "track_running_stats")
    return not normalises and any("dropout" in name.lower() for name in names)


@lru_cache
def _names_in_forward(kind: type) -> set[str]:
    """Return the names used by ``forward``, and by the methods and functions that it names."""
    names, seen = set[str](), set[CodeType]()

    def follow(name: str, scope: dict[str, Any]) -> None:
        for place in (scope, *map(vars, kind.__mro__)):
            if isinstance(found := place.get(name), FunctionType | staticmethod):
                function = inspect.unwrap(found)
                read(getattr(function, "__code__", None), getattr(function, "__globals__", {}))

    def read(code: object, scope: dict[str, Any]) -> None:
        if isinstance(code, CodeType) and code not in seen:
            seen.add(code)
            names.update(code.co_names)
            for name in code.co_names:
                follow(name, scope)
            for constant in code.co_consts:  # Lambdas and comprehensions.
                read(constant, scope)

    follow("forward", {})
    return names


@contextmanager
def seeded(device: Any, seed: int) -> Iterator[Callable[[], bool]]:
    """Seed PyTorch for a while. Gives a test of whether it has drawn since the last test."""
    torch = pytorch()
    on_cpu = device is None or device.type == "cpu"
    backend = None if on_cpu else torch.get_device_module(device)
    devices = [] if backend is None else range(backend.device_count())
    last = None

    def has_drawn() -> bool:
        nonlocal last
        states = [
            torch.get_rng_state(),
            *(backend.get_rng_state(each) for each in devices if backend),
        ]
        before, last = last, torch.cat(states)
        return before is None or not torch.equal(before, last)

    with torch.random.fork_rng(devices, device_type="cpu" if on_cpu else device.type):
        (torch.default_generator if on_cpu else torch).manual_seed(seed)
        yield has_drawn
