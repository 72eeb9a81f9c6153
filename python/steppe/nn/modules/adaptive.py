"""A softmax over many classes that spends little on the rare ones (Grave et al., 2017)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import steppe
from steppe import Tensor
from steppe.nn.modules.container import ModuleList, Sequential
from steppe.nn.modules.linear import Linear
from steppe.nn.modules.module import Module


class _ASMoutput(NamedTuple):
    output: Tensor  # the log-probability of each target
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Scores the classes below `cutoffs[0]` directly, and the rarer ones in clusters.

    Each cluster has a score in the head, and a projection `div_value` times narrower than the last.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        edges = [0, *cutoffs, n_classes]
        if len(edges) < 3 or any(low >= high or low % 1 for low, high in pairwise(edges)):
            raise ValueError(
                "AdaptiveLogSoftmaxWithLoss: expected cutoffs that are whole numbers, rising from "
                f"1 to at most {n_classes - 1}, but got {cutoffs}"
            )
        self.in_features = in_features
        self.n_classes = n_classes
        self.cutoffs = edges[1:]
        self.div_value = div_value
        self.head_bias = head_bias
        self.shortlist_size = edges[1]
        self.n_clusters = len(edges) - 2
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**depth)
            shapes = (in_features, width), (width, high - low)
            self.tail.append(Sequential(*(Linear(*s, False, device, dtype) for s in shapes)))

    def reset_parameters(self) -> None:
        """Draws every projection anew."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        if target_.dim() > 1 or input_.dim() == 0 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                "AdaptiveLogSoftmaxWithLoss: expected an input (N, F) with a target (N), or (F) "
                f"with (), but got {tuple(input_.shape)} and {tuple(target_.shape)}"
            )
        rows, labels = input_.reshape(-1, input_.size(-1)), target_.reshape(-1)
        if ((labels < 0) | (labels >= self.n_classes)).any():
            raise RuntimeError(
                f"AdaptiveLogSoftmaxWithLoss: expected targets from 0 to {self.n_classes - 1}"
            )

        def log_prob_of(scores: Tensor, classes: Tensor) -> Tensor:
            return scores.log_softmax(1).gather(1, classes.unsqueeze(1)).squeeze(1)

        clusters = steppe.bucketize(labels, labels.new_tensor(self.cutoffs), right=True)
        in_head = steppe.where(clusters == 0, labels, clusters + (self.shortlist_size - 1))
        output = log_prob_of(self.head(rows), in_head)
        for number, (low, cluster) in enumerate(zip(self.cutoffs, self.tail), 1):
            members = (clusters == number).nonzero().squeeze(1)
            if members.numel():
                inside = log_prob_of(cluster(rows[members]), labels[members] - low)
                output = output.index_add(0, members, inside)
        return _ASMoutput(output.reshape(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class, as (N, n_classes)."""
        head = self.head(input).log_softmax(-1)
        shortlist, *entries = head.split([self.shortlist_size] + [1] * self.n_clusters, -1)
        tails = [entry + part(input).log_softmax(-1) for entry, part in zip(entries, self.tail)]
        return steppe.cat([shortlist, *tails], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class. Clusters are scored only for samples whose head prefers one."""
        best: Tensor = self.head(input).argmax(1)
        unsure = best >= self.shortlist_size
        best[unsure] = self.log_prob(input[unsure]).argmax(1)
        return best
