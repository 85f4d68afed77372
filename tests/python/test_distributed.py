import itertools
import os
import textwrap

import pytest

import treadle
import treadle.distributed as dist
from mpi_jobs import SCRIPTS, launch, succeed
from processes import BUILD, ROOT
from serving import Server
from treadle.testing import assert_close
from treadle.utils.data import DistributedSampler


def program(body):
    return "-c", "import datetime, os, sys, time, treadle, treadle.distributed as dist\n" + textwrap.dedent(body)


def train(ranks, checkpoint, device="cpu", **variables):
    succeed(ranks, SCRIPTS / "train.py", checkpoint, device, **variables)
    return treadle.load(checkpoint, map_location="cpu")


def assert_same_weights(actual, expected, tolerance):
    for name, weights in expected["model"].items():
        assert_close(actual["model"][name], weights, rtol=0, atol=tolerance)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return train(2, tmp_path_factory.mktemp("ranks") / "checkpoint")


@pytest.fixture
def alone(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    dist.init_process_group()
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("ranks", [None, 3])
def test_collectives_and_averaging(ranks, device):
    output = succeed(ranks, SCRIPTS / "collectives.py", os.environ.get("TREADLE_TEST_DEVICE", device), "gloo")
    assert output.count("passed") == (ranks or 1)


def test_two_and_four_ranks_reach_the_weights_of_one_process(tmp_path, two_ranks):
    one, four = train(None, tmp_path / "one"), train(4, tmp_path / "four")
    assert_same_weights(two_ranks, one, 2e-6)
    assert_same_weights(four, one, 2e-6)


def test_xla_tensors_go_through_the_host(tmp_path, two_ranks):
    assert_same_weights(train(2, tmp_path / "checkpoint", "xla", PJRT_DEVICE="CPU"), two_ranks, 1e-5)


def test_remote_tensors_go_through_the_host(tmp_path, two_ranks):
    with Server() as server:
        assert_same_weights(train(2, tmp_path / "checkpoint", server.address), two_ranks, 2e-6)


@pytest.mark.parametrize(
    ("death", "words"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit(0)", "but rank 1 to exit"),
        ("os._exit(0)", "without calling"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_a_rank_that_dies_ends_the_job_which_then_resumes(tmp_path, two_ranks, death, words):
    result = launch(2, SCRIPTS / "train.py", tmp_path / "checkpoint", "cpu", death)
    assert result.returncode != 0 and words in " ".join((result.stdout + result.stderr).split())
    resumed = train(2, tmp_path / "checkpoint")
    assert (resumed["start"], resumed["epoch"]) == (2, 4)
    assert_same_weights(resumed, two_ranks, 0)


def test_cpp_programs_are_ranks_too():
    tests = BUILD / "bin" / "treadle_tests"
    assert succeed(2, "--gtest_filter=Distributed.*", program=tests).count("PASSED") == 2


def test_the_example_trains_and_resumes(tmp_path):
    example = ROOT / "examples" / "data_parallel.py", "--checkpoint", tmp_path / "checkpoint", "--epochs"
    [first], [second] = (succeed(2, *example, epochs).splitlines() for epochs in (1, 2))
    assert first.startswith("epoch 1") and second.startswith("epoch 2")
    assert float(second.split()[-1]) < float(first.split()[-1])


def test_a_rank_that_never_comes_is_a_timeout():
    script = """
        dist.init_process_group()
        dist.destroy_process_group()
        dist.init_process_group(timeout=datetime.timedelta(seconds=0.2))
        time.sleep(600) if dist.get_rank() else dist.barrier()
    """
    result = launch(2, *program(script))
    assert result.returncode != 0 and "rank 0 has waited 0.2 s for the others" in result.stderr


def test_a_rank_that_ends_is_an_error_for_one_that_awaits_its_message():
    result = launch(2, *program("dist.init_process_group()\ndist.get_rank() or dist.recv(treadle.ones(1), 1)"))
    assert result.returncode != 0 and "rank 1 has ended" in result.stderr


def test_a_rank_that_ends_before_it_joins_is_a_timeout():
    script = """
        if os.environ["RANK"] == "0":
            time.sleep(0.5)  # if this rank joins first, mpirun itself sees that the other does not
            dist.init_process_group(timeout=datetime.timedelta(seconds=0.5))
    """
    assert launch(2, *program(script)).returncode != 0


def test_a_rank_may_work_on_after_the_others_and_the_group_may_be_made_again():
    script = """
        place = [int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
        dist.init_process_group("gloo", "env://", rank=place[0], world_size=2)
        dist.destroy_process_group()
        dist.init_process_group(timeout=datetime.timedelta(seconds=60))
        assert place == [dist.get_rank(), dist.get_world_size(), dist.get_node_local_rank(), 2]
        dist.barrier()
        if dist.get_rank() == 0:
            time.sleep(0.3)
            print("finished")
    """
    assert succeed(2, *program(script)) == "finished\n"


def test_large_tensors_arrive_in_several_messages():
    script = """
        dist.init_process_group()
        count = 2**28 + 5  # more bytes than MPI can count
        x = treadle.arange(count) if dist.get_rank() else treadle.empty(count, dtype=treadle.int64)
        dist.broadcast(x, 1)
        assert x.sum() == count * (count - 1) // 2 and x[-1] == count - 1
        del x

        steps = treadle.arange(2**23 + 5)
        x = steps * (dist.get_rank() + 1)
        both = [treadle.empty_like(x) for _ in range(2)]
        dist.all_gather(both, x)
        dist.all_reduce(x)
        assert all(treadle.equal(found, steps * factor) for found, factor in zip([*both, x], [1, 2, 3]))
    """
    succeed(2, *program(script))


@pytest.mark.parametrize(
    ("ranks", "binding", "choice", "variables", "expected"),
    [
        (2, "none", "", {}, lambda own: max(own // 2, 1)),
        (4, "none", "", {}, lambda own: max(own // 4, 1)),
        (2, "core:overload-allowed", "", {}, lambda own: own),
        (2, "none", "treadle.set_num_threads(3)", {}, lambda own: 3),
        (2, "none", "", {"OMP_NUM_THREADS": "5"}, lambda own: 5),
    ],
    ids=["unbound", "oversubscribed", "bound", "set_num_threads", "OMP_NUM_THREADS"],
)
def test_ranks_share_the_cores_unless_told_otherwise(ranks, binding, choice, variables, expected):
    script = f"""
        before = treadle.get_num_threads()
        {choice}
        dist.init_process_group()
        sys.stdout.write(f"{{before}} {{treadle.get_num_threads()}}\\n")
    """
    lines = succeed(ranks, *program(script), flags=["--bind-to", binding], **variables).splitlines()
    assert len(lines) == ranks
    for before, after in (map(int, line.split()) for line in lines):
        assert after == expected(before)


def test_without_mpirun_the_world_is_one_and_mpi_is_not_loaded():
    script = """
        assert "RANK" not in os.environ and dist.is_available() and not dist.is_initialized()
        threads = treadle.get_num_threads()
        dist.init_process_group("nccl")
        dist.barrier()
        print(dist.get_rank(), dist.get_world_size(), os.environ["LOCAL_RANK"], dist.get_backend())
        assert "libmpi" not in open("/proc/self/maps").read() and treadle.get_num_threads() == threads
    """
    assert succeed(None, *program(script)) == "0 1 0 nccl\n"


def test_ranks_that_cannot_meet_do_not_train_alone(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(ValueError, match="a world of 2 needs MASTER_ADDR"):
        dist.init_process_group()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (dist.get_rank, ValueError, "call init_process_group first"),
        (lambda: dist.all_reduce(treadle.ones(1)), ValueError, "all_reduce: the process group is not initialized"),
        (lambda: treadle.nn.parallel.DistributedDataParallel(treadle.nn.ReLU()), ValueError, "not initialized"),
        (lambda: dist.init_process_group("ucc"), ValueError, "not 'ucc'"),
        (lambda: dist.init_process_group(timeout=5), TypeError, "must be a timedelta"),
        (lambda: dist.init_process_group(rank=1, world_size=1), ValueError, "is rank 0 of 1"),
        (lambda: dist.init_process_group(None, "file:///meet", world_size=2), NotImplementedError, "tcp://host:port"),
        (lambda: dist.init_process_group(None, "tcp://localhost:1?rank=2&world_size=2"), ValueError, "no rank 2"),
    ],
)
def test_errors_before_there_is_a_group(monkeypatch, call, error, words):
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(error, match=words):
        call()
    assert not dist.is_initialized()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: dist.init_process_group(), ValueError, "initialized already"),
        (lambda x: dist.broadcast(x, 1), ValueError, "no rank 1 in a world of 1"),
        (lambda x: dist.all_reduce(x.int(), dist.ReduceOp.AVG), TypeError, "cannot average int32"),
        (lambda x: dist.all_reduce(x, dist.ReduceOp.BOR), TypeError, "bitwise or of float32"),
        (lambda x: dist.all_reduce(x * 1j, dist.ReduceOp.MAX), TypeError, "maximum of complex64"),
        (lambda x: dist.all_reduce(x, group="pair"), TypeError, "what new_group gave"),
        (lambda x: dist.new_group([0, 0]), ValueError, "rank 0 is named twice"),
        (lambda x: dist.send(x, 0), ValueError, "with itself"),
        (lambda x: dist.gather(x), ValueError, "`gather_list` must hold 1 tensors"),
        (lambda x: dist.all_to_all([x], [x.int()]), TypeError, "one dtype"),
        (lambda x: dist.all_gather([x, x], x), ValueError, "must hold 1 tensors"),
        (lambda x: dist.all_gather_into_tensor(x[1:], x), ValueError, "must have 2 elements"),
        (lambda x: DistributedSampler(x, 2, 2), ValueError, "no rank 2 in a world of 2"),
    ],
)
def test_bad_arguments_are_named(alone, call, error, words):
    with pytest.raises(error, match=words):
        call(treadle.ones(2))


def test_the_sampler_deals_positions_in_turn(lib):
    def dealt(count, ranks, **options):
        samplers = [lib.utils.data.DistributedSampler(range(count), ranks, rank, **options) for rank in range(ranks)]
        assert all(len(sampler) == len(list(sampler)) for sampler in samplers)
        return list(itertools.chain(*zip(*samplers)))

    assert dealt(7, 3, shuffle=False) == [0, 1, 2, 3, 4, 5, 6, 0, 1]
    assert dealt(7, 3, shuffle=False, drop_last=True) == [0, 1, 2, 3, 4, 5]
    assert dealt(2, 5, shuffle=False) == [0, 1, 0, 1, 0]
    assert dealt(0, 2) == []
    assert dealt(24, 4) == dealt(24, 1) != dealt(24, 1, seed=1) and sorted(dealt(24, 4)) == list(range(24))

    sampler = lib.utils.data.distributed.DistributedSampler(range(24), 2, 0)
    first = list(sampler)
    assert list(sampler) == first
    sampler.set_epoch(1)
    assert list(sampler) != first
