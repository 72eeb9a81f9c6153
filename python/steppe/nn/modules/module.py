"""The base class of layers and models. Packages build on its private names, which are PyTorch's."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import steppe
from steppe import _C, Tensor
from steppe._hooks import Hook, Hooks, Marks, RemovableHandle, add_hook
from steppe.nn.modules import _calling, _members, _state, _walks
from steppe.nn.modules._calling import (  # noqa: F401
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_hooks_always_called,
    _global_forward_hooks_with_kwargs,
    _global_forward_pre_hooks,
    register_module_backward_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
)
from steppe.nn.modules._members import (  # noqa: F401
    _global_buffer_registration_hooks,
    _global_module_registration_hooks,
    _global_parameter_registration_hooks,
    register_module_buffer_registration_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from steppe.nn.modules._state import _EXTRA_STATE_KEY_SUFFIX, _IncompatibleKeys, _WrappedHook
from steppe.nn.parameter import Buffer, Parameter, is_lazy


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _describe(module: Module, children: list[str]) -> str:
    settings = module.extra_repr().splitlines()
    if len(settings) <= 1 and not children:
        return f"{module._get_name()}({''.join(settings)})"
    body = "\n".join(settings + children).replace("\n", "\n  ")
    return f"{module._get_name()}(\n  {body}\n)"


def _floats_to(dtype: steppe.dtype) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor


def _forward_unimplemented(self: Module, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError(f'Module [{type(self).__name__}] has no "forward" method')


class Module:
    """A layer or a model. Subclass it, assign its parts in `__init__`, and define `forward`."""

    #: Saved with the state, so that `_load_from_state_dict` can tell an older layout.
    _version: ClassVar[int] = 1
    #: Whether `__init__` passes its arguments on to the next base class.
    call_super_init: ClassVar[bool] = False

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]
    _is_full_backward_hook: bool | None
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Marks
    _forward_hooks_always_called: Marks
    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Marks
    _state_dict_hooks: Hooks
    _state_dict_pre_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    forward: Callable[..., Any] = _forward_unimplemented

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _C._add_module_shortcuts(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}.__init__() takes no arguments")
        vars(self).update(_members.initial_state())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_call_impl"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _members.complete(self)

    # bindings/nn/modules.cpp has shortcuts for `__call__` and `__getattr__`, which must agree.

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            self._forward_pre_hooks
            or self._forward_hooks
            or self._backward_pre_hooks
            or self._backward_hooks
            or any(_calling.GLOBAL_HOOKS)
        ):
            return _calling.call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_impl(*args, **kwargs)

    _wrapped_call_impl = __call__

    def compile(self, **options: Any) -> None:
        """Compiles this module's calls in place. A copy or a pickle of it is not compiled."""
        vars(self).pop("_call_impl", None)
        vars(self)["_call_impl"] = steppe.compile(self._call_impl, **options)

    # Members

    def __getattr__(self, name: str) -> Any:
        state = vars(self)
        for kind in ("_parameters", "_buffers", "_modules"):
            if name in state.get(kind, ()):
                return state[kind][name]
        if name in _members.LATER_TABLES and "_parameters" in state:
            _members.complete(self)  # the class has a `__setstate__` that passed ours by
            return state[name]
        cause = "" if "_parameters" in state else ", and Module.__init__() has not been called"
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{cause}")

    def __setattr__(self, name: str, value: Any) -> None:
        state = vars(self)
        if isinstance(value, Parameter):
            _members.claim(self, "_parameters", name)
            self.register_parameter(name, value)
        elif name in state.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module):
            _members.claim(self, "_modules", name)
            _members.store(self, "_modules", name, value, Module)
        elif name in state.get("_modules", ()):
            _members.store(self, "_modules", name, value, Module)
        elif isinstance(value, Tensor) and isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif name not in state.get("_buffers", ()):
            super().__setattr__(name, value)
        elif name in self._non_persistent_buffers_set:
            self.register_buffer(name, value, persistent=False)
        else:
            self.register_buffer(name, value)

    def __delattr__(self, name: str) -> None:
        for kind in _members.TABLES:
            if name in vars(self).get(kind, ()):
                del vars(self)[kind][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        members = (name for kind in _members.TABLES for name in vars(self).get(kind, ()))
        return sorted({*super().__dir__(), *(name for name in members if not name[0].isdigit())})

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter. None holds the place of an absent one."""
        _members.check_name(self, "_parameters", name)
        if isinstance(param, Parameter) and not param.is_leaf:
            raise ValueError(f"cannot assign a tensor that is not a leaf as parameter {name!r}")
        _members.store(self, "_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not learned. It moves with the module, and is saved if persistent."""
        _members.check_name(self, "_buffers", name)
        _members.store(self, "_buffers", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Adds a child."""
        _members.check_name(self, "_modules", name)
        _members.store(self, "_modules", name, module, Module)

    def register_module(self, name: str, module: Module | None) -> None:
        """Another name for `add_module`."""
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        module: Module = self
        for name in target.split(".") if target else ():
            module = _members.find(module, name, "_modules", Module)
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts a module at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, Module):
            raise ValueError(
                "set_submodule: expected a path and a module, "
                f"but got {target!r} and a {type(module).__name__}"
            )
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if strict or hasattr(owner, name):
            owner.get_submodule(name)
        setattr(owner, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        parameter: Parameter = _members.find(owner, name, "_parameters", Parameter)
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in owner._buffers:
            raise AttributeError(f"{owner._get_name()} has no buffer {name!r}")
        buffer: Tensor = getattr(owner, name)
        return buffer

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct children, each once, with their names."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """The direct children, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted paths."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """This module and all below it, each once."""
        return (module for _, module in self.named_modules())

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, owner in owners:
            for name, member in get_members_fn(owner):
                if member is not None and id(member) not in seen:
                    if remove_duplicate:
                        seen.add(id(member))
                    yield _join(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths."""
        return self._named_members(
            lambda m: m._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return _walks.parameters(self, recurse, Module)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted paths."""
        return self._named_members(lambda m: m._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training

    def train(self, mode: bool = True) -> Self:
        """Puts every module in training mode, or with False in evaluation mode."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: expected a bool as the mode, but got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Puts every module in evaluation mode."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreezes every parameter, or with False freezes it."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the parameters' gradients, or fills them with zeros."""
        for parameter in self.parameters():
            grad = parameter.grad
            if set_to_none or grad is None:
                parameter.grad = None
            else:
                parameter.grad = (grad.detach() if grad.requires_grad else grad).zero_()

    # Hooks

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args[, kwargs])` before `forward`. It may return new arguments."""
        marks = self._forward_pre_hooks_with_kwargs, with_kwargs
        return add_hook(self._forward_pre_hooks, hook, prepend, marks)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Calls `hook(module, args[, kwargs], output)` after `forward`. It may return a new output.

        With `always_call` it runs even if `forward` raises.
        """
        return add_hook(
            self._forward_hooks,
            hook,
            prepend,
            (self._forward_hooks_with_kwargs, with_kwargs),
            (self._forward_hooks_always_called, always_call),
        )

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_output)` as those gradients arrive. It may return others."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)`, which may return a new `grad_input`.

        That has an entry for each positional argument. The module's inputs and outputs cannot then
        be changed in place.
        """
        return _calling.add_backward_hook(self, hook, prepend, is_full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """As `register_full_backward_hook`, but on copies, which may be changed in place."""
        _calling.warn_of_older_hook("register_backward_hook")
        return _calling.add_backward_hook(self, hook, False, is_full=False)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, prefix, keep_vars)` before the module's state is taken."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """As `register_state_dict_post_hook`, but the hook may return a new state dict."""
        return add_hook(self._state_dict_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, state_dict, prefix, local_metadata)`, which may change the dict."""
        return add_hook(self._state_dict_hooks, functools.partial(_state.call_in_place, hook))

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        wrapped = _WrappedHook(hook, self if with_module else None)
        return add_hook(self._load_state_dict_pre_hooks, wrapped)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook` before loading, with the arguments of `_load_from_state_dict`."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, incompatible_keys)` after loading. It may change the two lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    # Moving and converting

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if recurse:
            for child in self.children():
                child._apply(fn)
        with steppe.no_grad():
            for name, parameter in self._parameters.items():
                if parameter is None:
                    continue
                grad, converted = parameter.grad, fn(parameter)
                if converted.is_meta != parameter.is_meta and not is_lazy(parameter):
                    # Whoever holds the old parameter keeps its values, as in PyTorch.
                    self._parameters[name] = fresh = Parameter(converted, parameter.requires_grad)
                    fresh.grad = None if grad is None else fn(grad)
                    continue
                # The objects stay, so that an optimizer that holds them goes on working.
                if grad is not None and (converted_grad := fn(grad)) is not grad:
                    grad.data = converted_grad
                if converted is not parameter:
                    parameter.grad = None
                    parameter.data = converted
                    parameter.grad = grad
        for name, buffer in self._buffers.items():
            if buffer is not None and is_lazy(buffer):
                buffer.data = fn(buffer)
            elif buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, memory_format: Any = None, **kwargs: Any) -> Self:
        """Moves the module in place, with the arguments of `Tensor.to`.

        A dtype applies to floating-point and complex members only, and a memory format to those of
        its rank.
        """
        model = steppe.empty(0, device="cpu").to(*args, **kwargs)
        if not model.dtype.to_real().is_floating_point:
            raise TypeError(
                f"Module.to: expected a floating or complex dtype, but got {model.dtype}"
            )
        rank = {steppe.channels_last: (4,), steppe.channels_last_3d: (5,)}.get(
            memory_format, (4, 5)
        )

        def convert(tensor: Tensor) -> Tensor:
            if memory_format is not None and tensor.dim() in rank:
                tensor = tensor.to(memory_format=memory_format)
            if tensor.is_floating_point() or tensor.is_complex():
                return tensor.to(*args, **kwargs)
            return tensor.to(tensor.new_empty(0).to(*args, **kwargs).device)

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Gives every member new memory on a device, without its values."""
        return self._apply(lambda x: steppe.empty_like(x, device=device), recurse=recurse)

    def share_memory(self) -> Self:
        """Moves every member to memory that processes can share."""
        return self._apply(lambda tensor: tensor.share_memory_())

    def type(self, dst_type: Any) -> Self:
        """Converts every member, floating-point or not."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def cpu(self) -> Self:
        """Moves the module to the CPU."""
        return self._apply(lambda tensor: tensor.cpu())

    def cuda(self, device: Any = None) -> Self:
        """Moves the module to a GPU."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def float(self) -> Self:
        """Converts floating-point members to float32."""
        return self._apply(_floats_to(steppe.float32))

    def double(self) -> Self:
        """Converts floating-point members to float64."""
        return self._apply(_floats_to(steppe.float64))

    def half(self) -> Self:
        """Converts floating-point members to float16."""
        return self._apply(_floats_to(steppe.float16))

    def bfloat16(self) -> Self:
        """Converts floating-point members to bfloat16."""
        return self._apply(_floats_to(steppe.bfloat16))

    # State

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to put anything that pickles in the state dict."""
        raise RuntimeError(f"{self._get_name()} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Takes back what `get_extra_state` gave."""
        raise RuntimeError(f"{self._get_name()} does not define set_extra_state")

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Adds this module's own state, without its children's."""
        for name, member in _state.saved_members(self).items():
            destination[prefix + name] = member if keep_vars else member.detach()
        if type(self).get_extra_state is not Module.get_extra_state:
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters, persistent buffers and extra state by dotted path.

        The tensors share the module's memory. The dict's `_metadata` has each module's version.
        """
        state: Any = destination
        if state is None:
            state = OrderedDict()
            state._metadata = OrderedDict()
        local_metadata = {"version": self._version}
        if hasattr(state, "_metadata"):
            state._metadata[prefix[:-1]] = local_metadata
        for hook in tuple(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in tuple(self._state_dict_hooks.values()):
            if (changed := hook(self, state, prefix, local_metadata)) is not None:
                state = changed
        result: dict[str, Any] = state
        return result

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own state, and adds what is wrong to the three lists."""
        faults = missing_keys, unexpected_keys, error_msgs
        for hook in tuple(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, *faults)
        members = _state.saved_members(self)
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name in members:
            if (key := prefix + name) in state_dict:
                error_msgs += _state.load_member(self, name, key, state_dict[key], assign)
        expected = dict.fromkeys(members)
        if type(self).set_extra_state is not Module.set_extra_state:
            expected[_EXTRA_STATE_KEY_SUFFIX] = None
            if (key := prefix + _EXTRA_STATE_KEY_SUFFIX) in state_dict:
                self.set_extra_state(state_dict[key])
        if not strict:
            return
        missing_keys += [prefix + name for name in expected if prefix + name not in state_dict]
        for key in state_dict:
            name, dot, _ = key[len(prefix) :].partition(".")
            if key.startswith(prefix) and name not in (self._modules if dot else expected):
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copies a state dict in, or with `assign` adopts its tensors.

        With `strict` the keys must match exactly. What fits is loaded before any error is raised.
        """
        return _state.load_tree(self, state_dict, strict, assign)

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings to show between the parentheses of `repr`."""
        return ""

    def __repr__(self) -> str:
        return _describe(self, [f"({name}): {child!r}" for name, child in self._modules.items()])


_C._define_module(Module, *_calling.GLOBAL_HOOKS)
