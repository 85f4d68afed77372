import io
import math

import pytest

import treadle
from treadle.optim import lr_scheduler

SCHEDULES = {
    "step": lambda s, o, **k: s.StepLR(o, 3, 0.5, **k),
    "multi_step": lambda s, o, **k: s.MultiStepLR(o, [0, 2, 5, 5, 9], 0.5, **k),
    "exponential": lambda s, o, **k: s.ExponentialLR(o, 0.9, **k),
    "linear": lambda s, o, **k: s.LinearLR(o, 0.25, 0.75, 7, **k),
    "constant": lambda s, o, **k: s.ConstantLR(o, 0.25, 7, **k),
    "cosine": lambda s, o, **k: s.CosineAnnealingLR(o, 4, 0.01, **k),
    "polynomial": lambda s, o, **k: s.PolynomialLR(o, 8, 2.0, **k),
    "restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01, **k),
    "lambda": lambda s, o, **k: s.LambdaLR(o, [lambda epoch: 1 / (1 + epoch), lambda epoch: 0.5**epoch], **k),
    "one_cycle": lambda s, o, **k: s.OneCycleLR(o, [1.0, 2.0], total_steps=12, **k),
    "three_phases": lambda s, o, **k: s.OneCycleLR(
        o, 1.0, epochs=3, steps_per_epoch=4, anneal_strategy="linear", three_phase=True, **k
    ),
    "multiplicative": lambda s, o, **k: s.MultiplicativeLR(o, lambda epoch: 1 / (1 + epoch), **k),
    "cyclic": lambda s, o, **k: s.CyclicLR(o, [0.1, 0.2], 1.1, 2, 1, "triangular2", **k),
    "decaying_cycles": lambda s, o, **k: s.CyclicLR(o, 0.1, 1.0, 2, mode="exp_range", gamma=0.9, **k),
    "scaled_cycles": lambda s, o, **k: s.CyclicLR(o, 0.1, 1.0, 3, scale_fn=lambda x: 1 / x, cycle_momentum=False, **k),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.1, 2), s.ExponentialLR(o, 0.5)]),
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, total_iters=3), s.ExponentialLR(o, 0.5), s.CosineAnnealingLR(o, 5)], [3, 7]
    ),
}


def make_optimizer(library=treadle, name="SGD"):
    groups = [{"params": [library.zeros(1, requires_grad=True)], "lr": lr} for lr in (1.0, 0.1)]
    return getattr(library.optim, name)(groups)


def follow(optimizer, schedulers, epochs):
    """The rate and the momentum of each group at each epoch."""
    seen = []
    for _ in range(epochs):
        for group in optimizer.param_groups:
            seen += [group["lr"], group["betas"][0] if "betas" in group else group["momentum"]]
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
        assert schedulers[-1].get_last_lr() == [group["lr"] for group in optimizer.param_groups]
    return seen


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("step", [1, 1, 1, 0.5, 0.5, 0.5, 0.25]),
        ("multi_step", [0.5, 0.5, 0.25, 0.25, 0.25, 0.0625]),
        ("exponential", [1, 0.9, 0.81]),
        ("linear", [0.25 + 0.5 * min(epoch, 7) / 7 for epoch in range(10)]),
        ("constant", [0.25] * 7 + [1, 1]),
        ("cosine", [0.01 + 0.99 * math.cos(math.pi * epoch / 8) ** 2 for epoch in range(14)]),
        ("polynomial", [(1 - min(epoch, 8) / 8) ** 2 for epoch in range(11)]),
        ("restarts", [1, 0.505, 1, 0.01 + 0.99 * math.cos(math.pi / 8) ** 2, 0.505]),
        ("lambda", [1, 1 / 2, 1 / 3]),
        ("three_phases", [0.04, 0.04 + 0.96 / 2.6, 0.04 + 0.96 * 2 / 2.6, 1 - 0.96 * 0.4 / 2.6]),
        ("multiplicative", [1, 1 / 2, 1 / 6]),
        ("cyclic", [0.1, 0.6, 1.1, 0.1, 0.35, 0.6, 0.1]),
        ("chained", [0.1, 0.05, 0.25, 0.125]),
        ("sequential", [0.1, 0.4, 0.7, 1, 0.5, 0.25, 0.125, 1]),
    ],
)
def test_rates(name, rates):
    optimizer = make_optimizer()
    assert follow(optimizer, [SCHEDULES[name](lr_scheduler, optimizer)], len(rates))[::4] == pytest.approx(rates)


@pytest.mark.parametrize("name", SCHEDULES)
def test_resuming_from_a_checkpoint_is_exact(name):
    optimizer, fresh = make_optimizer(), make_optimizer()
    scheduler, resumed = (SCHEDULES[name](lr_scheduler, each) for each in (optimizer, fresh))
    follow(optimizer, [scheduler], 5)
    file = io.BytesIO()
    treadle.save([optimizer.state_dict(), scheduler.state_dict()], file)
    file.seek(0)
    for target, state in zip((fresh, resumed), treadle.load(file)):
        target.load_state_dict(state)
    assert follow(fresh, [resumed], 7) == follow(optimizer, [scheduler], 7)


@pytest.mark.peer
@pytest.mark.parametrize("optimizer_name", ["SGD", "Adam"])
@pytest.mark.parametrize("names", [[name] for name in SCHEDULES] + [["exponential", "cosine", "linear", "step"]])
def test_matches_pytorch(names, optimizer_name, torch):
    def run(library):
        optimizer = make_optimizer(library, optimizer_name)
        return follow(optimizer, [SCHEDULES[name](library.optim.lr_scheduler, optimizer) for name in names], 12)

    assert run(treadle) == pytest.approx(run(torch), rel=1e-12)


@pytest.mark.parametrize("name", [name for name in SCHEDULES if name not in ("sequential", "chained")])
def test_resuming_at_an_epoch_goes_on_as_if_unbroken(name):
    optimizer = make_optimizer()
    unbroken = follow(optimizer, [SCHEDULES[name](lr_scheduler, optimizer)], 12)
    for done in range(1, 12):
        optimizer = make_optimizer()
        before = follow(optimizer, [SCHEDULES[name](lr_scheduler, optimizer)], done)
        after = follow(optimizer, [SCHEDULES[name](lr_scheduler, optimizer, last_epoch=done - 1)], 12 - done)
        assert before + after == unbroken


@pytest.mark.peer
@pytest.mark.parametrize("name", SCHEDULES)
def test_goes_on_from_the_state_of_pytorch(name, torch):
    theirs, ours = make_optimizer(torch), make_optimizer()
    their_scheduler, our_scheduler = (
        SCHEDULES[name](torch.optim.lr_scheduler, theirs),
        SCHEDULES[name](lr_scheduler, ours),
    )
    follow(theirs, [their_scheduler], 5)
    ours.load_state_dict(theirs.state_dict())
    our_scheduler.load_state_dict(their_scheduler.state_dict())
    assert follow(ours, [our_scheduler], 7) == pytest.approx(follow(theirs, [their_scheduler], 7), rel=1e-12)


def test_restarts_take_fractions_of_an_epoch(lib):
    scheduler = lib.optim.lr_scheduler.CosineAnnealingWarmRestarts(make_optimizer(lib), 1, 3)
    scheduler.step(2.5)
    assert (scheduler.get_last_lr(), scheduler.last_epoch) == (pytest.approx([0.5, 0.05]), 2)


def follow_metrics(library, metrics, **options):
    optimizer = make_optimizer(library)
    scheduler = library.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, **options)
    rates = []
    for metric in metrics:
        scheduler.step(library.tensor(float(metric)))
        rates.append(scheduler.get_last_lr())
    return rates


def test_plateau_waits_cools_down_and_stops_at_the_floor():
    rates = follow_metrics(treadle, [3, 2, 2, 2, 2, 2, math.nan, 2, 2, 2], cooldown=1, min_lr=[0.2, 0])
    assert [rate for rate, _ in rates] == [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2]


@pytest.mark.peer
@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
def test_plateau_matches_pytorch(mode, threshold_mode, torch):
    metrics = [5 * math.sin(i) * i**0.5 for i in range(40)]
    options = {"mode": mode, "threshold_mode": threshold_mode, "threshold": 0.3, "cooldown": 2, "eps": 0.01}
    assert follow_metrics(treadle, metrics, **options) == follow_metrics(torch, metrics, **options)


def test_a_subclass_and_a_rate_that_is_a_tensor():
    class Warmup(lr_scheduler._LRScheduler):
        def get_lr(self):
            return [base * (self.last_epoch + 1) / 4 for base in self.base_lrs]

    rate = treadle.tensor(2.0)
    scheduler = Warmup(treadle.optim.SGD([treadle.zeros(1, requires_grad=True)], lr=rate))
    scheduler.step()
    assert rate.item() == 1


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda o: lr_scheduler.StepLR(None, 1), TypeError, "expected an Optimizer"),
        (lambda o: lr_scheduler.StepLR(o, 1, last_epoch=3), KeyError, "initial_lr"),
        (lambda o: lr_scheduler.LambdaLR(o, [abs]), ValueError, "1 values for 2 groups"),
        (lambda o: lr_scheduler.OneCycleLR(o, 1.0, epochs=2), ValueError, "steps_per_epoch"),
        (lambda o: follow(o, [lr_scheduler.OneCycleLR(o, 1.0, 5)], 6), ValueError, "tried to step 6 times"),
        (lambda o: lr_scheduler.ReduceLROnPlateau(o, "least"), ValueError, "'least'"),
        (lambda o: lr_scheduler.SequentialLR(o, [lr_scheduler.StepLR(o, 1)], [2]), ValueError, "milestone"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make(make_optimizer())


@pytest.mark.peer
def test_a_cycle_that_pytorch_saved_keeps_its_own_phases(torch):
    theirs = torch.optim.lr_scheduler.OneCycleLR(torch.optim.SGD([torch.ones(1)]), 1, 9, three_phase=True)
    ours = lr_scheduler.OneCycleLR(treadle.optim.SGD([treadle.ones(1)]), 1, 100)
    ours.load_state_dict(theirs.state_dict())
    for _ in range(8):
        for schedule in theirs, ours:
            schedule.optimizer.step()
            schedule.step()
        assert ours.get_last_lr() == pytest.approx(theirs.get_last_lr())
