"""`repeat` as one `while`, and `batch_parallel` over the cores."""

import pytest

import treadle
from processes import run_python
from treadle.testing import assert_close


def noisy_products(count, device):
    treadle.manual_seed(1)
    weights = (treadle.randn(6, 6) / 3).to(device)

    def body(x, total):
        x = (x @ weights).tanh() + treadle.rand(4, 6, device=device)
        return x, total + x.sum()

    results = treadle.repeat(count, body, [treadle.ones(4, 6).to(device), treadle.tensor(0.0).to(device)])
    return [result.cpu() for result in results]


def test_a_loop_follows_the_cpu_and_a_new_count_compiles_nothing(counted):
    for count in (20, 21, 300):
        assert_close(noisy_products(count, "xla"), noisy_products(count, "cpu"), rtol=1e-4, atol=1e-4)
        assert (counted("compiles") > 0) == (count == 20)


def test_a_loop_is_one_while_with_one_copy_of_its_body():
    script = """
x = treadle.eye(3).to("xla")
assert treadle.repeat(1000, lambda y: [y @ x + 1], [x])[0][0].tolist() == [1001, 1000, 1000]
"""
    text = run_python(script, TREADLE_DEBUG=3).stderr
    assert text.count("stablehlo.while") == text.count("stablehlo.dot_general") == 1


def test_a_fault_in_a_later_round_is_raised():
    steps = treadle.tensor([1, 2, 3, 44]).to("xla")
    with pytest.raises(IndexError, match="44"):
        treadle.repeat(9, lambda at: [steps[at]], [treadle.tensor([0]).to("xla")])[0].tolist()


def test_eight_shards_equal_one():
    x, used = treadle.randn(16, 5).to("xla"), set()

    def shard(rows):
        used.add(rows.device)
        return [(rows * 2).softmax(1).cumsum(1)]

    one, eight = (treadle.batch_parallel(shard, [x], shards)[0].cpu() for shards in (1, 8))
    assert_close(eight, one)
    assert used == set(treadle.xla.devices()[:8])
