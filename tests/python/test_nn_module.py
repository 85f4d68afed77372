"""The module tree: members, state, conversion, hooks and containers."""

import collections
import copy
import gc
import pickle
import weakref
from collections import OrderedDict

import pytest

import treadle
from checkpoint_support import round_trip
from treadle import nn
from treadle.nn.modules import _hooks


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.gain = nn.Parameter(treadle.ones(2))
        self.second = nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("steps", treadle.tensor(3))
        self.register_buffer("scratch", treadle.zeros(2), persistent=False)

    def forward(self, x, shift=0):
        return self.second(self.first(x)) * self.gain + shift


def names(pairs):
    return [name for name, _ in pairs]


def test_members_are_listed_once_and_in_order():
    net = Net()
    assert names(net.named_parameters()) == ["gain", "first.weight", "first.bias"]
    assert names(net.named_parameters("net", recurse=False)) == ["net.gain"]
    assert names(net.named_parameters(remove_duplicate=False))[-1] == "second.weight"
    assert names(net.named_buffers()) == ["steps", "scratch"]
    assert names(net.named_modules()) == ["", "first", "second"]
    assert list(net.state_dict()) == ["gain", "steps", "first.weight", "first.bias", "second.weight"]
    assert net.get_parameter("second.weight") is net.get_submodule("first").weight


def test_assignment_changes_a_members_role():
    net = Net()
    net.first = nn.Identity()
    net.gain = None
    net.steps = nn.Parameter(treadle.ones(1))
    net.scratch = treadle.ones(5)
    net.extra = nn.Buffer(treadle.ones(1))
    net.plain = treadle.ones(1)
    assert names(net.named_children()) == ["first", "second"]
    assert list(net.state_dict()) == ["steps", "extra", "second.weight"]
    del net.second, net.steps
    assert list(net.state_dict()) == ["extra"]
    assert not hasattr(net, "second")


def test_private_mappings_stay_in_step_with_attributes():
    layer = nn.Linear(2, 2)
    layer._parameters["bias"] = treadle.zeros(2)
    assert layer.bias.tolist() == [0, 0]
    del layer._parameters["weight"]
    layer.weight = treadle.eye(2)
    assert layer(treadle.ones(2)).tolist() == [1, 1]
    assert list(layer.state_dict()) == ["bias"]


class Forgetful(nn.Module):
    def __init__(self):
        self.layer = nn.ReLU()


@pytest.mark.parametrize(
    ("kind", "action"),
    [
        (TypeError, lambda net: setattr(net, "gain", treadle.ones(2))),
        (TypeError, lambda net: setattr(net, "first", 3)),
        (TypeError, lambda net: setattr(net, "steps", 3)),
        (KeyError, lambda net: net.register_buffer("gain", treadle.ones(2))),
        (KeyError, lambda net: net.add_module("a.b", nn.ReLU())),
        (KeyError, lambda net: setattr(net, "train", nn.Parameter(treadle.ones(1)))),
        (TypeError, lambda net: net.to(treadle.int64)),
        (ValueError, lambda net: net.train("cpu")),
        (AttributeError, lambda net: net.missing),
        (AttributeError, lambda net: Forgetful()),
        (NotImplementedError, lambda net: nn.Module()(1)),
    ],
)
def test_misuse_is_refused_and_changes_nothing(kind, action):
    net = Net()
    before = list(net.state_dict())
    with pytest.raises(kind):
        action(net)
    assert list(net.state_dict()) == before


def test_state_shares_memory_and_loads_in_place():
    net, other = Net(), Net()
    weight, state = net.first.weight, net.state_dict()
    assert repr(net.load_state_dict(other.state_dict())) == "<All keys matched successfully>"
    assert net.first.weight is weight
    assert not state["first.weight"].requires_grad
    assert state["first.weight"].tolist() == other.first.weight.tolist()


def test_loading_reports_every_problem():
    net = Net()
    state = {**net.state_dict(), "first.extra": treadle.ones(1), "third.weight": treadle.ones(1)}
    del state["gain"]
    assert net.load_state_dict(state, strict=False) == (["gain"], ["third.weight", "first.extra"])
    state["first.bias"] = treadle.ones(3)
    with pytest.raises(RuntimeError, match=r'(?s)Missing key.*"gain".*Unexpected key.*size mismatch for first.bias'):
        net.load_state_dict(state)
    with pytest.raises(TypeError):
        net.load_state_dict(net)


def test_loading_by_assignment_takes_the_given_dtype():
    layer = nn.Linear(2, 2)
    layer.load_state_dict(nn.Linear(2, 2).double().state_dict(), assign=True)
    assert isinstance(layer.weight, nn.Parameter)
    assert (layer.weight.dtype, layer.weight.requires_grad) == (treadle.float64, True)


def test_extra_state_and_a_missing_batch_count():
    class Counter(nn.BatchNorm1d):
        def get_extra_state(self):
            return {"seen": 7}

        def set_extra_state(self, state):
            self.seen = state["seen"]

    layer, state = Counter(2), dict(Counter(2).state_dict())
    del state["num_batches_tracked"]
    layer.load_state_dict(state)
    assert layer.seen == 7


def test_conversion_keeps_parameters_ties_and_gradients(device):
    net = Net()
    net(treadle.ones(2)).sum().backward()
    weight = net.first.weight
    assert net.to(device, treadle.float64) is net
    assert net.first.weight is weight is net.second.weight
    assert [t.dtype for t in (weight, weight.grad, net.scratch, net.steps)] == [treadle.float64] * 3 + [treadle.int64]
    assert {t.device.type for t in (weight, weight.grad, net.steps)} == {device}
    before = weight.grad.clone()
    net(treadle.ones(2, dtype=treadle.float64, device=device)).sum().backward()
    treadle.testing.assert_close(weight.grad, 2 * before)
    assert net.half().cpu().gain.dtype == treadle.float16


def test_modes_and_gradients_reach_every_member():
    net, order = Net(), []
    assert not any(module.training for module in net.eval().modules())
    net.apply(order.append)
    assert order == [net.first, net.second, net]
    net(treadle.ones(2)).sum().backward()
    net.zero_grad(set_to_none=False)
    assert net.gain.grad.tolist() == [0, 0]
    net.zero_grad()
    assert net.gain.grad is None
    assert not net.requires_grad_(False)(treadle.ones(2)).requires_grad


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_are_independent_and_keep_ties(duplicate):
    net = Net()
    twin = duplicate(net)
    assert type(twin.gain) is nn.Parameter
    assert twin.first.weight is twin.second.weight
    nn.init.zeros_(twin.gain)
    assert (net.gain.tolist(), twin.gain.requires_grad) == ([1, 1], True)


def test_shallow_copy_has_its_own_list_of_members():
    net = Net()
    twin = copy.copy(net)
    twin.third = nn.ReLU()
    assert twin.first is net.first
    assert names(net.named_children()) == ["first", "second"]


def test_module_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        net = Net()
        net.register_forward_hook(lambda *args: None)
        net.load_state_dict(net.state_dict())
        reference = weakref.ref(net)
        del net
        assert reference() is None
    finally:
        gc.enable()


def test_forward_hooks_change_inputs_and_outputs():
    model = nn.Sequential(nn.Identity())
    handles = [
        model[0].register_forward_pre_hook(lambda module, args: args[0] + 1),
        model[0].register_forward_hook(lambda module, args, output: output * 10),
        model[0].register_forward_hook(lambda module, args, output: output + args[0], prepend=True),
    ]
    assert model(2) == 60
    for handle in handles:
        handle.remove()
    assert model(2) == 2


def test_hooks_with_keywords_and_after_failure():
    net, seen = Net().requires_grad_(False), []
    net.gain.zero_()
    net.register_forward_pre_hook(lambda module, args, kwargs: (args, {"shift": 5}), with_kwargs=True)
    net.register_forward_hook(lambda module, args, kwargs, y: seen.append(kwargs), with_kwargs=True, always_call=True)
    assert net(treadle.ones(2)).tolist() == [5, 5]
    with pytest.raises(RuntimeError):
        net(treadle.ones(3))
    assert seen == [{"shift": 5}] * 2


def test_backward_hook_sees_and_replaces_gradients():
    layer, x, seen = nn.LeakyReLU(0.5), treadle.tensor([-1.0, 1.0], requires_grad=True), []

    def hook(module, grad_input, grad_output):
        seen.append((grad_input[0].tolist(), grad_output[0].tolist()))
        return (-grad_input[0],)

    layer.register_full_backward_hook(hook)
    (layer(x) * 4).sum().backward()
    assert (seen, x.grad.tolist()) == ([([2, 4], [4, 4])], [-2, -4])

    first = nn.Linear(2, 1)
    first.register_full_backward_hook(lambda module, grad_input, grad_output: seen.append(grad_input))
    first(treadle.ones(2)).backward()
    assert seen[-1] == (None,)


@pytest.mark.parametrize("take_part", [lambda y: y, lambda y: y[:2]], ids=["whole", "view"])
def test_a_backward_hook_leaves_a_layer_in_place(take_part):
    layer, x, seen = nn.LeakyReLU(0.5, inplace=True), treadle.tensor([-2.0, 2.0], requires_grad=True), []

    def hook(module, grad_input, grad_output):
        seen.append((grad_input[0].tolist(), grad_output[0].tolist()))
        return (-grad_input[0],)

    layer.register_full_backward_hook(hook)
    y = x * 1
    part = take_part(y)
    assert layer(part) is part
    (y * 4).sum().backward()
    assert (y.tolist(), seen, x.grad.tolist()) == ([-1, 2], [([2, 4], [4, 4])], [-2, -4])
    with pytest.raises(RuntimeError, match="leaf"):
        layer(x)


def test_a_backward_hook_leaves_a_write_to_an_input_that_is_not_returned():
    class Tripling(nn.Module):
        def forward(self, x):
            return x.mul_(3).sum()

    layer, x = Tripling(), treadle.ones(1, requires_grad=True)
    layer.register_full_backward_hook(lambda *arguments: None)
    y = x * 1
    (layer(y) + y).backward()
    assert (y.item(), x.grad.item()) == (3, 6)


def test_a_write_through_a_view_that_a_backward_hook_watches_is_refused(lib):
    layer = lib.nn.Flatten(0)
    layer.register_full_backward_hook(lambda *arguments: None)
    with pytest.raises(RuntimeError, match="modified inplace"):
        layer(lib.ones(1, 1, requires_grad=True) * 1).mul_(2).backward()


@pytest.mark.parametrize(
    ("table", "register", "hook"),
    [
        ("_forward_pre_hooks", "register_forward_pre_hook", lambda module, args: args[0] * 0),
        ("_forward_hooks", "register_forward_hook", lambda module, args, output: output * 0),
        ("_backward_hooks", "register_full_backward_hook", lambda module, inputs, outputs: (inputs[0] * 0,)),
    ],
)
def test_hooks_can_be_changed_through_their_tables(lib, table, register, hook):
    layer = lib.nn.ReLU()

    def is_hooked(module=layer):
        x = lib.ones(1, requires_grad=True)
        return lib.autograd.grad(lib.nn.Sequential(module)(x), x)[0].item() == 0

    handle = getattr(layer, register)(hook)
    hooks, twin = getattr(layer, table), copy.copy(layer)
    assert hooks == {handle.id: hook}
    setattr(layer, table, collections.OrderedDict())
    assert (is_hooked(), is_hooked(twin)) == (False, True)
    getattr(layer, table)[7] = hook
    assert is_hooked()
    getattr(layer, table).clear()
    assert not is_hooked()
    setattr(layer, table, hooks)
    assert is_hooked()
    handle.remove()
    assert not is_hooked()


def test_hooks_and_handles_that_the_first_release_saved_work():
    hook = _hooks.Hook(lambda module, args, kwargs, output: output + 1, with_kwargs=True)
    lists = {"before": [], "after": [hook], "backward": []}
    layer = nn.Identity()
    layer._call_hooks = _hooks.Hooks.__new__(_hooks.Hooks)
    layer._call_hooks.__setstate__(lists)
    assert layer(1) == 2
    _hooks.remove_hook(lists["after"], hook)
    assert layer(1) == 1


@pytest.mark.parametrize("on_weight", [True, False])
def test_a_hook_on_a_gradient_does_not_keep_its_model_alive(on_weight):
    class Watching(nn.Linear):
        def forward(self, x):
            self.watched = self.weight if on_weight else self.weight * 1
            self.watched.register_hook(self.double_it)
            return self.watched @ x

        def double_it(self, gradient):
            return gradient * 2

    model = Watching(1, 1)
    loss, alive = model(treadle.ones(1)), weakref.ref(model)
    del model
    gc.collect()
    loss.backward()
    assert alive().weight.grad.item() == 2
    del loss
    gc.collect()
    assert alive() is None


class Gain(nn.Module):
    """Its first version stored the square."""

    _version = 2

    def __init__(self):
        super().__init__()
        self.gain = nn.Buffer(treadle.tensor(4.0))

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[prefix + "gain"] = state[prefix + "gain"].sqrt()
        super()._load_from_state_dict(state, prefix, metadata, *rest)


@pytest.mark.parametrize(
    ("carry", "expected"),
    [(copy.copy, 4), (copy.deepcopy, 4), (round_trip, 4), (dict, 2)],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_a_state_dict_keeps_the_version_of_each_module(carry, expected):
    model = nn.Sequential(nn.Sequential(Gain()))
    assert model.state_dict()._metadata == {"": {"version": 1}, "0": {"version": 1}, "0.0": {"version": 2}}
    model.load_state_dict(carry(model.state_dict()))
    assert model[0][0].gain.item() == expected


def test_only_an_old_state_may_lack_the_count_of_batches(lib):
    layer = lib.nn.BatchNorm1d(1)
    state = layer.state_dict()
    del state["num_batches_tracked"]
    assert layer.load_state_dict(dict(state)).missing_keys == []
    assert layer.load_state_dict(state, strict=False).missing_keys == ["num_batches_tracked"]


def test_sequential_respects_an_overridden_call():
    class Doubled(nn.Identity):
        def __call__(self, x):
            return 2 * super().__call__(x)

    assert nn.Sequential(Doubled(), Doubled())(1) == 4


def test_sequential_as_a_list():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    model = nn.Sequential(OrderedDict(a=a, b=b, c=c))
    assert (model[-1], model.b, names(model[1:].named_children())) == (c, b, ["b", "c"])
    del model[0]
    assert names(model.insert(1, a).named_children()) == ["0", "1", "2"]
    assert (model.pop(0), list(model + model)) == (b, [a, c, a, c])
    assert list(model[1:].append(b)) == [c, b]
    with pytest.raises(IndexError):
        model[2]
    with pytest.raises(TypeError):
        model.insert(0, treadle.relu)
    assert list(model) == [a, c]


def test_lists_and_dicts_register_their_items():
    net = nn.Module()
    net.layers = nn.ModuleList(nn.Linear(1, 1, bias=False) for _ in range(2))
    net.layers += [nn.ReLU()]
    net.heads = nn.ModuleDict({"z": nn.PReLU(), "a": nn.PReLU()})
    net.scales = nn.ParameterList([treadle.ones(1)])
    net.named = nn.ParameterDict({"z": treadle.ones(1), "a": treadle.ones(1)})
    expected = "layers.0.weight layers.1.weight heads.z.weight heads.a.weight scales.0 named.a named.z"
    assert names(net.named_parameters()) == expected.split()
    assert isinstance(net.layers[1:], nn.ModuleList)
    assert net.heads.pop("z") not in net.heads.values()
    assert repr(net.layers).splitlines() == [
        "ModuleList(",
        "  (0-1): 2 x Linear(in_features=1, out_features=1, bias=False)",
        "  (2): ReLU()",
        ")",
    ]


def test_parameter_shares_its_data_and_ops_give_plain_tensors():
    data = treadle.zeros(2)
    parameter = nn.Parameter(data)
    data += 1
    assert repr(parameter) == "Parameter containing:\ntensor([1., 1.], requires_grad=True)"
    assert type(parameter * 2) is treadle.Tensor
    with pytest.raises(RuntimeError):
        nn.Parameter(treadle.tensor([1]))


def test_data_parallel_wraps_one_device():
    wrapped = nn.DataParallel(nn.Linear(2, 3))
    assert wrapped(treadle.ones(4, 2)).shape == (4, 3)
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]
    with pytest.raises(NotImplementedError, match="device_ids"):
        nn.DataParallel(wrapped, [0, 1])


def test_a_subclass_has_the_private_names_that_pytorch_leaves_free(lib):
    class Watcher(lib.nn.Identity):
        def __init__(self):
            super().__init__()
            self._hooks = [self.register_forward_hook(lambda module, inputs, output: output + 1)]

        def __setstate__(self, state):
            super().__setstate__(state)
            self._hooks[0].remove()

    original = Watcher()
    assert isinstance(original._hooks[0], lib.utils.hooks.RemovableHandle)
    assert [module(1) for module in (copy.deepcopy(original), original)] == [1, 2]


def test_a_model_without_values_gets_memory(lib):
    with lib.device("meta"):
        model = lib.nn.BatchNorm1d(2)
    model.to_empty(device="cpu").reset_parameters()
    assert (model.weight.tolist(), model.running_var.tolist()) == ([1, 1], [1, 1])


def test_getattr_serves_subclasses_that_define_it_at_any_time(lib):
    class Plain(lib.nn.Linear):
        pass

    class Forwarding(Plain):
        def __getattr__(self, name):
            return 7 if name == "seven" else super().__getattr__(name)

    plain, forwarding = Plain(1, 1), Forwarding(1, 1)
    assert forwarding.seven == 7 and forwarding.__getattr__("bias") is forwarding.bias
    assert not hasattr(plain, "seven")
    Plain.__getattr__ = lambda self, name: name
    assert plain.seven == "seven"
