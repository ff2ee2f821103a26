"""The fragments of `mma` and `ldmatrix` against the layouts that NVIDIA publishes in CUTLASS.

The numbers are those of include/cute/atom/mma_traits_sm80.hpp and copy_traits_sm75.hpp. Each pair is an extent and a
stride, fastest first: the lane's, then the value's. They give a column-major position in A (M x K), B (N x K) or
C (M x N), and for `ldmatrix` a position among the 16-bit elements of the rows named.
"""

import ml_dtypes
import numpy as np
import pytest

from support.ptx import run

ROWS_16X8 = [(4, 32), (8, 1)], [(2, 16), (2, 8)]
OPERANDS = {
    ("f16", 8): (ROWS_16X8, ([(4, 16), (8, 1)], [(2, 8)])),
    ("f16", 16): (([(4, 32), (8, 1)], [(2, 16), (2, 8), (2, 128)]), ([(4, 16), (8, 1)], [(2, 8), (2, 64)])),
    ("tf32", 4): (([(4, 16), (8, 1)], [(2, 8)]), ([(4, 8), (8, 1)], [(1, 0)])),
    ("tf32", 8): (([(4, 16), (8, 1)], [(2, 8), (2, 64)]), ([(4, 8), (8, 1)], [(2, 32)])),
}
ROWS_8X16 = [(4, 32), (8, 1)], [(4, 8)]
BYTE_OPERANDS = {
    (8, 16): (ROWS_8X16, ROWS_8X16, ([(4, 16), (8, 1)], [(2, 8)])),
    (16, 32): (([(4, 64), (8, 1)], [(4, 16), (2, 8), (2, 256)]), ([(4, 32), (8, 1)], [(4, 8), (2, 128)]), ROWS_16X8),
}
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32}
DTYPES |= {"u8": np.uint8, "s8": np.int8, "s32": np.int32}


def positions(lane_modes, value_modes):
    def offsets(modes):
        result = np.zeros(1, int)
        for extent, stride in modes:
            result = (stride * np.arange(extent)[:, None] + result).ravel()
        return result

    return offsets(lane_modes)[:, None] + offsets(value_modes)


def fragments(matrices, layout, dtype):
    return np.concatenate([matrix.ravel("F")[positions(*layout)] for matrix in matrices]).astype(dtype)


def own_registers(pointer, first, count, access="ld"):
    """Code that moves each thread's `count` words to or from registers, and the list of those registers."""
    names = [f"%r{first + n}" for n in range(count)]
    code = f"mad.lo.u64 %rd9, %rd8, {4 * count}, %rd{pointer};"
    for n, name in enumerate(names):
        code += f"ld.b32 {name}, [%rd9+{4 * n}];" if access == "ld" else f"st.b32 [%rd9+{4 * n}], {name};"
    return code, "{" + ", ".join(names) + "}"


def assert_multiplies(shape, matrices, layouts, types):
    """`matrices` are A, B and C for two warps."""
    arrays = [fragments(*item) for item in zip(matrices, layouts, [DTYPES[name] for name in types])]
    loads, lists = zip(*(own_registers(n, 1 + 4 * n, array[0].nbytes // 4) for n, array in enumerate(arrays)))
    mma = f"mma.sync.aligned.{shape}.row.col.{types[2]}.{'.'.join(types)} {lists[2]}, {', '.join(lists)};"
    found = run("".join(loads) + mma + own_registers(2, 9, arrays[2][0].nbytes // 4, "st")[0], *arrays, block=64)[2]
    a, b, c = matrices
    assert np.array_equal(found, fragments(a @ b.swapaxes(1, 2) + c, layouts[2], DTYPES[types[2]]))


@pytest.mark.parametrize(
    ("factor", "depth", "total"),
    [("f16", 8, "f32"), ("f16", 16, "f32"), ("f16", 16, "f16"), ("bf16", 8, "f32"), ("bf16", 16, "f32"),
     ("tf32", 4, "f32"), ("tf32", 8, "f32")],
)  # fmt: skip
def test_mma(factor, depth, total):
    rng = np.random.default_rng(depth)
    matrices = [rng.integers(-8, 8, (2, *shape)) for shape in ((16, depth), (8, depth), (16, 8))]
    layouts = [*OPERANDS[factor.removeprefix("b"), depth], ROWS_16X8]
    assert_multiplies(f"m16n8k{depth}", matrices, layouts, (factor, factor, total))


@pytest.mark.parametrize(("left", "right"), [("u8", "s8"), ("s8", "s8"), ("s8", "u8"), ("u8", "u8")])
@pytest.mark.parametrize(("rows", "depth"), BYTE_OPERANDS)
def test_mma_of_bytes_wraps(rows, depth, left, right):
    rng, types, shapes = np.random.default_rng(depth), (left, right, "s32"), ((rows, depth), (8, depth), (rows, 8))
    limits = [np.iinfo(DTYPES[name]) for name in types]
    matrices = [rng.integers(limit.min, limit.max + 1, (2, *shape)) for limit, shape in zip(limits, shapes)]
    matrices[2][:, :2] = [[limits[2].min], [limits[2].max]]
    assert_multiplies(f"m{rows}n8k{depth}", matrices, BYTE_OPERANDS[rows, depth], types)


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize(
    ("modifier", "lanes", "pair"), [("", [(32, 2)], (2, 1)), (".trans", [(4, 16), (8, 1)], (2, 8))]
)
def test_ldmatrix(count, modifier, lanes, pair):
    rows = np.arange(256, dtype=np.uint16).reshape(32, 8)
    store, registers = own_registers(1, 1, count, "st")
    body = f"""
        mad.lo.u64 %rd9, %rd8, 16, %rd0; ld.v4.b32 {{%r1, %r2, %r3, %r4}}, [%rd9];
        mov.u32 %r5, tile; mad.lo.u32 %r6, %r0, 16, %r5; st.shared.v4.b32 [%r6], {{%r1, %r2, %r3, %r4}};
        bar.sync 0;
        xor.b32 %r7, %r0, 5; mad.lo.u32 %r6, %r7, 16, %r5;
        ldmatrix.sync.aligned.m8n8.x{count}{modifier}.shared.b16 {registers}, [%r6];
        {store}"""
    found = run(body, rows, np.zeros((32, 2 * count), np.uint16), declarations=".shared .align 16 .b8 tile[512];")[1]
    assert np.array_equal(found, rows[np.arange(32) ^ 5].ravel()[positions(lanes, [pair, (count, 64)])])
