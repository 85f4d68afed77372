"""A server's XLA devices, and a CUDA device on the stand-in of tests/cuda."""

import os
import sys

import numpy as np
import pytest

import treadle
import treadle.nn.functional as F
from processes import BUILD
from raw import SYNCHRONIZE, Client, node, view
from serving import Server

STAND_IN = BUILD / "tests/cuda/stand_in"
ENVIRONMENTS = {
    "xla": {"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": "2", "VIRTUAL_ENV": sys.prefix},
    "cuda": {"LD_LIBRARY_PATH": f"{STAND_IN}{os.pathsep}{os.environ.get('LD_LIBRARY_PATH', '')}"},
}


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def served(request, tmp_path_factory):
    """The server, and its last device of one type."""
    if request.param == "cuda" and not (STAND_IN / "libcuda_stand_in.so").exists():
        pytest.skip("needs the CUDA toolkit")
    with Server(
        env=ENVIRONMENTS[request.param] | {"TREADLE_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    ) as server:
        found = [d for d in server.devices() if treadle.remote.origin(d).device.type == request.param]
        assert found, server.log()
        yield server, found[-1]
        assert server.stop() == 0, server.log()


def test_training_follows_the_cpu(served):
    def losses(device):
        treadle.manual_seed(0)
        weight, x, y = (t.to(device) for t in (treadle.randn(6, 3), treadle.randn(8, 6), treadle.randint(3, (8,))))
        optimizer = treadle.optim.SGD([weight.requires_grad_()], lr=0.5)
        for _ in range(4):
            optimizer.zero_grad()
            loss = F.cross_entropy(x @ weight, y)
            loss.backward()
            optimizer.step()
            yield loss.item()

    assert list(losses(served[1])) == pytest.approx(list(losses("cpu")), rel=1e-5)


def test_what_the_device_lacks_runs_on_the_client(served):
    before = treadle.stats()["fallbacks"]
    values = treadle.linalg.eigvals(treadle.tensor([[2.0, 1], [0, 3]]).to(served[1]))
    assert values.tolist() == [2, 3] and treadle.stats()["fallbacks"] == before + 1


def test_a_fault_in_a_loop_reaches_only_its_own_client(served):
    server, device = served
    table, start = (treadle.tensor(values).to(device) for values in ([1, 2, 9], [0]))
    assert treadle.repeat(3, lambda index: table[index], start).tolist() == [9]
    treadle.repeat(8, lambda index: table[index], start)
    treadle._C.memory_use(device)
    with Client(server) as other:
        assert other.ask({"device": server.devices().index(device), **SYNCHRONIZE}).HasField("done")
    with pytest.raises(IndexError, match="index 9"):
        start.cpu()
    assert start.tolist() == [0]


def test_indices_and_unset_memory_are_confined(served):
    server, device = served
    inputs = [node("input", [3]), node("input", [2], dtype="int64")]
    take = node("gather", [2], view(0, [3]), view(1, [2], "int64"), attributes=[1])
    arrays = [np.array([1, 2, 3], "float32"), np.array([2**40, -9], "int64")]
    with Client(server) as client:
        taken, empty = client.compute(
            [*inputs, take, node("empty", [3])], arrays, device=server.devices().index(device)
        )
    assert (taken.tolist(), empty.tolist()) == ([3, 1], [0, 0, 0])


def test_a_large_tensor_streams(served):
    x = treadle.arange(1_500_001, dtype=treadle.float32)
    assert treadle.equal(x.to(served[1]).cpu(), x)
