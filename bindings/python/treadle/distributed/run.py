"""`torchrun`: starts a script once for each rank of this machine, and stops them all if one fails."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import treadle

__all__ = ["ChildFailedError", "SignalException", "get_args_parser", "main", "record", "run"]

_Main = TypeVar("_Main")
_LOOPBACK = "127.0.0.1"
_DEFAULT_PORT = 29500
_SECONDS_TO_EXIT = 30
_SECONDS_TO_MEET = 600


class ChildFailedError(Exception):
    """A rank ended with a status other than 0, or by a signal."""


class SignalException(Exception):
    """The launcher was told to stop, and has stopped its ranks."""

    def __init__(self, msg: str, sigval: signal.Signals) -> None:
        super().__init__(msg)
        self.sigval = sigval


def record(main: _Main) -> _Main:
    """Scripts decorate `main` with this. A rank's traceback goes to the terminal without it too."""
    return main


class _Place(NamedTuple):
    host: str
    port: int
    node: int


def get_args_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("torchrun", description=__doc__, allow_abbrev=False)

    def add(name: str, text: str, *short: str, **options: Any) -> None:
        parser.add_argument(*short, *dict.fromkeys([name, f"--{name[2:].replace('-', '_')}"]), help=text, **options)

    add("--nproc-per-node", "the ranks on each machine: a number, gpu, cpu or auto", default="1")
    add("--nnodes", "the number of machines", default="1")
    add("--node-rank", "this machine's number, from 0", type=int, default=0)
    add("--master-addr", "an address of machine 0 that the others can reach", default=_LOOPBACK)
    add("--master-port", f"by default a free one on one machine, and {_DEFAULT_PORT} on several", type=int)
    add("--standalone", "one machine, and a free port", action="store_true")
    add("--rdzv-endpoint", "HOST:PORT, in place of --master-addr and --master-port", default="")
    add("--rdzv-backend", "with c10d, the machines number themselves", choices=("static", "c10d"), default="static")
    add("--rdzv-id", "a name for the job", default="")
    add("--max-restarts", "how often to start the ranks again after a failure", type=int, default=0)
    add("--monitor-interval", "the seconds between looks at the ranks", type=float, default=0.05)
    add("--module", "run a module, as `python -m` does", "-m", action="store_true")
    add("--no-python", "run a program that is no Python script", action="store_true")
    parser.add_argument("training_script")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER)
    return parser


def _ranks_per_node(given: str) -> int:
    gpus = treadle.cuda.device_count() if given in ("gpu", "auto") else 0
    cores = len(os.sched_getaffinity(0))
    count = int(given) if given.isdecimal() else {"gpu": gpus, "cpu": cores, "auto": gpus or cores}.get(given, 0)
    if count < 1:
        raise ValueError(f"--nproc-per-node={given} gives no ranks; it takes a number, gpu, cpu or auto")
    return count


def _node_count(given: str) -> int:
    least, _, most = given.partition(":")
    if not least.isdecimal() or int(least) < 1 or most not in ("", least):
        raise ValueError(f"--nnodes takes one number of machines, not '{given}'")
    return int(least)


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def _number_the_nodes(host: str, port: int, count: int) -> int:
    """The launcher that can listen at the address is 0, and numbers the others as they come."""
    try:
        listener = socket.create_server((host, port))
    except OSError:
        return _ask_for_number(host, port)
    with listener, contextlib.ExitStack() as stack:
        listener.settimeout(_SECONDS_TO_MEET)
        others = [stack.enter_context(listener.accept()[0]) for _ in range(1, count)]
        listener.close()  # before any rank can come to this port
        for node, other in enumerate(others, 1):
            other.sendall(node.to_bytes(4, "little"))
    return 0


def _ask_for_number(host: str, port: int) -> int:
    deadline = time.monotonic() + _SECONDS_TO_MEET
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((host, port), _SECONDS_TO_MEET) as first:
            if len(answer := first.recv(4)) == 4:
                return int.from_bytes(answer, "little")
        time.sleep(0.1)
    raise TimeoutError(f"no launcher has answered at {host}:{port} for {_SECONDS_TO_MEET} s")


def _find_place(args: argparse.Namespace, nodes: int) -> _Place:
    host, port = args.master_addr, args.master_port
    if args.rdzv_endpoint:
        host, _, port = args.rdzv_endpoint.rpartition(":") if ":" in args.rdzv_endpoint else (args.rdzv_endpoint, "", 0)
    if nodes == 1:
        return _Place(_LOOPBACK, (0 if args.standalone else int(port or 0)) or _free_port(), 0)
    host, port = host.strip("[]"), int(port or _DEFAULT_PORT)
    node = _number_the_nodes(host, port, nodes) if args.rdzv_backend == "c10d" else int(args.node_rank)
    if node not in range(nodes):
        raise ValueError(f"there is no machine {node} among {nodes}")
    return _Place(host, port, node)


@contextlib.contextmanager
def _signals_as_errors() -> Iterator[None]:
    def stop(number: int, _frame: Any) -> None:
        raise SignalException(f"got {signal.Signals(number).name}", signal.Signals(number))

    before = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    try:
        for process in processes:
            process.terminate()
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _run_ranks(command: list[str], environments: list[dict[str, str]], interval: float) -> None:
    processes: list[subprocess.Popen[bytes]] = []
    try:
        processes.extend(subprocess.Popen(command, env=os.environ | environment) for environment in environments)
        while True:
            codes = [process.poll() for process in processes]
            causes = [
                f"rank {environment['RANK']} ended " + (f"with status {code}" if code > 0 else f"by signal {-code}")
                for environment, code in zip(environments, codes)
                if code
            ]
            if causes:
                raise ChildFailedError(", and ".join(causes))
            if None not in codes:
                return
            time.sleep(interval)
    finally:
        _stop(processes)


def run(args: argparse.Namespace) -> None:
    """Raises `ChildFailedError` if a rank fails, once the others have been stopped."""
    each, nodes = _ranks_per_node(str(args.nproc_per_node)), 1 if args.standalone else _node_count(str(args.nnodes))
    python = [] if args.no_python else [sys.executable, "-u", *(["-m"] if args.module else [])]
    command = [*python, args.training_script, *args.training_script_args]
    job = {"TORCHELASTIC_RUN_ID": args.rdzv_id or uuid.uuid4(), "TORCHELASTIC_MAX_RESTARTS": args.max_restarts}
    job |= {"WORLD_SIZE": nodes * each, "LOCAL_WORLD_SIZE": each, "GROUP_WORLD_SIZE": nodes}
    with _signals_as_errors():
        host, port, node = _find_place(args, nodes)
        job |= {"MASTER_ADDR": host, "MASTER_PORT": port, "GROUP_RANK": node}
        for restarts in range(args.max_restarts + 1):
            job["TORCHELASTIC_RESTART_COUNT"] = restarts
            ranks = [job | {"LOCAL_RANK": local, "RANK": node * each + local} for local in range(each)]
            environments = [{name: str(value) for name, value in rank.items()} for rank in ranks]
            try:
                return _run_ranks(command, environments, args.monitor_interval)
            except ChildFailedError as error:
                if restarts == args.max_restarts:
                    raise
                print(f"torchrun: {error}; starting again", file=sys.stderr)


def main(args: Sequence[str] | None = None) -> None:
    try:
        run(get_args_parser().parse_args(args))
    except SignalException as error:
        sys.exit(128 + error.sigval)
    except (ChildFailedError, ValueError, OSError) as error:
        sys.exit(f"torchrun: {error}")


if __name__ == "__main__":
    main()
