"""Composed ops take the cheap way on the CPU: pinned by their kernels and the bytes that those move, not by time."""

import pytest

import treadle
from treadle.nn import functional


def kernels_of(program):
    with treadle.profiler.profile() as profile:
        result = program()
    del result  # held until now, since nothing else is computed
    return [event for event in profile.events() if event.kind == "kernel"]


def traffic(program):
    return sum(kernel.bytes for kernel in kernels_of(program))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_copies_its_input_once(mode):
    x = treadle.rand(2, 4, 32, 32)
    assert traffic(lambda: functional.pad(x, (1, 1, 1, 1), mode)) < 3 * x.nbytes


def test_blending_by_a_whole_factor_needs_no_indices():
    x = treadle.rand(2, 4, 8, 8)
    kernels = kernels_of(lambda: functional.interpolate(x, scale_factor=2, mode="bilinear"))
    assert {kernel.detail.split("[")[0] for kernel in kernels} == {"float32"}


def test_columns_are_resampled_where_the_image_is_smallest():
    tall, wide = treadle.rand(1, 1, 300, 10), treadle.rand(1, 1, 10, 300)
    for x, size in [(tall, (3, 7)), (wide, (70, 3))]:
        assert traffic(lambda x=x, size=size: functional.interpolate(x, size, mode="bilinear")) < 2 * x.nbytes


@pytest.mark.parametrize("count", [3, 97])
def test_nonzero_of_few_elements_and_of_many(count, device):
    flags = treadle.arange(100, device=device) < count
    assert len(kernels_of(flags.nonzero)) <= (2 if device == "cpu" else 6)
    assert flags.nonzero().flatten().tolist() == list(range(count))


def test_least_squares_at_full_rank_forms_no_pseudoinverse():
    a, b = treadle.randn(400, 8), treadle.randn(400, 1)
    assert traffic(lambda: treadle.linalg.lstsq(a, b)) < 4 * a.nbytes


@pytest.mark.parametrize("width", [1, 30, 200])
def test_gathering_is_a_check_and_a_copy(width):
    # The slice starts at an offset, and each element is its own position.
    x, index = treadle.arange(4 * 50 * 70).view(4, 50, 70)[1:], treadle.randint(70, (3, 50, width))
    assert treadle.equal(x.gather(2, index), x[..., :1] + index)
    assert treadle.equal(x.gather(2, index[:2, :7]), x[:2, :7, :1] + index[:2, :7])
    assert len(kernels_of(lambda: x.gather(2, index))) <= 2


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("size", [(9, 7), (1, 4)])
def test_sampling_without_a_gradient_is_few_kernels_with_the_same_values(padding_mode, size):
    images, grid = treadle.randn(2, 3, *size), 3 * treadle.rand(2, 20, 17, 2) - 1.5
    grid[0, 0, :6, 0] = treadle.tensor([treadle.nan, treadle.inf, -treadle.inf, 1e30, -1, 1])

    def sample(x):
        return functional.grid_sample(x, grid, padding_mode=padding_mode, align_corners=False)

    composed = sample(images.clone().requires_grad_())
    treadle.testing.assert_close(sample(images), composed, rtol=0, atol=0, equal_nan=True)
    assert len(kernels_of(lambda: sample(images))) <= 3
