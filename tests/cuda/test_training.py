"""Whole training steps: they follow the CPU's, and once they repeat they are launched as graphs."""

import copy

import pytest

import treadle
from treadle import nn
from treadle.testing import assert_close


def lenet():
    layers = (
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    return nn.Sequential(*layers), treadle.rand(2, 1, 28, 28), treadle.randint(10, (2,))


def transformer():
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(10, 8), block, nn.Linear(8, 10), nn.Flatten(0, 1))
    return model, treadle.randint(10, (2, 5)), treadle.randint(10, (10,))


def perceptron():
    return nn.Sequential(nn.Linear(130, 130), nn.ReLU(), nn.Linear(130, 3)), treadle.rand(4, 130), treadle.arange(4) % 3


def stepper(model, device, make_optimizer=lambda parameters: treadle.optim.SGD(parameters, 0.05, momentum=0.9)):
    """`step(inputs, labels)` trains a copy of the model, with a learning rate that keeps changing."""
    model = copy.deepcopy(model).to(device)
    optimizer = make_optimizer(model.parameters())

    def step(inputs, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.95
        return loss.detach()

    return step


@pytest.mark.parametrize("build", [lenet, transformer])
def test_losses_follow_the_cpus(build, full_precision):
    model, inputs, labels = build()
    losses = {}
    for device in ("cpu", "cuda"):
        treadle.manual_seed(1)
        step = stepper(model, device)
        losses[device] = treadle.tensor([step(inputs, labels).item() for _ in range(7)])
    assert losses["cpu"][-1] < losses["cpu"][0]
    assert_close(losses["cuda"], losses["cpu"], rtol=1e-4, atol=0)


@pytest.mark.parametrize("build", [lenet, perceptron])
def test_a_steady_step_is_one_launch(build, counted):
    model, inputs, labels = build()
    step, inputs, labels = stepper(model, "cuda"), inputs.cuda(), labels.cuda()
    names, losses = ("launches", "graph_launches", "captures", "waits", "plans", "compiles"), []
    for steps in (10, 4):
        reserved = treadle.cuda.memory_reserved()
        for name in names:
            counted(name)
        for _ in range(steps):
            losses = [*losses[-1:], step(inputs, labels)]
    assert [counted(name) for name in names] == [4, 4, 0, 0, 0, 0]
    assert counted("library_calls") > 0 and treadle.cuda.memory_reserved() == reserved
    treadle.synchronize()


def test_a_graph_that_is_refused_is_counted_and_done_without(counted, stand_in, monkeypatch):
    if not stand_in:
        pytest.skip("only the stand-in can be made to refuse a graph")
    monkeypatch.setenv("STAND_IN_REFUSES_GRAPHS", "1")
    x = treadle.ones(2, 2).cuda()
    assert [(x @ x @ x @ x @ x).max().item() for _ in range(5)] == [16] * 5
    assert [counted("failed_captures"), counted("graph_launches")] == [1, 0]


def test_graphs_follow_moving_slices_kept_results_and_an_emptied_cache():
    model, _, labels = perceptron()
    data, losses = treadle.rand(40, 4, 130), {}
    for device in ("cpu", "cuda"):
        step, batches, kept = stepper(model, device, treadle.optim.AdamW), data.to(device), []
        for index, batch in enumerate(batches):
            kept.append(step(batch, labels))
            if index == 25:
                treadle.cuda.empty_cache()
        losses[device] = treadle.tensor([loss.item() for loss in kept])
    assert_close(losses["cuda"], losses["cpu"], rtol=1e-4, atol=0)


def test_graphs_end_when_memory_goes_back_to_the_driver(counted):
    model, inputs, labels = perceptron()
    step, inputs, labels = stepper(model, "cuda"), inputs.cuda(), labels.cuda()
    for _ in range(10):
        step(inputs, labels)
    treadle.cuda.empty_cache()
    assert counted("graph_launches") > 0
    step(inputs, labels)
    assert counted("graph_launches") == 0


def test_a_library_call_on_moving_slices_is_left_out_of_the_graphs(counted):
    model, _, labels = perceptron()
    step, labels = stepper(model, "cuda"), labels.cuda()
    for index, batch in enumerate(treadle.rand(20, 4, 130).cuda()):
        if index == 16:
            counted("captures"), counted("graph_launches"), counted("launches")
        step(batch, labels)
    assert [counted("captures"), counted("graph_launches"), counted("launches")] == [0, 4, 8]
