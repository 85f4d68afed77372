"""Threads that share tensors, and `fork`."""

import os
import queue
import signal
from concurrent.futures import ThreadPoolExecutor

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
