"""Whether batches are known to come in the order of their dataset."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any

import numpy as np

from labeledsim.io.capture.batches import Labels, arrays_in, pytorch
from labeledsim.io.capture.state import seeded

_IN_TURN: tuple[type, ...] = Sequence, type(iter([])), type(iter(()))


def in_known_order(batches: Any, labels: Labels) -> Any:
    """Return the batches to run, or refuse what would give rows other than the user expects."""
    torch = pytorch()
    data = torch.utils.data
    if type(batches).__module__.startswith("tqdm"):
        batches.iterable = in_known_order(batches.iterable, labels)
        return batches
    unbatched = isinstance(batches, data.Dataset) and not isinstance(batches, data.IterableDataset)
    if unbatched or isinstance(batches, torch.Tensor | np.ndarray | Mapping):
        raise TypeError(
            f"batches must yield batches, and a {type(batches).__name__} does not. Pass [batch], "
            "tensor.split(32) or a DataLoader."
        )
    if labels.key is not None:
        return batches
    if doubt := _doubt(batches):
        raise _refusal(doubt)
    in_sight = (*_IN_TURN, data.DataLoader, data.IterableDataset)
    if labels.are_listed and not isinstance(batches, in_sight):
        raise ValueError(
            f"batches is a {type(batches).__name__}, so the order of the stimuli is not known. "
            "Put labels in the batches and give their index or key as stimulus=. To change each "
            "batch of a DataLoader, pass the loader itself with forward=."
        )
    sized = isinstance(batches, data.DataLoader) and batches.batch_size
    if sized and isinstance(batches.sampler, data.SequentialSampler):
        labels.check_total(min(len(batches.sampler), len(batches) * batches.batch_size))
    return _with_checked_collation(batches) if isinstance(batches, data.DataLoader) else batches


def _refusal(doubt: str) -> ValueError:
    return ValueError(
        f"{doubt}, so the order of the stimuli could be lost. Change that, or put labels in "
        "the batches and give their index or key as stimulus=."
    )


def _doubt(batches: Any) -> str | None:
    data = pytorch().utils.data
    if not isinstance(batches, data.DataLoader):
        hidden = type(batches).__module__ == data.DataLoader.__module__
        return "batches is an iterator over a DataLoader, not the loader itself" if hidden else None
    if batches.num_workers > 1 and not getattr(batches, "in_order", True):
        return "The DataLoader has in_order=False"
    if isinstance(batches.dataset, data.IterableDataset):
        return "Several workers share the IterableDataset" if batches.num_workers > 1 else None
    sampler = batches.sampler if batches.batch_sampler is None else batches.batch_sampler
    while type(sampler) is data.BatchSampler:
        sampler = sampler.sampler
    if isinstance(sampler, list | tuple | range | np.ndarray):
        indices = [index for each in sampler for index in np.ravel(each).tolist()]
        rising = indices == sorted(indices)
    else:
        in_turn = type(sampler) is data.DistributedSampler and not sampler.shuffle
        rising = type(sampler) is data.SequentialSampler or in_turn
    return (
        None if rising else f"The DataLoader shuffles or reorders with its {type(sampler).__name__}"
    )


def _with_checked_collation(loader: Any) -> Any:
    if loader.batch_sampler is None or loader.collate_fn is pytorch().utils.data.default_collate:
        return loader
    checked = copy(loader)
    checked.collate_fn = partial(_collate_in_order, loader.collate_fn)
    checked._iterator = None  # Persistent workers that are running have the unchecked function.
    return checked


def _collate_in_order(collate: Callable[[Any], Any], items: Any) -> Any:
    """Refuse a function that sorts rows: reversing the items must reverse the batch's rows."""
    if len(items) < 2:
        return collate(items)
    with seeded(None, 0):
        back = [*arrays_in(collate(deepcopy(items[::-1])))]
    ahead = [*arrays_in(batch := collate(items))]

    def is_reverse(a: Any, b: Any) -> bool:
        if isinstance(a, np.ndarray):
            return np.array_equal(a[::-1], b, equal_nan=a.dtype.kind == "f")
        return bool(a.shape == b.shape and a.flip(0).allclose(b, equal_nan=True))

    # One part is proof enough, since others may be masked or augmented at random.
    turned = list(map(is_reverse, ahead, back, strict=False))
    proofs = (t and not is_reverse(a, a) for t, a in zip(turned, ahead, strict=False))
    if not (all(turned) or any(proofs)):
        raise _refusal("The DataLoader's collate_fn may reorder rows")
    return batch
