"""Bad input raises PyTorch's exception type, with the op's name and the values, and everything goes on working."""

import numpy as np
import pytest

import treadle

#: An expression, what it raises, and what the message says. `x` is a pending [2, 3] tensor.
CASES = [
    ("x + lib.ones(4)", RuntimeError, r"add.*\[2, 3\].*\[4\]"),
    ("x @ x", RuntimeError, r"matmul.*\[2, 3\].*\[2, 3\]"),
    ("x @ x.t().double()", RuntimeError, r"matmul.*float64"),
    ("x[0].add_(x)", RuntimeError, r"add.*\[2, 3\]"),
    ("x.long().mul_(0.5)", RuntimeError, r"mul.*float32.*int64|mul.*int64.*float32"),
    ("x.t().view(6)", RuntimeError, r"view.*reshape"),
    ("x.size(2)", IndexError, r"2"),
    ("x[2]", IndexError, r"2.*2"),
    ("x[0, 0, 0]", IndexError, r"2"),
    ("x[:, x.long()[1]]", IndexError, r"3"),
    ("x.__setitem__(lib.tensor([5, 0]), 1)", IndexError, r"5"),
    ("x.__setitem__(0, lib.ones(2))", RuntimeError, r"\[2\]"),
    ("x.gather(1, x.long())", RuntimeError, r"gather.*3"),
    ("lib.nn.functional.cross_entropy(x, lib.tensor([0, 7]))", IndexError, r"cross_entropy.*7"),
    ("lib.nn.functional.embedding(lib.tensor([-4]), x)", IndexError, r"embedding.*-4"),
    ("x.item()", RuntimeError, r"6"),
    ("bool(x)", RuntimeError, r"ambiguous"),
    ("int(x)", ValueError, r"\[2, 3\]"),
    ("int(x[0, 0] / 0)", ValueError, r"NaN"),
    ("len(x[0, 0])", TypeError, r"0-d"),
    ("list(x[0, 0])", TypeError, r"0-d"),
    ("range(x[0, 0])", TypeError, r"integer"),
    ("x + 'a'", TypeError, r"str"),
    ("x + None", TypeError, r"NoneType"),
    ("x.sum(axes=1)", TypeError, r"sum.*axes"),
    ("x.view(2.0, 3)", TypeError, r"view.*float"),
    ("x.to('gpu')", RuntimeError, r"gpu"),
    ("lib.cat([x, None])", TypeError, r"cat"),
    ("lib.zeros(2**31, 2**31, 4)", RuntimeError, r"zeros.*2147483648"),
    ("lib.ones(2**46).numpy()", RuntimeError, r"allocate"),
    ("(x[0, :1].expand(2**46) + 1)[::2].numpy()", RuntimeError, r"allocate"),
    ("lib.tensor([1, [2]])", TypeError, r"depth 1"),
    ("lib.tensor([2**70])", ValueError, r"int64"),
    ("lib.tensor([300], dtype=lib.uint8)", RuntimeError, r"300"),
    ("lib.from_numpy(np.array(['a']))", TypeError, r"from_numpy"),
    ("lib.from_numpy(np.ones(3)[::-1])", ValueError, r"negative"),
    ("x.bfloat16().numpy()", TypeError, r"bfloat16"),
]


@pytest.mark.parametrize(("expression", "kind", "message"), CASES, ids=[case[0] for case in CASES])
def test_error(lib, expression, kind, message):
    x = lib.arange(6.0).reshape(2, 3) * 1
    earlier = x + 1
    with pytest.raises(kind, match=message if lib is treadle else None):
        eval(expression, {"lib": lib, "x": x, "np": np})
    assert (earlier + x).tolist() == [[1, 3, 5], [7, 9, 11]]


@pytest.mark.skipif(treadle._C.device_count("cuda") == 0, reason="needs a CUDA device")
def test_mixed_devices():
    here, there = treadle.ones(2, 2), treadle.ones(2, 2, device="cuda")
    for op in (treadle.add, treadle.matmul, lambda a, b: treadle.cat([a, b]), lambda a, b: treadle.where(a > 0, a, b)):
        with pytest.raises(RuntimeError, match=r"cpu.*cuda:0|cuda:0.*cpu"):
            op(here, there)
    assert (there + here[0, 0]).tolist() == [[2, 2], [2, 2]]
