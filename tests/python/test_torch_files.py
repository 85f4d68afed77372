"""`load` on the files of `torch.save`."""

import argparse
import collections
import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import treadle
from checkpoint_support import assert_same

DATA = Path(__file__).parent / "data"
LAYOUTS = ["zip", "legacy"]


def example(library):
    """What `data/torch_*.pt` hold, as PyTorch 2.13 saved it."""
    weight = library.arange(6.0).reshape(2, 3)
    return {
        "model": collections.OrderedDict(weight=weight, tied=weight.detach(), column=weight[:, 1]),
        "parameter": library.nn.Parameter(library.tensor([0.5], dtype=library.bfloat16)),
        "plain": [1, 0.1, "é", b"\xff", (None, True), {2}, collections.Counter([3]), 1j],
        "types": [library.float16, library.device("cuda:1"), library.Size([2])],
        "numpy": [np.float64(0.25), np.arange(4, dtype=np.uint32).reshape(2, 2).T, np.array(["ab"])],
    }


def archive(program, compression=zipfile.ZIP_STORED, **members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as writer:
        for name, content in {"data.pkl": program, **members}.items():
            writer.writestr(f"archive/{name}", content)
    return io.BytesIO(file.getvalue())


def torch_saved(state, layout="zip"):
    import torch

    file = io.BytesIO()
    torch.save(state, file, _use_new_zipfile_serialization=layout == "zip")
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_of_torch_save_load(layout):
    state = treadle.load(DATA / f"torch_{layout}.pt")
    assert_same(state, example(treadle))
    state["model"]["weight"].zero_()
    assert state["model"]["tied"].sum() == state["model"]["column"].sum() == 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_truncated_files_are_refused(layout):
    whole = (DATA / f"torch_{layout}.pt").read_bytes()
    for length in range(len(whole) - 1, 32, -23):
        with pytest.raises(RuntimeError, match="truncated or corrupt"):
            treadle.load(io.BytesIO(whole[:length]))


def test_a_file_runs_code_only_when_it_is_trusted(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    program = pickle.dumps(MakesFolder(), protocol=2)
    with pytest.raises(pickle.UnpicklingError, match=r"mkdir.*weights_only=False"):
        treadle.load(archive(program))
    assert not (tmp_path / "made").exists()
    treadle.load(archive(program), weights_only=False)
    assert (tmp_path / "made").exists()


def test_a_file_cannot_change_what_it_may_call():
    set_attribute = pickle.dumps((None, {"changed": 1}), protocol=2)[2:-1] + pickle.BUILD
    with pytest.raises(pickle.UnpicklingError, match="the state of a type"):
        treadle.load(archive(b"ccollections\nCounter\n" + set_attribute + pickle.STOP))
    assert not hasattr(collections.Counter, "changed")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b"K\x06t", b"K\x07t", "7 elements"), (b"K\x02K\x03\x86", b"K\x03K\x03\x86", "outside its 6 elements")],
)
def test_sizes_are_checked(old, new, cause):
    with zipfile.ZipFile(DATA / "torch_zip.pt") as source:
        members = {name.partition("/")[2]: source.read(name) for name in source.namelist()}
    with pytest.raises(RuntimeError, match=cause):
        treadle.load(archive(members.pop("data.pkl").replace(old, new), **members))


def test_other_archives_are_named():
    with pytest.raises(RuntimeError, match="TorchScript"):
        treadle.load(archive(b"", **{"constants.pkl": b""}))
    with pytest.raises(RuntimeError, match="would unpack to 10000000"):
        treadle.load(archive(bytes(10_000_000), zipfile.ZIP_DEFLATED))


@pytest.mark.peer
@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_pytorch_saves_now_loads(layout):
    import torch

    assert_same(treadle.load(torch_saved(example(torch), layout)), example(treadle))
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
    for name in names.split():
        x = (torch.randn(3, 4) * 9).abs().to(getattr(torch, name))
        tensors = [x, x.t()[1:], x[1, 2], x[:0], x[0].expand(2, 4), torch.tensor([1 + 2j]).conj()]
        loaded = treadle.load(torch_saved(tensors, layout))
        assert loaded[0].dtype == getattr(treadle, name)
        assert [(t.shape, t.tolist()) for t in loaded] == [(t.shape, t.tolist()) for t in tensors]


@pytest.mark.peer
def test_training_that_pytorch_began_goes_on():
    import torch

    def build(library):
        model = library.nn.Sequential(library.nn.Linear(3, 4, bias=False), library.nn.BatchNorm1d(4))
        optimizer = library.optim.Adam(model.parameters(), lr=0.1)
        return model, optimizer, library.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])

    def train(library, model, optimizer, scheduler):
        for _ in range(2):
            optimizer.zero_grad()
            model(library.arange(15.0).reshape(5, 3).square().sin()).exp().mean().backward()
            optimizer.step()
            scheduler.step()

    theirs, ours = build(torch), build(treadle)
    train(torch, *theirs)
    for part, state in zip(ours, treadle.load(torch_saved([part.state_dict() for part in theirs]))):
        part.load_state_dict(state)
    train(torch, *theirs)
    train(treadle, *ours)
    for name, expected in theirs[0].state_dict().items():
        np.testing.assert_allclose(ours[0].state_dict()[name].numpy(), expected.numpy(), atol=1e-5)


@pytest.mark.peer
def test_what_cannot_be_read_is_named():
    import torch

    with pytest.raises(NotImplementedError, match="needs PyTorch's own torch"):
        treadle.load(torch_saved(torch.quantize_per_tensor(torch.eye(2), 0.5, 0, torch.qint8)), weights_only=False)
    options = argparse.Namespace(lr=0.1)
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace"):
        treadle.load(torch_saved(options))
    assert treadle.load(torch_saved(options), weights_only=False) == options


def test_a_random_state_of_pytorchs_starts_a_stream_that_repeats():
    state = treadle.load(DATA / "torch_random_state.pt")["rng"]
    later = state.clone()
    later[8] ^= 1  # another place among the twister's words

    def draws(state):
        treadle.set_rng_state(state)
        return treadle.rand(4).tolist()

    assert draws(state) == draws(state) != draws(later)
    assert treadle.rand(4, generator=treadle.Generator().set_state(state)).tolist() == draws(state)
    own = treadle.cuda.get_rng_state()
    assert draws(treadle.cat([treadle.full((800,), 255, dtype=treadle.uint8), own])) == draws(own)
    with pytest.raises(RuntimeError, match="but is none"):
        treadle.set_rng_state(treadle.zeros_like(state))


@pytest.mark.peer
def test_pytorchs_random_state_keeps_its_seed_and_its_state_dict_its_versions(torch):
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(1))
    random, state = treadle.load(torch_saved([torch.Generator().manual_seed(7).get_state(), model.state_dict()]))
    assert treadle.Generator().set_state(random).initial_seed() == 7
    assert state._metadata == treadle.nn.Sequential(treadle.nn.BatchNorm1d(1)).state_dict()._metadata
