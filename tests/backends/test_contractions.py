"""Matmul and convolution give the reference's answers at every tile edge, on every vector width."""

import os
import random

import ml_dtypes
import numpy as np
import pytest

from graphkiln.backends.reference import ReferenceExecutable
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.dialects.prim.contractions import CONV
from graphkiln.dialects.prim.scalars import CAST
from graphkiln.ir import Module, dims
from graphkiln.ir.types import BF16, F32
from graphkiln.passes.prim.hoist_strides import hoist_strides
from support.programs import ISAS, assert_agrees, build, listing_for, on_cpu, type_of, use_isa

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
@pytest.mark.sampled(2)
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


RIGHT_SIDES = {
    "transposed": lambda b, w: b.move_axis(w, -1, -2),
    "heads": lambda b, w: b.transpose(w, (1, 2, 0)),
    "every other column": lambda b, w: b.slice_axis(w, -1, 0, (w.shape[-1] + 1) // 2, 2),
    "padded and transposed": lambda b, w: b.move_axis(
        b.pad(w, (0, 2, 1), [w.shape[0], *(n + 3 for n in w.shape[1:])], 1), 1, 2
    ),
    "one row repeated": lambda b, w: b.broadcast(b.slice_axis(w, 1, 0, 1), w.shape),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sampled(3)
def test_a_matmul_packs_any_view_of_its_right_side(seed, monkeypatch):
    use_isa(monkeypatch, ISAS[seed % 3])
    rng = random.Random(seed)
    view, dtype = [*RIGHT_SIDES.values()][seed % len(RIGHT_SIDES)], rng.choice([np.float32] * 3 + [np.float64])
    choices = [[1, 3, 5], [1, 7, 16, 70], [3, 32, 50, 1100]]
    unknown, rows = [axis for axis in range(3) if rng.random() < 0.3], rng.choice([1, 9, 120, 280])
    first = [rng.choice(options) for options in choices]
    second = [rng.choice(choices[axis]) if axis in unknown else first[axis] for axis in range(3)]

    def body(b, x, w):
        w = view(b, w)
        left = b.broadcast(b.slice_axis(x, -1, 0, w.shape[1]), (w.shape[0], rows, w.shape[1]))
        return with_epilogue(b, b.matmul(left, w), rng)

    x = draw(1, (1, rows, 1103), dtype)
    calls = [[x, draw(2, shape, dtype)] for shape in (first, second)]
    assert_agrees(build(body, type_of(x), type_of(calls[0][1], unknown)), *calls, tolerance=10 * TOLERANCES[dtype])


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


def _same_convolution(shape, filters, unknown=()):
    x, weights = draw(1, shape, np.float32), draw(2, (3, 3, shape[-1], filters), np.float32)

    def body(b, x):
        y = b.conv(x, b.constant(weights), strides=(1, 1), dilations=(1, 1), low=(1, 1), size=x.shape[1:3])
        return b.max(y, -5)

    return x, build(body, type_of(x, unknown))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("shape", "filters", "tile"), [((2, 23, 30, 40), 70, 4), ((1, 10, 9, 200), 130, 2)])
def test_winograd_is_accurate(shape, filters, tile, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    x, function = _same_convolution(shape, filters)
    executable = on_cpu(function)
    assert f"tile = {tile}" in executable.text("loop") or isa
    (got,), (want,) = executable.run(x), ReferenceExecutable(function, None).run(x)
    assert np.abs(got - want).max() < 3e-6 * np.abs(want).max()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_winograd_keeps_a_value_that_is_not_finite_in_its_own_windows(value):
    x, function = _same_convolution((1, 17, 21, 32), 48, unknown=(0, 1, 2))
    spoiled = x.copy()
    spoiled[0, 9, 20, 31] = value
    executable = assert_agrees(function, [spoiled], [x], [x[:, :1, :2].copy()], [x[:0]], tolerance=5e-5)
    assert "loop.winograd" in executable.text("loop")


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("depth", [64, 37])
def test_bf16_is_multiplied_in_pairs_and_summed_in_f32(depth, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    x, w = (draw(1, shape, np.int32).astype(ml_dtypes.bfloat16) for shape in [(19, depth), (depth, 70)])
    function = build(lambda b, x, y: [b.matmul(x, y), b.matmul(x, b.constant(w))], type_of(x, [0]), w)
    assert 'packing = "bf16x2"' in assert_agrees(function, [x, w]).text("loop")


def test_zen_4_gets_the_bf16_dot_product_instruction():
    x = draw(1, (64, 64), ml_dtypes.bfloat16)
    function = build(lambda b, y: b.matmul(y, b.constant(x)), x)
    assert "vdpbf16ps" in listing_for(CpuTarget("avx512", 1 << 20, has_bf16=True), function, "asm")


@pytest.mark.parametrize("extent", [7, 8])
def test_hoisting_a_stride_keeps_the_result(extent):
    x, wide, narrow = (draw(1, shape, np.int32) for shape in [(2, extent, extent, 3), (3, 3, 3, 3), (1, 1, 3, 3)])

    def body(b, x):
        def conv(x, w, stride):
            size, low = [dims.ceildiv(extent, stride)] * 2, [len(w) // 2] * 2
            return b.conv(x, b.constant(w), strides=(stride, stride), dilations=(1, 1), low=low, size=size)

        y = b.add(conv(b.max(conv(x, wide, 1), b.constant([1, 2, 3], x.dtype)), narrow, 1), x)
        return [conv(y, narrow, 2), conv(y, -narrow, 2)]

    function = build(body, type_of(x, [0]))
    wanted = ReferenceExecutable(function, None).run(x)
    hoist_strides(Module({"main": function}))
    assert all(op.result.shape[1] == 4 for op in function.body if op.name == "prim.conv")
    np.testing.assert_array_equal(on_cpu(function).run(x), wanted)


def test_a_right_side_that_mixed_precision_left_unrounded_is_rounded_when_packed():
    x, w = draw(1, (9, 32), np.float32), draw(2, (32, 40), np.float32)

    def body(b, *sides):
        return b.cast(b.matmul(*(b.emit(CAST, side, dtype=BF16, inserted=True) for side in sides)), F32)

    assert_agrees(build(body, x, w), [x, w], tolerance=1e-2)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("shape", [(1, 22, 21, 63), (1, 14, 14, 256)])
def test_winograd_in_bf16_is_about_as_accurate_as_rounding_the_operands(shape, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    x, w = draw(1, shape, np.float32), draw(2, (3, 3, shape[-1], shape[-1]), np.float32)

    def conv(b, x, w):
        return b.cast(b.conv(x, w, strides=(1, 1), dilations=(1, 1), low=(1, 1), size=shape[1:3]), F32)

    exact = ReferenceExecutable(build(conv, x, w), None).run(x, w)[0]
    mixed = on_cpu(build(lambda b, x: conv(b, b.emit(CAST, x, dtype=BF16, inserted=True), b.constant(w, BF16)), x))
    assert "winograd" in mixed.text("loop")
    assert np.linalg.norm(mixed.run(x)[0] - exact) < 6e-3 * np.linalg.norm(exact)


@pytest.mark.parametrize("isa", ISAS[:2])
@pytest.mark.parametrize("rows", [120, 203, None])
@pytest.mark.parametrize(("depth", "columns"), [(3, 64), (12, 59), (32, 100), (5, None)])
def test_a_shallow_product_finishes_in_registers(rows, depth, columns, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    calls = [
        [draw(1, (rows or m, depth), np.float32), draw(2, (depth, columns or n), np.float32)]
        for m, n in ((131, 7), (2, 32), (48, 49))
    ]
    types = type_of(calls[0][0], [0] * (rows is None)), type_of(calls[0][1], [1] * (columns is None))

    def body(b, x, w):
        return b.max(b.add(b.matmul(x, w), b.reshape(b.slice_axis(w, 0, 0, 1), w.shape[1:])), 0)

    assert_agrees(build(body, *types), *calls, tolerance=2e-5)


@pytest.mark.parametrize("images", [1, 7, None])
@pytest.mark.parametrize("corner", [1.0, np.inf])
def test_products_with_padding_are_left_out_only_for_a_finite_filter(images, corner):
    x, w = draw(1, (images or 3, 5, 6, 17), np.float32), draw(2, (7, 5, 17, 40), np.float32)
    w[0, 0, 0, 0] = corner
    attrs = {"strides": (1, 2), "dilations": (1, 1), "low": (3, 2), "size": (5, 3), "groups": 1}
    function = build(lambda b, x: b.emit(CONV, x, b.constant(w), **attrs), type_of(x, [0] * (images is None)))
    with np.errstate(invalid="ignore"):
        executable = assert_agrees(function, [x], tolerance=2e-5)
    assert ("skips_padding" in executable.text("loop")) == np.isfinite(corner)


def whole_numbers(seed, *shape):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("flipped", [False, True])
def test_few_columns_are_summed_in_pairs_exactly(flipped, isa, monkeypatch):
    use_isa(monkeypatch, isa)
    x, w = whole_numbers(1, 131, 40), whole_numbers(2, 40, 2)
    x[5, 7] = np.inf
    x = x.T.copy() if flipped else x

    def product(b, x):
        return b.add(b.matmul(b.transpose(x, (1, 0)) if flipped else x, b.constant(w)), 1)

    assert '"f32x2"' in assert_agrees(build(product, x), [x], [np.zeros_like(x)]).text("loop")


@pytest.mark.parametrize("depth", [1024, 1031])
def test_few_rows_read_large_weights_in_streams(depth):
    w, calls = whole_numbers(2, depth, 700), [[whole_numbers(1, rows, depth)] for rows in (1, 2, 3, 8)]
    function = build(lambda b, x: b.matmul(x, b.constant(w)), type_of(calls[0][0], [0]))
    assert "streams = 8" in assert_agrees(function, *calls).text("loop")


@pytest.mark.parametrize(
    ("frames", "stride", "dilation", "unknown"), [(3, 1, 1, ()), (2, 2, 2, (0, 1)), (1, 1, 1, (2,))]
)
def test_a_3d_convolution_takes_winograd_over_its_frames(frames, stride, dilation, unknown):
    x, w = draw(1, (2, 5, 18, 17, 32), np.float32), draw(2, (frames, 3, 3, 32, 32), np.float32)

    def convolve(b, x):
        size = [(x.shape[1] + stride - 1) // stride, *x.shape[2:4]]
        return b.conv(x, b.constant(w), strides=[stride, 1, 1], dilations=[dilation, 1, 1], low=[1] * 3, size=size)

    spoiled = np.where(np.arange(x.size).reshape(x.shape) == 12345, np.nan, x)
    assert "winograd" in assert_agrees(build(convolve, type_of(x, unknown)), [x], [spoiled], tolerance=5e-5).text(
        "loop"
    )
