"""Operators that are defined in Python, through `library`."""

import pytest

import treadle


def test_a_custom_op_has_its_kernel_derivative_and_shapes(lib):
    def scale(xs, factor=2.0):
        return xs[0] * factor + xs[1]

    schema = "(Tensor[] xs, float factor=2.0) -> Tensor"
    op = lib.library.custom_op("treadle_test::scale", scale, mutates_args=(), schema=schema)
    a, b = lib.ones(2, requires_grad=True), lib.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="register_autograd"):
        op([a, b]).sum().backward()

    def remember(ctx, inputs, output):
        ctx.factor = inputs[1]

    op.register_autograd(lambda ctx, g: ([g * ctx.factor * 10, g], None), setup_context=remember)
    op.register_fake(lambda xs, factor=2.0: xs[0].new_empty(7))
    result = lib.ops.treadle_test.scale([a, b], 3.0)
    result.sum().backward()
    assert (result.tolist(), a.grad.tolist(), b.grad.tolist()) == ([4, 4], [30, 30], [1, 1])
    assert op([lib.ones(2, device="meta")] * 2).shape == (7,)


def test_a_library_defines_and_implements(lib):
    library = lib.library.Library("treadle_test_library", "DEF")
    library.define("cube(Tensor x) -> Tensor")
    x = lib.tensor(2.0, requires_grad=True)
    with pytest.raises(NotImplementedError, match="cube"):
        lib.ops.treadle_test_library.cube(x)
    library.impl("cube", lambda x: x**3, "CompositeImplicitAutograd")
    lib.ops.treadle_test_library.cube(x).backward()
    assert x.grad == 12
    assert not hasattr(lib.ops.treadle_test_library, "square")


def test_bad_definitions_are_refused():
    with pytest.raises(ValueError, match="namespace::name"):
        treadle.library.define("plain", "() -> ()")
    with pytest.raises(RuntimeError, match="does not exist"):
        treadle.library.register_fake("no::such", lambda: None)
    assert not hasattr(treadle.ops, "aten")
