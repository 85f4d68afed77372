import treadle
from treadle.testing import assert_close


def agree(function, *inputs, tolerance=0.0):
    """`function` gives the same tensor, or sequence of them, on both devices. Returns what it gave on the GPU."""
    expected, got = (function(*(x.detach().to(device, copy=True) for x in inputs)) for device in ("cpu", "cuda"))
    if isinstance(got, treadle.Tensor):
        expected, got = [expected], [got]
    for position, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        assert ours.is_cuda
        assert_close(
            ours.detach().cpu(),
            theirs.detach(),
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            msg=lambda text, position=position: f"result {position}: {text}",
        )
    return got


def whole_numbers(*shape, dtype=treadle.float32):
    """Small enough that sums of their products are exact in any order."""
    return treadle.randint(-3, 4, shape).to(dtype)


def with_gradients(function):
    """Makes `function` also return the gradients of its inputs, for an uneven gradient of its result."""

    def both(*inputs):
        result = function(*(x.requires_grad_() for x in inputs))
        weights = (treadle.arange(result.numel()) % 5 - 2).reshape(result.shape).to(result.device, result.dtype)
        return result, *treadle.autograd.grad(result, inputs, weights)

    return both
