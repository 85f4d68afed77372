"""A softmax over many classes of very unequal frequency (Grave and others, 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import treadle
from treadle import Tensor
from treadle.nn.modules.container import ModuleList, Sequential
from treadle.nn.modules.linear import Linear
from treadle.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """The classes are in order of falling frequency, and `cutoffs` divides them into a shortlist and clusters.

    The head chooses among the shortlist and the clusters. Each cluster has `div_value` times fewer features than the
    one before, and is computed only for the rows whose targets it holds.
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
        self.cutoffs = [*cutoffs, n_classes]
        if len(self.cutoffs) < 2 or not all(low < high == int(high) for low, high in pairwise([0, *self.cutoffs])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: `cutoffs` must be ascending integers from 1 to {n_classes - 1}, "
                f"but are {self.cutoffs[:-1]}"
            )
        self.in_features = in_features
        self.n_classes = n_classes
        self.div_value = div_value
        self.head_bias = head_bias
        self.shortlist_size = self.cutoffs[0]
        self.n_clusters = len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for number, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**number)
            steps = Linear(in_features, width, False, device, dtype), Linear(width, high - low, False, device, dtype)
            self.tail.append(Sequential(*steps))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each row's target, and the mean of their negatives."""
        if target_.dim() > 1 or input_.dim() == 0 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                "AdaptiveLogSoftmaxWithLoss: the input and the target must be [N, features] and [N], or lack N, "
                f"but are {list(input_.shape)} and {list(target_.shape)}"
            )
        rows, targets = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if ((targets < 0) | (targets >= self.n_classes)).any():
            raise RuntimeError(f"AdaptiveLogSoftmaxWithLoss: the targets must be from 0 to {self.n_classes - 1}")
        in_head, in_cluster = targets, rows.new_zeros(len(rows))
        for number, (cluster, (low, high)) in enumerate(zip(self.tail, pairwise(self.cutoffs))):
            belongs = (targets >= low) & (targets < high)
            if len(members := belongs.nonzero()[:, 0]):
                in_head = in_head.masked_fill(belongs, self.shortlist_size + number)
                scores = _log_probability_of(cluster(rows[members]), targets[members] - low)
                in_cluster = in_cluster.index_copy(0, members, scores.to(in_cluster.dtype))
        output = _log_probability_of(self.head(rows), in_head) + in_cluster
        return _ASMoutput(output.reshape(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all the classes."""
        shortlist, *clusters = self.head(input).log_softmax(-1).split([self.shortlist_size, *[1] * self.n_clusters], -1)
        tails = (cluster(input).log_softmax(-1) + prior for cluster, prior in zip(self.tail, clusters))
        return treadle.cat([shortlist, *tails], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row. Only those that leave the shortlist cost a whole softmax."""
        classes = self.head(input).argmax(1)
        unsure = (classes >= self.shortlist_size).nonzero()[:, 0]
        return classes.index_copy(0, unsure, self.log_prob(input[unsure]).argmax(1))


def _log_probability_of(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, classes[:, None])[:, 0]
