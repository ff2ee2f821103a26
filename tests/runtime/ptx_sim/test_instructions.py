"""Single instructions at their edges. The expected values follow the PTX manual, or exact rational arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from graphkiln.runtime.ptx_sim import Simulator
from support.ptx import run

INF, NAN = math.inf, math.nan
f16, bf16, f32, f64, i8, i32, i64, u32 = (
    np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int8, np.int32, np.int64, np.uint32,
)  # fmt: skip


def apply(opcode, result_dtype, *operands):
    """`opcode d, a, b, ...` on each row."""
    arrays = [np.zeros(len(operands[0]), result_dtype), *operands]
    names = [{1: "%h", 2: "%h", 4: "%r1", 8: "%rd1"}[array.itemsize] + str(n) for n, array in enumerate(arrays)]
    places = [f"mad.lo.u64 %rd9, %rd8, {array.itemsize}, %rd{n};" for n, array in enumerate(arrays)]
    loads = [f"{places[n]} ld.b{8 * array.itemsize} {names[n]}, [%rd9];" for n, array in enumerate(arrays)]
    store = f"{places[0]} st.b{8 * arrays[0].itemsize} [%rd9], {names[0]};"
    return run(f"{' '.join(loads)} {opcode} {', '.join(names)}; {store}", *arrays, block=len(arrays[0]))[0]


@pytest.mark.parametrize(
    ("opcode", "expected", "operands"),
    [
        ("shl.b32", u32([2**31, 0, 0]), [u32([1, 1, 1]), u32([31, 32, 2**32 - 1])]),
        ("shr.s64", i64([-1, -1, 0]), [i64([-4, -4, 4]), u32([2, 64, 300])]),
        ("div.s32", i32([-2, -2, -(2**31), 2]), [i32([-7, 7, -(2**31), 7]), i32([3, -3, -1, 3])]),
        ("rem.s32", i32([-1, 1, 0]), [i32([-7, 7, -(2**31)]), i32([3, -3, -1])]),
        ("mul.wide.s32", i64([-(2**61)]), [i32([-(2**31)]), i32([2**30])]),
        ("bfe.s32", i32([-1, 7, 0, -2]), [i32([0xF0, 0x70, -1, -(2**31)]), u32([4, 4, 4, 30]), u32([4, 4, 0, 9])]),
        ("bfi.b32", u32([0xF5F, 0xFFF]), [u32([0x75, 0]), u32([0xFFF] * 2), u32([4, 40]), u32([4, 4])]),
        ("bfind.s32", u32([2, 2, 2**32 - 1]), [i32([5, -6, -1])]),
        ("prmt.b32", u32([0x0080FF05]), [u32([0x04038001]), u32([5]), u32([0x8194])]),
        ("lop3.b32", u32([0x96]), [u32([0xF0]), u32([0xCC]), u32([0xAA]), u32([0x96])]),
        ("szext.wrap.s32", i32([-1, 3]), [i32([0x17, 0x13]), u32([3, 3])]),
        ("cvt.s32.s8", i32([-128]), [np.uint16([0x180])]),
        ("cvt.sat.s8.s32", i8([127, -128]), [i32([300, -300])]),
        ("cvt.rzi.s32.f32", i32([-1, 2**31 - 1, -(2**31), 0]), [f32([-1.9, 2**31, -INF, NAN])]),
        ("cvt.rni.u32.f32", u32([2, 4, 0]), [f32([2.5, 3.5, -7])]),
        ("cvt.rzi.s64.f64", i64([2**63 - 1, -(2**63)]), [f64([2**63, NAN])]),
        ("cvt.rn.f32.s64", f32([2**62 + 2**39]), [i64([2**62 + 2**38 + 1])]),
        ("cvt.rz.f32.s64", f32([2**62 - 2**38]), [i64([2**62 - 1])]),
        ("cvt.rn.bf16.f64", np.array([1 + 2**-7], bf16), [f64([1 + 2**-8 + 2**-40])]),
        ("cvt.rz.f16.f32", f16([65504, -0.0, INF]), [f32([1e9, -1e-9, INF])]),
        ("cvt.rm.f16.f32", f16([-(2**-24), 0]), [f32([-1e-9, 1e-9])]),
        ("cvt.rn.f16x2.f32", u32([0x3C004000]), [f32([1]), f32([2])]),
        ("cvt.rna.tf32.f32", f32([1 + 2**-10, -1, INF]), [f32([1 + 2**-11, -1 - 2**-12, INF])]),
        ("cvt.sat.f32.f32", f32([0, 1, 0.5, 0]), [f32([-1, 2, 0.5, NAN])]),
        ("cvt.ftz.f64.f32", f64([-0.0]), [f32([-1e-40])]),
        ("add.ftz.f32", f32([2e-38, -0.0]), [f32([2e-38, -3e-38]), f32([1e-40, 2.9e-38])]),
        ("add.rm.f32", f32([1 - 2**-24, -0.0, 0]), [f32([1, 1, 0]), f32([-1e-30, -1, 0])]),
        ("min.f32", f32([1, -0.0, -0.0]), [f32([NAN, 0, -0.0]), f32([1, -0.0, 0])]),
        ("max.NaN.f32", f32([NAN, 0]), [f32([1, -0.0]), f32([NAN, 0])]),
        ("copysign.f32", f32([-2]), [f32([-1]), f32([2])]),
        ("div.approx.f32", f32([0, NAN]), [f32([2**126, INF]), f32([2**127] * 2)]),
        ("fma.rn.f32", f32([1 + 2**-23]), [f32([2**-12 + 2**-35]), f32([-(2**-12) + 2**-35]), f32([1 + 2**-23])]),
        (
            "fma.rn.f64",
            f64([-INF, 1e308, -0.0]),
            [f64([1e300, 1e308, -0.0]), f64([1e300, 2, 1]), f64([-INF, -1e308, -0.0])],
        ),
    ],
)
def test_edge_cases(opcode, expected, operands):
    found = apply(opcode, expected.dtype, *operands)
    assert list(map(repr, found)) == list(map(repr, expected))


def rounded(exact, dtype, mode):
    nearest = dtype(float(exact))
    around = [np.nextafter(nearest, dtype(-INF)), nearest, np.nextafter(nearest, dtype(INF))]
    below, above = (
        max(x for x in around if Fraction(float(x)) <= exact),
        min(x for x in around if Fraction(float(x)) >= exact),
    )
    if mode == "rn":
        return min(below, above, key=lambda x: (abs(Fraction(float(x)) - exact), x.view(f"u{x.itemsize}") & 1))
    return below if mode == "rm" or (mode == "rz" and exact > 0) else above


@pytest.mark.parametrize(("dtype", "mode"), [(f16, "rn"), (f64, "rn"), *((f32, m) for m in ("rn", "rz", "rm", "rp"))])
def test_fused_multiply_add_rounds_once(dtype, mode):
    rng, digits = np.random.default_rng(0), np.finfo(dtype).nmant
    # Few bits set and far apart, so that results land on and beside the halfway points.
    a, b, c = (1 + rng.choice([-1, 1], (3, 600)) * 2.0 ** -rng.integers(1, digits + 1, (3, 600))).astype(dtype)
    c *= (rng.choice([-1, 1], 600) * 2.0 ** rng.integers(-digits - 2, digits + 3, 600)).astype(dtype)
    exact = [Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c)]
    found = apply(f"fma.{mode}.f{8 * a.itemsize}", dtype, a, b, c)
    assert found.tolist() == [rounded(value, dtype, mode) for value in exact]


def test_a_jump_table():
    body = """and.b32 %r1, %r0, 3; table: .branchtargets one, two, one, end; mov.u32 %r2, 0; brx.idx %r1, table;
        one: add.u32 %r2, %r2, 1; two: add.u32 %r2, %r2, 10; end: mad.lo.u64 %rd1, %rd8, 4, %rd0; st.u32 [%rd1], %r2;"""
    assert run(body, np.ones(8, i32), block=8)[0].tolist() == [11, 10, 11, 0] * 2


@pytest.mark.parametrize(
    ("size", "stride", "sectors", "conflicts"),
    [(4, 0, 1, 0), (4, 4, 4, 0), (4, 8, 8, 1), (4, 128, 32, 31), (4, 132, 32, 0), (2, 2, 2, 0), (8, 8, 8, 0),
     (8, 16, 16, 2), (16, 16, 16, 0), (16, 128, 32, 28), (16, 144, 32, 0)],
)  # fmt: skip
def test_strided_accesses_are_counted(size, stride, sectors, conflicts):
    type_, registers = {2: ("b16", "%h1"), 4: ("b32", "%r1"), 8: ("b64", "%rd5"), 16: ("v2.b64", "{%rd5, %rd6}")}[size]
    body = f"""mad.lo.u64 %rd1, %rd8, {stride}, %rd0; ld.global.{type_} {registers}, [%rd1];
        mov.u32 %r2, tile; mad.lo.u32 %r2, %r0, {stride or size}, %r2; st.shared.{type_} [%r2], {registers};"""
    gpu = Simulator(counting=True)
    run(body, np.zeros(8192, i8), declarations=".shared .align 16 .b8 tile[8192];", driver=gpu)
    (counts,) = gpu.launches
    assert (counts.global_loads.transactions, counts.bank_conflicts) == (sectors, conflicts)
    assert sum(counts.shared.excess_by_instruction.values()) == conflicts
    assert counts.instructions["st"] == 32
