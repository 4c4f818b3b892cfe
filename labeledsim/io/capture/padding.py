"""Which tokens of a batch are padding, by the masks that the model is given."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from labeledsim.io.capture.batches import Batch, pytorch

_DECODER_INPUTS = ("decoder_input_ids", "decoder_inputs_embeds", "tgt")


class Padding:
    """Gathers the masks of one pass, from the batch and from the calls that may name them."""

    def __init__(self, batch: Batch) -> None:
        inputs = batch.given[0] if isinstance(batch.given, list | tuple) else batch.given
        self._arguments = dict(inputs) if isinstance(inputs, Mapping) else {}

    def watch(self, model: Any, hooks: ExitStack) -> None:
        """Follow a pass, for as long as ``hooks`` stays open."""
        for module in model.modules():
            if module is model or isinstance(module, pytorch().nn.TransformerEncoder):
                hooks.enter_context(module.register_forward_pre_hook(self._note, with_kwargs=True))

    def _note(self, module: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        named = dict(zip(inspect.signature(module.forward).parameters, args, strict=False))
        self._arguments |= {k: each for k, each in (named | keywords).items() if each is not None}

    def real_tokens(self, layer: str) -> Any:
        """Return stimulus × token, false at the padding, or None if there is none."""
        source = self._real("attention_mask", "src_key_padding_mask")
        parts = layer.split(".")
        if "encoder" in parts or not any(name in self._arguments for name in _DECODER_INPUTS):
            return source
        target = self._real("decoder_attention_mask", "tgt_key_padding_mask")
        if "decoder" in parts or (source is None and target is None):
            return target
        raise ValueError(
            f"It is unclear whether layer {layer!r} has the encoder's padding or the decoder's. "
            "Choose a layer within either, use batches without padding, or pass pool= a function."
        )

    def _real(self, marks_tokens: str, marks_padding: str) -> Any:
        if (mask := self._arguments.get(marks_tokens)) is not None:
            real = pytorch().as_tensor(mask) != 0
        elif (mask := self._arguments.get(marks_padding)) is not None:
            real = pytorch().as_tensor(mask) == 0
        return None if mask is None or real.all() else real
