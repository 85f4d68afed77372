"""What a GPU's tensors hold after an error."""

from pathlib import Path

import pytest

import after_errors
import treadle
from processes import run_python


@pytest.mark.parametrize("check", after_errors.LATE_FAULTS)
def test_late_faults(check):
    check("cuda")


def test_a_bad_index_writes_nothing_to_memory_that_others_see():
    x = treadle.zeros(4, device="cuda")
    capsule = x.__dlpack__()
    with pytest.raises(IndexError, match="index 9"):
        x[treadle.tensor([1, 9], device="cuda")] = 5
    assert treadle.from_dlpack(capsule).tolist() == [0] * 4


def test_a_search_for_the_largest_batch_keeps_its_model(stand_in):
    if not stand_in:
        pytest.skip("only the stand-in's memory can be made small")
    program = f"""
        import sys
        sys.path.insert(0, {str(Path(after_errors.__file__).parent)!r})
        import after_errors
        after_errors.check_search_for_the_largest_batch("cuda")
    """
    run_python(program, STAND_IN_MEBIBYTES=48)
