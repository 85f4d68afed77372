"""Directions for PyTorch's exporter, which never runs here."""

from collections.abc import Callable as _Callable


def register_custom_op_symbolic(symbolic_name: str, symbolic_fn: _Callable[..., object], opset_version: int) -> None:
    pass
