"""Fills in what our distributions and transforms keep, and a pickle of PyTorch's lacks.

Nothing here may read a tensor's values: the older format fills them in after the pickle.
"""

from collections.abc import Callable
from typing import Any

from steppe import distributions as D
from steppe.distributions._scalar import TrialFamily

State = dict[str, Any]

# Families, a member of ours, and how it follows from PyTorch's members.
_MEMBERS: list[tuple[type | tuple[type, ...], str, Callable[[State], Any]]] = [
    (D.Geometric, "_is_logits", lambda s: "probs" not in s),
    (TrialFamily, "_is_logits", lambda s: s["_param"] is s.get("logits")),
    (D.Categorical, "_from_logits", lambda s: s["_param"] is s.get("logits")),
    (D.Beta, "concentration1", lambda s: s["_dirichlet"].concentration[..., 0]),
    (D.Beta, "concentration0", lambda s: s["_dirichlet"].concentration[..., 1]),
    (D.Dirichlet, "_compact", lambda s: s["concentration"]),
    (D.Independent, "has_rsample", lambda s: s["base_dist"].has_rsample),
    (D.MultivariateNormal, "_factor", lambda s: s["_unbroadcasted_scale_tril"]),
]

# The members that a transform's constructor takes, before `cache_size`.
_ARGUMENTS: dict[type, list[str]] = {
    D.AffineTransform: ["loc", "scale", "_event_dim"],
    D.ComposeTransform: ["parts"],
    D.IndependentTransform: ["base_transform", "reinterpreted_batch_ndims"],
    D.ReshapeTransform: ["in_shape", "out_shape"],
}


def complete(target: Any) -> None:
    """Takes a distribution or a transform whose state has been set."""
    state = vars(target)
    for families, name, make in _MEMBERS:
        if isinstance(target, families) and name not in state:
            state[name] = make(state)
    if isinstance(target, D.Gumbel):
        # PyTorch pickles an inverse transform without what it inverts. Ours are derived anew.
        state.pop("transforms", None)
        state.pop("base_dist", None)
    if isinstance(target, D.Transform) and "_inv" in state:
        del state["_inv"]
        for kind, names in _ARGUMENTS.items():
            if isinstance(target, kind):
                # Made apart, since `__init__` would empty a subclass that is a Module too.
                state |= vars(kind(*map(state.pop, names), state["_cache_size"]))
