"""Transforms of functions, which nest in any order."""

from treadle.func._derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp
from treadle.func._modules import functional_call, stack_module_state
from treadle.func._vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]
