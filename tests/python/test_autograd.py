"""The tape, from Python. The derivatives of single ops are in the op records."""

import weakref

import pytest


@pytest.fixture
def x(lib):
    return lib.tensor([1.0, 2.0, 3.0], requires_grad=True)


def test_gradients_accumulate_in_one_tensor(x):
    (x * x).sum().backward()
    first = x.grad
    (x * 3).backward(x.detach())
    assert x.grad is first and first.tolist() == [5, 10, 15]
    assert not first.requires_grad
    x.grad = None
    x.sum().backward()
    assert (x.grad.tolist(), first.tolist()) == ([1, 1, 1], [5, 10, 15])


def test_each_grad_owns_its_memory(lib, x):
    y, gradient = lib.zeros(3, requires_grad=True), lib.ones(3)
    (x + y).backward(gradient)
    x.grad.mul_(2)
    y.grad[0] = 7
    assert [t.tolist() for t in (x.grad, y.grad, gradient)] == [[2, 2, 2], [7, 1, 1], [1, 1, 1]]


def test_a_gradient_has_its_inputs_shape_and_dtype(lib, x):
    scale = lib.tensor([[2.0]], dtype=lib.float16, requires_grad=True)
    (x.double() * scale).sum().backward()
    assert (scale.grad.tolist(), scale.grad.dtype, x.grad.dtype) == ([[6]], lib.float16, lib.float32)


def test_leaves_and_histories(lib, x):
    y = x * 2
    assert (x.is_leaf, x.grad_fn, y.is_leaf, y.requires_grad) == (True, None, False, True)
    assert type(y.grad_fn).__name__ == y.grad_fn.name() == "MulBackward0"
    for constant in (y.detach(), y.data, y > 0, y.long(), y.argmax(), lib.ones_like(y)):
        assert constant.is_leaf and not constant.requires_grad


def test_retain_grad(x):
    y = x * 2
    y.retain_grad()
    y.mul_(3)
    for _ in range(2):
        (y * y).sum().backward(retain_graph=True)
    assert y.grad.tolist() == [24, 48, 72]


def test_hooks_run_in_order_and_can_be_removed(x):
    seen, y = [], x * 2
    y.register_hook(lambda g: g * 10)
    y.register_hook(lambda g: seen.append(g.tolist()))
    handle = x.register_hook(lambda g: g + 1)
    (y + y).sum().backward(retain_graph=True)
    handle.remove()
    y.sum().backward()
    assert (seen, x.grad.tolist()) == ([[20] * 3, [10] * 3], [61] * 3)


def test_an_exception_in_a_hook_reaches_the_caller(lib, x):
    y = x * 2
    y.register_hook(lambda g: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.sum().backward()
    assert lib.is_grad_enabled()
    x.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_grad_modes(lib, x):
    with lib.no_grad():
        assert not (x * 2).requires_grad
        with lib.enable_grad():
            assert (x * 2).requires_grad
        x -= 1
    assert x.is_leaf and x.requires_grad and x.tolist() == [0, 1, 2]
    for mode in (lib.no_grad(), lib.no_grad, lib.inference_mode(), lib.set_grad_enabled(False)):
        assert not mode(lambda: x * 2)().requires_grad
    assert lib.is_grad_enabled()


def test_no_grad_on_a_generator_holds_only_inside_it(lib):
    @lib.no_grad()
    def modes():
        yield lib.is_grad_enabled()
        yield lib.is_grad_enabled()

    assert [(inside, lib.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_a_write_through_a_view_reaches_the_base_and_its_other_views(lib, x):
    base = x * 1
    tail = base[1:]
    base[:2].mul_(x[2])
    (tail * lib.tensor([1.0, 10.0])).sum().backward()
    assert x.grad.tolist() == [0, 3, 12]


def test_assignment_makes_a_buffer_differentiable(lib, x):
    buffer = lib.zeros(2, 3)
    row = buffer[1]
    buffer[0] = x
    buffer.t()[1:, 1] = x[:2] * 5
    assert row.requires_grad
    (buffer.sum() + row.sum()).backward()
    assert x.grad.tolist() == [11, 11, 1]


def test_in_place_ops_differentiate_with_the_old_values(x):
    y = x * 1
    y.mul_(x).pow_(2)
    y.sum().backward()
    assert x.grad.tolist() == [4, 32, 108]


@pytest.mark.parametrize(
    "write",
    [lambda d: d.__setitem__(..., 9), lambda d: d[1:].add_(1), lambda d: d.detach().zero_(), lambda d: d.uniform_()],
)
def test_an_overwritten_saved_tensor_is_an_error(lib, x, write):
    data = lib.ones(3)
    for loss in [(x * data).sum(), x @ data, (x / data).sum()]:
        write(data)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_an_overwritten_result_is_an_error_only_if_it_was_saved(x):
    (x + 1).add_(1).sum().backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.exp().add_(1).sum().backward()


def test_a_write_to_data_goes_unchecked(x):
    loss = (x * x).sum()
    x.data.fill_(5)
    loss.backward()
    assert x.grad.tolist() == [10, 10, 10]


def test_grad_changes_no_grad(lib, x):
    y, unused = x * x, lib.ones(1, requires_grad=True)
    of_y, of_x, of_unused = lib.autograd.grad((y * 2).sum(), [y, x, unused], allow_unused=True)
    assert (of_y.tolist(), of_x.tolist(), of_unused, x.grad) == ([2, 2, 2], [4, 8, 12], None, None)


def test_backward_to_chosen_inputs(lib, x):
    w = lib.ones(3, requires_grad=True)
    lib.autograd.backward([x * w, w.sum()], [lib.ones(3), None], inputs=[w])
    assert (w.grad.tolist(), x.grad) == ([2, 3, 4], None)


def test_higher_derivatives(lib, x):
    y = x**4
    for expected in ([4, 32, 108], [12, 48, 108], [24, 48, 72]):
        (y,) = lib.autograd.grad(y.sum(), x, create_graph=True)
        assert y.tolist() == expected
    y.sum().backward()
    assert x.grad.tolist() == [24, 24, 24]


def test_a_custom_function(lib, x):
    class ScaleAndExp(lib.autograd.Function):
        @staticmethod
        def forward(ctx, a, factor):
            assert not lib.is_grad_enabled() and ctx.needs_input_grad == (True, False)
            ctx.factor, grown, order = factor, a.exp(), a.argsort()
            ctx.save_for_backward(grown)
            ctx.mark_non_differentiable(order)
            return a * factor, grown, order

        @staticmethod
        def backward(ctx, of_scaled, of_grown, _):
            return of_scaled * ctx.factor + of_grown * ctx.saved_tensors[0], None

    scaled, grown, order = ScaleAndExp.apply(x, 5)
    assert "ScaleAndExpBackward" in repr(scaled) and not order.requires_grad
    scaled.sum().backward(retain_graph=True)
    assert x.grad.tolist() == [5, 5, 5]
    (slope,) = lib.autograd.grad(grown.sum(), x, create_graph=True)
    assert lib.autograd.grad(slope.sum(), x)[0].tolist() == grown.tolist()


def test_a_custom_function_may_return_or_change_its_input(lib, x):
    class Reverse(lib.autograd.Function):
        forward = staticmethod(lambda a: a)
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = staticmethod(lambda ctx, g: -g)

    class Double(lib.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.mark_dirty(a)
            return a.mul_(2)

        backward = staticmethod(lambda ctx, g: g * 2)

    y = Reverse.apply(x) * 1
    assert Double.apply(y) is y
    y.sum().backward()
    assert x.is_leaf and x.grad.tolist() == [-2, -2, -2]


@pytest.mark.parametrize("backward", [lambda ctx, g: (g, g), lambda ctx, g: g[:2]], ids=["count", "shape"])
def test_a_custom_function_with_unfit_gradients_is_named(lib, x, backward):
    methods = {"forward": staticmethod(lambda ctx, a: a * 1), "backward": staticmethod(backward)}
    with pytest.raises(RuntimeError, match="Unfit"):
        type("Unfit", (lib.autograd.Function,), methods).apply(x).sum().backward()


def test_a_once_differentiable_function_refuses_a_second_derivative(lib, x):
    class Square(lib.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.save_for_backward(a)
            return a * a

        @staticmethod
        @lib.autograd.function.once_differentiable
        def backward(ctx, g):
            return g * lib.from_numpy(2 * ctx.saved_tensors[0].numpy())

    (slope,) = lib.autograd.grad((Square.apply(x) * x).sum(), x, create_graph=True)
    assert slope.tolist() == [3, 12, 27]
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.sum().backward()


def test_a_change_of_shape_in_place_keeps_the_history(lib, x):
    y = lib.stack([x, x * 2])
    row = y[1]
    y.t_().unsqueeze_(0)[0, 0].mul_(10)
    (y.squeeze_().sum(1) + row).sum().backward()
    assert (y.shape, x.grad.tolist()) == ((3, 2), [50, 5, 5])
    assert y.detach_() is y and y.is_leaf and not y.requires_grad


def test_a_context_dies_with_its_graph(lib, x):
    contexts = []

    class Keep(lib.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            contexts.append(weakref.ref(ctx))
            ctx.save_for_backward(result := a.exp())
            return result

    y = Keep.apply(x)
    assert contexts[0]() is not None
    del y
    assert contexts[0]() is None


def backward_twice(lib, x):
    loss = (x * x).sum()
    loss.backward()
    loss.backward()


MISUSES = {
    "no scalar": lambda lib, x: (x * 2).backward(),
    "no history": lambda lib, x: x.detach().sum().backward(),
    "gradient's shape": lambda lib, x: (x * 2).backward(lib.ones(2)),
    "twice": backward_twice,
    "write to a leaf": lambda lib, x: x.add_(1),
    "write to a leaf's view": lambda lib, x: x[0].zero_(),
    "assignment to a leaf": lambda lib, x: x.__setitem__(0, 1),
    "change of a leaf's shape": lambda lib, x: x.unsqueeze_(0),
    "out=": lambda lib, x: lib.add(x, 1, out=lib.zeros(3)),
    "integers": lambda lib, x: x.long().requires_grad_(),
    "flag of a result": lambda lib, x: (x * 2).requires_grad_(False),
    "numpy": lambda lib, x: x.numpy(),
    "unused input": lambda lib, x: lib.autograd.grad(x.sum(), lib.ones(1, requires_grad=True)),
    "constant input": lambda lib, x: lib.autograd.grad(x.sum(), lib.ones(1)),
    "grad's shape": lambda lib, x: setattr(x, "grad", lib.ones(2)),
    "grad's dtype": lambda lib, x: setattr(x, "grad", lib.ones(3).double()),
    "hook on a constant": lambda lib, x: x.detach().register_hook(print),
    "retain_grad on a constant": lambda lib, x: x.detach().retain_grad(),
    "complex loss": lambda lib, x: (x * 1j).sum().backward(),
}


@pytest.mark.parametrize("misuse", MISUSES.values(), ids=MISUSES)
def test_misuse_is_an_error(lib, x, misuse):
    with pytest.raises(RuntimeError):
        misuse(lib, x)
    assert x.tolist() == [1, 2, 3]
