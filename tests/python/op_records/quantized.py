import numpy as np

from . import FLOATING, FULL, Op, T, case, raises

OWN = "PyTorch has no such op"
GROUP = 32


def codes(bits, rows, groups):
    """Any bytes, but for the scales, which are 1/8 and -3/16 in turn."""

    def with_scales(array):
        grouped = array.reshape(rows, groups, GROUP * bits // 8 + 2).astype(np.int8)
        grouped[:, 0::2, -2:], grouped[:, 1::2, -2:] = (0, 0x3E), (0x40, 0xBE - 256)
        return grouped.reshape(array.shape)

    return T(rows, groups * (GROUP * bits // 8 + 2), low=-128, high=128, dtype="int8", then=with_scales)


def weights(codes, bits):
    size = GROUP * bits // 8 + 2
    groups = codes.reshape(len(codes), codes.shape[1] // size, size)
    numbers, halves = groups[..., :-2], np.ascontiguousarray(groups[..., -2:]).view(np.uint16)
    if bits == 4:
        numbers = np.concatenate([numbers << 4 >> 4, numbers >> 4], -1)
    scales = (halves.astype(np.uint32) << 16).view(np.float32)
    return (numbers * scales.astype(float)).reshape(len(codes), groups.shape[1] * GROUP)


def exact(bits, rows):
    """Weights that the codes can hold, with the largest code in each group."""
    largest = 127 if bits == 8 else -8

    def on_grid(array):
        grid = np.round(array)
        grid[:, ::GROUP] = largest
        return grid / 4

    return T(rows, 2 * GROUP, low=-7, high=7, then=on_grid, grad=False)


def round_trip(torch, weight, bits):
    F = torch.nn.functional
    return F.dequantize_weight(F.quantize_weight(weight, bits), bits, weight.dtype)


OPS = [
    Op(
        "nn.functional.quantize_weight",
        lambda weight, _bits: weight,
        [case(exact(bits, rows), bits) for bits in (8, 4) for rows in (3, 0)],
        FLOATING,
        [raises(RuntimeError, "multiple of 32", T(2, 5), 8), raises(ValueError, "8 or 4", T(2, 32), 3)],
        call=round_trip,
        derivatives=0,
        differs=OWN,
    ),
    Op(
        "nn.functional.dequantize_weight",
        weights,
        [case(codes(bits, rows, 2), bits).gives("float32") for bits in (8, 4) for rows in (3, 0)],
        ["float32"],
        [raises(RuntimeError, "must be int8", T(2, 34), 8)],
        derivatives=0,
        differs=OWN,
    ),
    Op(
        "nn.functional.quantized_linear",
        lambda x, codes, bits, bias=0: x @ weights(codes, bits).T + bias,
        [
            *(case(T(*rows, 64), codes(bits, 5, 2), bits) for bits in (8, 4) for rows in [(), (2, 9), (0,)]),
            case(T(2, 32), codes(8, 3, 1), 8, T(3)),
        ],
        FULL,
        [raises(RuntimeError, "does not fit", T(2, 33), codes(8, 3, 1), 8)],
        tolerance=20,
        differs=OWN,
    ),
]
