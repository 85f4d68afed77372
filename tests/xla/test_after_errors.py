"""What an XLA device's tensors hold after an error."""

import pytest

import after_errors


@pytest.mark.parametrize("check", after_errors.LATE_FAULTS)
def test_late_faults(check):
    check("xla")
