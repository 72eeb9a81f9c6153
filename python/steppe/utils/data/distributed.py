"""Sharing out a data set among processes."""

from collections.abc import Iterator
from typing import Any, TypeVar

import steppe
from steppe.utils.data.sampler import Sampler, _expect_count

__all__ = ["DistributedSampler"]

T_co = TypeVar("T_co", covariant=True)


class DistributedSampler(Sampler[T_co]):
    """Every `num_replicas`-th index, from the `rank`-th on, of an order that all ranks share.

    The ranks get equally many: the first indices come again, or with `drop_last` the last are left
    out. Call `set_epoch` before each pass for a new shuffle. `num_replicas` and `rank` default to
    those of the default process group.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            import steppe.distributed as dist

            if not dist.is_initialized():
                raise RuntimeError(
                    "DistributedSampler: pass num_replicas and rank, or call "
                    "distributed.init_process_group() first"
                )
            num_replicas = dist.get_world_size() if num_replicas is None else num_replicas
            rank = dist.get_rank() if rank is None else rank
        _expect_count("DistributedSampler", "num_replicas", num_replicas)
        if not 0 <= rank < num_replicas:
            raise ValueError(
                f"DistributedSampler: expected a rank from 0 to {num_replicas - 1}, but got {rank}"
            )
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last = shuffle, seed, drop_last
        self.epoch = 0
        whole, rest = divmod(len(dataset), num_replicas)
        self.num_samples = whole + (rest > 0 and not drop_last)
        self.total_size = self.num_samples * num_replicas

    def __iter__(self) -> Iterator[T_co]:
        count = len(self.dataset)
        order: Any = range(count)
        if self.shuffle:
            generator = steppe.Generator().manual_seed(self.seed + self.epoch)
            order = steppe.randperm(count, generator=generator, device="cpu").tolist()
        return (order[i % count] for i in range(self.rank, self.total_size, self.num_replicas))

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        """Chooses the shuffle of the next pass."""
        self.epoch = epoch
