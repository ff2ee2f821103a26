"""Elementwise, reduction, scan, sort and scatter kernels against the reference backend."""

import functools

import numpy as np
import pytest

from graphkiln.ir.types import BF16, BOOL, C64, C128, F16, F32, F64, I8, I32, I64, U8
from graphkiln.passes.loop.gpu import tuning
from graphkiln.runtime.ptx_sim import Simulator
from support.gpu import assert_agrees, kernels_of, launched
from support.gpu_programs import TOLERANCE, layer_norm, max_pool, normal, softmax, swish
from support.programs import build, type_of


def integers(shape, dtype, low=-5, high=6):
    return np.random.default_rng(1).integers(low, high, shape).astype(dtype.numpy)


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)
@pytest.mark.parametrize("shapes", [[(7, 64), (64,)], [(5, 33), (33,)], [(1031,), ()], [(3,), (3,)]], ids=str)
def test_elementwise(driver, shapes, dtype):
    arrays = normal(*shapes, dtype=dtype)
    assert kernels_of(assert_agrees(driver, build(swish, *arrays), arrays, tolerance=TOLERANCE[dtype])) == ["map"]


def test_one_kernel_serves_every_length(driver):
    function = build(lambda b, x: b.mul(x, x), type_of(np.zeros(1, np.float32), [0]))
    assert_agrees(driver, function, *(normal((length,)) for length in (0, 1, 3, 4, 1023, 1024, 1029, 2)))


@pytest.mark.parametrize("shape", [(3, 1), (70, 10), (9, 128), (5, 768), (3, 1001), (2, 20000)], ids=str)
@pytest.mark.parametrize("unknown", [(), (0, 1)], ids=["static", "symbolic"])
def test_softmax_and_layer_norm_are_one_kernel_each(driver, shape, unknown):
    x, scale = normal(shape, shape[1:])
    function = build(
        lambda b, x, scale: [softmax(b, x), layer_norm(b, x, b.reshape(scale, x.shape[1:]))], type_of(x, unknown), scale
    )
    versions = 2 if unknown else 1  # for aligned rows, and for any
    assert len(kernels_of(assert_agrees(driver, function, [x, scale], tolerance=1e-5))) == 2 * versions


@pytest.mark.parametrize("body", [swish, lambda b, x, _: softmax(b, x)], ids=["elementwise", "softmax"])
def test_rows_of_unknown_length_are_stored_16_bytes_at_a_time_when_they_are_aligned(body):
    calls, simulator = [normal((4, length), (length,)) for length in (128, 127, 1)], Simulator(counting=True)
    x, bias = calls[0]
    assert_agrees(simulator, build(body, type_of(x, [0, 1]), type_of(bias, [0])), *calls, tolerance=1e-5)
    assert [launch.global_stores.requests for launch in simulator.launches][:2] == [4, 16]


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (1, 2), (0, 2), (0, 1, 2)], ids=str)
@pytest.mark.parametrize("unknown", [(), (0,), (0, 1, 2)], ids=str)
def test_reductions_over_any_axes(driver, axes, unknown):
    x = integers((300, 5, 12), I32)
    function = build(lambda b, x: [b.reduce(x, axes, combine) for combine in ("add", "max")], type_of(x, unknown))
    assert_agrees(driver, function, [x], *([[x[:1]], [x[:0]]] if unknown else []))


@pytest.mark.parametrize(("dtype", "combine"), [(BOOL, "or"), (I8, "min"), (I64, "add"), (F64, "max"), (C128, "add")])
@pytest.mark.parametrize("length", [20, 3000])
def test_teams_exchange_elements_of_any_width(driver, dtype, combine, length):
    x = integers((3, length), dtype, high=100) if dtype != BOOL else np.eye(3, length, length - 2, bool)
    assert kernels_of(assert_agrees(driver, build(lambda b, x: b.reduce(x, [1], combine), x), [x])) == ["rows"]


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize("shape", [(100_003,), (4096, 8)], ids=str)
def test_a_long_sum_is_spread_and_stays_accurate(driver, shape, dtype):
    x = np.full(shape, 0.1, dtype.numpy)
    executable = assert_agrees(driver, build(lambda b, x: b.reduce(x, [0]), x), [x], tolerance=1e-6)
    assert len(kernels_of(executable)) == 2


@pytest.mark.parametrize("dtype", [U8, F32, C64], ids=str)
@pytest.mark.parametrize("shape", [(2, 64, 36), (2, 37, 45)], ids=str)
def test_transposes(driver, shape, dtype):
    x = integers(shape, dtype, 0, 200)
    assert kernels_of(assert_agrees(driver, build(lambda b, x: b.transpose(x, (0, 2, 1)), x), [x])) == ["transpose"]


def test_gather_pad_concat_and_pooling(driver):
    (table, image), picks = normal((50, 24), (2, 9, 9, 8)), integers((7,), I32, -3, 60)

    def body(b, table, picks, image):
        rows = b.gather(table, picks)
        joined = b.concat([b.pad(rows, (1, 2), (9, 30), 5.0), b.slice_axis(table, 0, 40, 9, -2)], 1)
        return [joined, b.gather(table, picks, 1), max_pool(b, image)]

    assert_agrees(driver, build(body, table, picks, image), [table, picks, image])


@pytest.mark.parametrize("axis", [0, 1])
def test_hundreds_of_concatenated_inputs_share_a_few_small_kernels(driver, axis):
    arrays = [np.full((3 if axis else part % 4, 2), part, np.float32) for part in range(600 if axis else 300)]
    types = [type_of(arrays[0], [0])] * len(arrays) if axis else [type_of(x, [0]) for x in arrays]
    function = build(lambda b, *parts: b.concat(parts, axis), *types)
    assert assert_agrees(driver, function, arrays).plan.ptx.count(".entry") <= 5


def test_extents_that_are_too_many_for_parameters_go_through_memory(driver):
    arrays = normal(*((*[1] * 15, 2 + part % 3) for part in range(40)))

    def body(b, *parts):
        return functools.reduce(
            b.add, (b.slice(x, [extent - 1 for extent in x.shape], (1,) * 16, (1,) * 16) for x in parts)
        )

    function = build(body, *(type_of(x, range(16)) for x in arrays))
    assert "dims" in kernels_of(assert_agrees(driver, function, arrays, tolerance=1e-6))


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 5), 1), ((4, 40, 3), 1), ((2, 31), 1), ((2, 1000), 1), ((2, 6200), 1)], ids=str
)
@pytest.mark.parametrize(("dtype", "combine"), [(I64, "add"), (F32, "max"), (F16, "add"), (BOOL, "or")], ids=str)
def test_scans(driver, shape, axis, dtype, combine):
    x = integers(shape, dtype) if dtype != BOOL else integers(shape, I32, 0, 40) == 0
    assert_agrees(driver, build(lambda b, x: b.scan(x, axis, combine), x), [x])


def test_a_product_in_parts_overflows_only_where_a_run_of_neighbours_does(driver):
    x = np.tile(np.repeat(np.float32([2, 0.5]), 32), 64)
    assert "totals" in kernels_of(assert_agrees(driver, build(lambda b, x: b.scan(x, 0, "mul"), x), [x]))


def test_only_few_long_lines_are_scanned_in_parts():
    calls = [[integers(shape, I32)] for shape in [(1, 100), (1, 9001), (5, 4100), (0, 9001)]]
    function = build(lambda b, x: b.scan(x, 1), type_of(calls[0][0], [0, 1]))
    assert launched(function, *calls, multiprocessors=1) == ["scan", "totals", "scan", "scan"]


@pytest.mark.parametrize("descending", [False, True])
def test_sorts_are_stable_and_put_nan_last(driver, descending):
    rows = [integers((2, length), F32, high=20) for length in (0, 1, 2, 7, 64, 601)]
    for row in rows:
        row[:, 3::5] = np.nan
    function = build(lambda b, x: b.argsort(x, descending=descending), type_of(rows[0], [1]))
    assert_agrees(driver, function, *([row] for row in rows))


@pytest.mark.parametrize("unknown", [(), (0, 1)], ids=["static", "symbolic"])
@pytest.mark.parametrize("length", [4, 5, 32, 33, 300])
def test_long_rows_are_sorted_in_runs_and_merged(driver, monkeypatch, length, unknown):
    monkeypatch.setattr(tuning, "SORTED_RUN", 4)
    x, rows = integers((2, length), F32), integers((length,), I32, 0, 3)
    x[:, 3::5] = np.nan

    def body(b, x, rows):
        return [
            b.argsort(x, descending=True),
            b.scatter(b.full((3,), 0, I32), rows, b.iota(rows.shape, 0, I32), "assign"),
        ]

    assert (
        "merge" in kernels_of(assert_agrees(driver, build(body, type_of(x, unknown), rows), [x, rows])) or length == 4
    )


@pytest.mark.parametrize("combine", ["assign", "add", "max"])
@pytest.mark.parametrize("count", [6, 150])
def test_scatters_apply_repeated_rows_in_order(driver, combine, count):
    (x, updates), rows = normal((9, 5), (count, 5)), integers((count,), I32, -1, 11)
    function = build(lambda b, *arrays: b.scatter(*arrays, combine), x, rows, updates)
    assert ("sort" in kernels_of(assert_agrees(driver, function, [x, rows, updates]))) == (count > 32)
