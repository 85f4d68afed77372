"""Ranks that `torchrun` and `spawn` start, and Gloo connects: on loopback, or between network namespaces made here."""

import concurrent.futures
import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap

import pytest

import treadle
from mpi_jobs import SCRIPTS, launch, succeed
from treadle.distributed.run import _free_port
from treadle.testing import assert_close

TORCHRUN = "-m", "treadle.distributed.run"


def script(tmp_path, body):
    path = tmp_path / "rank.py"
    path.write_text("import datetime, os, sys, time, treadle, treadle.distributed as dist\n" + textwrap.dedent(body))
    return path


def assert_same_weights(first, second, tolerance=2e-6):
    expected = treadle.load(second)["model"]
    for name, weights in treadle.load(first)["model"].items():
        assert_close(weights, expected[name], rtol=0, atol=tolerance)


def side_by_side(*jobs):
    with concurrent.futures.ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))


def place(rank, size, port):
    return dict(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="localhost", MASTER_PORT=str(port))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    path = tmp_path_factory.mktemp("alone") / "checkpoint"
    succeed(None, SCRIPTS / "train.py", path, "cpu")
    return path


def test_every_collective():
    assert succeed(None, *TORCHRUN, "--nproc_per_node=3", SCRIPTS / "collectives.py", "cpu").count("passed") == 3


def test_torchrun_reaches_the_weights_of_one_process_after_a_restart(tmp_path, alone):
    death = "os.environ['TORCHELASTIC_RESTART_COUNT'] == '0' and os.kill(os.getpid(), 9)"
    launcher = (
        "-m",
        "treadle",
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node",
        2,
        "--max-restarts",
        1,
    )
    result = launch(None, *launcher, SCRIPTS / "train.py", tmp_path / "checkpoint", "cpu", death)
    assert result.returncode == 0 and "rank 1 ended by signal 9" in result.stderr, result.stderr
    assert treadle.load(tmp_path / "checkpoint")["start"] == 2
    assert_same_weights(tmp_path / "checkpoint", alone)


def test_spawned_ranks_meet_by_the_environment_and_then_by_an_address(tmp_path):
    body = """
        def work(rank, port):
            for method in ("env://", f"tcp://localhost:{port}"):
                dist.init_process_group("gloo", method, rank=rank, world_size=2)
                x = treadle.tensor(rank + 1)
                dist.all_reduce(x)
                assert (x.item(), dist.get_node_local_rank()) == (3, rank)
                dist.destroy_process_group()
            assert "libmpi" not in open("/proc/self/maps").read()

        if __name__ == "__main__":
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=sys.argv[1])
            treadle.multiprocessing.spawn(work, (sys.argv[1],), nprocs=2)
    """
    succeed(None, script(tmp_path, body), _free_port())


@pytest.mark.parametrize(
    ("death", "call"),
    [
        ("os.kill(os.getpid(), 9)", "dist.all_reduce(treadle.ones(9))"),
        ("sys.exit(0)", "dist.barrier(group)"),
        ("1 / 0", "dist.recv(treadle.ones(1), 2)"),
    ],
)
def test_a_dead_rank_is_an_error_on_the_others_with_no_launcher_to_stop_them(tmp_path, death, call):
    path = script(
        tmp_path, f"dist.init_process_group()\ngroup = dist.new_group()\n{death} if dist.get_rank() == 2 else {call}"
    )
    port = _free_port()
    results = side_by_side(*(lambda rank=rank: launch(None, path, **place(rank, 3, port)) for rank in range(3)))
    assert all("another rank has ended" in result.stderr for result in results[:2]), results


def test_ranks_that_do_not_come_time_out_and_strangers_do_not_matter(tmp_path):
    body = """
        import pytest, socket
        def intrude():
            while len(strangers) < 3:
                try:
                    strangers.append(socket.create_connection(("127.0.0.1", int(os.environ["MASTER_PORT"]))))
                except ConnectionRefusedError:
                    time.sleep(0.01)
            strangers[1].sendall(b"GET / HTTP/1.1 and so on")
            strangers[2].close()

        strangers = []
        if os.environ["RANK"] == "1":
            intrude()
        dist.init_process_group(timeout=datetime.timedelta(seconds=60))
        dist.barrier()
        dist.destroy_process_group()
        if os.environ["RANK"] == "0":
            with pytest.raises(RuntimeError, match="rank 0 has waited 0.2 s for the others to call it too"):
                dist.init_process_group(timeout=datetime.timedelta(seconds=0.2))
    """
    path, port = script(tmp_path, body), _free_port()
    side_by_side(*(lambda rank=rank: succeed(None, path, **place(rank, 2, port)) for rank in range(2)))


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConnectionError, match="cannot listen on"):
        treadle.distributed.init_process_group(
            "gloo", f"tcp://127.0.0.1:{taken.getsockname()[1]}", rank=0, world_size=2
        )


def test_a_signal_to_torchrun_stops_its_ranks(tmp_path):
    (tmp_path / "rank.py").write_text("import os, time\nos.write(1, b'%d\\n' % os.getpid())\ntime.sleep(600)")
    command = [sys.executable, *TORCHRUN, "--nproc-per-node=2", tmp_path / "rank.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as launcher:
        ranks = [int(launcher.stdout.readline()) for _ in range(2)]
        launcher.terminate()
    assert launcher.returncode == 128 + signal.SIGTERM and not any(os.path.exists(f"/proc/{rank}") for rank in ranks)


@pytest.mark.parametrize(
    ("option", "words"), [("--nnodes=1:4", "one number of machines"), ("--nproc-per-node=0", "gives no ranks")]
)
def test_torchrun_names_a_bad_option(option, words):
    assert words in launch(None, *TORCHRUN, option, "train.py").stderr


@pytest.fixture
def hosts():
    """Two network namespaces with one cable between them, at 10.0.0.1 and 10.0.0.2."""
    names = [f"treadle-{os.getpid()}-{index}" for index in range(2)]

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True, capture_output=True)

    with contextlib.ExitStack() as stack:
        try:
            for name in names:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("needs the right to make network namespaces")
        ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        for index, name in enumerate(names):
            for command in (f"address add 10.0.0.{index + 1}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {name} {command}")
        yield [
            lambda *arguments, name=name: succeed(None, "netns", "exec", name, sys.executable, *arguments, program="ip")
            for name in names
        ]


@pytest.mark.parametrize(
    "meeting", ["--master-addr=10.0.0.1 --node-rank={}", "--rdzv-backend=c10d --rdzv-endpoint=10.0.0.2"]
)
def test_two_hosts_reach_the_weights_of_one_process(tmp_path, hosts, alone, meeting):
    def on_host(index):
        options = "--nnodes=2", f"--nproc-per-node={1 if 'c10d' in meeting else 2}", *meeting.format(index).split()
        return lambda: hosts[index](*TORCHRUN, *options, SCRIPTS / "train.py", tmp_path / "checkpoint", "cpu")

    side_by_side(on_host(0), on_host(1))
    assert_same_weights(tmp_path / "checkpoint", alone)


def test_a_launch_on_one_machine_keeps_to_loopback(tmp_path, hosts):
    body = """
        os.environ["MASTER_ADDR"] = "10.0.0.1"
        dist.init_process_group()
        group = dist.new_group()
        if dist.get_rank() == 0:
            # Closed connections linger in this table too, with the address that they were accepted on.
            lines = [line for table in ("tcp", "tcp6") for line in [*open(f"/proc/net/{table}")][1:]]
            print(*{line.split()[1].partition(":")[0] for line in lines})
        dist.barrier(group)
    """
    assert hosts[0](*TORCHRUN, "--nproc-per-node=2", "--master-addr=10.0.0.1", script(tmp_path, body)) == "0100007F\n"
