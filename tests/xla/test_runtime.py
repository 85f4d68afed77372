"""Devices, transfers, faults, memory, the caches, threads and processes."""

import threading

import pytest

import treadle
from op_records import ALL
from processes import run_python
from treadle.testing import assert_close
from treadle.xla.core import xla_model as xm

ON_CPU_PLUGIN = pytest.mark.skipif(
    treadle.xla.is_available() and xm.xla_device_hw("xla") != "CPU", reason="is about the CPU's plugin"
)


@ON_CPU_PLUGIN
def test_the_devices_say_that_they_are_cpus():
    names = [f"xla:{index}" for index in range(8)]
    assert xm.get_xla_supported_devices() == xm.get_xla_supported_devices("CPU") == names
    assert [str(device) for device in treadle.devices() if device.type == "xla"] == names
    assert xm.get_xla_supported_devices("TPU") == [] and xm.get_xla_supported_devices(max_devices=2) == names[:2]
    assert str(xm.xla_device()) == "xla:0" and str(xm.xla_device(7, "CPU")) == str(treadle.xla.device(7)) == "xla:7"
    assert treadle._C.device_info("xla:3").name == "XLA CPU"
    with pytest.raises(RuntimeError, match="a TPU was asked for, but the XLA devices are CPUs"):
        xm.xla_device(devkind="TPU")
    for absent in (8, -1):
        with pytest.raises(IndexError, match="the number of xla devices is 8"):
            xm.xla_device(absent)


@pytest.mark.parametrize("dtype", ALL)
def test_tensors_move_in_every_direction(dtype):
    x = (treadle.arange(24) % 5).reshape(2, 3, 4).to(getattr(treadle, dtype))
    last = treadle.xla.devices()[-1]
    there = x.to("xla:0").to(last)
    assert there.device == last and treadle.equal(there.cpu(), x)
    assert treadle.equal(there[1].to("xla:0").cpu(), x[1]) and treadle.equal(x.mT.to(last).cpu(), x.mT)
    assert x[:0].to(last).cpu().shape == (0, 3, 4)


def test_gradients_cross_devices():
    x = treadle.tensor([1.0, 2.0], requires_grad=True)
    (x.to("xla:0") * 3).to(treadle.xla.devices()[-1]).square().sum().backward()
    assert x.grad.tolist() == [18, 36]


def test_parts_of_a_large_tensor_are_read_by_one_program(counted):
    x = treadle.arange(1_000_000, dtype=treadle.int32).to("xla")
    assert [x[i].item() for i in (0, 777_777, 999_999)] == [0, 777_777, 999_999]
    assert counted("compiles") == 1


def test_memory_is_not_shared_with_numpy():
    with pytest.raises((RuntimeError, TypeError), match=r"\.cpu\(\)"):
        treadle.ones(2, device="xla").numpy()


def test_mark_step_starts_the_pending_work(counted):
    x = treadle.ones(3, device="xla") * 2
    assert counted("flushes") == 0
    xm.mark_step()
    assert counted("flushes") == 1
    treadle.xla.sync(wait=True)
    assert x.tolist() == [2, 2, 2] and counted("flushes") == 0


def test_scalars_offsets_threads_and_devices_share_one_program(counted):
    values, found = treadle.arange(110.0).reshape(10, 11), {}

    def work(i):
        x = values.to(treadle.xla.device(i % treadle.xla.device_count()))
        found[i] = (x[i] * (i + 2) + treadle.rand(11, device=x.device).floor()).cpu()

    threads = [threading.Thread(target=work, args=(i,)) for i in range(10)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert all(treadle.equal(found[i], values[i] * (i + 2)) for i in range(10))
    assert counted("compiles") == 1


def test_a_dead_input_gives_its_memory_to_the_result_and_a_live_one_does_not():
    x = treadle.ones(100_000).to("xla")
    before = treadle._C.memory_use("xla").allocated
    treadle._C.reset_peak_memory("xla")
    x.mul_(2)
    xm.mark_step()
    x[5:9] = 7
    assert treadle._C.memory_use("xla").peak == before
    kept = x.clone()
    x.add_(1)
    assert treadle._C.memory_use("xla").peak == before + 400_000
    assert (x[4:6].tolist(), kept[4:6].tolist()) == ([3, 8], [2, 7])


def test_the_first_fault_is_raised_once_at_the_next_read():
    x = treadle.arange(4.0).to("xla")
    results = []
    for indices in ([0, 1, 2], [1, 17, 9], [5, 0, 0]):
        results.append(x[treadle.tensor(indices).to("xla")])
        xm.mark_step()
    with pytest.raises(IndexError, match="17"):
        x.tolist()
    assert results[0].tolist() == [0, 1, 2]


def test_a_failed_factorisation_says_where():
    matrix = treadle.diag(treadle.tensor([4.0, 1.0, -1.0, 1.0])).to("xla")
    with pytest.raises(treadle.linalg.LinAlgError, match="order 3"):
        treadle.linalg.cholesky(matrix).tolist()


def test_running_out_of_memory_leaves_the_device_usable():
    x = treadle.ones(4).to("xla")
    with pytest.raises(treadle.OutOfMemoryError):
        treadle.ones(2**42, device="xla")[0].item()
    with pytest.raises(treadle.OutOfMemoryError):  # only the intermediate is too large
        wide = x[:1].expand(2**21, 1) + treadle.arange(2**21, device="xla")
        corner = (wide @ wide)[0, 0].clone()
        del wide
        corner.item()
    assert (x + 1).tolist() == [2] * 4


def test_what_xla_lacks_goes_to_the_cpu_and_is_counted(counted):
    matrix = treadle.randn(5, 5)
    found = treadle.linalg.svdvals(matrix.to("xla"))
    assert found.device.type == "xla" and counted("fallbacks") == 1
    assert_close(found.cpu(), treadle.linalg.svdvals(matrix))


def test_what_a_tpu_lacks_runs_on_the_host():
    script = """
def compute(device):
    x = treadle.arange(6.0, device=device).requires_grad_()
    wide = (x * 2).double() + 1e-300
    picked = wide[treadle.tensor([0, 5], device=device)]
    turned = treadle.complex(picked, picked) * 1j
    (turned.real.float() * 3).sum().backward()
    return [picked.tolist(), turned.tolist(), x.grad.tolist(), treadle.linalg.det(wide[:4].view(2, 2)).item()]

assert compute("xla") == compute("cpu") and compute("xla")[0][0] == 1e-300
before = treadle.stats()["fallbacks"]
assert before > 0 and (treadle.ones(3, device="xla") * 2).sum().item() == 6 and treadle.stats()["fallbacks"] == before
whole = treadle.tensor([[2**31]]).to("xla")
assert (whole @ whole).item() == 2**62 and treadle.stats()["fallbacks"] == before + 1
x = treadle.ones(2, dtype=treadle.float64, device="xla")
assert treadle.repeat(10, lambda y: y * 2, x).tolist() == [1024, 1024]
"""
    run_python(script, TREADLE_XLA_TPU_LIMITS=1)


def test_float32_keeps_its_precision_unless_the_user_lowers_it():
    script = """
import sys
x = treadle.ones(1, 1, 4, 4).to("xla")
for precision in ("highest", "high"):
    treadle.set_float32_matmul_precision(precision)
    (x @ x).tolist(), treadle.nn.functional.conv2d(x, x).tolist()
"""
    lines = [line for line in run_python(script, TREADLE_DEBUG=3).stderr.splitlines() if "precision_config" in line]
    assert [line.count("precision HIGHEST>") for line in lines] == [2, 2, 0, 0]
    assert [line.count("precision HIGH>") for line in lines] == [0, 0, 2, 2]


def test_a_loop_that_keeps_compiling_gets_one_warning():
    script = """
import warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for length in range(2, 30):
        treadle.ones(3, length).to("xla").neg().tolist()
assert len(caught) == 1 and "`neg` had the shape [3, 12] and now has [3, 13]" in str(caught[0].message), caught
"""
    run_python(script)


def test_programs_are_kept_on_disk_and_a_bad_cache_costs_only_time(tmp_path):
    script = """
x = treadle.arange(5.0).to("xla")
x.mul_(2)
assert x[treadle.tensor([4, 1]).to("xla")].tolist() == [8, 2]
print(treadle.stats()["compiles"])
"""

    def compiles(folder=tmp_path):
        return int(run_python(script, TREADLE_CACHE_DIR=folder).stdout)

    assert [compiles(), compiles()] == [1, 0]
    (entry,) = (tmp_path / "xla").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [compiles(), compiles()] == [1, 0]
    assert compiles(entry / "below a file") == 1


def test_a_forked_child_is_told_to_use_the_cpu():
    script = """
import os, pytest
x = treadle.ones(3).to("xla")
pending = x + 1
if (child := os.fork()) == 0:
    for use in (x.tolist, pending.tolist, lambda: treadle.ones(1, device="xla"), treadle.xla.device):
        with pytest.raises(RuntimeError, match="forked after XLA had started"):
            use()
    del x, pending
    raise SystemExit(treadle.ones(2).sum().item() != 2)
assert os.waitpid(child, 0)[1] == 0 and pending.tolist() == [2, 2, 2]
"""
    run_python(script)


def test_a_process_may_end_with_work_under_way():
    script = """
x = treadle.ones(700, 700).to("xla")
for _ in range(5):
    x = x @ x / 700
    treadle.xla.sync()
pending = x + 1
"""
    assert run_python(script).stderr == ""
