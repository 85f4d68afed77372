"""`jit.trace`: what it records, what it refuses, and what it reports."""

import collections
import copy
import inspect
import io
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle
from treadle import jit, nn
from treadle.nn import functional as F
from treadle.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error::treadle.jit.TracerWarning")


@pytest.fixture(autouse=True)
def seeded():
    treadle.manual_seed(0)


def reloaded(program):
    file = io.BytesIO()
    program.save(file)
    return jit.load(io.BytesIO(file.getvalue()))


def assert_follows(function, *shapes):
    """Traces at the first shape, and runs the saved program at each."""
    program = reloaded(jit.trace(function, treadle.randn(shapes[0])))
    for shape in shapes:
        x = treadle.randn(shape)
        given, expected = x.clone(), x.clone()
        assert_close(program(given), function(expected), rtol=0, atol=0)
        assert_close(given, expected, rtol=0, atol=0)
    return program


# Sizes.


def unpacked(x):
    batch, rows, columns = x.shape
    return x.reshape(batch * rows, columns // 2, 2)


def divided_in_place(x):
    y = x.clone()
    view = y[0]
    y /= x.size(0)
    return view


def written_by_size(x):
    y = treadle.zeros(x.size(0) + 1, 3, 4)
    y[1 : x.size(0) + 1] = x
    y[x.size(0) - 1, 0] = x.numel()
    return y


SIZED = {
    "view": lambda x: x.view(x.size(0), -1),
    "division": lambda x: x.sum(0) / x.shape[0],
    "reflected": lambda x: x.shape[0] / x + x.size(0) ** 0.5 - (x < x.size(0) - 2).float(),
    "unpacked": unpacked,
    "sliced shape": lambda x: x.reshape(x.shape[:-1] + x.shape[-1:]) + treadle.ones(*x.size()[:2], 1),
    "numel": lambda x: x.sum() / x.numel() * x.shape[:2].numel() * math.prod(x.shape),
    "arithmetic": lambda x: x * (-x.size(0) // 2 + -x.size(0) % 3 + 2 ** x.size(0) + math.ceil(x.size(0) / 2)),
    "factories": lambda x: treadle.arange(x.size(0)) + treadle.full((x.size(0),), x.size(0)) + x.new_ones(x.size(0)),
    "subscripts": lambda x: x[: (x.size(0) + 1) // 2, None, ..., ::2].sum() + x[x.size(0) - 1, [0, 2]],
    "as a tensor": lambda x: x / treadle.tensor(x.size(0), dtype=treadle.float32).sqrt(),
    "in place": divided_in_place,
    "assignment": written_by_size,
    "keyword": lambda x: x.narrow(0, start=0, length=x.size(0)).add(1, alpha=x.size(0)),
    "floats": lambda x: F.interpolate(x, scale_factor=[x.size(0) / 1]),
    "isinstance": lambda x: x.view(x.size(0), -1) if isinstance(x.size(0), int) else None,
    "tensor as a number": lambda x: x[: (x > 0).sum() % 2 + 1].add(1, alpha=x.max()),
    "mask": lambda x: x[x > 0].view(1, -1) / x[x > 0].size(0),
    "nonzero": lambda x: treadle.ones((x > 0).nonzero().shape[0]),
    "squeeze": lambda x: x.sum(1).squeeze() * 2,
    "unchanged at one size": lambda x: (treadle.broadcast_tensors(x, ROW)[1], ROW * 2),
    "other dimensions fixed": lambda x: x / math.sqrt(x.size(-1)) * len(x[0]),
}
ROW = treadle.ones(1, 3, 4)


@pytest.mark.parametrize("function", SIZED.values(), ids=SIZED)
@pytest.mark.parametrize("batch", [1, 2])
def test_another_batch_size_works(function, batch):
    assert_follows(function, (batch, 3, 4), (5, 3, 4), (1, 3, 4))


PINNED = {
    "len": lambda x: x / len(x),
    "range": lambda x: sum(x[i] for i in range(x.size(0))),
    "int": lambda x: x * int(x.shape[0]),
    "sqrt": lambda x: x / math.sqrt(x.size(0)),
    "numpy": lambda x: x / np.sqrt(x.size(0)),
    "list": lambda x: treadle.stack([x] * x.size(0)),
    "key": lambda x: x * {4: 2}.get(x.size(0), 3),
    "tensor": lambda x: treadle.tensor(x.shape),
    "shift": lambda x: x * (1 << x.size(0)),
    "equal shapes": lambda x: x if x.shape == (4, 2) else -x,
}


@pytest.mark.parametrize("function", PINNED.values(), ids=PINNED)
def test_a_size_that_became_a_constant_is_refused_by_name(function):
    program = assert_follows(function, (4, 2))
    with pytest.raises(RuntimeError, match=r"x\.size\(0\), used at test_trace\.py:\d+, is 3, but .* where it is 4"):
        program(treadle.ones(3, 2))


def test_a_comparison_serves_every_size_on_its_side():
    program = assert_follows(lambda x: x.std(0) if 1 < x.size(0) else x[0], (4, 2), (2, 2), (9, 3))  # noqa: SIM300
    with pytest.raises(RuntimeError, match=r"is 1, but .* where it is > 1"):
        program(treadle.ones(1, 2))


@pytest.mark.parametrize("function", [lambda x: x.unbind(0), lambda x: x.split(2), lambda x: [row * 2 for row in x]])
def test_another_count_of_results_is_refused(function):
    program = assert_follows(function, (4, 2), (4, 3))
    with pytest.raises(RuntimeError, match="results, but the program expects"):
        program(treadle.ones(6, 2))


def test_a_rank_that_squeeze_changes_is_refused_once_it_is_read():
    program = assert_follows(lambda x: treadle.ones(x.squeeze().shape[0]), (4, 2), (3, 2))
    with pytest.raises(RuntimeError, match=r"squeeze.*dim\(\).* is 1, but"):
        program(treadle.ones(1, 2))


def test_a_size_is_returned_as_a_tensor_and_outlives_its_trace_as_a_number():
    kept = []
    program = jit.trace(lambda x: kept.append(x.size(0)) or (x, x.size(0) * 2), treadle.ones(3))
    assert program(treadle.ones(5))[1].item() == 10
    assert (kept[0] + 1, type(kept[0] + 1), treadle.ones(kept[0]).shape, f"{kept[0]:02}") == (4, int, (3,), "03")
    assert jit.trace(lambda x: x * kept[0], treadle.ones(1))(treadle.ones(2)).tolist() == [3, 3]


# Modules and weights.


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x, attn_mask=nn.Transformer.generate_square_subsequent_mask(x.size(1)))


LAYERS = {
    "attention": Attending,
    "encoder": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2),
    "lstm": lambda: nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True),
    "gru": lambda: nn.GRU(4, 5),
    "cell": lambda: nn.Sequential(nn.Flatten(), nn.LSTMCell(12, 3)),
    "convolution": lambda: nn.Sequential(nn.Conv1d(3, 2, 2), nn.BatchNorm1d(2), nn.ReLU(True), nn.MaxPool1d(2)),
    "norms": lambda: nn.Sequential(nn.LayerNorm(4), nn.GroupNorm(1, 3), nn.BatchNorm1d(3, momentum=None)),
    "dropout": lambda: nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(12, 2)),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("training", [False, True])
def test_layers_trace_with_a_free_batch_size(make, training):
    model = make().train(training)
    program = reloaded(jit.trace(model, treadle.randn(2, 3, 4)))
    for batch in (5, 1):
        x = treadle.randn(batch, 3, 4)
        treadle.manual_seed(batch)
        expected = model(x)
        treadle.manual_seed(batch)
        assert_close(program(x), expected, rtol=0, atol=0)
    assert_close(dict(program.state_dict()), dict(model.state_dict()), rtol=0, atol=0)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
        self.head, self.unused = nn.Linear(2, 2), nn.Linear(1, 1).requires_grad_(False)
        self.head.weight = self.body[0].weight
        self.register_buffer("scale", treadle.full((2,), 3.0), persistent=False)

    def forward(self, x):
        return self.head(self.body(x)) * self.scale


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model.forward, lambda model: lambda x: model(x)])
def test_weights_and_scopes_have_the_names_of_the_module(wrap):
    model = Tied()
    program = jit.trace(wrap(model), treadle.ones(1, 2))
    assert sorted(program.state_dict()) == sorted(model.state_dict())
    assert {id(each) for each in program.parameters()} == {id(each) for each in model.parameters()}
    assert all(scope in program.code for scope in ("Tied/body/0", "Tied/body/1", "Tied/head"))


def test_a_closure_is_taken_as_it_is():
    trained, frozen = treadle.ones(2, requires_grad=True), treadle.ones(2)
    computed = trained * 3
    program = jit.trace(lambda x: (x * trained + frozen + computed).sum(), treadle.ones(2))
    frozen += 1
    for _ in range(2):
        loss = program(treadle.tensor([1.0, 2.0]))
        loss.backward()
    assert (loss.item(), trained.grad.tolist()) == (13, [2, 4])


def test_a_trace_taken_without_gradients_can_be_trained_but_its_own_no_grad_stays():
    layer = nn.Linear(2, 1)
    with treadle.no_grad():
        program = jit.trace(layer, treadle.ones(1, 2))
    assert program(treadle.ones(1, 2)).requires_grad

    def partly(x):
        with treadle.no_grad():
            fixed = x * 2
        return (x * fixed).sum()

    x = treadle.tensor([3.0], requires_grad=True)
    reloaded(jit.trace(partly, treadle.ones(1)))(x).backward()
    assert x.grad.tolist() == [6]


def test_an_autocast_block_stays():
    def function(x):
        with treadle.autocast("cpu", treadle.bfloat16):
            low = x @ x
        return low, x @ x

    program = assert_follows(function, (3, 3), (4, 4))
    assert [y.dtype for y in program(treadle.ones(2, 2))] == [treadle.bfloat16, treadle.float32]


# Writes and draws.


def through_views(x):
    y = x * 2
    y[0].add_(1)
    y.t()[1] *= x[:, 0]
    y.data.mul_(2)
    y.unsqueeze_(0)
    x.relu_()
    y += x
    return treadle.add(y, y.size(1), out=treadle.empty(0))


def into_literals(x):
    total, shared = treadle.tensor([1.0, 2.0]), treadle.from_numpy(np.ones(2, np.float32))
    total += x[0]
    shared.mul_(x[1])
    return total, shared, treadle.tensor([7])


@pytest.mark.parametrize("function", [through_views, into_literals])
def test_writes_reach_views_and_inputs_and_do_not_leak_between_runs(function):
    program = assert_follows(function, (2, 2), (3, 2), (3, 2))
    program(treadle.ones(2, 2))[-1].zero_()
    assert_close(program(treadle.ones(2, 2)), function(treadle.ones(2, 2)))


def test_an_operator_in_place_is_one_call():
    def function(x):
        x += x
        return x

    example = treadle.ones(2)
    code = jit.trace(function, example).code
    assert "add_" in code and "clone" not in code and "update_" not in code
    assert example.tolist() == [1, 1]


def test_one_example_given_twice_is_two_inputs():
    x = treadle.ones(2)
    assert jit.trace(lambda a, b: a - b + x, (x, x))(x * 5, x * 2).tolist() == [4, 4]


def test_draws_are_fresh_and_follow_the_seed():
    def noisy(x):
        return F.dropout(x) + treadle.randn(x.shape) + x.clone().uniform_()

    program, x = jit.trace(noisy, treadle.ones(4)), treadle.ones(9)
    treadle.manual_seed(1)
    drawn = [program(x), program(x)]
    treadle.manual_seed(1)
    assert_close(drawn, [noisy(x), noisy(x)])
    assert not treadle.equal(*drawn)


# Inputs and outputs.


def test_inputs_and_outputs_keep_their_nesting():
    Pair = collections.namedtuple("Pair", "first second")

    def function(pair, named, nothing):
        return {"sum": pair.first + pair.second[0], "rest": [named["a"] * 2, (nothing, pair.first)]}

    def arguments():
        return Pair(treadle.randn(2), [treadle.randn(2)]), {"a": treadle.randn(3)}, None

    program, others = reloaded(jit.trace(function, arguments())), arguments()
    assert_close(program(*others), function(*others))


def test_examples_can_be_given_by_name():
    def function(x, unused=None, y=None):
        return x - y

    one, two = treadle.ones(1), treadle.full((1,), 2.0)
    checks = [{"x": two, "y": one}]
    program = jit.trace(function, example_kwarg_inputs={"y": one, "x": one}, check_inputs=checks)
    assert [program(y=one, x=two).item(), program(one, two).item()] == [1, -1]


@pytest.mark.parametrize(
    ("function", "examples", "message"),
    [
        (lambda x, n: x, (treadle.ones(1), 2), "'n' must be a tensor"),
        (lambda x: (x, "text"), treadle.ones(1), r"'output\.1' must be a tensor"),
        (lambda x: {1: x}, treadle.ones(1), "keys of 'output' must be strings"),
        (lambda x: x, None, "give `example_inputs`"),
        (3, treadle.ones(1), "expected a module or a function"),
    ],
)
def test_what_is_no_tensor_is_refused(function, examples, message):
    with pytest.raises(TypeError, match=message):
        jit.trace(function, examples)
    assert not jit.is_tracing()


# Devices.


@pytest.mark.parametrize("elsewhere", ["meta", None])
def test_no_device_remains_in_the_code(elsewhere, device):
    place = elsewhere or device
    layer = nn.Linear(2, 2).to(place)

    def wrapper(x):
        y = layer(x.to(place, treadle.float32)) + treadle.ones(2, device=place) + treadle.tensor([1.0, 2.0]).to(place)
        return y if elsewhere else y.cpu()

    program = jit.trace(wrapper, treadle.ones(1, 2, dtype=treadle.float64))
    assert program.device == layer.weight.device
    assert not any(name in program.code for name in ("cpu", "cuda", "xla", "meta", "remote"))
    if not elsewhere:
        x = treadle.randn(3, 2, dtype=treadle.float64)
        expected = wrapper(x)
        assert_close(program(x), expected)
        assert_close(reloaded(program).to("cpu")(x), expected)


# Reading values.


CARRIED = {
    "item": lambda x: x / (x.sum().item() + 1),
    "size": lambda x: treadle.ones((x > 0).sum().item() + 1)[: x.argmax().item() + 1],
    "list": lambda x: treadle.cat(x.split([1, 2]))[x.argsort().tolist()[1]] * sum(x.view(1, 3).tolist()[0]),
    "result": lambda x: treadle.tensor(x.max().item()),
    "unused": lambda x: (f"{x.sum().item():.2f}", x * 2)[1],
}


@pytest.mark.parametrize("function", CARRIED.values(), ids=CARRIED)
def test_an_item_is_read_again_at_each_run(function):
    assert_follows(function, *[(3,)] * 8)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: float(x[0]),
        lambda x: int(x[0]),
        lambda x: math.exp(x[0].item()),
        lambda x: {"1": 5}[str(x[0].long().item())],
        lambda x: [5, 6, 7][x[0].long()],
        lambda x: float(x[:1].numpy()[0]),
        lambda x: float(np.asarray(x[:1] * math.nan + x[:1].sign()).size + np.from_dlpack(x[:1])[0]),
        lambda x: x[0].expand(1000).tolist()[0],
        lambda x: 1 if (x[0] > 0).item() is True else 2,
        lambda x: treadle.tensor([x[0], x[0]]),
        lambda x: 1 if x[0] > 0 else 2,
        lambda x: 1 if x[0].item() > 0 else 2,
        lambda x: 1 if treadle.equal(x[0], x[0].abs()) else 2,
    ],
)
def test_a_value_that_became_a_constant_is_reported_and_guarded(read):
    line = inspect.getsourcelines(read)[1]
    with pytest.warns(jit.TracerWarning, match=f"test_trace.py:{line} reads") as caught:
        program = reloaded(jit.trace(lambda x: x * read(x), treadle.ones(2)))
    assert {(each.filename, each.lineno) for each in caught} == {(__file__, line)}
    x = treadle.tensor([1.0, 7.0])
    assert_close(program(x), x * read(x))
    with pytest.raises(RuntimeError, match=f"at test_trace.py:{line},"):
        program(-x)


def test_a_write_that_an_array_can_see_is_guarded():
    def function(x):
        total = treadle.zeros(1)
        array = total.numpy()
        total += x[0]
        return x * float(array[0])

    with pytest.warns(jit.TracerWarning):
        program = jit.trace(function, treadle.ones(2))
    assert program(treadle.tensor([1.0, 5])).tolist() == [1, 5]
    with pytest.raises(RuntimeError, match="has other elements"):
        program(treadle.tensor([2.0, 5]))


def test_a_nan_that_was_read_is_guarded():
    with pytest.warns(jit.TracerWarning):
        program = jit.trace(lambda x: x[1:] * (2 if x[0].item() > 0 else 3), treadle.tensor([math.nan, 1]))
    assert program(treadle.tensor([math.nan, 2])).item() == 6
    with pytest.raises(RuntimeError, match="has other elements"):
        program(treadle.ones(2))


class Packing(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(2, 3, 2, bidirectional=True)

    def forward(self, x, lengths):
        packed, state = self.layer(nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), True, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(packed, True), self.layer(
            packed._replace(data=packed.data[:, :2]), state
        )[1]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences_keep_their_lengths_as_values(kind):
    model = Packing(kind)
    program = reloaded(jit.trace(model, (treadle.randn(2, 4, 2), treadle.tensor([4, 2]))))
    for lengths in [3, 3], [1], [2, 6, 1, 2]:
        inputs = treadle.randn(len(lengths), 6, 2), treadle.tensor(lengths)
        assert_close(program(*inputs), model(*inputs), rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="`lengths` from 1 to 6"):
        program(treadle.ones(1, 6, 2), treadle.tensor([7]))


def test_a_list_of_lengths_stays_values_too():
    def packed(x):
        return nn.utils.rnn.pack_padded_sequence(x, ((x > 0).sum(0).clamp(min=1)).tolist(), enforce_sorted=False).data

    assert_follows(packed, *[(5, 3)] * 4)


def with_tensor_hook(x):
    y = x * 2
    y.register_hook(lambda gradient: -gradient)
    return y + 1, x + 1


def with_module_hook(x):
    layer = nn.Tanh()
    layer.register_full_backward_hook(lambda module, inputs, outputs: (-inputs[0],))
    return layer(x), x + 1


@pytest.mark.parametrize(("function", "needs_grad"), [(with_tensor_hook, True), (with_module_hook, False)])
def test_a_backward_pass_that_needs_a_dropped_hook_is_refused(function, needs_grad):
    program = reloaded(jit.trace(function, treadle.ones(1, requires_grad=needs_grad)))
    x = treadle.ones(1, requires_grad=True)
    hooked, free = program(x)
    assert_close((hooked, free), function(x))
    free.backward()
    with pytest.raises(NotImplementedError, match="had a hook on this gradient"):
        hooked.backward()
    assert x.grad.item() == 1


def test_the_other_branch_on_a_tensor_is_refused():
    with pytest.warns(jit.TracerWarning, match="only the branch that was taken"):
        program = jit.trace(lambda x: x if x.sum() > 0 else -x, treadle.ones(2))
    assert program(treadle.full((3,), 2.0)).tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match=r"used at test_trace\.py"):
        program(-treadle.ones(2))


def test_printing_is_harmless():
    assert_follows(lambda x: x * len(f"{x!r} {x.shape} {x.size(0)}"[:1]), (2,), (3,))


def in_another_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(x.exp).result(60)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.sum().backward(), r"backward\(\)"),
        (lambda x: setattr(x, "data", x * 2), "assignment to a tensor's `data`"),
        (lambda x: setattr(x, "grad", x * 2), "assignment to a tensor's `grad`"),
        (lambda x: treadle.rand(2, generator=treadle.Generator()), "`generator`"),
        (in_another_thread, "exp: .* another thread"),
    ],
)
def test_what_a_program_cannot_hold_is_refused(function, message):
    with pytest.raises(NotImplementedError, match=message):
        jit.trace(function, treadle.ones(2, requires_grad=True))


def test_threads_trace_and_compute_side_by_side():
    barrier, results = threading.Barrier(3, timeout=60), {}
    layer = nn.Linear(1, 1)

    def function(x, factor):
        barrier.wait()
        y = layer(x) * 0 + x * factor
        barrier.wait()
        return y

    def work(factor):
        x = treadle.ones(1)
        traced = factor and jit.trace(lambda x: function(x, factor), x, check_trace=False)
        results[factor] = (traced(x * 2) if traced else function(x, 0)).item()

    threads = [threading.Thread(target=work, args=(factor,)) for factor in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert results == {0: 0, 1: 2, 2: 4}


# The check.


def test_the_check_leaves_buffers_and_the_random_stream_alone():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())
    x, outcomes = treadle.randn(4, 3), []
    for check_trace in (False, True):
        twin = copy.deepcopy(model)
        treadle.manual_seed(2)
        jit.trace(twin, x, check_trace=check_trace)
        outcomes.append((twin.state_dict(), treadle.rand(3)))
    assert_close(*outcomes, rtol=0, atol=0)
    assert twin[0].num_batches_tracked.item() == 1


def test_the_check_sees_what_a_trace_does_not():
    source = random.Random(0)
    with pytest.raises(jit.TracingCheckError, match="'output' differs from the original's in 2 of 2"):
        jit.trace(lambda x: x + source.random(), treadle.ones(2))
    with pytest.raises(jit.TracingCheckError):
        jit.trace(lambda x: x * len(repr(x)), treadle.ones(1), check_inputs=[treadle.full((1,), 20.0)])


class Assigning(nn.Module):
    def __init__(self, update, is_buffer):
        super().__init__()
        self.update = update
        self.kept = nn.Buffer(treadle.zeros(1)) if is_buffer else treadle.zeros(1)

    def forward(self, x):
        self.kept = self.update(self.kept, x)
        return x + self.kept


@pytest.mark.parametrize("is_buffer", [False, True])
def test_state_that_is_carried_by_assignment_is_refused(is_buffer):
    with pytest.raises(NotImplementedError, match="new tensor to 'kept'"):
        jit.trace(Assigning(treadle.add, is_buffer), treadle.zeros(1), check_trace=False)
    assert_follows(Assigning(lambda kept, x: kept.to(x.dtype), is_buffer), (1,), (2,))


def test_a_buffer_that_is_only_replaced_is_reported():
    with pytest.warns(jit.TracerWarning, match="new tensor to 'kept'"):
        assert_follows(Assigning(lambda kept, x: x * 2, is_buffer=True), (1,), (2,))


# Code within code.


def test_a_program_can_be_called_in_a_trace():
    inner = reloaded(jit.trace(nn.Sequential(nn.Linear(4, 2), nn.Flatten()), treadle.ones(2, 3, 4)))
    sized = jit.trace(lambda x: x / x.size(0), treadle.ones(2, 6))
    program = assert_follows(lambda x: sized(inner(x + 1)) + inner(x), (2, 3, 4), (5, 3, 4))
    assert len(list(program.parameters())) == 2


def test_a_loop_and_shards_are_blocks():
    layer = nn.Linear(2, 2).requires_grad_(False)

    def function(x):
        looped = treadle.repeat(100, lambda y: layer(y).tanh() / x.size(0) + treadle.rand_like(y), [x])
        return treadle.batch_parallel(lambda part: part / part.size(0), looped, 2)

    program, x = reloaded(jit.trace(function, treadle.ones(2, 2))), treadle.randn(6, 2)
    treadle.manual_seed(0)
    expected = function(x)
    treadle.manual_seed(0)
    assert_close(program(x), expected, rtol=0, atol=0)
    assert program.code.count("tanh") == 1


def test_a_value_that_leaks_out_of_a_block_is_refused():
    def function(x):
        kept = []
        treadle.batch_parallel(lambda part: kept.append(part * 2) or part, [x], 2)
        return kept[0]

    with pytest.raises(RuntimeError, match="is used outside"):
        jit.trace(function, treadle.ones(2))


def test_gradients_can_be_part_of_a_program():
    def slope(x):
        x = x.detach().requires_grad_()
        return treadle.autograd.grad((x**3).sum(), x)[0]

    assert_follows(slope, (2,), (5,))


class Rounded(treadle.autograd.Function):
    @staticmethod
    def forward(ctx, x, ignored, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * x * ctx.factor if ctx.needs_input_grad[0] else None, None, None


class Opaque(Rounded):
    @staticmethod
    def backward(ctx, gradient):
        return treadle.tensor(gradient.tolist()), None, None


def test_a_custom_derivative_is_traced_too():
    program = reloaded(jit.trace(lambda x: Rounded.apply(x, x * 2, x.size(0)), treadle.ones(2)))
    x = treadle.tensor([0.25, 1.5, 3.0], requires_grad=True)
    y = program(x)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([0, 2, 3], [0.75, 4.5, 9])


def test_a_custom_derivative_that_cannot_be_traced_fails_only_when_it_is_needed():
    y = reloaded(jit.trace(lambda x: Opaque.apply(x, x, 1), treadle.ones(2)))(treadle.ones(2, requires_grad=True))
    with pytest.raises(NotImplementedError, match="OpaqueBackward could not be traced"):
        y.sum().backward()


def test_the_rest_of_torch_jit():
    seen = []
    jit.trace(jit.ignore(jit.unused(lambda x: seen.append(jit.is_tracing()) or x)), treadle.ones(1))
    assert (seen, jit.is_tracing(), jit.is_scripting()) == ([True, False], False, False)
    assert jit.script(unpacked) is unpacked
    assert jit.script(nn.ReLU())(treadle.tensor([-1.0, 2.0])).tolist() == [0, 2]
