"""What needs a JVM of its own, or Python beside it. The rest is JUnit's, in bindings/java."""

import os
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from processes import JAR, ROOT, run

DATA = "/usr/share/datasets/fashion-mnist"
ANSWER = "[210.0, 430.0] on cpu\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("java")
    sources = [*(ROOT / "tests" / "java").glob("*.java"), ROOT / "examples" / "deploy" / "Main.java"]
    run("javac", "-J-XX:TieredStopAtLevel=1", "-cp", JAR, "-d", folder, *sources)
    return folder


@pytest.fixture(scope="module")
def java(folder):
    def start(*arguments, cache=folder, check=True):
        environment = {"TREADLE_CACHE_DIR": str(cache)}
        return run("java", "-cp", f"{JAR}:{folder}", *arguments, environment=environment, check=check)

    return start


def saved_linear(path, weight):
    treadle.jit.trace(lambda x: treadle.nn.functional.linear(x, weight), treadle.zeros(weight.shape[1])).save(path)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return saved_linear(folder / "linear", treadle.tensor([[1.0, 2.0], [3.0, 4.0]]))


def test_lenet_is_as_accurate_as_in_python(java, tmp_path):
    demo = runpy.run_path(str(ROOT / "examples" / "fashion_mnist.py"))
    training_set, test_set = (demo["load"](DATA, train, "cpu") for train in (True, False))
    lenet = demo["lenet"]()
    demo["train"](lenet, treadle.utils.data.TensorDataset(*training_set[:12800]), 1)
    images, labels = test_set.tensors
    treadle.jit.trace(lambda x: lenet(demo["normalised"](x)), images[:2]).save(tmp_path / "lenet")
    images.numpy().tofile(tmp_path / "images")
    labels.to(treadle.uint8).numpy().tofile(tmp_path / "labels")

    from_java = float(java("Accuracy", *(tmp_path / name for name in ("lenet", "images", "labels"))).stdout)
    assert from_java == demo["accuracy"](lenet, test_set) > 0.7


def growth(result):
    """In MiB, as Soak.java prints it."""
    return float(result.stdout)


# A heap of fixed size, touched at the start, leaves only native memory to grow.
STEADY_HEAP = ["-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch"]


@pytest.mark.unsanitized
def test_a_million_calls_leave_memory_flat(java, model):
    assert growth(java(*STEADY_HEAP, "Soak", model, 1, 1_000_000, "close")) < 8  # a leak of 16 bytes a call is 14


@pytest.mark.unsanitized
def test_a_million_calls_that_close_nothing_leave_memory_flat(java, model):
    assert growth(java(*STEADY_HEAP, "Soak", model, 8, 1_000_000, "forget")) < 32


@pytest.mark.unsanitized
def test_large_tensors_that_are_never_closed_do_not_pile_up(java, tmp_path):
    model = saved_linear(tmp_path / "tall", treadle.ones(1 << 18, 2))
    assert growth(java(*STEADY_HEAP, "Soak", model, 1, 1000, "forget")) < 100  # of the 900 that the calls make


@pytest.mark.unsanitized
def test_eight_threads_share_one_copy_of_the_weights(java, tmp_path):
    model = saved_linear(tmp_path / "wide", treadle.ones(4096, 4096))
    loaded = growth(java(*STEADY_HEAP, "Soak", model, 8, 16, "close", "from-the-start"))
    assert 64 <= loaded < 2 * 64  # a copy takes 64


def test_the_jvm_can_exit_during_calls(java, model):
    result = java("ExitDuringCalls", model, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (7, "", "")


@pytest.mark.unsanitized  # a sanitizer's dlopen ignores the RPATH by which OpenBLAS is found
def test_the_jar_carries_its_libraries_and_serves_two_class_loaders(java, folder):
    mapped = java("TwoLoaders", JAR).stdout.split()
    for name in ("treadle.so", "dnnl", "sleef", "hwy", "fmt", "gomp", "openblas"):
        files = [path for path in mapped if f"/lib{name}" in path]
        assert files and all(path.startswith(str(folder)) for path in files), name


class TestTheCacheOfLibraries:
    def test_serves_jvms_that_start_at_once_and_mends_itself(self, java, model, tmp_path):
        with ThreadPoolExecutor() as pool:
            assert set(pool.map(lambda _: java("Main", model, cache=tmp_path).stdout, range(3))) == {ANSWER}
        (unpacked,) = (tmp_path / "java").iterdir()
        assert (tmp_path / "java").stat().st_mode & 0o777 == 0o700
        assert not list(unpacked.glob("*.part"))

        core, entry = unpacked / "libtreadle.so", unpacked / "libtreadle_jni.so"
        intact, untouched = core.read_bytes(), (unpacked / "libopenblas.so.0").stat().st_ino
        core.write_bytes(intact[:100_000].ljust(len(intact), b"\0"))
        entry.unlink()
        assert java("Main", model, cache=tmp_path).stdout == ANSWER
        assert core.read_bytes() == intact and (unpacked / "libopenblas.so.0").stat().st_ino == untouched

    def test_keeps_four_versions(self, java, model, tmp_path):
        old = [tmp_path / "java" / name for name in ["notes", *(digit * 64 for digit in "12345")]]
        for age, version in enumerate(old):
            version.mkdir(parents=True)
            (version / "libtreadle.so").touch()
            os.utime(version, (age + 1, age + 1))
        (tmp_path / "java").chmod(0o700)
        java("Main", model, cache=tmp_path)
        assert [version.exists() for version in old] == [True, False, False, True, True, True]

    @pytest.mark.parametrize("fault", ["a file", "open to others"])
    def test_is_left_alone_if_it_is_unusable(self, java, model, tmp_path, fault):
        cache, temporary = tmp_path / "java", tmp_path / "temporary"
        temporary.mkdir()
        cache.touch() if fault == "a file" else cache.mkdir()
        cache.chmod(0o777)
        assert java(f"-Djava.io.tmpdir={temporary}", "Main", model, cache=tmp_path).stdout == ANSWER
        assert set(tmp_path.rglob("*")) == {cache, temporary}
