"""Write seeded matmul and convolution shapes as cases for race.py: make_kernels.py OUT_DIR [COUNT [SEED]]

About half of the extents are ones that real networks use. The others are awkward: odd, prime, or just off a tile.
"""

from __future__ import annotations

import argparse
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from freezing import Model, normal, tf, write_case
from numpy.random import Generator

# Below the least, a race times only the cost of a call.
LEAST_FLOPS, MOST_FLOPS = 2e5, 4e9


def pick(rng: Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def extent(rng: Generator, low: int, high: int, *usual: int) -> int:
    return int(pick(rng, *usual) if rng.random() < 0.5 else math.exp(rng.uniform(math.log(low), math.log(high))))


def matmul(rng: Generator) -> tuple[str, int, Model]:
    m = extent(rng, 1, 2048, 1, 1, 4, 32, 128, 512)
    k, n = (extent(rng, 8, 4096, 64, 256, 768, 1024, 3072) for _ in range(2))
    w, flipped = normal(rng, k, n, scale=k**-0.5), rng.random() < 0.2
    model = (lambda x: tf.matmul(x, w.T if flipped else w, transpose_b=flipped)), [normal(rng, m, k)]
    return f"matmul_{m}x{k}x{n}" + "_t" * flipped, 2 * m * k * n, model


def batch_matmul(rng: Generator) -> tuple[str, int, Model]:
    """Neither side is constant, as in attention."""
    batch, flipped = extent(rng, 1, 64, 1, 12, 16), rng.random() < 0.5
    m, k, n = (extent(rng, 3, 512, 32, 64, 128, 384) for _ in range(3))
    arrays = [normal(rng, batch, m, k), normal(rng, batch, *((n, k) if flipped else (k, n)))]
    model = (lambda x, y: tf.matmul(x, y, transpose_b=flipped)), arrays
    return f"batch_matmul_{batch}x{m}x{k}x{n}" + "_t" * flipped, 2 * batch * m * k * n, model


def convolution(rng: Generator, *, depthwise: bool = False) -> tuple[str, int, Model]:
    batch, size = pick(rng, 1, 1, 1, 3, 8), extent(rng, 7, 230, 7, 14, 28, 56, 112)
    depth = extent(rng, 3, 600, *[3] * (not depthwise), 32, 64, 128, 256)
    filters = 1 if depthwise else extent(rng, 1, 600, 32, 64, 128, 256)
    window = (
        pick(rng, (3, 3), (3, 3), (5, 5), (7, 7))
        if depthwise or rng.random() < 0.6
        else pick(rng, (1, 1), (1, 1), (1, 7))
    )
    stride, padding = pick(rng, 1, 1, 2), pick(rng, "SAME", "SAME", "VALID")
    w = normal(rng, *window, depth, filters, scale=0.1)
    convolve = tf.nn.depthwise_conv2d if depthwise else tf.nn.conv2d
    name = f"{batch}x{size}x{size}x{depth}_{window[0]}x{window[1]}x{filters}_s{stride}_{padding.lower()}"
    model = (lambda x: convolve(x, w, [1, stride, stride, 1], padding)), [normal(rng, batch, size, size, depth)]
    flops = 2 * batch * (size // stride) ** 2 * w.size if batch * size**2 * depth < 2**23 else 0
    return f"{'depthwise' if depthwise else 'conv'}_{name}", flops, model


def depthwise(rng: Generator) -> tuple[str, int, Model]:
    return convolution(rng, depthwise=True)


def main(out: str, count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    mix = itertools.cycle([*[matmul, convolution] * 3, convolution, batch_matmul, batch_matmul, depthwise])
    for number, draw in zip(range(count), mix):
        name, flops, model = draw(rng)
        while not LEAST_FLOPS <= flops <= MOST_FLOPS:
            name, flops, model = draw(rng)
        write_case(Path(out, f"{number:03}_{name}"), *model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out")
    parser.add_argument("count", nargs="?", type=int, default=100)
    parser.add_argument("seed", nargs="?", type=int, default=0)
    main(**vars(parser.parse_args()))
