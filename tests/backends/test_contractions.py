"""Matmul and convolution give the reference's answers at every tile edge, on every vector width."""

import os
import random

import ml_dtypes
import numpy as np
import pytest

from graphkiln.ir import dims
from support.programs import ISAS, assert_agrees, build, type_of, use_isa

SEEDS = range(*map(int, os.environ.get("GRAPHKILN_FUZZ_SEEDS", "0:60").split(":")))
TOLERANCES = {
    np.float32: 2e-5,
    np.float64: 1e-12,
    np.float16: 4e-3,
    ml_dtypes.bfloat16: 3e-2,
    np.int32: 0,
    np.complex64: 2e-5,
}
DTYPES = [np.float32] * 8 + [*TOLERANCES]


def draw(seed, shape, dtype):
    numbers = np.random.default_rng(seed)
    values = 3 * numbers.normal(size=shape)
    return (values + 1j * numbers.normal(size=shape) if dtype == np.complex64 else values).astype(dtype)


def with_epilogue(b, y, rng):
    if rng.random() < 0.3 or y.dtype.kind == "c":
        return y
    y = b.max(b.add(y, b.cast(b.iota(y.shape[-1:]), y.dtype)), 0)
    return b.transpose(y, rng.sample(range(y.rank), y.rank)) if rng.random() < 0.3 else y


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_matmul(seed, monkeypatch):
    use_isa(monkeypatch, ISAS[seed % 3])
    rng = random.Random(seed)
    dtype, batch = rng.choice(DTYPES), rng.choice([(), (), (3,), (2, 2)])
    shared, flipped = rng.random() < 0.5, rng.random() < 0.2
    choices = [[1, 2, 3, 5, 6, 7, 13, 49, 300], [1, 3, 4, 17, 64, 1500, 5000], [1, 2, 3, 16, 24, 48, 64, 100, 130]]
    unknown = [rng.random() < 0.35 for _ in choices]
    sizes = [[rng.choice(options) for options in choices]]
    sizes += [[rng.choice([0, *c]) if free else n for c, free, n in zip(choices, unknown, sizes[0])] for _ in range(3)]
    calls = [
        [
            draw(1, (*batch, k, m) if flipped else (*batch, m, k), dtype),
            draw(2, (*(() if shared else batch), k, n), dtype),
        ]
        for m, k, n in sizes
    ]

    def symbolic(array, flags):
        return type_of(array, [array.ndim - 2 + axis for axis, free in enumerate(flags) if free])

    def body(b, x, w):
        w = b.constant(calls[0][1]) if w.tensor_type.is_static and rng.random() < 0.6 else w
        return with_epilogue(b, b.matmul(b.move_axis(x, -1, -2) if flipped else x, w), rng)

    left = symbolic(calls[0][0], unknown[1::-1] if flipped else unknown[:2])
    assert_agrees(build(body, left, symbolic(calls[0][1], unknown[1:])), *calls, tolerance=10 * TOLERANCES[dtype])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_convolution(seed, monkeypatch):
    use_isa(monkeypatch, ISAS[seed % 3])
    rng = random.Random(seed)
    dtype, rank = rng.choice(DTYPES), rng.choice([1, 2, 2, 2, 2, 3])
    groups, channels, filters = rng.choice(
        [
            (1, 3, 32),
            (1, 16, 24),
            (1, 40, 70),
            (1, 400, 64),
            (3, 5, 7),
            (2, 16, 16),
            (32, 1, 1),
            (20, 1, 1),
            (5, 1, 2),
            (1, 1, 1),
        ]
    )
    window, strides, dilations = (
        [rng.choice(c) for _ in range(rank)] for c in ([1, 2, 3, 3, 5], [1, 1, 1, 2], [1, 1, 1, 2])
    )
    if rng.random() < 0.3:
        window, strides, dilations = [3] * rank, [1] * rank, [1] * rank
    low, high = ([rng.choice([0, k // 2, k // 2, 2]) for k in window] for _ in range(2))
    unknown = [axis for axis in range(rank + 1) if rng.random() < 0.25]
    extents = [[1, 1, 2], *[[3, 7, 9, 14] if rank > 1 else [9, 50, 700]] * rank]
    first = [rng.choice(options) for options in extents]
    shapes = [first, [rng.choice(options) if axis in unknown else first[axis] for axis, options in enumerate(extents)]]
    weights = draw(2, (*window, channels, groups * filters), dtype)
    calls = [[draw(1, (*shape, groups * channels), dtype), weights] for shape in shapes]

    def body(b, x, w):
        axes = zip(x.shape[1:], window, strides, dilations, low, high)
        size = [dims.maximum((n + lo + hi - (k - 1) * d - 1) // s + 1, 0) for n, k, s, d, lo, hi in axes]
        w = b.constant(weights) if rng.random() < 0.7 else w
        return with_epilogue(
            b, b.conv(x, w, strides=strides, dilations=dilations, low=low, size=size, groups=groups), rng
        )

    assert_agrees(build(body, type_of(calls[0][0], unknown), weights), *calls, tolerance=10 * TOLERANCES[dtype])


def test_a_convolution_whose_channels_or_window_only_run_time_knows():
    def body(b, x, w):
        x = b.require_shape(x, (*x.shape[:-1], w.shape[-2]))
        return b.conv(x, w, strides=(1, 1), dilations=(1, 1), low=(1, 1), size=(6, 6))

    x, w = draw(1, (1, 6, 6, 9), np.float32), draw(2, (3, 3, 9, 20), np.float32)
    for unknown in [(2, 3), (0, 1)]:
        assert_agrees(build(body, x, type_of(w, unknown)), [x, w], tolerance=1e-5)
