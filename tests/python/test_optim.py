import copy
import io
import pickle

import numpy as np
import pytest

import treadle
from treadle import nn, optim

CONFIGURATIONS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.1}),
    ("Adam", {"lr": 0.1, "betas": (0.3, 0.5), "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {"lr": 0.1}),
    ("AdamW", {"lr": 0.1, "eps": 0.1, "weight_decay": 0, "amsgrad": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("Adagrad", {"lr": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {"lr": 0.1}),
    ("Adamax", {"betas": (0.3, 0.5), "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"lr": 0.1}),
    ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1}),
    ("RAdam", {"betas": (0.5, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("Rprop", {"lr": 0.3}),
    ("Rprop", {"etas": (0.2, 2), "step_sizes": (0.01, 0.05), "maximize": True}),
    ("ASGD", {"lr": 0.1}),
    ("ASGD", {"lambd": 0.5, "alpha": 0.5, "t0": 2, "weight_decay": 0.1, "maximize": True}),
]
each_configuration = pytest.mark.parametrize(("name", "options"), CONFIGURATIONS)


def weights(library, dtype="float64", device="cpu"):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in [(3, 4), (5,), (), (0, 2)]]
    values = [np.array(array if "complex" in dtype else array.real) for array in arrays]
    return [library.tensor(value, device=device).to(getattr(library, dtype)).requires_grad_() for value in values]


def train(optimizer, parameters, steps):
    """The second parameter gets a gradient only now and then, so that it counts its own steps."""
    for step in steps:
        optimizer.zero_grad()
        used = [p for i, p in enumerate(parameters) if i != 1 or step % 3]
        sum(((p - 0.3 * step).abs() ** 2).sum() for p in used).backward()
        optimizer.step()


def values(tensors):
    return np.concatenate([np.ravel(tensor.tolist()) for tensor in tensors])


def counted(key, work):
    treadle.synchronize()
    before = treadle.stats()[key]
    work()
    treadle.synchronize()
    return treadle.stats()[key] - before


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("SGD", {"lr": 0.1}, 1 - 0.1 * 2 - 0.1 * 4),
        ("SGD", {"lr": 0.1, "momentum": 0.5}, 1 - 0.1 * 2 - 0.1 * 5),
        ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True}, 1 - 0.1 * 3 - 0.1 * 6.5),
        ("SGD", {"lr": 0.1, "weight_decay": 1, "maximize": True}, 1.1 + 0.1 * (4 - 1.1)),
        ("Adam", {"lr": 0.1, "betas": (0.5, 0.5), "eps": 0}, 1 - 0.1 - 0.1 * (2.5 / 0.75) / (9 / 0.75) ** 0.5),
        ("AdamW", {"lr": 0.1, "betas": (0.0, 0.0), "eps": 0, "weight_decay": 1}, (0.9 - 0.1) * 0.9 - 0.1),
        ("RMSprop", {"lr": 0.1, "alpha": 0.5, "eps": 0}, 1 - 0.2 / 2**0.5 - 0.4 / 3),
        ("Adagrad", {"lr": 0.1, "lr_decay": 1, "eps": 0}, 1 - 0.1 - 0.05 * 4 / 20**0.5),
        ("Adadelta", {"rho": 0.5, "eps": 2}, 1 - 2**0.5 - 4 * (3 / 11) ** 0.5),
        ("Adamax", {"lr": 0.1, "betas": (0.5, 0.5), "eps": 0}, 1 - 0.1 - 0.1 * (2.5 / 0.75) / 4),
        ("NAdam", {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0}, 1 - 0.1 - 0.1 * 4 / (9 / 0.75) ** 0.5),
        ("RAdam", {"lr": 0.1, "betas": (0.5, 0.5)}, 1 - 0.1 * 2 - 0.1 * 2.5 / 0.75),
        ("Rprop", {"lr": 0.1}, 1 - 0.1 - 0.12),
        ("ASGD", {"lr": 0.5, "lambd": 2, "alpha": 1}, -1 * 0.5 - 0.25 * 4),
        ("Adafactor", {"lr": 0.1, "beta2_decay": -1}, 0.9 * 0.9),
    ],
)
def test_two_steps_worked_by_hand(name, options, expected, device):
    weight = treadle.ones(2, dtype=treadle.float64, device=device, requires_grad=True)
    optimizer = getattr(optim, name)([weight], **options)
    for gradient in (2, 4):
        weight.grad = treadle.full_like(weight, gradient)
        optimizer.step()
        assert weight.grad.tolist() == [gradient] * 2
    assert weight.tolist() == pytest.approx([expected] * 2, rel=1e-12)


@pytest.mark.peer
@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
@each_configuration
def test_matches_pytorch(name, options, dtype, torch):
    def run(library):
        parameters = weights(library, dtype)
        groups = [{"params": parameters[:2]}, {"params": parameters[2:], "lr": 0.02}]
        optimizer = getattr(library.optim, name)(groups, **options)
        train(optimizer, parameters, range(8))
        return parameters, optimizer.state_dict()

    (ours, our_state), (theirs, their_state) = run(treadle), run(torch)
    tolerance = {"rtol": 1e-5, "atol": 1e-6} if dtype == "float32" else {"rtol": 1e-11, "atol": 1e-13}
    np.testing.assert_allclose(values(ours), values(theirs), **tolerance)
    assert our_state["param_groups"] == their_state["param_groups"]
    assert our_state["state"].keys() == their_state["state"].keys()
    for index, entries in their_state["state"].items():
        assert our_state["state"][index].keys() == entries.keys()
        for key, tensor in entries.items():
            assert str(our_state["state"][index][key].dtype).split(".")[1] == str(tensor.dtype).split(".")[1]
            np.testing.assert_allclose(values([our_state["state"][index][key]]), values([tensor]), **tolerance)


@pytest.mark.peer
@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("Adafactor", {"lr": 0.5}, 1e-5),
        ("Adafactor", {"eps": (0.5, 2.0), "d": 1.1, "weight_decay": 0.1, "maximize": True}, 1e-5),
        # Muon works in bfloat16.
        ("Muon", {"lr": 0.02}, 2e-3),
        ("Muon", {"lr": 0.02, "nesterov": False, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"}, 2e-3),
    ],
)
def test_optimizers_of_whole_matrices_match_pytorch(name, options, tolerance, torch):
    def run(library):
        shapes = [(3, 5), (6, 2), *([] if name == "Muon" else [(2, 3, 2), (4,)])]
        rng = np.random.default_rng(0)
        parameters = [library.tensor(rng.normal(size=shape)).float().requires_grad_() for shape in shapes]
        optimizer = getattr(library.optim, name)(parameters, **options)
        train(optimizer, parameters, range(4))
        optimizer.load_state_dict(optimizer.state_dict())
        train(optimizer, parameters, range(2))
        return values(parameters), [{key: x.shape for key, x in optimizer.state[p].items()} for p in parameters]

    (ours, our_state), (theirs, their_state) = run(treadle), run(torch)
    np.testing.assert_allclose(ours, theirs, atol=tolerance)
    assert our_state == their_state


def test_muon_steps_along_the_singular_vectors():
    weight = treadle.zeros(3, 2, requires_grad=True)
    weight.grad = treadle.tensor([[9.0, 0], [0, -1], [0, 0]])
    optim.Muon([weight], lr=1, ns_coefficients=(1.5, -0.5, 0), ns_steps=12).step()
    np.testing.assert_allclose(weight.tolist(), np.multiply([[-1, 0], [0, 1], [0, 0]], 1.5**0.5), atol=0.01)
    with pytest.raises(ValueError, match="only matrices"):
        optim.Muon([treadle.zeros(3)])


def test_hooks_see_and_change_steps_and_states(lib):
    weight, seen = lib.zeros(1, requires_grad=True), []
    optimizer = lib.optim.SGD([weight], lr=1)
    weight.grad = lib.ones(1)
    handle = optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: "loss"}))
    optimizer.register_step_post_hook(lambda o, args, kwargs: seen.append((args == (o,), weight.item())))
    assert optimizer.step() == "loss"
    handle.remove()
    assert optimizer.step() is None
    optimizer.register_state_dict_pre_hook(lambda _: seen.append("second"))
    optimizer.register_state_dict_pre_hook(lambda _: seen.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda _, state: state | {"extra": 1})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: seen.append(state.pop("extra")))
    optimizer.register_load_state_dict_post_hook(lambda _: seen.append("loaded"))
    optimizer.load_state_dict(state := optimizer.state_dict())
    assert "extra" in state
    pickle.loads(pickle.dumps(optimizer)).step()
    assert seen == [(True, -1), (True, -2), "first", "second", 1, "loaded"]


@each_configuration
def test_a_step_is_one_flush_and_one_kernel_for_each_parameter(name, options, device):
    parameters = [treadle.rand(size, device=device, requires_grad=True) for size in (7, 300, 5000)]
    optimizer = getattr(optim, name)(parameters, **options)
    for parameter in parameters:
        parameter.grad = treadle.rand_like(parameter)
    optimizer.step()
    # Adadelta's average of moves feeds only the next step, so it ends a chain of its own.
    assert counted("kernels", optimizer.step) <= len(parameters) * (2 if name == "Adadelta" else 1)
    assert counted("flushes", optimizer.step) == 1


@each_configuration
def test_parameters_and_state_keep_their_addresses(name, options):
    weight = treadle.rand(5000, requires_grad=True)
    weight.grad = treadle.rand(5000)
    optimizer = getattr(optim, name)([weight], **options)

    def addresses_after_a_step():
        optimizer.step()
        buffers = [tensor for tensor in optimizer.state[weight].values() if tensor.dim()]
        return [tensor.detach().numpy().ctypes.data for tensor in (weight, *buffers)]

    assert addresses_after_a_step() == addresses_after_a_step() == addresses_after_a_step()


@each_configuration
def test_a_changing_learning_rate_makes_no_new_plan(name, options, device):
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)).to(device)
    inputs, labels = treadle.rand(4, 6, device=device), treadle.tensor([0, 1, 2, 0], device=device)
    optimizer = getattr(optim, name)(model.parameters(), **options)

    def steps(rates):
        for rate in rates:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

    steps([0.01] * 3)
    assert counted("plans", lambda: steps([0.02, 0, 1, 0.5, 2, 1e-30, 0.003])) == 0


@each_configuration
def test_resuming_from_a_checkpoint_is_exact(name, options, device):
    parameters = weights(treadle, "float32", device)
    optimizer = getattr(optim, name)(parameters, **options)
    train(optimizer, parameters, range(3))
    file = io.BytesIO()
    treadle.save(optimizer.state_dict(), file)
    file.seek(0)

    copies = [parameter.detach().clone().requires_grad_() for parameter in parameters]
    resumed = getattr(optim, name)(copies, lr=123)
    resumed.load_state_dict(treadle.load(file, map_location="cpu"))
    train(optimizer, parameters, range(3, 6))
    train(resumed, copies, range(3, 6))
    assert values(copies).tolist() == values(parameters).tolist()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_goes_on_independently(duplicate):
    parameters = weights(treadle)
    optimizer = optim.Adam(parameters)
    train(optimizer, parameters, range(2))
    other, copies = duplicate((optimizer, parameters))
    train(optimizer, parameters, range(2, 4))
    train(other, copies, range(2, 4))
    assert values(copies).tolist() == values(parameters).tolist()


def test_state_is_live_and_can_be_edited():
    weight = treadle.zeros(2, requires_grad=True)
    weight.grad = treadle.ones(2)
    optimizer = optim.Adam([weight], betas=(0.5, 0.5))
    optimizer.step()
    state = dict(optimizer.state[weight])
    optimizer.step()
    assert (state["step"].item(), state["exp_avg"].tolist()) == (2, [0.75, 0.75])

    optimizer.state[weight].update(step=10, exp_avg=treadle.zeros(2))
    optimizer.step()
    assert (optimizer.state[weight]["step"].item(), optimizer.state[weight]["exp_avg"].tolist()) == (11, [0.5, 0.5])

    optimizer.state[weight]["exp_avg"] = treadle.zeros(1)
    before = weight.tolist()
    with pytest.raises(RuntimeError, match=r"Adam: `exp_avg` has the shape \[1\], but its parameter has \[2\]"):
        optimizer.step()
    assert weight.tolist() == before


def test_momentum_does_not_share_memory_with_the_gradient():
    weight = treadle.zeros(1, requires_grad=True)
    weight.grad = treadle.ones(1)
    optimizer = optim.SGD([weight], lr=1, momentum=0.5)
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    optimizer.step()
    assert (weight.tolist(), weight.grad.tolist()) == ([-1.5], [0])
    optimizer.zero_grad()
    assert weight.grad is None


def test_a_step_writes_in_place():
    storage = treadle.zeros(2, 3)
    weight = storage.t()[1:].requires_grad_()
    saved = (weight * weight).sum()
    weight.grad = treadle.tensor([[1.0, 2.0], [3.0, 4.0]])
    optim.SGD([weight], lr=1).step()
    assert storage.tolist() == [[0, -1, -3], [0, -2, -4]]
    with pytest.raises(RuntimeError, match=r"in.?place"):
        saved.backward()


@pytest.mark.parametrize("dtype", [treadle.float16, treadle.bfloat16])
def test_half_parameters_are_updated_in_float32(dtype, device):
    weight = treadle.ones(2, dtype=dtype, device=device, requires_grad=True)
    weight.grad = treadle.tensor([0, 1e-3], dtype=dtype, device=device)
    optimizer = optim.Adam([weight], lr=0.25)
    optimizer.step()
    assert weight.tolist() == [1, 0.75]
    assert weight.dtype == optimizer.state[weight]["exp_avg_sq"].dtype == dtype


def test_a_closure_runs_with_gradients_on():
    weight = treadle.tensor(3.0, requires_grad=True)

    def closure():
        loss = weight**2
        loss.backward()
        return loss

    with treadle.no_grad():
        assert optim.SGD([weight], lr=treadle.tensor(0.25)).step(closure).item() == 9
    assert weight.item() == 1.5


def test_a_subclass_of_optimizer():
    class SignDescent(optim.Optimizer):
        def __init__(self, params, lr=optim.optimizer.required):
            super().__init__(params, {"lr": lr})

        @treadle.no_grad()
        def step(self):
            for group in self.param_groups:
                for parameter in group["params"]:
                    self.state[parameter].setdefault("seen", []).append(parameter.clone())
                    parameter -= group["lr"] * parameter.grad.sign()

    layer = nn.Linear(1, 1)
    start = layer.bias.item()
    optimizer = SignDescent(layer.named_parameters(), lr=0.5)
    layer(treadle.ones(1)).backward()
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert layer.bias.item() == pytest.approx(start - 0.5)
    assert optimizer.state[layer.bias]["seen"][0].item() == start
    assert optimizer.state_dict()["param_groups"] == [{"lr": 0.5, "param_names": ["weight", "bias"], "params": [0, 1]}]
    with pytest.raises(ValueError, match="required option `lr`"):
        SignDescent(layer.parameters())


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda w: optim.SGD([]), ValueError, "empty parameter list"),
        (lambda w: optim.SGD(w), TypeError, "not one tensor"),
        (lambda w: optim.SGD([1.0]), TypeError, "but got float"),
        (lambda w: optim.SGD([w * 2]), ValueError, "non-leaf"),
        (lambda w: optim.SGD([{"params": {w}}]), TypeError, "a set has none"),
        (lambda w: optim.SGD([{"params": w}, {"params": w}]), ValueError, "more than one group"),
        (lambda w: optim.SGD([w], lr=-1), ValueError, "SGD: `lr` must be 0 or more, but is -1"),
        (lambda w: optim.SGD([w], lr="0.1"), TypeError, "`lr`.*str"),
        (lambda w: optim.SGD([w], nesterov=True), ValueError, "needs a momentum"),
        (lambda w: optim.SGD([w], differentiable=True), NotImplementedError, "differentiable"),
        (lambda w: optim.Adam([w], lr=float("nan")), ValueError, "but is nan"),
        (lambda w: optim.Adam([w], lr=None), TypeError, "`lr`.*None"),
        (lambda w: optim.AdamW([w], betas=(0.9, 1.0)), ValueError, r"AdamW: `betas` must be in \[0, 1\)"),
        (lambda w: optim.Adam([w], betas=(0.9,)), ValueError, "two numbers"),
        (lambda w: optim.Adadelta([w], rho=2), ValueError, "`rho`"),
        (lambda w: optim.LBFGS([{"params": w}, {"params": []}]), ValueError, "one group"),
        (lambda w: optim.LBFGS([w], line_search_fn="armijo").step(w.sum), RuntimeError, "armijo"),
        (lambda w: optim.LBFGS([w]).step(lambda: None), TypeError, "must return the loss"),
        (lambda w: optim.SGD([w]).load_state_dict({"state": {}, "param_groups": []}), ValueError, r"\[\].*\[1\]"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make(treadle.ones(2, requires_grad=True))


def rosenbrock(library, device="cpu", **options):
    """An optimizer, its closure, and the list of all the losses that the closure computes."""
    x, y = (library.tensor(v, dtype=library.float64, device=device, requires_grad=True) for v in ([-1.2, 0.5], 1.0))
    optimizer, losses = library.optim.LBFGS([x, y], **options), []

    def closure():
        optimizer.zero_grad()
        loss = ((1 - x) ** 2 + 100 * (y - x**2) ** 2).sum()
        loss.backward()
        losses.append(loss.item())
        return loss

    return optimizer, closure, losses


def test_lbfgs_finds_the_minimum(device):
    optimizer, closure, losses = rosenbrock(treadle, device, line_search_fn="strong_wolfe", history_size=5)
    assert optimizer.step(closure).item() == losses[0]
    for _ in range(5):
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.step(closure)
    np.testing.assert_allclose(values(optimizer.param_groups[0]["params"]), 1, atol=1e-4)


def test_lbfgs_solves_a_complex_quadratic():
    z, unused = treadle.zeros(2, dtype=treadle.complex128, requires_grad=True), treadle.ones(1, requires_grad=True)
    optimizer = optim.LBFGS([z, unused])

    def closure():
        optimizer.zero_grad()
        loss = ((z - treadle.tensor([1 + 2j, -3j])).abs() ** 2).sum()
        loss.backward()
        return loss.item()

    assert optimizer.step(closure) == pytest.approx(14)
    assert (z.tolist(), unused.tolist()) == (pytest.approx([1 + 2j, -3j]), [1])


@pytest.mark.peer
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.3, "max_iter": 6},
        {"lr": 0.5, "max_iter": 10, "max_eval": 4, "history_size": 2},
        {"line_search_fn": "strong_wolfe", "max_iter": 8},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_iter": 5, "max_eval": 40, "history_size": 3},
        {"line_search_fn": "strong_wolfe", "lr": 1e-3, "max_iter": 4, "max_eval": 40},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_iter": 2},
    ],
)
def test_lbfgs_visits_the_points_that_pytorch_does(options, torch):
    def run(library):
        optimizer, closure, losses = rosenbrock(library, **options)
        for _ in range(3):
            optimizer.step(closure)
        return losses

    np.testing.assert_allclose(run(treadle), run(torch), rtol=1e-6)
