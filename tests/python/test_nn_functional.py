"""What the op records cannot say about `nn.functional`: random masks, autocast, in-place forms and fusion."""

import pytest

import treadle
import treadle.nn.functional as F


def test_dropout_keeps_the_mean_and_masks_the_gradient(device):
    x = treadle.ones(40_000, device=device, requires_grad=True)
    y = F.dropout(x, 0.75)
    y.sum().backward()
    assert set(y.tolist()) == {0, 4}
    assert y.mean().item() == pytest.approx(1, abs=0.03)
    assert treadle.equal(x.grad, y.detach())


def test_dropout_mask_is_the_same_on_every_device_and_dtype(device):
    masks = []
    for options in ({}, {"device": device, "dtype": treadle.bfloat16}):
        treadle.manual_seed(2)
        masks.append(F.dropout(treadle.ones(100, **options)).tolist())
    assert masks[0] == masks[1]


def test_channel_dropout_drops_whole_channels(device):
    for drop, shape in ((F.dropout2d, (8, 8, 2, 3)), (F.dropout1d, (8, 8, 6)), (F.dropout1d, (64, 6))):
        assert set(drop(treadle.ones(shape, device=device)).reshape(64, 6).sum(1).tolist()) == {0, 12}


def test_idle_dropout_returns_its_input():
    x = treadle.ones(2, requires_grad=True)
    assert F.dropout(x, training=False) is x
    assert F.dropout(x, 0.0) is x
    assert F.dropout(x, training=False, inplace=True) is x


@pytest.mark.parametrize(
    "function", [F.leaky_relu, F.elu, F.silu, F.relu6, F.hardswish, F.hardsigmoid, F.mish, F.dropout]
)
def test_in_place_form_has_the_same_gradient(function):
    results = []
    for inplace in (False, True):
        treadle.manual_seed(1)
        x = treadle.linspace(-4, 7, 9, requires_grad=True)
        hidden = x * 1
        y = function(hidden, inplace=inplace)
        y.sum().backward()
        assert (y is hidden) == inplace
        results.append((y.tolist(), x.grad.tolist()))
    assert results[0] == results[1]


def test_logits_may_change_between_the_loss_and_its_gradient():
    x = treadle.zeros(1, 2, requires_grad=True)
    logits = x * 1
    loss = F.cross_entropy(logits, treadle.tensor([0]))
    logits.detach().fill_(9)
    loss.backward()
    assert x.grad.tolist() == [[-0.5, 0.5]]


def test_older_flags_choose_the_reduction():
    x, target = treadle.tensor([1.0, 2.0]), treadle.zeros(2)
    assert F.mse_loss(x, target, size_average=False).item() == 5
    assert F.l1_loss(x, target, reduce=False).tolist() == [1, 2]


def test_layer_norm_survives_a_large_mean(device):
    x = treadle.tensor([[1e6 - 1, 1e6 + 1]], device=device)
    assert F.layer_norm(x, (2,), eps=0.0).tolist() == [[-1, 1]]


def test_interpolate_to_the_same_size_is_a_copy():
    x = treadle.ones(1, 1, 2)
    F.interpolate(x, 2).zero_()
    assert x.tolist() == [[[1, 1]]]


def test_autocast_runs_losses_in_float32(device):
    x = treadle.randn(4, 3, device=device).bfloat16()
    with treadle.autocast(device, dtype=treadle.bfloat16):
        losses = F.cross_entropy(x, treadle.zeros(4, device=device).long()), F.mse_loss(x, x)
        others = F.softmax(x, 1), F.layer_norm(x, (3,), treadle.ones(3, device=device))
    assert {y.dtype for y in losses} == {treadle.float32}
    assert {y.dtype for y in others} == {treadle.bfloat16 if device == "cpu" else treadle.float32}


def kernels_of(work):
    treadle.synchronize()
    before = treadle.stats()["kernels"]
    result = work()
    treadle.synchronize()
    return result, treadle.stats()["kernels"] - before


@pytest.mark.parametrize(
    "function",
    [
        F.gelu,
        F.silu,
        F.dropout,
        lambda x: F.softmax(x, -1),
        lambda x: F.log_softmax(x, -1),
        lambda x: F.layer_norm(x, (64,)),
        lambda x: F.rms_norm(x, (64,)),
    ],
)
def test_each_direction_is_one_kernel(function, device):
    x = treadle.randn(4, 8, 64, device=device, requires_grad=True)
    gradient = treadle.randn_like(x)
    y, forward = kernels_of(lambda: function(x))
    _, backward = kernels_of(lambda: treadle.autograd.grad(y, x, gradient))
    assert (forward, backward) == (1, 1)


def test_cross_entropy_passes_over_the_logits_once_each_way(device):
    x = treadle.randn(32, 100, device=device, requires_grad=True)
    classes, gradient = treadle.randint(0, 100, (32,), device=device), treadle.ones((), device=device)
    loss, forward = kernels_of(lambda: F.cross_entropy(x, classes))
    _, backward = kernels_of(lambda: treadle.autograd.grad(loss, x, gradient))
    # The other two kernels number the classes and average the rows; a GPU also checks the classes.
    assert forward <= (3 if device == "cpu" else 4)
    assert backward == 1


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dtype", [treadle.float32, treadle.bfloat16])
def test_a_printed_loss_names_its_derivative(reduction, dtype):
    x, classes = treadle.ones(2, 3, dtype=dtype, requires_grad=True), treadle.tensor([0, 1])
    assert "NllLossBackward0" in repr(F.cross_entropy(x, classes, reduction=reduction))
    assert "NllLossBackward0" in repr(F.nll_loss(x, classes, reduction=reduction))
    assert "MseLossBackward0" in repr(F.mse_loss(x, x, reduction=reduction))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_bytes_are_resized_as_floats_are_but_for_rounding(mode, antialias, device):
    image = treadle.randint(60, 190, (1, 3, 23, 31), dtype=treadle.uint8, device=device)
    for size in ((7, 9), (40, 33)):
        resized, exact = (F.interpolate(x, size, mode=mode, antialias=antialias) for x in (image, image.float()))
        assert resized.dtype == treadle.uint8
        assert (resized - exact).abs().max().item() < 1.25


def test_an_infinity_reaches_only_the_pixels_whose_filter_covers_it():
    image = treadle.zeros(1, 1, 1, 12)
    image[..., 0] = treadle.inf
    assert F.interpolate(image, (1, 4), mode="bilinear", antialias=True).flatten().tolist() == [treadle.inf, 0, 0, 0]


def test_the_rarer_dropouts_keep_what_they_promise(device):
    x = treadle.randn(200, 100, 2, 1, 2, device=device)
    for dropout in (F.alpha_dropout, F.feature_alpha_dropout):
        y = dropout(x, 0.3, True)
        assert [y.mean().item(), y.var().item()] == pytest.approx([0, 1], abs=0.03)
        assert y.unique(return_counts=True)[1].max().item() / y.numel() == pytest.approx(0.3, abs=0.02)
    zeros = (F.dropout3d(x, 0.3) == 0).sum((2, 3, 4))
    assert zeros.unique().tolist() == [0, 4]
    slopes = F.rrelu(-x.abs(), 0.2, 0.4, True) / -x.abs()
    assert [slopes.min().item(), slopes.mean().item(), slopes.max().item()] == pytest.approx([0.2, 0.3, 0.4], abs=0.01)


def test_a_hard_gumbel_softmax_draws_classes_by_their_probability(device):
    logits = treadle.tensor([0.1, 0.3, 0.6], device=device).log().expand(20_000, 3)
    draws = F.gumbel_softmax(logits, 0.5, hard=True)
    assert draws.unique().tolist() == [0, 1]
    assert draws.mean(0).tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.015)


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_bags_larger_than_one_piece_of_work(mode, device):
    table = treadle.randn(50, 600, dtype=treadle.float64, device=device, requires_grad=True)
    tokens = treadle.randint(50, (700,), device=device)
    bags = F.embedding_bag(tokens, table, tokens.new_tensor([0, 3, 500]), mode=mode)
    parts = table[tokens].split([3, 497, 200])
    expected = treadle.stack([part.sum(0) if mode == "sum" else part.amax(0) for part in parts])
    treadle.testing.assert_close(bags, expected)
    treadle.testing.assert_close(*(treadle.autograd.grad(y.square().sum(), table) for y in (bags, expected)))
