"""What the tests of checkpoints share."""

import collections
import io
import json
import struct

import numpy as np

import treadle


def saved(state):
    file = io.BytesIO()
    treadle.save(state, file)
    return file.getvalue()


def round_trip(state, **options):
    return treadle.load(io.BytesIO(saved(state)), **options)


def split(data):
    """The header of a safetensors file, and the bytes after it."""
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def join(header, body=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


def assert_same(actual, expected):
    """Equal in type, order and bits, all the way down."""
    assert type(actual) is type(expected)
    if isinstance(expected, treadle.Tensor):
        for field in ("dtype", "shape", "device", "requires_grad"):
            assert getattr(actual, field) == getattr(expected, field)
        assert_same(actual.tolist(), expected.tolist())
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, float):
        assert struct.pack("d", actual) == struct.pack("d", expected)
    else:
        assert actual == expected


def state_of_every_kind():
    """What `data/checkpoint_v1.safetensors` holds, so this must not change."""
    weight = treadle.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    noted = treadle.tensor([7])
    noted.note = "kept"
    return {
        "model": collections.OrderedDict(weight=weight, tied=weight.detach(), column=weight[:, 1]),
        "parameter": treadle.nn.Parameter(treadle.tensor([0.5], dtype=treadle.bfloat16)),
        "complex": treadle.tensor([1 + 2j], dtype=treadle.complex128),
        "noted": noted,
        "numbers": [None, True, -(2**63), 2**64, 0.1, -0.0, 1.0, 5e-324, 1e22, float("-inf"), float("nan"), 1 - 2j],
        "text": ("naïve \0 ✓", "\udc80", b"\0\xff", b"", bytearray(b"ab")),
        "keys": {1: "int", 1.5: "float", None: "none", (1, "a"): "tuple", b"k": "bytes", "": "empty"},
        "containers": [{1}, frozenset({2}), collections.Counter([3, 3]), collections.defaultdict(list, a=[1]), (), {}],
        "types": [treadle.float16, treadle.device("cuda:1"), treadle.Size([2, 3])],
        "numpy": [np.arange(4.0).reshape(2, 2).T, np.array([1, 2], np.uint32), np.float32(0.1), np.array(["ab", "c"])],
    }
