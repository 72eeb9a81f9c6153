"""Making one batch, in the caller's process or in a worker."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import steppe
from steppe import Tensor
from steppe.utils.data._collate import collate_tensor_fn, default_collate, default_collate_fn_map
from steppe.utils.data.dataset import Subset, TensorDataset
from steppe.utils.data.sampler import BatchSampler


def _behaves_as(dataset: Any, kind: type[Any]) -> bool:
    reader = getattr(type(dataset), "__getitem__", None)
    return reader is kind.__getitem__ and not hasattr(dataset, "__getitems__")


def _through_subsets(dataset: Any, indices: Any) -> tuple[Any, Any]:
    """The data set beneath any subsets, and a batch's indices in it."""
    while _behaves_as(dataset, Subset):
        chosen, dataset = dataset.indices, dataset.dataset
        indices = [chosen[i] for i in indices]
    return dataset, indices


def _gather(dataset: TensorDataset, indices: Any) -> list[Tensor] | None:
    """What collating the rows would give, or None unless the indices are plain integers."""
    if default_collate_fn_map.get(Tensor) is not collate_tensor_fn:
        return None
    if len(indices) == 0 or not isinstance(indices[0], int | np.integer | Tensor):
        return None
    if not isinstance(indices, Tensor) and set(map(type, indices)) != {int}:
        # NumPy's integers come in types that a tensor lacks, or takes for a mask.
        indices = [int(i) if isinstance(i, np.integer) else i for i in indices]
    index = steppe.as_tensor(indices)
    if index.ndim != 1 or index.dtype not in (steppe.int64, steppe.int32):
        return None
    return [tensor[index].contiguous() for tensor in dataset.tensors]


class Fetcher(NamedTuple):
    """All that is needed to make a loader's batches."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    def fetch(self, indices: Any) -> Any:
        """The batch at a list of indices, or without batching the sample at one."""
        if not self.batched:
            return self.collate(self.dataset[indices])
        dataset, indices = _through_subsets(self.dataset, indices)
        if self.collate is default_collate and _behaves_as(dataset, TensorDataset):
            indices = indices if isinstance(indices, list | Tensor) else list(indices)
            if batch := _gather(dataset, indices):
                return batch
        if read_all := getattr(dataset, "__getitems__", None):
            return self.collate(read_all(indices))
        return self.collate([dataset[index] for index in indices])

    def stream(self) -> Iterator[Any]:
        """The batches of an IterableDataset."""
        if self.batch_size is None:
            return map(self.collate, self.dataset)
        return map(self.collate, BatchSampler(self.dataset, self.batch_size, self.drop_last))
