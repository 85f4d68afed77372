"""Whatever one client does, the server goes on serving the others, and gets its memory back."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import treadle
from raw import (
    HELLO,
    SYNCHRONIZE,
    Client,
    Refused,
    define,
    endless_loop,
    eventually,
    grpc,
    node,
    run,
    scalar,
    upload,
    view,
)
from serving import Server

#: The CPU's allocator counts blocks from 64 KiB on.
LARGE = np.ones(1 << 17, "float32")
FOUR = np.arange(4, dtype="float32")
INPUT = node("input", [4])
COPY = [INPUT, node("copy", [2], view(0, [2], argument=0, strides=[2]))]
NEGATE = [node("input", [4], held=False), node("neg", [4], view(0, [4]))]
CARRY = {"carries": [{"input": 0, "result": 1}]}


@pytest.fixture(autouse=True)
def bystanders(server, device):
    """A client with a tensor, and another that watches the server's memory."""
    kept = treadle.arange(100_000, device=device)
    treadle.synchronize(device)
    with Client(server) as watcher:
        before = watcher.device_memory()
        yield lambda: watcher.device_memory()[0] > before[0]
        eventually(lambda: watcher.device_memory() == before)
    assert (kept * 2).sum().item() == 99_999 * 100_000


def batch(*nodes, arguments=0):
    return [define(1, [INPUT, *nodes], arguments)]


MALFORMED = {
    "a hello must come first, and only once": [HELLO],
    "no known kind": [{}],
    "there is no device 99": [{"device": 99, **SYNCHRONIZE}],
    "no tensor 5": [{"read": {"tensor": 5, "length": 4}}],
    "no tensor 6": [{"free_tensors": {"ids": [6]}}],
    "no batch 3": [run(3, [])],
    "tensor 1 already": upload(1, FOUR),
    "of 20 bytes from 0": [{"read": {"tensor": 1, "length": 20}}],
    "of 8 bytes from 18446744073709551612": [{"read": {"tensor": 1, "offset": 2**64 - 4, "length": 8}}],
    "more than its 16 bytes": [upload(2, FOUR)[0], {"elements": bytes(17)}],
    "must follow its creation": [upload(2, LARGE)[0], {"read": {"tensor": 2, "length": 4}}],
    "no elements, or too many": [{"create": {"tensor": 2, "count": 2**62}}],
    "40 is no dtype": [{"create": {"tensor": 2, "count": 1, "dtype": 40}}],
    "300 is no primitive": batch({"prim": 300}),
    "no earlier node": batch(node("neg", [4], view(1, [4]))),
    "not all of its source": batch(node("neg", [5], view(0, [5]))),
    "not the dtype of its source": batch(node("neg", [4], view(0, [4], "float64"), dtype="float64")),
    "larger than its source": batch(node("neg", [3], view(0, [3], argument=0, strides=[2])), arguments=1),
    "a stride is out of range": batch(node("neg", [2], view(0, [2], argument=0, strides=[-1])), arguments=1),
    "argument that is not there": batch(node("copy", [4], scalar(1, [4])), arguments=1),
    "the number of operands": batch(node("add", [4], view(0, [4]))),
    r"\(reduce_sum\): the shapes": batch(node("reduce_sum", [1], view(0, [4]), attributes=[1, 8, 1])),
    "overlaps itself": batch(
        node("update", [4], view(0, [4]), scalar(0, [2]), view(0, [2], argument=0, strides=[0])), arguments=1
    ),
    "the number of results": batch(node("lu", [1, 2, 2], view(0, [1, 2, 2]))),
    r"the offset 2 is outside \[0, 1\]": [define(1, COPY, 1), run(1, [1, 2], [1]), run(1, [1, 3], [2])],
    "the offset -1": [define(1, COPY, 1), run(1, [1, 2], [-1])],
    "0 arguments in place of 1": [define(1, COPY, 1), run(1, [1, 2])],
    "dtype and size of its input": [define(1, COPY, 1), run(1, [7, 2], [0])],
    "1 tensors in place of 2": [define(1, COPY, 1), run(1, [1], [0])],
    "no tensor 1": [define(1, [INPUT, NEGATE[0], node("add", [4], view(0, [4]), view(1, [4]))]), run(1, [1, 1, 2])],
    "for 2 rounds": [define(1, NEGATE), run(1, [1, 2], rounds=2)],
    "cannot carry node 0": [define(1, COPY, 1, loop=CARRY)],
    "must carry all": [define(1, NEGATE, loop={})],
    "cannot count with argument 0": [
        define(
            1,
            [NEGATE[0], node("copy", [4], view(0, [4], argument=0, strides=[0]))],
            1,
            loop=CARRY | {"counters": [{"argument": 0, "step": 1}]},
        )
    ],
    "at most 65536 nodes": batch(*[{}] * 65536),
    "at most 4096 batches": [define(number, []) for number in range(4097)],
}


@pytest.mark.parametrize("reason", MALFORMED)
def test_a_malformed_request_ends_its_call(server, reason):
    with Client(server) as client, pytest.raises(Refused, match=f"INVALID_ARGUMENT: .*{reason}"):
        client.ask(*upload(1, FOUR), *upload(7, LARGE), *MALFORMED[reason], SYNCHRONIZE)


@pytest.mark.parametrize("message", [b"\xff" * 100, bytes(5 << 20)], ids=["garbage", "oversized"])
def test_an_unreadable_message_ends_its_call(server, message):
    with Client(server) as client, pytest.raises(Refused, match=r"unreadable|larger than max"):
        client.send(*upload(1, LARGE))
        client.send_bytes(message)
        client.ask(SYNCHRONIZE)


def test_a_compressed_message_is_not_unpacked(server):
    with pytest.raises(Refused, match="disabled"), Client(server, None, compression=grpc.Compression.Gzip) as client:
        client.ask(HELLO, *upload(1, LARGE))


def test_the_handshake_settles_the_version(server):
    with Client(server, {"hello": {"version": 9}}) as newer:
        assert newer.welcome.version == 2
    with Client(server, None) as older, pytest.raises(Refused, match="speaks version 1, and the server 2"):
        older.ask({"hello": {"version": 1}})


def test_an_id_means_nothing_to_another_client(server):
    with Client(server) as owner:
        owner.ask(*upload(1, FOUR), define(1, NEGATE), SYNCHRONIZE)
        for theft in ({"read": {"tensor": 1, "length": 4}}, {"free_tensors": {"ids": [1]}}, run(1, [1, 2])):
            with Client(server) as thief, pytest.raises(Refused, match=r"this client has no (tensor|batch) 1"):
                thief.ask(theft)
        with Client(server) as other:
            other.ask(*upload(1, -FOUR), SYNCHRONIZE)
        assert owner.read(1, "float32", 4).tolist() == [0, 1, 2, 3]


def first_failure(client, *commands):
    failure = client.ask(*commands, SYNCHRONIZE).failure
    assert client.ask(SYNCHRONIZE).HasField("done")
    return failure.DESCRIPTOR.fields_by_name["kind"].enum_type.values_by_number[
        failure.kind
    ].name, failure.message.decode()


def test_memory_is_limited_with_scratch_included(server):
    rows = 40_000_000
    ones = node("copy", [1, rows], scalar(0, [1, rows]), held=False)
    scan = node("scan_sum", [rows], view(0, [rows]), attributes=[1, rows, 1], held=False)
    only_in_the_arena = [ones, scan, node("reduce_max", [1], view(1, [rows]), attributes=[1, rows, 1])]
    rows = 15_000_000
    ones = node("copy", [1, rows], scalar(0, [1, rows]), held=False)
    only_in_a_kernel = [ones, node("arg_sort", [1, rows], view(0, [1, rows]), dtype="int64", attributes=[0, rows])]
    beyond_any_machine = [node("empty", [2**56], dtype="complex128")]
    with Client(server) as client:
        for number, nodes in enumerate([only_in_the_arena, only_in_a_kernel, beyond_any_machine]):
            kind, message = first_failure(client, define(number, nodes, 1), run(number, [number], [0]))
            assert kind == "ERROR_OUT_OF_MEMORY" and "of the 268435456 that it may" in message
        assert b"never computed" in client.ask({"read": {"tensor": 0, "length": 4}}).failure.message
        assert client.ask(*upload(9, FOUR), SYNCHRONIZE).HasField("done")


def test_what_a_compiled_batch_keeps_is_counted(server):
    image = [1, 1 << 18, 1, 1]
    ones = node("copy", image, scalar(0, image), held=False)
    nodes = [ones, node("conv", [1] * 4, view(0, image), view(0, image), attributes=[1, 1, 1, 1, 0, 0, 1, 1, 1, 0])]
    with Client(server) as client:
        assert client.ask(define(1, nodes, 1), run(1, [1], [0]), {"measure": {}}).memory.allocated == 4 + (2 << 20)
        assert client.ask({"forget_batches": {"ids": [1]}}, {"measure": {}}).memory.allocated == 4


def test_an_upload_past_the_limit_is_dropped():
    with Server("--client-memory", "800KiB") as server, Client(server) as client:
        kind, message = first_failure(client, *upload(1, LARGE), *upload(2, LARGE))
        assert kind == "ERROR_OUT_OF_MEMORY" and "holds 524288 of the 819200" in message
        assert client.read(1, "float32", 2).tolist() == [1, 1]


def test_work_without_end_is_refused(server):
    total = node("reduce_sum", [1], view(0, [2**55], argument=0, strides=[0]), attributes=[1, 2**55, 1])
    with Client(server) as client:
        _, message = first_failure(client, *upload(1, FOUR), define(1, [INPUT, total], 1), run(1, [1, 2], [0]))
        assert "more than an hour" in message


def test_an_index_cannot_leave_its_array(server):
    starts = np.array([-(2**63), 2**40], "int64")
    inputs = [INPUT, node("input", [2], dtype="int64")]
    take = node("gather", [2, 2], view(0, [4]), view(1, [2], "int64"), attributes=[2])
    put = node("scatter", [4], view(0, [4]), view(1, [2], "int64"), view(0, [4]), attributes=[2, 1])
    window = [3, 3, 1, 1, 1, 1, 1, 1, 1, 0]
    unpool = node("max_pool_grad", [1, 2, 2], view(0, [1, 2, 2]), view(1, [1, 2, 2], "int32"), attributes=window)
    with Client(server) as client:
        taken, doubled = client.compute([*inputs, take, put], [FOUR, starts])
        assert taken.tolist() == [[0, 1], [2, 3]] and doubled.tolist() == [0, 2, 4, 6]
        positions = np.array([0, -(2**31), 2**31 - 1, 4], "int32")
        (gradient,) = client.compute([INPUT, node("input", [4], dtype="int32"), unpool], [FOUR, positions])
        assert gradient.ravel().tolist() == [0, 0, 0, 5]


def test_memory_that_another_client_has_freed_is_never_shown(server):
    n = 256
    square = [1, n, n]
    matrix = [node("input", [n * n]), view(0, square)]
    status = node("result", [1], dtype="int32", held=False)
    nans = np.full(n * n, np.nan, "float32")
    with Client(server) as owner, Client(server) as client:

        def after_a_secret(nodes, inputs):
            for count in (n * n, 2 * n * n):
                owner.send(*upload(1, np.full(count, 1234, "float32")), {"free_tensors": {"ids": [1]}})
            owner.ask(SYNCHRONIZE)
            return client.compute(nodes, inputs)[-1]

        assert not after_a_secret([node("empty", square)], []).any()
        assert not after_a_secret([node("empty", square, dtype="complex64")], []).any()
        least = node("arg_sort", [n, n], view(0, [n, n]), dtype="int64", attributes=[0, 1])
        assert not after_a_secret([matrix[0], least], [nans]).any()
        eigh = node("eigh", [1, n], matrix[1], attributes=[1])
        assert not after_a_secret([matrix[0], eigh, node("result", square), status], [nans]).any()


def test_a_client_that_leaves_in_a_loop(server, device, bystanders):
    with Client(server) as client:
        client.send(*endless_loop())
        eventually(bystanders)
        assert treadle.ones(3, device=device).sum().item() == 3


def test_a_client_that_stalls_holds_up_nobody(server, device, bystanders):
    with Client(server) as mute, Client(server) as deaf:
        mute.send(upload(1, LARGE)[0], {"elements": bytes(8)})
        deaf.send(*upload(1, LARGE), *[{"read": {"tensor": 1, "length": LARGE.nbytes}}] * 1000)
        eventually(bystanders)
        assert treadle.ones(3, device=device).sum().item() == 3


TRAIN_FOREVER = """
import sys, treadle
device = treadle.remote.connect(sys.argv[1])[0]
model = treadle.nn.Linear(512, 512).to(device)
optimizer = treadle.optim.AdamW(model.parameters())
while True:
    model(treadle.randn(256, 512).to(device)).square().mean().backward()
    optimizer.step()
"""


def test_a_client_that_is_killed_in_a_step(server, bystanders):
    with subprocess.Popen([sys.executable, "-c", TRAIN_FOREVER, server.address]) as client:
        try:
            eventually(bystanders)
        finally:
            client.kill()
    assert client.returncode == -signal.SIGKILL


def test_the_number_of_clients_is_limited():
    with Server("--max-clients", 1) as server:
        with Client(server), pytest.raises(ConnectionError, match=f"{server.address}: it has its limit of 1 clients"):
            server.devices()

        def has_room():
            try:
                return server.devices()
            except ConnectionError:
                return False

        eventually(has_room)
