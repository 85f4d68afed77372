from . import COMPLEX, FLOATING, REAL, Device, DType, Op, T, case, raises

HERE = {"dtype": DType(), "device": Device()}


def draws(name, cases, dtypes, *errors):
    """`test_random.py` checks the distributions."""
    return Op(name, None, cases, dtypes, errors, derivatives=0, random=True)


def of_size(name):
    cases = [case(2, 3, **HERE), case((), **HERE), case(size=(0, 2), **HERE)]
    whole = raises(NotImplementedError, "int64", 2, dtype=DType("int64"))
    return draws(name, cases, FLOATING + COMPLEX, raises(RuntimeError, "-1", -1), whole)


def weights(*shape):
    return T(*shape, low=0.1, high=0.9)


LIKE = [case(T(2, 3)), case(T()), case(T(0, 2))]

OPS = [
    of_size("rand"),
    of_size("randn"),
    draws("rand_like", LIKE, FLOATING + COMPLEX),
    draws("randn_like", LIKE, FLOATING + COMPLEX),
    draws(
        "randint",
        [case(5, (2, 3), **HERE), case(2, 9, (), **HERE), case(low=0, high=2, size=(0,))],
        REAL,
        raises(RuntimeError, "3 and 3", 3, 3, (1,)),
        raises(RuntimeError, "uint8 cannot hold", 300, (1,), dtype=DType("uint8")),
    ),
    draws("randint_like", [case(T(2, 3), 5), case(T(4), 1, 3)], REAL),
    draws(
        "randperm",
        [case(9, **HERE), case(0)],
        REAL,
        raises(RuntimeError, "-1", -1),
        raises(RuntimeError, "uint8 cannot hold", 300, dtype=DType("uint8")),
    ),
    draws(
        "normal",
        [case(T(2, 3), weights(3)), case(T(3), 2.0), case(1.0, weights(3)), case(T(3)), case(0.0, 1.0, (2,), **HERE)],
        FLOATING,
        raises(RuntimeError, "at least 0", T(2), -1.0),
        raises(RuntimeError, "at least 0", 0.0, T.of([1, -1])),
    ),
    draws(
        "bernoulli",
        [case(weights(2, 3)), case(weights()), case(weights(0)), case(T(3), 0.5)],
        FLOATING,
        raises(RuntimeError, r"\[0, 1\]", T.of([0.5, 1.5])),
    ),
    draws(
        "multinomial",
        [case(weights(5), 1), case(weights(2, 5), 5), case(weights(2, 3), 7, True), case(weights(0, 3), 2)],
        FLOATING,
        raises(RuntimeError, "4 of 3", weights(3), 4),
        raises(RuntimeError, "not all 0", T.of([0, 0]), 1),
        raises(RuntimeError, "at least 0", T.of([2, -1, 1]), 2),
        raises(RuntimeError, "finite", T.of([1, float("nan")]), 1),
    ),
    draws(
        "Tensor.uniform_", [*LIKE, case(T(3), -1, 1)], FLOATING + COMPLEX, raises(RuntimeError, "1 and 0", T(2), 1, 0)
    ),
    draws("Tensor.random_", [case(T(2, 3), 5), case(T(), 1, 3)], REAL, raises(RuntimeError, "3 and 3", T(2), 3, 3)),
    draws("Tensor.exponential_", [*LIKE, case(T(3), 2.0)], FLOATING, raises(RuntimeError, "-1", T(2), -1)),
    draws("Tensor.normal_", [*LIKE, case(T(3), 1, std=2)], FLOATING + COMPLEX, raises(RuntimeError, "-1", T(2), 0, -1)),
    draws(
        "Tensor.bernoulli_",
        [*LIKE, case(T(2, 3), T(3, low=0, high=1, dtype="float32"))],
        REAL,
        raises(RuntimeError, "1.5", T(2), 1.5),
    ),
]
