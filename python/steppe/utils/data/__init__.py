"""Data sets, the orders in which to visit them, and the loader that makes batches."""

from steppe.utils.data import _utils as _utils
from steppe.utils.data._collate import default_collate, default_convert
from steppe.utils.data._worker_info import get_worker_info
from steppe.utils.data.dataloader import DataLoader
from steppe.utils.data.dataloader import _DatasetKind as _DatasetKind
from steppe.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from steppe.utils.data.distributed import DistributedSampler
from steppe.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "random_split",
]
