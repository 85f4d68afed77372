"""What the engine fuses, caches and keeps in memory."""

from contextlib import contextmanager

import numpy as np
import pytest

import treadle
from processes import run_python
from treadle.nn import functional


@contextmanager
def counting():
    """Yields a dict that ends up with how much each of `stats()` grew."""
    treadle.synchronize()
    before, grown = treadle.stats(), {}
    yield grown
    treadle.synchronize()
    grown.update({name: count - before[name] for name, count in treadle.stats().items()})


KERNEL_COUNTS = {
    "a chain with a mean": (lambda a, b, c: a * b / c.mean(), 2),
    "a long chain": (lambda a, b, c: ((a + b).sin() * c - 1).relu().sqrt().double(), 1),
    "slices and broadcasts": (lambda a, b, c: a[1:, :-1] * b[:-1, 1:] + c[0, 1:], 1),
    "a sum and its producer": (lambda a, b, c: (a * b).sum(), 1),
    "column sums and their producer": (lambda a, b, c: (a * b).sum(0) / 2, 1),
    "a softmax written out": (lambda a, b, c: (e := (a - a.amax(1, True)).exp()) / e.sum(1, True), 1),
    "layer norm": (lambda a, b, c: functional.layer_norm(a, (300,), c[0], c[1]), 1),
    "layer norm of a view, and its reader": (lambda a, b, c: functional.layer_norm(a[:, 1:], (299,)) + b[:, 1:], 1),
    "argmax, after its positions": (lambda a, b, c: (a * b).argmax(1), 2),
    "constants": (lambda a, b, c: a + treadle.ones_like(a).t().t() * treadle.zeros(300, device=a.device), 1),
    "adding to a slice": (lambda a, b, c: a.__setitem__(slice(1, None), a[1:].add_(b[1:])) or a, 2),
    "a clone": (lambda a, b, c: a.clone(), 0),
    "a dropped result": (lambda a, b, c: [a @ b.t(), a][1], 0),
}


@pytest.mark.parametrize("name", KERNEL_COUNTS)
def test_kernel_counts(name, device):
    program, kernels = KERNEL_COUNTS[name]
    inputs = [treadle.rand(200, 300, device=device) for _ in range(3)]
    with counting() as grown:
        result = program(*inputs)
    assert result.device.type == device
    assert grown["kernels"] == kernels


def test_nothing_runs_before_it_is_read():
    with counting() as grown:
        flushes = treadle.stats()["flushes"]
        y = treadle.ones(100) * 2 + 1
        assert treadle.stats()["flushes"] == flushes
        assert y[3].item() == y[4].item() == 3
    assert grown["flushes"] == 1


def test_a_large_cpu_op_runs_at_the_call():
    x = treadle.ones(800, 800)
    treadle.synchronize()
    flushes = treadle.stats()["flushes"]
    product = x @ x
    assert treadle.stats()["flushes"] == flushes + 1
    assert product[0, 0].item() == 800


def test_new_scalars_offsets_and_sizes_make_no_plan(device):
    def step(rows, scale):
        x = treadle.arange(rows * 7.0, device=device).view(rows, 7)
        return (functional.softmax(x[rows // 2 :] * scale, 1) + scale).sum(1).tolist()

    step(30, 0.5)
    with counting() as grown:
        for rows in range(31, 60):
            assert step(rows, 1 / rows) == pytest.approx([1 + 7 / rows] * (rows - rows // 2))
    assert grown["plans"] == grown["compiles"] == 0


def test_the_batches_of_an_unread_loop_are_bounded_and_repeat(device):
    x = treadle.zeros(3, device=device)

    def loop():
        nonlocal x
        for _ in range(20_000):
            x = (x + 3).abs() - 2

    loop()
    with counting() as grown:
        loop()
    assert x.tolist() == [40_000] * 3
    assert grown["flushes"] >= 10
    assert grown["plans"] <= 3


@pytest.mark.parametrize("read_every_row", [False, True])
def test_writing_rows_never_copies_the_buffer(device, read_every_row):
    buffer = treadle.zeros(64, 1 << 16, device=device)
    treadle._C.reset_peak_memory(device)
    before = treadle._C.memory_use(device).allocated
    totals = []
    for row in range(1, 64):
        totals.append(buffer[row - 1].sum())
        buffer[row] = buffer[row - 1] + 1
        if read_every_row:
            assert buffer[row, 0].item() == row
    assert treadle.stack(totals).tolist() == [row << 16 for row in range(63)]
    assert treadle._C.memory_use(device).peak - before < buffer.nbytes / 4


def test_a_running_total_of_products_keeps_only_a_few(device):
    column, total = treadle.ones(256, 1, device=device), treadle.zeros(256, 256, device=device)
    treadle._C.reset_peak_memory(device)
    before = treadle._C.memory_use(device).allocated
    for _ in range(60):
        total += column @ column.t()
    assert total[5, 7].item() == 60
    assert treadle._C.memory_use(device).peak - before < 8 * total.nbytes


def test_a_tensor_updated_in_place_keeps_its_address():
    weight, momentum = treadle.rand(1000), treadle.rand(1000)
    addresses = set()
    for _ in range(4):
        momentum.mul_(0.9).add_(weight * 2)
        weight.sub_(momentum, alpha=0.1)
        addresses.add((weight.numpy().ctypes.data, momentum.numpy().ctypes.data))
    assert len(addresses) == 1


@pytest.mark.parametrize("shape", [(3, 5000), (5000, 3), (70, 2100), (40, 50, 60), (1, 70001), (2000, 2, 3)])
@pytest.mark.parametrize("name", ["sum", "amax"])
def test_reductions_of_every_schedule(device, shape, name):
    values = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    x = treadle.tensor(values, device=device)
    for dim in range(len(shape)):
        reduced = getattr(x * 2, name)(dim, True)
        expected = getattr(np, name)(values * 2, dim, keepdims=True)
        np.testing.assert_array_equal((x - (reduced + 1)).cpu().numpy(), values - (expected + 1))
        np.testing.assert_array_equal(reduced.cpu().numpy(), expected)


@pytest.mark.parametrize("shape", [(3_000_000, 1), (3_000_000, 2), (100_000, 40)])
def test_long_sums_keep_their_precision(device, shape):
    total = treadle.full(shape, 0.1, device=device).sum(0)
    assert total.tolist() == pytest.approx([0.1 * shape[0]] * shape[1], rel=2e-6)


@pytest.mark.parametrize("shape", [(4097,), (6144,), (3, 70_001), (5000, 7)])
def test_a_sum_has_the_same_bits_whatever_is_fused_with_it(device, shape):
    a, b = treadle.randn(shape, device=device), treadle.randn(shape, device=device)
    dim = shape.index(max(shape))
    for produce in (lambda: a * b / 3, lambda: (a * b).sin(), lambda: a * b):
        fused, stored = produce().sum(dim), produce()
        treadle.synchronize()
        assert fused.tolist() == stored.sum(dim).tolist()
        np.testing.assert_allclose(fused.cpu(), stored.cpu().numpy().sum(dim, dtype=float), atol=1e-3)


@pytest.mark.unsanitized
def test_a_million_steps_without_a_read_leave_memory_flat():
    run_python("""
        import resource
        x, peaks = treadle.zeros(4), []
        for _ in range(5):
            for _ in range(200_000):
                x = x + 1
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        assert x.tolist() == [1e6] * 4
        assert peaks[-1] - peaks[0] < 4096, peaks
    """)


@pytest.mark.unsanitized
def test_a_batch_too_large_for_memory_runs_op_by_op_and_loses_nothing():
    run_python("""
        import resource
        treadle.set_num_threads(1)
        MIB = 1 << 18  # float32 elements
        def limit(spare_mib):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (spare_mib << 20), resource.RLIM_INFINITY))

        # Each result fits once the one before it has been freed, but not all at once.
        old = [treadle.full((8 * MIB,), float(i)) for i in range(8)]
        treadle._C.empty_cache("cpu")
        new = [old.pop()[1:] + 1 for _ in range(8)]
        limit(28)
        assert [x[0].item() for x in new] == [8, 7, 6, 5, 4, 3, 2, 1]

        kept = treadle.ones(2)
        treadle._C.empty_cache("cpu")
        limit(1000)
        small = kept + 1
        huge = treadle.ones(8 * MIB)
        kept.add_(huge[:2])
        limit(4)
        try:
            treadle.synchronize()
        except treadle.OutOfMemoryError as error:
            assert "8388608 bytes" in str(error)
        else:
            raise AssertionError("no error")
        assert small.tolist() == [2, 2]
        limit(1000)
        assert kept.tolist() == [2, 2] and huge.sum().item() == 8 * MIB
    """)


def test_exit_is_clean_with_work_pending_and_a_thread_running(monkeypatch):
    # Nothing can join the OpenMP workers of a thread that is still running.
    monkeypatch.setenv("TSAN_OPTIONS", "report_thread_leaks=0", prepend=":")
    done = run_python("""
        import threading
        started = threading.Event()
        def work(x):
            while True:
                (x @ x).sum().item()
                started.set()
        threading.Thread(target=work, args=(treadle.rand(300, 300),), daemon=True).start()
        started.wait()
        pending = treadle.ones(3) * 2
    """)
    assert done.stderr == ""


def test_eager_mode_runs_every_op_at_once():
    run_python("y = treadle.ones(3) * 2 + 1\nassert treadle.stats()['flushes'] == 3", TREADLE_EAGER="1")


@pytest.mark.parametrize(
    ("level", "shown", "hidden"), [(1, "as 1 kernels", " us "), (2, " us ", "r0 ="), (3, "r0 =", None)]
)
def test_debug_levels(level, shown, hidden):
    printed = run_python("(treadle.arange(9) * 2).sum().item()", TREADLE_DEBUG=str(level)).stderr
    assert shown in printed
    assert hidden is None or hidden not in printed


def test_running_a_layer_loads_nothing_needless():
    run_python("""
        import sys
        treadle.nn.Linear(3, 4)(treadle.ones(2, 3)).sum().item()
        parts = ("graph", "jit", "distributed", "optim", "serialization", "utils", "xla")
        assert not {"numpy", "multiprocessing", *(f"treadle.{part}" for part in parts)} & set(sys.modules)
        maps = open("/proc/self/maps").read()
        assert not [name for name in ("cuda", "libtreadle_", "libgrpc", "libmpi", "openblas") if name in maps]
    """)


@pytest.mark.parametrize("width", [511, 512, 600, 1031, 2304, 5000])
def test_a_value_that_is_repeated_along_a_long_row_reaches_every_element(width):
    """A kernel reads such a value once for each tile, so no tile may cross into the next row."""
    values = np.random.default_rng(0).integers(-8, 8, (3, 5, width)).astype(np.float32)
    scales = np.arange(1, 6, dtype=np.float32).reshape(5, 1)
    x, scale = treadle.tensor(values), treadle.tensor(scales)
    scaled = values * scales
    np.testing.assert_array_equal((x * scale + 1).numpy(), scaled + 1)
    for dims in [2], [1, 2], [0], [1], [0, 1]:
        np.testing.assert_array_equal((x * scale).sum(dims).numpy(), scaled.sum(tuple(dims)))
    np.testing.assert_array_equal(
        (x - (x.amax(2, keepdim=True) * 2 + scale)).numpy(), values - (values.max(2, keepdims=True) * 2 + scales)
    )
