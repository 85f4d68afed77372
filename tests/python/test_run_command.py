"""`treadle run` and `treadle inspect`, and the .npy files that they read and write."""

import io
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from processes import COMMAND
from program_files import linear_description, linear_file, port
from serving import Server


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("linear.pt").write_bytes(linear_file())
    np.save("x.npy", [[10.0, 100.0]])


def treadle(*arguments, status=0, **environment):
    done = subprocess.run(
        [COMMAND, *arguments], env=os.environ | environment, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def write_identity(ports):
    """A program that returns its inputs."""
    description = linear_description()
    values = list(range(1, len(ports) + 1))
    nesting = {"tuple": ["tensor"] * len(ports)}
    description["code"].update(inputs=ports, outputs=ports, input_nesting=nesting, output_nesting=nesting)
    description["code"]["body"] = {"parameters": values, "calls": [], "results": values}
    Path("identity.pt").write_bytes(linear_file(description))


def test_it_writes_or_prints_the_answer():
    treadle("run", "linear.pt", "-o", "ÿ 1.npy", "x.npy", "--device", "cpu")
    answer = np.load("ÿ 1.npy")
    assert (answer.tolist(), answer.dtype) == ([[210, 430]], np.float32)
    assert treadle("run", "linear.pt", "x.npy") == "tensor([[210., 430.]])\n"


def test_an_answer_that_cannot_be_printed_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([COMMAND, "run", "linear.pt", "x.npy"], stdout=full, stderr=subprocess.PIPE, timeout=60)
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_it_runs_on_a_server():
    with Server() as server:
        assert treadle("run", "linear.pt", "x.npy", "--device", server.address) == "tensor([[210., 430.]])\n"


def test_it_loads_no_library_that_it_does_not_need():
    loaded = treadle("run", "linear.pt", "x.npy", LD_DEBUG="files")
    assert "libtreadle.so" in loaded
    assert not [name for name in ("libtreadle_cuda", "libtreadle_xla", "openblas", "grpc") if name in loaded]


def test_every_form_of_array_comes_through():
    cube = np.arange(24).reshape(2, 3, 4) * 9
    cases = [
        (npy(array), array, np.dtype(held or code).name)
        for code, held in [*((code, None) for code in "?BbhilefdFD"), ("H", "i"), ("I", "l"), ("L", "l"), ("d", "f")]
        for numbers in [(cube * (1 + 2j) if code in "FD" else cube - 100 * (code in "HI")).astype(code)]
        for swapped in [numbers.astype(numbers.dtype.newbyteorder())]
        for array in (numbers, np.asfortranarray(swapped), swapped[1, 2, 3, ...], swapped[:, :0])
    ]
    cases += [(npy(cube, version), cube, "int32") for version in [(1, 0), (2, 0), (3, 0)]]
    old_header = b"""{"shape": (2L,), u'fortran_order':False ,'descr': '<i2'}\n"""
    cases.append((b"\x93NUMPY\1\0" + bytes([len(old_header), 0]) + old_header + b"\1\0\2\0", np.array([1, 2]), "int16"))

    write_identity([port("x", list(array.shape), dtype) for _, array, dtype in cases])
    for index, (content, _, _) in enumerate(cases):
        Path(f"in{index}.npy").write_bytes(content)
    indices = range(len(cases))
    treadle("run", "identity.pt", *(f"in{i}.npy" for i in indices), *(f"--output=out{i}.npy" for i in indices))
    for index, (_, array, dtype) in enumerate(cases):
        np.testing.assert_array_equal(np.load(f"out{index}.npy"), array.astype(dtype), strict=True)


def test_bfloat16_goes_in_and_out_as_float32():
    write_identity([port("x", [1, 2], "bfloat16")])
    treadle("run", "identity.pt", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.float32([[10, 100]]), strict=True)


def npz():
    file = io.BytesIO()
    np.savez(file, x=np.ones(2))
    return file.getvalue()


GOOD = npy(np.ones((1, 2)))
BAD_INPUTS = {
    "Python objects": npy(np.array([{}, 1])),
    "structured array": npy(np.zeros(2, [("a", "f4")])),
    "strings": npy(["a"]),
    "no dtype for NumPy's '<M8[s]'": npy(np.zeros(1, "M8[s]")),
    ".npz archive": npz(),
    "not a .npy file": b"10,100\n20,200\n",
    "empty or truncated: it has 0 bytes": b"",
    "empty or truncated: it has 50 bytes": GOOD[:50],
    "takes 16 bytes, and 15 are there": GOOD[:-1],
    "144 bytes follow": GOOD * 2,
    "version 4": GOOD.replace(b"NUMPY\1", b"NUMPY\4"),
    "the limit is 1048576": b"\x93NUMPY\2\0\xff\xff\xff\xff",
    "header is corrupt": GOOD.replace(b"(1, 2)", b"(1,-2)"),
    "takes 80000000000 bytes": GOOD.replace(b"(1, 2), }" + b" " * 9, b"(100000, 100000),}"),
    "uint64 that int64 cannot hold": npy(np.uint64([[2**63, 1]])),
    "holds int64, but the input 'x' must be float32": npy([[10, 100]]),
    "must have 2 dimensions": npy([10.0, 100.0]),
    "has the shape [1, 3], and was traced with [1, 2]": npy(np.ones((1, 3))),
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_a_bad_input_is_named_and_the_old_output_stays(message):
    Path("bad.npy").write_bytes(BAD_INPUTS[message])
    Path("y.npy").write_bytes(b"old")
    assert message in treadle("run", "linear.pt", "bad.npy", "-o", "y.npy", status=1)
    assert Path("y.npy").read_bytes() == b"old"


def test_integers_that_do_not_fit_are_refused():
    write_identity([port("pixels", [1], "uint8")])
    np.save("x.npy", [256])
    assert "uint8 input 'pixels' cannot hold" in treadle("run", "identity.pt", "x.npy", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("linear.pt", "has 1 input (x), but the command names 0"),
        ("linear.pt x.npy -o a.npy -o b.npy", "has 1 output (y), but the command names 2"),
        ("linear.pt x.npy -o ./linear.pt", "would replace the model"),
        ("linear.pt x.npy --device cuda:99", "cuda:99"),
        ("linear.pt x.npy --device gpu", "'gpu' is not a device"),
        ("linear.pt absent.npy", "cannot open 'absent.npy'"),
        ("x.npy linear.pt", "'x.npy': it is corrupt, or not a safetensors file"),
    ],
)
def test_a_wrong_command_is_named(arguments, message):
    assert message in treadle("run", *arguments.split(), status=1)


def test_inspect_shows_inputs_outputs_sizes_and_ops():
    description = linear_description()
    description["device"] = "cuda"
    description["code"]["name"] = "Linear\x1b[2J\n"
    Path("linear.pt").write_bytes(linear_file(description))
    assert treadle("inspect", "linear.pt").splitlines() == [
        r"Linear\x1b[2J\x0a, traced on cuda",
        *("inputs:", "  x: float32 [1, 2], or any [a, 2]", "outputs:", "  y: float32 [1, 2], or any [a, 2]"),
        *("weights: 4 elements, 16 bytes", "  weight: float32 [2, 2], parameter"),
        *("ops: 1 call", "  nn.functional.linear: 1"),
        *("code:", "  %0 = nn.functional.linear(x, weight)  # Linear", "  return %0"),
    ]
