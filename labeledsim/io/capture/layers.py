"""Choose a model's layers, and record their outputs."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np

from labeledsim.io.capture.axes import AxisFinder
from labeledsim.io.capture.batches import Batch, pytorch
from labeledsim.io.capture.padding import Padding
from labeledsim.io.capture.pooling import Pool, Pooler
from labeledsim.kernels.types import Array


def choose_layers(model: Any, layers: Any) -> dict[str, str]:
    """Return the name in the model of each layer, by its label."""
    if isinstance(layers, Mapping):
        groups = {str(label): _names(model, wanted) for label, wanted in layers.items()}
        for label, names in groups.items():
            if len(names) > 1:
                raise ValueError(f"The label {label!r} needs one module, but {names} all match.")
        chosen = {label: names[0] for label, names in groups.items()}
    else:
        single = isinstance(layers, str | type | pytorch().nn.Module | None)
        matches = (_names(model, wanted) for wanted in ([layers] if single else layers))
        chosen = {name or "(model)": name for names in matches for name in names}
    if not chosen:
        raise ValueError("layers is empty. Choose from the names in model.named_modules().")
    return chosen


def _names(model: Any, wanted: Any) -> list[str]:
    modules = dict(model.named_modules(remove_duplicate=False))
    pattern = re.escape(wanted).replace(r"\*", "[^.]+") if isinstance(wanted, str) else None
    found: dict[Any, str] = {}
    for name, module in modules.items():
        if pattern is not None:
            fits = re.fullmatch(pattern, name) is not None
        else:
            fits = isinstance(module, wanted) if isinstance(wanted, type) else module is wanted
        if fits and isinstance(module, pytorch().jit.ScriptModule):
            raise TypeError(
                f"Layer {name!r} is TorchScript, which takes no hooks. Use the model as it was "
                "before scripting or tracing, or choose a plain module that holds this one."
            )
        if fits:
            found.setdefault(module, name)
    if not found:
        near = get_close_matches(str(wanted), list(modules), 12, cutoff=0)
        raise ValueError(
            f"The model has no layer {wanted!r}. The nearest of its {len(modules)} names are "
            f"{near}; model.named_modules() has them all."
        )
    return list(found.values())


class Recorder:
    """Turns a pass through the model into rows, whose columns the first pass fixes."""

    def __init__(
        self,
        model: Any,
        layers: Mapping[str, str],
        pool: Pool | Mapping[str, Pool],
        channel_axis: int | None,
    ) -> None:
        pools = pool if isinstance(pool, Mapping) else dict.fromkeys(layers, pool)
        if unknown := [label for label in pools if label not in layers]:
            raise ValueError(f"pool names {unknown}, but the layers are {list(layers)}.")
        self._model, self._axes = model, AxisFinder(model, channel_axis)
        self._poolers = {
            label: Pooler(name, pools.get(label), self._axes) for label, name in layers.items()
        }
        self._pools_by_channel = any(isinstance(each, str) for each in pools.values())
        self._shapes: dict[str, list[tuple[int, ...]]] = {}

    def record(self, batch: Batch, device: Any, forward: Callable[[Any, Any], Any] | None) -> Array:
        outputs: dict[str, list[Array]] = {label: [] for label in self._poolers}

        padding = Padding(batch)

        def keep(label: str, module: Any, inputs: Any, output: Any) -> None:
            calls = outputs[label]
            calls.append(
                self._poolers[label].reduce(module, output, batch.size, padding, len(calls))
            )

        with ExitStack() as hooks:
            if not self._shapes:
                self._axes.check_order(hooks, batch.size)
            if self._pools_by_channel:
                padding.watch(self._model, hooks)
                if not self._shapes:
                    self._axes.watch(hooks)
            for label, pooler in self._poolers.items():
                module = self._model.get_submodule(pooler.name)
                hooks.enter_context(module.register_forward_hook(partial(keep, label)))
            batch.run(self._model, device, forward)
        self._check({label: [each.shape[1:] for each in calls] for label, calls in outputs.items()})
        flat = [each.reshape(batch.size, -1) for calls in outputs.values() for each in calls]
        return np.concatenate(flat, axis=1)

    def layer_of_neuron(self) -> Array:
        widths = {
            label if len(shapes) == 1 else f"{label}:{call}": int(np.prod(shape))
            for label, shapes in self._shapes.items()
            for call, shape in enumerate(shapes, 1)
        }
        return np.array(list(widths)).repeat(list(widths.values()))

    def _check(self, shapes: dict[str, list[tuple[int, ...]]]) -> None:
        if silent := [label for label, calls in shapes.items() if not calls]:
            raise ValueError(
                f"The model did not call {silent}. Leave them out or, for a container such as a "
                f"ModuleList, choose what it holds, as in '{self._poolers[silent[0]].name}.*'."
            )
        self._shapes = self._shapes or shapes
        for label, first in self._shapes.items():
            if shapes[label] != first:
                raise ValueError(
                    f"For each stimulus, layer {label!r} gave outputs of shape {first} at first "
                    f"and {shapes[label]} later. Give all batches one size of input, pass "
                    "pool='mean', or choose a layer that runs equally often for all."
                )
