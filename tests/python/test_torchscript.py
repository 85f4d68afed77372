"""Archives that PyTorch traced, as programs.

`data/torchscript_*.pt` are `small_models` as `traced` below gave them in PyTorch 2.13, less the debugging members.
"""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import small_models
import treadle
from layer_records import each_layer
from op_harness import flatten, read, samples
from op_records import all_records
from processes import COMMAND, run

DATA = Path(__file__).parent / "data"
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*(trace|Trace)")


def saved(module):
    return io.BytesIO(module.save_to_buffer())


def traced(torch, name):
    examples = tuple(map(torch.tensor, small_models.inputs(name, 2, 4).values()))
    return saved(torch.jit.trace(small_models.build(torch, name), examples))


def assert_agree(found, expected, tolerance=1e-4):
    for mine, theirs in zip(flatten(found), flatten(expected), strict=True):
        mine, theirs = read(mine), read(theirs)
        assert mine.dtype == theirs.dtype
        np.testing.assert_allclose(mine.values, theirs.values, tolerance, tolerance, strict=True)


def assert_runs_as(program, lib, name):
    model = small_models.build(lib, name)
    assert list(program.state_dict()) == list(model.state_dict())
    for batch, length in [(2, 4), (3, 7)]:
        arrays = small_models.inputs(name, batch, length)
        found = program(**{key: treadle.tensor(array) for key, array in arrays.items()})
        assert_agree(found, model(*map(lib.tensor, arrays.values())))


def changed(name, edit):
    """`edit` gives the content of a member from its path and the old one, or None to leave it out."""
    file = io.BytesIO()
    with zipfile.ZipFile(DATA / f"torchscript_{name}.pt") as old, zipfile.ZipFile(file, "w") as new:
        for path in old.namelist():
            if (content := edit(path, old.read(path))) is not None:
                new.writestr(path, content)
    return io.BytesIO(file.getvalue())


def archive(body, state=b"}", more="", compression=zipfile.ZIP_STORED):
    """Of a module whose `forward(x)` has these lines."""
    head = "class Net(Module):\n  def forward(self: __torch__.Net,\n    x: Tensor) -> Tensor:\n"
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as writer:
        writer.writestr("net/data.pkl", b"\x80\2c__torch__\nNet\n)\x81" + state + b"b.")
        writer.writestr("net/constants.pkl", b"\x80\2).")
        writer.writestr("net/code/__torch__.py", head + "".join(f"    {line}\n" for line in body.split(";")) + more)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("name", ["resnet", "bert", "lstm"])
def test_stored_archives_run_at_other_sizes_and_are_saved_as_programs(name):
    program = treadle.jit.load(DATA / f"torchscript_{name}.pt")
    assert_runs_as(program, treadle, name)
    file = io.BytesIO()
    program.save(file)
    assert_runs_as(treadle.jit.load(io.BytesIO(file.getvalue())), treadle, name)


def test_weights_stay_tied_and_can_be_trained():
    program = treadle.jit.load(DATA / "torchscript_bert.pt")
    assert program.head.weight is program.words.weight and [name for name, _ in program.named_buffers()] == [
        "positions"
    ]
    program(*map(treadle.tensor, small_models.inputs("bert", 2, 4).values()))[1].sum().backward()
    assert program.qkv.weight.grad.abs().sum() > 0


def test_the_shell_runs_inspects_and_exports_archives_with_or_without_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bare.pt").write_bytes(changed("bert", lambda path, old: None if "traced_inputs" in path else old).read())
    arrays = small_models.inputs("bert", 3, 5)
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    expected = small_models.build(treadle, "bert")(*map(treadle.tensor, arrays.values()))[1]
    for model, words in [(DATA / "torchscript_bert.pt", "int64 [2, 4], or any [a, b]"), ("bare.pt", "a tensor")]:
        run(COMMAND, "run", model, "mask=mask.npy", "ids=ids.npy", "-o", "output.1=pooled.npy")
        assert_agree(treadle.tensor(np.load("pooled.npy")), expected)
        assert f"  mask: {words}\n" in run(COMMAND, "inspect", model).stdout
        run(COMMAND, "export", model, "ids.npy", "mask.npy", "-o", "bert.onnx")
    assert "give an example of each input" in run(COMMAND, "export", "bare.pt", "-o", "b.onnx", check=False).stderr
    treadle.jit.load("bare.pt").save("again.pt")
    assert_runs_as(treadle.jit.load("again.pt"), treadle, "bert")


DOUBLING = "".join(
    f"def f{depth}(x: Tensor) -> Tensor:\n  return __torch__.f{depth + 1}(__torch__.f{depth + 1}(x, ), )\n"
    for depth in range(40)
)
REFUSED = {
    "aten::erfinv, which is not supported": lambda: archive("return torch.erfinv(x)"),
    "aten::view, which is not supported": lambda: archive("return torch.view(x, 6)"),
    "ops.torchvision.nms": lambda: archive("return ops.torchvision.nms(x, x, 0.5)"),
    "it calls __import__": lambda: archive('return __import__("os").getcwd()'),
    "aten::add: .*fit none": lambda: archive('return torch.add(x, "one")'),
    "`if`, so jit.script made it": lambda: archive("if x:;  pass"),
    r"a line that no trace has: return x \+ x": lambda: archive("return x + x"),
    "assigns to an attribute": lambda: archive("self.last = x;return x"),
    "lacks __torch__.Net.other": lambda: archive("return (self).other(x, )"),
    "lacks the constant c0": lambda: archive("return CONSTANTS.c0"),
    "never unpacked": lambda: archive("parts = torch.chunk(x, 2);return x"),
    "what os.getcwd makes": lambda: archive("return x", state=b"cos\ngetcwd\n)R"),
    "restores itself by code": lambda: archive("return x", state=b")"),
    "opcode 0x95": lambda: archive("return x", state=pickle.dumps({"key": 1}, 4)[2:]),
    "expression is nested more than 64": lambda: archive("return " + "[" * 100_000),
    "lists are nested more than 64": lambda: archive("x = [x];" * 100 + "return x"),
    "calls are nested more than 256": lambda: archive("return (self).forward(x, )"),
    "over 5000000 steps": lambda: archive(
        "return __torch__.f0(x, )", more=DOUBLING + "def f40(x: Tensor) -> Tensor:\n  return x\n"
    ),
    "over 100 times its size": lambda: archive("return x", more="\n" * 10**6, compression=zipfile.ZIP_DEFLATED),
    "outside its 0 elements": lambda: changed("lstm", lambda path, old: b"" if path.endswith("data/0") else old),
    "read it with treadle.load": lambda: DATA / "torch_zip.pt",
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_is_not_supported_is_named_as_it_loads(words):
    with pytest.raises(RuntimeError, match=words):
        treadle.jit.load(REFUSED[words]())


def test_truncated_archives_are_refused():
    whole = (DATA / "torchscript_lstm.pt").read_bytes()
    for length in range(len(whole) - 3, 8, -211):
        with pytest.raises(RuntimeError, match="truncated"):
            treadle.jit.load(io.BytesIO(whole[:length]))


def test_a_scripted_module_runs_as_it_is_and_saving_asks_for_a_trace(tmp_path):
    model = treadle.nn.Sequential(treadle.nn.Linear(2, 2))
    scripted = treadle.jit.script(model)
    assert scripted[0].weight is model[0].weight and not hasattr(model, "save")
    assert_agree(scripted(treadle.ones(2)), model(treadle.ones(2)), 0)
    with pytest.raises(NotImplementedError, match=r"jit\.trace"):
        scripted.save(tmp_path / "model.pt")
    with pytest.raises(TypeError, match=r"jit\.trace"):
        treadle.jit.save(scripted, tmp_path / "model.pt")
    treadle.jit.trace(scripted, treadle.ones(2)).save(tmp_path / "model.pt")


@pytest.mark.peer
@pytest.mark.parametrize("name", small_models.NAMES)
def test_what_pytorch_traces_now_gives_its_values(torch, name):
    assert_runs_as(treadle.jit.load(traced(torch, name)), torch, name)


@pytest.mark.peer
def test_containers_writes_and_sizes(torch):
    def function(x, batch):
        y = x.clone()
        y[:, 0] = 1
        y[y > 1.5] = 2
        first, second = y.chunk(2, -1)
        rows = (x.size(0) - 5) // 2 + x.size(0) * 2
        picked = first[:, torch.tensor([1, 0])].masked_fill(second > 0, -np.inf).double()
        return {"picked": picked, "ramp": torch.arange(rows) / x.size(1)}, [
            1 - batch["ids"].sum(0, dtype=torch.float32)
        ]

    class Model(torch.nn.Module):
        forward = staticmethod(function)

    def arguments(lib, rows):
        return lib.arange(rows * 4.0).reshape(rows, 4).sin() * 2, {"ids": lib.arange(rows)}

    program = treadle.jit.load(saved(torch.jit.trace(Model(), arguments(torch, 2), strict=False)))
    (found, rest), (expected, others) = program(*arguments(treadle, 3)), function(*arguments(torch, 3))
    assert_agree([found["picked"], found["ramp"], rest], [expected["picked"], expected["ramp"], others])


def assert_right_or_refused(torch, function, sample):
    """Gives whether it is supported."""

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = getattr(function, "module", None)

        def forward(self, tensors):
            return tuple(flatten(function(tensors)))

    try:
        file = saved(torch.jit.trace(Model(), (tuple(sample.tensors(torch, "cpu")),), check_trace=False))
        expected = torch.jit.load(io.BytesIO(file.getvalue()))(tuple(sample.tensors(torch, "cpu")))
    except (RuntimeError, TypeError, AttributeError):  # PyTorch cannot trace it
        return False
    try:
        program = treadle.jit.load(file)
    except RuntimeError as error:
        assert "not supported" in str(error) or "aten::" in str(error)
        return False
    if not any(word in program.code for word in ("rand", "empty", "dropout")):
        assert_agree(program(tuple(sample.tensors(treadle, "cpu"))), expected)
    return True


@pytest.mark.peer
def test_each_op_is_right_or_refused(torch):
    supported = set()
    for op in all_records():
        for sample in samples(op, ["float32"]) if "float32" in op.dtypes else ():
            with sample.named():
                if sample.specs and assert_right_or_refused(
                    torch, lambda xs, s=sample: s.call(torch, "cpu", xs), sample
                ):
                    supported.add(op.name)
    assert len(supported) > 150


@pytest.mark.peer
@each_layer
def test_each_layer_is_right_or_refused(torch, record):
    def function(tensors):
        return record.run(torch, function.module, tensors)

    function.module = record.build(torch.nn).double().eval()
    assert_right_or_refused(torch, function, record.sample())
