"""Tensor subclasses, `__torch_function__` and its modes."""

import copy
import operator
import pickle
import threading

import pytest

import treadle


@pytest.fixture
def marked(lib):
    return type("Marked", (lib.Tensor,), {})


ROUTES = {
    "function": lambda lib, x: lib.sin(x),
    "keyword": lambda lib, x: lib.add(lib.ones(2), other=x),
    "list": lambda lib, x: lib.cat([lib.ones(1, 2), x]),
    "method": lambda lib, x: x.flip(0),
    "functional": lambda lib, x: lib.nn.functional.relu(x),
    "module": lambda lib, x: lib.nn.Linear(2, 2)(x),
    "operator": lambda lib, x: -x,
    "reflected": lambda lib, x: 1 - x,
    "second": lambda lib, x: lib.ones(2, 2) @ x,
    "comparison": lambda lib, x: x < 1,
    "subscript": lambda lib, x: x[0],
    "index": lambda lib, x: lib.ones(3)[x.long()],
    "property": lambda lib, x: x.T,
    "data": lambda lib, x: x.data,
    "conversion": lambda lib, x: x.to(lib.float64),
    "detach": lambda lib, x: x.detach(),
    "named result": lambda lib, x: x.max(0).values,
    "several": lambda lib, x: x.unbind()[1],
    "in place": lambda lib, x: operator.iadd(x, 1),
}


@pytest.mark.parametrize("route", ROUTES)
def test_results_keep_the_class(lib, marked, route):
    assert type(ROUTES[route](lib, lib.ones(2, 2).as_subclass(marked))) is marked


def test_parameters_give_plain_results(lib):
    assert type(lib.nn.Parameter(lib.ones(1)) * 2) is lib.Tensor


def test_a_parameter_keeps_the_class_of_its_data(lib, marked):
    layer = lib.nn.Module()
    layer.weight = lib.nn.Parameter(lib.ones(1).as_subclass(marked))
    assert [type(x) for x in layer.parameters()] == [marked]


def test_gradients_pass_through_a_subclass(lib, marked):
    x = lib.ones(2, requires_grad=True)
    (x.as_subclass(marked) * 3).sum().backward()
    assert (type(x.grad), x.grad.tolist()) == (lib.Tensor, [3, 3])


class Labelled(treadle.Tensor):
    pass


def test_copies_keep_class_and_attributes():
    x = treadle.ones(2).as_subclass(Labelled)
    x.label = ["a"]
    for other in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (type(other), other.label, other.tolist()) == (Labelled, ["a"], [1, 1])
    assert repr(x) == "Labelled([1., 1.])"


def test_the_most_derived_class_is_asked_first(lib, marked):
    derived = type("Derived", (marked,), {})
    unrelated = type("Unrelated", (lib.Tensor,), {})
    x = lib.ones(1)
    assert type(lib.add(x.as_subclass(marked), x.as_subclass(derived))) is derived
    with pytest.raises(TypeError):
        lib.add(x.as_subclass(marked), x.as_subclass(unrelated))


def test_a_class_that_is_no_tensor_takes_calls(lib):
    class Seven:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func, types, len(args), kwargs

    assert lib.mean(Seven(), dim=0) == (lib.mean, (Seven,), 1, {"dim": 0})
    assert lib.overrides.has_torch_function([1, Seven()]) and not lib.overrides.has_torch_function([lib.ones(1)])


def test_modes_see_this_threads_calls_from_the_inside_out(lib):
    seen = []

    class Noting(lib.overrides.TorchFunctionMode):
        def __init__(self, name):
            super().__init__()
            self.name = name

        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append((self.name, func))
            return func(*args, **(kwargs or {}))

    with Noting("outer"), Noting("inner"):
        lib.ones(1)
        thread = threading.Thread(target=lambda: lib.zeros(1))
        thread.start()
        thread.join()
        with lib._C.DisableTorchFunction():
            lib.zeros(1)
    lib.zeros(1)
    assert seen == [("inner", lib.ones), ("outer", lib.ones)]
