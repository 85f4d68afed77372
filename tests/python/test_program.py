"""A loaded program, as a module."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import treadle
from program_files import description_of, linear_file
from treadle import jit, nn
from treadle.testing import assert_close


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
        self.offset = treadle.tensor([1.0, 2.0])

    def forward(self, x):
        return self.layers(x) + self.offset + treadle.ones(2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my mödel.anything"


def reloaded(model, examples, path, **options):
    jit.trace(model, examples).save(path)
    return jit.load(path, **options)


def mapped_ranges(path):
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith(str(path))]
    return [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]


def test_it_runs_where_it_was_loaded_and_answers_where_it_was_asked(path, device):
    model, x = Net().eval(), treadle.randn(5, 4)
    program = reloaded(model, x, path, map_location=device)
    assert program.device == treadle.empty(0, device=device).device
    assert {each.device for each in program.state_dict().values()} == {program.device}
    assert_close(program(x), model(x))
    assert program(x.to(device)).device == program.device
    assert_close(program.cpu()(x.to(device)).cpu(), model(x))
    assert program.device.type == "cpu"


def test_it_has_the_members_of_the_model(path):
    model = Net().eval()
    program = reloaded(model, treadle.randn(5, 4), path)
    assert list(program.state_dict()) == list(model.state_dict())
    assert list(dict(program.named_buffers())) == list(dict(model.named_buffers()))
    assert all(isinstance(each, nn.Parameter) and each.requires_grad for each in program.parameters())
    assert "nn.functional.linear(x, layers.0.weight, bias=layers.0.bias)" in program.code


@pytest.mark.parametrize("assign", [False, True])
def test_it_takes_another_state_and_saves_that(path, assign):
    other, x = Net().eval(), treadle.randn(5, 4)
    program = reloaded(Net().eval(), x, path)
    program.load_state_dict(other.state_dict(), assign=assign)
    assert_close(program(x), other(x))
    jit.save(program, path)
    assert_close(jit.load(path)(x), other(x))


def test_it_trains_as_the_model_does_and_leaves_its_file_alone(path, device):
    model, x = Net(), treadle.randn(16, 4)
    program = reloaded(model, x, path, map_location=device)
    content = path.read_bytes()
    for module in (model, program):
        optimizer = treadle.optim.SGD(module.parameters(), 0.1, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            module(x).square().mean().backward()
            optimizer.step()
    assert_close(program.cpu().state_dict(), model.state_dict())
    assert path.read_bytes() == content


def test_it_is_a_submodule_that_can_be_traced_again(path):
    x = treadle.randn(5, 4)
    outer = nn.Sequential(nn.Linear(4, 4), reloaded(Net().eval(), x, path))
    outer(x).sum().backward()
    assert all(each.grad is not None for each in outer.parameters())
    assert "1.layers.0.weight" in outer.state_dict()
    assert_close(reloaded(outer, x, path)(x[:2]), outer(x[:2]))


def through_a_checkpoint(program):
    file = io.BytesIO()
    treadle.save(program, file)
    return treadle.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it)), through_a_checkpoint])
def test_a_copy_has_weights_of_its_own(path, clone):
    x = treadle.randn(5, 4)
    program = reloaded(Net().eval(), x, path)
    expected, twin = program(x), clone(program)
    assert_close(twin(x), expected)
    twin.get_parameter("layers.3.bias").data += 1
    assert_close(twin(x), expected + 1)
    assert_close(program(x), expected)


def test_it_changes_its_dtype():
    program = jit.load(io.BytesIO(linear_file())).double()
    assert_close(program(treadle.tensor([[10.0, 100.0]]).double()), treadle.tensor([[210.0, 430.0]]).double())


def test_it_follows_the_callers_modes():
    program, x = jit.load(io.BytesIO(linear_file())), treadle.ones(1, 2)
    assert program(x).requires_grad
    with treadle.no_grad():
        assert not program(x).requires_grad
    with treadle.autocast("cpu", treadle.bfloat16):
        assert program(program(x)).dtype == treadle.bfloat16


def test_inputs_and_outputs_keep_their_nesting(path):
    def function(pair, named, scale):
        return {"sum": pair[0] + pair[1], "more": [named["a"] * scale, None, ()]}

    a, b, c, d = treadle.arange(4.0).unbind()
    program = reloaded(function, ((a + 0, b + 0), {"a": c + 0}, d + 0), path)
    assert program([b, c], {"a": d}, scale=c) == {"sum": 3, "more": [6, None, ()]}
    for arguments, message in [
        (((a, b), {"a": c}), "takes 3 arguments, but got 2"),
        ((a, {"a": c}, d), "argument 1 .* expected a tuple or a list"),
        (((a,), {"a": c}, d), "expected 2 items, but got 1"),
        (((a, b), {"b": c}, d), "argument 2 .* expected the key 'a'"),
        (((a, b), {"a": c}, 2.0), "argument 3 .* expected a tensor, but got float"),
    ]:
        with pytest.raises(TypeError, match=message):
            program(*arguments)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((1, 2), treadle.float64, "'x' must be float32, but is float64"),
        ((2,), treadle.float32, r"'x' must have 2 dimensions, as \[1, 2\] has, but its shape is \[2\]"),
        ((1, 3), treadle.float32, r"in Linear.*'x' has the shape \[1, 3\], and was traced with \[1, 2\]"),
    ],
)
def test_a_wrong_input_is_named(shape, dtype, message):
    with pytest.raises(RuntimeError, match=message):
        jit.load(io.BytesIO(linear_file()))(treadle.ones(shape, dtype=dtype))


def test_the_safetensors_package_reads_its_weights(path):
    model = Net().eval()
    jit.trace(model, treadle.randn(5, 4)).save(path)
    arrays = safetensors.numpy.load_file(path)
    for name, tensor in model.state_dict().items():
        np.testing.assert_array_equal(arrays[name], tensor.numpy())
    assert description_of(path.read_bytes())["device"] == "cpu"


def test_tied_weights_and_views_stay_tied(path, device):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    model[1].weight = model[0].weight
    model[2].weight = nn.Parameter(model[0].weight.detach().t())
    program = reloaded(model, treadle.ones(1, 3), path, map_location=device)
    assert len(safetensors.numpy.load_file(path)) == 1
    first, transposed = program.parameters()
    first.data.copy_(treadle.arange(9.0).view(3, 3))
    assert transposed[0].tolist() == [0, 3, 6]
    assert program.get_parameter("1.weight") is first


@pytest.mark.parametrize("content", [b"", bytes(100_000)], ids=["emptied", "overwritten"])
def test_a_loaded_program_does_not_depend_on_its_file(path, content):
    model, x = nn.Linear(2000, 10), treadle.randn(2000)
    program = reloaded(model, x, path)
    path.write_bytes(content)
    assert_close(program(x), model(x))
    with open(path, "wb") as file:
        program.save(file)
    assert_close(jit.load(path)(x), model(x))


def test_only_a_path_can_be_mapped():
    with pytest.raises(ValueError, match="needs a path"):
        jit.load(io.BytesIO(linear_file()), mmap=True)


def test_mapped_weights_lie_in_the_file_and_still_fuse(path):
    weight, x = treadle.randn(1000), treadle.randn(1000)
    program = reloaded(lambda x: ((x * weight).relu() + weight).tanh(), x, path, mmap=True)
    treadle.synchronize()
    before = treadle.stats()["kernels"]
    program(x).tolist()
    assert treadle.stats()["kernels"] - before == 1

    program = reloaded(nn.Linear(1000, 100), x, path, mmap=True)
    (mapping,) = mapped_ranges(path)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda scale: program(x * scale).tolist(), range(64)))  # noqa: F821
    assert results == [program(x * scale).tolist() for scale in range(64)]
    assert program.weight.detach().numpy().ctypes.data in mapping
    del program
    assert mapped_ranges(path) == []


def test_saving_over_the_mapped_file_keeps_both_whole(path):
    x = treadle.randn(2, 2000)
    program = reloaded(nn.Linear(2000, 10), x, path, mmap=True)
    program.bias.data += 1
    program.save(path)
    assert_close(jit.load(path)(x), program(x))


def test_emptying_the_mapped_file_to_save_is_an_error_and_no_crash(path):
    program = reloaded(nn.Linear(2000, 10), treadle.ones(2000), path, mmap=True)
    with open(path, "wb") as file, pytest.raises(OSError, match="cut short"):
        program.save(file)


def test_a_failed_save_leaves_the_old_file(path):
    path.write_bytes(linear_file())
    with pytest.raises(RuntimeError, match="meta"):
        jit.load(path).to("meta").save(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [linear_file()]


def test_programs_follow_one_another_in_a_stream():
    file = io.BytesIO()
    for scale in (2, 3):
        jit.trace(lambda x, scale=scale: x * scale, treadle.ones(1)).save(file)
    file.seek(0)
    assert [jit.load(file)(treadle.ones(1)).item() for _ in range(2)] == [2, 3]
