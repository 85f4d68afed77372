"""Attention gives the CPU's values by each of its ways, and keeps memory that is linear in the length."""

import pytest
from against_cpu import agree, with_gradients

import treadle
from treadle.nn.functional import scaled_dot_product_attention as attention


def heads(samples, count, length, depth, dtype):
    """As a model has them, with the rows before the heads in memory."""
    return treadle.randn(samples, length, count, depth).to(dtype).transpose(1, 2)


def mask_with_a_blank_row(*shape):
    mask = treadle.rand(shape) > 0.3
    mask[0, 0, shape[2] // 2] = False
    return mask


@pytest.mark.parametrize(("dtype", "tolerance"), [(treadle.float32, 1e-5), (treadle.bfloat16, 2**-7)])
@pytest.mark.parametrize(("rows", "keys", "depth", "width"), [(1, 70, 64, 64), (3, 300, 5, 20), (8, 2, 256, 1)])
def test_a_few_queries_are_one_kernel(rows, keys, depth, width, dtype, tolerance, counted):
    operands = heads(2, 4, rows, depth, dtype), heads(2, 2, keys, depth, dtype), heads(2, 2, keys, width, dtype)
    mask = mask_with_a_blank_row(2, 1, rows, keys)
    bias = treadle.randn(keys).to(dtype).masked_fill(~mask[1, 0, 0], -treadle.inf)

    def each(query, key, value, mask, bias):
        options = {}, {"is_causal": True, "scale": 0.1}, {"attn_mask": mask}, {"attn_mask": bias}
        return [attention(query, key, value, enable_gqa=True, **option) for option in options]

    agree(each, *operands, mask, bias, tolerance=tolerance)
    query, key, value = (x.cuda() for x in operands)
    treadle.synchronize()
    counted("launches")
    result = attention(query, key, value, enable_gqa=True)
    treadle.synchronize()
    assert counted("launches") == 1 and result.is_cuda


def test_the_gradients_for_a_few_queries():
    agree(with_gradients(attention), *(heads(1, 2, length, 8, treadle.float32) for length in (2, 9, 9)), tolerance=1e-5)


#: The rows, the keys, the heads of keys, whether it is causal, and the shape of the mask.
FUSED = {
    "causal": (512, 512, 8, True, None),
    "grouped": (384, 768, 2, False, None),
    "padded": (500, 530, 8, False, None),
    "padded and causal": (520, 520, 4, True, None),
    "causal with more rows than keys": (700, 380, 8, True, None),
    "masked": (512, 512, 8, False, (2, 1, 512, 512)),
    "padded with masked keys": (500, 530, 4, False, (2, 8, 1, 530)),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, treadle.bfloat16) for name in FUSED), ("masked", treadle.float16)]
)
def test_many_queries_go_to_cudnn(name, dtype, counted):
    rows, keys, key_heads, is_causal, mask_shape = FUSED[name]
    mask = mask_shape and mask_with_a_blank_row(*mask_shape)

    def attend(query, pairs):
        visible = None if mask is None else mask.to(query.device)
        return attention(query, *pairs.chunk(2, dim=3), visible, is_causal=is_causal, enable_gqa=True)

    operands = heads(2, 8, rows, 8, dtype), heads(2, key_heads, keys, 16, dtype)
    agree(with_gradients(attend), *operands, tolerance=16 * treadle.finfo(dtype).eps)
    assert counted("library_calls") == 2


def test_what_cudnn_does_not_take_is_counted(counted):
    x = heads(1, 4, 1024, 1, treadle.float32).cuda()
    result = attention(x, x, x)
    assert counted("library_fallbacks") == 1 and result.shape == x.shape


@pytest.mark.parametrize("options", [{"is_causal": True}, {"dropout_p": 0.5}], ids=["fused", "in blocks"])
def test_what_is_saved_is_linear_in_the_length(options, counted):
    def saved_bytes(length):
        x, sizes = heads(1, 4, length, 8, treadle.bfloat16).cuda().requires_grad_(), []
        with treadle.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.nbytes), lambda _: x):
            attention(x, x, x, **options)
        return sum(sizes)

    assert 0 < 4 * saved_bytes(1024) == saved_bytes(4096)
    assert counted("library_fallbacks") == (2 if "dropout_p" in options else 0)
