"""Settings, spellings and helpers that everyday PyTorch programs use."""

import os

import numpy as np
import pytest

import treadle
from idx_files import idx_bytes
from treadle.vision import transforms


def test_the_default_tensor_type_sets_the_dtype():
    try:
        treadle.set_default_tensor_type("torch.DoubleTensor")
        assert treadle.ones(1).dtype == treadle.float64
    finally:
        treadle.set_default_tensor_type(treadle.FloatTensor)
    assert treadle.ones(1).dtype == treadle.float32


def test_a_device_is_the_default_inside_its_scope(device):
    with treadle.device(device):
        with treadle.device("cpu"):
            assert treadle.ones(1).get_device() == -1
        assert treadle.ones(1).device.type == device
    assert treadle.ones(1).device.type == "cpu"


def test_settings_that_change_nothing(lib):
    for mode in (True, False):
        lib.use_deterministic_algorithms(mode)
        assert lib.are_deterministic_algorithms_enabled() is mode
    with lib.autograd.set_detect_anomaly(False):
        assert lib.compiler.disable(recursive=False)(lib.numel)(lib.ones(2, 3)) == 6


def test_versions_and_the_random_stream_have_their_modules(lib):
    assert lib.version.hip is None
    assert lib.version.__version__ == lib.__version__
    lib.random.manual_seed(41)
    assert lib.initial_seed() == 41


def test_addresses_tell_views_from_copies(lib):
    x = lib.arange(6.0) + 1
    copy = x.clone()
    assert x[2:].data_ptr() - x.data_ptr() == 8
    assert copy.data_ptr() != x.data_ptr() == x.numpy().ctypes.data


def test_pad_sequence(lib):
    pad_sequence = lib.nn.utils.rnn.pad_sequence
    short, long = lib.tensor([1]), lib.tensor([2, 3])
    assert pad_sequence([short, long]).tolist() == [[1, 2], [0, 3]]
    assert pad_sequence([short, long], True, -1, "left").tolist() == [[-1, 1], [2, 3]]
    assert pad_sequence([lib.ones(2, 4), lib.ones(3, 4)], batch_first=True).sum(2).tolist() == [[4, 4, 0], [4, 4, 4]]


@pytest.mark.parametrize(("size", "shape"), [(24, (24, 40)), (5, (5, 8)), ((7, 31), (7, 31)), (12, (12, 20))])
def test_resize_agrees_with_pillow(size, shape):
    image = pytest.importorskip("PIL.Image")
    pixels = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
    expected = np.asarray(image.fromarray(pixels).resize(shape[::-1], image.Resampling.BILINEAR), float)
    resize = transforms.Resize(size)
    # Pillow rounds to bytes after each direction.
    np.testing.assert_allclose(resize(pixels), expected, atol=1, rtol=0)
    np.testing.assert_array_equal(resize(image.fromarray(pixels)), resize(pixels))
    np.testing.assert_allclose(resize(treadle.tensor(pixels).permute(2, 0, 1) / 1).permute(1, 2, 0), expected, atol=1)


def test_crops_and_flips():
    image = treadle.arange(1, 13).reshape(3, 4)
    assert transforms.CenterCrop((1, 2))(image).tolist() == [[6, 7]]
    assert transforms.CenterCrop((4, 1))(image).tolist() == [[3], [7], [11], [0]]
    crop, flip = transforms.RandomCrop((3, 4), padding=(1, 0)), transforms.RandomHorizontalFlip()
    assert {tuple(crop(image)[0].tolist()) for _ in range(50)} == {(0, 1, 2, 3), (1, 2, 3, 4), (2, 3, 4, 0)}
    assert {tuple(flip(image.numpy())[0]) for _ in range(50)} == {(1, 2, 3, 4), (4, 3, 2, 1)}
    assert transforms.RandomVerticalFlip(1)(image)[0].tolist() == [9, 10, 11, 12]
    assert transforms.Pad((1, 0, 2, 0), padding_mode="reflect")(image)[0].tolist() == [2, 1, 2, 3, 4, 3, 2]
    third, too_large = (
        transforms.RandomResizedCrop(size, (area, area), (1, 1)) for size, area in ((2, 1 / 3), (3, 1.5))
    )
    assert {third(image)[0, 0].item() for _ in range(50)} == {1, 2, 3, 5, 6, 7}
    assert too_large(image).tolist() == image[:, :3].tolist()
    with pytest.raises(ValueError, match="5 pixels of 3"):
        transforms.RandomCrop(5)(image)


def test_a_path_need_not_be_utf8(tmp_path):
    folder = tmp_path / os.fsdecode(b"\xe9t\xe9")
    folder.mkdir()
    (folder / "seven").write_bytes(idx_bytes(np.array([7], np.uint8)))
    assert treadle.utils.data.read_idx(folder / "seven").tolist() == [7]

    tf = treadle.graph
    with tf.Graph().as_default(), tf.Session() as session:
        variable, saver = tf.Variable(1.0), tf.train.Saver()
        variable.load(2.0)
        path = saver.save(session, folder / "model")
        assert [path] == saver.last_checkpoints == [tf.train.latest_checkpoint(folder)] == [str(folder / "model")]
        variable.load(3.0)
        saver.restore(session, path)
        assert variable.eval() == 2
