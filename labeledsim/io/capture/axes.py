"""Find the tensor in a module's output, and its axes of stimuli and of channels."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from labeledsim.io.capture.batches import arrays_in, pytorch


def first_tensor(module: Any, output: Any) -> tuple[Any, Any]:
    """Return the tensor or None, and the sequences' lengths if it had to be padded again."""
    torch = pytorch()
    rnn = torch.nn.utils.rnn
    head = output[0] if type(output) is tuple and output else output
    if isinstance(head, rnn.PackedSequence):
        padded, lengths = rnn.pad_packed_sequence(head, getattr(module, "batch_first", True))
        return padded, lengths
    if (found := next(arrays_in(output), None)) is None:
        return None, None
    tensor = torch.as_tensor(found)
    if tensor.is_nested:  # torch.nn.TransformerEncoder has cut the padding off.
        return tensor.to_padded_tensor(0.0), torch.tensor([len(each) for each in tensor.unbind()])
    return tensor, None


class AxisFinder:
    """Tells the axes of an output apart, which its shape alone cannot: stimulus × token × channel
    and stimulus × channel × time look alike. The last module that set the channels decides."""

    def __init__(self, model: Any, channel_axis: int | None) -> None:
        self._model, self._chosen = model, channel_axis
        self._latest = 1, 0
        """The axis and the number of the channels."""
        self._setter, self._innermost = None, False
        """The module that set them, and whether they lay next to each other in memory."""
        self._axes_seen: set[int] = set()

    def check_order(self, hooks: ExitStack, size: int) -> None:
        """Refuse a pass in which a sequence-first module takes the stimuli for its sequence."""

        def check(module: Any, inputs: Any, output: Any) -> None:
            shape = list(getattr(output[0], "shape", ()))
            if len(shape) == 3 and shape[0] == size != shape[1]:
                raise ValueError(
                    f"The model's {type(module).__name__} has batch_first=False, and took the "
                    "batch's first axis for the sequence. Put the stimuli first in the batches, "
                    "and pass forward=lambda model, batch: model(batch.transpose(0, 1))."
                )

        nn = pytorch().nn
        for module in self._model.modules():
            if isinstance(module, nn.RNNBase | nn.MultiheadAttention) and not module.batch_first:
                hooks.enter_context(module.register_forward_hook(check))

    def watch(self, hooks: ExitStack) -> None:
        """Follow a pass, for as long as ``hooks`` stays open."""
        attributes = {
            1: ("out_channels", "num_features", "num_channels"),
            -1: (
                "out_features",
                "normalized_shape",
                "embedding_dim",
                "embed_dim",
                "hidden_size",
                "nf",
            ),
        }
        for module in self._model.modules():
            scripted = isinstance(module, pytorch().jit.ScriptModule)
            if not scripted and next(module.parameters(recurse=False), None) is not None:
                for axis, names in attributes.items():
                    if any(hasattr(module, name) for name in names):
                        hooks.enter_context(module.register_forward_hook(partial(self._note, axis)))

    def _note(self, axis: int, module: Any, inputs: Any, output: Any) -> None:
        tensor, _ = first_tensor(module, output)
        if tensor is not None and tensor.ndim > 2:
            self._latest, self._setter = (axis, tensor.size(axis)), module
            self._innermost = tensor.stride(axis) == 1
            self._axes_seen.add(axis)

    def stimuli(self, name: str, module: Any, shape: tuple[int, ...], size: int) -> int:
        """Return 1 for the sequence-first layers of ``torch.nn`` and XLNet, and otherwise 0."""
        if len(shape) != 3:
            return 0
        parts = name.split(".") if name else []
        holders = (self._model.get_submodule(".".join(parts[:at])) for at in range(len(parts)))
        if any(kind.__name__ == "XLNetModel" for each in holders for kind in type(each).__mro__):
            return 1
        if hasattr(own := getattr(module, "self_attn", module), "batch_first"):
            return 0 if own.batch_first else 1
        if all(getattr(each, "batch_first", True) for each in self._model.modules()):
            return 0
        if shape[0] == shape[1] == size:
            raise ValueError(
                f"Layer {name!r} gave the shape {shape}, and in this model either of the first "
                "two axes could be the stimuli. Use another batch size."
            )
        return int(shape[1] == size)

    def channels(self, name: str, module: Any, tensor: Any) -> int:
        shape = tuple(tensor.shape)
        if self._chosen is not None:
            if self._chosen not in (*range(1, len(shape)), *range(1 - len(shape), 0)):
                raise ValueError(
                    f"channel_axis={self._chosen!r} does not fit layer {name!r}, of shape {shape}."
                )
            return self._chosen
        latest, width = self._latest
        fitting = [axis for axis in (latest, -latest) if shape[axis] == width]
        # Where both axes fit, the model may have swapped them since, as ConvNeXt and ViT do.
        unswapped = len(self._axes_seen) == 1 and self._innermost == (tensor.stride(latest) == 1)
        if len(fitting) == 1 or (fitting and (module is self._setter or unswapped)):
            return fitting[0]
        if not fitting and len(shape) > 3 and latest == 1:
            return 1
        raise ValueError(
            f"Layer {name!r} gave the shape {shape}, and it is unclear which axis has the "
            "channels. Pass channel_axis=1 or channel_axis=-1."
        )
