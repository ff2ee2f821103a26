"""Products of 8- and 16-bit integers equal the reference bit for bit on every processor. Narrow weights come close."""

import functools
import re

import numpy as np
import pytest

from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.dialects.prim.contractions import NARROW_OPERANDS
from graphkiln.dialects.prim.rescaling import FMA, RECIPROCAL, SATURATE
from graphkiln.ir import TensorType
from graphkiln.ir.dims import Symbol
from graphkiln.ir.types import BF16, F32, F64, I8, I16, I32, U8
from support.gpu_programs import narrow_convolution, narrow_product, whole_range
from support.programs import assert_agrees, assert_agrees_in_c, build, listing_for, type_of, use_isa

PROCESSORS = ["", "avx512", "avx2", "baseline", "aarch64", "aarch64+dotprod"]
TYPES = [*NARROW_OPERANDS[I32], *NARROW_OPERANDS[F32]]
ALL_TYPES = pytest.mark.parametrize("types", TYPES, ids=lambda types: "x".join(map(str, types)))
INTEGERS = pytest.mark.parametrize("types", NARROW_OPERANDS[I32], ids=lambda types: "x".join(map(str, types)))


@pytest.fixture(params=PROCESSORS)
def agrees(request, monkeypatch):
    """Arm's code runs under qemu."""
    if not request.param.startswith("aarch64"):
        use_isa(monkeypatch, request.param)
        return assert_agrees
    return functools.partial(assert_agrees_in_c, tolerance=0.0, arch=request.param)


def check(agrees, cases, types, halve_weights=False):
    """One function has all the cases, each with constant weights."""
    lefts = [whole_range(left, types[0]) for _, left, _ in cases]
    lefts = [x / 128 if types[0].is_float else x for x in lefts]  # so that sums with bytes are near 1 too
    rights = [whole_range(right, types[1]) for _, _, right in cases]
    rights = [w // 2 for w in rights] if halve_weights else rights
    function = build(lambda b, *xs: [case[0](b, x, b.constant(w)) for case, x, w in zip(cases, xs, rights)], *lefts)
    agrees(function, lefts, tolerance=1e-5)


PRODUCTS = [
    (narrow_product, left, right)
    for left, right in [((13, 67), (67, 35)), ((200, 8), (8, 64)), ((1, 3000), (3000, 130)), ((5, 99), (99, 1)),
                        ((2, 7, 10), (2, 10, 9))]
]  # fmt: skip
CONVOLUTIONS = [
    (narrow_convolution(), (2, 4, 5, 18), (3, 3, 18, 24)),
    (narrow_convolution(stride=2), (1, 15, 15, 3), (7, 7, 3, 8)),
    (narrow_convolution(dilation=2), (1, 8, 8, 6), (3, 3, 6, 5)),
    (narrow_convolution(groups=2), (1, 6, 6, 6), (3, 3, 3, 16)),
    (narrow_convolution(groups=67), (1, 7, 9, 67), (3, 3, 1, 67)),
    (narrow_convolution(groups=3, stride=2), (1, 9, 9, 3), (5, 5, 1, 6)),
]


@ALL_TYPES
@pytest.mark.sampled(12)
def test_products_and_convolutions(agrees, types):
    check(agrees, PRODUCTS + CONVOLUTIONS, types)


@INTEGERS
def test_extreme_values_neither_saturate_nor_lose_their_sign(agrees, types):
    left, right = (np.iinfo(dtype.numpy) for dtype in types)
    x = np.array([left.min, left.max, 1], left.dtype)[:, None].repeat(96, 1)
    w = np.array([right.min, right.max, -1, 1], right.dtype)[None].repeat(96, 0)
    image, taps = np.broadcast_to(x.T.repeat(4, 1)[:9].reshape(1, 3, 3, 12), (1, 3, 3, 12)), np.tile(w[:9], 3)

    def body(b, x, image):
        depthwise = narrow_convolution(groups=12)(b, image, b.constant(taps.reshape(3, 3, 1, 12)))
        return [narrow_product(b, x, b.constant(w)), depthwise]

    agrees(build(body, x, image), [x, np.ascontiguousarray(image)])


@pytest.mark.parametrize("isa", ["avx512", "avx2"])
@pytest.mark.parametrize("left", [U8, I8], ids=str)
def test_pairs_of_weights_that_cannot_saturate(isa, left, monkeypatch):
    use_isa(monkeypatch, isa)
    check(assert_agrees, PRODUCTS + CONVOLUTIONS, (left, I8), halve_weights=True)


@pytest.mark.parametrize(
    ("pair", "takes_it"),
    [
        ((64, 64), True),
        ((-64, -64), True),
        ((-128, 0), True),
        ((127, -128), True),
        ((64, 65), False),
        ((-128, -1), False),
    ],
)
def test_the_saturating_instruction_is_used_only_up_to_its_threshold(pair, takes_it, monkeypatch):
    x, w = np.array([[255] * 8, [255, 0] * 4, [0, 255] * 4], np.uint8), np.tile(np.int8(pair)[:, None], (4, 8))
    function = build(lambda b, x: narrow_product(b, x, b.constant(w)), x)
    assert ("vpmaddubsw" in listing_for(CpuTarget("avx2"), function, "asm")) == takes_it
    use_isa(monkeypatch, "avx2")
    assert_agrees(function, [x])


@pytest.mark.parametrize("channels", [3, 17])
def test_an_odd_channel_is_never_paired_with_the_next_taps(channels, monkeypatch):
    use_isa(monkeypatch, "avx2")
    x, w = np.full((1, 5, 5, channels), 255, np.uint8), np.zeros((3, 3, channels, 8), np.int8)
    w[:, :, ::2] = 127
    assert_agrees(build(lambda b, x: narrow_convolution()(b, x, b.constant(w)), x), [x])


@ALL_TYPES
@pytest.mark.sampled(8)
def test_any_sizes_and_weights_that_are_not_constant(agrees, types):
    sizes = [(0, 4, 4), (5, 0, 3), (1, 7, 1), (65, 70, 66)]
    calls = [list(map(whole_range, [(m, k), (k, n)], types)) for m, k, n in sizes]
    m, k, n = Symbol(), Symbol(), Symbol()
    agrees(build(narrow_product, *map(TensorType, [(m, k), (k, n)], types)), *calls, tolerance=1e-5)


@pytest.mark.parametrize(("left", "channels"), [(U8, 16), (I8, 3)], ids=str)
@pytest.mark.sampled(4)
def test_a_convolution_of_any_image_size(agrees, left, channels):
    w = whole_range((3, 3, channels, 8), I8)
    calls = [[whole_range((*shape, channels), left)] for shape in [(1, 1, 1), (2, 9, 12), (0, 4, 4)]]
    agrees(build(lambda b, x: narrow_convolution(2)(b, x, b.constant(w)), type_of(calls[0][0], [0, 1, 2])), *calls)


@pytest.mark.parametrize("columns", [17, 49])
@pytest.mark.parametrize("dtype", [U8, I16, BF16], ids=str)
def test_a_last_column_alone_in_its_vector_is_stored_over_nothing(columns, dtype, monkeypatch):
    def body(b, x):
        y = b.matmul(x, b.constant(np.ones((3, columns), np.float32)))
        return b.cast(y, dtype) if dtype == BF16 else b.emit(SATURATE, y, dtype=dtype)

    monkeypatch.setenv("GRAPHKILN_GUARD_PAGES", "after")
    x = np.arange(192 * 3, dtype=np.float32).reshape(192, 3) % 7
    assert_agrees(build(body, x), [x])
    assert not re.search(r"vmovss\s+%xmm\d+, ", listing_for(CpuTarget("avx512"), build(body, x), "asm"))


def test_a_float64_epilogue_on_float32_sums():
    x, w = np.ones((9, 32), np.float32), np.ones((32, 32), np.float32)
    function = build(lambda b, x: b.cast(b.mul(b.cast(b.matmul(x, b.constant(w)), F64), 1.1), F32), x)
    assert "mulpd" in listing_for(CpuTarget("avx512"), function, "asm")
    assert_agrees(function, [x])


def test_the_rescaling_scalars_are_exact(agrees):
    def body(b, x):
        rounded = [b.emit(SATURATE, x, dtype=dtype) for dtype in (U8, I8, I16)]
        return [*rounded, b.apply(FMA, x, x, -1.0), b.apply(RECIPROCAL, x)]

    ends = [0, 0.5, 1.5, 2.5, 1 + 2**-12, 127.5, 128.5, 254.5, 255.5, 32767.5, 2**31, 1e30, np.inf, np.nan]
    x = np.float32([*ends, *np.negative(ends), *np.random.default_rng(0).normal(0, 200, 100)])
    agrees(build(body, x), [x])


@pytest.mark.parametrize(
    ("target", "types", "instruction"),
    [
        (CpuTarget("avx512", has_int8_dot=True), (U8, I8), "vpdpbusd"),
        (CpuTarget("avx512", has_int8_dot=True), (I16, I16), "vpdpwssd"),
        (CpuTarget("avx2", has_int8_dot=True), (I8, I8), "vpdpbusd"),
        (CpuTarget("avx2", has_int8_dot=True), (I16, I16), "vpdpwssd"),
        (CpuTarget("avx2"), (U8, I8), "vpmaddwd"),
        (CpuTarget("neon", has_int8_dot=True), (U8, I8), "sdot"),
    ],
    ids=str,
)
def test_each_processor_gets_its_instruction(target, types, instruction):
    x, w = whole_range((24, 64), types[0]), whole_range((64, 64), types[1])
    listing = listing_for(target, build(lambda b, x: narrow_product(b, x, b.constant(w)), x), "asm")
    assert instruction in listing and "vpmaddubsw" not in listing
    assert ("vpmaddwd" in listing) == (instruction == "vpmaddwd")


@pytest.mark.parametrize(
    ("last", "rows", "stored"), [(2.0**-40, 1, "bf16"), (1.125 + 2**-10, 3, "f16"), (0.1, 1, "f32"), (0, 40, "f32")]
)
def test_weights_for_few_rows_are_stored_in_the_16_bits_that_hold_them_all(last, rows, stored, monkeypatch):
    use_isa(monkeypatch, "avx2")
    w = np.float32(np.random.default_rng(0).integers(-8, 9, (129, 130)) / 4)
    w[-1, -1], x = last, np.eye(129, dtype=np.float32)[-rows:]
    program = assert_agrees(build(lambda b, x: b.matmul(x, b.constant(w)), type_of(x)), [x], tolerance=0.0)
    assert re.search(rf"loop.matmul.*, tensor<[\dx]+{stored}>\) ->", program.text("loop"))
