"""What a profile holds, and how it is shown."""

import json
import threading
import time

import pytest

import treadle
from treadle import nn
from treadle.profiler import ProfilerActivity, profile, record_function


def of_kind(events, kind):
    return [event for event in events if event.kind == kind]


def test_kernels_are_named_after_the_ops_fused_into_them():
    a, b = treadle.rand(8, 16), treadle.rand(16, 32)
    with profile() as p:
        result = (a @ b).tanh() * 2
        result.tolist()
    product, rest = of_kind(p.events(), "kernel")
    assert (product.name, product.detail, product.flops) == ("matmul", "float32[8, 32]", 2 * 8 * 16 * 32)
    assert product.bytes == 4 * (8 * 16 + 16 * 32 + 8 * 32)
    assert (rest.name, rest.flops, rest.bytes) == ("tanh, mul", 2 * 8 * 32, 2 * 4 * 8 * 32)
    assert 0 <= product.start < product.start + product.time <= rest.start + 1e-3


def flops_of(name, compute):
    with profile() as p:
        compute().tolist()
    return max(event.flops for event in of_kind(p.events(), "kernel") if name in event.name)


def test_the_products_inside_a_composite_are_counted():
    attend = nn.functional.scaled_dot_product_attention
    q, k, v = treadle.rand(2, 3, 8, 16), treadle.rand(2, 3, 10, 16), treadle.rand(2, 3, 10, 32)
    assert flops_of("attention", lambda: attend(q, k, v)) == 2 * 6 * 8 * 10 * (16 + 32)
    assert flops_of("attention", lambda: attend(k, k, v, is_causal=True)) == 6 * 10 * 10 * (16 + 32)
    layer = nn.Sequential(nn.Linear(64, 48, bias=False))
    treadle.quantize(layer, bits=8)
    assert flops_of("linear", lambda: layer(treadle.ones(5, 64))) == 2 * 5 * 64 * 48
    assert flops_of("recurrent", lambda: nn.LSTM(2, 16)(treadle.ones(7, 3, 2))[0]) == 2 * 7 * 3 * 64 * 16


def test_a_device_is_timed_and_its_transfers_are_counted(device):
    x = treadle.rand(64, 64)
    with profile() as p:
        for _ in range(3):
            on_device = x.to(device)
            (on_device @ on_device).cpu()[0, 0].item()
    (kernel,) = of_kind(p.key_averages(), "kernel")
    assert (kernel.name, kernel.count, kernel.flops, kernel.device) == ("matmul", 3, 6 * 64**3, on_device.device)
    assert 0 < p.busy_share(device) == p.busy_share() < 1 and p.busy_share("meta") == 0
    transfers = {event.name: (event.count, event.bytes) for event in of_kind(p.key_averages(), "transfer")}
    each = (3, 3 * 4 * 64 * 64)
    assert transfers == ({} if device == "cpu" else {"to the device": each, "to the host": each})


def test_each_flush_has_its_cause():
    weight = nn.Parameter(treadle.ones(3))
    optimizer = treadle.optim.SGD([weight], lr=0.1)
    shared = treadle.ones(3)
    array = shared.numpy()
    with profile() as p:
        weight.sum().item()
        weight.sum().backward()
        optimizer.step()
        kept = [weight * 2]
        treadle.synchronize()
        kept.append(shared * array[0])
        kept.append(treadle.ones(700, 700) @ treadle.ones(700, 700))
        kept.append(weight * 3)
    assert [event.name for event in of_kind(p.events(), "flush")] == [
        "a value was read (item)",
        "a step ended",
        "synchronize() was called",
        "memory shared with another library was used (mul)",
        "a large call ran before it returned (matmul)",
        "the profile ended",
    ]
    assert any("SGD" in event.name for event in of_kind(p.events(), "kernel"))


def test_a_loop_is_one_kernel_with_the_work_of_every_round(device):
    x = treadle.eye(8, device=device)
    with profile() as p:
        treadle.repeat(10, lambda y: y @ x, x)
    (loop,) = [event for event in of_kind(p.events(), "kernel") if "matmul" in event.name]
    assert (loop.name, loop.flops) == ("repeat: matmul", 10 * 2 * 8**3)


def test_the_verdict_tells_the_host_from_compute():
    x = treadle.rand(600, 600)
    with profile() as idle:
        time.sleep(0.02)
    with profile() as busy:
        treadle.repeat(20, lambda y: y @ x / 300, x)
    assert (idle.bound_by(), busy.bound_by()) == ("host", "compute")
    assert idle.verdict().startswith("Bound by the host: ") and busy.table().endswith(busy.verdict())


def test_pytorchs_spellings():
    layer, ready = nn.Linear(4, 4), []
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True, on_trace_ready=ready.append) as p:
        for _ in range(2):
            with record_function("forward"):
                layer(treadle.ones(2, 4)).softmax(1).tolist()
            p.step()
    table = p.key_averages().table(sort_by="self_cuda_time_total", row_limit=1)
    assert ready == [p] and "forward" in table and " more\n" in table and "FLOP/s" in p.table(row_limit=-1)
    assert "linear" in str(p) and "softmax" in str(p) and " more\n" not in p.table(row_limit=-1)
    assert [(event.key, event.count) for event in of_kind(p.key_averages(), "label")] == [("forward", 2)]
    with pytest.raises(ValueError, match="sort_by"):
        p.table(sort_by="colour")


def test_the_trace_is_json_whose_slices_nest(tmp_path):
    label = 'étape "1"\n\\ 训练'

    def work():
        with record_function(label):
            for _ in range(20):
                (treadle.rand(200, 200).exp() @ treadle.ones(200, 200)).sum().item()

    with profile() as p:
        threads = [threading.Thread(target=work) for _ in range(2)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
    path = tmp_path / "a tracé.json"
    p.export_chrome_trace(path)
    slices = [event for event in json.loads(path.read_bytes())["traceEvents"] if event["ph"] == "X"]
    assert len(slices) == len(p.events())
    assert {event["tid"] for event in slices if event["name"] == label} == {thread.native_id for thread in threads}
    ends = {}
    for event in slices:
        stack = ends.setdefault((event["pid"], event["tid"]), [])
        stack[:] = [end for end in stack if end > event["ts"] + 1e-4]
        assert not stack or event["ts"] + event["dur"] <= stack[-1] + 1e-4
        stack.append(event["ts"] + event["dur"])
    with pytest.raises(OSError, match="missing"):
        p.export_chrome_trace(tmp_path / "missing" / "trace.json")


def test_misuse_is_named_and_ends_the_profile():
    with pytest.raises(ZeroDivisionError), profile() as p:
        with pytest.raises(RuntimeError, match="one at a time"), profile():
            pass
        with pytest.raises(RuntimeError, match="once it has stopped"):
            p.table()
        raise ZeroDivisionError
    with record_function("outside"):
        treadle.ones(1).item()
    with profile() as empty:
        pass
    assert not empty.events() and not p.events()
