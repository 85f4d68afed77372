"""Faults, memory, copies, threads, forks and the kernel cache."""

import itertools
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import treadle
from processes import run_python
from treadle import cuda

PROGRAM = """
assert (treadle.ones(3).cuda() * 2).tolist() == [2, 2, 2]
print(treadle.stats()["compiles"])
"""


def loaded(*names):
    """The path of the library in this process that has one of these names."""
    paths = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    # The stand-in gives the real cuDNN a stub of the driver.
    (path,) = (path for path in paths if any(name in path for name in names) and "/stubs/" not in path)
    return path


def test_a_fault_is_raised_once_and_the_device_goes_on():
    table = treadle.arange(4.0).cuda()
    for bad in (9, -70):
        wrong, right = table[treadle.tensor([1, bad]).cuda()], table * 2
        with pytest.raises(IndexError, match=str(bad)):
            wrong.cpu()
        assert right.tolist() == [0, 2, 4, 6]
        cuda.synchronize()
    loss = treadle.nn.functional.cross_entropy(table.reshape(2, 2), treadle.tensor([0, 5]).cuda())
    with pytest.raises(IndexError, match=r"cross_entropy.*5"):
        cuda.synchronize()
    assert loss.shape == ()


def test_a_fault_is_raised_though_nothing_holds_the_result():
    treadle.ones(4).cuda()[treadle.tensor([4]).cuda()]
    with pytest.raises(IndexError, match="4"):
        cuda.synchronize()


def test_running_out_of_memory_says_how_much_and_loses_nothing():
    kept = treadle.ones(3).cuda() + 1
    with pytest.raises(
        cuda.OutOfMemoryError, match=r"cannot allocate 4096.00 GiB on cuda:0, which has .* free of .* is cached"
    ):
        kept.add_(1)
        huge = treadle.ones(2**40, device="cuda")
        cuda.synchronize()
        del huge
    assert kept.tolist() == [3, 3, 3]


@pytest.mark.whole_gpu
def test_the_cache_is_emptied_before_memory_runs_out():
    program = """
free = treadle.cuda.mem_get_info()[0]
print([treadle.ones(free // 4 * eighths // 8, device="cuda")[-1].item() for eighths in (5, 6)])
"""
    assert run_python(program, STAND_IN_MEBIBYTES=16).stdout == "[1.0, 1.0]\n"


@pytest.mark.whole_gpu
def test_the_cache_gives_way_to_a_new_kernel():
    program = """
import contextlib, warnings
warnings.simplefilter("error")
x, held = treadle.ones(3).cuda(), []
for bits in range(36, 18, -1):
    with contextlib.suppress(treadle.cuda.OutOfMemoryError):
        while True:
            held.append(treadle.empty(1 << bits, dtype=treadle.uint8, device="cuda"))
            treadle.cuda.synchronize()
held.clear()
assert treadle.cuda.mem_get_info()[0] < 8 << 20
assert (x * 2).tolist() == [2, 2, 2]
"""
    run_python(program, STAND_IN_MEBIBYTES=16)


def test_memory_is_counted_and_reused():
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    start = cuda.memory_allocated()
    for _ in range(3):
        x = treadle.ones(2**18).cuda()
        assert cuda.memory_allocated() == start + 2**20
        del x
        assert (cuda.memory_allocated(), cuda.memory_reserved()) == (start, start + 2**20)
    assert cuda.max_memory_allocated() == start + 2**20
    cuda.empty_cache()
    assert cuda.memory_reserved() == start


def test_free_blocks_are_split_and_merged():
    def block(mebibytes):
        x = treadle.empty(mebibytes << 20, dtype=treadle.uint8, device="cuda")
        cuda.synchronize()
        return x

    cuda.empty_cache()
    block(16)
    reserved = cuda.memory_reserved()
    parts = [block(mebibytes) for mebibytes in (4, 8, 4)]
    start = parts[0].data_ptr()
    assert [x.data_ptr() - start for x in parts] == [0, 4 << 20, 12 << 20]
    del parts[0], parts[1]
    cuda.empty_cache()
    assert cuda.memory_reserved() == reserved
    parts.clear()
    assert (block(16).data_ptr(), cuda.memory_reserved()) == (start, reserved)


def test_a_source_may_change_as_soon_as_it_is_uploaded():
    array = np.zeros(3_000_001, np.float32)
    source, copies = treadle.from_numpy(array), []
    for value in range(8):  # more than the pinned memory holds
        array[:] = value
        copies.append(source.cuda())
    assert [np.unique(x.cpu().numpy()).tolist() for x in copies] == [[value] for value in range(8)]


def test_threads_share_the_device():
    shared = treadle.ones(300).cuda() * 2

    def work(seed):
        return [((shared + seed).cumsum(0) * step).sum().item() for step in range(20)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert results == [[(2 + seed) * 45150 * step for step in range(20)] for seed in range(4)]


def test_each_gpu_has_its_own_memory_and_kernels():
    if cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    first = treadle.ones(3).cuda() * 2
    with cuda.device(1):
        second = first.to("cuda") * 2
        assert cuda.current_device() == second.device.index == 1
    assert cuda.current_device() == 0 and second.tolist() == [4, 4, 4]
    with pytest.raises(RuntimeError, match="cuda:1"):
        first + second


def test_the_device_is_described():
    properties = cuda.get_device_properties("cuda:0")
    assert properties.name == cuda.get_device_name(0) and cuda.get_device_capability() >= (7, 5)
    assert 0 < cuda.mem_get_info()[0] <= cuda.mem_get_info()[1] == properties.total_memory
    assert treadle.accelerator.current_accelerator() == treadle.device("cuda") and treadle.backends.cudnn.is_available()
    with pytest.raises(RuntimeError, match="there is no cuda:99"):
        cuda.set_device(99)


def test_seeding_the_gpu_repeats_its_draws():
    draws = []
    for seed in (cuda.manual_seed, cuda.manual_seed_all):
        seed(7)
        draws.append(treadle.rand(3, device="cuda").tolist())
    assert draws[0] == draws[1]


def test_events_run_the_work_between_them():
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    x = treadle.ones(3).cuda()
    start.record()
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    before = treadle.stats()["kernels"]
    x *= 2
    end.record()
    assert treadle.stats()["kernels"] == before + 1 and start.elapsed_time(end) > 0


def test_an_event_is_recorded_without_a_wait(counted, stand_in):
    x, event = treadle.ones(3).cuda(), cuda.Event()
    assert event.query()
    counted("waits")
    with cuda.stream(side := cuda.Stream()):
        x *= 2
        event.record(side)
    cuda.current_stream().wait_event(event)
    assert not (stand_in and event.query())
    event.synchronize()
    assert event.query() and counted("waits") == 0 and x.tolist() == [2, 2, 2]


def test_a_forked_child_is_refused_the_gpu_and_computes_on_the_cpu():
    run_python("""
import os, pytest
x = treadle.ones(3).cuda()
pending = x * 2
if os.fork() == 0:
    for use in (x.cpu, lambda: treadle.ones(3).cuda()):
        with pytest.raises(RuntimeError, match="forked after CUDA had started"):
            use()
    del x
    treadle.synchronize()
    assert not treadle.cuda.is_available() and treadle.ones(3).sum().item() == 3
    os._exit(0)
assert os.wait()[1] == 0 and pending.tolist() == [2, 2, 2]
""")


def test_kernels_are_kept_on_disk_in_private_and_damage_is_mended(tmp_path):
    def compiles():
        return int(run_python(PROGRAM, TREADLE_CACHE_DIR=tmp_path).stdout)

    assert [compiles(), compiles()] == [1, 0]
    (entry,) = (tmp_path / "cuda").iterdir()
    assert entry.stat().st_mode & 0o077 == entry.parent.stat().st_mode & 0o077 == 0
    contents = entry.read_bytes()
    for damaged in (b"", contents[:-9], contents[:-9] + bytes([contents[-9] ^ 1]) + contents[-8:]):
        entry.write_bytes(damaged)
        assert compiles() == 1
    assert compiles() == 0
    entry.parent.chmod(0o777)
    assert compiles() == 1


def test_a_cache_folder_that_cannot_be_made_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(PROGRAM, TREADLE_CACHE_DIR=tmp_path / "file" / "below").stdout == "1\n"


def test_debugging_shows_times_and_then_source():
    times, source = (run_python(PROGRAM, TREADLE_DEBUG=level).stderr for level in (2, 3))
    assert " us  map [3]: mul" in times and "__global__" not in times
    assert "__global__" in source


@pytest.fixture
def real_libraries(tmp_path):
    """A value of LD_LIBRARY_PATH with the driver in `tmp_path`, where the stand-in plays nothing else."""
    driver = Path(loaded("stand_in.so", "/libcuda.so"))
    (tmp_path / "libcuda.so.1").symlink_to(driver)
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if "stand_in" not in folder]
    return ":".join([str(tmp_path), *filter(None, folders)])


def test_nvidias_libraries_have_every_function_that_is_called(real_libraries):
    program = "print(treadle._C.device_info(treadle.device('cuda')).libraries)"
    libraries = run_python(program, LD_LIBRARY_PATH=real_libraries).stdout
    if "could not be loaded" in libraries:
        pytest.skip(libraries)
    assert re.fullmatch(r"CUDA driver 13\.\d+(, \w+ [1-9][\d.]+){4}\n", libraries)


def test_nvrtc_works_from_a_folder_that_the_loader_does_not_know(real_libraries, stand_in):
    """As it is in NVIDIA's Python packages. The stand-in then refuses to load the GPU's code."""
    treadle.ones(3, device="cuda").neg().tolist()
    program = """
try:
    print((treadle.ones(3).cuda() * 2).tolist())
except RuntimeError as error:
    print(error)
"""
    toolkit = Path(loaded("/libnvrtc.so")).parents[1]
    folders = ":".join(folder for folder in real_libraries.split(":") if not any(Path(folder).glob("libnvrtc*")))
    result = run_python(
        program, launcher=[loaded("/ld-linux"), "--inhibit-cache"], LD_LIBRARY_PATH=folders, CUDA_HOME=toolkit
    )
    assert ("failed to load a kernel" if stand_in else "[2.0, 2.0, 2.0]") in result.stdout


def test_a_cudnn_whose_cublas_is_missing_is_not_started(stand_in):
    if not stand_in:
        pytest.skip("only the stand-in can play a cuDNN for another CUDA")
    program = """
import pytest
images = treadle.ones(16, 16, 8, 8).cuda()
with pytest.raises(RuntimeError, match=r"cuBLASLt that cuDNN needs.*libcublasLt.so.7"):
    treadle.nn.functional.conv2d(images, images[:, :, :3, :3].cpu().cuda()).cpu()
"""
    run_python(program, STAND_IN_CUDNN_CUDA=7000)


def test_a_library_that_is_missing_fails_only_what_needs_it(tmp_path):
    (tmp_path / "libcudnn.so.9").symlink_to(loaded("/libm.so"))
    program = """
import pytest
images = treadle.ones(16, 16, 8, 8).cuda()
before = images * 2
convolved = treadle.nn.functional.conv2d(images, images[:, :, :3, :3])
after = images + 2
with pytest.raises(RuntimeError, match="(?i)cudnn"):
    treadle.synchronize()
assert (before.sum().item(), after.sum().item()) == (2 * images.numel(), 3 * images.numel())
with pytest.raises(RuntimeError, match="never computed.*(?i:cudnn)"):
    convolved.cpu()
"""
    run_python(program, LD_LIBRARY_PATH=f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}")


def test_a_cache_folder_that_takes_no_more_is_done_without(tmp_path):
    run_python(PROGRAM, TREADLE_CACHE_DIR=tmp_path)
    (entry,) = (tmp_path / "cuda").iterdir()
    entry.unlink()
    entry.mkdir()  # no file can take its place, even for root
    assert run_python(PROGRAM, TREADLE_CACHE_DIR=tmp_path).stdout == "1\n"
    assert list(entry.parent.iterdir()) == [entry]


def test_a_long_wait_can_be_interrupted(counted, stand_in):
    def stop(*_):
        raise KeyboardInterrupt

    # About half a second of work for either. The stand-in works only while it is waited for.
    x = treadle.ones(1 << 14 if stand_in else 1 << 29, device="cuda")
    handler = signal.signal(signal.SIGALRM, stop)
    try:
        results = treadle.repeat(500, lambda y: y + 1, x)
        counted("waits")
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        with pytest.raises(KeyboardInterrupt):
            cuda.synchronize()
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert counted("waits") == 0 and results[0].item() == 501


def test_loops_in_shards_can_be_interrupted():
    program = """
import os, signal
def stop(*_):
    print(treadle.stats()["launches"], flush=True)
    os._exit(0)
def shard(x):
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    return treadle.repeat(10**6, lambda y: y + 1, x)
signal.signal(signal.SIGALRM, stop)
treadle.batch_parallel(shard, [treadle.ones(2).cuda()], min(treadle.cuda.device_count(), 2))
"""
    assert int(run_python(program).stdout) < 10**6


def test_a_profile_times_kernels_by_events_without_waiting(counted, stand_in):
    x = treadle.ones(64, 64).cuda()
    events_before = stand_in and stand_in.stand_in_live_events()
    with treadle.profiler.profile() as p:
        counted("waits")
        for _ in range(3):
            x = (x @ x).tanh()
            treadle._C.memory_use("cuda")  # runs the batch
        assert counted("waits") == 0
    kernels = [event for event in p.events() if event.kind == "kernel"]
    assert [event.name for event in kernels] == ["matmul", "tanh"] * 3
    assert all(0 < a.time <= b.start - a.start + 1e-3 for a, b in itertools.pairwise(kernels))
    assert (stand_in and stand_in.stand_in_live_events()) == events_before
