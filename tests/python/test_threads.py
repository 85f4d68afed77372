"""Threads that share tensors, and `fork`."""

import os
import queue
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle


def test_a_pending_tensor_outlives_its_thread(device):
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(lambda: treadle.arange(4, device=device) * 3).result()
    assert (pending + 1).tolist() == [1, 4, 7, 10]


def test_threads_pass_pending_tensors_around(device):
    mailbox = queue.Queue()
    for _ in range(3):
        mailbox.put(treadle.zeros(300, 300, device=device))

    def relay(_):
        for _ in range(100):
            mailbox.put(mailbox.get().t() + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(relay, range(4)))
    assert sum(mailbox.get() for _ in range(3)).unique().tolist() == [400]


def test_threads_add_to_one_gradient(device):
    weight = treadle.ones(200, 200, device=device, requires_grad=True)

    def work(_):
        for _ in range(25):
            loss = (weight * 2).sum()
            loss.backward()
            assert loss.item() == 80_000

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert weight.grad.unique().tolist() == [200]


@pytest.fixture
def eager_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def write_to_row(lib, x, row, kind, number):
    """One of the ways to change a row, and no other, of a tensor or an array."""
    rows = lib.arange(len(x)) if lib is np else lib.arange(len(x), device=x.device)
    if kind == "assign":
        x[row] = number
    elif kind == "add":
        x[row] += number
    elif kind == "columns":
        x.T[::2, row] -= number
    elif kind == "index":
        x[rows[row : row + 1]] = number
    elif kind == "mask":
        x[rows == row] = number
    elif kind == "copy":
        x[row, 1:] = x[row, :-1] * 1
    else:
        x[row].view(lib.int32)[3] = number


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("eager_switches")
def test_random_writes_of_several_threads_to_their_own_rows_all_land(seed, device):
    rng = random.Random(seed)
    threads, shape = 4, (8, rng.choice([5, 20_000]))
    x, expected = treadle.zeros(shape, device=device), np.zeros(shape, "float32")
    kinds = ["assign", "add", "columns", "index", "mask", "copy", "bits"]
    scripts = [
        [(thread + threads * rng.randrange(2), rng.choice(kinds), rng.randrange(1, 9) << 23) for _ in range(30)]
        for thread in range(threads)
    ]
    done = threading.Event()

    def write(script):
        own = np.zeros(shape, "float32")
        for step in script:
            write_to_row(treadle, x, *step)
            write_to_row(np, own, *step)
            if step[2] >> 23 == 1:
                assert x[step[0]].tolist() == own[step[0]].tolist()
        return own

    def read():
        while not done.wait(1e-4):
            kept = x.clone()
            first = kept[:, 0].tolist()
            if seed % 2:
                x[0].cpu().numpy()
            assert kept[:, 0].tolist() == first, "a later write reached a clone"

    with ThreadPoolExecutor(threads + 1) as pool:
        reader = pool.submit(read)
        try:
            expected += sum(pool.map(write, scripts))
        finally:
            done.set()
        reader.result()
    np.testing.assert_array_equal(x.cpu().numpy(), expected)


def test_grad_mode_belongs_to_its_thread():
    with treadle.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(treadle.is_grad_enabled).result()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_computes_with_what_was_pending():
    def work(x):
        images = treadle.ones(8, 32, 16, 16)
        return (x @ x)[0, 0].item() + treadle.nn.functional.conv2d(images, images[:, :, :3, :3]).amax().item()

    x = treadle.ones(500, 500)
    assert work(x) == 500 + 288
    pending = x * 2
    child = os.fork()
    if child == 0:
        right = False
        try:
            signal.alarm(30)
            right = work(pending) == 2000 + 288 and treadle.linalg.det(treadle.eye(300)).item() == 1
        finally:
            os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert work(pending) == 2000 + 288
