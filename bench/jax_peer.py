#!/usr/bin/env python3
"""The main workloads rewritten for JAX, with each whole step under `jit`. It prints what measure.py does.

    jax_peer.py [WORKLOAD ...]

The weights are those of workloads.py, so the values can be compared.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from measure import measure
from workloads import WORKLOADS, Step

jax.config.update("jax_default_matmul_precision", "highest")

Weights = dict[str, Any]


def uniform(*shape: int, low: float = 0.0, high: float = 1.0, seed: int = 0) -> Any:
    return jnp.asarray(np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32))


def classes(count: int, *shape: int) -> Any:
    return jnp.asarray(np.random.default_rng(1).integers(0, count, shape))


def seeded(layers: dict[str, tuple[int, ...]], without_bias: str = "") -> Weights:
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items() if name != without_bias}
    weights = {}
    for seed, (name, shape) in enumerate(sorted(shapes.items())):
        bound = float(np.prod(shape[1:])) ** -0.5
        weights[name] = uniform(*shape, low=-bound, high=bound, seed=seed) if shape[1:] else jnp.full(shape, 0.1, "f")
    return weights


def linear(weights: Weights, name: str, x: Any) -> Any:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def stateful(advance: Callable[..., tuple[Any, Any]], state: Any, *inputs: Any) -> Step:
    compiled = jax.jit(advance, donate_argnums=0)

    def step() -> Any:
        nonlocal state
        state, result = compiled(state, *inputs)
        return result

    return step


def sgd(rate: float, momentum: float = 0.0) -> Callable[..., Any]:
    def update(weight: Any, gradient: Any, first: Any, second: Any, _count: Any) -> Any:
        velocity = momentum * first + gradient if momentum else gradient
        return weight - rate * velocity, velocity if momentum else first, second

    return update


def adamw(rate: float) -> Callable[..., Any]:
    def update(weight: Any, gradient: Any, first: Any, second: Any, count: Any) -> Any:
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        change = first / (1 - 0.9**count) / (jnp.sqrt(second / (1 - 0.999**count)) + 1e-8)
        return weight * (1 - rate * 0.01) - rate * change, first, second

    return update


def training(model: Callable[..., Any], weights: Weights, update: Callable[..., Any], x: Any, labels: Any) -> Step:
    def loss_of(weights: Weights, x: Any, labels: Any) -> Any:
        return -jnp.take_along_axis(jax.nn.log_softmax(model(weights, x)), labels[:, None], 1).mean()

    def advance(state: Any, x: Any, labels: Any) -> Any:
        count, slots = state
        loss, gradients = jax.value_and_grad(loss_of)({name: slot[0] for name, slot in slots.items()}, x, labels)
        slots = {name: update(slot[0], gradients[name], *slot[1:], count + 1) for name, slot in slots.items()}
        return (count + 1, slots), loss

    slots = {name: (weight, jnp.zeros_like(weight), jnp.zeros_like(weight)) for name, weight in weights.items()}
    return stateful(advance, (jnp.zeros(()), slots), x, labels)


def scalar_sgd() -> Step:
    def advance(weight: Any, factor: Any) -> Any:
        loss, gradient = jax.value_and_grad(lambda w: ((w * factor - 12.0) ** 2).sum())(weight)
        return weight - 1e-4 * gradient, loss

    return stateful(advance, jnp.array([7.0]), jnp.array([3.0]))


def elementwise_chain() -> Step:
    def advance(c: Any, a: Any, b: Any) -> Any:
        c = a * b / c.mean()
        return c, c[7, 7]

    return stateful(advance, jnp.ones((1000, 1000)), uniform(1000, 1000, seed=1), uniform(1000, 1000, seed=2))


def softmax_regression() -> Step:
    return training(
        lambda w, x: linear(w, "0", x), seeded({"0": (10, 784)}), sgd(0.01), uniform(100, 784), classes(10, 100)
    )


def gelu(x: Any) -> Any:
    return jax.nn.gelu(x, approximate=False)


def mlp_adamw() -> Step:
    def model(weights: Weights, x: Any) -> Any:
        return linear(weights, "4", gelu(linear(weights, "2", gelu(linear(weights, "0", x)))))

    weights = seeded({"0": (512, 784), "2": (512, 512), "4": (10, 512)})
    return training(model, weights, adamw(1e-5), uniform(128, 784), classes(10, 128))


LENET = {"0": (6, 1, 3, 3), "3": (16, 6, 3, 3), "7": (120, 576), "9": (84, 120), "11": (10, 84)}


def lenet(weights: Weights, x: Any) -> Any:
    for name in "03":
        x = jax.lax.conv(x, weights[f"{name}.weight"], (1, 1), "VALID") + weights[f"{name}.bias"][:, None, None]
        x = jax.lax.reduce_window(jax.nn.relu(x), -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    x = jax.nn.relu(linear(weights, "7", x.reshape(len(x), -1)))
    return linear(weights, "11", jax.nn.relu(linear(weights, "9", x)))


def lenet_train() -> Step:
    return training(lenet, seeded(LENET), sgd(0.01, 0.9), uniform(64, 1, 32, 32), classes(10, 64))


def lenet_infer() -> Step:
    compiled, weights, image = jax.jit(lambda w, x: lenet(w, x).sum()), seeded(LENET), uniform(1, 1, 32, 32)
    return lambda: compiled(weights, image)


def transformer_train() -> Step:
    width, heads, length, batch, vocabulary = 128, 4, 64, 16, 256
    block = {"norm1": (width,), "norm2": (width,), "qkv": (3 * width, width), "out": (width, width)}
    block |= {"mlp.0": (4 * width, width), "mlp.2": (width, 4 * width)}
    layers = {f"{depth}.{name}": shape for depth in "1234" for name, shape in block.items()}

    def norm(weights: Weights, name: str, x: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
        return centred * scale * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def model(weights: Weights, tokens: Any) -> Any:
        x = weights["0.weight"][tokens]
        for depth in "1234":
            parts = jnp.split(linear(weights, f"{depth}.qkv", norm(weights, f"{depth}.norm1", x)), 3, axis=2)
            mixed = jax.nn.dot_product_attention(*(p.reshape(batch, length, heads, -1) for p in parts), is_causal=True)
            x = x + linear(weights, f"{depth}.out", mixed.reshape(x.shape))
            hidden = gelu(linear(weights, f"{depth}.mlp.0", norm(weights, f"{depth}.norm2", x)))
            x = x + linear(weights, f"{depth}.mlp.2", hidden)
        return linear(weights, "5", x).reshape(-1, vocabulary)

    weights = seeded({"0": (vocabulary, width), **layers, "5": (vocabulary, width)}, without_bias="0")
    tokens = classes(vocabulary, batch, length)
    return training(model, weights, adamw(1e-4), tokens, tokens.reshape(-1))


BUILDERS = (scalar_sgd, elementwise_chain, softmax_regression, mlp_adamw, lenet_train, lenet_infer, transformer_train)

if __name__ == "__main__":
    for build in BUILDERS:
        if (name := build.__name__) in (sys.argv[1:] or [name]):
            print(json.dumps({"workload": name, **measure(build(), WORKLOADS[name], rounds=5)}), flush=True)
