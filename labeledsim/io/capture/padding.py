"""Which tokens of a batch are padding, by the masks that the model is given."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from labeledsim.io.capture.batches import Batch, parameters_of, pytorch

_DECODER_INPUTS = ("decoder_input_ids", "decoder_inputs_embeds", "tgt")
_MASK = "attention_mask"


class Inputs:
    """What the modules of a model take, as far as that bears on padding."""

    def __init__(self, model: Any) -> None:
        torch, self.model = pytorch(), model
        self.watched: dict[Any, list[str]] = {}
        """The modules whose calls may name a mask, with their parameters."""
        self.image_towers: list[str] = []
        for name, module in model.named_modules():
            takes = list(parameters_of(module))
            outer = module is model or isinstance(module, torch.nn.TransformerEncoder)
            if outer or {"input_ids", _MASK} <= {*takes}:
                self.watched[module] = takes
            if "pixel_values" in takes and not {"input_ids", _MASK} & {*takes}:
                self.image_towers.append(name)
        # RoBERTa and its kin find the positions themselves, and start them from an offset.
        self.counts_positions = any(
            "position" in name.rpartition(".")[2] and getattr(each, "padding_idx", None) is not None
            for name, each in model.named_modules()
        )


class Call(NamedTuple):
    """A call of a module with padded inputs."""

    module: Any
    arguments: Mapping[str, Any]

    @property
    def real(self) -> Any:
        return self.arguments[_MASK] != 0

    def repeat(self, row: int, *, padded: bool) -> None:
        """Call the module again, on one row."""
        kept = self.real[row].nonzero()[:, 0]
        tokens = slice(None) if padded else slice(int(kept[0]), int(kept[-1]) + 1)

        def part(name: str, value: Any) -> Any:
            shape = getattr(value, "shape", ())
            if shape[:2] == self.real.shape and len(shape) < 4 and not name.startswith("decoder"):
                return value[row : row + 1, tokens]
            return value[row : row + 1] if shape[:1] == self.real.shape[:1] else value

        self.module(**{name: part(name, value) for name, value in self.arguments.items()})


class Padding:
    """Gathers the masks of one pass, from the batch and from the calls that may name them."""

    def __init__(self, inputs: Inputs, batch: Batch | None) -> None:
        given = batch and batch.given
        given = given[0] if isinstance(given, list | tuple) else given
        self._arguments = dict(given) if isinstance(given, Mapping) else {}
        self._inputs = inputs
        self._outermost: Any = None
        """The module with a mask that is running, whose parts get masks that it has made."""
        self.padded_call: Call | None = None

    def watch(self, hooks: ExitStack) -> None:
        """Follow a pass, for as long as ``hooks`` stays open."""
        for module, takes in self._inputs.watched.items():
            before = partial(self._enter, takes)
            hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(self._leave))

    def _enter(self, takes: list[str], module: Any, args: Any, keywords: dict[str, Any]) -> Any:
        named = dict(zip(takes, args, strict=False)) | keywords
        given = {name: each for name, each in named.items() if each is not None}
        mask = given.get(_MASK)
        is_table = pytorch().is_tensor(mask) and given[_MASK].ndim == 2
        if self._outermost is None or _MASK not in takes:
            self._arguments |= given
        if self._outermost is None and mask is not None:
            self._outermost = module
            self.padded_call = Call(module, given) if is_table and not mask.all() else None
        # A model that also takes images works out positions for both, or leaves it to a part.
        wanted = "position_ids" in takes and "position_ids" not in named.keys() - keywords.keys()
        if not is_table or not wanted or {"position_ids", "pixel_values"} & given.keys():
            return None
        leading = (given[_MASK] != 0).int().argmax(1, keepdim=True)
        if not leading.any() or self._inputs.counts_positions:
            return None
        # As Hugging Face's generate does, count from each row's first token.
        positions = pytorch().arange(given[_MASK].shape[1], device=leading.device) - leading
        # The mask also covers tokens in a cache.
        new = given.get("input_ids", given[_MASK]).shape[1]
        return args, keywords | {"position_ids": positions.clamp(0)[:, -new:]}

    def _leave(self, module: Any, inputs: Any, output: Any) -> None:
        if module is self._outermost:
            self._outermost = None

    def real_tokens(self, layer: str) -> Any:
        """Return stimulus × token, false at the padding, or None if nothing says."""
        if any(
            f"{layer}.".startswith(f"{each}.") or not each for each in self._inputs.image_towers
        ):
            return None
        source = self._real(_MASK, "src_key_padding_mask", "input_ids")
        parts = layer.split(".")
        if "encoder" in parts or not any(name in self._arguments for name in _DECODER_INPUTS):
            return source
        target = self._real("decoder_attention_mask", "tgt_key_padding_mask", "decoder_input_ids")
        if "decoder" in parts:
            return target
        if all(each is None or each.all() for each in (source, target)):
            return None
        raise ValueError(
            f"It is unclear whether layer {layer!r} has the encoder's padding or the decoder's. "
            "Choose a layer within either, use batches without padding, or pass pool= a function."
        )

    def _real(self, marks_tokens: str, marks_padding: str, tokens: str) -> Any:
        torch = pytorch()
        if (mask := self._arguments.get(marks_tokens)) is not None:
            return torch.as_tensor(mask) != 0
        if (mask := self._arguments.get(marks_padding)) is not None:
            return torch.as_tensor(mask) == 0
        shape = getattr(self._arguments.get(tokens), "shape", None)
        return None if shape is None else torch.ones(tuple(shape), dtype=torch.bool)
