"""Clipping, autocast and loss scaling."""

import math
import threading

import pytest

import treadle
from treadle import amp, nn
from treadle.nn.utils import clip_grad_norm_, clip_grad_value_


def with_gradients(*gradients, device="cpu", dtype=treadle.float32):
    parameters = [treadle.zeros(len(values), dtype=dtype, device=device, requires_grad=True) for values in gradients]
    for parameter, values in zip(parameters, gradients):
        parameter.grad = treadle.tensor(values, dtype=dtype, device=device)
    return parameters


@pytest.mark.parametrize(("order", "norm"), [(2, 13), (1, 19), (math.inf, 12), ("inf", 12), (3, 1819 ** (1 / 3))])
@pytest.mark.parametrize("limit", [1, 100])
def test_clip_grad_norm(order, norm, limit, device):
    a, b = with_gradients([3, -4], [12], device=device)
    treadle.synchronize()
    flushes = treadle.stats()["flushes"]
    total = clip_grad_norm_(iter([a, treadle.ones(1, requires_grad=True), b]), limit, order)
    assert treadle.stats()["flushes"] == flushes
    assert total.item() == pytest.approx(norm)
    assert a.grad.tolist() + b.grad.tolist() == pytest.approx([g * min(1, limit / norm) for g in (3, -4, 12)])


def test_clip_grad_norm_of_unusual_gradients():
    assert clip_grad_norm_([], 1).item() == 0
    assert clip_grad_norm_(with_gradients([3j, 4], dtype=treadle.complex64)[0], 1).item() == 5
    total = clip_grad_norm_(with_gradients([3000, 4000], dtype=treadle.float16), 1)
    assert (total.item(), total.dtype) == (5000, treadle.float16)
    (overflowed,) = with_gradients([1, math.inf])
    with pytest.raises(RuntimeError, match=r"clip_grad_norm_: .* is inf, which is non-finite"):
        clip_grad_norm_(overflowed, 1, error_if_nonfinite=True)
    assert overflowed.grad.tolist() == [1, math.inf]


def test_clip_grad_value(device):
    (weight,) = with_gradients([3, -4, 1], device=device)
    clip_grad_value_(weight, 2)
    assert weight.grad.tolist() == [2, -2, 1]


def test_autocast_nests_and_restores(device):
    x = treadle.ones(2, 2, device=device)
    with pytest.raises(KeyError), treadle.autocast(device, treadle.bfloat16):
        assert (x @ x).dtype == treadle.bfloat16
        with treadle.autocast(device, enabled=False):
            assert (x @ x).dtype == treadle.float32
        with treadle.autocast(device):
            assert (x @ x).dtype == treadle.bfloat16
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append((x @ x).dtype))
        thread.start()
        thread.join()
        assert elsewhere == [treadle.float32]
        raise KeyError
    assert not treadle.is_autocast_enabled(device)


def test_autocast_as_a_recursive_decorator():
    @treadle.autocast("cpu")
    def power(x, n):
        return x if n == 1 else power(x, n - 1) @ x

    assert power(treadle.ones(2, 2), 3).dtype == treadle.bfloat16
    assert not treadle.is_autocast_enabled("cpu")


@pytest.mark.skipif(treadle.cuda.is_available(), reason="needs a machine without CUDA")
def test_without_cuda_they_warn_and_do_nothing():
    loss = treadle.ones(())
    with pytest.warns(UserWarning, match="no cuda device"), treadle.cuda.amp.autocast():
        assert not treadle.is_autocast_enabled()
    with pytest.warns(UserWarning, match="no cuda device"):
        scaler = treadle.cuda.amp.GradScaler()
    assert scaler.scale(loss) is loss
    assert (scaler.get_scale(), scaler.state_dict()) == (1, {})


def scaled_steps(library, device, factors):
    """The weight and the scale after each step."""
    weight = library.zeros(1, device=device, requires_grad=True)
    optimizer = library.optim.SGD([weight], lr=1)
    scaler = library.amp.GradScaler(device, init_scale=8.0, growth_interval=2)
    seen = []
    for factor in factors:
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        seen.append((weight.item(), scaler.get_scale()))
    return seen, scaler.state_dict()


def test_the_scaler_skips_overflows_and_adapts(device):
    seen, state = scaled_steps(treadle, device, [1, 1, 1, 1e38, math.nan, 1])
    assert seen == [(-1, 8), (-2, 16), (-3, 16), (-3, 8), (-3, 4), (-4, 4)]
    resumed = amp.GradScaler(device)
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state


@pytest.mark.peer
def test_the_scaler_matches_pytorch(torch):
    factors = [1, math.inf, 2, 3, 4, 1e38, 5]
    assert scaled_steps(treadle, "cpu", factors) == scaled_steps(torch, "cpu", factors)


def test_gradients_are_unscaled_once():
    (weight,) = with_gradients([8])
    optimizer, scaler = treadle.optim.SGD([weight], lr=1), amp.GradScaler("cpu", init_scale=4.0)
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already unscaled"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="already called"):
        scaler.step(optimizer)
    assert weight.item() == -2
    with pytest.raises(ValueError, match="float16 gradients"):
        amp.GradScaler("cpu").unscale_(treadle.optim.SGD(with_gradients([1], dtype=treadle.float16)))


def test_training_in_mixed_precision_converges(device):
    model, inputs = nn.Linear(4, 1).to(device), treadle.randn(64, 4, device=device)
    optimizer, scaler = treadle.optim.SGD(model.parameters(), lr=0.2), amp.GradScaler(device)
    for _ in range(40):
        optimizer.zero_grad()
        with treadle.autocast(device, treadle.float16):
            loss = nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert model.weight.dtype == treadle.float32
    assert model.weight.tolist() == [pytest.approx([1] * 4, abs=0.01)]
