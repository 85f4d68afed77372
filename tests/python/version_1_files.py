"""Made the files in data/ that test_version_1.py reads, with the answers that eager code and sessions gave then.

Those files stand for the ones that users have saved, so they are never made again: this writes only what is absent.
"""

import copy
import gzip
import io
import math
from pathlib import Path

import numpy as np

import treadle
import treadle.graph as tf
from op_harness import flatten, samples
from treadle import jit, nn, optim

DATA = Path(__file__).with_name("data")
ROWS = [[1.0, -2.0], [0.5, 3.0], [2.0, 0.25]]


def load(name, **options):
    return treadle.load(io.BytesIO(gzip.decompress((DATA / name).read_bytes())), **options)


def stored_call(program, inputs, outputs):
    file = io.BytesIO()
    program.save(file)
    return {"program": file.getvalue(), "inputs": inputs, "outputs": [output.detach().clone() for output in outputs]}


def traced_call(function, *inputs):
    def copies():
        return tuple(x.clone() for x in inputs)

    call = stored_call(jit.trace(function, copies(), check_trace=False), inputs, [])
    treadle.manual_seed(0)
    return call | {"outputs": [output.detach().clone() for output in flatten(function(*copies()))]}


def each_op():
    from op_records import all_records

    calls = {}
    for op in all_records():
        sample = next(samples(op, ["float32" if "float32" in op.dtypes else op.dtypes[0]]))

        def function(*tensors, sample=sample):
            return flatten(sample.call(treadle, "cpu", tensors))

        results = function(*sample.tensors(treadle, "cpu"))
        if all(isinstance(result, treadle.Tensor) for result in results) and "empty" not in op.name:
            calls[op.name] = traced_call(function, *sample.tensors(treadle, "cpu"))
    return calls


def each_layout():
    """What relied on row-major results, and on the parts of complex numbers being copies."""

    def write_through_view(x):
        y = x.t() * 2
        y.view(-1)[:2] = 7
        y.flatten()[3:].add_(1)
        y.contiguous()[0].neg_()
        return y

    def write_to_what_was_no_copy(x):
        y = x.t()
        nn.functional.dropout(y.float(), training=False).view(treadle.float32)[0].zero_()
        return x, y.clone().view(-1), treadle.zeros_like(y).view(2, -1), y.double().view(-1)

    def images(x):
        last = x.view(1, 1, 3, 2).expand(1, 2, 3, 2).contiguous().permute(0, 3, 1, 2)
        results = nn.functional.conv2d(last, treadle.ones(2, 2, 1, 1)), treadle.cat([last, last]), last.flip(1)
        return [y.view(-1) for y in (*results, nn.functional.max_pool2d(last, 1), nn.functional.pad(last, [1, 1]))]

    def parts(x):
        z = treadle.complex(x, -x).t()
        real, pairs, joined = z.real, treadle.view_as_real(z), treadle.view_as_complex(x.t()[:, 1:])
        z *= 2
        x += 1
        z.imag[0] = 5
        pairs.view(-1)[0] = 9
        return z, real.view(-1), pairs, joined

    def in_a_loop(x):
        return treadle.repeat(3, lambda y: (y.t() + 1).view(3, 2), [x])

    functions = write_through_view, write_to_what_was_no_copy, images, parts, in_a_loop
    return {function.__name__: traced_call(function, treadle.tensor(ROWS)) for function in functions}


class Rounded(treadle.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3


def each_construct():
    def slope(x):
        x = x.detach().requires_grad_()
        return treadle.autograd.grad((Rounded.apply(x) * x).sum(), x)

    def modes(x):
        with treadle.no_grad(), treadle.autocast("cpu", treadle.bfloat16):
            return x @ x.T

    def writes(x):
        x[1:, ::2] = x[0, 1]
        treadle.mul(x, 2j, out=(y := treadle.zeros(3, 2, dtype=treadle.complex64)))
        return x.add_(1), y

    def sizes(x):
        n = x.size(0)
        scale = (n % 2 - n**0.5) * math.ceil(n / 2) * math.floor(n / 2) * max(n, 2)
        return x[: (n + 1) // 2] * scale / x.numel() if n > 1 else x

    def reads(x):
        return x.data[: x.argmax(0)[0]] * x.squeeze().dim()

    def blocks(x):
        return treadle.batch_parallel(lambda row: row - row.mean(), treadle.repeat(3, lambda y: y.sin() + x, [x]), 3)

    functions = {function.__name__: function for function in (slope, modes, writes, sizes, reads, blocks)}
    layers = [nn.BatchNorm1d(2), nn.LSTM(2, 3), nn.GRUCell(2, 3), nn.TransformerEncoderLayer(2, 1, 4)]
    functions |= {type(layer).__name__: layer for layer in layers}
    return {name: traced_call(function, treadle.tensor(ROWS)) for name, function in functions.items()}


def each_node():
    from test_graph_ops import CASES, CLASSES, N, W, X, Y

    images = "tf.reshape(x, [-1, 3, 4, 1])"
    sources = [source for source, *_ in CASES] + [
        f"tf.nn.conv2d({images}, W.reshape(2, 2, 1, 3), [1, 2, 2, 1], 'SAME')",
        f"tf.nn.max_pool({images}, 2, 2, 'SAME') - tf.nn.avg_pool({images}, 2, 2, 'SAME')",
        "tf.gradients(tf.reduce_min(x * y, 1), x)[0]",
        "tf.tpu.repeat(3, lambda z: z * y, [x])[0]",
        "tf.nn.dropout(x, rate=0.5) + tf.random_uniform([4]) + tf.random_normal([4]) + tf.truncated_normal([4])",
        "x @ tf.Variable(W)",
        "tf.nn.leaky_relu(-x, y[0, 0])",
    ]
    calls = {}
    for source in sources:
        with tf.Graph().as_default(), tf.Session() as session:
            x, y = (tf.placeholder(tf.float32, [None, 4]) for _ in range(2))
            n = tf.placeholder(tf.int32, [None])
            node = eval(source, {"tf": tf, "np": np, "x": x, "y": y, "n": n, "Y": Y, "W": W, "CLASSES": CLASSES})
            session.run(tf.global_variables_initializer())
            treadle.manual_seed(0)
            output = treadle.tensor(session.run(node, {x: X, y: Y, n: N}))
            inputs = [treadle.tensor(array) for array in (X, Y, N)]
            calls[source] = stored_call(session.to_program([x, y, n], node), inputs, [output])
    return calls


def each_module():
    from layer_records import LAYERS

    calls = {}
    for number, record in enumerate(layer for layer in LAYERS if layer.name != "SelfAttention"):  # a local class
        module, sample = record.build(nn).double().eval(), record.sample()
        args, kwargs = sample.arguments(sample.tensors(treadle, "cpu"), None, None)
        calls[f"{record.name} {number}"] = {"module": module, "args": args, "kwargs": kwargs}
    x = treadle.tensor(ROWS)
    calls["Program"] = {"module": jit.trace(nn.Linear(2, 2), x), "args": (x,), "kwargs": {}}
    for call in calls.values():
        call["outputs"] = [y.detach() for y in flatten(call["module"](*call["args"], **call["kwargs"]))]
    return calls


class Training:
    """All that a script keeps in its checkpoints."""

    OPTIMIZERS = ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "LBFGS")

    def __init__(self, name):
        options = {"SGD": {"momentum": 0.9}, "Adam": {"amsgrad": True}, "LBFGS": {"max_iter": 1}}.get(name, {})
        self.model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2))
        self.optimizer = getattr(optim, name)(self.model.parameters(), lr=0.1, **options)
        self.scheduler = optim.lr_scheduler.StepLR(self.optimizer, 3, 0.5)

    def loss(self):
        self.optimizer.zero_grad()
        loss = (self.model(treadle.tensor(ROWS)) - treadle.rand(3, 2)).square().mean()
        loss.backward()
        return loss

    def train(self):
        for _ in range(2):
            self.optimizer.step(self.loss)
            self.scheduler.step()
        return self.model.state_dict()

    def state_dict(self):
        return {name: part.state_dict() for name, part in vars(self).items()} | {"random": treadle.get_rng_state()}

    def load_state_dict(self, state):
        for name, part in vars(self).items():
            part.load_state_dict(state[name])
        treadle.set_rng_state(state["random"])


def each_training():
    runs = {}
    for name in Training.OPTIMIZERS:
        training = Training(name)
        training.train()
        runs[name] = {"saved": copy.deepcopy(training.state_dict()), "later": training.train()}
    return runs


def graph_training():
    """The weights, and a step of Adam on them, in the default graph."""
    weights = tf.Variable([1.0, 2.0], name="layer/weights")
    step = tf.train.get_or_create_global_step()
    return weights, tf.train.AdamOptimizer(0.5).minimize(tf.reduce_sum(weights**2), step)


def save_graph_training(folder):
    with tf.Graph().as_default(), tf.Session() as session:
        _, train = graph_training()
        saver = tf.train.Saver()
        session.run(tf.global_variables_initializer())
        for step in (1, 2):
            session.run(train)
            saver.save(session, folder / "model.ckpt", step)


if __name__ == "__main__":
    for contents in (each_op, each_layout, each_construct, each_node, each_module, each_training):
        path = DATA / f"{contents.__name__}_v1.safetensors.gz"
        if not path.exists():
            treadle.manual_seed(0)
            treadle.save(contents(), file := io.BytesIO())
            path.write_bytes(gzip.compress(file.getvalue(), mtime=0))
    if not (DATA / "saver_v1").exists():
        save_graph_training(DATA / "saver_v1")
