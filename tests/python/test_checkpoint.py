"""`save` and `load`: what is kept, and that other readers agree."""

import argparse
import io
import os
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle
from checkpoint_support import assert_same, join, round_trip, saved, split, state_of_every_kind
from treadle import nn

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def test_every_kind_of_value_returns():
    assert_same(round_trip(state_of_every_kind()), state_of_every_kind())


def test_a_file_of_version_1_still_loads():
    state = treadle.load(Path(__file__).parent / "data" / "checkpoint_v1.safetensors")
    assert_same(state, state_of_every_kind())
    assert state["noted"].note == "kept"
    state["model"]["weight"].zero_()
    assert state["model"]["tied"].sum() == state["model"]["column"].sum() == 0


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_tensors_of_any_dtype_and_layout_return(dtype, device):
    def fresh():
        return (treadle.arange(24, device=device).reshape(2, 3, 4) * 1.25).to(getattr(treadle, dtype))

    tensors = [fresh(), fresh()[1, 2, 3], fresh()[:0], fresh().permute(2, 0, 1)[::2], fresh()[:1].expand(3, 3, 4)]
    assert_same(round_trip(tensors), tensors)


@pytest.mark.parametrize("root", [None, 3, "text", b"bytes", [], {}, np.float64(2), np.zeros((0, 2), np.uint16)])
def test_anything_can_be_the_root(root):
    assert_same(round_trip(root), root)


def test_floats_keep_every_bit():
    floats = np.random.default_rng(0).integers(0, 2**64, 20_000, dtype=np.uint64).view(np.float64).tolist()
    assert_same(round_trip(floats), floats)


def test_other_libraries_random_states_return():
    states = [random.getstate(), np.random.get_state(), np.random.default_rng(1).bit_generator.state]
    assert_same(round_trip(states), states)


def test_arrays_return_writable_whatever_their_layout():
    frozen = np.arange(6)
    frozen.flags.writeable = False
    arrays = [frozen, np.arange(6.0)[::-1], np.arange(3, dtype=">i4"), np.array(2.5), np.array(["2024-02"], "M8[D]")]
    loaded = round_trip(arrays)
    assert_same(loaded, arrays)
    assert all(array.flags.writeable for array in loaded)


def test_tied_weights_are_stored_once_and_stay_tied(device):
    model = nn.Sequential(nn.Embedding(100, 50), nn.Linear(50, 100, bias=False)).to(device)
    model[1].weight = model[0].weight
    assert len(saved(model.state_dict())) < 100 * 50 * 4 + 1000
    state = round_trip(model.state_dict())
    assert_same(state, model.state_dict())
    state["0.weight"].fill_(3)
    assert (state["1.weight"] == 3).all()


@pytest.mark.parametrize(
    "views",
    [
        lambda x: [x[1], x, x.t(), x[::2, 1]],
        lambda x: [x[1:, :3], x[2:, 1:]],
        lambda x: [x.t(), x.t()],
        lambda x: [x[0], x[2], x[2, 1:], x[3, :0]],
    ],
)
def test_overlapping_views_overlap_again(views, device):
    originals = views(treadle.arange(20, device=device).reshape(4, 5))
    copies = round_trip(originals)
    for index in range(len(originals)):
        assert_same(copies, originals)
        for tensors in (originals, copies):
            tensors[index].mul_(3)
    assert_same(copies, originals)


def test_a_slice_costs_only_its_own_elements():
    big = treadle.zeros(1000, 1000)
    assert len(saved({"row": big[5], "other row": big[900]})) + len(saved(big[:, 5])) < 14_000


def test_parameters_keep_their_identity_and_can_train():
    weight, frozen = nn.Parameter(treadle.ones(2)), nn.Parameter(treadle.ones(2), requires_grad=False)
    first, second, still_frozen, result = round_trip([weight, weight, frozen, weight * 2])
    assert first is second
    assert_same([first, still_frozen], [weight, frozen])
    (first * result).sum().backward()
    assert (first.grad.tolist(), result.grad.tolist()) == ([2, 2], [1, 1])


@pytest.fixture
def safetensors():
    pytest.importorskip("safetensors.numpy")
    return sys.modules["safetensors"]


def test_the_safetensors_package_reads_a_state_dict_by_its_keys(safetensors, tmp_path):
    state = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2)).state_dict()
    treadle.save(state, tmp_path / "model.pt")
    arrays = safetensors.numpy.load_file(tmp_path / "model.pt")
    assert arrays.keys() == state.keys()
    for name, tensor in state.items():
        assert_same(arrays[name], tensor.numpy())


def test_the_safetensors_package_opens_any_checkpoint(safetensors, tmp_path):
    state = {**state_of_every_kind(), "model.weight": treadle.ones(1), "__metadata__": treadle.ones(1)}
    treadle.save(state, tmp_path / "all.pt")
    with safetensors.safe_open(tmp_path / "all.pt", "numpy") as file:
        assert {"model.weight", "model.weight#2", "__metadata__#2"} <= set(file.keys())
        assert file.get_tensor("complex").tolist() == [[1, 2]]
    assert_same(treadle.load(tmp_path / "all.pt"), state)


def test_files_of_the_safetensors_package_load(safetensors):
    arrays = {"b": np.array([True, False]), "a": np.arange(6, dtype=np.float16).reshape(2, 3), "c": np.zeros((0, 3))}
    state = treadle.load(io.BytesIO(safetensors.numpy.save(arrays, metadata={"format": "pt"})))
    assert_same({name: state[name].numpy() for name in arrays}, arrays)


def test_checkpoints_can_follow_each_other_in_a_file_object():
    file = io.BytesIO(b"start")
    file.seek(5)
    for state in (treadle.ones(300_000), {"a": 1}):
        treadle.save(state, file)
    file.seek(5)
    assert treadle.load(file).sum() == 300_000
    assert treadle.load(file) == {"a": 1}


def test_a_pipe_serves_as_a_file():
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as file:
        treadle.save([treadle.ones(3)], file)
    with open(reading, "rb") as file:
        assert_same(treadle.load(file), [treadle.ones(3)])


def saved_on_absent_gpu():
    header, body = split(saved({"w": treadle.ones(2)}))
    metadata = header["__metadata__"]
    metadata["treadle.checkpoint"] = metadata["treadle.checkpoint"].replace('"entry"', '"device":"cuda:99","entry"')
    return io.BytesIO(join(header, body))


@pytest.mark.parametrize(
    "map_location", ["cpu", treadle.device("cpu"), {"cuda:99": "cpu"}, lambda storage, location: storage]
)
def test_map_location_brings_tensors_from_an_absent_device(map_location):
    assert_same(treadle.load(saved_on_absent_gpu(), map_location), {"w": treadle.ones(2)})


@pytest.mark.parametrize("map_location", [None, {"cuda:0": "cpu"}, lambda storage, location: None])
def test_an_absent_device_is_named(map_location):
    with pytest.raises(RuntimeError, match=r"cuda:99.*map_location"):
        treadle.load(saved_on_absent_gpu(), map_location)


def test_map_location_moves_tensors_but_not_arrays(device):
    tensor, array = round_trip([treadle.ones(2), np.ones(2)], map_location=device)
    assert tensor.device.type == device
    assert_same(array, np.ones(2))


class Marked(nn.Parameter):
    pass


def test_a_whole_module_needs_trust():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout(), nn.Linear(2, 2)).eval()
    model[2].weight = model[0].weight
    model[2].bias = Marked(treadle.ones(2))
    model[2].bias.note = "kept"
    state = {"model": model, "optimizer": treadle.optim.SGD(model.parameters(), lr=0.1)}
    for options in ({}, {"weights_only": True}):
        with pytest.raises(pickle.UnpicklingError, match=r"Sequential.*weights_only=False"):
            round_trip(state, **options)

    loaded = round_trip(state, weights_only=False)
    copy, x = loaded["model"], treadle.randn(3, 2)
    assert_same(copy(x), model(x))
    assert copy[2].weight is copy[0].weight is loaded["optimizer"].param_groups[0]["params"][0]
    assert (type(copy[2].bias), copy[2].bias.note) == (Marked, "kept")


def test_other_objects_and_cycles_need_trust():
    cycle = [treadle.ones(1)]
    cycle.append(cycle)
    for state in (cycle, argparse.Namespace(lr=0.1), np.array([None])):
        with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
            round_trip(state)
    loaded = round_trip(cycle, weights_only=False)
    assert loaded[1] is loaded


class Run:
    """Training that draws on everything that a checkpoint has to restore."""

    def __init__(self, seed, device):
        treadle.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 1))
        self.model.to(device)
        self.optimizer = treadle.optim.AdamW(self.model.parameters(), lr=0.03)
        self.scheduler = treadle.optim.lr_scheduler.MultiStepLR(self.optimizer, [1, 3], gamma=1 / 3)
        inputs = treadle.arange(96.0, device=device).reshape(24, 4).sin()
        dataset = treadle.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))
        self.loader = treadle.utils.data.DataLoader(dataset, batch_size=6, shuffle=True)

    def train(self, epochs):
        for _ in range(epochs):
            for inputs, targets in self.loader:
                self.optimizer.zero_grad()
                nn.functional.mse_loss(self.model(inputs), targets).backward()
                self.optimizer.step()
            self.scheduler.step()
        parts = {name: getattr(self, name).state_dict() for name in ("model", "optimizer", "scheduler")}
        return {**parts, "random": treadle.get_rng_state()}


def test_resumed_training_continues_bit_for_bit(tmp_path, device):
    unbroken = Run(1, device).train(5)
    treadle.save(Run(1, device).train(2), tmp_path / "run.pt")

    run = Run(2, device)
    checkpoint = treadle.load(tmp_path / "run.pt")
    treadle.set_rng_state(checkpoint.pop("random"))
    for name, state in checkpoint.items():
        getattr(run, name).load_state_dict(state)
    assert_same(run.train(3), unbroken)


def test_overlapping_views_store_only_the_elements_that_they_span(tmp_path, safetensors):
    x = treadle.arange(100.0)
    treadle.save({"a": x[80:95], "b": x[90:], "apart": x[40:50]}, tmp_path / "views")
    stored = safetensors.numpy.load_file(tmp_path / "views")
    assert sorted(array.tolist() for array in stored.values()) == [list(range(40, 50)), list(range(80, 100))]
