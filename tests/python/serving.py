"""A `treadle serve` of a test's own, on loopback."""

import os
import select
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import treadle
from processes import COMMAND


class Server:
    """`with Server("--max-clients", "2", env={...}) as server:` has `server.address` until the block ends."""

    def __init__(self, *arguments, env=None, port=0):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._environment = os.environ | (env or {})
        command = [COMMAND, "serve", "--port", str(port), *map(str, arguments)]
        self.process = subprocess.Popen(
            command, env=self._environment, stdout=subprocess.PIPE, stderr=self._log, text=True
        )
        has_spoken = select.select([self.process.stdout], [], [], 120)[0]
        self.greeting = self.process.stdout.readline() if has_spoken else ""
        if not self.greeting.startswith("serving on "):
            self.kill()
            raise RuntimeError(f"the server did not start: {self.log()}")
        self.address = self.greeting.split()[-1]
        self.port = int(self.address.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.process.stdout.close()
        self._log.close()

    def devices(self):
        return treadle.remote.connect(self.address)

    def token_file(self):
        """Where the token is, if the server has made it."""
        folders = (
            Path(self._environment.get("HOME", "/"), ".treadle-tokens"),
            Path(f"/tmp/treadle-tokens-{os.geteuid()}"),
        )
        paths = (folder / f"{socket.gethostname()}@127.0.0.1:{self.port}" for folder in folders)
        return next(filter(Path.exists, paths), None)

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def stop(self):
        """Its exit status after a SIGTERM."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait(30)
