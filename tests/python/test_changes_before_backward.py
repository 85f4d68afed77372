"""Tensors that are frozen, given new data or written to between the forward and the backward pass."""

import numpy as np
import pytest


@pytest.mark.parametrize("freeze", [lambda w: w.requires_grad_(False), lambda w: w.detach_()])
def test_a_leaf_that_is_frozen_in_between_gets_no_gradient(lib, freeze):
    w, x = (lib.tensor([value], requires_grad=True) for value in (2.0, 3.0))
    y = w * x
    freeze(w)
    y.backward(retain_graph=True)
    assert w.grad is None and x.grad.item() == 2
    w.requires_grad_()
    (w * x).backward()
    assert w.grad.item() == 3


def test_a_leaf_that_is_thawed_again_gets_its_gradient(lib):
    w = lib.ones(1, requires_grad=True)
    y = w * 2
    w.requires_grad_(False).requires_grad_()
    y.backward()
    assert w.grad.item() == 2


# Whether the gradient of `x` is made with the new data of `w`. It is not where PyTorch's op saves a view of `w`.
USES = [
    ("x * w", (3,), (3,), True),
    ("x * w.t()", (3, 3), (3, 3), False),
    ("x @ w", (2, 3), (3, 3), True),
    ("x @ w", (2, 3), (3,), True),
    ("x @ w", (2, 2, 3), (3, 3), True),
    ("w @ x", (2, 3, 2), (3, 3), False),
    ("x @ w", (2, 3, 3), (2, 3, 3), False),
    ("F.linear(x, w)", (2, 3), (3, 3), False),
    ("F.conv1d(x, w)", (1, 2, 4), (2, 2, 3), True),
    ("F.conv2d(x, w)", (1, 2, 4, 4), (2, 2, 3, 3), True),
    ("F.conv2d(x, w)", (1, 2, 3, 3), (4, 2, 3, 3), True),
    ("F.batch_norm(x, None, None, w, training=True)", (4, 3), (3,), True),
    ("F.layer_norm(x, (3,), w)", (2, 3), (3,), True),
]


@pytest.mark.parametrize(("expression", "x_shape", "w_shape", "sees_new"), USES)
@pytest.mark.parametrize("is_trained", [False, True])
def test_the_gradient_is_made_with_data_that_was_assigned_in_between(
    lib, expression, x_shape, w_shape, sees_new, is_trained
):
    def draw(shape, seed):
        return lib.tensor(np.random.default_rng(seed).uniform(0.5, 2, shape))

    def gradient(first, second):
        x, w = draw(x_shape, 0).requires_grad_(), draw(w_shape, first).requires_grad_(is_trained)
        y = eval(expression, {"F": lib.nn.functional, "x": x, "w": w})
        w.data = draw(w_shape, 3)
        w.data = draw(w_shape, second)
        y.backward(draw(y.shape, 4))
        return x.grad.numpy()

    np.testing.assert_allclose(gradient(1, 2), gradient(2, 2) if sees_new else gradient(1, 1), rtol=1e-12)


def test_new_data_reaches_a_saved_activation_but_not_a_saved_result(lib):
    x = lib.zeros(1, requires_grad=True)
    result = x.exp()
    square = result * result
    result.data = lib.tensor([5.0])
    square.backward()
    assert x.grad.item() == 10


@pytest.mark.parametrize("writes_first", [False, True])
def test_new_data_does_not_hide_a_write(lib, writes_first):
    x, w = lib.ones(1, requires_grad=True), lib.ones(1)
    y = x * w
    steps = [lambda: setattr(w, "data", lib.zeros(1)), lambda: w.add_(1)]
    for step in reversed(steps) if writes_first else steps:
        step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


@pytest.mark.parametrize(
    "write",
    [
        lambda lib, view: view.mul_(3),
        lambda lib, view: view[1:].zero_(),
        lambda lib, view: view.__setitem__(lib.tensor([0]), 5.0),
        lambda lib, view: view.index_add_(0, lib.tensor([0]), lib.ones(1)),
    ],
)
def test_a_view_from_no_grad_is_written_to_only_there(lib, write):
    y = lib.ones(3, requires_grad=True) * 2
    with lib.no_grad():
        view = y[:2]
    with pytest.raises(RuntimeError, match="created in no_grad mode"):
        write(lib, view)
    assert y.tolist() == [2, 2, 2]
    write(lib, view.detach())
    with lib.no_grad():
        write(lib, view)
    assert y.tolist() != [2, 2, 2]


def test_an_input_that_a_function_returns_is_not_written_to_behind_its_back(lib):
    class Reverse(lib.autograd.Function):
        forward = staticmethod(lambda ctx, a: a.view_as(a))
        backward = staticmethod(lambda ctx, g: -g)

    with pytest.raises(RuntimeError, match="custom Function"):
        Reverse.apply(lib.ones(3, requires_grad=True) * 2).mul_(3)
