"""Products of 8- and 16-bit integers, and with narrow weights, against the reference backend."""

import numpy as np
import pytest

from graphkiln.dialects.prim.contractions import NARROW_OPERANDS
from graphkiln.dialects.prim.rescaling import FMA, RECIPROCAL, SATURATE
from graphkiln.ir import TensorType
from graphkiln.ir.dims import Symbol
from graphkiln.ir.types import F32, I8, I16, I32, U8
from graphkiln.runtime.ptx_sim import Simulator
from support.gpu import assert_agrees, kernels_of
from support.gpu_programs import narrow_convolution, narrow_product, whole_range
from support.programs import build, type_of

INTEGERS = pytest.mark.parametrize("types", NARROW_OPERANDS[I32], ids=lambda types: "x".join(map(str, types)))
ALL_TYPES = pytest.mark.parametrize(
    "types", [*NARROW_OPERANDS[I32], *NARROW_OPERANDS[F32]], ids=lambda types: "x".join(map(str, types))
)
CARDS = pytest.mark.parametrize("capability", [75, 80, 90])


def check(driver, body, shapes, types):
    """With constant weights, which must reach the device in their own type. Integers must be equal."""
    x, w = map(whole_range, shapes, types)
    executable = assert_agrees(driver, build(lambda b, x: body(b, x, b.constant(w)), x), [x], tolerance=1e-5)
    assert w.nbytes <= executable.plan.weight_bytes < w.nbytes + 256
    return kernels_of(executable)


def is_tiled(kernel, types):
    return kernel.startswith(f"gemm_{types[0]}") and kernel.endswith("mma" if types[0].size == 1 else "fma")


@ALL_TYPES
@pytest.mark.parametrize(("m", "k", "n"), [(64, 336, 64), (70, 67, 33), (3, 24, 6)])
def test_a_product_is_one_tiled_kernel(driver, m, k, n, types):
    (kernel,) = check(driver, narrow_product, [(m, k), (k, n)], types)
    assert is_tiled(kernel, types)


@ALL_TYPES
@pytest.mark.parametrize("capability", [75, 80])
def test_older_cards(capability, types):
    (kernel,) = check(Simulator(capability), narrow_product, [(70, 144), (144, 40)], types)
    assert is_tiled(kernel, types)
    check(Simulator(capability), narrow_convolution(), [(1, 5, 5, 3), (3, 3, 3, 8)], types)


@CARDS
@INTEGERS
def test_extreme_values_neither_saturate_nor_lose_their_sign(capability, types):
    left, right = (np.iinfo(dtype.numpy) for dtype in types)
    x = np.array([left.min, left.max, 1], left.dtype)[:, None].repeat(96, 1)
    w = np.array([right.min, right.max, -1, 1], right.dtype)[None].repeat(96, 0)
    assert_agrees(Simulator(capability), build(lambda b, x: narrow_product(b, x, b.constant(w)), x), [x])


def test_a_sum_of_bytes_wraps(driver):
    x, w = np.full((3, 66048), 255, np.uint8), np.full((66048, 3), -128, np.int8)
    executable = assert_agrees(driver, build(narrow_product, x, w), [x, w])
    assert executable.run(x, w)[0][0, 0] == 2**32 - 255 * 128 * 66048


@ALL_TYPES
def test_a_long_sum_with_few_tiles_is_cut_into_parts(driver, types):
    first, second = check(driver, narrow_product, [(9, 1024), (1024, 16)], types)
    assert is_tiled(first, types) and second == "parts"


@ALL_TYPES
@pytest.mark.parametrize(("m", "k", "n"), [(1, 96, 40), (2, 37, 9), (9, 2, 200)])
def test_a_thin_product_is_a_reduction(driver, m, k, n, types):
    assert check(driver, narrow_product, [(m, k), (k, n)], types) in (["rows"], ["reduce"])


@pytest.mark.parametrize("types", [(U8, I8), (I16, I16), (F32, I8)], ids=str)
def test_large_tiles(driver, types):
    x, w = whole_range((250, 16), types[0]), whole_range((16, 120), types[1])
    function = build(lambda b, x: narrow_product(b, x, b.constant(w)), x)
    (kernel,) = kernels_of(assert_agrees(driver, function, [x], tolerance=1e-5, multiprocessors=1))
    assert "128x128" in kernel or driver.device.capability < 80


@ALL_TYPES
def test_any_sizes_and_weights_that_are_not_constant(driver, types):
    sizes = [(0, 4, 4), (5, 0, 3), (1, 7, 1), (65, 70, 66)]
    calls = [list(map(whole_range, [(m, k), (k, n)], types)) for m, k, n in sizes]
    m, k, n = Symbol(), Symbol(), Symbol()
    function = build(narrow_product, *map(TensorType, [(m, k), (k, n)], types))
    assert_agrees(driver, function, *calls, tolerance=1e-5)


@INTEGERS
def test_a_transposed_left_side(driver, types):
    check(driver, lambda b, x, w: narrow_product(b, b.transpose(x, (1, 0)), w), [(80, 48), (80, 16)], types)


CONVOLUTIONS = {
    "3x3": ({}, (2, 9, 7, 16), (3, 3, 16, 24), True),
    "channels in eights": ({}, (1, 6, 6, 24), (3, 3, 24, 8), True),
    "1x1 strided": ({"stride": 2}, (1, 9, 9, 32), (1, 1, 32, 16), True),
    "first layer": ({"stride": 2}, (1, 15, 15, 3), (7, 7, 3, 8), True),
    "dilated": ({"dilation": 2}, (1, 8, 8, 8), (3, 3, 8, 5), True),
    "grouped": ({"groups": 2}, (1, 6, 6, 32), (3, 3, 16, 16), True),
    "depthwise": ({"groups": 32}, (2, 7, 7, 32), (3, 3, 1, 32), False),
    "depthwise, doubling": ({"groups": 3, "stride": 2}, (1, 9, 9, 3), (5, 5, 1, 6), False),
}


@ALL_TYPES
@pytest.mark.sampled(5)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_is_one_kernel(driver, name, types):
    options, *shapes, has_tiles = CONVOLUTIONS[name]
    (kernel,) = check(driver, narrow_convolution(**options), shapes, types)
    assert is_tiled(kernel, types) == has_tiles


def test_a_convolution_of_any_image_size(driver):
    w = whole_range((3, 3, 16, 8), I8)
    calls = [[whole_range((*shape, 16), U8)] for shape in [(1, 1, 1), (2, 9, 12), (0, 4, 4)]]
    function = build(lambda b, x: narrow_convolution(2)(b, x, b.constant(w)), type_of(calls[0][0], [0, 1, 2]))
    assert_agrees(driver, function, *calls)


@pytest.mark.parametrize("result", [U8, I8, I16], ids=str)
@pytest.mark.parametrize("columns", [48, 35])
def test_rescaling_is_the_epilogue(driver, columns, result):
    def layer(b, x, scales):
        sums = narrow_product(b, x, b.constant(whole_range((64, columns), I8)))
        return b.emit(SATURATE, b.apply(FMA, b.cast(sums, F32), scales, 0.5), dtype=result)

    arrays = [whole_range((20, 64), U8), 2.0 ** -(np.arange(columns, dtype=np.float32) % 13)]
    assert len(kernels_of(assert_agrees(driver, build(layer, *arrays), arrays))) == 1


def test_the_rescaling_scalars_are_exact(driver):
    def body(b, x):
        rounded = [b.emit(SATURATE, x, dtype=dtype) for dtype in (U8, I8, I16)]
        return [*rounded, b.apply(RECIPROCAL, x), b.apply(FMA, x, x, b.neg(b.mul(x, x)))]

    edges = [0.0, -0.0, 0.5, 1.5, -2.5, 127.5, -128.5, 254.5, 255.5, 32767.5, -32768.5, 1e10, np.inf, -np.inf, np.nan]
    x = np.concatenate([edges, whole_range((200,), F32) * 100]).astype(np.float32)
    assert_agrees(driver, build(body, x), [x])
