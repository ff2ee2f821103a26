"""Matmul, convolution and attention against the reference backend."""

import numpy as np
import pytest

from graphkiln._options import TF32_SETTING
from graphkiln.ir.types import BF16, F16, F32, F64
from graphkiln.runtime.ptx_sim import Simulator
from support.gpu import assert_agrees, kernels_of, launched, on_gpu
from support.gpu_programs import TOLERANCE, attention, convolution, dense, normal, product, softmax
from support.programs import build, type_of

FLOATS = pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)


def check(driver, body, shapes, dtype, **target):
    arrays = normal(*shapes, dtype=dtype)
    return assert_agrees(driver, build(body, *arrays), arrays, tolerance=TOLERANCE[dtype], **target)


@FLOATS
@pytest.mark.parametrize(("m", "k", "n"), [(64, 160, 64), (70, 33, 67), (3, 8, 5)])
def test_a_dense_layer_is_one_kernel(driver, m, k, n, dtype):
    (kernel,) = kernels_of(check(driver, dense, [(m, k), (k, n), (n,)], dtype))
    assert kernel.endswith("mma" if dtype.size == 2 else "fma") or driver.device.capability < 80


@pytest.mark.parametrize("dtype", [F16, F32, F64], ids=str)
@pytest.mark.parametrize("transposed", [(False, True), (True, False), (True, True)], ids=str)
def test_transposed_operands_are_read_in_place(driver, transposed, dtype):
    shapes = [(2, *shape[:: -1 if flip else 1]) for shape, flip in zip([(72, 40), (40, 24)], transposed)]
    executable = check(driver, product(*transposed), shapes, dtype)
    assert len(kernels_of(executable)) == 1


@pytest.mark.parametrize(
    ("dtype", "m", "k", "n", "tile"),
    [
        *((dtype, 250, 40, n, f"128x{n + 8}") for dtype in (F16, F32) for n in (120, 56)),
        (F16, 120, 1032, 248, "128x256"),
        (BF16, 250, 1032, 120, "256x128"),
    ],
    ids=str,
)
def test_large_tiles(driver, dtype, m, k, n, tile):
    (kernel,) = kernels_of(check(driver, dense, [(m, k), (k, n), (n,)], dtype, multiprocessors=1))
    assert tile in kernel or driver.device.shared_bytes < 160 << 10


def test_symbolic_sizes_choose_the_tile_and_the_split_at_launch():
    calls = [normal((m, 800), (800, 8), dtype=F16) for m in (0, 1, 130, 600)]
    function = build(product(), type_of(calls[0][0], [0]), calls[0][1])
    small, large = "gemm_f16_64x64_mma", "gemm_f16_128x64_mma"
    assert launched(function, *calls, tolerance=2e-3, multiprocessors=4) == [small, "parts", small, large]


def test_a_product_of_any_size(driver):
    calls = [normal((m, k), (k, n)) for m, k, n in [(0, 4, 4), (5, 0, 3), (1, 7, 1), (65, 20, 66)]]
    assert_agrees(driver, build(product(), *(type_of(x, [0, 1]) for x in calls[0])), *calls, tolerance=1e-5)


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize(("k", "n"), [(1024, 16), (2000, 72), (801, 5)])
def test_a_long_sum_with_few_tiles_is_cut_into_parts(driver, dtype, k, n):
    assert kernels_of(check(driver, dense, [(9, k), (k, n), (n,)], dtype))[1:] == ["parts"]


def test_rows_of_unknown_length_are_copied_whole_when_they_are_aligned():
    calls = [normal((9, 16), (16, n), dtype=F16) for n in (24, 20, 8)]
    simulator = Simulator(counting=True)
    assert_agrees(simulator, build(product(), calls[0][0], type_of(calls[0][1], [1])), *calls, tolerance=2e-3)
    wide, narrow, again = (launch.kernel for launch in simulator.launches)
    assert again == wide != narrow


@FLOATS
def test_one_row_needs_no_tiles(driver, dtype):
    assert kernels_of(check(driver, dense, [(1, 96), (96, 40), (40,)], dtype)) == ["reduce"]


def test_integer_and_complex_products(driver):
    for dtype in (np.int32, np.complex64):
        arrays = [(x * 9).astype(np.int32).astype(dtype) for x in normal((9, 40), (40, 7))]
        assert_agrees(driver, build(product(), *arrays), arrays)


CONVOLUTIONS = {
    "3x3": ({}, (2, 9, 7, 16), (3, 3, 16, 24)),
    "1x1 strided": ({"stride": 2}, (1, 9, 9, 32), (1, 1, 32, 16)),
    "first layer": ({"stride": 2}, (1, 15, 15, 3), (7, 7, 3, 8)),
    "dilated": ({"dilation": 2}, (1, 8, 8, 8), (3, 3, 8, 5)),
    "grouped": ({"groups": 2}, (1, 6, 6, 16), (3, 3, 8, 16)),
    "depthwise": ({"groups": 16}, (2, 7, 7, 16), (3, 3, 1, 16)),
    "depthwise, doubling": ({"groups": 3, "stride": 2}, (1, 9, 9, 3), (5, 5, 1, 6)),
    "1-D": ({}, (2, 30, 8), (5, 8, 8)),
    "3-D": ({}, (1, 4, 5, 4, 4), (3, 3, 3, 4, 6)),
}


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_stores_no_patches(driver, name, dtype):
    options, *shapes = CONVOLUTIONS[name]
    assert len(kernels_of(check(driver, convolution(**options), shapes, dtype))) == 1


def test_a_convolution_of_any_image_size(driver):
    calls = [normal((n, h, w, 8), (3, 3, 8, 8), dtype=F16) for n, h, w in [(1, 1, 1), (2, 9, 12), (0, 4, 4)]]
    assert_agrees(driver, build(convolution(2), type_of(calls[0][0], [0, 1, 2]), calls[0][1]), *calls, tolerance=2e-3)


def test_an_infinity_does_not_leak_through_a_partial_tile(driver):
    x, w = normal((5, 9), (9, 6))
    x[1, 0] = w[0, 2] = np.inf
    assert_agrees(driver, build(product(), x, w), [x, w], tolerance=1e-5)


def heads(queries, keys, features, dtype, values=None):
    return normal((2, queries, 2, features), (2, keys, 2, features), (2, keys, 2, values or features), dtype=dtype)


@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
@pytest.mark.parametrize("sizes", [(64, 128, 64), (70, 75, 20), (5, 3, 128)], ids=str)
def test_attention_is_one_kernel(driver, sizes, dtype):
    arrays = [*heads(*sizes, dtype), *normal((2, 1, 1, sizes[1]), dtype=dtype, seed=1)]
    (kernel,) = kernels_of(assert_agrees(driver, build(attention, *arrays), arrays, tolerance=TOLERANCE[dtype]))
    assert kernel.startswith("attention")


def test_attention_with_whole_tiles_and_rows_masked(driver):
    mask = np.tri(70, 150, 80, bool)
    mask[1, :128] = mask[2] = False  # the second row has no score until its third tile, and the third is all NaN
    arrays = [*heads(70, 150, 16, F32, values=40), mask]
    assert len(kernels_of(assert_agrees(driver, build(attention, *arrays), arrays, tolerance=1e-5))) == 1


def test_attention_of_any_length(driver):
    calls = [[*heads(m, n, 32, F16), *normal((2, 1, 1, n), dtype=F16)] for m, n in [(1, 1), (9, 70), (4, 0), (0, 4)]]
    *operands, mask = calls[0]
    function = build(attention, *(type_of(x, [0, 1]) for x in operands), type_of(mask, [0, 3]))
    assert kernels_of(assert_agrees(driver, function, *calls, tolerance=2e-3)) == ["attention_f16_mma"]


def test_weights_that_are_also_a_result_are_not_fused(driver):
    def body(b, q, k, v):
        weights = softmax(b, b.matmul(q, k))
        return [b.matmul(weights, v), weights]

    assert len(kernels_of(check(driver, body, [(9, 8), (8, 12), (12, 8)], F32))) == 3


@pytest.mark.parametrize("capability", [75, 86])
@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
@pytest.mark.sampled(3)
def test_older_and_smaller_cards(capability, dtype):
    simulator = Simulator(capability)
    check(simulator, convolution(), [(1, 9, 9, 16), (3, 3, 16, 8)], dtype)
    check(simulator, product(False, True), [(250, 8), (120, 8)], dtype, multiprocessors=1)
    arrays = heads(40, 40, 128, dtype, values=127)
    assert_agrees(simulator, build(attention, *arrays), arrays, tolerance=TOLERANCE[dtype])


@pytest.mark.parametrize("transposed", [False, True])
def test_tf32_is_used_only_when_asked_for(driver, monkeypatch, transposed):
    if driver.device.capability < 80:
        pytest.skip("TF32 needs sm_80")
    x, y = normal((72, 72), (72, 72))
    function, exact = build(product(transposed, transposed), x, y), x.T @ y.T if transposed else x @ y
    errors = []
    for setting in ("0", "1"):
        monkeypatch.setenv(TF32_SETTING, setting)
        errors.append(np.linalg.norm(on_gpu(function, driver).run(x, y)[0] - exact) / np.linalg.norm(exact))
    assert errors[0] < 1e-6 and 1e-5 < errors[1] < 1e-3
