"""`func`, forward mode and `autograd.functional`. The peer run shows that PyTorch gives what is expected here."""

import itertools

import numpy as np
import pytest

import treadle


def assert_close(found, expected):
    np.testing.assert_allclose(
        found.tolist(), expected.tolist() if hasattr(expected, "tolist") else expected, 1e-9, 1e-9
    )


def numbers(lib, *shape, seed=0):
    return lib.tensor(np.random.default_rng(seed).normal(size=shape))


def through_a_view_and_a_write(x):
    y = x.sin()
    y.view(2, 3)[:, 1].mul_(x[:2])
    y[3:] += x.flip(0)[3:] ** 2
    return (y * x).sum()


def gradient_by_backward(function, x):
    x = x.detach().requires_grad_()
    function(x).backward()
    return x.grad


def test_vmap_and_grad_nest_either_way(lib):
    x, f = numbers(lib, 4, 6), through_a_view_and_a_write
    expected = lib.stack([gradient_by_backward(f, row) for row in x])
    assert_close(lib.vmap(lib.func.grad(f))(x), expected)
    assert_close(lib.func.grad(lambda x: lib.vmap(f)(x).sum())(x), expected)
    assert not lib.vmap(lib.func.grad(f))(x).requires_grad


@pytest.mark.parametrize("names", list(itertools.product(["jacrev", "jacfwd"], repeat=3)), ids="-".join)
def test_jacobians_nest_in_any_order(lib, names):
    def f(x):
        return lib.vmap(lambda a, b: a * a * b, in_dims=(0, None))(x, x[0]).sum()  # x0³ + x0 x1²

    for name in names:
        f = getattr(lib.func, name)(f)
    assert_close(lib.vmap(f)(numbers(lib, 2, 2)), [[[[6, 0], [0, 2]], [[0, 2], [2, 0]]]] * 2)


def test_nested_derivatives_are_not_confused(lib):
    one, grad = lib.tensor(1.0), lib.func.grad

    def slope(f, x):
        return lib.func.jvp(f, (x,), (one,))[1]

    assert grad(lambda x: x * grad(lambda y: x + y)(x))(one).item() == 1
    assert slope(lambda x: x * slope(lambda y: x + y, x), one).item() == 1


def test_a_shared_tensor_gets_the_sum_of_the_examples_gradients(lib):
    x, w = numbers(lib, 3, 5, 4), numbers(lib, 4, seed=1).requires_grad_()
    lib.vmap(lib.vmap(lambda row: (row * w.exp()).sum() + w.sum()))(x).sum().backward()
    assert_close(w.grad, x.sum((0, 1)) * w.exp() + 15)


def test_per_sample_gradients_can_be_differentiated(lib):
    x, w = numbers(lib, 5, 3), numbers(lib, 3, seed=1).requires_grad_()
    each = lib.vmap(lib.func.grad(lambda w, row: (w @ row) ** 2), in_dims=(None, 0))(w, x)
    each.sum().backward()
    assert_close(w.grad, 2 * x.sum(1) @ x)


def small_cnn(lib):
    nn = lib.nn
    layers = [nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)]
    net = nn.Sequential(*layers).double()

    def loss(weights, image, label):
        return nn.functional.cross_entropy(lib.func.functional_call(net, weights, image[None]), label[None])

    return net, loss


def test_per_sample_gradients_of_a_cnn(lib):
    net, loss = small_cnn(lib)
    weights, images, labels = dict(net.named_parameters()), numbers(lib, 3, 1, 8, 8), lib.arange(3)
    found = lib.vmap(lib.func.grad(loss), in_dims=(None, 0, 0))(weights, images, labels)
    for i in range(3):
        for name, expected in zip(weights, lib.autograd.grad(loss(weights, images[i], labels[i]), net.parameters())):
            assert_close(found[name][i], expected)


def test_the_kernels_of_vmap_do_not_grow_with_the_batch(counted):
    net, loss = small_cnn(treadle)
    weights, counts = {name: x.detach() for name, x in net.named_parameters()}, []
    for size in (4, 4, 64):
        images, labels = numbers(treadle, size, 1, 8, 8), treadle.tensor([1] * size)
        counted("kernels")
        found = treadle.vmap(treadle.func.grad(loss), in_dims=(None, 0, 0))(weights, images, labels)
        treadle.synchronize()
        counts.append(counted("kernels"))
        assert len(found["0.weight"]) == size
    assert counts[2] <= counts[1]


@pytest.mark.parametrize("name", ["jacrev", "jacfwd"])
def test_jacobians_through_composite_kernels(name):
    lstm, x = treadle.nn.LSTM(4, 4), treadle.randn(3, 1, 4)

    def f(x):
        y = lstm(x)[0].view(1, 1, 3, 4)
        return treadle.nn.functional.scaled_dot_product_attention(y, y, y, is_causal=True).flatten()

    treadle.testing.assert_close(getattr(treadle.func, name)(f)(x), treadle.autograd.functional.jacobian(f, x))


def test_trees_dimensions_and_chunks(lib):
    x, y = numbers(lib, 2, 5), numbers(lib, 2, seed=1)

    def f(pair, scale=1):
        return {"sum": (pair["x"] + pair["y"]) * scale, "same": pair["y"]}

    for chunk_size in (None, 2):
        mapped = lib.vmap(f, ({"x": 1, "y": None},), {"sum": 1, "same": 0}, chunk_size=chunk_size)
        found = mapped({"x": x, "y": y}, scale=2)
        assert_close(found["sum"], (x + y[:, None]) * 2)
        assert_close(found["same"], y.expand(5, 2))
    assert lib.vmap(lambda row: row.sum())(x[:0]).shape == (0,)


def test_a_write_to_an_example_reaches_the_argument(lib):
    x = lib.zeros(2, 3)
    lib.vmap(lambda row, value: row[1:].add_(value))(x, lib.tensor([1.0, 2.0]))
    assert x.tolist() == [[0, 1, 1], [0, 2, 2]]


@pytest.mark.parametrize(
    "function",
    [
        lambda lib, x, outside: x * x.sum().item(),
        lambda lib, x, outside: x if x.sum() > 0 else -x,
        lambda lib, x, outside: x.nonzero(),
        lambda lib, x, outside: x + lib.rand(3),
        lambda lib, x, outside: outside.add_(x),
        lambda lib, x, outside: outside[:1].copy_(x[:1]),
    ],
)
def test_vmap_refuses_what_has_no_one_answer(lib, function):
    outside = lib.zeros(3)
    with pytest.raises(RuntimeError, match="vmap" if lib is treadle else None):
        lib.vmap(lambda x: function(lib, x, outside))(lib.ones(2, 3))
    assert outside.tolist() == [0, 0, 0]


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_randomness(lib, randomness):
    rows = lib.vmap(lambda x: lib.nn.functional.dropout(x), randomness=randomness)(lib.ones(2, 100))
    assert rows[0].equal(rows[1]) == (randomness == "same")


def test_an_ensemble(lib):
    models, x = [lib.nn.Linear(3, 2).double() for _ in range(4)], numbers(lib, 5, 3)
    state = lib.func.stack_module_state(models)
    found = lib.vmap(lambda *state: lib.func.functional_call(models[0], state, (x,)))(*state)
    assert_close(found, lib.stack([model(x) for model in models]))
    assert isinstance(models[0].weight, lib.nn.Parameter)


def test_functional_call_keeps_ties(lib):
    net = lib.nn.Sequential(lib.nn.Linear(1, 1, bias=False), lib.nn.Linear(1, 1, bias=False))
    net[1].weight = net[0].weight
    assert lib.func.functional_call(net, {"0.weight": lib.tensor([[3.0]])}, lib.ones(1)).item() == 9
    with pytest.raises(ValueError, match="tied"):
        lib.func.functional_call(net, {"0.weight": lib.ones(1, 1), "1.weight": lib.ones(1, 1)}, lib.ones(1))


def test_no_grad_stops_gradients_but_not_tangents(lib):
    def f(x):
        with lib.no_grad():
            square = x * x
        return square * x

    x, one = lib.tensor(2.0), lib.tensor(1.0)
    assert lib.func.grad(f)(x).item() == 4
    assert lib.func.jvp(f, (x,), (one,))[1].item() == 12
    assert lib.func.jvp(lib.func.grad(f), (x,), (one,))[1].item() == 4
    with lib.no_grad():
        assert lib.func.grad(lambda x: x**3)(x).item() == 12


def test_tangents_pass_no_hook_and_allow_later_writes(lib):
    def f(x):
        y = x.exp()
        if y.requires_grad:
            y.register_hook(lambda gradient: gradient * 100)
        return y.add_(1)

    assert [y.item() for y in lib.func.jvp(f, (lib.tensor(0.0),), (lib.tensor(3.0),))] == [2, 3]


def test_dual_tensors(lib):
    forward_ad, x, direction = lib.autograd.forward_ad, numbers(lib, 3), numbers(lib, 3, seed=1)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.clone().requires_grad_(), direction)
        value, tangent = forward_ad.unpack_dual(dual.sin())
        assert forward_ad.unpack_dual(x).tangent is None and forward_ad.unpack_dual(value).tangent is None
        (gradient,) = lib.autograd.grad((dual**3).sum(), dual)
        assert_close(forward_ad.unpack_dual(gradient).tangent, 6 * x * direction)
    assert_close(value, x.sin())
    assert_close(tangent, x.cos() * direction)


def test_a_function_gives_its_own_tangent(lib):
    class Square(lib.autograd.Function):
        @staticmethod
        def forward(x, scale=1):
            return lib.tensor(x.item() ** 2 * scale)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_forward(inputs[0])
            ctx.scale = inputs[1]

    def slope():
        return lib.func.jvp(lambda x: Square.apply(x, scale=5), (lib.tensor(3.0),), (lib.tensor(1.0),))[1]

    with pytest.raises(NotImplementedError, match="jvp"):
        slope()
    Square.jvp = staticmethod(lambda ctx, tangent, _: 2 * ctx.scale * ctx.saved_tensors[0] * tangent)
    assert slope().item() == 30


def test_autograd_functional(lib):
    functional, x, v = lib.autograd.functional, numbers(lib, 3), numbers(lib, 3, seed=1)

    def cubes(x):
        return (x**3).sum()

    for options in ({}, {"vectorize": True}, {"vectorize": True, "strategy": "forward-mode"}):
        by_x, by_v = functional.jacobian(lambda x, v: x * v[0], (x, v), **options)
        assert_close(by_x, lib.eye(3, dtype=x.dtype) * v[0])
        assert_close(by_v[:, 0], x)
    assert_close(functional.hessian(cubes, x), lib.diag(6 * x))
    assert_close(lib.func.hessian(cubes)(x), lib.diag(6 * x))
    for product in (functional.hvp, functional.vhp):
        assert_close(product(cubes, x, v)[1], 6 * x * v)
    for product in (functional.jvp, functional.vjp):
        assert_close(product(lib.sin, x, v)[1], x.cos() * v)
    with pytest.raises(RuntimeError, match="independent"):
        functional.jacobian(lambda x, v: x * 2, (x, v), strict=True)


def test_gradcheck_in_every_mode(lib):
    x = numbers(lib, 2, 2).requires_grad_()
    modes = {"check_forward_ad": True, "check_batched_grad": True, "check_batched_forward_grad": True}
    assert lib.autograd.gradcheck(lambda x: x.exp() @ x, x, **modes)
    assert lib.autograd.gradgradcheck(lambda x: x.exp() @ x, x, check_fwd_over_rev=True)
    assert not lib.autograd.gradgradcheck(lambda x: x * x + (x - x.detach()) ** 2, x, raise_exception=False)
