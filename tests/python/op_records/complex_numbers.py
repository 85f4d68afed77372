import numpy as np

from . import ALL, COMPLEX, FULL, Op, T, case, elementwise, inexact, raises, within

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
    Op("polar", lambda size, angle: size * np.exp(1j * angle), elementwise(within(0.1, 3), T), FULL),
    Op("view_as_real", lambda z: np.stack([z.real, z.imag], -1), [case(T(2, 3)), case(T())], COMPLEX),
    Op(
        "view_as_complex",
        lambda x: x[..., 0] + 1j * x[..., 1],
        [case(T(3, 2)), case(T(2))],
        FULL,
        [raises(RuntimeError, r"\[3\]", T(3))],
        call=lambda torch, x: torch.view_as_complex(x.contiguous().clone()),
    ),
]
