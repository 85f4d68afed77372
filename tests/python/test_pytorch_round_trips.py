"""Files go from PyTorch to Treadle and back: whole layers, tensors of every kind, and training in the middle."""

import io
import pickle
import sys
import textwrap

import pytest

import treadle
from layer_records import LAYERS
from op_harness import assert_same, flatten, read
from processes import ROOT, run

#: A class that a function defines cannot be pickled.
PICKLABLE = [record for record in LAYERS if "<locals>" not in repr(record.build(treadle.nn).__class__)]


def under_facade(source, *arguments):
    command = sys.executable, "-m", "treadle", "-c", "import sys, torch\n" + textwrap.dedent(source), *arguments
    run(*command, environment={"PYTHONPATH": f"{ROOT}/bindings/python:{ROOT}/tests/python"})


def outputs(lib, record, module):
    return [read(each) for each in flatten(record.run(lib, module.eval(), record.sample().tensors(lib, "cpu")))]


@pytest.mark.peer
@pytest.mark.parametrize("record", PICKLABLE, ids=lambda record: record.name)
def test_a_layer_that_pytorch_pickled_runs(torch, record):
    theirs, file = record.build(torch.nn).double(), io.BytesIO()
    torch.save(theirs, file)
    ours = treadle.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_same(outputs(treadle, record, ours), outputs(torch, record, theirs), tolerance=10)


@pytest.fixture(scope="module")
def pickled_layers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    source = """
        from test_pytorch_round_trips import PICKLABLE
        for index, record in enumerate(PICKLABLE):
            torch.save(record.build(torch.nn).double(), f"{sys.argv[1]}/{index}")
    """
    under_facade(source, folder)
    return folder


@pytest.mark.peer
@pytest.mark.parametrize("index", range(len(PICKLABLE)), ids=[record.name for record in PICKLABLE])
def test_pytorch_runs_a_layer_that_the_facade_pickled(torch, pickled_layers, index):
    ours, theirs = (lib.load(pickled_layers / str(index), weights_only=False) for lib in (treadle, torch))
    assert type(theirs).__module__.startswith("torch.nn") and repr(theirs)
    assert_same(outputs(torch, PICKLABLE[index], theirs), outputs(treadle, PICKLABLE[index], ours), tolerance=10)


DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128 uint16 float8_e4m3fn"


@pytest.mark.parametrize("mmap", [False, True])
def test_tensors_keep_their_views_and_sharing_under_weights_only(lib, tmp_path, mmap):
    source = f"""
        wholes = [torch.arange(12).view(3, 4).to(getattr(torch, name)) for name in "{DTYPES}".split()]
        views = [[x, x.t()[1:], x[1, 2], x[:0], x[0].expand(2, 4)] for x in wholes]
        others = [torch.nn.Parameter(torch.ones(1)), torch.Size([2]), torch.float16, torch.device("cpu")]
        torch.save([views, others], sys.argv[1])
    """
    under_facade(source, tmp_path / "file")
    views, others = lib.load(tmp_path / "file", weights_only=True, mmap=mmap)
    assert type(others[0]) is lib.nn.Parameter and others[1:] == [lib.Size([2]), lib.float16, lib.device("cpu")]
    for name, loaded in zip(DTYPES.split(), views, strict=True):
        x = lib.arange(12).view(3, 4).to(getattr(lib, name))
        expected = [x, x.t()[1:], x[1, 2], x[:0], x[0].expand(2, 4)]
        assert [(t.dtype, t.shape, t.tolist()) for t in loaded] == [(t.dtype, t.shape, t.tolist()) for t in expected]
        assert loaded[1].stride() == (1, 4) and loaded[1].data_ptr() == loaded[0].data_ptr() + x.itemsize


TRAINING = """
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.LayerNorm(4))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    parts = [model, optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)]

    def train():
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.arange(15.0).reshape(5, 3).square().sin()).exp().mean().backward()
            optimizer.step()
            parts[2].step()
"""


def test_training_and_the_random_stream_go_on_from_the_facades_checkpoint(lib, tmp_path):
    source = """
    train()
    torch.rand(3)
    random = [torch.get_rng_state(), torch.cuda.get_rng_state()]
    torch.save({"parts": [part.state_dict() for part in parts], "random": random}, sys.argv[1] + "/middle")
    train()
    torch.save([model.state_dict(), torch.rand(4)], sys.argv[1] + "/end")
    """
    under_facade(TRAINING + source, tmp_path)
    names, middle = {"torch": lib}, lib.load(tmp_path / "middle", weights_only=True)
    exec(textwrap.dedent(TRAINING), names)
    for part, state in zip(names["parts"], middle["parts"]):
        part.load_state_dict(state)
    names["train"]()
    weights, draws = lib.load(tmp_path / "end")
    lib.testing.assert_close(names["model"].state_dict(), weights, rtol=0, atol=1e-5)

    host, gpu = middle["random"]
    # PyTorch takes a seed and an offset for a GPU, and the offset must be a multiple of 4.
    assert gpu.numel() == 16 and gpu[8] % 4 == 0
    for state in (host, gpu) if lib is treadle else (host,):
        lib.set_rng_state(state)
        assert lib.equal(lib.rand(4), draws) == (lib is treadle)


def test_the_names_that_a_file_needs_are_listed_without_loading_it(tmp_path):
    source = """
        import argparse
        torch.save([argparse.Namespace(), torch.ones(1), torch.nn.ReLU(), {1}], sys.argv[1])
        assert sorted(torch.serialization.get_unsafe_globals_in_checkpoint(sys.argv[1])) == [
            "argparse.Namespace", "torch.nn.ReLU"
        ]
        with torch.serialization.safe_globals([argparse.Namespace, torch.nn.ReLU]):
            assert torch.serialization.get_unsafe_globals_in_checkpoint(sys.argv[1]) == []
    """
    under_facade(source, tmp_path / "file")
    with pytest.raises(pickle.UnpicklingError, match="Namespace"):
        treadle.load(tmp_path / "file")


@pytest.mark.peer
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors_go_both_ways(torch, tmp_path):
    dense = torch.tensor([[0.0, 2, 0], [3, 0, 4]])
    torch.save([dense.to_sparse(), dense.to_sparse_csr()], tmp_path / "file")
    under_facade("torch.save([2 * x for x in torch.load(sys.argv[1])], sys.argv[1])", tmp_path / "file")
    loaded = torch.load(tmp_path / "file", weights_only=True)
    assert [x.layout for x in loaded] == [torch.sparse_coo, torch.sparse_csr]
    assert all(torch.equal(x.to_dense(), 2 * dense) for x in loaded)
