"""Files that the first release saved give what they gave then. If one fails, mend the code, and never the file."""

import copy
import io

import pytest

import treadle
import treadle.graph as tf
from checkpoint_support import join, split
from op_harness import flatten
from program_files import call as stored_call
from program_files import linear_description, linear_file, port, value
from treadle.testing import assert_close
from version_1_files import DATA, Training, graph_training, load


def assert_as_then(name, actual, expected):
    assert_close(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True, msg=lambda cause: f"{name}: {cause}")


@pytest.mark.parametrize("kind", ["op", "layout", "construct", "node"])
def test_traced_and_exported_programs_run(kind):
    for name, call in load(f"each_{kind}_v1.safetensors.gz").items():
        program = treadle.jit.load(io.BytesIO(call["program"]))
        treadle.manual_seed(0)
        assert_as_then(name, flatten(program(*call["inputs"])), call["outputs"])


def test_a_migrated_program_keeps_its_results_when_it_is_saved_or_traced_again():
    for name, call in load("each_layout_v1.safetensors.gz").items():
        program, (x,) = treadle.jit.load(io.BytesIO(call["program"])), call["inputs"]
        for again in (program, treadle.jit.trace(lambda y, inner=program: inner(y), x.clone(), check_trace=False)):
            again.save(file := io.BytesIO())
            assert split(file.getvalue())[0]["__metadata__"]["treadle.program.version"] == "2"
            assert_as_then(name, flatten(treadle.jit.load(io.BytesIO(file.getvalue()))(x.clone())), call["outputs"])


def test_whole_modules_run():
    for name, call in load("each_module_v1.safetensors.gz", weights_only=False).items():
        assert_as_then(name, flatten(call["module"](*call["args"], **call["kwargs"])), call["outputs"])


def test_training_resumes():
    for name, run in load("each_training_v1.safetensors.gz").items():
        training = Training(name)
        training.load_state_dict(run["saved"])
        assert_as_then(name, training.train(), run["later"])


def test_a_saver_resumes():
    with tf.Graph().as_default(), tf.Session() as session:
        weights, train = graph_training()
        session.run(tf.global_variables_initializer())
        for _ in range(3):
            session.run(train)
        expected = session.run(weights).tolist()

        tf.train.Saver().restore(session, tf.train.latest_checkpoint(DATA / "saver_v1"))
        assert session.run(tf.train.get_or_create_global_step()) == 2
        session.run(train)
        assert session.run(weights).tolist() == pytest.approx(expected)


def test_a_saver_refuses_a_later_version(tmp_path):
    header, body = split((DATA / "saver_v1" / "model.ckpt-2").read_bytes())
    header["__metadata__"]["treadle.checkpoint.version"] = "2"
    (tmp_path / "later").write_bytes(join(header, body))
    with tf.Graph().as_default(), tf.Session() as session:
        graph_training()
        with pytest.raises(RuntimeError, match=r"later.*version 2.*a newer Treadle"):
            tf.train.Saver().restore(session, tmp_path / "later")


def test_ops_whose_meaning_has_changed_keep_the_old_one():
    description = linear_description()
    description["code"]["body"]["calls"] = [
        stored_call("all", [2], input=value(1), dim=[]),
        stored_call("private.unique", [3], input=value(0), return_inverse=False, return_counts=False, dim=None),
        stored_call("dot", [4], input=value(3), tensor=value(3)) | {"autocast": "bfloat16"},
    ]
    description["code"]["body"]["results"] = [2, 4]
    description["code"] |= {
        "outputs": [port("all", [], "bool"), port("dot", [], "bfloat16")],
        "output_nesting": {"tuple": ["tensor"] * 2},
    }
    program = treadle.jit.load(io.BytesIO(linear_file(description)))
    for each in program, copy.deepcopy(program):
        everything, product = each(treadle.ones(1, 2))
        assert (everything.shape, product.dtype, product.item(), product.requires_grad) == (
            (),
            treadle.bfloat16,
            30,
            False,
        )


def test_a_pickled_program_is_migrated_too():
    program = treadle.jit.trace(lambda x: x.t() * 2, treadle.ones(2, 3))
    old = treadle._C.Program.__new__(treadle._C.Program)
    old.__setstate__(program._compiled.__getstate__()[:4])  # the first release added no version
    assert treadle.jit.Program(old)(treadle.ones(2, 3)).is_contiguous()
    assert not copy.deepcopy(program)(treadle.ones(2, 3)).is_contiguous()
