"""Reading the file of a program: what the specification allows works, and every fault is named."""

import io
import json
import random
import struct
import zipfile
from pathlib import Path

import pytest

import treadle
from program_files import call, description_of, linear_description, linear_file, pack, port, unpack, value
from treadle import jit

INPUT = [[10.0, 100.0]]
VERSION_1 = Path(__file__).with_name("data") / "program_v1.safetensors"


@pytest.fixture(params=["path", "stream"])
def load(request, tmp_path):
    def load_bytes(content):
        path = tmp_path / "mödel 1.bin"
        path.write_bytes(content)
        return jit.load(path if request.param == "path" else io.BytesIO(content))

    return load_bytes


@pytest.mark.parametrize("padding", [0, 1, 3])
def test_a_file_written_by_the_specification_runs_wherever_its_data_starts(load, padding):
    assert load(linear_file(padding=padding))(treadle.tensor(INPUT)).tolist() == [[210, 430]]


def test_every_truncation_is_named(load):
    content = linear_file()
    for length in (0, 7, 8, 100, len(content) - 17, len(content) - 1):
        with pytest.raises(RuntimeError, match="truncated"):
            load(content[:length])


def test_other_files_are_named(load):
    archive, checkpoint = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("model/data.pkl", b"")
    treadle.save({"weight": treadle.ones(2)}, checkpoint)
    for content, message in [
        (archive.getvalue(), r"no TorchScript.*treadle\.load"),
        (checkpoint.getvalue(), r"no program; read it with treadle\.load"),
        (linear_file(version="3"), "version 3.*a newer Treadle"),
        (b"<!DOCTYPE html><html></html>", "not a safetensors file"),
        (linear_file().replace(b"{", b"?", 1), "JSON is corrupt"),
        (struct.pack("<Q", 100_000_001) + b"{}", "the limit is 100000000"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            load(content)


def test_the_loader_of_checkpoints_points_to_the_loader_of_programs():
    with pytest.raises(RuntimeError, match=r"traced program.*jit\.load"):
        treadle.load(io.BytesIO(linear_file()))


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        jit.load(tmp_path / "absent")
    with pytest.raises(OSError, match="not a regular file"):
        jit.load(tmp_path)


def loop(block, results=(2,)):
    return call("program.counted_loop", list(results), count=1, body={"block": block}, inputs=[value(1)])


def nested_loops(depth):
    block = {"parameters": [10], "calls": [], "results": [10]}
    for level in range(depth - 1):
        block = {"parameters": [100 + level], "calls": [loop(block, [1000 + level])], "results": [1000 + level]}
    return loop(block)


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([call("frobnicate", [2], input=value(1))], "unknown op 'frobnicate'"),
        ([call("private.read_idx", [2], path="images")], "no program may"),
        ([call("set_printoptions", [], precision=1)], "no program may"),
        ([call("ones", [2], size=[1], device="cpu")], "names a device"),
        ([call("relu", [2], input=value(7))], "%7 is used where it is not defined"),
        ([call("relu", [2], input=value(2))], "%2 is used where it is not defined"),
        ([call("relu", [1], input=value(1))], "%1 is defined twice"),
        ([call("relu", [2], input=3)], "`input` must be a tensor, not an int"),
        ([call("relu", [2], input=None)], "`input` must be a tensor, not None"),
        ([call("relu", [2])], "`input` is missing"),
        ([call("relu", [2], input=value(1), slope=2)], "unexpected argument `slope`"),
        ([call("relu", [2], input={"code": "import os"})], "'code' is no kind of argument"),
        ([call("relu", [{"text": 2}], input=value(1))], "'text' is no kind of value"),
        ([call("unsqueeze", [2], input=value(1), dim=value(0))], "`dim` must be an int, not a tensor"),
        ([call("cat", [2], tensors=[[value(1)]])], "must be a list of tensors"),
        ([call("ones", [2], size=[1], dtype={"dtype": "float8"})], "no dtype float8"),
        ([{**call("relu", [2], input=value(1)), "twice": True}], "field 'twice' is unknown"),
        (
            [loop({"parameters": [5], "calls": [], "results": [5]}, [6]), call("relu", [2], input=value(5))],
            "%5 is used",
        ),
        ([nested_loops(65)], "nested more than 64 deep"),
        ([0] * 250_001, "more than 250000 calls"),
    ],
)
def test_faults_in_the_code_are_named_at_loading(calls, message):
    description = linear_description()
    description["code"]["body"]["calls"] = calls
    with pytest.raises(RuntimeError, match=message):
        jit.load(io.BytesIO(linear_file(description)))


def test_the_deepest_nesting_runs():
    description = linear_description()
    description["code"]["body"]["calls"] = [nested_loops(64)]
    assert jit.load(io.BytesIO(linear_file(description)))(treadle.tensor(INPUT)).tolist() == INPUT


@pytest.mark.parametrize(
    ("field", "content", "message"),
    [
        ("weights", [1], "tensor 1 of 1"),
        ("weights", [], "1 weights, but it lists tensors for 0"),
        ("tensors", [{"entry": "bias"}], "'bias', which is missing"),
        ("tensors", [{"entry": "weight", "shape": [2, 2], "strides": [2, 1], "offset": 1}], "lies outside"),
        ("inputs", [], "lists 0 inputs"),
        ("outputs", [port("y", [-2])], "impossible shape"),
        ("output_nesting", {"tuple": ["tensor", "tensor"]}, "their nesting 2"),
        ("input_nesting", None, "not nested in a tuple"),
    ],
)
def test_parts_that_disagree_are_named(field, content, message):
    description = linear_description()
    (description if field in description else description["code"])[field] = content
    with pytest.raises(RuntimeError, match=message):
        jit.load(io.BytesIO(linear_file(description)))


W, X = value(0), value(1)


@pytest.mark.parametrize(
    ("false_call", "message"),
    [
        (call("unbind", [2], input=W), "gave 2 results, but the program expects 1"),
        (call("private.recurrent_cell", [2], mode="GRU", input=X, state=[], weights=[W, W]), "do not hold 3 gates"),
        (call("private.recurrent_cell", [2], mode="LSTM", input=X, state=[], weights=[W, W]), "do not hold 4 gates"),
        (
            call(
                "private.multi_head_attention", [2], query=X, key=X, value=X, num_heads=1, in_weights=[W], out_weight=W
            ),
            "a multiple of 3",
        ),
    ],
)
def test_a_call_that_no_trace_would_make_is_an_error_of_the_run(false_call, message):
    description = linear_description()
    description["code"]["body"]["calls"] = [false_call]
    with pytest.raises(RuntimeError, match=message):
        jit.load(io.BytesIO(linear_file(description)))(treadle.tensor(INPUT))


@pytest.mark.parametrize("name", ["forward", "training", "", "a..b", "__dict__", "_compiled", "code", "device.x"])
def test_no_name_of_a_weight_breaks_the_module(name):
    description = linear_description()
    description["code"]["weights"][0]["name"] = name
    program = jit.load(io.BytesIO(linear_file(description)))
    assert program.eval()(treadle.tensor(INPUT)).tolist() == [[210, 430]]
    assert (len(program.state_dict()), program.device.type) == (1, "cpu")


def test_a_missing_kind_of_device_gives_the_cpu_with_a_warning_and_is_remembered(tmp_path):
    absent = "quantum" if treadle.cuda.is_available() else "cuda"
    content = linear_file({**linear_description(), "device": absent})
    with pytest.warns(UserWarning, match=f"traced on {absent}.*runs on the CPU"):
        program = jit.load(io.BytesIO(content))
    assert program(treadle.tensor(INPUT)).tolist() == [[210, 430]]
    assert jit.load(io.BytesIO(content), "cpu").device.type == "cpu"
    program.save(tmp_path / "again")
    assert description_of((tmp_path / "again").read_bytes())["device"] == (absent if absent == "cuda" else None)


def test_a_device_that_is_asked_for_must_be_there():
    with pytest.raises(RuntimeError, match="cuda:99"):
        jit.load(io.BytesIO(linear_file()), map_location="cuda:99")


def test_version_1_is_still_read():
    """The file was traced with a batch of 2 from this function, where `scale` is [1, 2, 3] and `shift` is scale[1:]:

    x = x.view(x.size(0), -1)
    if x.size(1) != 3: ...
    y = repeat(3, lambda y: y * scale, x)
    return {"mean": y.sum(0) / x.shape[0], "rest": (y[:, 1:] + shift, None, x.clamp(max=inf).argmax(1))}
    """
    program = jit.load(VERSION_1)
    result = program(treadle.arange(12.0).view(4, 3, 1))
    assert result["mean"].tolist() == [4.5, 44, 175.5]
    shifted, nothing, places = result["rest"]
    assert (shifted.tolist(), nothing, places.tolist()) == ([[10, 57], [34, 138], [58, 219], [82, 300]], None, [2] * 4)
    with pytest.raises(RuntimeError, match=r"traced with \[2, 3, 1\]"):
        program(treadle.ones(2, 1, 1))


def places_in(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from places_in(node[key])


def test_any_change_to_a_description_gives_an_answer_or_an_error():
    header, data = unpack(VERSION_1.read_bytes())
    original = header["__metadata__"]["treadle.program"]
    generator = random.Random(0)
    refused = 0
    for _ in range(1500):
        description = json.loads(original)
        places = list(places_in(description))
        (owner, key), (other, other_key) = generator.sample(places, 2)
        copy = json.loads(json.dumps(other[other_key]))
        owner[key] = generator.choice([copy, copy, None, -1, 0, 3, -(2**63), 0.5, "", [], {}])
        header["__metadata__"]["treadle.program"] = json.dumps(description)
        try:
            str(jit.load(io.BytesIO(pack(header, data)), "cpu")(treadle.ones(2, 3, 1)))
        except (RuntimeError, TypeError, ValueError, IndexError):
            refused += 1
    assert 1000 < refused < 1500
