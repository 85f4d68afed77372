"""A client that is built from protocol.proto and the table of primitives alone, and sends whatever it is told to."""

import os
import queue
import re
import subprocess
import time

# The tests' subprocesses only fork to exec.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, message_factory

from processes import ROOT

_protoc = ["protoc", "-I", ROOT / "src/backends/remote", "--descriptor_set_out=/dev/stdout", "protocol.proto"]
_files = descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(_protoc, timeout=60))
_messages = message_factory.GetMessages(_files.file)
Request, Reply, Command, Node = (_messages[f"treadle.remote.wire.{n}"] for n in ("Request", "Reply", "Command", "Node"))
SERVICE = "treadle.remote.wire.Devices"
ATTACH = f"/{SERVICE}/Attach"
#: The wire ids, by names such as "reduce_sum".
PRIMITIVES = {
    re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower(): int(number)
    for name, number in re.findall(r'{Prim::(\w+), "\w+", (\d+),', (ROOT / "src/ir/primitive.hpp").read_text())
}
HELLO = {"hello": {"version": 2}}
SYNCHRONIZE = {"synchronize": {}}


def channel_to(server):
    return grpc.insecure_channel(f"127.0.0.1:{server.port}", [("grpc.enable_http_proxy", 0)])


def authorization(server):
    return [("authorization", f"Bearer {server.token_file().read_text()}")]


def request(*commands):
    return Request(commands=commands).SerializeToString()


class Refused(Exception):
    def __init__(self, error):
        super().__init__(f"{error.code().name}: {error.details()}")


class Client:
    def __init__(self, server, hello=HELLO, **call_options):
        self._channel = channel_to(server)
        self._requests = queue.SimpleQueue()
        attach = self._channel.stream_stream(ATTACH, response_deserializer=Reply.FromString)
        self._replies = attach(
            iter(self._requests.get, None), timeout=120, metadata=authorization(server), **call_options
        )
        if hello:
            self.welcome = self.ask(hello).welcome

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._requests.put(None)
        self._channel.close()

    def send_bytes(self, message):
        self._requests.put(message)

    def send(self, *commands):
        self.send_bytes(request(*commands))

    def ask(self, *commands):
        self.send(*commands)
        try:
            return next(self._replies)
        except grpc.RpcError as error:
            raise Refused(error) from None

    def read(self, tensor, dtype, count):
        reply = self.ask({"read": {"tensor": tensor, "length": count * np.dtype(dtype).itemsize}})
        assert not reply.HasField("failure"), reply
        return np.frombuffer(reply.elements, dtype)

    def compute(self, nodes, inputs, arguments=(), device=0):
        """The held results of `nodes`, whose first nodes take the arrays `inputs`."""
        results = [node for node in nodes[len(inputs) :] if node["held"]]
        ids = list(range(len(inputs) + len(results)))
        for tensor, array in enumerate(inputs):
            self.send(*upload(tensor, array, device))
        self.send(define(0, nodes, len(arguments), device), run(0, ids, arguments))
        arrays = [
            self.read(tensor, node["dtype"].lower(), int(np.prod(node["shape"]))).reshape(node["shape"])
            for tensor, node in zip(ids[len(inputs) :], results)
        ]
        self.send({"free_tensors": {"ids": ids}}, {"forget_batches": {"ids": [0]}})
        return arrays

    def device_memory(self):
        """What the CPU's allocator has handed out, and what the server's accounts leave."""
        memory = self.ask({"measure": {}}).memory
        return memory.device_allocated, memory.free


def upload(tensor, array, device=0):
    create = {"tensor": tensor, "dtype": array.dtype.name.upper(), "count": array.size}
    return {"device": device, "create": create}, {"elements": array.tobytes()}


def node(prim, shape, *operands, dtype="float32", held=True, attributes=()):
    fields = {"shape": shape, "operands": operands, "held": held, "attributes": attributes}
    return {"prim": PRIMITIVES[prim], "dtype": dtype.upper(), **fields}


def view(source, shape, dtype="float32", **fields):
    return {"node": source, "shape": shape, "dtype": dtype.upper(), **fields}


def scalar(argument, shape, dtype="float32"):
    return {"argument": argument, "shape": shape, "dtype": dtype.upper()}


def define(batch, nodes, argument_count=0, device=0, **fields):
    return {"device": device, "define": {"batch": batch, "nodes": nodes, "argument_count": argument_count, **fields}}


def run(batch, tensors, arguments=(), rounds=1):
    return {"run": {"batch": batch, "tensors": tensors, "arguments": arguments, "rounds": rounds}}


def endless_loop(count=1 << 18):
    """Commands that keep a server busy, with memory, for as long as their client lives."""
    nodes = [node("input", [count], held=False), node("sin", [count], view(0, [count]))]
    loop = {"carries": [{"input": 0, "result": 1}]}
    return *upload(1, np.ones(count, "float32")), define(1, nodes, loop=loop), run(1, [1, 2], rounds=1 << 62)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
