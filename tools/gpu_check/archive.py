"""Builds Treadle for the GPU machine's Python, and packs it with all that it loads."""

import argparse
import gzip
import importlib.util
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
#: Beside `build`, so that ccache sees the same relative paths.
BUILD = ROOT / "build-gpu-check"
ARCHIVE, JAVA_ARCHIVE = "gpu-check.tar.xz", "gpu-check-java.tar.xz"
#: For the repository and one archive together.
MOST_BYTES = 60 << 20

DATA = Path("/usr/share/datasets/fashion-mnist")
IMAGE_COUNTS = {"train": 10_000, "t10k": 2_000}
PROGRAMS = ("treadle", "treadle_tests", "fashion_mnist", "deploy_c", "deploy_cpp")
#: Every machine has these, and its own must be used.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|z|pthread|gcc_s|stdc\+\+)\.so")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def repository_files() -> list[Path]:
    listed = output_of("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [ROOT / name for name in listed.split("\0") if (ROOT / name).is_file()]


def host_python(arguments: argparse.Namespace) -> str:
    versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
    found = arguments.python or max(versions.glob("3.12.*/bin/python"), default=None) or shutil.which("python3.12")
    return str(found or sys.exit("there is no Python 3.12; name an interpreter with --python"))


def package_folder(name: str) -> Path:
    package = importlib.util.find_spec(name)
    if not package or not package.origin:
        sys.exit(f"packing needs {name}; run this with the Python of the project's virtual environment")
    return Path(package.origin).parent


def build(python: str, targets: list[str]) -> None:
    """The options are the Makefile's, so that ccache can serve all but the extension."""
    # nanobind is only sources, so this interpreter's copy serves any other.
    borrowed = BUILD / "borrowed" / "nanobind"
    borrowed.parent.mkdir(parents=True, exist_ok=True)
    borrowed.unlink(missing_ok=True)
    borrowed.symlink_to(package_folder("nanobind"))
    options = ["-DTREADLE_DEVELOP=ON", "-DTREADLE_PYTHON=ON", f"-DPython_EXECUTABLE={python}"]
    options += [f"-DCMAKE_{kind}_LINKER_FLAGS=-fuse-ld=mold" for kind in ("EXE", "SHARED", "MODULE")]
    configure = ["-S", ROOT, "-B", BUILD, "-G", "Ninja", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache", *options]
    for command in (configure, ["--build", BUILD, "--parallel", str(os.cpu_count()), "--target", *targets]):
        subprocess.run(["cmake", *command], env=os.environ | {"PYTHONPATH": str(borrowed.parent)}, check=True)


def linked_libraries(binaries: list[Path]) -> set[Path]:
    listed = re.findall(r"=> (/\S+)", output_of("ldd", *binaries))
    return {path for path in map(Path, listed) if not SYSTEM_LIBRARIES.match(path.name)}


def copy_into(folder: Path, *files: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)


def write_idx(path: Path, shape: tuple[int, ...], elements: bytes) -> None:
    path.write_bytes(struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + elements)


def copy_first_images(folder: Path) -> None:
    folder.mkdir()
    for half, count in IMAGE_COUNTS.items():
        for name, shape, size in (("images-idx3", (count, 28, 28), 28 * 28), ("labels-idx1", (count,), 1)):
            with gzip.open(DATA / f"{half}-{name}-ubyte.gz") as whole:
                whole.seek(4 + 4 * len(shape))
                write_idx(folder / f"{half}-{name}-ubyte", shape, whole.read(count * size))


def gather_treadle(folder: Path, python: str) -> None:
    package = ROOT / "bindings" / "python" / "treadle"
    suffix = output_of(python, "-c", "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))")
    extension = package / f"_C{suffix}"
    backends = [BUILD / "lib" / f"libtreadle_{name}.so" for name in ("cuda", "xla", "remote")]
    programs = [BUILD / "bin" / name for name in PROGRAMS]
    shutil.copytree(package, folder / "python" / "treadle", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copytree(ROOT / "bindings" / "torch", folder / "python" / "treadle" / "_runner" / "site")
    copy_into(folder / "python" / "treadle", extension)
    copy_into(folder / "bin", *programs)
    copy_into(folder / "lib", *backends, *linked_libraries([extension, *backends, *programs]))
    # That machine's own libmpi goes with its mpirun, so what this library links to stays behind.
    copy_into(folder / "lib", BUILD / "lib" / "libtreadle_mpi.so")
    # Nothing links to OpenBLAS, which is loaded on first use.
    copy_into(folder / "openblas", *(package_folder("scipy_openblas32") / "lib").glob("*.so*"))
    copy_first_images(folder / "data")


def gather_java(folder: Path) -> None:
    copy_into(folder / "java", BUILD / "java" / "treadle.jar")
    modules = "java.base,jdk.compiler,jdk.zipfs"
    output_of("jlink", "--add-modules", modules, "--no-header-files", "--no-man-pages", "--output", folder / "jre")


def compress(folder: Path, archive: Path) -> None:
    archive.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-c", "-h", "-I", "xz -1 -T0", "-f", archive, "-C", folder, "."], check=True)
    size = archive.stat().st_size
    total = size + sum(file.stat().st_size for file in repository_files())
    report = f"{archive}: {size / 2**20:.1f} MiB, and {total / 2**20:.1f} with the repository"
    if total > MOST_BYTES:
        archive.unlink()
        sys.exit(f"{report}, which is over the limit of {MOST_BYTES >> 20}")
    print(report)


def pack(arguments: argparse.Namespace) -> int:
    python = host_python(arguments)
    targets = ["python", "backends", "treadle_mpi", "treadle_command", *PROGRAMS[1:]]
    build(python, targets + ["java"] * arguments.java)
    with tempfile.TemporaryDirectory() as temporary:
        gather_treadle(Path(temporary), python)
        compress(Path(temporary), arguments.archives / ARCHIVE)
    # The jar holds libraries too, so that of an earlier pack must not stay.
    (arguments.archives / JAVA_ARCHIVE).unlink(missing_ok=True)
    if arguments.java:
        with tempfile.TemporaryDirectory() as temporary:
            gather_java(Path(temporary))
            compress(Path(temporary), arguments.archives / JAVA_ARCHIVE)
    return 0
