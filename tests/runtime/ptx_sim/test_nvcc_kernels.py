"""CUDA C kernels, compiled by NVIDIA's own compiler, give NumPy's answers on the simulator."""

import math
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from graphkiln.runtime.ptx_sim import Simulator
from support.ptx import launch

pytestmark = pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs NVIDIA's nvcc")


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    ptx = tmp_path_factory.mktemp("nvcc") / "kernels.ptx"
    subprocess.run(["nvcc", "-ptx", "-arch=sm_80", Path(__file__).with_name("kernels.cu"), "-o", ptx], check=True)
    simulator = Simulator(80, counting=True)
    return simulator, simulator.load_module(ptx.read_text())


@pytest.fixture
def run(loaded):
    return lambda name, *arguments, **options: launch(*loaded, name, arguments, **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("grid", "block"), [(1, 1), (3, 50), (100, 256)])
def test_a_grid_stride_loop_over_vectors(run, rng, grid, block):
    y, x = rng.normal(size=(2, 30_000 if grid == 100 else 333, 4)).astype(np.float32)
    assert np.array_equal(run("axpy", y, x, len(x), grid=grid, block=block)[0], y + 2 * x)


def test_three_dimensional_launches(run):
    (found,) = run("coordinates", np.zeros((24, 30), np.int32), grid=(2, 3, 4), block=(5, 2, 3))
    assert np.array_equal(found, 1000 * np.arange(24)[:, None] + np.arange(30))


def test_nested_loops_that_diverge(run):
    def steps(x):
        return 0 if x == 1 else 1 + steps(3 * x + 1 if x % 2 else x // 2)

    assert run("collatz", np.zeros(300, np.int32), 300, grid=3, block=128)[0].tolist() == list(
        map(steps, range(1, 301))
    )


@pytest.mark.parametrize(("name", "dtype"), [("functions_f32", np.float32), ("functions_f64", np.float64)])
def test_nvidias_maths_library(run, rng, name, dtype):
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 2.5, 1e6, -1e22, 1e30]
    x = np.array([*special, *rng.normal(0, 5, 118)], dtype)
    found, _ = run(name, np.zeros((128, 12), dtype), x, block=128)
    x, constant = x.astype(np.float64), lambda value: float(dtype(value))
    with np.errstate(all="ignore"):
        columns = [np.exp(x), np.log(x), np.sin(x), np.tanh(x), list(map(math.erf, x)), np.sqrt(x)]
        columns += [abs(x) ** constant(0.3), np.arctan2(x, -2), np.fmod(x, constant(0.7)), 1 / x, np.rint(x)]
        expected = np.transpose([*columns, np.fmin(x, 1)]).astype(dtype)
    np.testing.assert_allclose(
        found, expected, rtol=4 * np.finfo(dtype).eps, atol=2 * np.finfo(dtype).smallest_subnormal
    )


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def test_integer_arithmetic(run, rng):
    left, right = rng.integers(-(2**63), 2**63, (2, 256)) >> rng.integers(0, 62, (2, 256)) | 1
    found = run("integers", np.zeros((256, 14), np.int64), left, right, block=256)[0]
    for row, a, b in zip(found.tolist(), left.tolist(), right.tolist()):
        (x, y), (ua, ub) = (a % 2**32, b % 2**32), (a % 2**64, b % 2**64)
        quotient, both = abs(a) // abs(b) * (1 if a * b > 0 else -1), (y << 32 | x).to_bytes(8, "little")
        expected = [quotient, a - quotient * b, a * b >> 64, ua * ub >> 64, abs(a) // 7 * (1 if a > 0 else -1)]
        expected += [ua.bit_count(), 64 - ua.bit_length(), int(f"{x:032b}"[::-1], 2)]
        expected += [int.from_bytes([both[n] for n in (4, 1, 6, 3)]), (y << 9 | x >> 23) % 2**32]
        expected += [signed(a, 8) * signed(b, 16), a >> (b & 63), a + (ub + ua >> 64), min(x, y) + abs(signed(x, 32))]
        assert row == [signed(value, 64) for value in expected]


def test_sixteen_bit_floats(run, rng):
    h, b, x = (
        rng.normal(size=(64, 2)).astype(np.float16),
        rng.normal(size=64).astype(ml_dtypes.bfloat16),
        rng.normal(size=64),
    )
    new_h, new_b, x = run("halves", h, b, x.astype(np.float32), block=64)
    factors = np.stack([x.astype(np.float16), np.full(64, 2.0)], 1)
    assert np.array_equal(new_h, (h * factors + 1).astype(np.float16))
    assert np.array_equal(new_b, (x * b.astype(np.float32)).astype(ml_dtypes.bfloat16))


def test_a_block_reduction(run, rng):
    x = rng.integers(-9, 9, (200, 777)).astype(np.float32)
    assert np.array_equal(run("row_sums", np.zeros(200, np.float32), x, 777, grid=200, block=128)[0], x.sum(1))


def test_shuffles_votes_and_warp_barriers(run, rng):
    x = rng.integers(-9, 9, 192).astype(np.int32)
    found, warps = run("lanes", np.zeros((192, 6), np.int32), x, grid=3, block=64)[0], x.reshape(-1, 32)
    by_half = np.hstack([warps[:, np.arange(16) ^ 1], (warps[:, 16:] == 0).any(1)[:, None].repeat(16, 1)])
    ballots = np.packbits(warps > 0, 1, "little").view(np.int32)
    expected = [x.reshape(-1, 8).cumsum(1), x[3::16].repeat(16), ballots.repeat(32), by_half]
    expected += [(x > 0).reshape(3, 64).sum(1).repeat(64), warps[:, ::-1]]
    assert found.T.tolist() == [column.ravel().tolist() for column in expected]


def test_atomics(run, rng):
    x = rng.integers(5, 100, 192).astype(np.int32)
    outputs = np.zeros(9, np.int32), np.zeros(1, np.float32), np.uint64([2**63]), np.zeros(192, np.int32)
    counts, total, least, tickets, _ = run("histogram", *outputs, x, grid=3, block=64, shared_bytes=32)
    assert (counts.tolist(), total, least) == ([*np.bincount(x % 8), 192], x.sum(), x.min())
    assert sorted(tickets) == list(range(192))


def test_a_call_with_generic_pointers_to_each_memory(run):
    x = np.arange(100, 132, dtype=np.int32)
    expected = [-1, -1]
    for thread in range(2, 32):
        at = thread // 2 - 1
        expected.append([x[at], -x[at], (at - thread) % 16][thread % 3] * [2, 3, 5, 7, 11, -13][at % 6])
    assert run("spaces", np.zeros(32, np.int32), x)[0].tolist() == expected


@pytest.mark.parametrize(
    ("name", "store_efficiency", "conflicts_per_row"),
    [("transpose_direct", 1 / 8, 0), ("transpose_plain", 1, 31), ("transpose_padded", 1, 0)],
)
def test_the_textbook_transposes_have_their_known_costs(loaded, run, rng, name, store_efficiency, conflicts_per_row):
    x = rng.random((64, 64), np.float32)
    assert np.array_equal(run(name, np.zeros_like(x), x, 64, grid=(2, 2), block=(32, 8))[0], x.T)
    counts = loaded[0].launches[-1]
    assert (counts.global_loads.requests, counts.global_loads.transactions) == (128, x.nbytes // 32)
    assert (counts.global_stores.efficiency, counts.bank_conflicts) == (store_efficiency, 128 * conflicts_per_row)


def test_a_pipeline_of_asynchronous_copies_with_zero_fill(run, rng):
    x = rng.integers(0, 9, (5, 64, 4)).astype(np.float32)
    found = run("pipelined_sums", np.zeros(64, np.float32), x, 5, block=64)[0]
    assert np.array_equal(found, x[:, ::-1, :3].sum((0, 2)))


@pytest.mark.parametrize(
    ("name", "dtype", "rows", "columns"),
    [("wmma_f16", np.float16, 16, 16), ("wmma_bf16", ml_dtypes.bfloat16, 32, 8), ("wmma_tf32", np.float32, 16, 16)],
)
def test_wmma(run, rng, name, dtype, rows, columns):
    c, a, b = rng.integers(-8, 8, (3, 64, 64)).astype(np.float32)
    found = run(name, c, a.astype(dtype), b.astype(dtype), 64, grid=64 // rows, block=32 * 64 // columns)[0]
    assert np.array_equal(found, np.maximum(c + a @ b.T, 0))
