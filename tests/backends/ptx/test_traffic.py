"""The main kernels read and write whole sectors of global memory, and have no bank conflicts in shared memory."""

import itertools

import numpy as np
import pytest

from graphkiln._options import TF32_SETTING
from graphkiln.ir.types import F16, F32, I8, I16, U8
from graphkiln.runtime.ptx_sim import Simulator
from support.gpu import on_gpu
from support.gpu_programs import (
    attention,
    convolution,
    dense,
    layer_norm,
    max_pool,
    narrow_convolution,
    narrow_product,
    normal,
    product,
    softmax,
    swish,
    whole_range,
)
from support.programs import build

STREAMING = {
    "elementwise": (swish, (16, 256), (256,)),
    "softmax": (softmax, (16, 256)),
    "softmax of long rows": (softmax, (2, 8192)),
    "layer norm": (layer_norm, (8, 768), (768,)),
    "row sums": (lambda b, x: b.reduce(x, [1]), (16, 512)),
    "column sums": (lambda b, x: b.reduce(x, [0]), (512, 256)),
    "transpose": (lambda b, x: b.transpose(x, (1, 0)), (64, 96)),
    "pooling": (max_pool, (1, 8, 8, 64)),
    "depthwise": (convolution(groups=64), (1, 8, 8, 64), (3, 3, 1, 64)),
    "one row times a matrix": (product(False, True), (1, 512), (16, 512)),
}
TILED = {
    "dense": (dense, (64, 64), (64, 64), (64,)),
    "both transposed": (product(True, True), (64, 64), (64, 64)),
    "large tiles": (product(), (256, 32), (32, 128)),
    "convolution": (convolution(), (1, 8, 8, 32), (3, 3, 32, 64)),
    "attention": (attention, *[(1, 64, 2, 64)] * 3),
}


def launches(body, shapes, dtype):
    simulator, arrays = Simulator(counting=True), normal(*shapes, dtype=dtype)
    on_gpu(build(body, *arrays), simulator, multiprocessors=1).run(*arrays)
    return simulator.launches


def assert_wastes_nothing(launch):
    assert launch.global_loads.requests and launch.global_stores.requests
    for traffic in (launch.global_loads, launch.global_stores, launch.shared):
        assert not traffic.excess_by_instruction, launch.kernel


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize("name", STREAMING)
def test_memory_bound_kernels(name, dtype):
    body, *shapes = STREAMING[name]
    first, *_ = launches(body, shapes, dtype)
    assert_wastes_nothing(first)


@pytest.mark.parametrize(
    ("name", "kind"), [*itertools.product(TILED, ["f16", "f32"]), ("dense", "tf32"), ("both transposed", "tf32")]
)
def test_tiled_kernels(name, kind, monkeypatch):
    monkeypatch.setenv(TF32_SETTING, str(int(kind == "tf32")))
    body, *shapes = TILED[name]
    (launch,) = launches(body, shapes, F16 if kind == "f16" else F32)
    assert_wastes_nothing(launch)
    assert launch.shared.requests and launch.instructions["cp"]
    assert bool(launch.instructions["mma"]) == (kind != "f32")


@pytest.mark.parametrize("types", [(U8, I8), (I16, I16), (F32, I8), (F32, F16)], ids=str)
@pytest.mark.parametrize(
    ("body", "shapes"),
    [(narrow_product, [(64, 128), (128, 64)]), (narrow_convolution(), [(1, 8, 8, 32), (3, 3, 32, 64)])],
    ids=["dense", "convolution"],
)
def test_narrow_products(body, shapes, types):
    simulator, (x, w) = Simulator(counting=True), map(whole_range, shapes, types)
    on_gpu(build(lambda b, x: body(b, x, b.constant(w)), x), simulator).run(x)
    (launch,) = simulator.launches
    assert launch.instructions["cp"] and bool(launch.instructions["mma"]) == (types[0] == U8)
    assert_wastes_nothing(launch)


@pytest.mark.parametrize("name", ["elementwise", "softmax", "softmax of long rows"])
def test_each_element_is_read_once_and_16_bytes_at_a_time(name):
    body, *shapes = STREAMING[name]
    (launch,) = launches(body, shapes, F32)
    warps_worth = np.prod(shapes[0]) * F32.size // (32 * 16)
    assert (launch.global_loads.requests, launch.global_stores.requests) == (len(shapes) * warps_worth, warps_worth)


def test_the_counters_notice_a_strided_read():
    (launch,) = launches(lambda b, x: b.slice_axis(x, 0, 0, 256, 8), [(2048,)], F32)
    assert launch.global_loads.efficiency == 1 / 8
