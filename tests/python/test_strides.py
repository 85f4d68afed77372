"""The order of results in memory. `test_ops_peer.py` holds that of every op against PyTorch."""

import io

import pytest

import treadle


def reloaded(program):
    file = io.BytesIO()
    program.save(file)
    return treadle.jit.load(io.BytesIO(file.getvalue()))


def test_an_elementwise_result_keeps_its_operands_order(device):
    x = treadle.arange(6.0, device=device).view(2, 3)
    y = (x.t() * 2 + treadle.ones(3, 2, device=device)).relu().double()
    assert (y.stride(), y.cpu().stride(), y.t().view(-1).tolist()) == ((1, 3), (1, 3), [1, 3, 5, 7, 9, 11])
    y.flatten().zero_()
    y += 1
    assert y.tolist() == [[2, 8], [4, 10], [6, 12]]


def test_a_chain_in_another_order_is_one_kernel():
    x = treadle.randn(40, 50).t()
    treadle.synchronize()
    before = treadle.stats()["kernels"]
    x.copy_(((x * 2).exp() + x).half())
    treadle.synchronize()
    assert treadle.stats()["kernels"] - before == 1


def test_memory_format_is_obeyed(lib):
    x, last = lib.ones(2, 3, 4, 5), lib.channels_last
    y = x.to(memory_format=last)
    made = [y, x.contiguous(memory_format=last), x.clone(memory_format=last), lib.rand_like(y), lib.zeros_like(y)]
    made += [lib.empty(x.shape, memory_format=last), x.to(lib.float64, memory_format=last), lib.cat([y[:1], y[1:]])]
    made += [x.half(memory_format=last), x.float(memory_format=last)]
    assert {z.stride() for z in made} == {(60, 1, 15, 3)}
    assert (y.is_contiguous(), y.is_contiguous(memory_format=last)) == (False, True)
    assert y.to(memory_format=last) is y.contiguous(memory_format=last) is y
    assert lib.ones_like(y, memory_format=lib.contiguous_format).is_contiguous()
    y.zero_()
    assert x.all()
    with pytest.raises(RuntimeError, match="4"):
        x[0].to(memory_format=last)
    with pytest.raises(TypeError, match="memory_format"):
        x.clone(memory_format="last")


def test_a_model_trains_channels_last(lib):
    nn = lib.nn
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Upsample(scale_factor=2)
    model, x = nn.Sequential(*layers, nn.GroupNorm(2, 4), nn.ZeroPad2d(1)), lib.randn(2, 3, 6, 6)
    expected = model(x)
    y = model.to(memory_format=lib.channels_last)(x)
    lib.testing.assert_close(y, expected, rtol=1e-4, atol=1e-4)
    y.square().sum().backward()
    optimizer, weight = lib.optim.Adam(model.parameters()), layers[0].weight
    optimizer.step()
    for tensor in (y, weight, weight.grad, optimizer.state[weight]["exp_avg"]):
        assert tensor.is_contiguous(memory_format=lib.channels_last)


def test_programs_and_checkpoints_keep_the_order():
    layer = treadle.nn.Conv2d(2, 3, 2).to(memory_format=treadle.channels_last)

    def pixels(x):
        last = {"memory_format": treadle.channels_last}
        images = layer(x), x.to(**last), x.to(treadle.float64, **last), treadle.ones_like(x, **last), x.clone(**last)
        return [image.permute(0, 2, 3, 1).view(-1) for image in images]

    x = treadle.randn(1, 2, 3, 3)
    with treadle.no_grad():
        layer.requires_grad_(False)
        treadle.testing.assert_close(reloaded(treadle.jit.trace(pixels, x))(x), pixels(x))
