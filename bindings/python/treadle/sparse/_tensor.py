"""The class of sparse tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from treadle import _C, _types
from treadle._C import Tensor, function, private

#: What the shell answers.
_OF_THE_SHELL = {"shape", "ndim", "dtype", "size", "dim", "numel", "__len__"}
#: They keep a zero zero and are linear, so they can go entry by entry.
_LINEAR = ("clone", "conj", "cpu", "cuda", "detach", "double", "float", "half", "bfloat16", "neg", "type_as")
#: They keep a zero zero, and need each index once.
_KEEP_ZERO = ("abs", "bool", "int", "isnan", "long", "relu", "sign", "sin", "sqrt", "square", "tanh")
#: Those of the values.
_PROPERTIES = ("device", "is_cpu", "is_cuda", "is_meta", "is_leaf", "grad_fn")


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(f"{name} does not take a sparse tensor; call .to_dense() first")


class SparseTensor(Tensor):
    """A list of entries, for either layout. As a `Tensor` it is a shell on the meta device, with the shape and dtype.

    An op that has no method here raises, so nothing can take the shell for the elements.
    """

    _entries: tuple[Tensor, Tensor]
    _is_coalesced: bool
    layout: Any

    @staticmethod
    def of(
        indices: Tensor,
        values: Tensor,
        size: Sequence[int],
        is_coalesced: bool = False,
        layout: Any = _types.sparse_coo,
    ) -> SparseTensor:
        self = Tensor._make_subclass(SparseTensor, function.empty(list(size), dtype=values.dtype, device="meta"))
        self._entries, self._is_coalesced, self.layout = (indices, values), is_coalesced or len(values) < 2, layout
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        kwargs = kwargs or {}
        if name in _OF_THE_SHELL:
            return _C._disabled_torch_function_impl(func, types, args, kwargs)
        if name in _OF_TWO:
            return _OF_TWO[name](*args, **kwargs)
        if name in vars(cls) and args and isinstance(args[0], cls):
            return getattr(args[0], name)(*args[1:], **kwargs)
        _refuse(name)

    def _with(self, values: Tensor) -> SparseTensor:
        return self.of(self._indices().to(values.device), values, self.shape, self._is_coalesced, self.layout)

    # The parts.

    @property
    def is_sparse(self) -> bool:
        return self.layout is _types.sparse_coo

    @property
    def is_sparse_csr(self) -> bool:
        return self.layout is _types.sparse_csr

    def _indices(self) -> Tensor:
        return self._entries[0]

    def _values(self) -> Tensor:
        if "_is_param" in vars(self):
            raise NotImplementedError("a sparse tensor cannot be a Parameter; make one of its values")
        return self._entries[1]

    def _nnz(self) -> int:
        return len(self._values())

    def sparse_dim(self) -> int:
        return len(self._indices())

    def dense_dim(self) -> int:
        return self._values().dim() - 1

    def is_coalesced(self) -> bool:
        return self._is_coalesced

    def coalesce(self) -> SparseTensor:
        """The same tensor with each index once, in row-major order."""
        if self._is_coalesced:
            return self
        indices, values, _ = private.sparse_coalesce(self._indices(), self._values(), self.shape)
        return self.of(indices, values, self.shape, True, self.layout)

    def _require(self, name: str, layout: Any) -> None:
        if self.layout is not layout:
            raise RuntimeError(f"{name}: expects the layout {layout}, not {self.layout}")
        if self.is_sparse and not self._is_coalesced:
            raise RuntimeError(f"{name}: the tensor is uncoalesced; call .coalesce() first")

    def indices(self) -> Tensor:
        self._require("indices", _types.sparse_coo)
        return self._indices()

    def values(self) -> Tensor:
        self._require("values", self.layout)
        return self._values()

    def crow_indices(self) -> Tensor:
        self._require("crow_indices", _types.sparse_csr)
        return function.searchsorted(self._indices()[0], function.arange(self.size(0) + 1, device=self.device))

    def col_indices(self) -> Tensor:
        self._require("col_indices", _types.sparse_csr)
        return self._indices()[1]

    # Conversions.

    def to_dense(self, dtype: _C.dtype | None = None, *, masked_grad: bool | None = None) -> Tensor:
        return private.sparse_to_dense(self._indices(), self._values(), self.shape).to(dtype=dtype)

    def to_sparse(self, sparse_dim: int | None = None, *, layout: Any = None) -> SparseTensor:
        if sparse_dim not in (None, self.sparse_dim()):
            raise RuntimeError(f"to_sparse: the tensor has {self.sparse_dim()} sparse dimensions, not {sparse_dim}")
        layout = layout or _types.sparse_coo
        if layout is self.layout:
            return self
        if layout not in (_types.sparse_coo, _types.sparse_csr) or self.sparse_dim() != 2:
            raise NotImplementedError(f"to_sparse: {layout} with {self.sparse_dim()} sparse dimensions is unsupported")
        return self.of(*self.coalesce()._entries, self.shape, True, layout)

    def to(self, *args: Any, **kwargs: Any) -> SparseTensor:
        values = self._values().to(*args, **kwargs)
        if values is self._values():
            return self
        is_linear = values.is_floating_point() or values.is_complex() or self._is_coalesced
        return self._with(values) if is_linear else self.coalesce().to(*args, **kwargs)

    def tolist(self) -> NoReturn:
        _refuse("tolist")

    def numpy(self, *, force: bool = False) -> NoReturn:
        _refuse("numpy")

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        from treadle.sparse._creation import rebuild

        values = self._values().detach().requires_grad_(self.requires_grad)
        if self.is_sparse_csr:
            return rebuild, (str(self.layout), (self.crow_indices(), self.col_indices(), values, self.shape))
        return rebuild, (str(self.layout), (self._indices(), values, self.shape, self._is_coalesced))

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseTensor:
        return self._with(self._values().detach().clone()).requires_grad_(self.requires_grad)

    def __copy__(self) -> SparseTensor:
        return self._with(self._values())

    def __repr__(self) -> str:
        parts = {"indices": self._indices()}
        if self.is_sparse_csr:
            parts = {"crow_indices": self.crow_indices(), "col_indices": self.col_indices()}
        parts["values"] = self._values().detach()
        lines = [f"{name}={part!r},".replace("\n", "\n" + " " * (len(name) + 8)) for name, part in parts.items()]
        facts = f"size={tuple(self.shape)}, nnz={self._nnz()}, layout={self.layout}"
        return "tensor(" + "\n       ".join([*lines, facts]) + ")"

    # Autograd goes through the values.

    @property
    def requires_grad(self) -> bool:
        return self._values().requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> SparseTensor:
        if requires_grad != self.requires_grad:
            # The caller's tensor of values stays as it is.
            values = self._values().detach() if self.is_leaf else self._values()
            self._entries = (self._indices(), values.requires_grad_(requires_grad))
        return self

    @property
    def data(self) -> Tensor:  # type: ignore[override]
        return self._with(self._values().data)

    @property
    def grad(self) -> Tensor | None:
        if (gradient := self._values().grad) is None:
            return None
        if self._is_coalesced:
            return self._with(gradient)
        # Each entry of one index has the whole gradient of that element.
        indices, sums, slots = private.sparse_coalesce(self._indices(), gradient, self.shape)
        return self.of(indices, sums.index_copy(0, slots, gradient), self.shape, True, self.layout)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            raise NotImplementedError("the `grad` of a sparse tensor can only be set to None")
        self._values().grad = None

    # Ops.

    def transpose(self, dim0: int, dim1: int) -> SparseTensor:
        """Always in the layout `sparse_coo`."""
        order = list(range(self.dim()))
        order[dim0], order[dim1] = order[dim1], order[dim0]
        if max(order[dim0], order[dim1]) >= self.sparse_dim():
            raise NotImplementedError("transpose: only sparse dimensions can be swapped")
        return self.of(self._indices()[order[: self.sparse_dim()]], self._values(), [self.size(d) for d in order])

    def t(self) -> SparseTensor:
        if self.dim() > 2:
            raise RuntimeError(f"t: expects at most 2 dimensions, not {self.dim()}")
        return self.transpose(0, -1)

    T = property(t)

    def sum(self, dim: int | Sequence[int] | None = None, *, dtype: _C.dtype | None = None) -> Tensor:  # type: ignore[override]
        values, rank = self._values().to(dtype=dtype), self.sparse_dim()
        if dim is None:
            return values.sum()
        size = function.empty(self.shape, device="meta").sum(dim).shape
        dims = {d % self.dim() for d in (dim if isinstance(dim, Sequence) else [dim])} or range(self.dim())
        kept = [d for d in range(rank) if d not in dims]
        values = values.unsqueeze(-1).sum([-1, *(d - rank + 1 for d in dims if d >= rank)])
        return self.of(self._indices()[kept], values, size).coalesce() if kept else values.sum(0)

    def pow(self, exponent: float) -> SparseTensor:  # type: ignore[override]
        if isinstance(exponent, Tensor) or exponent <= 0:
            raise NotImplementedError("pow: the exponent of a sparse tensor must be a positive number")
        distinct = self.coalesce()
        return distinct._with(distinct._values() ** exponent)

    def mul_(self, other: Any) -> SparseTensor:
        self._values().mul_(_factors(self, other))
        return self

    def div_(self, other: Any) -> SparseTensor:  # type: ignore[override]
        self._values().div_(_number("div_", other))
        return self

    def copy_(self, src: Any, non_blocking: bool = False) -> SparseTensor:
        if not isinstance(src, SparseTensor) or (src.shape, src.layout) != (self.shape, self.layout):
            raise RuntimeError("copy_: a sparse tensor takes only another of its own shape and layout")
        source = src.to(self.device, self.dtype).clone()
        self._entries, self._is_coalesced = source._entries, source._is_coalesced  # type: ignore[attr-defined]
        return self

    def zero_(self) -> SparseTensor:
        self._values().zero_()
        return self


def _on_values(name: str, coalesces: bool) -> Callable[..., SparseTensor]:
    def method(self: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
        source = self.coalesce() if coalesces else self
        return source._with(getattr(source._values(), name)(*args, **kwargs))

    return method


for _name in _LINEAR + _KEEP_ZERO:
    setattr(SparseTensor, _name, _on_values(_name, _name in _KEEP_ZERO))
for _name in _PROPERTIES:
    setattr(SparseTensor, _name, property(lambda self, name=_name: getattr(self._values(), name)))  # type: ignore[misc]


def _number(name: str, other: Any) -> Any:
    if isinstance(other, Tensor) and other.dim() > 0:
        raise NotImplementedError(f"{name}: a sparse tensor can only be divided by a number")
    return other


def _factors(sparse: SparseTensor, other: Any) -> Any:
    """The elements of a dense `other` at the entries of `sparse`."""
    if isinstance(other, SparseTensor):
        raise NotImplementedError("mul: only one of the two may be sparse")
    is_number = not isinstance(other, Tensor) or other.dim() == 0
    return other if is_number else other.expand(sparse.shape)[tuple(sparse._indices())]


def _mul(a: Any, b: Any) -> Tensor:
    sparse, other = (a, b) if isinstance(a, SparseTensor) else (b, a)
    return sparse._with(sparse._values() * _factors(sparse, other))


def _div(a: Any, b: Any) -> Tensor:
    if isinstance(b, SparseTensor):
        raise NotImplementedError("div: the divisor must not be sparse")
    return a._with(a._values() / _number("div", b))


def _require_one_shape(a: Any, b: Any) -> None:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor) or a.shape != b.shape:
        raise RuntimeError("add: a sparse tensor can only be added to a tensor of its own shape")


def _add_to(dense: Any, sparse: Any, *, alpha: Any = 1) -> Tensor:
    _require_one_shape(dense, sparse)
    if isinstance(dense, SparseTensor):
        raise NotImplementedError("add_: a sparse tensor cannot be added to in place")
    return dense.index_put_(tuple(sparse._indices()), (sparse._values() * alpha).to(dense.dtype), accumulate=True)


def _add(a: Any, b: Any, *, alpha: Any = 1) -> Tensor:
    _require_one_shape(a, b)
    if not isinstance(a, SparseTensor) or not isinstance(b, SparseTensor):
        return a.to_dense().add(b.to_dense(), alpha=alpha)
    indices = function.cat([a._indices(), b._indices()], 1)
    return a.of(indices, function.cat([a._values(), b._values() * alpha]), a.shape, layout=a.layout).coalesce()


def product(a: Tensor, b: Tensor) -> Tensor:
    """`matmul`, where at most one of the two is sparse, and that is a matrix."""
    if isinstance(a, SparseTensor) and isinstance(b, SparseTensor):
        raise NotImplementedError("mm: only one of the two may be sparse")
    if isinstance(b, SparseTensor):
        return product(b.t(), a) if a.dim() == 1 else product(b.t(), a.mT).mT
    if not isinstance(a, SparseTensor):
        return a @ b
    columns = b if b.dim() == 1 else b.movedim(-2, 0)
    result = private.sparse_mm(a._indices(), a._values(), a.shape, columns.unsqueeze(-1).flatten(1))
    return result.squeeze(1) if b.dim() == 1 else result.unflatten(1, columns.shape[1:]).movedim(0, -2)


def _swapped(op: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: op(b, a)


def _sub(a: Any, b: Any, *, alpha: Any = 1) -> Tensor:
    return _add(a, b, alpha=-alpha)


#: The ops in which either operand may be the sparse one.
_OF_TWO: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("add", "__add__", "__radd__"), _add),
    **dict.fromkeys(("add_", "__iadd__"), _add_to),
    **dict.fromkeys(("sub_", "__isub__"), lambda a, b, *, alpha=1: _add_to(a, b, alpha=-alpha)),
    **dict.fromkeys(("sub", "__sub__"), _sub),
    **dict.fromkeys(("mul", "__mul__", "__rmul__"), _mul),
    **dict.fromkeys(("div", "__truediv__"), _div),
    **dict.fromkeys(("mm", "mv", "matmul", "__matmul__"), product),
    "__rsub__": _swapped(_sub),
    "__rmatmul__": _swapped(product),
    "__neg__": operator.methodcaller("neg"),
    "__pow__": SparseTensor.pow,
}


def gradient_of_rows(indices: Tensor, rows: Tensor, size: Sequence[int]) -> SparseTensor:
    """What `grad` gives for the weight of a sparse embedding."""
    return SparseTensor.of(indices[None], rows, size)
