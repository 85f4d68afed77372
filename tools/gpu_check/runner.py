"""Unpacks the archives, and runs each stage in a process group of its own, within its time."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_check.archive import ARCHIVE, JAVA_ARCHIVE, ROOT
from gpu_check.stages import PACKAGES, Stage, plan

#: The status of a benchmark whose values are right.
TOO_SLOW = 3
MISSED = "missed a speed target"


def environment_for(unpacked: Path) -> dict[str, str]:
    def prepended(variable: str, *folders: Path) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))

    cudnn = Path(os.environ.get("CUDNN_PATH") or PACKAGES / "nvidia" / "cudnn")
    return os.environ | {
        "LD_LIBRARY_PATH": prepended("LD_LIBRARY_PATH", unpacked / "lib"),
        "PYTHONPATH": prepended("PYTHONPATH", unpacked / "python"),
        "PATH": prepended("PATH", unpacked / "bin", unpacked / "jre" / "bin"),
        "CUDNN_PATH": str(cudnn),
        "TREADLE_OPENBLAS": str(unpacked / "openblas" / "libscipy_openblas.so"),
        "TREADLE_CACHE_DIR": str(unpacked / "cache"),
        "TREADLE_EXPECT_CUDA": "1",
        "NCCL_SOCKET_IFNAME": "lo",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
    }


def stop(process: subprocess.Popen[bytes]) -> None:
    """An interrupt comes first, at which pytest reports what has failed so far."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run(stage: Stage, environment: dict[str, str], seconds: float) -> tuple[str, str]:
    """The verdict, and the output."""
    if stage.lacks:
        return f"skipped, for lack of {stage.lacks}", ""
    if seconds <= 0:
        return "FAILED: no time was left for it", ""
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        options = {"cwd": ROOT, "env": environment | stage.variables, "stdout": file, "stderr": file}
        process = subprocess.Popen(stage.command, start_new_session=True, **options)
        try:
            status = process.wait(seconds)
            verdict = {0: "passed", TOO_SLOW: MISSED if stage.log == "benchmark" else None}.get(status)
        except subprocess.TimeoutExpired:
            verdict = "FAILED: out of time"
        finally:
            stop(process)
        file.seek(0)
        output = file.read()
    if verdict == "passed" and stage.prints not in output:
        verdict = f"FAILED: it did not print '{stage.prints}'"
    return verdict or f"FAILED with status {status}", output


def run_all(rounds: list[list[Stage]], environment: dict[str, str], logs: Path, deadline: float) -> list[str]:
    """Writes the logs as it goes, and gives the verdicts."""
    logs.mkdir(parents=True, exist_ok=True)
    for name in {"summary", *(stage.log for stages in rounds for stage in stages)}:
        (logs / f"{name}.log").write_text("")

    def run_and_report(stage: Stage) -> str:
        start = time.monotonic()
        verdict, output = run(stage, environment, min(stage.seconds, deadline - start))
        heading = f"== {stage.name}: {verdict} ({time.monotonic() - start:.0f} s)\n"
        for name, text in (("summary", heading), (stage.log, heading + output)):
            with (logs / f"{name}.log").open("a") as log:
                log.write(text)
        ending = output.splitlines(keepends=True)[-2 if verdict == "passed" else -8 :]
        print(heading, *(line[:200].rstrip() + "\n" for line in ending), sep="", end="", flush=True)
        return verdict

    with ThreadPoolExecutor(max(map(len, rounds))) as pool:
        return [verdict for stages in rounds for verdict in pool.map(run_and_report, stages)]


def check(arguments: argparse.Namespace) -> int:
    deadline = time.monotonic() + arguments.within
    archive, java = arguments.archives / ARCHIVE, arguments.archives / JAVA_ARCHIVE
    if not archive.exists():
        sys.exit(f"there is no {archive}; make it with `tools/gpu-check pack` where Treadle builds")
    logs = Path(os.environ.get("OUT") or ROOT / "build" / "gpu-check-logs")
    with tempfile.TemporaryDirectory() as temporary:
        unpacked = Path(temporary)
        for present in filter(Path.exists, (archive, java)):
            subprocess.run(["tar", "-x", "-I", "xz -T0", "-f", present, "-C", unpacked], check=True)
        rounds = plan(unpacked, arguments.stand_in)
        names = [stage.name for stages in rounds for stage in stages]
        if unknown := set(arguments.only or []) - set(names):
            sys.exit(f"there is no stage {', '.join(sorted(unknown))}; there are {', '.join(names)}")
        chosen = [[stage for stage in stages if stage.name in (arguments.only or names)] for stages in rounds]
        verdicts = run_all(chosen, environment_for(unpacked), logs, deadline)
    print("\n" + (logs / "summary.log").read_text(), end="")
    if any(verdict.startswith("FAILED") for verdict in verdicts):
        return 1
    return TOO_SLOW if MISSED in verdicts else 0
