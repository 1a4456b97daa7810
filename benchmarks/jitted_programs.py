"""Print the shortest time of each jitted program, in seconds, as JSON. It runs beside a jax."""

import json
import timeit

import jax
import jax.numpy as jnp
import numpy as np

CALLS = 40


def noise(*shape):
    return jnp.asarray(np.random.default_rng(shape).standard_normal(shape, "f4"))


def loss(layers, batch):
    for weights in layers:
        batch = jnp.tanh(batch @ weights)
    return (batch**2).mean()


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def convolve(images, kernel):
    layouts = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), "SAME", dimension_numbers=layouts)


def shortest_time(function, *arguments):
    compiled = jax.jit(function).lower(*arguments).compile()
    times = timeit.repeat(
        lambda: jax.block_until_ready(compiled(*arguments)), number=1, repeat=CALLS
    )
    return min(times)


def main():
    square, layers = noise(1024, 1024), [noise(256, 256)] * 3
    programs = {
        "Product of two 1024 x 1024 matrices": (jnp.matmul, square, square),
        "3 x 3 convolution, 8 images of 32 x 32 x 64": (
            convolve,
            noise(8, 32, 32, 64),
            noise(3, 3, 64, 64),
        ),
        "Gradient of 3 layers of 256, batch of 128": (jax.grad(loss), layers, noise(128, 256)),
        "Sum of a 1024 x 1024 matrix": (jnp.sum, square),
        "Sum of each of its rows": (lambda x: x.sum(1), square),
        "Sum of each of its columns": (lambda x: x.sum(0), square),
        "Maximum of each of its rows": (lambda x: x.max(1), square),
        "Softmax of its rows": (jax.nn.softmax, square),
        "Layer norm of its rows": (layer_norm, square),
        "Squared lengths of 100,000 vectors of 3": (lambda x: (x**2).sum(1), noise(100_000, 3)),
    }
    print(json.dumps({name: shortest_time(*program) for name, program in programs.items()}))


if __name__ == "__main__":
    main()
