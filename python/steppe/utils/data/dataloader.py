"""The loader, which turns a data set into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Generic, Self, TypeAlias, TypeVar

import steppe
from steppe import Generator
from steppe.utils.data._collate import default_collate, default_convert
from steppe.utils.data._fetch import Fetcher
from steppe.utils.data._worker_info import get_worker_info
from steppe.utils.data.dataset import Dataset, IterableDataset
from steppe.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from steppe.utils.data.sampler import Sampler as Sampler

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

T_co = TypeVar("T_co", covariant=True)

# The samplers are made from these, so a later change would have no effect.
_FIXED = ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler", "persistent_workers")


_collate_fn_t: TypeAlias = Callable[[list[T_co]], Any]
_worker_init_fn_t: TypeAlias = Callable[[int], None]


class _DatasetKind:
    """Whether a data set is indexed or iterated."""

    Map = 0
    Iterable = 1


def _exclude(what: str, **given: object) -> None:
    for name, is_given in given.items():
        if is_given:
            raise ValueError(f"DataLoader: {name} cannot be used with {what}")


class DataLoader(Generic[T_co]):
    """Iterates over a data set in batches, made here or by `num_workers` processes.

    The indices come from `batch_sampler`, or else from `sampler` in lists of `batch_size`. With
    `batch_size=None` samples come singly. Batches always come in order, and in ordinary memory:
    `in_order` and `pin_memory` change nothing.
    """

    def __init__(
        self,
        dataset: Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        for name, value in (("num_workers", num_workers), ("timeout", timeout)):
            if value < 0:
                raise ValueError(f"DataLoader: {name} must not be negative, but got {value}")
        if prefetch_factor is not None and prefetch_factor < 1:
            raise ValueError(f"DataLoader: prefetch_factor must be positive: got {prefetch_factor}")
        if num_workers == 0:
            _exclude(
                "num_workers=0",
                prefetch_factor=prefetch_factor,
                persistent_workers=persistent_workers,
                multiprocessing_context=multiprocessing_context,
                timeout=timeout,
            )
        ordering = {"shuffle": shuffle, "sampler": sampler is not None}
        if sampler is not None:
            _exclude("a sampler", shuffle=shuffle)
        if batch_sampler is not None:
            _exclude("a batch_sampler", batch_size=batch_size != 1, drop_last=drop_last, **ordering)
            batch_size = None
        elif batch_size is None:
            _exclude("batch_size=None", drop_last=drop_last)

        source: Any = dataset
        if isinstance(dataset, IterableDataset):
            _exclude("an IterableDataset", batch_sampler=batch_sampler is not None, **ordering)
        elif sampler is None and shuffle:
            sampler = RandomSampler(source, generator=generator)
        elif sampler is None:
            sampler = SequentialSampler(source)
        if batch_size is not None:
            batch_sampler = BatchSampler(
                source if sampler is None else sampler, batch_size, drop_last
            )

        self.dataset = dataset
        is_stream = isinstance(dataset, IterableDataset)
        self._dataset_kind = _DatasetKind.Iterable if is_stream else _DatasetKind.Map
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        default = default_convert if batch_sampler is None else default_collate
        self.collate_fn = default if collate_fn is None else collate_fn
        self.generator = generator
        self.num_workers = num_workers
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers = persistent_workers
        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device
        self.in_order = in_order
        self._iterator: _BaseDataLoaderIter | None = None  # the owner of persistent workers
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and vars(self).get("_DataLoader__initialized"):
            raise ValueError(f"DataLoader: {name} cannot be changed. Make a new loader.")
        super().__setattr__(name, value)

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        return len(self.dataset if self._index_sampler is None else self._index_sampler)  # type: ignore[arg-type]

    def _get_iterator(self) -> _BaseDataLoaderIter:
        if self.num_workers == 0:
            return _SingleProcessDataLoaderIter(self)
        return _MultiProcessingDataLoaderIter(self)

    def __iter__(self) -> _BaseDataLoaderIter:
        iterator = self._get_iterator()
        if self.persistent_workers:
            self._iterator = iterator
        return iterator


class _BaseDataLoaderIter:
    """One pass over a loader. It has a length, and can go on after a batch has raised an error.

    It does not refer to the loader, so that dropping a loader ends its workers at once.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._dataset = loader.dataset
        self._dataset_kind = loader._dataset_kind
        self._index_sampler = loader._index_sampler
        self._num_workers = loader.num_workers
        self._num_yielded = 0
        self._fetcher = Fetcher(
            loader.dataset,
            loader.collate_fn,
            loader._auto_collation,
            loader.batch_size,
            loader.drop_last,
        )
        # Drawn even with no workers, so that their number does not change the shuffle.
        self._base_seed = int(steppe.randint(2**62, (), generator=loader.generator, device="cpu"))
        is_stream = self._dataset_kind == _DatasetKind.Iterable
        self._sampler_iter = None if is_stream else iter(self._index_sampler)

    def _next_data(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement _next_data")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    def __len__(self) -> int:
        sized: Any = self._dataset if self._index_sampler is None else self._index_sampler
        return len(sized)


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    """Makes each batch when it is asked for."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        super().__init__(loader)
        fetcher, indices = self._fetcher, self._sampler_iter
        self._batches = fetcher.stream() if indices is None else map(fetcher.fetch, indices)

    def _next_data(self) -> Any:
        return next(self._batches)


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """Takes the batches from workers: those of the last pass, if they persist."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        from steppe.utils.data._workers import WorkerPass, WorkerPool

        super().__init__(loader)
        last = loader._iterator
        if isinstance(last, _MultiProcessingDataLoaderIter) and last._pool.is_open():
            self._pool: WorkerPool = last._pool
        else:
            self._pool = WorkerPool(
                self._fetcher,
                loader.num_workers,
                self._base_seed,
                loader.worker_init_fn,
                loader.multiprocessing_context,
            )
        ahead = loader.prefetch_factor or 2
        self._batches = WorkerPass(
            self._pool, self._sampler_iter, ahead, loader.timeout, loader.persistent_workers
        )

    @property
    def _workers(self) -> list[Any]:
        return [process for process, _ in self._pool.workers]

    def _next_data(self) -> Any:
        return next(self._batches)

    def _shutdown_workers(self) -> None:
        self._pool.close()
