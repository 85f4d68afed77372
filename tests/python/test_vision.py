import gzip
import hashlib
import http.server
import io
import pickle
import struct
import tarfile
import threading
import zlib

import numpy as np
import pytest

import treadle
from idx_files import idx_bytes
from treadle.utils.data import DataLoader
from treadle.vision import datasets, transforms
from treadle.vision.transforms import v2
from treadle.vision.utils import make_grid, save_image

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 4, 3), dtype=np.uint8)
LABELS = np.array([3, 1, 4, 1, 5], dtype=np.uint8)
FILES = {
    "train-images-idx3-ubyte.gz": gzip.compress(idx_bytes(IMAGES)),
    "train-labels-idx1-ubyte.gz": gzip.compress(idx_bytes(LABELS)),
    "t10k-images-idx3-ubyte.gz": gzip.compress(idx_bytes(IMAGES[:2])),
    "t10k-labels-idx1-ubyte.gz": gzip.compress(idx_bytes(LABELS[:2])),
}


@pytest.fixture(autouse=True)
def no_real_mirrors(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for dataset in (datasets.MNIST, datasets.FashionMNIST):
        monkeypatch.setattr(dataset, "mirrors", [])
        monkeypatch.setattr(dataset, "resources", [(name, hashlib.md5(FILES[name]).hexdigest()) for name in FILES])


@pytest.fixture
def server():
    """A loopback server with the mirrors good/, absent/, short/ and wrong/. It lists what it was asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            _, mirror, name = self.path.split("/")
            server.requests.append(name)
            self.send_response(404 if mirror == "absent" else 200)
            self.send_header("Content-Length", str(len(FILES[name])))
            self.end_headers()
            self.wfile.write({"short": FILES[name][:9], "wrong": FILES[name][::-1]}.get(mirror, FILES[name]))

        def log_message(self, *_):
            pass

    def use_mirrors(*names):
        for dataset in (datasets.MNIST, datasets.FashionMNIST):
            dataset.mirrors[:] = [f"http://127.0.0.1:{server.server_port}/{name}/" for name in names]

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.use_mirrors = [], use_mirrors
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def folder(tmp_path):
    for name, contents in FILES.items():
        (tmp_path / name).write_bytes(contents)
    return tmp_path


def test_a_plain_folder_needs_no_download(folder):
    training, test = (datasets.FashionMNIST(folder, train, download=True) for train in (True, False))
    assert (len(training), len(test), training.targets.dtype) == (5, 2, treadle.int64)
    image, label = training[2]
    assert (np.asarray(image).tolist(), label, training.classes[label]) == (IMAGES[2].tolist(), 4, "Coat")
    assert {path.name for path in folder.iterdir()} == set(FILES)


def test_download_fetches_only_what_is_missing(tmp_path, server):
    raw = tmp_path / "MNIST" / "raw"
    raw.mkdir(parents=True)
    (raw / "train-images-idx3-ubyte").write_bytes(idx_bytes(IMAGES))
    (raw / "t10k-labels-idx1-ubyte.gz").write_bytes(FILES["t10k-labels-idx1-ubyte.gz"])
    server.use_mirrors("good")
    for _ in range(2):
        assert datasets.MNIST(tmp_path, download=True).targets.tolist() == LABELS.tolist()
    assert server.requests == ["train-labels-idx1-ubyte.gz", "t10k-images-idx3-ubyte.gz"]
    assert len(datasets.MNIST(tmp_path, train=False)) == 2


@pytest.mark.parametrize(("mirror", "message"), [("absent", "404"), ("short", "broke off"), ("wrong", "checksum")])
def test_a_failed_download_leaves_nothing_and_the_next_mirror_is_tried(tmp_path, server, mirror, message):
    server.use_mirrors(mirror)
    with pytest.raises(RuntimeError, match=f"cannot download .*\n.*{message}"):
        datasets.FashionMNIST(tmp_path, download=True)
    assert list((tmp_path / "FashionMNIST" / "raw").iterdir()) == []
    server.use_mirrors(mirror, "good")
    assert datasets.FashionMNIST(tmp_path, download=True).data.tolist() == IMAGES.tolist()


def test_missing_or_mismatched_files(folder):
    with pytest.raises(RuntimeError, match=r"download=True.*train-images-idx3-ubyte"):
        datasets.MNIST(folder / "elsewhere")
    (folder / "train-labels-idx1-ubyte").write_bytes(idx_bytes(LABELS[:4]))
    with pytest.raises(RuntimeError, match=r"but has uint8 \[5, 4, 3\] and uint8 \[4\]"):
        datasets.MNIST(folder)


@pytest.mark.parametrize("workers", [0, 1])
def test_whole_batches_equal_transformed_samples(folder, workers):
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.25,), (0.5,))])
    whole, by_sample = (datasets.MNIST(folder, transform=each) for each in (transform, transforms.Lambda(transform)))
    (images, labels), (same_images, same_labels) = (
        next(iter(DataLoader(dataset, 5, num_workers=workers))) for dataset in (whole, by_sample)
    )
    np.testing.assert_allclose(images.numpy(), (IMAGES[:, None] / 255 - 0.25) / 0.5, atol=1e-6)
    assert images.tolist() == same_images.tolist() == [image.tolist() for image, _ in whole]
    assert labels.tolist() == same_labels.tolist() == LABELS.tolist()


def test_target_transform_and_replaced_data(folder):
    dataset = datasets.MNIST(folder, transform=transforms.ToTensor(), target_transform=lambda label: -label)
    dataset.data, dataset.targets = dataset.data[dataset.targets == 1], [7, 8]
    ((images, labels),) = DataLoader(dataset, 4)
    assert (images.shape, labels.tolist()) == ((2, 1, 4, 3), [-7, -8])


def test_cifar_is_downloaded_unpacked_and_checked(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32), dtype=np.uint8)
    files = {"batch": {"data": pixels.reshape(2, -1), "labels": [1, 0]}, "meta": {"names": ["cat", "dog"]}}
    sums, published = {}, tmp_path / "published.tar.gz"
    with tarfile.open(published, "w:gz") as archive:
        for name, contents in files.items():
            (tmp_path / name).write_bytes(pickle.dumps(contents))
            sums[name] = hashlib.md5(pickle.dumps(contents)).hexdigest()
            archive.add(tmp_path / name, f"{datasets.CIFAR10.base_folder}/{name}")

    class Small(datasets.CIFAR10):
        url, tgz_md5 = published.as_uri(), hashlib.md5(published.read_bytes()).hexdigest()
        train_list, test_list = [["batch", sums["batch"]]] * 2, []
        meta = dict(filename="meta", key="names", md5=sums["meta"])  # noqa: RUF012

    dataset = Small(tmp_path / "data", transform=transforms.PILToTensor(), download=True)
    image, label = dataset[3]
    assert (len(dataset), image.tolist(), dataset.classes[label]) == (4, pixels[1].tolist(), "cat")
    published.unlink()
    (tmp_path / "data" / Small.base_folder / "batch").write_bytes(pickle.dumps(None))
    with pytest.raises(RuntimeError, match="batch is missing or corrupt"):
        Small(tmp_path / "data")
    assert Small(tmp_path / "data", download=True).targets == [1, 0, 1, 0]


def test_a_folder_of_pictures(tmp_path):
    pytest.importorskip("PIL")
    for level, name in enumerate(["bees/b.PNG", "bees/a.png", "ants/more/c.png"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        save_image(treadle.full((2, 2), level / 255), tmp_path / name)
    (tmp_path / "ants" / "notes.txt").touch()
    dataset = datasets.ImageFolder(tmp_path, transforms.Compose([transforms.Grayscale(), transforms.PILToTensor()]))
    ((images, labels),) = DataLoader(dataset, 3)
    assert (images[:, :, 0, 0].tolist(), labels.tolist()) == ([[2], [1], [0]], [0, 1, 1])
    (tmp_path / "wasps").mkdir()
    with pytest.raises(FileNotFoundError, match="'wasps'"):
        datasets.ImageFolder(tmp_path)


def test_conversions_between_kinds_of_image():
    pytest.importorskip("PIL")
    for pixels in (IMAGES, IMAGES[0]):
        image = transforms.ToPILImage()(pixels)
        tensor = v2.Compose([v2.ToImage(), v2.ToDtype(treadle.float32, scale=True)])(image)
        assert tensor.tolist() == transforms.ToTensor()(pixels).tolist()
        np.testing.assert_array_equal(transforms.ToPILImage()(tensor), pixels)
    np.testing.assert_allclose(transforms.Grayscale(3)(treadle.eye(3)[:, None])[2], [[0.2989, 0.587, 0.114]], 1e-6)


def test_transforms_of_a_colour_image():
    image = transforms.ToTensor()(np.array([[[0, 51, 255], [255, 102, 0]]], dtype=np.uint8))
    np.testing.assert_allclose(image.tolist(), [[[0, 1]], [[0.2, 0.4]], [[1, 0]]], atol=1e-6)
    assert image.is_contiguous()
    assert transforms.Normalize([0, 0.2, 1], treadle.tensor([1, 0.1, 2]), inplace=True)(image) is image
    np.testing.assert_allclose(image.tolist(), [[[0, 1]], [[0, 2]], [[0, -0.5]]], atol=1e-6)
    assert transforms.ToTensor()(np.array([[300.0]])).tolist() == [[[300]]]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: transforms.ToTensor()(treadle.ones(2, 2)), TypeError, "but got Tensor"),
        (lambda: transforms.ToTensor()(np.ones(2)), ValueError, "2 or 3 dimensions"),
        (lambda: transforms.Normalize(0, 1)(np.ones((1, 2, 2))), TypeError, "as ToTensor gives"),
        (lambda: transforms.Normalize(0, 0)(treadle.ones(1, 2, 2)), ValueError, "divide by zero"),
        (lambda: transforms.Normalize([0] * 3, [1] * 3)(treadle.ones(1, 2, 2)), RuntimeError, "do not fit 1 channels"),
        (lambda: make_grid(treadle.ones(4)), ValueError, r"shape \[4\]"),
        (lambda: save_image(treadle.ones(5, 2, 2), io.BytesIO(), "png"), ValueError, "but this has 5"),
        (lambda: save_image(treadle.ones(2, 2), io.BytesIO()), ValueError, "`format`"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_make_grid(device):
    images = treadle.arange(1.0, 7, device=device).view(3, 1, 1, 2)
    rows = [[9] * 7, [9, 1, 2, 9, 3, 4, 9], [9] * 7, [9, 5, 6, 9, 9, 9, 9], [9] * 7]
    assert make_grid(images, nrow=2, padding=1, pad_value=9).tolist() == [rows] * 3
    assert make_grid(images[0, 0]).tolist() == [[[1, 2]]] * 3

    def stretched(**options):
        return make_grid(list(images), padding=0, normalize=True, **options)[0, 0].tolist()

    assert stretched() == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])
    assert stretched(scale_each=True) == [0, 1] * 3
    assert stretched(value_range=(2, 4)) == [0, 0, 0.5, 1, 1, 1]


def test_save_image_writes_a_png(tmp_path):
    image = treadle.tensor([[[0, 1]], [[0.5, 2]], [[-1, 0.2]]], requires_grad=True)
    save_image(image, tmp_path / "image.png")
    png = (tmp_path / "image.png").read_bytes()
    assert png[:8] == b"\x89PNG\r\n\x1a\n"
    assert struct.unpack(">IIBB", png[16:26]) == (2, 1, 8, 2)
    assert list(zlib.decompress(png[41:-16])) == [0, 0, 128, 0, 255, 255, 51]


@pytest.mark.parametrize("kind", ["png", "bmp"])
def test_pillow_reads_what_was_saved(kind):
    pillow = pytest.importorskip("PIL.Image")
    image, file = treadle.randint(0, 256, (3, 5, 7)) / 255, io.BytesIO()
    save_image(image, file, kind)
    assert transforms.ToTensor()(pillow.open(file)).tolist() == image.tolist()
