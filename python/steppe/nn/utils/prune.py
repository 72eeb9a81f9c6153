"""Sets parts of a parameter to zero with a mask, which a hook applies before each call.

A pruned `weight` is kept as the parameter `weight_orig` and the buffer `weight_mask`. An `amount`
is a fraction if it is a float, and a count if it is an int.
"""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import steppe
from steppe import Tensor
from steppe.nn.modules.module import Module

__all__ = [
    "BasePruningMethod",
    "CustomFromMask",
    "Identity",
    "L1Unstructured",
    "LnStructured",
    "PruningContainer",
    "RandomStructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]

M = TypeVar("M", bound=Module)


def _checked(amount: float) -> float:
    if not isinstance(amount, numbers.Real):
        raise TypeError(f"prune: expected an int or a float as the amount, but got {amount!r}")
    if not (amount >= 0 and (isinstance(amount, numbers.Integral) or amount <= 1)):
        raise ValueError(f"prune: expected a count or a fraction from 0 to 1, but got {amount}")
    return amount


def _without_least(scores: Tensor, amount: float) -> Tensor:
    """A bool for each score, which is false for the least `amount` of them."""
    size = scores.numel()
    count = amount if isinstance(amount, numbers.Integral) else round(amount * size)
    if count > size:
        raise ValueError(f"prune: the amount is {amount}, but only {size} are left to prune")
    kept = steppe.ones(size, dtype=steppe.bool, device=scores.device)
    kept[scores.flatten().topk(int(count), largest=False).indices] = False
    return kept.view(scores.shape)


def _channels(tensor: Tensor, dim: int) -> Tensor:
    """A row for each slice along `dim`."""
    if tensor.dim() < 2:
        raise ValueError(
            f"prune: structured pruning needs 2 or more dimensions, not shape {tuple(tensor.shape)}"
        )
    return tensor.movedim(dim, 0).flatten(1)


def _mask_channels(mask: Tensor, kept: Tensor, dim: int) -> Tensor:
    return mask * kept.view(-1, *[1] * (mask.dim() - 1)).movedim(0, dim)


def _check_shape(what: str, given: Tensor, tensor: Tensor) -> None:
    if given.shape != tensor.shape:
        raise ValueError(
            f"prune: expected {what} of shape {tuple(tensor.shape)}, but got {tuple(given.shape)}"
        )


def _find_hook(module: Module, name: str) -> tuple[Any, Any]:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return key, hook
    return None, None


class BasePruningMethod(ABC):
    """A way to choose a mask, and the hook that applies it.

    A subclass gives `compute_mask` and a `PRUNING_TYPE`. That says what a later pruning of the same
    tensor is shown: the elements that are left ("unstructured"), the slices along `self.dim` that
    are left ("structured"), or all of it ("global").
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask` with further zeros, chosen by the scores in `t`."""

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def apply_mask(self, module: Module) -> Tensor:
        """The module's pruned tensor."""
        original: Tensor = getattr(module, self._tensor_name + "_orig")
        mask: Tensor = getattr(module, self._tensor_name + "_mask")
        return mask.to(original.dtype) * original

    @classmethod
    def apply(
        cls,
        module: Module,
        name: str,
        *args: Any,
        importance_scores: Tensor | None = None,
        **kwargs: Any,
    ) -> "BasePruningMethod":
        """Prunes `module.name` with `cls(*args, **kwargs)`, and returns the hook."""
        method, tensor = cls(*args, **kwargs), getattr(module, name)
        method._tensor_name = name
        key, earlier = _find_hook(module, name)
        if earlier is not None:
            container = isinstance(earlier, PruningContainer)
            method = PruningContainer(*(earlier if container else [earlier]), method)
        elif module._parameters.get(name) is None:
            raise TypeError(f"prune: {name!r} is no parameter of {module._get_name()}")
        mask = steppe.ones_like(tensor) if key is None else getattr(module, name + "_mask").clone()
        mask = method._mask_of(tensor, mask, importance_scores)
        if key is None:
            delattr(module, name)
            module.register_parameter(name + "_orig", tensor)
        else:
            del module._forward_pre_hooks[key]
        module.register_buffer(name + "_mask", mask)
        method(module, ())
        module.register_forward_pre_hook(method)
        return method

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """A pruned copy of `t`."""
        mask = steppe.ones_like(t) if default_mask is None else default_mask
        return t * self._mask_of(t, mask, importance_scores)

    def remove(self, module: Module) -> None:
        """Makes the pruned tensor a plain parameter. The caller takes the hook away."""
        name = self._tensor_name
        parameter = getattr(module, name + "_orig")
        parameter.data = self.apply_mask(module).detach()
        for end in ("", "_orig", "_mask"):
            delattr(module, name + end)
        setattr(module, name, parameter)

    def _mask_of(self, tensor: Tensor, mask: Tensor, scores: Tensor | None) -> Tensor:
        if scores is not None:
            _check_shape("importance_scores", scores, tensor)
        return self.compute_mask(tensor if scores is None else scores, mask)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Appends a method, which must be for the same tensor."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"prune: expected a BasePruningMethod, not {type(method).__name__}")
        name = vars(self).setdefault("_tensor_name", method._tensor_name)
        if method._tensor_name != name:
            raise ValueError(f"prune: expected a method for {name!r}, not {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, index: int) -> BasePruningMethod:
        return self._pruning_methods[index]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Lets the last method prune what `default_mask` has left."""
        method: Any = self[-1]
        left: Any = ...
        if method.PRUNING_TYPE == "unstructured":
            left = default_mask == 1
        elif method.PRUNING_TYPE == "structured":
            channels = _channels(default_mask, method.dim).any(1).bool()
            left = (slice(None),) * (method.dim % t.dim()) + (channels,)
        elif method.PRUNING_TYPE != "global":
            raise ValueError(f"prune: there is no PRUNING_TYPE {method.PRUNING_TYPE!r}")
        mask = default_mask.to(t.dtype, copy=True)
        mask[left] = method.compute_mask(t[left], mask[left]).to(t.dtype)
        return mask


class Identity(BasePruningMethod):
    """Prunes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class RandomUnstructured(BasePruningMethod):
    """Prunes elements at random."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = _checked(amount)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * _without_least(steppe.rand(t.shape, device=t.device), self.amount)


class L1Unstructured(BasePruningMethod):
    """Prunes the elements of least magnitude."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = _checked(amount)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * _without_least(t.detach().abs(), self.amount)


class RandomStructured(BasePruningMethod):
    """Prunes slices along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        self.amount, self.dim = _checked(amount), dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        scores = steppe.rand(len(_channels(t, self.dim)), device=t.device)
        return _mask_channels(default_mask, _without_least(scores, self.amount), self.dim)


class LnStructured(BasePruningMethod):
    """Prunes the slices along `dim` that have the least `n`-norm."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        self.amount, self.n, self.dim = _checked(amount), n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        _channels(t, self.dim)
        others = [dim for dim in range(t.dim()) if dim != self.dim % t.dim()]
        scores = t.detach().norm(self.n, others)
        return _mask_channels(default_mask, _without_least(scores, self.amount), self.dim)


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        _check_shape("a mask", self.mask, default_mask)
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: M, name: str) -> M:
    """Gives a parameter a mask of ones."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: M, name: str, amount: float) -> M:
    """Prunes elements at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(
    module: M, name: str, amount: float, importance_scores: Tensor | None = None
) -> M:
    """Prunes the elements that have the least magnitude, or whose scores have."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: M, name: str, amount: float, dim: int) -> M:
    """Prunes slices along `dim` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: M, name: str, amount: float, n: Any, dim: int, importance_scores: Tensor | None = None
) -> M:
    """Prunes the slices along `dim` that have the least `n`-norm, or whose scores have."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: M, name: str, mask: Tensor) -> M:
    """Prunes where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prunes several parameters as if they were one, with `pruning_method(**kwargs)`."""
    method, places, given = pruning_method(**kwargs), list(parameters), importance_scores or {}
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(
            f"global_unstructured: expected an unstructured method, not {pruning_method.__name__}"
        )
    method._tensor_name = "all"
    scores, masks = [], []
    for module, name in places:
        tensor = getattr(module, name)
        scores.append(given.get((module, name), tensor))
        _check_shape("importance_scores", scores[-1], tensor)
        masks.append(getattr(module, name + "_mask", steppe.ones_like(tensor)))
    joined = (steppe.cat([part.flatten() for part in parts]) for parts in (scores, masks))
    mask = PruningContainer(method).compute_mask(*joined)
    for (module, name), part, old in zip(places, mask.split([m.numel() for m in masks]), masks):
        custom_from_mask(module, name, part.view(old.shape))


def remove(module: M, name: str) -> M:
    """Makes a pruned tensor a plain parameter again. It keeps its zeros."""
    key, hook = _find_hook(module, name)
    if hook is None:
        raise ValueError(f"prune.remove: {name!r} of {module._get_name()} is not pruned")
    hook.remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Whether the module, or any below it, has a pruned tensor."""
    hooks = (hook for part in module.modules() for hook in part._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
