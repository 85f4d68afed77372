"""Where batches are cut: around calls of modules, and by the memory that they alone keep."""

import pytest

import treadle
from processes import run_python
from treadle import nn


def test_a_large_product_has_run_when_it_returns(counted):
    a = treadle.rand(1200, 1200)
    treadle.synchronize()
    counted("kernels")
    product = a @ a
    assert counted("kernels") >= 1 and product.shape == a.shape


def test_a_module_is_one_batch_and_has_run_when_it_returns(counted):
    model, x = nn.Sequential(nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 1024)), treadle.rand(800, 1024)
    treadle.synchronize()
    counted("flushes")
    y = model(x)
    assert counted("flushes") == 1
    counted("kernels")
    treadle.synchronize()
    assert (counted("kernels"), y.shape) == (0, x.shape)


def test_resident_weights_cut_no_batch(counted):
    weights, x = [treadle.ones(4096, 4096) for _ in range(5)], treadle.ones(1, 4096)

    class Decoder(nn.Module):
        def forward(self, x):
            for weight in weights:
                x = nn.functional.linear(x, weight) / 4096
            return x

    treadle.synchronize()
    counted("flushes")
    y = Decoder()(x)
    treadle.synchronize()
    assert counted("flushes") == 1
    assert y.mean().item() == 1


def test_work_within_a_module_stays_bounded(counted):
    class Long(nn.Module):
        def forward(self, x):
            for _ in range(20000):
                x = x + 1
            assert counted("flushes") >= 2
            return x

    assert Long()(treadle.zeros(())).item() == 20000


@pytest.mark.unsanitized
def test_an_unread_sum_keeps_little_memory():
    script = """
import resource, numpy, treadle
def megabytes(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
total, start = treadle.zeros(()), megabytes()
for _ in range(500):
    total += treadle.tensor(numpy.ones((512, 512), "float32")).mean()
assert megabytes() - start < 100 and total.item() == 500
"""
    run_python(script)
