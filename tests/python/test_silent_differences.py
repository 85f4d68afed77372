"""Corners in which another answer than PyTorch's would go unnoticed."""

import pytest

import treadle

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


def test_all_and_any_of_no_dimensions_reduce_nothing(lib):
    x = lib.tensor([[0, 2]])
    assert x.all(()).tolist() == x.any([], keepdim=True).tolist() == [[False, True]]
    assert (x.all(None).item(), x.any().item(), x[0, 1].all(()).tolist()) == (False, True, True)


def test_unique_passes_its_gradient_to_the_first_of_each_value():
    x = treadle.tensor([2.0, 1.0, 2.0], requires_grad=True)
    (x.unique() * treadle.tensor([10, 20])).sum().backward()
    assert x.grad.tolist() == [20, 10, 0]


def test_autocast_leaves_mv_and_dot_on_the_cpu_alone(lib):
    x = lib.tensor([1.0, 2**-10])
    with lib.autocast("cpu"):
        assert lib.dot(x, lib.ones(2)).item() == lib.mv(lib.ones(1, 2), x).item() == 1 + 2**-10
        assert (x @ x).dtype == lib.bfloat16


@pytest.mark.parametrize("is_input", [False, True])
def test_a_pass_towards_some_inputs_fills_a_retained_gradient_once(lib, is_input):
    x = lib.ones(1, requires_grad=True)
    y = x * 2
    y.retain_grad()
    (y * 3).backward(inputs=[x, y] if is_input else [x], retain_graph=True)
    assert y.grad.item() == 3
    lib.autograd.grad(y * 4, [x, y] if is_input else [x])
    assert y.grad.item() == 7


def test_anomaly_detection_names_the_derivative_that_gives_nan(lib):
    x = lib.zeros(1, requires_grad=True)
    with lib.autograd.detect_anomaly():
        x.exp().backward()
        with pytest.raises(RuntimeError, match=r"SqrtBackward0.*nan"):
            (x.sqrt() * 0).backward()
        with lib.autograd.set_detect_anomaly(True, check_nan=False):
            (x.sqrt() * 0).backward()
    (x.sqrt() * 0).backward()
    assert x.grad.isnan()
