"""Trains a copy of one model in each of several processes."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import steppe
from steppe import Tensor
from steppe._nests import leaves
from steppe.nn.modules.module import Module
from steppe.nn.parameter import is_lazy

_NAME = "DistributedDataParallel"
_MB = 1 << 20


def _find_tensors(output: Any) -> Iterator[Tensor]:
    for leaf in leaves(output):
        if isinstance(leaf, Tensor):
            yield leaf
        elif hasattr(type(leaf), "__dataclass_fields__"):
            import dataclasses  # which would slow down `import steppe`

            yield from _find_tensors([getattr(leaf, f.name) for f in dataclasses.fields(leaf)])


def _refuse(**given: bool) -> None:
    for name, is_given in given.items():
        if is_given:
            raise NotImplementedError(f"{_NAME}: steppe does not support the argument {name}")


def _caps(cap: float | None, caps: Sequence[float] | None) -> list[float]:
    """The buckets' sizes in bytes. By default the first is small, so that sending starts early."""
    if caps and cap is not None:
        raise ValueError(f"{_NAME}: expected bucket_cap_mb or bucket_cap_mb_list, but got both")
    sizes = caps or ([1, 25] if cap is None else [cap])
    if not all(size >= 0 for size in sizes):
        raise ValueError(f"{_NAME}: expected bucket sizes of 0 MB or more, but got {list(sizes)}")
    return [size * _MB for size in sizes]


class DistributedDataParallel(Module):
    """Calls `module`, and has each backward pass leave the ranks' average in its gradients.

    Every rank of `process_group` must make one, which gives them all the first rank's weights.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Any = None,
        param_to_hook_all_reduce: Any = None,
        mixed_precision: Any = None,
        device_mesh: Any = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[float] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
        lazy_bucket_allocation: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"{_NAME}: expected a module, but got {type(module).__name__}")
        if device_ids or output_device is not None:
            raise ValueError(
                f"{_NAME}: steppe distributes only modules on the CPU, so expected neither "
                f"device_ids nor output_device, but got {device_ids} and {output_device}"
            )
        _refuse(
            dim=dim != 0,
            check_reduction=check_reduction,
            delay_all_reduce_named_params=delay_all_reduce_named_params is not None,
            param_to_hook_all_reduce=param_to_hook_all_reduce is not None,
            mixed_precision=mixed_precision is not None,
            device_mesh=device_mesh is not None,
            skip_all_reduce_unused_params=skip_all_reduce_unused_params,
            batched_grad_copy=batched_grad_copy,
            lazy_bucket_allocation=lazy_bucket_allocation,
        )
        self.module, self.dim = module, dim
        self.device_ids = self.output_device = None
        self.device_type, self.device = "cpu", steppe.device("cpu")
        in_forward = broadcast_buffers if forward_sync_buffers is None else forward_sync_buffers
        self.broadcast_buffers = in_forward is None or in_forward
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self._bucket_caps = _caps(bucket_cap_mb, bucket_cap_mb_list)
        self.bucket_bytes_cap = int(self._bucket_caps[-1])
        self._join(process_group)
        buffers = {} if broadcast_buffers is False else self._shared(module.named_buffers)
        self._start(self._shared(module.named_parameters), buffers, init_sync)

    def _shared(self, named: Callable[..., Iterable[tuple[str, Any]]]) -> dict[str, Tensor]:
        """Each tensor once, unless one of its names is to be ignored."""
        if not self.parameters_to_ignore:
            return dict(named())
        names = self.parameters_to_ignore | {f"_orig_mod.{n}" for n in self.parameters_to_ignore}
        ignored = {id(tensor) for name, tensor in named(remove_duplicate=False) if name in names}
        return {name: tensor for name, tensor in named() if id(tensor) not in ignored}

    def _join(self, group: Any) -> None:
        # Imported on first use, which keeps `import steppe` quick.
        import steppe.distributed as dist
        from steppe.nn.parallel._reducer import Reducer

        if not dist.is_initialized():
            raise ValueError(f"{_NAME}: call distributed.init_process_group() first")
        self.process_group = dist.group.WORLD if group is None else group
        if dist.get_rank(self.process_group) < 0:
            raise ValueError(f"{_NAME}: rank {dist.get_rank()} is not in process_group")
        self._alone = dist.get_world_size(self.process_group) == 1
        self.reducer = Reducer(
            {} if self._alone else self._shared(self.module.named_parameters),
            self.process_group,
            self._bucket_caps,
            allow_unused=self.find_unused_parameters or self.static_graph,
            static=self.static_graph,
            share_memory=self.gradient_as_bucket_view,
        )

    def _start(self, parameters: dict[str, Tensor], buffers: dict[str, Tensor], sync: bool) -> None:
        from steppe.nn.parallel import _replicas

        for name, tensor in (parameters | buffers).items():
            if is_lazy(tensor):
                raise RuntimeError(f"{_NAME}: {name} is uninitialized. Call the module once first.")
            if not tensor.is_cpu:
                raise NotImplementedError(
                    f"{_NAME}: steppe distributes only modules on the CPU, but {name} is on "
                    f"{tensor.device}"
                )
        if not self._alone:
            lines = [_replicas.describe("parameter", *item) for item in parameters.items()]
            if sync or self.broadcast_buffers:
                lines += [_replicas.describe("buffer", *item) for item in buffers.items()]
            lines.append(f"buckets of {[cap / _MB for cap in self._bucket_caps]} MB")
            lines.append(f"{sync=} and broadcast_buffers={self.broadcast_buffers}")
            _replicas.check_equal(lines, self.process_group)
        if not any(parameter.requires_grad for parameter in parameters.values()):
            raise RuntimeError(f"{_NAME}: the module has no parameter that requires grad")
        if not self._alone:
            self.reducer.connect()
            if sync:
                _replicas.broadcast([*parameters.values(), *buffers.values()], self.process_group)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        module = vars(self).get("_stand_in", self.module)
        if self._alone:
            return module(*inputs, **kwargs)
        from steppe.distributed._work import keep_eager
        from steppe.nn.parallel._replicas import broadcast

        keep_eager(_NAME)
        self.reducer.wait_for_failed_pass()
        if self.broadcast_buffers and self.require_forward_param_sync:
            broadcast(self._shared(self.module.named_buffers).values(), self.process_group)
        trains = steppe.is_grad_enabled()
        if trains:
            self.reducer.check_known(self._shared(self.module.named_parameters))
            self.reducer._rebuild_buckets()
        output = module(*inputs, **kwargs)
        self.require_forward_param_sync = trains and self.require_backward_grad_sync
        if self.require_forward_param_sync:
            self.reducer.prepare_for_backward(_find_tensors(output))
        return output

    def _call_with(self, stand_in: Callable[..., Any], /, *inputs: Any, **kwargs: Any) -> Any:
        """A call with `stand_in` for the module. `compile` keeps the collectives out this way."""
        vars(self)["_stand_in"] = stand_in
        try:
            return self(*inputs, **kwargs)
        finally:
            vars(self).pop("_stand_in", None)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Forward passes in this block leave their gradients to be averaged with a later one's."""
        outer, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = outer

    def join(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            f"{_NAME}.join: steppe needs every rank to take the same number of steps, as "
            "DistributedSampler arranges"
        )

    def register_comm_hook(self, state: object, hook: Callable[..., Any]) -> None:
        raise NotImplementedError(f"{_NAME}.register_comm_hook: steppe only averages gradients")

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(module: Any, names: Iterable[str]) -> None:
        module._ddp_params_and_buffers_to_ignore = list(names)

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        """Lightning reads this. steppe keeps no such log."""
        return {}

    def _own_state(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k != "reducer"}

    def __getstate__(self) -> dict[str, Any]:
        import steppe.distributed as dist

        state = self._own_state()
        if state.pop("process_group") is not dist.group.WORLD and dist.is_initialized():
            raise RuntimeError(f"{_NAME}: only one on the default process group can be pickled")
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._join(state.get("process_group"))  # with no collective, so one rank alone may copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "DistributedDataParallel":
        memo[id(self.process_group)] = self.process_group
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self._own_state(), memo))
        return twin
