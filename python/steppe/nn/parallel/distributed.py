"""Training in several processes, which steppe cannot do."""

from typing import Any

from steppe.nn.modules.module import Module


class DistributedDataParallel(Module):
    """Packages test for this class. Making one raises."""

    def __init__(self, module: Module, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "nn.parallel.DistributedDataParallel: steppe cannot train in several processes. Use "
            "the module itself, which runs on all cores."
        )
