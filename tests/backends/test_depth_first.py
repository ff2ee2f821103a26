"""Kernels that go through several stages a band at a time give the answers of those stages one after another."""

import os
import random

import numpy as np
import pytest

from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.loop.kernels import ARENA, STAGE
from graphkiln.ir import Module, TensorType
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.types import F32
from graphkiln.passes.loop.cpu import tuning
from support.gpu_programs import convolution, max_pool, normal
from support.programs import ISAS, assert_agrees, assert_same, build, no_host, on_cpu, type_of, use_isa

SEEDS = range(*map(int, os.environ.get("GRAPHKILN_FUZZ_SEEDS", "0:12").split(":")))


@pytest.fixture
def small_images(monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_SHARE_OF_L2_IN_BANDS", 0)
    monkeypatch.setattr(tuning, "FEWEST_LINES_IN_BANDS", 0)
    monkeypatch.setattr(tuning, "BAND_SHARE_OF_L2", 0.005)


def convolve(b, x, window, filters, stride=1, dilation=1, *, depthwise=False):
    channels = x.shape[-1]
    (w,) = normal((*[window] * (x.rank - 2), 1 if depthwise else channels, filters), seed=filters)
    w = b.constant(w / np.float32(np.sqrt(w.size / filters)))
    return b.max(convolution(stride, dilation, channels if depthwise else 1)(b, x, w), -1)


def mobile_block(b, x):
    wide = convolve(b, convolve(b, x, 1, 24), 3, 24, depthwise=True)
    return b.add(x, convolve(b, wide, 1, x.shape[-1]))


def random_layer(b, x, earlier, rng):
    kind, stride = rng.choice(["dense", "dense", "depthwise", "pad", "skip", "pool"]), rng.choice([1, 1, 1, 2, 3])
    window, dilation = rng.choice([1, 1, 2, 3, 5]), rng.choice([1, 1, 2, 7])
    if kind == "pad":  # which may crop too
        low = (0, *(rng.randint(-1, 4) for _ in x.shape[2:]), 0)
        return b.pad(x, low, (x.shape[0], *(extent + rng.randint(0, 5) for extent in x.shape[1:-1]), x.shape[-1]), 1)
    if kind == "skip":
        return b.add(x, b.exp(rng.choice([y for y in earlier if y.shape == x.shape])))
    if kind == "pool" and x.rank == 4:
        return max_pool(b, x)
    if kind == "depthwise" and x.rank < 5:
        return convolve(b, x, window, x.shape[-1], stride, dilation, depthwise=True)
    return convolve(b, x, min(window, 7 - x.rank), rng.choice([4, 8, 18]), stride, dilation)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_chains(seed, small_images, monkeypatch):
    use_isa(monkeypatch, ISAS[seed % 3])
    rng = random.Random(seed)

    def chain(b, x):
        values = [convolve(b, convolve(b, x, 1, 8), 1, 18)]
        for _ in range(rng.randint(1, 5)):
            values.append(random_layer(b, values[-1], values, rng))
        return values[-1]

    shape = (rng.choice([1, 1, 3]), *rng.choice([(23, 11), (31, 6), (150,), (9, 4, 5)]), 6)
    unknown = [axis for axis in range(len(shape) - 1) if rng.random() < 0.3]
    other = tuple(rng.randint(1, 2 * extent) if axis in unknown else extent for axis, extent in enumerate(shape))
    calls = [normal(shape), normal(other, seed=1)]
    executable = assert_agrees(build(chain, type_of(calls[0][0], unknown)), *calls, tolerance=1e-4)
    assert STAGE.name in executable.text("loop")


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_any_size_on_any_number_of_threads(threads, small_images):
    function = build(mobile_block, type_of(np.zeros((1, 1, 1, 8), np.float32), [0, 1, 2]))
    executable, reference = on_cpu(function, threads=threads), ReferenceExecutable(function, no_host)
    assert executable.text("loop").count(STAGE.name) == 3
    for shape in [(1, 1, 1), (3, 40, 9), (1, 2, 300), (0, 5, 5), (2, 0, 5), (2, 5, 0), (1, 97, 13)]:
        (x,) = normal((*shape, 8))
        assert_same(executable.run(x)[0], reference.run(x)[0], 1e-5)


def test_a_nan_stays_in_its_own_windows(small_images):
    (x,) = normal((2, 30, 9, 8))
    x[0, -1, 4, 0] = np.nan
    assert_agrees(build(mobile_block, x), [x], [np.zeros_like(x)], tolerance=1e-5)


@pytest.mark.parametrize(
    "mix",
    [
        lambda b, y: b.pad(y, (1, 0, 0, 0), y.shape),
        lambda b, y: b.slice(y, (0, 19, 0, 0), y.shape, (1, -1, 1, 1)),
        lambda b, y: b.transpose(y, (1, 0, 2, 3)),
        lambda b, y: b.transpose(y, (0, 2, 1, 3)),
        lambda b, y: b.slice(y, (0, 3, 0, 0), (20, 1, 20, 8)),
    ],
    ids=["shifted images", "upside down", "images as lines", "columns as lines", "one line"],
)
def test_a_reader_that_does_not_go_down_the_lines(mix, small_images):
    def body(b, x):
        y = convolve(b, x, 1, 8)
        return b.add(b.exp(y), mix(b, y))

    (x,) = normal((20, 20, 20, 8))
    assert_agrees(build(body, x), [x], tolerance=1e-5)


def test_a_long_chain_over_a_large_image_keeps_few_images():
    def blocks(b, x):
        for _ in range(100):
            x = mobile_block(b, x)
        return x

    module = Module({"main": build(blocks, TensorType((1, 1000, 200, 8), F32))})
    run_passes(module, "cpu-kernels")
    assert module.main.attrs[ARENA] <= 3 * 1000 * 200 * 8 * 4
