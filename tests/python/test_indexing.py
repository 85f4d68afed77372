"""Square brackets: reading, writing, gradients and errors."""

import random

import numpy as np
import pytest

import treadle

SHAPE = (3, 4, 5, 2)
ARRAY = np.arange(120.0).reshape(SHAPE)
MASK = ARRAY % 3 == 0

#: NumPy and PyTorch agree on all of these. Index arrays name no element twice.
KEYS = [
    *np.s_[1, -1, 1:, :-1, ::2, 5:, 2:1, None, ..., True, False, np.int64(2)],
    (),
    np.s_[1, 2, 3, 0],
    np.s_[..., 1],
    np.s_[None, 1, ..., None, 1:9:3, :],
    np.s_[:, True],
    [2, 0],
    [],
    [True, False, True],
    np.array([[2], [-3]]),
    np.array([1], np.int32),
    np.s_[:, [3, 1]],
    np.s_[..., [1, 0]],
    np.s_[[0, 2], [1, -1]],
    np.s_[:, [[0], [2]], [4, 1, 0]],
    np.s_[[0, 2], :, [1, 3]],
    np.s_[:, [0, 2], 1:4, [1, 0]],
    np.s_[:, [0, 2], None, [1, 0]],
    np.s_[1, [3, 0], ::2],
    np.s_[1:, None, [3, 0]],
    MASK,
    MASK[:, :, 0, 0],
    np.s_[:, MASK[0, :, :, 0]],
    np.s_[1:, 1:, MASK[0, 0]],
    np.s_[np.array([True, False, True]), :, [0, 4]],
    np.s_[np.eye(3, 4, dtype=bool), np.eye(5, 2, dtype=bool) & [True, False]],
    np.zeros(3, bool),
]
keys = pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))


def layouts(device):
    """ARRAY as a whole tensor, as part of a larger one, and with its dimensions reversed in memory."""
    yield treadle.tensor(ARRAY, device=device)
    yield treadle.tensor(np.stack([-ARRAY, ARRAY, -ARRAY]), device=device)[1]
    yield treadle.tensor(ARRAY.T.copy(), device=device).permute(3, 2, 1, 0)


def forms(key, device):
    """The key as it is, and with its arrays as tensors on the CPU and on the device."""
    yield key
    for place in {"cpu", device}:
        items = key if isinstance(key, tuple) else (key,)
        yield tuple(treadle.tensor(item, device=place) if isinstance(item, np.ndarray) else item for item in items)


def assert_holds(x, expected):
    assert tuple(x.shape) == np.shape(expected)
    assert x.tolist() == np.asarray(expected).tolist()


@keys
def test_reading(key, device):
    for x in layouts(device):
        for form in forms(key, device):
            assert_holds(x[form], ARRAY[key])


@keys
def test_writing(key, device):
    shape = ARRAY[key].shape
    for value in (-1.5, -np.asarray(ARRAY[key]), np.full(shape[-1:], 7.0), np.full((1, 1, 1, 1, 1, 1), 3.0)):
        expected = ARRAY.copy()
        expected[key] = value.item() if np.size(value) == 1 and np.ndim(value) else value
        for x in layouts(device):
            before = x + 0
            x[key] = value if isinstance(value, float) else treadle.tensor(value, device=device)
            assert_holds(x, expected)
            assert_holds(before, ARRAY)


@keys
def test_gradients(key, device):
    weights = treadle.tensor(ARRAY, device=device)
    x = treadle.ones_like(weights, requires_grad=True)
    (x[key] * weights[key]).sum().backward()
    picked = np.zeros(SHAPE)
    picked[key] = ARRAY[key]
    assert_holds(x.grad, picked)

    x.grad = None
    values = treadle.ones_like(weights[key], requires_grad=True)
    y = x * 1
    y[key] = values
    (y * weights).sum().backward()
    assert_holds(x.grad, ARRAY - picked)
    assert_holds(values.grad, ARRAY[key])


def test_integers_and_slices_give_views_and_tensors_give_copies():
    x = treadle.zeros(3, 2)
    x[treadle.tensor(1)][...][None, :1].fill_(1)
    x[[2]].fill_(2)
    x[True].fill_(3)
    assert x[...] is not x
    assert x.tolist() == [[0, 0], [1, 0], [0, 0]]


def test_integers_apply_before_tensors():
    assert_holds(treadle.tensor(ARRAY)[0, :, [1, 2, 3]], ARRAY[0][:, [1, 2, 3]])


def test_a_list_of_lists_stands_for_a_tuple():
    assert_holds(treadle.tensor(ARRAY)[[[0, 1], [2, 3]]], ARRAY[[0, 1], [2, 3]])


def test_repeated_positions(device):
    x = treadle.zeros(3, device=device, requires_grad=True)
    x[[2, 0, 2, -1]].sum().backward()
    assert x.grad.tolist() == [1, 0, 3]
    y = treadle.zeros(3, device=device)
    y[[1, 1, 0]] = treadle.tensor([5.0, 6.0, 7.0], device=device)
    y[[2, 2]] += 1
    assert y.tolist() == [7, 6, 1]


def test_a_tensor_may_be_its_own_source_and_index(device):
    x = treadle.tensor([2, 0, 3, 1], device=device)
    x[x] = x
    assert x.tolist() == [0, 1, 2, 3]
    x[[1, 2, 3]] = x[:3]
    assert x.tolist() == [0, 0, 1, 2]


def test_writing_to_a_part_leaves_the_rest_of_the_buffer(device):
    buffer = treadle.zeros(3, 3, 2, device=device)
    buffer[1, :, 1][[0, 2]] = 1
    buffer[2].index_add_(0, treadle.tensor([1, 1], device=device), treadle.ones(2, 2, device=device))
    assert buffer.flatten(1).tolist() == [[0] * 6, [0, 1, 0, 0, 0, 1], [0, 0, 2, 2, 0, 0]]


def test_writing_rows_reaches_numpy():
    array = np.zeros((2, 3, 2), np.float32)
    treadle.from_numpy(array)[1, [0, 2]] = 1
    assert array.sum((0, 2)).tolist() == [2, 0, 2]


def test_rows_of_shared_memory_may_be_their_own_source():
    array = np.arange(4.0)
    x, twin = treadle.from_numpy(array), treadle.from_numpy(array)
    before = x * 1
    x[[1, 2, 3]] = twin[:3]
    assert array.tolist() == [0, 0, 1, 2]
    assert before.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("part", [np.s_[...], np.s_[1], np.s_[:, :, ::2]])
def test_writing_rows_copies_no_buffer(part, device):
    buffer = treadle.zeros(2, 512, 1024, device=device).add_(1)
    rows = treadle.tensor([0, 1], device=device)
    start = treadle._C.memory_use(device).allocated
    treadle._C.reset_peak_memory(device)
    buffer[part][rows, :2] = 5
    assert treadle._C.memory_use(device).peak - start < 256 * 1024


@pytest.mark.parametrize("dtype", [treadle.float16, treadle.uint8, treadle.complex64])
def test_adding_to_rows_converts_no_buffer(dtype, device):
    buffer = treadle.ones(1024, 1024, dtype=dtype, device=device)
    rows, source = treadle.tensor([5, 2, 5], device=device), treadle.tensor([[1], [2], [4]], device=device).to(dtype)
    start = treadle._C.memory_use(device).allocated
    treadle._C.reset_peak_memory(device)
    buffer[1:].index_add_(0, rows, source.expand(3, 1024))
    assert treadle._C.memory_use(device).peak - start < 256 * 1024
    assert buffer[:8, -1].tolist() == [1, 1, 1, 3, 1, 1, 6, 1]


def test_a_write_by_tensor_invalidates_what_backward_saved():
    weight, data = treadle.ones(2, requires_grad=True), treadle.ones(2, 2)
    loss = (weight * data).sum()
    data[1][[0]] = 9
    with pytest.raises(RuntimeError, match=r"in-?place"):
        loss.backward()


def test_filling_under_a_mask_does_not_flush(device):
    x = treadle.arange(6.0, device=device).reshape(2, 3)
    treadle.synchronize()
    before = treadle.stats()["flushes"]
    x[x > 3] = -1
    x[:, x[0] == 1] = treadle.tensor(9.0, device=device)
    assert treadle.stats()["flushes"] == before
    assert x.tolist() == [[0, 9, 2], [3, 9, -1]]


def test_rows_add_up_in_order_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    rows, source = rng.integers(0, 7, 600), rng.standard_normal((600, 128)).astype(np.float32)
    expected = np.zeros((7, 128), np.float32)
    np.add.at(expected, rows, source)
    assert_holds(treadle.zeros(7, 128).index_add_(0, treadle.tensor(rows), treadle.tensor(source)), expected)


@pytest.mark.parametrize(
    "key, kind, pattern",
    [
        (3, IndexError, "index 3 is out of bounds for dimension 0 with size 3"),
        (np.s_[0, None, -5], IndexError, "index -5 .* dimension 1 with size 4"),
        (np.s_[:, [0, 4]], IndexError, "index 4 .* dimension 1 with size 4"),
        ([-4], IndexError, "index -4 "),
        ([0, 2**63 - 1], IndexError, "index 9223372036854775807 "),
        ([-(2**63), 0], IndexError, "index -9223372036854775808 "),
        (2**70, IndexError, "int"),
        (np.s_[0, 0, 0], IndexError, "too many indices"),
        (np.s_[[0, 1], [0, 1, 2]], IndexError, r"\[2\] and \[3\]"),
        ([True, False], IndexError, r"mask of shape \[2\]"),
        (1.0, IndexError, "float"),
        (np.s_[::-1], ValueError, "greater than zero"),
        (np.s_[1.0:], TypeError, "slice indices"),
    ],
)
def test_bad_keys_raise_at_the_call_and_change_nothing(key, kind, pattern):
    x = treadle.ones(3, 4)
    with pytest.raises(kind, match=pattern):
        x[key]
    with pytest.raises(kind, match=pattern):
        x[key] = 0
    assert x.sum().item() == 12


@pytest.mark.parametrize("key", [0, [0]])
def test_bad_writes(key):
    with pytest.raises(RuntimeError, match=r"\[3\] cannot be broadcast"):
        treadle.ones(3, 4)[key] = treadle.ones(3)
    with pytest.raises(TypeError, match="cannot assign a str"):
        treadle.ones(3, 4)[key] = "one"
    with pytest.raises(RuntimeError, match="leaf"):
        treadle.ones(3, 4, requires_grad=True)[key] = 0
    with pytest.raises(RuntimeError, match="uint8"):
        treadle.ones(3, 4, dtype=treadle.uint8)[key] = 300


def random_key(rng):
    def item(size):
        positions = np.array([rng.randrange(-size, size) for _ in range(2)])
        bound = rng.choice([None, rng.randrange(-size - 1, size + 2)])
        choices = [rng.randrange(-size, size), slice(bound, None, rng.randint(1, 2)), slice(bound), slice(None)]
        return rng.choice([*choices, positions, positions[:, None], np.arange(size) < 2])

    key = [item(size) for size in SHAPE]
    start = rng.randint(0, 4)
    key[start : start + rng.randint(0, 2)] = [...]
    for _ in range(rng.randint(0, 2)):
        key.insert(rng.randint(0, len(key)), rng.choice([None, True]))
    return tuple(key)


@pytest.mark.peer
def test_random_keys_agree_with_pytorch():
    import torch

    def outcome(library, key):
        x = library.tensor(ARRAY, requires_grad=True)
        picked, written = x[key], x * 2
        written[key] = -1
        ((picked**2).sum() + written.sum()).backward()
        return tuple(picked.shape), picked.tolist(), written.tolist(), x.grad.tolist()

    rng = random.Random(0)
    for _ in range(500):
        key = random_key(rng)
        assert outcome(treadle, key) == outcome(torch, key), key
