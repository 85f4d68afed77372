"""Builds into dist/ a wheel that needs none of the build's libraries, and the facade's. `make wheel` runs it."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import licences

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 35_000_000
#: MPI has to be the one that the machine's `mpirun` belongs to. libtreadle.so is inside already, where auditwheel does
#: not find it from the command. NVIDIA's libraries and PJRT plugins are never linked.
NOT_BUNDLED = ["--exclude=libmpi.so*", "--exclude=libtreadle.so"]


def run_module(*command: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *command], check=True)


def unpack(folder: Path) -> Path:
    """Of the one wheel in `folder`."""
    (wheel,) = folder.glob("*.whl")
    run_module("wheel", "unpack", "--dest", folder, wheel)
    return next(path for path in folder.iterdir() if path.is_dir())


def restore_command(repaired: Path) -> None:
    """auditwheel puts a Python script in its place, which starts slowly and fails after `pip install --user`."""
    (place,) = repaired.glob("*.data/scripts/treadle")
    command = (repaired / "treadle.scripts" / "treadle").replace(place)
    (repaired / "treadle.scripts").rmdir()
    searched = subprocess.run(["patchelf", "--print-rpath", command], check=True, stdout=subprocess.PIPE, text=True)
    own = [folder for folder in searched.stdout.strip().split(":") if folder.endswith("/treadle/lib")]
    folders = [*own, *(folder.removesuffix("/lib") + ".libs" for folder in own)]
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", ":".join(folders), command], check=True)


def add_licences(built: Path, repaired: Path) -> None:
    # auditwheel puts a hash into each name: libfmt-1a2b3c4d.so.9.1.0.
    bundled = {path.name.partition(".")[0].rpartition("-")[0] for path in (repaired / "treadle.libs").iterdir()}
    linked = licences.linked_libraries(built.glob("treadle/lib/*.so")).values()
    originals = {stem: path for path in linked if (stem := path.resolve().name.partition(".")[0]) in bundled}
    (metadata,) = repaired.glob("*.dist-info")
    packages = [*licences.COMPILED_IN, "libcli11-dev"]
    missing = licences.copy_debian_licences(originals.values(), packages, metadata / "licenses")
    if missing := [*missing, *(bundled - originals.keys())]:
        sys.exit(f"the licences of {', '.join(missing)} were not found; build the wheel from Debian's packages")
    licences.copy_python_licences("nanobind", metadata / "licenses")
    # nanobind carries this hash map, whose licence is the first comment of its header.
    header = next(file for file in importlib.metadata.files("nanobind") or [] if file.name == "robin_map.h")
    (metadata / "licenses" / "robin-map.txt").write_text(header.read_text().partition("#ifndef")[0])


def main() -> None:
    # This environment's patchelf is newer than the system's.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as temporary:
        built, repaired, packed = (Path(temporary, name) for name in ("built", "repaired", "packed"))
        run_module("pip", "wheel", "--no-deps", "--wheel-dir", built, ROOT)
        run_module("auditwheel", "repair", *NOT_BUNDLED, "--wheel-dir", repaired, *built.glob("*.whl"))
        contents = unpack(repaired)
        restore_command(contents)
        add_licences(unpack(built), contents)
        packed.mkdir()
        run_module("wheel", "pack", "--dest-dir", packed, contents)
        (wheel,) = packed.iterdir()
        size = wheel.stat().st_size
        if size > MOST_BYTES:
            sys.exit(f"the wheel has {size / 1e6:.1f} MB; the limit is {MOST_BYTES / 1e6:.0f}")
        (ROOT / "dist").mkdir(exist_ok=True)
        run_module("pip", "wheel", "--no-deps", "--wheel-dir", ROOT / "dist", ROOT / "bindings" / "torch")
        print(f"{shutil.copy(wheel, ROOT / 'dist')}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(map(str, error.cmd))} failed with status {error.returncode}")
