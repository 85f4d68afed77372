"""A lack of memory on the CPU."""

import textwrap
from pathlib import Path

import pytest

from processes import run_python

pytestmark = pytest.mark.unsanitized

# Python's own allocations come from a heap that is grown first and never shrinks, so that only tensors meet the limit.
PRELUDE = f"""
import resource, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import after_errors, numpy as np, pytest
treadle.set_num_threads(1)
bytearray(32 << 20)
def used():
    treadle._C.empty_cache("cpu")
    return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
def limit(size):
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY if size is None else size, resource.RLIM_INFINITY))
"""


def run_limited(source):
    run_python(PRELUDE + textwrap.dedent(source), MALLOC_MMAP_MAX_=0, MALLOC_TRIM_THRESHOLD_=1 << 30)


def test_random_programs_lose_no_write_when_allocations_fail():
    run_limited("""
        def leave_room(count):
            global base
            if count is None:
                limit(None)
                base = used()
            else:
                limit(base + count * after_errors.LARGE_BYTES)
        after_errors.check_random_programs(range(25), "cpu", leave_room)
    """)


def test_a_search_for_the_largest_batch_keeps_its_model():
    run_limited("""
        limit(used() + (48 << 20))
        after_errors.check_search_for_the_largest_batch("cpu")
    """)


def test_the_op_that_does_not_fit_raises_at_its_call():
    run_limited("""
        total, kept, count = treadle.zeros(1), [], 0
        limit(used() + (50 << 20))
        with pytest.raises(treadle.OutOfMemoryError, match="full: cannot allocate"):
            while True:
                kept.append(treadle.full((250_000,), 1.0))
                total += kept[-1][0]
                count += 1
        assert total.item() == count > 40 and all(x[-1].item() == 1 for x in kept)
    """)


def test_writes_that_memory_ran_out_under_land_once_it_is_back():
    run_limited("""
        x, other = treadle.zeros(1 << 16), treadle.zeros(2)
        before = x.clone()
        size = used()
        values, order = x.add_(treadle.arange(1 << 16, dtype=treadle.float32)).view(-1, 2).sort(descending=True)
        other += 1
        limit(size)
        assert other.tolist() == [1, 1]
        for use in (x.sum, x.numpy, lambda: other.add_(order[0])):
            with pytest.raises(treadle.OutOfMemoryError):
                use()
        assert before[1].item() == 0
        limit(None)
        assert (x[5].item(), values[1].tolist(), order[1].tolist(), other.tolist()) == (5, [3, 2], [1, 0], [1, 1])
    """)


def test_a_write_from_shared_memory_is_not_made_from_its_later_contents():
    run_limited("""
        array = np.ones(1 << 18, np.float32)
        x, shared = treadle.zeros(1 << 18), treadle.from_numpy(array)
        before = x.clone()
        limit(used())
        with pytest.raises(treadle.OutOfMemoryError):
            x += shared
        limit(None)
        array[:] = 7
        with pytest.raises(treadle.OutOfMemoryError, match="never computed"):
            x.tolist()
        assert x.copy_(before)[0].item() == 0
    """)
