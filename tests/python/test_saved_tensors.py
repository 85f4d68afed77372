"""Hooks on saved tensors and on gradients, checkpointing, and anomaly detection."""

import gc
import importlib
import weakref

import pytest

import treadle
from treadle.utils.checkpoint import CheckpointError, checkpoint


def test_hooks_pack_and_unpack_what_is_saved(lib):
    x = lib.tensor([1.0, 2.0], requires_grad=True)
    with lib.autograd.graph.saved_tensors_hooks(lambda saved: saved.tolist(), lambda packed: lib.tensor(packed) * 10):
        y = (x * x).sum()
    (y + (x * x).sum()).backward()
    assert x.grad.tolist() == [22, 44]


def test_higher_derivatives_pass_through_hooks(lib):
    x = lib.tensor(0.0, requires_grad=True)
    with lib.autograd.graph.save_on_cpu():
        y = (2 * x).exp() * x
    (slope,) = lib.autograd.grad(y, x, create_graph=True)
    assert lib.autograd.grad(slope, x)[0].item() == 4


def test_what_a_hook_keeps_does_not_follow_later_writes():
    x, scale = treadle.ones(1, requires_grad=True), treadle.tensor([3.0])
    with treadle.autograd.graph.save_on_cpu():
        y = x * scale
    scale.zero_()
    y.backward()
    assert x.grad.item() == 3


@pytest.mark.parametrize("form", ["plain", "reentrant", "nested", "sequential"])
@pytest.mark.parametrize("autocast", [False, True])
def test_checkpointing_changes_no_gradient_and_no_random_number(lib, form, autocast):
    nn, module = lib.nn, importlib.import_module(f"{lib.__name__}.utils.checkpoint")
    net = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 8), nn.Dropout(), nn.LayerNorm(8))
    x = lib.randn(4, 8, requires_grad=True)

    def run(function, x):
        return module.checkpoint(function, x, use_reentrant=form == "reentrant")

    def results(forward):
        lib.manual_seed(1)
        net.zero_grad()
        with lib.autocast("cpu", enabled=autocast):
            y = forward(x)
        between = lib.rand(2)
        (y.float() * x).sum().backward()
        return [each.tolist() for each in (y, between, lib.rand(2), *(p.grad for p in net.parameters()))]

    forms = {
        "nested": lambda x: run(lambda x: net[3:](run(net[:3], x)), x),
        "sequential": lambda x: module.checkpoint_sequential(net, 3, x, use_reentrant=False),
    }
    assert results(forms.get(form, lambda x: run(net, x))) == results(net)


def test_a_checkpoint_computes_again_once_for_each_pass_and_is_then_freed():
    class Counting:
        calls = 0

        def __call__(self, x):
            Counting.calls += 1
            return x.sin().exp() * x

    gc.disable()
    try:
        function, x = Counting(), treadle.zeros((), requires_grad=True)
        y, alive = checkpoint(function, x), weakref.ref(function)
        del function
        y.backward(retain_graph=True)
        y.backward()
        assert (Counting.calls, x.grad.item(), alive()) == (3, 2, None)
    finally:
        gc.enable()


def test_a_checkpoint_refuses_a_changed_argument_or_course():
    x, sizes = treadle.ones(3, requires_grad=True) * 1, [2, 3]
    with pytest.raises(CheckpointError, match="other shapes"):
        checkpoint(lambda x: x[: sizes.pop()].sin(), x).sum().backward()
    y = checkpoint(treadle.sin, x)
    x += 1
    with pytest.raises(CheckpointError, match="inplace"):
        y.sum().backward()


def test_a_hook_after_accumulation_sees_the_sum(lib):
    x, seen = lib.ones(1, requires_grad=True), []
    with x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.item())):
        for _ in range(2):
            (x * 2 + x).backward()
        lib.autograd.grad(x * 2, x)
    x.backward()
    assert seen == [3, 6]


def test_a_hook_on_several_gradients(lib):
    a, b, seen = lib.ones((), requires_grad=True), lib.ones((), requires_grad=True), []
    lib.autograd.graph.register_multi_grad_hook([a, b], lambda found: seen.append([g and g.item() for g in found]))
    (2 * a + 3 * b).backward()
    (5 * a).backward()
    assert seen == [[2, 3], [5, None]]


@pytest.mark.parametrize("guilty", [lambda x: x.sqrt(), lambda x: x**0.5, lambda x: (x * 1).sqrt_()])
def test_anomaly_detection_shows_where_the_op_was_called(guilty):
    x = treadle.zeros(2, requires_grad=True)
    with treadle.autograd.detect_anomaly():
        assert treadle.is_anomaly_enabled()
        y = (guilty(x + 0) * 0).sum()
        with pytest.raises(RuntimeError, match=r"(?s)(Sqrt|Pow)Backward0.* nan .*guilty\(x \+ 0\).*<lambda>"):
            y.backward()
    assert not treadle.is_anomaly_enabled()
