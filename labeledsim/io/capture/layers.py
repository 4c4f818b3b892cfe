"""Choose a model's layers, and record their outputs."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from difflib import get_close_matches
from functools import partial
from math import prod
from typing import Any

import numpy as np

from labeledsim.io.capture.axes import AxisFinder
from labeledsim.io.capture.batches import Batch, pytorch
from labeledsim.io.capture.padding import Call, Inputs, Padding
from labeledsim.io.capture.pooling import Pool, Pooler, Rows
from labeledsim.io.capture.state import modes, refuse_weightless, seeded
from labeledsim.kernels.types import Array

_STAND_INS: tuple[Pool, ...] = ("tokens", None)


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


def _differ(a: Array, b: Array, tolerance: float) -> bool:
    return bool(np.linalg.norm(a.astype(float) - b) > tolerance * np.linalg.norm(b.astype(float)))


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
        if len({each.pool == "tokens" for each in self._poolers.values()}) > 1:
            raise ValueError(
                "pool='tokens' makes a row of each token, so it must be for all layers or for none."
            )
        self._shapes: dict[str, list[tuple[int, ...]]] = {}
        self._inputs = Inputs(model)
        self._unchecked_sides = {0: "left", -1: "right"}

    def record(self, batch: Batch, device: Any, forward: Callable[[Any, Any], Any] | None) -> Rows:
        padding = Padding(self._inputs, batch)
        with ExitStack() as hooks:
            if not self._shapes:
                refuse_weightless(self._model, hooks)
                self._axes.check_order(hooks, batch.size)
                if self._pools_by_channel:
                    self._axes.watch(hooks)
            padding.watch(hooks)
            outputs = self._listen(hooks, partial(Pooler.reduce, size=batch.size, padding=padding))
            batch.run(self._model, device, forward)
        self._check({k: [each.values.shape[1:] for each in calls] for k, calls in outputs.items()})
        if padding.padded_call is not None:
            self._check_padding(padding.padded_call, device)
        parts = [each for calls in outputs.values() for each in calls]
        lengths = parts[0].lengths
        if any(np.any(each.lengths != lengths) for each in parts):
            raise ValueError(
                "The layers have different numbers of tokens, as an encoder and a decoder do. "
                "Capture them into separate stores."
            )
        flat = [values.reshape(len(values), prod(values.shape[1:])) for values, _ in parts]
        return Rows(np.concatenate(flat, axis=1), lengths)

    def _listen(self, hooks: ExitStack, reduce: Callable[..., Rows]) -> dict[str, list[Rows]]:
        """Return lists that fill with each layer's outputs, for as long as ``hooks`` stays open."""
        outputs: dict[str, list[Rows]] = {label: [] for label in self._poolers}

        def keep(label: str, module: Any, inputs: Any, output: Any) -> None:
            calls = outputs[label]
            calls.append(reduce(self._poolers[label], module, output, len(calls)))

        for label, pooler in self._poolers.items():
            module = self._model.get_submodule(pooler.name)
            hooks.enter_context(module.register_forward_hook(partial(keep, label)))
        return outputs

    def _check_padding(self, call: Call, device: Any) -> None:
        """Once for each side, run an input with its padding and without, and compare."""
        real = call.real
        narrow = any(each.itemsize < 4 for each in self._model.parameters())
        tolerance = 0.2 if narrow or pytorch().is_autocast_enabled(real.device.type) else 0.02
        for end, side in list(self._unchecked_sides.items()):
            if not len(rows := (~real[:, end] & real.any(1)).nonzero()[:, 0]):
                continue
            del self._unchecked_sides[end]
            row = int(rows[real[rows].sum(1).argmin()])
            padded, bare = (self._repeated(call, row, each, device) for each in (True, False))
            for label, outputs in bare.items():
                for (a, _), (b, _) in zip(padded[label], outputs, strict=False):
                    if a.shape == b.shape and _differ(a, b, tolerance):
                        raise ValueError(
                            f"Padding on the {side} changes what layer {label!r} gives for an "
                            "input, so its values would depend on the rest of the batch. Pad on "
                            "the other side, or batch together only inputs of one length."
                        )

    def _repeated(self, call: Call, row: int, padded: bool, device: Any) -> dict[str, list[Rows]]:
        padding = Padding(self._inputs, None)

        def reduce(pooler: Pooler, *output: Any) -> Rows:
            # Flattening keeps the padding, and a function may count on the size of the batch.
            stand_ins = (Pooler(pooler.name, pool, self._axes) for pool in _STAND_INS)
            for each in [pooler] if isinstance(pooler.pool, str) else stand_ins:
                with suppress(TypeError, ValueError):
                    return each.reduce(*output, size=1, padding=padding)
            return Rows(np.empty(0))

        with ExitStack() as hooks, modes(self._model, dropout=False), seeded(device, 0):
            padding.watch(hooks)
            outputs = self._listen(hooks, reduce)
            with suppress(Exception):  # A model that takes only one length has nothing to compare.
                call.repeat(row, padded=padded)
        return outputs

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
