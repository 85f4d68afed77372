"""Checks the collectives and DistributedDataParallel from inside a rank: collectives.py DEVICE [BACKEND]"""

import contextlib
import copy
import functools
import math
import operator
import os
import sys

import treadle
import treadle.distributed as dist
from treadle import nn
from treadle.nn.parallel import DistributedDataParallel
from treadle.testing import assert_close

dist.init_process_group(*sys.argv[2:])
RANK, SIZE = dist.get_rank(), dist.get_world_size()
DEVICE = treadle.remote.connect(sys.argv[1])[0] if "://" in sys.argv[1] else treadle.device(sys.argv[1])
if DEVICE.type == "cuda":
    treadle.cuda.set_device(dist.get_node_local_rank() % treadle.cuda.device_count())

INTEGERS = [treadle.bool, treadle.uint8, treadle.int8, treadle.int16, treadle.int32, treadle.int64]
FLOATS = [treadle.float16, treadle.bfloat16, treadle.float32, treadle.float64]
COMPLEX = [treadle.complex64, treadle.complex128]
if DEVICE.type != "cpu":  # where each dtype costs kernels to compile
    INTEGERS, FLOATS, COMPLEX = [treadle.int64], [treadle.bfloat16], [treadle.complex64]
Op = dist.ReduceOp


@contextlib.contextmanager
def raises(kind, *words):
    try:
        yield
    except kind as error:
        assert all(word in str(error) for word in words), error
    else:
        raise AssertionError(f"no {kind.__name__} about {words}")


def assert_same(actual, expected):
    assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0, equal_nan=True)


def part(rank, dtype):
    """What a rank holds: whole numbers, whose sums overflow the narrow integers. There are enough to fill vectors."""
    numbers = treadle.randint(0, 120, (5, 31), generator=treadle.Generator().manual_seed(rank))
    return (numbers % 2 if dtype == treadle.bool else numbers * (1 + 2j) if dtype.is_complex else numbers).to(dtype)


def check_every_reduction_of_every_dtype():
    cases = [
        (Op.SUM, operator.add, INTEGERS + FLOATS + COMPLEX),
        (Op.AVG, operator.add, FLOATS + COMPLEX),
        (Op.PRODUCT, operator.mul, [*INTEGERS, treadle.float64]),
        (Op.MIN, treadle.minimum, INTEGERS + FLOATS),
        (Op.MAX, treadle.maximum, INTEGERS + FLOATS),
        (Op.BAND, operator.and_, INTEGERS),
        (Op.BOR, operator.or_, INTEGERS),
        (Op.BXOR, operator.xor, INTEGERS),
    ]
    for op, combine, dtypes in cases:
        for dtype in dtypes:
            parts = [part(rank, dtype) for rank in range(SIZE)]
            expected = functools.reduce(
                combine, [x.float() if dtype in (treadle.float16, treadle.bfloat16) else x for x in parts]
            )
            x = part(RANK, dtype).to(DEVICE)
            assert dist.all_reduce(x, op) is None
            if op == Op.AVG:
                assert_close(x.cpu(), (expected / SIZE).to(dtype))
            else:
                assert_same(x, expected.to(dtype))


def check_broadcast_and_gather_of_every_dtype():
    for dtype in INTEGERS + FLOATS + COMPLEX:
        x = part(RANK, dtype).to(DEVICE)
        gathered, joined = [treadle.empty_like(x) for _ in range(SIZE)], x.repeat(SIZE, 1)
        dist.all_gather(gathered, x)
        dist.all_gather_into_tensor(joined, x)
        dist.broadcast(x, SIZE - 1)
        expected = treadle.cat([part(rank, dtype) for rank in range(SIZE)])
        assert_same(treadle.cat(gathered), expected)
        assert_same(joined, expected)
        assert_same(x, part(SIZE - 1, dtype))


def check_nan_wins_a_maximum_from_any_rank():
    for op in (Op.MIN, Op.MAX):
        x = treadle.ones(SIZE + 1, device=DEVICE)
        x[RANK] = math.nan
        dist.all_reduce(x, op)
        assert_same(x, treadle.tensor([math.nan] * SIZE + [1]))


def check_views_change_their_own_elements_only():
    base, expected = (part(RANK, treadle.float32).to(DEVICE) for _ in range(2))
    earlier = base.clone()
    dist.all_reduce(base.t()[3::2, 1:])
    dist.broadcast(base[:, 0], 0)
    expected.t()[3::2, 1:] = sum(part(rank, treadle.float32) for rank in range(SIZE)).t()[3::2, 1:].to(DEVICE)
    expected[:, 0] = part(0, treadle.float32)[:, 0].to(DEVICE)
    assert_same(base, expected)
    assert_same(earlier, part(RANK, treadle.float32))


def check_scalars_empty_tensors_parameters_and_shared_memory():
    number, nothing = treadle.tensor(2, device=DEVICE), treadle.ones(0, 3, device=DEVICE)
    parameter, array = nn.Parameter(treadle.ones(2, device=DEVICE)), treadle.ones(2).numpy()
    for x in (number, nothing, parameter, treadle.from_numpy(array)):
        work = dist.all_reduce(x, async_op=True)
        assert work.wait() and work.is_completed()
        dist.broadcast(x, 0)
        dist.all_gather([treadle.empty_like(x) for _ in range(SIZE)], x)
    assert (number.item(), parameter.tolist(), array.tolist()) == (2 * SIZE, [SIZE] * 2, [SIZE] * 2)
    assert parameter.is_leaf
    dist.reduce(number, 0)
    assert number.item() == 2 * SIZE * (SIZE if RANK == 0 else 1)


def check_objects():
    gathered, sent = [None] * SIZE, [{"from": RANK}, "é" * RANK]
    dist.all_gather_object(gathered, [RANK] * RANK)
    dist.broadcast_object_list(sent, SIZE - 1)
    assert gathered == [[rank] * rank for rank in range(SIZE)] and sent == [{"from": SIZE - 1}, "é" * (SIZE - 1)]


def check_objects_to_and_from_one_rank():
    gathered, own = [None] * SIZE if RANK == 0 else None, [None]
    dist.gather_object({RANK}, gathered)
    dist.scatter_object_list(own, gathered)
    assert own == [{RANK}]


def block(sender, receiver):
    """Of a size of its own, which may be 0."""
    return treadle.full((sender + 2 * receiver, 2), 10.0 * sender + receiver).to(DEVICE)


def check_parts_of_any_size_go_from_each_rank_to_each():
    sent, expected = [block(RANK, other) for other in range(SIZE)], [block(other, RANK) for other in range(SIZE)]
    arrived, joined = [treadle.empty_like(x) for x in expected], treadle.empty_like(treadle.cat(expected))
    dist.all_to_all(arrived, sent)
    dist.all_to_all_single(joined, treadle.cat(sent), list(map(len, expected)), list(map(len, sent)))
    assert_same(treadle.cat(arrived), treadle.cat(expected))
    assert_same(joined, treadle.cat(expected))

    last = SIZE - 1
    for_last = [block(other, last) for other in range(SIZE)]
    for call in (
        lambda places: dist.gather(sent[last], places if last == RANK else None, last),
        lambda places: dist.all_gather(places, sent[last]),
    ):
        places = [treadle.zeros_like(x) for x in for_last]
        call(places)
        assert last != RANK or treadle.equal(treadle.cat(places), treadle.cat(for_last))
    own = treadle.empty_like(expected[last])
    dist.scatter(own, sent if last == RANK else None, last)
    assert_same(own, expected[last])
    if SIZE > 1:
        with raises(RuntimeError, "rank 0 sends 4 elements to rank 1, which expects 1"):
            dist.scatter(treadle.ones(1, device=DEVICE) if RANK == 1 else expected[0], sent if RANK == 0 else None)


def check_each_rank_gets_its_part_of_a_reduction():
    whole, own = (
        (treadle.arange(2 * SIZE) * (RANK + 1)).to(DEVICE),
        treadle.zeros(2, dtype=treadle.int64, device=DEVICE),
    )
    dist.reduce_scatter_tensor(own, whole)
    assert own.tolist() == [(2 * RANK + i) * SIZE * (SIZE + 1) // 2 for i in range(2)]
    dist.reduce_scatter(own, list(whole.chunk(SIZE)), Op.MAX)
    assert own.tolist() == [(2 * RANK + i) * SIZE for i in range(2)] and whole[-1] == (2 * SIZE - 1) * (RANK + 1)


def check_messages_go_round_a_ring_in_order_and_by_tag():
    if SIZE == 1:
        return
    right, left = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    x, arrived = (
        treadle.full((100_000,), RANK, device=DEVICE),
        treadle.zeros(3, 100_000, dtype=treadle.int64, device=DEVICE),
    )
    sent = [dist.isend(x.add_(10), right, tag=tag) for tag in (0, 7, 0)]
    waiting = dist.batch_isend_irecv([dist.P2POp(dist.irecv, arrived[2], left, tag=7)])
    assert dist.recv(arrived[0], left) == dist.recv(arrived[1], left) == left
    assert all(work.wait() for work in sent + waiting)
    assert arrived[:, -1].tolist() == [left + 10, left + 30, left + 20]
    if RANK < 2:
        (dist.recv if RANK else dist.send)(treadle.ones(0), 1 - RANK)


def check_a_group_works_apart_from_the_other_ranks():
    members = list(range(SIZE))[-2:]
    group, x = dist.new_group(members), treadle.tensor(RANK + 1.0, device=DEVICE)
    if RANK not in members:
        assert dist.get_rank(group) == dist.get_world_size(group) == -1
        return
    assert dist.get_process_group_ranks(group) == members and dist.get_global_rank(group, dist.get_rank(group)) == RANK
    total, last = x.clone(), x.clone()
    dist.all_reduce(total, group=group)
    dist.broadcast(last, SIZE - 1, group)
    assert (total.item(), last.item()) == (sum(members) + len(members), SIZE)
    model = DistributedDataParallel(nn.Linear(1, 1).to(DEVICE), process_group=group)
    model(x[None]).backward()
    assert_gradient(model.module.weight, total.item() / len(members))
    if len(members) == 2:
        with raises(RuntimeError, "disagree", "2 elements of float32", "3 elements of float32"):
            dist.recv(treadle.ones(2), group=group) if RANK == SIZE - 1 else dist.send(treadle.ones(3), SIZE - 1, group)
        with raises(RuntimeError, "out of step"):
            dist.barrier(group)


def check_sync_batch_norm_is_that_of_the_whole_batch():
    # Rank 1 has no samples, and the mean is far from 0.
    counts = [3 * abs(rank - 1) for rank in range(SIZE)]
    whole = (treadle.randn(sum(counts), 2, 5, generator=treadle.Generator().manual_seed(0)) + 100).to(DEVICE)
    plain = nn.BatchNorm1d(2).to(DEVICE)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    own = whole.split(counts)[RANK].clone().requires_grad_()
    found, expected = synced(own), plain(whole.requires_grad_())
    for output in (found, expected):
        output.exp().sum().backward()
    dist.all_reduce(synced.weight.grad)
    close = functools.partial(assert_close, rtol=1e-4, atol=1e-4)
    close(found, expected.split(counts)[RANK])
    close(own.grad, whole.grad.split(counts)[RANK])
    close(synced.weight.grad, plain.weight.grad)
    close(synced.state_dict(), plain.state_dict())


def check_a_mismatch_raises_on_every_rank_and_changes_nothing():
    if SIZE == 1:
        return
    is_odd = RANK == SIZE - 1
    x = treadle.ones(2, 3, device=DEVICE)
    with raises(RuntimeError, "all_reduce: the ranks disagree", "sum float32 [2, 3]", "sum float32 [3, 2]"):
        dist.all_reduce(x.t() if is_odd else x)
    with raises(RuntimeError, "float32", "int32"):
        dist.broadcast(x.int() if is_odd else x, 0)
    with raises(RuntimeError, "sum", "take the maximum"):
        dist.all_reduce(x, Op.MAX if is_odd else Op.SUM)
    with raises(RuntimeError, "rank 0's", "rank 1's"):
        dist.broadcast(x, int(is_odd))
    with raises(RuntimeError, "barrier", "sum"):
        dist.barrier() if is_odd else dist.all_reduce(x)
    with raises(RuntimeError, "disagree"):
        dist.all_reduce(treadle.ones(*[1] * 60, 1 + is_odd))
    with raises(RuntimeError, "parameter 0 as float32 [3, 2]", "parameter 0 as float32 [2, 3]"):
        DistributedDataParallel(nn.Linear(2, 3) if is_odd else nn.Linear(3, 2))
    with raises(RuntimeError, "1 parameters", "2 parameters"):
        DistributedDataParallel(nn.Linear(2, 2, bias=is_odd))
    twins = [DistributedDataParallel(nn.Linear(2, 2)) for _ in range(2)]
    with raises(RuntimeError, "the uses of model"):
        twins[is_odd](treadle.ones(2)).sum().backward()
    dist.all_reduce(x)
    assert x.tolist() == [[SIZE] * 3] * 2


def check_a_forked_child_is_no_rank():
    if SIZE == 1 or DEVICE.type != "cpu":
        return
    if os.fork() == 0:
        with raises(RuntimeError, "forked child"):
            dist.barrier()
        sys.exit(0)
    assert os.wait()[1] == 0


class Branches(nn.Module):
    """Rank 0 alone uses `first`, and no rank `idle`."""

    def __init__(self):
        super().__init__()
        self.shared, self.first, self.idle, self.frozen = (
            nn.Parameter(treadle.full((3,), RANK + 1.0)) for _ in range(4)
        )
        self.narrow = nn.Parameter(treadle.ones(2, 2, dtype=treadle.bfloat16))
        self.frozen.requires_grad_(False)
        self.register_buffer("seen", treadle.tensor(RANK))

    def forward(self, scale):
        self.seen = self.seen + RANK + 1
        total = (self.shared + self.frozen).sum() + self.narrow.t().sum()
        return scale * (total + self.first.sum() if RANK == 0 else total)


def assert_gradient(parameter, value):
    assert_close(parameter.grad.cpu(), treadle.full(parameter.shape, float(value), dtype=parameter.dtype))


MEAN = (SIZE + 1) / 2  # of RANK + 1


def check_ranks_start_from_rank_zero_and_average_whatever_any_has_used():
    for megabytes in (None, 0):
        model = Branches().to(DEVICE)
        wrapped = DistributedDataParallel(model, bucket_cap_mb=megabytes)
        assert wrapped.module is model and "module.seen" in wrapped.state_dict()
        assert (model.idle.tolist(), model.frozen.tolist(), model.seen.item()) == ([1] * 3, [1] * 3, 0)
        wrapped(RANK + 1).backward()
        assert_gradient(model.shared, MEAN)
        assert_gradient(model.narrow, MEAN)
        assert_gradient(model.first, 1 / SIZE)
        assert (model.idle.grad, model.frozen.grad, model.seen.item()) == (None, None, 1)


def check_no_sync_adds_up_on_each_rank():
    model = DistributedDataParallel(Branches().to(DEVICE), broadcast_buffers=False)
    with model.no_sync():
        for _ in range(RANK + 1):
            model(1).backward()
    assert_gradient(model.module.shared, RANK + 1)
    model(1).backward()
    assert_gradient(model.module.shared, MEAN + 1)
    assert model.module.seen.item() == (RANK + 1) * (RANK + 2) + RANK
    model.broadcast_buffers = True
    model(1).backward()
    assert model.module.seen.item() == 3


def check_each_of_several_passes_syncs_and_thawed_parameters_join():
    model = DistributedDataParallel(Branches().requires_grad_(False).to(DEVICE))
    model.module.frozen.requires_grad_()
    losses = [model(RANK + 1) for _ in range(2)]
    losses[0].backward()
    treadle.autograd.backward(losses[1], inputs=[model.module.frozen])
    assert_gradient(model.module.frozen, 2 * MEAN)


def check_a_pass_inside_a_pass_syncs_with_the_outer_one():
    model = DistributedDataParallel(Branches().to(DEVICE))
    x, inner = treadle.ones((), requires_grad=True), [model(1) for _ in range(RANK + 1)]
    x.register_hook(lambda _: [loss.backward() for loss in inner] and None)
    (x * 2).backward()
    assert_gradient(model.module.shared, MEAN)


def check_one_rank_may_evaluate_copy_and_differentiate_alone():
    model = DistributedDataParallel(Branches().to(DEVICE))
    if RANK == 0:
        with treadle.no_grad():
            assert copy.deepcopy(model)(1).item() == model(1).item() == 13
        treadle.autograd.grad(model(1), model.module.shared)
        model = model.module
        model(1).backward()
    dist.barrier()


checks = [check for name, check in list(globals().items()) if name.startswith("check_")]
for check in checks:
    check()
dist.destroy_process_group()
print(f"rank {RANK} of {SIZE} passed {len(checks)} checks")
