from treadle import _C


class Tf32Switch:
    """PyTorch's two spellings of whether one kind of float32 work on a GPU may round its inputs to TF32."""

    __slots__ = ()
    #: The field of the engine's `Precision`.
    _field: str

    @property
    def allow_tf32(self) -> bool:
        return getattr(_C.precision(), self._field)

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        if not isinstance(allowed, bool):
            raise RuntimeError(f"allow_tf32 must be a bool, not {allowed!r}")
        precision = _C.precision()
        setattr(precision, self._field, allowed)
        _C.set_precision(precision)

    @property
    def fp32_precision(self) -> str:
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, name: str) -> None:
        if name not in ("ieee", "tf32", "none"):
            raise RuntimeError(f"fp32_precision must be 'ieee', 'tf32' or 'none', not {name!r}")
        self.allow_tf32 = name == "tf32"
