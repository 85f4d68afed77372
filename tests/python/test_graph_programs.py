"""Whole programs of static graphs: on cores near and far, and as files."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graph_support import initialize, open_session, tf, treadle_only

session = pytest.fixture(open_session, name="session", autouse=True)

treadle = pytest.importorskip("treadle")  # absent under TensorFlow
pytestmark = treadle_only

PROGRAMS = Path(__file__).with_name("graph_programs")
FASHION = "/usr/share/datasets/fashion-mnist"


def run(*arguments, env=None):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def eight_cores(tmp_path):
    """A server looks for the plugin in VIRTUAL_ENV."""
    return {"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": "8", "TREADLE_CACHE_DIR": str(tmp_path), "VIRTUAL_ENV": sys.prefix}


def test_softmax_regression_reaches_tensorflows_loss_and_logs_it(tmp_path):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    assert "test accuracy 0.82" in run(PROGRAMS / "static_graph.py", "treadle.graph", tmp_path)
    # TensorBoard works out checksums in Python, which is slow for all of these histograms.
    [log] = tmp_path.iterdir()
    _, graph, *steps = itertools.islice(LegacyEventFileLoader(str(log)).Load(), 5)
    assert b"classifier/weights" in graph.graph_def and [event.step for event in steps] == [0, 1, 2]
    tags = ["loss", "values/weights", "gradients/classifier/weights_0", "gradients/classifier/bias_0"]
    assert [value.tag for value in steps[0].summary.value] == tags
    assert steps[0].summary.value[0].simple_value == pytest.approx(np.log(10))


def test_a_tensorflow_program_runs_unchanged(tmp_path):
    from event_files import curve

    run("-m", "treadle", PROGRAMS / "convnet.py", "--data_dir", FASHION, "--log", tmp_path / "log")
    losses = [loss for _, loss in curve(tmp_path / "log", "loss")]
    assert len(losses) == 5 and losses[-1] < losses[0] / 2


def test_cores_are_the_best_device_where_there_is_no_xla():
    assert set(run("-m", "treadle", PROGRAMS / "cores.py").split()) <= {"CPU", "GPU"}


def test_cores_of_a_cpu_plugin_are_never_called_tpus(eight_cores):
    assert run("-m", "treadle", PROGRAMS / "cores.py", env=eight_cores).split()[-8:] == ["XLA_CPU"] * 8


def test_a_session_runs_on_a_server(eight_cores):
    from serving import Server

    with Server(env=eight_cores) as server:
        assert run("-m", "treadle", PROGRAMS / "cores.py", server.address).split()[-8:] == ["XLA_CPU"] * 8
    with pytest.raises(ConnectionError, match=server.address):
        tf.Session(server.address)


def test_a_loop_takes_a_fed_count_and_has_gradients(session):
    x, count = tf.constant(2.0), tf.placeholder(tf.int32, ())
    [power] = tf.tpu.repeat(count, lambda y: y * x, [1.0])
    assert [power.eval({count: rounds}) for rounds in (0, 10)] == [1, 1024]
    assert tf.gradients(power, x)[0].eval({count: 3}) == 12


def test_a_loop_draws_afresh_and_updates_variables_in_each_round(session):
    def body(previous, _repeats):
        counter = tf.get_variable("counter", initializer=tf.zeros([]))
        draw = tf.random_uniform([], seed=1)
        return draw, _repeats + tf.cast(tf.equal(draw, previous), tf.int32), counter.assign_add(1).op

    _, repeats = tf.tpu.repeat(5, body, [0.0, 0])
    initialize()
    assert session.run([repeats, repeats]) == [0, 0] and session.run("counter:0") == 5


def test_a_training_loop_is_recorded_once_whatever_its_count(session):
    weights = tf.Variable([0.0, 1.0])

    def descend(_loss):
        loss = tf.reduce_sum(tf.square(weights - 3))
        return loss, tf.train.MomentumOptimizer(0.1, 0.5).minimize(loss)

    loop = tf.tpu.repeat(5000, descend, [0.0])
    initialize()
    before = treadle.stats()["flushes"]
    assert session.run(loop)[0] < 1e-10 and treadle.stats()["flushes"] - before <= 3
    np.testing.assert_allclose(weights.eval(), [3, 3], atol=1e-5)


def test_misused_loops_and_shards_are_refused(session):
    inner, counter = [], tf.Variable(0, name="counter")
    tf.tpu.repeat(1, lambda x: inner.append(tf.negative(x, "inner")) or x, [1.0])
    for use in (lambda: inner[0] + 1, inner[0].eval):
        with pytest.raises(ValueError, match=r"inner.*inside a loop"):
            use()
    with pytest.raises(TypeError, match="takes 1 tensors, but returns 2"):
        tf.tpu.repeat(1, lambda x: (x, x), [1.0])
    with pytest.raises(ValueError, match=r"from float32 \(\) into float32 \(2,\)"):
        tf.tpu.repeat(1, lambda x: x + tf.ones([2]), [1.0])
    with pytest.raises(ValueError, match="into 2 equal shards"):
        tf.tpu.batch_parallel(tf.identity, [tf.ones([3])], 2)
    with pytest.raises(tf.errors.UnimplementedError, match="counter"):
        session.run(tf.tpu.batch_parallel(lambda: counter.assign_add(1), num_shards=2))


def test_a_pruned_graph_saves_as_a_program(session, tmp_path):
    from processes import COMMAND

    x, keep = tf.placeholder(tf.float32, [None, 4, 4, 1], name="x"), tf.placeholder(tf.float32, name="keep")
    features = tf.layers.max_pooling2d(tf.layers.conv2d(x, 2, 3, padding="same", activation=tf.nn.relu), 2, 2)
    logits = tf.layers.dense(tf.nn.dropout(tf.reshape(features, [tf.shape(x)[0], 8]), keep) * tf.constant(2.0), 3)
    train = tf.train.AdamOptimizer().minimize(tf.reduce_sum(logits))
    initialize()
    images = np.random.default_rng(0).normal(size=(5, 4, 4, 1))
    expected = logits.eval({x: images, keep: 1})
    program = session.to_program(x, logits, {keep: 1})
    train.run({x: images, keep: 1})
    program.save(tmp_path / "model")

    loaded = treadle.jit.load(tmp_path / "model")
    assert sorted(dict(loaded.named_parameters())) == ["conv2d/bias", "conv2d/kernel", "dense/bias", "dense/kernel"]
    np.testing.assert_allclose(loaded(treadle.tensor(images).float()).detach().numpy(), expected, atol=1e-5)
    np.save(tmp_path / "in.npy", images[:2])
    command = [COMMAND, "run", tmp_path / "model", tmp_path / "in.npy", "-o", tmp_path / "out.npy"]
    subprocess.run(command, check=True, timeout=60)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected[:2], atol=1e-5)

    with pytest.raises(tf.errors.InvalidArgumentError, match="keep"):
        session.to_program(x, logits)
    with pytest.raises(ValueError, match="cannot update"):
        session.to_program([], tf.trainable_variables()[-1].assign([1, 2, 3]))


def test_batches_cover_each_epoch_once():
    from treadle.graph.examples.tutorials.mnist import input_data

    data = input_data.read_data_sets(FASHION, one_hot=True)
    assert [part.num_examples for part in data] == [55000, 5000, 10000]
    images, labels = data.train.next_batch(3)
    assert (images.shape, images.dtype, labels.shape) == ((3, 784), np.float32, (3, 10))
    assert (data.test.images.min(), data.test.images.max()) == (0, 1) and data.test.labels[0].argmax() == 9

    numbers = input_data.DataSet(np.arange(10), np.arange(10) * 2, seed=0)
    images, labels = np.concatenate([numbers.next_batch(4) for _ in range(5)], 1)
    assert sorted(images[:10]) == sorted(images[10:]) == list(range(10)) != list(images[:10])
    assert (labels == images * 2).all() and numbers.epochs_completed == 1
