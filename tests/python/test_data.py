import collections
import copy
import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import treadle
from treadle.utils import data
from treadle.utils.data import DataLoader, TensorDataset, default_collate, get_worker_info

with_and_without_workers = pytest.mark.parametrize("workers", [0, 2])


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    if multiprocessing.active_children():
        gc.collect()
    assert multiprocessing.active_children() == []


class Computed(data.Dataset):
    def __init__(self, length, sample):
        self.length, self.sample = length, sample

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.sample(index)


class Shared(data.IterableDataset):
    """The numbers below 7, dealt out among the workers."""

    def __iter__(self):
        worker = get_worker_info()
        return iter(range(worker.id, 7, worker.num_workers) if worker else range(7))


def listed(loader):
    return [batch.tolist() for batch in loader]


@with_and_without_workers
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": 9, "drop_last": True}, []),
        ({"batch_size": None}, [0, 1, 2, 3, 4]),
        ({"batch_size": 2, "sampler": [4, 0, -2]}, [[4, 0], [3]]),
        ({"batch_sampler": [[1, 1, 2], [0]]}, [[1, 1, 2], [0]]),
        ({"batch_size": 3, "collate_fn": sum}, [3, 7]),
    ],
)
def test_batches(options, expected, workers):
    loader = DataLoader(np.arange(5), num_workers=workers, **options)
    assert listed(loader) == expected
    assert len(loader) == len(iter(loader)) == len(expected)


def test_shuffling_follows_the_seed_and_not_the_workers():
    def epochs(**options):
        treadle.manual_seed(3)
        loader = DataLoader(range(20), 4, shuffle=True, **options)
        return [[(batch.tolist(), treadle.rand(1).item()) for batch in loader] for _ in range(2)]

    first, second = ([i for batch, _ in epoch for i in batch] for epoch in epochs())
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second
    assert epochs() == epochs(num_workers=2) == epochs(num_workers=3, persistent_workers=True, prefetch_factor=1000)


def test_a_generator_of_its_own_leaves_the_default_stream_alone():
    def epoch():
        return listed(DataLoader(range(20), 4, shuffle=True, generator=treadle.Generator().manual_seed(1)))

    state = treadle.get_rng_state()
    assert epoch() == epoch()
    assert treadle.equal(treadle.get_rng_state(), state)


def test_whole_batches_of_tensors_equal_collated_samples(device):
    whole = TensorDataset(treadle.rand(3, 9, device=device).t(), treadle.arange(9, device=device))
    for dataset in (whole, data.Subset(data.Subset(whole, [8, 1, 5, 2, -3]), treadle.tensor([4, 0, 2, 1]))):
        fast, slow = DataLoader(dataset, 3), DataLoader(dataset, 3, collate_fn=lambda batch: default_collate(batch))
        assert [listed(batch) for batch in fast] == [listed(batch) for batch in slow]

    next(iter(DataLoader(whole, 9)))[1].zero_()
    assert whole.tensors[1].tolist() == list(range(9))


def test_a_subclass_is_asked_for_its_own_samples():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)[0]

    class Negated(data.Subset):
        def __getitem__(self, index):
            return -super().__getitem__(index)[0]

    assert listed(DataLoader(data.Subset(Doubled(treadle.arange(4)), [1, 3]), 2)) == [[2, 6]]
    assert listed(DataLoader(Negated(TensorDataset(treadle.arange(4)), [1, 3]), 2)) == [[-1, -3]]


def test_default_collate():
    Pair = collections.namedtuple("Pair", "count weight")
    samples = [
        {"pair": Pair(i, i / 2), "name": str(i), "rest": (np.full(2, i, np.float32), np.int16(i), i > 0)}
        for i in range(2)
    ]
    batch = default_collate(samples)
    assert batch["name"] == ["0", "1"]
    assert [(field.dtype, field.tolist()) for field in (batch["pair"].count, batch["pair"].weight, *batch["rest"])] == [
        (treadle.int64, [0, 1]),
        (treadle.float64, [0, 0.5]),
        (treadle.float32, [[0, 0], [1, 1]]),
        (treadle.int16, [0, 1]),
        (treadle.bool, [False, True]),
    ]


def test_splitting_and_joining():
    parts = data.random_split(range(10), [0.25, 0.25, 0.5])
    assert [len(part) for part in parts] == [3, 2, 5]
    joined = parts[0] + data.ConcatDataset([parts[1], [], parts[2]])
    assert sorted(joined) == list(range(10)) != list(joined)
    assert joined[-1] == parts[2][4]


def test_samplers():
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert set(data.RandomSampler(range(3), replacement=True, num_samples=99)) == {0, 1, 2}
    assert next(iter(data.RandomSampler(range(1), replacement=True, num_samples=10**15))) == 0
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    assert set(data.WeightedRandomSampler([0, 1, 0, 2], 99)) == {1, 3}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 3}, [[0, 1, 2], [3, 4, 5], [6]]),
        ({"batch_size": 3, "drop_last": True}, [[0, 1, 2], [3, 4, 5]]),
        ({"batch_size": 3, "num_workers": 2}, [[0, 2, 4], [1, 3, 5], [6]]),
        ({"batch_size": 2, "num_workers": 3, "drop_last": True, "persistent_workers": True}, [[0, 3], [1, 4], [2, 5]]),
        ({"batch_size": None, "num_workers": 2, "collate_fn": treadle.tensor}, list(range(7))),
    ],
)
def test_a_stream(options, expected):
    loader = DataLoader(Shared(), **options)
    assert listed(loader) == listed(loader) == expected


def test_each_worker_and_epoch_has_its_own_reproducible_random_numbers():
    def epochs():
        treadle.manual_seed(1)
        dataset = Computed(4, lambda _: treadle.tensor([treadle.rand(1).item(), random.random(), np.random.rand()]))
        loader = DataLoader(dataset, None, num_workers=2)
        return [number for _ in range(2) for sample in listed(loader) for number in sample]

    numbers = epochs()
    assert len(set(numbers)) == 24
    assert numbers == epochs()


def test_worker_init_fn_sees_the_workers_own_data_set():
    def initialise(worker):
        get_worker_info().dataset.sample = lambda index: 10 * index + worker

    dataset = Computed(4, None)
    assert listed(DataLoader(dataset, num_workers=2, worker_init_fn=initialise)) == [[0], [11], [20], [31]]
    assert dataset.sample is None and get_worker_info() is None


def test_persistent_workers_outlive_an_epoch_that_is_broken_off():
    loader = DataLoader(Computed(6, lambda i: (i, os.getpid())), None, num_workers=2, persistent_workers=True)
    first = next(iter(loader))
    samples = list(loader)
    assert [index for index, _ in samples] == list(range(6))
    assert samples[0] == first


def test_workers_take_pending_tensors_and_large_batches():
    dataset = TensorDataset(treadle.arange(4.0).unsqueeze(1) + treadle.zeros(500_000))
    assert [x.mean().item() for (x,) in DataLoader(dataset, 2, num_workers=2)] == [0.5, 2.5]


def test_spawned_workers():
    loader = DataLoader(TensorDataset(treadle.arange(3)), 2, num_workers=1, multiprocessing_context="spawn")
    assert [listed(batch) for batch in loader] == [[[0, 1]], [[2]]]


@with_and_without_workers
def test_an_error_arrives_in_its_turn_and_the_loader_goes_on(workers):
    batches = iter(DataLoader(Computed(3, lambda i: 6 // (i - 1)), num_workers=workers))
    assert next(batches).tolist() == [-6]
    with pytest.raises(ZeroDivisionError) as caught:
        next(batches)
    assert workers == 0 or "worker 1" in str(caught.value.__cause__)
    assert listed(batches) == [[6]]


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raise_unpicklable(_):
    raise Unpicklable(1, 2)


@pytest.mark.parametrize(
    ("sample", "options", "error", "message"),
    [
        (raise_unpicklable, {}, RuntimeError, "Unpicklable: 1 and 2"),
        (lambda _: (i for i in ()), {}, TypeError, "cannot pickle 'generator'"),
        (int, {"worker_init_fn": lambda _: {}["key"]}, KeyError, "key"),
        (lambda _: os._exit(3), {}, RuntimeError, "worker 0 .* exited unexpectedly with status 3"),
        (lambda _: signal.raise_signal(signal.SIGKILL), {}, RuntimeError, "exited unexpectedly with signal 9"),
        (lambda _: time.sleep(60), {"timeout": 0.05}, RuntimeError, "timed out after 0.05 seconds"),
    ],
)
def test_a_failing_worker_is_reported(sample, options, error, message):
    with pytest.raises(error, match=message):
        list(DataLoader(Computed(4, sample), None, num_workers=1, **options))


def test_dropping_an_iterator_stops_its_workers_and_closes_their_files():
    loader = DataLoader(range(100), num_workers=2)
    next(iter(loader))
    files = len(os.listdir("/proc/self/fd"))
    batches = iter(loader)
    next(batches)
    assert len(multiprocessing.active_children()) == 2
    del batches
    assert multiprocessing.active_children() == []
    assert len(os.listdir("/proc/self/fd")) <= files


def run_script(script, *arguments):
    """Returns once the script, and every process that shares its output, has ended."""
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_workers_end_with_their_parent(ending):
    result = run_script(
        "import os; from treadle.utils.data import DataLoader\n"
        f"batches = iter(DataLoader(range(99), num_workers=3)); next(batches); {ending}"
    )
    assert (result.returncode, result.stderr) == (0, "")


TRAINING = """
import sys, treadle
from treadle.utils.data import DataLoader, TensorDataset
treadle.manual_seed(0)
dataset = TensorDataset(treadle.rand(50, 6), treadle.randint(0, 3, (50,)))
model = treadle.nn.Linear(6, 3)
optimizer = treadle.optim.Adam(model.parameters())
treadle.synchronize()
for epoch in range(4):
    for inputs, labels in DataLoader(dataset, 8, shuffle=True, num_workers=int(sys.argv[1])):
        optimizer.zero_grad()
        loss = treadle.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    print(treadle.stats()["plans"], loss.item())
"""


def test_training_with_workers_makes_no_more_plans():
    without, with_workers = (np.loadtxt(run_script(TRAINING, workers).stdout.splitlines()) for workers in "02")
    assert with_workers[-1, 0] <= without[-1, 0]
    assert with_workers[1, 0] == with_workers[-1, 0] and without[1, 0] == without[-1, 0]
    assert with_workers[:, 1].tolist() == without[:, 1].tolist()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: DataLoader([1], 0), ValueError, "`batch_size` must be a positive integer, but is 0"),
        (lambda: DataLoader([], shuffle=True), ValueError, "`num_samples` must be a positive integer"),
        (lambda: DataLoader([1], num_workers=-1), ValueError, "num_workers"),
        (lambda: DataLoader([1], persistent_workers=True), ValueError, "num_workers"),
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), ValueError, "mutually exclusive"),
        (lambda: DataLoader([1], 2, batch_sampler=[[0]]), ValueError, "mutually exclusive"),
        (lambda: DataLoader(Shared(), shuffle=True), ValueError, "IterableDataset"),
        (lambda: list(DataLoader(TensorDataset(treadle.ones(2)), sampler=[2])), IndexError, "2"),
        (lambda: TensorDataset(treadle.ones(2), treadle.ones(3)), AssertionError, r"\[2, 3\] rows"),
        (lambda: data.random_split(range(5), [2, 2]), ValueError, "sum to 5"),
        (lambda: data.random_split(range(5), [6, -1]), ValueError, "sum to 5"),
        (lambda: default_collate([[1], [1, 2]]), RuntimeError, "equal size"),
        (lambda: default_collate([np.ones(1), np.ones(2)]), RuntimeError, "one shape"),
        (lambda: default_collate([None]), TypeError, "NoneType"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_streams_are_chained_and_their_loader_can_be_copied(lib):
    class Digits(lib.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(3))

    loader = copy.deepcopy(lib.utils.data.DataLoader(Digits() + Digits(), 4))
    assert [batch.tolist() for batch in loader] == [[0, 1, 2, 0], [1, 2]]


@pytest.mark.parametrize("name", ["batch_size", "sampler", "batch_sampler", "drop_last", "dataset"])
def test_what_a_loader_was_built_from_cannot_be_set(lib, name):
    loader = lib.utils.data.DataLoader(range(4))
    with pytest.raises(ValueError, match="should not be set"):
        setattr(loader, name, 2)
    loader.collate_fn = sum
    assert list(copy.deepcopy(loader)) == [0, 1, 2, 3]
