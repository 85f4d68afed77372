"""`make_seeds.py FOLDER` writes valid files for the fuzzers to start from, in a folder for each."""

import gzip
import io
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[1] / "python" / "data"


def npy(array: np.ndarray, version: tuple[int, int]) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def idx(code: int, array: np.ndarray) -> bytes:
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def pickle_in(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))


def uncompressed(path: Path) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    return file.getvalue()


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    matrix = np.arange(6).reshape(2, 3)
    plain_idx = [idx(0x08, matrix.astype("u1")), idx(0x0D, matrix.astype(">f4"))]
    seeds = {
        "npy": [npy(matrix.T.astype(code), (version, 0)) for code in ("?", "<u2", ">f8", "<c8") for version in (1, 2)],
        "idx": [*plain_idx, *map(gzip.compress, plain_idx)],
        "checkpoint": [(DATA / "checkpoint_v1.safetensors").read_bytes()],
        "program": [(DATA / "program_v1.safetensors").read_bytes()],
        "torchscript": [(DATA / "torchscript_bert.pt").read_bytes(), *map(uncompressed, DATA.glob("torchscript_*.pt"))],
        "torch_file": [*(path.read_bytes() for path in DATA.glob("torch_*.pt")), pickle_in(DATA / "torch_zip.pt")],
    }
    for name, files in seeds.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for index, content in enumerate(files):
            (folder / f"seed{index}").write_bytes(content)


if __name__ == "__main__":
    main()
