"""`load` on what PyTorch wrote under Python 2. No such Python is at hand, so the pickles are put together here."""

import io
import pickle
import struct
import tarfile

import numpy as np
import pytest

import treadle


class Code(bytes):
    """Opcodes, as opposed to a value."""


def emit(value):
    """The opcodes of `value`. Bytes are Python 2's strings."""
    if isinstance(value, Code):
        return value
    if isinstance(value, bytes):
        return pickle.BINSTRING + struct.pack("<i", len(value)) + value
    if isinstance(value, dict):
        return pickle.MARK + b"".join(emit(part) for item in value.items() for part in item) + pickle.DICT
    if isinstance(value, tuple | list):
        return pickle.MARK + b"".join(map(emit, value)) + (pickle.LIST if isinstance(value, list) else pickle.TUPLE)
    return pickle.dumps(value, 2)[2:-1]


def dumps(*values):
    return b"".join(pickle.PROTO + b"\2" + emit(value) + pickle.STOP for value in values)


def named(path):
    return Code(pickle.GLOBAL + "{}\n{}\n".format(*path.rsplit(".", 1)).encode())


def call(path, *arguments, state=None, opcode=pickle.REDUCE):
    return Code(named(path) + emit(arguments) + opcode + (b"" if state is None else emit(state) + pickle.BUILD))


def stored(reference):
    return Code(emit(reference) + pickle.BINPERSID)


def parameter(data):
    return call("torch.nn.parameter.Parameter", state=(data, None, None, True, False), opcode=pickle.NEWOBJ)


def ordered(*items):
    return call("collections.OrderedDict", [list(item) for item in items])


MACHINE = {b"protocol_version": 1000, b"little_endian": True}
ELEMENTS = struct.pack("<q6f", 6, *range(6))


def tar_file(place="torch", origin=b"cpu"):
    def tensor(key, storage, shape, strides, offset):
        numbers = *shape, *strides, offset
        layout = struct.pack(f"<ii{len(numbers)}q", len(shape), -1, *numbers)
        return dumps((key, storage, named(f"{place}.FloatTensor"))) + layout

    members = {
        "sys_info": dumps(MACHINE),
        "pickle": dumps(ordered((b"weight", parameter(stored(b"3"))), (b"tail", stored(b"4")))),
        "tensors": dumps(2) + tensor(3, 1, (2, 3), (1, 2), 0) + tensor(4, 2, (2,), (1,), 1),
        "storages": dumps(1, (1, origin, named(f"{place}.FloatStorage"))) + ELEMENTS + dumps([(2, 1, 3, 3)]),
    }
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 0.5
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def storage(view=None):
    return stored((b"storage", named("torch.FloatStorage"), b"94", b"cpu", 6, view))


def legacy_file(state):
    return dumps(0x1950A86A20F9469CFC6C, 1001, MACHINE, state, [b"94"]) + ELEMENTS


def version_0_3_file():
    weight = call("torch._utils._rebuild_tensor", storage(), 0, (2, 3), (1, 2))
    tail = call("torch.FloatTensor", state=(storage((b"95", 3, 3)), 1, (2,), (1,)))
    return legacy_file(ordered((b"weight", parameter(weight)), (b"tail", tail)))


@pytest.mark.parametrize("make", [tar_file, version_0_3_file])
def test_the_first_layouts_load(make, tmp_path):
    (tmp_path / "file").write_bytes(make())
    state = treadle.load(tmp_path / "file")
    weight, tail = state.values()
    assert (list(state), type(weight), weight.requires_grad) == (["weight", "tail"], treadle.nn.Parameter, True)
    assert (weight.tolist(), tail.tolist()) == ([[0, 2, 4], [1, 3, 5]], [4, 5])
    tail.zero_()
    assert weight.tolist() == [[0, 2, 0], [1, 3, 0]]


@pytest.mark.peer
def test_pytorch_reads_the_same_from_the_tar_layout(torch, tmp_path):
    (tmp_path / "file").write_bytes(tar_file())
    ours, theirs = (lib.load(tmp_path / "file", weights_only=False) for lib in (treadle, torch))
    assert {key: x.tolist() for key, x in ours.items()} == {key: x.tolist() for key, x in theirs.items()}


def test_a_tar_file_from_a_gpu_is_mapped():
    file = io.BytesIO(tar_file("torch.cuda", b"cuda:7"))
    assert treadle.load(file, map_location={"cuda:7": "cpu"})["tail"].tolist() == [4, 5]


def test_a_damaged_or_foreign_tar_file_is_refused():
    whole = tar_file()
    for length in range(512, len(whole.rstrip(b"\0")), 97):
        with pytest.raises(RuntimeError, match="truncated or corrupt"):
            treadle.load(io.BytesIO(whole[:length]))
    with pytest.raises(RuntimeError, match="outside its 3 elements"):
        treadle.load(io.BytesIO(whole.replace(struct.pack("<3q", 2, 1, 1), struct.pack("<3q", 3, 1, 1))))
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pth"))
    with pytest.raises(RuntimeError, match="unpack it first"):
        treadle.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("encoding", [None, "latin1", "bytes"])
@pytest.mark.parametrize("data", [np.float64(0.1).tobytes(), "éééé".encode()], ids=["binary", "like text"])
def test_numpy_values_and_strings_of_python_2_load(weights_only, encoding, data):
    element = call("numpy.dtype", b"f8", False, True, state=(3, b"<", None, None, None, -1, -1, 0))
    array = call(
        "numpy.core.multiarray._reconstruct", named("numpy.ndarray"), (0,), b"b", state=(1, (1,), element, False, data)
    )
    tensor = call("torch._utils._rebuild_tensor_v2", storage(), 5, (), (), False, None)
    file = io.BytesIO(legacy_file([call("numpy.core.multiarray.scalar", element, data), array, tensor, b"\xc3\xa9"]))
    options = {"encoding": encoding} if encoding else {}
    scalar, array, tensor, text = treadle.load(file, weights_only=weights_only, **options)
    assert (scalar.tobytes(), array.tobytes(), tensor.item()) == (data, data, 5)
    assert text == {None: "é", "latin1": "Ã©", "bytes": b"\xc3\xa9"}[encoding]


def test_a_string_that_is_no_text_stays_bytes_unless_an_encoding_is_named():
    file = legacy_file([b"\xff", storage()])
    assert treadle.load(io.BytesIO(file))[0] == b"\xff"
    with pytest.raises(ValueError, match="another `encoding`"):
        treadle.load(io.BytesIO(file), encoding="ascii")
