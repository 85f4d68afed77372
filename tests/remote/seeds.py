"""Valid requests that use every primitive, as the real client sends them. `seeds.py FOLDER` writes them to files."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "python"))

import treadle
import treadle.nn.functional as F
from raw import ATTACH, SERVICE, Request, channel_to, grpc
from serving import Server
from treadle import linalg

UNARY = "neg abs floor ceil round trunc sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh"


def with_gradients(function, *inputs):
    result = function(*(x.requires_grad_() for x in inputs))
    return result.detach(), *treadle.autograd.grad(result, inputs, result.detach())


def written(x, key, value):
    x[key] = value
    return [x]


def looped(x):
    return treadle.repeat(9, lambda y: y[(y.sum(1) > 9).long()] + treadle.rand_like(y), [x])


#: Each takes a maker of random tensors, and gives results.
PROGRAMS = [
    lambda r: [sum(getattr(r(3), name)() for name in f"{UNARY} tanh erf erfc lgamma".split())],
    lambda r: [r(2, 3).atan2(r(3)).hypot(r(2, 1)).pow(r(3)).fmod(2).maximum(r(3)).minimum(r(3)) / 3 - 1],
    lambda r: [treadle.where(~(r(3) < 0.5) ^ (r(3) <= 0.5) | (r(3) == 0) & (r(3) != 0), r(3), 2)],
    lambda r: [(r(5) * 9).int() // (r(5) * 9 + 1).int(), r(5).half().bfloat16().double()],
    lambda r: [treadle.complex(r(2, 3), r(2, 3)).t() * 2j, r(4, 3).flip(0)[1:]],
    lambda r: [treadle.rand_like(r(7)) + treadle.arange(7, device=r(1).device)],
    lambda r: [r(4, 5).softmax(1), r(3, 4, 5).prod(1), r(3, 4).amin(0), r(3, 1).expand(3, 5000).sum(1)],
    lambda r: [treadle.cat([r(2, 3), r(2, 4)], 1)],
    lambda r: written(r(4, 5), (slice(1, 3), slice(None, None, 2)), r(3)),
    lambda r: with_gradients(lambda x: x[(r(4) * 5).long()], r(5, 3)),
    lambda r: written(r(5, 3), (r(2) * 5).long(), r(2, 3)),
    lambda r: [r(3, 4).cumsum(0), r(3, 4).cumprod(1)],
    lambda r: [*r(3, 11).topk(2), treadle.searchsorted(r(2, 5).sort()[0], r(2, 3))],
    lambda r: with_gradients(treadle.matmul, r(2, 5, 7), r(2, 7, 6)),
    lambda r: [r(7, 5).half().t() @ r(7, 6).half(), r(3, 4).long() @ r(4, 2).long()],
    lambda r: with_gradients(lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 2), r(2, 4, 7, 6), r(6, 2, 3, 3)),
    lambda r: with_gradients(lambda x, w: F.conv1d(x, w, dilation=2), r(1, 3, 9), r(5, 3, 2)),
    lambda r: with_gradients(lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), r(2, 7, 6)),
    lambda r: with_gradients(lambda x: F.max_pool2d(x, 2) + F.avg_pool2d(x, 2), r(3, 5, 6)),
    lambda r: [linalg.solve(r(2, 3, 3), r(2, 3, 4)), linalg.det(r(3, 3))],
    lambda r: [linalg.cholesky(r(3, 3).tril() + treadle.eye(3, device=r(1).device) * 9), *linalg.qr(r(2, 4, 3))],
    lambda r: [*linalg.eigh(r(2, 3, 3)), *linalg.eig(r(4, 4))],
    lambda r: [*linalg.svd(r(2, 4, 3)), linalg.svdvals(r(3, 5).double())],
    lambda r: [treadle.fft.irfft(treadle.fft.fft(treadle.fft.rfft(r(2, 6, 3), dim=1), dim=0), dim=1)],
    lambda r: looped(r(4, 3)),
]


@contextlib.contextmanager
def recording_relay(server):
    """Gives an address in front of `server`, and a list that gets the commands of each call to it."""
    calls = []

    def relay(requests, context):
        commands = []
        calls.append(commands)

        def recorded():
            with contextlib.suppress(grpc.RpcError):
                for request in requests:
                    commands.extend(Request.FromString(request).commands)
                    yield request

        with contextlib.suppress(grpc.RpcError):
            yield from channel.stream_stream(ATTACH)(recorded())

    handler = grpc.method_handlers_generic_handler(SERVICE, {"Attach": grpc.stream_stream_rpc_method_handler(relay)})
    with ThreadPoolExecutor(len(PROGRAMS)) as threads, channel_to(server) as channel:
        front = grpc.server(threads, [handler], options=[("grpc.http2.max_ping_strikes", 0)])
        port = front.add_insecure_port("127.0.0.1:0")
        front.start()
        try:
            yield f"grpc://127.0.0.1:{port}", calls
        finally:
            front.stop(0).wait()


def record_seeds():
    """One request for each program, without the hello."""
    treadle.manual_seed(0)
    with Server("--insecure", "--max-clients", len(PROGRAMS)) as server, recording_relay(server) as (address, calls):
        for number, program in enumerate(PROGRAMS):
            # A token of its own gives each a connection of its own.
            device = treadle.remote.connect(address, token=f"seed{number}")[0]
            for result in program(lambda *shape, device=device: treadle.rand(shape).to(device)):
                result.cpu()
    return [Request(commands=commands[1:]) for commands in calls]


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for number, seed in enumerate(record_seeds()):
        Path(sys.argv[1], f"seed{number}").write_bytes(seed.SerializeToString())
