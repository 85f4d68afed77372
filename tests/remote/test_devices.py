"""A remote device is an ordinary one, and costs few messages."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
import treadle.nn.functional as F
from serving import Server
from treadle import nn
from treadle._C import memory_use, remote_traffic


def traffic_of(device, action):
    before = remote_traffic(device)
    action()
    return {name: count - before[name] for name, count in remote_traffic(device).items()}


def test_names_and_origins(server, device):
    assert device.type == "remote" and server.devices()[0] == device and device not in treadle.devices()
    assert treadle.remote.origin(str(device)) == (server.address, treadle.device("cpu"))
    info, local = treadle._C.device_info(device), treadle._C.device_info("cpu")
    assert (info.name, info.total_memory, info.free_memory) == (local.name, local.total_memory, 256 << 20)
    with pytest.raises(ValueError, match="cpu is not a remote device"):
        treadle.remote.origin("cpu")
    with Server() as other:
        far = other.devices()[0]
        assert far.index == server.devices()[-1].index + 1
        assert treadle.arange(3, device=device).to(far).tolist() == [0, 1, 2]


def trainer(model, device):
    model = copy.deepcopy(model).to(device)
    optimizer = treadle.optim.AdamW(model.parameters(), lr=0.01)

    def step(x, y):
        optimizer.zero_grad()
        F.cross_entropy(model(x.to(device)), y.to(device)).backward()
        optimizer.step()

    return model, step


def test_a_steady_step_is_one_message_and_gives_the_local_bits(device):
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 5)
    batches = [(treadle.randn(16, 1, 8, 8), treadle.randint(5, (16,))) for _ in range(24)]
    (near, step_near), (far, step_far) = (trainer(nn.Sequential(*layers), where) for where in ("cpu", device))
    warm_up = traffic_of(device, lambda: [step_far(*batch) for batch in batches[:4]])
    held = memory_use(device).allocated
    steady = traffic_of(device, lambda: [step_far(*batch) for batch in batches[4:]])
    inputs = 16 * (64 * 4 + 8)
    assert (steady["messages"], steady["waits"]) == (20, 0)
    assert steady["bytes"] / 20 - inputs < 2000 < warm_up["bytes"] / 4 - inputs, "a batch is sent only once"
    assert memory_use(device).allocated == held

    for batch in batches:
        step_near(*batch)
    for got, want in zip(far.state_dict().values(), near.state_dict().values(), strict=True):
        assert got.device == device and treadle.equal(got.cpu(), want)


def test_an_update_is_in_place(device):
    before = memory_use(device).allocated
    x = treadle.zeros(40 << 20, device=device)
    treadle.synchronize(device)
    treadle._C.reset_peak_memory(device)
    for _ in range(2):
        x += 1
        x[5:9] = 7
        treadle.synchronize(device)
    assert memory_use(device).peak < 161 << 20 and x[3:7].tolist() == [2, 2, 7, 7]
    del x
    assert memory_use(device).allocated == before


def test_a_loop_is_one_message(device):
    def body(x):
        return x * 0.5 + treadle.rand_like(x)

    def result(where):
        treadle.manual_seed(1)
        return treadle.repeat(300, body, [treadle.ones(8, device=where)])[0]

    assert result(device).tolist() == result("cpu").tolist()
    short, long = (traffic_of(device, lambda n=n: treadle.repeat(n, body, [result(device)])) for n in (30, 3000))
    assert long["messages"] < 20 and long["bytes"] < 2 * short["bytes"]


def test_a_large_tensor_streams():
    """`REMOTE_BYTES=2300000000` tries it past 2 GiB."""
    count = int(os.environ.get("REMOTE_BYTES", 20_000_003))
    x = treadle.arange(251, dtype=treadle.uint8).repeat(count // 251 + 1)[:count]
    with Server() as server:
        far = x.to(server.devices()[0])
        far += 1
        x += 1
        assert treadle.equal(far.cpu(), x) and treadle.equal(far[-3_000_001:].cpu(), x[-3_000_001:])


def test_an_error_comes_at_the_next_read_and_only_once(device):
    x = treadle.arange(4.0, device=device)
    cases = [
        (IndexError, "index 7", lambda: x[treadle.tensor([1, 7], device=device)]),
        (RuntimeError, "ZeroDivisionError", lambda: x.long() // x.long()),
        (treadle.linalg.LinAlgError, "cholesky: .*order 1", lambda: treadle.linalg.cholesky(x.view(2, 2))),
        (treadle.linalg.LinAlgError, "NaN", lambda: treadle.linalg.eig(x.view(2, 2) / 0)),
    ]
    for kind, message, fails in cases:
        fails()
        cases[1][2]()
        with pytest.raises(kind, match=message):
            (x + 1).cpu()
        assert x.sum().item() == 6


def test_a_fault_reaches_only_its_own_client(server, device):
    # Another name for the server makes another connection.
    address = server.address.replace("127.0.0.1", "localhost")
    other = treadle.remote.connect(address, token=server.token_file().read_text().strip())[0]
    assert other != device
    treadle.ones(2, device=other)[treadle.tensor([5], device=other)]
    memory_use(other)
    assert treadle.ones(2, device=device).sum().item() == 2
    with pytest.raises(IndexError, match="index 5"):
        treadle.synchronize(other)


def test_out_of_memory_loses_nothing(device):
    x = treadle.ones(4, device=device)
    too_large = [
        lambda: x.add_(treadle.ones(1 << 27, device=device).cumsum(0)[:4]).cpu(),
        lambda: treadle.empty(1 << 50, device=device)[0].item(),
        lambda: treadle.empty(1 << 27).to(device),
        # Only the server knows what a sort needs.
        lambda: treadle.ones(15_000_000, device=device).argsort()[0].item(),
    ]
    for action in too_large:
        with pytest.raises(treadle.OutOfMemoryError, match="of the 268435456 that it may"):
            action()
        assert x.tolist() == [1, 1, 1, 1]


def test_more_batches_than_the_server_keeps(device):
    """Each thread has a cache of its own, and together they pass the server's limit."""

    def work(first):
        for size in [*range(first, first + 500), first]:
            total = treadle.ones(size, device=device).sum()
            memory_use(device)
            assert size % 100 or total.item() == size

    with ThreadPoolExecutor(9) as threads:
        list(threads.map(work, range(500, 5000, 500)))


def test_a_saved_program_runs_there(device, tmp_path):
    model = nn.Sequential(nn.Embedding(9, 4), nn.LayerNorm(4), nn.Linear(4, 2)).eval()
    x = treadle.randint(9, (3, 5))
    treadle.jit.trace(model, x).save(tmp_path / "model")
    result = treadle.jit.load(tmp_path / "model", map_location=device)(x.to(device))
    assert result.device == device and treadle.equal(result.cpu(), model(x))
