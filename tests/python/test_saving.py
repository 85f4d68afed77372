"""What every kind of save promises: a failure loses nothing, and neither the path nor the locale matters."""

import fcntl
import os
import signal
import socket
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle
from processes import COMMAND, JAR, ROOT, run

# SAVE KIND PATH SIZE [LIMIT ENDING] saves SIZE numbers. At LIMIT bytes, the write fails or the process is killed.
SAVE = """
import os, resource, signal, sys, treadle
kind, path, values = sys.argv[1], sys.argv[2], treadle.ones(int(sys.argv[3]))
if kind == "checkpoint":
    save = lambda: treadle.save(values, path)
elif kind == "program":
    program = treadle.jit.trace(lambda x: x + values, treadle.ones(1))
    save = lambda: program.save(path)
elif kind == "saver":
    tf = treadle.graph
    session, variable = tf.Session(), tf.Variable(tf.ones([len(values)]))
    session.run(variable.initializer)
    save = lambda: tf.train.Saver(max_to_keep=1).save(session, path)
if sys.argv[4:]:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[4]),) * 2)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if sys.argv[5] == "killed" else signal.SIG_IGN)
save()
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", ["checkpoint", "program", "saver"])
def test_a_save_that_fails_or_is_killed_midway_leaves_the_old_files(kind, tmp_path):
    command = [sys.executable, "-B", "-c", SAVE, kind, tmp_path / "model"]
    run(*command, 1)
    before = contents(tmp_path)

    assert "OSError" in run(*command, 10_000, 20_000, "refused", check=False).stderr
    assert contents(tmp_path) == before

    assert run(*command, 10_000, 20_000, "killed", check=False).returncode == -signal.SIGXFSZ
    assert before.items() <= contents(tmp_path).items()
    run(*command, 1)
    assert contents(tmp_path).keys() == before.keys()


def test_a_save_deletes_only_the_drafts_that_nobody_writes(tmp_path):
    host = socket.gethostname()
    killed, running = f".treadle-{host}-1-0.tmp", f".treadle-{host}-2-0.tmp"
    elsewhere, stale = f".treadle-{host}-b-1-0.tmp", ".treadle-1-0.tmp"
    for name in killed, running, elsewhere, stale, ".other.tmp":
        (tmp_path / name).write_text("part")
    for name in running, stale, ".other.tmp":
        os.utime(tmp_path / name, (0, 0))
    with open(tmp_path / running) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        run(sys.executable, "-c", SAVE, "checkpoint", tmp_path / "model", 1)
    assert contents(tmp_path).keys() == {running, elsewhere, ".other.tmp", "model"}


def test_an_empty_file_is_written_in_place_and_any_other_is_replaced(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        command = [sys.executable, "-B", "-c", SAVE, "checkpoint", file.name]
        assert "OSError" in run(*command, 10_000, 20_000, "refused", check=False).stderr
        assert file.read() == b""
        treadle.save("first", file.name)
        treadle.save("second", file.name)
        assert (treadle.load(file), treadle.load(file.name)) == ("first", "second")
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        treadle.jit.trace(treadle.neg, treadle.ones(1)).save(file.name)
        assert treadle.jit.load(file)(treadle.ones(1)).item() == -1


def test_saves_that_race_for_an_empty_file_leave_one_of_them_whole(tmp_path):
    states = [treadle.full((100_000 * (index + 1),), index) for index in range(4)]
    with ThreadPoolExecutor(len(states)) as pool:
        for _ in range(5):
            (tmp_path / "model").write_bytes(b"")
            list(pool.map(treadle.save, states, [tmp_path / "model"] * len(states)))
            loaded = treadle.load(tmp_path / "model")
            assert loaded.equal(states[loaded[0]])


def test_a_file_without_a_name_is_written_where_it_is(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        treadle.save("kept", f"/dev/fd/{file.fileno()}")
        assert (treadle.load(file), os.listdir(tmp_path)) == ("kept", [])


def test_other_threads_run_during_a_save_and_do_not_change_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    state = [treadle.ones(100_000), treadle.ones(1000), treadle.ones(4)[1:]]
    saving = threading.Thread(target=treadle.save, args=(state, tmp_path / "pipe"))
    saving.start()
    with open(tmp_path / "pipe", "rb") as pipe:
        pipe.peek(1)  # the first tensor is more than the pipe holds, so the others are still to come
        state[1].data = treadle.zeros(1)
        state[2].zero_()
        assert [x.sum().item() for x in treadle.load(pipe)] == [100_000, 1000, 3]
    saving.join()


@pytest.fixture(scope="module")
def abroad(tmp_path_factory):
    """A folder with a space and accents in its name, and an environment in which 1234.5 is written 1.234,5."""
    folder = tmp_path_factory.mktemp("abroad") / "été à 東京"
    folder.mkdir()
    (folder / "ascii").write_text("<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n")
    (folder / "numbers").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n')
    # It warns of the categories that are left out.
    run("localedef", "-c", "-f", folder / "ascii", "-i", folder / "numbers", folder / "commas", check=False)
    environment = {"LOCPATH": str(folder), "LC_ALL": "", "LANG": "C.UTF-8", "LC_NUMERIC": "commas"}
    assert run("locale", "decimal_point", environment=environment).stdout == ",\n"
    return folder, environment | {"TREADLE_CACHE_DIR": str(folder)}


IN_PYTHON = """
import locale, sys, treadle
locale.setlocale(locale.LC_ALL, "")
treadle.save({"rate": 1234.5, "step": 1234567}, sys.argv[1])
print(treadle.load(sys.argv[1]), treadle.tensor([1234.5]))
treadle.jit.trace(lambda x: x * 1234.5 + 0.25, treadle.ones(2)).save(sys.argv[1])
print(treadle.jit.load(sys.argv[1])(treadle.tensor([10.0, 100.0])).tolist())
"""


def test_accents_and_decimal_commas_change_nothing(abroad):
    folder, environment = abroad
    model, answer = folder / "mon modèle", [12345.25, 123450.25]
    printed = run(sys.executable, "-c", IN_PYTHON, model, environment=environment).stdout
    assert printed == f"{{'rate': 1234.5, 'step': 1234567}} tensor([1234.5000])\n{answer}\n"
    assert treadle.jit.load(model)(treadle.tensor([10.0, 100.0])).tolist() == answer

    np.save(folder / "entrée.npy", [10.0, 100.0])
    command = [COMMAND, "run", model, folder / "entrée.npy", "-o", folder / "reçu.npy"]
    run(*command, environment=environment)
    assert np.load(folder / "reçu.npy").tolist() == answer

    # A JVM sets C's locale from the environment, so this is the C API under it too.
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", JAR, ROOT / "examples" / "deploy" / "Main.java"]
    assert run(*java, model, environment=environment).stdout == f"{answer} on cpu\n"
