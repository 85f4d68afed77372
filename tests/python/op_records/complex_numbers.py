import numpy as np

from . import ALL, COMPLEX, FULL, Op, T, case, elementwise, inexact, raises

OPS = [
    Op(
        "complex",
        lambda real, imag: real + 1j * imag,
        elementwise(T, T),
        FULL,
        [
            raises(RuntimeError, "float64", T(2), T(2, dtype="float64")),
            raises(RuntimeError, "int64", T(2, dtype="int64"), T(2, dtype="int64")),
        ],
    ),
    Op("real", np.real, elementwise(T), ALL, call=lambda torch, z: torch.real(z)),
    Op("imag", np.imag, elementwise(T), COMPLEX, [raises(RuntimeError, "float32", T(2, dtype="float32"))]),
    Op("Tensor.real", lambda z: (z.real, z.imag), elementwise(T), COMPLEX, call=lambda _, z: (z.real, z.imag)),
    Op("conj", lambda z: z.conj(), elementwise(T), ALL),
    Op("angle", inexact(np.angle), [*elementwise(T), case(T.of([0, 1])).kinked()], ALL),
]
