"""Independent kernels with the same code are launched as one, and give the bits that they give alone."""

import itertools

import pytest
from against_cpu import agree, whole_numbers

import treadle
from treadle import nn


def launched(counted, work):
    """What `work` gives, and how many kernels that takes."""
    treadle.synchronize()
    counted("launches"), counted("graph_launches")
    results = work()
    treadle.synchronize()
    assert counted("graph_launches") == 0
    return results, counted("launches")


#: A function, the shapes of its inputs, and the launches for all of them.
WAVES = {
    "map": (lambda x: x * len(x) + 1, [(size,) for size in (1, 700, 512, 3, 1500)], 1),
    "more than fit": (lambda x: x * len(x) + 1, [(size,) for size in range(1, 41)], 2),
    "narrow and strided": (lambda x: (x.t() > 0) & (x.t().half() < 1), [(3, 5), (40, 30), (2, 2)], 1),
    "rows": (lambda x: x.softmax(1), [(3, 5), (9, 300), (2, 1200), (70, 2), (3, 1400)], 2),
    "split columns": (lambda x: x.sum(0), [(300, 40), (500, 33), (2, 7), (200, 70)], 1),
}


def inputs_of(name):
    return [treadle.randn(shape).cuda() for shape in WAVES[name][1]]


@pytest.mark.parametrize("name", WAVES)
def test_merging_changes_no_bit(name):
    function, inputs = WAVES[name][0], inputs_of(name)
    alone = [function(x).cpu() for x in inputs]
    for _ in range(3):  # the stand-in runs the blocks in another order each time
        together = [function(x) for x in inputs]
        assert all(treadle.equal(a, b.cpu()) for a, b in zip(alone, together, strict=True))


@pytest.mark.parametrize("name", WAVES)
def test_a_wave_takes_few_launches(name, counted):
    (function, _, expected), inputs = WAVES[name], inputs_of(name)
    treadle.cuda.empty_cache()  # drops the graphs of other tests
    assert launched(counted, lambda: [function(x) for x in inputs])[1] == expected


def test_the_number_of_members_compiles_nothing():
    def double(count):
        return [y.tolist() for y in [x * 2 for x in [treadle.ones(3).cuda() for _ in range(count)]]]

    double(2)
    before = treadle.stats()["compiles"]
    assert double(7) == [[2, 2, 2]] * 7 and treadle.stats()["compiles"] == before


def test_kernels_that_depend_on_each_other_keep_their_order():
    def reads_what_was_written(x):
        for _ in range(6):
            x = x.t() + 1
        return x

    def reuses_scratch_memory(*xs):
        turned = [x.t() + 1 for x in [x.t() + 1 for x in xs]]
        return [x.t() + 1 for x in turned]

    def overwrites_what_was_read(*xs):
        sums = [x + y for x, y in itertools.pairwise(xs)]
        return sums + [x.add_(xs[0]) for x in xs[1:]]

    agree(reads_what_was_written, whole_numbers(40, 40))
    for function in (reuses_scratch_memory, overwrites_what_was_read):
        agree(function, *whole_numbers(4, 40, 40))


def test_an_optimizer_updates_all_parameters_in_one_launch(counted):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(8))).cuda()
    optimizer = treadle.optim.AdamW(model.parameters())
    x = treadle.ones(3, 4).cuda()

    def step(update):
        optimizer.zero_grad()
        model(x).sum().backward()
        update()

    step(optimizer.step)
    step(treadle.synchronize)
    assert launched(counted, optimizer.step)[1] == 1
    # In a whole step the biases' gradients are summed by the kernel that updates them.
    before = treadle.stats()["kernels"]
    launches = launched(counted, lambda: step(optimizer.step))[1]
    assert treadle.stats()["kernels"] - before - launches >= 13


def test_a_profile_divides_a_merged_launch_by_blocks():
    small, large = treadle.ones(512).cuda(), treadle.ones(3 * 512).cuda()
    with treadle.profiler.profile() as p:
        kept = small * 2, large * 2
    first, second = (event for event in p.events() if event.kind == "kernel")
    assert [first.detail, second.detail] == [f"float32[{len(x)}]" for x in kept]
    assert second.time == pytest.approx(3 * first.time, rel=0.05)
