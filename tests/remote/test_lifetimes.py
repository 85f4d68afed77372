"""Servers and clients that die, freeze, fork or end."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from raw import Client, endless_loop, eventually
from serving import Server

#: A silent server is pinged after 10 seconds, and the tests give it 4 more.
PING_AFTER, TIMEOUT = 10, 4


def seconds_until_refused(address, action):
    start = time.monotonic()
    with pytest.raises(ConnectionError, match=address):
        action()
    return time.monotonic() - start


def python(script, *arguments, **variables):
    prelude = "import os, signal, sys, threading, time, treadle\ndevice = treadle.remote.connect(sys.argv[1])[0]\n"
    command = [sys.executable, "-c", prelude + script, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)


def test_a_dead_server_and_its_successor():
    with Server() as server:
        (old, *_) = server.devices()
        x = treadle.ones(3, device=old)
        assert x.sum().item() == 3
    for use in (x.cpu, lambda: (x + 1).cpu(), lambda: treadle.ones(3).to(old), lambda: treadle.synchronize(old)):
        assert seconds_until_refused(server.address, use) < 10
    with Server(port=server.port) as successor:
        (new, *_) = successor.devices()
        assert new != old and treadle.ones(3, device=new).sum().item() == 3
        seconds_until_refused(server.address, x.cpu)


AFTER_THE_END = """
x = treadle.ones(3, device=device)
x.cpu()
if sys.argv[3] == "busy":
    x += 1
    treadle._C.reset_peak_memory(device)
os.kill(int(sys.argv[2]), signal.SIGKILL)
time.sleep(1)
for _ in range(2):
    try:
        treadle.synchronize()
    except ConnectionError:
        print("lost")
"""


@pytest.mark.parametrize(("state", "output"), [("busy", "lost\n"), ("idle", "")])
def test_waiting_for_all_devices_reports_lost_work_once(state, output):
    with Server() as server:
        result = python(AFTER_THE_END, server.address, str(server.process.pid), state)
    assert (result.stdout, result.stderr) == (output, "")


def refused_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"grpc://127.0.0.1:{held.getsockname()[1]}"
        return seconds_until_refused(address, lambda: treadle.remote.connect(address))


def freeze(server):
    """On a busy machine its threads go on answering for a while after the signal, so this waits for them."""
    server.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.process.pid, os.WSTOPPED | os.WNOWAIT)


def frozen_at_the_start():
    with Server() as server:
        freeze(server)
        seconds = seconds_until_refused(server.address, server.devices)
        server.process.send_signal(signal.SIGCONT)
        assert treadle.ones(3, device=server.devices()[0]).sum().item() == 3
        return seconds


def frozen_before(use):
    with Server() as server:
        x = treadle.ones(3, device=treadle.remote.connect(server.address, timeout=TIMEOUT)[0])
        x.cpu()
        freeze(server)
        return seconds_until_refused(server.address, lambda: use(x)) - PING_AFTER


def stalled_for_a_while():
    with Server() as server:
        x = treadle.ones(3, device=server.devices()[0])
        x.cpu()
        freeze(server)
        time.sleep(PING_AFTER + TIMEOUT + 1)
        server.process.send_signal(signal.SIGCONT)
        assert x.sum().item() == 3
    return 0


def run_ahead(x):
    before = treadle._C.remote_traffic(x.device)["messages"]
    try:
        while True:
            treadle.optim.SGD([x], lr=0).step()
            x += 1
    finally:
        assert treadle._C.remote_traffic(x.device)["messages"] - before < 30, "the work in flight must be bounded"


LONG_WAIT = """
def interrupt(*_):
    raise KeyboardInterrupt
x = treadle.ones(3, device=device)
x.cpu()
signal.signal(signal.SIGALRM, interrupt)
signal.alarm(int(sys.argv[2]))
try:
    x[:2].expand(2**39, 2).sum().item()
except KeyboardInterrupt:
    print("still computing")
"""


def long_computation():
    """It is one kernel, which even SIGTERM has to leave behind."""
    with Server(env={"OMP_NUM_THREADS": "1"}) as server:
        result = python(LONG_WAIT, server.address, str(PING_AFTER + TIMEOUT + 1), TREADLE_REMOTE_TIMEOUT=str(TIMEOUT))
        assert (result.stdout, result.returncode) == ("still computing\n", 0), result.stderr
        assert server.stop() == 0
    return 0


def idle_for_long():
    with Server() as server:
        x = treadle.ones(3, device=treadle.remote.connect(server.address, timeout=TIMEOUT)[0])
        x.cpu()
        time.sleep(PING_AFTER + TIMEOUT + 1)
        assert x.sum().item() == 3
    return 0


def test_silence_is_told_from_work_and_from_a_stall():
    """The cases mostly wait, so they do it together."""
    cases = [
        refused_port,
        frozen_at_the_start,
        lambda: frozen_before(lambda x: x.cpu()),
        lambda: frozen_before(lambda x: treadle.empty(1 << 24).to(x.device)),
        lambda: frozen_before(run_ahead),
        stalled_for_a_while,
        long_computation,
        idle_for_long,
    ]
    with ThreadPoolExecutor(len(cases)) as threads:
        assert max(threads.map(lambda case: case(), cases)) < 10


@pytest.mark.parametrize(
    ("text", "complaint"), [("soon", "number of seconds"), ("0", "from 1 to"), ("nan", "from 1 to")]
)
def test_a_bad_timeout_is_named(text, complaint, monkeypatch):
    monkeypatch.setenv("TREADLE_REMOTE_TIMEOUT", text)
    with Server() as server, pytest.raises(ValueError, match=complaint):
        server.devices()


def test_a_server_that_dies_under_writing_threads_is_reported_to_each():
    def write_until_refused(device):
        with pytest.raises(ConnectionError):
            while True:
                treadle.zeros(1 << 19).to(device)

    with Server() as server, ThreadPoolExecutor(3) as threads:
        device = treadle.remote.connect(server.address, timeout=1000)[0]
        writers = [threads.submit(write_until_refused, device) for _ in range(3)]
        eventually(lambda: treadle._C.remote_traffic(device)["messages"] > 20)
        server.kill()
        assert [writer.result(60) for writer in writers] == [None] * 3


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_busy_server_cleanly(stop):
    with Server() as server, Client(server) as watcher, Client(server) as looping:
        x = treadle.ones(3, device=server.devices()[0])
        looping.send(*endless_loop())
        eventually(lambda: watcher.device_memory()[0] > 0)
        server.process.send_signal(stop)
        assert server.process.wait(30) == 0 and server.log() == ""
        seconds_until_refused(server.address, x.cpu)


FORK = """
x = treadle.ones(3, device=device)
x.cpu()
pending = x + 1
if os.fork() == 0:
    for use in (x.cpu, pending.cpu, lambda: treadle.ones(1).to(device), lambda: treadle.remote.connect(sys.argv[1])):
        try:
            use()
        except RuntimeError as error:
            print("forked" in str(error), end=" ")
    del x
    treadle.synchronize()
    print(treadle.ones(2).sum().item(), end=" ")
    sys.exit()
print(os.wait()[1], (pending + x).tolist())
"""


def test_a_forked_child_has_the_cpu_and_leaves_the_connection_alone(server):
    result = python(FORK, server.address)
    assert (result.stdout, result.stderr) == ("True True True True 2.0 0 [3.0, 3.0, 3.0]\n", "")


EXIT = """
def work():
    while True:
        treadle.ones(1000, device=device).sum().item()
threading.Thread(target=work, daemon=True).start()
x = treadle.randn(1000, 1000, device=device)
for _ in range(30):
    x = (x @ x).tanh()
"""


def test_a_program_may_end_with_work_pending(server):
    with Client(server) as watcher:
        result = python(EXIT, server.address)
        assert (result.returncode, result.stderr) == (0, "")
        eventually(lambda: watcher.device_memory()[0] == 0)
