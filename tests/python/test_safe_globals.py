"""Classes that a user allows `load` to rebuild."""

import argparse
import io
import pathlib
import pickle

import pytest

import treadle
from checkpoint_support import saved
from test_torch_files import archive
from treadle import nn, serialization

OPTIONS = argparse.Namespace(lr=0.25, out=pathlib.PurePosixPath("runs/a"))
CLASSES = [argparse.Namespace, pathlib.PurePosixPath]


@pytest.fixture(params=["treadle", "torch"])
def load_options(request):
    content = saved(OPTIONS) if request.param == "treadle" else archive(pickle.dumps(OPTIONS, 2)).getvalue()
    yield lambda: treadle.load(io.BytesIO(content))
    serialization.clear_safe_globals()


def test_only_the_allowed_classes_load_and_only_in_the_block(load_options):
    with serialization.safe_globals(CLASSES):
        assert load_options() == OPTIONS
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace.*safe_globals"):
        load_options()
    with serialization.safe_globals(CLASSES[:1]), pytest.raises(pickle.UnpicklingError, match="PurePosixPath"):
        load_options()


def test_a_block_leaves_what_was_allowed_before(load_options):
    serialization.add_safe_globals(CLASSES)
    with serialization.safe_globals(CLASSES):
        assert serialization.get_safe_globals() == CLASSES
    assert load_options() == OPTIONS


def test_a_class_can_be_allowed_under_another_name(load_options):
    with serialization.safe_globals([CLASSES[1], (type("Moved", (), {}), "argparse.Namespace")]):
        assert vars(load_options()) == vars(OPTIONS)
    with pytest.raises(TypeError, match="expected a class"):
        serialization.add_safe_globals(["argparse.Namespace"])


def test_an_allowed_class_cannot_itself_be_changed():
    set_attribute = pickle.dumps((None, {"changed": 1}), protocol=2)[2:-1] + pickle.BUILD
    with serialization.safe_globals(CLASSES), pytest.raises(pickle.UnpicklingError, match="the state of a type"):
        treadle.load(archive(b"cargparse\nNamespace\n" + set_attribute + pickle.STOP))


def test_allowed_modules_load_with_treadles_own_values():
    layer = nn.Linear(2, 1)
    layer.weight.note = "kept"
    values = [treadle.float16, treadle.device("cpu"), treadle.Size([2])]
    with serialization.safe_globals([nn.Linear]):
        twin, state, loaded = treadle.load(io.BytesIO(saved([layer, layer.state_dict(), values])))
    assert (twin.weight.tolist(), twin.weight.note, loaded) == (layer.weight.tolist(), "kept", values)
    assert state._metadata == {"": {"version": 1}}
