"""Mixing groups of channels."""

from __future__ import annotations

from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _settings

__all__ = ["ChannelShuffle"]


class ChannelShuffle(Module):
    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return _settings(self, "groups")
