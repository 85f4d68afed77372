"""Gathers the jar's resources: Treadle's libraries, those that they need, their index and their licences."""

import argparse
import hashlib
import importlib.util
import platform
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import licences

#: Whatever runs a JVM has these, and one process must not hold two of them.
SYSTEM_LIBRARIES = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|z|pthread|gcc_s|stdc\+\+))\.so")
#: The name by which libtreadle.so loads it, on first use.
OPENBLAS = "libopenblas.so.0"


def scipy_openblas() -> Path | None:
    """The build that the Python package uses, so that both give the same bits."""
    package = importlib.util.find_spec("scipy_openblas32")
    return Path(package.origin).parent / "lib" / "libscipy_openblas.so" if package and package.origin else None


def write_index(folder: Path) -> None:
    """The format is NativeLibraries.java's."""
    digest, lines = hashlib.sha256(), []
    for library in sorted(folder.iterdir()):
        content = library.read_bytes()
        digest.update(content)
        lines.append(f"{library.name} {zlib.crc32(content)}\n")
    (folder / "index").write_text(f"{digest.hexdigest()}\n{''.join(lines)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("resources", type=Path, help="the folder to replace")
    parser.add_argument("libraries", type=Path, nargs="+", help="Treadle's own")
    parser.add_argument("--openblas", type=Path, help="the system's, for where Python has no scipy-openblas32")
    arguments = parser.parse_args()
    openblas = scipy_openblas() or arguments.openblas
    if not openblas or not openblas.exists():
        sys.exit("The jar needs OpenBLAS. Install it with: pip install scipy-openblas32")

    own = {library.name: library for library in arguments.libraries} | {OPENBLAS: openblas}
    linked = licences.linked_libraries(own.values())
    others = {name: path for name, path in linked.items() if name not in own and not SYSTEM_LIBRARIES.match(name)}

    shutil.rmtree(arguments.resources, ignore_errors=True)
    architecture = {"x86_64": "amd64"}.get(platform.machine(), platform.machine())
    folder = arguments.resources / "org" / "treadle" / "native" / f"Linux-{architecture}"
    folder.mkdir(parents=True)
    for name, library in (own | others).items():
        shutil.copyfile(library, folder / name)
        # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH, where another version may lie.
        subprocess.run(["patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", folder / name], check=True)
    write_index(folder)

    notices = arguments.resources / "META-INF" / "licenses"
    from_system = [*others.values(), *([] if scipy_openblas() else [openblas])]
    if missing := licences.copy_debian_licences(from_system, licences.COMPILED_IN, notices):
        print(f"warning: the jar lacks the licences of {', '.join(missing)}", file=sys.stderr)
    for notice in own["libtreadle.so"].parent.glob("*-licence.txt"):
        shutil.copy(notice, notices)
    if scipy_openblas():
        licences.copy_python_licences("scipy-openblas32", notices)


if __name__ == "__main__":
    main()
