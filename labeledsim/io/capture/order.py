"""Whether batches are known to come in the order of their dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from labeledsim.io.capture.batches import Labels, pytorch


def check_batches(batches: Any, labels: Labels) -> None:
    """Refuse, before any work is done, what would give rows other than the user expects."""
    torch = pytorch()
    data = torch.utils.data
    if type(batches).__module__.startswith("tqdm"):
        batches = batches.iterable
    unbatched = isinstance(batches, data.Dataset) and not isinstance(batches, data.IterableDataset)
    if unbatched or isinstance(batches, torch.Tensor | np.ndarray | Mapping):
        raise TypeError(
            f"batches must yield batches, and a {type(batches).__name__} does not. Pass [batch], "
            "tensor.split(32) or a DataLoader."
        )
    if labels.key is not None:
        return
    if doubt := _doubt(batches):
        raise ValueError(
            f"{doubt}, so the order of the stimuli could be lost. Change that, or put labels in "
            "the batches and give their index or key as stimulus=."
        )
    sized = isinstance(batches, data.DataLoader) and batches.batch_size
    if sized and isinstance(batches.sampler, data.SequentialSampler):
        labels.check_total(min(len(batches.sampler), len(batches) * batches.batch_size))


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
    kind = type(sampler).__name__
    return None if rising else f"The DataLoader shuffles or reorders with its {kind}"
