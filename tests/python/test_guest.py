"""Treadle as a guest in a process: Ctrl-C, the GIL, exit, `fork` under load, and the machine's limits."""

import ctypes.util
import os
import signal
import threading

import pytest

import treadle
from processes import run_python

FOREVER = 10**15


def signal_when(started, number):
    """This thread needs the GIL to send the signal, so a loop that kept it would never end."""
    thread = threading.Thread(
        target=lambda: started.wait() and threading.Timer(0.1, os.kill, (os.getpid(), number)).run()
    )
    thread.start()
    return thread


@pytest.mark.parametrize("writes", [False, True])
def test_ctrl_c_stops_a_loop_and_leaves_whole_rounds(writes, device):
    once, twice = (treadle.zeros((), dtype=treadle.int64, device=device) for _ in range(2))
    x, started = treadle.ones(3, device=device), threading.Event()

    def body(y):
        if writes:
            once.add_(1)
            twice.add_(2)
        started.set()
        return y + 1

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    sender = signal_when(started, signal.SIGINT)
    try:
        with pytest.raises(KeyboardInterrupt):
            treadle.repeat(FOREVER, body, x)
    finally:
        sender.join()
        signal.signal(signal.SIGINT, handler)
    assert twice.item() == 2 * once.item() and (once.item() > 0) == writes
    assert treadle.repeat(3, lambda y: y + 1, x).tolist() == [4, 4, 4]


def test_a_signal_handler_may_use_tensors_during_a_loop():
    rounds, started, seen = treadle.zeros((), dtype=treadle.int64), threading.Event(), []

    def handle(*_):
        seen.append((rounds * 1).item())
        raise TimeoutError

    handler = signal.signal(signal.SIGUSR1, handle)
    sender = signal_when(started, signal.SIGUSR1)
    try:
        with pytest.raises(TimeoutError):
            treadle.repeat(FOREVER, lambda: (rounds.add_(1), started.set())[1])
    finally:
        sender.join()
        signal.signal(signal.SIGUSR1, handler)
    assert seen == [rounds.item()]


UNDER_LOAD = """
    import os, signal, threading, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    treadle.set_num_threads(2)
    x, weight = treadle.ones(200, 200), treadle.ones(4, 4, 3, 3, requires_grad=True)

    def work():
        noise = treadle.rand(50_000).sort()[0].amax() * 0
        image = treadle.nn.functional.conv2d(treadle.ones(8, 4, 32, 32), weight).amax()
        treadle.autograd.grad(image, weight)
        return ((x @ x).mean() + image + treadle.linalg.det(treadle.eye(500)) + noise).item()

    def keep_working(running):
        while True:
            assert work() == 237
            running.set()

    def loop(running):
        treadle.repeat(10**15, lambda y: running.set() or (y @ x).tanh(), x)

    for target in (keep_working, keep_working, loop):
        running = threading.Event()
        threading.Thread(target=target, args=(running,), daemon=True).start()
        running.wait()
    for _ in range(4):
        pending = x * 2
        child = os.fork()
        if child == 0:
            signal.alarm(60)
            os._exit(0 if work() == 237 and pending.mean().item() == 2 else 1)
        assert os.waitpid(child, 0)[1] == 0 and work() == 237
    print("libomp" in open("/proc/self/maps").read())
    pending = x + 1
"""


@pytest.mark.parametrize("openmp", ["GNU", "LLVM"])
def test_fork_and_exit_while_other_threads_compute(openmp):
    preload = {}
    if openmp == "LLVM":
        library = ctypes.util.find_library("omp") or pytest.skip("needs LLVM's OpenMP (libomp-dev)")
        preload = {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}
    done = run_python(UNDER_LOAD, OMP_WAIT_POLICY="passive", **preload)
    assert done.stderr == "" and (done.stdout == "True\n" or openmp == "GNU")


def test_the_thread_count_follows_the_affinity_mask_and_the_environment(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    source = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(treadle.get_num_threads())
    """
    assert [run_python(source).stdout, run_python(source, OMP_NUM_THREADS="3").stdout] == ["1\n", "3\n"]


def test_out_of_memory_says_how_much_and_the_program_goes_on():
    amounts = r"cannot allocate 1125899906842624 bytes on cpu: \d+ are in use, \d+ cached and \d+ free"
    with pytest.raises(treadle.OutOfMemoryError, match=amounts):
        treadle.ones(1 << 48)
    assert treadle.ones(1 << 20).mean().item() == 1


@pytest.mark.parametrize("writes", [False, True])
def test_a_loop_that_does_not_fit_loses_nothing(writes):
    x, total, rounds = treadle.ones(2), treadle.zeros(2), []

    def body(y):
        if writes:
            total.add_(1)
        rounds.append(0)
        return y + treadle.ones(1 << 45).cumsum(0)[-1]

    with pytest.raises(treadle.OutOfMemoryError):
        treadle.repeat(5, body, x)
        treadle.synchronize()
    assert x.tolist() == [1, 1] and total.tolist() == [writes * len(rounds)] * 2


def test_more_elements_than_32_bits_can_count():
    count = 2**31 + 5
    x = treadle.zeros(count, dtype=treadle.uint8)
    x[-2] = 7
    x += 1
    assert x[count - 3 :].tolist() == [1, 8, 1] and x[treadle.tensor([count - 2, 0])].tolist() == [8, 1]
    assert x[:: 2**30 + 2].tolist() == [1, 1, 1] and x.sum().item() == count + 7
