"""The operators behind `torchvision.ops`. tests/libraries holds them against torchvision's own."""

import pytest

import treadle
from treadle._C import private as ops
from treadle.nn import functional as F
from treadle.testing import assert_close

POOLS = {
    "roi_align": lambda x, rois: ops.roi_align(x, rois, 0.5, 2, 2, -1, False),
    "roi_pool": lambda x, rois: ops.roi_pool(x, rois, 0.5, 2, 2),
    "ps_roi_align": lambda x, rois: ops.ps_roi_align(x, rois, 0.5, 2, 2, 2),
    "ps_roi_pool": lambda x, rois: ops.ps_roi_pool(x, rois, 0.5, 2, 2),
}
PLAIN = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)}


def test_nms_keeps_a_box_that_only_a_suppressed_one_overlaps(device):
    boxes = treadle.tensor([[4.0, 0, 14, 10], [0, 0, 10, 10], [8, 0, 18, 10], [0, 0, 10, 10]], device=device)
    scores = treadle.tensor([0.8, 0.9, 0.7, 0.9], device=device)
    assert ops.nms(boxes, scores, 0.4).tolist() == [1, 2]
    assert ops.nms(boxes, scores, 1.0).tolist() == [1, 3, 0, 2]
    assert ops.nms(boxes[:0], scores[:0], 0.5).dtype == treadle.int64


def test_a_whole_image_as_a_region_is_ordinary_pooling(device):
    x = treadle.randn(2, 3, 6, 8, device=device)
    whole, last_pixels = (treadle.tensor([[1.0, 0, 0, 8 - end, 6 - end]], device=device) for end in (0, 1))
    assert_close(ops.roi_align(x, whole, 1.0, 3, 4, -1, True), F.avg_pool2d(x[1:], 2))
    assert_close(ops.roi_pool(x, last_pixels, 1.0, 3, 4), F.max_pool2d(x[1:], 2))


def test_each_position_sensitive_bin_reads_its_own_channels(device):
    x = treadle.arange(8.0, device=device).view(1, 8, 1, 1).expand(1, 8, 6, 6)
    rois = treadle.tensor([[0.0, 2, 2, 8, 8]], device=device)
    for name in ("ps_roi_align", "ps_roi_pool"):
        assert_close(POOLS[name](x, rois).cpu(), treadle.arange(8.0).view(1, 2, 2, 2))


@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
def test_pools_have_gradients_and_take_regions_outside_or_none(pool):
    x = treadle.randn(2, 4, 4, 5, dtype=treadle.float64, requires_grad=True)
    rois = treadle.tensor([[0, 1, 0.7, 7, 6], [1, -3, 2, 5, 30], [1, 40, 40, 50, 50]], dtype=treadle.float64)
    assert treadle.autograd.gradcheck(lambda x: pool(x, rois), [x])
    assert not pool(x, rois)[2].any() and pool(x, rois[:0]).shape[0] == 0


@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
@pytest.mark.parametrize(
    ("region", "message"),
    [([2.0, 0, 0, 1, 1], "in image 2"), ([0, 0, 0, treadle.nan, 1], "no pixel"), ([0.0, 0, 1, 1], r"\[K, 5\]")],
)
def test_a_bad_region_is_refused(pool, region, message):
    with pytest.raises(RuntimeError, match=message):
        pool(treadle.ones(2, 4, 3, 3), treadle.tensor([region]))


def test_a_deformable_convolution_moves_and_scales_a_plain_one(device):
    x, weight, bias = (treadle.randn(shape, device=device) for shape in [(2, 4, 7, 6), (6, 2, 3, 2), (6,)])
    geometry = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
    right = treadle.tensor([0.0, 1.0], device=device).repeat(12).view(1, 24, 1, 1).expand(2, 24, 4, 4)
    moved = F.conv2d(F.pad(x, (-1, 1)) * 0.5, weight, bias, groups=2, **geometry)
    assert_close(ops.deform_conv2d(x, weight, right, treadle.full_like(right[:, :12], 0.5), bias, **geometry), moved)
    with pytest.raises(RuntimeError, match=r"`offset` must be \[2, 24, 5, 5\]"):
        ops.deform_conv2d(x, weight, right, **PLAIN)


def test_a_deformable_convolution_has_every_gradient():
    shapes = [(1, 2, 3, 3), (2, 2, 2, 2), (1, 8, 2, 2), (1, 4, 2, 2), (2,)]
    inputs = [treadle.randn(shape, dtype=treadle.float64, requires_grad=True) for shape in shapes]
    assert treadle.autograd.gradcheck(lambda *tensors: ops.deform_conv2d(*tensors, **PLAIN), inputs)
