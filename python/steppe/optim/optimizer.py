"""The base class of optimizers."""

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, TypeAlias

import steppe
from steppe import _C, Tensor
from steppe._hooks import Hook, Hooks, RemovableHandle, add_hook

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
Closure: TypeAlias = Callable[[], Any]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


#: A default that each parameter group must replace.
required: Any = _Required()


def _evaluate(closure: Closure) -> Any:
    with steppe.enable_grad():
        return closure()


def _refuse(optimizer: str, **options: bool) -> None:
    for name, value in options.items():
        if value:
            raise NotImplementedError(f"{optimizer}: {name}=True is not supported")


def _state_dtype(dtype: steppe.dtype) -> steppe.dtype:
    """In half precision, squares underflow and running means stall."""
    return steppe.float32 if dtype in (steppe.float16, steppe.bfloat16) else dtype


def _mapped(convert: Callable[[Any], Any], value: Any, key: object = None) -> Any:
    """Converts each leaf of a parameter's state, and copies its step count as it is."""
    if isinstance(value, dict):
        return {name: _mapped(convert, item, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mapped(convert, item) for item in value)
    is_count = key in ("step", "mu_product") and isinstance(value, Tensor)
    return value.detach().clone() if is_count else convert(value)


def _copied_for(parameter: Tensor, value: Any) -> Any:
    """A copy of saved state, on the parameter's device and in its layout."""
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    value, dtype = value.detach(), value.dtype
    if value.is_floating_point() and parameter.is_floating_point() and dtype != parameter.dtype:
        dtype = _state_dtype(parameter.dtype)
    elif value.is_complex() and parameter.is_complex():
        dtype = parameter.dtype
    if value.shape == parameter.shape:
        return steppe.empty_like(parameter, dtype=dtype).copy_(value)
    return value.to(parameter.device, dtype, copy=True)


def _widened(value: Any) -> Any:
    return value.to(_state_dtype(value.dtype)) if isinstance(value, Tensor) else value


_global_optimizer_pre_hooks: Hooks = OrderedDict()
_global_optimizer_post_hooks: Hooks = OrderedDict()
_NO_HOOKS: Mapping[int, Hook] = MappingProxyType({})
_HOOK_TABLES = (
    "_optimizer_step_pre_hooks",
    "_optimizer_step_post_hooks",
    "_optimizer_state_dict_pre_hooks",
    "_optimizer_state_dict_post_hooks",
    "_optimizer_load_state_dict_pre_hooks",
    "_optimizer_load_state_dict_post_hooks",
)


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Optimizer.register_step_pre_hook` for every optimizer, ahead of its own hooks."""
    return add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """As `Optimizer.register_step_post_hook` for every optimizer, after its own hooks."""
    return add_hook(_global_optimizer_post_hooks, hook)


def _step_with_hooks(step: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    optimizer = args[0]
    for hook in (
        *_global_optimizer_pre_hooks.values(),
        *optimizer._optimizer_step_pre_hooks.values(),
    ):
        if (changed := hook(optimizer, args, kwargs)) is None:
            continue
        if not isinstance(changed, tuple) or len(changed) != 2:
            raise RuntimeError(
                f"a step pre-hook must return (args, kwargs) or None, but returned {changed!r}"
            )
        args, kwargs = changed
    result = step(*args, **kwargs)
    for hook in (
        *optimizer._optimizer_step_post_hooks.values(),
        *_global_optimizer_post_hooks.values(),
    ):
        hook(optimizer, args, kwargs)
    return result


def _hook_step(cls: type["Optimizer"]) -> None:
    """Wraps the class's `step`, whoever wrote it, in one that runs the hooks."""
    step = cls.step
    if getattr(step, "hooked", False):
        return

    @functools.wraps(step)
    def wrapper(self: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        if (
            self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or _global_optimizer_pre_hooks
            or _global_optimizer_post_hooks
        ) and self._hooked_step is step:  # and not again in `super().step()`
            return _step_with_hooks(step, (self, *args), kwargs)
        return step(self, *args, **kwargs) if args or kwargs else step(self)

    vars(wrapper)["hooked"] = True
    cls.step = wrapper  # type: ignore[method-assign,assignment]
    cls._hooked_step = staticmethod(step)


def _prepare_hooks(optimizer: "Optimizer") -> dict[str, Hooks]:
    attributes = vars(optimizer)
    for name in _HOOK_TABLES:
        attributes.setdefault(name, OrderedDict())
    _hook_step(type(optimizer))
    return attributes


def _through(
    hooks: Mapping[int, Hook], optimizer: "Optimizer", state_dict: dict[str, Any]
) -> dict[str, Any]:
    for hook in tuple(hooks.values()):
        if (changed := hook(optimizer, state_dict)) is not None:
            state_dict = changed
    return state_dict


# Optimizers that are written for PyTorch import these.


def _default_to_fused_or_foreach(
    params: Iterable[Tensor], differentiable: bool, use_fused: bool = False
) -> tuple[bool, bool]:
    """Neither, since `_foreach_*` is no faster than a loop."""
    return False, False


def _get_capturable_supported_devices(supports_xla: bool = True) -> list[str]:
    return []


def _use_grad_for_differentiable(step: Hook) -> Hook:
    @functools.wraps(step)
    def wrapper(self: "Optimizer", /, *args: Any, **kwargs: Any) -> Any:
        with steppe.set_grad_enabled(self.defaults["differentiable"]):
            return step(self, *args, **kwargs)

    return wrapper


class Optimizer:
    """Holds groups of parameters with their options, and each parameter's state.

    A subclass implements `step`. `params` gives tensors, (name, tensor) pairs, or groups: dicts
    with "params" and the options in which they differ from `defaults`. `param_groups` and `state`
    may be changed between steps.
    """

    _hooked_step: ClassVar[Any]  # the outermost `step`, without its wrapper
    # These stand in for the tables of a wrapper that never calls `__init__`.
    _optimizer_step_pre_hooks = _optimizer_step_post_hooks = _NO_HOOKS
    _optimizer_state_dict_pre_hooks = _optimizer_state_dict_post_hooks = _NO_HOOKS
    _optimizer_load_state_dict_pre_hooks = _optimizer_load_state_dict_post_hooks = _NO_HOOKS

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("optimizer: expected an iterable of tensors or dicts, but got a Tensor")
        _prepare_hooks(self)
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def step(self, closure: Closure | None = None) -> Any:
        """Updates the parameters. `closure` first computes the loss, which is returned."""
        raise NotImplementedError(f"{type(self).__name__} does not implement step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the parameters' gradients, or else fills them with zeros."""
        _C._zero_grad(self.param_groups, set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds a dict with "params" and any options of its own."""
        if not isinstance(param_group, dict):
            raise TypeError(f"optimizer: expected a dict as a group, but got {type(param_group)}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("optimizer: expected parameters in a fixed order, but got a set")
        members = self._new_members([given] if isinstance(given, Tensor) else list(given))
        for name, default in self.defaults.items():
            if default is required and name not in param_group:
                raise ValueError(f"optimizer: a parameter group lacks the required option {name}")
        names = [name for name, _ in members if name is not None]
        if names:
            param_group["param_names"] = names
        param_group["params"] = [parameter for _, parameter in members]
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def _new_members(self, items: list[Any]) -> list[tuple[str | None, Tensor]]:
        taken = {id(parameter) for group in self.param_groups for parameter in group["params"]}
        members: dict[int, tuple[str | None, Tensor]] = {}
        for item in items:
            name, parameter = item if isinstance(item, tuple) else (None, item)
            if not isinstance(parameter, Tensor):
                raise TypeError(f"optimizer: expected tensors, but got {type(parameter).__name__}")
            if not (parameter.is_leaf or parameter.retains_grad):
                raise ValueError("optimizer: cannot optimize a tensor that is not a leaf")
            if id(parameter) in taken:
                raise ValueError("optimizer: a parameter appears in more than one group")
            members.setdefault(id(parameter), (name, parameter))
        if len(members) < len(items):
            warnings.warn("optimizer: duplicate parameters in a group count once", stacklevel=3)
        named = {name is not None for name, _ in members.values()}
        named |= {"param_names" in group for group in self.param_groups if group["params"]}
        if len(named) > 1:
            raise ValueError("optimizer: expected names for all the parameters or for none")
        return list(members.values())

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` before a step. It may return new (args, kwargs)."""
        return add_hook(_prepare_hooks(self)["_optimizer_step_pre_hooks"], hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` after a step."""
        return add_hook(_prepare_hooks(self)["_optimizer_step_post_hooks"], hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` before the state is taken."""
        return add_hook(_prepare_hooks(self)["_optimizer_state_dict_pre_hooks"], hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` on the result. It may return another."""
        return add_hook(_prepare_hooks(self)["_optimizer_state_dict_post_hooks"], hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` before loading. It may return another."""
        return add_hook(_prepare_hooks(self)["_optimizer_load_state_dict_pre_hooks"], hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(optimizer)` after loading."""
        return add_hook(
            _prepare_hooks(self)["_optimizer_load_state_dict_post_hooks"], hook, prepend
        )

    def state_dict(self) -> dict[str, Any]:
        """Gives the groups and the state, with a number in place of each parameter.

        As in PyTorch, its tensors are the optimizer's own and not copies.
        """
        for hook in tuple(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        numbers: dict[int, int] = {}
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [numbers.setdefault(id(p), len(numbers)) for p in group["params"]]}
            for group in self.param_groups
        ]
        state = {
            numbers[id(key)] if isinstance(key, Tensor) else key: value
            for key, value in self.state.items()
        }
        result = {"state": state, "param_groups": groups}
        return _through(self._optimizer_state_dict_post_hooks, self, result)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes a copy of what `state_dict` gave."""
        state_dict = _through(self._optimizer_load_state_dict_pre_hooks, self, dict(state_dict))
        saved_groups = copy.deepcopy(state_dict["param_groups"])
        sizes = [len(group["params"]) for group in self.param_groups]
        saved_sizes = [len(group["params"]) for group in saved_groups]
        if sizes != saved_sizes:
            raise ValueError(
                f"load_state_dict: expected groups of {sizes} parameters, but got {saved_sizes}"
            )
        parameters: dict[Any, Tensor] = {}
        for group, saved in zip(self.param_groups, saved_groups):
            parameters.update(zip(saved["params"], group["params"]))
            saved["params"] = group["params"]
            if "param_names" in group:
                saved.setdefault("param_names", group["param_names"])
            for name, default in self.defaults.items():
                saved.setdefault(name, default)
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            if key in parameters:
                state[parameters[key]] = _mapped(
                    functools.partial(_copied_for, parameters[key]), value
                )
            else:
                state[key] = copy.deepcopy(value)
        self.__setstate__({"state": state, "param_groups": saved_groups})
        for hook in tuple(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    @staticmethod
    def _group_tensors_by_device_and_dtype(
        tensorlistlist: list[list[Any]], with_indices: bool = False
    ) -> dict[tuple[Any, Any], tuple[list[list[Any]], list[int]]]:
        """Splits lists of one length by the kind of the first's tensors. An empty one stays so."""
        places = defaultdict(list)
        for i, tensor in enumerate(tensorlistlist[0]):
            places[tensor.device, tensor.dtype].append(i)
        return {
            key: (
                [[tensors[i] for i in group] if tensors else [] for tensors in tensorlistlist],
                group if with_indices else [],
            )
            for key, group in places.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _prepare_hooks(self)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for i, group in enumerate(self.param_groups):
            lines += [""] * (i > 0) + [f"Parameter Group {i}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


class _BuiltIn(Optimizer):
    """Our own optimizers, which know how to bring older state up to date."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        import inspect  # which is slow, and seldom needed

        super().__setstate__(state)
        # An option's default is what held before the option existed.
        ours = next(base for base in type(self).__mro__ if _BuiltIn in base.__bases__)
        options = list(inspect.signature(ours).parameters.values())[1:]
        attributes = vars(self)
        for group in (attributes.setdefault("defaults", {}), *self.param_groups):
            for option in options:
                group.setdefault(option.name, option.default)
        if not isinstance(self.state, defaultdict):
            attributes["state"] = defaultdict(dict, self.state)
        for parameter, saved in self.state.items():
            if isinstance(parameter, Tensor) and _state_dtype(parameter.dtype) != parameter.dtype:
                self.state[parameter] = _mapped(_widened, saved)
