"""The small parts of PyTorch that libraries lean on: devices, streams, random states, data sets and test tensors."""

import importlib

import pytest

import treadle


def test_a_foreign_device_is_a_value_that_holds_no_tensor(lib):
    mps = lib.device("mps", 0)
    assert (mps.type, str(mps)) == ("mps", "mps:0") and mps == lib.device("mps:0") != lib.device("meta:0")
    with lib.autocast("mps", enabled=False):
        assert not lib.is_autocast_enabled("mps") and not lib.mps.is_available() and not lib.xpu.is_available()
    with pytest.raises(RuntimeError, match=r"(?i)mps"):
        lib.ones(1).to(mps)


def test_a_device_has_a_module_and_a_stream(lib):
    module = lib.get_device_module("cpu")
    assert module is lib.cpu and module.device_count() == 1
    with module.stream(module.Stream()):
        module.synchronize()
    assert lib.Stream("cpu").device == lib.device("cpu")


def test_events_time_the_work_between_them(device):
    stream = treadle.Stream(device)
    start, end = (treadle.Event(device, enable_timing=True) for _ in range(2))
    stream.record_event(start)
    with pytest.raises(ValueError, match="recorded first"):
        start.elapsed_time(end)
    assert start.elapsed_time(stream.record_event(end)) >= 0 and stream.query()


def test_typename(lib):
    assert [lib.typename(x) for x in (lib.ones(1), 3)] == ["torch.FloatTensor", "int"]
    assert lib.typename(lib.nn.ReLU()).endswith(".ReLU")


def test_fork_rng_puts_the_stream_back(lib):
    with lib.random.fork_rng(devices=[]):
        inside = lib.rand(3)
    assert lib.equal(lib.rand(3), inside)
    with lib.random.fork_rng(enabled=False):
        inside = lib.rand(3)
    assert not lib.equal(lib.rand(3), inside)


@pytest.mark.peer
def test_pytorch_accepts_treadles_random_state(torch):
    generator = torch.Generator().set_state(torch.from_numpy(treadle.Generator().manual_seed(7).get_state().numpy()))
    assert generator.initial_seed() == 7 and len(set(torch.rand(9, generator=generator).tolist())) == 9


@pytest.mark.parametrize("cast", [False, True])
def test_a_custom_function_keeps_or_leaves_autocast(lib, cast):
    dtypes = []

    class Square(lib.autograd.Function):
        @staticmethod
        @lib.amp.custom_fwd(device_type="cpu", cast_inputs=lib.float32 if cast else None)
        def forward(ctx, x):
            dtypes.append((x @ x).dtype)
            return x @ x

        @staticmethod
        @lib.amp.custom_bwd(device_type="cpu")
        def backward(ctx, g):
            dtypes.append((g.float() @ g.float()).dtype)
            return g

    with lib.autocast("cpu"):
        y = Square.apply(lib.ones(2, 2, dtype=lib.bfloat16, requires_grad=True))
    y.sum().backward()
    assert dtypes == [lib.float32 if cast else lib.bfloat16] * 2 and lib.amp.is_autocast_available("cpu")


def test_a_stack_of_data_sets(lib):
    stack = lib.utils.data.StackDataset
    assert stack("ab", [1, 2])[1] == ("b", 2) and len(stack("ab")) == 2
    assert next(iter(lib.utils.data.DataLoader(stack(x=[1, 2]), batch_size=2)))["x"].tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"(?i)size"):
        stack("ab", [1])


@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "float16", "complex64"])
def test_make_tensor_keeps_its_bounds(lib, name):
    dtype = getattr(lib, name)
    x = lib.testing.make_tensor(20, 9, dtype=dtype, device="cpu", low=-3, high=4, noncontiguous=True, exclude_zero=True)
    assert (x.shape, x.dtype, x.is_contiguous(), bool((x != 0).all())) == ((20, 9), dtype, False, True)
    numbers = (x.real if dtype.is_complex else x).float()
    assert numbers.min() >= -3 and numbers.max() <= 4 and (name == "bool" or numbers.max() > 2)


def test_a_profile_follows_its_schedule(lib):
    schedule, ends = lib.profiler.schedule(wait=1, warmup=1, active=2, repeat=2, skip_first=1), []
    with lib.profiler.profile(schedule=schedule, on_trace_ready=lambda done: ends.append(done.step_num)) as profile:
        for _ in range(12):
            profile.step()
    assert ends == [5, 9]


def test_flops_are_counted_for_each_module(lib):
    counter = importlib.import_module(f"{lib.__name__}.utils.flop_counter").FlopCounterMode(display=False)
    model = lib.nn.Sequential(lib.nn.Conv2d(2, 3, 3), lib.nn.Flatten(), lib.nn.Linear(12, 5))
    with counter:
        model(lib.ones(7, 2, 4, 4))
    assert counter.get_total_flops() == 2 * 7 * (12 * 18 + 12 * 5)
    assert sum(counter.get_flop_counts()["Sequential.2"].values()) == 2 * 7 * 12 * 5


def test_vmap_indexes_by_each_examples_number():
    table, rows, columns = treadle.arange(6).view(2, 3), treadle.tensor([1, 0]), treadle.tensor([2, -3, 1])
    lookup = treadle.vmap(treadle.vmap(lambda i, j: table[i, j], (None, 0)), (0, None))
    assert lookup(rows, columns).tolist() == [[5, 3, 4], [2, 0, 1]]


def test_a_tensor_on_meta_has_no_address(lib):
    assert lib.ones(2, device="meta").data_ptr() == 0
