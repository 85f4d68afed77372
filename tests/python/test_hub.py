"""Downloads of weights, from `file:` addresses."""

import hashlib

import pytest

import treadle
from treadle import hub


@pytest.fixture
def published(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    treadle.save({"w": treadle.arange(3)}, tmp_path / "net")
    digest = hashlib.sha256((tmp_path / "net").read_bytes()).hexdigest()
    return (tmp_path / "net").rename(tmp_path / f"net-{digest[:8]}.pth")


def test_weights_are_downloaded_once(published, tmp_path):
    assert hub.load_state_dict_from_url(published.as_uri(), check_hash=True)["w"].tolist() == [0, 1, 2]
    published.unlink()
    assert hub.load_state_dict_from_url(published.as_uri())["w"].tolist() == [0, 1, 2]
    assert [path.name for path in (tmp_path / "home/hub/checkpoints").iterdir()] == [published.name]


def test_a_file_with_another_hash_is_not_kept(published, tmp_path):
    published.write_bytes(b"something else")
    with pytest.raises(RuntimeError, match="invalid hash"):
        hub.load_state_dict_from_url(published.as_uri(), check_hash=True)
    assert not list((tmp_path / "home/hub/checkpoints").iterdir())
