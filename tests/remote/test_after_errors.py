"""What a remote device's tensors hold after an error."""

import pytest

import after_errors
from serving import Server


@pytest.mark.parametrize("check", after_errors.LATE_FAULTS)
def test_late_faults(check, device):
    check(device)


def test_a_lack_of_memory():
    with Server("--client-memory", "48MiB") as server:
        device = server.devices()[0]
        after_errors.check_search_for_the_largest_batch(device)
