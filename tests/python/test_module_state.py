"""What libraries use of `Module`: hooks on its state, extra state, and its private members."""

import copy
import pickle
import weakref

import pytest

import treadle


def test_state_hooks_run_around_saving_and_loading(lib):
    model, seen = lib.nn.Sequential(lib.nn.Linear(1, 1, bias=False)), []

    def rename(old, new):
        return lambda module, state, prefix, *_: state.update({prefix + new: state.pop(prefix + old)})

    model[0].register_state_dict_pre_hook(lambda module, prefix, keep_vars: seen.append(prefix))
    saving = model[0].register_state_dict_post_hook(rename("weight", "kernel"))
    model[0].register_load_state_dict_pre_hook(rename("kernel", "weight"))
    model.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.clear())
    assert list(model.state_dict()) == ["0.kernel"] and seen == ["0."]
    model.load_state_dict({"0.kernel": lib.full((1, 1), 5.0), "stray": 0})
    saving.remove()
    assert model.state_dict()["0.weight"] == 5
    model.register_state_dict_post_hook(lambda *_: {})
    with pytest.raises(RuntimeError, match="None"):
        model.state_dict()


def test_extra_state_is_kept_only_by_a_class_that_defines_it(lib):
    class Counter(lib.nn.Module):
        def get_extra_state(self):
            return {"count": 3}

        def set_extra_state(self, state):
            self.count = state["count"]

    model = lib.nn.Sequential(Counter(), lib.nn.ReLU())
    assert model.state_dict() == {"0._extra_state": {"count": 3}}
    model.load_state_dict(model.state_dict())
    assert model[0].count == 3


def test_set_submodule_replaces_or_adds(lib):
    model = lib.nn.Sequential(lib.nn.Sequential(lib.nn.ReLU()))
    model.set_submodule("0.0", lib.nn.Tanh(), strict=True)
    model.set_submodule("0.last", lib.nn.GELU())
    assert [type(layer).__name__ for layer in model[0]] == ["Tanh", "GELU"]
    for target, strict in (("0.other", True), ("1.0", False), ("training", False)):
        with pytest.raises(AttributeError):
            model.set_submodule(target, lib.nn.ReLU(), strict=strict)


def test_a_backward_pre_hook_replaces_the_outputs_gradient(lib):
    layer, x = lib.nn.ReLU(), lib.ones(2, requires_grad=True)
    layer.register_full_backward_pre_hook(lambda module, gradients: (gradients[0] * 3,))
    layer(x).sum().backward()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.parametrize("twin_of", [lambda m: m, copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_members_are_found_where_wrappers_look(lib, twin_of):
    twin = twin_of(lib.nn.Sequential(lib.nn.Linear(1, 1)))
    assert vars(twin)["_modules"]["0"] is twin[0] is twin.__getattr__("0")
    assert list(vars(twin[0])["_parameters"]) == ["weight", "bias"]
    assert type(vars(twin)["_modules"])({"a": 1}) == {"a": 1}


@pytest.mark.parametrize("name", ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList"])
def test_an_empty_container_calls_no_method_that_a_subclass_may_redefine(lib, name):
    assert len(type("Collection", (getattr(lib.nn, name),), {"update": None, "extend": None})()) == 0


def test_a_module_is_freed_without_a_collection():
    module = weakref.ref(treadle.nn.Linear(1, 1))
    assert module() is None
