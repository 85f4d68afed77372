import statistics
from itertools import pairwise

import pytest

import treadle


def test_every_call_is_really_run(device):
    x = treadle.ones(100, device=device)
    calls = []

    def work():
        calls.append(treadle.stats()["kernels"])
        return {"nested": [x * 2 + 1]}

    timing = treadle.benchmark(work, warmup=2, repeats=7)
    assert [later - earlier for earlier, later in pairwise(calls)] == [1] * 8
    assert timing.kernels == 1
    assert len(timing.times) == 7
    assert timing.median == statistics.median(timing.times)
    assert 0 <= timing.spread <= max(timing.times) - min(timing.times)
    assert "of 7 calls" in str(timing)


def test_work_in_place_needs_no_result(device, recwarn):
    count = treadle.zeros(1, device=device)

    def work():
        count.add_(1)

    timing = treadle.benchmark(work, seconds=0)
    assert (len(timing.times), count.item(), len(recwarn)) == (5, 8, 0)


def test_dropped_work_is_pointed_out():
    x = treadle.ones(4)

    def work():
        x.exp()

    with pytest.warns(UserWarning, match="return its result"):
        assert treadle.benchmark(work, repeats=1).spread == 0


@pytest.mark.parametrize("option", [{"warmup": 0}, {"repeats": 0}, {"seconds": float("inf")}], ids=str)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        treadle.benchmark(lambda: 1, **option)


def test_a_result_in_place_of_a_function_is_refused():
    with pytest.raises(TypeError, match="callable"):
        treadle.benchmark(treadle.ones(1))
