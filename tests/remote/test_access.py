"""Addresses, tokens and TLS."""

import os
import socket
import subprocess

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import treadle
from processes import COMMAND
from raw import SERVICE, channel_to
from serving import Server

TOKEN = "correct-horse-battery"
#: Set aside for documentation, so it is no machine's. The tests that name it end before anything is bound.
ELSEWHERE = "192.0.2.1"


def command(*arguments, **env):
    return subprocess.run([COMMAND, *arguments], env=os.environ | env, capture_output=True, text=True, timeout=60)


def works(devices):
    return treadle.ones(2, device=devices[0]).sum().item() == 2


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clés secrètes")
    for name in ("server", "stranger"):
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
        names = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
        outputs = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
        subprocess.run([*request.split(), *names, *outputs], check=True, capture_output=True, timeout=60)
    (folder / "token").write_text(f"\ufeff{TOKEN}\r\n")
    return folder


def tls(files, key="server"):
    return "--tls-cert", files / "server.pem", "--tls-key", files / f"{key}.key"


def test_it_listens_on_loopback_and_answers_the_health_check(server):
    assert server.greeting == f"serving on grpc://127.0.0.1:{server.port}\n"
    with channel_to(server) as channel:
        for service in ("", SERVICE):
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), 30)
            assert answer.status == answer.SERVING


def test_a_wrong_token_is_refused_and_none_is_logged(files):
    with Server("--token-file", files / "token") as server:
        devices = treadle.remote.connect(server.address, token=TOKEN)
        for wrong in ("wrong-token", TOKEN[:-1], TOKEN + "x", TOKEN + "Bearer " + TOKEN):
            with pytest.raises(ConnectionError, match=f"{server.address}: the token is wrong$"):
                treadle.remote.connect(server.address, token=wrong)
        assert "it needs a token" in command("devices", server.address).stderr
        assert command("devices", server.address, TREADLE_TOKEN=TOKEN).returncode == 0
        assert command("devices", server.address, TREADLE_TOKEN_FILE=str(files / "token")).returncode == 0
        assert server.devices() == devices and works(devices)
        assert server.stop() == 0
        assert server.process.stdout.read() == "" and TOKEN[:-1] not in server.log()


def test_without_a_token_only_the_owner_is_served(tmp_path):
    owner, stranger = ({"HOME": str(tmp_path / name)} for name in ("owner", "stranger"))
    for user in owner, stranger:
        os.mkdir(user["HOME"])
    with Server(env=owner) as server, Server(env=owner) as second:
        file = server.token_file()
        token = file.read_text()
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        for host in ("127.0.0.1", "localhost"):
            assert command("devices", f"grpc://{host}:{server.port}", **owner).returncode == 0
        assert "it needs a token" in command("devices", server.address, **stranger).stderr
        assert command("devices", server.address, **stranger, TREADLE_TOKEN=token).returncode == 0
        assert "the token is wrong" in command("devices", second.address, **stranger, TREADLE_TOKEN=token).stderr

        assert "cannot listen" in command("serve", "--port", str(server.port), **owner).stderr
        assert file.read_text() == token
        assert server.stop() == 0
        assert not file.exists() and token not in server.process.stdout.read() + server.log()


def test_the_token_of_a_killed_server_goes_when_the_next_starts(tmp_path):
    home = {"HOME": str(tmp_path)}
    with Server(env=home) as killed:
        token = killed.token_file().read_text()
    with Server(env=home) as successor:
        assert {path.read_text() for path in tmp_path.glob("*/*@*")} == {successor.token_file().read_text()} != {token}


@pytest.mark.parametrize("home", ["absent", "."])
def test_a_home_that_cannot_keep_a_secret_is_not_used(tmp_path, home):
    (tmp_path / ".treadle-tokens").mkdir()
    (tmp_path / ".treadle-tokens").chmod(0o755)
    user = {"HOME": str(tmp_path / home)}
    with Server(env=user) as server:
        assert not server.token_file().is_relative_to(tmp_path)
        assert command("devices", server.address, **user).returncode == 0
        assert server.stop() == 0


def test_an_insecure_server_has_no_token(tmp_path):
    with Server("--insecure", env={"HOME": str(tmp_path)}) as server:
        assert works(server.devices()) and os.listdir(tmp_path) == []


def test_tls(files, server):
    with Server(*tls(files), env={"TREADLE_TOKEN": TOKEN}) as secure:
        for ca_file in (None, files / "stranger.pem"):
            with pytest.raises(ConnectionError, match=secure.address):
                treadle.remote.connect(secure.address, token=TOKEN, ca_file=ca_file)
        for host in ("127.0.0.1", "localhost"):
            assert works(
                treadle.remote.connect(f"grpc://{host}:{secure.port}", token=TOKEN, ca_file=files / "server.pem")
            )
        trusting = {"TREADLE_TOKEN": TOKEN, "TREADLE_CA_FILE": str(files / "server.pem")}
        assert command("devices", secure.address, **trusting).returncode == 0
    assert command("devices", server.address, **trusting).returncode == 1, "a client must not fall back to plain text"


def test_any_other_address_needs_tls_and_a_token(files):
    token = ("--token-file", files / "token")
    for arguments in ((), token, tls(files)):
        refusal = command("serve", "--host", ELSEWHERE, *arguments)
        assert refusal.returncode == 1 and f"{ELSEWHERE} is not a loopback address, so it needs TLS" in refusal.stderr
    assert "in clear" in command("serve", "--host", ELSEWHERE, "--insecure", *token).stderr


def test_bad_options_are_named(server, files):
    (files / "empty").write_text("\n")
    (files / "two lines").write_text(f"{TOKEN}\n{TOKEN}")
    refusals = {
        f"cannot listen on 127.0.0.1:{server.port}": ("--port", str(server.port)),
        "needs both": ("--tls-cert", files / "server.pem"),
        "the key does not fit": ("--port", "0", *tls(files, "stranger")),
        "holds no certificate": ("--tls-cert", files / "token", "--tls-key", files / "server.key"),
        "No such file": ("--token-file", files / "absent"),
        "Is a directory": ("--token-file", files),
        "one line of 1 to 4096": ("--token-file", files / "empty"),
        "printable ASCII": ("--token-file", files / "two lines"),
        "is no host name": ("--host", "unix:/socket"),
        "--client-memory": ("--client-memory", "plenty"),
    }
    for reason, arguments in refusals.items():
        refusal = command("serve", *arguments)
        assert refusal.returncode > 0 and reason in refusal.stderr and TOKEN not in refusal.stderr


@pytest.mark.parametrize(
    "address", ["localhost:1", "http://localhost:1", "grpc://", "grpc://:1", "grpc://localhost:65536", "grpc://::1"]
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(ValueError, match=r"grpc://host:port|no host name"):
        treadle.remote.connect(address)


def test_a_proxy_is_not_used_for_loopback(server):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables = {"grpc_proxy": url, "https_proxy": url, "http_proxy": url, "no_proxy": "", "no_grpc_proxy": ""}
        for host in ("127.0.0.1", "LocalHost"):
            listing = command("devices", f"grpc://{host}:{server.port}", **variables).stdout
            assert listing.startswith("cpu ") and "cores\n        memory: " in listing and "0.2 GiB free" in listing
        with pytest.raises(BlockingIOError):
            proxy.accept()
