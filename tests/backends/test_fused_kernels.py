"""Random programs of views, arithmetic and reductions give the reference's answers, however they are fused."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphkiln._options import GUARD_SETTING
from graphkiln.dialects.prim import scalars
from graphkiln.ir import dims
from graphkiln.ir.types import I32
from support.programs import ISAS, assert_agrees, build, on_cpu, type_of, use_isa

SEEDS = range(*map(int, os.environ.get("GRAPHKILN_FUZZ_SEEDS", "0:120").split(":")))
EXTENTS = [1, 1, 2, 3, 4, 5, 8, 16, 17, 32, 40, 64, 70]


def transpose(b, x, rng):
    return b.transpose(x, rng.sample(range(x.rank), x.rank))


def merge_axes(b, x, rng):
    axis = rng.randrange(x.rank)
    return b.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]))


def reshuffle_axes(b, x, rng):
    return b.reshape(x, rng.sample(x.shape, x.rank))


def repeat(b, x, rng):
    axis = rng.randrange(x.rank + 1)
    before, after = x.shape[:axis], x.shape[axis:]
    return b.broadcast(b.reshape(x, (*before, 1, *after)), (*before, rng.choice([2, 3]), *after)) if x.rank < 4 else x


def cut(b, x, rng):
    axis, step = rng.randrange(x.rank), rng.choice([1, 1, 2, -1])
    extent = x.shape[axis]
    if step == -1:
        return b.slice_axis(x, axis, extent - 1, extent, -1)
    return b.slice_axis(x, axis, extent // 3, dims.ceildiv(extent - extent // 3, step), step)


def pad(b, x, rng):
    low, step = ([rng.choice(choices) for _ in x.shape] for choices in ([0, 0, 1, 2, -1], [1, 1, 1, 1, 2]))
    return b.pad(x, low, [extent * s + rng.choice([0, 0, 3]) for extent, s in zip(x.shape, step)], 0.25, step)


def pool(b, x, rng):
    axis, stride = rng.randrange(x.rank), rng.choice([1, 2])
    window, strides, low = (
        [value if a == axis else other for a in range(x.rank)] for value, other in [(3, 1), (stride, 1), (1, 0)]
    )
    counts = [dims.ceildiv(extent, s) for extent, s in zip(x.shape, strides)]
    windows = b.windows(x, window, strides, [1] * x.rank, low, counts, -1.0)
    return b.reduce(windows, range(x.rank, 2 * x.rank), rng.choice(["max", "add"]))


def _some_axes(x, rng):
    return [x.rank - 1] if rng.random() < 0.5 else rng.sample(range(x.rank), rng.randint(1, x.rank))


def reduce(b, x, rng):
    total = b.reduce(x, _some_axes(x, rng), rng.choice(["add", "max", "min_number"]), keep_dims=x.rank < 3)
    return b.apply(scalars.TANH, b.mul(total if total.rank else b.reshape(total, (1,)), 0.125))


def softmax(b, x, rng):
    axes = _some_axes(x, rng)
    powers = b.apply(scalars.EXP, b.sub(x, b.reduce(x, axes, "max_number", keep_dims=True)))
    return b.div(powers, b.reduce(powers, axes, keep_dims=True))


def concat(b, x, rng):
    return b.concat([x, b.apply(scalars.SIGMOID, x)], rng.randrange(x.rank))


def gather(b, x, rng):
    axis = rng.randrange(x.rank)
    indices = b.sub(b.mul(b.iota((dims.minimum(x.shape[axis] * 2, 19),), dtype=I32), 3), 2)
    return b.gather(x, indices, axis)


def arithmetic(b, x, rng):
    position = b.cast(b.iota(x.shape, rng.randrange(x.rank), I32), x.dtype)
    return b.add(b.apply(rng.choice([scalars.TANH, scalars.ERF, scalars.NEG]), x), b.mul(position, 2**-7))


def project(b, x, rng):
    if x.rank < 2 or not isinstance(x.shape[-1], int):
        return x
    weights = np.random.default_rng(rng.randrange(99)).normal(size=(x.shape[-1], rng.choice(EXTENTS)))
    return b.matmul(x, b.constant(weights / max(x.shape[-1], 1), x.dtype))


def scan(b, x, rng):
    return b.scan(x, rng.randrange(x.rank), "max")


STEPS = [transpose, merge_axes, reshuffle_axes, repeat, cut, pad, pool, reduce, softmax, concat, gather, project, scan]
STEPS += [arithmetic] * 3


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sampled(2)
def test_a_random_program(seed, monkeypatch):
    use_isa(monkeypatch, ISAS[seed % 3])
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    shape = [rng.choice(EXTENTS) for _ in range(rng.randint(1, 3))]
    unknown = [axis for axis in range(len(shape)) if rng.random() < 0.35]
    dtype = np.float64 if seed % 7 == 0 else np.float32
    shapes = [[rng.choice([0, *EXTENTS]) if axis in unknown else n for axis, n in enumerate(shape)] for _ in range(4)]
    calls = [[numbers.normal(size=size).astype(dtype)] for size in [shape, *shapes]]

    def body(b, x):
        values = [x]
        for _ in range(rng.randint(2, 7)):
            value = rng.choice(STEPS)(b, values[-1], rng)
            alike = [other for other in values if other.shape == value.shape]
            values.append(b.add(value, rng.choice(alike)) if alike and rng.random() < 0.4 else value)
        return [values[-1], *rng.sample(values, rng.choice([0, 0, 1]))]

    assert_agrees(build(body, type_of(calls[0][0], unknown)), *calls, tolerance=2e-4)


@pytest.mark.parametrize("isa", ISAS)
def test_either_side_may_broadcast_at_run_time(isa, monkeypatch):
    use_isa(monkeypatch, isa)
    numbers = np.random.default_rng(0)
    pairs = [((3, 37), (3, 37)), ((1, 37), (3, 1)), ((3, 1), (3, 70)), ((1, 1), (2, 5)), ((0, 1), (1, 4))]
    calls = [[numbers.normal(size=shape).astype(np.float32) for shape in pair] for pair in pairs]
    assert_agrees(build(lambda b, x, y: b.sub(x, y), *(type_of(a, (0, 1)) for a in calls[0])), *calls)


@pytest.mark.parametrize(("shape", "axis"), [((1 << 23,), 0), ((1 << 19, 16), 0), ((2, 1 << 22), 1)])
def test_a_long_sum_keeps_its_small_terms(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    assert_agrees(build(lambda b, x: b.reduce(x, [axis]), x), [x], tolerance=5e-5)


def test_a_chain_too_long_for_one_kernel():
    def body(b, x):
        for step in range(1500):
            x = b.add(x, step % 3)
        return x

    x = np.arange(5, dtype=np.int32)
    assert_agrees(build(body, x), [x])


def test_equal_kernels_share_their_code_whatever_their_symbols():
    x = np.ones((2, 3), np.float32)
    function = build(lambda b, *xs: [b.apply(scalars.EXP, x) for x in xs], type_of(x, [0]), type_of(x, [0]))
    assert on_cpu(function).text("llvm").count("noinline") == 1


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_and_puts_nan_last(dtype, descending):
    x = np.random.default_rng(0).integers(0, 9, (5, 131)).astype(dtype)
    if dtype == np.float32:
        x[x == 3] = np.nan
    function = build(lambda b, x: b.argsort(x, descending=descending), type_of(x, (0, 1)))
    assert_agrees(function, [x], [x[:, :1].copy()], [x[:, :0].copy()])


@pytest.mark.parametrize("combine", ["assign", "add", "max"])
def test_scatter_goes_in_order_and_drops_rows_out_of_range(combine):
    numbers = np.random.default_rng(0)
    x, updates = (numbers.normal(size=(rows, 21)).astype(np.float32) for rows in (4, 6))
    indices = np.array([2, -1, 0, 2, 4, 2], np.int32)
    assert_agrees(build(lambda b, *xs: b.scatter(*xs, combine), x, indices, updates), [x, indices, updates])


def test_views_of_an_empty_tensor():
    x = np.ones((2, 1, 0, 3), np.float32)
    assert_agrees(build(lambda b, x: b.apply(scalars.EXP, b.reshape(x, (1, 6, 0))), x), [x])


@pytest.mark.parametrize("combine", ["add", "max"])
@pytest.mark.parametrize(("shape", "axes", "unknown"), [((1, 90, 100, 8), [1, 2], []), ((3, 9000, 8), [0, 1], [0])])
def test_a_reduction_in_two_stages(shape, axes, unknown, combine):
    x = np.random.default_rng(0).integers(-1000, 1000, shape, np.int32)
    function = build(lambda b, x: b.reduce(b.mul(x, x), axes, combine), type_of(x, unknown))
    assert assert_agrees(function, [x], *([[x[:0]]] if unknown else [])).text("loop").count("loop.kernel") == 2


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("seed", range(1000, 1008))
def test_a_random_program_between_guard_pages(seed, side, monkeypatch):
    monkeypatch.setenv(GUARD_SETTING, side)
    test_a_random_program(seed, monkeypatch)


@pytest.mark.parametrize(("side", "start"), [("before", -1), ("after", 2)])
def test_guard_pages_catch_a_kernel_that_strays(side, start):
    script = f"""
import numpy as np
from graphkiln._options import Options
from graphkiln.backends.backend import open_backend
from graphkiln.dialects.prim.views import SLICE
from support.programs import build, no_host, planned_for
x = np.ones(10, np.float32)
backend = open_backend(Options(threads=1).with_defaults())
module = planned_for(backend, build(lambda b, x: b.mul(b.slice(x, (1,), (9,)), 3), x))
next(op for op in module.walk() if op.kind is SLICE).attrs["start"] = ({start},)  # after the verifier has run
backend.compile(module, no_host).run(x)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    for setting, status in (("", 0), (side, -signal.SIGSEGV)):
        ran = subprocess.run([sys.executable, "-c", script], env=environment | {GUARD_SETTING: setting})
        assert ran.returncode == status


@pytest.mark.parametrize(("dtype", "low", "width"), [("float64", 5, 10), ("float64", 4, 8), ("float32", 9, 16)])
def test_padding_that_fills_a_whole_register_of_a_step(dtype, low, width):
    x = np.arange(1, 1 + 20 * (width - low), dtype=dtype).reshape(4, 5, -1)
    assert_agrees(build(lambda b, x: b.pad(x, (0, 3, low), (4, 8, width)), type_of(x)), [x])
