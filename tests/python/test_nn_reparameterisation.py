"""Lazy modules, parametrizations, pruning, fusion and averages of weights. PyTorch passes the same tests."""

import copy
import importlib
import pickle

import numpy as np
import pytest

import treadle


def close(actual, expected):
    np.testing.assert_allclose(actual.tolist(), expected.tolist(), rtol=1e-4, atol=1e-5)


@pytest.fixture
def prune(lib):
    return importlib.import_module(f"{lib.__name__}.nn.utils.prune")


@pytest.mark.parametrize(
    ("name", "sizes", "rank"),
    [
        ("Linear", (5,), 0),
        *((f"{kind}{rank}d", (6, 2), rank) for kind in ("Conv", "ConvTranspose") for rank in (1, 2, 3)),
        *((f"{kind}Norm{rank}d", (), rank) for kind in ("Batch", "Instance") for rank in (1, 2, 3)),
    ],
)
def test_a_lazy_module_becomes_the_plain_one(name, sizes, rank, lib):
    if lib is not treadle and "Instance" in name:
        pytest.skip("PyTorch's keeps 0 features once it has loaded a state")
    nn, x = lib.nn, lib.randn(2, 4, *[3] * rank).double()
    lazy = getattr(nn, "Lazy" + name)(*sizes, dtype=lib.float64)
    other = getattr(nn, "Lazy" + name)(*sizes, dtype=lib.float64)
    weight = lazy.weight
    assert isinstance(weight, nn.UninitializedParameter)
    assert lazy.has_uninitialized_params()
    lazy.load_state_dict(lazy.state_dict())
    with pytest.raises(ValueError, match="ninitialized"):
        weight + 1
    y = lazy(x)
    assert type(lazy) is getattr(nn, name)
    assert lazy.weight is weight
    assert (type(weight), weight.dtype, weight.requires_grad) == (nn.Parameter, lib.float64, True)
    options = {"affine": True, "track_running_stats": True} if "Norm" in name else {}
    assert repr(lazy) == repr(getattr(nn, name)(4, *sizes, **options))
    other.load_state_dict(lazy.state_dict())
    close(other(x), y)


def test_a_lazy_module_can_be_converted_and_copied_first():
    lazy = treadle.nn.LazyBatchNorm1d().double()
    for twin in (copy.deepcopy(lazy), pickle.loads(pickle.dumps(lazy))):
        twin(treadle.ones(3, 2).double())
        assert (type(twin), twin.running_mean.tolist()) == (treadle.nn.BatchNorm1d, [0.1, 0.1])
    assert lazy.has_uninitialized_params()


def test_parametrizations_chain_cache_and_come_off(lib):
    nn, parametrize, calls = lib.nn, lib.nn.utils.parametrize, []

    class Scale(nn.Module):
        def forward(self, x):
            calls.append(1)
            return 2 * x

        def right_inverse(self, y):
            return y / 2

    layer = nn.Linear(2, 2)
    original, before = layer.weight, layer.weight.detach().clone()
    parametrize.register_parametrization(layer, "weight", Scale())
    close(layer.weight, before)
    assert layer.parametrizations.weight.original is original
    assert list(layer.state_dict()) == ["bias", "parametrizations.weight.original"]
    layer.weight = lib.ones(2, 2)
    parametrize.register_parametrization(layer, "weight", nn.Tanh())
    parametrize.register_parametrization(layer, "bias", nn.Sigmoid())
    close(copy.deepcopy(layer).weight, lib.ones(2, 2).tanh())
    calls.clear()
    with parametrize.cached():
        (layer(lib.ones(2)) + layer(lib.ones(2))).sum().backward()
    assert len(calls) == 1
    close(original.grad, 4 / lib.ones(2, 2).cosh() ** 2)
    with pytest.raises(ValueError, match="unsafe"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    with pytest.raises(RuntimeError, match="state_dict"):
        layer.__getstate__()
    parametrize.remove_parametrizations(layer, "weight")
    assert (parametrize.is_parametrized(layer), parametrize.is_parametrized(layer, "weight")) == (True, False)
    parametrize.remove_parametrizations(layer, "bias", leave_parametrized=False)
    assert type(layer) is nn.Linear
    assert layer.weight is original
    close(layer.weight, lib.ones(2, 2).tanh())


def test_a_recurrent_layer_reads_its_parametrized_weight(lib):
    cell, x = lib.nn.GRU(2, 3), lib.randn(4, 2)
    expected = cell(x)[0]
    lib.nn.utils.parametrizations.weight_norm(cell, "weight_hh_l0")
    close(cell(x)[0], expected)
    cell(x)[0].sum().backward()
    assert cell.parametrizations.weight_hh_l0.original0.grad.shape == (9, 1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weight_norm_loads_the_state_of_the_older_one(lib):
    nn, x = lib.nn, lib.randn(1, 2, 5)
    older, newer = (where.weight_norm(nn.Conv1d(2, 3, 2), dim=2) for where in (nn.utils, nn.utils.parametrizations))
    newer.load_state_dict(older.state_dict())
    close(newer(x), older(x))
    close(nn.utils.parametrize.remove_parametrizations(newer, "weight").weight, older.weight)


def test_spectral_norm_gives_a_largest_singular_value_of_one(lib):
    layer = lib.nn.Linear(3, 2)
    layer.weight.data = lib.tensor([[3.0, 0, 1], [0, 1, 0]])
    lib.nn.utils.parametrizations.spectral_norm(layer)
    assert lib.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
@pytest.mark.parametrize(
    ("how", "trivialised"),
    [("matrix_exp", True), ("cayley", True), ("cayley", False), ("householder", True), ("householder", False)],
)
def test_an_orthogonal_weight_stays_so(shape, how, trivialised, lib):
    layer = lib.nn.utils.parametrizations.orthogonal(
        lib.nn.Linear(*shape), "weight", how, use_trivialization=trivialised
    )
    before, optimizer = layer.weight.detach().clone(), lib.optim.SGD(layer.parameters(), 0.1)
    (layer.weight * lib.arange(shape[0])).sum().backward()
    optimizer.step()
    assert not lib.allclose(layer.weight, before)
    close(lib.linalg.svdvals(layer.weight), lib.ones(min(shape)))
    if trivialised or how == "householder":
        layer.weight = before
        close(layer.weight, before)


def test_pruning_compounds_and_can_be_made_permanent(lib, prune):
    layer = lib.nn.Linear(3, 3)
    weight = layer.weight
    weight.data = lib.tensor([[1.0, -2, 9], [-4, 5, 3], [7, -8, 6]])
    assert not prune.is_pruned(layer)
    prune.l1_unstructured(layer, "weight", 2)
    prune.ln_structured(layer, "weight", 1, n=2, dim=0)
    prune.l1_unstructured(layer, "weight", 0.25)
    assert layer.weight.tolist() == [[0, 0, 9], [0, 0, 0], [7, -8, 0]]
    assert list(layer.state_dict()) == ["bias", "weight_orig", "weight_mask"]
    layer(lib.ones(3)).sum().backward()
    assert weight.grad.tolist() == layer.weight_mask.tolist()
    prune.random_unstructured(layer, "weight", 2)
    prune.remove(layer, "weight")
    assert layer.weight is weight
    assert (weight.count_nonzero().item(), prune.is_pruned(layer)) == (1, False)
    with pytest.raises(ValueError, match="amount"):
        prune.random_unstructured(layer, "weight", 10)


def test_global_pruning_compares_across_layers(lib, prune):
    first, second = lib.nn.Linear(2, 1), lib.nn.Linear(2, 1)
    first.weight.data, second.weight.data = lib.tensor([[1.0, 2]]), lib.tensor([[3.0, 4]])
    prune.identity(first, "weight")
    prune.custom_from_mask(second, "weight", lib.tensor([[1, 0]]))
    prune.global_unstructured([(first, "weight"), (second, "weight")], prune.L1Unstructured, amount=2)
    assert (first.weight.tolist(), second.weight.tolist()) == ([[0, 0]], [[3, 0]])


@pytest.mark.parametrize("kind", ["Conv2d", "ConvTranspose2d"])
def test_a_fused_batch_norm_changes_nothing(kind, lib):
    conv, norm, x = getattr(lib.nn, kind)(2, 3, 2, bias=False), lib.nn.BatchNorm2d(3), lib.randn(4, 2, 3, 3)
    lib.nn.init.normal_(norm.weight)
    norm(conv(x))
    close(lib.nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval(), conv.transposed)(x), norm(conv(x)))


def test_small_utilities(lib):
    nn = lib.nn
    layer = nn.utils.skip_init(nn.Linear, 2, 1, bias=False)
    layer.weight.grad = lib.tensor([[3.0, 4.0]])
    nn.utils.clip_grads_with_norm_(layer.parameters(), 1, nn.utils.get_total_norm([layer.weight.grad]))
    close(layer.weight.grad, lib.tensor([[0.6, 0.8]]))
    sequences = [lib.arange(2.0), lib.arange(3.0)]
    unpacked = nn.utils.rnn.unpack_sequence(nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False))
    assert [x.tolist() for x in unpacked] == [[0, 1], [0, 1, 2]]
    x = lib.randn(1, 4, 5)
    close(nn.functional.conv1d(x, nn.init.dirac_(lib.empty(4, 2, 3), 2), padding=1, groups=2), x)
    assert nn.init.sparse_(lib.empty(10, 3), 0.25).count_nonzero(0).tolist() == [7, 7, 7]
    model = nn.Sequential(nn.BatchNorm1d(2)).eval()
    weight, converted = model[0].weight, nn.SyncBatchNorm.convert_sync_batchnorm(model)[0]
    assert (type(converted), converted.weight is weight, converted.training) == (nn.SyncBatchNorm, True, False)


def test_an_adaptive_softmax_is_a_distribution(lib):
    head, x = lib.nn.AdaptiveLogSoftmaxWithLoss(8, 7, [1, 3], 2.0), 5 * lib.randn(20, 8)
    logs, targets = head.log_prob(x), lib.arange(20) % 7
    close(logs.exp().sum(1), lib.ones(20))
    close(head(x, targets).output, logs[range(20), targets])
    assert head.predict(x).tolist() == logs.argmax(1).tolist()


def test_averages_of_weights(lib):
    swa, model = lib.optim.swa_utils, lib.nn.BatchNorm1d(1)
    mean, moving = swa.AveragedModel(model), swa.AveragedModel(model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.75))
    single = swa.AveragedModel(model, avg_fn=swa.get_ema_avg_fn(0.75), use_buffers=True)
    for value in (8.0, 4.0, 12.0):
        model.weight.data.fill_(value)
        model.running_mean.fill_(value)
        for average in (mean, moving, single):
            average.update_parameters(model)
    assert [each.module.weight.item() for each in (mean, moving, single)] == [8, 8.25, 8.25]
    assert [each.module.running_mean.item() for each in (mean, single)] == [12, 8.25]
    swa.update_bn([(lib.tensor([[0.0], [2.0]]), None), lib.tensor([[4.0], [6.0]])], mean.eval())
    assert (mean.module.running_mean.item(), mean.module.momentum, mean.training) == (3, 0.1, False)

    optimizer = lib.optim.SGD(model.parameters(), lr=1)
    schedule, rates = swa.SWALR(optimizer, 0.2, 4, "linear"), []
    for _ in range(6):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    assert rates == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0.2])
