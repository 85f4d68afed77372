"""Corners in which another answer than PyTorch's would go unnoticed."""

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_einsum_sums_narrow_integers_as_sum_does(lib):
    many, ones = lib.full((1, 3), 100, dtype=lib.int8), lib.ones(2, dtype=lib.int8)
    assert lib.einsum("ij,k->", many, ones).item() == 600
    assert lib.einsum("ij,k,k->ik", many, ones, ones).tolist() == [[300, 300]]


def test_a_tensors_hooks_can_be_removed_without_their_handles(lib):
    x = lib.ones(1, requires_grad=True)
    x.register_hook(lambda gradient: gradient * 2)
    x._backward_hooks = {}
    (x * 3).backward()
    assert x.grad.item() == 3


@pytest.mark.parametrize(
    ("options", "padding", "is_skipped"),
    [
        ({}, [False, True, True], True),
        ({}, [True, False, True], False),
        ({"norm_first": True}, [False, True, True], False),
        ({"nhead": 1}, [False, True, True], False),
        ({"activation": "gelu"}, [False, False, True], True),
    ],
)
def test_an_encoder_gives_zeros_for_padding_in_inference(lib, options, padding, is_skipped):
    layer = lib.nn.TransformerEncoderLayer(**{"d_model": 4, "nhead": 2, "batch_first": True, **options})
    x, padding = lib.randn(2, 3, 4), lib.tensor([[False] * 3, padding])
    encoder = lib.nn.TransformerEncoder(layer, 2).eval()
    computed = encoder(x, src_key_padding_mask=padding)
    with lib.no_grad():
        inferred = encoder(x, src_key_padding_mask=padding)
    assert computed.all()
    lib.testing.assert_close(inferred, computed * ~padding[..., None] if is_skipped else computed)
