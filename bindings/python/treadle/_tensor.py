"""The members of `Tensor` that are Python by nature: its protocols, copying, and old spellings."""

from __future__ import annotations

import builtins
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from treadle import _C, _searching, _types
from treadle._C import Tensor
from treadle._handle import RemovableHandle


@functools.cache
def _derivative_class(name: str) -> type:
    return type(name, (), {"name": lambda _self: name, "__repr__": lambda self: f"<{name} object at {id(self):#x}>"})


def _rebuild(
    cls: type[Tensor], data: bytes, dtype: _C.dtype, shape: tuple[int, ...], device: str, requires_grad: bool
) -> Tensor:
    """Stored pickles call this by name, so it must not move."""
    return Tensor._make_subclass(cls, _C.from_bytes(data, dtype).view(shape).to(device), requires_grad)


class Members:
    """What is defined here is added to `Tensor`."""

    # NumPy then leaves `array * tensor` to the tensor.
    __array_priority__ = 1000
    is_mps = is_xpu = is_nested = is_quantized = is_sparse = is_sparse_csr = False
    layout = _types.strided
    nonzero = _searching.nonzero
    unique = _searching.unique
    unique_consecutive = _searching.unique_consecutive
    lu = _searching.lu

    @property
    def grad_fn(self: Any) -> Any:
        """The derivative that made this tensor; None for a leaf."""
        return _derivative_class(self._derivative)() if self._derivative else None

    @property
    def real(self: Any) -> Tensor:
        return _C.function.real(self)

    @real.setter
    def real(self: Any, value: Any) -> None:
        self.real.copy_(value)

    @property
    def imag(self: Any) -> Tensor:
        return _C.function.imag(self)

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        self.imag.copy_(value)

    @property
    def mH(self: Any) -> Tensor:
        """The conjugate transpose of each matrix."""
        return self.adjoint()

    @property
    def H(self: Any) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.dim() not in (0, 2):
            raise RuntimeError(f"H: expects a matrix, but the shape is {list(self.shape)}; use mH for a batch")
        return self.adjoint()

    @property
    def retains_grad(self: Any) -> bool:
        return _C.private.retains_grad(self)

    @property
    def is_xla(self: Any) -> bool:
        return self.device.type == "xla"

    @property
    def itemsize(self: Any) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self: Any) -> int:
        return self.numel() * self.dtype.itemsize

    def element_size(self: Any) -> int:
        return self.dtype.itemsize

    def nelement(self: Any) -> int:
        return self.numel()

    def ndimension(self: Any) -> int:
        return self.dim()

    def is_floating_point(self: Any) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self: Any) -> bool:
        return self.dtype.is_complex

    def get_device(self: Any) -> int:
        """The index of this tensor's GPU, or -1 on the CPU."""
        return self.device.index if self.is_cuda else -1

    def is_conj(self: Any) -> bool:
        return _C.is_negated(self) and self.is_complex()

    def is_neg(self: Any) -> bool:
        return _C.is_negated(self) and not self.is_complex()

    def pin_memory(self: Any) -> Tensor:
        """Returns the tensor: copies to a GPU go through pinned memory anyway."""
        return self

    def is_pinned(self: Any) -> bool:
        return False

    def record_stream(self: Any, stream: Any) -> None:
        """Has nothing to do, since a device has one stream of work."""

    def is_inference(self: Any) -> bool:
        """Never: what `inference_mode` makes is an ordinary tensor."""
        return False

    def is_signed(self: Any) -> bool:
        return self.dtype.is_signed

    def is_nonzero(self: Any) -> bool:
        return bool(self)

    def dim_order(self: Any, *, ambiguity_check: Any = False) -> tuple[int, ...]:
        """The dimensions, from the outermost in memory to the innermost."""
        if ambiguity_check is not False:
            raise NotImplementedError("dim_order: the argument `ambiguity_check` is not supported")
        if self.is_contiguous():
            return tuple(range(self.dim()))
        return tuple(sorted(range(self.dim()), key=lambda dim: (-self.stride(dim), -self.size(dim))))

    def apply_(self: Any, callable: Callable[[Any], Any]) -> Tensor:
        """Replaces each element with what a Python function gives for it."""
        if self.requires_grad:
            raise RuntimeError("apply_: the tensor requires grad; use detach() first")
        return self.copy_(self.new_tensor([*map(callable, self.flatten().tolist())]).view(self.shape))

    def to_sparse(self: Any, sparse_dim: int | None = None, *, layout: Any = None) -> Tensor:
        """A sparse tensor with the slices over the first `sparse_dim` dimensions that are not all zeros."""
        from treadle.sparse._creation import from_dense

        return from_dense(self, self.dim() if sparse_dim is None else sparse_dim).to_sparse(layout=layout)

    def to_sparse_coo(self: Any) -> Tensor:
        return self.to_sparse()

    def to_sparse_csr(self: Any) -> Tensor:
        return self.to_sparse(layout=_types.sparse_csr)

    def to_dense(self: Any, dtype: _C.dtype | None = None, *, masked_grad: bool | None = None) -> Tensor:
        return self.to(dtype=dtype)

    def coalesce(self: Any) -> Any:
        """Only a sparse tensor has this, and `indices` and `values`."""
        raise RuntimeError(f"expected a sparse tensor, but the layout is {self.layout}")

    indices = values = coalesce

    def storage(self: Any) -> Any:
        """The elements that this tensor and its views share."""
        from treadle.storage import TypedStorage

        return TypedStorage(wrap_storage=self.untyped_storage(), dtype=self.dtype)

    def untyped_storage(self: Any) -> Any:
        """The bytes that this tensor and its views share."""
        from treadle.storage import _storage_of

        return _storage_of(self)

    def set_(
        self: Any, source: Any = None, storage_offset: int | None = None, size: Any = None, stride: Any = ()
    ) -> Tensor:
        """Makes this tensor a view of a storage, or of another tensor's. Without a source it becomes empty."""
        if source is None:
            source = self.new_empty(0)
        if isinstance(source, Tensor):
            if source.dtype != self.dtype:
                raise RuntimeError(f"set_: a tensor of {self.dtype} cannot be set to one of {source.dtype}")
            if _C.is_negated(source):
                raise RuntimeError("set_: the source is a conjugated or negated view; resolve it first")
            if size is None:
                size, stride = source.shape, source.stride()
        else:
            source = source.untyped()._bytes()
        size = [source.nbytes // self.itemsize] if size is None else size
        _C.set_view(self, source, storage_offset or 0, size, stride)
        return self

    def as_strided_(self: Any, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
        """`as_strided`, in place."""
        return self.set_(self.as_strided(size, stride, storage_offset))

    def is_set_to(self: Any, tensor: Tensor) -> bool:
        """Whether the two are the same view of one storage."""
        ours, theirs = ((_C.storage_identity(x), x.storage_offset(), x.shape, x.stride()) for x in (self, tensor))
        return ours == theirs

    def share_memory_(self: Any) -> Tensor:
        """Moves the storage of a tensor on the CPU to memory that other processes can be given."""
        self.untyped_storage().share_memory_()
        return self

    def is_shared(self: Any) -> bool:
        return _C.shared_descriptor(self) >= 0

    def register_hook(self: Any, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Calls `hook` with this tensor's gradient; a tensor that it returns is used instead."""
        return RemovableHandle(_C.register_hook(self, hook))

    def register_post_accumulate_grad_hook(self: Any, hook: Callable[[Tensor], Any]) -> RemovableHandle:
        """Calls `hook` with this leaf whenever a backward pass has added to its `grad`."""
        leaf = weakref.ref(self)

        def call(_gradient: Tensor) -> None:
            if (alive := leaf()) is not None and hook(alive) is not None:
                raise RuntimeError("register_post_accumulate_grad_hook: the hook must return None")

        return RemovableHandle(_C.register_accumulation_hook(self, call))

    def new_tensor(
        self: Any, data: Any, *, dtype: _C.dtype | None = None, device: Any = None, requires_grad: bool = False
    ) -> Tensor:
        """As `treadle.tensor`, with this tensor's dtype and device."""
        device = self.device if device is None else device
        return _C.tensor(data, dtype=dtype or self.dtype, device=device, requires_grad=requires_grad)

    def new_empty_strided(self: Any, size: Any, stride: Any, **options: Any) -> Tensor:
        from treadle._buffers import empty_strided

        given = {name: value for name, value in options.items() if value is not None}
        return empty_strided(size, stride, **{"dtype": self.dtype, "device": self.device} | given)

    def new(self: Any, *arguments: Any, size: Any = None, device: Any = None) -> Tensor:
        return _types.typed_tensor(self.dtype, *arguments, size=size, device=self.device if device is None else device)

    def type(self: Any, dtype: Any = None, non_blocking: bool = False) -> Any:
        """The name of this tensor's type, or the tensor converted to a dtype, a tensor type or such a name."""
        if dtype is None:
            return f"torch.{'cuda.' if self.is_cuda else ''}{_types.TYPE_WORDS[self.dtype]}Tensor"
        if dtype is Tensor:
            return self.to("cpu", _C.default_dtype())
        if isinstance(dtype, _types.TensorType):
            return self.to(dtype._device_type, dtype.dtype)
        if not isinstance(dtype, str):
            return self.to(dtype)
        for candidate, word in _types.TYPE_WORDS.items():
            if dtype in (f"torch.{word}Tensor", f"torch.cuda.{word}Tensor"):
                return self.to("cuda" if ".cuda." in dtype else "cpu", candidate)
        raise ValueError(f"type: {dtype!r} names no tensor type")

    @classmethod
    def __torch_function__(cls: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from treadle.overrides import _keep_class

        return _keep_class(cls, func, types, args, kwargs)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.resolve_conj().resolve_neg().numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __array_wrap__(self: Any, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
        return _C.tensor(array, device="cpu")

    def __format__(self: Any, format_spec: str) -> str:
        return format(self.item(), format_spec) if self.dim() == 0 else object.__format__(self, format_spec)

    def __rdiv__(self: Any, other: Any) -> Tensor:
        return self.__rtruediv__(other)

    def __lshift__(self: Any, other: Any) -> Tensor:
        return self.bitwise_left_shift(other)

    def __rshift__(self: Any, other: Any) -> Tensor:
        return self.bitwise_right_shift(other)

    def __rlshift__(self: Any, other: Any) -> Tensor:
        return _C.function.bitwise_left_shift(other, self)

    def __rrshift__(self: Any, other: Any) -> Tensor:
        return _C.function.bitwise_right_shift(other, self)

    def __ilshift__(self: Any, other: Any) -> Tensor:
        return self.bitwise_left_shift_(other)

    def __irshift__(self: Any, other: Any) -> Tensor:
        return self.bitwise_right_shift_(other)

    def __complex__(self: Any) -> complex:
        return complex(self.item())

    def __contains__(self: Any, element: Any) -> bool:
        if not isinstance(element, (Tensor, int, float, complex)) and not hasattr(element, "dtype"):
            raise RuntimeError(f"`in` needs a tensor or a number, not {builtins.type(element).__name__}")
        return (self == element).any().item()

    def __reversed__(self: Any) -> Tensor:
        return self.flip(0) if self.dim() else self

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Tensor:
        from copy import deepcopy

        from treadle.storage import _deep_copy

        if not self.is_leaf:
            raise RuntimeError("only graph leaves support deepcopy; use detach() first")
        copy = memo[id(self)] = Tensor._make_subclass(builtins.type(self), _deep_copy(self, memo), self.requires_grad)
        if self.grad is not None and builtins.type(self) is Tensor:
            copy.grad = deepcopy(self.grad, memo)
        vars(copy).update(deepcopy(vars(self), memo))
        return copy

    def __copy__(self: Any) -> Tensor:
        copy = Tensor._make_subclass(builtins.type(self), self, self.requires_grad)
        vars(copy).update(vars(self))
        return copy

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        from treadle import _pickling

        return _pickling.reduce(self, shares=_pickling.is_for_another_process(sys._getframe(1)))


for _name, _member in vars(Members).items():
    if _name not in ("__module__", "__dict__", "__weakref__", "__doc__", "__firstlineno__", "__static_attributes__"):
        setattr(Tensor, _name, _member)
