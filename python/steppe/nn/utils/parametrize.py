"""Makes a module's tensor a function of other tensors, which are what is then trained."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.nn.modules.container import ModuleDict, ModuleList
from steppe.nn.modules.module import Module
from steppe.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]


def _inverse(parametrization: Module, value: Any) -> Any:
    """One that has no `right_inverse` starts from the tensor as it is."""
    if hasattr(parametrization, "right_inverse"):
        with contextlib.suppress(NotImplementedError), steppe.no_grad():
            return parametrization.right_inverse(value)
    return value


def _check_alike(source: str, result: Any, model: Tensor) -> None:
    if not isinstance(result, Tensor):
        raise ValueError(f"{source} must give a tensor, but gave {type(result).__name__}")
    if (result.dtype, result.shape) != (model.dtype, model.shape):
        raise ValueError(
            f"{source} must give a {model.dtype} tensor of shape {tuple(model.shape)}, but gave a "
            f"{result.dtype} one of shape {tuple(result.shape)}. unsafe=True allows that."
        )


def _register_like(module: Module, name: str, tensor: Tensor, model: Tensor) -> None:
    if not isinstance(model, Parameter):
        return module.register_buffer(name, tensor)
    is_ready = isinstance(tensor, Parameter)
    parameter: Any = tensor if is_ready else Parameter(tensor, model.requires_grad)
    return module.register_parameter(name, parameter)


class ParametrizationList(ModuleList):
    """The functions that give one tensor, and their input: `original`, or `original0` and so on."""

    # Within `cached()`. It is the class's so that a compiled function guards it.
    _cache: ClassVar[dict[Module, Tensor] | None] = None

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: expected some modules, but got none")
        super().__init__(modules)
        self.unsafe = unsafe
        before = original.detach()
        inputs = self._inputs_for(original)
        self.is_tensor, self.ntensors = isinstance(inputs, Tensor), 1
        if self.is_tensor:
            if inputs.dtype != original.dtype:
                raise ValueError(f"right_inverse must keep {original.dtype}: got {inputs.dtype}")
            # The object stays, so that an optimizer that holds it goes on working.
            original.data = inputs
            _register_like(self, "original", original, original)
        else:
            self.ntensors = len(inputs)
            for i, tensor in enumerate(inputs):
                _register_like(self, f"original{i}", tensor.detach(), original)
        try:
            if not unsafe:
                _check_alike("a parametrization", self(), before)
        except BaseException:
            original.data = before
            raise

    def _inputs_for(self, value: Any) -> Any:
        for parametrization in reversed(list(self)):
            value = _inverse(parametrization, value)
        items = value if isinstance(value, Sequence) else [value]
        if not all(isinstance(item, Tensor) for item in items):
            raise ValueError(f"right_inverse must give tensors, but gave {type(value).__name__}")
        return value

    def _originals(self) -> list[Any]:
        table = self._parameters or self._buffers
        if self.is_tensor:
            return [table["original"]]
        return [table[f"original{i}"] for i in range(self.ntensors)]

    def right_inverse(self, value: Tensor) -> None:
        """Sets the originals to ones that give `value`."""
        for parametrization in self:
            if not hasattr(parametrization, "right_inverse"):
                raise RuntimeError(f"{type(parametrization).__name__} has no right_inverse")
        with steppe.no_grad():
            inputs: Any = value
            for parametrization in reversed(list(self)):
                inputs = parametrization.right_inverse(inputs)
        inputs, originals = [inputs] if self.is_tensor else inputs, self._originals()
        dtypes = [original.dtype for original in originals]
        if [getattr(tensor, "dtype", None) for tensor in inputs] != dtypes:
            raise ValueError(f"right_inverse must give tensors of the dtypes {dtypes}")
        for original, tensor in zip(originals, inputs):
            original.data = tensor

    def forward(self) -> Any:
        first, *others = self
        value = first(*self._originals())
        for parametrization in others:
            value = parametrization(value)
        return value


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Within a `with` block, each parametrized tensor is computed only when it is first read."""
    outer = ParametrizationList._cache
    ParametrizationList._cache = {} if outer is None else outer
    try:
        yield
    finally:
        ParametrizationList._cache = outer


def _computed(name: str) -> property:
    def read(module: Module) -> Any:
        chain, cache = module.parametrizations[name], ParametrizationList._cache
        if cache is None:
            return chain()
        if chain not in cache:
            cache[chain] = chain()
        return cache[chain]

    def write(module: Module, value: Tensor) -> None:
        module.parametrizations[name].right_inverse(value)

    return property(read, write)


def _refuse_pickling(module: Module) -> None:
    raise RuntimeError("a parametrized module cannot be pickled. Save its state_dict().")


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    plain = type_before_parametrizations(module)
    twin: Module = object.__new__(plain)
    memo[id(module)] = twin
    vars(twin).update(copy.deepcopy(vars(module), memo))
    _give_own_class(twin, plain)
    return twin


def _give_own_class(module: Module, plain: type) -> None:
    """A property belongs to a class, so each parametrized module needs one to itself."""
    members: dict[str, Any] = {name: _computed(name) for name in module.parametrizations}
    members.update(__getstate__=_refuse_pickling, __deepcopy__=_deep_copy, __module__=__name__)
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the named tensor, or else any of the module's own, is parametrized."""
    table = getattr(module, "parametrizations", None)
    if not isinstance(table, ModuleDict):
        return False
    return len(table) > 0 if tensor_name is None else tensor_name in table


def type_before_parametrizations(module: Module) -> type:
    """The class that the module had at first."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """Has each read of a parameter or buffer give `parametrization(tensor)`.

    If the parametrization has a `right_inverse`, that gives the tensor or tensors to keep, and the
    attribute can be assigned to. Unless `unsafe`, the result must keep its shape and dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        chain = module.parametrizations[tensor_name]
        if not unsafe:
            value = chain()
            _check_alike("a parametrization", parametrization(value), value)
            _check_alike("right_inverse", _inverse(parametrization, value), value)
        chain.append(parametrization)
        chain.unsafe |= unsafe
        return module
    original = {**module._parameters, **module._buffers}.get(tensor_name)
    if original is None:
        raise ValueError(f"{module._get_name()} has no parameter or buffer {tensor_name!r}")
    chain = ParametrizationList([parametrization], original, unsafe)
    plain = type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    _give_own_class(module, plain)
    return module


def remove_parametrizations(
    module: Module, tensor_name: str, leave_parametrized: bool = True
) -> Module:
    """Makes the tensor a plain member again: with its computed value, or else its original one."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{module._get_name()} has no parametrization on {tensor_name!r}")
    chain = module.parametrizations[tensor_name]
    if not chain.is_tensor and not leave_parametrized:
        raise ValueError("leave_parametrized=False needs a parametrization of a single tensor")
    tensor = model = chain._originals()[0]
    if leave_parametrized:
        with steppe.no_grad():
            value = chain()
        if chain.is_tensor:
            tensor.data = value
        else:
            tensor = value
    plain = type_before_parametrizations(module)
    del module.parametrizations[tensor_name]
    if len(module.parametrizations) > 0:
        _give_own_class(module, plain)
    else:
        module.__class__ = plain
        del module.parametrizations
    _register_like(module, tensor_name, tensor, model)
    return module
