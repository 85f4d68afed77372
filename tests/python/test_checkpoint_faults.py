"""Damaged files are refused with their cause, and a failed save loses nothing."""

import contextlib
import io
import json
import os
import random
import resource
import threading

import pytest

import treadle
from checkpoint_support import join, saved, split, state_of_every_kind


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def checkpoint(state, tensors=(), version="1"):
    description = json.dumps({"tensors": tensors, "state": state})
    metadata = {"treadle.checkpoint.version": version, "treadle.checkpoint": description}
    return join({"__metadata__": metadata, "w": entry()}, bytes(4))


def view(shape, strides, offset):
    return checkpoint({"tensor": 0}, [{"entry": "w", "shape": shape, "strides": strides, "offset": offset}])


DAMAGED = [
    (b"", "empty"),
    (b"<html>Not found</html>", "not a safetensors file"),
    ((100_000_001).to_bytes(8, "little") + b"{}", "the limit is 100000000"),
    (join(b'{"w":'), "JSON is corrupt"),
    (join(b'{"\xff":1}'), "JSON is corrupt"),
    (join(b"[]"), "a list in place of a dict"),
    (join(b"[" * 1_000_000), "nested more than 512 deep"),
    (join(b'{"__metadata__":null,"__metadata__":null}'), "twice"),
    (join({"w": {}}), "'w'.*'data_offsets' is missing"),
    (join({"w": entry("F6_E2M3")}, bytes(4)), "no dtype F6_E2M3"),
    (join({"w": entry(shape=[2])}, bytes(4)), "takes 8 bytes, but it has 4"),
    (join({"w": entry(shape=[-1, -1])}, bytes(4)), "negative"),
    (join({"w": entry(shape=[2**62, 4], offsets=[0, 0])}), "4611686018427387904"),
    (join({"w": entry(shape=[2**63])}), "too large"),
    (join({"w": entry(shape=[1] * 65)}, bytes(4)), "limit of 64"),
    (join({"w": entry(shape=[2**40], offsets=[0, 2**42])}, bytes(4)), "truncated"),
    (join({"w": entry(offsets=[4, 0])}, bytes(4)), "no range"),
    (join({"v": entry(), "w": entry()}, bytes(4)), "'w' starts at byte 0"),
    (join({"w": entry()}, bytes(5)), "1 bytes follow"),
    (join({"__metadata__": {"treadle.complex128": '["w"]'}, "w": entry()}, bytes(4)), "no pairs of float64"),
    (checkpoint(None, version="2"), "version 2"),
    (checkpoint({"tensor": 0}), "tensor 0 of 0"),
    (checkpoint({"tensor": 0}, [{"entry": "v"}]), "'v', which is missing"),
    (checkpoint({"bytes": 0}, [{"entry": "w"}]), "no uint8 tensor"),
    (checkpoint({"dict": [1]}), "without a value"),
    (checkpoint({"dict": [[], 1]}), "unhashable"),
    (checkpoint({"novelty": 1}), "unknown kind"),
    (checkpoint({"label": "os.system", "value": "true"}), "'os.system' is unknown"),
    (checkpoint({"label": "bytearray", "value": 2**40}), "does not suit"),
    (checkpoint({"label": "numpy.generic |O", "value": "00" * 8}), "cannot be made from bytes"),
    (view([2], [1], 0), "outside"),
    (view([1], [1], -1), "outside"),
    (view([2], [-1], 0), "outside"),
    (view([5], [2**62], 0), "outside"),
    (view([1], [], 0), "1 sizes and 0 strides"),
]


@pytest.mark.parametrize(("content", "cause"), DAMAGED, ids=[cause for _, cause in DAMAGED])
def test_a_damaged_file_is_refused_with_its_cause(content, cause, tmp_path):
    (tmp_path / "bad.pt").write_bytes(content)
    with pytest.raises(RuntimeError, match=rf"^load: .*bad\.pt.*{cause}"):
        treadle.load(tmp_path / "bad.pt")


def test_every_truncation_is_noticed():
    whole = saved({"weight": treadle.ones(5), "epoch": 1})
    for length in range(len(whole)):
        with pytest.raises(RuntimeError, match="truncated"):
            treadle.load(io.BytesIO(whole[:length]))


def test_random_damage_to_the_header_gives_an_ordinary_error_at_worst():
    whole, chance = saved(state_of_every_kind()), random.Random(0)
    refusals = []
    for _ in range(1000):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole) - len(split(whole)[1]))] = chance.choice(b'0129-[]{}",:aU\xff')
        try:
            treadle.load(io.BytesIO(damaged))
        except RuntimeError as error:
            refusals.append(str(error))
    assert len(refusals) > 500
    assert all(message.startswith("load: ") for message in refusals)


def test_any_nonzero_byte_is_true():
    mask = treadle.load(io.BytesIO(join({"m": entry("BOOL", [4])}, bytes([0, 1, 2, 255]))))["m"]
    assert (mask.sum().item(), (~mask).tolist()) == (3, [True, False, False, False])


@contextlib.contextmanager
def files_no_larger_than(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "model.pt"
    treadle.save({"epoch": 1}, path)
    with pytest.raises(OSError, match=r"model\.pt.*too large"), files_no_larger_than(100_000):
        treadle.save(treadle.ones(100_000), path)
    with pytest.raises(TypeError, match="lock"):
        treadle.save([treadle.ones(1), threading.Lock()], path)
    with pytest.raises(RuntimeError, match="more than 10000000 values"):
        treadle.save([None] * 10_000_000 + [1], path)
    with pytest.raises(RuntimeError, match="limit of 64"):
        treadle.save(treadle.ones([1] * 65), path)
    assert treadle.load(path) == {"epoch": 1}
    assert os.listdir(tmp_path) == ["model.pt"]


def test_a_reader_of_the_old_file_is_not_disturbed(tmp_path):
    treadle.save("old", tmp_path / "model.pt")
    with open(tmp_path / "model.pt", "rb") as file:
        treadle.save("new", tmp_path / "model.pt")
        assert (treadle.load(file), treadle.load(tmp_path / "model.pt")) == ("old", "new")


def test_saving_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.pt", tmp_path / "latest.pt"
    link.symlink_to("real.pt")
    treadle.save(1, link)
    real.chmod(0o600)
    treadle.save(2, link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777, treadle.load(real)) == (True, 0o600, 2)


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        treadle.load(tmp_path / "absent.pt")
    with pytest.raises(FileNotFoundError, match="absent"):
        treadle.save(1, tmp_path / "absent" / "model.pt")
    with pytest.raises(OSError, match="directory"):
        treadle.save(1, tmp_path)
    with pytest.raises(TypeError, match="binary file object"):
        treadle.save(1, io.StringIO())
    with pytest.raises(TypeError, match="map_location"):
        treadle.load(io.BytesIO(saved(1)), map_location=1.5)
