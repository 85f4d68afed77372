"""Array code with slices, broadcasts and reductions, for everyday.py. Each builds a step, as a workload does."""

from typing import Any

from workloads import Step, classes, uniform


def data(T: Any, *shape: int, seed: int = 0) -> Any:
    return uniform(T, "cpu", *shape, low=-1, seed=seed)


def heat_stencil(T: Any) -> Step:
    u = data(T, 512, 512)

    def step() -> Any:
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        return u[9, 9]

    return step


def n_body(T: Any) -> Step:
    position = data(T, 400, 3)

    def step() -> Any:
        gap = position[None] - position[:, None]
        return (gap * ((gap**2).sum(-1, keepdim=True) + 0.01) ** -1.5).sum(1).abs().mean()

    return step


def k_means(T: Any) -> Step:
    points, centres = data(T, 4000, 16), data(T, 12, 16, seed=1)

    def step() -> Any:
        nearest = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
        return T.zeros(12, 16).index_add_(0, nearest, points).abs().sum()

    return step


def mandelbrot(T: Any) -> Step:
    real, imag = data(T, 200, 200), data(T, 200, 200, seed=1)

    def step() -> Any:
        x, y, count = real, imag, T.zeros(200, 200, dtype=T.int64)
        for _ in range(20):
            inside = x * x + y * y < 4
            x, y = T.where(inside, x * x - y * y + real, x), T.where(inside, 2 * x * y + imag, y)
            count += inside
        return count.sum()

    return step


def standardise_columns(T: Any) -> Step:
    x = data(T, 5000, 100)
    return lambda: ((x - x.mean(0)) / x.std(0)).abs().amax()


def transposed_sum(T: Any) -> Step:
    x = data(T, 1024, 1024)
    return lambda: (x + x.t()).t().contiguous()[3, 5]


def image_bytes(T: Any) -> Step:
    images = (data(T, 32, 64, 64, 3) * 127 + 128).to(T.uint8)
    mean = data(T, 3, 1, 1)
    return lambda: ((images.permute(0, 3, 1, 2).float() / 255 - mean) / 0.25).mean()


def float64_series(T: Any) -> Step:
    x = data(T, 200_000).double()
    return lambda: (x.sin() * (-x * x).exp() + (x.abs() + 1).log()).cumsum(0)[-1]


def element_loop(T: Any) -> Step:
    table = T.zeros(40)

    def step() -> Any:
        for i in range(1, 40):
            table[i] = table[i - 1] * 0.5 + i
        return table[-1]

    return step


def option_prices(T: Any) -> Step:
    spot, years = data(T, 6_000_000) + 2, data(T, 6_000_000, seed=1) + 1.5

    def step() -> Any:
        spread = 0.3 * years.sqrt()
        upper = ((spot / 2).log() + 0.065 * years) / spread
        return (spot * (upper * 0.7071).erf() - 2 * (-0.02 * years).exp() * ((upper - spread) * 0.7071).erf()).mean()

    return step


def game_of_life(T: Any) -> Step:
    board = (data(T, 512, 512) > 0).int()

    def step() -> Any:
        around = sum(board.roll((i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
        return ((around == 3) | ((board == 1) & (around == 2))).sum()

    return step


def nearest_neighbours(T: Any) -> Step:
    known, queries, labels = data(T, 5000, 32), data(T, 200, 32, seed=1), data(T, 5000, seed=2)

    def step() -> Any:
        distances = (queries**2).sum(1, keepdim=True) - 2 * queries @ known.T + (known**2).sum(1)
        return labels[distances.topk(5, largest=False).indices].abs().mean()

    return step


def lookup(T: Any) -> Step:
    table, columns = data(T, 1000, 1000), classes(T, "cpu", 1000, 1000, 1000)
    return lambda: table.gather(1, columns).abs().mean()


PROGRAMS = (
    heat_stencil,
    n_body,
    k_means,
    mandelbrot,
    standardise_columns,
    transposed_sum,
    image_bytes,
    float64_series,
    element_loop,
    option_prices,
    game_of_life,
    nearest_neighbours,
    lookup,
)
