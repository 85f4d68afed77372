"""Valid requests with a few numbers changed. `MUTANTS=50000 pytest -k mutations` looks further."""

import os
import random
from collections import Counter

import pytest

from raw import ATTACH, HELLO, PRIMITIVES, Request, channel_to, grpc, request
from seeds import record_seeds
from serving import Server

MUTANTS = int(os.environ.get("MUTANTS", "1000"))
EXTREMES = [0, -1, 2**31 - 1, 2**31, 2**32, 2**56, 2**62, 2**63 - 1, -(2**31), -(2**63)]


@pytest.fixture(scope="module")
def seeds():
    return record_seeds()


def places(message):
    """Each number in `message`, as (its message, its field, its index or None), and each list, with the index -1."""
    for field in message.DESCRIPTOR.fields:
        if field.is_repeated:
            yield message, field.name, -1
            for index, item in enumerate(getattr(message, field.name)):
                yield from places(item) if field.message_type else [(message, field.name, index)]
        elif field.has_presence and not message.HasField(field.name):
            continue
        elif field.message_type:
            yield from places(getattr(message, field.name))
        else:
            yield message, field.name, None


def changed(value, rng):
    if isinstance(value, bytes):
        return rng.choice([rng.randbytes(len(value)), b"\xff" * len(value), value[1:]])
    if isinstance(value, bool):
        return not value
    return rng.choice([value + 1, value - 1, value * 2, -value, rng.randrange(12), rng.choice(EXTREMES)])


def mutate(mutant, rng):
    every = list(places(mutant))
    message, name, index = rng.choice(every)
    field = getattr(message, name)
    if index is None:
        setattr(message, name, rng.choice([*PRIMITIVES.values()]) if name == "prim" else changed(field, rng))
    elif index >= 0 and rng.random() < 0.7:
        field[index] = changed(field[index], rng)
    elif index >= 0:
        # The same change wherever the number is a size, which often keeps the batch valid.
        old, new = field[index], changed(field[index], rng)
        for other, other_name, at in every:
            if other_name in ("shape", "attributes") and at >= 0 and getattr(other, other_name)[at] == old:
                getattr(other, other_name)[at] = new
    elif field and rng.random() < 0.5:
        del field[rng.randrange(len(field))]
    elif field:
        field.append(rng.choice(field))


def mutant_of(seeds, number):
    rng = random.Random(number)
    mutant = Request()
    mutant.CopyFrom(seeds[number % len(seeds)])
    for _ in range(rng.choice([1, 1, 2, 3])):
        try:
            mutate(mutant, rng)
        except ValueError:  # the number does not fit its field
            continue
    for command in mutant.commands:
        if command.run.rounds > 100:
            command.run.rounds = 100
    return mutant


def outcome(call):
    replies = []
    with pytest.raises(grpc.RpcError) as end:
        replies.extend(call)
    assert end.value.code() == grpc.StatusCode.INVALID_ARGUMENT, end.value
    return replies[1:], end.value.details()


def test_the_seeds_use_every_primitive(seeds):
    used = {node.prim for seed in seeds for command in seed.commands for node in command.define.nodes}
    assert len(PRIMITIVES) >= 80 and [name for name, number in PRIMITIVES.items() if number not in used] == []
    assert any(command.define.HasField("loop") for seed in seeds for command in seed.commands)


def test_a_mutant_is_refused_or_shows_only_its_own_data(seeds):
    """Two servers fill their fresh memory with different bytes, so they agree only on what was really computed."""
    arguments = ("--insecure", "--client-memory", "16MiB")
    with (
        Server(*arguments, env={"MALLOC_PERTURB_": "85"}) as first,
        Server(*arguments, env={"MALLOC_PERTURB_": "170"}) as second,
        channel_to(first) as to_first,
        channel_to(second) as to_second,
    ):
        ends = Counter()
        for number in range(MUTANTS):
            messages = [request(HELLO), mutant_of(seeds, number).SerializeToString()]
            calls = [channel.stream_stream(ATTACH)(iter(messages), timeout=60) for channel in (to_first, to_second)]
            try:
                replies, reason = outcome(calls[0])
                assert (replies, reason) == outcome(calls[1])
            except AssertionError as error:
                raise AssertionError(f"mutant {number}\n{first.log()}\n{second.log()}") from error
            ends["ran" if "requests ended" in reason else "refused"] += 1
        assert first.stop() == second.stop() == 0
    assert ends["ran"] > MUTANTS / 20 and ends["refused"] > MUTANTS / 2, ends
