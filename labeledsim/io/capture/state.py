"""Set a model's modes and PyTorch's random state for a while, and put them back."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from labeledsim.io.capture.batches import pytorch


def device_of(model: Any) -> Any:
    """Return where the inputs go. Weights on ``meta`` are elsewhere until they are needed."""
    devices = (each.device for each in (*model.parameters(), *model.buffers()))
    return next((each for each in devices if each.type != "meta"), None)


def refuse_weightless(model: Any, hooks: ExitStack) -> None:
    """Stop a module that would run on weights without values, which can give arbitrary numbers."""

    def check(name: str, module: Any, inputs: Any) -> None:
        if any(each.is_meta for each in module.parameters(recurse=False)):
            raise ValueError(
                f"The weights of {name or 'the model'!r} are on the device 'meta', and so have no "
                "values. Load them first, as with load_state_dict(state, assign=True)."
            )

    for name, module in model.named_modules():
        # Accelerate replaces forward with one that fetches the weights.
        absent = any(each.is_meta for each in module.parameters(recurse=False))
        if absent and "forward" not in vars(module):
            hooks.enter_context(module.register_forward_pre_hook(partial(check, name)))


def uncompiled() -> AbstractContextManager[Any]:
    """Bypass ``torch.compile``, whose code calls no hook that was added after it was made."""
    in_use = "torch._dynamo" in sys.modules  # It takes seconds to import.
    return pytorch().compiler.set_stance("force_eager") if in_use else nullcontext()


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
