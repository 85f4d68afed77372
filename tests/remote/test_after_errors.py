"""What a remote device's tensors hold after an error."""

import contextlib

import pytest

import after_errors
import treadle
from serving import Server


@pytest.mark.parametrize("check", after_errors.LATE_FAULTS)
def test_late_faults(check, device):
    check(device)


def test_a_lack_of_memory():
    with Server("--client-memory", "48MiB") as server:
        device = server.devices()[0]
        after_errors.check_search_for_the_largest_batch(device)


def test_random_programs_lose_no_write_when_memory_runs_out():
    piece, ballast = treadle.zeros(after_errors.LARGE_BYTES, dtype=treadle.uint8), []

    def leave_room(count):
        wanted = 0 if count is None else 40 - count
        del ballast[wanted:]
        with contextlib.suppress(treadle.OutOfMemoryError):
            while len(ballast) < wanted:
                ballast.append(piece.to(device))

    with Server("--client-memory", "81MiB") as server:
        device = server.devices()[0]
        after_errors.check_random_programs(range(6), device, leave_room)


def test_what_only_the_server_finds_too_large_takes_nothing_else_with_it(device):
    x, table = treadle.ones(2, device=device), treadle.ones(2, device=device)
    spoiled = table[treadle.tensor([2], device=device)]
    x += 1
    order = treadle.ones(15_000_000, device=device).argsort()
    with pytest.raises(treadle.OutOfMemoryError):
        x.tolist()
    with pytest.raises(IndexError, match="index 2"):
        x.tolist()
    x += 1
    dependant = order[:2] + x
    assert x.tolist() == [3, 3]
    with pytest.raises(treadle.OutOfMemoryError, match="never computed"):
        dependant.tolist()
    with pytest.raises(IndexError, match="depends on an op that failed"):
        spoiled.tolist()
