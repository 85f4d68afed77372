"""`treadle.cuda`, `accelerator` and `backends`, with or without a GPU. What needs one is in tests/cuda."""

import os
import subprocess
import sys

import pytest

import treadle

WITHOUT_GPU = """
import pytest, treadle
assert not treadle.cuda.is_available() and treadle.cuda.device_count() == 0
assert not treadle.accelerator.is_available() and treadle.accelerator.current_accelerator() is None
assert not treadle.cuda.is_bf16_supported() and not treadle.backends.cudnn.is_available()
assert treadle.cuda.memory_allocated() == treadle.cuda.max_memory_allocated() == treadle.cuda.memory_reserved() == 0
treadle.cuda.empty_cache()
with treadle.cuda.device(-1):
    treadle.manual_seed(1)
    first = treadle.rand(4).tolist()
treadle.manual_seed(1)
treadle.cuda.manual_seed_all(2)
assert treadle.rand(4).tolist() == first
uses = (
    lambda: treadle.ones(2, device="cuda"),
    lambda: treadle.ones(2).cuda(),
    treadle.cuda.current_device,
    treadle.cuda.get_device_name,
    treadle.cuda.synchronize,
    treadle.cuda.Event().record,
)
for use in uses:
    with pytest.raises(RuntimeError, match="cuda is not available: .*(NVIDIA driver|no cuda back end)"):
        use()
"""


def test_without_a_gpu_questions_are_answered_and_uses_say_what_is_missing():
    subprocess.run([sys.executable, "-c", WITHOUT_GPU], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)


def test_the_cpu_is_no_gpu(lib):
    with pytest.raises(ValueError, match="cuda device"):
        lib.cuda.set_device("cpu")


def test_matmul_precision_has_three_spellings(lib):
    matmul = lib.backends.cuda.matmul
    assert not matmul.allow_tf32 and lib.get_float32_matmul_precision() == "highest"
    try:
        for name in ("high", "medium"):
            lib.set_float32_matmul_precision(name)
            assert matmul.allow_tf32 and matmul.fp32_precision == "tf32" and lib.get_float32_matmul_precision() == name
        with pytest.warns(UserWarning, match="highest"):
            lib.set_float32_matmul_precision("low")
        assert matmul.allow_tf32
    finally:
        lib.set_float32_matmul_precision("highest")
    assert not matmul.allow_tf32 and lib.get_float32_matmul_precision() == "highest"


def test_convolution_precision_is_apart_from_matmul(monkeypatch):
    cudnn = treadle.backends.cudnn
    assert cudnn.allow_tf32 and not cudnn.benchmark and not cudnn.deterministic
    monkeypatch.setattr(cudnn.conv, "fp32_precision", "ieee")
    assert not cudnn.allow_tf32
    monkeypatch.setattr(treadle.backends.cuda.matmul, "allow_tf32", True)
    assert not cudnn.allow_tf32
    cudnn.allow_tf32 = True
    assert cudnn.conv.fp32_precision == "tf32"


def test_bad_settings_are_refused():
    with pytest.raises(RuntimeError, match="must be a bool, not 'no'"):
        treadle.backends.cudnn.allow_tf32 = "no"
    with pytest.raises(RuntimeError, match="not 'fp8'"):
        treadle.backends.cuda.matmul.fp32_precision = "fp8"
    with pytest.raises(AttributeError, match="allow_fp16_accumulation"):
        treadle.backends.cuda.matmul.allow_fp16_accumulation = True
    with pytest.raises(NotImplementedError, match="interprocess"):
        treadle.cuda.Event(interprocess=True)
