"""The `steppe` back end of `torch.compile`. See docs/guides/torch-compile.md."""

import collections
from collections.abc import Callable
from typing import Any

import torch

from steppe.torch_backend._graph import Division

__all__ = ["compile_graph", "explain"]

_recent: collections.deque[Division] = collections.deque(maxlen=64)


def compile_graph(graph: Any, example_inputs: Any, **settings: Any) -> Callable[..., Any]:
    """The back end itself, which `torch.compile` also finds by the name "steppe"."""
    if given := [name for name, value in settings.items() if value]:
        raise ValueError(f"the steppe back end has no settings, but got {' and '.join(given)}")
    _recent.append(division := Division(graph))
    return division.rewrite()


def explain(model: Callable[..., Any] | None = None, /, *args: Any, **kwargs: Any) -> str:
    """Says which ops run in steppe and which stay in PyTorch, and why.

    Given a model and its arguments, it compiles that and calls it once. Given nothing, it describes
    the graphs that this process has compiled last.
    """
    divisions = list(_recent) if model is None else []
    if model is not None:

        def backend(graph: Any, example_inputs: Any) -> Callable[..., Any]:
            divisions.append(Division(graph))
            return divisions[-1].rewrite()

        torch.compile(getattr(model, "_orig_mod", model), backend=backend)(*args, **kwargs)
    elif args or kwargs:
        raise TypeError("explain: got arguments, but no model to call with them")
    described = (f"Graph {i}: {each.describe()}" for i, each in enumerate(divisions, 1))
    return "\n".join(described) or "torch.compile has given steppe no graph."
