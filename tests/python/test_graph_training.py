"""Optimizers, checkpoints and summaries of static graphs."""

import os

import numpy as np
import pytest

from graph_support import initialize, open_session, tf, treadle_only

session = pytest.fixture(open_session, name="session", autouse=True)

# The weights after three steps on sum(w ** 3) from [1, -2], as TensorFlow gives them, and the slots' names.
OPTIMIZERS = [
    ("GradientDescentOptimizer", {}, [0.83978, -2.928474], []),
    ("MomentumOptimizer", {"momentum": 0.9}, [0.695038, -3.678488], ["momentum"]),
    ("MomentumOptimizer", {"momentum": 0.9, "use_nesterov": True}, [0.602252, -5.076399], ["momentum"]),
    ("MomentumOptimizer", {"momentum": 0}, [0.83978, -2.928474], ["momentum"]),
    ("AdamOptimizer", {"epsilon": 0.1}, [0.966545, -2.050127], ["m", "v"]),
    ("AdagradOptimizer", {}, [0.955146, -2.046003], ["accumulator"]),
    ("AdadeltaOptimizer", {"epsilon": 0.1}, [0.924833, -2.086524], ["accum", "accum_update"]),
    ("RMSPropOptimizer", {"momentum": 0.5, "epsilon": 0.1}, [0.842572, -2.21718], ["momentum", "rms"]),
]


@pytest.mark.parametrize("is_rate_fed", [False, True])
@pytest.mark.parametrize(("name", "settings", "expected", "slots"), OPTIMIZERS)
def test_an_optimizer_takes_tensorflows_steps(name, settings, expected, slots, is_rate_fed):
    weights, rate, step = tf.Variable([1.0, -2.0]), tf.placeholder(tf.float32), tf.train.get_or_create_global_step()
    optimizer = getattr(tf.train, name)(rate if is_rate_fed else 0.02, **settings)
    train = optimizer.minimize(tf.reduce_sum(weights**3), step)
    initialize()
    for _ in range(3):
        train.run({rate: 0.02})
    np.testing.assert_allclose(weights.eval(), expected, rtol=2e-6)
    assert step.eval() == 3 and optimizer.get_slot_names() == slots
    assert all(optimizer.get_slot(weights, slot).shape == [2] for slot in slots)


@pytest.mark.parametrize(("name", "settings"), [entry[:2] for entry in OPTIMIZERS])
@pytest.mark.parametrize("use", ["looked up", "clipped", "scaled", "also whole"])
def test_a_step_keeps_to_the_rows_that_were_looked_up(name, settings, use):
    table, twin, ids = tf.Variable(np.ones((4, 2), "f")), tf.Variable([1.0, 1.0]), tf.placeholder(tf.int32)
    rows = tf.nn.embedding_lookup(tf.identity(table), ids)
    loss = tf.reduce_sum(rows**2) + tf.reduce_sum(tf.gather(table, 3) ** 2)
    [gradient] = tf.gradients(loss + 0 * tf.reduce_sum(table) if use == "also whole" else loss, table)
    if use == "clipped":
        [gradient], _ = tf.clip_by_global_norm([tf.clip_by_norm(gradient, 50.0)], 50.0)
    optimizer = getattr(tf.train, name)(0.1, **settings)
    train = optimizer.apply_gradients([(tf.convert_to_tensor(gradient) * 1 if use == "scaled" else gradient, table)])
    train_twin = getattr(tf.train, name)(0.1, **settings).minimize(2 * tf.reduce_sum(twin**2), var_list=[twin])
    state = [table, *(optimizer.get_slot(table, slot) for slot in optimizer.get_slot_names())]
    initialize()
    train.run({ids: [[0], [0]]})
    train_twin.run()
    first = [variable.eval() for variable in state]
    np.testing.assert_allclose(first[0][0], twin.eval(), rtol=1e-6)
    train.run({ids: [1]})
    stays = all((variable.eval()[0] == before[0]).all() for variable, before in zip(state, first))
    is_sparse = use in ("looked up", "clipped") and name != "AdamOptimizer"
    assert stays == (is_sparse or name in ("GradientDescentOptimizer", "AdagradOptimizer"))
    assert (table.eval()[[1, 3]] < first[0][[1, 3]]).all()


def test_the_gradient_of_lookups_is_clipped_for_each_id(session):
    table = tf.Variable(tf.zeros([3, 1]))
    [gradient] = tf.gradients(tf.reduce_sum(tf.gather(table, [2, 2]) * [[3.0], [4.0]]), table)
    [scaled], norm = tf.clip_by_global_norm([gradient], 1.0)
    initialize()
    assert norm.eval() == 5
    np.testing.assert_allclose(tf.convert_to_tensor(scaled).eval(), [[0], [0], [1.4]], rtol=1e-6)
    assert tf.convert_to_tensor(tf.clip_by_value(gradient, 0.0, 1.0)).eval().tolist() == [[0], [0], [2]]


def test_clipping_and_norms_at_zero_and_at_infinity(session):
    def value_and_slope(function, values):
        x = tf.constant(values)
        y = function(x)
        return [each.tolist() for each in session.run([y, tf.gradients(y, x)[0]])]

    assert value_and_slope(tf.norm, [0.0, 0.0]) == [0, [0, 0]]
    assert value_and_slope(lambda x: tf.clip_by_norm(x, 1.0), [0.0, 0.0]) == [[0, 0], [1, 1]]
    assert value_and_slope(lambda x: tf.clip_by_norm(x, np.inf), [3.0, 4.0]) == [[3, 4], [1, 1]]
    assert value_and_slope(lambda x: tf.clip_by_global_norm([x], np.inf)[0][0], [3.0, 4.0]) == [[3, 4], [1, 1]]
    assert value_and_slope(lambda x: tf.clip_by_value(x, 2.0, 1.0), [0.0, 3.0]) == [[2, 2], [0, 0]]
    assert np.isnan(session.run(tf.clip_by_global_norm([tf.constant([np.inf]), tf.ones([1])], 1.0)[0])).all()
    for order in (0, -1, -np.inf):
        with pytest.raises(ValueError, match="ord"):
            tf.norm(tf.ones([2]), order)


def test_adams_variables_have_tensorflows_names():
    with tf.name_scope("layer"):
        weights, unused = tf.Variable(1.0, name="w"), tf.Variable(1.0, name="unused")
    optimizer = tf.train.AdamOptimizer()
    pairs = optimizer.compute_gradients(weights * weights)
    assert [variable for _, variable in pairs] == [weights, unused] and pairs[1][0] is None
    assert optimizer.apply_gradients(pairs).name == "Adam"
    names = ["beta1_power:0", "beta2_power:0", "layer/w/Adam:0", "layer/w/Adam_1:0"]
    assert [variable.name for variable in tf.global_variables()[2:]] == names
    assert [variable.name for variable in optimizer.variables()] == names
    with pytest.raises(ValueError, match=r"No gradients provided.*unused"):
        optimizer.minimize(weights * 2, var_list=[unused])


def test_a_schedule_follows_the_global_step_and_gradients_can_be_clipped():
    weights, step = tf.Variable([3.0, 4.0]), tf.Variable(0, trainable=False)
    rate = tf.train.exponential_decay(1.0, step, 2, 0.5, staircase=True)
    [clipped], norm = tf.clip_by_global_norm(tf.gradients(tf.nn.l2_loss(weights), [weights]), 1.0)
    train = tf.train.GradientDescentOptimizer(rate).apply_gradients([(clipped, weights)], step)
    initialize()
    for _ in range(3):
        train.run()
    assert norm.eval() == pytest.approx(2.5) and rate.eval() == 0.5


def test_training_resumes_from_a_checkpoint(session, tmp_path):
    weights, step = tf.Variable([1.0, 2.0]), tf.train.get_or_create_global_step()
    train = tf.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(weights**2), step)
    saver, folder = tf.train.Saver(max_to_keep=2), str(tmp_path / "été 1")
    assert tf.train.latest_checkpoint(str(tmp_path)) is None
    initialize()
    paths = []
    for _ in range(3):
        train.run()
        paths.append(saver.save(session, f"{folder}/model.ckpt", global_step=step))
    train.run()
    assert paths == [f"{folder}/model.ckpt-{number}" for number in (1, 2, 3)] and saver.last_checkpoints == paths[1:]
    assert list(tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths) == paths[1:]
    assert not any(name.startswith("model.ckpt-1") for name in os.listdir(folder))
    with tf.Session() as resumed:
        saver.restore(resumed, tf.train.latest_checkpoint(folder))
        train.run()
        assert step.eval() == 4 and (weights.eval() == session.run(weights)).all()


def test_a_checkpoint_that_does_not_fit_is_refused(session, tmp_path):
    saved, other, wide = tf.Variable(1.0, name="saved"), tf.Variable(2.0, name="other"), tf.Variable([3.0, 4.0])
    initialize()
    path = tf.train.Saver([saved]).save(session, str(tmp_path / "model"))
    with pytest.raises(tf.errors.NotFoundError, match="other"):
        tf.train.Saver([saved, other]).restore(session, path)
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
        tf.train.Saver({"saved": wide}).restore(session, path)
    with pytest.raises(ValueError, match="not a valid checkpoint"):
        tf.train.Saver().restore(session, str(tmp_path / "absent"))
    tf.train.Saver({"saved": other}).restore(session, path)
    assert other.eval() == 1 and wide.eval().tolist() == [3, 4]


@treadle_only
def test_a_checkpoint_is_a_plain_file_that_can_move(session, tmp_path):
    import treadle

    tf.Variable([1, 2], name="layer/w")
    initialize()
    tf.train.Saver().save(session, tmp_path / "old" / 'a "model"')
    (tmp_path / "old").rename(tmp_path / "new")
    assert treadle.load(tf.train.latest_checkpoint(tmp_path / "new"))["layer/w"].tolist() == [1, 2]


@treadle_only
def test_the_list_of_checkpoints_can_be_edited(tmp_path):
    def latest(line, encoding="utf-8"):
        (tmp_path / "checkpoint").write_text(f'{line}\r\n\r\nall_model_checkpoint_paths: "new"\r\n', encoding)
        return os.path.basename(tf.train.latest_checkpoint(tmp_path))

    (tmp_path / "new").touch()
    (tmp_path / "été").touch()
    assert latest('model_checkpoint_path: "été"', "utf-8-sig") == "été"
    assert latest("# the best\n\tmodel_checkpoint_path :'été' # \"new\"\nlast_preserved_timestamp: 1.5") == "été"
    assert latest(r'model_checkpoint_path: "\303\251t\303\251"') == "été"
    with pytest.warns(UserWarning, match="'ete' as the latest checkpoint, but there is no such file"):
        assert latest('model_checkpoint_path: "ete"') == "new"
    for mistake in ("model_checkpoint_path: été", 'model_checkpoint_path: "été', 'checkpoint_path: "été"', '"été"'):
        with pytest.raises(ValueError, match=r"line 1 of .*checkpoint' names no checkpoint"):
            latest(mistake)


def test_summaries_reach_tensorboard(session, tmp_path):
    from event_files import curve, read

    x = tf.placeholder(tf.float32, [None, 2, 2, 1], name="x")
    assert tf.summary.merge_all() is None
    with tf.name_scope("layer"):
        tf.summary.scalar("mean", tf.reduce_mean(x, name="average"))
        tf.summary.scalar("mean", 5)
        tf.summary.histogram("values of x:0", x)
    tf.summary.image("input", x, 2)
    tf.summary.scalar("aside", 1, collections=["other"])
    merged = tf.summary.merge_all()
    with tf.summary.FileWriter(str(tmp_path), session.graph) as writer:
        for step in (1, 2):
            writer.add_summary(merged.eval({x: np.full((3, 2, 2, 1), step)}), np.int64(step))
        writer.add_summary(tf.Summary(value=[tf.Summary.Value(tag="précision", simple_value=0.5)]), 7)
    log = read(tmp_path)
    assert sorted(log.Tags()["scalars"]) == ["layer/mean", "layer/mean_1", "précision"]
    assert curve(tmp_path, "layer/mean") == [(1, 1), (2, 2)] and curve(tmp_path, "précision") == [(7, 0.5)]
    assert log.Histograms("layer/values_of_x_0")[1].histogram_value.sum == 24
    assert log.Tags()["images"] == ["input/image/0", "input/image/1"]
    average = next(node for node in log.Graph().node if node.name == "layer/average")
    assert (average.op, average.input[0]) == ("Mean", "x")


@treadle_only
def test_text_and_tags_in_any_script_stay_text(session, tmp_path):
    from event_files import values

    with tf.summary.FileWriter(tmp_path) as writer:
        writer.add_summary(tf.summary.merge([tf.summary.text("メモ", "héllo"), tf.summary.scalar("損失", 2)]).eval())
    note, loss = values(tmp_path)
    assert note.tag.startswith("メモ") and note.tensor.string_val == ["héllo".encode()] and loss.tag == "損失"


@treadle_only
def test_a_steady_step_is_one_flush_and_plans_nothing(session):
    import treadle

    x = tf.placeholder(tf.float32, [None, 8])
    hidden = tf.nn.dropout(tf.layers.dense(x, 8, tf.nn.relu), rate=0.5)
    loss = tf.reduce_mean(tf.layers.dense(hidden, 1) ** 2)
    rate = tf.train.exponential_decay(0.1, tf.train.get_or_create_global_step(), 10, 0.5)
    train = tf.train.AdamOptimizer(rate).minimize(loss, tf.train.get_global_step())
    assert [variable.op.name for variable in tf.trainable_variables()][1:3] == ["dense/bias", "dense_1/kernel"]
    initialize()
    for _ in range(4):
        before = treadle.stats()
        session.run([train, loss], {x: np.ones((4, 8))})
    after = treadle.stats()
    assert (after["flushes"] - before["flushes"], after["plans"] - before["plans"]) == (1, 0)
