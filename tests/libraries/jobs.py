"""Runs everyday jobs of the libraries, each in a process of its own, and holds their results against PyTorch's.

jobs.py check [NAME...]     under Treadle
jobs.py record [NAME...]    under PyTorch: stores the results in recorded/jobs.json
jobs.py run NAME            prints one job's results, as a line of JSON
"""

import argparse
import json
import subprocess
import sys

import torch

import published_jobs  # noqa: F401
import text_jobs  # noqa: F401
import training_jobs  # noqa: F401
import vision_jobs  # noqa: F401
from job_support import JOBS, RECORDED, difference, recorded


def run_apart(name):
    done = subprocess.run([sys.executable, __file__, "run", name], capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(f"{name} failed with status {done.returncode}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def record(name):
    results = recorded() | {name: run_apart(name)}
    lines = (f" {json.dumps(key)}: {json.dumps(results[key])}" for key in JOBS if key in results)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def passes(name):
    try:
        problem = difference(run_apart(name), recorded()[name])
    except ChildProcessError as error:
        problem = str(error)
    print(f"{name}: {problem or 'ok'}", flush=True)
    return not problem


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["check", "record", "run"])
    parser.add_argument("names", nargs="*", default=list(JOBS))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - JOBS.keys():
        parser.error(f"there is no job {unknown.pop()}; the jobs are {', '.join(JOBS)}")
    if arguments.action != "run" and ("treadle" in torch.__version__) != (arguments.action == "check"):
        parser.error(f"cannot {arguments.action} with torch {torch.__version__}")
    if arguments.action == "check":
        return list(map(passes, arguments.names)).count(False)
    for name in arguments.names:
        record(name) if arguments.action == "record" else print(json.dumps(JOBS[name]()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
