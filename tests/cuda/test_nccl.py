"""One rank for each GPU. The stand-in has two."""

import pytest

import treadle
from mpi_jobs import SCRIPTS, launch, succeed
from treadle.testing import assert_close


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_EXCHANGE", str(tmp_path))
    return treadle.cuda.device_count()


def test_collectives(gpus):
    assert succeed(gpus, SCRIPTS / "collectives.py", "cuda", "nccl").count("passed") == gpus


def test_ranks_on_gpus_reach_the_weights_of_one_process(gpus, tmp_path):
    succeed(None, SCRIPTS / "train.py", tmp_path / "alone", "cpu")
    succeed(max(count for count in (1, 2, 4, 8) if count <= gpus), SCRIPTS / "train.py", tmp_path / "together", "cuda")
    alone, together = (treadle.load(tmp_path / name, map_location="cpu")["model"] for name in ("alone", "together"))
    for name, weights in alone.items():
        assert_close(together[name], weights, rtol=0, atol=1e-5)


def test_ranks_share_a_gpu_through_the_host_only(gpus):
    script = """if True:
        import treadle, treadle.distributed as dist
        x = treadle.ones(3, device="cuda:0")
        for backend in ("gloo", "nccl"):
            dist.init_process_group(backend)
            dist.all_reduce(x)
            print(x.tolist(), flush=True)
            dist.destroy_process_group()
    """
    result = launch(2, "-c", script)
    assert result.stdout.count("[2.0, 2.0, 2.0]") == 2
    assert result.returncode != 0 and "each need a GPU of their own" in result.stderr


def test_a_result_of_a_bad_index_is_not_sent(gpus):
    if gpus < 2:
        pytest.skip("needs two GPUs")
    script = """if True:
        import pytest, treadle, treadle.distributed as dist
        dist.init_process_group("nccl")
        device = f"cuda:{dist.get_rank()}"
        spoiled = treadle.ones(3, device=device)[treadle.tensor([7], device=device)]
        with pytest.raises(IndexError, match="7"):
            dist.all_reduce(spoiled)
        print("refused")
    """
    assert succeed(2, "-c", script).count("refused") == 2
