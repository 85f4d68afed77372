"""Directions for PyTorch's compiler. `compile` returns its argument here, so there is nothing for them to change."""

from types import SimpleNamespace as _SimpleNamespace

from treadle import Tensor as _Tensor
from treadle.compiler import allow_in_graph as allow_in_graph
from treadle.compiler import assume_constant_result as assume_constant_result
from treadle.compiler import disable as disable
from treadle.compiler import is_compiling as is_compiling
from treadle.compiler import reset as reset

config = _SimpleNamespace(
    cache_size_limit=8,
    capture_scalar_outputs=False,
    recompile_limit=8,
    skip_fwd_side_effects_in_bwd_under_checkpoint=False,
    suppress_errors=False,
)


def mark_static_address(t: _Tensor, guard: bool = False) -> None:
    pass
